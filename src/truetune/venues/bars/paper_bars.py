"""The bars and the recorded decisions that a paper account is simulated on.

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
from truetune.core.clock import DAY, HOUR, MINUTE, Window, format_time
from truetune.core.errors import InputError
from truetune.core.ledger import Ledger
from truetune.core.paper import Paper, PaperFills, Recorded, decision_ids, paper_of_ledger, period_outcomes
from truetune.venues.bars.data import BarData
from truetune.venues.bars.history import FUNDING_COLUMN, History, bar_returns
from truetune.venues.bars.layout import ORDER_PRICES

_SILENT_DAYS, _SILENT_BARS = 7, 5  # a symbol that is behind by both is delisted; until then it is only late
_LATEST_OPEN = 870 * MINUTE  # into a date on the UTC clock, by when New York has opened too
_LATEST_CLOSE = 21 * HOUR  # and by when it has closed
_SETTLING_IN = 5  # periods of no exposure that the twin's estimate starts from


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
            _with_flat_bar(each, self.now + data.bar_length, data.bar_length) if live else each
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
        for name in pinned.keys() & ORDER_PRICES:  # as the history has been rescaled since
            history, then = data.histories[number], np.array([each["price"] for each in own])[found]
            now = history.close[rows - data.offsets[number]]
            pinned[name] = (
                pinned[name] * (now / then) if history.points is None else pinned[name] + (now - then)
            )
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
        at_close: bool = False,
    ) -> Paper:
        """From the ledger of `longer` over `window`. `order_terms` are more columns for the decisions."""
        data, lengths = self.data, np.diff(self.data.offsets)
        time = np.concatenate([history.time for history in data.histories])
        latest = np.isin(np.arange(len(time)), data.offsets[1:][self.live] - 1)
        symbol = np.repeat(np.array(data.instruments, dtype=object), lengths)
        late = ~latest | np.repeat([each.symbol in self.recorded.awaited for each in data.histories], lengths)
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
            outcomes=lambda: self._outcomes(ledger, at_risk, at_close),
            fills=fills,
            positions=positions,
            notes=(f"{self.restated:,} {told}", *ledger.notes) if self.restated else ledger.notes,
        )

    def _outcomes(self, ledger: Ledger, at_risk: Floats | float, at_close: bool) -> pd.DataFrame:
        """The twin holds all the symbols alike, with the exposure to them that the pick has shown so far."""
        data, real = self.data, ledger.times <= self.now
        moves, listed = np.zeros((2, len(data.times)))
        in_time = np.ones(len(data.times), bool)
        for name, history, own in zip(data.instruments, data.histories, data.periods, strict=True):
            moves[own] += bar_returns(history)
            listed[own] += 1
            first = max(int(np.searchsorted(own, self.first)), 1)
            decided = history.time[first - 1 : -1].tolist()
            clock = self.recorded.recorded_at([name] * len(decided), decided)
            due = history.time[first:] + min(data.bar_length, _LATEST_OPEN)
            if at_close:  # an order for a close must be in before it
                due = history.time[first - 1 : -1] + min(data.bar_length, _LATEST_CLOSE)
            in_time[own[first:]] &= clock < due
        periods = np.searchsorted(data.times, ledger.times).clip(max=len(data.times) - 1)
        gain = ledger.returns - ledger.interest / np.maximum(ledger.capital, 1e-300)
        market = (moves / listed)[periods]
        # Or one quiet first period could make the exposure seem huge.
        caution = _SETTLING_IN * np.mean((moves / listed)[: max(self.first, 1)] ** 2) + 1e-300
        exposure = np.cumsum(gain * market) / (np.cumsum(market**2) + caution)
        lead = gain - np.append(0, exposure)[:-1] * market
        counted: pd.DataFrame = period_outcomes(ledger, gain, lead, at_risk)[real & in_time[periods]]
        return counted

    def made_so_far(self, fills: pd.DataFrame, at_close: bool = False) -> pd.DataFrame:
        """The fills on real bars, each with the id of the decision on the bar before, or `at_close` on its own."""
        fills, own = (
            fills[fills["time"] <= self.now],
            {name: each.time for name, each in zip(self.data.instruments, self.data.histories, strict=True)},
        )
        ids = [
            decision_ids([name], [own[name][np.searchsorted(own[name], time) - 1 + at_close]])[0]
            for name, time in zip(fills["instrument"], fills["time"], strict=True)
        ]
        return fills.assign(id=ids)


def _with_flat_bar(history: History, time: int, length: int) -> History:
    longer = history.rows(np.append(np.arange(len(history.time)), -1))
    longer.open[-1] = longer.low[-1] = history.close[-1]
    longer.high[-1] = np.nextafter(history.close[-1], np.inf)  # or it could seem locked at its limit
    longer.time[-1], longer.traded[-1], longer.suspect[-1] = time, True, False
    if FUNDING_COLUMN in longer.extras:
        longer.extras[FUNDING_COLUMN][-1] = 0.0
    longer.sessions.clock[-1] = clock = history.sessions.next_clock
    return replace(longer, sessions=replace(longer.sessions, next_clock=clock + length))
