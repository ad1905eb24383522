"""The one search loop: ask the sampler for a round, score it, store it."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.calling import running_at
from truetune.core.errors import InputError, RunError, StrategyError
from truetune.core.metrics import Blocks
from truetune.core.progress import Progress
from truetune.core.seeds import derive
from truetune.core.space import Point, as_points
from truetune.search.plan import Plan
from truetune.search.processes import Lost
from truetune.search.pruning import Pruner
from truetune.search.samplers import sampler_class
from truetune.search.samplers.base import TrialHistory
from truetune.search.scorer import Scorer
from truetune.search.store import Store
from truetune.search.trials import Task, TrialLog, Trials
from truetune.search.workers import Workers, stop_if_unwanted

_WORTH_SHARING = 0.002  # seconds in a round, below which one thread is quicker than several
_STALLED = 10.0  # seconds with no result
_HOPELESS = 10_000  # trials that all failed


@dataclass(frozen=True)
class Searched:
    trials: Trials
    plan: Plan  # with the count reached, so that running it again gives these trials
    seconds: float  # from the first proposal to the last trial stored, over all sittings
    processor_seconds: float  # on all cores together


class Search:
    """One run of a plan.

    To resume, the plan is replayed from its start, with stored trials standing in for backtests. The
    sampler so ends up in the very state that an unbroken run would have given it.
    """

    def __init__(
        self,
        scorer: Scorer,
        plan: Plan,
        workers: Workers | None = None,
        store: Store | None = None,
        *,
        seconds: float | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
        on_blocks: Callable[[tuple[int, Blocks]], None] | None = None,
    ) -> None:
        self.scorer, self.plan, self.store = scorer, plan, store
        self.workers, self.progress = workers or Workers(1), progress or Progress()
        self.seconds, self.timeout, self.on_blocks = seconds or math.inf, timeout, on_blocks
        self._dimensions = len(scorer.space.dimensions)
        self._stored = store.trials() if store else Trials.join([], self._dimensions)
        self._history = TrialHistory(stored=self._stored.points)
        self._sampler = sampler_class(plan.sampler)(scorer.space, plan, self._history)
        self._fixed_rounds = self._sampler.fixed_rounds()
        self._pruner = Pruner(scorer.space)
        self._log = TrialLog(plan.trials, self._dimensions)
        self._fresh = 0
        self._best = -math.inf
        self._earlier = self._elapsed = store.seconds if store else 0.0
        self._trial_seconds = math.inf  # wall time per trial, lately
        self._task_size = 1
        self._began = self._last_result = 0.0

    def run(self) -> Searched:
        self._began = self._last_result = time.perf_counter()
        processor = time.process_time()
        for number in count():
            points = self._propose(number)
            if not len(points):
                break
            try:
                self._finish_round(points)
            except KeyboardInterrupt as stop:
                if (silence := time.perf_counter() - self._last_result) > _STALLED:
                    stop.add_note(
                        f"No trial has ended for {silence:,.0f} s{running_at(stop)}. "
                        "If one hangs, search.timeout marks it as failed and goes on."
                    )
                raise
        trials = self._log.trials()
        if not len(trials):
            rules = " and ".join(self.scorer.space.constraints)
            raise InputError(f"no point of the space keeps {rules}; widen the ranges or drop a constraint")
        if len(self._log.errors) == len(trials):
            first = self.scorer.space.batch(trials.points[:1])[0]
            if len(trials) == 1:
                raise StrategyError(f"the only trial, with {first}, failed: {trials.errors[0]}")
            raise StrategyError(
                f"all {len(trials):,} trials failed. The first, with {first}: {trials.errors[0]}"
            )
        seconds = self._earlier + self._last_result - self._began
        # Other processes and earlier sittings are taken to have kept every worker busy.
        unseen = seconds if self.workers.in_processes else self._earlier
        processor = time.process_time() - processor + unseen * self.workers.count
        return Searched(trials, replace(self.plan, trials=len(trials)), seconds, processor)

    def _over(self) -> bool:
        out_of_time = self._elapsed >= self.seconds and self._log.count >= len(self._stored)
        return (
            out_of_time
            or self._log.count >= self.plan.trials
            or self._log.count == len(self._log.errors) >= _HOPELESS
        )

    def _propose(self, number: int) -> Floats:
        space = self.scorer.space
        proposed: list[Point]
        if self._over():
            proposed = []
        elif not self._dimensions:
            proposed = [()]
        elif self._fixed_rounds is not None:
            return next(self._fixed_rounds, np.empty((0, self._dimensions)))[
                : self.plan.trials - self._log.count
            ]
        elif number == 0 and self.plan.guess is not None:
            proposed = [space.point(self.plan.guess)]
        else:
            proposed = self._sampler.ask(derive(self.plan.seed, "round", number))
        new = [point for point in dict.fromkeys(proposed) if point not in self._history.merits]
        new = new[: self.plan.trials - self._log.count]
        return np.array(new, dtype=np.float64).reshape(len(new), self._dimensions)

    def _finish_round(self, points: Floats) -> None:
        whole = Task(points, self._pruner.hurdles(points) if self.plan.prune else None)
        known = min(max(len(self._stored) - self._log.count, 0), len(points))
        if known:
            replayed = self._stored.part(self._log.count, self._log.count + known)
            if not np.array_equal(replayed.points, points[:known]):
                raise RunError(
                    "the stored trials are not the ones this search proposes, so it cannot be resumed; "
                    "a library's version may have changed. Tune into a new folder"
                )
            self._take(replayed)
        if known == len(points) or self._over():
            return
        self._last_result = time.perf_counter()
        for trials in self._score(whole.part(known, len(points))):
            # The budget goes by the stored time, so that a search which ran out of it stays over when resumed.
            self._elapsed = self._earlier + time.perf_counter() - self._began
            if self.store:
                self.store.append(self._log.count, trials, self._elapsed)
            if self.on_blocks and trials.blocks is not None:
                self.on_blocks((self._log.count, trials.blocks))
            self._take(trials)
            self._pace(len(trials))
            stop_if_unwanted()
            if self._over():
                return

    def _score(self, whole: Task) -> Iterator[Trials]:
        points = whole.points
        alone = self.timeout is None and (
            self.workers.count == 1 or len(points) * self._trial_seconds < _WORTH_SHARING
        )
        sent: list[Task] = []

        def tasks() -> Iterator[Task]:
            start = 0
            while start < len(points):
                # Tasks shrink towards the end of a round, so that the workers finish together.
                left, least = len(points) - start, max(self._task_size // 8, 1)
                share = left if alone else max(left // (self.workers.count + 1), least)
                size = 1 if self.timeout else max(min(self._task_size, share), self.scorer.least_batch)
                sent.append(whole.part(start, start + size))
                yield sent[-1]
                start += size

        with closing(self.workers.map(self.scorer, tasks(), self.timeout, alone)) as results:
            for number, result in enumerate(results):
                yield from self._recover(sent[number], result)

    def _recover(self, task: Task, result: Trials | Lost) -> Iterator[Trials]:
        """Rerun a lost batch one trial at a time, so that only the trial at fault is marked as failed."""
        if isinstance(result, Trials):
            yield result
        elif len(task.points) == 1:
            yield Trials.failed(task.points, result.reason, -self.scorer.objective.sign * math.inf)
        else:
            singles = [task.part(row, row + 1) for row in range(len(task.points))]
            for single, again in zip(
                singles, self.workers.map(self.scorer, singles, self.timeout), strict=True
            ):
                yield from self._recover(single, again)

    def _take(self, trials: Trials) -> None:
        merits = (trials.scores * self.scorer.objective.sign).tolist()
        if self._fixed_rounds is None:
            self._history.merits.update(zip(as_points(trials.points), merits, strict=True))
        if self.plan.prune:
            self._pruner.learn(trials)
        self._log.add(trials)
        self._best = max(self._best, max(merits))

    def _pace(self, finished: int) -> None:
        """Size the next tasks by how long the last ones took, and tell the workers and the user."""
        now = time.perf_counter()
        lately = (now - self._last_result) / finished
        self._trial_seconds = (
            lately if math.isinf(self._trial_seconds) else (self._trial_seconds + lately) / 2
        )
        self._last_result = now
        self._fresh += finished
        fitting = int(self.workers.task_seconds / max(self._trial_seconds * self.workers.count, 1e-9))
        self._task_size = max(1, min(fitting, 16 * finished, 2048))
        total = min(self.plan.trials, self.scorer.space.size or self.plan.trials)
        # The first trials fill the caches, so the pace so far may be far slower than the pace now.
        seconds_left = (total - self._log.count) * min((now - self._began) / self._fresh, self._trial_seconds)
        self.workers.expect(min(seconds_left, self.seconds - self._elapsed))
        detail = f"{self._log.count:,} trials, best {self._best * self.scorer.objective.sign:.4g}"
        self.progress.update(
            "Searching", max(self._log.count / total, self._elapsed / self.seconds), 1, detail
        )
