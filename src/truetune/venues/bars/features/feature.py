"""A named feature, its values on the rows of the data, and the check that it does not look ahead."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.core.calling import Signature, explain
from truetune.core.clock import format_time
from truetune.core.errors import StrategyError
from truetune.core.protocols import LeakyFeature
from truetune.core.space import Params
from truetune.venues.bars.data import BarData
from truetune.venues.bars.ledgers import place_of
from truetune.venues.bars.rules import USER_CODE, as_targets, spec_of, strategy, write_universe_targets
from truetune.venues.bars.views import Bars

F = TypeVar("F", bound=Callable[..., Any])

_CUTS = (0.35, 0.6, 0.8, 0.95)  # shares of the periods


def feature(*, universe: bool = False, **space: Any) -> Callable[[F], F]:
    """Give `function(bars, **settings)`, which returns a number for each bar, ranges to tune its settings over.

    With `universe`, it sees all symbols at once and returns a column for each. A function that needs
    neither is a feature without this decorator.
    """
    return strategy(universe=universe, **space)


@dataclass(frozen=True)
class Feature:
    name: str
    function: Callable[..., Any]
    settings: tuple[tuple[str, Any], ...] = ()
    slower: str | None = None  # the length of the longer bars that it is computed on
    optional: bool = False  # it came with a set, and is left out where the data lacks what it needs

    @cached_property
    def defaults(self) -> Params:
        """Its settings as a study's parameters: the `period` of `rsi` is `rsi_period`."""
        own = {**Signature.of(self.function, 1, ()).defaults, **dict(self.settings)}
        return {f"{self.name}_{key}": value for key, value in own.items()}

    @property
    def space(self) -> Params:
        return {f"{self.name}_{key}": spec for key, spec in spec_of(self.function).space.items()}

    def tuned(self, params: Mapping[str, Any]) -> "Feature":
        """This feature with the settings that a trial's `params` give it."""
        names = [name for name in {**self.defaults, **self.space} if name in params]
        own = dict(self.settings) | {name.removeprefix(f"{self.name}_"): params[name] for name in names}
        return replace(self, settings=tuple(own.items()))

    def values(self, data: BarData) -> Floats:
        """A number for each row of `data`, or NaN; computed once."""
        return data.cache.get(
            ("feature", self.function, repr(self.settings), self.slower), self._values, data
        )

    def _values(self, data: BarData) -> Floats:
        out = np.empty(data.offsets[-1])
        try:
            with USER_CODE, np.errstate(divide="ignore", invalid="ignore"):
                if spec_of(self.function).universe:
                    write_universe_targets(self._call(data.universe), data, out)
                else:
                    for bars, rows in data.listed:
                        out[rows] = as_targets(self._on(bars), bars)
        except Exception as error:
            told = explain(error).replace("the strategy", "it").replace("target position", "value")
            raise StrategyError(f"the feature {self.name!r} failed: {told}") from error
        out[np.isinf(out)] = np.nan
        return out

    def _call(self, view: Any) -> Any:
        return self.function(view, **dict(self.settings))

    def _on(self, bars: Bars) -> Any:
        return bars.slower(self.slower, self._call) if self.slower else self._call(bars)


def feature_table(data: BarData, features: Sequence[Feature]) -> NDArray[np.float32]:
    """A row for each row of `data` and a column for each feature."""
    table = np.empty((data.offsets[-1], len(features)), dtype=np.float32)
    for column, each in enumerate(features):
        table[:, column] = np.clip(each.values(data), -1e30, 1e30)
    return table


def peeking_features(data: BarData, features: Sequence[Feature]) -> Iterator[LeakyFeature]:
    """Each feature whose earlier values change when later data is cut off."""
    times, honest = np.concatenate([history.time for history in data.histories]), list(features)
    for share in _CUTS:
        cut = int(data.times[int(len(data.times) * share)])
        early, rows = data.before(cut), np.flatnonzero(times < cut)
        for each in list(honest):
            try:
                same = np.isclose(each.values(early), each.values(data)[rows], 1e-7, 1e-12, equal_nan=True)
            except StrategyError:
                continue  # too few bars for it; the check of the decisions still stands
            if not same.all():
                honest.remove(each)
                place = place_of(data, int(rows[np.argmin(same)]))
                evidence = f"its value for {place} changes when the data stops before {format_time(cut)}"
                yield LeakyFeature(each.name, evidence, used=True)
