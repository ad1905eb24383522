"""HTML for the page and for notebooks. Whatever is not `Markup` is escaped, so users' text stays text."""

import html
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from markupsafe import Markup

from truetune.core.report_items import Table
from truetune.report.briefing import Briefing, pick_line
from truetune.report.contents import Contents

_SIGNED = re.compile(r"([+-])(?=[\d,.]*[1-9])[\d,.]+%?")
_WORDS = re.compile(r"[A-Za-z]{3}")
_PROSE = 36  # characters; a column with longer cells is wrapped
_LONG = 24  # rows; a longer table scrolls
_HALF_A_PAGE = 78  # characters


@cache
def asset(name: str) -> bytes:
    return (Path(__file__).parent / "assets" / name).read_bytes()


def tag(name: str, *children: str, **attributes: str) -> Markup:
    """`name` may have classes, as in "p.caption"."""
    name, _, classes = name.partition(".")
    opening = f'{name} class="{classes.replace(".", " ")}"' if classes else name
    for key, value in attributes.items():
        opening += f' {key.replace("_", "-")}="{html.escape(value)}"'
    inside = "".join(
        each if isinstance(each, Markup) else html.escape(each, quote=False) for each in children
    )
    return Markup(f"<{opening}>{inside}</{name}>")


def _cell(text: str, style: str) -> str:
    if signed := _SIGNED.fullmatch(text):
        return f'<td class="{"gain" if signed[1] == "+" else "loss"}">{text}</td>'
    return f"<td{style}>{html.escape(text, quote=False)}</td>"


def _style(column: Sequence[str], is_first: bool) -> str:
    if max(map(len, column), default=0) > _PROSE:
        return ' class="prose"'
    is_text = is_first or all(_WORDS.match(cell) and cell != "undefined" for cell in column)
    return ' class="text"' if is_text else ""


def _columns(table: Table) -> list[list[str]]:
    return [[str(row[at]) for row in table.rows if at < len(row)] for at in range(len(table.header))]


def table_html(table: Table) -> Markup:
    styles = [_style(column, at == 0) for at, column in enumerate(_columns(table))]
    head = "".join(
        f"<th{style}>{html.escape(label).replace('_', '_<wbr>')}</th>"
        for label, style in zip(table.header, styles, strict=True)
    )
    body = "".join(f"<tr>{''.join(map(_cell, map(str, row), styles))}</tr>" for row in table.rows)
    box = "div.scroll.long" if len(table.rows) > _LONG else "div.scroll"
    return tag(box, Markup(f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"))


def is_wide(table: Table) -> bool:
    """Whether it needs the whole width of the page. Headings wrap between words."""
    widths = (
        max(map(len, [*column, *re.split("[ _]", label)]))
        for label, column in zip(table.header, _columns(table), strict=True)
    )
    return sum(width + 2 for width in widths) > _HALF_A_PAGE


def titled(title: str, caption: str, *children: str, wide: bool = False) -> Markup:
    heading = [tag("h3", title), tag("p.caption", caption)] if caption else [tag("h3", title)]
    return tag("figure.card.wide" if wide else "figure.card", *heading, *children)


def marked(outcome: str, passed: bool, element: str) -> Markup:
    return tag(f"{element}.pass", f"✓ {outcome}") if passed else tag(f"{element}.fail", f"✗ {outcome}")


def briefing_html(contents: Contents, briefing: Briefing) -> Markup:
    tone = "untested" if contents.audit is None else "pass" if contents.audit.go else "fail"
    answers = (
        tag("div", tag("h3", heading), *(tag("p", sentence) for sentence in sentences))
        for heading, sentences in briefing.answers.items()
    )
    return tag(
        f"section.card.verdict.{tone}",
        tag("p.headline", tag("strong", briefing.word), " ", briefing.headline),
        tag("p.note", contents.note) if contents.note else "",
        tag("div.answers", *answers),
        tag("ul.outcomes", *(marked(outcome, check.passed, "li") for outcome, check in briefing.checks)),
        tag("p.caption.pick", pick_line(contents)),
        id="verdict",
    )
