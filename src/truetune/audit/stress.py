"""How much a result depends on its costs, its exact parameters, exact prices, and the draw of dates."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np

from truetune.audit.effort import effort_for
from truetune.core.clock import Window
from truetune.core.costs import BASIS_POINT
from truetune.core.dimensions import Choice
from truetune.core.errors import StrategyError
from truetune.core.ledger import Ledger
from truetune.core.metrics import MetricCalculator, excess_returns, resampled_sharpes
from truetune.core.protocols import Data, Pick
from truetune.core.seeds import derive, stream
from truetune.core.space import Params
from truetune.core.strategy import Strategy
from truetune.search.backtests import BacktestScorer
from truetune.search.processes import Lost
from truetune.search.trials import Task
from truetune.search.workers import Workers

_MISJUDGED_DRAWS = 8
_RESAMPLES = 2000
_STEPS = 2**44  # into which costs from nothing to the whole price are cut


def break_even_cost(ledger: Ledger) -> float | None:
    """Basis points a side, on top of the costs paid, at which the profit is gone; negative after a loss."""
    alive = ledger.capital > 0
    returns, traded = (
        (ledger.pnl - ledger.interest)[alive] / ledger.capital[alive],
        ledger.turnover[alive] / ledger.capital[alive],
    )
    if not traded.any() or returns.min() <= -1:
        return None
    if not ledger.compounding:
        return float(returns.sum() / traded.sum() / BASIS_POINT)
    untraded = float(np.log1p(returns[traded == 0]).sum())
    returns, traded = returns[traded != 0], traded[traded != 0]

    def is_gone(step: int) -> bool:
        return bool(untraded + np.log(np.maximum(1 + returns - step / _STEPS * traded, 1e-300)).sum() <= 0)

    # SciPy's root finders take longer to import than the rest of the evidence takes to run.
    step = bisect_left(range(-_STEPS, _STEPS), True, key=is_gone) - _STEPS
    return step / _STEPS / BASIS_POINT if abs(step) < _STEPS else None


@dataclass(frozen=True)
class Interval:
    """The middle 90% of block-bootstrap resamples."""

    sharpe: tuple[float, float]
    annual_return: tuple[float, float]  # the mean return, not compounded


def bootstrap_interval(ledger: Ledger, risk_free: float, seed: int) -> Interval | None:
    """Resamples whole events, or else runs of periods as long as the cube root of their number."""
    returns, year = ledger.returns, ledger.periods_per_year
    excess = excess_returns(ledger, risk_free)
    length = max(round(len(returns) ** (1 / 3)), len(returns) // 1000, 1)
    labels = np.arange(len(returns)) // length if ledger.groups is None else ledger.groups
    runs = np.unique(labels, return_inverse=True)[1]
    if runs.max() < 4:
        return None
    lengths, count = np.bincount(runs), runs.max() + 1
    draws = stream(seed, "bootstrap").integers(count, size=(_RESAMPLES, count))
    weights = np.array([np.bincount(draw, minlength=count) for draw in draws])
    blocks = np.array([[np.bincount(runs, excess), np.bincount(runs, excess**2)]])
    sharpes = np.nan_to_num(resampled_sharpes(blocks, lengths, weights)[:, 0], neginf=0.0) * math.sqrt(year)
    annual = np.bincount(runs, returns)[draws].sum(axis=1) / lengths[draws].sum(axis=1) * year
    (low, least), (high, most) = np.quantile([sharpes, annual], (0.05, 0.95), axis=1).tolist()
    return Interval((low, high), (least, most))


@dataclass(frozen=True)
class Neighbour:
    parameter: str
    value: Any
    score: float


def neighbours(
    scorer: BacktestScorer, winner: Params, workers: Workers, timeout: float | None
) -> tuple[Neighbour, ...]:
    """Scores on the search dates with one parameter moved a little. A real edge does not sit on a spike."""
    space, centre = scorer.space, scorer.space.point(winner)
    moved = {}
    for column, (name, dimension) in enumerate(space.dimensions.items()):
        if isinstance(dimension, Choice):
            codes = [float(code) for code in range(min(dimension.size, 6))]
        else:
            shares = effort_for(scorer.strategy).neighbour_shares
            codes = sorted(dimension.shift(centre[column], share) for share in shares)
        for code in codes:
            point = space.settled((*centre[:column], code, *centre[column + 1 :]))
            if point != centre and space.allows(point):
                moved[point] = name, dimension.value(code)
    if not moved:
        return ()
    points = np.array(list(moved), dtype=np.float64)
    if timeout is None:
        scores = scorer(Task(points)).scores.tolist()
    else:  # a neighbour may hang as a trial would
        results = workers.map(scorer, map(Task, points[:, np.newaxis]), timeout)
        scores = [math.nan if isinstance(each, Lost) else float(each.scores[0]) for each in results]
    return tuple(Neighbour(*move, score) for move, score in zip(moved.values(), scores, strict=True))


@dataclass(frozen=True)
class Shaken:
    level: float  # the noise, in usual moves of a period
    sharpe: float
    total_return: float


def noise_test(scorer: BacktestScorer, pick: Pick, seed: int) -> tuple[Shaken, ...]:
    """Mean results on the search dates when the strategy sees noisy data and is filled at the true prices."""
    strategy, calculator, results = scorer.strategy, scorer.calculator(scorer.window), []
    effort = effort_for(strategy)
    # Each instrument has noise of its own, so many of them are as good as several draws.
    draws = math.ceil(effort.noise_draws / math.sqrt(len(scorer.data.instruments)))
    for level in effort.noise_levels:
        copies = (scorer.data.shaken(level, derive(seed, "noise", draw)) for draw in range(draws))
        try:
            runs = [calculator.first(strategy.run_pick(copy, pick, scorer.window)) for copy in copies]
        except StrategyError:
            runs = [{"sharpe": math.nan, "total_return": math.nan}]
        results.append(
            Shaken(
                level, *(float(np.mean([run[name] for run in runs])) for name in ("sharpe", "total_return"))
            )
        )
    return tuple(results)


def misjudged_lead(
    strategy: Strategy[Any, Any], data: Data, pick: Pick, window: Window, seed: int
) -> float | None:
    """The mean lead over the twin when the pick sees the price that it trades at slightly wrong, if it sees it."""
    calculator, leads = MetricCalculator.over(data.times[window.periods], data.periods_per_year), []
    for draw in range(2 if strategy.model else _MISJUDGED_DRAWS):
        if (seen := strategy.simulator.misjudged(data, derive(seed, "misjudged", draw))) is None:
            return None
        try:
            leads.append(calculator.first(strategy.run_pick(seen, pick, window))["timing"])
        except StrategyError:
            leads.append(0.0)
    return float(np.mean(leads))
