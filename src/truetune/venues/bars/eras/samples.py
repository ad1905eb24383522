"""An era study's samples: a symbol and a day each, with the inputs of both models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Ints
from truetune.core.errors import InputError
from truetune.core.jit import kernel
from truetune.learn.dataset import Dataset
from truetune.venues.bars.data import BarData
from truetune.venues.bars.eras.settings import EraSettings
from truetune.venues.bars.features.feature import Feature, tables_by_symbol
from truetune.venues.bars.labels import label_ends

_SMALL: Any = np.int32  # for periods and symbols, of which there are millions
_DROPPED = ("in warm-up", "outside the universe", "as not finite")


@dataclass(frozen=True, eq=False, kw_only=True)
class Samples(Dataset):
    """In time order. `ends` are the longest label's, and each model gives a target."""

    rows: Ints  # of the data
    symbols: Ints
    dropped: dict[str, int]
    sources: tuple[str, ...]  # the feature that each column came from
    token: object = field(default_factory=object)  # stands for it in a cache without keeping it alive

    @classmethod
    def of(cls, data: BarData, features: Sequence[Feature], settings: EraSettings) -> "Samples":
        """Each symbol's features go straight to their places, so that the table is never held twice."""
        wanted = [np.flatnonzero(each.member[settings.warmup :]) + settings.warmup for each in data.histories]
        counts = np.zeros(len(data.times), np.int64)
        for periods, own in zip(data.periods, wanted, strict=True):
            counts[periods[own]] += 1
        free, total = np.cumsum(counts) - counts, int(counts.sum())
        rows, finite = np.empty(total, np.int64), np.ones(total, bool)
        table: NDArray[Any] = np.empty((total, 0), np.float32)
        sources: Mapping[str, str] = {}
        for symbol, values, sources in tables_by_symbol(data, features):
            if not table.shape[1]:
                table = np.empty((total, len(sources)), np.float32)
            first = int(data.offsets[symbol])
            _place(values, wanted[symbol], data.periods[symbol], first, free, table, rows, finite)
        if not sources:
            raise InputError("eras.features: the data lacks what they all need; name others")
        starts = np.repeat(np.arange(len(data.times), dtype=_SMALL), counts)
        if not finite.all():
            table, rows, starts = table[finite], rows[finite], starts[finite]
        warming = int(np.minimum(np.diff(data.offsets), settings.warmup).sum())
        dropped = warming, int(data.offsets[-1]) - warming - total, total - len(rows)
        return cls(
            table,
            tuple(sources),
            np.broadcast_to(np.nan, len(rows)),
            starts=starts,
            ends=label_ends(data, settings.longest).astype(_SMALL)[rows],
            rows=rows,
            symbols=np.repeat(np.arange(len(wanted), dtype=_SMALL), np.diff(data.offsets))[rows],
            dropped=dict(zip(_DROPPED, dropped, strict=True)),
            sources=tuple(sources.values()),
        )


@kernel
def _place(
    values: NDArray[np.float32],
    wanted: Ints,
    periods: Ints,
    first: int,
    free: Ints,
    table: NDArray[np.float32],
    rows: Ints,
    finite: Bools,
) -> None:
    """One symbol's `wanted` rows, each into the next `free` place of its period."""
    for row in wanted:
        place = free[periods[row]]
        free[periods[row]] += 1
        rows[place] = first + row
        for column in range(values.shape[1]):
            table[place, column] = values[row, column]
            finite[place] &= not np.isnan(values[row, column])
