"""Scoring points by backtesting a strategy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.calling import explain
from truetune.core.clock import Window
from truetune.core.ledger import Ledger, Ledgers
from truetune.core.metrics import Blocks, MetricCalculator, measure
from truetune.core.objective import Objective, Performance, State
from truetune.core.protocols import Data
from truetune.core.space import Params
from truetune.core.strategy import Strategy
from truetune.search.pruning import RUNGS, rung_column
from truetune.search.scorer import Scorer, as_number
from truetune.search.trials import Task, Trials


@dataclass(frozen=True)
class Scored:
    values: Floats  # of the objective, before any limit is applied
    metrics: dict[str, Floats]
    blocks: Blocks
    errors: dict[int, str]


class BacktestScorer(Scorer):
    """Scores a strategy over one window. It holds no data from after the window."""

    can_prune = True

    def __init__(
        self, strategy: Strategy[Any, Any], data: Data, window: Window, objective: Objective
    ) -> None:
        self.strategy, self.space, self.objective = strategy, strategy.space, objective
        self.data, self.window = data.up_to(window.stop), window
        self.least_batch = strategy.simulator.least_batch
        self.shares_fits = strategy.model is not None
        self._calculators: dict[Window, MetricCalculator] = {}
        self._recipe: tuple[Any, ...] | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A scorer that came from another travels as the way to make it, so that a cluster gets the data once."""
        return self._recipe or super().__reduce_ex__(protocol)

    def over(self, window: Window) -> "BacktestScorer":
        """The scorer of a part of this one's window."""
        scorer = BacktestScorer(self.strategy, self.data, window, self.objective)
        scorer._recipe = BacktestScorer.over, (self, window)
        return scorer

    def edge_free(self, seed: int, fixed_decisions: bool = False) -> "BacktestScorer":
        """The scorer of a copy of the data that holds no edge; with `fixed_decisions`, trials see the real one."""
        copy = self.strategy.null_model.copy(self.data, seed, self.window.start, fixed_decisions)
        scorer = BacktestScorer(self.strategy, copy, self.window, self.objective)
        scorer._recipe = BacktestScorer.edge_free, (self, seed, fixed_decisions)
        return scorer

    def compile(self) -> None:
        """Load or compile the kernels on a throw-away trial, so that the search's clock and pace are its own."""
        shares = np.random.default_rng(0).random((64, len(self.space.dimensions)))
        # The defaults if they are allowed, as they are the least likely to hang.
        for point in self.space.allowed(np.vstack([[self.space.point({})], self.space.spread(shares)]))[:1]:
            self._score([self.space.params(point)], self.window)

    def __call__(self, task: Task) -> Trials:
        batch = self.space.batch(task.points)
        if task.hurdles is None:
            return self.trials(task.points, batch)
        parts = list(map(self._climb, task.points[:, np.newaxis], batch, task.hurdles))
        blocks = np.full(
            (len(parts), 2, len(self.calculator(self.window).edges) - 1), np.nan, dtype=np.float32
        )
        for row, part in enumerate(parts):
            if part.blocks is not None:
                blocks[row] = part.blocks
        return replace(Trials.join(parts, task.points.shape[1]), blocks=blocks)

    def trials(self, points: Floats, batch: Sequence[Params]) -> Trials:
        scored = self._score(batch, self.window)
        states = self.objective.judge(scored.values, scored.metrics)
        if scored.errors:
            failed = list(scored.errors)
            states[failed] = State.FAILED
            scored.blocks[failed] = np.nan
            for values in scored.metrics.values():
                values[failed] = np.nan
        columns = {"score": self.objective.scores(scored.values, states), "state": states, **scored.metrics}
        return Trials(points, columns, scored.errors, scored.blocks)

    def _climb(self, point: Floats, params: Params, hurdles: Floats) -> Trials:
        """Score one trial on ever more of its work. Fits are cached, so a survivor pays for each once."""
        reached: dict[str, Floats] = {}
        for rung in np.flatnonzero(~np.isnan(hurdles)).tolist():
            scored = self._run([params], *self.strategy.preview(self.window, RUNGS[rung]))
            if scored.errors:
                return Trials.failed(point, scored.errors[0], -self.objective.sign * np.inf)
            reached[rung_column(rung)] = merit = scored.values * self.objective.sign
            if np.nan_to_num(merit[0]) < hurdles[rung]:  # with no trade yet, it has made nothing
                states = np.array([float(State.PRUNED)])
                return Trials(
                    point, {"score": self.objective.scores(merit, states), "state": states, **reached}
                )
        whole = self.trials(point, [params])
        return replace(whole, columns={**whole.columns, **reached})

    def calculator(self, window: Window) -> MetricCalculator:
        if window not in self._calculators:
            times = self.data.times[window.periods]
            self._calculators[window] = MetricCalculator.over(
                times, self.data.periods_per_year, self.objective.risk_free
            )
        return self._calculators[window]

    def _score(self, batch: Sequence[Params], window: Window) -> Scored:
        size = self.strategy.simulator.batch_size(self.data)
        parts = {
            start: self._run(batch[start : start + size], self.strategy, window)
            for start in range(0, len(batch), size)
        }
        if len(parts) == 1:
            return parts[0]
        return Scored(
            np.concatenate([part.values for part in parts.values()]),
            {
                name: np.concatenate(
                    [part.metrics.get(name, part.values * np.nan) for part in parts.values()]
                )
                for name in max((part.metrics for part in parts.values()), key=len)  # failures lack some
            },
            np.concatenate([part.blocks for part in parts.values()]),
            {start + row: error for start, part in parts.items() for row, error in part.errors.items()},
        )

    def _run(self, batch: Sequence[Params], strategy: Strategy[Any, Any], window: Window) -> Scored:
        ledgers = strategy.run(self.data, batch, window)
        (metrics, blocks), errors = self.calculator(window).measure(ledgers), dict(ledgers.errors)
        if not callable(self.objective.goal) and len(errors) < len(batch):
            return Scored(self.objective.pick_metric(metrics), metrics, blocks, errors)
        values = np.full(len(batch), np.nan)
        for row, params in enumerate(batch):
            try:
                if row not in errors:
                    full = partial(strategy.backtest, self.data, [params], window)
                    values[row] = self._ask(ledgers, metrics, row, full)
            except Exception as error:
                errors[row] = f"the objective failed: {explain(error)}"
        return Scored(values, metrics, blocks, errors)

    def _ask(self, ledgers: Ledgers, metrics: dict[str, Floats], row: int, full: Any) -> float:
        """The user's objective for one row. A trial with no trade is never put to it."""
        assert callable(self.objective.goal)
        if metrics["trades"][row] == 0:
            return np.nan
        own = {name: float(values[row]) for name, values in metrics.items()}
        return as_number(
            self.objective.goal(Performance(own, ledgers.equity[row].copy(), ledgers.compounding, full))
        )

    def score_of(self, ledger: Ledger) -> tuple[float, State]:
        """The score and the state that a trial with this ledger gets."""
        metrics = {
            name: np.array([value]) for name, value in measure(ledger, self.objective.risk_free).items()
        }
        if callable(self.objective.goal):
            values = np.array([self._ask(ledger.as_batch(), metrics, 0, lambda: ledger)])
        else:
            values = self.objective.pick_metric(metrics)
        states = self.objective.judge(values, metrics)
        return float(self.objective.scores(values, states)[0]), State(int(states[0]))
