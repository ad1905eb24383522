"""Files from football-data.co.uk: a row a match, with each bookmaker's odds on its result, total and handicap."""

import re
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Times
from truetune.core.clock import DAY, HOUR, MINUTE, format_time, parse_time
from truetune.core.costs import CostModel
from truetune.core.errors import DataError, unknown
from truetune.io.tables import NO_TIME, Column, TextTable, name_key, read_numbers, read_times
from truetune.venues.markets.fees import CAUTIOUS_COMMISSION
from truetune.venues.markets.margin import without_margin
from truetune.venues.markets.reading.columns import read_goals
from truetune.venues.markets.reading.lines import is_off_the_quarters, line_results, read_lines
from truetune.venues.markets.reading.options import GOALS, PanelReadOptions, ReadSettings
from truetune.venues.markets.reading.rows import DETAIL, FEATURE, RESULT, QuoteRows, end_of_day

_LAYOUTS = (("hometeam", "awayteam", "ftr"), ("home", "away", "res"))
KNOWN = frozenset(key for layout in _LAYOUTS for key in layout)
_ODDS = ("b365h", "b365d", "b365a")  # by these a file is known even when it has lost another column
_BINS = {"win": ("H", "D", "A"), "totals": ("over", "under"), "handicap": ("H", "A")}
_ENDINGS = {"win": ("H", "D", "A"), "totals": (">25", "<25"), "handicap": ("AHH", "AHA")}  # of their columns
_FLAGS = {"H": "is_home", "D": "is_draw", "over": "is_over"}
_TOTAL = 2.5
_GOALS = (("fthg", "hg"), ("ftag", "ag"))
_FIXTURE = "is_fixture"  # marks the rows of a file that has no results
# Days from the taking of early odds to the match, for Thursday (1 January 1970) onwards: they are taken on
# Friday for matches up to Monday, and on Tuesday for the rest.
_DAYS_AHEAD = np.array([2, 0, 1, 2, 3, 0, 1])
_RENAMED = {"BBMX": "MAX", "BBAV": "AVG", "P": "PS", "PC": "PSC"}  # the first two until 2019/20
_PINNACLE, _EXCHANGE = ("PS", "PSC"), ("BFE", "BFEC")
_SHARPEST_CLOSES = ("PSC", "BFEC", "AVGC")
_PINNACLE_STALE_FROM = parse_time("2025-07-23")  # by the site's own warning
_LEAST_BOOK, _MOST_BOOK = 0.9, 1.15  # the sum of a match's chances
_MOST_MISPRINTS = 0.1  # of a file's matches


class FootballSpelling(PanelReadOptions):
    # A few of the site's files are not UTF-8, in names alone, and names only label the matches.
    undecodable: ClassVar[str] = "replace"
    ragged: ClassVar[bool] = True  # old seasons' rows carry odds that the header never names
    day_first: ClassVar[bool] = True  # one week's fixtures cannot show it


def is_football(keys: set[str]) -> bool:
    return any(keys.issuperset(layout) for layout in _LAYOUTS) or keys.issuperset(_ODDS)


def _books(table: TextTable, kind: str) -> dict[str, list[Column]]:
    """Each bookmaker's columns, in the order of the bins. Goals, shots and cards never come in such a set."""
    endings = _ENDINGS[kind]
    # A column's key would lose the sign that tells over from under.
    by_name = {re.sub(r"[^A-Z\d<>]", "", column.name.upper()): column for column in reversed(table.columns)}
    stems = [name.removesuffix(endings[0]) for name in reversed(by_name) if name[1:].endswith(endings[0])]
    found = {stem: [by_name[stem + each] for each in endings if stem + each in by_name] for stem in stems}
    whole = {stem: columns for stem, columns in found.items() if len(columns) == len(endings)}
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
    kind, traded = settings.read.market, _book(settings.read.book)
    if kind not in _BINS:
        raise DataError(
            'read.market: these files have no place markets; choose "win", "totals" or "handicap"'
        )
    bins, books = _BINS[kind], _books(table, kind)
    *teams, result_key = max(_LAYOUTS, key=lambda layout: len(table.find(layout)))
    home, away = map(table.column, teams)
    # The site's list of fixtures has no results, and no score. A season that has lost only its results is faulty.
    is_played = bool(table.find([result_key, *_GOALS[0], *_GOALS[1]]))
    result = table.column(result_key) if is_played else Column("FTR", pa.nulls(len(table), pa.string()))
    dates = read_times(table, table.column("Date")).local
    table.refuse(table.column("Date"), dates == NO_TIME, "is no date; fill it in or remove the row")
    for shots in table.find(["hs"]):  # a stray comma in a name shifts text into it, and the odds after it
        read_numbers(table, shots)
    odds = {book: _odds(table, book, columns, dates) for book, columns in books.items()}
    days = dates.view("M8[ns]").astype("M8[D]")
    by_match: dict[str, NDArray[Any]] = {
        "market": days.astype(str).astype(object) + " " + home.text() + " v " + away.text(),
        "time": dates if _is_closing(traded) else dates - _DAYS_AHEAD[days.view(np.int64) % 7] * DAY,
        "settled": end_of_day(dates),
        "kick_off": _kick_offs(table, dates),
        "home": home.text(),
        "away": away.text(),
        **(
            _goals(table, is_needed=kind != "win")
            if is_played
            else dict.fromkeys(GOALS, np.full(len(table), np.nan))
        ),
        _FIXTURE: np.full(len(table), not is_played),
        **_own_columns(table, settings),
    }
    if league := table.find(["div", "league"]):
        by_match["league"] = league[0].text()
    columns: dict[str, NDArray[Any]] = {"bin": np.repeat(np.array(bins, dtype=object), len(table))}
    if kind == "win":
        by_match["winner"] = result.text()
    elif kind == "totals":
        over = by_match["home_goals"] + by_match["away_goals"] - _TOTAL
        by_match |= {"market": by_match["market"] + f" total {_TOTAL}", "line": np.full(len(table), _TOTAL)}
        columns["won"] = line_results(np.append(over, -over))
    else:
        line = _handicap(table, traded)
        odds = {book: np.where(_handicap(table, book) == line, own, np.nan) for book, own in odds.items()}
        cover = by_match["home_goals"] - by_match["away_goals"] + line
        by_match["market"] = by_match["market"] + " handicap " + (line + 0.0).astype(str).astype(object)
        columns |= {"won": line_results(np.append(cover, -cover)), "line": np.append(line, -line)}
    columns |= {name: np.tile(values, len(bins)) for name, values in by_match.items()}
    columns["price"] = odds[traded].ravel() if traded in odds else np.full(len(columns["bin"]), np.nan)
    for label in bins[:-1]:
        columns[FEATURE + _FLAGS[label]] = (columns["bin"] == label).astype(np.float64)
    starts = np.arange(len(table) + 1) * len(bins)
    for book in books:
        if _is_closing(traded) or not _is_closing(book):
            chances = without_margin(1 / odds[book].T.ravel(), starts, settings.margin)
            columns[FEATURE + book] = chances.reshape(-1, len(bins)).T.ravel()
    names = {"winner": result.name} if kind == "win" else {"won": "the score"}
    names["price"] = f"{traded}'s odds"
    if wanted := _closing_books(settings):
        columns["closing"] = _first_whole(
            [odds[book] for book in wanted if book in odds], len(columns["bin"])
        )
        names["closing"] = ", else ".join(wanted)
    rows = QuoteRows.of(table, columns, names)
    return rows.take(~np.isnan(rows["line"])) if kind == "handicap" else rows  # old seasons have none


def _goals(table: TextTable, is_needed: bool) -> dict[str, Floats]:
    goals = {}
    for role, keys in zip(GOALS, _GOALS, strict=True):
        if found := table.find(keys) or ([table.column(keys[0].upper())] if is_needed else []):
            goals[role] = read_goals(table, found[0], is_needed)
    return goals


def _own_columns(table: TextTable, settings: ReadSettings) -> dict[str, NDArray[Any]]:
    """A season that lacks one leaves it blank."""
    if late := [name for name in settings.names if name_key(name) != "referee"]:
        raise DataError(
            f"names: of these files' other columns only Referee is known before the match, not {late[0]!r}. "
            "The teams are always given, as `home` and `away`; name shots or cards under `results`"
        )
    own = {DETAIL + name: each.text() for name in settings.names for each in table.find([name_key(name)])}
    for name in settings.results:
        if found := table.find([name_key(name)]):
            own[RESULT + name] = read_numbers(table, found[0])
    return own


def _handicap(table: TextTable, book: str) -> Floats:
    """The home side's, at that book's odds. In the oldest seasons each book has its own."""
    found = table.find([book.lower() + "ah", *(["ahch"] if _is_closing(book) else ["ahh", "bbahh"])])
    line = read_lines(table, found[0]) if found else np.full(len(table), np.nan)
    return np.where(is_off_the_quarters(line), np.nan, line)


def _closing_books(settings: ReadSettings) -> tuple[str, ...]:
    """None where closing odds are traded, since the model then sees them."""
    named = settings.read.columns.get("closing")
    if named and not _is_closing(named := _book(re.sub(r"(?i)(?<=C)[HDA]$", "", named))):
        raise DataError(f'read.columns.closing: name a book of closing odds, such as "PSC", not {named!r}')
    if _is_closing(_book(settings.read.book)) or not settings.read.closing:
        return ()
    return (named,) if named else _SHARPEST_CLOSES


def _first_whole(books: list[Floats], rows: int) -> Floats:
    """Each match's odds from the first book that has them all. An exchange with no money on it has none."""
    chosen = np.full(rows, np.nan)
    for odds in reversed(books):
        is_whole = np.tile((1 / odds).sum(axis=0) < _MOST_BOOK, len(odds))
        chosen = np.where(is_whole, odds.ravel(), chosen)
    return chosen


def joined_seasons(files: list[QuoteRows], settings: ReadSettings, until: int | None) -> QuoteRows:
    """A season that starts after `until` is left out whole, since its new bookmakers would be new features."""
    begun = [each for each in files if until is None or (each["time"] <= until).any()]
    return _chosen_features(_with_wanted_fixtures(QuoteRows.join(begun or files)), settings)


def _with_wanted_fixtures(rows: QuoteRows) -> QuoteRows:
    """The site's fixtures are of all its leagues. Keep those of the seasons' own, until a season's file has them."""
    is_fixture = rows[_FIXTURE]
    if is_fixture.all() or not is_fixture.any():
        return rows
    is_wanted = ~pd.Index(rows["market"]).isin(rows["market"][~is_fixture])
    if "league" in rows and (leagues := {*rows["league"][~is_fixture]} - {""}):
        is_wanted &= pd.Index(rows["league"]).isin([*leagues, ""])
    return rows.take(~is_fixture | is_wanted)


def rows_a_match(settings: ReadSettings) -> int:
    return len(_BINS[settings.read.market])


def _chosen_features(rows: QuoteRows, settings: ReadSettings) -> QuoteRows:
    """`rows` with only the features that the study names, from among those on offer in any of its files."""
    offered = [name.removeprefix(FEATURE) for name in rows.columns if name.startswith(FEATURE)]
    if np.isnan(rows["price"]).all():
        if _book(settings.read.book) in _PINNACLE and (stale := stale_notes(rows, settings)):
            raise DataError(f"read.book: no odds are left to trade. {stale[0]}")
        books = [name for name in offered if not name.startswith("is_")]
        raise DataError(f"read.book: {unknown('bookmaker', settings.read.book, books)}")
    if "closing" in settings.read.columns and np.isnan(rows.numbers("closing")).all():
        raise DataError(
            f"read.columns.closing: the files have no {settings.read.columns['closing']} odds from after those that "
            f"are traded; the site's sharpest are {', '.join(_SHARPEST_CLOSES)}"
        )
    if lacking := [name for name in settings.results if RESULT + name not in rows]:
        raise DataError(f"results: none of the files has a column {lacking[0]!r}")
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
    return replace(rows, columns=kept | chosen)
