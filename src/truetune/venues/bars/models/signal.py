"""A model and its policy as a signal on bars.

Purged and combinatorial splits train on later rows too, so they serve only to score the search's own dates.
Any window that starts later, and every decision, comes from models fitted on earlier rows alone.
"""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.errors import InputError
from truetune.core.ledger import Ledger, Ledgers
from truetune.core.metrics import MetricCalculator
from truetune.core.protocols import LeakyFeature, ModelSignal, Pick
from truetune.core.report_items import ReportItem
from truetune.core.space import Params
from truetune.core.venue import Resolver, StrategySpec
from truetune.learn.chronos import Chronos
from truetune.learn.dataset import Path, thrifty_paths
from truetune.learn.forecasts import Forecast
from truetune.learn.forest import ForestForecaster
from truetune.learn.scorecard import SCORECARD, error, precisions
from truetune.learn.stack import Stack
from truetune.venues.bars.account import BarOrders, Broker, exit_rules
from truetune.venues.bars.data import BarData
from truetune.venues.bars.features.catalogue import named_features
from truetune.venues.bars.features.feature import peeking_features
from truetune.venues.bars.models import report
from truetune.venues.bars.models.candidates import MODEL, Candidate, Stages, candidates_of
from truetune.venues.bars.models.dataset import VOLATILITY, ModelRows, RowMaker
from truetune.venues.bars.models.policies import POLICIES
from truetune.venues.bars.models.settings import LearnSettings
from truetune.venues.bars.rules import as_targets, running_user_code
from truetune.venues.bars.signal import BarSignal, BarStrategy

_LATER_ROWS = (
    "Its models were cross-validated here, so they trained on later dates too (purged). "
    "The hold-out and live decisions use earlier dates alone."
)
_UNSEEN_DATES = "Start the hold-out later; for your own weights, give learn.checkpoint_date."


@dataclass(frozen=True)
class Trial:
    """One parameter set on one set of bars: its forecasts, its targets, and how right it was."""

    data: BarData
    params: Params
    candidate: Candidate
    model_params: Params
    rows: ModelRows

    def forecast(self, path: Path) -> Floats:
        """The fields of a `Forecast` for each row of the dataset, and then a column of NaN for rows that have none."""
        return self.candidate.forecaster.along(self.model_params, path, len(self.rows.dataset) + 1)

    def orders(self, forecast: Floats) -> BarOrders:
        candidate, data, standing = self.candidate, self.data, self.rows.standing
        annual = VOLATILITY.values(data) * math.sqrt(data.periods_per_year)
        own = {name: self.params[name] for name in candidate.signature.names}
        out, widths = np.empty(data.offsets[-1]), self.rows.widths
        with running_user_code():
            for bars, rows in data.listed:
                shown = Forecast(*forecast[:, standing[rows]])._replace(volatility=annual[rows])
                out[rows] = as_targets(candidate.policy(bars, shown, **own), bars)
        out[np.isnan(forecast[0, standing] + out)] = 0.0
        return BarOrders(out, self.params if widths is None else {"max_bars": self.params["horizon"]}, widths)

    def figures(self, paths: Sequence[Path], forecast: Floats, window: Window) -> dict[str, float]:
        """Errors averaged over the splits of all `paths`, and the scorecard of one path's `forecast`."""
        dataset, forecaster = self.rows.dataset, self.candidate.forecaster
        graded = (dataset.starts >= window.start - 1) & (dataset.ends < window.stop)
        target, told = np.where(graded, dataset.target, np.nan), dict[str, list[float]]()
        for split in dict.fromkeys(each.split for path in paths for each in path):
            predicted = forecaster.forecast(self.model_params, split).predicted
            own = {"cv_error": error(predicted, target[split.test], dataset.classes)}
            for name, value in (own | forecaster.figures(self.model_params, split)).items():
                told.setdefault(name, []).extend([] if math.isnan(value) else [value])
        veto = self.params.get("veto") if isinstance(forecaster, Stack) else None
        returns = np.where(graded, dataset.returns, np.nan)
        card = precisions(Forecast(*forecast[:, :-1]), returns, self.params.get("threshold", 0.0), veto)
        return {name: sum(values) / len(values) for name, values in told.items() if values} | card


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
        label = settings.label or ("barrier" if "barrier" in labels else min(labels))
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
        """Of many paths, fewer: the early dates of one say next to nothing of the median of all."""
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
            return self._median_path(trial, window)[0]
        return trial.orders(trial.forecast(path))

    def _median_path(self, trial: Trial, window: Window) -> tuple[BarOrders, Floats]:
        """The path with the median Sharpe ratio, which could have been traded as a mean could not; and each one's."""
        data, paths = trial.data, self.paths(trial, window)
        forecasts = [trial.forecast(path) for path in paths]
        orders = [trial.orders(forecast) for forecast in forecasts]
        targets = np.array([each.targets for each in orders])
        exits = exit_rules([each.exits for each in orders])
        run = self.broker.run(data, window, targets, exits, widths=trial.rows.widths)
        cash_rate = self.broker.account.cash_rate or 0.0
        calculator = MetricCalculator.over(data.times[window.periods], data.periods_per_year, cash_rate)
        sharpes = np.nan_to_num(calculator.measure(Ledgers(run.equity, run.figures))[0]["sharpe"])
        median = int(np.argsort(sharpes, kind="stable")[(len(paths) - 1) // 2])
        figures = dict.fromkeys(self._figures, math.nan) | trial.figures(paths, forecasts[median], window)
        figures["mean_sharpe"] = float(sharpes.mean())
        figures["sharpe_spread"] = float(sharpes.std(ddof=1)) if len(paths) > 1 else math.nan
        return orders[median]._replace(figures=figures), sharpes

    def review(
        self, strategy: BarStrategy, data: BarData, pick: Pick, window: Window, ledger: Ledger
    ) -> Ledger:
        trial, notes = self.trial(data, pick[0]), []
        model, objections = trial.candidate.forecaster.model, dict(ledger.objections)
        trained_up_to = self.settings.checkpoint_date
        if isinstance(model, Chronos) and (seen := model.warning(int(ledger.times[0]), trained_up_to)):
            notes.append(seen)
            if not self._is_searched(data, window):
                objections["unseen dates"] = f"{seen} {_UNSEEN_DATES}"
        if self.settings.splits != "walk_forward" and self._is_searched(data, window):
            notes.append(_LATER_ROWS)
        if (blank := trial.rows.share_blank(window)) >= 0.01:
            notes.append(f"{blank:.0%} of the bars were not traded, since a feature had no value there.")
        return replace(ledger, notes=(*notes, *ledger.notes), objections=objections)

    def feature_names(self, data: BarData, params: Params) -> Sequence[str]:
        return self.trial(data, params).rows.dataset.names

    def fitted_state(self, data: BarData, params: Params) -> Any:
        trial = self.trial(data, params)
        return trial.candidate.forecaster.refitted(trial.model_params, trial.rows.final())

    def forecasts(self, data: BarData, params: Params, state: Any) -> pd.DataFrame:
        trial = self.trial(data, params)
        dataset = trial.rows.dataset
        made = trial.candidate.forecaster.apply(state, dataset)._asdict()
        rows = np.unique(trial.rows.standing, return_index=True)[1][-len(dataset) :]
        symbols = np.repeat(np.array(data.instruments, dtype=object), np.diff(data.offsets))[rows]
        shown = {name: made[name] for name in ("score", "confidence", "predicted", "meta")}
        return pd.DataFrame(
            {"time": data.times[dataset.starts].view("M8[ns]"), "instrument": symbols, **shown}
        )

    def leaky_features(self, strategy: BarStrategy, data: BarData, pick: Pick) -> list[LeakyFeature]:
        """Also features that look ahead too subtly for a few cuts of the decisions to be sure to show it."""
        features, context = self.maker.tuned(data, pick[0])
        peeks = {each.column: each for each in peeking_features(data, [*features, *context])}
        return [*peeks.values(), *super().leaky_features(strategy, data, pick)]

    def report_items(
        self, strategy: BarStrategy, data: BarData, pick: Pick, windows: Mapping[str, Window]
    ) -> list[ReportItem]:
        trials = {name: self.trial(data.up_to(window.stop), pick[0]) for name, window in windows.items()}
        traded = {name: self._median_path(trials[name], window) for name, window in windows.items()}
        first, last = next(iter(windows)), [*windows][-1]
        equity = strategy.simulator.run(trials[last].data, [traded[last][0]], windows[last]).equity[0].copy()
        figures = {name: orders.figures or {} for name, (orders, _) in traded.items()}
        shown: list[ReportItem] = [
            report.forecasts(figures, self.maker.label),
            report.against_the_close(data, windows[last], equity, last),
        ]
        trial, (_, sharpes) = trials[first], traded[first]
        if len(sharpes) > 1:
            shown.append(report.path_spread(sharpes))
        if isinstance(forest := trial.candidate.forecaster, ForestForecaster):
            split = self.paths(trial, windows[first])[0][-1].split
            counts = self.stages.refitting(trial.candidate).dimensions.get("max_features")
            shown.append(report.out_of_bag(forest, trial.model_params, split, counts))
        return shown
