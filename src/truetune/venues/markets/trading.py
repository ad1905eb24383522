"""What a bin's later quotes do to one order: whether a resting bid fills, and when a bet is sold.

Each answer comes at a quote, and depends on no later one. So it can be worked out when the order is given.
"""

import math
from typing import NamedTuple

import numpy as np

from truetune.core.arrays import Bools, Floats, Ints, Times
from truetune.core.clock import HOUR, parse_duration
from truetune.core.costs import CostModel
from truetune.core.jit import inner
from truetune.venues.markets.book import TOLERANCE, YES, Book, offers
from truetune.venues.markets.data import NEVER, Panel
from truetune.venues.markets.fees import charged
from truetune.venues.markets.policy import Policy

# How an order ends. An OVERRUN bid was still waiting when the quotes ended, and then its side lost.
ENDINGS = ("settled", "settled", "take_profit", "stop_loss", "max_hold", "forecast", "lapsed", "waiting")
SETTLED, OVERRUN, TARGET, STOP, TIME, FORECAST, LAPSED, WAITING = range(len(ENDINGS))
_NEAR_THE_CLOSE = 2 * HOUR


class Path(NamedTuple):
    """The quotes as a taker meets them. Arrays of two columns have YES, then NO."""

    next_row: Ints
    period: Ints
    time: Times
    offer: Floats  # before any slippage or floor
    fill: Floats
    curve_fee: Floats
    size: Floats  # shares
    odds_kept: Floats
    is_near_the_close: Bools  # by row: the scheduled one, so that it was time to cancel
    fee: float

    @classmethod
    def of(cls, panel: Panel, costs: CostModel, taker: Book) -> "Path":
        quotes, offer = panel.quotes, offers(panel, charged(costs, panel.usual_fee))
        sizes = np.column_stack([quotes.ask_size, quotes.bid_size])
        with np.errstate(divide="ignore"):
            size = np.where(np.isnan(sizes), (costs.depth or np.inf) / offer, sizes)
        is_near = panel.contracts.scheduled_close[quotes.contract] - _NEAR_THE_CLOSE <= quotes.time
        columns = offer, taker.fill, taker.curve_fee, size, quotes.odds_kept, is_near
        return cls(panel.next_row, panel.period, quotes.time, *columns, taker.fee)


class Trading(NamedTuple):
    """One trial's terms. An exit that is not set is out of reach."""

    path: Path
    chance: Floats
    taken: Floats  # shares of each offer that its orders have used up
    bid_for: int  # 0 where orders take the offers
    exits: bool
    take_profit: float
    stop_loss: float
    max_hold: int
    exit_edge: float

    @classmethod
    def of(cls, path: Path, chance: Floats, policy: Policy) -> "Trading":
        return cls(
            path,
            chance,
            np.zeros(path.fill.shape),
            parse_duration(policy.bid_for) if policy.rests else 0,
            policy.exits,
            policy.take_profit or math.inf,
            policy.stop_loss or math.inf,
            parse_duration(policy.max_hold) if policy.max_hold else NEVER,
            -math.inf if policy.exit_edge is None else policy.exit_edge,
        )


@inner
def fill_of_bid(
    book: Book, trading: Trading, row: int, side: int, shares: float, stop: int
) -> tuple[int, float, int, int]:
    """The row at which it fills, its shares, its ending so far, and the period in which it stops waiting.

    To reach its price is not enough, since others were there first: the side must be offered below it.
    """
    path, last, at = trading.path, row, trading.path.next_row[row]
    while at >= 0 and path.period[at] < stop:
        if path.odds_kept[at] != path.odds_kept[row]:  # a non-runner cancels it
            return -1, 0.0, LAPSED, path.period[at]
        on_offer = path.size[at, side] - trading.taken[at, side]
        if path.offer[at, side] < book.fill[row, side] - TOLERANCE and on_offer > TOLERANCE:
            trading.taken[at, side] += min(shares, on_offer)
            return at, min(shares, on_offer), SETTLED, path.period[at]
        if path.time[at] - path.time[row] >= trading.bid_for:
            return -1, 0.0, LAPSED, path.period[at]
        last, at = at, path.next_row[at]
    if book.settles_in[row] >= stop:
        return -1, 0.0, WAITING, stop
    # On its way to nothing the price passed through the bid, whether or not the table shows it.
    if book.payout[row] == (0.0 if side == YES else 1.0) and not path.is_near_the_close[last]:
        return last, shares, OVERRUN, book.settles_in[row]
    return -1, 0.0, LAPSED, book.settles_in[row]


@inner
def sale_of(
    book: Book, trading: Trading, row: int, side: int, filled: int, shares: float, stop: int
) -> tuple[int, float, float, int]:
    """The row at which the bet is sold, or -1; its price and curve fee, a share; and why.

    To sell is to buy the other side. It takes a quote with room for the whole bet.
    """
    path, other, at = trading.path, 1 - side, trading.path.next_row[filled]
    while at >= 0 and path.period[at] < stop:
        kept = path.odds_kept[row] / path.odds_kept[at]  # a non-runner since has made the bet smaller
        sale = kept * (1 - path.fill[at, other]) if side == YES else 1 - kept * path.fill[at, other]
        gain, likelihood = (
            sale / book.fill[row, side] - 1,
            trading.chance[at] if side == YES else 1 - trading.chance[at],
        )
        proceeds = (1 - path.fill[at, other]) * (1 - path.fee) - path.curve_fee[at, other]
        why = SETTLED
        if gain <= TOLERANCE - trading.stop_loss:
            why = STOP
        elif gain >= trading.take_profit - TOLERANCE:
            why = TARGET
        elif likelihood - proceeds < trading.exit_edge - TOLERANCE:
            why = FORECAST
        elif path.time[at] - path.time[filled] >= trading.max_hold:
            why = TIME
        if (
            why != SETTLED
            and sale > 0
            and path.size[at, other] - trading.taken[at, other] >= shares * kept - TOLERANCE
        ):
            trading.taken[at, other] += shares * kept
            return at, sale, kept * path.curve_fee[at, other], why
        at = path.next_row[at]
    return -1, np.nan, 0.0, SETTLED
