"""A DataFrame as a table."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from truetune.core.errors import DataError
from truetune.io.tables.delimited import trimmed
from truetune.io.tables.numbers import decimal_mark
from truetune.io.tables.table import Column, Spelling, TextTable, name_key


def from_frame(
    frame: pd.DataFrame, source: str, spelling: Spelling, known: Collection[str] = ()
) -> TextTable:
    """The index comes first. Of stacked column names, the level with most `known` name keys names them."""
    if frame.empty:
        raise DataError(f"{source} has no rows of data")
    levels = [
        [_name(name) for name in frame.columns.get_level_values(i)] for i in range(frame.columns.nlevels)
    ]
    names = max(levels, key=lambda level: sum(name_key(name) in known for name in level))
    others = [i for i, level in enumerate(levels) if level is not names]
    columns = []
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name is not None:
        level_names = tuple(_name(frame.columns.names[i]) for i in others)  # where to_csv puts them too
        for i, name in enumerate(frame.index.names):
            columns.append(Column(_name(name), _cells(frame.index.get_level_values(i)), level_names))
    for position, (_, series) in enumerate(frame.items()):
        labels = tuple(levels[i][position] for i in others)
        columns.append(Column(names[position], _cells(series), labels))
    decimal = spelling.decimal or decimal_mark(columns, expect_points=True)
    return TextTable(source, tuple(columns), np.arange(1, len(frame) + 1), spelling, decimal, unit="row")


def _name(name: object) -> str:
    return "" if name is None else str(name).strip()


def _cells(values: "pd.Series[Any] | pd.Index[Any]") -> pa.Array:
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiubM":
        return pa.array(values.to_numpy(), from_pandas=True)
    if isinstance(values.dtype, pd.PeriodDtype):
        return pa.array(pd.PeriodIndex(values).to_timestamp())
    # Objects go by way of text, since Arrow would put stamps of several zones, or of none, on one clock.
    if values.dtype.kind in "Omc":
        values = pd.Series(values).astype("str")
    cells = pa.array(values, from_pandas=True)
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    return trimmed(cells.cast(pa.string())) if pa.types.is_large_string(cells.type) else cells
