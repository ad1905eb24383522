"""The winner's model as a result hands it over, and what tuning did for its error."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, is_dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from truetune.core.errors import InputError
from truetune.core.protocols import Data, ModelSignal
from truetune.core.report_items import Table
from truetune.core.space import Params
from truetune.core.venue import Venue
from truetune.learn.model import Fitted
from truetune.learn.scorecard import figure_rows
from truetune.report.contents import WINDOW_NAMES, Graded
from truetune.runs.grading import UNTUNED
from truetune.runs.setup import MarketSetup

_COMPARED = {
    "cv_error": ("Out-of-sample error", "{:.4f}"),
    "brier": ("Brier score", "{:.4f}"),
    "call_precision": ("Calls right", "{:.1%}"),
    "sharpe": ("Sharpe ratio", "{:.2f}"),
    "total_pnl": ("P&L after costs", "{:,.0f}"),
    "trades": ("Trades", "{:,.0f}"),
}


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """`result.model`: the winner, fitted when it is first used, on all the dates that its study opened.

    It needs no GO, and says nothing of whether to trade it. Judge it by `result.forecasts`, which are out of sample.
    """

    params: Params
    _signal: ModelSignal[Any, Any]
    _venue: Venue
    _data: Data

    @classmethod
    def of(
        cls, setup: MarketSetup, signal: ModelSignal[Any, Any], params: Params, last: str
    ) -> "FittedModel":
        """Copies start with empty caches, so a result that is kept does not keep a search's fits alive."""
        with suppress(TypeError):  # users' objects may hold what cannot be copied
            signal = deepcopy(signal)
        data: Any = setup.data_for(last)
        return cls(params, signal, setup.venue, replace(data) if is_dataclass(type(data)) else data)

    def __repr__(self) -> str:
        return f"FittedModel({self.params})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Results pass between processes, and plain pickling cannot carry code from a study's own files."""
        import cloudpickle

        parts = self.params, self._signal, self._venue, self._data
        return _from_bytes, (cloudpickle.dumps(parts),)

    @cached_property
    def _state(self) -> Any:
        if (state := self._signal.fitted_state(self._data, self.params)) is None:
            raise InputError("this strategy keeps no fitted model; its forecasts are in result.forecasts")
        return state

    @property
    def feature_names(self) -> list[str]:
        return list(self._signal.feature_names(self._data, self.params))

    @property
    def estimator(self) -> Any:
        """The library's own fitted object, or a list of them where the model has several parts."""
        parts = [each.native for each in _fits_in(self._state)]
        return parts[0] if len(parts) == 1 else parts

    def predict(self, data: Any = None) -> pd.DataFrame:
        """A forecast for each row of `data`, or of the study's. `in_sample` marks the dates that the study saw."""
        rows = self._data if data is None else self._venue.load(data)
        if (given := list(self._signal.feature_names(rows, self.params))) != self.feature_names:
            raise InputError(f"the model takes the features {self.feature_names}; the data gives {given}")
        made = self._signal.forecasts(rows, self.params, self._state)
        return made.assign(in_sample=made["time"] <= pd.Timestamp(self._data.times[-1]))


def _from_bytes(parts: bytes) -> FittedModel:
    import cloudpickle

    return FittedModel(*cloudpickle.loads(parts))


def _fits_in(state: Any) -> Iterator[Fitted]:
    if isinstance(state, Fitted):
        yield state
    elif isinstance(state, list | tuple | dict):
        for part in state.values() if isinstance(state, dict) else state:
            yield from _fits_in(part)


def forecasts_of(
    setup: MarketSetup, signal: ModelSignal[Any, Any], params: Params, grades: Mapping[str, Graded]
) -> pd.DataFrame | None:
    windows, tables = pd.CategoricalDtype(list(grades)), []
    for name in grades:
        if (table := signal.out_of_sample(setup.data_for(name), params, setup.windows[name])) is None:
            return None
        tables.append(table.assign(window=pd.Series(name, table.index, windows)))
    return pd.concat(tables, ignore_index=True)


def against_untuned(grades: Mapping[str, Graded]) -> list[Table]:
    """Nothing where the pick is the defaults, or has no error to compare."""
    columns = {
        f"{WINDOW_NAMES[name]}, {which}": metrics
        for name, graded in grades.items()
        if UNTUNED in graded.twin_metrics
        for which, metrics in (("tuned", graded.metrics), ("untuned", graded.twin_metrics[UNTUNED]))
    }
    if not any(each.keys() & {"cv_error", "brier"} for each in columns.values()):
        return []
    rows = figure_rows(_COMPARED, columns.values())
    caption = (
        "Tuning flatters the search dates, so trust the hold-out. A lower error need not earn more: it counts "
        "the same whatever the move it missed. Errors compare only where both have the same label."
    )
    return [Table("Tuned against untuned", ("", *columns), rows, caption, headline=True)]
