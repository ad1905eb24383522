"""The steps from a source to clean histories, and the report of `truetune data check`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from truetune.core.arrays import Times
from truetune.core.clock import DAY, format_duration
from truetune.core.errors import DataError
from truetune.venues.bars.history import History
from truetune.venues.bars.reading.adjusting import Basis, adjust, close_rolls, price_extras
from truetune.venues.bars.reading.calendar import Calendar, sessions_of, set_clocks, typical_step
from truetune.venues.bars.reading.cleaning import (
    drop_duplicates,
    drop_forming,
    drop_unpriced,
    find_negative_prices,
    find_padding,
    is_spread,
    mend_bars,
    undo_conventions,
)
from truetune.venues.bars.reading.findings import KINDS, DataFinding, summarise
from truetune.venues.bars.reading.futures import (
    drop_signed_faults,
    has_signed_prices,
    mend_signed_bars,
    points_of,
    take_out_rolls,
)
from truetune.venues.bars.reading.jumps import drop_spikes, settle_jumps
from truetune.venues.bars.reading.options import ReadOptions
from truetune.venues.bars.reading.rows import PRICES, Rows
from truetune.venues.bars.reading.sources import BarSource, Piece, choose, load_pieces, name_securities
from truetune.venues.bars.reading.stamps import bar_times

_DEFAULTS = ReadOptions.model_construct()
_FINDINGS_SHOWN = 20  # of each kind, by `check_bars`
IsFuture = Callable[[str], bool]  # of a symbol


def _never(symbol: str) -> bool:
    return False


@dataclass(frozen=True)
class Reading:
    histories: tuple[History, ...]  # sorted by symbol
    bar_length: int  # the commonest step between bars, in nanoseconds
    periods_per_year: float
    basis: str  # which adjustment was used, in plain words
    sessions: str  # what the stamps mean and where days begin, in plain words
    findings: tuple[DataFinding, ...]
    question: str | None  # about the jumps left unsettled; to be asked where they matter
    refusal: str | None  # why these bars can be described, but not traded

    def require_tradable(self, ask: bool = True) -> None:
        if problem := self.refusal or (self.question if ask else None):
            raise DataError(problem)

    def preface(self) -> list[str]:
        """The conventions that were used, then `notes`."""
        sessions = [f"Sessions: {self.sessions}."] if self.sessions else []
        return [f"Prices: {self.basis}.", *sessions, *self.notes()]

    def notes(self) -> list[str]:
        """One sentence for each kind of finding: how many, the first place, and what was done."""
        return summarise(self.findings)


def read_bars(
    source: BarSource,
    options: ReadOptions = _DEFAULTS,
    until: int | None = None,
    is_future: IsFuture = _never,
) -> Reading:
    """Reads, adjusts and cleans bars.

    Rows after `until`, on the clock of `History.time`, are dropped before their prices are looked at. So a
    table that has only grown reads as it did when `until` was its last bar.
    """
    reading = _clean(*_load(source, options, until), options, is_future)
    pa.default_memory_pool().release_unused()  # Arrow would keep the memory that the text had
    return reading


def check_bars(
    source: BarSource, options: ReadOptions = _DEFAULTS, is_future: IsFuture = _never
) -> dict[str, Any]:
    """What was read and what looks wrong, ready for JSON. The ends are the file's own, before cleaning."""
    symbols, stamps = _load(source, options, None)
    layouts = [piece.layout for rows in symbols for piece in rows.pieces]
    ends = [
        (int(rows.time[row]), rows.stamp(row), float(rows["close"][row]))
        for rows in symbols
        if len(priced := np.flatnonzero(~np.isnan(rows["close"])))
        for row in priced[[0, -1]]
    ]
    reading = _clean(symbols, stamps, options, is_future)
    first, last = min(ends, key=lambda end: end[0]), max(ends, key=lambda end: end[0])
    return {
        "rows": sum({id(layout.table.lines): len(layout.table) for layout in layouts}.values()),
        "first_timestamp": first[1],
        "last_timestamp": last[1],
        "first_close": first[2],
        "last_close": last[2],
        "bars": sum(len(history.time) for history in reading.histories),
        "symbols": [history.symbol for history in reading.histories],
        "bar_length": format_duration(reading.bar_length),
        "periods_per_year": reading.periods_per_year,
        "basis": reading.basis,
        "sessions": reading.sessions or "a day is a date",
        "columns": {role: column.name for role, column in layouts[0].roles.items()},
        "extras": sorted({name for history in reading.histories for name in history.extras}),
        "findings": [
            asdict(finding)
            for kind in KINDS
            for finding in [f for f in reading.findings if f.kind == kind][:_FINDINGS_SHOWN]
        ],
        "notes": reading.notes(),
    }


def _load(source: BarSource, options: ReadOptions, until: int | None) -> tuple[list[Rows], list[str]]:
    """Each symbol's rows, and what their stamps were found to mean."""
    pieces = name_securities(load_pieces(source, options))
    pieces = choose(pieces, options.symbols) if options.symbols else pieces
    times, stamps = bar_times(pieces, options, options.last_time(until))
    by_symbol: dict[str, tuple[list[Piece], list[Times]]] = {}
    for piece, time in zip(pieces, times, strict=True):
        is_dated = not (time % DAY).any()
        local = time if is_dated else time + piece.stamps.local - piece.stamps.utc
        kept = np.flatnonzero(options.keeps(time, local, until))
        if len(kept):
            own_pieces, own_times = by_symbol.setdefault(piece.symbol, ([], []))
            own_pieces.append(piece.take(kept))
            own_times.append(time[kept])
    if not by_symbol:
        ends = f"{pieces[0].stamps.isoformat(0)} to {pieces[0].stamps.isoformat(-1)}"
        raise DataError(f"no bars lie between start and end; {pieces[0].symbol} runs from {ends}")
    symbols = [Rows(*by_symbol[symbol]) for symbol in sorted(by_symbol)]
    for rows in symbols:
        undo_conventions(rows)
    return symbols, stamps


def _clean(symbols: list[Rows], stamps: list[str], options: ReadOptions, is_future: IsFuture) -> Reading:
    signed = [rows for rows in symbols if is_future(rows.symbol) and has_signed_prices(rows)]
    spreads = [rows for rows in symbols if rows not in signed and is_spread(rows)]
    for rows in spreads if len(spreads) < len(symbols) else ():
        rows.drop("spread", np.ones(len(rows), bool))
    refusals = [refusal for rows in symbols if rows not in signed and (refusal := find_negative_prices(rows))]
    for rows in symbols:
        (drop_signed_faults if rows in signed else drop_unpriced)(rows)
    if not (priced := [rows for rows in symbols if len(rows)]):
        layout = symbols[0].pieces[0].layout
        raise DataError(f"{layout.table.source}: column {layout.roles['close'].name!r} has no price above 0")
    for rows in priced:
        drop_duplicates(rows)
    bar_length = typical_step([rows.time for rows in priced])
    if not options.keep_last_bar:
        for rows in priced:
            drop_forming(rows, bar_length)
    days = set_clocks(priced, bar_length, options)
    calendar = Calendar.of([rows.time for rows in priced], [rows.clock for rows in priced], bar_length)
    histories, bases = zip(
        *(_history(rows, calendar, options, is_future(rows.symbol), rows in signed) for rows in priced),
        strict=True,
    )
    counts = Counter(bases).most_common()
    basis = "; ".join(f"{words} ({count} of {len(bases)} symbols)" for words, count in counts)
    return Reading(
        histories=histories,
        bar_length=bar_length,
        periods_per_year=options.periods_per_year or calendar.periods_per_year,
        basis=basis if len(counts) > 1 else bases[0],
        sessions="; ".join([*stamps, *days, *_weeks(histories)]),
        findings=(*(finding for rows in symbols for finding in rows.findings), *_footers(symbols)),
        question=_first_of([question for rows in priced for question in rows.questions]),
        refusal=refusals[0] if refusals else None,
    )


def _weeks(histories: Sequence[History]) -> list[str]:
    early = [history.symbol for history in histories if history.sessions.week_starts_on_sunday]
    who = "" if len(early) == len(histories) else f" for {len(early)} of {len(histories)} symbols"
    return [f"weeks start on Sunday{who}"] if early else []


def _first_of(questions: list[str]) -> str | None:
    if len(questions) < 2:
        return questions[0] if questions else None
    more = f"{len(questions) - 1:,} more, which `truetune data check` lists"
    return (
        f'{questions[0]}. So may {more}; jumps = {{ rest = "real" }} or "split" answers for all that are left'
    )


def _history(
    rows: Rows, calendar: Calendar, options: ReadOptions, is_future: bool, is_signed: bool
) -> tuple[History, str]:
    gaps, time = calendar.gaps(rows.time), rows.time
    rows.report(
        "gap", gaps, lambda row: f"{format_duration(int(time[row] - time[row - 1]))} after the bar before"
    )
    basis = Basis("prices as given, in points")
    if not is_signed:
        basis = adjust(rows, options)
        drop_spikes(rows)
    padded = find_padding(rows)
    (mend_signed_bars if is_signed else mend_bars)(rows)
    if options.adjust:
        (take_out_rolls if is_future else close_rolls)(rows)
    suspect = np.zeros(len(rows), bool)
    if not is_future:  # which is never split
        suspect = settle_jumps(rows, calendar.bar_length, basis.knows_splits, options.jumps)
    rescaled = any(finding.kind == "rescaled_jump" for finding in rows.findings)
    open_, high, low, close = (rows[name] for name in PRICES)
    history = History(
        symbol=rows.symbol,
        time=rows.time,
        open=open_,
        high=high,
        low=low,
        close=close,
        volume=rows["volume"],
        traded=~padded,
        suspect=suspect,
        member=rows["member"] != 0,
        sessions=sessions_of(rows, calendar.bar_length),
        extras=rows.extras,
        adjusted_by=rows.adjusted_by,
        price_extras=price_extras(rows) if rows.adjusted_by != 1 else frozenset(),
        points=points_of(rows, options.periods_per_year or calendar.periods_per_year, is_signed)
        if is_future
        else None,
    )
    return history, basis.words + (", then rescaled at each jump" if rescaled else "")


def _footers(symbols: list[Rows]) -> list[DataFinding]:
    tables = {piece.layout.table.source: piece.layout.table for rows in symbols for piece in rows.pieces}
    return [
        DataFinding("footer", "", f"{source} line {table.footer[0]}", "", count=len(table.footer))
        for source, table in tables.items()
        if table.footer
    ]
