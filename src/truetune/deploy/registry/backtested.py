"""What a run's backtest leads one to expect of later periods. Its hold-out speaks, or else its search dates."""

from typing import Any

import numpy as np

from truetune.audit.case import HOLDOUT, SEARCH
from truetune.audit.expected import Expected, expected_range
from truetune.audit.sequential import standing
from truetune.core.arrays import Floats
from truetune.core.ledger import growth_of, returns_of
from truetune.core.paper import Paper
from truetune.deploy.registry.stored import StoredRun


def _window(run: StoredRun) -> str:
    return HOLDOUT if run.had_holdout else SEARCH


def _metric(run: StoredRun, name: str) -> Any:
    return run.record["metrics"][_window(run)].get(name) or 0


def _is_kelly(run: StoredRun) -> bool:
    policy = run.record["study"].get("policy")
    return isinstance(policy, dict) and "kelly" in policy and bool((policy | run.record["pick"][0])["kelly"])


def _alike(run: StoredRun, later: Floats, capital: float, compounding: bool) -> tuple[Floats, Floats, bool]:
    """The backtest's returns and the later ones, and whether they compound.

    A ledger of bets gives shares of the opening bank. Kelly stakes grow with the bank, so only shares of the bank
    of the day are alike from one day to the next.
    """
    equity = np.append(capital, run.curves["equity"][run.curves["window"] == _window(run)])
    if _is_kelly(run) and not compounding:
        return returns_of(equity, True), returns_of(growth_of(later, False), True), True
    return returns_of(equity, compounding), later, compounding


def judge(
    run: StoredRun, later: Floats, capital: float, compounding: bool
) -> tuple[Expected | None, str | None]:
    """The usual range for so many periods, and how the `later` returns stand by the sequential test."""
    past, later, compounding = _alike(run, later, capital, compounding)
    return expected_range(past, len(later), compounding), standing(past, later)


def edge_a_trade(run: StoredRun) -> float:
    """As a share of the account."""
    edge = min(_metric(run, "timing"), _metric(run, "total_return"))
    return float(max(edge, 0) / max(_metric(run, "trades"), 1))


def edge_over(run: StoredRun, paper: Paper) -> float:
    """The profit beyond its twin's that the backtest and `paper` together predict for the paper's periods."""
    values, timing = (paper.returns[name].to_numpy(float) for name in ("value", "timing"))
    past, later, compounding = _alike(run, values, paper.capital, paper.compounding)
    twin = 0 if _is_kelly(run) else past.sum() - _metric(run, "timing") + (values - timing).sum()
    mean = (past.sum() + later.sum() - max(twin, 0)) / (len(past) + len(later))
    return float(mean * (growth_of(later, True)[:-1].sum() if compounding else len(later)))
