"""Decisions and positions for a person at a terminal. The broker's file has every column."""

import re
from collections.abc import Sequence
from typing import Any

from truetune.core.report_items import Table
from truetune.deploy.paper.journal import Row
from truetune.report.wording import value_text

_MOST_ROWS = 20
_FOR_PROGRAMS = re.compile(r"id|(contract|market|selection)_id|waiting|own_.*|shares|worst_odds")
_SWITCH = re.compile(r"leave_.*|watch_.*|until_.*|add|amend")
_OFTEN_THE_SAME = ("time", "fill", "terms", "expiry", "valid_until")
_PRICES = ("price", "worst_price")


def order_table(title: str, rows: Sequence[Row], beside: Sequence[Row] = ()) -> list[str | Table]:
    """What all rows share comes once, below them. Prices that the rows `beside` have are left to those."""
    if not rows:
        return []
    # The members of a mix may each have their own columns.
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name) for row in rows] for name in names}
    if columns.get("fill") == columns.get("price"):
        columns.pop("fill", None)
    columns = {
        name: values
        for name, values in columns.items()
        if _is_worth_showing(name, values) and not (name in _PRICES and beside and name in beside[0])
    }
    cells = {name: [_cell(value) for value in values] for name, values in columns.items()}
    shared = {name: cells.pop(name)[0] for name in _OFTEN_THE_SAME if len({*cells.get(name, ())}) == 1}
    if len(rows) > _MOST_ROWS:
        title = f"{title} ({_MOST_ROWS} of {len(rows):,})"
    table = Table(title, tuple(cells), list(zip(*cells.values(), strict=True))[:_MOST_ROWS])
    below = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in shared.items())
    return [table, f"For all: {below}."] if shared else [table]


def _is_worth_showing(name: str, values: list[Any]) -> bool:
    if _SWITCH.fullmatch(name):
        return any(values)
    return not _FOR_PROGRAMS.fullmatch(name) and any(value is not None for value in values)


def _cell(value: Any) -> str:
    if isinstance(value, float) and abs(value) < 1:
        return f"{value:.4g}"
    return "-" if value is None else value_text(value).removesuffix("T00:00:00")
