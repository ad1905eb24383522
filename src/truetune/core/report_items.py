"""Tables and charts as plain data, so that a venue can add to the report without knowing how it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Table:
    """Rows of text for the report."""

    title: str
    header: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    caption: str = ""
    headline: bool = False  # also shown in the terminal and in the JSON


@dataclass(frozen=True)
class Series:
    """One line, or one set of points or bars, in a `Chart`."""

    name: str
    x: ArrayLike  # numbers, datetime64 or labels
    y: ArrayLike
    kind: Literal["line", "steps", "points", "bars"] = "line"
    colour: int | None = None  # series with one number share a colour; by default each has its own


@dataclass(frozen=True)
class Chart:
    """Series on shared axes, for the report."""

    title: str
    caption: str  # one sentence on how to read it
    series: Sequence[Series]
    x_label: str = ""
    y_label: str = ""
    percent: bool = False  # the y values are shares
    log: bool = False
    marker: tuple[object, str] | None = None  # a labelled vertical line
    wide: bool = False


@dataclass(frozen=True)
class HeatMap:
    title: str
    caption: str
    x_label: str
    y_label: str
    x: Sequence[object]
    y: Sequence[object]
    values: ArrayLike  # a row for each y
    chosen: tuple[object, object] | None = None
    lower_is_better: bool = False


ReportItem = Table | Chart | HeatMap
