"""Backtests on bars with the skill taken out, or the closing fill."""

from dataclasses import replace

import numpy as np

from truetune.core.clock import Window
from truetune.core.ledger import Ledger
from truetune.venues.bars import layout
from truetune.venues.bars.broker import BarOrders, Broker, Simulated
from truetune.venues.bars.data import BarData
from truetune.venues.bars.ledgers import full_ledger
from truetune.venues.bars.orders import OrderRows
from truetune.venues.bars.sending import send, simulated


def _ledger(broker: Broker, data: BarData, orders: BarOrders, window: Window) -> Ledger:
    run = simulated(broker, data, [orders], window, detail=True)
    return full_ledger(data, window, run, broker, as_weights=orders.rows is None)


def _with(broker: Broker, **account: object) -> Broker:
    return replace(broker, account=broker.account.model_copy(update=account))


def buy_and_hold(broker: Broker, data: BarData, window: Window) -> Ledger:
    """Equal parts of every listed symbol, bought at the first open and evened out when the list changes."""
    holder = replace(_with(broker, max_positions=None, rebalance=None, fill="open"), equal_slots=True)
    return _ledger(holder, data, BarOrders(np.ones(data.offsets[-1], bool), {}), window)


def at_the_next_open(broker: Broker, data: BarData, orders: BarOrders, window: Window) -> Ledger:
    return _ledger(*send(_with(broker, fill="open"), data, orders, window), window)


def on_a_timer(broker: Broker, data: BarData, orders: BarOrders, window: Window) -> Ledger:
    """Each symbol's trades again, with their sides, mean size, mean length and exits, at even intervals."""
    run = simulated(broker, data, [orders], window, detail=True)
    if orders.rows is None:
        timed = BarOrders(_timed_targets(data, run, broker.account.fill == "close"), orders.exits)
    else:
        timed = orders._replace(rows=_timed_orders(data, run, orders.rows))
    return _ledger(broker, data, timed, window)


def _timed_targets(data: BarData, run: Simulated, at_close: bool) -> np.ndarray:
    targets, trades = np.zeros(data.offsets[-1]), run.trades
    for symbol, (first, stop) in enumerate(run.book.positions[["window_row", "stop_row"]].tolist()):
        sides, sizes = np.sign(trades["units"][trades["symbol"] == symbol]), np.abs(run.log.held[first:stop])
        if sizes.any():
            # A position held on a bar was decided on the bar before.
            deciding = targets[max(first - 1 + at_close, data.offsets[symbol]) : stop - 1]
            turn, elapsed = np.divmod(np.arange(len(deciding)) * len(sides) / len(deciding), 1)
            inside = elapsed < np.count_nonzero(sizes) / len(sizes)
            deciding[:] = sides[turn.astype(np.int64)] * sizes[sizes > 0].mean() * inside
    return targets


def _timed_orders(data: BarData, run: Simulated, sent: OrderRows) -> OrderRows:
    """The orders that opened trades, sent at the market, with their brackets as far from the price as they were."""
    count, fills, trades = len(sent.flags), run.fills, run.trades
    terms, openings = sent.terms(), fills[fills["position"] == fills["units"]]
    flags, numbers = np.zeros(count, np.uint8), {name: np.full(count, np.nan) for name in layout.ORDER_TERMS}
    for symbol, (first, stop) in enumerate(run.book.positions[["window_row", "stop_row"]].tolist()):
        if not len(own := openings[openings["symbol"] == symbol]):
            continue
        history, offset = data.histories[symbol], data.offsets[symbol]
        was, now = own["order_row"], first + np.arange(len(own)) * (stop - 1 - first) // len(own)
        flags[now] = sent.flags[was] & (layout.LONG | layout.SHORT | layout.UNTIL_CLOSE | layout.UNTIL_OPEN)
        for name in ("size", *layout.EXITS):
            numbers[name][now] = terms[name][was]
        value = history.value_at(history.close)
        for name in ("stop_price", "target_price"):
            away = (terms[name][was] - own["price"]) / value[was - offset]
            numbers[name][now] = history.close[now - offset] + away * value[now - offset]
        made = trades[trades["symbol"] == symbol]
        if (made["reason"] == layout.SIGNAL).any():
            numbers["max_bars"][now] = max(round(made["bars"].mean()), 1)
    return OrderRows(flags, tuple(numbers.values()))
