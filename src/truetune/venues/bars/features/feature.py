"""A named feature, its values on the rows of the data, and the check that it does not look ahead."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats
from truetune.core.cache import StageCache
from truetune.core.calling import Signature, explain
from truetune.core.clock import format_time
from truetune.core.errors import StrategyError, some_of
from truetune.core.jit import kernel
from truetune.core.protocols import LeakyFeature
from truetune.core.space import Params
from truetune.venues.bars.data import BarData
from truetune.venues.bars.ledgers import place_of
from truetune.venues.bars.resampling import bar_length_of, resample
from truetune.venues.bars.rules import USER_CODE, as_targets, spec_of, strategy, write_universe_targets
from truetune.venues.bars.views import Bars

F = TypeVar("F", bound=Callable[..., Any])

_CUTS = (0.35, 0.6, 0.8, 0.95)  # shares of the periods


def feature(*, universe: bool = False, **space: Any) -> Callable[[F], F]:
    """Give `function(bars, **settings)`, which returns a number for each bar, ranges to tune its settings over.

    It may return several series, as a DataFrame, a mapping or a tuple. With `universe`, it sees all symbols at
    once and returns a column for each. A function that needs neither is a feature without this decorator.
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

    @property
    def is_built_in(self) -> bool:
        return str(getattr(self.function, "__module__", "")).startswith(f"{__package__}.")

    def _named(self, parts: Mapping[str, Floats]) -> dict[str, Floats]:
        return {f"{self.name}_{part}" if part else self.name: values for part, values in parts.items()}

    def columns(self, data: BarData) -> dict[str, Floats]:
        """Under each of its names, a number for each row of `data`, or NaN; computed once."""
        key = "feature", self.function, repr(self.settings), self.slower
        return self._named(data.cache.get(key, self._parts, data))

    def of_one_symbol(self, data: BarData, bars: Bars, rows: slice) -> dict[str, Floats]:
        """Its `columns` for these rows, perhaps with infinite values. A built-in one leaves nothing in the cache."""
        if not self.is_built_in or spec_of(self.function).universe:
            return {name: values[rows] for name, values in self.columns(data).items()}
        with explaining(f"the feature {self.name!r}"):
            return self._named(self._on(bars))

    def values(self, data: BarData) -> Floats:
        """Its one column."""
        if len(columns := self.columns(data)) > 1:
            raise StrategyError(
                f"{self.name!r} gives several columns ({some_of(columns)}) where one is needed"
            )
        return next(iter(columns.values()))

    def _parts(self, data: BarData) -> dict[str, Floats]:
        out: dict[str, Floats] = {}
        with explaining(f"the feature {self.name!r}"):
            if spec_of(self.function).universe:
                for part, table in _tables_in(self._call(data.universe)).items():
                    write_universe_targets(table, data, out.setdefault(part, np.empty(data.offsets[-1])))
            else:
                for bars, rows in data.listed:
                    own = self._on(bars)
                    out = out or {part: np.empty(data.offsets[-1]) for part in own}
                    if own.keys() != out.keys():
                        raise StrategyError(
                            f"its columns for {bars.symbol} are {[*own]}, not {[*out]} as before"
                        )
                    for part, values in own.items():
                        out[part][rows] = values
        for values in out.values():
            values[np.isinf(values)] = np.nan
        return out or {"": np.empty(0)}

    def _call(self, view: Any) -> Any:
        return self.function(view, **dict(self.settings))

    def _on(self, bars: Bars) -> dict[str, NDArray[Any]]:
        if not self.slower:
            return {part: as_targets(each, bars) for part, each in _series_in(self._call(bars)).items()}
        history, complete = resample(bars.history, self.slower)
        longer = replace(self, slower=None)._on(Bars(history, bar_length_of(self.slower), StageCache()))
        return {part: np.append(np.nan, values)[complete] for part, values in longer.items()}


@contextmanager
def explaining(what: str) -> Iterator[None]:
    """Around a user's function that gives a value for each bar."""
    try:
        with USER_CODE, np.errstate(divide="ignore", invalid="ignore"):
            yield
    except Exception as error:
        told = explain(error).replace("the strategy", "it").replace("target position", "value")
        raise StrategyError(f"{what} failed: {told}") from error


def _series_in(result: Any) -> dict[str, Any]:
    """What a feature returned for one symbol, by the suffix of each column's name."""
    if isinstance(result, np.ndarray) and result.ndim == 2:
        result = tuple(result.T)
    if not isinstance(result, pd.DataFrame | Mapping | tuple):
        return {"": result}
    if isinstance(result, tuple):
        pairs = [*zip(getattr(result, "_fields", range(len(result))), result, strict=True)]
    else:
        pairs = [*result.items()]
    parts = {re.sub(r"\W+", "_", str(name)): values for name, values in pairs}
    if not parts or len(parts) < len(pairs):
        raise StrategyError(f"it must return columns with different names, not {[name for name, _ in pairs]}")
    return parts


def _tables_in(result: Any) -> dict[str, Any]:
    """The same for all symbols at once, where a DataFrame, or a mapping of series, is one column."""
    several = isinstance(result, Mapping) and result and all(np.ndim(each) == 2 for each in result.values())
    return _series_in(result) if several or isinstance(result, tuple) else {"": result}


def _joined(parts: Iterable[dict[str, Floats]]) -> dict[str, Floats]:
    columns: dict[str, Floats] = {}
    for own in parts:
        if twice := own.keys() & columns.keys():
            raise StrategyError(
                f'two features give a column {min(twice)!r}; name one {{ use = ..., name = "other" }}'
            )
        columns |= own
    return columns


def feature_names(data: BarData, features: Sequence[Feature]) -> tuple[str, ...]:
    """Of the columns of `feature_table`."""
    return tuple(_joined(each.columns(data) for each in features))


def feature_table(data: BarData, features: Sequence[Feature]) -> NDArray[np.float32]:
    """A row for each row of `data`, and each feature's columns."""
    return _table(_joined(each.columns(data) for each in features), int(data.offsets[-1]))


def tables_by_symbol(
    data: BarData, features: Sequence[Feature]
) -> Iterator[tuple[int, NDArray[np.float32], dict[str, str]]]:
    """The same a symbol at a time, for a universe whose indicators are too many to keep.

    Each table comes after its symbol's number, and before the feature of each of its columns.
    """
    for symbol, history in enumerate(data.noisy or data.histories):
        if len(history.time):
            bars = Bars(history, data.bar_length, StageCache())
            rows = slice(*data.offsets[symbol : symbol + 2])
            parts = {each.name: each.of_one_symbol(data, bars, rows) for each in features}
            sources = {column: name for name, own in parts.items() for column in own}
            yield symbol, _table(_joined(parts.values()), len(bars)), sources


def _table(columns: Mapping[str, Floats], rows: int) -> NDArray[np.float32]:
    table = np.empty((rows, len(columns)), dtype=np.float32)
    for column, values in enumerate(columns.values()):
        _write_column(np.asarray(values, np.float64), table, column)
    return table


@kernel
def _write_column(values: Floats, table: NDArray[np.float32], column: int) -> None:
    for row, value in enumerate(values):
        table[row, column] = min(max(value, -1e30), 1e30) if np.isfinite(value) else np.nan


def same_values(one: Floats, other: Floats) -> Bools:
    return np.isclose(one, other, 1e-7, 1e-12, equal_nan=True)


def peeking_features(data: BarData, features: Sequence[Feature]) -> Iterator[LeakyFeature]:
    """Each feature whose earlier values change when later data is cut off."""
    times, honest = np.concatenate([history.time for history in data.histories]), list(features)
    for share in _CUTS:
        cut = int(data.times[int(len(data.times) * share)])
        early, rows = data.before(cut), np.flatnonzero(times < cut)
        for each in list(honest):
            try:
                columns = each.columns(early)
            except StrategyError:
                continue  # too few bars for it; the check of the decisions still stands
            for name, values in each.columns(data).items():
                if name in columns and not (same := same_values(columns[name], values[rows])).all():
                    honest.remove(each)
                    place = place_of(data, int(rows[np.argmin(same)]))
                    evidence = f"its value for {place} changes when the data stops before {format_time(cut)}"
                    yield LeakyFeature(name, evidence, used=True)
                    break
