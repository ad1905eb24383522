"""LightGBM, with each fold binned once from its own training rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.core.errors import InputError, unknown
from truetune.core.space import Params
from truetune.learn.dataset import Examples
from truetune.learn.model import Fitted, Model, Training

# Trials run side by side on one thread each, which is faster than sharing one fit, and repeatable.
_FIXED = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbosity": -1}
_BINNING = (
    *("max_bin", "max_bin_by_feature", "min_data_in_bin", "bin_construct_sample_cnt", "data_random_seed"),
    *("use_missing", "zero_as_missing", "enable_bundle", "linear_tree", "categorical_feature"),
)
_ESTIMATORS = (
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRegressor",
    "truetune.learn.forecaster.LGBMForecaster",
)
_LEAF_BYTES = 150


@cache
def _main_names() -> dict[str, str]:
    """LightGBM's own name for every spelling of its parameters."""
    from lightgbm.basic import _ConfigAliases

    return {alias: main for main, names in _ConfigAliases._get_all_param_aliases().items() for alias in names}


def native_params(estimator: Any) -> Params | None:
    """The parameters of LightGBM's scikit-learn estimator, if `LightGBM` can fit it in its place."""
    if f"{type(estimator).__module__}.{type(estimator).__name__}" not in _ESTIMATORS:
        return None
    params = {name: value for name, value in estimator.get_params().items() if value is not None}
    params.pop("importance_type", None)
    plain = all(isinstance(value, int | float | str | list | tuple) for value in params.values())
    return params if plain and "class_weight" not in params else None


@dataclass(frozen=True)
class _Binned:
    train: Any
    valid: Any
    nbytes: int


@dataclass(frozen=True)
class Boosted(Fitted):
    booster: Any
    classes: int
    losses: tuple[float, ...]  # on the validation rows after each round, with early stopping
    nbytes: int = 0

    @property
    def native(self) -> Any:
        return self.booster

    def rounds(self, size: int | None = None) -> int:
        """How many rounds predict: the best of the first `size` with early stopping, or else all of those."""
        if self.losses:
            return int(np.argmin(self.losses[:size])) + 1
        return size or int(self.booster.current_iteration())

    def predict(self, features: NDArray[Any], size: int | None = None) -> Floats:
        given: Floats = self.booster.predict(features, num_iteration=self.rounds(size), num_threads=1)
        return np.column_stack([1 - given, given]) if self.classes == 2 else given


class LightGBM(Model):
    """Takes any LightGBM parameter under any of its names. Early stopping needs a fold with `valid` rows."""

    nested: str | None = "n_estimators"
    space: Mapping[str, Any] = {
        "n_estimators": {"low": 20, "high": 300, "step": 20},
        "learning_rate": {"low": 0.01, "high": 0.2, "log": True},
        "num_leaves": {"low": 2, "high": 32, "log": True},
        "min_child_samples": {"low": 10, "high": 300, "log": True},
        "subsample": {"low": 0.5, "high": 1.0, "step": 0.1},
        "colsample_bytree": {"low": 0.5, "high": 1.0, "step": 0.1},
        "reg_lambda": {"low": 0.01, "high": 100.0, "log": True},
    }
    defaults: Mapping[str, Any] = {
        "n_estimators": 100,
        "learning_rate": 0.05,
        "num_leaves": 8,
        "min_child_samples": 50,
        "subsample": 1.0,
        "colsample_bytree": 1.0,
        "reg_lambda": 1.0,
    }

    def check(self, names: Mapping[str, Any]) -> None:
        for name in names.keys() - self.defaults.keys():
            if name not in _main_names():
                raise InputError(f"space: {unknown('parameter', name, _main_names())}")
            if _main_names()[name] == "num_iterations":
                raise InputError(f"space: write n_estimators for {name}")

    def fit(self, params: Params, training: Training) -> Boosted:
        import lightgbm

        settings = _settings(params, training)
        rounds, patience = settings.pop("num_iterations", 100), settings.pop("early_stopping_round", 0)
        binning = {name: settings.pop(name) for name in _BINNING if name in settings}
        binned = training.shared(("bins", repr(binning)), lambda: _bin(training, binning))
        booster = lightgbm.Booster(settings, binned.train)
        if stops_early := patience > 0 and binned.valid is not None:
            booster.add_valid(binned.valid, "valid")
        losses: list[float] = []
        best = 0
        for done in range(rounds):
            booster.update()
            if stops_early:
                _, _, value, higher_is_better = booster.eval_valid()[0][:4]
                losses.append(-value if higher_is_better else value)
                best = done if losses[done] < losses[best] else best
                if done - best >= patience:
                    break
        # The fit is kept, so it must let go of its gradients and histograms; only a reload does.
        booster = lightgbm.Booster(model_str=booster.model_to_string(best + 1 if losses else None))
        nbytes = booster.num_trees() * settings.get("num_leaves", 31) * _LEAF_BYTES
        return Boosted(booster, training.classes, tuple(losses), nbytes)


def _settings(params: Params, training: Training) -> Params:
    classes = training.classes
    settings: Params = {"objective": "regression" if not classes else "binary", "seed": training.seed}
    if classes > 2:
        settings |= {"objective": "multiclass", "num_class": classes}
    settings |= {_main_names().get(name, name): value for name, value in params.items()}
    if settings.get("bagging_fraction", 1) < 1 and not settings.get("bagging_freq"):
        settings["bagging_freq"] = 1  # at its default of 0, LightGBM ignores the fraction
    return settings | _FIXED


def _bin(training: Training, binning: Params) -> _Binned:
    import lightgbm

    # With the filter on, the bins would hold only for one minimum leaf size.
    options = {**binning, **_FIXED, "feature_pre_filter": False}
    categories = options.pop("categorical_feature", "auto")

    def binned(rows: Examples, reference: Any = None) -> Any:
        return lightgbm.Dataset(
            rows.features,
            rows.target,
            reference,
            rows.weights,
            categorical_feature=categories,
            params=options,
        ).construct()

    train = binned(training.rows)
    valid = None if training.valid is None else binned(training.valid, train)
    return _Binned(train, valid, training.rows.features.nbytes // 2)
