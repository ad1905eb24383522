"""Files from football-data.co.uk: a row a match, with three odds from each bookmaker."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Times
from truetune.core.clock import DAY, HOUR, MINUTE, format_time, parse_time
from truetune.core.costs import CostModel
from truetune.core.errors import DataError, unknown
from truetune.io.tables import NO_TIME, Column, TextTable, name_key, read_numbers, read_times
from truetune.venues.markets.fees import CAUTIOUS_COMMISSION
from truetune.venues.markets.reading.options import PanelReadOptions, ReadSettings
from truetune.venues.markets.reading.rows import FEATURE, QuoteRows, end_of_day

_LAYOUTS = (("hometeam", "awayteam", "ftr"), ("home", "away", "res"))
KNOWN = frozenset(key for layout in _LAYOUTS for key in layout)
_ODDS = ("b365h", "b365d", "b365a")  # by these a file is known even when it has lost another column
_BINS = ("H", "D", "A")
# Days from the taking of early odds to the match, for Thursday (1 January 1970) onwards: they are taken on
# Friday for matches up to Monday, and on Tuesday for the rest.
_DAYS_AHEAD = np.array([2, 0, 1, 2, 3, 0, 1])
_RENAMED = {"BBMX": "MAX", "BBAV": "AVG", "P": "PS"}  # the first two until 2019/20
_PINNACLE, _EXCHANGE = ("PS", "PSC"), ("BFE", "BFEC")
_PINNACLE_STALE_FROM = parse_time("2025-07-23")  # by the site's own warning
_LEAST_BOOK, _MOST_MISPRINTS = 0.9, 0.1  # the sum of a match's three chances; a share of the file's matches


class FootballSpelling(PanelReadOptions):
    # A few of the site's files are not UTF-8, in names alone, and names only label the matches.
    undecodable: ClassVar[str] = "replace"
    ragged: ClassVar[bool] = True  # old seasons' rows carry odds that the header never names


def is_football(keys: set[str]) -> bool:
    return any(keys.issuperset(layout) for layout in _LAYOUTS) or keys.issuperset(_ODDS)


def _books(table: TextTable) -> dict[str, list[Column]]:
    """Each bookmaker's three columns. Goals, shots and cards never come in such a set."""
    stems = [column.key[:-1] for column in table.columns if column.key.endswith("h") and len(column.key) > 1]
    found = {stem: table.find(stem + each.lower() for each in _BINS) for stem in stems}
    whole = {stem.upper(): columns for stem, columns in found.items() if len(columns) == len(_BINS)}
    return {stem if _book(stem) in whole else _book(stem): columns for stem, columns in whole.items()}


def _book(name: str) -> str:
    """A bookmaker under the name that the site now uses."""
    return _RENAMED.get(name.upper(), name.upper())


def usual_fee(settings: ReadSettings) -> CostModel:
    """A bookmaker's margin is in its odds."""
    return CAUTIOUS_COMMISSION if _book(settings.read.book) in _EXCHANGE else CostModel()


def stale_notes(rows: QuoteRows, settings: ReadSettings) -> list[str]:
    named = (settings.read.book, *(name.removeprefix(FEATURE) for name in rows.columns))
    if rows["settled"].max() < _PINNACLE_STALE_FROM or not any(_book(name) in _PINNACLE for name in named):
        return []
    return [
        f"Pinnacle's odds from {format_time(_PINNACLE_STALE_FROM)} on are left out: the site warns that they are stale."
    ]


def _is_closing(book: str) -> bool:
    return book.endswith("C") and book != "VC"


def _odds(table: TextTable, book: str, columns: list[Column], dates: Times) -> Floats:
    odds = np.array([read_numbers(table, column) for column in columns])
    is_stale = (dates >= _PINNACLE_STALE_FROM) & (book in _PINNACLE)
    odds = np.where((odds > 1) & ~is_stale, odds, np.nan)
    # A sure profit of this size, in a file that has few, is a misprint: nobody was paid at those odds.
    is_misprint = (1 / odds).sum(axis=0) < _LEAST_BOOK
    return np.where(is_misprint & (is_misprint.mean() < _MOST_MISPRINTS), np.nan, odds)


def _kick_offs(table: TextTable, dates: Times) -> Times:
    """Never too late: British time is taken as summer time, and a match with no time begins with its day."""
    if not (found := table.find(["time"])):
        return dates - HOUR
    clocks = pd.Series(found[0].text()).str.extract(r"(\d\d?):(\d\d)").astype(float).fillna(0)
    kick_offs: Times = dates - HOUR + (clocks.to_numpy(np.int64) @ np.array([HOUR, MINUTE]))
    return kick_offs


def football_rows(table: TextTable, settings: ReadSettings) -> QuoteRows:
    """Only odds known when the traded ones were taken become features."""
    books, traded = _books(table), _book(settings.read.book)
    home, away, result = map(table.column, max(_LAYOUTS, key=lambda layout: len(table.find(layout))))
    dates = read_times(table, table.column("Date")).local
    table.refuse(table.column("Date"), dates == NO_TIME, "is no date; fill it in or remove the row")
    for shots in table.find(["hs"]):  # a stray comma in a name shifts text into it, and the odds after it
        read_numbers(table, shots)
    odds = {book: _odds(table, book, columns, dates) for book, columns in books.items()}
    days = dates.view("M8[ns]").astype("M8[D]")
    taken = dates if _is_closing(traded) else dates - _DAYS_AHEAD[days.view(np.int64) % 7] * DAY
    columns: dict[str, NDArray[Any]] = {
        "market": np.tile(days.astype(str).astype(object) + " " + home.text() + " v " + away.text(), 3),
        "bin": np.repeat(np.array(_BINS, dtype=object), len(table)),
        "winner": np.tile(result.text(), 3),
        "time": np.tile(taken, 3),
        "settled": np.tile(end_of_day(dates), 3),
        "kick_off": np.tile(_kick_offs(table, dates), 3),
        "price": odds[traded].ravel() if traded in books else np.full(3 * len(table), np.nan),
    }
    for name, label in (("is_home", "H"), ("is_draw", "D")):
        columns[FEATURE + name] = (columns["bin"] == label).astype(np.float64)
    for book in books:
        if _is_closing(traded) or not _is_closing(book):
            chances = 1 / odds[book]
            columns[FEATURE + book] = (chances / chances.sum(axis=0)).ravel()
    return QuoteRows.of(table, columns, {"winner": result.name, "price": f"{traded}H/D/A"})


def chosen_features(rows: QuoteRows, settings: ReadSettings) -> QuoteRows:
    """`rows` with only the features that the study names, from among those on offer in any of its files."""
    offered = [name.removeprefix(FEATURE) for name in rows.columns if name.startswith(FEATURE)]
    if np.isnan(rows["price"]).all():
        if _book(settings.read.book) in _PINNACLE and (stale := stale_notes(rows, settings)):
            raise DataError(f"read.book: no odds are left to trade. {stale[0]}")
        books = [name for name in offered if not name.startswith("is_")]
        raise DataError(f"read.book: {unknown('bookmaker', settings.read.book, books)}")
    if settings.features is None:
        return rows
    by_key = {name_key(name): name for name in offered}
    for name in settings.features:
        if name_key(_book(name)) not in by_key:
            raise DataError(
                f"features: {name!r} is not known when {settings.read.book}'s odds are taken, or is not in the "
                f"files; choose from: {', '.join(offered)}"
            )
    kept = {name: values for name, values in rows.columns.items() if not name.startswith(FEATURE)}
    chosen = {FEATURE + name: rows[FEATURE + by_key[name_key(_book(name))]] for name in settings.features}
    return QuoteRows(kept | chosen, rows.sources, rows.names)
