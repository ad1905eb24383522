from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truetune as tt
from benchmarks import fair_chains
from tests.making import ready
from truetune.core.clock import Window
from truetune.venues.options.null_model import FairOptions

DAYS = pd.bdate_range("2021-03-01", periods=20)  # from a Monday
EXPIRY = DAYS[9]
PUT, CALL = tt.Leg("put", 0.3, -1), tt.Leg("call", 0.3)


def quotes(spots=(100,) * 12, expiries=(EXPIRY, DAYS[19]), strikes=(90, 95, 97, 100, 103, 105, 110)):
    """Black-Scholes at 30%, 20 cents wide."""
    rows = pd.MultiIndex.from_product(
        [DAYS[: len(spots)], expiries, ["call", "put"], strikes], names=["date", "expiry", "type", "strike"]
    ).to_frame(index=False)
    rows = rows[rows.date < rows.expiry].assign(spot=rows.date.map(dict(zip(DAYS, spots, strict=False))))
    years = np.busday_count(rows.date.to_numpy("M8[D]"), rows.expiry.to_numpy("M8[D]")) / 261
    mid = tt.black_scholes(rows.type, rows.spot, rows.strike, years, 0.3).price.round(2)
    return rows.assign(bid=np.maximum(mid - 0.1, 0), ask=mid + 0.1).reset_index(drop=True)


def at(rows, day, kind, strike, expiry=EXPIRY):
    return (rows.date == DAYS[day]) & (rows.type == kind) & (rows.strike == strike) & (rows.expiry == expiry)


def traded(data, *legs, days=10, space=None, **settings):
    """One order, which fills on the second day. Money is for one share."""
    enter = lambda bars: tt.Order(list(legs), days, when=np.arange(len(bars)) == 0)  # noqa: E731
    setup = ready(enter, data, venue="options", space=space or {}, **settings)
    ledger = setup.strategy.backtest(
        setup.data, [setup.strategy.space.untuned], Window(0, len(setup.data.times))
    )
    ledger.trades["made"] = ledger.trades.pnl / ledger.trades.contracts / 100
    assert ledger.trades.pnl.sum() == pytest.approx(ledger.pnl.sum())
    return ledger


def test_the_three_known_trades_match_to_the_cent(shared_data):
    @tt.option_strategy()
    def known(bars):
        return [
            tt.Order([PUT], 30, when=bars.time == "2011-08-30"),
            tt.Order([tt.Leg("stock"), tt.Leg("call", 0.3, -1)], 30, when=bars.time == "2012-02-28"),
            tt.Order([tt.Leg("put", 0.16, -1), tt.Leg("call", 0.16, -1)], 30, when=bars.time == "2012-05-30"),
        ]

    chains = shared_data / "options/spx_optionsdx_201[12].csv.gz"
    account = {"cash": 150_000, "risk": 1, "lot": 1}
    for bars in (None, shared_data / "bars/daily/SPY.csv.gz"):
        result = tt.backtest(
            known, bars, options={"chains": chains}, costs="free", account=account, holdout=0
        )
        assert (
            list(result.trades.legs)
            == ["-1 put 1160", "+1 stock, -1 call 1400", "-1 put 1215, -1 call 1375"][:: 2 if bars else 1]
        )
        assert list(result.trades.pnl.round(2)) == [-789.0, 3340.0, 1289.0][:: 2 if bars else 1]
    # SPY has a bar on 2012-02-29, which the chains lack, so that order lapses.
    assert result.trades.iv[0] == pytest.approx(0.3162, abs=0.005)  # VIX's close


@pytest.mark.parametrize(
    ("name", "symbol", "count", "zero_bids", "first", "spot"),
    [
        ("sample_cboe_datashop_spx_2004-01-02", "SPX", 534 - 20, 51 - 20, "2004-01-02", 1108.49),
        ("sample_deltaneutral_a_2016-01-05", "A", 208, 20, "2016-01-05", 40.55),
        ("sample_historicaloptiondata_spxw_2018", "SPX", 14_438 - 15, 1902 - 15, "2018-01-02", 2695.79),
        ("sample_ivolatility_spx_2011-01", "SPX", 9832 - 1, 998 - 1, "2011-01-03", 1271.87),
        ("spx_optionsdx_2010", "SPX", 2 * 78_569 - 18_463 - 120, 7744, "2010-01-04", 1132.99),
    ],
)
def test_each_vendors_layout_is_read(shared_data, name, symbol, count, zero_bids, first, spot):
    found = tt.check_data(shared_data / f"options/{name}.csv.gz")
    keys = "symbols", "quotes", "zero_bids", "first_timestamp", "first_close"
    assert [found[key] for key in keys] == [[symbol], count, zero_bids, first, spot]


def test_an_option_is_bought_at_the_ask_marked_at_the_mid_and_sold_at_the_bid():
    rows = quotes()
    for day, prices in {1: (1.0, 1.2), 2: (1.5, 1.9), 3: (1.0, 1.2)}.items():
        rows.loc[at(rows, day, "call", 103), ["bid", "ask"]] = prices
    ledger = traded(rows, CALL, space={"max_bars": 2}, account={"lot": 1, "risk": 0.0015})
    assert ledger.pnl[:5] == pytest.approx([0, -10, 60, -70, 0])
    assert ledger.trades.iv_source[0] == "quotes"
    assert traded(rows, CALL, space={"max_bars": 2}, costs=None).trades.made[0] == pytest.approx(-0.213)
    halfway = traded(rows, CALL, space={"max_bars": 2}, options={"spread_paid": 0.5})
    assert halfway.trades.made[0] == pytest.approx(-0.1)


def test_the_nearest_listed_expiry_and_the_vendors_delta_choose_the_contract():
    rows = quotes([100] * 9 + [92, 80])
    trade = traded(rows, PUT, days=16).trades.iloc[0]
    assert (trade.legs, trade.expiry, trade.exit_time) == ("-1 put 97", EXPIRY, EXPIRY)
    assert trade.made == pytest.approx(rows.bid[at(rows, 1, "put", 97)].item() - 5)
    assert traded(rows, PUT, days=17).trades.expiry[0] == DAYS[19]
    for delta in (-0.31, -31):
        told = rows.assign(delta=np.where(rows.strike == 95, delta, 2 * delta))
        assert traded(told, PUT).trades.legs[0] == "-1 put 95"


def test_stock_makes_a_covered_call_and_a_collar():
    rows, stock, sold = quotes([100] * 9 + [108, 120]), tt.Leg("stock"), tt.Leg("call", 0.3, -1)
    credit, debit = rows.bid[at(rows, 1, "call", 103)].item(), rows.ask[at(rows, 1, "put", 97)].item()
    covered = traded(rows, stock, sold).trades.iloc[0]
    assert covered.made == pytest.approx(3 + credit)
    assert covered.at_risk / covered.contracts / 100 == pytest.approx(100 - credit)
    collar = traded(rows, stock, sold, tt.Leg("put", 0.3)).trades.iloc[0]
    assert collar.at_risk / collar.contracts / 100 == pytest.approx(3 - credit + debit)
    paying = traded(rows, stock, sold, options={"dividend": 0.05}).trades.made[0]
    assert paying == pytest.approx(3 + credit + 5 * 10 / 365.25)
    # An exit's gain is a share of the call's premium, and not of the stock's price.
    risen = traded(quotes([100, 100, 104, 104, 104]), stock, sold, space={"take_profit": 0.5})
    assert risen.trades.exit_reason[0] == "take_profit"
    bars = rows.groupby("date").spot.first().to_frame("close").assign(iv=30.0)
    modelled = traded(bars, tt.Leg("stock", quantity=-2), costs={"slippage_bps": 200})
    assert modelled.trades.made[0] == pytest.approx(-16)


def test_nothing_is_sold_into_no_bid_or_traded_without_a_quote():
    rows = quotes()
    no_bid = rows.assign(bid=rows.bid.mask(at(rows, 1, "put", 97), 0))
    no_calls, no_day = rows[rows.type == "put"], rows[rows.date != DAYS[1]]
    bars = rows.groupby("date").spot.first().add(np.arange(12) / 1e3).to_frame("close")
    assert not len(traded(no_bid, PUT, options={"spread_paid": 0}).trades)
    assert "1 order(s) did not fill" in traded(no_calls, PUT, CALL).notes[0]
    assert not len(traded(bars, PUT, options={"chains": no_day}).trades)
    worthless = rows.assign(bid=rows.bid.mask(at(rows, 3, "call", 103), 0))
    assert traded(worthless, CALL, space={"max_bars": 2}, costs=None).trades.exit_price[0] == 0


@pytest.mark.parametrize("lost", ["strike", "side", "expiry"])
def test_a_missing_quote_is_estimated_and_an_exit_waits_for_a_real_one(lost):
    rows = quotes([100, 100, 101, 98, 99, 99, 99])
    gone = (rows.date == DAYS[3]) & (rows.expiry == EXPIRY)
    gone &= {"strike": rows.strike == 97, "side": rows.type == "put", "expiry": True}[lost]
    whole, holed = traded(rows, PUT), traded(rows[~gone], PUT)
    assert holed.equity == pytest.approx(whole.equity, abs=0.3)  # 1.5 cents a share, on a move of 1.00
    waited = traded(rows[~gone], PUT, space={"max_bars": 2})
    assert waited.trades.exit_time[0] == DAYS[4]
    assert -waited.trades.exit_price[0] == pytest.approx(rows.ask[at(rows, 4, "put", 97)].item())
    assert any("waited 1 day" in note for note in waited.notes)


def test_an_expiry_that_the_chains_lack_settles_on_the_bars_or_at_its_last_mark():
    rows = quotes([100] * 7 + [99, 96, 90, 91])
    bars, credit = (
        rows.groupby("date").spot.first().to_frame("close"),
        rows.bid[at(rows, 1, "put", 97)].item(),
    )
    holed = rows[~rows.date.isin(DAYS[8:10])]
    assert traded(bars / 10, PUT, options={"chains": holed}).trades.made[0] == pytest.approx(credit - 7)
    # The last day's time value is not handed to the seller, unless the quotes have ended, as before a holiday.
    last_mid = rows.ask[at(rows, 8, "put", 97)].item() - 0.1
    assert traded(rows[rows.date != EXPIRY], PUT).trades.made[0] == pytest.approx(credit - last_mid)
    ended = rows[(rows.date != EXPIRY) & ((rows.date != DAYS[8]) | (rows.expiry != EXPIRY))]
    assert traded(ended, PUT).trades.made[0] == pytest.approx(credit - 1)
    alone = traded(holed, PUT)
    assert -alone.trades.exit_price[0] == pytest.approx(rows.ask[at(rows, 7, "put", 97)].item() - 0.1)
    assert any("expired in a hole" in note for note in alone.notes)
    saturdays = rows.assign(expiry=rows.expiry + pd.Timedelta(days=1))
    assert traded(saturdays, PUT).trades.exit_time[0] == EXPIRY


def test_a_contract_keeps_to_one_root_in_any_order_of_the_rows():
    rows = quotes().assign(root="SPX")
    later = rows[rows.date > DAYS[1]].assign(root="SPXW", bid=rows.bid + 5, ask=rows.ask + 5)
    adjusted = rows.assign(root="SPX1", bid=rows.bid + 9, ask=rows.ask + 9)
    mixed = pd.concat([rows[~at(rows, 3, "put", 97)], later, adjusted, rows[:9]]).sample(
        frac=1, random_state=0
    )
    assert traded(mixed, PUT).equity == pytest.approx(traded(rows, PUT).equity, abs=0.3)
    renamed = rows.assign(root=np.where(rows.date > DAYS[2], "SPX", "SXB"))
    assert traded(renamed, PUT, space={"max_bars": 3}).trades.exit_time[0] == DAYS[4]
    together = pd.concat([rows, rows.assign(root="SPXW")])
    assert traded(together, PUT).trades.root[0] == "SPXW"


def test_a_split_changes_no_trade():
    rows = quotes([100, 100, 101, 99, 98, 99, 97, 96, 97, 95, 96])
    split, halved = rows.astype({"spot": float, "strike": float}), ["spot", "strike", "bid", "ask"]
    split.loc[rows.date >= DAYS[4], halved] /= 2
    ledger = traded(split, PUT, read={"jumps": {"2021-03-05": 2}})
    assert ledger.equity == pytest.approx(traded(rows, PUT).equity)


def test_files_that_name_no_underlying_go_by_their_own_names():
    rows = quotes()
    for folder, names in {
        "two": ("spy_1", "qqq_1"),
        "one": ("jan", "feb"),
        "mixed": ("eod_1", "eod_2"),
    }.items():
        Path(folder).mkdir()
        parts = (
            (rows[rows.date < DAYS[5]], rows[rows.date >= DAYS[5]])
            if folder == "one"
            else (rows, rows.assign(spot=300))
        )
        for name, part in zip(names, parts, strict=True):
            part.to_csv(f"{folder}/{name}.csv", index=False, date_format="%m/%d/%Y")
    assert tt.check_data("two")["symbols"] == ["QQQ", "SPY"]
    assert tt.check_data("one")["days"] == 12
    with pytest.raises(tt.InputError, match="at both 100 and 300"):
        tt.check_data("mixed")


def test_bad_quotes_are_counted_and_bad_files_name_their_cause():
    rows, bars = quotes(), pd.DataFrame({"close": np.linspace(100, 101, 12)}, DAYS[:12])
    crossed = rows.assign(bid=rows.bid.mask(rows.strike == 90, 50), ask=rows.ask.mask(rows.strike == 95, 0))
    assert "42 with no ask; 42 with a bid below 0 or above" in tt.check_data(crossed)["notes"][0]
    renamed = rows.rename(columns={"bid": "Geld"})
    assert len(traded(renamed, PUT, options={"read": {"columns": {"bid": "Geld"}}}).trades) == 1
    for message, (data, options) in {
        "no column for an option's bid": (bars, {"chains": renamed}),
        "row 1, column 'type': 'cal' is neither": (rows.replace("call", "cal"), {}),
        "do not give the underlying's price": (rows.drop(columns="spot"), {}),
        "give both for the same dates": (bars.shift(400, "B"), {"chains": rows}),
        "and none of B": ({"A": bars, "B": bars}, {"chains": rows.assign(symbol="A")}),
        "is for real quotes": (bars.assign(iv=20.0), {"spread_paid": 0.5}),
    }.items():
        with pytest.raises(tt.InputError, match=message):
            traded(data, PUT, options=options)
    with pytest.raises(tt.InputError, match="takes no delta"):
        tt.Leg("stock", -1)


@pytest.fixture(scope="module")
def dear():
    return fair_chains.chains(fair_chains.steady, np.random.default_rng(0), 400, markup=1.5)


def test_the_chains_give_their_index_and_refuse_other_bars(dear):
    assert ready("put", dear).data.histories[0].extras["iv"] == pytest.approx(0.3, abs=0.012)
    closes = dear.groupby("date").underlying_last.first()
    with pytest.raises(tt.InputError, match="do not move as the underlying"):
        ready("put", closes.shift(1).dropna().to_frame("close"), options={"chains": dear})


def test_dear_quotes_pay_a_seller_on_the_data_and_nothing_on_the_copies(dear):
    space = {"side": "sell", "delta": 0.3, "days": 14, "take_profit": 0.5, "stop_loss": 0}
    setup = ready("strangle", dear, space=space)

    def lead(data):
        run = setup.strategy.run(data, [setup.strategy.space.untuned], Window(10, 400))
        return run.equity[0, -1] / run.equity[0, 0] - 1 - run.figures["twin_return"][0]

    copies = [lead(FairOptions().copy(setup.data, seed, 10, False)) for seed in range(200)]
    assert abs(np.mean(copies)) < 0.25 * np.std(copies)
    assert lead(setup.data) > np.quantile(copies, 0.99)


def test_later_quotes_change_no_earlier_trade(dear):
    settings = {"options": {"signal": "iv_premium", "rank": 40}, "space": {"above": 0.3, "max_bars": 4}}
    whole, early = (
        tt.backtest("iron_condor", rows, holdout=0, **settings).equity["equity"].to_numpy()
        for rows in (dear, dear[dear.date < "2000-10-01"])
    )
    assert np.ptp(early) > 100
    assert early[:-1] == pytest.approx(whole[: len(early) - 1])
    assert tt.check_leaks("iron_condor", dear, **settings).clean


def test_a_run_on_chains_is_recorded_reproduced_and_paper_traded(dear):
    Path("chains").mkdir()
    days = dear.date.unique()
    dear[dear.date < days[300]].to_parquet("chains/xyz_1.parquet")
    dear.groupby("date").underlying_last.first()[:300].rename("close").to_csv("XYZ.csv")
    Path("study.toml").write_text(
        'strategy = "covered_call"\ndata = "XYZ.csv"\noptions.chains = "chains"\nsearch.trials = 4\n'
    )
    tt.tune("study.toml", out="run", audit=False, workers=1)
    dear.groupby("date").underlying_last.first()[:340].rename("close").to_csv("XYZ.csv")
    dear[dear.date.isin(days[300:330])].to_parquet("chains/xyz_2.parquet")
    assert tt.reproduce("run").reproduced

    paper = tt.record_trades("run", "XYZ.csv", max_age="none")
    assert "The chains end on" in str(paper)
    dear[dear.date.isin(days[330:340])].to_parquet("chains/xyz_3.parquet")
    paper = tt.record_trades("run", "XYZ.csv", max_age="none")
    (stock, call), *_ = (each["contract_id"] for each in paper.positions)
    assert (stock, call[:3], call[9]) == ("XYZ", "XYZ", "C")
    assert float(call[10:]) / 1000 in set(dear.strike) and "fraction of a contract" in str(paper)

    dear[dear.date < days[300]].assign(p_ask=dear.p_ask + 0.05).to_parquet("chains/xyz_1.parquet")
    assert "the option quotes of XYZ" in tt.reproduce("run").data


@pytest.mark.slow
def test_fair_quotes_seldom_get_go_and_dear_ones_do(dear):
    assert [fair_chains.judge("rare crashes", seed, 400).verdict for seed in range(4)].count("GO") == 0
    space = {"side": "sell", "delta": [0.4, 0.45], "days": 7, "take_profit": 0, "stop_loss": 0}
    found = tt.tune("strangle", dear, space=space, workers=1, audit={"evidence": False})
    assert found.verdict == "GO", found.reasons
