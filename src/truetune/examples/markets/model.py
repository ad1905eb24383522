"""A forecaster is anything with `fit` and `predict_proba`. Its arguments are the parameters to tune."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression


class PriceAndSignal:
    """Learns how far one signal should move the market's own odds."""

    def __init__(self, signal: str = "feature_poll") -> None:
        self.signal = signal
        self.regression = LogisticRegression()

    def inputs(self, X: pd.DataFrame) -> np.ndarray:
        price = X["fair_price"].to_numpy()
        return np.column_stack([np.log(price / (1 - price)), X[self.signal]])

    def fit(self, X: pd.DataFrame, y: Any) -> None:
        # Heavy rows weaken the penalty, whose own parameter changed its name in scikit-learn 1.10.
        self.regression.fit(self.inputs(X), y, sample_weight=np.full(len(X), 100.0))

    def predict_proba(self, X: pd.DataFrame) -> Any:
        return self.regression.predict_proba(self.inputs(X))
