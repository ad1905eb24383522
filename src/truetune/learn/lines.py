"""Logistic and ridge regression as plain numbers, for tables of millions of rows.

The rows are standardised a few thousand at a time, so no fit copies the table, and all penalties and ablations
share one Gram matrix. The steps and the tolerance are those of scikit-learn's Newton solver, as are the results.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.core.jit import kernel
from truetune.core.space import Params
from truetune.learn.dataset import Examples
from truetune.learn.model import Fitted, Model, Training
from truetune.learn.threads import one_thread

_CHUNK = 2000  # rows that fit the processor's cache
_TOLERANCE, _MOST_STEPS = 1e-4, 100


@dataclass(frozen=True)
class Line(Fitted):
    """A fitted scaler and linear model as plain numbers. What is exported is what was graded."""

    names: tuple[str, ...]
    mean: Floats
    scale: Floats
    coefficient: Floats
    intercept: float

    def predict(self, features: NDArray[Any], size: int | None = None) -> Floats:
        """A score, to rank by: for two classes, the log odds of the second."""
        slopes, scores = self.coefficient / self.scale, np.empty(len(features))
        _weighted_sums(
            np.ascontiguousarray(features), slopes, self.intercept - float(self.mean @ slopes), scores
        )
        return scores

    def describe(self) -> dict[str, Any]:
        parts = {part: getattr(self, part).tolist() for part in ("mean", "scale", "coefficient")}
        terms = {name: {part: each[at] for part, each in parts.items()} for at, name in enumerate(self.names)}
        return {"intercept": self.intercept, "terms": terms}


@kernel
def _weighted_sums(features: NDArray[Any], slopes: Floats, intercept: float, out: Floats) -> None:
    for row in range(len(out)):
        total = 0.0
        for column in range(len(slopes)):
            total += features[row, column] * slopes[column]
        out[row] = total + intercept


@kernel
def _standardise(features: NDArray[Any], mean: Floats, factor: Floats, out: Floats) -> None:
    for column in range(len(mean)):
        for row in range(len(features)):
            out[column, row] = (features[row, column] - mean[column]) * factor[column]
    out[-1] = 1.0


def _chunks(rows: Examples, mean: Floats, scale: Floats) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Runs of rows: their features (a row each, and then one of ones), their targets and their weights."""
    assert rows.weights is not None
    table, factor = np.empty((len(mean) + 1, _CHUNK)), 1 / scale
    for start in range(0, len(rows), _CHUNK):
        own = slice(start, start + _CHUNK)
        _standardise(features := np.ascontiguousarray(rows.features[own]), mean, factor, table)
        yield table[:, : len(features)], rows.target[own], rows.weights[own]


@dataclass(frozen=True)
class _Moments:
    """Weighted, and of the standardised features with the intercept last. Weights have a mean of 1."""

    mean: Floats
    scale: Floats
    gram: Floats
    with_target: Floats

    @classmethod
    def of(cls, rows: Examples) -> "_Moments":
        # Sums about a rough centre lose no digits, and give the true one.
        centre, count = rows.features[:: len(rows) // 100 + 1].mean(axis=0, dtype=np.float64), len(rows.names)
        gram, with_target = np.zeros((count + 1, count + 1)), np.zeros(count + 1)
        for table, target, weights in _chunks(rows, centre, np.ones(count)):
            gram += (weighted := table * weights) @ table.T
            with_target += weighted @ target
        offset = gram[-1, :-1] / gram[-1, -1]
        mean, scale = centre + offset, np.sqrt(np.maximum(gram.diagonal()[:-1] / gram[-1, -1] - offset**2, 0))
        scale[scale <= 1e-9 * np.abs(mean)] = 1.0  # a constant
        change = np.diag(np.append(1 / scale, 1.0))
        change[:-1, -1] = -offset / scale
        return cls(mean, scale, change @ gram @ change.T, change @ with_target)

    def penalties(self, penalty: float) -> Floats:
        return np.diag(np.append(np.full(len(self.mean), penalty), 0.0))


def _chances(log_odds: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-log_odds)))


def _logistic(rows: Examples, moments: _Moments, penalties: Floats) -> Floats:
    """Newton's method from 0, where every chance is a half."""
    terms, tolerance = np.zeros(len(penalties)), _TOLERANCE * len(rows)
    gradient, hessian = moments.gram[-1] / 2 - moments.with_target, moments.gram / 4 + penalties
    for _ in range(_MOST_STEPS):
        step = np.linalg.solve(hessian, -gradient)
        terms, is_short = terms + step, step @ hessian @ step / 2 <= tolerance
        gradient, hessian = penalties @ terms, penalties.copy()
        for table, target, weights in _chunks(rows, moments.mean, moments.scale):
            chances = _chances(terms @ table)
            gradient += table @ (weights * (chances - target))
            table *= np.sqrt(weights * chances * (1 - chances))
            hessian += table @ table.T
        if is_short and np.abs(gradient).max() <= tolerance:
            break
    return terms


class PlainLinear(Model):
    """Fits a `Line` to weighted rows with no blanks."""

    @one_thread()
    def fit(self, params: Params, training: Training) -> Line:
        moments = training.shared("moments", lambda: _Moments.of(training.rows))
        penalties = moments.penalties(params["penalty"])
        if training.classes:
            terms = _logistic(training.rows, moments, penalties)
        else:
            terms = np.asarray(np.linalg.solve(moments.gram + penalties, moments.with_target), np.float64)
        return Line(training.names, moments.mean, moments.scale, terms[:-1], float(terms[-1]))


@one_thread()
def without_each_feature(whole: Line, rows: Examples, penalty: float) -> list[Line]:
    """The fits with each feature's coefficient held at 0, all made together.

    They step by the most that the loss can curve, which never overshoots, and is exact for a ridge.
    """
    moments, count = _Moments.of(rows), len(whole.names)
    penalties = moments.penalties(penalty)
    inverse = np.linalg.inv(moments.gram / (4 if rows.classes else 1) + penalties)

    def held_at_zero(terms: Floats) -> Floats:
        """The nearest under that curvature, with a row for each feature left out."""
        return np.asarray(
            terms - (terms.diagonal() / inverse.diagonal()[:count])[:, np.newaxis] * inverse[:count]
        )

    terms = held_at_zero(np.tile(np.append(whole.coefficient, whole.intercept), (count, 1)))
    for _ in range(_MOST_STEPS if rows.classes else 0):
        gradients = terms @ penalties
        for table, target, weights in _chunks(rows, moments.mean, moments.scale):
            gradients += ((_chances(terms @ table) - target) * weights) @ table.T
        terms, before = held_at_zero(terms - gradients @ inverse), terms
        if np.abs(terms - before).max() < 10 * _TOLERANCE:
            break
    np.fill_diagonal(terms, 0.0)
    return [replace(whole, coefficient=each[:-1], intercept=float(each[-1])) for each in terms]
