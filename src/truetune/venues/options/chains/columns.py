"""What vendors call the columns of a chain, and one file's rows under our names."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field

from truetune.core.arrays import Floats, Times
from truetune.core.clock import DAY
from truetune.core.errors import DataError, some_of
from truetune.io.tables import (
    NO_TIME,
    Column,
    Spelling,
    TextTable,
    as_typed,
    name_key,
    peek,
    read_numbers,
    read_times,
)
from truetune.io.tables.table import column_roles


def _of_each_side(*names: str) -> dict[str, str]:
    """For files with a row a strike, and its call and put side by side."""
    return {
        f"{kind}_{name}": f"{kind[0]}{name} {kind}{name} {kind}s{name} {name}{kind}"
        for kind in ("call", "put")
        for name in names
    }


_NAMES = {  # as `name_key` spells them, the likeliest first
    "date": "quotedatetime quotereadtime quotedate datadate tradedate date asofdate datetime timestamp time",
    "clock": "quoteunixtime",
    "expiry": "expiredate expiration expirationdate optionexpiration expiry expirydate expdate exdate expirdate",
    "strike": "strike strikeprice",
    "kind": "optiontype callput putcall cpflag cp right kind type",
    "bid": "bideod bid bestbid bidprice bid1545",
    "ask": "askeod ask bestoffer bestask askprice offer ask1545",
    "delta": "delta delta1545",
    **_of_each_side("bid", "ask", "delta"),
    "underlying_price": "underlyinglast underlyingprice underlyingclose stockpriceclose stockprice spot spotprice",
    "underlying_bid": "underlyingbideod underlyingbid underlyingbid1545",
    "underlying_ask": "underlyingaskeod underlyingask underlyingask1545",
    "symbol": "underlyingsymbol underlying ticker symbol actsymbol",
    "root": "root optionroot optionsymbol contractsymbol contractid",
}
ROLES = {role: names.split() for role, names in _NAMES.items()}
KNOWN = frozenset(name for names in ROLES.values() for name in names)
FRAME = "the DataFrame of quotes"
_SIDES = {"c": 1.0, "call": 1.0, "calls": 1.0, "ce": 1.0, "p": -1.0, "put": -1.0, "puts": -1.0, "pe": -1.0}
_CONTRACT = re.compile(r"\s*\d{6}[CP]\d+$")  # what follows the root in an OCC symbol
_VENDORS_MARKS = re.compile(r"^([OI]:|[$.^]+)|( [A-Z]{2})? (INDEX|EQUITY)$")
_ROOTS_OF_AN_INDEX = {
    "GSPC": "SPX",
    "SPXW": "SPX",
    "SPXPM": "SPX",
    "SPXQ": "SPX",
    "NDXP": "NDX",
    "RUTW": "RUT",
    "VIXW": "VIX",
}


class ChainSpelling(Spelling):
    """The `[options.read]` table."""

    columns: Annotated[dict[str, str], column_roles(ROLES, "bid")] = Field(default_factory=dict)


def _roles_near_the_top(source: Any, spelling: ChainSpelling | None) -> set[str]:
    names, named = peek(source), spelling.columns if spelling else {}
    found = {role for role, own in ROLES.items() if names.intersection(own)}
    return found | {role for role, name in named.items() if name_key(name) in names}


def holds_chains(source: Any) -> bool:
    """Whether a path or a table is plainly one of option quotes, and no other venue's."""
    found = _roles_near_the_top(source, None)
    return {"strike", "expiry"} <= found and (
        {"kind", "bid"} <= found or bool({"call_bid", "put_bid"} & found)
    )


def lists_options(source: Any, spelling: ChainSpelling | None) -> bool:
    """Whether an option study's data is quotes, and not the underlying's bars."""
    return {"strike", "expiry"} <= _roles_near_the_top(source, spelling)


def standard_symbol(name: str) -> str:
    plain = _root(name)
    return _ROOTS_OF_AN_INDEX.get(plain, plain)


def roles_in(table: TextTable, spelling: ChainSpelling) -> dict[str, Column]:
    roles = {}
    for role, names in ROLES.items():
        if role in spelling.columns:
            roles[role] = table.column(spelling.columns[role])
        elif found := table.find(names):
            table.refuse_namesakes(found)
            roles[role] = found[0]
    named = roles.get("symbol")
    if (
        named and re.fullmatch(r"[\d.,]+", str(named.first())) and named.key == "underlying"
    ):  # it is the price
        roles.setdefault("underlying_price", roles.pop("symbol"))
    sides = [kind for kind in ("call", "put") if f"{kind}_bid" in roles]
    prices = [f"{kind}_{name}" for kind in sides for name in ("bid", "ask")] or ["kind", "bid", "ask"]
    for role in ("date", "expiry", "strike", *prices):
        if role not in roles:
            raise DataError(
                f"{table.source} has no column for an option's {role}, among "
                f"{some_of([each.name for each in table.columns])}; name it, as in "
                f'options.read.columns = {{ {role} = "..." }}'
            )
    return roles


def quotes_in(table: TextTable, roles: dict[str, Column]) -> pd.DataFrame:
    """A row for each option that has a price. Dates are in days, and `stamp` tells a day's snapshots apart."""

    def numbers(role: str) -> Floats:
        return read_numbers(table, roles[role]) if role in roles else np.full(len(table), np.nan)

    stamp, expiry = _dates(table, roles["date"], roles["expiry"])
    strike, spot = numbers("strike"), numbers("underlying_price")
    table.refuse(roles["strike"], ~(strike > 0), "is not a strike; correct it or remove the row")
    if "underlying_price" not in roles:
        both = np.array([numbers("underlying_bid"), numbers("underlying_ask")])
        spot = np.where(both.min(axis=0) > 0, both.mean(axis=0), both.max(axis=0))
    shared = {
        "symbol": _symbols(table, roles.get("symbol")),
        "root": _labels(table, roles.get("root", roles.get("symbol")), _root),
        "date": stamp // DAY,
        "stamp": numbers("clock") if "clock" in roles else stamp % DAY,
        "expiry": expiry // DAY,
        "strike": strike,
        "spot": np.where(spot > 0, spot, np.nan),
    }
    if "call_bid" in roles or "put_bid" in roles:
        sides: dict[str, Any] = {"call_": 1.0, "put_": -1.0}
    else:
        sides = {"": _sides(table, roles["kind"])}
    rows = pd.concat(
        [
            pd.DataFrame(
                shared | {"side": side} | {name: numbers(prefix + name) for name in ("bid", "ask", "delta")}
            )
            for prefix, side in sides.items()
        ],
        ignore_index=True,
    )
    sizes = rows["delta"].abs()
    sizes /= 100 if sizes[sizes <= 100].quantile(0.75) > 1.5 else 1  # in percent
    return rows.assign(delta=sizes.where((sizes > 0) & (sizes <= 1)))  # vendors write 0 or -999 for none


def name_from_file(table: TextTable) -> str:
    """The first word of its name, as in spx_eod_201101.txt."""
    word = re.match(r"[A-Za-z]+", Path(table.source).name)
    return standard_symbol(word[0]) if word and table.source != FRAME else ""


def _root(name: str) -> str:
    return _VENDORS_MARKS.sub("", _CONTRACT.sub("", as_typed(name).upper()))


def _symbols(table: TextTable, column: Column | None) -> "pd.Categorical[Any]":
    """A blank is the file's only symbol, as under a merged cell."""
    symbols = _labels(table, column, standard_symbol)
    named = symbols.categories.drop("", errors="ignore")
    if column and len(named) == 1:
        return pd.Categorical.from_codes(np.zeros(len(table), np.int8), named)
    if column and len(named):
        table.refuse(column, np.asarray(symbols == ""), "is no symbol; fill it in or remove the row")
    return symbols


def _labels(table: TextTable, column: Column | None, tidy: Callable[[str], str]) -> "pd.Categorical[Any]":
    if column is None:
        return pd.Categorical.from_codes(np.zeros(len(table), np.int8), pd.Index([""]))
    encoded = column.cells.cast(pa.string()).fill_null("").dictionary_encode()
    codes, names = pd.factorize(pd.Index([tidy(name) for name in encoded.dictionary.to_pylist()]))
    return pd.Categorical.from_codes(codes[encoded.indices.to_numpy()], names)


def _sides(table: TextTable, column: Column) -> Floats:
    words = _labels(table, column, lambda word: as_typed(word).lower())
    sides = np.array([_SIDES.get(word, np.nan) for word in words.categories])[words.codes]
    table.refuse(column, np.isnan(sides), "is neither a call nor a put; correct it")
    return np.asarray(sides)


def _dates(table: TextTable, quoted: Column, expiry: Column) -> tuple[Times, Times]:
    """A day's file has one date, such as 01/05/2016. Its expiries show whether the day or the month comes first."""
    if quoted.is_text and expiry.is_text and len({_form(quoted), _form(expiry)}) == 1:
        twice = replace(table, columns=()).take(np.tile(np.arange(len(table)), 2))
        both = Column(f"{quoted.name}' or '{expiry.name}", pa.concat_arrays([quoted.cells, expiry.cells]))
        dates, expiries = np.split(read_times(twice, both).local, 2)
    else:
        dates, expiries = (read_times(table, each).local for each in (quoted, expiry))
    for column, times in ((quoted, dates), (expiry, expiries)):
        table.refuse(column, times == NO_TIME, "is not a date; correct it or remove the row")
    return dates, expiries


def _form(column: Column) -> str:
    return re.sub(r"\w+", "", str(column.first())) or str(len(str(column.first())))
