"""Penalised linear models on standardised features."""

from collections.abc import Mapping
from typing import Any

from truetune.core.space import Params
from truetune.learn.estimators import Estimator
from truetune.learn.model import Fitted, Model, Training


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


class Linear(Model):
    """Logistic regression for classes and ridge for numbers. A blank takes its training rows' mean."""

    space: Mapping[str, Any] = {"penalty": {"low": 1e-3, "high": 1e4, "log": True}}
    defaults: Mapping[str, Any] = {"penalty": 1.0}

    def fit(self, params: Params, training: Training) -> Fitted:
        from sklearn.impute import SimpleImputer
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        last = penalised(training.classes, params["penalty"])
        pipeline = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), last)
        return Estimator(pipeline).fit({}, training)
