"""The adapter for a vectorbt portfolio. It reads the object that it is handed, and imports nothing."""

from typing import Any

import numpy as np
import pandas as pd

from truetune.core.errors import StrategyError
from truetune.venues.bars.external.fills import outcome_of_fills, running_position
from truetune.venues.bars.external.outcome import Fills, Outcome
from truetune.venues.bars.external.returned import by_bar
from truetune.venues.bars.history import History

_SELL = 1


def read_portfolio(portfolio: Any, history: History) -> Outcome:
    if not hasattr(portfolio, "order_records"):
        raise StrategyError(f"the function returned vectorbt's {type(portfolio).__name__}, not its Portfolio")
    if (columns := len(portfolio.wrapper.columns)) > 1:
        raise StrategyError(
            f"the portfolio has {columns:,} columns. Build it for one parameter set: truetune does the sweep"
        )
    cash, orders = float(np.asarray(portfolio.init_cash).item()), portfolio.order_records
    if not np.isfinite(cash):
        raise StrategyError("a portfolio with endless cash has no returns; give it an init_cash")
    # It may have been built on fewer rows than the frame's, as after dropna.
    own = pd.Series(np.arange(len(portfolio.wrapper.index)), portfolio.wrapper.index)
    found = by_bar(own, history.time, "portfolio's rows")
    bars = np.flatnonzero(np.isfinite(found))
    rows = found[bars].astype(np.int64)
    if not len(bars):
        raise StrategyError(
            "the portfolio has none of the frame's dates; build it on the function's own frame"
        )
    close = np.full(len(history.time), np.nan)
    close[bars] = np.asarray(portfolio.close, np.float64).reshape(-1)[rows]
    close = pd.Series(close).ffill().bfill().to_numpy()
    orders = orders[np.isin(orders["idx"], rows)]
    bar, price, fee = bars[np.searchsorted(rows, orders["idx"])], orders["price"], orders["fees"]
    units = np.where(orders["side"] == _SELL, -orders["size"], orders["size"])
    # The portfolio's own `value()` gives the same, and takes longer than its whole simulation.
    held = running_position(np.bincount(bar, units, len(close)))
    spent = np.cumsum(np.bincount(bar, units * price + fee, len(close)))
    fills = Fills(bar, units, price, fee, close, cash - spent + held * close)
    return outcome_of_fills(history, fills, cash, int(bars[0]))
