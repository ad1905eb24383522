"""A model and its policy as a signal on bars.

Purged and combinatorial splits train on later rows too, so they serve only to score the search's own dates.
Any window that starts later, and every decision, comes from models fitted on earlier rows alone.
"""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from truetune.core.clock import Window
from truetune.core.errors import InputError
from truetune.core.ledger import Ledger
from truetune.core.metrics import MetricCalculator
from truetune.core.protocols import LeakyFeature, ModelSignal, Pick
from truetune.core.report_items import ReportItem
from truetune.core.space import Params
from truetune.core.venue import Resolver, StrategySpec
from truetune.learn.chronos import Chronos
from truetune.learn.dataset import Path, thrifty_paths
from truetune.learn.forest import ForestForecaster
from truetune.learn.importance import held_out_importance
from truetune.learn.scorecard import SCORECARD
from truetune.learn.stack import Stack
from truetune.venues.bars.broker import BarOrders, Broker, exit_rules
from truetune.venues.bars.data import BarData
from truetune.venues.bars.features.catalogue import named_features
from truetune.venues.bars.features.feature import peeking_features
from truetune.venues.bars.models import report
from truetune.venues.bars.models.candidates import MODEL, Stages, candidates_of
from truetune.venues.bars.models.dataset import RowMaker
from truetune.venues.bars.models.label_checks import known_later, read_early
from truetune.venues.bars.models.own_label import OwnLabel
from truetune.venues.bars.models.policies import POLICIES
from truetune.venues.bars.models.settings import LABELS, Label, LearnSettings
from truetune.venues.bars.models.trial import Traded, Trial, by_row
from truetune.venues.bars.signal import BarSignal, BarStrategy

_LATER_ROWS = (
    "Its models were cross-validated here, so they trained on later dates too (purged). "
    "The hold-out and live decisions use earlier dates alone."
)
_UNSEEN_DATES = "Start the hold-out later; for your own weights, give learn.checkpoint_date."


class BarModelSignal(BarSignal, ModelSignal[BarData, BarOrders]):
    _previewed = 0.0  # in a preview, the share of the paths that it lays

    def __init__(
        self,
        model: Any,
        settings: LearnSettings,
        study: StrategySpec,
        broker: Broker,
        warmup: int | None,
        resolve: Resolver,
    ) -> None:
        self.settings, self.broker, self.warmup = settings, broker, warmup
        self.candidates = candidates_of(model, settings, resolve)
        forecasters = [each.forecaster for each in self.candidates.values()]
        labels = {each.default_label for each in self.candidates.values()}
        label: Label | OwnLabel = "barrier" if "barrier" in labels else min(labels)
        if isinstance(settings.label, str) and settings.label in LABELS:
            label = settings.label
        elif settings.label is not None:
            label = OwnLabel.of(settings.label, resolve, numeric="return" in labels)
        self._own_label = label if isinstance(label, OwnLabel) else None
        usual = ["intraday" if "barrier" in labels else "technical"]
        stacked = any(isinstance(each, Stack) for each in forecasters)
        listed = usual if settings.features is None else settings.features
        features = named_features(listed, resolve, "learn.features")
        context = named_features(settings.meta_features, resolve, "learn.meta_features") if stacked else ()
        maker = RowMaker(settings, label, features, context)
        self.stages = Stages.of(maker, self.candidates, study.space, study.constraints)
        self.space = self.stages.space
        self.maker = replace(maker, corners=tuple(map(self.stages.of_rows, self.space.corners())))
        self.rivals = MODEL if len(self.candidates) > 1 else None
        for candidate in self.candidates.values():
            candidate.forecaster.prepare(self.stages.refitting(candidate))
        bagged = any(isinstance(each, ForestForecaster) for each in forecasters)
        errors = ("cv_error", "oob_error") if bagged else ("cv_error",)
        self._figures = (*errors, *SCORECARD, "mean_sharpe", "sharpe_spread")
        self.costly_trials = any(self.stages.refitting(each).dimensions for each in self.candidates.values())

    def first_period(self, data: BarData) -> int:
        if self._own_label:
            self._own_label.require_columns(data)
        warm, slowest = self.maker.warm(data)
        if warm >= len(data.times):
            raise InputError(
                f"the feature {slowest!r} has no value in the {len(data.times):,} bars before the hold-out; "
                "add data, shorten its period, or leave it out"
            )
        settings = self.settings
        learns = any(each.forecaster.model.learns for each in self.candidates.values())
        waits = settings.train if learns and settings.splits == "walk_forward" else 0
        natural = (math.ceil(warm / settings.every) + waits) * settings.every + 1
        return natural if self.warmup is None else self.warmup

    def preview(self, window: Window, share: float) -> tuple[Self, Window]:
        """Of k folds, whole ones. Of many paths, fewer: the early dates of one say little of the median of all."""
        if self.settings.splits == "purged_kfold":  # a step into the next fold would cost its whole fit
            folds = self.settings.folds or 5
            return super().preview(window, (max(math.floor(share * folds), 1) - 0.02) / folds)
        if self.settings.splits != "combinatorial" or self.settings.test_folds == 1:
            return super().preview(window, share)
        thrifty = copy(self)
        thrifty._previewed = share
        return thrifty, window

    def trial(self, data: BarData, params: Params) -> Trial:
        candidate = self.candidates[params[MODEL]] if self.rivals else next(iter(self.candidates.values()))
        rows = self.maker.rows(data, self.stages.of_rows(params), candidate.inputs)
        return Trial(data, params, candidate, self.stages.of_model(candidate, params), rows)

    def _is_searched(self, data: BarData, window: Window) -> bool:
        return window.start == self.first_period(data)

    def paths(self, trial: Trial, window: Window) -> list[Path]:
        """The segments that decide inside `window`."""
        rows, data = trial.rows, trial.data
        paths = rows.searched if self._is_searched(data, window) else [rows.kept_current(window.start)]
        if self._previewed:
            paths = thrifty_paths(paths, max(round(len(paths) * self._previewed), 1))
        return [self._deciding(trial, path, window) for path in paths]

    def _deciding(self, trial: Trial, path: Path, window: Window) -> Path:
        # A user's policy may remember earlier forecasts, so it gets them all, as it would when trading.
        first = window.start - self.settings.every if trial.candidate.policy in POLICIES.values() else 0
        start, stop = np.searchsorted(trial.rows.dataset.starts, (first, window.stop - 1))
        return [each for each in path if each.start < stop and each.stop > start]

    def orders(self, data: BarData, params: Params, window: Window | None) -> BarOrders:
        trial = self.trial(data, params)
        if window is None:
            path = trial.rows.past_only
        elif window.stop > len(data.times):  # on paper: only the models that those trades need are fitted
            path = self._deciding(trial, trial.rows.kept_current(window.start), window)
        else:
            return self._median_path(trial, window).orders
        return trial.orders(trial.forecast(path))

    def _median_path(self, trial: Trial, window: Window, paths: Sequence[Path] = ()) -> Traded:
        """Of the window's own paths, unless others are given."""
        data, paths = trial.data, paths or self.paths(trial, window)
        forecasts = [trial.forecast(path) for path in paths]
        orders = [trial.orders(forecast) for forecast in forecasts]
        targets = np.array([each.targets for each in orders])
        exits = exit_rules([each.exits for each in orders])
        run = self.broker.run(data, window, targets, exits, widths=trial.rows.widths)
        cash_rate = rate if isinstance(rate := self.broker.account.cash_rate, float) else 0.0
        calculator = MetricCalculator.over(data.times[window.periods], data.periods_per_year, cash_rate)
        measured = calculator.measure(run.ledgers)[0]
        sharpes = np.nan_to_num(measured["sharpe"])
        median = int(np.argsort(sharpes, kind="stable")[(len(paths) - 1) // 2])
        figures = dict.fromkeys(self._figures, math.nan) | trial.figures(paths, forecasts[median], window)
        figures["mean_sharpe"] = float(sharpes.mean())
        figures["sharpe_spread"] = float(sharpes.std(ddof=1)) if len(paths) > 1 else math.nan
        metrics = {name: float(values[median]) for name, values in measured.items()} | figures
        chosen = orders[median]._replace(figures=figures)
        return Traded(chosen, sharpes, paths[median], forecasts[median], metrics)

    def _evaluated(self, trial: Trial, window: Window) -> Traded | None:
        """On the combinatorial paths that the study asks for beside its search's."""
        if not (self.settings.evaluation and self._is_searched(trial.data, window)):
            return None
        return self._median_path(
            trial, window, [self._deciding(trial, each, window) for each in trial.rows.evaluated]
        )

    def winner_figures(self, data: BarData, params: Params, window: Window) -> Mapping[str, float]:
        trial, figures = self.trial(data, params), dict[str, float]()
        if isinstance(trial.candidate.forecaster, Stack):
            both, alone = (
                self._median_path(each, window).metrics["sharpe"] for each in (trial, trial.primary_alone())
            )
            figures |= {"primary_sharpe": alone, "meta_gain": both - alone}
        if evaluated := self._evaluated(trial, window):
            figures["cpcv_sharpe"] = evaluated.metrics["mean_sharpe"]
            figures["cpcv_spread"] = evaluated.metrics["sharpe_spread"]
        return figures

    def review(
        self, strategy: BarStrategy, data: BarData, pick: Pick, window: Window, ledger: Ledger
    ) -> Ledger:
        trial, notes = self.trial(data, pick[0]), []
        model, objections = trial.candidate.forecaster.model, dict(ledger.objections)
        trained_up_to, is_searched = self.settings.checkpoint_date, self._is_searched(data, window)
        if isinstance(model, Chronos) and (seen := model.warning(int(ledger.times[0]), trained_up_to)):
            notes.append(seen)
            if not is_searched:
                objections["unseen dates"] = f"{seen} {_UNSEEN_DATES}"
        if self.settings.splits != "walk_forward" and is_searched:
            notes.append(_LATER_ROWS)
        if is_searched and (late := self._late_label(data, pick[0])):
            notes.append(f"These figures are too good, as the label {late.column!r} leaks: {late.evidence}.")
        if (blank := trial.rows.share_blank(window)) >= 0.01:
            notes.append(f"{blank:.0%} of the bars were not traded, since a feature had no value there.")
        return replace(ledger, notes=(*notes, *ledger.notes), objections=objections)

    def _unlabelled(self, data: BarData, params: Params) -> Trial:
        """For data that is only forecast, and may lack the user's label."""
        plain = copy(self)
        plain.maker = replace(self.maker, label="direction") if self._own_label else self.maker
        return plain.trial(data, params)

    def feature_names(self, data: BarData, params: Params) -> Sequence[str]:
        return self._unlabelled(data, params).rows.dataset.names

    def fitted_state(self, data: BarData, params: Params) -> Any:
        trial = self.trial(data, params)
        fits = trial.candidate.forecaster.refitted(trial.model_params, final := trial.rows.final())
        return fits if final.unit == 1 else {"fits": fits, "unit": final.unit}

    def forecasts(self, data: BarData, params: Params, state: Any) -> pd.DataFrame:
        trial = self._unlabelled(data, params)
        fits, unit = (state["fits"], state["unit"]) if isinstance(state, dict) else (state, 1)
        return trial.frame(trial.candidate.forecaster.apply(fits, trial.rows.dataset).in_units(unit))

    def out_of_sample(self, data: BarData, params: Params, window: Window) -> pd.DataFrame:
        trial = self.trial(data, params)
        table = trial.frame(by_row(self._median_path(trial, window).forecast))
        table["label"], table["return"] = trial.outcomes(window)
        starts = trial.rows.dataset.starts  # a decision is traded in the next period
        traded: pd.DataFrame = table[(starts >= window.start - 1) & (starts < window.stop - 1)]
        return traded.dropna(subset="score")

    def _late_label(self, data: BarData, params: Params) -> LeakyFeature | None:
        label = self._own_label
        return known_later(label, data, self.stages.of_rows(params)) if label else None

    def leaky_features(self, strategy: BarStrategy, data: BarData, pick: Pick) -> list[LeakyFeature]:
        """Also features that look ahead too subtly for a few cuts of the decisions to be sure to show it."""
        features, context = self.maker.tuned(data, pick[0])
        peeks = {each.column: each for each in peeking_features(data, [*features, *context])}
        found = super().leaky_features(strategy, data, pick)
        if label := self._own_label:
            found = [each for each in found if each.column not in label.columns]
            read = read_early(label, self.trial(data, pick[0]), [features, context])
            found += filter(None, [self._late_label(data, pick[0]), read])
        return [*peeks.values(), *found]

    def report_items(
        self, strategy: BarStrategy, data: BarData, pick: Pick, windows: Mapping[str, Window]
    ) -> list[ReportItem]:
        trials = {name: self.trial(data.up_to(window.stop), pick[0]) for name, window in windows.items()}
        traded = {name: self._median_path(trials[name], window) for name, window in windows.items()}
        first, last = next(iter(windows)), [*windows][-1]
        trial, searched, orders = trials[first], traded[first], traded[last].orders
        forecaster = trial.candidate.forecaster
        equity = strategy.simulator.run(trials[last].data, [orders], windows[last]).equity[0].copy()
        shown: list[ReportItem] = [
            report.forecasts(
                {name: each.metrics for name, each in traded.items()}, trial.rows.dataset.classes
            ),
            report.against_the_close(trials[last].data, windows[last], equity, orders.positions, last),
        ]
        if evaluated := self._evaluated(trial, windows[first]):
            shown.append(report.evaluation(searched, evaluated))
        if len((evaluated or searched).sharpes) > 1:
            shown.append(report.path_spread((evaluated or searched).sharpes))
        if isinstance(forecaster, Stack):
            alone = {
                name: self._median_path(trials[name].primary_alone(), each) for name, each in windows.items()
            }
            judged = {
                name: (each.forecast, trials[name].outcomes(windows[name])[1])
                for name, each in traded.items()
            }
            shown += [report.against_the_primary(traded, alone), report.meta_precision(judged, trial.params)]
        if isinstance(forecaster, ForestForecaster) and trial.model_params.get("bootstrap", True):
            split = self.paths(trial, windows[first])[0][-1].split
            counts = self.stages.refitting(trial.candidate).dimensions.get("max_features")
            shown.append(report.out_of_bag(forecaster, trial.model_params, split, counts))
        if trial.candidate.inputs == "rows" and len(names := trial.rows.dataset.names) > 1:
            target = trial.outcomes(windows[first])[0]
            shown += report.importance(
                names, held_out_importance(forecaster, trial.model_params, searched.path, target)
            )
        return shown
