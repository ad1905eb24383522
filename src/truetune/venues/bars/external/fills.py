"""An engine's fills and equity, turned into returns, positions and round trips."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.venues.bars.external.outcome import Fills, Outcome, earlier
from truetune.venues.bars.history import History

_DUST = 1e-9  # of the largest fill


def running_position(changes: NDArray[Any]) -> Floats:
    """The units held after each change, without the dust that rounding leaves."""
    units = np.cumsum(changes, dtype=np.float64)
    return np.where(np.abs(units) < _DUST * np.abs(changes).max(initial=0), 0.0, units)


def outcome_of_fills(history: History, fills: Fills, cash: float, warm_up: int = 0) -> Outcome:
    bars, before = len(fills.equity), earlier(fills.equity, first=cash)
    per_money = np.divide(1, before, out=np.zeros(bars), where=before > 0)
    returns = (fills.equity - before) * per_money
    if not len(fills.bar):
        return Outcome.of_positions(returns, np.zeros(bars), warm_up=warm_up)
    slips, at_close = _slippage(history, fills)
    units = running_position(np.bincount(fills.bar, fills.units, bars))
    values, last_close = np.abs(fills.units * fills.price), earlier(fills.close, first=fills.close[0])
    carried = earlier(units) if at_close else units
    held = carried * last_close * per_money
    # One slip for entries and one for exits, or else the fills were at prices of their own.
    inside_bars = len(np.unique(slips.round(7))) > 2
    paid = fills.fee.sum() + (0.0 if inside_bars else slips @ values)
    return Outcome(
        returns,
        held,
        _as_last_set(held if at_close else _weights_at_the_open(history, fills, units, before), carried),
        np.bincount(fills.bar, values, bars).astype(np.float64) * per_money,
        warm_up=warm_up,
        fills=fills,
        cost=float(paid / max(values.sum(), 1e-300)),
        fills_at_the_close=at_close,
        fills_inside_bars=inside_bars,
    )


def _opens(history: History, fills: Fills) -> Floats:
    """On the scale of the closes that the engine was given."""
    opens: Floats = fills.close * history.open / np.maximum(history.close, 1e-300)
    return opens


def _slippage(history: History, fills: Fills) -> tuple[Floats, bool]:
    """How much worse each fill was than its bar's close or open, whichever fits, and whether that is the close."""
    from_close, from_open = (
        np.sign(fills.units) * (fills.price / np.maximum(prices[fills.bar], 1e-300) - 1)
        for prices in (fills.close, _opens(history, fills))
    )
    misfits = [each.std() + 0.1 * np.abs(each).mean() for each in (from_close, from_open)]
    return (from_close, True) if misfits[0] <= misfits[1] + 1e-12 else (from_open, False)


def _weights_at_the_open(history: History, fills: Fills, units: Floats, before: Floats) -> Floats:
    opens = _opens(history, fills)
    equity = before + earlier(units) * (opens - earlier(fills.close))
    weights: Floats = np.divide(units * opens, equity, out=np.zeros(len(units)), where=equity > 0)
    return weights


def _as_last_set(weights: Floats, units: Floats) -> Floats:
    """To two digits, since costs and whole units keep a weight a little off the one that was meant."""
    step = 10.0 ** (np.floor(np.log10(np.abs(weights), out=np.zeros(len(weights)), where=weights != 0)) - 1)
    last_change = np.maximum.accumulate(np.arange(len(units)) * (units != earlier(units)))
    targets: Floats = (np.round(weights / step) * step).round(12)[last_change]
    return targets


class RoundTrip(NamedTuple):
    entry: int  # bars
    exit: int
    side: float
    entry_price: float  # of its first fill and its last
    exit_price: float
    pnl: float  # in the engine's money


def round_trips(fills: Fills, start: int, stop: int) -> Iterator[RoundTrip]:
    """From flat to flat on these bars. One that runs over either end is marked at the close there."""
    first, last = np.searchsorted(fills.bar, (start, stop))
    dust, units = _DUST * float(np.abs(fills.units).max()), float(fills.units[:first].sum())
    entry, entry_price = start, float(fills.close[max(start - 1, 0)])
    flow = -units * entry_price
    columns = (fills.bar, fills.units, fills.price, fills.fee / np.abs(fills.units))
    for bar, size, price, unit_fee in zip(*(each[first:last].tolist() for each in columns), strict=True):
        if abs(units) > dust and units * size < 0 and abs(size) > abs(units) - dust:
            pnl = flow + units * price - abs(units) * unit_fee
            yield RoundTrip(entry, bar, np.sign(units), entry_price, price, pnl)
            size, units = size + units, 0.0
        if abs(units) <= dust:
            entry, entry_price, flow = bar, price, 0.0
        units, flow = units + size, flow - size * price - abs(size) * unit_fee
    if abs(units) > dust:
        price = float(fills.close[stop - 1])
        yield RoundTrip(entry, stop - 1, np.sign(units), entry_price, price, flow + units * price)
