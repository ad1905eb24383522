from pathlib import Path

import numpy as np
import pytest

import truetune as tt
from benchmarks import fair_options
from tests.making import ready, walk
from truetune.audit.case import Case
from truetune.audit.verdict import decide
from truetune.core.clock import Window
from truetune.runs.examples import copy_example
from truetune.venues.options.null_model import FairOptions

SOLD = {"side": "sell", "delta": [0.2, 0.4], "days": 14, "take_profit": 0, "stop_loss": 0}


def test_fairly_priced_options_earn_nothing_in_the_simulator_or_on_the_copies():
    """The data's index is twice too high, so a seller gains on it; on its copies, no one does."""
    data = fair_options.steady(np.random.default_rng(0), 3000, markup=2)
    setup = ready("strangle", data, options={"skew": 0}, space=SOLD)
    params, window = [setup.strategy.space.untuned], Window(10, 3000)

    def lead(data):
        run = setup.strategy.run(data, params, window)
        return run.equity[0, -1] / run.equity[0, 0] - 1 - run.figures["twin_return"][0]

    copies = [lead(FairOptions().copy(setup.data, seed, 10, False)) for seed in range(150)]
    assert abs(np.mean(copies)) < 3 * np.std(copies) / 150**0.5
    assert lead(setup.data) > max(copies)


def test_copies_keep_the_past_and_bring_unseen_crashes():
    data = ready("put", fair_options.stormy(np.random.default_rng(1), 3000, 1.3)).data
    true, moves = data.histories[0], []
    for seed in range(20):
        copy = FairOptions().copy(data, seed, 1000, False).histories[0]
        assert np.array_equal(copy.close[:1000], true.close[:1000])
        assert np.array_equal(copy.extras["iv"][:1000], true.extras["iv"][:1000])
        assert (copy.low <= copy.close).all()
        moves.append((copy.close[1001:] / copy.close[1000:-1] - 1) / copy.extras["iv"][1000:-1] * 261**0.5)
    assert np.std(moves) == pytest.approx(1, abs=0.06)
    assert 12 < np.count_nonzero(np.array(moves) < -14) < 45


@pytest.mark.parametrize("holidays", [0, 9])
def test_a_year_of_a_copy_has_the_variance_of_its_index_on_any_calendar(holidays):
    frame = fair_options.steady(np.random.default_rng(2), 2610, markup=1.3)
    frame = frame[np.arange(len(frame)) % 261 % 29 < 29 - bool(holidays)]
    data = ready("put", frame, options={"skew": 0}).data
    closes = np.array([FairOptions().copy(data, seed, 10, False).histories[0].close for seed in range(100)])
    yearly = np.diff(np.log(closes)).var() * len(frame) / 10
    assert yearly == pytest.approx(0.26**2, rel=0.012)


def test_a_copy_has_the_mean_return_of_the_data():
    data = ready("put", fair_options.stormy(np.random.default_rng(3), 1500)).data
    true, copy = (each.histories[0].close for each in (data, FairOptions().copy(data, 0, 1000, False)))
    assert np.mean(copy[1000:] / copy[999:-1]) == pytest.approx(
        np.mean(true[1000:] / true[999:-1]), rel=1e-12
    )


def test_a_copys_index_foretells_the_variance_of_its_next_month():
    """Were each day's variance the index's own, a high index would overstate the month and a low one understate it."""
    data = ready("put", fair_options.wandering(np.random.default_rng(4), 5000), options={"skew": 0}).data
    promised, seen = [], []
    for seed in range(30):
        copy = FairOptions().copy(data, seed, 10, False).histories[0]
        promised.append(copy.extras["iv"][:4998:21] ** 2)
        seen.append(
            (np.diff(np.log(copy.close))[:4998] ** 2).reshape(-1, 21).mean(axis=1) * fair_options.YEAR
        )
    promised, seen = np.ravel(promised), np.ravel(seen)
    low, high = promised < np.quantile(promised, 0.25), promised > np.quantile(promised, 0.75)
    for days in (low, high):
        assert seen[days].sum() / promised[days].sum() == pytest.approx(1, abs=0.07)


@pytest.mark.slow
def test_selling_fairly_priced_options_seldom_gets_go():
    kinds = [kind for kind in fair_options.KINDS if "dear" not in kind]
    verdicts = [fair_options.judge(kind, seed, 1500).verdict for kind in kinds for seed in range(3)]
    assert verdicts.count("GO") <= 1


def test_a_real_premium_gets_go_but_never_on_a_proxy():
    data = fair_options.steady(np.random.default_rng(0), 2500, markup=1.6)
    settings = {
        "space": SOLD,
        "costs": "free",
        "options": {"skew": 0},
        "workers": 1,
        "audit": {"repeats": 19},
    }
    real = tt.tune("strangle", data, **settings)
    assert real.verdict == "GO"
    assert set(real.trades.iv_source) == {"index"}
    rows = next(each for each in real.report_items if "Break-even" in each.title).rows
    assert float(rows[0][3].strip("%")) == pytest.approx(20, abs=3)

    data.iloc[1000:1040, 1] = np.nan
    patched = tt.backtest("strangle", data, real.params, space=SOLD, costs="free", options={"skew": 0})
    assert set(patched.trades.iv_source) == {"index", "proxy"}
    audit = real.audit
    ledgers = {name: each.ledger for name, each in patched.grades.items()}
    verdict = decide(
        Case(ledgers=ledgers, leaks=audit.leaks, charges={}, luck=audit.luck, holdout=audit.holdout)
    )
    assert verdict.finding == "untrustworthy"
    assert [check.name for check in verdict.checks if not check.passed] == ["real prices"]


def test_the_proxy_is_fitted_on_clean_training_dates_alone():
    bars = walk(1200)
    wilder = bars.copy()
    wilder.iloc[504:, :4] = walk(1200, 5, volatility=0.03).iloc[504:, :4].to_numpy()
    calm, wild = (ready("put", each, warmup=None) for each in (bars, wilder))
    fits = [next(note for note in each.data.notes if "proxy" in note) for each in (calm, wild)]
    assert fits[0] == fits[1]
    assert calm.scorer.window.start == 505
    assert np.nanmean(calm.data.histories[0].extras["iv"]) == pytest.approx(0.16, abs=0.02)
    pick, window = [calm.strategy.space.untuned], calm.scorer.window
    clean, shaken = (
        calm.strategy.backtest(each, pick, window) for each in (calm.data, calm.data.shaken(1, 0))
    )
    assert np.array_equal(clean.equity, shaken.equity)


def test_an_index_file_serves_only_its_own_days():
    bars = walk(700)
    index = bars["close"].mul(0).add(np.arange(700) / 100 + 15).drop(bars.index[[600]])[:650]
    index.rename("VIXCLS").to_csv("vix.csv", index_label="DATE", date_format="%m/%d/%Y")
    setup = ready("put", bars, options={"iv": "vix.csv"}, space={"max_bars": 1})
    assert setup.data.histories[0].extras["iv"][100] == pytest.approx(0.16)
    pick = [setup.strategy.space.untuned]
    trades = setup.strategy.backtest(setup.data, pick, Window(0, 700)).trades
    assert bars.index[600] not in {*trades.entry_time, *trades.exit_time}
    assert list(trades.iv_source == "proxy") == list(trades.exit_time > bars.index[653])


def test_a_model_finds_a_planted_move_without_looking_ahead():
    random = np.random.default_rng(0)
    hint = np.repeat([0.5, 1.5] * 20, 50)
    data = fair_options.bars(random.normal(0, fair_options.DAILY, 2000) * hint, 0.22).assign(hint=hint)
    options = {"model": "linear", "features": [{"column": "hint"}], "horizon": 5, "skew": 0, "rank": 0}
    settings = {"options": options, "costs": "free", "space": {"days": 7, "above": 0.7}}
    result = tt.backtest("straddle", data, **settings)
    assert (
        result.metrics["mean_return"] > result.grades["search"].twin_metrics["Always"]["mean_return"] + 0.15
    )
    assert tt.check_leaks("straddle", data, **settings).clean


def test_an_entry_that_peeks_is_caught():
    @tt.option_strategy()
    def peek(bars):
        return tt.Order([tt.Leg("call")], 7, when=np.roll(bars.close, -3) > bars.close)

    assert not tt.check_leaks(peek, walk(300).assign(iv=20.0)).clean


def test_the_example_runs_reproduces_and_shows_its_twin():
    copy_example("options", Path.cwd())
    result = tt.tune("study.toml", trials=6, workers=1, out="run")
    assert result.verdict == "NO_GO"
    assert any("priced by a proxy" in reason for reason in result.reasons)
    header, *rows = next(iter(result.to_dict()["tables"].values()))
    assert header[3:] == ["Trades", "Mean", "Median", "Won", "Worst"]
    assert sum(int(row[3]) for row in rows if row[2] == "Strategy") == len(result.trades)
    assert sum(int(row[3]) for row in rows if row[2] == "Always") > len(result.trades)
    assert tt.reproduce("run").reproduced
    assert any("a proxy stands in" in note for note in tt.check_data("study.toml")["notes"])


def test_an_index_and_a_rate_are_read_from_files_in_percent_with_blanks():
    bars = walk(700)
    points = np.linspace(9, 60, len(bars)).round(2)
    series = bars.assign(VXDCLS=points, DTB3=[*[1.0] * 690, ".", *[1.6] * 9])
    series["VXDCLS"].to_csv("index.csv", index_label="DATE", date_format="%m/%d/%Y")
    series["DTB3"].to_csv("rate.csv", index_label="observation_date")
    options = {"iv": "index.csv", "rate": {"file": "rate.csv", "column": "DTB3"}}
    extras = ready("put", bars, options=options).data.histories[0].extras
    assert extras["iv"] == pytest.approx(points / 100)
    assert extras["_rate"][[600, 690, -1]] == pytest.approx([0.01, 0.01, 0.016], abs=2e-4)


# Each file's lowest close on these dates. VXD's is why no floor of 8% can hold for all of them.
LOWS = {"VIX": 9.14, "GVZ_fred": 9.43, "OVX_cboe": 14.5, "VXN_cboe": 10.31, "VXD_fred_to_2018": 7.58}


@pytest.mark.parametrize("index", LOWS)
def test_real_indices_and_rates_are_read(shared_data, index):
    folder = shared_data / "bars"
    rate = {"file": str(folder / "vol_indices/DTB3_tbill.csv"), "column": "DTB3"}
    options = {"iv": str(folder / f"vol_indices/{index}.csv"), "rate": rate}
    data = ready(
        "put", folder / "daily/SPY.csv.gz", options=options, read={"start": "2010-01-01", "end": "2018-03-01"}
    ).data
    extras = data.histories[0].extras
    assert np.nanmin(extras["iv"]) == pytest.approx(LOWS[index] / 100)
    assert np.nanmax(extras["iv"]) < 0.8
    assert np.mean(extras["_iv_source"] == 0) > 0.98
    assert extras["_rate"][-1] == pytest.approx(0.016, abs=0.001)


@pytest.mark.parametrize("with_an_index", [False, True])
def test_a_proxy_does_not_depend_on_where_other_symbols_start(with_an_index):
    def proxy(first):
        other = walk(2400, 1, volatility=0.02)[first:]
        data = {"A": walk(2400)[600:], "B": other.assign(iv=45.0) if with_an_index else other}
        return ready("put", data).data.histories[0].extras["iv"][-600:]

    assert proxy(0) == pytest.approx(proxy(900), rel=0.01)
    assert proxy(0).mean() == pytest.approx(0.16 * (1.4 if with_an_index else 1), rel=0.1)
