import math

import numpy as np
from pytest import approx
from scipy import stats

import truetune as tt
from tests.making import walk
from truetune.audit.holdout import HoldoutTest
from truetune.audit.luck import Luck
from truetune.audit.overfit import overfit_probability
from truetune.audit.sharpe import TrackRecord, expected_maximum
from truetune.audit.stress import bootstrap_interval, break_even_cost
from truetune.audit.verdict import ALPHA, combine, luck_p_needed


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


def test_the_combined_p_value_is_stouffers():
    expected = stats.combine_pvalues([0.03, 0.4], "stouffer", weights=np.sqrt([0.75, 0.25])).pvalue
    assert combine(0.03, 0.4, 0.25) == approx(expected)
    needed = luck_p_needed(HoldoutTest(0, 0.4, 50, ""), 0.25, looks=3)
    assert combine(needed, 0.4, 0.25) * 3 == approx(ALPHA)


def test_ties_count_against_go():
    assert Luck(1.0, (1.0, 0.5, 2.0), (), 3).p_value == 3 / 4


def test_stopping_the_luck_test_early_never_changes_its_answer():
    random, stopped_early = np.random.default_rng(0), 0
    for _ in range(300):
        copies, real, needed = tuple(random.normal(size=99)), random.normal(1, 1), random.uniform(0.001, 0.3)
        early = next(
            luck for count in range(100) if (luck := Luck(real, copies[:count], (), 99)).settled(needed)
        )
        assert (early.p_value <= needed) == (Luck(real, copies, (), 99).p_value <= needed)
        stopped_early += len(early.copies) < 50
    assert stopped_early > 60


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
