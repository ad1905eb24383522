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
from truetune.venues.markets.closing_value import CLOSING_FIGURES, closing_figures, fair_close
from truetune.venues.markets.data import Panel
from truetune.venues.markets.forecasts import SCORES, Chances, MarketOrders
from truetune.venues.markets.kernel import FIGURES, Bets, simulate
from truetune.venues.markets.ledgers import Betting
from truetune.venues.markets.marking import Marks, mark_to_market
from truetune.venues.markets.paper import paper_account, resumed
from truetune.venues.markets.policy import Policy
from truetune.venues.markets.selection import Wishes
from truetune.venues.markets.trading import Path, Trading

_FIGURES = (*FIGURES, *SCORES, "twin_return", "profit_on_turnover")
_TURNOVER = FIGURES.index("turnover")
OrdersFor = Callable[[Window], MarketOrders]


def _figure_names(data: Panel) -> tuple[str, ...]:
    return _FIGURES if data.contracts.closing is None else (*_FIGURES, *CLOSING_FIGURES)


class MarketSimulator(Simulator[Panel, MarketOrders]):
    lower_is_better: ClassVar = frozenset(SCORES)

    def __init__(self, costs: CostModel) -> None:
        self.costs, self._key = costs, repr(costs)

    def _book(self, data: Panel, bid_below: float | None) -> Book:
        return data.cache.get((self._key, bid_below), open_book, data, self.costs, bid_below)

    def batch_size(self, data: Panel) -> int:
        return int(np.clip(2**18 // len(data.times), 1, 64))

    def _bet(
        self,
        data: Panel,
        book: Book,
        wishes: Wishes,
        orders: MarketOrders,
        window: Window,
        equity: Floats,
        figures: Floats,
    ) -> Bets:
        policy, trading = orders.policy, None
        marks = data.cache.get(("marks", window.stop), Marks.of, data, window.stop)
        if policy.rests or policy.exits:
            path = data.cache.get(("path", self._key), Path.of, data, self.costs, self._book(data, None))
            trading = Trading.of(path, orders.forecast.chance, policy)
        equity[0] = policy.bankroll
        bets = simulate(
            book, wishes, marks.last, policy.rule(), trading, window, equity, figures[: len(FIGURES)]
        )
        mark_to_market(data, book, marks, bets, window, equity)
        on_turnover = (equity[-1] - equity[0]) / (figures[_TURNOVER] or np.nan)
        figures[len(FIGURES) : len(_FIGURES)] = (*orders.forecast.scores, 0.0, on_turnover)
        if data.contracts.closing is not None:
            close = data.cache.get("fair close", fair_close, data)
            figures[len(_FIGURES) :] = closing_figures(book, bets, close, window.stop)
        return bets

    def run(self, data: Panel, batch: Sequence[MarketOrders], window: Window) -> Ledgers:
        names = _figure_names(data)
        equity, figures = np.ones((len(batch), len(window) + 1)), np.zeros((len(batch), len(names)))
        for row, orders in enumerate(batch):
            book = self._book(data, orders.policy.bid_below)
            self._bet(data, book, orders.wishes, orders, window, equity[row], figures[row])
        return Ledgers(equity, dict(zip(names, figures.T, strict=True)), compounding=False)

    def _betting(
        self, data: Panel, book: Book, wishes: Wishes, orders: MarketOrders, window: Window
    ) -> Betting:
        names = _figure_names(data)
        equity, figures = np.empty(len(window) + 1), np.empty(len(names))
        bets = self._bet(data, book, wishes, orders, window, equity, figures)
        named = dict(zip(names, figures.tolist(), strict=True))
        return Betting(data, book, orders.policy, window, wishes.chance, bets, equity, named)

    def betting(self, data: Panel, orders: MarketOrders, window: Window) -> Betting:
        return self._betting(data, self._book(data, orders.policy.bid_below), orders.wishes, orders, window)

    def ledger(self, data: Panel, orders: MarketOrders, window: Window) -> Ledger:
        return self.betting(data, orders, window).ledger()

    def decisions(self, data: Panel, orders: MarketOrders) -> Decisions:
        """The stake ordered on YES, or minus that on NO. A sale has the other sign."""
        run = self.betting(data, orders, Window(orders.first_period, len(data.times)))
        bets, sign = run.bets, np.where(run.bets.side == YES, 1, -1)
        rows = np.append(bets.row, bets.sold_at[run.is_sold])
        stakes = np.append(sign * bets.ordered, -(sign * bets.stake)[run.is_sold])
        order = np.argsort(rows, kind="stable")
        times, contracts = data.quotes.time[rows[order]], data.quotes.contract[rows[order]]
        return Decisions(times, contracts, stakes[order], data.contracts.names)

    def paper(self, data: Panel, orders_for: OrdersFor, recorded: Recorded) -> Paper:
        # A quote that turns up after its time has passed is never bet on.
        end = len(data.times)
        start = int(np.searchsorted(data.times, recorded.start))
        fresh = max(start, int(np.searchsorted(data.times, recorded.seen)))
        orders = orders_for(Window(fresh, end))
        if orders.policy.exit_edge is not None:  # older bets are sold on the forecasts since
            orders = orders_for(Window(start, end))
        window = Window(max(start, orders.first_period), end)
        book = self._book(data, orders.policy.bid_below)
        book, wishes = resumed(data, book, orders.wishes, max(fresh, window.start), recorded)
        return paper_account(self._betting(data, book, wishes, orders, window), recorded)

    def twins(self, data: Panel, orders: MarketOrders, window: Window) -> Mapping[str, Ledger]:
        if data.is_scattered:
            return {}
        flat = Policy(selection="top_prob", stake=orders.policy.stake, bankroll=orders.policy.bankroll)
        believed = MarketOrders(Chances.unscored(data.fair_price), flat, orders.first_period)
        return {"back the favourite": self.ledger(data, believed, window)}

    def report_items(
        self, data: Panel, orders_for: OrdersFor, windows: Mapping[str, Window]
    ) -> list[ReportItem]:
        runs = {name: self.betting(data, orders_for(each), each) for name, each in windows.items()}
        return [*report.bets(runs), *report.scorecard(runs)]
