"""Forecasts and a betting policy, turned into ledgers."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.costs import CostModel
from truetune.core.ledger import Decisions, Ledger, Ledgers
from truetune.core.paper import Paper, Recorded
from truetune.core.protocols import Simulator
from truetune.core.report_items import ReportItem
from truetune.venues.markets import report
from truetune.venues.markets.book import YES, Book, open_book
from truetune.venues.markets.data import Panel
from truetune.venues.markets.forecasts import SCORES, Chances, MarketOrders
from truetune.venues.markets.kernel import FIGURES, Bets, simulate
from truetune.venues.markets.ledgers import Betting
from truetune.venues.markets.paper import paper_account

_FIGURES = (*FIGURES, *SCORES, "twin_return")
OrdersFor = Callable[[Window], MarketOrders]


class MarketSimulator(Simulator[Panel, MarketOrders]):
    lower_is_better: ClassVar = frozenset(SCORES)

    def __init__(self, costs: CostModel) -> None:
        self.costs = costs

    def _book(self, data: Panel) -> Book:
        return data.cache.get(self.costs, open_book, data, self.costs)

    def batch_size(self, data: Panel) -> int:
        return int(np.clip(2**18 // len(data.times), 1, 64))

    def _bet(
        self, data: Panel, orders: MarketOrders, window: Window, equity: Floats, figures: Floats
    ) -> Bets:
        marks, made = data.cache.get(("marks", window.stop), data.marks, window.stop), orders.forecast
        equity[0], figures[len(FIGURES) :] = orders.policy.bankroll, (*made.scores, 0.0)
        rule = orders.policy.rule()
        return simulate(self._book(data), made.chance, marks, rule, window, equity, figures[: len(FIGURES)])

    def run(self, data: Panel, batch: Sequence[MarketOrders], window: Window) -> Ledgers:
        equity, figures = np.ones((len(batch), len(window) + 1)), np.zeros((len(batch), len(_FIGURES)))
        for row, orders in enumerate(batch):
            self._bet(data, orders, window, equity[row], figures[row])
        return Ledgers(equity, dict(zip(_FIGURES, figures.T, strict=True)), compounding=False)

    def betting(self, data: Panel, orders: MarketOrders, window: Window) -> Betting:
        equity, figures = np.empty(len(window) + 1), np.empty(len(_FIGURES))
        bets = self._bet(data, orders, window, equity, figures)
        named = dict(zip(_FIGURES, figures.tolist(), strict=True))
        return Betting(data, self._book(data), window, orders.forecast.chance, bets, equity, named)

    def ledger(self, data: Panel, orders: MarketOrders, window: Window) -> Ledger:
        return self.betting(data, orders, window).ledger()

    def decisions(self, data: Panel, orders: MarketOrders) -> Decisions:
        """The stake on YES, or minus the stake on NO."""
        run = self.betting(data, orders, Window(orders.first_period, len(data.times)))
        stakes = np.where(run.bets.side == YES, run.bets.stake, -run.bets.stake)
        return Decisions(data.quotes.time[run.bets.row], run.contract, stakes, data.contracts.names)

    def paper(self, data: Panel, orders_for: OrdersFor, recorded: Recorded) -> Paper:
        # A quote that turns up after its time has passed is never bet on.
        fresh = Window(int(np.searchsorted(data.times, max(recorded.start, recorded.seen))), len(data.times))
        return paper_account(data, self._book(data), orders_for(fresh), fresh, recorded)

    def twins(self, data: Panel, orders: MarketOrders, window: Window) -> Mapping[str, Ledger]:
        if data.is_scattered:
            return {}
        flat = orders.policy.model_copy(update={"selection": "top_prob", "kelly": 0.0, "entry": "once"})
        believed = orders._replace(forecast=Chances.unscored(data.fair_price), policy=flat)
        return {"back the favourite": self.ledger(data, believed, window)}

    def report_items(
        self, data: Panel, orders_for: OrdersFor, windows: Mapping[str, Window]
    ) -> list[ReportItem]:
        return report.scorecard(
            {name: self.betting(data, orders_for(each), each) for name, each in windows.items()}
        )
