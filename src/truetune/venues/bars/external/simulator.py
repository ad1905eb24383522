"""Ledgers from an outside backtest's own returns. The twins and the paper account are truetune's."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.costs import CostModel
from truetune.core.errors import NotSupported
from truetune.core.ledger import Decisions, Ledger, Ledgers
from truetune.core.paper import Paper, Recorded
from truetune.core.protocols import Simulator
from truetune.core.strategy import Strategy
from truetune.venues.bars.data import BarData
from truetune.venues.bars.external.ledgers import Book
from truetune.venues.bars.external.outcome import WITHIN_A_BAR, Outcome

Outcomes = Sequence[Outcome]  # one for each symbol
AHEAD = 2  # the flat bars that are added for a paper account, on which its latest decision is seen
_TARGET = "outside_target"
_FOLLOWS = "The paper account follows the backtest's positions, with the study's own fills and costs."


def given_targets(bars: Any) -> Any:
    """The rule by which truetune's own account follows an outside backtest."""
    return bars[_TARGET]


def decided(outcome: Outcome, bars: int) -> Floats:
    """The position wanted at each of the first `bars` closes. Past the outcome's end, it stays as it was."""
    lag = 2 if outcome.basis == "open" else 1
    return np.append(outcome.targets, np.repeat(outcome.targets[-1:], lag))[lag : lag + bars]


def by_symbol(data: BarData, values: Iterable[Floats]) -> Decisions:
    symbols = np.repeat(np.arange(len(data.histories)), np.diff(data.offsets))
    times = np.concatenate([history.time for history in data.histories])
    return Decisions(times, symbols, np.concatenate([*values]), data.instruments)


@dataclass(frozen=True)
class ExternalSimulator(Simulator[BarData, Outcomes]):
    cash: float
    costs: CostModel | None  # those that are charged on top of the backtest's own
    follower: Strategy[Any, Any]  # `given_targets` under the study's account

    def book(self, data: BarData, orders: Outcomes, window: Window) -> Book:
        return Book(data, orders, window, self.cash, self.costs)

    def ledger(self, data: BarData, orders: Outcomes, window: Window) -> Ledger:
        return self.book(data, orders, window).ledger()

    def run(self, data: BarData, batch: Sequence[Outcomes], window: Window) -> Ledgers:
        books = [self.book(data, orders, window) for orders in batch]
        figures = [book.figures for book in books]
        columns = {name: np.array([own[name] for own in figures]) for name in figures[0]}
        return Ledgers(np.array([book.equity for book in books]), columns)

    def decisions(self, data: BarData, orders: Outcomes) -> Decisions:
        """The returns stand for them, since those show a leak in a size or a price as well as in a signal."""
        return by_symbol(data, (outcome.returns for outcome in orders))

    def blend(self, members: Iterable[Outcomes]) -> Outcomes:
        """An equal share of the account for each. Their trades are not netted, so each pays its own costs."""
        return [Outcome.mean_of(own) for own in zip(*members, strict=True)]

    def twins(self, data: BarData, orders: Outcomes, window: Window) -> Mapping[str, Ledger]:
        return self.follower.twins(_with_targets(data, orders), [{}], window)

    def misjudged(self, data: BarData, seed: int) -> BarData | None:
        seen: BarData | None = self.follower.simulator.misjudged(data, seed)
        return seen

    def paper(
        self, data: BarData, orders_for: Callable[[Window | None], Outcomes], recorded: Recorded
    ) -> Paper:
        orders = orders_for(Window(recorded.window(data.times).start, len(data.times) + AHEAD))
        if any(outcome.inferred and outcome.returns.any() for outcome in orders):
            mend = "return the `position` that made them beside the `returns`, and tune again"
            raise NotSupported("paper trading", "a backtest that gives only returns", mend)
        if any(outcome.fills_inside_bars or outcome.basis in WITHIN_A_BAR for outcome in orders):
            mend = "its stops and limits cannot be read from its positions, so write it with tt.orders"
            raise NotSupported("paper trading", "a backtest that trades inside its bars", mend)
        paper = self.follower.paper(_with_targets(data, orders), [{}], recorded)
        return replace(paper, notes=(*paper.notes, _FOLLOWS))


def _with_targets(data: BarData, orders: Outcomes) -> BarData:
    histories = [
        replace(history, extras={**history.extras, _TARGET: decided(outcome, len(history.time))})
        for history, outcome in zip(data.histories, orders, strict=True)
    ]
    return replace(data, histories=tuple(histories))
