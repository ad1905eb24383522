"""The user's own table, joined to markets and runners with the time from which each value was known."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, field_validator, model_validator

from truetune.core.clock import DAY, parse_duration
from truetune.core.errors import DataError, some_of
from truetune.io.tables import (
    NO_TIME,
    Column,
    Spelling,
    TextTable,
    as_typed,
    find_files,
    mostly_numbers,
    name_key,
    read_flags,
    read_numbers,
    read_source,
    read_times,
    snake_case,
)
from truetune.io.tables.table import column_roles
from truetune.venues.exchange.tape import CELL, MILLISECOND, Recording

_ROLES = {
    "market": ("marketid", "market", "winmarketid"),
    "runner": (
        "selectionid",
        "runnerid",
        "selection",
        "runner",
        "runnername",
        "selectionname",
        "horse",
        "horsename",
        "dog",
        "dogname",
        "greyhound",
        "name",
    ),
    "known_at": (
        "knownat",
        "known",
        "publishedat",
        "published",
        "asof",
        "createdat",
        "updatedat",
        "timestamp",
    ),
}
_KNOWN = frozenset(key for keys in _ROLES.values() for key in keys)
_CLOTH_NUMBER = re.compile(r"^\d+\.\s+")
_EVERY_RUNNER = ""


class RunnerTableSettings(Spelling):
    """The `[runner_table]` table. A path or a DataFrame alone stands for its `data`."""

    data: Any
    columns: Annotated[dict[str, str], column_roles(_ROLES, "known_at")] = Field(default_factory=dict)
    known_before: str | None = None  # the scheduled start, for a table that does not say when it was known

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, given: Any) -> Any:
        return {"data": given} if isinstance(given, str | os.PathLike | pd.DataFrame) else given

    @field_validator("known_before")
    @classmethod
    def _a_length(cls, text: str | None) -> str | None:
        if text is not None:
            parse_duration(text)
        return text

    def described(self) -> dict[str, Any]:
        data = "<table>" if isinstance(self.data, pd.DataFrame) else str(self.data)
        return {"data": data, **self.model_dump(exclude={"data"}, exclude_defaults=True)}


def version_of(source: Any) -> object:
    """It changes when the table's files do."""
    paths = find_files(source) if isinstance(source, str) else []
    return [(path, path.stat().st_mtime_ns, path.stat().st_size) for path in paths]


class RunnerTable:
    def __init__(self, source: Any, settings: RunnerTableSettings) -> None:
        self.settings, self.version = settings, version_of(source)
        self._tables = read_source(source, "runner_table", settings, _KNOWN)
        self._rows = pd.concat(map(self._keys, self._tables), ignore_index=True)
        self.names = tuple(dict.fromkeys(name for table in self._tables for name in self._values(table)))

    def _roles(self, table: TextTable) -> dict[str, Column]:
        roles = {role: found[0] for role, keys in _ROLES.items() if (found := table.find(keys))}
        return roles | {role: table.column(name) for role, name in self.settings.columns.items()}

    def _values(self, table: TextTable) -> dict[str, Column]:
        """The columns of numbers, or of true and false, under the names that a step knows them by."""
        keys = [column.name for column in self._roles(table).values()]
        found: dict[str, Column] = {}
        for column in table.columns:
            name = snake_case(column.name)
            if name.isidentifier() and column.name not in keys and _reader(table, column):
                if name in found:
                    raise DataError(f"{table.source} has two columns named {name!r}; rename or remove one")
                found[name] = column
        return found

    def _keys(self, table: TextTable) -> pd.DataFrame:
        roles, has = self._roles(table), ", ".join(column.name for column in table.columns[:30])
        if "market" not in roles:
            raise DataError(
                f"{table.source} has no column of market ids (it has: {has}); name one market_id, or set "
                "runner_table.columns.market"
            )
        markets = _by_distinct(_market_key, roles["market"]).astype(np.float64)
        table.refuse(roles["market"], np.isnan(markets), "is not a market id like 1.195453609")
        runners = _by_distinct(_runner_key, roles["runner"]) if "runner" in roles else _EVERY_RUNNER
        if "known_at" in roles and self.settings.known_before:
            raise DataError(
                f"{table.source} says in {roles['known_at'].name!r} when each row was known; remove "
                "runner_table.known_before"
            )
        if "known_at" not in roles and not self.settings.known_before:
            raise DataError(
                f"{table.source} does not say when its rows were known (it has: {has}). Name that column known_at, "
                "or set runner_table.columns.known_at; if all were out some time before the start, set "
                'runner_table.known_before = "2h"'
            )
        known = _known_at(table, roles["known_at"]) if "known_at" in roles else np.nan
        return pd.DataFrame(
            {
                "market": markets,
                "runner": runners,
                "known": known,
                "line": table.lines,
                "source": table.source,
            }
        )

    def _numbers(self, name: str) -> Any:
        parts = []
        for table in self._tables:
            column = self._values(table).get(name)
            read = column and _reader(table, column)
            parts.append(read(table, column) if read and column else np.full(len(table), np.nan))
        return np.concatenate(parts).astype(np.float64)

    def joined(
        self, markets: Sequence[Recording], columns: Sequence[str]
    ) -> tuple[list[Recording], list[str]]:
        """`markets` with their cells of these `columns`, and notes on the fit."""
        listed = _listed(markets)
        self._refuse_unmapped_runners(listed)
        rows = self._rows.assign(row=np.arange(len(self._rows))).merge(listed, on=["market", "runner"])
        if self.settings.known_before:
            rows["known"] = rows["start"] - parse_duration(self.settings.known_before) / MILLISECOND
        notes = self._notes(rows, listed)
        rows = rows[rows["known"] <= rows["end"]].sort_values(["at", "known", "row"])
        parts = [
            rows.assign(column=at, value=self._numbers(name)[rows["row"]]) for at, name in enumerate(columns)
        ]
        found = pd.concat(parts or [rows[:0].assign(column=0, value=0.0)]).dropna(subset="value")
        found = found.sort_values(["at", "known", "column", "number"], kind="stable")
        _refuse_two_values(found, columns)
        cells = np.empty(len(found), CELL)
        for field, name in (
            ("known", "known"),
            ("runner", "number"),
            ("column", "column"),
            ("value", "value"),
        ):
            cells[field] = found[name]
        own = np.split(cells, np.searchsorted(found["at"], np.arange(1, len(markets))))
        return [replace(market, cells=each) for market, each in zip(markets, own, strict=False)], notes

    def _refuse_unmapped_runners(self, listed: pd.DataFrame) -> None:
        """Or a list of tips, with one row a race, would be taken as a tip for every runner."""
        runners = {*listed["runner"]} - {_EVERY_RUNNER}
        for table in self._tables:
            roles = self._roles(table)
            if "runner" in roles and roles["runner"].first() is not None:
                continue
            for column in table.columns:
                if not mostly_numbers(column) and runners.intersection(map(_runner_key, {*column.text()})):
                    raise DataError(
                        f"{table.source}, column {column.name!r} names runners. If each row is for that runner, set "
                        f'runner_table.columns.runner = "{column.name}"; if it is for them all, remove the column'
                    )

    def _notes(self, rows: pd.DataFrame, listed: pd.DataFrame) -> list[str]:
        covered, runners = (len(each[["at", "number"]].drop_duplicates()) for each in (rows, listed))
        notes = [f"runner_table has rows for {covered:,} of {runners:,} runners; the others' values are NaN."]
        ours = self._rows[self._rows["market"].isin(listed["market"])]
        named = pd.MultiIndex.from_frame(ours[["market", "runner"]])
        if len(strangers := ours[~named.isin(pd.MultiIndex.from_frame(listed[["market", "runner"]]))]):
            first = f"{strangers['source'].iloc[0]} line {strangers['line'].iloc[0]}"
            notes.append(
                f"{len(strangers):,} row(s) of runner_table name no runner of their market, first {first}."
            )
        if late := rows.loc[rows["known"] > rows["start"], "row"].nunique():
            notes.append(f"{late:,} row(s) of runner_table were known only after the scheduled start.")
        if self.settings.known_before:
            notes.append(f"runner_table is taken to be known {self.settings.known_before} before each start.")
        return notes

    def why_nothing_fits(self, markets: Sequence[Recording]) -> str:
        listed, ids = _listed(markets), [market.listing.market_id for market in markets]
        if not self._rows["market"].isin(listed["market"]).any():
            theirs = [str(key) for key in self._rows["market"].unique()[:3]]
            return f"its markets ({some_of(theirs)}) are not the streams' ({some_of(ids[:3])})"
        if self._rows.merge(listed, on=["market", "runner"]).empty:
            return "its runners are neither the streams' selection ids nor their names; set runner_table.columns.runner"
        return (
            "each was blank, or known only after its market had closed. A date with no time counts from the end of "
            "that day, and a time with no zone as UTC unless runner_table.timezone is set"
        )


def _reader(table: TextTable, column: Column) -> Callable[[TextTable, Column], Any] | None:
    """How the column can be read, if it is no text."""
    if column.is_text and mostly_numbers(column):
        return read_numbers
    first = np.flatnonzero(column.cells.is_valid().to_numpy(zero_copy_only=False))[:1]
    for read in (read_numbers, read_flags):
        with suppress(DataError):
            read(table.take(first), column.take(first))
            return read
    return None


def _by_distinct(key: Callable[[str], Any], column: Column) -> Any:
    codes, texts = pd.factorize(column.text())
    return np.array([key(text) for text in texts], dtype=object)[codes]


def _market_key(text: str) -> float:
    """As a number, since spreadsheets drop an id's last zeros. Betfair's own tables leave out the "1."."""
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return np.nan
    return float(f"1.{number:.0f}") if 2 <= number < np.inf else number


def _runner_key(text: str) -> str:
    """A selection id, or a name without its cloth number."""
    return name_key(_CLOTH_NUMBER.sub("", as_typed(text).removesuffix(".0")))


def _known_at(table: TextTable, column: Column) -> Any:
    stamps = read_times(table, column)
    table.refuse(
        column, stamps.utc == NO_TIME, "does not say when the row was known; fill it in or remove the row"
    )
    return -(-(stamps.utc + (0 if stamps.has_clock else DAY)) // MILLISECOND)


def _listed(markets: Sequence[Recording]) -> pd.DataFrame:
    """Each runner, under every key that a row may know it by."""
    rows = []
    for at, market in enumerate(markets):
        listing, key = market.listing, _market_key(market.listing.market_id)
        start = (
            datetime.fromisoformat(listing.market_time).timestamp() * 1000 if listing.market_time else np.nan
        )
        for number, (label, name) in enumerate(zip(listing.runners, listing.runner_names, strict=True)):
            for runner in dict.fromkeys((label.split()[0], _runner_key(name), _EVERY_RUNNER)):
                rows.append((key, runner, at, number, start, listing.last_time))
    table = pd.DataFrame(rows, columns=["market", "runner", "at", "number", "start", "end"])
    return table.astype({"market": float, "start": float})


def _refuse_two_values(cells: pd.DataFrame, columns: Sequence[str]) -> None:
    keys = ["at", "number", "known", "column"]
    distinct = cells.drop_duplicates([*keys, "value"])
    if len(clashing := distinct[distinct.duplicated(keys)]):
        row = clashing.iloc[0]
        raise DataError(
            f"{row['source']} line {row['line']} gives a runner a second {columns[row['column']]!r} for the same time. "
            "Remove one, or set runner_table.columns.runner if the runners' column was not found"
        )
