"""How an option strategy is written: `enter` gives orders, and `exit` judges the open trade."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeVar

from numpy.typing import ArrayLike

from truetune.core.errors import StrategyError
from truetune.venues.bars.rules import strategy

F = TypeVar("F", bound=Callable[..., Any])
MOST_LEGS = 8
_SIDES = {"call": 1.0, "put": -1.0, "stock": 1.0}


@dataclass(frozen=True)
class Leg:
    """The listed "call" or "put" nearest to `delta`, given without its sign. A `quantity` below 0 sells.

    A "stock" leg has no delta to choose: `Leg("stock")` buys the shares that one contract covers.
    """

    kind: str
    delta: float = 0.5
    quantity: int = 1

    def __post_init__(self) -> None:
        if str(self.kind).lower() not in _SIDES:
            raise StrategyError(f'a leg\'s kind is "call", "put" or "stock", not {self.kind!r}')
        if self.is_stock:
            if not (self.delta is None or (isinstance(self.delta, Real) and 0 <= self.delta <= 1)):
                raise StrategyError(
                    f'a stock leg takes no delta; write Leg("stock", quantity={self.delta!r}), where 1 is the '
                    "shares that one contract covers"
                )
        elif not (isinstance(self.delta, Real) and 0 < self.delta < 1):
            raise StrategyError(f"a leg's delta lies between 0 and 1, for a put too, not at {self.delta!r}")
        if not (isinstance(self.quantity, Real) and self.quantity and self.quantity % 1 == 0):
            raise StrategyError(f"a leg's quantity is a whole number other than 0, not {self.quantity!r}")

    @property
    def is_stock(self) -> bool:
        return self.kind.lower() == "stock"

    @property
    def side(self) -> float:
        return _SIDES[self.kind.lower()]


@dataclass(frozen=True)
class Order:
    """Legs that fill together and expire on the first Friday at least `days` after the fill.

    With real quotes, they expire on the listed date that is nearest to that many days.
    `when`, `leave` and `watch` hold one value, or one for each bar.
    """

    legs: Sequence[Leg]
    days: int = 30
    when: ArrayLike = True  # enter at the next close, if flat
    leave: ArrayLike = False  # close this order's trade at the next close
    watch: ArrayLike = 0.0  # shown to `exit` as `trade.watch`

    def __post_init__(self) -> None:
        listed = isinstance(self.legs, list | tuple) and all(isinstance(leg, Leg) for leg in self.legs)
        if not (listed and 0 < len(self.legs) <= MOST_LEGS):
            raise StrategyError(
                f'an order takes a list of 1 to {MOST_LEGS} legs, such as [Leg("put", 0.3, -1)]'
            )
        if not (isinstance(self.days, Real) and 1 <= self.days <= 1100 and self.days % 1 == 0):
            raise StrategyError(f"an order's days are a whole number from 1 to 1,100, not {self.days!r}")


class OpenTrade(NamedTuple):
    """What `exit` is shown at each close."""

    gain: float  # the profit at mid prices, after the entry's costs, as a share of the options' net premium
    best_gain: float  # the highest `gain` so far
    return_on_risk: float  # the same profit as a share of the capital at risk
    days_left: float  # calendar days to expiry
    bars_held: float
    move: float  # of the underlying since the entry, as a share
    delta: float  # summed over the legs, each times its quantity
    iv: float  # the index or its proxy
    entry_iv: float
    watch: float


def option_strategy(
    *, exit: Callable[..., Any] | None = None, constraints: str | Iterable[str] = (), **space: Any
) -> Callable[[F], F]:
    """Mark `enter(bars, **params)`, which returns an `Order` or a list of them, and give its ranges.

    Of several orders, the first whose `when` holds is placed. `exit(trade, **params)` is compiled, and asked
    at each close whether to leave the open trade.
    """

    def pin(enter: F) -> F:
        vars(enter).update(truetune_venue="options", truetune_exit=_Exit(exit))
        return strategy(constraints=constraints, **space)(enter)

    return pin


@dataclass(frozen=True)
class _Exit:
    """In a holder, the code fingerprint follows it."""

    function: Callable[..., Any] | None


def exit_of(enter: Any) -> Callable[..., Any] | None:
    return getattr(enter, "truetune_exit", _Exit(None)).function
