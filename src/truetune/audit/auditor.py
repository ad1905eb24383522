"""The audit of one finished search: the verdict, and the evidence beside it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from pydantic import Field

from truetune.audit.case import HOLDOUT, SEARCH, Case
from truetune.audit.effective import effective_trials
from truetune.audit.effort import effort_for, make_room
from truetune.audit.holdout import holdout_test
from truetune.audit.importance import importance
from truetune.audit.leaks import StartDrift, start_drift
from truetune.audit.luck import FEWEST_REPEATS, USUAL_REPEATS, Luck, Repeat, best_of, luck_test
from truetune.audit.overfit import Overfit, overfit_of_search
from truetune.audit.sharpe import TrackRecord
from truetune.audit.stress import (
    Interval,
    Neighbour,
    Shaken,
    bootstrap_interval,
    break_even_cost,
    misjudged_lead,
    neighbours,
    noise_test,
)
from truetune.audit.verdict import Verdict, decide
from truetune.core.clock import Window
from truetune.core.errors import InputError, NotSupported, StrategyError
from truetune.core.ledger import Ledger
from truetune.core.metrics import excess_returns
from truetune.core.objective import State
from truetune.core.progress import Progress
from truetune.core.protocols import Data, Pick
from truetune.core.seeds import derive
from truetune.core.settings import Settings
from truetune.core.space import Params
from truetune.core.strategy import Strategy
from truetune.search.backtests import BacktestScorer
from truetune.search.loop import Searched
from truetune.search.store import Store
from truetune.search.trials import Trials
from truetune.search.workers import Workers

_COPIES, _TRIALS = 4, 6
_UNLIKE = 3  # times as many trades, or as few


class AuditSettings(Settings):
    """The `[audit]` table."""

    # The most searches on edge-free copies. By default 99; for a model 39, or none if they take too long.
    repeats: int | None = Field(None, ge=0, le=9_999)
    evidence: bool = True  # False gives the verdict alone
    min_deflated_sharpe: float = Field(0.75, ge=0, lt=1)  # what `promote` requires, beside a GO

    def repeats_for(self, strategy: Strategy[Any, Any]) -> int | None:
        """None where it depends on how long the search takes."""
        has_copies = strategy.null_model.has_copies
        if self.repeats and not has_copies:
            raise NotSupported(
                "audit.repeats", "this kind of data, which has no edge-free copy", "remove the setting"
            )
        if self.repeats and self.repeats < FEWEST_REPEATS:
            raise InputError(
                f"audit.repeats: p cannot reach 0.05 with under {FEWEST_REPEATS}; 0 turns them off"
            )
        if self.repeats is not None or not has_copies:
            return self.repeats or 0
        return None if strategy.model else effort_for(strategy).repeats


@dataclass(frozen=True)
class Evidence:
    """None of this changes the verdict. Mappings are by window: "search" and "holdout"."""

    probabilistic_sharpe: Mapping[str, float]
    deflated_sharpe: float  # against the best of this many trials with their observed spread
    deflated_by_luck: float | None  # against the mean best Sharpe ratio on the edge-free copies
    trials: int
    overfit: Overfit | None
    intervals: Mapping[str, Interval | None]
    break_even_bps: Mapping[str, float | None]
    neighbours: tuple[Neighbour, ...]
    noise: tuple[Shaken, ...]
    importance: Mapping[str, float]
    start_drift: StartDrift | None
    # With no luck test: against the best of this many independent trials, each with the spread of no skill.
    effective_trials: float | None = None
    deflated_by_effective_trials: float | None = None


@dataclass(frozen=True)
class Auditor:
    scorer: BacktestScorer
    searched: Searched
    store: Store
    data: Data  # all that may be seen
    holdout: Window | None
    pick: Pick
    ledgers: Mapping[str, Ledger]  # the pick's, by window
    progress: Progress

    def verdict(self, case: Case, repeats: int, workers: Workers, timeout: float | None) -> Verdict:
        """Run the two tests that `case` lacks, and decide."""
        scorer, plan = self.scorer, self.searched.plan
        case = replace(case, misjudged_lead=self._misjudged_lead())
        if case.carry_trade:
            return decide(case)
        if scorer.strategy.null_model.has_copies and (repeats or effort_for(scorer.strategy).reruns_pick):
            case = replace(
                case,
                unfair_copies=why_copies_mislead(
                    scorer, self.searched.trials, self.pick, case.leaks.on_trust, plan.seed
                ),
            )
        fixed = case.unfair_copies is not None
        if self.holdout:
            test = holdout_test(
                scorer.strategy,
                self.data,
                self.pick,
                self.holdout,
                self.ledgers[HOLDOUT],
                plan.seed,
                fixed,
                self.progress,
                workers,
            )
            case = replace(case, holdout=test)
        if repeats:
            hindsight = max(self.ledgers[SEARCH].hindsight, 0) if fixed else 0
            timing = best_of(self.searched.trials)[0] - hindsight
            needed = case.scales.search_p_needed(case.holdout_p) if case.leaks.clean else 0.0
            repeat = Repeat(scorer, plan, fixed)
            make_room(scorer.strategy, scorer.data, self.data)
            if timeout is None:
                workers.prepare(repeat, self.searched.seconds * USUAL_REPEATS)
            case = replace(
                case,
                luck=luck_test(repeat, timing, repeats, needed, workers, self.store, timeout, self.progress),
            )
            workers.forget()
        return decide(case)

    def _misjudged_lead(self) -> float | None:
        scorer, seed = self.scorer, self.searched.plan.seed
        windows = [(scorer.data, scorer.window), *([(self.data, self.holdout)] if self.holdout else [])]
        leads = [misjudged_lead(scorer.strategy, data, self.pick, window, seed) for data, window in windows]
        return None if None in leads else sum(lead or 0.0 for lead in leads)

    def evidence(
        self, winner: Params, luck: Luck | None, workers: Workers, timeout: float | None
    ) -> Evidence:
        self.progress.update("Stress tests", 0, 1)
        scorer, trials, seed = self.scorer, self.searched.trials, self.searched.plan.seed
        year, risk_free = self.data.periods_per_year, scorer.objective.risk_free
        records = {
            name: TrackRecord.of(excess_returns(ledger, risk_free)) for name, ledger in self.ledgers.items()
        }
        sharpes = _finite(trials.columns["sharpe"]) / math.sqrt(year)
        by_luck = _finite(np.array(luck.copy_sharpes if luck else ())) / math.sqrt(year)
        effective = by_effective = None
        if not len(by_luck):
            pruned, periods = trials.fates()[State.PRUNED], len(scorer.window)
            effective = effective_trials(self.store.blocks(), periods, pruned / (len(trials) - pruned), seed)
            by_effective = records[SEARCH].deflated(effective, max(periods - 1, 1) ** -0.5)
        return Evidence(
            probabilistic_sharpe={name: record.probabilistic() for name, record in records.items()},
            deflated_sharpe=records[SEARCH].deflated(
                len(trials), float(sharpes.std(ddof=1)) if len(sharpes) > 1 else 0.0
            ),
            deflated_by_luck=records[SEARCH].probabilistic(float(by_luck.mean())) if len(by_luck) else None,
            trials=len(trials),
            overfit=overfit_of_search(trials, self.store.blocks(), len(scorer.window), seed),
            intervals={
                name: bootstrap_interval(ledger, risk_free, seed) for name, ledger in self.ledgers.items()
            },
            break_even_bps={name: break_even_cost(ledger) for name, ledger in self.ledgers.items()},
            neighbours=neighbours(scorer, winner, workers, timeout),
            noise=noise_test(scorer, self.pick, seed),
            importance=importance(scorer.space, trials, seed),
            start_drift=start_drift(scorer.strategy, self.data, self.pick),
            effective_trials=effective,
            deflated_by_effective_trials=by_effective,
        )


def _finite(values: np.ndarray) -> np.ndarray:
    finite: np.ndarray = values[np.isfinite(values)]
    return finite


def why_copies_mislead(
    scorer: BacktestScorer, trials: Trials, pick: Pick, columns: Sequence[str], seed: int
) -> str | None:
    """`columns` are the supplied ones that the pick reads.

    A supplied column may follow the real prices, as a stored mean does, and then means something else on a
    copy. Nothing shows whether it does, so any trial that reads one is enough.
    """
    strategy, data, window = scorer.strategy, scorer.data, scorer.window
    if columns:
        return f"it reads {', '.join(map(repr, columns))}, which a copy cannot redraw along with its prices or results"
    if not effort_for(strategy).reruns_pick:
        return None
    counted = trials.points[trials.complete]
    others = scorer.space.batch(counted[:: math.ceil(len(counted) / _TRIALS)])
    if any(strategy.signal.supplied_columns(strategy, data, [params]) for params in others):
        return (
            "some trials read a supplied column, which a copy cannot redraw along with its prices or results"
        )
    copies = (scorer.edge_free(derive(seed, "luck", number)).data for number in range(_COPIES))
    try:
        real, *copied = (
            float(strategy.run_pick(each, pick, window).figures["trades"][0])
            for each in chain([data], copies)
        )
    except StrategyError:
        return "it fails on a copy's prices"
    if real + 2 > _UNLIKE * (max(copied) + 2) or _UNLIKE * (real + 2) < min(copied) + 2:
        return f"it makes {real:,.0f} trades on the real prices, and {min(copied):,.0f} to {max(copied):,.0f} on copies"
    return None
