"""An era study as a signal: its calls are graded by a scorecard, and traded for the verdict."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints
from truetune.core.cache import StageCache
from truetune.core.clock import Window, format_time, parse_time
from truetune.core.digest import digest
from truetune.core.errors import InputError, unknown
from truetune.core.jit import kernel
from truetune.core.protocols import LeakyFeature, ModelSignal, Pick
from truetune.core.report_items import ReportItem
from truetune.core.seeds import derive
from truetune.core.space import Params, Space
from truetune.core.venue import StrategySpec
from truetune.learn.forecasts import Forecaster
from truetune.learn.lines import Line, PlainLinear
from truetune.venues.bars.broker import BarOrders
from truetune.venues.bars.data import BarData
from truetune.venues.bars.eras import report
from truetune.venues.bars.eras.models import SIZE, EraModels, calls, train_era
from truetune.venues.bars.eras.samples import Samples
from truetune.venues.bars.eras.settings import EraSettings
from truetune.venues.bars.features.catalogue import usable
from truetune.venues.bars.features.feature import Feature, peeking_features
from truetune.venues.bars.features.squeeze import SWITCHES
from truetune.venues.bars.leaky_features import scrambled
from truetune.venues.bars.rules import spec_of
from truetune.venues.bars.signal import BarSignal, BarStrategy

_SPACE = {
    "penalty": [1.0, 1e3, 1e4, 1e5],
    "size_penalty": [1.0, 1e3, 1e4, 1e5],
    "coverage": [1.0, 0.5, 0.25, 0.1],
}
_DEFAULTS = {"penalty": 1.0, "size_penalty": 1.0, "coverage": 1.0, "centre": True}
_CUT_SYMBOLS, _SHAKEN_BYTES = 10, 64 * 2**20
_CARD = ("calls", "hit", "base_rate", "lift", "balanced_hit", "long_share")


class EraSignal(BarSignal, ModelSignal[BarData, BarOrders]):
    def __init__(
        self,
        of_direction: Sequence[Feature],
        of_size: Sequence[Feature],
        settings: EraSettings,
        study: StrategySpec,
    ) -> None:
        self.features, self.settings, self._seed = _together(of_direction, of_size), settings, study.seed
        self._inputs = [tuple(each.name for each in own) for own in (of_direction, of_size)]
        self._forecaster, self._shaken = Forecaster(PlainLinear()), StageCache(_SHAKEN_BYTES)
        specs, known = dict[str, Any](_SPACE), dict[str, Any](_DEFAULTS)
        for each in self.features:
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
        return EraModels(data, samples, self.settings, params, self._forecaster, *self._inputs)

    def orders(self, data: BarData, params: Params, window: Window | None) -> BarOrders:
        _check(params)
        graded = window if window and window.stop <= len(data.times) else None
        if data.noisy:  # the report and the audit shake the data alike
            own = data.cache.get("shaken digest", _contents, data), repr(params), graded
            called, figures = self._shaken.get(own, self._called, data, params, graded)
        else:
            called, figures = self._called(data, params, graded)
        targets = np.empty(len(called))
        _hold(called, data.offsets, self.settings.horizon, targets)
        return BarOrders(targets, {}, figures=figures, key=self._key(params))

    def _key(self, params: Params) -> Hashable:
        return self, repr([item for item in params.items() if item[0] != "size_penalty"])

    def _called(
        self, data: BarData, params: Params, era: Window | None
    ) -> tuple[NDArray[np.int8], dict[str, float] | None]:
        """The call on each row of the data after Train, and their grades in `era`."""
        models = self.models(data, params)

        def by_row() -> NDArray[np.int8]:
            called, first = (
                np.zeros(data.offsets[-1], np.int8),
                models.samples.starts.searchsorted(models.train.stop),
            )
            called[models.samples.rows[first:]] = models.sides()[first:]
            return called

        return data.cache.get(self._key(params), by_row), _figures(models, era) if era else None

    def to_cut(self, data: BarData, pick: Pick) -> BarData:
        """The oldest and the newest symbols. `leaky_features` cuts the user's own features on all of them."""
        if len(data.histories) <= 2 * _CUT_SYMBOLS or any(
            spec_of(each.function).universe for each in self.features
        ):
            return data
        in_order = sorted(
            data.histories, key=lambda each: (each.time[:1].tolist() or [np.inf], -len(each.time))
        )
        kept = {each.symbol.upper() for each in (*in_order[:_CUT_SYMBOLS], *in_order[-_CUT_SYMBOLS:])}
        kept.add(str(self.settings.benchmark).upper())
        return replace(data, histories=tuple(each for each in data.histories if each.symbol.upper() in kept))

    def leaky_features(self, strategy: BarStrategy, data: BarData, pick: Pick) -> list[LeakyFeature]:
        """The size model makes no decision, and a faint look ahead may move none, so features are checked too."""
        peeks = peeking_features(data, [each for each in self._tuned(data, pick[0]) if not each.is_built_in])

        def sizes(own: BarData) -> NDArray[Any]:
            return self.models(own, pick[0]).inputs(SIZE).features

        columns = [
            replace(
                each,
                used=each.used or not np.array_equal(sizes(data), sizes(scrambled(data, str(each.column)))),
            )
            for each in super().leaky_features(strategy, data, pick)
        ]
        return [*peeks, *columns]

    def report_items(
        self, strategy: BarStrategy, data: BarData, pick: Pick, windows: Mapping[str, Window]
    ) -> list[ReportItem]:
        known, params = data.up_to(windows["search"].stop), pick[0]
        final = self.models(data if "holdout" in windows else known, params)
        eras = dict(zip(("Train", "Valid", "Test"), (final.train, *windows.values()), strict=False))
        shown: list[ReportItem] = [*report.scorecards(final, eras), report.counts(final, eras)]
        shown += report.each_feature(final, eras)
        shown += report.ablations(final, eras) if self.settings.ablation else []
        levels, seed = dict(self.settings.noisy_tables), derive(self._seed, "noise", 0)

        def at_level(level: float) -> EraModels:
            if not level:
                return final
            self.orders(shaken := known.shaken(level, seed), params, eras["Valid"])  # kept for the audit
            return self.models(shaken, params)

        shown.append(report.under_noise(at_level, levels.pop("summary", ()), eras["Valid"]))
        if not self.settings.ablation:
            levels.pop("ablation", None)
        for level in sorted({each for own in levels.values() for each in own}):
            models = self.models(final.data.shaken(level, seed), params)
            for name in (name for name, own in levels.items() if level in own):
                shown += [report.with_noise(table, level) for table in report.TABLES[name](models, eras)]
        return shown

    def feature_names(self, data: BarData, params: Params) -> Sequence[str]:
        return self.models(data, params).samples.names

    def fitted_state(self, data: BarData, params: Params) -> Any:
        """The models of `exports`, and the thresholds."""
        models, test = (
            self.models(data, params),
            np.searchsorted(data.times, parse_time(str(self.settings.test))),
        )
        return [
            models.fitted(models.target),
            models.fitted(SIZE, Window(0, int(test))),
            np.array(models.thresholds()),
        ]

    def forecasts(self, data: BarData, params: Params, state: Any) -> pd.DataFrame:
        models = self.models(data, params)
        table = _frame(models, slice(None), *state)
        return table.astype({"instrument": object})

    def out_of_sample(self, data: BarData, params: Params, window: Window) -> pd.DataFrame:
        models = self.models(data, params)
        rows = slice(*models.samples.starts.searchsorted((window.start, window.stop)))
        table = _frame(models, rows, models.fitted(models.target), models.fitted(SIZE), models.thresholds())
        for column, outcome in (("outcome", models.target), ("move", SIZE)):
            values = np.full(len(table), np.nan)
            values[models.within(window) - rows.start] = models.outcome(outcome, era=window)
            table[column] = values
        return table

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


def _contents(data: BarData) -> str:
    """Enough to tell apart the copies of one study's data."""
    return digest(
        *(
            column
            for each in (*data.histories, *(data.noisy or ()))
            for column in (each.close, *each.extras.values())
        )
    )


def _together(of_direction: Sequence[Feature], of_size: Sequence[Feature]) -> tuple[Feature, ...]:
    """The features of both models, each once."""
    found = {each.name: each for each in of_direction}
    for each in of_size:
        other = found.setdefault(each.name, each)
        if (other.function, other.settings, other.slower) != (each.function, each.settings, each.slower):
            raise InputError(
                f"eras.size_features: another feature is called {each.name!r} in eras.features; "
                'write one as { use = ..., name = "other" }'
            )
    return tuple(found.values())


@kernel
def _hold(called: NDArray[np.int8], offsets: Ints, horizon: int, targets: Floats) -> None:
    """Each call is held for the horizon, with an equal part of its symbol's slot."""
    for symbol in range(len(offsets) - 1):
        total = 0
        for row in range(offsets[symbol], offsets[symbol + 1]):
            total += called[row] - (called[row - horizon] if row - horizon >= offsets[symbol] else 0)
            targets[row] = total / horizon


def _figures(models: EraModels, era: Window) -> dict[str, float]:
    card = models.card(era)
    figures = {name: card[name].value for name in _CARD}
    figures["auc"] = models.skill(era, models.target).value
    figures["size_spearman"] = models.skill(era, SIZE).value
    # The low end of its interval, or a few lucky calls would win.
    sure = figures["balanced_hit"] - float(np.nan_to_num(card["balanced_hit"].margin))
    # The two terms share no parameter, so one search tunes both models.
    return figures | {"skill": 2 * sure - 1 + figures["size_spearman"]}


def _frame(
    models: EraModels, rows: slice, direction: Line, size: Line, thresholds: Sequence[float]
) -> pd.DataFrame:
    samples, data = models.samples, models.data
    score = direction.predict(models.inputs(models.target).features[rows])
    columns = {
        "time": data.times[samples.starts[rows]].view("M8[ns]"),
        "instrument": pd.Categorical.from_codes(samples.symbols[rows], pd.Index(data.instruments)),
        "score": score,
        "call": calls(score, *thresholds),
        "size": size.predict(models.inputs(SIZE).features[rows]),
    }
    return pd.DataFrame(columns, copy=False)


def _check(params: Params) -> None:
    for name in ("penalty", "size_penalty", "coverage"):
        most, words = (1, "above 0 and up to 1") if name == "coverage" else (np.inf, "above 0")
        if not (isinstance(params[name], int | float) and 0 < params[name] <= most):
            raise InputError(f"space.{name} is a number {words}, not {params[name]!r}")
