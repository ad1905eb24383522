"""The built-in option strategies, written as any user would write them."""

from typing import Any

from truetune.core.errors import StrategyError
from truetune.venues.bars.views import Bars
from truetune.venues.options.orders import Leg, Order, option_strategy

_DAYS, _DELTA, _WING = (7, 63, 7), (0.1, 0.5, 0.05), (0.05, 0.2, 0.05)
_EXITS: dict[str, Any] = {"take_profit": (0.0, 0.75, 0.25), "stop_loss": [0.0, 0.5, 1.0, 2.0]}


def _bought(side: str) -> int:
    if str(side).lower() not in ("buy", "sell"):
        raise StrategyError(f'side is "buy" or "sell", not {side!r}')
    return 1 if side.lower() == "buy" else -1


def _spread(kind: str, delta: float, wing: float, side: str) -> list[Leg]:
    return [Leg(kind, delta, _bought(side)), Leg(kind, wing, -_bought(side))]


@option_strategy(delta=_DELTA, days=_DAYS, **_EXITS)
def call(bars: Bars, delta: float = 0.5, days: int = 28, side: str = "buy") -> Order:
    return Order([Leg("call", delta, _bought(side))], days)


@option_strategy(delta=_DELTA, days=_DAYS, **_EXITS)
def put(bars: Bars, delta: float = 0.5, days: int = 28, side: str = "buy") -> Order:
    return Order([Leg("put", delta, _bought(side))], days)


@option_strategy(days=_DAYS, **_EXITS)
def straddle(bars: Bars, days: int = 28, side: str = "buy") -> Order:
    return strangle(bars, 0.5, days, side)


@option_strategy(delta=(0.1, 0.4, 0.05), days=_DAYS, **_EXITS)
def strangle(bars: Bars, delta: float = 0.25, days: int = 28, side: str = "buy") -> Order:
    return Order([Leg(kind, delta, _bought(side)) for kind in ("put", "call")], days)


@option_strategy(delta=_DELTA, wing=_WING, days=_DAYS, constraints="wing < delta", **_EXITS)
def vertical(
    bars: Bars, delta: float = 0.3, wing: float = 0.1, days: int = 28, kind: str = "put", side: str = "sell"
) -> Order:
    """`side` is that of the leg at `delta`; the leg at the lower delta `wing` takes the other."""
    return Order(_spread(kind, delta, wing, side), days)


@option_strategy(delta=(0.1, 0.4, 0.05), wing=_WING, days=_DAYS, constraints="wing < delta", **_EXITS)
def iron_condor(
    bars: Bars, delta: float = 0.2, wing: float = 0.05, days: int = 28, side: str = "sell"
) -> Order:
    return Order([*_spread("put", delta, wing, side), *_spread("call", delta, wing, side)], days)


@option_strategy(delta=_DELTA, days=_DAYS, **_EXITS)
def covered_call(bars: Bars, delta: float = 0.3, days: int = 28) -> Order:
    return Order([Leg("stock"), Leg("call", delta, -1)], days)


@option_strategy(delta=_DELTA, wing=_WING, days=_DAYS)
def collar(bars: Bars, delta: float = 0.3, wing: float = 0.2, days: int = 28) -> Order:
    """A covered call with a put bought at the delta `wing`. Its net premium is near 0, so no exit is tuned."""
    return Order([Leg("stock"), Leg("call", delta, -1), Leg("put", wing)], days)


BUILTINS = {
    each.__name__: each
    for each in (call, put, straddle, strangle, vertical, iron_condor, covered_call, collar)
}
