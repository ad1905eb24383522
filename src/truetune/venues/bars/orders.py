"""`tt.orders`, and the rows that the simulator reads them as."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload, register_jitable
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.core.errors import StrategyError
from truetune.venues.bars import layout
from truetune.venues.bars.layout import ORDER_TERMS, Flags

_BITS = tuple(np.uint8(1 << bit) for bit in range(8))
_UNTIL = {None: 0, "close": layout.UNTIL_CLOSE, "open": layout.UNTIL_OPEN}
_NONE = np.array([np.nan])


class Orders(NamedTuple):
    """What `tt.orders` returns: its arguments, as they were given."""

    enter: Any
    leave: Any
    leave_short: Any
    add: Any
    amend: Any
    size: Any
    limit: Any
    stop: Any
    stop_loss: Any
    take_profit: Any
    trailing_stop: Any
    max_bars: Any
    stop_price: Any
    target_price: Any
    until: str | None


def orders(
    enter: Any,
    leave: Any = None,
    size: Any = 1.0,
    limit: Any = None,
    stop: Any = None,
    stop_loss: Any = None,
    take_profit: Any = None,
    trailing_stop: Any = None,
    max_bars: Any = None,
    stop_price: Any = None,
    target_price: Any = None,
    leave_short: Any = None,
    add: Any = False,
    amend: Any = False,
    until: Literal["close", "open"] | None = None,
) -> Orders:
    """Orders for a rule or a step to return, in place of target positions.

    Each argument but `until` is one value, or one a bar, and is read on the signal's bar.

    Args:
        enter: True or 1 to go long, -1 to go short. It acts when flat, or to reverse.
        leave: True to close the position.
        size: As a target position is: 1 is all of the equity, or one slot of it.
        limit: Enter only if the next bar trades through this price.
        stop: Enter only if the next bar reaches this price.
        stop_loss: Leave this share from the entry price, at a loss.
        take_profit: Leave this share from the entry price, at a profit.
        trailing_stop: Leave this share from the best price since the entry.
        max_bars: Leave after this many bars.
        stop_price: Leave at this price, at a loss.
        target_price: Leave at this price, at a profit.
        leave_short: True to close a short position. With it, `leave` closes only long ones.
        add: True lets `enter` add `size` to a position on its side, and move its exits.
        amend: True moves the exits of the open position to those that are given.
        until: "close" leaves at the end of the session, and "open" at the start of the next.

    Returns:
        The orders. Where `size`, `limit` or `stop` is NaN, nothing is entered; an exit that is NaN is off.

    Example:
        >>> def dip(bars):
        ...     return tt.orders(bars.rsi(2) < 10, stop_price=bars.close - 2 * bars.atr(14), max_bars=10)
        >>> int(tt.backtest(dip, "prices.csv.gz").trades["bars"].max())
        10
    """
    if until not in _UNTIL:
        raise StrategyError(f'orders: until is "close" or "open", not {until!r}')
    exits = stop_loss, take_profit, trailing_stop, max_bars, stop_price, target_price
    return Orders(enter, leave, leave_short, add, amend, size, limit, stop, *exits, until)


@register_jitable  # type: ignore[untyped-decorator]
def _flags(long: Any, short: Any, leave_long: Any, leave_short: Any, add: Any, amend: Any, until: Any) -> Any:
    """Of one order in compiled code, or of a row of them in NumPy."""
    enters = long | short
    return (
        long * _BITS[0] | short * _BITS[1] | leave_long * _BITS[2] | leave_short * _BITS[3]
        | (enters & add) * _BITS[4] | amend * _BITS[5] | enters * until
    )  # fmt: skip


class OrderRows(NamedTuple):
    """Orders by row of the data."""

    flags: Flags
    numbers: tuple[Floats, ...]  # those of `ORDER_TERMS`: each one value for all rows, or one a row

    @classmethod
    def of(cls, given: Orders, as_rows: Callable[[Any], NDArray[Any]], count: int) -> "OrderRows":
        """`as_rows` turns a series, in any form that a rule may give, into an array of its own."""

        def read(value: Any) -> NDArray[Any]:
            is_one = isinstance(value, int | float | np.number | np.bool_)
            return _NONE if value is None else np.array([value]) if is_one else as_rows(value)

        def is_true(value: Any) -> Any:
            values = read(value)
            values = values if values.dtype == bool else np.abs(values) > 0
            return values if len(values) > 1 else values[0]

        enter, leave = read(given.enter), is_true(given.leave)
        numbers = {name: read(getattr(given, name)).astype(np.float64, copy=False) for name in ORDER_TERMS}
        long, short = (enter, np.False_) if enter.dtype == bool else (enter > 0, enter < 0)
        if enter.dtype != bool and (odd := (long | short) & (np.abs(enter) != 1)).any():
            raise StrategyError(
                f"orders: enter is true, 1 or -1, not {enter[odd][0]:g}; give the amount as size"
            )
        prices = [numbers[name] for name in ("limit", "stop") if getattr(given, name) is not None]
        is_whole = np.abs(numbers["size"]) > 0
        if prices:
            is_whole = is_whole & (np.isfinite(prices[0]) | np.isfinite(prices[-1]))
        if not is_whole.all():
            long, short = long & is_whole, short & is_whole
        leave_short = leave if given.leave_short is None else is_true(given.leave_short)
        until = np.uint8(_UNTIL[given.until])
        flags = _flags(long, short, leave, leave_short, is_true(given.add), is_true(given.amend), until)
        return cls(flags if len(flags) == count else np.repeat(flags, count), tuple(numbers.values()))

    @classmethod
    def joined(cls, parts: Sequence["OrderRows"]) -> "OrderRows":
        numbers = []
        for each in zip(*(part.numbers for part in parts), strict=True):
            if all(len(own) == 1 and own.tobytes() == each[0].tobytes() for own in each):
                numbers.append(each[0])
            else:
                spread = map(np.broadcast_to, each, (len(part.flags) for part in parts))
                numbers.append(np.concatenate([*spread]))
        return cls(np.concatenate([part.flags for part in parts]), tuple(numbers))

    def terms(self) -> dict[str, Floats]:
        """Each on every row, and NaN where it is not read."""
        is_read = self.flags & (layout.LONG | layout.SHORT | layout.AMEND) > 0
        return {
            name: np.where(is_read, own, np.nan) for name, own in zip(ORDER_TERMS, self.numbers, strict=True)
        }

    @property
    def sides(self) -> Floats:
        return np.subtract(self.flags & layout.LONG > 0, self.flags & layout.SHORT > 0, dtype=np.float64)

    def check(self) -> None:
        read = None
        for name, values in zip(ORDER_TERMS, self.numbers, strict=True):
            if len(values) > 1 and name not in layout.ORDER_PRICES:
                if read is None:
                    read = np.flatnonzero(self.flags & (layout.LONG | layout.SHORT | layout.AMEND))
                values = values[read]
            if name in layout.ORDER_PRICES or not len(values) or values is _NONE:
                continue
            for value in {np.fmin.reduce(values), np.fmax.reduce(values)}:
                if name == "size" and (value < 0 or value == math.inf):
                    raise StrategyError(f"orders: size must be above 0, not {value:g}; enter = -1 goes short")
                if name != "size" and not math.isnan(value):
                    check_exit(name, float(value), "orders: ")


def check_exit(name: str, value: object, place: str = "space.") -> None:
    if value is None or value is False:
        return
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise StrategyError(f"{place}{name} must be a number from 0 up (0 turns it off), not {value!r}")
    if name == "max_bars" and value != int(value):
        raise StrategyError(f"{place}max_bars counts whole bars; {value!r} does not")
    if name in ("stop_loss", "trailing_stop") and value >= 1:
        as_price = "" if place == "space." else ", and give a price as stop_price"
        raise StrategyError(
            f"{place}{name} is a share of the price; for {value:g}% write {value / 100:g}{as_price}"
        )


@register_jitable  # type: ignore[untyped-decorator]
def _number(value: Any) -> float:
    if value is None:
        return math.nan
    return float(value * 1.0)


vars(orders)["has_compiled_form"] = True


@overload(orders)
def _compiled_orders(  # type: ignore[no-untyped-def]  # Numba requires the two signatures to be alike
    enter, leave=None, size=1.0, limit=None, stop=None, stop_loss=None, take_profit=None, trailing_stop=None,
    max_bars=None, stop_price=None, target_price=None, leave_short=None, add=False, amend=False, until=None,
):  # fmt: skip
    """In a step, `tt.orders` gives the one order's flags and then its numbers."""
    is_priced = not all(
        each is None or isinstance(each, types.NoneType | types.Omitted) for each in (limit, stop)
    )

    def one_order(  # type: ignore[no-untyped-def]
        enter, leave=None, size=1.0, limit=None, stop=None, stop_loss=None, take_profit=None, trailing_stop=None,
        max_bars=None, stop_price=None, target_price=None, leave_short=None, add=False, amend=False, until=None,
    ):  # fmt: skip
        side, at_most, from_price = _number(enter), _number(limit), _number(stop)
        if not abs(size) > 0 or (is_priced and math.isnan(at_most) and math.isnan(from_price)):
            side = 0.0
        leaves = abs(_number(leave)) > 0
        leaves_short = leaves if leave_short is None else abs(_number(leave_short)) > 0
        flags = _flags(side > 0, side < 0, leaves, leaves_short, bool(add), bool(amend), _until(until))
        return (
            *(float(flags), _number(size), at_most, from_price, _number(stop_loss), _number(take_profit)),
            *(_number(trailing_stop), _number(max_bars), _number(stop_price), _number(target_price)),
        )

    return one_order


@register_jitable  # type: ignore[untyped-decorator]
def _until(until: str | None) -> int:
    if until is None:
        return 0
    if until != "close" and until != "open":
        raise ValueError('orders: until is "close" or "open"')
    return layout.UNTIL_CLOSE if until == "close" else layout.UNTIL_OPEN
