"""Prices with the entries and exits marked."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.report_items import Chart, PriceLine, Series
from truetune.report.contents import Contents
from truetune.report.packing import Packed
from truetune.report.performance import dates, holdout_marker
from truetune.report.plots import extremes, plot
from truetune.report.trade_views import MOST_ROWS, Trades

TITLE = "Entries and exits"
CAPTION = "Triangles are entries, pointing the way of the bet. Exits are green after a profit, and red after a loss."
_MOST_POINTS, _MOST_IN_A_LINE = 450_000, 40_000
_AGAINST = ("short", "no", "lay", "sell")  # the sides that gain when the price falls
# In the order of `Marks.kinds`: the name, colour and symbol of each kind of mark.
_KINDS = (
    ("entry", 0, "triangle-up"),
    ("entry against", 2, "triangle-down"),
    ("exit, profit", 3, "circle"),
    ("exit, loss", 5, "x"),
)


def name_of_line(line: PriceLine) -> str:
    return ": ".join([line.instrument, *line.where.values()])


@dataclass(frozen=True)
class Marks:
    """Where each trade's entry (row 0) and exit (row 1) is drawn."""

    lines: list[PriceLine]  # those that have trades
    line: Ints  # of each trade; -1 for none
    times: np.ndarray
    heights: Floats
    kinds: Ints

    @classmethod
    def of(cls, contents: Contents, trades: Trades) -> "Marks":
        frame, instrument = trades.frame, trades.key("instrument")
        times = np.array([frame[name].to_numpy("M8[ns]") for name in ("entry_time", "exit_time")])
        heights = np.array([trades.numbers("entry_price"), trades.numbers("exit_price")])
        places = {name: place for place, name in enumerate(instrument.categories)}
        order = np.argsort(instrument.codes, kind="stable")
        rows_of = np.split(order, np.cumsum(np.bincount(instrument.codes))[:-1])
        lines, on_line = list[PriceLine](), np.full(len(frame), -1)
        for line in contents.prices:
            rows = rows_of[places[line.instrument]] if line.instrument in places else order[:0]
            for column, value in line.where.items():
                rows = rows[trades.key(column)[rows] == value]
            if not len(rows) or not len(line.times):
                continue
            on_line[rows] = len(lines)
            lines.append(line)
            if not line.is_traded or "entry_price" not in frame:
                latest = np.searchsorted(line.times, times[:, rows].view(np.int64), side="right") - 1
                heights[:, rows] = line.values[np.maximum(latest, 0)]
        against = trades.key("side").isin(_AGAINST) if "side" in frame else np.zeros(len(frame), bool)
        return cls(lines, on_line, times, heights, np.array([against, np.where(trades.pnl > 0, 2, 3)]))

    def chart(self, contents: Contents, at: int) -> Chart:
        line = self.lines[at]
        series = [Series("price", dates(line.times), line.values, colour=1)]
        for kind, (name, colour, symbol) in enumerate(_KINDS):
            own = (self.kinds == kind) & (self.line == at) & ~np.isnat(self.times)
            series.append(Series(name, self.times[own], self.heights[own], "points", colour, symbol=symbol))
        return Chart(
            f"{TITLE}, {name_of_line(line)}", CAPTION, series, marker=holdout_marker(contents), wide=True
        )

    def for_the_page(self, contents: Contents) -> dict[str, Any]:
        """Every line, and an empty chart for the page's script to fill with the one that the reader chooses."""
        most = min(_MOST_POINTS // len(self.lines), _MOST_IN_A_LINE)
        axes, lines = [max((line.times for line in self.lines), key=len)], []
        if len(axes[0]) > most:
            axes = [axes[0][:0]]
        for line in self.lines:
            kept = extremes(line.values, most)
            times, start = line.times[kept], int(np.searchsorted(axes[0], line.times[0]))
            # Most symbols' times are a run of the longest one's.
            shared = np.array_equal(axes[0][start : start + len(times)], times)
            place = {"axis": 0, "start": start} if shared else {"axis": len(axes), "start": 0}
            axes += [] if shared else [times]
            lines.append(
                {"name": name_of_line(line), "values": Packed(line.values[kept].astype(np.float32)), **place}
            )
        empty = plot(self.chart(contents, 0))
        for trace in empty["data"]:
            trace["x"] = trace["y"] = []
        return {
            "plot": empty,
            "axes": [Packed(dates(axis)) for axis in axes],
            "lines": lines,
            "line": Packed(self.line[:MOST_ROWS].astype(np.int16)),
            "heights": [Packed(each[:MOST_ROWS].astype(np.float32)) for each in self.heights],
            "kinds": [Packed(each[:MOST_ROWS].astype(np.int8)) for each in self.kinds],
        }
