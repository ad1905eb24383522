"""Which column of a table plays which part in a bar."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property

import pyarrow.compute as pc

from truetune.core.errors import DataError
from truetune.io.tables import Column, TextTable, holds_clocks, holds_dates, name_key, snake_case
from truetune.venues.bars.reading import vendors
from truetune.venues.bars.reading.vendors import Vendor, vendor_of

_ALIASES = {
    "time": "opentime datetime date timestamp time tradedate tradingday observationdate datum fecha data day "
    "starttime start gmttime localtime timeutc dateutc timestamputc unix unixtimestamp epoch ts dt t 日期 时间",
    "clock": "time uhrzeit zeit hora heure czas",
    "symbol": "symbol ticker sym instrument pair tickersymbol 股票代码",
    "series": "",
    "open": "open openprice opening openingprice erster eröffnung eröffn ouverture apertura abertura "
    "pxopen otwarcie o 开盘 开盘价",
    "high": "high highprice hoch haut plushaut máximo máxima massimo pxhigh najwyzszy najwyższy h 最高 "
    "最高价",
    "low": "low lowprice tief bas plusbas mínimo mínima minimo pxlow najnizszy najniższy l 最低 最低价",
    "close": "close closeprice closing closingprice closelast schlusskurs schluss zuletzt clôture "
    "dernier cierre último fechamento chiusura zamkniecie zamknięcie pxlast last lastprice settle price c "
    "收盘 收盘价",
    "adj_close": "adjclose adjustedclose closeadj closeadjusted adjcloseprice",
    "volume": "volume vol tickvol tickvolume realvolume basevolume stuecke stück volumen wolumen v 成交量",
    "dividend": "dividends dividend dividendamount divcash exdividend",
    "split": "stocksplits splits split splitcoefficient splitfactor splitratio",
    "member": "member inuniverse",
}
ROLES = {role: tuple(aliases.split()) for role, aliases in _ALIASES.items()}
_VENDORS_NAMES = [names for vendor in vendors.VENDORS for names in vendor.columns.values()]
KNOWN = frozenset(" ".join([*_ALIASES.values(), *_VENDORS_NAMES]).split())
_PRICES = ("open", "high", "low", "close")
# These would show a strategy its future or its calendar twice, or say nothing at all.
_WITHHELD = re.compile(r"adj(usted)?(open|high|low|close|volume).*|close(time|ts)|ignore|unnamed\d*|index|")
_TICKER = re.compile(r"(?!\d$)[A-Z\d^.=/_-]+")  # a lone digit is a position


@dataclass(frozen=True)
class Layout:
    """One set of bars in a table. A table with a symbol in each column's header has several."""

    table: TextTable
    roles: Mapping[str, Column]
    extras: Mapping[str, Column]
    symbol: str | None = None  # where the header names it

    @cached_property
    def vendor(self) -> Vendor:
        return vendor_of(self.table)


def find_layouts(table: TextTable, mapping: Mapping[str, str]) -> list[Layout]:
    if not table.has_header and not mapping:
        table = _name_by_position(table)
    if by_symbol := _split_by_header(table):
        return [replace(_layout(part, mapping), symbol=symbol) for symbol, part in by_symbol.items()]
    layout = _layout(table, mapping, need_close=False)
    if "close" in layout.roles:
        return [layout]
    if closes := _closes_alone(layout):
        return closes
    raise missing(table, "close")


def _closes_alone(layout: Layout) -> list[Layout]:
    """A date beside one series, or beside several that are named like tickers, is a table of closes."""
    table = layout.table
    keys = {role: c for role, c in layout.roles.items() if role in ("time", "clock", "symbol", "member")}
    series = [
        column
        for column in table.columns
        if column not in keys.values()
        and not (_WITHHELD.fullmatch(column.key) or holds_dates(column))
        and (not column.is_text or re.search(r"^\W*(\d|$)|^(None|NA)$", str(column.first())))
    ]
    # LOW is a ticker among many, but among few it shows a bar whose close has an unknown name.
    if len(layout.roles) - len(keys) > len(series) // 7:
        return []
    is_wide = table.has_header and "symbol" not in keys and all(_TICKER.fullmatch(c.name) for c in series)
    if len(series) == 1:
        name = series[0].name if is_wide and table.unit == "row" else None
        return [Layout(table, {**keys, "close": series[0]}, {}, name)]
    return [Layout(table, {**keys, "close": column}, {}, column.name) for column in series if is_wide]


def _layout(table: TextTable, mapping: Mapping[str, str], need_close: bool = True) -> Layout:
    roles = {role: table.column(name) for role, name in mapping.items()}
    for role, names in vendor_of(table).columns.items():
        if role not in roles and (own := [c for c in table.find(names.split()) if c not in roles.values()]):
            roles[role] = own[0]
    taken = [column for role, column in roles.items() if role != "series"]
    free = replace(table, columns=tuple(c for c in table.columns if c not in taken))
    if "time" not in roles:
        roles["time"] = _time_column(free)
    for role, aliases in ROLES.items():
        named = [column for column in free.find(aliases) if column is not roles["time"]]
        if role not in roles and (found := _best(free, role, named)):
            roles[role] = found
    for role in (*_PRICES, "volume"):
        if role not in roles and (found := _qualified(free, role, roles)):
            roles[role] = found
    if "close" not in roles and "adj_close" in roles:
        roles["close"] = roles.pop("adj_close")
    if "close" not in roles and need_close:
        raise missing(table, "close")
    extras: dict[str, Column] = {}
    for column in free.columns:
        name = snake_case(column.name)
        is_time = holds_dates(column) or (len(column.key) > 1 and column.key in ROLES["time"])
        has_role = column is not roles.get("series") and (column in roles.values() or ROLES.get(name))
        if not (has_role or is_time or _WITHHELD.fullmatch(column.key)):
            extras.setdefault(name, column)
    return Layout(table, roles, extras)


def _best(table: TextTable, role: str, found: list[Column]) -> Column | None:
    if role == "clock":
        found = [column for column in found if holds_clocks(column)]
    elif role == "split":  # a column of "train" and "test" is something else
        found = [column for column in found if not re.match(r"[a-zA-Z]", str(column.first() or 0))]
    elif role == "volume" and len(found) > 1:  # MetaTrader fills only one of its two
        found = [column for column in found if str(column.first() or 0).strip("0.,")] or found
    else:
        table.refuse_namesakes(found)
    # One letter stands for a price only beside the other three.
    if found and len(found[0].key) == 1 and found[0].key.isascii() and len(table.find("ohlc")) < 4:
        return None
    return found[0] if found else None


def _qualified(table: TextTable, role: str, roles: Mapping[str, Column]) -> Column | None:
    """A column such as '4. close', 'Close (USD)', 'SPY.Close' or 'Volume BTC'."""
    unit = r"(_(usd[tc]?|eur|gbp|jpy|inr|chf|cad|aud))?"
    pattern = r"(\d_)?volume(_[a-z]+)?" if role == "volume" else rf"(\d[a-z]?_)?{role}(_price)?{unit}"
    for column in table.columns:
        prefixed = re.fullmatch(rf"[A-Z\d^]+\.{role.title()}", column.name) and "PREV" not in column.name
        name = snake_case(column.name)
        if (prefixed or re.fullmatch(pattern, name)) and name != "volume_ma" and column not in roles.values():
            return column
    return None


def _time_column(table: TextTable) -> Column:
    named = table.find(ROLES["time"])
    dated = [c for c in named if holds_dates(c) or re.fullmatch(r"\d{8,}(\.\d*)?", str(c.first()))]
    if len(dated) > 1:  # of a date and a stamp, the one that tells more rows apart
        return max(dated, key=lambda column: pc.count_distinct(column.cells).as_py())
    # A time in a spelling of its own goes by its name, but a ticker such as T must not.
    by_name = [column for column in named if len(column.key) > 3 and not holds_clocks(column)]
    found = dated or by_name or [column for column in table.columns if holds_dates(column)] or named
    if not found:
        raise missing(table, "time")
    return found[0]


def _split_by_header(table: TextTable) -> dict[str, TextTable]:
    """The symbols of a stacked header such as yfinance's, each with its own columns."""
    closes = table.find(["close"]) or table.find(["adjclose"])
    for level in range(len(closes[0].labels) if closes else 0):
        symbols = [column.labels[level] for column in closes]
        says_so = name_key(table.columns[0].labels[level]) in ("ticker", "tickers", "symbol", "symbols")
        is_single = len(symbols) == 1 and table.unit == "line"  # a line of units or group names, maybe
        if all(symbols) and len(set(symbols)) == len(symbols) and (says_so or not is_single):
            by_symbol: dict[str, list[Column]] = {symbol: [] for symbol in symbols}
            shared: list[Column] = []
            for column in table.columns:
                by_symbol.get(column.labels[level], shared).append(column)
            shared = [column for column in shared if column.key not in _PRICES]
            return {symbol: replace(table, columns=(*shared, *own)) for symbol, own in by_symbol.items()}
    return {}


def _name_by_position(table: TextTable) -> TextTable:
    """Names for the layouts that vendors write without a header."""
    has_clock = len(table.columns) > 2 and ":" in str(table.columns[1].first())
    times = ("date", "time") if has_clock else ("date",)
    layouts = [*vendors.HEADERLESS, vendors.BINANCE]
    if not has_clock and re.fullmatch(r"\d{10}(\.0*)?", str(table.columns[0].first())):
        layouts += vendors.HEADERLESS_AFTER_AN_EPOCH
    for values in layouts:
        if len(names := (*times, *values.split())) == len(table.columns):
            columns = tuple(replace(c, name=name) for c, name in zip(table.columns, names, strict=True))
            return replace(table, columns=columns)
    example = "columns = { time = 1, open = 2, high = 3, low = 4, close = 5 }"
    raise DataError(
        f"{table.source} has no header, and its {len(table.columns)} columns are in no known order; add one, "
        f"or number the columns, as in {example}"
    )


def missing(table: TextTable, role: str, setting: str = "columns") -> DataError:
    names = [column.name for column in table.columns if column.name]
    nearest = get_close_matches("date" if role == "time" else role, names, n=1, cutoff=0.5) or ["its name"]
    listed = ", ".join(names[:25])
    mend = f'name it, as in {setting} = {{ {role} = "{nearest[0]}" }}'
    return DataError(f"{table.source} has no {role} column among {listed}; {mend}")
