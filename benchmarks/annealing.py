"""The best score against the budget, for each sampler and for the simanneal package, over ten seeds.

All tune the built-in exchange strategy's eleven parameters on ten greyhound races for its worst-case P&L, and
a trial needs 20 matched bets to count. Every sampler is given the strategy's defaults as its first trial.
"""

import random
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
from simanneal import Annealer

from benchmarks._streams import ten_races
from benchmarks._tools import show
from truetune.core.clock import Window
from truetune.core.objective import Limits, Objective
from truetune.core.venue import StrategySpec
from truetune.search.backtests import BacktestScorer
from truetune.search.loop import Search
from truetune.search.plan import Plan
from truetune.search.trials import Task
from truetune.venues.exchange.builtins import exchange_rsi
from truetune.venues.exchange.venue import ExchangeVenue

BUDGETS, SEEDS = (100, 400, 1600, 3200), range(10)
MOST_FOR_TPE = 400  # beyond that it takes far longer to propose a trial than to run it
NO_SCORE = 1e4  # the energy of a point that does not count


@cache
def scorer():
    venue = ExchangeVenue({}, None, StrategySpec(exchange_rsi))
    with ten_races() as folder:
        data = venue.load(folder)
    objective = Objective("worst_case", limits=Limits(min_trades=20))
    return BacktestScorer(venue.strategy(), data, Window(0, len(data.times)), objective)


class Peer(Annealer):
    """simanneal, with a move and temperatures that were as good as any of four tried on other races."""

    Tmax, Tmin, updates, copy_strategy = 5.0, 0.05, 0, "slice"
    reach = 0.3  # the spread of a move, as a share of the parameter's range

    def __init__(self, scoring, budget):
        self.scoring, self.steps, self.space = scoring, budget - 1, scoring.space
        super().__init__(list(self.space.point({})))

    def move(self):
        while True:
            point, column = list(self.state), random.randrange(len(self.state))
            dimension = list(self.space.dimensions.values())[column]
            point[column] = dimension.shift(point[column], random.gauss(0, self.reach))
            if self.space.allows(tuple(point)):
                self.state = point
                return

    def energy(self):
        return min(-self.scoring(Task(np.array([self.state], dtype=float))).scores[0], NO_SCORE)


def best_scores(job):
    """By budget. Annealing cools over its budget, so it runs once for each; the others just go on."""
    sampler, seed = job

    def scores(budget):
        plan = Plan(sampler, seed, budget, (budget,), guess=scorer().space.params(scorer().space.point({})))
        return Search(scorer(), plan).run().trials.scores

    if sampler == "simanneal":
        random.seed(seed)
        return [-Peer(scorer(), budget).anneal()[1] for budget in BUDGETS]
    if sampler == "anneal":
        return [scores(budget).max() for budget in BUDGETS]
    found = scores(MOST_FOR_TPE if sampler == "tpe" else BUDGETS[-1])
    return [found[:budget].max() for budget in BUDGETS if budget <= len(found)]


def main(samplers=("anneal", "simanneal", "random", "tpe")):
    with ProcessPoolExecutor() as pool:
        best = {
            name: np.array(list(pool.map(best_scores, [(name, seed) for seed in SEEDS]))) for name in samplers
        }
    rows = []
    for name, table in best.items():
        cells = [f"{statistics.median(own):.2f} ({own.min():.2f} to {own.max():.2f})" for own in table.T]
        rows.append((name, *cells))
    show(("Median best score (range)", *(f"{budget:,} trials" for budget in BUDGETS)), rows)
    if {"anneal", "simanneal"} <= best.keys():
        wins = (best["anneal"][:, np.newaxis] > best["simanneal"]).mean(axis=(0, 1))
        print(
            "Share of pairs of runs in which ours beats simanneal:", ", ".join(f"{each:.0%}" for each in wins)
        )
