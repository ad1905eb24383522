"""Charts as Plotly's JSON, written directly: its figure classes would take longer than a whole search."""

from html import escape
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from truetune.core.report_items import Chart, HeatMap, Series

COLOURS = ("#0b62d6", "#8a94a3", "#e08a00", "#1f9d75", "#9a5fd0", "#d64560", "#2aa7c9", "#8a6d3b")
_INK, _GRID = "#1c2430", "#e8ebef"
_MOST_POINTS = 1200  # in one series; the page's size must not grow with the data


def _thinned(series: Series) -> tuple[np.ndarray, np.ndarray]:
    """A line keeps each stretch's highest and lowest point, so that no drawdown is smoothed away."""
    x, y = np.asarray(series.x), np.asarray(series.y, dtype=np.float64)
    if len(y) <= _MOST_POINTS:
        return x, y
    if series.kind == "points":
        keep = np.linspace(0, len(y) - 1, _MOST_POINTS).astype(np.int64)
    else:
        width = -(-2 * len(y) // _MOST_POINTS)
        rows = np.pad(y, (0, -len(y) % width), mode="edge").reshape(-1, width)
        starts = np.arange(len(rows)) * width
        extremes = np.concatenate([[0, len(y)], starts + rows.argmin(axis=1), starts + rows.argmax(axis=1)])
        keep = np.unique(np.minimum(extremes, len(y) - 1))
    return x[keep], y[keep]


def _values(given: ArrayLike | Any) -> Any:
    """Plotly reads some HTML in labels, so text is escaped. Times go as milliseconds."""
    values = np.asarray(given)
    if values.dtype.kind == "M":
        return values.astype("M8[ms]").astype(np.int64).tolist()
    if values.dtype.kind in "iuf":
        return values.tolist()
    return np.vectorize(lambda label: escape(str(label), quote=False), otypes=[object])(values).tolist()


def _axis(label: str, sample: Any = 0) -> dict[str, Any]:
    kinds = {"M": "date", "i": "linear", "u": "linear", "f": "linear"}
    title = {"text": escape(label, quote=False), "standoff": 8}
    kind = kinds.get(np.asarray(sample).dtype.kind, "category")
    return {"title": title, "type": kind, "gridcolor": _GRID, "zerolinecolor": "#c5cbd3", "automargin": True}


def _layout(x_axis: dict[str, Any], y_axis: dict[str, Any], legend: bool) -> dict[str, Any]:
    return {
        "xaxis": x_axis,
        "yaxis": y_axis,
        "showlegend": legend,
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        "margin": {"l": 10, "r": 10, "t": 20, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": _INK},
        "bargap": 0.08,
    }


def _chart(chart: Chart) -> dict[str, Any]:
    traces: list[dict[str, Any]] = []
    names = list(dict.fromkeys(series.name for series in chart.series))
    for series in chart.series:
        x, y = _thinned(series)
        at, name = names.index(series.name), escape(series.name, quote=False)
        colour = COLOURS[(at if series.colour is None else series.colour) % len(COLOURS)]
        trace = {"x": _values(x), "y": y.astype(np.float32), "name": name, "legendgroup": name}
        trace["showlegend"] = all(earlier["name"] != name for earlier in traces)
        if series.kind == "bars":
            trace |= {"type": "bar", "marker": {"color": colour}}
        elif series.kind == "points":
            size, opacity = (4, 0.5) if len(y) > 100 else (9, 1)
            trace |= {"mode": "markers", "marker": {"color": colour, "size": size, "opacity": opacity}}
        else:
            shape = "hv" if series.kind == "steps" else "linear"
            trace["line"] = {"color": colour, "width": 2 if colour == COLOURS[0] else 1.2, "shape": shape}
            trace |= {
                "mode": "lines+markers" if len(y) < 12 else "lines",
                "zorder": int(colour == COLOURS[0]),
            }
        traces.append(trace)
    y_axis = _axis(chart.y_label) | ({"tickformat": ".0%", "hoverformat": ".1%"} if chart.percent else {})
    layout = _layout(
        _axis(chart.x_label, chart.series[0].x),
        y_axis | ({"type": "log", "minorloglabels": "complete"} if chart.log else {}),
        len(names) > 1,
    )
    if chart.marker:
        where, label = _values(chart.marker[0]), escape(chart.marker[1], quote=False)
        line = {"color": _INK, "width": 1.5, "dash": "dash"}
        layout["shapes"] = [
            {"type": "line", "x0": where, "x1": where, "y0": 0, "y1": 1, "yref": "paper", "line": line}
        ]
        note = {"x": where, "y": 1, "yref": "paper", "text": label, "showarrow": False, "bgcolor": "white"}
        layout["annotations"] = [note | {"yanchor": "top", "xanchor": "left", "xshift": 3}]
    return {"data": traces, "layout": layout}


def _heat_map(heat: HeatMap) -> dict[str, Any]:
    cells = {"type": "heatmap", "x": _values(heat.x), "y": _values(heat.y), "hoverongaps": False}
    cells |= {"z": np.ascontiguousarray(heat.values, dtype=np.float32), "colorbar": {"thickness": 12}}
    traces = [cells | {"colorscale": "Viridis", "reversescale": heat.lower_is_better}]
    if heat.chosen:
        star = {"symbol": "star", "size": 14, "color": "#d64560", "line": {"color": "white", "width": 1}}
        x, y = ([_values(each)] for each in heat.chosen)
        traces.append({"x": x, "y": y, "mode": "markers", "marker": star, "name": "winner"})
    plain = {"showgrid": False, "zeroline": False}
    layout = _layout(_axis(heat.x_label, heat.x) | plain, _axis(heat.y_label, heat.y) | plain, legend=False)
    return {"data": traces, "layout": layout}


def plot(item: Chart | HeatMap) -> dict[str, Any]:
    return _chart(item) if isinstance(item, Chart) else _heat_map(item)
