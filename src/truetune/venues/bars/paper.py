"""Paper trading on bars: the recorded targets or orders, run through the simulator on today's prices."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.errors import StrategyError
from truetune.core.jit import kernel
from truetune.core.ledger import Ledger
from truetune.core.paper import Paper, PaperFills, Recorded
from truetune.venues.bars import layout
from truetune.venues.bars.broker import BarOrders, Broker, Simulated, exit_rules
from truetune.venues.bars.data import BarData
from truetune.venues.bars.exits import exit_levels
from truetune.venues.bars.ledgers import full_ledger
from truetune.venues.bars.orders import OrderRows
from truetune.venues.bars.paper_bars import PaperBars
from truetune.venues.bars.sending import Pinned, Sent, send, simulated

_WIDEST_LIMIT = 0.02  # of the price
_SWITCHES = {
    "leave_long": layout.LEAVE_LONG,
    "leave_short": layout.LEAVE_SHORT,
    "add": layout.ADD,
    "amend": layout.AMEND,
    "until_close": layout.UNTIL_CLOSE,
    "until_open": layout.UNTIL_OPEN,
}


def paper_account(broker: Broker, data: BarData, orders: BarOrders, recorded: Recorded) -> Paper:
    window = Window(recorded.window(data.times).start, len(data.times))
    sent = send(broker, data, orders, window)
    bars = _paper_bars(sent, recorded)
    if bars.known.any() and any(each.step for each in (orders, *orders.sleeves)):
        # A step must see the position that the recorded orders led to.
        pinned = Pinned(_as_orders(sent.orders, bars.columns), bars.known)
        restated, sent = bars.restated, send(broker, data, orders, window, pinned)
        bars = _paper_bars(sent, recorded)
        bars.restated = restated
    broker, data = replace(sent.broker, last_is_unknown=True), sent.data
    padded = _as_orders(sent.orders, bars.padded)
    run = simulated(broker, bars.longer, [padded], bars.window, detail=True)
    ledger = full_ledger(bars.longer, bars.window, run, broker, as_weights=padded.rows is None)
    positions = _positions(bars, run, broker, padded, float(ledger.equity[-2]))
    limits = np.full(data.offsets[-1], np.nan)
    limits[data.offsets[1:] - 1] = positions["worst_price"]
    terms: dict[str, Any] = {
        "contract_id": np.repeat(positions["contract_id"].to_numpy(), np.diff(data.offsets)),
        "price": np.concatenate([history.close for history in data.histories]),
        "worst_price": limits,
    }
    at_close = broker.account.fill == "close"
    terms |= {"fill": "close"} if at_close else {}
    return bars.account(
        ledger, positions[bars.live], lambda: _fills(bars, run, ledger, broker), terms, at_close=at_close
    )


def _paper_bars(sent: Sent, recorded: Recorded) -> PaperBars:
    orders, exits = sent.orders, exit_rules([sent.orders.exits])
    columns: dict[str, Any]
    if orders.rows is not None:
        switches = {name: orders.rows.flags & bit > 0 for name, bit in _SWITCHES.items()}
        columns = {"enter": orders.rows.sides, **switches, **orders.rows.terms()}
    elif np.isinf(orders.targets).any():
        raise StrategyError("the strategy returned an infinite target")
    else:
        columns = {"target": orders.positions} | ({} if orders.widths is None else {"barrier": orders.widths})
    return PaperBars(sent.data, columns, {name: exits[name][0] for name in layout.EXITS}, recorded)


def _as_orders(like: BarOrders, columns: Mapping[str, Floats]) -> BarOrders:
    if like.rows is None:
        return BarOrders(columns["target"], like.exits, columns.get("barrier"))
    flags = (columns["enter"] > 0) * layout.LONG + (columns["enter"] < 0) * layout.SHORT
    flags += sum((columns[name] > 0) * bit for name, bit in _SWITCHES.items())
    rows = OrderRows(flags.astype(np.uint8), tuple(columns[name] for name in layout.ORDER_TERMS))
    return like._replace(rows=rows)


@kernel
def _write_levels(book: layout.Records, stops: Floats, goals: Floats) -> None:
    for symbol in range(len(book)):
        if book[symbol].units != 0:
            stops[symbol], _, goals[symbol] = exit_levels(book[symbol])


def _positions(
    bars: PaperBars, run: Simulated, broker: Broker, orders: BarOrders, equity: float
) -> pd.DataFrame:
    """What to hold from the next open, if it is at the last close; or with closing fills, from that close."""
    data, book, at_close = bars.data, run.book.positions.copy(), broker.account.fill == "close"
    to_come, fills = len(bars.window) - 1, run.fills
    fills = fills[(fills["period"] < to_come) | ((fills["reason"] != layout.END) & (not at_close))]
    book["units"] = 0.0
    book["units"][fills["symbol"]] = fills["position"]
    stops, goals = np.full((2, len(book)), np.nan)
    _write_levels(book, stops, goals)
    symbols = [history.symbol for history in data.histories]
    multipliers = broker.account.multipliers(symbols)
    price = np.array([history.close[-1] for history in data.histories])
    value = np.array([history.value_at(history.close)[-1] for history in data.histories])
    table: dict[str, Any] = {"instrument": symbols, "contract_id": symbols}
    if broker.sleeves > 1:
        table["sleeve"] = np.arange(len(book)) * broker.sleeves // len(book) + 1
    table |= {"weight": book["units"] * value / max(equity, 1e-300), "units": book["units"] / multipliers}
    table |= {"price": price, "stop_price": stops, "target_price": goals}

    # The worst price is where slipping so far, in and out, would use up the profit of the backtest's average trade.
    latest, change = fills[fills["period"] == to_come - at_close], np.zeros(len(book))
    np.add.at(change, latest["symbol"], latest["units"])
    side = np.where(np.where(change != 0, change, book["units"]) > 0, 1, -1)
    size = np.maximum(np.abs(book["units"]), np.abs(book["units"] - change))
    with np.errstate(divide="ignore", invalid="ignore"):
        room = np.fmin(bars.recorded.edge * equity / 2 / (size * value), _WIDEST_LIMIT)
    table["worst_price"] = price + side * value * (book["slippage"] + room)
    if orders.rows is not None:
        table |= _waiting_orders(book, orders.rows, multipliers)
    return pd.DataFrame(table).replace([np.inf, -np.inf], np.nan)


def _waiting_orders(book: layout.Records, rows: OrderRows, multipliers: Floats) -> dict[str, Any]:
    """When each position ends, and the order that waits for a price on the next bar, with its trade's exits."""
    waits, ends = (
        (book["resting"] > 0) & (book["order"] != 0),
        {layout.UNTIL_CLOSE: "close", layout.UNTIL_OPEN: "open"},
    )
    table: dict[str, Any] = {
        "until": [ends.get(own["until"]) if own["units"] else None for own in book],
        # An order that reverses a position closes it too.
        "order_units": np.where(
            waits, book["order"] - book["units"] * (book["order"] * book["units"] < 0), np.nan
        )
        / multipliers,
    }
    for name, values in zip(layout.ORDER_TERMS, rows.numbers, strict=True):
        if name != "size":
            table[f"order_{name}"] = np.where(waits, values[book["order_row"]], np.nan)
    return table


def _fills(bars: PaperBars, run: Simulated, ledger: Ledger, broker: Broker) -> PaperFills:
    assert ledger.fills is not None
    data, made = bars.longer, run.fills
    sign, names = np.sign(made["units"]), np.array(data.instruments, dtype=object)[made["symbol"]]
    # Real fills are at the prices of their day, which later dividends, splits and rolls have moved.
    seen = {
        (name, each["time"]): each.get("price")
        for name, own in bars.recorded.decisions.items()
        for each in own
    }
    times = ledger.times[made["period"]]
    then = np.array([seen.get(key) for key in zip(names, times.tolist(), strict=True)], float)
    now = np.concatenate([history.close for history in data.histories])[made["row"]]
    is_future = run.book.positions["is_future"][made["symbol"]] > 0
    scale = np.where(is_future, 1.0, np.nan_to_num(then / now, nan=1.0))
    # Each trade's profit goes with the fill that opened it; both are listed in order for each symbol.
    opens, pnl = np.flatnonzero(made["position"] == made["units"]), np.zeros(len(made))
    pnl[opens[np.argsort(made["symbol"][opens], kind="stable")]] = run.trades["pnl"][
        np.argsort(run.trades["symbol"], kind="stable")
    ]
    multiplier = np.abs(made["units"]) / ledger.fills["units"].to_numpy()
    table = pd.DataFrame(
        {
            "instrument": names,
            "contract_id": ledger.fills["instrument"].to_numpy(),
            "time": times,
            "sign": sign,
            "price": made["price"] * scale + is_future * np.nan_to_num(then - now),
            "multiplier": multiplier,
            "quantity": ledger.fills["units"].to_numpy() / scale,
            "fee": made["fee"],
            "pnl": pnl,
        }
    )
    # A reversal is one order.
    orders = table.groupby([*table.columns[:6]], as_index=False, sort=False).sum()
    orders["fee"] /= orders["quantity"] * orders["multiplier"]
    orders = bars.made_so_far(orders, at_close=broker.account.fill == "close")
    return PaperFills(orders, float(ledger.turnover[ledger.times <= bars.now].sum()))
