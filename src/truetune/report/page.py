"""`report.html`: one file that needs no network."""

from functools import cache
from importlib.resources import files

import jinja2
import orjson
from markupsafe import Markup

from truetune.core.report_items import ReportItem, Table
from truetune.report import audit_views, performance, search_views
from truetune.report.contents import Contents
from truetune.report.plots import plot
from truetune.report.wording import headlines, outlook, research_lines


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("truetune.report", ".")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined).get_template(
        "page.html"
    )


@cache
def _plotly_script() -> bytes:
    return (files("plotly") / "package_data" / "plotly.min.js").read_bytes()


def _for_script(value: object) -> Markup:
    """JSON that no text inside it can use to close its <script>."""
    return Markup(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode().replace("<", "\\u003c"))


def page(contents: Contents) -> tuple[bytes, ...]:
    """The file in pieces: copying Plotly's 5 MB into one string would take longer than all the rest."""
    sections: dict[str, list[ReportItem]] = {
        "Results": [*performance.results(contents), *audit_views.sources(contents)],
        "Luck": audit_views.luck(contents),
        "Details": list(contents.report_items),
        "Walk-forward": performance.walk_forward(contents),
        "Search": search_views.search(contents),
        "Stress": audit_views.stress(contents),
        "Trades": performance.trades(contents),
    }
    plots = [
        plot(each)
        for report_items in sections.values()
        for each in report_items
        if not isinstance(each, Table)
    ]
    html = _template().render(
        contents=contents,
        headlines=headlines(contents),
        outlook=outlook(contents.audit) if contents.audit else [],
        research=research_lines(contents),
        sections={title: report_items for title, report_items in sections.items() if report_items},
        plots=_for_script(plots),
    )
    head, _, tail = html.encode().rpartition(b"/* plotly.js */")
    return head, _plotly_script(), tail
