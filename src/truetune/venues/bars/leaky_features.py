"""Supplied columns: which ones a strategy reads, and which know the future, as no cut of the data can show."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.errors import InputError
from truetune.core.ledger import Decisions
from truetune.core.protocols import LeakyFeature
from truetune.venues.bars.data import BarData
from truetune.venues.bars.foresight import Foresight
from truetune.venues.bars.null_model import MirroredBars

D = TypeVar("D", bound=BarData)

_ROWS, _SYMBOLS = 20_000, 5  # a leak shows in any sample of this size
_MOST_LABELS = 20


def column_names(data: BarData) -> list[str]:
    return [*dict.fromkeys(name for history in data.histories for name in history.extras)]


def columns_read(data: D, decide: Callable[[D], Decisions], names: Sequence[str], exactly: bool) -> list[str]:
    """Those of `names` on which the decisions depend. Unless `exactly`, all of them if any does."""
    if not names:
        return []
    real = decide(data).value

    def among(some: Sequence[str]) -> list[str]:
        try:
            if np.array_equal(decide(scrambled(data, *some)).value, real, equal_nan=True):
                return []
        except InputError:
            pass  # it needed them in their order
        half = len(some) // 2
        return (among(some[:half]) + among(some[half:]) if half and exactly else []) or list(some)

    return among(names)


def leaky_columns(data: D, decide: Callable[[D], Decisions]) -> list[LeakyFeature]:
    """The telling columns, each with whether the decisions depend on it."""
    return [
        LeakyFeature(name, evidence, bool(columns_read(data, decide, [name], exactly=True)))
        for name, evidence in telling_columns(data)
    ]


def _longest(data: BarData) -> list[int]:
    return sorted(range(len(data.histories)), key=lambda symbol: -len(data.histories[symbol].time))


def telling_columns(data: BarData) -> Iterator[tuple[str, str]]:
    """Each extra column that gives away later returns, with the evidence."""
    tests: dict[int, Foresight] = {}
    for name in column_names(data):
        for symbol in [each for each in _longest(data) if name in data.histories[each].extras][:_SYMBOLS]:
            history = data.histories[symbol]
            if symbol not in tests:
                tests[symbol] = Foresight(history.symbol, history.levels[-_ROWS:])
            if evidence := tests[symbol].of(_as_numbers(history.extras[name][-_ROWS:])):
                yield name, evidence
                break


def _as_numbers(column: np.ndarray) -> Floats:
    if column.dtype == np.float64:
        return column
    codes, labels = pd.factorize(column, sort=True)
    return np.where((codes >= 0) & (len(labels) <= _MOST_LABELS), codes, np.nan)


def foresight_on_a_copy(data: BarData, decide: Callable[[BarData], Decisions]) -> list[LeakyFeature]:
    """Handed made-up prices and shuffled columns, a rule can know the true prices only by some other way."""
    try:
        decided = decide(MirroredBars().copy(scrambled(data, *column_names(data)), 0, 0, False)).value
    except InputError:
        return []
    for symbol in _longest(data)[:_SYMBOLS]:
        history, own = data.histories[symbol], decided[data.offsets[symbol] : data.offsets[symbol + 1]]
        if evidence := Foresight(history.symbol, history.levels[-_ROWS:]).in_signal(own[-_ROWS:]):
            return [LeakyFeature(None, evidence, True)]
    return []


def scrambled(data: D, *names: str) -> D:
    """`data` with these columns shuffled, to see whether a strategy relies on them."""
    random = np.random.default_rng(0)
    histories = [
        replace(
            each,
            extras={
                name: random.permutation(own) if name in names else own for name, own in each.extras.items()
            },
        )
        for each in data.histories
    ]
    return replace(data, histories=tuple(histories))
