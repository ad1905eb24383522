"""The sequential tests, read after every period: their false rates, and how soon they notice what is true."""

import numpy as np

from benchmarks._tools import show
from truetune.audit.sequential import (
    ALPHA,
    dependence,
    evidence_of_edge,
    evidence_of_shortfall,
    worst_case,
)

FUTURES, YEAR = 1000, 252
HOLDOUT, LATER = 3 * YEAR, 5 * YEAR


def _stormy(random, count):
    """Volatility that clusters, with fat tails on top."""
    level = np.convolve(random.normal(size=count + 199), 0.97 ** np.arange(200), "valid") * 0.12
    return np.exp(level - 0.244) * random.standard_t(5, count) / (5 / 3) ** 0.5


def _bet(chance):
    return lambda random, count: ((random.random(count) < chance) - chance) / (chance * (1 - chance)) ** 0.5


# Each has a mean of 0 and a standard deviation of 1.
SHAPES = {
    "normal": lambda random, count: random.normal(size=count),
    "fat tails (t, 3 degrees)": lambda random, count: random.standard_t(3, count) / 3**0.5,
    "stormy": _stormy,
    "a loss in 50 periods": _bet(0.98),
    "a loss in 500 periods": _bet(0.998),
    "a win in 20 periods": _bet(0.05),
    "mostly flat": lambda random, count: random.normal(size=count) * (random.random(count) < 0.1) / 0.1**0.5,
    "runs of 5 periods": lambda random, count: np.convolve(
        random.normal(size=count + 4), [5**-0.5] * 5, "valid"
    ),
}


def alarm(evidence):
    """The period at which the test first speaks; infinity if it never does."""
    crossed = np.flatnonzero(evidence >= -np.log(ALPHA))
    return crossed[0] + 1 if len(crossed) else np.inf


def called_below(shape, sharpe, sharpe_later, holdout=HOLDOUT, futures=FUTURES, passed=False):
    """With `passed`, only backtests that beat chance at 5% are traded, so their means flatter."""
    random, periods = np.random.default_rng(1), []
    while len(periods) < futures:
        noise = SHAPES[shape](random, holdout + LATER)
        backtest = noise[:holdout] + sharpe / YEAR**0.5
        if not passed or backtest.mean() * holdout**0.5 > 1.645 * backtest.std():
            periods.append(alarm(evidence_of_shortfall(backtest, noise[holdout:] + sharpe_later / YEAR**0.5)))
    return np.array(periods)


def earns_go(shape, sharpe, futures=FUTURES):
    """As on bars, where only the backtest says how much a period can lose."""
    random, periods = np.random.default_rng(2), []
    for _ in range(futures):
        returns = SHAPES[shape](random, 4 * HOLDOUT + LATER) + sharpe / YEAR**0.5
        backtest, later = returns[:-LATER], returns[-LATER:]
        periods.append(alarm(evidence_of_edge(later / worst_case(backtest, later), dependence(later))))
    return np.array(periods)


def _share(periods, years=5):
    return f"{np.mean(periods <= years * YEAR):.1%}"


def _speed(periods):
    median = np.median(periods)
    return *(_share(periods, years) for years in (1, 2, 5)), f"{median:.0f}" if np.isfinite(median) else "-"


def main():
    rows = [
        (
            shape,
            _share(called_below(shape, 2, 2)),
            _share(called_below(shape, 2, 2, holdout=60)),
            _share(called_below(shape, 1, 1, passed=True)),
            _share(earns_go(shape, 0)),
            _share(called_below(shape, 3, 0)),
            _share(earns_go(shape, 2)),
        )
        for shape in SHAPES
    ]
    false = ("False below", "Short hold-out", "Only those that passed", "False GO")
    show(("Returns", *false, "Sharpe 3 ended", "Sharpe 2 earns GO"), rows)
    changes = [(1, 0), (2, 0), (3, 0), (5, 0), (2, -2)]
    rows = [
        (f"Sharpe {was} to {now}: below", *_speed(called_below("normal", was, now))) for was, now in changes
    ]
    rows += [(f"Sharpe {sharpe}: GO", *_speed(earns_go("normal", sharpe))) for sharpe in (1, 2, 3, 5)]
    show(("", "In 1 year", "In 2", "In 5", "Median periods"), rows)
