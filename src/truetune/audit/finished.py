"""Tests of results whose strategy cannot be run again."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from truetune.audit import chance
from truetune.audit.auditor import Evidence
from truetune.audit.case import SEARCH
from truetune.audit.overfit import Overfit
from truetune.audit.sequential import dependence
from truetune.audit.sharpe import TrackRecord
from truetune.audit.stress import bootstrap_interval, break_even_cost
from truetune.core.arrays import Floats, Ints
from truetune.core.ledger import Ledger
from truetune.core.metrics import excess_returns
from truetune.core.seeds import stream

_DRAWS, _FEWEST_DRAWS = 4000, 400
_ALL_CELLS, _CELLS_AT_ONCE = 40_000_000, 1_000_000
_MOST_STRETCHES = 1000
_ROUNDING = 1e-4


def _drawn(width: int, draw: Callable[[int], Floats]) -> Floats:
    """`draw(count)` gives so many draws, from `width` random numbers each."""
    count, at_once = max(min(_DRAWS, _ALL_CELLS // width), _FEWEST_DRAWS), max(_CELLS_AT_ONCE // width, 1)
    return np.concatenate([draw(min(at_once, count - done)) for done in range(0, count, at_once)])


def in_stretches(leads: Floats, shortest: int = 1) -> Floats:
    """Sums over runs of periods that are long enough to be taken as independent."""
    length = max(round(4 * dependence(leads) - 3), shortest, math.ceil(len(leads) / _MOST_STRETCHES), 1)
    sums: Floats = np.add.reduceat(leads, np.arange(0, len(leads), length))
    return sums


def p_of_no_gain(gains: Floats) -> float:
    """The p-value of "these independent gains have a mean of 0 or less".

    It is a Bayesian bootstrap with the worst loss put in once more (after Gaffke, 2005). Student's test passes
    many small wins whose rare loss has come too seldom; this is exact where those are the only two results.
    """
    if not len(gains := gains[gains != 0]):
        return 1.0
    worst = min(gains.min(), -math.sqrt(np.mean(gains**2)))  # a few gains may have met no real loss yet
    scaled, random = np.append(gains, worst) / np.abs(gains).max(), stream(0, "finished gains")
    sums = _drawn(len(scaled), lambda count: random.standard_exponential((count, len(scaled))) @ scaled)
    return chance.p_value(0.0, (-sums).tolist())


def p_at_fair_odds(pnl: Floats, risks: Floats, wins: Floats, events: Ints) -> float:
    """The chance of as good a result, were each bet's odds fair. A bet loses its `risks` or gains its `wins`.

    Bets on one event share a draw. The result must also stand at level stakes, since a plan that stakes more after
    a loss wins nearly always, with no edge.
    """
    chances, random = risks / (risks + wins), stream(0, "finished bets")
    level = 1 / np.sqrt(risks * wins)  # each bet then has the same variance
    stakings = np.column_stack([np.full(len(pnl), level.min()), level])

    def draw(count: int) -> Floats:
        won = random.random((count, events.max() + 1))[:, events] < chances
        return np.asarray((won * (risks + wins) - risks) @ stakings)

    # Money is rounded, so a draw with the very same winners may fall short by a little.
    real, drawn = (pnl - _ROUNDING * np.abs(pnl)) @ stakings, _drawn(len(pnl), draw)
    return max(chance.p_value(own, draws.tolist()) for own, draws in zip(real, drawn.T, strict=True))


def evidence_of(
    ledgers: Mapping[str, Ledger],
    risk_free: float,
    trials: int,
    effective: float,
    spread: float | None = None,
    overfit: Overfit | None = None,
) -> Evidence:
    """What ledgers alone can show. `spread` is that of the trials' Sharpe ratios a period, where it is known."""
    searched = ledgers[SEARCH]
    records = {name: TrackRecord.of(excess_returns(ledger, risk_free)) for name, ledger in ledgers.items()}
    of_no_skill = max(len(searched.times) - 1, 1) ** -0.5
    return Evidence(
        probabilistic_sharpe={name: record.probabilistic() for name, record in records.items()},
        deflated_sharpe=records[SEARCH].deflated(trials, of_no_skill if spread is None else spread),
        deflated_by_luck=None,
        trials=trials,
        overfit=overfit,
        intervals={name: bootstrap_interval(ledger, risk_free, 0) for name, ledger in ledgers.items()},
        break_even_bps={name: break_even_cost(ledger) for name, ledger in ledgers.items()},
        neighbours=(),
        noise=(),
        importance={},
        start_drift=None,
        effective_trials=effective,
        deflated_by_effective_trials=records[SEARCH].deflated(effective, of_no_skill),
    )
