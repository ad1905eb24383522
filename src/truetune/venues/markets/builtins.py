"""Forecasters that are particular to markets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.core.errors import InputError, StrategyError, unknown
from truetune.core.space import Params
from truetune.learn.model import Fitted, Model, Training
from truetune.venues.markets.odds import corrected, fit_correction, log_odds
from truetune.venues.markets.price_features import PRICE_FEATURES

_FAIR, _CHANGE = map(PRICE_FEATURES.index, ("fair_price", "price_change"))


def _biases(features: Floats) -> Floats:
    """The market's log-odds, a constant, and the last move in steps of ten cents."""
    return np.stack([log_odds(features[:, _FAIR]), np.ones(len(features)), 10 * features[:, _CHANGE]]).T


@dataclass(frozen=True)
class _Corrected(Fitted):
    weights: Floats

    def predict(self, features: NDArray[Any], size: int | None = None) -> Floats:
        inputs = _biases(features)
        chance = corrected(inputs[:, 0], inputs, self.weights)
        return np.column_stack([1 - chance, chance])


class PriceBias(Model):
    """Corrects the market's own prices for long-shot bias, and for over- or under-reaction to the last move."""

    space: Mapping[str, Any] = {"penalty": [1.0, 10.0, 100.0, 1000.0]}
    defaults: Mapping[str, Any] = {"penalty": 10.0}

    def fit(self, params: Params, training: Training) -> Fitted:
        if not params["penalty"] > 0:
            raise StrategyError(f"penalty must be above 0, not {params['penalty']}")
        inputs = _biases(training.rows.features)
        return _Corrected(fit_correction(inputs[:, 0], inputs, training.rows.target, params["penalty"]))


@dataclass(frozen=True)
class _Read(Fitted):
    position: int
    name: str = "column"  # the first release stored none

    def predict(self, features: NDArray[Any], size: int | None = None) -> Floats:
        chance = features[:, self.position]
        if (outside := np.abs(chance - 0.5) > 0.5 + 1e-9).any():
            raise StrategyError(
                f"{self.name!r} holds {chance[outside][0]:g}, a probability outside 0 to 1; for 55% write 0.55"
            )
        return np.column_stack([1 - chance, chance])


class ColumnModel(Model):
    """The forecast is a feature that already holds probabilities: the one named, or else the first."""

    learns = False
    defaults: Mapping[str, Any] = {"column": ""}

    def fit(self, params: Params, training: Training) -> Fitted:
        names = training.names
        if params["column"] and params["column"] not in names:
            raise InputError(f"space.column: {unknown('feature', params['column'], names)}")
        name = params["column"] or names[0]
        return _Read(names.index(name), name)
