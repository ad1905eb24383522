"""Running an outside backtest on one symbol's bars."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.calling import Signature, explain
from truetune.core.errors import StrategyError
from truetune.core.space import Params
from truetune.venues.bars.external.backtesting_py import is_stats, read_stats, without_progress_bars
from truetune.venues.bars.external.definition import VECTORBT, library_of
from truetune.venues.bars.external.made_up import with_flat_bars
from truetune.venues.bars.external.outcome import SERIES, Fills, Outcome
from truetune.venues.bars.external.returned import read_returned
from truetune.venues.bars.external.vectorbt_portfolio import read_portfolio
from truetune.venues.bars.history import FUNDING_COLUMN, History
from truetune.venues.bars.rules import running_user_code

_CANCELLED = "Broker canceled"  # how backtesting.py warns of it


def frame_of(history: History) -> pd.DataFrame:
    """A table of the caller's own, to change as it likes."""
    time = pd.DatetimeIndex(history.time.view("M8[ns]"), name="time")
    columns = {name: getattr(history, name) for name in ("open", "high", "low", "close", "volume")}
    columns |= {name: values for name, values in history.extras.items() if name != FUNDING_COLUMN}
    return pd.DataFrame(columns, time.tz_localize("UTC") if history.sessions.zoned else time)


@contextmanager
def quietly() -> Iterator[list[warnings.WarningMessage]]:
    """An engine's warnings and progress bars would come again in every trial and on every copy."""
    with running_user_code(), warnings.catch_warnings(record=True) as warned, without_progress_bars():
        warnings.simplefilter("always")
        yield warned


@dataclass(frozen=True)
class FunctionBacktest:
    function: Callable[..., Any]
    signature: Signature

    def __call__(self, frame: pd.DataFrame, params: Params, symbol: str) -> Any:
        return self.signature.call(self.function, params, frame)


@dataclass(frozen=True)
class Runner:
    backtest: Callable[[pd.DataFrame, Params, str], Any]

    def __call__(self, history: History, params: Params) -> Outcome:
        """A failure raises StrategyError."""
        if len(history.time) < 2:
            return Outcome.of_positions(*np.zeros((2, len(history.time))))
        try:
            return self._run(history, params, may_have_ended=True)
        except (Exception, SystemExit) as error:
            # backtesting.py hides what went wrong in an indicator behind an error of its own.
            cause = error.__cause__ if type(error) is RuntimeError and error.__cause__ else error
            raise StrategyError(explain(cause)) from error

    def _run(self, history: History, params: Params, may_have_ended: bool) -> Outcome:
        with quietly() as warned:
            result = self.backtest(frame_of(history), params, history.symbol)
            if library_of(type(result)) == VECTORBT:
                return read_portfolio(result, history)
        if not is_stats(result):
            return read_returned(result, history)
        outcome, bars = read_stats(result, history), len(history.time)
        # With `finalize_trades`, what is open at the last close is sold at the last open, which has passed.
        fills_late = outcome.fills and outcome.fills.bar[-1] >= bars - 2
        if may_have_ended and fills_late and not isinstance(result, dict):
            return _first(self._run(with_flat_bars(history, 2), params, may_have_ended=False), bars)
        return replace(outcome, cancelled=sum(_CANCELLED in str(each.message) for each in warned))


def _first(outcome: Outcome, bars: int) -> Outcome:
    fills = outcome.fills
    if fills:
        made = fills.bar < bars
        by_fill = (fills.bar[made], fills.units[made], fills.price[made], fills.fee[made])
        fills = Fills(*by_fill, fills.close[:bars], fills.equity[:bars]) if made.any() else None
    series = {name: getattr(outcome, name)[:bars] for name in SERIES}
    return replace(outcome, fills=fills, **series)
