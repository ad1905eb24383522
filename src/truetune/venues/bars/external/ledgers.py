"""The outcomes of all symbols, joined into one account with an equal slot for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.clock import YEAR, Window
from truetune.core.costs import CostModel
from truetune.core.ledger import Ledger
from truetune.venues.bars.data import BarData
from truetune.venues.bars.external.fills import round_trips, running_position
from truetune.venues.bars.external.outcome import Fills, Outcome, earlier, moves_of
from truetune.venues.bars.history import FUNDING_COLUMN, History
from truetune.venues.bars.ledgers import rises_to_full_size

_FULL_SIZE = 0.8  # of the average position: inferred ones are not exact
_TRADE_COLUMNS = ("entry", "exit", "side", "entry_price", "exit_price", "pnl")


@dataclass(frozen=True)
class Slot:
    """One symbol's part of the account, on its bars within the window."""

    history: History
    outcome: Outcome
    rows: slice
    periods: Ints  # counted from the window's start
    share: Floats  # of the account
    costs: CostModel | None  # charged on top of the backtest's own

    def part(self, by_bar: Floats) -> Floats:
        return by_bar[self.rows] * self.share

    @cached_property
    def funding(self) -> Floats:
        is_charged = self.costs and FUNDING_COLUMN in self.history.extras
        return self.part(self.outcome.held * (self.history.extras[FUNDING_COLUMN] if is_charged else 0.0))

    @cached_property
    def charged(self) -> Floats:
        if (costs := self.costs) is None:
            return np.zeros(len(self.periods))
        history, held = self.history, self.outcome.held
        a_side = costs.fee + costs.slippage + costs.per_unit / np.maximum(history.open, 1e-300)
        borrowed = np.maximum(-held, 0) + np.maximum(held - 1, 0)
        years = np.diff(history.time, prepend=history.time[0]) / YEAR
        return self.part(self.outcome.traded * a_side + borrowed * costs.borrow_rate * years) + self.funding

    @cached_property
    def returns(self) -> Floats:
        return self.part(self.outcome.returns) - self.charged

    @cached_property
    def held(self) -> Floats:
        return self.part(self.outcome.held)

    @cached_property
    def moves(self) -> Floats:
        return moves_of(self.history, self.outcome.basis)[self.rows]

    def bet_opens(self) -> Bools:
        """Where a position is opened, or rises to its average size."""
        return rises_to_full_size(self.outcome.targets[self.rows], _FULL_SIZE)

    def trades(self, capital: Floats) -> Floats:
        """A row a trade, with the `_TRADE_COLUMNS`. Entries and exits count from the slot's first bar."""
        capital, start = capital[self.periods], self.rows.start
        if (fills := self.outcome.fills) is None:
            return self._runs(self.returns * capital)
        trades = np.array([*round_trips(fills, start, self.rows.stop)]).reshape(-1, len(_TRADE_COLUMNS))
        trades[:, :2] -= start
        entries = trades[:, 0].astype(np.int64)
        trades[:, -1] *= self._scales(fills, capital)[entries]
        if len(trades):
            trades[:, -1] -= np.diff(np.append(0, np.cumsum(self.charged * capital))[[*entries, -1]])
        return trades

    def _scales(self, fills: Fills, capital: Floats) -> Floats:
        """The slot's money for each unit of the engine's, by bar."""
        own = earlier(fills.equity, first=fills.equity[0])[self.rows]
        return capital * self.share / np.where(own > 0, own, np.inf)

    @property
    def times(self) -> NDArray[np.datetime64]:
        return self.history.time[self.rows].view("M8[ns]")

    def fill_table(self, fills: Fills, equity: Floats) -> pd.DataFrame:
        made = slice(*np.searchsorted(fills.bar, (self.rows.start, self.rows.stop)))
        bars = fills.bar[made] - self.rows.start
        scales = self._scales(fills, equity[self.periods])[bars]
        columns = {
            "time": self.times[bars],
            "instrument": self.history.symbol,
            "side": np.where(fills.units[made] > 0, "buy", "sell"),
            "units": np.abs(fills.units[made]) * scales,
            "price": fills.price[made],
            "fee": np.abs(fills.fee[made]) * scales,
            "position": running_position(fills.units)[made] * scales,
        }
        return pd.DataFrame(columns)

    def position_table(self, fills: Fills, equity: Floats) -> pd.DataFrame:
        held = running_position(np.bincount(fills.bar, fills.units, len(fills.close)))[self.rows]
        units, price = held * self._scales(fills, equity[self.periods]), fills.close[self.rows]
        weight = units * price / np.maximum(equity[self.periods + 1], 1e-300)
        columns = {"time": self.times, "instrument": self.history.symbol, "units": units, "price": price}
        return pd.DataFrame(columns | {"weight": weight}).query("units != 0")

    def _runs(self, pnl: Floats) -> Floats:
        """Without fills, a trade is a run of bars on one side. Its costs may fall on the bars beside it."""
        side = np.sign(self.outcome.targets[self.rows])
        entries = np.flatnonzero((side != 0) & (side != earlier(side)))
        exits = np.flatnonzero((side != 0) & (side != np.append(side[1:], 0))) + 1
        firsts = entries - (entries - np.append(-1, exits)[:-1] > 1)
        totals = np.diff(np.append(0, np.cumsum(pnl))[[0, *firsts[1:], -1]])[: len(entries)]
        unknown = np.full(len(entries), np.nan)
        return np.column_stack(
            [entries, np.minimum(exits, len(side) - 1), side[entries], unknown, unknown, totals]
        )


class Book:
    """The account over one window."""

    def __init__(
        self, data: BarData, outcomes: Sequence[Outcome], window: Window, cash: float, costs: CostModel | None
    ) -> None:
        self.data, self.window, self.slots = data, window, []
        # A symbol is held over a bar if it was in the universe at the close before.
        members = [np.append(each.member[:1], each.member[:-1]) for each in data.histories]
        listed = np.zeros(len(data.times))
        for member, own in zip(members, data.periods, strict=True):
            if len(own):
                listed[own[0] : own[-1] + 1] += np.repeat(member, np.diff(own, append=own[-1] + 1))
        for history, outcome, member, own in zip(
            data.histories, outcomes, members, data.periods, strict=True
        ):
            rows = slice(*np.searchsorted(own, (window.start, window.stop)).tolist())
            if len(own[rows]):
                share = member[rows] / np.maximum(listed[own[rows]], 1)
                charged = costs and costs.of(history.symbol)
                self.slots.append(Slot(history, outcome, rows, own[rows] - window.start, share, charged))
        growth = np.maximum(1 + self.summed([slot.returns for slot in self.slots]), 0)
        self.equity = cash * np.append(1, np.cumprod(growth))
        self.twin_returns = self.summed([slot.held.mean() * slot.moves for slot in self.slots])
        self._trades = [slot.trades(self.equity[:-1]) for slot in self.slots]

    def summed(self, by_slot: Sequence[Floats | Bools]) -> Floats:
        total = np.zeros(len(self.window))
        for slot, values in zip(self.slots, by_slot, strict=True):
            total[slot.periods] += values
        return total

    @property
    def figures(self) -> dict[str, float]:
        pnl = np.concatenate([each[:, -1] for each in self._trades])
        return {
            "trades": float(len(pnl)),
            "wins": float(np.count_nonzero(pnl > 0)),
            "worst_case": float(pnl.min()) if len(pnl) else 0.0,
            "twin_return": float(self.twin_returns.sum()),
            "exposure": sum(float(np.abs(slot.held).sum()) for slot in self.slots) / len(self.window),
            "ruined": float(self.equity[-1] <= 0),
        }

    def ledger(self) -> Ledger:
        slots, opens = self.slots, np.flatnonzero(self.summed([slot.bet_opens() for slot in self.slots]))
        so_far = [
            np.cumsum(slot.held) / np.arange(1, len(slot.held) + 1) - slot.held.mean() for slot in slots
        ]
        positions = self._of_engines(Slot.position_table)
        return Ledger(
            times=self.data.times[self.window.periods],
            periods_per_year=self.data.periods_per_year,
            equity=self.equity,
            figures=self.figures,
            trades=self._trade_table(),
            twin_returns=self.twin_returns,
            turnover=self.summed([slot.part(slot.outcome.traded) for slot in slots]) * self.equity[:-1],
            bets=np.diff(self.equity[np.append(opens, len(self.window))]),
            carry=-sum(float(slot.funding.sum()) for slot in slots),
            hindsight=sum(float(own @ slot.moves) for own, slot in zip(so_far, slots, strict=True)),
            notes=("The account was ruined and stopped trading.",) if self.equity[-1] <= 0 else (),
            fills=self._of_engines(Slot.fill_table),
            positions=None if positions is None else positions.copy,
        )

    def _of_engines(self, table_of: Callable[[Slot, Fills, Floats], pd.DataFrame]) -> pd.DataFrame | None:
        """None where no engine has told its fills."""
        tables = [table_of(slot, fills, self.equity) for slot in self.slots if (fills := slot.outcome.fills)]
        return pd.concat(tables).sort_values("time", kind="stable", ignore_index=True) if tables else None

    def _trade_table(self) -> pd.DataFrame:
        tables = []
        for slot, trades in zip(self.slots, self._trades, strict=True):
            own: dict[str, Any] = dict(zip(_TRADE_COLUMNS, trades.T, strict=True))
            entries, exits = own.pop("entry").astype(np.int64), own.pop("exit").astype(np.int64)
            named = {
                "instrument": np.full(len(trades), slot.history.symbol, dtype=object),
                "side": np.where(own.pop("side") > 0, "long", "short").astype(object),
                "entry_time": slot.times[entries],
                "exit_time": slot.times[exits],
                "bars": exits - entries,
            }
            tables.append(pd.DataFrame(named | own))
        table = pd.concat(tables).sort_values("entry_time", kind="stable", ignore_index=True)
        has_prices = any(slot.outcome.fills for slot in self.slots)
        return table if has_prices else table.drop(columns=["entry_price", "exit_price"])
