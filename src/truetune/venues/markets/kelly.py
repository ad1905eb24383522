"""Kelly stakes that count the bets already held on a market, and on the other markets of its group."""

from typing import NamedTuple

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.jit import inner
from truetune.venues.markets.book import YES, Book

_LEAST_TOP_UP = 0.01  # of the stake with nothing held; less would only pay for rounding and count as a trade


class Held(NamedTuple):
    """What the open bets pay, after fees."""

    more_if_wins: Floats  # by contract: what its winning adds to `if_none_wins`
    if_none_wins: Floats  # by market: the P&L if none of its listed bins wins
    market_gain: Floats  # if every bet wins
    market_loss: Floats  # if every bet loses
    group_gain: Floats
    group_loss: Floats
    sized_together: Floats  # by group: the bets of this period
    first_due: Ints  # by period: the row of a bet on a market that settles then, or -1
    next_due: Ints  # by market: the same for the next such market

    @classmethod
    def nothing(cls, contracts: int, markets: int, groups: int, periods: int) -> "Held":
        sizes = (contracts, markets, markets, markets, groups, groups, groups)
        return cls(*map(np.zeros, sizes), np.full(periods, -1), np.full(markets, -1))  # type: ignore[arg-type, call-arg]


@inner
def _per_share(book: Book, row: int, side: int) -> tuple[float, float]:
    """What a share gains if it wins, and what it loses if not."""
    fill, fees = book.fill[row, side], book.fee + book.curve_fee[row, side]
    return (1 - fill) * (1 - book.commission) - fees, fill + fees


@inner
def _held_pnl(book: Book, held: Held, row: int, side: int) -> tuple[float, float]:
    """The P&L of what is held if a new bet wins, and if it loses.

    Where that turns on which other bin wins, or on the group's other markets, it takes the results that go with
    the new bet most closely, which gives the smallest stake.
    """
    market, group, own = book.market[row], book.group[row], book.contract[row]
    least = most = 0.0
    for other in range(book.first_contract[market], book.first_contract[market + 1]):
        if other != own:
            least, most = min(least, held.more_if_wins[other]), max(most, held.more_if_wins[other])
    wins, loses = (held.more_if_wins[own], least) if side == YES else (most, held.more_if_wins[own])
    return (
        held.if_none_wins[market] + wins + (held.group_gain[group] - held.market_gain[market]),
        held.if_none_wins[market] + loses - (held.group_loss[group] - held.market_loss[market]),
    )


@inner
def kelly_stake(book: Book, held: Held, row: int, side: int, edge: float, bank: float) -> float:
    """The stake that maximises the expected log of `bank` plus the P&L of this bet and of those held."""
    gain, loss = _per_share(book, row, side)
    if not (edge > 0 and gain > 0):
        return 0.0
    chance = (edge + loss) / (gain + loss)
    if_wins, if_loses = _held_pnl(book, held, row, side)
    at_risk = chance * (bank + if_loses) - (1 - chance) * (bank + if_wins) * loss / gain
    return at_risk * book.fill[row, side] / loss if at_risk > _LEAST_TOP_UP * bank * edge / gain else 0.0


@inner
def hold(book: Book, held: Held, row: int, side: int, stake: float) -> None:
    market, group, due = book.market[row], book.group[row], book.settles_in[row]
    if held.market_loss[market] == 0 and due < len(held.first_due):
        held.next_due[market], held.first_due[due] = held.first_due[due], row
    shares, (gain, loss) = stake / book.fill[row, side], _per_share(book, row, side)
    held.if_none_wins[market] += shares * (-loss if side == YES else gain)
    held.more_if_wins[book.contract[row]] += shares * (gain + loss) * (1 if side == YES else -1)
    held.market_gain[market] += shares * gain
    held.market_loss[market] += shares * loss
    held.group_gain[group] += shares * gain
    held.group_loss[group] += shares * loss


@inner
def release(book: Book, held: Held, period: int) -> None:
    """Markets that settle in this period no longer count against their groups."""
    row = held.first_due[period]
    while row >= 0:
        market, group = book.market[row], book.group[row]
        held.group_gain[group] -= held.market_gain[market]
        held.group_loss[group] -= held.market_loss[market]
        row = held.next_due[market]
