"""The protocol that every model follows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.core.cache import StageCache
from truetune.core.errors import InputError, unknown
from truetune.core.space import Params
from truetune.learn.dataset import Examples, Split

T = TypeVar("T")


@dataclass(frozen=True)
class Training:
    """One split's training rows, as a model is given them. The test rows are out of its reach."""

    _split: Split
    _cache: StageCache
    seed: int = 0

    @cached_property
    def rows(self) -> Examples:
        return self._split.dataset.take(self._split.train)

    @cached_property
    def valid(self) -> Examples | None:
        return None if self._split.valid is None else self._split.dataset.take(self._split.valid)

    @property
    def classes(self) -> int:
        return self._split.dataset.classes

    @property
    def names(self) -> tuple[str, ...]:
        return self._split.dataset.names

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Work on these rows that later trials reuse, such as binning. Give the result an `nbytes`."""
        return self._cache.get((self._split.train_key, key), compute)


class Fitted(ABC):
    nbytes: int = 0  # a nested model's fit is kept, and counts against the cache

    @property
    def native(self) -> Any:
        """The library's own object, where one is behind it."""
        return self

    @abstractmethod
    def predict(self, features: NDArray[Any], size: int | None = None) -> Floats:
        """A number a row, or a probability a row and class. `size` keeps a nested model's first members."""


class Model(ABC):
    """A family of models. It pickles, and threads may fit it together, each on one core."""

    space: Mapping[str, Any] = {}  # ranges to search, as a study spells them
    defaults: Mapping[str, Any] = {}
    learns: bool = True  # False where it is ready to forecast with no training rows
    nested: str | None = None  # the parameter k for which a larger fit's first k members are the k-model

    def check(self, names: Mapping[str, Any]) -> None:
        """Refuse a parameter that the model does not have."""
        if wrong := names.keys() - {*self.defaults, *self.space}:
            raise InputError(f"space: {unknown('parameter', min(wrong), self.defaults)}")

    def defaults_of(self, names: Collection[str]) -> Params:
        """The untuned values, for a search over `names`."""
        return dict(self.defaults)

    @abstractmethod
    def fit(self, params: Params, training: Training) -> Fitted: ...
