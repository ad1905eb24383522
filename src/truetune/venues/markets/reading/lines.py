"""Totals and handicaps, settled from the score. A quarter line is two bets, on the lines either side of it."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats
from truetune.io.tables import Column, TextTable, as_typed, read_numbers
from truetune.venues.markets.reading.results import each_distinct, identity
from truetune.venues.markets.reading.rows import QuoteRows

_RESULTS = np.array(["lost", "half lost", "push", "half won", "won", ""], dtype=object)
_HOME, _AWAY = ("home", "h", "1"), ("away", "a", "2")
_TWO_LINES = re.compile(r"([+-]?\d+(?:\.\d+)?)\s*(?:/|,(?=.*\.)|(?<=\.\d),)\s*([+-]?\d+(?:\.\d+)?)")
_FRACTIONS = {"\u00bc": 0.25, "\u00bd": 0.5, "\u00be": 0.75}
_WITH_A_FRACTION = re.compile(rf"[+-]?(\d*) ?([{''.join(_FRACTIONS)}])")


def line_results(cover: Floats) -> NDArray[Any]:
    """The result in words of a bet that beat its line by `cover`; blank where that is not known."""
    return _RESULTS[np.nan_to_num(np.clip(np.round(cover * 4), -2, 2) + 2, nan=5).astype(np.int64)]


def is_off_the_quarters(line: Floats) -> Bools:
    is_off: Bools = np.abs(line * 4 - np.round(line * 4)) > 1e-9
    return is_off


def read_lines(table: TextTable, column: Column) -> Floats:
    """A quarter line may be written as its two halves, such as "-0.5/1" or "0, +0.5", or with a fraction."""
    if not column.is_text:
        return read_numbers(table, column)
    texts = each_distinct(lambda text: text.replace("\u2212", "-"), column.text())
    halves = each_distinct(_spelled_line, texts, float)
    others = replace(column, cells=pa.array(texts, pa.string(), mask=~np.isnan(halves) | (texts == "")))
    return np.where(np.isnan(halves), read_numbers(table, others), halves)


def _spelled_line(text: str) -> float:
    """NaN where it may be a plain number."""
    if text.lower() in ("pk", "pick", "level"):
        return 0.0
    sign = -1 if "-" in text else 1
    if found := _WITH_A_FRACTION.fullmatch(text):
        return sign * (int(found[1] or 0) + _FRACTIONS[found[2]])
    if found := _TWO_LINES.fullmatch(text.replace(",", ".") if "/" in text else text):
        one, other = abs(float(found[1])), abs(float(found[2]))
        if abs(one - other) == 0.5:  # 1/2 is no pair of lines
            return sign * (one + other) / 2
    return np.nan


def with_lines(rows: QuoteRows) -> QuoteRows:
    """Each line becomes a market of its own in its match's group, and is settled if the table gives no result."""
    label, line = each_distinct(identity, rows["bin"]), rows["line"]
    rows.refuse(np.isnan(line), "line", "is not allowed; fill it in or remove the row")
    rows.refuse(is_off_the_quarters(line), "line", "is not a line, which is a multiple of 0.25; correct it")
    over, under = (
        each_distinct(re.compile(rf"({word[0]}|{word})\b").match, label, bool) for word in ("over", "under")
    )
    home, away = (
        np.isin(label, words) | (role in rows and _team(rows["bin"]) == _team(rows[role]))
        for role, words in (("home", _HOME), ("away", _AWAY))
    )
    is_total = (over | under) & ~(home | away)
    mend = (
        "is no side of a line; write over, under, home or away, or map the teams' names as `home` and `away`"
    )
    rows.refuse(~(is_total | home | away), "bin", mend)
    if _gives_the_home_line(rows, home, away):
        line = np.where(away, -line, line)
    shown = np.where(is_total, " total ", " handicap ") + (np.where(away, -line, line) + 0.0).astype(
        str
    ).astype(object)
    group = (
        np.where(rows["group"] == "", rows["market"], rows["group"]) if "group" in rows else rows["market"]
    )
    rows = replace(rows, names={"group": rows.names["market"]} | rows.names)
    rows = rows.adding(market=rows["market"] + shown, group=group, line=line)
    if "won" in rows or "winner" in rows:
        return rows
    total, lead = rows["home_goals"] + rows["away_goals"], rows["home_goals"] - rows["away_goals"]
    cover = np.select([home, away, over], [lead + line, line - lead, total - line], line - total)
    return rows.adding(won=line_results(cover))


def _team(names: NDArray[Any]) -> NDArray[Any]:
    return each_distinct(lambda name: as_typed(name).casefold(), names)


def _gives_the_home_line(rows: QuoteRows, home: Bools, away: Bools) -> bool:
    """Whether both sides' rows show the home side's handicap, and not each its own."""

    def keys(side: Bools, sign: int) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([rows["market"][side], sign * rows["line"][side] + 0.0])

    same, opposite = (keys(away, sign).isin(keys(home, 1)).sum() for sign in (1, -1))
    return bool(same > opposite)
