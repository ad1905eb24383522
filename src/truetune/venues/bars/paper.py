"""Paper trading on bars: the recorded targets, run through the simulator on today's prices.

A target is a share of equity, so it holds when a split or a dividend rescales the history. One more bar, flat
at the last close, lets the simulator say what the latest target comes to and keeps it from closing positions
just because the data ends.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.clock import DAY, MINUTE, Window, format_time
from truetune.core.costs import CostModel
from truetune.core.errors import InputError, StrategyError
from truetune.core.jit import kernel
from truetune.core.ledger import Ledger
from truetune.core.paper import Paper, PaperFills, Recorded, decision_ids, paper_of_ledger, period_outcomes
from truetune.venues.bars import layout
from truetune.venues.bars.account import FUNDING_COLUMN, BarOrders, Broker, Simulated, bar_returns, exit_rules
from truetune.venues.bars.data import BarData
from truetune.venues.bars.fills import exit_levels
from truetune.venues.bars.history import History
from truetune.venues.bars.ledgers import full_ledger

_SILENT_DAYS, _SILENT_BARS = 7, 5  # a symbol that is behind by both is delisted; until then it is only late
_LATEST_OPEN = 870 * MINUTE  # into a date on the UTC clock, by when New York has opened too
_WIDEST_LIMIT = 0.02  # of the price
_SETTLING_IN = 5  # periods of no exposure that the twin's estimate starts from
_TIMES = ("entry_time", "exit_time")


def delisted_before(data: BarData) -> int:
    """A symbol whose last bar is older than this has stopped trading."""
    return int(data.times[-1]) - max(_SILENT_DAYS * DAY, _SILENT_BARS * data.bar_length)


class PaperBars:
    """The bars and the decisions that a paper account is simulated on, for any venue built on bars."""

    def __init__(
        self, data: BarData, columns: Mapping[str, Floats], terms: Mapping[str, Any], recorded: Recorded
    ) -> None:
        """`columns` are today's decisions by row. `terms` apply to the whole account, so they may not change."""
        self.data = data
        self.columns = {name: np.array(values, np.float64) for name, values in columns.items()}
        self.terms = "; ".join(f"{name} = {value}" for name, value in terms.items() if value) or None
        self.known, self.restated = np.zeros(data.offsets[-1], dtype=bool), 0
        for number, symbol in enumerate(data.instruments):
            if own := recorded.decisions.get(symbol):
                self._pin(number, own)
        self.now = int(data.times[-1])
        self.recorded, oldest = recorded, delisted_before(data)
        self.live = np.array([each.time[-1] >= oldest and each.close[-1] > 0 for each in data.histories])
        histories = [
            _with_flat_bar(each, self.now + data.bar_length) if live else each
            for each, live in zip(data.histories, self.live, strict=True)
        ]
        self.longer = replace(data, histories=tuple(histories))
        ends = data.offsets[1:][self.live]
        self.padded = {name: np.insert(values, ends, 0.0) for name, values in self.columns.items()}
        self.first, stop = int(np.searchsorted(data.times, recorded.start)), len(self.longer.times)
        self.window = Window(min(self.first, stop - 1), stop)

    def _pin(self, number: int, own: Sequence[Mapping[str, Any]]) -> None:
        """Write the recorded decisions over today's."""
        data, times = self.data, np.array([each["time"] for each in own])
        symbol, bar_times = data.instruments[number], data.histories[number].time
        if bar_times[0] > times.min():
            raise InputError(
                f"the journal has traded {symbol} since {format_time(times.min())}, and the data does not go back that "
                "far; give all of its bars, or start another journal"
            )
        if own[-1]["terms"] != self.terms:
            raise InputError(
                f"the journal trades with {own[-1]['terms'] or 'no exits'}, and {self.terms or 'no exits'} would "
                "rewrite its past trades; start another journal"
            )
        found = np.isin(times, bar_times)  # a bar that later proved to be a spike is gone
        rows = data.offsets[number] + np.searchsorted(bar_times, times[found])
        pinned = {name: np.array([each[name] for each in own], np.float64)[found] for name in self.columns}
        main = next(iter(pinned))
        self.restated += int(np.count_nonzero(~np.isclose(self.columns[main][rows], pinned[main], atol=1e-6)))
        self.known[rows] = True
        for name, values in pinned.items():
            self.columns[name][rows] = values

    def account(
        self,
        ledger: Ledger,
        positions: pd.DataFrame,
        fills: Callable[[], PaperFills],
        order_terms: Mapping[str, Any],
        at_risk: Floats | float = 0.0,
    ) -> Paper:
        """From the ledger of `longer` over `window`. `order_terms` are more columns for the decisions."""
        data, lengths = self.data, np.diff(self.data.offsets)
        time = np.concatenate([history.time for history in data.histories])
        latest = np.isin(np.arange(len(time)), data.offsets[1:][self.live] - 1)
        symbol = np.repeat(np.array(data.instruments, dtype=object), lengths)
        late = ~latest | np.repeat([name in self.recorded.awaited for name in data.instruments], lengths)
        decisions = {"time": time, "instrument": symbol, "late": late, **self.columns, "terms": self.terms}
        decisions |= order_terms
        wanted = (np.concatenate(data.periods) >= self.first - 1) & (latest | ~self.known)
        told = "recorded decision(s) differ from what the strategy makes of today's data; the recorded ones stand."
        return paper_of_ledger(
            data.times,
            ledger,
            self.now,
            decisions=pd.DataFrame(decisions)[wanted],
            pinned=True,
            outcomes=lambda: self._outcomes(ledger, at_risk),
            fills=fills,
            positions=positions,
            notes=(f"{self.restated:,} {told}", *ledger.notes) if self.restated else ledger.notes,
        )

    def _outcomes(self, ledger: Ledger, at_risk: Floats | float) -> pd.DataFrame:
        """The twin holds all the symbols alike, with the exposure to them that the pick has shown so far."""
        data, real = self.data, ledger.times <= self.now
        moves, listed = np.zeros((2, len(data.times)))
        in_time = np.ones(len(data.times), bool)
        for history, own in zip(data.histories, data.periods, strict=True):
            moves[own] += bar_returns(history)
            listed[own] += 1
            first = max(int(np.searchsorted(own, self.first)), 1)
            decided = history.time[first - 1 : -1].tolist()
            clock = self.recorded.recorded_at([history.symbol] * len(decided), decided)
            in_time[own[first:]] &= clock < history.time[first:] + min(data.bar_length, _LATEST_OPEN)
        periods = np.searchsorted(data.times, ledger.times).clip(max=len(data.times) - 1)
        gain = ledger.returns - ledger.interest / np.maximum(ledger.capital, 1e-300)
        market = (moves / listed)[periods]
        # Or one quiet first period could make the exposure seem huge.
        caution = _SETTLING_IN * np.mean((moves / listed)[: max(self.first, 1)] ** 2) + 1e-300
        exposure = np.cumsum(gain * market) / (np.cumsum(market**2) + caution)
        lead = gain - np.append(0, exposure)[:-1] * market
        counted: pd.DataFrame = period_outcomes(ledger, gain, lead, at_risk)[real & in_time[periods]]
        return counted

    def made_so_far(self, fills: pd.DataFrame) -> pd.DataFrame:
        """The fills on real bars, each with the id of the decision on the bar before."""
        fills, own = (
            fills[fills["time"] <= self.now],
            {each.symbol: each.time for each in self.data.histories},
        )
        ids = [
            decision_ids([name], [own[name][np.searchsorted(own[name], time) - 1]])[0]
            for name, time in zip(fills["instrument"], fills["time"], strict=True)
        ]
        return fills.assign(id=ids)


def _with_flat_bar(history: History, time: int) -> History:
    longer = history.rows(np.append(np.arange(len(history.time)), -1))
    longer.open[-1] = longer.low[-1] = history.close[-1]
    longer.high[-1] = np.nextafter(history.close[-1], np.inf)  # or it could seem locked at its limit
    longer.time[-1], longer.traded[-1], longer.suspect[-1] = time, True, False
    if FUNDING_COLUMN in longer.extras:
        longer.extras[FUNDING_COLUMN][-1] = 0.0
    return longer


def paper_account(broker: Broker, data: BarData, orders: BarOrders, recorded: Recorded) -> Paper:
    if np.isinf(orders.targets).any():
        raise StrategyError("the strategy returned an infinite target")
    columns, exits = {"target": orders.positions}, exit_rules([orders.exits])
    columns |= {} if orders.widths is None else {"barrier": orders.widths}
    bars = PaperBars(data, columns, {name: exits[name][0] for name in layout.EXITS}, recorded)
    targets, widths = bars.padded["target"][np.newaxis], bars.padded.get("barrier")
    run = broker.run(bars.longer, bars.window, targets, exits, True, widths)
    ledger = full_ledger(bars.longer, bars.window, run)
    positions = _positions(data, run.book, exits, float(ledger.equity[-2]))
    positions["worst_price"] = worst = _worst_prices(bars, run, ledger, broker.costs)
    limits = np.full(data.offsets[-1], np.nan)
    limits[data.offsets[1:] - 1] = worst
    terms = {
        "contract_id": np.repeat(np.array(data.instruments, dtype=object), np.diff(data.offsets)),
        "price": np.concatenate([history.close for history in data.histories]),
        "worst_price": limits,
    }
    return bars.account(ledger, positions[bars.live], lambda: _fills(bars, run, ledger, broker.costs), terms)


def _worst_prices(bars: PaperBars, run: Simulated, ledger: Ledger, costs: CostModel) -> Floats:
    """Where slipping so far on the way in and out would use up the profit of the backtest's average trade."""
    price = np.array([history.close[-1] for history in bars.data.histories])
    held, last = run.log.held, bars.longer.offsets[1:] - 1
    change = held[last] - held[last - 1]
    buys = np.where(change != 0, change > 0, held[last] > 0)
    running = ledger.trades[ledger.trades["exit_time"] > np.datetime64(bars.now, "ns")]
    units = running.groupby("instrument")["units"].max().reindex(bars.data.instruments).to_numpy(float)
    room = np.fmin(bars.recorded.edge * ledger.equity[-2] / 2 / np.abs(units * price), _WIDEST_LIMIT)
    worst: Floats = price + np.where(buys, 1, -1) * np.abs(price) * (costs.slippage + room)
    return worst


def _fills(bars: PaperBars, run: Simulated, ledger: Ledger, costs: CostModel) -> PaperFills:
    """Entries, exits and changes of size. Only the sizes of the first two are known."""
    data, tables = bars.longer, []
    for number, history in enumerate(data.histories):
        trades = ledger.trades[ledger.trades["instrument"] == history.symbol]
        side, units = np.where(trades["side"] == "long", 1.0, -1.0), trades["units"].to_numpy()
        entered, left = (np.searchsorted(history.time, trades[name].astype(np.int64)) for name in _TIMES)
        held = run.log.held[data.offsets[number] : data.offsets[number + 1]]
        resized = np.flatnonzero((held[1:] * held[:-1] > 0) & (held[1:] != held[:-1])) + 1
        rows = np.minimum(np.concatenate([entered, left, resized]), len(held) - 1)
        sign = np.concatenate([side, -side, np.sign(held[resized] - held[resized - 1])])
        unknown, none = np.full(len(resized), np.nan), np.zeros(len(trades) + len(resized))
        inside = np.where(trades["exit_reason"] == "signal", np.nan, trades["exit_price"])
        price = np.concatenate([side * np.nan, inside, unknown])
        price = np.where(np.isnan(price), history.open[rows] * (1 + sign * costs.slippage), price)
        # Real fills are at the prices of their day, which later dividends and splits have rescaled.
        seen = {each["time"]: each.get("price") for each in bars.recorded.decisions.get(history.symbol, ())}
        then = np.array([seen.get(time) for time in history.time[rows].tolist()], float)
        scale = np.nan_to_num(then / history.close[rows], nan=1.0)
        table = {
            "instrument": history.symbol,
            "time": history.time[rows],
            "sign": sign,
            "price": price * scale,
            "quantity": np.concatenate([units, units, unknown]) / scale,
            "pnl": np.concatenate([trades["pnl"], none]),
        }
        tables.append(pd.DataFrame(table))
    # A reversal is one order.
    same_order = pd.concat(tables).groupby(["instrument", "time", "sign", "price"], as_index=False)
    orders = bars.made_so_far(same_order.sum(min_count=1))
    orders = orders.assign(contract_id=orders["instrument"], fee=orders["price"].abs() * costs.fee)
    return PaperFills(orders, float(ledger.turnover[ledger.times <= bars.now].sum()))


@kernel
def _write_levels(book: layout.Records, exits: layout.Records, stops: Floats, goals: Floats) -> None:
    for symbol in range(len(book)):
        held: layout.Record = book[symbol]
        held.units = held.last_units
        if held.units != 0:
            stops[symbol], _, goals[symbol] = exit_levels(held, exits[0])


def _positions(data: BarData, book: layout.Records, exits: layout.Records, equity: float) -> pd.DataFrame:
    """What to hold from the next open, if it is at the last close."""
    stops, goals = np.full((2, len(book)), np.nan)
    _write_levels(book, exits, stops, goals)
    price = np.array([history.close[-1] for history in data.histories])
    table = {"weight": book["units"] * price / max(equity, 1e-300), "units": book["units"], "price": price}
    levels = {"stop_price": stops, "target_price": goals}
    names = {"instrument": data.instruments, "contract_id": data.instruments}
    return pd.DataFrame(names | table | levels).replace([np.inf, -np.inf], np.nan)
