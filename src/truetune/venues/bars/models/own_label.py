"""A label that the user brings, as a function or a column."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Ints
from truetune.core.calling import Signature, name_of
from truetune.core.clock import format_time
from truetune.core.errors import DataError, InputError, StrategyError, some_of, unknown
from truetune.core.space import Params
from truetune.core.venue import Resolver
from truetune.io.tables import snake_case
from truetune.venues.bars.data import BarData
from truetune.venues.bars.features.feature import Feature
from truetune.venues.bars.history import History
from truetune.venues.bars.labels import Labels
from truetune.venues.bars.models.settings import LABELS
from truetune.venues.bars.rules import spec_of

_NAME = "label"  # a function's settings are tuned as label_<setting>
_WORDS = {
    **dict.fromkeys(("long", "up", "buy", "true", "yes"), 1.0),
    **dict.fromkeys(("neutral", "flat", "hold", "false", "no"), 0.0),
    **dict.fromkeys(("short", "down", "sell"), -1.0),
}
_FIRST_ROWS = 500  # that say which classes there are, since later rows may change no earlier fit


@dataclass(frozen=True)
class OwnLabel:
    source: Feature  # the function; unused for a column
    column: str | None = None
    known: str | None = None  # a column of the bars until each row's label is known, in place of the horizon
    numeric: bool = False  # the model is a regressor, whatever the values

    @classmethod
    def of(cls, given: Any, resolve: Resolver, numeric: bool) -> "OwnLabel":
        is_name = isinstance(given, str) and ":" not in given
        keys = dict(given) if isinstance(given, Mapping) else {"column" if is_name else "use": given}
        if "column" in keys:
            if strange := keys.keys() - {"column", "known"}:
                raise InputError(f"learn.label: {unknown('key', min(strange), ('column', 'known'))}")
            known = snake_case(str(keys["known"])) if "known" in keys else None
            return cls(Feature(_NAME, np.asarray), snake_case(str(keys["column"])), known, numeric)
        if not callable(function := resolve.code(keys.pop("use", None))):
            raise InputError(
                f"learn.label is one of {', '.join(LABELS)}, a function of the bars, or the name of a column; "
                "add a series to the data as a column"
            )
        signature, ranges = Signature.of(function, 1, ()), spec_of(function).space
        if "horizon" in {*keys, *ranges}:
            raise InputError("learn.label: give its horizon as learn.horizon, or a range as space.horizon")
        if "horizon" in signature.names:  # the study's is handed to it, and starts at the function's own
            keys["horizon"] = signature.defaults.get("horizon")
        try:
            signature.check({*ranges, *keys})
        except InputError as error:
            raise InputError(f"learn.label: {str(error).removeprefix('space: ')}") from None
        return cls(Feature(_NAME, function, tuple(keys.items())), numeric=numeric)

    @property
    def name(self) -> str:
        return self.column or name_of(self.source.function).strip("<>")

    @property
    def horizon(self) -> int | None:
        """The default of the function's own argument."""
        return dict(self.source.settings).get("horizon")

    @property
    def columns(self) -> list[str]:
        """Those of the data that tell the future on purpose."""
        return [name for name in (self.column, self.known) if name]

    def require_columns(self, data: BarData) -> None:
        for history, name in product(data.histories, self.columns):
            _column(history, name)

    def values(self, data: BarData, params: Params) -> Floats:
        """For each row, from the true bars even where features are shown noise."""
        if self.column:
            return np.concatenate(
                [_numbers(_column(each, self.column), self.column) for each in data.histories]
            )
        source = self.source.tuned({**params, f"{_NAME}_horizon": params["horizon"]})
        try:
            return source.values(replace(data, noisy=None) if data.noisy else data)
        except StrategyError as error:
            raise StrategyError(str(error).replace(f"the feature {_NAME!r}", "learn.label")) from error

    def waits(self, history: History, horizon: int) -> Ints:
        """The bars from each row to the close at which its label is known."""
        count = len(history.time)
        if not self.known:
            return np.full(count, horizon)
        given = _numbers(_column(history, self.known), self.known)
        waits: Ints = np.ceil(np.nan_to_num(given, nan=count).clip(-1, count)).astype(np.int64)
        if (waits < 0).any():
            raise DataError(
                f"learn.label: {self.known} says that {history.symbol}'s label of "
                f"{format_time(history.time[np.argmax(waits < 0)])} is known before its own bar"
            )
        return waits

    def known_rows(self, data: BarData, params: Params) -> tuple[Ints, Ints]:
        """The row at whose close each label is known, and the last row of its symbol."""
        waits = np.concatenate([self.waits(each, params["horizon"]) for each in data.histories])
        return np.arange(len(waits)) + waits, np.repeat(data.offsets[1:] - 1, np.diff(data.offsets))

    def in_place_of(self, returns: Labels, data: BarData, params: Params) -> Labels:
        """The `returns` still grade its calls and teach a meta-model, so a row is known only once both are."""
        known, last = self.known_rows(data, params)
        value = np.where((known <= last) & ~np.isnan(returns.value), self.values(data, params), np.nan)
        return Labels(value, returns.returns, np.maximum(returns.end, np.minimum(known, last)))

    def as_target(self, values: Floats) -> tuple[Floats, int]:
        """For labels in time order: what to learn, and the number of classes. A regression has none."""
        known = values[~np.isnan(values)]
        seen = set() if self.numeric else set(np.unique(known).tolist())
        classes: tuple[float, ...]
        if not seen or not (seen <= {-1, 0, 1} or seen <= {0, 1, 2}):
            return values, 0
        if -1 in seen:
            classes = (-1.0, 0.0, 1.0) if (known[:_FIRST_ROWS] == 0).any() else (-1.0, 1.0)
        else:
            classes = (0.0, 1.0, 2.0) if 2 in seen else (0.0, 1.0)
        return np.where(np.isin(values, classes), np.searchsorted(classes, values), np.nan), len(classes)


def _column(history: History, name: str) -> np.ndarray:
    if name not in history.extras:
        raise DataError(
            f"learn.label: {history.symbol} has an {unknown('column', name, [*LABELS, *history.extras])}"
        )
    return history.extras[name]


def _numbers(column: np.ndarray, name: str) -> Floats:
    if column.dtype == np.float64:
        return np.where(np.isinf(column), np.nan, column)
    words = pd.Series(column).fillna("").astype(str).str.strip().str.lower()
    if strange := set(words) - {"", *_WORDS}:
        raise DataError(
            f"learn.label: the column {name} holds {some_of(strange)}; use numbers, or words such as up, flat and down"
        )
    return np.asarray(words.map(_WORDS), np.float64)
