"""Penalised linear models on standardised features."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.core.space import Params
from truetune.learn.dataset import Examples
from truetune.learn.estimators import FittedEstimator
from truetune.learn.model import Fitted, Model, Training
from truetune.learn.threads import one_thread


def penalised(classes: int, penalty: float) -> Any:
    """The scikit-learn estimator, for features that are standardised already."""
    from sklearn.linear_model import LogisticRegression, Ridge

    if not classes:
        return Ridge(alpha=penalty)
    logistic = LogisticRegression(solver="newton-cholesky")
    if hasattr(logistic, "alpha"):  # it takes the place of C from scikit-learn 1.10
        logistic.alpha = penalty
    else:
        logistic.C = 1 / penalty
    return logistic


def _filled(features: NDArray[Any], means: Floats) -> NDArray[Any]:
    """Column by column in memory, as a DataFrame is, since the last digits of sums depend on it."""
    table = np.array(features, order="F")
    np.copyto(table, means, where=np.isnan(table))
    return table


@dataclass(frozen=True)
class FittedLinear(Fitted):
    means: Floats  # for blanks
    scaler: Any
    fitted: FittedEstimator

    @property
    def native(self) -> Any:
        from sklearn.pipeline import make_pipeline

        return make_pipeline(copy(self.scaler).set_params(copy=True), self.fitted.estimator)

    def predict(self, features: NDArray[Any], size: int | None = None) -> Floats:
        return self.fitted.predict(self.scaler.transform(_filled(features, self.means)))


class Linear(Model):
    """Logistic regression for classes and ridge for numbers. A blank takes its training rows' mean."""

    space: Mapping[str, Any] = {"penalty": {"low": 1e-3, "high": 1e4, "log": True}}
    defaults: Mapping[str, Any] = {"penalty": 1.0}

    def fit(self, params: Params, training: Training) -> Fitted:
        """On bare arrays: a pipeline's checks of a DataFrame take several times as long as these fits."""
        from sklearn import config_context
        from sklearn.preprocessing import StandardScaler

        rows, model = training.rows, penalised(training.classes, params["penalty"])
        target = rows.target.astype(np.int64) if rows.classes else rows.target
        table, means = np.asfortranarray(rows.features), np.zeros(len(rows.names))
        known = ~np.isnan(table)
        np.divide(np.where(known, table, 0).sum(axis=0), known.sum(axis=0), means, where=known.any(axis=0))
        with one_thread():
            scaler = StandardScaler(copy=False)
            table = scaler.fit_transform(_filled(table, means), sample_weight=rows.weights)
            with config_context(assume_finite=True):
                model.fit(table, target, rows.weights)
        return FittedLinear(means, scaler, FittedEstimator(model, (), rows.classes, np.unique(target)))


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
        slopes = self.coefficient / self.scale
        return np.asarray(np.einsum("ij,j->i", features, slopes) + (self.intercept - self.mean @ slopes))

    def describe(self) -> dict[str, Any]:
        parts = {part: getattr(self, part).tolist() for part in ("mean", "scale", "coefficient")}
        terms = {name: {part: each[at] for part, each in parts.items()} for at, name in enumerate(self.names)}
        return {"intercept": self.intercept, "terms": terms}


class PlainLinear(Model):
    """Fits a `Line` to weighted rows with no blanks. All penalties share one standardisation.

    With the parameter `without`, the feature at that place gets a coefficient of 0.
    """

    def fit(self, params: Params, training: Training) -> Line:
        penalty, without = params["penalty"], params.get("without")
        whole = training.shared(("line", penalty), lambda: _line(training, penalty))
        return whole if without is None else _line(training, penalty, whole, without)


def _standardised(rows: Examples) -> tuple[Floats, Floats, Examples]:
    """The weighted means and standard deviations, and the rows in those units."""
    assert rows.weights is not None
    table, shares = rows.features.astype(np.float64), rows.weights / len(rows)
    mean = shares @ table
    table -= mean
    scale = np.sqrt(np.einsum("i,ij,ij->j", shares, table, table))
    scale[scale <= 1e-9 * np.abs(mean)] = 1.0  # a constant
    table /= scale
    return mean, scale, replace(rows, features=table)


def _line(training: Training, penalty: float, start: Line | None = None, without: int | None = None) -> Line:
    """A fit near `start` takes fewer steps."""
    from sklearn import config_context

    model, kept = penalised(training.classes, penalty), np.arange(len(training.names)) != without
    if start and training.classes:
        model.set_params(warm_start=True)
        model.coef_, model.intercept_ = start.coefficient[np.newaxis, kept], np.array([start.intercept])
    with one_thread(), config_context(assume_finite=True):
        mean, scale, rows = training.shared("standardised", lambda: _standardised(training.rows))
        table = rows.features if without is None else rows.features.compress(kept, axis=1)
        model.fit(table, rows.target, rows.weights)
    coefficient = np.zeros(len(kept))
    coefficient[kept] = model.coef_.ravel()
    return Line(rows.names, mean, scale, coefficient, float(np.ravel(model.intercept_)[0]))
