"""Backtesting a pick on the study's windows, beside its twins."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from truetune.audit.effort import is_large
from truetune.core.clock import Window
from truetune.core.errors import StrategyError
from truetune.core.idle_threads import side_by_side
from truetune.core.ledger import Ledger
from truetune.core.metrics import measure
from truetune.core.protocols import Data, Pick
from truetune.core.strategy import Strategy
from truetune.report.contents import Graded
from truetune.runs.setup import MarketSetup
from truetune.search.processes import Lost
from truetune.search.workers import Workers

UNTUNED = "untuned defaults"


def grade(
    setup: MarketSetup, pick: Pick, windows: Collection[str], with_twins: bool = True
) -> dict[str, Graded]:
    strategy, risk_free = setup.strategy, setup.settings.risk_free

    def graded(name: str) -> Graded:
        window, data = setup.windows[name], setup.data_for(name)
        ledger, twins = strategy.backtest(data, pick, window), {}
        if with_twins:
            twins = {**strategy.twins(data, pick, window), **_untuned_twin(setup, pick, data, window)}
        score, state = setup.scorer.score_of(ledger)
        metrics = {"score": score, **measure(ledger, risk_free)}
        metrics |= strategy.model.winner_figures(data, pick[0], window) if strategy.model else {}
        return Graded(
            ledger, metrics, state, twins, {twin: measure(each, risk_free) for twin, each in twins.items()}
        )

    return dict(zip(windows, side_by_side(graded, [*windows], is_large(setup.data)), strict=True))


@dataclass(frozen=True)
class _Backtest:
    strategy: Strategy[Any, Any]
    data: Data
    window: Window
    known_to_end: Pick

    def compile(self) -> None:
        """A worker calls this before it starts the clock."""
        self(self.known_to_end[:1])

    def __call__(self, pick: Pick) -> Ledger | None:
        with suppress(StrategyError):
            return self.strategy.backtest(self.data, pick, self.window)
        return None


def _untuned_twin(setup: MarketSetup, pick: Pick, data: Data, window: Window) -> dict[str, Ledger]:
    """The defaults' backtest. No trial need have run them; if they fail or pass the timeout, they are no twin."""
    untuned, timeout = setup.strategy.space.untuned, setup.settings.search.timeout
    if untuned is None or [untuned] == list(pick):
        return {}
    job = _Backtest(setup.strategy, data, window, pick)
    if timeout is None:
        ledger: Ledger | Lost | None = job([untuned])
    else:  # it is for one trial on the search dates; each window gets it in proportion to its data
        with Workers(1) as worker:
            (ledger,) = worker.map(job, [[untuned]], timeout * len(data.times) / len(setup.scorer.data.times))
    return {UNTUNED: ledger} if isinstance(ledger, Ledger) else {}
