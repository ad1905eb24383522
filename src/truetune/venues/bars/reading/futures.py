"""Futures, which trade in points: their prices may be back-adjusted, and so lie near 0 or below it."""

import numpy as np
import pandas as pd

from truetune.core.arrays import Bools, Floats
from truetune.venues.bars.reading.adjusting import find_rolls
from truetune.venues.bars.reading.cleaning import describe, is_marker
from truetune.venues.bars.reading.rows import PRICES, Rows

_UNADJUSTED = ("unadjusted_close", "unadjusted", "raw_close")
_RECENT, _FEWEST = 60, 20  # bars, that show a usual move
_SPIKE = 50  # usual moves


def has_signed_prices(rows: Rows) -> bool:
    close, low = rows["close"], rows["low"]
    return bool((((close < 0) & ~is_marker(rows, close)) | ((low < 0) & ~is_marker(rows, low))).any())


def _usual_moves(close: Floats, fewest: int) -> Floats:
    """The root mean square of the moves before each bar; NaN with under `fewest` of them."""
    squares = pd.Series(np.diff(close, prepend=np.nan) ** 2)
    return np.sqrt(squares.rolling(_RECENT, min_periods=fewest).mean().shift().to_numpy())


def drop_signed_faults(rows: Rows) -> None:
    """Blanks, and a close that leaps and is back by the next bar, as one does where 0 stands for no price."""
    rows.drop("no_price", np.isnan(rows["close"]))
    close = rows["close"]
    leap, back = np.abs(close - np.roll(close, 1)), np.abs(np.roll(close, -1) - np.roll(close, 1))
    typical = pd.Series(leap).rolling(_RECENT, min_periods=_FEWEST).median().shift().to_numpy()
    spikes: Bools = (leap > _SPIKE * typical) & (typical > 0) & (back < leap / 4)
    spikes[-1] = False
    spikes[spikes] = ~rows.is_rush(np.flatnonzero(spikes))
    rows.drop("spike", spikes, lambda row: describe(rows, row))


def mend_signed_bars(rows: Rows) -> None:
    """Leaves every bar with low <= open, close <= high, falling back on the close alone."""
    open_, high, low, close = (rows[name] for name in PRICES)
    top, bottom = np.maximum(open_, close), np.minimum(open_, close)
    if np.isnan(high).all() or np.isnan(low).all():
        high, low = top, bottom
    complete, slack = np.isfinite(open_ + high + low), 1e-6 * np.abs(close)
    impossible = complete & ((top > high + slack) | (bottom < low - slack))
    rows.report("impossible", impossible, lambda row: describe(rows, row))
    rows.report("no_open", ~complete)
    for name, prices in (("open", open_), ("high", np.maximum(high, top)), ("low", np.minimum(low, bottom))):
        rows.values[name] = np.where(complete & ~impossible, prices, close)


def take_out_rolls(rows: Rows) -> None:
    """By subtraction, so that each move keeps its points."""
    if (rolled := find_rolls(rows)).any():
        steps = np.where(rolled, rows["open"] - np.roll(rows["close"], 1), 0.0)
        rows.extras.setdefault(_UNADJUSTED[0], rows["close"])
        for name in PRICES:
            rows.values[name] = rows.values[name] + (steps.sum() - np.cumsum(steps))


def points_of(rows: Rows, periods_per_year: float, is_signed: bool) -> Floats:
    """As `History.points`. A unit is taken to be worth at least a year's usual move, whatever its price."""
    close = rows["close"]
    floor = _usual_moves(close, 1 if is_signed else _FEWEST) * periods_per_year**0.5
    shift = pd.Series(rows.numbers(*_UNADJUSTED) - close).ffill()
    return np.asarray(np.nan_to_num(np.column_stack([shift, floor])))
