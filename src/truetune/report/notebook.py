"""A result in a notebook: a small display, and its charts as Plotly figures."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from truetune.core.errors import InputError
from truetune.core.report_items import Chart, HeatMap
from truetune.report.briefing import Briefing, research_lines
from truetune.report.contents import Contents
from truetune.report.markup import asset, briefing_html, is_wide, table_html, tag, titled
from truetune.report.performance import metric_tables
from truetune.report.plots import plot
from truetune.report.prices import Marks, name_of_line
from truetune.report.sections import sections

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def display_html(contents: Contents, report: str | None) -> str:
    """No script and no chart, so that a notebook of many results stays small."""
    tables = [*metric_tables(contents), *contents.headline_tables]
    notes = [*contents.other_notes, *research_lines(contents)]
    more = f"The whole report is {report}" if report else "result.to_html() gives the whole report"
    return str(
        tag(
            "div.truetune",
            tag("style", Markup(asset("briefing.css").decode())),
            tag("h3", contents.name),
            briefing_html(contents, Briefing.of(contents)),
            tag(
                "div.cards",
                *(titled(each.title, each.caption, table_html(each), wide=is_wide(each)) for each in tables),
            ),
            tag("ul.caption", *(tag("li", note) for note in notes)),
            tag("p.caption", f"result.plot() gives the charts. {more}."),
        )
    )


class Charts(Mapping[str, "Figure"]):
    """A result's charts as Plotly figures, by title. In a notebook it shows them all.

    Any part of a title finds its chart, in any letter case, and an instrument's name finds its entries and exits.
    """

    def __init__(self, contents: Contents) -> None:
        items = [item for section in sections(contents).values() for item in section]
        self._contents = contents
        self._marks = next((item for item in items if isinstance(item, Marks)), None)
        drawn = [item.chart(contents, 0) if isinstance(item, Marks) else item for item in items]
        self._charts = {item.title: item for item in drawn if isinstance(item, Chart | HeatMap)}

    def _find(self, wanted: str) -> Chart | HeatMap | None:
        names = [name_of_line(line) for line in self._marks.lines] if self._marks else []
        if self._marks and wanted in names:
            return self._marks.chart(self._contents, names.index(wanted))
        like = (chart for title, chart in self._charts.items() if wanted.casefold() in title.casefold())
        return self._charts.get(wanted) or next(like, None)

    def __getitem__(self, title: str) -> "Figure":
        from plotly.graph_objects import Figure

        if (chart := self._find(title)) is None:
            raise KeyError(title)
        drawing: dict[str, Any] = plot(chart)
        heading = {
            "text": escape(chart.title, quote=False),
            "subtitle": {"text": escape(chart.caption, quote=False)},
        }
        drawing["layout"] |= {
            "title": heading | {"x": 0.01, "y": 0.95},
            "template": "plotly_white",
            "height": 420,
        }
        drawing["layout"]["margin"]["t"] = 100
        return Figure(drawing)

    def named(self, title: str) -> "Figure":
        if self._find(title) is None:
            raise InputError(f"there is no chart or traded instrument {title!r}; the charts are {[*self]}")
        return self[title]

    def __iter__(self) -> Iterator[str]:
        return iter(self._charts)

    def __len__(self) -> int:
        return len(self._charts)

    def __repr__(self) -> str:
        return "\n".join(["Charts; result.plot(title).show() opens one:", *(f"  {title}" for title in self)])

    def _ipython_display_(self) -> None:
        for figure in self.values():
            figure.show()
