"""A LightGBM classifier that can be named without loading LightGBM."""

from typing import Any, Self

from truetune.core.arrays import Floats
from truetune.core.errors import InputError


class LGBMForecaster:
    """Takes the parameters of `lightgbm.LGBMClassifier`. In a search, its folds are binned only once."""

    def __init__(self, **params: Any) -> None:
        self.params = params
        self._fitted: Any = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self.params)

    def set_params(self, **params: Any) -> Self:
        self.params |= params
        return self

    def fit(self, X: Any, y: Any) -> Self:
        from lightgbm import LGBMClassifier

        self._fitted = LGBMClassifier(**{"verbose": -1, "subsample_freq": 1, **self.params}).fit(X, y)
        return self

    def predict_proba(self, X: Any) -> Floats:
        if self._fitted is None:
            raise InputError("this forecaster is not fitted; call fit first")
        chances: Floats = self._fitted.predict_proba(X)
        return chances
