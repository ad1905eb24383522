"""The LightGBM stack: a primary model that calls the side, and a meta-model that judges the call.

Meta-labelling is from Lopez de Prado, "Advances in Financial Machine Learning" (2018), chapter 3.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.errors import InputError, unknown
from truetune.core.space import Params
from truetune.learn.boosting import LightGBM
from truetune.learn.dataset import Dataset, Split
from truetune.learn.forecasts import Forecast, Forecaster

PRIMARY_WEIGHT = 0.6
WEIGH_BY_SHARPE = "weigh_by_sharpe"  # a parameter that asks for `sharpe_weight`, which costs three more fits
_SECONDARY = "secondary_"


class _Booster(LightGBM):
    space: Mapping[str, Any] = {
        "learning_rate": {"low": 0.02, "high": 0.2, "log": True},
        "num_leaves": {"low": 3, "high": 63, "log": True},
        "min_child_samples": {"low": 20, "high": 500, "log": True},
        "subsample": {"low": 0.5, "high": 1.0, "step": 0.05},
        "colsample_bytree": {"low": 0.5, "high": 1.0, "step": 0.05},
        "reg_lambda": {"low": 0.1, "high": 100.0, "log": True},
    }
    defaults: Mapping[str, Any] = {
        "n_estimators": 800,
        "early_stopping_rounds": 30,
        "learning_rate": 0.03,
        "num_leaves": 63,
        "min_child_samples": 40,
        "subsample": 0.85,
        "colsample_bytree": 0.8,
        "reg_lambda": 1.0,
    }


class Primary(Forecaster):
    """LightGBM with early stopping. `monotone` gives 1 for a feature that must never lower P(long), or -1."""

    def __init__(self, monotone: Mapping[str, int] | None = None) -> None:
        super().__init__(_Booster())
        self.monotone = dict(monotone or {})

    def _parts(self, params: Params, split: Split) -> list[tuple[Params, Split]]:
        names, parts = split.dataset.names, super()._parts
        if not self.monotone:
            return parts(params, split)
        if wrong := self.monotone.keys() - set(names):
            raise InputError(f"learn.monotone: {unknown('feature', min(wrong), names)}")
        rising, falling = (
            {**params, "monotone_constraints": [sign * self.monotone.get(name, 0) for name in names]}
            for sign in (1, -1)
        )
        if split.dataset.classes != 3:
            return parts(rising, split)
        # In a softmax, another class's score can rise faster and so lower P(long). A yes-or-no model cannot.
        return [*parts(rising, split.stages[0]), *parts(falling, split.stages[1])]

    def _joined(self, predictions: Sequence[Floats]) -> Floats:
        if len(predictions) == 1:
            return predictions[0]
        long = predictions[0][:, 1]
        neutral, short = predictions[1].T * (1 - long)
        return np.column_stack([short, neutral, long])


class Stack(Primary):
    """The meta-model learns from primary predictions made out of sample within the split's training rows."""

    def __init__(self, monotone: Mapping[str, int] | None = None) -> None:
        super().__init__(monotone)
        self.secondary = Forecaster(self.model)
        small = {"learning_rate": 0.05, "num_leaves": 7, "min_child_samples": 50}
        self.defaults = {**self.defaults, **{_SECONDARY + name: value for name, value in small.items()}}

    def check(self, names: Mapping[str, Any]) -> None:
        for part in self._divided(names):
            self.model.check(part)

    def _divided(self, params: Mapping[str, Any]) -> tuple[Params, Params]:
        second = {
            name.removeprefix(_SECONDARY): params[name] for name in params if name.startswith(_SECONDARY)
        }
        first = {name: value for name, value in params.items() if not name.startswith(_SECONDARY)}
        first.pop(WEIGH_BY_SHARPE, None)
        return first, {**self.model.defaults, **second}

    def _forecast(self, params: Params, split: Split) -> Forecast:
        first, second = self._divided(params)
        outputs = self.out_of_sample(first, [*split.inner, split], len(split.dataset))
        judged = _judging(split, outputs)
        meta = self.secondary.predict(second, judged)
        return _stacked(outputs[split.test], meta, self._weight(params, judged, outputs))

    def _weight(self, params: Params, judged: Split, outputs: Floats) -> float:
        if not params.get(WEIGH_BY_SHARPE):
            return PRIMARY_WEIGHT
        primary, second = Forecast.of(outputs), self._divided(params)[1]
        unseen = self.secondary.out_of_sample(second, judged.inner, len(outputs))[:, 1]
        gains = (np.sign(primary.score) * judged.dataset.returns)[judged.train]
        return _sharpe_share(gains, primary.confidence[judged.train], unseen[judged.train])

    def predictor(self, params: Params, split: Split) -> Callable[[Any], Floats]:
        """The primary's."""
        return super().predictor(self._divided(params)[0], split)

    def refitted(self, params: Params, split: Split) -> Any:
        first, second = self._divided(params)
        outputs = self.out_of_sample(first, split.inner, len(split.dataset))
        judged = _judging(split, outputs)
        secondary = self.secondary.refitted(second, judged)
        return [super().refitted(first, split), secondary, self._weight(params, judged, outputs)]

    def apply(self, state: Any, dataset: Dataset) -> Forecast:
        primary, secondary, weight = state
        outputs, none = self._outputs(primary, dataset), np.arange(0)
        judged = _judging(Split(dataset, none, none), outputs)
        return _stacked(outputs, self.secondary._outputs(secondary, judged.dataset), weight)


def _stacked(outputs: Floats, meta: Floats, weight: float) -> Forecast:
    return Forecast.of(outputs)._replace(meta=meta[:, 1], sharpe_weight=np.full(len(meta), weight))


def _judging(split: Split, outputs: Floats) -> Split:
    """The same split for the meta-model, whose target is whether the primary's side made money."""
    dataset, score = split.dataset, Forecast.of(outputs).score
    features = np.column_stack([outputs, score, dataset.context]).astype(np.float32)
    right = np.where(np.isnan(dataset.returns), np.nan, score * dataset.returns > 0)
    names = tuple(map(str, range(features.shape[1])))
    judged = replace(dataset, features=features, names=names, target=right, classes=2)
    return judged.split(split.train, split.test)


def _sharpe_share(gains: Floats, primary: Floats, meta: Floats) -> float:
    """The primary's share of the Sharpe ratios that each model's Kelly stakes earn on the calls' `gains`."""
    earned = [gains * np.maximum(2 * chance - 1, 0) for chance in (primary, meta)]
    first, second = (max(float(each.mean() / each.std()), 0.0) if each.any() else 0.0 for each in earned)
    return first / (first + second) if first + second else PRIMARY_WEIGHT
