"""Open bets, marked to market at each later quote of their bins."""

from typing import NamedTuple

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.clock import Window
from truetune.core.jit import kernel
from truetune.venues.markets.book import YES, Book
from truetune.venues.markets.data import Panel
from truetune.venues.markets.kernel import Bets


class Marks(NamedTuple):
    """Prices grossed up for the reductions that are yet to come, up to the end of some window."""

    by_row: Floats
    last_row: Ints  # by contract, as is `last`
    last: Floats

    @classmethod
    def of(cls, panel: Panel, stop: int) -> "Marks":
        by_row = panel.quotes.price / panel.quotes.odds_kept
        return cls(by_row, panel.last_rows(stop), panel.latest(by_row, stop))


class Swings(NamedTuple):
    by_row: Floats  # what each quote changed in the value of the bets held on its bin
    by_bet: Floats  # the sum of those for each bet, which its P&L replaces when it ends
    by_period: Floats  # what both do to the equity


def swings_of(panel: Panel, book: Book, marks: Marks, bets: Bets, window: Window) -> Swings:
    swings = Swings(np.zeros(len(marks.by_row)), np.zeros(len(bets.row)), np.zeros(window.stop))
    held, seen = np.zeros((2, len(marks.last)))
    rows = panel.periods[window.start], panel.periods[window.stop]
    bought = np.zeros(len(marks.by_row))
    _mark(book, marks, panel.next_row, panel.period, bets, *rows, bought, held, seen, swings)
    return swings


def mark_to_market(
    panel: Panel, book: Book, marks: Marks, bets: Bets, window: Window, equity: Floats
) -> None:
    """By the window's end every bet is booked, so its last equity stands."""
    if panel.has_histories:
        equity[1:-1] += np.cumsum(swings_of(panel, book, marks, bets, window).by_period[window.start : -1])


@kernel
def _mark(
    book: Book,
    marks: Marks,
    next_row: Ints,
    period: Ints,
    bets: Bets,
    top: int,
    bottom: int,
    bought: Floats,
    held: Floats,
    seen: Floats,
    swings: Swings,
) -> None:
    """`bought` gets each row's change in the shares of YES `held`, so that one pass values all the bets."""
    for bet in range(len(bets.row)):
        row, side = bets.row[bet], bets.side[bet]
        first = next_row[bets.filled_at[bet]] if bets.filled_at[bet] >= 0 else -1
        if not 0 <= first < bottom:
            continue
        last = bets.sold_at[bet] if bets.sold_at[bet] >= 0 else marks.last_row[book.contract[row]]
        shares = bets.stake[bet] / book.fill[row, side]
        of_yes = shares * book.odds_kept[row, side] * (1 if side == YES else -1)
        if_no = (0.0 if side == YES else shares) - bets.stake[bet]
        swings.by_row[first] += if_no + of_yes * marks.by_row[first]
        swings.by_bet[bet] = if_no + of_yes * marks.by_row[last]
        swings.by_period[bets.due[bet]] -= swings.by_bet[bet]
        bought[first] += of_yes
        bought[last] -= of_yes
    for row in range(top, bottom):
        contract = book.contract[row]
        swings.by_row[row] += held[contract] * (marks.by_row[row] - seen[contract])
        swings.by_period[period[row]] += swings.by_row[row]
        held[contract], seen[contract] = held[contract] + bought[row], marks.by_row[row]
