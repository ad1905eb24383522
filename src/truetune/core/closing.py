"""Closing line value: what bets were worth at the last prices before their events began."""

from dataclasses import dataclass, field

import numpy as np

from truetune.core.arrays import Floats, Ints

_BANDS = np.array([0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98])
_UNSEEN = (
    0.5  # of the usual lean: a close that leans between bands also leans within them, where none shows it
)
_BORNE_OUT = 2.33  # standard errors, which a false lean reaches once in a hundred


@dataclass(frozen=True)
class ClosingValue:
    """A window's settled bets in the order made, without the void ones. Money is after costs."""

    event: Ints  # bets that turn on one event share a number
    stake: Floats  # the most that each could lose
    pnl: Floats
    expected: Floats  # the mean P&L if the close is right; NaN where the bet has no close
    # By event: the close less the result, over all its quotes, each weighted by how far the forecast leans that way.
    # It tests the close as the bets' own shortfall does, and far more sharply. Empty where there are no forecasts.
    leaning_gaps: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def value(self) -> Floats:
        """A bet with no close counts at its result, since a close may be missing for a reason."""
        return np.where(np.isnan(self.expected), self.pnl, self.expected)


def unproven_lean(
    close: Floats, price: Floats, won: Floats, event: Ints, kind: Ints | int = 0
) -> tuple[Floats, Floats]:
    """For each quote, what to take off its closing chance for a back, and what to add for a lay.

    A close that keeps a margin, or favours long shots or home teams, stands above the price for all quotes of one
    `kind` at such a price, and would credit any such bet with value. That lean is the close's own fault as far as
    the results do not bear it out. Pass every quote, bet on or not, as fair chances; NaN where one is not known.
    """
    cell = np.searchsorted(_BANDS, np.nan_to_num(price)) + kind * (len(_BANDS) + 1)
    known = np.isfinite(close + price + won)
    if not known.any():
        return np.zeros(len(price)), np.zeros(len(price))
    # In units of the price's own doubt, so that one band's long shots and its shorter prices lean in proportion.
    doubt = price * (1 - price)
    moved, weight = (np.bincount(cell[known], each[known], cell.max() + 1) for each in (close - price, doubt))
    slope = (moved / np.maximum(weight, 1e-12))[cell]
    implied = np.sum((slope**2 * doubt)[known])  # the sum of the surprises if the lean is true
    # The results' own spread can be too small where a rare loss has not come yet, so that of the prices counts too.
    surprises = np.bincount(event[known], (slope * (won - price))[known])
    spread = np.sqrt(max(surprises @ surprises, implied))
    proven = min(surprises.sum() / implied, 1) if surprises.sum() > _BORNE_OUT * spread else 0
    unseen = _UNSEEN * np.abs(moved).sum() / max(weight.sum(), 1e-12)
    backs, lays = ((1 - proven) * (np.maximum(side * slope, 0) + unseen) * doubt for side in (1, -1))
    return backs, lays
