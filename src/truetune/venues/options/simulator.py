"""Option orders, turned into ledgers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.clock import Window
from truetune.core.ledger import Decisions, Ledger, Ledgers
from truetune.core.paper import Paper, Recorded
from truetune.core.protocols import Simulator
from truetune.core.report_items import ReportItem
from truetune.venues.options import report
from truetune.venues.options.broker import OptionBroker, OptionOrders
from truetune.venues.options.data import OptionData
from truetune.venues.options.ledgers import SOURCES, full_ledger
from truetune.venues.options.paper import paper_account
from truetune.venues.options.settings import OptionSettings

ALWAYS = "Always"
OrdersFor = Callable[[Window], OptionOrders]


class OptionSimulator(Simulator[OptionData, OptionOrders]):
    def __init__(self, settings: OptionSettings) -> None:
        self.settings, self.broker = settings, OptionBroker(settings)

    def batch_size(self, data: OptionData) -> int:
        return 8

    def run(self, data: OptionData, batch: Sequence[OptionOrders], window: Window) -> Ledgers:
        runs = [self.broker.run(data, orders, window) for orders in batch]
        figures = {
            name: np.array([run.figures[name] for run in runs], float) for name in self.broker.figure_names
        }
        equity, cash_rates = np.array([run.equity for run in runs]), self.broker.cash_rates(data, window)
        return Ledgers(equity, figures, compounding=False, cash_rates=cash_rates)

    def ledger(self, data: OptionData, orders: OptionOrders, window: Window) -> Ledger:
        traded = self.broker.run(data, orders, window, detail=True)
        ledger = full_ledger(
            data, window, traded, self.settings.options.multiplier, self.broker.cash_rates(data, window)
        )
        data.cache.get((self, orders.key, window), lambda: ledger.trades)
        return ledger

    def beside_always(
        self, data: OptionData, orders: OptionOrders, window: Window
    ) -> dict[str, pd.DataFrame]:
        """The trades of the orders and of their twin. A backtest that was made already is not made again."""
        known, trades = data.up_to(window.stop).cache, {}
        for name, own in {"Strategy": orders, ALWAYS: _always(orders)}.items():
            made = known.peek((self, own.key, window))
            trades[name] = self.ledger(data, own, window).trades if made is None else made
        return trades

    def decisions(self, data: OptionData, orders: OptionOrders) -> Decisions:
        """For each symbol, the order wanted if flat (from 1; 0 for none), and all else that `enter` gave.

        An exit sees only these and its own trade, so it cannot look ahead if they do not.
        """
        series: dict[str, Any] = {}
        times = []
        for symbol, wishes in orders.wishes.items():
            name, legs = data.instruments[symbol], wishes.legs
            asked = legs["delta"] + 2 * legs["side"] + 5 * legs["quantity"]
            terms = asked @ np.arange(1, len(legs) + 1) + wishes.orders[:, 2].sum()
            own = {name: wishes.choice + 1.0, f"{name}'s legs and days": (wishes.choice >= 0) * terms}
            for number, (leave, watch) in enumerate(wishes.series, start=1):
                own |= {f"leaving {name}'s order {number}": leave, f"watching {name}'s order {number}": watch}
            series |= own
            times += [data.histories[symbol].time] * len(own)
        instrument = np.repeat(np.arange(len(times)), [len(each) for each in times])
        return Decisions(np.concatenate(times), instrument, np.concatenate([*series.values()]), tuple(series))

    def paper(self, data: OptionData, orders_for: OrdersFor, recorded: Recorded) -> Paper:
        return paper_account(
            data, orders_for(recorded.window(data.times)), self.ledger, self.settings, recorded
        )

    def twins(self, data: OptionData, orders: OptionOrders, window: Window) -> Mapping[str, Ledger]:
        return {ALWAYS: self.ledger(data, _always(orders), window)}

    def report_items(
        self, data: OptionData, orders_for: OrdersFor, windows: Mapping[str, Window]
    ) -> list[ReportItem]:
        orders = {name: orders_for(window) for name, window in windows.items()}

        def profits(name: str, dearer: float) -> dict[str, float]:
            traded = self.broker.run(data, orders[name], windows[name], detail=True, dearer=dearer)
            trades = np.concatenate([own for own, _ in traded.trades.values()])
            return dict(zip(SOURCES, np.bincount(trades["proxy"], trades["pnl"], 2).tolist(), strict=True))

        beside = {name: self.beside_always(data, orders[name], window) for name, window in windows.items()}
        own = {name: both["Strategy"] for name, both in beside.items()}
        prices = report.spread_paid(own) if data.chains else report.break_even(own, profits)
        return [report.by_era(beside, self.settings.options.eras), prices]


def _always(orders: OptionOrders) -> OptionOrders:
    wishes = {symbol: each.always() for symbol, each in orders.wishes.items()}
    return replace(orders, wishes=wishes, key=f"{ALWAYS} {orders.key}")
