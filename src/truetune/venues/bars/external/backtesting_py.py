"""The adapter for backtesting.py. That library is copyleft, so it is imported only for a class that came from it."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.calling import words_in
from truetune.core.costs import CostModel
from truetune.core.errors import InputError, StrategyError, unknown
from truetune.core.space import Params
from truetune.venues.bars.external.definition import BACKTESTING, library_of
from truetune.venues.bars.external.fills import outcome_of_fills
from truetune.venues.bars.external.outcome import Fills, Outcome
from truetune.venues.bars.history import History
from truetune.venues.bars.indicators import warm_up

_ENGINE = "backtesting.backtesting"
_COLUMNS = {name: name.title() for name in ("open", "high", "low", "close", "volume")}
_FEWEST_UNITS = 100  # that the cash must buy, since it trades whole ones


def defaults_of(strategy: type) -> dict[str, Any]:
    """Its class variables that hold a plain value, which is how parameters are declared there."""
    return {
        name: value
        for name, value in inspect.getmembers(strategy)
        if not name.startswith("_") and (value is None or isinstance(value, int | float | str))
    }


@dataclass(frozen=True)
class ClassBacktest:
    """`Backtest(frame, strategy, ...).run(**params)`. The user's own `options` go before the study's account."""

    strategy: type
    options: Mapping[str, Any]
    cash: float
    costs: CostModel

    def __post_init__(self) -> None:
        if not hasattr(self.strategy, "next"):
            raise InputError("hand over the Strategy class itself, with the data beside it")
        taken = [*inspect.signature(import_module(_ENGINE).Backtest).parameters][2:]
        if strange := [name for name in self.options if name not in taken]:
            raise InputError(f"engine: {unknown('argument of Backtest', strange[0], taken)}")

    def __call__(self, frame: pd.DataFrame, params: Params, symbol: str) -> Any:
        cash, costs = self.cash, self.costs.of(symbol)
        while cash < _FEWEST_UNITS * frame["open"].iloc[0]:
            cash *= 10
        options = {"cash": cash, "commission": costs.fee + costs.slippage, **self.options}
        options.pop("finalize_trades", None)  # open trades are counted anyway
        if isinstance(options["commission"], list):  # a study file has no tuples
            options["commission"] = tuple(options["commission"])
        # The reader puts a file's own columns in lower case, and the class knows them as they were.
        for word in _words_of(self.strategy) if frame.shape[1] > len(_COLUMNS) else ():
            if (name := "_".join(word.lower().split())) != word and name in frame and name not in _COLUMNS:
                frame[word] = frame[name]
        frame.columns = pd.Index([_COLUMNS.get(name, name) for name in frame.columns])
        with _replaced("compute_stats", _bare_stats):
            return import_module(_ENGINE).Backtest(frame, self.strategy, **options).run(**params)


def _words_of(strategy: type) -> list[str]:
    """The names and the strings in the user's own methods."""
    own = [kind for kind in strategy.__mro__ if kind.__module__.partition(".")[0] != BACKTESTING]
    codes = [each.__code__ for kind in own for each in vars(kind).values() if inspect.isfunction(each)]
    return sorted({word for code in codes for word in words_in(code)})


def _bare_stats(*, equity: Any, strategy_instance: Any, **_: Any) -> dict[str, Any]:
    """Its forty statistics take a third of a run, and none of them is used."""
    return {"_equity_curve": {"Equity": equity}, "_strategy": strategy_instance}


@contextmanager
def _replaced(name: str, stand_in: Any) -> Iterator[None]:
    """One of the engine's helpers, for the length of a run. Runs take turns, so none sees another's."""
    helpers = vars(sys.modules[_ENGINE]) if _ENGINE in sys.modules else {}
    usual = helpers.get(name)
    if usual:
        helpers[name] = stand_in
    try:
        yield
    finally:
        if usual:
            helpers[name] = usual


def without_progress_bars() -> Any:
    return _replaced("_tqdm", lambda steps, **_: steps)


def is_stats(result: Any) -> bool:
    is_named = isinstance(result, dict) or library_of(type(result)) == BACKTESTING
    return is_named and "_equity_curve" in result


def read_stats(stats: Any, history: History) -> Outcome:
    strategy, equity = stats["_strategy"], np.asarray(stats["_equity_curve"]["Equity"], np.float64)
    close, unseen = np.asarray(strategy.data.Close, np.float64), len(history.time) - len(equity)
    if unseen < 0 or (
        unseen and pd.Timestamp(strategy.data.index[-1]).as_unit("ns").value != history.time[-1]
    ):
        raise StrategyError(
            "the Backtest ran on other bars than the frame's; hand it the function's own frame"
        )
    # Within a bar: the exits of earlier trades, then entries, then their own exits.
    rows = []
    for trade in strategy.closed_trades:
        fee = (trade.size * (trade.exit_price - trade.entry_price) - trade.pl) / (
            trade.entry_price + trade.exit_price
        )
        turn = 2 * (trade.exit_bar == trade.entry_bar)
        rows.append((trade.entry_bar, 1, trade.size, trade.entry_price, fee * trade.entry_price))
        rows.append((trade.exit_bar, turn, -trade.size, trade.exit_price, fee * trade.exit_price))
    # An open trade does not tell its fee. That is what the equity lacks, beside the trades' own profits.
    unpaid = equity[0] + sum(each.pl for each in (*strategy.closed_trades, *strategy.trades)) - equity[-1]
    for trade in strategy.trades:
        rows.append((trade.entry_bar, 1, trade.size, trade.entry_price, unpaid / len(strategy.trades)))
    bar, _, units, price, fee = np.array(sorted(rows, key=lambda row: row[:2]), np.float64).reshape(-1, 5).T
    close, equity = (np.pad(each, (unseen, 0), "edge") for each in (close, equity))
    if not 0.5 < (scale := history.close[-1] / close[-1]) < 2:  # it trades fractions by shrinking the prices
        units, price, close = units / scale, price * scale, close * scale
    fills = Fills(bar.astype(np.int64) + unseen, units, price, fee, close, equity)
    indicators = (each for each in vars(strategy).values() if library_of(type(each)) == BACKTESTING)
    longest = max(
        (warm_up(np.asarray(each).T) for each in indicators if isinstance(each, np.ndarray)), default=0
    )
    return outcome_of_fills(history, fills, float(equity[0]), unseen + longest + 1 if unseen + longest else 0)
