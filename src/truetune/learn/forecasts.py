"""The one forecaster: every venue's models are fitted, cached and asked for forecasts here."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.cache import DEFAULT_BYTES, StageCache
from truetune.core.errors import InputError, StrategyError
from truetune.core.idle_threads import side_by_side
from truetune.core.space import Params, Space
from truetune.learn.dataset import Dataset, Path, Split
from truetune.learn.model import Fitted, Model, Training

# Past this many settings of the other parameters, a search seldom comes back to one with another size.
_REVISITED = 256


class Forecast(NamedTuple):
    """A number for each row, and NaN where the model says nothing."""

    score: Floats  # P(long) - P(short), or the expected return in standard deviations
    confidence: Floats  # the model's own probability that the sign of `score` is right
    predicted: Floats  # the likeliest class, from 0 for short up; or the regression's number
    meta: Floats  # a meta-model's probability of the same; `confidence` where there is none
    sharpe_weight: Floats  # the primary model's share of the two models' cross-validated Sharpe ratios
    volatility: Floats = np.empty(0)  # of the instrument, a year; the venue fills it in
    # The chance of each class: NaN for a regression, and no neutral one where there are two.
    p_short: Floats = np.empty(0)
    p_neutral: Floats = np.empty(0)
    p_long: Floats = np.empty(0)

    @classmethod
    def of(cls, predictions: Floats) -> "Forecast":
        blank = np.broadcast_to(np.nan, len(predictions))
        if predictions.ndim == 1:
            score, confidence, predicted = predictions, _chance_of_its_sign(predictions), predictions
            chances = blank, blank, blank
        else:
            short, long = predictions[:, 0], predictions[:, -1]
            score, predicted = long - short, predictions.argmax(axis=1).astype(np.float64)
            confidence = 0.5 + np.abs(score) / (2 * np.maximum(long + short, 1e-12))
            chances = short, predictions[:, 1:-1].sum(axis=1), long
        return cls(score, confidence, predicted, confidence, np.ones(len(score)), blank, *chances)

    def in_units(self, unit: float) -> "Forecast":
        """A regression's score as a multiple of `unit`. `predicted` stays as the model gave it."""
        if unit == 1:
            return self
        confidence = _chance_of_its_sign(score := self.score / unit)
        meta = confidence if self.meta is self.confidence else self.meta
        return self._replace(score=score, confidence=confidence, meta=meta)


def _chance_of_its_sign(standard_deviations: Floats) -> Floats:
    from scipy.special import ndtr

    return np.asarray(ndtr(np.abs(standard_deviations)))


class Forecaster:
    """One model's forecasts for the test rows of splits, with no fit made twice.

    Give it only the model's own parameters, so that a change of policy costs no fit. Subclasses do more than
    one fit for a split.
    """

    def __init__(self, model: Model, stops_early: bool = True) -> None:
        """`stops_early` lets `early_stopping_rounds` set aside the last training rows, which must be the latest."""
        self.model, self.stops_early, self.defaults = model, stops_early, model.defaults
        self.sizes: tuple[int, ...] = ()  # of a nested model, that the search can ask for
        self.largest = 0  # it is fitted at this size or more, and that fit serves every smaller one
        self._shared, self._fits = StageCache(), StageCache(DEFAULT_BYTES // 2)
        self._forecasts = StageCache(2 * DEFAULT_BYTES)

    def check(self, names: Mapping[str, Any]) -> None:
        self.model.check(names)

    def defaults_of(self, names: Collection[str]) -> Params:
        return {**self.model.defaults_of(names), **self.defaults}

    def prepare(self, refitting: Space) -> None:
        """Get ready for a search, given those of its parameters that change a fit."""
        if (nested := refitting.dimensions.get(self.model.nested or "")) and nested.size:
            sizes = nested.values(np.arange(float(nested.size))).tolist()
            if not all(isinstance(size, int | float) for size in sizes):
                raise InputError(f"space.{self.model.nested} takes numbers, not {sizes}")
            self.sizes = tuple(sorted(sizes))
            others = math.prod(each.size or 0 for each in refitting.dimensions.values() if each is not nested)
            self.largest = int(self.sizes[-1]) if 0 < others <= _REVISITED else 0

    def fitted(self, params: Params, split: Split, size: int = 0) -> Fitted:
        """The model on the split's training rows. A nested one has at least `size` members."""
        if self.model.learns and not len(split.train):
            raise InputError("a fold has no rows to train on; add data, or shorten the gap or the labels")
        params, training = {**self.model.defaults, **params}, Training(split, self._shared)
        if self.model.nested is None:
            return self.model.fit(params, training)
        params[self.model.nested] = max(params[self.model.nested], size)
        return self._fits.get((_key(params), split.train_key), self.model.fit, params, training)

    def predict(self, params: Params, split: Split) -> Floats:
        """For the split's test rows: a number each, or a row of class probabilities. Do not write to it."""
        predictions = [
            self._forecasts.get((_key(own), part.train_key, part.test_key), self._of_one_fit, own, part)
            for own, part in self._parts(params, split)
        ]
        return self._joined(predictions)

    def out_of_sample(self, params: Params, splits: Sequence[Split], rows: int) -> Floats:
        """The predictions of splits whose test rows do not overlap, in one array. Untested rows are NaN."""
        classes = splits[0].dataset.classes if splits else 0
        joined = np.full((rows, classes) if classes else rows, np.nan)
        for split, own in zip(splits, side_by_side(partial(self.predict, params), splits), strict=True):
            joined[split.test] = own
        return joined

    def forecast(self, params: Params, split: Split) -> Forecast:
        key = repr(params), split.token
        return self._forecasts.get(key, lambda: self._forecast(params, split).in_units(split.unit))

    def along(self, params: Params, path: Path, rows: int) -> Floats:
        """The fields of a `Forecast` for each of `rows` rows, and NaN off the path. Idle cores help."""
        splits = dict.fromkeys(each.split for each in path)
        new = [each for each in splits if self._forecasts.peek((repr(params), each.token)) is None]
        side_by_side(partial(self.forecast, params), new)
        table = np.full((len(Forecast._fields), rows), np.nan)
        for split, start, stop in path:
            first = int(np.searchsorted(split.test, start))
            for field, values in zip(table, self.forecast(params, split), strict=True):
                field[start:stop] = values[first : first + stop - start]
        return table

    def figures(self, params: Params, split: Split) -> dict[str, float]:
        """What the fit itself tells of its error."""
        return {}

    def refitted(self, params: Params, split: Split) -> Any:
        """What is learnt from the split's training rows, for `apply` to use on any others."""
        return [self.fitted(*part) for part in self._parts(params, split)]

    def predictor(self, params: Params, split: Split) -> Callable[[Any], Floats]:
        """The split's model as a function of any rows of features, as `predict` is of its test rows."""
        fits = [self.fitted(own, part, self.largest) for own, part in self._parts(params, split)]
        return lambda features: self._joined([fit.predict(features, self._size(params)) for fit in fits])

    def apply(self, state: Any, dataset: Dataset) -> Forecast:
        return Forecast.of(self._outputs(state, dataset))

    def _size(self, params: Params) -> int | None:
        return {**self.model.defaults, **params}[self.model.nested] if self.model.nested else None

    def _forecast(self, params: Params, split: Split) -> Forecast:
        return Forecast.of(self.predict(params, split))

    def _parts(self, params: Params, split: Split) -> list[tuple[Params, Split]]:
        """The fits that one prediction takes."""
        sets_aside = self.stops_early and params.get("early_stopping_rounds")
        return [(params, split.stopping if sets_aside else split)]

    def _joined(self, predictions: Sequence[Floats]) -> Floats:
        return predictions[0]

    def _outputs(self, fits: Sequence[Fitted], dataset: Dataset) -> Floats:
        return self._joined([fit.predict(dataset.features) for fit in fits])

    def _of_one_fit(self, params: Params, split: Split) -> Floats:
        classes, seen = split.dataset.classes, split.dataset.target[split.train]
        if classes and len(seen) and np.ptp(seen) == 0:  # most libraries refuse to fit one class
            return np.tile(np.eye(classes)[int(seen[0])], (len(split.test), 1))
        fit = self.fitted(params, split, self.largest)
        predictions = fit.predict(split.dataset.features[split.test], self._size(params))
        expected = (len(split.test), classes) if classes else (len(split.test),)
        if predictions.shape != expected:
            raise StrategyError(f"the model's predictions have shape {predictions.shape}, not {expected}")
        if classes and ((predictions < -1e-9) | (predictions > 1 + 1e-9)).any():
            raise StrategyError("the model gave a probability outside 0 to 1")
        predictions.flags.writeable = False
        return predictions


def _key(params: Params) -> str:
    return repr(sorted(params.items()))
