"""What the verdict says beside GO or NO_GO."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.audit.test_history import QUICK, momentum
from tests.making import table, walk


def failed(result):
    return [check.name for check in result.audit.checks if not check.passed]


def from_returns(returns):
    close = 100 * np.cumprod(1 + returns)
    opens = np.append(100, close[:-1])
    return table(
        np.column_stack([opens, np.maximum(opens, close), np.minimum(opens, close), close]), "2000-01-03"
    )


def test_a_stored_mean_is_tested_with_its_decisions_fixed_and_a_real_edge_in_it_is_go():
    data = walk(1500, 1, memory=0.3)
    data["mean"] = data.close.rolling(3).mean()
    result = tt.tune(lambda bars: np.sign(bars.close - bars["mean"]), data, **QUICK)
    assert (result.verdict, result.finding, result.audit.luck.fixed_decisions) == ("GO", "edge", True)
    assert "Taken on trust" in result.reasons[0]
    assert not tt.tune(momentum, data, **QUICK).audit.luck.fixed_decisions


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.slow
def test_trading_with_or_against_a_stored_level_has_fair_p_values(side):
    def p_value(seed):
        data = walk(500, seed)
        data["level"] = data.close.rolling(30).mean()
        settings = QUICK | {"audit": {"evidence": False, "repeats": 19}, "holdout": 0}
        return tt.tune(lambda bars: side * np.sign(bars.close - bars.level), data, **settings).audit.p_value

    assert 0.38 < np.mean([p_value(seed) for seed in range(20)]) < 0.72


def test_a_twin_that_knows_the_average_exposure_flatters_a_contrarian_by_its_hindsight():
    def leads(seed):
        rule = lambda bars: np.sign(bars.close[0] - bars.close)  # noqa: E731
        ledger = tt.backtest(rule, walk(300, seed), holdout=0, costs="free").grades["search"].ledger
        return ledger.lead.sum(), ledger.lead.sum() - ledger.hindsight

    with_hindsight, without = np.mean([leads(seed) for seed in range(60)], axis=0)
    assert with_hindsight > 0.05
    assert abs(without) < with_hindsight / 2


def test_an_edge_that_has_died_gets_no_go_even_where_the_holdout_is_ahead():
    data = pd.concat([walk(2000, 0, memory=0.4), walk(1000, 5, start="2017-09-04")])
    data.iloc[2000:, :4] *= data.close.iloc[1999] / 100
    result = tt.tune(momentum, data, space={"period": [1, 2]}, **QUICK)
    assert result.holdout["timing"] > 0
    assert (result.finding, "still there" in failed(result)) == ("no edge", True)
    assert result.audit.eras[0].standard_errors > 3 > result.audit.eras[-1].standard_errors
    assert result.expected.high < result.metrics["sharpe"]


def test_good_timing_that_still_loses_money_gets_no_go():
    data = walk(2000, 2, drift=0.004, memory=0.25)
    result = tt.tune(lambda bars: -0.2 - 0.1 * (bars.returns(1) < 0.004), data, **QUICK)
    assert failed(result)[:1] == ["profit"]


def test_a_few_positions_fitted_to_the_chart_are_stopped_by_their_count_alone():
    returns = np.random.default_rng(3).normal(0, 0.01, 2000)
    swings = np.convolve(returns, np.ones(100), "valid")
    held = np.zeros(2000)
    for start in (100, 550, 1000, 1500):
        held[start + swings[start : start + 340].argmax() - 1 :][:100] = 1
    for day in np.flatnonzero((returns[1:] < 0) & (np.convolve(held, np.ones(5), "same")[:-1] == 0))[[9, 99]]:
        held[day] = 1  # two small losses, for show
    edges = np.flatnonzero(np.diff(held, prepend=0)).tolist()
    result = tt.tune(
        lambda bars: np.searchsorted(edges, range(len(bars)), "right") % 2, from_returns(returns), **QUICK
    )
    assert failed(result) == ["enough trades"]


def test_a_ruined_account_is_evidence_against():
    returns = np.random.default_rng(0).normal(0.002, 0.005, 800)
    returns[700] = -0.3
    settings = QUICK | {"account": {"max_leverage": 5}, "read": {"jumps": "real"}}
    result = tt.tune(lambda bars: 5.0 * (np.arange(len(bars)) % 9 > 0), from_returns(returns), **settings)
    assert result.finding == "no edge"
    assert "more data" not in " ".join([*result.reasons, result.next_step])


def test_volatility_targeting_is_told_what_it_does_achieve():
    storms = np.where(np.arange(3000) // 150 % 3 == 0, 0.025, 0.006)
    data = from_returns(np.random.default_rng(1).normal(0.0005, storms))
    result = tt.tune(lambda bars: np.minimum(0.005 / bars.std(20, bars.returns(1)), 1), data, **QUICK)
    split = result.audit.profit_split["search"]
    assert (result.verdict, split.risk_control > 0) == ("NO_GO", True)
    assert "risk control" in " ".join(result.reasons)
    assert sum(astuple(split)) == approx(result.metrics["total_return"])


@pytest.mark.parametrize(("mean", "verdict"), [(2e-4, "GO"), (0, "NO_GO")])
def test_a_hedged_carry_is_judged_as_carry(mean, verdict):
    prices = walk(1000, freq="D")
    rates = np.random.default_rng(4).normal(mean, 3e-4, 1000)
    paid = pd.DataFrame({"time": prices.index + pd.Timedelta("8h"), "symbol": "PERP", "rate": rates})
    pd.concat([paid, paid.assign(symbol="SPOT", rate=0.0)]).to_csv("funding.csv", index=False)
    hedged = tt.strategy(universe=True)(lambda universe: {"SPOT": 0.5, "PERP": -0.5})
    costs = {"fee_bps": 0, "slippage_bps": 0, "borrow_rate": 0, "funding": "funding.csv"}
    result = tt.tune(hedged, {"SPOT": prices, "PERP": prices}, **QUICK | {"costs": costs})
    assert result.verdict == verdict
    if verdict == "GO":
        assert "judged as carry" in " ".join(result.reasons)
        assert result.audit.profit_split["holdout"].carry > result.holdout["total_return"] / 2


def test_the_expected_sharpe_is_corrected_for_selection():
    settings = QUICK | {"sampler": "random", "trials": 60, "audit": {"repeats": 0, "evidence": False}}
    rule = tt.strategy(key=(0, 10**6))(
        lambda bars, key=0: np.random.default_rng(key).choice([-1, 1], len(bars))
    )
    results = [tt.tune(rule, walk(750, seed), **settings) for seed in range(15)]
    assert np.mean([each.metrics["sharpe"] for each in results]) > 1.2
    assert abs(np.mean([each.expected.sharpe for each in results])) < 0.3
    assert sum(each.expected.low < 0 < each.expected.high for each in results) >= 12
    assert results[0].to_dict()["expected"].keys() == {"sharpe", "low", "high"}
