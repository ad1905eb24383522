"""Common ways in which outside code looks ahead. Each is tried on a market with a strong edge, so that only a check
which names the slip stands between it and a GO."""

import numpy as np
import pytest

import truetune as tt
from benchmarks._slips import HONEST, SLIPS, market, strategy_for

NAMED = {
    "no shift": "own data",
    "a slow crossing, not shifted": "own data",
    "shift(-1)": "own data",
    "returns dated early": "shift(1)",
    "the whole sample's mean": "looks ahead",
    "a centred window": "looks ahead",
    "a week's last close, filled back": "looks ahead",
    "a stop by clipping the loss": "own data",
    "today's volume": "own data",
    "today's high, from yesterday's close": "over the gap",
    "today's high, from today's open": "random walks",
    "a stop that fills inside a gap": "over the gap",
    "today's gap, from yesterday's close": "over the gap",
    "buying at the low": "could not be had",
    "a signal from a global": "not in its data",
    "returns from a global": "whatever prices",
    "backtesting.py: a shifted indicator": "own data",
    "backtesting.py: the whole series in next": "own data",
    "vectorbt: tomorrow's signal": "own data",  # its other cases each take long to compile, so the benchmark has them
}
QUICK = {"audit": {"evidence": False, "repeats": 0}, "workers": 1}


def cases(named):
    return [pytest.param(name, marks=[pytest.mark.slow] * (":" in name)) for name in named]


def built(named, name, data):
    if ":" in name:
        pytest.importorskip(name.partition(":")[0].removesuffix(".py"))
    return strategy_for(named[name], data)


@pytest.mark.parametrize("name", cases(NAMED))
def test_a_slip_is_named(name):
    data = market(0, bars=300)
    found = tt.check_leaks(built(SLIPS, name, data), data)
    assert NAMED[name] in " ".join(found.problems)


@pytest.mark.parametrize("name", cases(name for name in HONEST if "vectorbt" not in name))  # it compiles long
def test_honest_code_is_not_accused(name):
    data = market(1, bars=300)
    assert tt.check_leaks(built(HONEST, name, data), data).problems == ()


def test_a_slip_makes_the_verdict_untrustworthy():
    result = tt.tune(strategy_for(SLIPS["no shift"], None), market(0, bars=300), **QUICK)
    assert (result.verdict, result.finding, result.expected) == ("NO_GO", "untrustworthy", None)


def test_a_supplied_column_may_not_be_traded_on_its_own_bar():
    data = market(2, bars=300)
    data["mood"] = np.random.default_rng(0).normal(size=len(data))

    def backtest(lag):
        return tt.external()(
            lambda frame: (frame.mood > 0).astype(float).shift(lag) * frame.close.pct_change()
        )

    assert "own data" in tt.check_leaks(backtest(0), data).problems[0]
    found = tt.check_leaks(backtest(1), data)
    assert found.clean and found.on_trust == ("mood",)
