"""The built-ins keep the contracts of `truetune.testing`, and each rule catches what breaks it."""

from itertools import count
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LogisticRegression

import truetune as tt
from tests.making import walk
from truetune.learn.catalogue import MODELS
from truetune.runs.examples import copy_example, example_names
from truetune.testing import check_model, check_objective, check_sampler, check_strategy
from truetune.venues.bars.venue import BarVenue


@pytest.mark.parametrize("name", example_names())
@pytest.mark.slow
def test_every_example_keeps_the_strategy_contract(name):
    copy_example(name, Path.cwd())
    check_strategy("study.toml", limits={"min_trades": 1})


@pytest.mark.parametrize("name", ["sma_cross", "rsi_reversion", "bollinger", "breakout"])
def test_built_in_rules_keep_it(name):
    assert name in BarVenue.builtins
    check_strategy(name, walk(1500))


def test_interest_on_idle_cash_is_no_breach():
    check_strategy("sma_cross", walk(1500), risk_free=0.03)


CALLS = count()


@pytest.mark.parametrize(
    ("rule", "told"),
    [
        (lambda bars, n=2: bars.close > bars.sma(n + next(CALLS)), "keep no state"),
        (lambda bars, n=2: np.roll(bars.close, -n) > bars.close, "looks ahead"),
        (lambda bars, n=2: 0, "none of 3 trials trades"),
        (lambda bars, n=2: bars.close > 1 / (n - 3), "ZeroDivisionError"),
    ],
)
def test_a_faulty_strategy_is_caught(rule, told):
    with pytest.raises(AssertionError, match=told):
        check_strategy(rule, walk(), space={"n": (2, 4)})


@pytest.mark.parametrize("regressor", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_built_in_models_keep_the_model_contract(name, regressor):
    check_model(name, regressor=regressor)


def test_estimators_keep_it_even_when_unseeded():
    check_model(LogisticRegression(), {"fit_intercept": False})
    check_model(GradientBoostingRegressor(subsample=0.5), regressor=True)


@pytest.mark.parametrize(
    ("chance", "told"),
    [
        (lambda table: table["a"].rank(pct=True), "depends on later rows"),
        (lambda table: np.random.default_rng().random(len(table)), "seed it"),
        (lambda table: table["b"] > 0, "misses a plain signal"),
    ],
)
def test_a_faulty_model_is_caught(chance, told):
    class Faulty:
        def fit(self, X, y):
            pass

        def predict_proba(self, X):
            return chance(X)

    with pytest.raises(AssertionError, match=told):
        check_model(Faulty())


@pytest.mark.parametrize("name", ["grid", "random", "anneal", "tpe"])
@pytest.mark.slow
def test_built_in_samplers_keep_the_sampler_contract(name):
    check_sampler(name)


@pytest.mark.parametrize(
    ("ask", "told"),
    [
        (lambda self, seed: self.untried(9, np.random.default_rng(), []), "same seeds"),
        (lambda self, seed: [(8.0, 0.0, 0.0, 1.0)], "outside the space"),
        (lambda self, seed: [(0.0, 0.0, 0.0, 1.0)], "in the history"),
        (lambda self, seed: [], "points are left"),
    ],
)
def test_a_faulty_sampler_is_caught(ask, told):
    with pytest.raises(AssertionError, match=told):
        check_sampler(type("Faulty", (tt.Sampler,), {"ask": ask}))


@pytest.mark.parametrize(
    "name", ["sharpe", "sortino", "calmar", "total_pnl", "mean_pnl", "hit_rate", "worst_case"]
)
def test_built_in_objectives_keep_the_objective_contract(name):
    check_objective(name, "sma_cross", walk(1500))


@pytest.mark.parametrize(
    ("objective", "told"),
    [
        (lambda result: result.returns, "must return one number"),
        (lambda result: result.sharp, "did you mean 'sharpe'"),
        (lambda result: next(CALLS), "keep no state"),
        (lambda result: np.nan, "finite score"),
    ],
)
def test_a_faulty_objective_is_caught(objective, told):
    with pytest.raises(AssertionError, match=told):
        check_objective(objective, "sma_cross", walk(1500))
