"""Each layout is as its tool writes it, with made-up figures that can be added up by hand."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truetune as tt
from tests.making import walk
from truetune.runs.verifying.reading import ResultsOptions, read_results

MT5 = """Trade History Report,,,,,,,,,,,,
Name:,,,Someone,,,,,,,,,
Positions,,,,,,,,,,,,
Time,Position,Symbol,Type,Volume,Price,S / L,T / P,Time,Price,Commission,Swap,Profit
2024.01.15 10:30:00,11,EURUSD,buy,0.1,1.0850,,,2024.01.16 15:30:00,1.0870,-0.70,0.20,20.00
2024.01.17 10:30:00,12,EURUSD,sell,0.1,1.0850,,,2024.01.18 15:30:00,1.0860,-0.70,-0.30,-10.00
Orders,,,,,,,,,,,,
Open Time,Order,Symbol,Type,Volume,Price,S / L,T / P,Time,State,,Comment,
2024.01.15 10:30:00,11,EURUSD,buy,0.1 / 0.1,market,,,2024.01.15 10:30:00,filled,,,
Open Positions,,,,,,,,,,,,
Time,Position,Symbol,Type,Volume,Price,S / L,T / P,Market Price,Swap,Profit,Comment,
2024.01.18 10:30:00,13,EURUSD,buy,0.1,1.0900,,,1.0850,0.00,-50.00,,
"""
MT4 = """<html><body><table>
<tr><td colspan=13><b>Closed Transactions:</b></td></tr>
<tr><td>Ticket</td><td>Open Time</td><td>Type</td><td>Size</td><td>Item</td><td>Price</td><td>S / L</td><td>T / P</td>
<td>Close Time</td><td>Price</td><td>Commission</td><td>Taxes</td><td>Swap</td><td>Profit</td></tr>
<tr><td>1</td><td>2024.01.12 09:00:00</td><td>balance</td><td colspan=10>Deposit</td><td>5 000.00</td></tr>
<tr><td>2</td><td>2024.01.15 10:30:00</td><td>buy</td><td>0.10</td><td>eurusd</td><td>1.0850</td><td>0</td><td>0</td>
<td>2024.01.16 15:30:00</td><td>1.0870</td><td>-0.70</td><td>0.00</td><td>0.20</td><td>20.00</td></tr>
<tr><td>3</td><td>2024.01.16 10:30:00</td><td>buy limit</td><td>1</td><td>eurusd</td><td>1.07</td><td>0</td><td>0</td>
<td>2024.01.16 15:30:00</td><td>1.0870</td><td colspan=4>cancelled</td></tr>
<tr><td>4</td><td>2024.01.17 10:30:00</td><td>sell</td><td>0.10</td><td>eurusd</td><td>1.0850</td><td>0</td><td>0</td>
<td>2024.01.18 15:30:00</td><td>1.0860</td><td>-0.70</td><td>0.00</td><td>-0.30</td><td>-10.00</td></tr>
<tr><td colspan=10>&nbsp;</td><td>-1.40</td><td>0.00</td><td>-0.10</td><td>10.00</td></tr>
<tr><td colspan=14><b>Summary:</b></td></tr></table></body></html>"""
TRADINGVIEW = """\
Trade #,Type,Date and time,Signal,Price USD,Size (qty),Size (value),Net P&L USD,Net P&L %,Cumulative P&L USD
2,Exit short,2024-01-18 11:00,Close,101,2,200,-2.40,-1.2,17.20
2,Entry short,2024-01-17 10:40,Short,100,2,200,-2.40,-1.2,17.20
1,Exit long,2024-01-16 10:05,Close,110,2,200,19.60,9.8,19.60
1,Entry long,2024-01-15 10:01,Long,100,2,200,19.60,9.8,19.60
"""
INTERACTIVE_BROKERS = """Statement,Header,Field Name,Field Value
Statement,Data,Title,Activity Statement
Trades,Header,DataDiscriminator,Asset Category,Currency,Symbol,Date/Time,Quantity,T. Price,Comm/Fee,Realized P/L,Code
Trades,Data,Order,Stocks,USD,ABC,"2024-01-15, 10:30:00",10,100,-1,0,O
Trades,Data,Order,Stocks,USD,ABC,"2024-01-19, 10:30:00",-10,103,-1,28,C
Trades,SubTotal,,Stocks,USD,ABC,,0,,-2,28,
Trades,Header,DataDiscriminator,Asset Category,Currency,Symbol,Date/Time,Quantity,T. Price,Comm in USD,,Code
Trades,Data,Order,Forex,CHF,USD.CHF,"2024-01-16, 10:00:00",-1000,0.9,-2,,
Dividends,Header,Currency,Date,Description,Amount
"""
FILLS = """Date,Action,Symbol,Quantity,Price,Fees & Comm,Amount
01/25/2024,Sell,ABC,15,$12.00,$1.50,$178.50
01/22/2024,Cash Dividend,ABC,,,,$3.00
01/17/2024,Buy,ABC,5,$11.00,$0.50,-$55.50
01/16/2024,Buy,ABC,10,$10.00,$1.00,-$101.00
"""
BETFAIR = """Placed,Settled,Description,Type,Odds,Stake (£),Liability (£),Profit/Loss,Status
30-Jun-24 20:42:56,30-Jun-24 23:54:26,A v B A-Match Odds | Betfair Bet ID 1:1,Back,1.80,25.00, -- , 20.00 ,Won
01-Jul-24 20:19:25,01-Jul-24 22:54:26,C v D C-Match Odds | Betfair Bet ID 1:2,Lay,3.00,10.00, 20.00 ,(20.00),Lost
02-Jul-24 20:19:25,02-Jul-24 22:54:26,E v F F-Match Odds | Betfair Bet ID 1:3,Lay,4.00,10.00, 30.00 , 10.00 ,Won
"""
BETFAIR_MARKETS = """Market,Start time,Settled date,Profit/Loss (£)
Horse Racing / Somewhere 30th Apr : 1m2f Hcap,30-Apr-24 16:10,30-Apr-24 16:13,78.60
Horse Racing / Somewhere 29th Apr : 6f Hcap,29-Apr-24 16:10,29-Apr-24 16:13,-10.00
"""
SHEET = """My bets
Date;Match;Odds;Stake;Result
13.01.2024;A v B;{};10;Won
14.01.2024;C v D;{};10;LOST
15.01.2024;E v F;{};10;void
16.01.2024;G v H;{};10;half won
17.01.2024;I v J;{};10;pending
"""
PAYOUTS = "Date,Odds,Stake,Returns\n2024-01-13,2.5,10,25\n2024-01-14,3,10,0\n2024-01-15,3,10,10\n2024-01-16,2,5,10\n"
FREQTRADE = [
    {
        "pair": "BTC/USDT",
        "stake_amount": 100,
        "amount": 1,
        "open_rate": 100,
        "close_rate": 105,
        "is_short": short,
    }
    | {"open_date": f"2024-01-1{day} 00:00:00+00:00", "close_date": f"2024-01-1{day} 06:00:00+00:00"}
    | {"fee_open": 0.001, "profit_ratio": profit / 100, "profit_abs": profit, "orders": [{"amount": 1}]}
    for day, short, profit in [(3, False, 4.8), (4, True, -5.2)]
]
EXPORTS = {
    "mt5.csv": (MT5, "trades", [19.5, -11, -50]),
    "mt4.htm": (MT4, "trades", [19.5, -11]),
    "tradingview.csv": (TRADINGVIEW, "trades", [19.6, -2.4]),
    "activity.csv": (INTERACTIVE_BROKERS, "trades", [28]),
    "fills.csv": (FILLS, "fills", [18, 4]),
    "settled.csv": (BETFAIR, "bets", [20, -20, 10]),
    "markets.csv": (BETFAIR_MARKETS, "trades", [-10, 78.6]),
    "decimal.csv": (SHEET.format(*["2,50", "1,50", "2,00", "3,00", "2,00"]), "bets", [15, -10, 0, 10]),
    "fractional.csv": (SHEET.format(*["6/4", "1/2", "evens", "2/1", "1/1"]), "bets", [15, -10, 0, 10]),
    "american.csv": (SHEET.format(*["+150", "-200", "+100", "+200", "100"]), "bets", [15, -10, 0, 10]),
    "contracts.csv": (
        "Side,Price,Stake,Result\nyes,0.4,10,yes\nno,0.5,10,no\nno,0.2,10,yes\n",
        "bets",
        [15, 10, -10],
    ),
    "days.csv": ("Date,P&L\n2024-01-15,30\n2024-01-15,-5\n2024-01-17,8\n", "trades", [30, -5, 8]),
    "payouts.csv": (PAYOUTS, "bets", [15, -10, 0, 5]),
    "freqtrade.json": (json.dumps({"strategy": {"Mine": {"trades": FREQTRADE}}}), "trades", [4.8, -5.2]),
}


def read(source, **options):
    return read_results(source, ResultsOptions.parse(options))


def saved(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_each_result_after_its_fees(name):
    text, kind, pnl = EXPORTS[name]
    found = tt.verify(saved(name, text))
    assert (found.kind, found.trades["pnl"].tolist()) == (kind, pytest.approx(pnl))
    assert found.metrics["total_pnl"] == pytest.approx(sum(pnl))


def test_the_details_of_a_statement():
    statement = read(saved("mt4.htm", MT4))
    assert statement.capital == 5000 and statement.table["side"].tolist() == ["long", "short"]
    assert statement.table["value"].tolist() == pytest.approx([10_850] * 2)  # a lot is 100,000
    assert read(saved("tv.csv", TRADINGVIEW)).table["entry_time"][0] == pd.Timestamp("2024-01-15 10:01")


def test_workbooks_and_archives():
    pytest.importorskip("openpyxl")
    pd.DataFrame([line.split(",") for line in MT5.splitlines()]).to_excel(
        "mt5.xlsx", header=False, index=False
    )
    assert read("mt5.xlsx").table["pnl"].tolist() == pytest.approx(EXPORTS["mt5.csv"][2])
    with pd.ExcelWriter("tv.xlsx") as book:
        summary = {"": ["Net profit"], "All USD": [17.2], "All %": [1.7]}
        pd.DataFrame(summary).to_excel(book, sheet_name="Performance", index=False)
        pd.read_csv(saved("tv.csv", TRADINGVIEW)).to_excel(book, sheet_name="List of trades", index=False)
    assert read("tv.xlsx").table["pnl"].tolist() == [19.6, -2.4]
    with zipfile.ZipFile("result.zip", "w") as archive:
        archive.writestr("backtest-result-2024-02-01_10-00-00_config.json", "{}")
        archive.writestr("backtest-result-2024-02-01_10-00-00.json", EXPORTS["freqtrade.json"][0])
    assert read("result.zip").table["side"].tolist() == ["long", "short"]


RETURNS = pd.Series(
    np.random.default_rng(0).normal(0, 0.01, 300).round(5), pd.bdate_range("2020-01-06", periods=300)
)
GROWTH = pd.concat([pd.Series([1.0], [pd.Timestamp("2020-01-03")]), (1 + RETURNS).cumprod()])
SPELLINGS = {
    "unnamed": RETURNS,
    "percent": 100 * RETURNS.rename("return"),
    "percent signs": RETURNS.map("{:.3%}".format),
    "newest first": RETURNS[::-1],
    "logarithms": np.log1p(RETURNS).rename("log_return"),
    "one plus": 1 + RETURNS,
    "equity": 5e4 * GROWTH,
    "cumulative": (GROWTH - 1).rename("Cumulative returns"),
    "cumulative percent": 100 * (GROWTH - 1).rename("Cumulative returns"),
    "cumulative percent signs": (GROWTH - 1).map("{:.12%}".format).rename("Cumulative return %"),
    "beside the market": pd.DataFrame({"returns": RETURNS[::-1].to_numpy(), "strategy": RETURNS}),
    "with deposits": pd.DataFrame({"NAV": GROWTH.mask(GROWTH.index >= RETURNS.index[99], 3 * GROWTH)}).assign(
        Deposits=pd.Series({RETURNS.index[99]: 2 * GROWTH.iloc[99]})
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_returns_are_the_same_however_they_are_spelled(name):
    SPELLINGS[name].to_csv("results.csv")
    for source in (SPELLINGS[name], "results.csv"):
        found = read(source)
        assert found.returns[0] == pytest.approx(RETURNS.to_numpy(), abs=1e-12)
        assert (found.times.view("M8[ns]") == RETURNS.index).all()


@pytest.mark.parametrize("header", [True, False])
def test_bare_numbers(header):
    RETURNS.rename("returns").to_csv("bare.csv", index=False, header=header)
    for source in ("bare.csv", RETURNS.to_numpy(), RETURNS.tolist()):
        assert read(source).returns[0] == pytest.approx(RETURNS.to_numpy()) and not read(source).dated


def test_trials_may_be_wide_or_long():
    wide = pd.DataFrame({"a": RETURNS, "b": -RETURNS})
    long = wide.rename_axis("date").melt(var_name="trial", value_name="return", ignore_index=False)
    assert read(wide).kind == "trials" and read(long).returns == pytest.approx(read(wide).returns)


LOSING_LONGS = pd.DataFrame({"size": 2, "entry price": 10, "exit price": [9, 8, 11]})
BOUGHT_AND_SOLD = LOSING_LONGS.set_axis(["size", "buy price", "sell price"], axis="columns")


@pytest.mark.parametrize(
    ("source", "side"),
    [
        (LOSING_LONGS.assign(side=1), "long"),
        (LOSING_LONGS.assign(is_short=False), "long"),
        (LOSING_LONGS.assign(side="Sell", pnl=[-2, -4, 2]), "long"),  # the side of the closing order
        (BOUGHT_AND_SOLD.assign(side="short"), "short"),
    ],
)
def test_no_spelling_of_a_side_turns_losses_into_gains(source, side):
    table = read(source).table
    assert (table["pnl"].tolist(), {*table["side"]}) == ([-2, -4, 2], {side})


def test_a_columns_name_can_tell_its_odds():
    assert read(pd.DataFrame({"American odds": [150], "result": "won"})).table["pnl"].tolist() == [1.5]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (RETURNS.cumsum().rename("returns"), "running total"),
        (RETURNS.cumsum().rename("pnl"), "running total"),
        (pd.DataFrame({"pnl": RETURNS.cumsum(), "symbol": "A"}), "running total"),
        (pd.DataFrame({"odds": [2, None], "result": "won"}), "row 2.*is no odds"),
        (pd.DataFrame({"odds": 2, "result": "won", "side": ["lay", "lya"]}), "row 2.*neither back nor lay"),
        (RETURNS * 15, "--unit fraction or percent"),
        (pd.concat([RETURNS, RETURNS[:1]]), "row 301.*comes twice"),
        (walk(50), "holds prices"),
        (pd.DataFrame({"fast": [5, 9, 20, 30], "sharpe": [0.1, 0.5, 0.2, 0.7]}), "a column for each trial"),
        (pd.DataFrame({"odds": [2, 0.5, 3], "result": "won"}), "row 2.*not odds"),
        (pd.DataFrame({"odds": [2, 3], "result": ["won", "3rd"]}), "row 2.*no result"),
        (pd.DataFrame({"odds": 3, "result": ["won", "2nd"], "payout": [3, None]}), "row 2.*no result"),
        (pd.DataFrame({"odds": 150, "result": ["won", "lost"] * 20}), "20 of its 40 bets won"),
        (pd.DataFrame({"price": 45, "stake": 9, "result": ["won", "lost"] * 20}), "cents"),
        (pd.DataFrame({"price": [45, 52, 38, 61, 47, 55], "result": ["won", "lost"] * 3}), "cents"),
        (pd.DataFrame({"odds": [110, 150, 135, 200], "result": ["won", "lost"] * 2}), "with their sign"),
        (LOSING_LONGS.assign(side=[1, 0, 1]), "row 2.*long or short"),
        (pd.DataFrame({"odds": [2, 3], "result": ["won", "lost"], "profit": [2, 0]}), "payout=NAME"),
        (pd.DataFrame({"pnl": [1, 2], "currency": ["USD", "JPY"]}), "cannot be added up"),
        (3.5, "must be a path"),
    ],
)
def test_what_cannot_be_read_without_guessing_is_refused(source, message):
    with pytest.raises(tt.DataError, match=message):
        tt.verify(source)


def test_the_user_can_settle_it():
    assert read(RETURNS * 15, unit="percent").returns[0] == pytest.approx(RETURNS.to_numpy() * 0.15)
    own = pd.DataFrame({"Zu": RETURNS.index[[0, 0, 1]], "Gewinn": [1, -2, 4], "Profit": 9})
    assert read(own, columns={"pnl": "Gewinn"}).table["pnl"].tolist() == [1, -2, 4]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_what_backtesting_py_saves():
    library, bars = pytest.importorskip("backtesting"), walk(300).rename(columns=str.title)

    class Flip(library.Strategy):
        def init(self):
            pass

        def next(self):
            if len(self.data) % 9 == 0:
                (self.buy if len(self.data) % 2 else self.sell)(size=20)

    stats = library.Backtest(bars, Flip, commission=0.001, exclusive_orders=True, finalize_trades=True).run()
    stats._trades.to_csv("trades.csv")
    stats._equity_curve.to_csv("equity.csv")
    for source in ("trades.csv", "equity.csv", stats):
        found = tt.verify(source, bars, capital=10_000).metrics
        assert 100 * found["total_return"] == pytest.approx(stats["Return [%]"])
        assert 100 * found["max_drawdown"] == pytest.approx(-stats["Max. Drawdown [%]"], rel=0.1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_what_vectorbt_saves():
    library, close = pytest.importorskip("vectorbt"), walk(300)["close"]
    orders = np.select([np.arange(300) % 20 == 3, np.arange(300) % 20 == 11], [10, -10], np.nan)
    portfolio = library.Portfolio.from_orders(close, orders, fees=0.001, init_cash=10_000)
    portfolio.trades.records_readable.to_csv("trades.csv")
    portfolio.orders.records_readable.to_csv("orders.csv")
    for source in ("trades.csv", "orders.csv", portfolio.trades.records, portfolio.value(), portfolio):
        assert tt.verify(source, capital=10_000).metrics["total_pnl"] == pytest.approx(
            portfolio.total_profit()
        )


THREE = {"date": ["2024-01-15", "2024-01-16", "2024-01-17"]}
ROUND_TRIPS = THREE | {"entry date": "2024-01-13", "size": 1, "entry price": 10, "exit price": [11, 12, 9]}
WAGERS = THREE | {"odds": 5, "stake": 10, "result": ["won", "lost", "won"]}
FOUR_FILLS = {"date": pd.bdate_range("2024-01-15", periods=4), "size": 1, "price": [10, 12, 12, 15]}


@pytest.mark.parametrize(
    ("columns", "pnl"),
    [
        (THREE | {"symbol": "A", "Profit": ["$20.00", None, "$5.00"], "Loss": [0, 10, None]}, [20, -10, 5]),
        (THREE | {"odds": 3, "stake": 10, "Profit": [20, 0, 20], "Loss": [0, -10, 0]}, [20, -10, 20]),
        (ROUND_TRIPS | {"side": ["L", "S", "L"]}, [1, -2, -1]),
        (ROUND_TRIPS | {"direction": ["1.0", "-1.0", "1.0"]}, [1, -2, -1]),
        (WAGERS | {"bet": ["Lay", "Lay", "Back"]}, [10, -40, 40]),
        (WAGERS | {"liability": 40}, [10, -40, 10]),
        (WAGERS | {"odds": ["5-2", "6/4F", "4"]}, [25, -10, 40]),
        (FOUR_FILLS | {"side": ["Open Long", "Close Long", "Open Short", "Close Short"]}, [2, -3]),
        (FOUR_FILLS | {"side": ["Buy", "Sell", "Short", "Cover"], "symbol": ["A.", "a", "A", "A"]}, [2, -3]),
    ],
)
def test_a_record_kept_by_hand_gives_its_true_results(columns, pnl):
    assert read_results(pd.DataFrame(columns), ResultsOptions()).table["pnl"].tolist() == pytest.approx(pnl)


@pytest.mark.parametrize(
    ("columns", "told"),
    [
        (THREE | {"symbol": "A", "result": ["Win", "Loss", "Win"], "pnl": [20, 10, 5]}, "minus sign"),
        (THREE | {"return": ["1.2%", "0.5", "0.3%"]}, "row 2.*has no %"),
        (THREE | {"a": ["#DIV/0!", "0.01", "0.02"], "b": [0.01, -0.02, 0.01]}, "row 1, column 'a'"),
        (WAGERS | {"commission": "5%"}, "is a rate"),
        (ROUND_TRIPS | {"side": ["Long", "Shrot", "Long"]}, "row 2.*neither long nor short"),
    ],
)
def test_a_record_that_would_flatter_is_refused(columns, told):
    with pytest.raises(tt.DataError, match=told):
        read_results(pd.DataFrame(columns), ResultsOptions())


def test_a_spreadsheets_serial_dates_are_no_bar_numbers():
    trades = pd.DataFrame(
        {"EntryBar": [1, 5], "ExitBar": [3, 9], "EntryTime": [45306, 45310], "PnL": [1, -2]}
    )
    read = read_results(trades.assign(ExitTime=[45308, 45316]), ResultsOptions())
    assert read.dated and str(read.table["exit_time"][0].date()) == "2024-01-17"


@pytest.mark.parametrize("odds", ["odds", "Price"])
def test_a_lucky_long_shot_at_whole_odds_and_level_stakes_is_paid(odds):
    bets = pd.DataFrame({odds: [26, 41, 51, 34, 67, 21], "result": ["won", *["lost"] * 5]})
    assert tt.verify(bets).metrics["total_pnl"] == pytest.approx(25 - 5)


def test_exports_that_overlap_are_refused_and_a_bet_placed_twice_is_not():
    bets = pd.DataFrame(
        {"date": pd.date_range("2024-01-13", periods=30), "odds": 2, "result": ["won", "lost"] * 15}
    )
    assert (
        len(read_results(bets.loc[bets.index.repeat(2)].reset_index(drop=True), ResultsOptions()).table) == 60
    )
    with pytest.raises(tt.DataError, match="row 21 and the rows after it repeat those from row 11"):
        read_results(pd.concat([bets[:20], bets[10:]], ignore_index=True), ResultsOptions())
