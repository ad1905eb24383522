"""Penalised linear models on standardised features."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.core.space import Params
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
