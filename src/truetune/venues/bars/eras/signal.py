"""An era study as a signal: its calls are graded by a scorecard, and traded for the verdict."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import Window, format_time
from truetune.core.errors import InputError, unknown
from truetune.core.protocols import LeakyFeature, ModelSignal, Pick
from truetune.core.report_items import ReportItem
from truetune.core.space import Params, Space
from truetune.core.venue import StrategySpec
from truetune.learn.forecasts import Forecaster
from truetune.learn.linear import PlainLinear
from truetune.venues.bars.account import BarOrders
from truetune.venues.bars.data import BarData
from truetune.venues.bars.eras import report
from truetune.venues.bars.eras.models import SIZE, EraModels, Samples, train_era
from truetune.venues.bars.eras.settings import EraSettings
from truetune.venues.bars.features.catalogue import usable
from truetune.venues.bars.features.feature import Feature, peeking_features
from truetune.venues.bars.features.squeeze import SWITCHES
from truetune.venues.bars.signal import BarSignal, BarStrategy

_SPACE = {
    "penalty": [1.0, 1e3, 1e4, 1e5],
    "size_penalty": [1.0, 1e3, 1e4, 1e5],
    "coverage": [1.0, 0.5, 0.25, 0.1],
}
_DEFAULTS = {"penalty": 1.0, "size_penalty": 1.0, "coverage": 1.0, "centre": True}
_CARD = ("calls", "hit", "base_rate", "lift", "balanced_hit", "long_share")


class EraSignal(BarSignal, ModelSignal[BarData, BarOrders]):
    def __init__(self, features: Sequence[Feature], settings: EraSettings, study: StrategySpec) -> None:
        self.features, self.settings, self._forecaster = features, settings, Forecaster(PlainLinear())
        specs, known = dict[str, Any](_SPACE), dict[str, Any](_DEFAULTS)
        for each in features:
            specs |= each.space
            known |= {
                name: own[0] for name, own in SWITCHES.items() if f"{each.name}_{name}" in each.defaults
            }
            known |= each.defaults
        if wrong := study.space.keys() - known.keys() - specs.keys():
            raise InputError(f"space: {unknown('parameter', min(wrong), known)}")
        specs |= study.space
        defaults = {name: value for name, value in known.items() if name in specs or name in _DEFAULTS}
        self.space = Space.parse(specs, defaults, study.constraints)
        for params in self.space.corners():
            _check(params)
        # Lists of penalties, thresholds and switches need few fits, however many trials they make.
        self.costly_trials = (self.space.size or np.inf) > 1000

    def first_period(self, data: BarData) -> int:
        valid = train_era(data, self.settings).stop
        if not 0 < valid < len(data.times):
            raise InputError(
                f"eras.valid = {self.settings.valid} leaves an era empty: the data before eras.test runs from "
                f"{format_time(data.times[0])} to {format_time(data.times[-1])}"
            )
        return valid

    def _tuned(self, data: BarData, params: Params) -> list[Feature]:
        """A switch applies to every feature that has it."""
        switches = {name: params[name] for name in SWITCHES if name in params}
        return [
            each.tuned({f"{each.name}_{name}": value for name, value in switches.items()} | params)
            for each in usable(self.features, data)
        ]

    def models(self, data: BarData, params: Params) -> EraModels:
        features = self._tuned(data, params)
        samples = data.cache.get((self, repr(features)), Samples.of, data, features, self.settings)
        return EraModels(data, samples, self.settings, params, self._forecaster)

    def orders(self, data: BarData, params: Params, window: Window | None) -> BarOrders:
        _check(params)
        key = self, repr([item for item in params.items() if item[0] != "size_penalty"])
        figures = self._figures(data, params, window) if window and window.stop <= len(data.times) else None
        return BarOrders(data.cache.get(key, self._targets, data, params), {}, figures=figures, key=key)

    def _targets(self, data: BarData, params: Params) -> Floats:
        """Each call after Train is held for the horizon, with an equal part of its symbol's slot."""
        models, horizon = self.models(data, params), self.settings.horizon
        out = np.zeros(data.offsets[-1])
        out[models.samples.rows] = models.sides() * (models.samples.starts >= models.train.stop)
        for _, rows in data.listed:
            total = np.cumsum(out[rows])
            total[horizon:] -= total[:-horizon].copy()
            out[rows] = total / horizon
        return out

    def _figures(self, data: BarData, params: Params, era: Window) -> dict[str, float]:
        models = self.models(data, params)
        card = models.grader(era, models.target).calls(models.sides()[models.samples.within(era)])
        figures = {name: card[name].value for name in _CARD}
        figures["auc"] = models.skill(era, models.target).value
        figures["size_spearman"] = models.skill(era, SIZE).value
        # The low end of its interval, or a few lucky calls would win.
        sure = figures["balanced_hit"] - float(np.nan_to_num(card["balanced_hit"].margin))
        # The two terms share no parameter, so one search tunes both models.
        return figures | {"skill": 2 * sure - 1 + figures["size_spearman"]}

    def leaky_features(self, strategy: BarStrategy, data: BarData, pick: Pick) -> list[LeakyFeature]:
        """The size model makes no decision, and a faint look ahead may move none, so features are checked too."""
        peeks = peeking_features(data, self._tuned(data, pick[0]))
        return [*peeks, *super().leaky_features(strategy, data, pick)]

    def report_items(
        self, strategy: BarStrategy, data: BarData, pick: Pick, windows: Mapping[str, Window]
    ) -> list[ReportItem]:
        known = data.up_to(windows["search"].stop)
        final = self.models(data if "holdout" in windows else known, pick[0])
        eras = dict(zip(("Train", "Valid", "Test"), (final.train, *windows.values()), strict=False))
        studied = {name: eras[name] for name in ("Train", "Valid")}
        shaken = ((level, self.models(known.shaken(level, 0), pick[0])) for level in self.settings.noise)
        shown: list[ReportItem] = [
            *report.scorecards(final, eras),
            report.counts(final, eras),
            report.each_feature(final, studied),
        ]
        if self.settings.ablation and len(final.samples.names) > 1:
            shown += report.ablations(final, studied)
        return [*shown, report.under_noise(final, shaken, eras["Valid"])]

    def exports(self, data: BarData, params: Params, window: Window) -> Mapping[str, Any]:
        models, settings = self.models(data, params), self.settings
        low, high = models.thresholds()
        return {
            "format_version": 1,
            "horizon": settings.horizon,
            "features": {each.name: dict(each.settings) for each in self._tuned(data, params)},
            "direction": {
                "predicts": f"the log odds that the outcome ({settings.target}) is above 0",
                "fitted_up_to": format_time(data.times[models.train.stop - 1]),
                **models.fitted(settings.target).describe(),
                "short_below": low,
                "long_from": high,
            },
            "size": {
                "predicts": "the absolute return",
                "fitted_up_to": format_time(data.times[window.stop - 1]),
                **models.fitted(SIZE, Window(0, window.stop)).describe(),
            },
        }


def _check(params: Params) -> None:
    for name in ("penalty", "size_penalty", "coverage"):
        most, words = (1, "above 0 and up to 1") if name == "coverage" else (np.inf, "above 0")
        if not (isinstance(params[name], int | float) and 0 < params[name] <= most):
            raise InputError(f"space.{name} is a number {words}, not {params[name]!r}")
