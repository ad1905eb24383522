"""Paper trading on bars: the recorded targets, run through the simulator on today's prices.

A target is a share of equity, so it holds when a split or a dividend rescales the history. One more bar, flat
at the last close, lets the simulator say what the latest target comes to and keeps it from closing positions
just because the data ends.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from truetune.bars import layout
from truetune.bars.account import FUNDING_COLUMN, Broker
from truetune.bars.data import BarData
from truetune.bars.fills import exit_levels
from truetune.bars.history import History
from truetune.bars.ledgers import full_ledger
from truetune.core.arrays import Floats
from truetune.core.clock import DAY, Window, spell
from truetune.core.errors import InputError, StrategyError
from truetune.core.jit import kernel
from truetune.core.ledger import Ledger
from truetune.core.paper import Paper, Recorded, period_returns, usual_age

_SILENT_DAYS, _SILENT_BARS = 7, 5  # a symbol that is behind by both is delisted; until then it is only late


@dataclass(frozen=True)
class Orders:
    """What the simulator takes, by row of the data."""

    targets: Floats
    exits: layout.Records
    widths: Floats | None = None


class PaperBars:
    """The bars and the decisions that a paper account is simulated on, for any venue built on bars."""

    def __init__(
        self, data: BarData, columns: Mapping[str, Floats], terms: Mapping[str, Any], recorded: Recorded
    ) -> None:
        """`columns` are today's decisions by row. `terms` apply to the whole account, so they may not change."""
        self.data, self.columns = (
            data,
            {name: np.array(values, np.float64) for name, values in columns.items()},
        )
        self.terms = "; ".join(f"{name} = {value}" for name, value in terms.items() if value) or None
        self.known, self.restated = np.zeros(data.offsets[-1], dtype=bool), 0
        for symbol, own in recorded.decisions.items():
            self._pin(symbol, own)
        self.now = int(data.times[-1])
        oldest = self.now - max(_SILENT_DAYS * DAY, _SILENT_BARS * data.bar_length)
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

    def _pin(self, symbol: str, own: Sequence[Mapping[str, Any]]) -> None:
        """Write the recorded decisions over today's."""
        data, times = self.data, np.array([each["time"] for each in own])
        number = data.instruments.index(symbol) if symbol in data.instruments else None
        if number is None or data.histories[number].time[0] > times.min():
            raise InputError(
                f"the journal has traded {symbol} since {spell(times.min())}, and the data does not go back that "
                "far; give all of its bars, or start another journal"
            )
        if own[-1]["terms"] != self.terms:
            raise InputError(
                f"the journal trades with {own[-1]['terms'] or 'no exits'}, and {self.terms or 'no exits'} would "
                "rewrite its past trades; start another journal"
            )
        found = np.isin(times, data.histories[number].time)  # a bar that later proved to be a spike is gone
        rows = data.offsets[number] + np.searchsorted(data.histories[number].time, times[found])
        pinned = {name: np.array([each[name] for each in own], np.float64)[found] for name in self.columns}
        main = next(iter(pinned))
        self.restated += int(np.count_nonzero(~np.isclose(self.columns[main][rows], pinned[main], atol=1e-6)))
        self.known[rows] = True
        for name, values in pinned.items():
            self.columns[name][rows] = values

    def account(self, ledger: Ledger, positions: pd.DataFrame) -> Paper:
        """From the ledger of `longer` over `window`."""
        data, end = self.data, np.datetime64(self.now, "ns")
        trades = ledger.trades[ledger.trades["entry_time"] <= end].copy()
        trades.loc[trades["exit_time"] > end, "exit_reason"] = "open"
        trades["exit_time"] = trades["exit_time"].where(trades["exit_time"] <= end)
        time = np.concatenate([history.time for history in data.histories])
        latest = np.isin(np.arange(len(time)), data.offsets[1:][self.live] - 1)
        symbol = np.repeat(np.array(data.instruments, dtype=object), np.diff(data.offsets))
        decisions = {"time": time, "instrument": symbol, "late": ~latest, **self.columns, "terms": self.terms}
        wanted = (np.concatenate(data.periods) >= self.first - 1) & (latest | ~self.known)
        told = "recorded decision(s) differ from what the strategy makes of today's data; the recorded ones stand."
        real = ledger.times <= self.now
        return Paper(
            as_of=self.now,
            max_age=usual_age(data.times),
            decisions=pd.DataFrame(decisions)[wanted],
            trades=trades,
            returns=period_returns(ledger.times[real], ledger.returns[real]),
            capital=float(ledger.equity[0]),
            compounding=ledger.compounding,
            pinned=True,
            positions=positions,
            notes=(*[f"{self.restated:,} {told}"] * (self.restated > 0), *ledger.notes),
        )


def _with_flat_bar(history: History, time: int) -> History:
    longer = history.rows(np.append(np.arange(len(history.time)), -1))
    longer.open[-1] = longer.low[-1] = history.close[-1]
    longer.high[-1] = np.nextafter(
        history.close[-1], np.inf
    )  # or it could pass for a bar locked at its limit
    longer.time[-1], longer.traded[-1], longer.suspect[-1] = time, True, False
    if FUNDING_COLUMN in longer.extras:
        longer.extras[FUNDING_COLUMN][-1] = 0.0
    return longer


def paper_account(broker: Broker, data: BarData, orders: Orders, recorded: Recorded) -> Paper:
    if np.isinf(orders.targets).any():
        raise StrategyError("the strategy returned an infinite target")
    columns = {"target": np.nan_to_num(orders.targets)}
    columns |= {} if orders.widths is None else {"barrier": orders.widths}
    bars = PaperBars(data, columns, {name: orders.exits[name][0] for name in layout.EXITS}, recorded)
    targets, widths = bars.padded["target"][np.newaxis], bars.padded.get("barrier")
    run = broker.run(bars.longer, bars.window, targets, orders.exits, True, widths)
    ledger = full_ledger(bars.longer, bars.window, run)
    return bars.account(ledger, _positions(data, run.book, orders.exits, float(ledger.equity[-2]))[bars.live])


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
    return pd.DataFrame({"instrument": data.instruments, **table, **levels}).replace(
        [np.inf, -np.inf], np.nan
    )
