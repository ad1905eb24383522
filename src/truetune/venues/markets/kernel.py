"""Betting through time under one policy."""

import math
from typing import NamedTuple

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.clock import Window
from truetune.core.jit import inner, kernel
from truetune.venues.markets.book import NO, TOLERANCE, YES, Book
from truetune.venues.markets.data import VOID
from truetune.venues.markets.kelly import Held, hold, kelly_across, kelly_stake
from truetune.venues.markets.policy import ALL, EVERY, ONCE, OWN, Rule
from truetune.venues.markets.selection import Wishes, choose, edge_of, is_allowed
from truetune.venues.markets.trading import Course, Trading, course_of, entry_fees

_RUIN = 0.01  # of the bankroll
_DUST = 0.01  # with cash for less than this share of the stakes wanted, nothing is bet
FIGURES = ("trades", "wins", "open_trades", "worst_case", "ruined", "cut_stakes", "turnover")
_TRADES, _WINS, _OPEN, _WORST, _RUINED, _CUT, _TURNOVER = range(len(FIGURES))
_NOT_COUNTED = Held.nothing(0, 0, 0, 0, 0)  # flat stakes with no cap do not depend on what is held


class Bets(NamedTuple):
    """Every order, filled or not."""

    row: Ints  # of the quote at which it was given
    side: Ints
    filled_at: Ints  # a row, or -1; so too `sold_at`
    sold_at: Ints
    ending: Ints
    due: Ints  # the period in which its P&L is booked
    edge: Floats
    ordered: Floats
    stake: Floats  # what filled of that
    sale: Floats  # the price of a share
    fees: Floats  # commission among them
    commission: Floats
    pnl: Floats  # an open bet is valued at the window's last price


class _Accounts(NamedTuple):
    cash_due: Floats  # by period
    pnl_due: Floats
    net: Floats  # by market: winnings before commission
    # When each market may be entered again; or each contract, where every bin is bet on its own.
    free_from: Floats
    work: Floats


def simulate(
    book: Book,
    wishes: Wishes,
    marks: Floats,
    rule: Rule,
    trading: Trading | None,
    window: Window,
    equity: Floats,
    figures: Floats,
) -> Bets:
    """Fill `equity`, whose first cell holds the bankroll, and `figures`. `marks` value open contracts.

    The equity counts a bet when it ends. Without `trading` all are held to settlement, by a kernel of their own.
    """
    first, last = book.first_snapshot[window.start], book.first_snapshot[window.stop]
    several = rule.selection >= ALL or len(book.placed)
    most = book.snapshots[last] - book.snapshots[first] if several else last - first
    bets = Bets(*np.empty((6, most), dtype=np.int64), *np.empty((7, most)))
    work = np.empty((3, len(marks) if several else 0))
    accounts = _Accounts(*np.zeros((2, window.stop)), *np.zeros((2, len(marks))), work)  # type: ignore[call-arg]
    held = _NOT_COUNTED
    if rule.kelly or rule.max_market_stake < math.inf:
        held = Held.nothing(len(marks), len(book.first_contract), book.group.max() + 1, window.stop, most)
    figures[:] = 0
    span = window.start, window.stop
    count = _run(book, wishes, marks, rule, trading, *span, accounts, held, bets, equity, figures)
    return Bets(*(column[:count] for column in bets))  # type: ignore[arg-type]


@kernel
def _run(
    book: Book,
    wishes: Wishes,
    marks: Floats,
    rule: Rule,
    trading: Trading | None,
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
        first, rows = count, book.snapshots[book.first_snapshot[period] : book.first_snapshot[period + 1] + 1]
        for row in range(rows[0], min(rows[-1], len(book.placed))):
            side = YES if book.placed[row, YES] > 0 else NO
            count = _add(bets, count, row, side, np.nan, book.placed[row, side])
        for is_new in range(2):  # those that a journal has recorded are placed first, and then the new ones
            if is_new and not figures[_RUINED]:
                count = _wanted(book, wishes, rule, period, rule.kelly * wealth, accounts, held, bets, count)
                count = _within_means(book, rule, trading, held, bets, first, count, cash, figures)
            for bet in range(first, count):
                cash -= _place(book, marks, rule, trading, stop, accounts, held, bets, bet, figures)
            first = count
        bet = held.first_due[period] if len(held.first_due) else -1
        while bet >= 0:
            hold(book, held, bets.row[bet], bets.side[bet], -bets.ordered[bet])
            bet = held.next_due[bet]
        cash += accounts.cash_due[period]
        wealth += accounts.pnl_due[period]
        equity[period - start + 1] = wealth
        if wealth <= _RUIN * equity[0]:
            figures[_RUINED] = 1
    return count


@inner
def _add(bets: Bets, count: int, row: int, side: int, edge: float, stake: float) -> int:
    if not stake > TOLERANCE:
        return count
    bets.row[count], bets.side[count], bets.edge[count], bets.ordered[count] = row, side, edge, stake
    return count + 1


@inner
def _is_by_bin(book: Book, rule: Rule, row: int) -> bool:
    """Whether each bin of this row's market is bet on its own, as all are but for Kelly's across one winner."""
    return rule.selection == ALL and not (rule.kelly and book.places[book.contract[row]] == 1)


@inner
def _entered(book: Book, rule: Rule, row: int) -> int:
    """The cell of `free_from`: its own contract's, or that of its market's first."""
    cell: int = book.contract[row] if _is_by_bin(book, rule, row) else book.first_contract[book.market[row]]
    return cell


@inner
def _wanted(
    book: Book,
    wishes: Wishes,
    rule: Rule,
    period: int,
    bank: float,
    accounts: _Accounts,
    held: Held,
    bets: Bets,
    count: int,
) -> int:
    """Add the period's orders to `bets`, at the stakes that each market would get alone."""
    snapshots = range(book.first_snapshot[period], book.first_snapshot[period + 1])
    if rule.selection < ALL:  # the usual case has a loop of its own, to keep it tight
        for snapshot in snapshots:
            top, bottom = book.snapshots[snapshot], book.snapshots[snapshot + 1]
            if accounts.free_from[book.first_contract[book.market[top]]] <= period:
                count = _best_bet(book, wishes.chance, rule, top, bottom, bank, held, bets, count)
        return count
    for snapshot in snapshots:
        top, bottom = book.snapshots[snapshot], book.snapshots[snapshot + 1]
        if _is_by_bin(book, rule, top):
            for row in range(top, bottom):
                if accounts.free_from[book.contract[row]] <= period:
                    count = _best_bet(book, wishes.chance, rule, row, row + 1, bank, held, bets, count)
        elif accounts.free_from[_entered(book, rule, top)] <= period:
            count = _bets_together(book, wishes, rule, top, bottom, bank, accounts.work, held, bets, count)
    return count


@inner
def _best_bet(
    book: Book,
    chance: Floats,
    rule: Rule,
    top: int,
    bottom: int,
    bank: float,
    held: Held,
    bets: Bets,
    count: int,
) -> int:
    row, side = choose(book, chance, rule, top, bottom)
    if row < 0:
        return count
    edge = edge_of(book, chance, row, side)
    if not rule.kelly:
        return _add(bets, count, row, side, edge, rule.stake)
    added = _add(bets, count, row, side, edge, kelly_stake(book, held, row, side, edge, bank))
    held.sized_together[book.group[row]] += added > count
    return added


@inner
def _bets_together(
    book: Book,
    wishes: Wishes,
    rule: Rule,
    top: int,
    bottom: int,
    bank: float,
    work: Floats,
    held: Held,
    bets: Bets,
    count: int,
) -> int:
    """Kelly's across one market's outcomes, once any of them qualifies; or the user's own."""
    stakes, unit, added = wishes.stakes[top:], rule.stake, count
    if rule.selection != OWN:
        if choose(book, wishes.chance, rule, top, bottom)[0] < 0:
            return count
        kelly_across(book, held, rule, wishes.chance, top, bottom, bank, work)
        stakes, unit = work[0], 1.0
    for row in range(top, bottom):
        side = YES if stakes[row - top] > 0 else NO
        if is_allowed(book, rule, row, side):
            edge = edge_of(book, wishes.chance, row, side)
            added = _add(bets, added, row, side, edge, abs(stakes[row - top]) * unit)
    if rule.kelly:
        held.sized_together[book.group[top]] += added > count
    return added


@inner
def _within_means(
    book: Book,
    rule: Rule,
    trading: Trading | None,
    held: Held,
    bets: Bets,
    first: int,
    stop: int,
    cash: float,
    figures: Floats,
) -> int:
    """Cut the period's orders to the caps, the offers and the cash. Returns where those that are left stop."""
    for bet in range(first, stop):
        row, side = bets.row[bet], bets.side[bet]
        on_offer = book.most[row, side]
        if trading is not None:
            on_offer -= trading.taken[row, side] * book.fill[row, side]
        # Bets made together on one group win and lose together, so they share one Kelly stake.
        stake = min(bets.ordered[bet], on_offer)
        if rule.kelly:
            stake /= held.sized_together[book.group[row]]
        bets.ordered[bet] = max(min(stake, rule.max_stake), 0.0)
    if len(held.first_due):
        _within_market_cap(book, rule, held, bets, first, stop)
    count, outlay = first, 0.0
    for bet in range(first, stop):
        row, side, stake = bets.row[bet], bets.side[bet], bets.ordered[bet]
        count = _add(bets, count, row, side, bets.edge[bet], stake)
        outlay += stake * (1 + book.fee + book.curve_fee[row, side] / book.fill[row, side])
    # Short of cash, all of a period's stakes shrink alike, so that the order of markets decides nothing.
    share = min((cash - book.fee_step * (count - first)) / outlay, 1.0) if count > first else 1.0
    if share < 1 - TOLERANCE:
        figures[_CUT] += count - first
    for bet in range(first, count):
        bets.ordered[bet] *= share
    return count if share >= _DUST else first


@inner
def _within_market_cap(book: Book, rule: Rule, held: Held, bets: Bets, first: int, stop: int) -> None:
    """A market's new stakes shrink alike, which keeps the shape of a dutch or a hedge."""
    while first < stop:
        market, last, wanted = book.market[bets.row[first]], first, 0.0
        held.sized_together[book.group[bets.row[first]]] = 0
        while last < stop and book.market[bets.row[last]] == market:
            wanted, last = wanted + bets.ordered[last], last + 1
        if wanted > 0:
            share = min(max(rule.max_market_stake - held.market_stake[market], 0.0) / wanted, 1.0)
            for bet in range(first, last):
                bets.ordered[bet] *= share
        first = last


@inner
def _gain(book: Book, marks: Floats, row: int, side: int, course: Course, stop: int) -> float:
    """Before fees. An open bet is valued at its mark."""
    if course.sold_at >= 0:
        return course.shares * course.sale - course.stake
    contract, closes = book.contract[row], course.ends < stop
    value = book.payout[row] if closes else marks[contract]
    if course.filled_at < 0 or value == VOID:
        return 0.0
    value *= book.odds_kept[row, side]
    gain: float = course.shares * (value if side == YES else 1 - value) - course.stake
    return gain * float(book.at_stake[contract]) if closes else gain


@inner
def _place(
    book: Book,
    marks: Floats,
    rule: Rule,
    trading: Trading | None,
    stop: int,
    accounts: _Accounts,
    held: Held,
    bets: Bets,
    bet: int,
    figures: Floats,
) -> float:
    """Book an order's result against the period that will reveal it, and return what the order ties up till then."""
    row, side, ordered = bets.row[bet], bets.side[bet], bets.ordered[bet]
    tied_up: float = ordered + entry_fees(book, row, side, ordered, ordered / book.fill[row, side])
    course = course_of(book, trading, row, side, ordered, stop)
    gain, fees, commission = _gain(book, marks, row, side, course, stop), course.fees, 0.0
    due, settles = min(course.ends, stop - 1), min(book.settles_in[row], stop - 1)
    accounts.cash_due[due] += tied_up + gain - fees
    accounts.pnl_due[due] += gain - fees
    # Only settlement shows the net winnings that pay commission, or that the market is void, with its sales.
    if course.filled_at < 0 or (book.payout[row] == VOID and book.settles_in[row] < stop):
        owed, gain, fees = gain - fees, 0.0, 0.0
    else:
        net, closes = accounts.net[book.market[row]], course.ends < stop
        accounts.net[book.market[row]] = net + gain
        owed = commission = book.commission * (max(net + gain, 0.0) - max(net, 0.0))
        figures[_TRADES if closes else _OPEN] += 1
        figures[_WINS] += closes and gain - (fees + commission) > 0
        figures[_WORST] += gain - (fees + commission) if closes else -(course.stake + fees)
        figures[_TURNOVER] += course.stake
    accounts.cash_due[settles] -= owed
    accounts.pnl_due[settles] -= owed
    bets.filled_at[bet], bets.sold_at[bet], bets.ending[bet] = course.filled_at, course.sold_at, course.ending
    bets.due[bet], bets.stake[bet], bets.sale[bet] = due, course.stake, course.sale
    bets.fees[bet], bets.commission[bet] = fees + commission, commission
    bets.pnl[bet] = gain - (fees + commission)
    if rule.entry != EVERY:
        cell = _entered(book, rule, row)
        free = course.ends if course.filled_at < 0 else stop if rule.entry == ONCE else course.ends + 1
        accounts.free_from[cell] = max(accounts.free_from[cell], free)
    if len(held.first_due):
        hold(book, held, row, side, ordered)
        held.next_due[bet], held.first_due[due] = held.first_due[due], bet
    return tied_up
