"""From a model's predictions to a forecast that a policy can trade."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.cache import StageCache
from truetune.core.idle_threads import side_by_side
from truetune.core.space import Params, Space
from truetune.learn.examples import Fold
from truetune.learn.fitting import Fitter
from truetune.learn.model import Fitted, Model
from truetune.learn.samples import Sample, Split


class Forecast(NamedTuple):
    """A number for each row, and NaN where the model says nothing."""

    score: Floats  # P(long) - P(short), or the expected return in standard deviations
    confidence: Floats  # the model's own probability that the sign of `score` is right
    predicted: Floats  # the likeliest class, from 0 for short up; or the regression's number
    meta: Floats  # a meta-model's probability of the same; `confidence` where there is none
    sharpe_weight: Floats  # the primary model's share of the two models' cross-validated Sharpe ratios
    volatility: Floats = np.empty(0)  # of the instrument, a year; the venue fills it in

    @classmethod
    def of(cls, predictions: Floats) -> "Forecast":
        if predictions.ndim == 1:
            from scipy.special import ndtr

            score, confidence, predicted = predictions, ndtr(np.abs(predictions)), predictions
        else:
            short, long = predictions[:, 0], predictions[:, -1]
            score, predicted = long - short, predictions.argmax(axis=1).astype(np.float64)
            confidence = 0.5 + np.abs(score) / (2 * np.maximum(long + short, 1e-12))
        return cls(score, confidence, predicted, confidence, np.ones(len(score)))


class Forecaster:
    """One model's forecasts for the test rows of splits. Subclasses do more than one fit for each."""

    def __init__(self, model: Model) -> None:
        self.model, self.fitter = model, Fitter(model)
        self.space: Mapping[str, Any] = model.space
        self.defaults: Mapping[str, Any] = model.defaults
        self._cache = StageCache()

    def check(self, names: Mapping[str, Any]) -> None:
        self.model.check(names)

    def defaults_of(self, names: Collection[str]) -> Params:
        return {**self.model.defaults_of(names), **self.defaults}

    def prepare(self, refitting: Space) -> None:
        """Get ready for a search, given those of its parameters that change a fit."""
        self.fitter = Fitter.for_space(self.model, refitting, refitting.dimensions)

    def forecast(self, params: Params, split: Split) -> Forecast:
        return self._cache.get((repr(params), split.token), self._forecast, params, split)

    def prefetch(self, params: Params, splits: Sequence[Split]) -> None:
        """Make the forecasts that are not cached, on any cores that are idle."""
        new = [each for each in dict.fromkeys(splits) if self._cache.peek((repr(params), each.token)) is None]
        side_by_side(partial(self.forecast, params), new)

    def figures(self, params: Params, split: Split) -> dict[str, float]:
        """What the fit itself tells of its error."""
        return {}

    def _forecast(self, params: Params, split: Split) -> Forecast:
        return Forecast.of(self._predict(params, split))

    def _predict(self, params: Params, split: Split) -> Floats:
        return self._joined([self.fitter.predict(*fit) for fit in self._fits(params, split)])

    def _fits(self, params: Params, split: Split) -> list[tuple[Params, Fold]]:
        """The fits that one prediction takes."""
        return [(params, split.stopping if params.get("early_stopping_rounds") else split.fold)]

    def _joined(self, predictions: Sequence[Floats]) -> Floats:
        return predictions[0]

    def refitted(self, params: Params, split: Split) -> Any:
        """What is learnt from the split's training rows, for `apply` to use on any others."""
        return [Fitter(self.model).fitted(*fit) for fit in self._fits(params, split)]

    def apply(self, state: Any, sample: Sample) -> Forecast:
        return Forecast.of(self._outputs(state, sample))

    def _outputs(self, fits: Sequence[Fitted], sample: Sample) -> Floats:
        return self._joined([fit.predict(sample.examples.features) for fit in fits])
