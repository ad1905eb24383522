"""Linear fits that share one standardisation, as the many penalties and ablations of a study can."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.learn.examples import Examples
from truetune.learn.linear import penalised
from truetune.learn.threads import one_thread


@dataclass(frozen=True)
class Line:
    """A fitted scaler and linear model as plain numbers. What is exported is what was graded."""

    names: tuple[str, ...]
    mean: Floats
    scale: Floats
    coefficient: Floats
    intercept: float

    def score(self, features: NDArray[Any]) -> Floats:
        slopes = self.coefficient / self.scale
        return np.asarray(np.einsum("ij,j->i", features, slopes) + (self.intercept - self.mean @ slopes))

    def describe(self) -> dict[str, Any]:
        parts = {part: getattr(self, part).tolist() for part in ("mean", "scale", "coefficient")}
        terms = {name: {part: each[at] for part, each in parts.items()} for at, name in enumerate(self.names)}
        return {"intercept": self.intercept, "terms": terms}


@dataclass(frozen=True, eq=False)
class Standardised:
    examples: Examples

    @property
    def nbytes(self) -> int:
        return 3 * self.examples.features.nbytes

    @cached_property
    def key(self) -> str:
        return self.examples.digest()

    @cached_property
    def _scaled(self) -> tuple[Floats, Floats, Floats]:
        """The weighted means and standard deviations, and the features in those units."""
        assert self.examples.weights is not None
        table, shares = self.examples.features.astype(np.float64), self.examples.weights / len(self.examples)
        mean = shares @ table
        table -= mean
        scale = np.sqrt(np.einsum("i,ij,ij->j", shares, table, table))
        scale[scale <= 1e-9 * np.abs(mean)] = 1.0  # a constant
        table /= scale
        return mean, scale, table

    def fit(self, penalty: float, start: Line | None = None, without: int | None = None) -> Line:
        """A feature left out gets a coefficient of 0. A fit near `start` takes fewer steps."""
        from sklearn import config_context

        rows, kept = self.examples, np.arange(len(self.examples.names)) != without
        model = penalised(rows.classes, penalty)
        if start and rows.classes:
            model.set_params(warm_start=True)
            model.coef_, model.intercept_ = start.coefficient[np.newaxis, kept], np.array([start.intercept])
        with one_thread(), config_context(assume_finite=True):
            mean, scale, table = self._scaled
            model.fit(table if without is None else table.compress(kept, axis=1), rows.target, rows.weights)
        coefficient = np.zeros(len(kept))
        coefficient[kept] = model.coef_.ravel()
        return Line(rows.names, mean, scale, coefficient, float(np.ravel(model.intercept_)[0]))
