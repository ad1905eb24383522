"""What bets were worth at their markets' closing prices."""

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.closing import unproven_lean
from truetune.core.jit import kernel
from truetune.venues.markets.book import NO, YES, Book
from truetune.venues.markets.data import FAIR, SHIN, VOID, Panel
from truetune.venues.markets.forecasts import graded_rows
from truetune.venues.markets.kernel import Bets
from truetune.venues.markets.odds import log_odds
from truetune.venues.markets.trading import OVERRUN

CLOSING_FIGURES = ("clv", "closing_pnl")
_MOST_LABELS = 20


def fair_close(panel: Panel) -> Floats:
    """For each row, the closing chance of YES: as it counts for a bet on YES, and for one on NO."""
    assert panel.contracts.closing is not None
    return np.repeat(panel.contracts.closing[panel.quotes.contract, FAIR, np.newaxis], 2, axis=1)


def cautious_close(panel: Panel, stop: int) -> Floats:
    """The same for the verdict: less its lean, and no better than by Shin's method, which lies between the others."""
    contracts, contract = panel.contracts, panel.quotes.contract
    assert contracts.closing is not None
    labels = np.unique(contracts.label.astype(str), return_inverse=True)[1]
    kind = labels[contract] if labels.max() < _MOST_LABELS else 0
    is_known = (panel.settles_in < stop) & (panel.payout != VOID) & ~panel.is_reduced & panel.counts_whole
    won, event = np.where(is_known, panel.payout, np.nan), contracts.group[contract]
    fair, shin = (contracts.closing[contract, column] for column in (FAIR, SHIN))
    backs, lays = unproven_lean(fair, panel.fair_price, won, event, kind)
    return np.column_stack([np.minimum(fair - backs, shin), np.maximum(fair + lays, shin)]).clip(0, 1)


def leaning_gaps(panel: Panel, chance: Floats, close: Floats, window: Window) -> Floats:
    """As in `ClosingValue`. `close` is the cautious one."""
    rows = graded_rows(panel, chance, window)
    rows = rows[panel.counts_whole[rows] & ~np.isnan(close[rows, YES])]
    lean = np.clip(log_odds(chance[rows]) - log_odds(panel.fair_price[rows]), -1, 1)
    gaps = lean * (np.where(lean > 0, close[rows, YES], close[rows, NO]) - panel.payout[rows])
    return np.bincount(pd.factorize(panel.contracts.group[panel.quotes.contract[rows]])[0], gaps).astype(
        np.float64
    )


def at_the_close(book: Book, bets: Bets, close: Floats, stop: int) -> tuple[Floats, Floats]:
    """Each bet's closing line value, and its mean P&L after costs if the close is right. NaN where it has none.

    A bet that was sold has the first alone: its P&L no longer turns on the result.
    """
    clv, expected = np.full((2, len(bets.row)), np.nan)
    _value(book, bets, close, stop, clv, expected)
    return clv, expected


def closing_figures(book: Book, bets: Bets, close: Floats, stop: int) -> tuple[float, float]:
    """In the order of CLOSING_FIGURES. A bet with no close adds its own P&L."""
    clv, expected = at_the_close(book, bets, close, stop)
    known = clv[~np.isnan(clv)]
    return float(known.mean()) if len(known) else np.nan, float(
        np.where(np.isnan(expected), bets.pnl, expected).sum()
    )


@kernel
def _value(book: Book, bets: Bets, close: Floats, stop: int, clv: Floats, expected: Floats) -> None:
    for bet in range(len(bets.row)):
        row, side = bets.row[bet], bets.side[bet]
        # A bid that is filled only because its side lost was no bet at the close.
        if bets.filled_at[bet] < 0 or bets.ending[bet] == OVERRUN or book.settles_in[row] >= stop:
            continue
        chance, kept, fill = close[row, side], book.odds_kept[row, side], book.fill[row, side]
        if_yes, if_no = (kept / fill - 1, -1.0) if side == YES else ((1 - kept) / fill - 1, 1 / fill - 1)
        clv[bet] = chance * if_yes + (1 - chance) * if_no
        if bets.sold_at[bet] < 0:
            winnings = chance * max(if_yes, 0.0) + (1 - chance) * max(if_no, 0.0)
            at_stake = bets.stake[bet] * book.at_stake[book.contract[row]]
            expected[bet] = at_stake * (clv[bet] - book.commission * winnings) - (
                bets.fees[bet] - bets.commission[bet]
            )
