"""Funding payments of perpetual futures, summed onto the bars that pay them."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from truetune.core.arrays import Bools, Floats, Ints, Times
from truetune.core.clock import DAY, MINUTE, SECOND
from truetune.core.errors import DataError, some_of
from truetune.io.tables import (
    NO_TIME,
    Column,
    Spelling,
    TextTable,
    find_files,
    holds_clocks,
    name_key,
    read_numbers,
    read_tables,
    read_times,
)
from truetune.venues.bars.history import History
from truetune.venues.bars.reading.columns import ROLES, missing
from truetune.venues.bars.reading.options import ReadOptions
from truetune.venues.bars.reading.reader import Reading
from truetune.venues.bars.reading.sources import rows_by_symbol, symbols_of

_ROLES = {
    "time": ("fundingtime", "calctime", "fundingratetimestamp", *ROLES["time"]),
    "rate": ("fundingrate", "lastfundingrate", "rate", "funding"),
    "symbol": (*ROLES["symbol"], "contract"),
    "kind": ("ratetype", "fundingratetype"),
}
_LARGEST_RATE = 0.1
_LARGEST_DIVIDEND = 1.0
_SAME_RATE = 1e-6  # one payment, written twice with other rounding
_MOST_DIVIDENDS = 0.1  # the share of times with a second payment that dividends can explain


class Payments(NamedTuple):
    times: Times
    rates: Floats
    special: Bools  # a share's dividend, which is paid beside the regular rate and keeps to no schedule

    def take(self, rows: Ints | Bools) -> "Payments":
        return Payments(self.times[rows], self.rates[rows], self.special[rows])


def read_funding(path: str | os.PathLike[str], reading: Reading, options: ReadOptions) -> dict[str, Floats]:
    """For each symbol that has any, the summed rate of the payments after each bar's open, up to and with its close.

    A payment in a hole between two bars goes to the earlier one, whose position is still held.
    """
    paths = find_files(path)
    spelling = Spelling(**options.model_dump(include=set(Spelling.model_fields)))
    spelling = spelling.model_copy(update={"timezone": options.funding_timezone or options.timezone})
    known = {alias for aliases in _ROLES.values() for alias in aliases}
    by_symbol: dict[str, list[Payments]] = {}
    unnamed = True
    for name, table in zip(symbols_of(paths), read_tables(paths, spelling, known), strict=True):
        columns = _columns(table, {str(role): name for role, name in options.funding_columns.items()})
        payments = _read(table, columns)
        rows = np.flatnonzero(~np.isnan(payments.rates))
        unnamed &= "symbol" not in columns
        groups = rows_by_symbol(table, columns["symbol"], rows) if "symbol" in columns else {name: rows}
        for symbol, own in groups.items():
            by_symbol.setdefault(symbol, []).append(_distinct(payments, own, table, columns["rate"]))
    is_only_pair = unnamed and len(by_symbol) == len(reading.histories) == 1
    funding = {}
    for history in reading.histories:
        names = list(by_symbol) if is_only_pair else _names_for(history.symbol, list(by_symbol))
        if not names:
            continue
        times, rates, special = _merged([part for name in names for part in by_symbol[name]])
        _refuse_holes(history, reading.bar_length, np.unique(times[~special]), str(path))
        bars = history.time.searchsorted(times) - 1
        due = (bars >= 0) & (times <= history.time[-1] + reading.bar_length)
        funding[history.symbol] = np.bincount(bars[due], rates[due], len(history.time)).astype(float)
    if not funding:
        wanted = some_of([history.symbol for history in reading.histories])
        raise DataError(
            f"{path} has no funding for {wanted}, only for {some_of(by_symbol)}; add it, or set symbols"
        )
    return funding


def _columns(table: TextTable, mapping: Mapping[str, str]) -> dict[str, Column]:
    columns = {role: found[0] for role, aliases in _ROLES.items() if (found := table.find(aliases))}
    columns |= {role: table.column(name) for role, name in mapping.items()}
    for role in ("time", "rate"):
        if role not in columns:
            raise missing(table, role, "funding_columns")
    return columns


def _read(table: TextTable, columns: Mapping[str, Column]) -> Payments:
    clocks = [c for c in table.find(ROLES["clock"]) if c is not columns["time"] and holds_clocks(c)]
    times, rates = read_times(table, columns["time"], *clocks[:1]).utc, read_numbers(table, columns["rate"])
    undated = (times == NO_TIME) & ~np.isnan(rates)
    table.refuse(columns["time"], undated, "is no time for this payment; fill it in")
    if "%" in columns["rate"].name and "%" not in str(columns["rate"].first()):
        rates = rates / 100
    kinds = columns["kind"].text() if "kind" in columns else [""] * len(rates)
    special = np.array([kind.lower() == "special" for kind in kinds], dtype=bool)
    is_large = np.abs(rates) > np.where(special, _LARGEST_DIVIDEND, _LARGEST_RATE)
    table.refuse(columns["rate"], is_large, "is over 10% a payment; write 0.01% as 0.0001")
    # Exchanges stamp a payment a moment after the minute it falls due.
    late = times % MINUTE
    return Payments(np.where(late < 5 * SECOND, times - late, times), rates, special)


def _distinct(payments: Payments, rows: Ints, table: TextTable, column: Column) -> Payments:
    """One symbol's `rows` without repeats. Another rate at the same time is another payment."""
    times, rates, special = payments
    rows = rows[np.lexsort((rates[rows], special[rows], times[rows]))]
    shares_time = np.zeros(len(rows), dtype=bool)
    shares_time[1:] = (np.diff(times[rows]) == 0) & ~np.diff(special[rows])
    is_repeat = shares_time & (np.diff(rates[rows], prepend=0) < _SAME_RATE)
    unexplained = rows[shares_time & ~is_repeat & ~special[rows]]
    if len(unexplained) > max(_MOST_DIVIDENDS * np.count_nonzero(~shares_time), 1):
        problem = f"is one of {len(unexplained):,} second rates for one time, too many for dividends"
        mend = "keep only the rates that one exchange really charged"
        raise table.fault(column, int(unexplained[0]), f"{problem}; {mend}")
    return payments.take(rows[~is_repeat])


def _merged(parts: Sequence[Payments]) -> Payments:
    """Where files overlap, each time is taken from the first of those that list most payments at it."""
    joined = Payments(*(np.concatenate(field) for field in zip(*parts, strict=True)))
    files = np.repeat(range(len(parts)), [len(part.times) for part in parts])
    listed = pd.DataFrame({"time": joined.times, "file": files})
    listed["count"] = listed.groupby(["time", "file"]).transform("size")
    ranked = listed.sort_values("count", ascending=False, kind="stable")
    fullest = ranked.groupby("time")["file"].transform("first")
    return joined.take((fullest.sort_index() == listed["file"]).to_numpy())


def _names_for(symbol: str, names: list[str]) -> list[str]:
    """BTC-USDT is BTCUSDT, and so is a file named BTCUSDT_funding."""

    def is_word_of(word: str, name: str) -> bool:
        return name_key(word) in map(name_key, re.split(r"[-_ .]", name))

    same = [name for name in names if name_key(name) == name_key(symbol)]
    near = [name for name in names if is_word_of(symbol, name) or is_word_of(name, symbol)]
    return same or (near if len(near) == 1 else [])


def _refuse_holes(history: History, bar_length: int, times: Times, source: str) -> None:
    """Every payment that fell due during a bar must be there."""
    steps = np.diff(times) if len(times) > 1 else np.array([DAY // 3])
    # Exchanges change the interval, so a step is judged by the five before it and the five after it.
    nearby = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(steps, 5, mode="reflect"), 5), axis=1)
    usual = np.maximum(nearby[: len(steps)], nearby[6:]).astype(np.int64)
    usual = usual if len(steps) > 5 else np.full(len(steps), steps.min())
    opens, closes = history.time, history.time + bar_length
    holes = [(int(opens[0]) + 1, int(closes[-1]))]
    if len(times):
        inner = np.flatnonzero(steps > 1.5 * usual)
        holes = [(holes[0][0], times[0] - usual[0]), (times[-1] + usual[-1], holes[0][1])]
        holes[1:1] = [(times[i] + usual[i], max(times[i + 1] - usual[i], times[i] + usual[i])) for i in inner]
    for start, end in holes:
        first, last = closes.searchsorted(start), opens.searchsorted(end) - 1
        if start <= end and first <= last:
            dates = " to ".join(
                str(pd.Timestamp(int(opens[row]))).removesuffix(" 00:00:00") for row in (first, last)
            )
            raise DataError(
                f"{source} lacks the funding of {history.symbol} for the bars from {dates}; "
                "add those payments, or set start and end to dates that it covers"
            )
