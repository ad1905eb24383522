"""Tables and charts as plain data, so that a venue can add to the report without knowing how it is drawn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from numpy.typing import ArrayLike

from truetune.core.arrays import Floats, Times

WINDOW_LABELS = {"search": "Search", "holdout": "Hold-out"}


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
    labels: Sequence[str] = ()  # for each point, what hovering over it tells beside its values
    symbol: str = ""  # of points, as Plotly names it; by default a dot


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
    x_percent: bool = False
    x_log: bool = False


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
    value_label: str = "value"
    x_log: bool = False
    y_log: bool = False
    # Where a cell spans many values of x or y, the one that its value was found at. Shaped like `values`.
    x_found: ArrayLike | None = None
    y_found: ArrayLike | None = None


ReportItem = Table | Chart | HeatMap


@dataclass(frozen=True)
class PriceLine:
    """An instrument's price over time, on which the report marks its entries and exits."""

    instrument: str
    times: Times
    values: Floats
    # Where an instrument has several prices: the values, by column, of the trades that belong on this one.
    where: Mapping[str, str] = field(default_factory=dict)
    # Whether its trades' `entry_price` and `exit_price` are of this price, and not of a derivative.
    is_traded: bool = True
