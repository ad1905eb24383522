"""freqtrade is too large a dependency for the tests. They use it where it is installed, and else a stand-in."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest

import truetune as tt
from tests.making import table, walk

STAND_IN = """
class Parameter:
    def __init__(self, *ends, default, space=None, optimize=True, load=True):
        self.value, self.optimize, self.load = default, optimize, load
        vars(self).update(zip(("low", "high") if ends[1:] else ("opt_range",), ends))

class IntParameter(Parameter): ...
class CategoricalParameter(Parameter): ...

class IStrategy:
    minimal_roi, startup_candle_count, can_short = {}, 0, False
    trailing_stop, trailing_stop_positive = False, None
    trailing_stop_positive_offset, trailing_only_offset_is_reached = 0.0, False

    def __init__(self, config): ...
    def advise_indicators(self, *given): return self.populate_indicators(*given)
    def advise_entry(self, *given): return self.populate_entry_trend(*given)
    def advise_exit(self, *given): return self.populate_exit_trend(*given)
"""
SCRIPT = """
from freqtrade.strategy import CategoricalParameter, IntParameter, IStrategy

class Trend(IStrategy):
    timeframe, stoploss, startup_candle_count = "1d", -1, 20
    days = IntParameter(8, 11, default=10, space="buy")
    column = CategoricalParameter(["close", "high"], default="high", space="buy", optimize=False)
    buy_params = {"column": "close"}

    def populate_indicators(self, dataframe, metadata):
        assert dataframe["date"].dt.tz is not None
        dataframe["mean"] = dataframe[self.column.value].rolling(self.days.value).mean()
        return dataframe

    def populate_entry_trend(self, dataframe, metadata):
        dataframe.loc[dataframe["close"] > dataframe["mean"], "enter_long"] = 1
        dataframe.loc[dataframe["close"] < dataframe["mean"], "enter_short"] = 1
        return dataframe

    def populate_exit_trend(self, dataframe, metadata):
        dataframe.loc[dataframe["close"] <= dataframe["mean"], "exit_long"] = 1
        return dataframe
"""
DATA = walk(300, seed=2)
pytestmark = pytest.mark.slow  # each strategy compiles a step


@pytest.fixture
def trend(tmp_path, monkeypatch):
    Path("mine.py").write_text(SCRIPT)
    is_installed = importlib.util.find_spec("freqtrade") is not None
    if not is_installed:
        (package := tmp_path / "site-packages" / "freqtrade").mkdir(parents=True)
        (package / "strategy.py").write_text(STAND_IN)
        monkeypatch.syspath_prepend(package.parent)
    exec(SCRIPT, scope := {"__name__": "mine"})
    yield scope["Trend"]
    for name in () if is_installed else ("freqtrade", "freqtrade.strategy"):
        del sys.modules[name]


def test_its_signals_trade_as_the_same_native_rule_does_and_the_run_is_whole(trend):
    theirs = tt.tune("mine.py:Trend", DATA[:250], audit=False, workers=1, out="run")
    days = theirs.params["days"]
    ours = tt.backtest(lambda bars: bars.close > bars.sma(days), DATA[:250], warmup=20)
    assert sorted(theirs.trials["days"]) == [8, 9, 10, 11] and theirs.params["column"] == "close"
    assert np.allclose(theirs.equity["equity"], ours.equity["equity"])
    Path("mine.py").unlink()
    assert tt.reproduce("run").reproduced
    assert tt.record_trades("run", DATA, max_age="none").recorded > 0


def test_the_roi_table_and_the_stops_close_its_trades(trend):
    class Exits(trend):
        stoploss, minimal_roi, startup_candle_count = -0.1, {"0": 0.2, "2880": 0.05}, 0
        trailing_stop, trailing_stop_positive = True, 0.02
        trailing_stop_positive_offset, trailing_only_offset_is_reached = 0.1, True

        def populate_entry_trend(self, dataframe, metadata):
            return dataframe.assign(enter_long=dataframe["volume"])

        def populate_exit_trend(self, dataframe, metadata):
            return dataframe

    quiet, rally, fall, peak = (
        (100, 101, 99, 100),
        (100, 106, 99, 100),
        (100, 101, 85, 100),
        (100, 115, 99, 114),
    )
    rows = [quiet, rally, rally, rally, quiet, fall, quiet, peak, (114, 114, 110, 111), quiet]
    data = table(rows, freq="D", volume=[1.0, 2, 2, 2, 1, 2, 1, 2, 2, 2])
    trades = tt.backtest(Exits, data, holdout=0, warmup=0, costs="free").trades
    assert trades["exit_price"].tolist() == pytest.approx([105, 90, 115 * 0.98])
    assert trades["exit_time"].tolist() == data.index[[3, 5, 8]].tolist()


def test_what_needs_the_bot_is_refused(trend):
    class Custom(trend):
        def custom_exit(self, **given):
            return True

    with pytest.raises(tt.NotSupported, match=r"custom_exit.*signals_only"):
        tt.backtest(Custom, DATA)
