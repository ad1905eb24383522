"""Each adapter against the real library."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truetune as tt
from benchmarks._slips import above, indicator, portfolio
from tests.making import only, walk

DATA = walk(300, seed=4)
TITLED = DATA.rename(columns=str.title)
WHOLE = {"holdout": 0, "warmup": 0}
SCRIPT = """
import pandas as pd
from backtesting import Strategy
from backtesting.lib import crossover

def mean(values, bars):
    return pd.Series(values).rolling(bars).mean()

class Crossing(Strategy):
    quick, slow = 5, 20

    def init(self):
        self.first, self.second = (self.I(mean, self.data.Close, bars) for bars in (self.quick, self.slow))

    def next(self):
        if crossover(self.first, self.second):
            self.buy()
        elif crossover(self.second, self.first):
            self.sell()
"""
EXCLUSIVE = {"exclusive_orders": True}


@pytest.fixture
def backtesting():
    return pytest.importorskip("backtesting")


@pytest.fixture
def crossing(backtesting):
    Path("mine.py").write_text(SCRIPT)
    exec(SCRIPT, scope := {"__name__": "mine"})
    return scope["Crossing"]


def ledger_of(strategy, data=DATA, params=None, **settings):
    return tt.backtest(strategy, data, params, **WHOLE | settings).grades["search"].ledger


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"trade_on_close": True},
        {"margin": 0.5, "spread": 0.001},
        {"commission": (2, 0.001), "cash": 5000},
    ],
)
def test_a_class_has_the_equity_and_the_trades_that_its_own_engine_gives(backtesting, crossing, options):
    options = {"commission": 0.002, "cash": 100_000} | EXCLUSIVE | options
    stats = backtesting.Backtest(TITLED, crossing, **options).run(quick=3)
    ledger = ledger_of(crossing, params={"quick": 3}, engine=options)
    scale, theirs = options["cash"] / 100_000, stats["_trades"]
    assert np.allclose(ledger.equity[1:] * scale, stats["_equity_curve"]["Equity"], rtol=1e-12)
    closed = ledger.trades[: len(theirs)]
    assert len(ledger.trades) == len(theirs) + 1 > 10
    assert np.allclose(closed["pnl"] * scale, theirs["PnL"])
    assert closed["exit_time"].tolist() == theirs["ExitTime"].tolist()
    assert ledger.trades["pnl"].sum() == pytest.approx(ledger.pnl.sum())


def test_a_class_pays_the_default_costs_as_a_native_rule_does(backtesting):
    theirs = ledger_of(indicator(0))
    ours = ledger_of(lambda bars: bars.close > bars.sma(10))
    assert np.allclose(theirs.equity[:-1], ours.equity[:-1], rtol=1e-3)  # ours sells at the end
    assert np.allclose(theirs.twin_returns[1:], ours.twin_returns[1:], atol=1e-4)
    assert len(theirs.bets) == len(ours.bets) and theirs.figures["wins"] == ours.figures["wins"]


def test_an_engines_fills_and_positions_are_those_of_a_native_rule(backtesting):
    theirs, ours = (
        tt.backtest(each, DATA, costs="free", **WHOLE)
        for each in (indicator(0), lambda bars: bars.close > bars.sma(10))
    )
    for name in ("fills", "positions"):
        own, native = (getattr(each, name).query("time < @DATA.index[-1]") for each in (theirs, ours))
        assert len(own) > 20
        pd.testing.assert_frame_equal(own, native[own.columns], check_dtype=False, rtol=0.005)


def test_a_short_pays_to_borrow_and_a_trade_over_the_split_is_divided(crossing):
    free, paying = (ledger_of(crossing, engine=EXCLUSIVE, costs=only(borrow_rate=rate)) for rate in (0, 0.1))
    shorts = free.trades[free.trades["side"] == "short"]
    years = (shorts["exit_time"] - shorts["entry_time"]).sum() / pd.Timedelta(days=365.25)
    assert (free.returns - paying.returns).sum() == pytest.approx(0.1 * years, rel=0.1)
    for graded in tt.backtest(crossing, DATA, engine=EXCLUSIVE, costs="free").grades.values():
        assert graded.ledger.trades["pnl"].sum() == pytest.approx(graded.ledger.pnl.sum())


def test_a_class_is_tuned_from_the_end_of_its_slowest_indicator_and_prints_nothing(crossing, capfd):
    result = tt.tune(crossing, DATA, space={"slow": range(20, 61, 20)}, audit=False, workers=1)
    assert result.trials["slow"].tolist() == [20, 40, 60] and result.equity["time"].iloc[0] == DATA.index[60]
    assert "exclusive_orders" in " ".join(result.notes) and capfd.readouterr() == ("", "")


def test_dear_prices_and_the_files_own_columns_work_as_they_stand(backtesting):
    class ByMood(backtesting.Strategy):
        def init(self):
            pass

        def next(self):
            if self.data.Mood[-1] > 0 and not self.position:
                self.buy()

    data = (TITLED * 3000).assign(Mood=(np.arange(300) >= 100) * 1.0)
    assert ledger_of(ByMood, data).figures["exposure"] == pytest.approx(2 / 3, abs=0.02)


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"space": {"slwo": (5, 9)}}, "did you mean 'slow'"),
        ({"engine": {"exclusive_order": True}}, "did you mean 'exclusive_orders'"),
        ({"engine": {"commission": 0.001}, "costs": "free"}, "not both"),
        ({"account": {"lot": 100}}, "account.lot is not supported"),
        ({"params": {"slow": -3}}, "ValueError: .*window|min_periods"),
    ],
)
def test_wrong_settings_for_a_class_are_named(crossing, settings, told):
    with pytest.raises(tt.InputError, match=told):
        ledger_of(crossing, **settings)


@pytest.mark.filterwarnings("ignore")
def test_a_function_may_run_the_engine_itself(backtesting):
    from backtesting.lib import FractionalBacktest

    def run(frame, **options):
        return FractionalBacktest(
            frame.rename(columns=str.title), indicator(0), commission=0.001, **options
        ).run()

    ledger = ledger_of(tt.external()(lambda frame: run(frame, finalize_trades=True)))
    assert np.allclose(ledger.equity[1:] / 10, run(DATA)["_equity_curve"]["Equity"])
    assert ledger.trades["entry_price"].tolist() == pytest.approx(
        DATA.open[ledger.trades["entry_time"]].tolist()
    )
    assert ledger.figures["exposure"] == pytest.approx(above(DATA.close).shift().mean(), abs=0.01)


def test_a_class_is_stored_reproduced_and_paper_traded(crossing):
    space = {"quick": (3, 5, 2)}
    result = tt.tune(
        "mine.py:Crossing", DATA[:200], space=space, engine=EXCLUSIVE, audit=False, workers=1, out="run"
    )
    Path("mine.py").unlink()
    assert tt.reproduce("run").reproduced
    side = np.sign(DATA.close.rolling(result.params["quick"]).mean() - DATA.close.rolling(20).mean())
    last = int(np.flatnonzero(side.diff() != 0)[-1])
    (decision,) = tt.record_trades("run", DATA[: last + 1], max_age="none").decisions
    assert decision["target"] == side.iloc[last] and last > 200


def test_stops_cannot_be_paper_traded(backtesting):
    tt.backtest(strategy := indicator(0, sl=0.99), DATA[:200], out="run")
    with pytest.raises(tt.NotSupported, match="inside its bars"):
        tt.record_trades("run", DATA, max_age="none", strategy=strategy)


@pytest.mark.slow
def test_a_portfolio_has_the_value_and_the_positions_that_vectorbt_gives():
    vbt = pytest.importorskip("vectorbt")

    def rebalanced(frame):
        close = frame.close[20:]
        weights = (np.sign(close.pct_change(5)) * (0.5 + 0.2 * above(close))).fillna(0)
        return vbt.Portfolio.from_orders(
            close, weights, size_type="targetpercent", fees=0.001, slippage=0.0005
        )

    for build, cost in ((portfolio, "5"), (rebalanced, "15")):
        theirs, result = (
            build(DATA),
            tt.backtest(tt.external()(lambda frame, build=build: build(frame)), DATA, **WHOLE),
        )
        ledger = result.grades["search"].ledger
        assert np.allclose(ledger.returns, theirs.returns().reindex(DATA.index).fillna(0), atol=1e-12)
        assert np.allclose(ledger.trades["pnl"] / 1000, theirs.positions.values["pnl"])
        assert result.report_items[0].rows[1:] == [
            ("Fills", "at the signal's own close"),
            ("Its own costs", f"about {cost} bp a side"),
        ]
    with pytest.raises(tt.StrategyError, match="one parameter set"):
        ledger_of(tt.external()(lambda frame: vbt.Portfolio.from_orders(frame[["open", "close"]])))


@pytest.mark.slow
def test_no_engine_is_imported_unless_it_is_handed_over():
    program = (
        "import sys, truetune as tt; from tests.making import walk\n"
        "tt.backtest(tt.external()(lambda frame: frame.close.pct_change()), walk(50))\n"
        "assert not {'backtesting', 'vectorbt', 'freqtrade'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
