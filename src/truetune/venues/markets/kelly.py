"""Kelly stakes that count the bets already held on a market, and on the other markets of its group."""

import math
from typing import NamedTuple

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.jit import inner
from truetune.venues.markets.book import NO, TOLERANCE, YES, Book
from truetune.venues.markets.policy import Rule
from truetune.venues.markets.selection import is_allowed

_LEAST_TOP_UP = 0.01  # of the stake with nothing held; less would only pay for rounding and count as a trade
_HALVINGS = 52
_LEAST_CASH, _MOST_CASH = 1e-12, 1e3  # of the bank; only a sure profit leads to either


class Held(NamedTuple):
    """What the open bets pay, after fees."""

    more_if_wins: Floats  # by contract: what its winning adds to `if_none_wins`
    if_none_wins: Floats  # by market: the P&L if none of its listed bins wins
    market_stake: Floats
    market_gain: Floats  # if every bet wins
    market_loss: Floats  # if every bet loses
    group_gain: Floats
    group_loss: Floats
    sized_together: Floats  # by group: the stakes of this period that were each sized alone
    first_due: Ints  # by period: a bet that ends then, or -1
    next_due: Ints  # by bet: the next that ends in the same period

    @classmethod
    def nothing(cls, contracts: int, markets: int, groups: int, periods: int, bets: int) -> "Held":
        sizes = (contracts, markets, markets, markets, markets, groups, groups, groups)
        return cls(*map(np.zeros, sizes), np.full(periods, -1), np.empty(bets, np.int64))  # type: ignore[arg-type, call-arg]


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
    if book.places[own] > 1:
        return held.group_gain[group], -held.group_loss[group]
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
def kelly_across(
    book: Book, held: Held, rule: Rule, chance: Floats, top: int, bottom: int, bank: float, stakes: Floats
) -> None:
    """Kelly's stakes on all the bins of a market with one winner, less what is held.

    `stakes` has three rows. The first gets the answers, from `top` on and below 0 for NO; the others are for work.
    This is Smoczynski and Tomkins's solution (2010), with lays: if a bin wins, the best bank is its chance over its
    price. It is backed where that is more than the cash kept, and laid where it is less.
    """
    wanted, backs, lays, count = stakes[0], stakes[1], stakes[2], bottom - top
    listed = 0.0
    for at in range(count):
        row, is_forecast = top + at, chance[top + at] >= 0
        wanted[at] = chance[row] if is_forecast else 0.0
        backs[at], lays[at] = np.inf, 0.0
        if is_forecast and is_allowed(book, rule, row, YES):
            backs[at] = _price_after_fees(book, row, YES)
        if is_forecast and is_allowed(book, rule, row, NO):
            lays[at] = 1 - _price_after_fees(book, row, NO)
        listed += wanted[at]
    scale = 1 / max(listed, 1.0)
    cash = _cash_kept(stakes, count, scale, max(1 - listed, 0.0))
    whole = missing = 0.0  # money at risk
    for at in range(count):
        own, has = wanted[at] * scale, held.more_if_wins[book.contract[top + at]]
        side = YES if own > cash * backs[at] else NO
        price = backs[at] if side == YES else lays[at]
        swing = bank * (own / price - cash) if side == YES or own < cash * lays[at] else 0.0
        lacking = max(swing - max(has, 0.0), 0.0) if side == YES else min(swing - min(has, 0.0), 0.0)
        risk = price if side == YES else 1 - price
        is_worth_adding = abs(lacking) > max(_LEAST_TOP_UP * abs(swing), TOLERANCE * bank)
        wanted[at] = lacking * risk if is_worth_adding else 0.0
        whole, missing = whole + abs(swing) * risk, missing + abs(wanted[at])
    room = min(whole, bank) - held.group_loss[book.group[top]]
    share = min(room / missing, 1.0) if room > _LEAST_TOP_UP * min(whole, bank) and missing > 0 else 0.0
    for at in range(count):
        if wanted[at]:
            side = YES if wanted[at] > 0 else NO
            wanted[at] *= share * book.fill[top + at, side] / _per_share(book, top + at, side)[1]


@inner
def _cash_kept(stakes: Floats, count: int, scale: float, unlisted: float) -> float:
    """The share of the bank at which the chances over it, each held between its bid and its ask, sum to 1."""
    chances, backs, lays = stakes[0], stakes[1], stakes[2]
    low, high, cash = _LEAST_CASH, _MOST_CASH, 1.0
    for _ in range(_HALVINGS):
        total = unlisted / cash
        for at in range(count):
            total += min(max(chances[at] * scale / cash, lays[at]), backs[at])
        if abs(total - 1) < 1e-14:
            break
        low, high = (cash, high) if total > 1 else (low, cash)
        cash = math.sqrt(low * high)
    return cash


@inner
def _price_after_fees(book: Book, row: int, side: int) -> float:
    gain, loss = _per_share(book, row, side)
    return loss / (gain + loss)


@inner
def hold(book: Book, held: Held, row: int, side: int, stake: float) -> None:
    """A stake below 0 lets go of one that was held."""
    market, group = book.market[row], book.group[row]
    shares, (gain, loss) = stake / book.fill[row, side], _per_share(book, row, side)
    held.if_none_wins[market] += shares * (-loss if side == YES else gain)
    held.more_if_wins[book.contract[row]] += shares * (gain + loss) * (1 if side == YES else -1)
    held.market_stake[market] += stake
    held.market_gain[market] += shares * gain
    held.market_loss[market] += shares * loss
    held.group_gain[group] += shares * gain
    held.group_loss[group] += shares * loss
