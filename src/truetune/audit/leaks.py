"""Checks that a strategy decides from the past alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from truetune.audit.back_door import held_history, watching_files
from truetune.audit.effort import effort_for
from truetune.core.arrays import Ints
from truetune.core.clock import format_time
from truetune.core.errors import InputError
from truetune.core.ledger import Decisions
from truetune.core.progress import Progress
from truetune.core.protocols import Data, LeakyFeature, Pick
from truetune.core.seeds import stream
from truetune.core.strategy import Strategy

_PASS_IT_IN = (
    "That can be neither cut nor copied, so a leak in it would not show. Compute it from the bars that the "
    "strategy is handed (`bars.cached` keeps the result), or add it to the data as a column."
)
_EARLIEST, _LATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


@dataclass(frozen=True)
class LeakCheck:
    """What cutting the data at `cuts` times showed. It is `clean` if there are no `problems`."""

    cuts: int
    problems: tuple[str, ...]
    first_difference: str | None  # the time of the earliest decision that later data changed
    giveaways: tuple[LeakyFeature, ...]
    on_trust: tuple[str, ...] = ()  # the supplied columns that the pick reads, and that showed no leak

    @property
    def clean(self) -> bool:
        return not self.problems


@dataclass(frozen=True)
class StartDrift:
    """How the later half's decisions move when the first quarter of the data is left out."""

    share_changed: float
    largest_change: float


def _side_by_side(left: Decisions, right: Decisions) -> tuple[Decisions, np.ndarray]:
    """Both sets of values on the same rows. Where only one side decided, the other did nothing: 0."""
    if (
        left.names == right.names
        and np.array_equal(left.time, right.time)
        and np.array_equal(left.instrument, right.instrument)
    ):
        return left, right.value
    keys = ["time", "instrument"]
    tables = [side.frame().groupby(keys, as_index=False).sum() for side in (left, right)]
    both = tables[0].merge(tables[1], on=keys, how="outer").fillna(0.0)
    codes, names = both["instrument"].factorize()
    times = both["time"].to_numpy("M8[ns]").view(np.int64)
    return Decisions(times, codes, both["value_x"].to_numpy(), tuple(names)), both["value_y"].to_numpy()


def _differing(rows: Decisions, others: np.ndarray) -> Ints:
    unequal: Ints = np.flatnonzero(rows.value != others)
    close = np.isclose(rows.value[unequal], others[unequal], rtol=1e-9, atol=1e-9, equal_nan=True)
    return unequal[np.flatnonzero(~close)]


def _cut_periods(data: Data, full: Decisions, first: int, count: int, seed: int) -> list[int]:
    """Half anywhere, half just after the strategy acts: a rare signal that peeks shows only there."""
    random = stream(seed, "leak check")
    anywhere = np.arange(first + 1, len(data.times))
    new = (np.diff(full.value, prepend=0.0) != 0) | (
        (np.diff(full.instrument, prepend=-1) != 0) & (full.value != 0)
    )
    acting = np.intersect1d(np.searchsorted(data.times, full.time[new], side="right"), anywhere)
    chosen = random.permutation(acting)[: count // 2]
    stretches = [
        part for part in np.array_split(np.setdiff1d(anywhere, chosen), count - len(chosen)) if len(part)
    ]
    return sorted({*chosen.tolist(), *(int(random.choice(part)) for part in stretches)})


def leak_check(
    strategy: Strategy[Any, Any],
    data: Data,
    pick: Pick,
    first: int = 0,
    seed: int = 0,
    progress: Progress | None = None,
    code: Sequence[Any] = (),
) -> LeakCheck:
    """Cut the data at many times after period `first`, and require the same decisions before each cut.

    `code` is the user's, to be searched for history that no cut can reach.
    """
    part = strategy.signal.to_cut(data, pick)
    full = strategy.decisions(part, pick)
    periods = _cut_periods(data, full, first, effort_for(strategy).leak_cuts, seed)
    differences: list[tuple[int, str]] = []
    failures: list[str] = []
    opened: dict[str, None] = {}
    for done, period in enumerate(periods, start=1):
        cut = int(data.times[period])
        try:
            with watching_files(opened):
                early = strategy.decisions(part.before(cut), pick)
        except InputError as error:
            failures.append(f"on the data before {format_time(cut)}: {error}")
            continue
        rows, values = _side_by_side(full.between(_EARLIEST, cut), early.between(_EARLIEST, cut))
        if len(differing := _differing(rows, values)):
            row = differing[np.argmin(rows.time[differing])]
            told = (
                f"The decision for {rows.names[rows.instrument[row]]} at {format_time(rows.time[row])} is "
                f"{rows.value[row]:.6g} with all the data, but {values[row]:.6g} with only the data before "
                f"{format_time(cut)}: the strategy looks ahead, or is random without a seed."
            )
            differences.append((int(rows.time[row]), told))
        if progress:
            progress.update("Leak check", done, len(periods))
    problems = [min(differences)[1]] if differences else []
    # A few early cuts may leave too little to fit on. If most fail, nothing was checked.
    if 2 * len(failures) >= len(periods):
        problems.append(
            f"The strategy could not be checked: it failed {failures[-1] if failures else 'to fit a cut'}."
        )
    problems += strategy.signal.look_ahead(strategy, data, pick)
    leaky = strategy.signal.leaky_features(strategy, data, pick)
    giveaways = tuple(each for each in leaky if each.column is not None)
    problems += [
        f"The column {each.column!r} gives away what happens later: {each.evidence}."
        for each in giveaways
        if each.used
    ]
    given = [value for params in pick for value in params.values()]
    if outside := [*held_history([*code, *given], len(data.times)), *opened]:
        problems.append(
            f"The strategy reads history that is not in its data: {', '.join(outside[:5])}. {_PASS_IT_IN}"
        )
    elif not problems and (evidence := next((each.evidence for each in leaky if each.column is None), None)):
        problems.append(
            f"The strategy knows the real prices even when handed others: {evidence}. {_PASS_IT_IN}"
        )
    flagged = {each.column for each in giveaways}
    on_trust = tuple(
        name for name in strategy.signal.supplied_columns(strategy, data, pick) if name not in flagged
    )
    first_difference = format_time(min(differences)[0]) if differences else None
    return LeakCheck(len(periods) - len(failures), tuple(problems), first_difference, giveaways, on_trust)


def start_drift(strategy: Strategy[Any, Any], data: Data, pick: Pick) -> StartDrift | None:
    """Running totals and slow exponential means depend on where the data starts; live data starts elsewhere."""
    shorter = data.since(int(data.times[len(data.times) // 4])) if effort_for(strategy).reruns_pick else None
    if shorter is None:
        return None
    half = int(data.times[len(data.times) // 2])
    try:
        rows, values = _side_by_side(
            *(strategy.decisions(each, pick).between(half, _LATEST) for each in (data, shorter))
        )
    except InputError:
        return None
    changes = np.abs(rows.value - values)[_differing(rows, values)]
    return StartDrift(len(changes) / max(len(values), 1), float(changes.max(initial=0.0)))
