"""How right forecasts were, apart from what they earned.

Labels overlap in time and symbols move together. So every interval leaves out one block of dates at a time,
for all symbols at once (a block jackknife), and has as many degrees of freedom as there are blocks.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.errors import InputError
from truetune.core.jit import kernel
from truetune.learn.forecasts import Forecast
from truetune.learn.ranks import centred_ranks

Ranking = Callable[[NDArray[Any]], Floats]

SCORECARD = {
    "call_precision": "Calls right",
    "meta_precision": "Meta precision",
    "share_vetoed": "Vetoed",
    "base_rate": "Base rate",
}
_LABELS_A_BLOCK = 4  # so that few labels reach from one block into the next
_FEWEST_BLOCKS = 4


def error(predicted: Floats, target: Floats, classes: int) -> float:
    """The share of wrong classes, or the root mean square error, over the rows that have both."""
    misses = predicted - target
    misses = misses[~np.isnan(misses)]
    if not len(misses):
        return math.nan
    return float(np.mean(misses != 0) if classes else np.sqrt(np.mean(misses**2)))


def figure_rows(
    lines: Mapping[str, tuple[str, str]], columns: Collection[Mapping[str, float]]
) -> list[tuple[str, ...]]:
    """For a table: a row for each of `lines` that some column has. They give each figure's title and format."""
    rows = []
    for name, (title, form) in lines.items():
        values = [each.get(name, math.nan) for each in columns]
        if not all(map(math.isnan, values)):
            rows.append((title, *("-" if math.isnan(value) else form.format(value) for value in values)))
    return rows


def _share(part: Bools, whole: Bools) -> float:
    return np.count_nonzero(part & whole) / count if (count := int(np.count_nonzero(whole))) else math.nan


def precisions(forecast: Forecast, returns: Floats, threshold: float, veto: float | None) -> dict[str, float]:
    """A call is a score beyond `threshold`. It is right when the price moved its way over the label."""
    graded = ~np.isnan(forecast.score + returns)
    calls, right = graded & (np.abs(forecast.score) > threshold), forecast.score * returns > 0
    kept = forecast.meta >= (veto or 0)
    return {
        "base_rate": max(_share(returns > 0, graded), _share(returns < 0, graded)),
        "call_precision": _share(right, calls),
        "meta_precision": math.nan if veto is None else _share(right, calls & kept),
        "share_vetoed": math.nan if veto is None else _share(~kept, calls),
    }


@dataclass(frozen=True)
class Estimate:
    value: float
    without: Floats  # the value with each block left out

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.without - other.without)

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval; NaN with too few blocks."""
        from scipy.special import stdtrit

        if (blocks := len(self.without)) < _FEWEST_BLOCKS:
            return math.nan
        return float(stdtrit(blocks - 1, 0.975) * math.sqrt((blocks - 1) * self.without.var()))


@kernel
def _block_sums(x: Floats, y: Floats, edges: Ints, sums: Floats) -> None:
    for block in range(len(edges) - 1):
        sx = sy = sxy = sxx = syy = 0.0
        for row in range(edges[block], edges[block + 1]):
            sx, sy, sxy = sx + x[row], sy + y[row], sxy + x[row] * y[row]
            sxx, syy = sxx + x[row] * x[row], syy + y[row] * y[row]
        for at, value in enumerate((float(edges[block + 1] - edges[block]), sx, sy, sxy, sxx, syy)):
            sums[at, block] = value


@kernel
def _block_calls(side: NDArray[np.int8], up: Floats, edges: Ints, counts: Floats) -> None:
    for block in range(len(edges) - 1):
        longs = shorts = long_hits = short_hits = 0
        for row in range(edges[block], edges[block + 1]):
            long, short, rose = side[row] > 0, side[row] < 0, up[row] > 0
            longs, shorts = longs + long, shorts + short
            long_hits, short_hits = long_hits + (long & rose), short_hits + (short & (not rose))
        for at, value in enumerate((edges[block + 1] - edges[block], longs, shorts, long_hits, short_hits)):
            counts[at, block] = value


def _estimate(statistic: Callable[..., Any], sums: Floats) -> Estimate:
    total = sums.sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return Estimate(float(statistic(*total)), statistic(*(total[:, np.newaxis] - sums)))


class Grader:
    """Grades any score against one set of outcomes. `periods` rise, and each label lasts `horizon` of them."""

    def __init__(self, outcome: Floats, periods: Ints, horizon: int) -> None:
        known = ~np.isnan(outcome)
        self._known = slice(None) if known.all() else known
        self._outcome, periods = outcome[self._known], periods[self._known]
        self.count, self.nbytes = len(periods), 2 * outcome.nbytes
        first, span = (int(periods[0]), int(periods[-1] + 1 - periods[0])) if len(periods) else (0, 1)
        blocks = max(span // (_LABELS_A_BLOCK * horizon), 1)
        starts = first - (-np.arange(blocks + 1) * span // blocks)
        self._edges = np.unique(np.searchsorted(periods, starts.astype(periods.dtype)))

    @cached_property
    def _up(self) -> Floats:
        return (self._outcome > 0).astype(np.float64)

    @cached_property
    def _ranks(self) -> Floats:
        return centred_ranks(self._outcome)

    def _sums(self, x: Floats, y: Floats) -> Floats:
        """For each block: its rows, and the sums of x, y, xy, xx and yy."""
        sums = np.empty((6, len(self._edges) - 1))
        _block_sums(x, y, self._edges, sums)
        return sums

    def auc(self, score: NDArray[Any], ranks: Ranking = centred_ranks) -> Estimate:
        """The chance that a row which rose scores above one which fell."""
        return _estimate(
            lambda n, of_all, ups, of_ups, *_: 0.5 + of_ups / ups - (of_all - of_ups) / (n - ups),
            self._sums(ranks(score[self._known]), self._up),
        )

    def spearman(self, score: NDArray[Any], ranks: Ranking = centred_ranks) -> Estimate:
        return _estimate(
            lambda n, sx, sy, sxy, sxx, syy: (
                (n * sxy - sx * sy) / np.sqrt((n * sxx - sx**2) * (n * syy - sy**2))
            ),
            self._sums(ranks(score[self._known]), self._ranks),
        )

    def calls(self, side: NDArray[Any]) -> dict[str, Estimate]:
        """`side` is 1 for a call of up, -1 for down and 0 for none. The base rate is on the called rows."""
        counts = np.empty((5, len(self._edges) - 1))
        _block_calls(side[self._known].astype(np.int8), self._up, self._edges, counts)

        def base_rate(longs: Any, shorts: Any, long_hits: Any, short_hits: Any) -> Any:
            ups = (long_hits + shorts - short_hits) / (longs + shorts)
            return np.maximum(ups, 1 - ups)

        statistics: dict[str, Callable[..., Any]] = {
            "calls": lambda n, longs, shorts, *hits: longs + shorts,
            "coverage": lambda n, longs, shorts, *hits: (longs + shorts) / n,
            "hit": lambda n, longs, shorts, *hits: sum(hits) / (longs + shorts),
            "base_rate": lambda n, *counts: base_rate(*counts),
            "balanced_hit": lambda n, longs, shorts, *hits: (hits[0] / longs + hits[1] / shorts) / 2,
            "long_share": lambda n, longs, shorts, *hits: longs / (longs + shorts),
        }
        card = {name: _estimate(statistic, counts) for name, statistic in statistics.items()}
        return card | {"lift": card["hit"] - card["base_rate"]}


def _paired(score: ArrayLike, outcome: ArrayLike) -> tuple[Floats, Floats]:
    """The rows that have both."""
    indexes = [each.index for each in (score, outcome) if isinstance(each, pd.Series)]
    if indexes and not indexes[0].equals(indexes[-1]):
        raise InputError("the scores and the outcomes have different indexes; align them first")
    try:
        scores, outcomes = (
            pd.Series(each).to_numpy(np.float64, na_value=np.nan) for each in (score, outcome)
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"scores and outcomes are each one series of numbers: {error}") from None
    if len(scores) != len(outcomes):
        raise InputError(
            f"there are {len(scores):,} scores and {len(outcomes):,} outcomes; give one of each a row"
        )
    known = ~(np.isnan(scores) | np.isnan(outcomes))
    return np.asarray(scores[known]), np.asarray(outcomes[known])


def _in_one_block(outcomes: Floats) -> Grader:
    return Grader(outcomes, np.zeros(len(outcomes), np.int64), 1)


def auc(score: ArrayLike, outcome: ArrayLike) -> float:
    """The chance that a row whose `outcome` is above 0, or true, scores above one whose is not.

    Ties count half, and rows with a NaN are left out. 0.5 tells nothing.
    """
    scores, outcomes = _paired(score, outcome)
    return _in_one_block(outcomes).auc(scores).value if 0 < (outcomes > 0).sum() < len(scores) else math.nan


def spearman(score: ArrayLike, outcome: ArrayLike) -> float:
    """The correlation of their ranks. Ties share their mean rank, and rows with a NaN are left out."""
    scores, outcomes = _paired(score, outcome)
    return _in_one_block(outcomes).spearman(scores).value


def scorecard(strength: ArrayLike, returns: ArrayLike, threshold: float = 0.0) -> dict[str, float]:
    """Grade calls as an era study does: up where `strength` is positive, and down where it is negative.

    Args:
        strength: A number for each row. Those at least `threshold` from 0 are calls.
        returns: What followed each row. One that is NaN or exactly 0 has no direction, and is left out.
        threshold: The least strength that counts.

    Returns:
        `calls`, `coverage`, `hit`, `base_rate` (of always calling the commoner side, on the called rows), `lift`,
        `balanced_hit` and `long_share`; and over all rows, `spearman` and `auc`. What is undefined is NaN.
    """
    if not threshold >= 0:
        raise InputError(f"threshold is a distance from 0, so it cannot be {threshold!r}")
    scores, outcomes = _paired(strength, returns)
    scores, outcomes = scores[outcomes != 0], outcomes[outcomes != 0]
    card = _in_one_block(outcomes).calls(np.sign(scores) * (np.abs(scores) >= threshold))
    ranked = {"spearman": spearman(scores, outcomes), "auc": auc(scores, outcomes)}
    return {name: each.value for name, each in card.items()} | ranked
