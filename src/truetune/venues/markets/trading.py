"""What becomes of one order: whether a resting bid fills, when a bet is sold, and its fees.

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
    winnings_kept: (
        Floats  # by row: what later non-runners leave of its odds; in a place market, of its winnings
    )
    is_near_the_close: Bools  # by row: the scheduled one, so that it was time to cancel
    fee: float

    @classmethod
    def of(cls, panel: Panel, costs: CostModel, taker: Book) -> "Path":
        quotes, offer = panel.quotes, offers(panel, charged(costs, panel.usual_fee))
        sizes = np.column_stack([quotes.ask_size, quotes.bid_size])
        with np.errstate(divide="ignore"):
            size = np.where(np.isnan(sizes), (costs.depth or np.inf) / offer, sizes)
        is_place = (panel.contracts.places[quotes.contract] > 1) & (quotes.price < 1)
        kept = 1 - (1 - quotes.odds_kept) / np.where(is_place, 1 - quotes.price, 1)
        is_near = panel.contracts.scheduled_close[quotes.contract] - _NEAR_THE_CLOSE <= quotes.time
        columns = offer, taker.fill, taker.curve_fee, size, kept, is_near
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


class Course(NamedTuple):
    """What becomes of one order."""

    filled_at: int  # a row, or -1; so too `sold_at`
    sold_at: int
    ending: int
    ends: int  # the period in which it is sold, settles or lapses
    stake: float  # what filled
    shares: float
    sale: float  # the price of a share
    fees: float  # before commission


@inner
def course_of(book: Book, trading: Trading | None, row: int, side: int, stake: float, stop: int) -> Course:
    """Without `trading` it fills at once, and is held to settlement."""
    fill = book.fill[row, side]
    shares, filled, sold, ending, ends, sale = stake / fill, row, -1, SETTLED, book.settles_in[row], np.nan
    fees = entry_fees(book, row, side, stake, shares)
    if trading is not None:
        if trading.bid_for:
            filled, shares, ending, waited = _fill_of_bid(book, trading, row, side, shares, stop)
            stake, ends = shares * fill, ends if filled >= 0 else waited
            fees = entry_fees(book, row, side, stake, shares)
        else:
            trading.taken[row, side] += shares
        if trading.exits and ending == SETTLED:
            sold, sale, curve_fee, ending = _sale_of(book, trading, row, side, filled, shares, stop)
            if sold >= 0:
                fees += shares * sale * trading.path.fee + _rounded_up(book, shares * curve_fee)
                ends = trading.path.period[sold]
    return Course(filled, sold, ending, ends, stake, shares, sale, fees)


@inner
def entry_fees(book: Book, row: int, side: int, stake: float, shares: float) -> float:
    return stake * book.fee + _rounded_up(book, shares * book.curve_fee[row, side])


@inner
def _rounded_up(book: Book, curve_fee: float) -> float:
    return math.ceil(curve_fee / book.fee_step - TOLERANCE) * book.fee_step if book.fee_step else curve_fee


@inner
def _odds_kept_until(book: Book, path: Path, row: int, at: int) -> float:
    """The share of a row's odds that is left after the non-runners between it and a later quote."""
    if abs(path.winnings_kept[row] - path.winnings_kept[at]) < TOLERANCE:
        return 1.0
    kept: float = path.winnings_kept[row] / path.winnings_kept[at]
    return kept + (1 - kept) * float(book.price[row]) if book.places[book.contract[row]] > 1 else kept


@inner
def _fill_of_bid(
    book: Book, trading: Trading, row: int, side: int, shares: float, stop: int
) -> tuple[int, float, int, int]:
    """The row at which it fills, its shares, its ending so far, and the period in which it stops waiting.

    To reach its price is not enough, since others were there first: the side must be offered below it.
    """
    path, last, at = trading.path, row, trading.path.next_row[row]
    while at >= 0 and path.period[at] < stop:
        if _odds_kept_until(book, path, row, at) != 1:  # a non-runner cancels it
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
def _sale_of(
    book: Book, trading: Trading, row: int, side: int, filled: int, shares: float, stop: int
) -> tuple[int, float, float, int]:
    """The row at which the bet is sold, or -1; its price and curve fee, a share; and why.

    To sell is to buy the other side. It takes a quote with room for the whole bet.
    """
    path, other, at = trading.path, 1 - side, trading.path.next_row[filled]
    while at >= 0 and path.period[at] < stop:
        kept = _odds_kept_until(book, path, row, at)
        sale = kept * (1 - path.fill[at, other]) if side == YES else 1 - kept * path.fill[at, other]
        gain = sale / book.fill[row, side] - 1
        likelihood = trading.chance[at] if side == YES else 1 - trading.chance[at]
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
