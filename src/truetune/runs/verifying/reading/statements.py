"""Finds the trades in an export that holds much else. Other lines are emptied, so that line numbers hold."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from html.parser import HTMLParser
from typing import Any

import orjson

from truetune.core.errors import DataError

Row = list[str]
_TITLE = re.compile(
    r'^"?(Positions|Closed Transactions|Deals|Orders|Open Trades|Open Positions|Working Orders|Results|Summary)'
    r':?"?[,;\t]*$',
    re.MULTILINE | re.IGNORECASE,
)
_CLOSED, _OPEN = ("positions", "closed transactions", "deals"), ("open trades", "open positions")
_DATE = re.compile(r"\d{4}[.-]\d\d[.-]\d\d")
_IBKR = "Trades,Header,DataDiscriminator"


def table_in(text: str) -> str:
    start = text[:200].lstrip().lower()
    if start.startswith("{"):
        with suppress(orjson.JSONDecodeError):  # the table's reader says what is wrong
            return orjson.dumps(trades_in_json(orjson.loads(text))).decode()
    if start.startswith(("<!doctype", "<html", "<table")):
        text = _as_csv(_Page(text).rows)
    if _IBKR in text:
        return _interactive_brokers(text)
    if _TITLE.search(text):
        return _metatrader(text)
    return text if start.startswith("[") or re.search(r"[,;\t|]", text) else _with_row_numbers(text)


def trades_in_json(export: Any) -> Any:
    """Of freqtrade's backtests and its API, and Betfair's cleared orders."""
    if isinstance(strategies := export.get("strategy"), dict):
        if len(strategies) != 1:
            raise DataError(
                f"the export holds {len(strategies)} strategies ({', '.join(strategies)}); export one, and "
                "give the count as `trials`"
            )
        (export,) = strategies.values()
    rows = export.get("trades", export.get("clearedOrders"))
    if rows == []:
        raise DataError("the export holds no trades")
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        return export
    return [{key: own for key, own in row.items() if not isinstance(own, list | dict)} for row in rows]


def _as_csv(rows: list[Row]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _with_row_numbers(text: str) -> str:
    """One column of numbers, with or without a name above it."""
    lines = text.split("\n")
    return "\n".join(
        f";{line}" if re.search("[a-df-z]", line, re.I) and at == 0 else line and f"{at};{line}"
        for at, line in enumerate(lines)
    )


def _interactive_brokers(text: str) -> str:
    """An activity statement's orders. Its currency conversions have another header, with no realised P&L."""
    kept, header, is_wanted = [], "", False
    for line in text.split("\n"):
        is_first_header = False
        if line.startswith(_IBKR):
            is_wanted = "Realized P/L" in line
            is_first_header, header = is_wanted and not header, header or (line if is_wanted else "")
        kept.append(line if is_first_header or (is_wanted and line.startswith("Trades,Data,Order,")) else "")
    return "\n".join(kept)


def _metatrader(text: str) -> str:
    """The closed trades, and under the same header those that are still open, since a report's losers hide there."""
    lines = text.split("\n")
    titles = {at: found[1].lower() for at, line in enumerate(lines) if (found := _TITLE.match(line))}
    closed = next((title for title in _CLOSED if title in titles.values()), None)
    if closed is None:
        return text
    separator = max(",;\t", key=text.count)
    kept: list[Row] = []
    title, header, own = "", list[tuple[str, int]](), list[tuple[str, int]]()
    for at, row in enumerate(next(csv.reader([line], delimiter=separator), []) for line in lines):
        kept.append([])
        if at in titles:
            title, own = titles[at], []
        elif not own and any(row):
            own = _numbered(row)
            if title == closed:
                header, kept[-1] = own, row
        elif header and title in (closed, *_OPEN) and any(map(_DATE.match, row)):
            cells = dict(zip(own, row, strict=False))
            kept[-1] = [cells.get(name, "") for name in header]
    return _as_csv(kept)


def _numbered(names: Row) -> list[tuple[str, int]]:
    """Time and Price come twice: for the entry, and for the exit."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append((name, seen[name]))
    return numbered


class _Page(HTMLParser):
    """The rows of a page's tables."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.rows: list[Row] = []
        self._cell: int | None = None
        self.feed(text)
        self.rows = [[" ".join(cell.split()) for cell in row] for row in self.rows]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "tr":
            self.rows.append([])
            self._cell = None
        elif tag in ("td", "th") and self.rows and dict(attrs).get("class") != "hidden":
            span, self._cell = dict(attrs).get("colspan") or "", len(self.rows[-1])
            self.rows[-1] += [""] * (min(max(int(span), 1), 100) if span.isdecimal() else 1)

    def handle_endtag(self, tag: str) -> None:
        if tag in ("td", "th"):
            self._cell = None

    def handle_data(self, data: str) -> None:
        if self._cell is not None:
            self.rows[-1][self._cell] += data
