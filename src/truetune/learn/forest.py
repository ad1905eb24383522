"""Random forests. The first k trees of a forest are the k-tree forest, so all tree counts come from one fit."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats
from truetune.core.errors import InputError, unknown
from truetune.core.space import Params
from truetune.learn.dataset import Examples, Split
from truetune.learn.forecasts import Forecaster
from truetune.learn.model import Fitted, Model, Training
from truetune.learn.scorecard import error

_SPLIT_RULES = ("gini", "entropy", "random")
# scikit-learn's other parameters. The last four change no tree, and are taken so that its settings can be pasted.
_OF_EACH_TREE = (
    *("criterion", "min_samples_split", "min_weight_fraction_leaf", "max_leaf_nodes"),
    *("min_impurity_decrease", "ccp_alpha", "monotonic_cst"),
)
_OF_THE_FOREST = ("bootstrap", "class_weight", "random_state", "n_jobs", "oob_score", "verbose", "warm_start")
_BY_BAG = "balanced_subsample"
_NODE_BYTES = 90


@dataclass(frozen=True)
class Grown(Fitted):
    trees: Sequence[Any]  # scikit-learn's
    left_out: Bools  # a row a tree: the training rows that it did not draw
    classes: int
    nbytes: int = 0

    @property
    def native(self) -> Any:
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        first = self.trees[0]
        shape = {
            name: value
            for name, value in first.get_params().items()
            if name not in ("splitter", "random_state")
        }
        forest = (RandomForestClassifier if self.classes else RandomForestRegressor)(len(self.trees), **shape)
        learnt = ("n_features_in_", "n_outputs_", *(("classes_", "n_classes_") if self.classes else ()))
        vars(forest).update({name: getattr(first, name) for name in learnt}, estimators_=list(self.trees))
        return forest

    def predict(self, features: NDArray[Any], size: int | None = None) -> Floats:
        return next(self.staged(features, [size or len(self.trees)]))

    def staged(self, features: NDArray[Any], sizes: Sequence[int], bagged: bool = False) -> Iterator[Floats]:
        """The predictions of the first `size` trees, for each of the rising `sizes`.

        With `bagged`, `features` are the training rows, and a tree has no say on those that it drew.
        """
        table, wanted = np.ascontiguousarray(features, dtype=np.float32), set(sizes)
        seen = self.trees[0].classes_.astype(np.int64) if self.classes else [0]
        total, voters = np.zeros((len(table), len(seen))), np.zeros((len(table), 1))
        for number, tree in enumerate(self.trees[: sizes[-1]]):
            counts = self.left_out[number, :, np.newaxis] if bagged else 1.0
            total += tree.tree_.predict(table).reshape(total.shape) * counts
            voters += counts
            if number + 1 in wanted:
                mean = np.zeros((len(table), self.classes or 1))
                mean[:, seen] = total / np.where(voters > 0, voters, np.nan)
                yield mean if self.classes else mean[:, 0]

    def out_of_bag_errors(self, rows: Examples, sizes: Sequence[int]) -> list[float]:
        errors = []
        for mean in self.staged(rows.features, sizes, bagged=True):
            predicted = (
                np.where(np.isnan(mean.sum(axis=1)), np.nan, mean.argmax(axis=1)) if self.classes else mean
            )
            errors.append(error(predicted, rows.target, self.classes))
        return errors


class Forest(Model):
    """scikit-learn's random forest; `split_rule = "random"` gives its extremely randomised trees."""

    nested: str | None = "n_estimators"
    # The tree count comes first, so that a grid starts with the trials that need a fit each, side by side.
    space: Mapping[str, Any] = {
        "n_estimators": {"low": 20, "high": 300, "step": 20},
        "max_features": {"low": 1, "high": 6},
        "min_samples_leaf": {"low": 2, "high": 300, "log": True},
        "max_depth": {"low": 2, "high": 16},
        "max_samples": {"low": 0.1, "high": 1.0, "step": 0.1},
        "split_rule": list(_SPLIT_RULES),
    }
    defaults: Mapping[str, Any] = {
        "n_estimators": 100,
        "max_features": 3,
        "min_samples_leaf": 20,
        "max_depth": 8,
        "max_samples": 0.5,
        "split_rule": "gini",
    }

    def check(self, names: Mapping[str, Any]) -> None:
        known = [*self.defaults, *_OF_EACH_TREE, *_OF_THE_FOREST]
        if wrong := names.keys() - set(known):
            raise InputError(f"space: {unknown('parameter', min(wrong), known)}")

    def defaults_of(self, names: Collection[str]) -> Params:
        """Those that it does not search by default have scikit-learn's. The `criterion` follows `split_rule`."""
        from sklearn.ensemble import RandomForestClassifier

        theirs = RandomForestClassifier().get_params() | {"criterion": None}
        return {name: theirs[name] for name in names if name in theirs} | dict(self.defaults)

    def fit(self, params: Params, training: Training) -> Grown:
        """The very trees of scikit-learn's forest, whose own loop spends half its time on checks under the GIL."""
        from sklearn import config_context
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
        from sklearn.utils.class_weight import compute_sample_weight

        rows, count, shape = training.rows, params["n_estimators"], _shape(params, training.rows)
        table, drawn = rows.features.astype(np.float32), _bag_size(params["max_samples"], len(rows))
        target = rows.target.astype(np.int64) if rows.classes else rows.target
        weights, by_class, bagging = rows.weights, _class_weight(params, rows), params.get("bootstrap", True)
        if by_class is not None and by_class != _BY_BAG:
            weights = compute_sample_weight(by_class, target) * (1 if weights is None else weights)
        chances = None if weights is None else weights / weights.sum()
        has_blanks, given_seed = not np.isfinite(table).all(), params.get("random_state")
        random = np.random.RandomState(training.seed if given_seed is None else given_seed)
        trees, left_out = [], np.zeros((count, len(rows)), dtype=bool)
        for number, seed in enumerate(random.randint(np.iinfo(np.int32).max, size=(count,))):
            bag = weights
            if bagging:
                random.seed(seed)
                chosen = random.choice(len(rows), drawn, p=chances)
                bag = np.bincount(chosen, minlength=len(rows)).astype(np.float64)
                left_out[number] = bag == 0
                if by_class == _BY_BAG:
                    bag *= compute_sample_weight("balanced", target, indices=chosen)
            random.seed(seed)
            tree = (DecisionTreeClassifier if rows.classes else DecisionTreeRegressor)(
                **shape, random_state=random
            )
            with config_context(skip_parameter_validation=number > 0, assume_finite=not has_blanks):
                trees.append(tree.fit(table, target, bag, check_input=has_blanks))
        nodes = sum(tree.tree_.node_count for tree in trees)
        return Grown(trees, left_out, rows.classes, _NODE_BYTES * nodes + left_out.nbytes)


def _bag_size(samples: float | None, rows: int) -> int:
    if samples is None or (isinstance(samples, int) and samples > 1):
        return samples or rows
    if not 0 < samples <= 1:
        raise InputError(
            "space.max_samples is the share of the rows that a tree draws, up to 1; or a whole number"
        )
    return max(round(samples * rows), 1)


def _class_weight(params: Params, rows: Examples) -> Any:
    if (given := params.get("class_weight")) is None:
        return None
    if not rows.classes:
        raise InputError("space.class_weight needs a label with classes, such as direction")
    if isinstance(given, Mapping):  # a study file's keys are text
        return {int(name): weight for name, weight in given.items()}
    return "balanced" if given == _BY_BAG and not params.get("bootstrap", True) else given


def _shape(params: Params, rows: Examples) -> Params:
    """The settings of each tree."""
    rule, most = params["split_rule"], params["max_features"]
    if rule not in _SPLIT_RULES:
        raise InputError(f"space.split_rule: {unknown('split rule', rule, _SPLIT_RULES)}")
    if not (isinstance(params["n_estimators"], int) and params["n_estimators"] >= 1):
        raise InputError(f"space.n_estimators counts whole trees from 1 up, not {params['n_estimators']!r}")
    return {
        "max_features": min(most, len(rows.names)) if isinstance(most, int) else most,
        "min_samples_leaf": params["min_samples_leaf"],
        "max_depth": params["max_depth"] or None,
        "splitter": "random" if rule == "random" else "best",
        "criterion": "squared_error" if not rows.classes else "entropy" if rule == "entropy" else "gini",
    } | {name: params[name] for name in _OF_EACH_TREE if params.get(name) is not None}


class ForestForecaster(Forecaster):
    """Takes all that it needs from a forest at once: trees are too large to keep for a whole search."""

    def __init__(self) -> None:
        super().__init__(Forest())

    def figures(self, params: Params, split: Split) -> dict[str, float]:
        return {"oob_error": self._at_its_size(params, split)[1]}

    def predict(self, params: Params, split: Split) -> Floats:
        return self._at_its_size(params, split)[0]

    def _at_its_size(self, params: Params, split: Split) -> tuple[Floats, float]:
        size = params["n_estimators"]
        sizes = self.sizes if self.largest and size in self.sizes else (size,)
        return self.at_sizes(params, split, sizes)[sizes.index(size)]

    def at_sizes(self, params: Params, split: Split, sizes: tuple[int, ...]) -> list[tuple[Floats, float]]:
        """The test predictions and the out-of-bag error at each tree count."""
        params = {**params, "n_estimators": sizes[-1]}

        def grow() -> list[tuple[Floats, float]]:
            grown = self.fitted(params, split, self.largest)
            assert isinstance(grown, Grown)
            errors = grown.out_of_bag_errors(split.dataset.take(split.train), sizes)
            return list(zip(grown.staged(split.dataset.features[split.test], sizes), errors, strict=True))

        return self._forecasts.get((repr(params), sizes, split.train_key, split.test_key), grow)
