"""What truetune assumes of a strategy, a model, a sampler and an objective, as checks for your own tests.

Each raises AssertionError with the rule that was broken. None shows the hold-out's results, so none is a look.
"""

import math
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from truetune.audit.leaks import leak_check
from truetune.core.space import Point, Space
from truetune.learn.catalogue import as_model
from truetune.learn.dataset import Dataset, Split
from truetune.learn.forecasts import Forecaster
from truetune.runs.keywords import StudyKeys
from truetune.runs.setup import prepare_market
from truetune.runs.study import gather_study
from truetune.search.backtests import BacktestScorer
from truetune.search.plan import Plan
from truetune.search.samplers import sampler_class
from truetune.search.samplers.base import TrialHistory
from truetune.search.trials import Task

__all__ = ["check_model", "check_objective", "check_sampler", "check_strategy"]

_SAMPLE = 4  # parameter sets
_SPACE = {
    "fast": (1, 9),
    "slow": (2, 12, 2),
    "filtered": [False, True],
    "level": {"low": 0.1, "high": 0.5, "step": 0.2, "when": {"filtered": True}},
}


def _require(holds: Any, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)


def _repeatable_scores(scorer: BacktestScorer, what: str) -> dict[Point, float]:
    """The scores of the defaults and a few other points, once they are known not to depend on their order."""
    space = scorer.space
    drawn = space.spread(np.random.default_rng(0).random((64, len(space.dimensions))))
    points = list(dict.fromkeys(space.allowed(np.vstack([[space.point({})], drawn]))))[:_SAMPLE]
    together = scorer(Task(np.array(points)))
    failures = [f"with {space.params(points[row])}, {error}" for row, error in together.errors.items()]
    _require(not failures, "; ".join(failures[:1]))
    alone = [scorer(Task(np.array([point]))).scores[0] for point in reversed(points)][::-1]
    _require(
        together.scores.tolist() == alone,
        f"{what} gives other scores when run again in another order; seed it, and keep no state between trials",
    )
    _require(np.isfinite(alone).any(), f"none of {len(points)} trials trades and gets a finite score")
    return dict(zip(points, alone, strict=True))


def check_strategy(strategy: Any, data: Any = None, **settings: Unpack[StudyKeys]) -> None:
    """Takes a study as `tune` does, for any venue. Its trials repeat, its books balance, and it only looks back."""
    setup = prepare_market(gather_study(strategy, data, settings))
    scorer, own = setup.scorer, setup.strategy
    scores = _repeatable_scores(scorer, "the strategy")
    point = next(point for point, score in scores.items() if math.isfinite(score))
    pick = [scorer.space.params(point)]
    ledger = own.backtest(scorer.data, pick, scorer.window)
    _require(
        math.isclose(scorer.score_of(ledger)[0], scores[point], rel_tol=1e-9),
        "the full backtest does not give the trial's score",
    )
    traded = float(np.sum(ledger.pnl - ledger.interest))
    _require(
        math.isclose(ledger.trades["pnl"].sum(), traded, abs_tol=1e-8 * ledger.equity[0]),
        "the trades' P&L does not add up to the change in equity",
    )
    leaks = leak_check(own, setup.data, pick, scorer.window.start)
    _require(leaks.clean, " ".join(leaks.problems))


def check_objective(objective: Any, strategy: Any, data: Any = None, **settings: Any) -> None:
    """On a study's trials, it gives one number each, and the same one again."""
    setup = prepare_market(gather_study(strategy, data, {**settings, "objective": objective}))
    _repeatable_scores(setup.scorer, "the objective")


def check_model(model: Any, params: Mapping[str, Any] | None = None, *, regressor: bool = False) -> None:
    """It learns a plain signal, fits alike twice, and forecasts each row without a look at the others."""
    random, rows, own = np.random.default_rng(0), np.arange(800), as_model(model)
    features = random.standard_normal((len(rows), 3))
    outcome = features[:, 0] + 0.5 * random.standard_normal(len(rows))
    target = outcome if regressor else (outcome > 0).astype(np.float64)
    dataset = Dataset(features, ("a", "b", "c"), target, 0 if regressor else 2, starts=rows, ends=rows)

    def forecast(test: Any) -> Any:
        made = Forecaster(own).predict(dict(params or {}), Split(dataset, rows[:600], test))
        return made if regressor else made[:, 1]

    whole = forecast(rows[600:])
    _require(np.array_equal(whole, forecast(rows[600:])), "the model fits differently each time; seed it")
    _require(
        np.allclose(whole[:20], forecast(rows[600:620])),
        "a row's forecast depends on later rows; take means, scales and ranks in `fit`",
    )
    _require(
        np.cov(whole, outcome[600:])[0, 1] > 0.5 * whole.std() * outcome.std(), "it misses a plain signal"
    )


def check_sampler(sampler: Any) -> None:
    """It proposes new, allowed points until a small space runs out, and the same ones for the same seeds."""
    space = Space.parse(_SPACE, {"level": 0.3}, ["fast < slow"])
    every = set(space.allowed(space.spread(np.random.default_rng(0).random((20_000, len(_SPACE))))))

    def search() -> list[Point]:
        history, budget = TrialHistory(), 2 * len(every)
        own = sampler_class(sampler)(space, Plan(sampler, 0, budget, (budget,)), history)
        while points := own.ask(len(history.merits)):
            _require(every.issuperset(points), "it proposes points outside the space; use `space.allowed`")
            _require(history.merits.keys().isdisjoint(points), "it proposes points that are in the history")
            history.merits |= {point: -math.inf if point[0] == 3 else sum(point) for point in points}
        return list(history.merits)

    tried = search()
    _require(len(tried) == len(every), "it stops while points are left; fall back on `untried`")
    _require(tried == search(), "the same seeds give other points; draw only from the seed of `ask`")
