"""Supplied columns that know the future, which no cut of the data can expose."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from truetune.bars.data import BarData
from truetune.bars.history import History
from truetune.core.arrays import Floats
from truetune.core.ledger import Decisions
from truetune.core.waist import Giveaway

D = TypeVar("D", bound=BarData)

_HORIZONS = (1, 2, 3, 5, 10, 21, 63)
_TOO_GOOD = 0.5  # rank correlation with a later return; honest signals stay far below it
_SURE = 5.0  # standard errors
_ROWS, _SYMBOLS = 20_000, 5  # a leak this strong shows in any sample


def giveaways_of(data: D, decide: Callable[[D], Decisions]) -> list[Giveaway]:
    """The telling columns, each with whether the decisions depend on it."""
    return [
        Giveaway(
            name, evidence, not np.array_equal(decide(scrambled(data, name)).value, decide(data).value, True)
        )
        for name, evidence in telling_columns(data)
    ]


def telling_columns(data: BarData) -> Iterator[tuple[str, str]]:
    """Each extra column that gives away later returns, with the evidence."""
    histories = sorted(data.histories, key=lambda history: -len(history.time))
    for name in dict.fromkeys(name for history in histories for name in history.extras):
        having = [history for history in histories if name in history.extras][:_SYMBOLS]
        strength, horizon, symbol = max(
            _strongest(history.rows(slice(-_ROWS, None)), name) for history in having
        )
        if strength >= _TOO_GOOD:
            yield (
                name,
                f"its rank correlation with {symbol}'s return over the next {horizon} bar(s) is {strength:.2f}",
            )


def _strongest(history: History, name: str) -> tuple[float, int, str]:
    column, close = history.extras[name], history.close
    if column.dtype != np.float64:
        codes, labels = pd.factorize(column, sort=True)
        column = np.where(codes >= 0, codes, np.nan) if len(labels) <= 20 else np.full(len(close), np.nan)
    best = (0.0, 1, history.symbol)
    with np.errstate(all="ignore"):
        # A later price gives itself away against the close, or by its own changes.
        forms = [_ranks(form) for form in (column, column / close, np.diff(column, prepend=np.nan))]
        for horizon in _HORIZONS:
            for later in (close[horizon:] / close[:-horizon], close[horizon:] / close[horizon - 1 : -1]):
                ranks = _ranks(later)
                for form in forms:
                    both = np.isfinite(form[: len(ranks)] + ranks)
                    if (count := np.count_nonzero(both)) > 10:
                        strength = abs(float(np.corrcoef(form[: len(ranks)][both], ranks[both])[0, 1]))
                        if strength * (count / horizon) ** 0.5 >= _SURE:
                            best = max(best, (strength, horizon, history.symbol))
    return best


def _ranks(values: Floats) -> Floats:
    return np.asarray(pd.Series(values).rank(), dtype=np.float64)


def scrambled(data: D, name: str) -> D:
    """`data` with one column shuffled, to see whether a strategy relies on it."""
    random = np.random.default_rng(0)
    histories = [
        replace(each, extras={**each.extras, name: random.permutation(each.extras[name])})
        if name in each.extras
        else each
        for each in data.histories
    ]
    return replace(data, histories=tuple(histories))
