"""Which bets a rule wants in one market."""

from typing import NamedTuple

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.jit import inner
from truetune.venues.markets.book import NO, TOLERANCE, YES, Book
from truetune.venues.markets.policy import TOP_PROB, Rule


class Wishes(NamedTuple):
    """For each row of the panel. No bet is made where `chance` is NaN."""

    chance: Floats
    stakes: Floats  # from the user's own function, below 0 for NO; empty without one


@inner
def edge_of(book: Book, chance: Floats, row: int, side: int) -> float:
    """Expected profit a share. The flat fee counts at its whole rate, as if the share cost 1."""
    fill, likelihood = book.fill[row, side], chance[row] if side == YES else 1 - chance[row]
    fees = book.fee + book.curve_fee[row, side] + book.commission * likelihood * (1 - fill)
    return likelihood - fill - fees  # type: ignore[no-any-return]


@inner
def is_allowed(book: Book, rule: Rule, row: int, side: int) -> bool:
    """On offer, on one of the rule's sides, and within its range of odds. A lay's odds are those laid."""
    fill = book.fill[row, side]
    odds: float = 1 / (1 - fill if side == NO and book.in_odds else fill)
    is_on_side = rule.yes if side == YES else rule.no
    return is_on_side and rule.min_odds - TOLERANCE <= odds <= rule.max_odds + TOLERANCE


@inner
def _merit(book: Book, chance: Floats, rule: Rule, row: int, side: int) -> float:
    if not rule.by_value:
        return edge_of(book, chance, row, side)
    value: float = (chance[row] if side == YES else 1 - chance[row]) / book.fill[row, side] - 1
    return value


@inner
def _is_better(merit: float, likelihood: float, best_merit: float, best_likelihood: float) -> bool:
    return merit >= best_merit - TOLERANCE and (
        merit > best_merit + TOLERANCE or likelihood > best_likelihood + TOLERANCE
    )


@inner
def choose(book: Book, chance: Floats, rule: Rule, top: int, bottom: int) -> tuple[int, int]:
    """The best row and side to buy among these rows, or row -1. Of equals, the likelier; then the first."""
    best, best_side, best_merit, best_likelihood = -1, YES, -np.inf, -np.inf
    if rule.selection == TOP_PROB:
        for row in range(top, bottom):
            if _is_better(chance[row], book.price[row], best_merit, best_likelihood):
                best, best_merit, best_likelihood = row, chance[row], book.price[row]
        is_in_range = rule.min_odds - TOLERANCE <= 1 / book.fill[best, YES] <= rule.max_odds + TOLERANCE
        return (best if is_in_range else -1), YES
    # A pass with no branches settles nearly every market: it has no bet, or one that is plainly the best.
    leader, first, second = 2 * top, -np.inf, -np.inf
    for row in range(top, bottom):
        for side in range(2):
            merit = _merit(book, chance, rule, row, side)
            lower = first if first < merit else merit
            leader += (2 * row + side - leader) * (merit > first)
            first, second = merit if merit > first else first, lower if lower > second else second
    if first < rule.least - TOLERANCE:
        return -1, YES
    if first > second + TOLERANCE and is_allowed(book, rule, leader // 2, leader % 2):
        return leader // 2, leader % 2
    best_merit = rule.least
    for row in range(top, bottom):
        for side in range(2):
            merit = _merit(book, chance, rule, row, side)
            likelihood = chance[row] if side == YES else 1 - chance[row]
            if (
                _is_better(merit, likelihood, best_merit, best_likelihood)
                and merit >= rule.least - TOLERANCE
                and is_allowed(book, rule, row, side)
            ):
                best, best_side, best_merit, best_likelihood = row, side, merit, likelihood
    return best, best_side
