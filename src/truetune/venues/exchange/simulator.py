"""Steps replayed on exchange streams, under an account and its costs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import ClassVar

import numpy as np

from truetune.core.bet_tables import bet_tables, unmatched_table
from truetune.core.clock import Window
from truetune.core.errors import StrategyError
from truetune.core.ledger import Decisions, Ledger, Ledgers
from truetune.core.paper import Paper, Recorded
from truetune.core.protocols import Simulator
from truetune.core.report_items import ReportItem
from truetune.venues.exchange import book, ledgers
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.paper import paper_account
from truetune.venues.exchange.replay import Played, Replayer, all_orders, runners_of_orders
from truetune.venues.exchange.report import market_items
from truetune.venues.exchange.settings import ExchangeSettings
from truetune.venues.exchange.settling import TRADES
from truetune.venues.exchange.signal import StepOrders
from truetune.venues.exchange.tape import BACK, MILLISECOND, Recording
from truetune.venues.exchange.twin import on_a_timer

_MOMENTS = 400  # at which the report looks at its market
OrdersFor = Callable[[Window], StepOrders]


class ExchangeSimulator(Simulator[StreamData, StepOrders]):
    lower_is_better: ClassVar = frozenset({"commission"})
    least_batch: ClassVar = book.LANES

    def __init__(self, settings: ExchangeSettings) -> None:
        self.settings = settings

    def _replayer(self, orders: StepOrders) -> Replayer:
        step = orders.step
        return Replayer(step.compiled(), step.first_state, self.settings, len(step.columns), step.lanes)

    def batch_size(self, data: StreamData) -> int:
        return 64

    def run(self, data: StreamData, batch: Sequence[StepOrders], window: Window) -> Ledgers:
        rows = batch[0].step.rows([orders.params for orders in batch])
        return ledgers.batch_ledgers(
            self._replayer(batch[0]).totals(data, window, rows), self.settings.account.bank
        )

    def play(self, data: StreamData, orders: StepOrders, markets: Sequence[Recording]) -> list[Played]:
        """Each market replayed from its first update, which also rebuilds the step's state and positions."""
        replayer, params = self._replayer(orders), orders.step.rows([orders.params])
        try:
            return replayer.play(data, markets, params)
        except StrategyError as error:
            raise StrategyError(f"the strategy failed with {orders.params}: {error}") from None

    def events(self, data: StreamData, orders: StepOrders, window: Window) -> list[list[Played]]:
        events = data.events[window.periods]
        played = iter(self.play(data, orders, [market for event in events for market in event]))
        return [list(islice(played, len(event))) for event in events]

    def ledger(self, data: StreamData, orders: StepOrders, window: Window) -> Ledger:
        return ledgers.full_ledger(data, window, self.events(data, orders, window), self.settings)

    def paper(self, data: StreamData, orders_for: OrdersFor, recorded: Recorded) -> Paper:
        play = partial(self.play, data, orders_for(recorded.window(data.times)))
        return paper_account(data, play, self.settings.account, recorded)

    def decisions(self, data: StreamData, orders: StepOrders) -> Decisions:
        """Each bet sent, as what it adds if its runner wins rather than loses."""
        markets = self.play(data, orders, sorted(data.markets, key=lambda each: each.listing.market_id))
        sent = all_orders(markets)
        return Decisions(
            sent["_sent"].astype(np.int64) * MILLISECOND,
            runners_of_orders(markets),
            np.where(sent["_side"] == BACK, 1, -1) * sent["stake"] * sent["_asked"],
            tuple(name for market in markets for name in market.instruments),
        )

    def twins(self, data: StreamData, orders: StepOrders, window: Window) -> Mapping[str, Ledger]:
        timed = on_a_timer(self._replayer(orders), data, self.events(data, orders, window))
        return {"same bets on a timer": ledgers.full_ledger(data, window, timed, self.settings)}

    def report_items(
        self, data: StreamData, orders_for: OrdersFor, windows: Mapping[str, Window]
    ) -> list[ReportItem]:
        results = {name: self.ledger(data, orders_for(window), window) for name, window in windows.items()}
        standing = {name: each.trades[each.trades["turnover"] > 0] for name, each in results.items()}
        unmatched = {name: each.unmatched for name, each in results.items() if each.unmatched is not None}
        return [
            *self._one_market(data, orders_for, windows),
            *bet_tables(standing),
            *unmatched_table(unmatched),
        ]

    def _one_market(
        self, data: StreamData, orders_for: OrdersFor, windows: Mapping[str, Window]
    ) -> list[ReportItem]:
        wanted = self.settings.show_market
        shown = list(windows.values())[0 if wanted else -1 :]
        orders = orders_for(shown[-1])
        markets = [market for window in shown for event in data.events[window.periods] for market in event]
        played = self.play(
            data, orders, [each for each in markets if wanted in (None, each.listing.market_id)]
        )
        end = max(played, key=lambda market: market.totals[TRADES], default=None)
        if end is None or not (len(end.orders) or wanted):
            return []
        # From a little before its first bet. The state at a moment is what a replay cut there ends with.
        last = end.market.listing.last_time
        first = end.orders["_sent"].min(initial=last - 300_000)
        times = np.linspace(max(first - (last - first) / 4, end.market.listing.first_time), last, _MOMENTS)
        moments = [self.play(replace(data, cut=time), orders, [end.market])[0] for time in times]
        spec = orders.step.spec
        rows = enumerate(spec.runner_state, start=len(spec.state))
        return market_items(end, times, moments, {name: row for row, name in rows if name[0] != "_"})
