"""`report.html`: one file that needs no network."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup, escape

from truetune.core.report_items import Chart, Table
from truetune.report import prices
from truetune.report.briefing import Briefing, research_lines
from truetune.report.contents import Contents
from truetune.report.markup import asset, briefing_html, is_wide, marked, table_html, tag, titled
from truetune.report.packing import Packed, data_elements
from truetune.report.plots import plot
from truetune.report.sections import Item, sections
from truetune.report.trade_views import Listing

_SCRIPTS = ("charts.js", "listings.js", "prices.js", "page.js")
_FLOAT32_HOLDS_CENTS_BELOW = 10_000
# How a listing shows a column of numbers, by its name.
_KINDS = {
    "pnl": re.compile("^P&L"),
    "share": re.compile("^Won$"),
    "price": re.compile("price$|^spot$"),
    "money": re.compile("(costs|fees|stake|staked|matched|commission)$", re.IGNORECASE),
}
_TERMS = {
    "Search dates": "The earlier dates, on which the parameters were chosen (in-sample).",
    "Hold-out": "The latest dates, which the search never saw (out-of-sample). Each look at them is counted.",
    "Twin": "A constant holding of the strategy's average position; for bets, staying out. Only the lead over it "
    "counts as skill. The other lines are benchmarks, and do not enter the verdict.",
    "Copy": "The same data with any edge taken out. The search is repeated on copies to see what luck finds.",
    "Sharpe ratio": "The mean return beyond cash, divided by its volatility, annualised.",
}


@cache
def _plotly_script() -> bytes:
    """Found without importing Plotly's Python, which is slow."""
    spec = find_spec("plotly")
    assert spec and spec.origin
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_bytes()


def _column(name: str, column: "pd.Series[Any]") -> dict[str, Any]:
    if column.dtype.kind == "M":
        return {"name": name, "kind": "time", "values": Packed(column.to_numpy("M8[ns]"))}
    if column.dtype.kind not in "fiu":
        text = pd.Categorical(column)
        return {
            "name": name,
            "kind": "text",
            "values": Packed(text.codes),
            "words": [*map(str, text.categories.tolist())],
        }
    values = column.to_numpy(np.float64, na_value=np.nan)
    is_small = not (np.abs(values) >= _FLOAT32_HOLDS_CENTS_BELOW).any()
    kind = next((kind for kind, names in _KINDS.items() if names.search(name)), "number")
    return {"name": name, "kind": kind, "values": Packed(values.astype(np.float32) if is_small else values)}


def _figure(item: Item, contents: Contents, drawn: list[dict[str, Any]]) -> Markup:
    """What the page's script is to draw in it is added to `drawn`."""
    if isinstance(item, Table):
        return titled(item.title, item.caption, table_html(item), wide=is_wide(item))
    at = str(len(drawn))
    if isinstance(item, Listing):
        drawn.append({"columns": [_column(str(name), column) for name, column in item.frame.items()]})
        place = tag("div.listing", data_drawn=at)
        return titled(item.title, item.caption, place, wide=item.frame.shape[1] > 6)
    if isinstance(item, prices.Marks):
        drawn.append(item.for_the_page(contents))
        place = tag("div.plot.prices", data_drawn=at, role="img", aria_label=prices.TITLE)
        return titled(prices.TITLE, prices.CAPTION, place, wide=True)
    drawn.append(plot(item))
    place = tag("div.plot", data_drawn=at, role="img", aria_label=item.title)
    return titled(item.title, item.caption, place, wide=isinstance(item, Chart) and item.wide)


def _checks(contents: Contents, briefing: Briefing) -> list[Markup]:
    pairs = [
        (marked(outcome, check.passed, "dt"), tag("dd", f"{check.detail} {check.remedy}"))
        for outcome, check in briefing.checks
    ]
    research = [tag("p.caption", line) for line in research_lines(contents)]
    return [tag("div.card.wide", tag("dl", *(each for pair in pairs for each in pair)), *research)]


def page(contents: Contents) -> tuple[bytes, ...]:
    """The file in pieces: copying Plotly's 5 MB into one string would take longer than all the rest."""
    briefing, drawn = Briefing.of(contents), list[dict[str, Any]]()
    figures = {
        title: [_figure(item, contents, drawn) for item in items]
        for title, items in sections(contents).items()
    }
    notes = [tag("li", note) for note in contents.other_notes]
    terms = (each for term, meaning in _TERMS.items() for each in (tag("dt", term), tag("dd", meaning)))
    parts = {
        "Results": figures.pop("Results", []),
        "Checks": _checks(contents, briefing) if briefing.checks or contents.spent else [],
        "Notes": [tag("div.card.wide", tag("ul", *notes))] if notes else [],
        **figures,
        "Terms": [tag("div.card.wide", tag("dl", *terms))] if contents.grades else [],
    }
    parts = {title: cards for title, cards in parts.items() if cards}
    html = Template(asset("page.html").decode()).substitute(
        title=escape(f"{briefing.word}: {contents.name}"),
        name=escape(contents.name),
        styles=(asset("briefing.css") + asset("page.css")).decode(),
        print_styles=asset("print.css").decode(),
        contents=Markup().join(tag("a", title, href=f"#{title.lower()}") for title in ("Verdict", *parts)),
        briefing=briefing_html(contents, briefing),
        sections=Markup().join(
            tag("section", tag("h2", title), tag("div.cards", *cards), id=title.lower())
            for title, cards in parts.items()
        ),
    )
    return (
        html.encode(),
        *data_elements(drawn),
        *(b"<script>", _plotly_script(), b"</script>\n"),
        b"".join([b"<script>", *map(asset, _SCRIPTS), b"</script>\n</body>\n</html>\n"]),
    )
