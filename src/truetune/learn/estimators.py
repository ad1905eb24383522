"""Any scikit-learn-style classifier or regressor as a model."""

import copy
import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.core.calling import Signature, name_of
from truetune.core.errors import InputError, StrategyError, unknown
from truetune.core.space import Params
from truetune.learn.boosting import LightGBM, native_params
from truetune.learn.model import Fitted, Model, Training
from truetune.learn.threads import one_thread


@dataclass(frozen=True)
class FittedEstimator(Fitted):
    estimator: Any
    names: tuple[str, ...]  # none if it was fitted on a bare array
    classes: int
    seen: NDArray[Any]  # the classes among the training rows

    @property
    def native(self) -> Any:
        return self.estimator

    @one_thread()
    def predict(self, features: NDArray[Any], size: int | None = None) -> Floats:
        table = pd.DataFrame(features, columns=self.names) if self.names else features
        if not self.classes:
            return np.array(self.estimator.predict(table), dtype=np.float64).ravel()
        if not hasattr(self.estimator, "predict_proba"):
            raise StrategyError(
                f"{name_of(self.estimator)} has no predict_proba; use a classifier that gives probabilities"
            )
        given = np.array(self.estimator.predict_proba(table), dtype=np.float64)
        if self.classes == 2 and given.size == len(table):  # the chance of the second class alone
            return np.column_stack([1 - given, given])
        if given.shape != (len(table), len(self.seen)):
            return given
        chances = np.zeros((len(table), self.classes))
        chances[:, self.seen] = given
        return chances


@dataclass(frozen=True)
class _Votes(Fitted):
    """A classifier that gives no probabilities, taken to be sure of its class."""

    fitted: FittedEstimator

    @property
    def native(self) -> Any:
        return self.fitted.estimator

    def predict(self, features: Any, size: int | None = None) -> Floats:
        chosen = replace(self.fitted, classes=0).predict(features).round().clip(0, self.fitted.classes - 1)
        return np.asarray(np.eye(self.fitted.classes)[chosen.astype(np.int64)])


class Estimator(Model):
    """An estimator to copy for each fit, or a class or function that builds one from the parameters.

    It gets a DataFrame of features, and sample weights if its `fit` takes them. With `votes`, a classifier
    needs no probabilities.
    """

    def __init__(self, source: Any, votes: bool = False) -> None:
        self.source, self.votes = source, votes
        self._is_instance = hasattr(source, "fit") and not inspect.isclass(source)

    def check(self, names: Mapping[str, Any]) -> None:
        if not self._is_instance:
            Signature.of(self.source, 0, names).check(names)
            return
        known = self.source.get_params() if hasattr(self.source, "get_params") else {}
        if native_params(self.source) is None and (wrong := names.keys() - known.keys()):
            raise InputError(f"space: {unknown('parameter', min(wrong), known)}")

    def defaults_of(self, names: Collection[str]) -> Params:
        if self._is_instance:
            known = self.source.get_params() if hasattr(self.source, "get_params") else {}
        else:
            known = Signature.of(self.source, 0, names).defaults
        return {name: known[name] for name in names if name in known}

    def construct(self, params: Params) -> Any:
        if self._is_instance:
            return copy.deepcopy(self.source).set_params(**params) if params else self.source
        signature = Signature.of(self.source, 0, params)
        return signature.call(self.source, {**signature.defaults, **params})

    def fit(self, params: Params, training: Training) -> Fitted:
        estimator = copy.deepcopy(self.construct(params))  # a function may hand every caller the same one
        if not hasattr(estimator, "fit"):
            raise StrategyError(
                f"{name_of(self.source)} must return a model with a fit method, not {type(estimator).__name__}"
            )
        if (native := native_params(estimator)) is not None:
            return LightGBM().fit(native, training)
        if hasattr(estimator, "get_params"):
            unset = [name for name, value in estimator.get_params().items() if value is None]
            estimator.set_params(**{name: training.seed for name in unset if name.endswith("random_state")})
        rows = training.rows
        target = rows.target.astype(np.int64) if rows.classes else rows.target
        weights = {} if rows.weights is None else _weights_for(estimator, rows.weights)
        with one_thread():
            estimator.fit(pd.DataFrame(rows.features, columns=rows.names), pd.Series(target), **weights)
        fitted = FittedEstimator(estimator, rows.names, rows.classes, np.unique(target))
        must_vote = self.votes and rows.classes and not hasattr(estimator, "predict_proba")
        return _Votes(fitted) if must_vote else fitted


def _weights_for(estimator: Any, weights: Floats) -> dict[str, Floats]:
    """`sample_weight` for an estimator that takes it, or for each such step of a pipeline."""
    steps = {f"{name}__": step for name, step in getattr(estimator, "steps", ())} or {"": estimator}
    return {
        f"{prefix}sample_weight": weights
        for prefix, step in steps.items()
        if hasattr(step, "fit") and "sample_weight" in inspect.signature(step.fit).parameters
    }
