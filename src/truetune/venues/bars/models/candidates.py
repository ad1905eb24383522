"""The models of a study, each with its policy: one, or those in a race."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.calling import Signature, name_of
from truetune.core.digest import digest
from truetune.core.errors import InputError, unknown
from truetune.core.space import Params
from truetune.core.venue import Resolver
from truetune.learn.catalogue import as_model
from truetune.learn.chronos import Chronos
from truetune.learn.estimators import Estimator, FittedEstimator
from truetune.learn.forecasts import Forecaster
from truetune.learn.forest import ForestForecaster
from truetune.learn.model import Fitted, Training
from truetune.learn.patchtst import PatchTST
from truetune.learn.sequences import SequenceModel
from truetune.learn.stack import Primary, Stack
from truetune.venues.bars.models.dataset import Inputs
from truetune.venues.bars.models.policies import POLICIES
from truetune.venues.bars.models.settings import MODEL_NAMES, RACE, Label, LearnSettings


@dataclass(frozen=True)
class Candidate:
    name: str
    prefix: str  # of its model's parameters in the space: none, unless it is in a race
    forecaster: Forecaster
    policy: Callable[..., Any]
    signature: Signature  # of the policy

    @property
    def inputs(self) -> Inputs:
        if isinstance(self.forecaster.model, Chronos):
            return "returns"
        return "windows" if isinstance(self.forecaster.model, SequenceModel) else "rows"

    @property
    def default_label(self) -> Label:
        source = getattr(self.forecaster.model, "source", None)
        if hasattr(source, "__sklearn_tags__"):
            from sklearn.base import RegressorMixin, is_regressor

            if issubclass(source, RegressorMixin) if inspect.isclass(source) else is_regressor(source):
                return "return"
        return "barrier" if self.name in ("lightgbm", "meta", "patchtst") else "direction"


@dataclass(frozen=True)
class _Votes(Fitted):
    """A classifier that gives no probabilities, taken to be sure of its class."""

    fitted: FittedEstimator

    def predict(self, features: Any, size: int | None = None) -> Floats:
        chosen = replace(self.fitted, classes=0).predict(features).round().clip(0, self.fitted.classes - 1)
        return np.asarray(np.eye(self.fitted.classes)[chosen.astype(np.int64)])


class _AnyEstimator(Estimator):
    def fit(self, params: Params, training: Training) -> Fitted:
        fitted = super().fit(params, training)
        if not isinstance(fitted, FittedEstimator) or hasattr(fitted.estimator, "predict_proba"):
            return fitted
        return _Votes(fitted) if fitted.classes else fitted


def candidates_of(model: Any, settings: LearnSettings, resolve: Resolver) -> dict[str, Candidate]:
    racing = isinstance(model, str) and model == RACE
    if settings.models is not None and not racing:
        raise InputError(f'learn.models lists those in a race; set strategy = "{RACE}", or remove it')
    if racing and len(settings.models or ()) < 2:
        raise InputError('a race needs two models or more, such as learn.models = ["forest", "lightgbm"]')
    candidates: dict[str, Candidate] = {}
    for given in (settings.models or ()) if racing else [model]:
        built_in = isinstance(given, str) and ":" not in given
        name = given.rpartition(":")[2].lower() if isinstance(given, str) else name_of(given).lower()
        if name in candidates:
            raise InputError(
                f"learn.models: two are called {name!r}; to compare settings, list them in [space]"
            )
        forecaster = (
            _built_in(name, settings, resolve) if built_in else _own(resolve.code(given) if racing else given)
        )
        policy = _policy(
            settings.policy or ("ensemble" if isinstance(forecaster, Stack) else "side"), resolve
        )
        prefix = f"{name}_" if racing else ""
        candidates[name] = Candidate(name, prefix, forecaster, policy, Signature.of(policy, 2, ()))
    if settings.monotone and not any(isinstance(each.forecaster, Primary) for each in candidates.values()):
        raise InputError('learn.monotone applies only to the models "lightgbm" and "meta"')
    return candidates


def _own(given: Any) -> Forecaster:
    model = as_model(given)
    return Forecaster(_AnyEstimator(model.source) if type(model) is Estimator else model)


def _built_in(name: str, settings: LearnSettings, resolve: Resolver) -> Forecaster:
    if name not in MODEL_NAMES:
        raise InputError(
            f'learn.models: {unknown("model", name, MODEL_NAMES)} (your own is named as "file.py:name")'
        )
    if name in ("lightgbm", "meta"):
        return (Stack if name == "meta" else Primary)(settings.monotone)
    if name == "forest":
        return ForestForecaster()
    if name != "chronos":
        return Forecaster(PatchTST() if name == "patchtst" else as_model(name))
    folder = Path(resolve.path(settings.checkpoint))
    if not folder.is_dir():
        return Forecaster(Chronos(settings.checkpoint))
    files = sorted([*folder.glob("*.json"), *folder.glob("*.safetensors")])
    # Handed over as code, so that other weights show in the run's fingerprint.
    [contents] = resolve.code([digest(*(file.read_bytes() for file in files))])
    return Forecaster(Chronos(str(folder), contents))


def _policy(given: Any, resolve: Resolver) -> Callable[..., Any]:
    if isinstance(given, str) and ":" not in given:
        if given.lower() not in POLICIES:
            raise InputError(
                f'learn.policy: {unknown("policy", given, POLICIES)} (your own is named as "file.py:name")'
            )
        return POLICIES[given.lower()]
    policy: Callable[..., Any] = resolve.code(given)
    if not callable(policy):
        raise InputError(f"learn.policy must be a name or a function, not {given!r}")
    return policy
