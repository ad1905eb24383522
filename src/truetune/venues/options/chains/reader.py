"""From files of quotes to one quote for each contract and day."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.clock import DAY, format_time
from truetune.core.errors import DataError
from truetune.io.tables import read_source
from truetune.venues.options.chains.columns import (
    FRAME,
    KNOWN,
    ChainSpelling,
    name_from_file,
    quotes_in,
    roles_in,
    standard_symbol,
)

CONTRACT = ["expiry", "side", "strike"]
_UNNAMED = "UNDERLYING"
_SATURDAY = 2  # of the days since 1970, in sevens
_SAME_PRICE = 0.25  # how far two of a day's readings of one underlying may lie apart


@dataclass(frozen=True)
class QuoteTables:
    rows: Mapping[str, pd.DataFrame]  # by underlying, in the order of the date and then `CONTRACT`
    closes: Mapping[str, "pd.Series[float]"]  # the underlying's, by date, where the files give them
    columns: Mapping[str, str]  # of the first file, by role
    count: int  # of the files' rows
    left_out: Mapping[str, int]  # by reason

    @property
    def notes(self) -> list[str]:
        told = "; ".join(f"{count:,} {why}" for why, count in self.left_out.items())
        return [f"Quotes left out: {told}."] if told else []

    def described(self) -> dict[str, Any]:
        """For `truetune data check`."""
        rows = pd.concat(self.rows.values())
        first, last = (format_time(int(date) * DAY) for date in (rows["date"].min(), rows["date"].max()))
        closes = pd.concat(self.closes.values()).sort_index(kind="stable").tolist()
        return {
            "rows": self.count,
            "first_timestamp": first,
            "last_timestamp": last,
            "first_close": closes[0] if closes else None,
            "last_close": closes[-1] if closes else None,
            "symbols": list(self.rows),
            "days": rows["date"].nunique(),
            "expiries": rows["expiry"].nunique(),
            "quotes": len(rows),
            "calls": int((rows["side"] > 0).sum()),
            "zero_bids": int((rows["bid"] == 0).sum()),
            "mean_strike": round(float(rows["strike"].mean()), 4),
            "mean_bid": round(float(rows["bid"].mean()), 4),
            "mean_ask": round(float(rows["ask"].mean()), 4),
            "columns": dict(self.columns),
            "notes": self.notes,
        }


def read_chains(sources: Mapping[str, Any], spelling: ChainSpelling, last: int) -> QuoteTables:
    """`sources` are paths or DataFrames, by the underlying's name or under "". No day after `last` is kept."""
    parts: dict[str, list[pd.DataFrame]] = {}
    nameless: dict[str, list[pd.DataFrame]] = {}
    columns: dict[str, str] = {}
    count = 0
    for given, source in sources.items():
        tables = read_source(source, FRAME, spelling, KNOWN)
        while tables:  # each one's text is freed once it is read
            table = tables.pop(0)
            roles = roles_in(table, spelling)
            columns = columns or {role: column.name for role, column in roles.items()}
            rows, count = quotes_in(table, roles), count + len(table)
            rows = rows[rows["date"] <= last // DAY]
            groups = {
                str(name): own.drop(columns="symbol") for name, own in rows.groupby("symbol", observed=True)
            }
            for symbol, own in groups.items():
                if given and (len(groups) == 1 or symbol == standard_symbol(given)):
                    parts.setdefault(standard_symbol(given), []).append(own)
                elif symbol and not given:
                    parts.setdefault(symbol, []).append(own)
                elif not given:
                    nameless.setdefault(name_from_file(table), []).append(own)
    for symbol, own_parts in _named(nameless).items():
        parts.setdefault(symbol, []).extend(own_parts)
    left_out: Counter[str] = Counter()
    quotes, closes = {}, {}
    for symbol in sorted(parts):
        rows = pd.concat(parts.pop(symbol), ignore_index=True)
        if len(usable := _one_a_contract(_usable(rows, left_out), left_out)):
            quotes[symbol], closes[symbol] = usable, _closes(symbol, rows)
    tables_read = QuoteTables(quotes, closes, columns, count, {why: n for why, n in left_out.items() if n})
    if not quotes:
        raise DataError(
            " ".join(["options.chains holds no usable quote on the study's dates.", *tables_read.notes])
        )
    return tables_read


def _named(by_word: dict[str, list[pd.DataFrame]]) -> dict[str, list[pd.DataFrame]]:
    """Files that name no underlying go by their own names, unless they are only parts of one history."""
    dates = [np.unique(np.concatenate([each["date"] for each in own])) for own in by_word.values()]
    if len(dates) > 1 and len(np.unique(np.concatenate(dates))) == sum(map(len, dates)):
        return {_UNNAMED: [each for own in by_word.values() for each in own]}
    return {word or _UNNAMED: own for word, own in by_word.items()}


def _closes(symbol: str, rows: pd.DataFrame) -> "pd.Series[float]":
    """Each day's last reading. Rows with no quote count too, so that an expiry's own day may bring only this."""
    priced = rows[["date", "stamp", "spot"]].dropna(subset="spot")
    priced = priced[~(priced["stamp"] < priced.groupby("date")["stamp"].transform("max"))]
    low, middle, high = (priced.groupby("date")["spot"].quantile(share, "lower") for share in (0.1, 0.5, 0.9))
    if (apart := high > low * (1 + _SAME_PRICE)).any():
        date = int(apart.index[apart][0])
        raise DataError(
            f"options.chains: on {format_time(date * DAY)} the quotes of {symbol} have an underlying at both "
            f'{low[date]:g} and {high[date]:g}. Give each its own files, as in chains = {{ SPY = "spy/", '
            'QQQ = "qqq/" }'
        )
    return middle


def _usable(rows: pd.DataFrame, left_out: Counter[str]) -> pd.DataFrame:
    rows = rows[rows["bid"].notna() | rows["ask"].notna()]
    rows = rows.assign(bid=rows["bid"].fillna(0.0), root=rows["root"].astype("category"))
    if not (
        rows["date"] % 7 == _SATURDAY
    ).any():  # until 2015, options that last traded on a Friday bore the next date
        rows["expiry"] -= rows["expiry"] % 7 == _SATURDAY
    roots = rows["root"].cat
    adjusted = np.array([name[-1:].isdigit() for name in roots.categories], bool)[roots.codes]
    kept = np.ones(len(rows), bool)
    for why, wrong in {
        "with no ask": ~(rows["ask"] > 0),
        "with a bid below 0 or above the ask": (rows["bid"] < 0) | (rows["bid"] > rows["ask"]),
        "past their expiry": rows["expiry"] < rows["date"],
        "of an adjusted root, which delivers something else": adjusted & (not adjusted.all()),
    }.items():
        left_out[why] += int(np.count_nonzero(kept & wrong))
        kept &= ~np.asarray(wrong)
    return rows[kept]


def _one_a_contract(rows: pd.DataFrame, left_out: Counter[str]) -> pd.DataFrame:
    """Of several quotes the day's last, and of those the widest: never the best of each."""
    count = len(rows)
    if rows["root"].nunique() > 1:
        rows = rows[_of_the_first_root(rows)]
    left_out["of a second root on one strike"] += count - len(rows)
    keys = [rows[name].to_numpy() for name in ("date", *CONTRACT)]
    bid, ask, stamp = (rows[name].to_numpy() for name in ("bid", "ask", "stamp"))
    order = np.lexsort([bid, ask - bid, stamp, *keys[::-1]])
    is_last = np.ones(len(order), bool)
    is_last[:-1] = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    left_out["that repeat a contract's day"] += int(np.count_nonzero(~is_last))
    return rows.iloc[order[is_last]].reset_index(drop=True)


def _of_the_first_root(rows: pd.DataFrame) -> "pd.Series[bool]":
    """A contract stays with the root that listed it first, for as long as that root is in use.

    Of two that came together, the longer name is the weekly (SPXW), which settles at the close as trades here do.
    """
    names = sorted(rows["root"].cat.categories, key=lambda name: (-len(name), name))
    root = rows["root"].cat.reorder_categories(names).cat.codes.astype(np.int64)
    today = rows["date"] * len(names)
    first = (today + root).groupby([rows[name] for name in CONTRACT]).transform("min") % len(names)
    return (root == first) | ~(today + first).isin((today + root).unique())
