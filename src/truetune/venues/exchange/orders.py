"""A bet on an exchange: its terms, its fills, and why it may be refused."""

from truetune.core.jit import inner
from truetune.venues.exchange.structs import Struct
from truetune.venues.exchange.tape import BACK

MOST_ORDERS, FILLS_AN_ORDER = 100_000, 4  # in one market
KEEP, IMMEDIATE, ALL_OR_NONE, HEDGE, AT_SP = 1, 2, 4, 8, 16
LEAST_SP_LIABILITY = 10  # times the least stake
REFUSALS = (
    "the market was suspended or the runner was not active",
    "the price is not on the ladder",
    "the stake is under account.min_stake",
    "they would have passed account.max_exposure",
    "the market has no starting price, or was past it",
    f"the liability of a lay at the starting price is under {LEAST_SP_LIABILITY} times account.min_stake",
)
NOT_OPEN, OFF_LADDER, TOO_SMALL, TOO_RISKY, NO_SP, TOO_SMALL_FOR_SP = range(len(REFUSALS))


class ExchangeOrder(Struct):
    """At the starting price, `price` is the limit, and a lay's `stake` and `remaining` are its liability."""

    runner: int
    price: float
    stake: float
    matched: float
    remaining: float  # on its way or waiting; 0 once matched, cancelled or lapsed
    _asked: float  # the price as sent; a non-runner can reprice a kept lay
    _side: int
    _terms: int
    _sent: float
    _due: float
    _delayed: bool  # the bet delay is in `_due`
    _arrived: bool
    _cancel_at: float
    _cancelled: float  # when the step first asked for that
    _queue: float
    _payout: float  # matched stakes times their prices
    _pnl: float
    _risked: float  # what its matched part could lose
    _worth: float  # the P&L that the starting price expects of it; NaN with none, or if matched in play

    @property
    def is_back(self) -> bool:
        return self._side == BACK

    @property
    def at_sp(self) -> bool:
        return self._terms & AT_SP != 0

    @property
    def sent(self) -> float:
        return self._sent / 1000


class Fill(Struct):
    order: int
    price: float
    stake: float
    in_play: bool


@inner
def gains(side: int, price: float, stake: float) -> tuple[float, float]:
    """What a matched bet makes if its runner wins, and if it loses."""
    backed = stake if side == BACK else -stake
    return backed * (price - 1), -backed
