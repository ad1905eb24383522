"""Random forests. The first k trees of a forest are the k-tree forest, so all tree counts come from one fit."""

from collections.abc import Iterator, Mapping, Sequence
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
_NODE_BYTES = 90


@dataclass(frozen=True)
class Grown(Fitted):
    trees: Sequence[Any]  # scikit-learn's
    left_out: Bools  # a row a tree: the training rows that it did not draw
    classes: int
    nbytes: int = 0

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

    def fit(self, params: Params, training: Training) -> Grown:
        """The very trees of scikit-learn's forest, whose own loop spends half its time on checks under the GIL."""
        from sklearn import config_context
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        rows, count, shape = training.rows, params["n_estimators"], _shape(params, training.rows)
        table, drawn = rows.features.astype(np.float32), max(round(params["max_samples"] * len(rows)), 1)
        target = rows.target.astype(np.int64) if rows.classes else rows.target
        chances = None if rows.weights is None else rows.weights / rows.weights.sum()
        has_blanks, random = not np.isfinite(table).all(), np.random.RandomState(training.seed)
        trees, left_out = [], np.empty((count, len(rows)), dtype=bool)
        for number, seed in enumerate(random.randint(np.iinfo(np.int32).max, size=(count,))):
            random.seed(seed)
            bag = np.bincount(random.choice(len(rows), drawn, p=chances), minlength=len(rows))
            random.seed(seed)
            tree = (DecisionTreeClassifier if rows.classes else DecisionTreeRegressor)(
                **shape, random_state=random
            )
            with config_context(skip_parameter_validation=number > 0, assume_finite=not has_blanks):
                trees.append(tree.fit(table, target, bag, check_input=has_blanks))
            left_out[number] = bag == 0
        nodes = sum(tree.tree_.node_count for tree in trees)
        return Grown(trees, left_out, rows.classes, _NODE_BYTES * nodes + left_out.nbytes)


def _shape(params: Params, rows: Examples) -> Params:
    """The settings of each tree."""
    rule, most = params["split_rule"], params["max_features"]
    if rule not in _SPLIT_RULES:
        raise InputError(f"space.split_rule: {unknown('split rule', rule, _SPLIT_RULES)}")
    if not 0 < params["max_samples"] <= 1:
        raise InputError("space.max_samples is the share of the rows that a tree draws: above 0, up to 1")
    if not (isinstance(params["n_estimators"], int) and params["n_estimators"] >= 1):
        raise InputError(f"space.n_estimators counts whole trees from 1 up, not {params['n_estimators']!r}")
    return {
        "max_features": min(most, len(rows.names)) if isinstance(most, int) else most,
        "min_samples_leaf": params["min_samples_leaf"],
        "max_depth": params["max_depth"] or None,
        "splitter": "random" if rule == "random" else "best",
        "criterion": "squared_error" if not rows.classes else "entropy" if rule == "entropy" else "gini",
    }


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
