"""A model's walk-forward probabilities, calibrated and scored, and cached apart from any policy.

Each fit learns only from markets that settled before its first decision.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import Window
from truetune.core.errors import InputError, StrategyError
from truetune.core.space import Params
from truetune.learn.dataset import Dataset, Split
from truetune.learn.forecasts import Forecaster
from truetune.learn.splits import in_order_known, refit_schedule
from truetune.venues.markets.data import Panel, run_sums
from truetune.venues.markets.odds import brier, corrected, fit_correction, log_loss, log_odds
from truetune.venues.markets.policy import Policy
from truetune.venues.markets.selection import Wishes
from truetune.venues.markets.updating import UpdatingModel

Calibration = Literal["none", "sigmoid", "isotonic"]
SCORES = ("brier", "market_brier", "log_loss", "market_log_loss")
_FEWEST_TO_CALIBRATE = 30
_GROWTH = 1.25  # with no set stride, the settled rows grow by at most this much between fits
Stride = int | Literal["auto"] | None


@dataclass(frozen=True)
class Chances:
    chance: Floats  # of YES, for each row of the panel; only the window's are sure to be filled
    scores: tuple[float, ...]  # in the order of SCORES

    @classmethod
    def unscored(cls, chance: Floats) -> "Chances":
        return cls(np.ascontiguousarray(chance), (np.nan,) * len(SCORES))


class MarketOrders(NamedTuple):
    """What a signal on markets asks of the simulator: to bet on these chances, by this policy."""

    forecast: Chances
    policy: Policy
    first_period: int  # in which it has a forecast
    stakes: Floats = np.empty(0)  # for each row, where the policy is the user's own function

    @property
    def wishes(self) -> Wishes:
        return Wishes(self.forecast.chance, self.stakes)


class Adjustment(NamedTuple):
    """What is done to a model's forecasts, in this order."""

    calibration: Calibration
    anchor: float
    normalise: bool


@dataclass(frozen=True)
class Walk:
    """Folds that test every period from `starts[0]` on. Cutting the panel moves none of the earlier ones."""

    folds: tuple[Split, ...]
    starts: Ints  # the first period of each fold
    final: Split  # every settled row, for trading on
    rehearsal: list[Split]  # one more inside the first fold's training rows, if it fits, for calibration


def feature_rows(panel: Panel, names: tuple[str, ...]) -> Floats:
    return np.ascontiguousarray(panel.quotes.features[:, [panel.feature_names.index(name) for name in names]])


def plan_walk(
    panel: Panel, names: tuple[str, ...], min_train_rows: int, stride: Stride, learns: bool
) -> Walk:
    dataset = Dataset(
        feature_rows(panel, names), names, panel.payout, 2, starts=panel.period, ends=panel.settles_in
    )
    # Voids, dead heats and splits teach nothing; beside a non-runner, every price would seem too low.
    is_plain = ((panel.payout == 0) | (panel.payout == 1)) & panel.counts_whole
    clean = np.flatnonzero(is_plain & ~(panel.is_reduced & learns))
    order, known = in_order_known(clean, dataset.ends, len(panel.times))
    winners = np.concatenate([[0], np.cumsum(panel.payout[order])])[known]
    both_kinds = (winners > 0) & (winners < known)

    def fold(start: int, stop: int) -> Split:
        return Split(dataset, order[: known[start]], np.arange(panel.periods[start], panel.periods[stop]))

    ready = np.flatnonzero((both_kinds & (known >= min_train_rows)) | (not learns and not min_train_rows))
    if not len(ready):
        reduced = " Rows that a non-runner reduced do not count." if learns and panel.is_reduced.any() else ""
        raise InputError(
            f"nothing can be traded: by the last decision only {known[-1]:,} rows have settled, {winners[-1]:,.0f} "
            f"of them winners. A model needs min_train_rows = {min_train_rows:,}, with winners and losers; "
            f"lower that, shorten the hold-out, or add data.{reduced}"
        )
    starts = _refits(int(ready[0]), known, panel.times, stride)
    half = int(np.argmax(both_kinds & (2 * known >= known[starts[0]])))
    folds = tuple(map(fold, starts, [*starts[1:], len(known)]))
    rehearsal = [fold(half, starts[0])] if half < starts[0] else []
    return Walk(folds, np.array(starts), Split(dataset, order, order[:0]), rehearsal)


def _refits(first: int, known: Ints, times: Times, stride: Stride) -> list[int]:
    """The periods that start with a fit. With no newly settled rows, a refit would change nothing."""
    if isinstance(stride, int):
        due = np.arange(first, len(known), stride)
        return due[np.diff(known[due], prepend=-1) > 0].tolist()  # type: ignore[no-any-return]

    def when_known(rows: float) -> int:
        return int(np.searchsorted(known, math.ceil(rows)))

    schedule = refit_schedule(
        first,
        len(known),
        due=lambda period: when_known(known[period] * _GROWTH),
        times=times if stride == "auto" else None,
        earliest=lambda period: when_known(known[period] + 1),
    )
    return list(schedule)


def graded_rows(panel: Panel, chance: Floats, window: Window) -> Ints:
    """The window's rows that have a forecast, and a result by its end that no non-runner made likelier."""
    rows = np.arange(panel.periods[window.start], panel.periods[window.stop])
    has_result = (panel.settles_in[rows] < window.stop) & (panel.payout[rows] >= 0)
    graded: Ints = rows[has_result & ~panel.is_reduced[rows] & ~np.isnan(chance[rows])]
    return graded


def forecast(
    panel: Panel, walk: Walk, forecaster: Forecaster, params: Params, how: Adjustment, window: Window
) -> Chances:
    calibration = how.calibration
    first = max(int(np.searchsorted(walk.starts, window.start, side="right")) - 1, 0)
    folds = walk.folds[first : np.searchsorted(walk.starts, window.stop)]
    earlier = [] if calibration == "none" else [*walk.rehearsal, *walk.folds[:first]]
    raw = raw_chances(panel, forecaster, params, [*earlier, *folds])
    if folds and np.isnan(raw).all() and forecaster.model.learns:
        raise StrategyError("the model gave NaN for every bin")
    chance = raw.copy()
    for fold in folds if calibration != "none" else ():
        # Training rows, as earlier folds forecast them: a model's fit to its own rows is too good to learn from.
        chance[fold.test] = calibrated(calibration, raw[fold.train], panel.payout[fold.train], raw[fold.test])
    chance = beside_the_market(panel, chance, how)
    rows = graded_rows(panel, chance, window)
    forecasts, payout = (chance[rows], panel.fair_price[rows]), panel.payout[rows]
    return Chances(chance, tuple(score(each, payout) for score in (brier, log_loss) for each in forecasts))


def raw_chances(panel: Panel, forecaster: Forecaster, params: Params, folds: Sequence[Split]) -> Floats:
    if isinstance(forecaster.model, UpdatingModel):  # one pass serves every window
        return panel.cache.get((forecaster, repr(params)), forecaster.model.chances, panel, params)
    if folds and not forecaster.model.learns:  # one reading serves them all
        tested = np.concatenate([fold.test for fold in folds])
        folds = [Split(folds[0].dataset, tested[:0], tested)]
    chances = forecaster.out_of_sample(params, folds, len(panel.payout))
    return chances[:, 1] if folds else chances


def beside_the_market(panel: Panel, chance: Floats, how: Adjustment) -> Floats:
    """Forecasts drawn towards the market's own in log-odds, and then scaled to sum to what those do."""
    if how.anchor:
        mixed = (1 - how.anchor) * log_odds(chance) + how.anchor * log_odds(panel.fair_price)
        chance = 1 / (1 + np.exp(-mixed))
    if how.normalise:
        has = ~np.isnan(chance)
        own, market, bins = (
            run_sums(np.where(has, each, 0.0), panel.snapshots) for each in (chance, panel.fair_price, has)
        )
        scaled = np.minimum(chance * market / np.maximum(own, 1e-300), 1)
        chance = np.where((bins > 1) & (own > 0), scaled, chance)
    return chance


def calibrated(calibration: Calibration, past: Floats, won: Floats, current: Floats) -> Floats:
    """`past` is NaN where a row was never forecast. With too few that were, `current` stays as it is."""
    past, won = past[~np.isnan(past)], won[~np.isnan(past)]
    if len(past) < _FEWEST_TO_CALIBRATE:
        return current
    if calibration == "isotonic":
        from scipy.optimize import isotonic_regression

        levels, level, counts = np.unique(past, return_inverse=True, return_counts=True)
        rising = isotonic_regression(np.bincount(level, won) / counts, weights=counts).x
        return np.interp(current, levels, rising)
    then, now = (np.column_stack([log_odds(each), np.ones(len(each))]) for each in (past, current))
    return corrected(now[:, 0], now, fit_correction(then[:, 0], then, won, penalty=1.0))
