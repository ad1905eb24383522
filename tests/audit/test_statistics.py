import math
from collections import defaultdict

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.optimize import brentq

import truetune as tt
from tests.making import walk
from truetune.audit.chance import p_value
from truetune.audit.charges import Charge
from truetune.audit.importance import importance
from truetune.audit.luck import Luck, planned_repeats
from truetune.audit.overfit import overfit_probability
from truetune.audit.sharpe import TrackRecord, expected_maximum
from truetune.audit.significance import ALPHA, Scales, combine
from truetune.audit.stress import bootstrap_interval, break_even_cost
from truetune.core.space import Space
from truetune.search.trials import Trials


def test_probabilistic_sharpe_matches_published_values():
    assert TrackRecord(1.585 / 12**0.5, 24, -2.448, 10.164).probabilistic() == approx(0.913234, abs=1e-6)
    assert TrackRecord(1.585 / 12**0.5, 24).probabilistic() == approx(0.981591, abs=1e-6)
    assert TrackRecord(0.1, 101).probabilistic() == approx(0.841, abs=5e-4)


def test_expected_maximum_and_deflated_sharpe_match_published_values():
    expected = {1: 0, 1.2: 0, 2: 0.519755, 10: 1.574598, 100: 2.530603, 1000: 3.255122}
    assert {count: expected_maximum(count) for count in expected} == approx(expected, abs=1e-6)
    assert expected_maximum(200) == approx(2.77, abs=0.005)
    record, spread = TrackRecord(2.5 / 250**0.5, 1250, -3, 10), (0.5 / 250) ** 0.5
    assert record.deflated(100, spread) == approx(0.900397, abs=1e-6)
    assert record.deflated(46, spread) == approx(0.9505, abs=1e-4)
    assert TrackRecord(2.5 / 250**0.5, 1250).deflated(88, spread) == approx(0.9505, abs=1e-4)


def test_moments_are_raw_and_per_period():
    returns = np.random.default_rng(0).standard_t(5, 500) / 100
    record = TrackRecord.of(returns)
    assert (record.skew, record.kurtosis) == approx(
        (stats.skew(returns), stats.kurtosis(returns, fisher=False))
    )


def overfit(returns, groups):
    returns = np.array(returns, dtype=np.float32)
    return overfit_probability(np.stack([returns, returns**2], axis=1), np.ones(returns.shape[1]), groups)


def test_overfit_probability_matches_the_worked_example():
    trials = [
        (-2, 3, 1, -3, 1, 4, -2, 1),
        (3, 1, 1, -3, 0, 3, -2, 5),
        (-2, -3, 5, 1, 5, -2, 0, 0),
        (5, 1, 0, 2, 1, 0, 4, -1),
    ]
    found = overfit(trials, 4)
    assert (found.probability, found.reliable) == (approx(1 / 3), False)


def test_overfit_probability_is_a_half_on_noise_and_low_with_an_edge():
    noise = np.random.default_rng(0).normal(size=(60, 20, 160))
    assert np.mean([overfit(each, 8).probability for each in noise]) == approx(0.5, abs=0.07)
    noise[0, 3] += 1
    assert overfit(noise[0], 8).probability == 0


@pytest.mark.parametrize("share", [0.1, 0.25, 0.6])
def test_the_combined_p_value_is_uniform_with_no_edge(share):
    pairs = stats.qmc.Sobol(2, seed=0).random(2048)
    combined = np.array([combine(*pair, share) for pair in pairs])
    assert [np.mean(combined <= level) for level in (0.01, 0.05, 0.15)] == approx(
        [0.01, 0.05, 0.15], abs=0.004
    )


def test_the_search_dates_set_the_holdouts_limit_between_two_bounds():
    assert combine(1.0, 0.015, 0.25) <= ALPHA < combine(1.0, 0.025, 0.25)
    assert combine(1e-12, 0.49, 0.25) <= ALPHA < combine(1e-12, 0.51, 0.25)
    scales = Scales(Charge(pooled=3), Charge(pooled=2, effective_looks=2), 0.25)
    assert scales.p_value(scales.search_p_needed(0.1), 0.1) == approx(ALPHA, rel=1e-3)


@pytest.mark.parametrize("count", [19, 99, 499])
def test_a_p_value_beyond_every_draw_is_still_fair(count):
    random = np.random.default_rng(count)
    for level, kind in ((2e-3, stats.norm), (1e-4, stats.norm), (1e-3, stats.gumbel_r), (1e-4, stats.expon)):
        draws = kind.rvs(size=(400, count), random_state=random)
        # Each set of draws sets a bar; the true chance of clearing it must not exceed the level on average.
        bars = [
            brentq(lambda x, own, level: p_value(x, own) - level, -9, 1e4, (own, level), 1e-3)
            for own in draws
        ]
        assert kind.sf(bars).mean() <= 1.3 * level


def test_ties_count_against_go():
    assert Luck(1.0, (1.0, 0.5, 2.0), (), 3).p_value == 3 / 4


def test_stopping_the_luck_test_early_keeps_its_answer_and_does_not_inflate_p():
    random, pairs = np.random.default_rng(0), []
    for _ in range(300):
        copies, real, needed = (
            tuple(random.normal(size=99)),
            random.normal(1.5, 1.5),
            random.uniform(0.001, 0.3),
        )
        early = next(
            luck for count in range(100) if (luck := Luck(real, copies[:count], (), 99)).settled(needed)
        )
        pairs.append((early.p_value, Luck(real, copies, (), 99).p_value, needed, len(early.copies)))
    early, whole, needed, copies = np.array(pairs).T
    assert np.mean((early <= needed) == (whole <= needed)) > 0.98
    assert early.mean() == approx(whole.mean(), rel=0.1)
    assert (early[whole <= 0.01] <= 0.01).all()
    assert np.count_nonzero(copies < 19) > 45


@pytest.mark.parametrize("needed", [0, 0.004, 0.03, 0.05, 0.11, 0.2, 0.37, 0.8, 1])
def test_with_no_edge_a_luck_test_that_stops_early_gives_an_exact_p_value(needed):
    """Over every order of matches. With no edge, the next copy matches with chance (matches + 1) / (copies + 2)."""
    planned, going, ends = planned_repeats(99, needed), {0: 1.0}, []
    for drawn in range(planned + 1):
        following = defaultdict(float)
        for matched, chance in going.items():
            luck = Luck(1.0, (2.0,) * matched + (0.0,) * (drawn - matched), (), planned)
            if luck.settled(needed):
                ends.append((luck.p_value, chance, drawn))
            else:
                following[matched + 1] += chance * (matched + 1) / (drawn + 2)
                following[matched] += chance * (1 - (matched + 1) / (drawn + 2))
        going = following
    p_values, chances, copies = np.array(ends).T
    assert chances.sum() == approx(1)
    assert all(chances[p_values <= level].sum() <= level + 1e-9 for level in p_values)
    assert chances[p_values <= needed].sum() >= 0.95 * needed - 1 / (planned + 1)
    assert copies @ chances < 19


def test_at_the_break_even_cost_the_profit_is_gone():
    def ledger(fee):
        return (
            tt.backtest(
                lambda bars: bars.returns() > 0,
                walk(1500, memory=0.3),
                costs={"fee_bps": fee, "slippage_bps": 0, "borrow_rate": 0},
                holdout=0,
            )
            .grades["search"]
            .ledger
        )

    further = break_even_cost(ledger(2))
    assert further > 5
    assert math.log(ledger(2 + further).equity[-1] / 100_000) == approx(0, abs=0.02)
    assert break_even_cost(ledger(4 + further)) == approx(-2, abs=0.1)


def test_the_bootstrap_interval_agrees_with_arch():
    from arch.bootstrap import CircularBlockBootstrap

    ledger = tt.backtest("sma_cross", walk(2500, drift=0.0004), holdout=0).grades["search"].ledger
    peer = CircularBlockBootstrap(13, ledger.returns, seed=0).conf_int(
        lambda returns: returns.mean() / returns.std(ddof=1) * 252**0.5, 2000, method="percentile", size=0.9
    )
    assert bootstrap_interval(ledger, 0.0, 0).sharpe == approx(tuple(peer[:, 0]), abs=0.08)


@pytest.mark.parametrize("crowded", [False, True])
def test_importance_is_each_parameters_share_of_the_variance_wherever_the_trials_crowd(crowded):
    space = Space.parse({"a": (0.0, 1.0), "b": (0.0, 1.0), "c": ["x", "y"], "idle": (1, 50)})
    shares = np.random.default_rng(0).random((1500, 4))
    shares[500:, :2] *= 0.2 if crowded else 1
    points = space.spread(shares)
    scores = np.sin(2 * np.pi * points[:, 0]) + 2 * points[:, 1] + points[:, 2]
    found = importance(space, Trials(points, {"score": scores, "state": np.zeros(1500)}), 0)
    variances = {"a": 1 / 2, "b": 4 / 12, "c": 1 / 4, "idle": 0}
    assert list(found) == list(variances)
    assert found == approx({name: own / sum(variances.values()) for name, own in variances.items()}, abs=0.03)
