"""A model's walk-forward probabilities, calibrated and scored, and cached apart from any policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.clock import Window
from truetune.core.errors import StrategyError
from truetune.core.space import Params
from truetune.learn.examples import Fold
from truetune.learn.fitting import Fitter
from truetune.venues.markets.builtins import ColumnModel
from truetune.venues.markets.data import Panel
from truetune.venues.markets.folds import Walk
from truetune.venues.markets.odds import brier, corrected, fit_correction, log_loss, log_odds
from truetune.venues.markets.policy import Policy

Calibration = Literal["none", "sigmoid", "isotonic"]
SCORES = ("brier", "market_brier", "log_loss", "market_log_loss")
_FEWEST_TO_CALIBRATE = 30


@dataclass(frozen=True)
class Chances:
    chance: Floats  # of YES, for each row of the panel; only the window's are sure to be filled
    scores: tuple[float, ...]  # in the order of SCORES

    @property
    def nbytes(self) -> int:
        return self.chance.nbytes

    @classmethod
    def unscored(cls, chance: Floats) -> "Chances":
        return cls(np.ascontiguousarray(chance), (np.nan,) * len(SCORES))


class MarketOrders(NamedTuple):
    """What a signal on markets asks of the simulator: to bet on these chances, by this policy."""

    forecast: Chances
    policy: Policy
    first_period: int  # in which it has a forecast


def graded_rows(panel: Panel, chance: Floats, window: Window) -> Ints:
    """The window's rows that have a forecast, and a result by its end that no non-runner made likelier."""
    rows = np.arange(panel.periods[window.start], panel.periods[window.stop])
    rows = rows[~panel.is_reduced[rows]]
    graded: Ints = rows[
        (panel.settles_in[rows] < window.stop) & (panel.payout[rows] >= 0) & ~np.isnan(chance[rows])
    ]
    return graded


def forecast(
    panel: Panel, walk: Walk, fitter: Fitter, params: Params, calibration: Calibration, window: Window
) -> Chances:
    needed = walk.covering(window)
    folds = list(walk.folds[needed.start : needed.stop])
    earlier = [] if calibration == "none" else [*filter(None, [walk.rehearsal]), *walk.folds[: needed.start]]
    raw = raw_chances(panel, fitter, params, [*earlier, *folds])
    if folds and np.isnan(raw).all() and not isinstance(fitter.model, ColumnModel):
        raise StrategyError("the model gave NaN for every bin")
    chance = raw.copy()
    for fold in folds if calibration != "none" else ():
        # Training rows, as earlier folds forecast them: a model's fit to its own rows is too good to learn from.
        chance[fold.test] = calibrated(calibration, raw[fold.train], panel.payout[fold.train], raw[fold.test])
    rows = graded_rows(panel, chance, window)
    forecasts, payout = (chance[rows], panel.fair_price[rows]), panel.payout[rows]
    return Chances(chance, tuple(score(each, payout) for score in (brier, log_loss) for each in forecasts))


def raw_chances(panel: Panel, fitter: Fitter, params: Params, folds: Sequence[Fold]) -> Floats:
    if isinstance(fitter.model, ColumnModel) and folds:  # it needs no training rows
        examples, tested = folds[0].examples, np.concatenate([fold.test for fold in folds])
        read = np.full(len(panel.payout), np.nan)
        read[tested] = ColumnModel.reader(params, examples.names).predict(examples.features[tested])[:, 1]
        return read
    chances = fitter.out_of_sample(params, folds, len(panel.payout))
    return chances[:, 1] if folds else chances


def calibrated(calibration: Calibration, past: Floats, won: Floats, current: Floats) -> Floats:
    """`past` is NaN where a row was never forecast. With too few that were, `current` stays as it is."""
    past, won = past[~np.isnan(past)], won[~np.isnan(past)]
    if len(past) < _FEWEST_TO_CALIBRATE:
        return current
    if calibration == "isotonic":
        from scipy.optimize import isotonic_regression

        levels, level, counts = np.unique(past, return_inverse=True, return_counts=True)
        return np.interp(
            current, levels, isotonic_regression(np.bincount(level, won) / counts, weights=counts).x
        )
    then, now = (np.column_stack([log_odds(each), np.ones(len(each))]) for each in (past, current))
    return corrected(now[:, 0], now, fit_correction(then[:, 0], then, won, penalty=1.0))
