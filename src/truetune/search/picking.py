"""Choosing what to trade from the finished trials."""

from collections.abc import Iterable

import numpy as np

from truetune.core.metrics import Blocks, block_edges, resampled_sharpes
from truetune.core.objective import Objective, State
from truetune.core.seeds import stream
from truetune.core.space import Params
from truetune.search.backtests import BacktestScorer
from truetune.search.scorer import Scorer
from truetune.search.trials import Trials

BLEND_MEMBERS = 25

_FATES = {
    State.FAILED: "failed",
    State.PRUNED: "were pruned",
    State.NO_TRADES: "made no trade",
    State.RUINED: "lost the whole account",
    State.TOO_FEW_TRADES: "made fewer than limits.min_trades = {limits.min_trades} trades",
    State.TOO_MANY_TRADES: "made more than limits.max_trades = {limits.max_trades} trades",
    State.DRAWDOWN_TOO_DEEP: "fell further than limits.max_drawdown = {limits.max_drawdown}",
    State.UNDEFINED: "had an undefined score (not a finite number)",
}


def best_trial(trials: Trials, objective: Objective) -> int | None:
    """The number of the best trial that counts, the earliest on a tie; None if none counts."""
    return int(np.argmax(objective.merits(trials.columns))) if len(trials.complete) else None


def why_no_winner(trials: Trials, objective: Objective) -> str:
    fates = trials.fates().most_common()
    told = ", ".join(f"{count:,} {_FATES[state].format(limits=objective.limits)}" for state, count in fates)
    return f"No winner: of {len(trials):,} trials, {told}."


def choose(
    how: str, scorer: Scorer, trials: Trials, batches: Iterable[tuple[int, Blocks]], seed: int
) -> list[Params]:
    """The parameter sets to trade: the "best" trial's, or a "blend" of bootstrap winners. Empty if none counts."""
    best = best_trial(trials, scorer.objective)
    if best is None:
        return []
    numbers = [best]
    if how == "blend" and isinstance(scorer, BacktestScorer):
        numbers = bootstrap_winners(trials, batches, len(scorer.window), seed)
    return scorer.space.batch(trials.points[numbers])


def bootstrap_winners(
    trials: Trials, batches: Iterable[tuple[int, Blocks]], periods: int, seed: int
) -> list[int]:
    """The trial with the best Sharpe ratio in each block-bootstrap resample of the search window.

    Where all lose, it is the one that loses least.
    """
    lengths = np.diff(block_edges(periods))
    draws = stream(seed, "blend").multinomial(
        len(lengths), np.full(len(lengths), 1 / len(lengths)), BLEND_MEMBERS
    )
    best, winners = np.full(BLEND_MEMBERS, -np.inf), np.full(BLEND_MEMBERS, trials.complete[0])
    for first, blocks in batches:
        sharpes = resampled_sharpes(blocks, lengths, draws).T
        losing = (sharpes < 0) & np.isfinite(sharpes)
        sharpes[losing] = np.minimum(blocks[:, 0] @ draws.T, 0)[losing]
        sharpes[trials.columns["state"][first : first + len(blocks)] != State.COMPLETE] = -np.inf
        better = sharpes.max(axis=0) > best
        winners[better] = first + sharpes.argmax(axis=0)[better]
        best = np.maximum(best, sharpes.max(axis=0))
    return [int(winner) for winner in winners]
