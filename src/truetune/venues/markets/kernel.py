"""Betting through time under one policy. A bet is held until its market settles."""

import math
from typing import NamedTuple

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.clock import Window
from truetune.core.jit import inner, kernel
from truetune.venues.markets.book import NO, YES, Book
from truetune.venues.markets.data import VOID
from truetune.venues.markets.kelly import Held, hold, kelly_stake, release
from truetune.venues.markets.policy import Rule

TOLERANCE = 1e-9  # edges this close are equal
_RUIN = 0.01  # of the bankroll
_DUST = 0.01  # with cash for less than this share of the stakes wanted, nothing is bet
FIGURES = ("trades", "wins", "open_trades", "worst_case", "ruined", "cut_stakes")
_TRADES, _WINS, _OPEN, _WORST, _RUINED, _CUT = range(len(FIGURES))
_NOT_COUNTED = Held.nothing(0, 0, 0, 0)  # flat stakes do not depend on what is held


class Bets(NamedTuple):
    row: Ints
    side: Ints
    edge: Floats
    stake: Floats
    fees: Floats  # commission among them
    pnl: Floats  # an open bet is valued at the window's last price


class _Accounts(NamedTuple):
    cash_due: Floats  # by period
    pnl_due: Floats
    net: Floats  # by market: winnings before commission
    entered: Floats


def simulate(
    book: Book, chance: Floats, marks: Floats, rule: Rule, window: Window, equity: Floats, figures: Floats
) -> Bets:
    """Fill `equity`, whose first cell holds the bankroll, and `figures`. `marks` value open contracts."""
    most = book.first_snapshot[window.stop] - book.first_snapshot[window.start]
    bets = Bets(*np.empty((2, most), dtype=np.int64), *np.empty((4, most)))
    accounts = _Accounts(*np.zeros((2, window.stop)), *np.zeros((2, len(marks))))
    held = _NOT_COUNTED
    if rule.kelly:
        held = Held.nothing(len(marks), len(book.first_contract), book.group.max() + 1, window.stop)
    figures[:] = 0
    count = _run(book, chance, marks, rule, window.start, window.stop, accounts, held, bets, equity, figures)
    return Bets(*(column[:count] for column in bets))  # type: ignore[arg-type]


@kernel
def _run(
    book: Book,
    chance: Floats,
    marks: Floats,
    rule: Rule,
    start: int,
    stop: int,
    accounts: _Accounts,
    held: Held,
    bets: Bets,
    equity: Floats,
    figures: Floats,
) -> int:
    cash = wealth = equity[0]
    count = 0
    for period in range(start, stop):
        rows = book.snapshots[book.first_snapshot[period]], book.snapshots[book.first_snapshot[period + 1]]
        for row in range(rows[0], min(rows[1], len(book.placed))):
            side = YES if book.placed[row, YES] > 0 else NO
            if book.placed[row, side] > 0:
                bets.row[count], bets.side[count] = row, side
                bets.edge[count], bets.stake[count] = np.nan, book.placed[row, side]
                cash -= _place(book, marks, stop, accounts, bets, count, figures)
                if rule.kelly:
                    hold(book, held, row, side, book.placed[row, side])
                count += 1
        first = count
        for snapshot in range(book.first_snapshot[period], book.first_snapshot[period + 1]):
            top = book.snapshots[snapshot]
            if figures[_RUINED] or (rule.once and accounts.entered[book.market[top]]):
                continue
            row, side = _choose(book, chance, rule, top, book.snapshots[snapshot + 1])
            if row < 0:
                continue
            edge = _edge(book, chance, row, side)
            wanted = (
                kelly_stake(book, held, row, side, edge, rule.kelly * wealth) if rule.kelly else rule.stake
            )
            stake = min(wanted, book.most[row, side])
            if stake > TOLERANCE:
                bets.row[count], bets.side[count], bets.edge[count], bets.stake[count] = (
                    row,
                    side,
                    edge,
                    stake,
                )
                count += 1
        if rule.kelly:
            _share_within_groups(book, held, bets, first, count)
        outlay = 0.0
        for bet in range(first, count):
            row, side = bets.row[bet], bets.side[bet]
            outlay += bets.stake[bet] * (1 + book.fee + book.curve_fee[row, side] / book.fill[row, side])
        # Short of cash, all of a period's stakes shrink alike, so that the order of markets decides nothing.
        share = min((cash - book.fee_step * (count - first)) / outlay, 1.0) if count > first else 1.0
        if share < 1 - TOLERANCE:
            figures[_CUT] += count - first
        if share < _DUST:
            count = first
        for bet in range(first, count):
            bets.stake[bet] *= share
            cash -= _place(book, marks, stop, accounts, bets, bet, figures)
            if rule.kelly:
                hold(book, held, bets.row[bet], bets.side[bet], bets.stake[bet])
        if rule.kelly:
            release(book, held, period)
        cash += accounts.cash_due[period]
        wealth += accounts.pnl_due[period]
        equity[period - start + 1] = wealth
        if wealth <= _RUIN * equity[0]:
            figures[_RUINED] = 1
    return count


@inner
def _edge(book: Book, chance: Floats, row: int, side: int) -> float:
    """Expected profit a share. The flat fee counts at its whole rate, as if the share cost 1."""
    fill, likelihood = book.fill[row, side], chance[row] if side == YES else 1 - chance[row]
    fees = book.fee + book.curve_fee[row, side] + book.commission * likelihood * (1 - fill)
    return likelihood - fill - fees  # type: ignore[no-any-return]


@inner
def _choose(book: Book, chance: Floats, rule: Rule, top: int, bottom: int) -> tuple[int, int]:
    """The row and side to buy in one market, or row -1. Of equals, the likelier; then the first."""
    best, best_side, best_merit, best_likelihood = -1, YES, -np.inf, -np.inf
    for row in range(top, bottom):
        for side in (YES, NO):
            if rule.top_bin:
                allowed, merit, likelihood = side == YES, chance[row], book.price[row]
            else:
                merit, likelihood = (
                    _edge(book, chance, row, side),
                    chance[row] if side == YES else 1 - chance[row],
                )
                allowed = (rule.yes if side == YES else rule.no) and merit >= rule.min_edge - TOLERANCE
            if allowed and (
                merit > best_merit + TOLERANCE
                or (merit >= best_merit - TOLERANCE and likelihood > best_likelihood + TOLERANCE)
            ):
                best, best_side, best_merit, best_likelihood = row, side, merit, likelihood
    return (best if best >= 0 and book.fill[best, best_side] > 0 else -1), best_side


@inner
def _share_within_groups(book: Book, held: Held, bets: Bets, first: int, stop: int) -> None:
    """Bets made together on one group win and lose together, so they share one Kelly stake."""
    for bet in range(first, stop):
        held.sized_together[book.group[bets.row[bet]]] += 1
    for bet in range(first, stop):
        bets.stake[bet] /= held.sized_together[book.group[bets.row[bet]]]
    for bet in range(first, stop):
        held.sized_together[book.group[bets.row[bet]]] = 0


@inner
def _place(
    book: Book, marks: Floats, stop: int, accounts: _Accounts, bets: Bets, bet: int, figures: Floats
) -> float:
    """Book a bet's result against the period that will reveal it, and return what the bet costs now."""
    row, side, stake = bets.row[bet], bets.side[bet], bets.stake[bet]
    shares, market, closes = stake / book.fill[row, side], book.market[row], book.settles_in[row] < stop
    curve_fee = shares * book.curve_fee[row, side]
    if book.fee_step:
        curve_fee = math.ceil(curve_fee / book.fee_step - TOLERANCE) * book.fee_step
    fees: float = stake * book.fee + curve_fee
    cost: float = stake + fees
    value = book.payout[row] if closes else marks[book.contract[row]]
    if value == VOID:
        pnl = fees = 0.0
    else:
        value *= book.odds_kept[row, side]
        gain, net = shares * (value if side == YES else 1 - value) - stake, accounts.net[market]
        accounts.net[market] = net + gain
        fees += book.commission * (max(net + gain, 0.0) - max(net, 0.0))
        pnl = gain - fees
        figures[_TRADES if closes else _OPEN] += 1
        figures[_WINS] += closes and pnl > 0
        figures[_WORST] += pnl if closes else -cost
    due = min(book.settles_in[row], stop - 1)
    accounts.entered[market], bets.fees[bet], bets.pnl[bet] = 1, fees, pnl
    accounts.cash_due[due] += cost + pnl
    accounts.pnl_due[due] += pnl
    return cost
