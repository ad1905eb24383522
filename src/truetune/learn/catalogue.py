"""The ready-made models by name, and what else may stand for a model."""

from pkgutil import resolve_name
from typing import Any

from truetune.core.errors import InputError, unknown
from truetune.learn.estimators import Estimator
from truetune.learn.model import Model

MODELS = {
    "forest": "truetune.learn.forest:Forest",
    "lightgbm": "truetune.learn.boosting:LightGBM",
    "linear": "truetune.learn.linear:Linear",
}


def as_model(given: Any, votes: bool = False) -> Model:
    """The model for a ready-made one's name, an estimator, or a class or function that builds one."""
    if isinstance(given, str):
        if given.lower() not in MODELS:
            raise InputError(f'{unknown("model", given, MODELS)} (your own is named as "file.py:name")')
        given = resolve_name(MODELS[given.lower()])
    if isinstance(given, type) and issubclass(given, Model):
        return given()
    if isinstance(given, Model):
        return given
    if not (hasattr(given, "fit") or callable(given)):
        raise InputError(
            f"a model is a name, an estimator or a function that builds one, not {type(given).__name__}"
        )
    return Estimator(given, votes)
