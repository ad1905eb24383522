"""Backtesting a pick on the study's windows, beside its twins."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from truetune.core.clock import Window
from truetune.core.errors import StrategyError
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
    strategy, risk_free, grades = setup.strategy, setup.settings.risk_free, {}
    untuned = _untuned_twins(setup, pick, windows) if with_twins else {}
    for name in windows:
        window, data = setup.windows[name], setup.data_for(name)
        ledger, twins = strategy.backtest(data, pick, window), {}
        if with_twins:
            twins = dict(strategy.twins(data, pick, window))
            twins |= {UNTUNED: untuned[name]} if name in untuned else {}
        score, state = setup.scorer.score_of(ledger)
        metrics = {"score": score, **measure(ledger, risk_free)}
        metrics |= strategy.model.winner_figures(data, pick[0], window) if strategy.model else {}
        grades[name] = Graded(
            ledger, metrics, state, twins, {twin: measure(each, risk_free) for twin, each in twins.items()}
        )
    return grades


@dataclass(frozen=True)
class _Backtests:
    strategy: Strategy[Any, Any]
    windows: dict[str, tuple[Data, Window]]
    known_to_end: Pick

    def compile(self) -> None:
        """A worker calls this before it starts the clock."""
        self(self.known_to_end[:1])

    def __call__(self, pick: Pick) -> dict[str, Ledger]:
        ledgers = {}
        for name, (data, window) in self.windows.items():
            with suppress(StrategyError):
                ledgers[name] = self.strategy.backtest(data, pick, window)
        return ledgers


def _untuned_twins(setup: MarketSetup, pick: Pick, windows: Collection[str]) -> dict[str, Ledger]:
    """The defaults' backtests. No trial need have run them; if they fail or pass the timeout, they are no twin."""
    untuned, timeout = setup.strategy.space.untuned, setup.settings.search.timeout
    if untuned is None or [untuned] == list(pick):
        return {}
    wanted = {name: (setup.data_for(name), setup.windows[name]) for name in windows}
    job = _Backtests(setup.strategy, wanted, pick)
    if timeout is None:
        return job([untuned])
    # The timeout is for one trial on the search dates; each window gets it in proportion to its data.
    allowed = timeout * sum(len(data.times) for data, _ in wanted.values()) / len(setup.scorer.data.times)
    with Workers(1) as worker:
        (ledgers,) = worker.map(job, [[untuned]], allowed)
    return {} if isinstance(ledgers, Lost) else ledgers
