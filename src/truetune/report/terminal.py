"""The short summary for a terminal. Everything is printed as plain text, never as Rich markup."""

import io
import re
from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from truetune.core.report_items import Table
from truetune.report.audit_views import sources
from truetune.report.briefing import Briefing, pick_line, research_lines, search_line
from truetune.report.contents import Contents
from truetune.report.performance import capacity_text, metric_tables
from truetune.report.wording import value_text

_TRADES_SHOWN = 10
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def _grid(table: Table) -> list[RenderableType]:
    grid = Grid(box=None, header_style="dim", pad_edge=False)
    for at, label in enumerate(table.header):
        is_dates = all(_DATE.fullmatch(cell) for row in table.rows for cell in row[at : at + 1])
        grid.add_column(Text(label), justify="right" if at else "left", overflow="fold", no_wrap=is_dates)
    for row in table.rows:
        grid.add_row(*map(Text, row))
    return [Text(), Text(table.title, "bold"), grid] if table.title else [grid]


def _marked(lines: list[tuple[Text, Text]]) -> Grid:
    grid = Grid.grid(padding=(0, 1))
    for line in lines:
        grid.add_row(*line)
    return grid


def _briefing(contents: Contents) -> list[RenderableType]:
    briefing, verdict = Briefing.of(contents), contents.audit
    if verdict:
        word = Text(
            f"Verdict: {verdict.word} ({verdict.finding})", "bold green" if verdict.go else "bold red"
        )
    else:
        word = Text(briefing.word, "bold")
    parts: list[RenderableType] = [Text(contents.name, "bold"), word, Text(briefing.headline)]
    if contents.note:
        parts.append(Text(contents.note, "yellow"))
    for heading, sentences in briefing.answers.items():
        parts += [Text(), Text.assemble((f"{heading}: ", "bold"), " ".join(sentences))]
    if pick := pick_line(contents):
        parts.append(Text(pick))
    marks = {True: Text("pass", "green"), False: Text("FAIL", "bold red")}
    checks = [
        (
            marks[check.passed],
            Text.assemble((f"{outcome}. ", "bold"), f"{check.detail} {check.remedy}".strip()),
        )
        for outcome, check in briefing.checks
    ]
    return [*parts, Text(), _marked(checks)] if checks else parts


def _last_trades(contents: Contents) -> Table:
    trades = contents.latest_first[0][1].ledger.trades
    last = trades[["instrument", "entry_time", "exit_time", "pnl"]].tail(_TRADES_SHOWN)
    rows = [
        (str(name), *(str(time).removesuffix(" 00:00:00") for time in times), f"{pnl:,.2f}")
        for name, *times, pnl in last.to_numpy()
    ]
    return Table(f"Last {len(rows)} of {len(trades):,} trades", ("", "In", "Out", "P&L"), rows)


def summary(contents: Contents, report: str | None = None) -> Group:
    parts = _briefing(contents)
    tables = [*metric_tables(contents), *contents.headline_tables, *sources(contents)]
    if contents.searched is None and contents.audit is None:
        tables.append(_last_trades(contents))
    parts += [line for table in tables if table.rows for line in _grid(table)]
    notes = contents.other_notes
    for window, graded in contents.latest_first[:1]:
        if capacity := capacity_text(graded.metrics):
            notes.insert(0, f"{contents.window_names[window]}: {capacity}")
    if notes:
        parts += [Text(), _marked([(Text("-"), Text(note, "dim")) for note in notes])]
    if contents.grades:
        searched = [] if contents.about else [search_line(contents)]
        parts += [Text(), *(Text(line, "dim") for line in (*searched, *research_lines(contents)))]
    if report:
        parts += [Text(), Text(f"Report: {report}", overflow="ignore", no_wrap=True)]
    return Group(*parts)


def lines_and_tables(parts: Iterable[str | Table]) -> Group:
    shown = [[Text(part)] if isinstance(part, str) else _grid(part) for part in parts]
    return Group(*(line for lines in shown for line in lines))


def as_text(shown: RenderableType) -> str:
    text = io.StringIO()
    Console(file=text, width=100, force_jupyter=False, color_system=None).print(shown)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def data_summary(found: Mapping[str, Any]) -> str:
    """The plain values of a data check, then its notes."""
    lines = []
    for key, value in found.items():
        if isinstance(value, Mapping):
            value = [f"{name} = {item}" for name, item in value.items()]
        if isinstance(value, list) and key not in ("notes", "findings"):
            listed = [str(item) for item in value[:12] if not isinstance(item, Mapping)]
            more = f", ... ({len(value):,})" if len(value) > 12 else ""
            value = ", ".join(listed) + more if listed else len(value)
        if not isinstance(value, list) and value is not None:
            lines.append(f"{key.replace('_', ' '):<18}{value_text(value)}")
    return "\n".join([*lines, "", *(f"- {note}" for note in found.get("notes") or ["Nothing looks wrong."])])
