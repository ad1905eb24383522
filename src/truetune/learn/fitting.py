"""Out-of-sample predictions, fold by fold, with no fit made twice."""

import math
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.cache import DEFAULT_BYTES, StageCache
from truetune.core.errors import InputError, StrategyError
from truetune.core.idle_threads import side_by_side
from truetune.core.space import Params, Space
from truetune.learn.examples import Fold
from truetune.learn.model import Fitted, Model, Training

# Past this many settings of the other parameters, a search seldom comes back to one with another size.
_REVISITED = 256


class Fitter:
    """Fits one model. Give it only the model's own parameters, so that a change of policy costs no fit."""

    def __init__(self, model: Model, seed: int = 0, largest: int = 0) -> None:
        """A nested model is fitted at `largest` members or more, and that fit serves every smaller size."""
        self.model, self.seed, self.largest = model, seed, largest
        self._shared, self._fits = StageCache(), StageCache(DEFAULT_BYTES // 2)
        self._predictions = StageCache()

    @classmethod
    def for_space(cls, model: Model, space: Space, names: Collection[str], seed: int = 0) -> "Fitter":
        """A fitter for a search of `space`, in which `names` are the parameters that change a fit."""
        sizes = space.dimensions.get(model.nested or "")
        others = [dim.size for name, dim in space.dimensions.items() if name in names and dim is not sizes]
        if sizes is None or not sizes.size or not 0 < math.prod(size or 0 for size in others) <= _REVISITED:
            return cls(model, seed)
        return cls(model, seed, int(sizes.values(np.arange(float(sizes.size))).max()))

    def predict(self, params: Params, fold: Fold) -> Floats:
        """For the fold's test rows: a number each, or a row of class probabilities. Do not write to it."""
        key = (_key(params), fold.train_key, fold.test_key)
        return self._predictions.get(key, self._predict, params, fold)

    def out_of_sample(self, params: Params, folds: Sequence[Fold], rows: int) -> Floats:
        """The predictions of folds whose test rows do not overlap, in one array. Untested rows are NaN."""
        joined = np.full(rows, np.nan)
        for fold, predictions in zip(folds, side_by_side(partial(self.predict, params), folds), strict=True):
            if joined.ndim < predictions.ndim:
                joined = np.full((rows, predictions.shape[1]), np.nan)
            joined[fold.test] = predictions
        return joined

    def fitted(self, params: Params, fold: Fold) -> Fitted:
        """The fit behind `predict`. A nested one may be larger than `params` says."""
        if not len(fold.train):
            raise InputError("a fold has no rows to train on; add data, or shorten the gap or the labels")
        params, training = {**self.model.defaults, **params}, Training(fold, self._shared, self.seed)
        if self.model.nested is None:
            return self.model.fit(params, training)
        params[self.model.nested] = max(params[self.model.nested], self.largest)
        return self._fits.get((_key(params), fold.train_key), self.model.fit, params, training)

    def _predict(self, params: Params, fold: Fold) -> Floats:
        classes = fold.examples.classes
        if len(fold.train) and fold.only_class is not None:  # most libraries refuse to fit one class
            return np.tile(np.eye(classes)[fold.only_class], (len(fold.test), 1))
        size = {**self.model.defaults, **params}[self.model.nested] if self.model.nested else None
        predictions = self.fitted(params, fold).predict(fold.examples.features[fold.test], size)
        expected = (len(fold.test), classes) if classes else (len(fold.test),)
        if predictions.shape != expected:
            raise StrategyError(f"the model's predictions have shape {predictions.shape}, not {expected}")
        if classes and ((predictions < -1e-9) | (predictions > 1 + 1e-9)).any():
            raise StrategyError("the model gave a probability outside 0 to 1")
        predictions.flags.writeable = False
        return predictions


def _key(params: Params) -> str:
    return repr(sorted(params.items()))
