"""Charts as Plotly's JSON, written directly: its figure classes would take longer than a whole search."""

from html import escape
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from truetune.core.arrays import Floats, Ints
from truetune.core.report_items import Chart, HeatMap, Series

# Each can be read on white and on black.
COLOURS = ("#2b7be4", "#8a94a3", "#e08a00", "#1f9d75", "#9a5fd0", "#d64560", "#2aa7c9", "#a58448")
_GRID, _RULE = "rgba(138, 148, 163, 0.2)", "rgba(138, 148, 163, 0.7)"
_MOST_POINTS = 1200  # in one series; the page's size must not grow with the data
_PERCENT = {"tickformat": ",.5~%", "hoverformat": ",.3~p"}  # ticks get as many decimals as tell them apart
_LOG = {"type": "log", "minorloglabels": "complete", "exponentformat": "e"}


def extremes(values: Floats, most: int) -> Ints | slice:
    """About `most` places: each stretch's highest and lowest, so that no drawdown is smoothed away."""
    if len(values) <= most:
        return slice(None)
    width = -(-2 * len(values) // most)
    rows = np.pad(values, (0, -len(values) % width), mode="edge").reshape(-1, width)
    starts, kept = np.arange(len(rows)) * width, np.zeros(len(values), bool)
    kept[[0, -1]] = kept[starts + rows.argmin(axis=1)] = kept[starts + rows.argmax(axis=1)] = True
    return np.flatnonzero(kept)


def _text(label: object) -> str:
    """Plotly reads some HTML in labels, and %{...} in those shown on hovering."""
    return escape(str(label), quote=False).replace("%{", "&#37;{")


def _values(given: ArrayLike | Any) -> Any:
    values = np.asarray(given)
    if values.dtype.kind == "M":
        values = values.astype("M8[ns]").view(np.int64) // 1_000_000
    if values.dtype.kind in "iuf":
        return (
            values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
            if values.ndim
            else values.item()
        )
    return [*map(_text, values.tolist())] if values.ndim else _text(values.item())


def _axis(label: str, sample: Any = 0, percent: bool = False, log: bool = False) -> dict[str, Any]:
    kinds = {"M": "date", "i": "linear", "u": "linear", "f": "linear"}
    axis: dict[str, Any] = {"title": {"text": _text(label), "standoff": 8}} if label else {}
    axis |= {
        "type": kinds.get(np.asarray(sample).dtype.kind, "category"),
        "automargin": True,
        "gridcolor": _GRID,
        "zerolinecolor": _RULE,
    }
    return axis | (_PERCENT if percent else {}) | (_LOG if log else {})


def _layout(x_axis: dict[str, Any], y_axis: dict[str, Any], legend: bool) -> dict[str, Any]:
    return {
        "xaxis": x_axis,
        "yaxis": y_axis,
        "showlegend": legend,
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "tracegroupgap": 0},
        "margin": {"l": 10, "r": 10, "t": 20, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 12},
        "hoverlabel": {"namelength": -1},
        "bargap": 0.08,
    }


def _trace(series: Series, colour: str) -> dict[str, Any]:
    x, y = np.asarray(series.x), np.asarray(series.y, dtype=np.float64)
    evenly = slice(None, None, len(y) // _MOST_POINTS + 1)
    kept = evenly if series.kind == "points" else extremes(y, _MOST_POINTS)
    trace = {"x": _values(x[kept]), "y": y[kept].astype(np.float32)}
    if series.labels:
        trace["hovertext"] = _values(np.array(series.labels)[kept])
    if series.kind == "bars":
        return trace | {"type": "bar", "marker": {"color": colour}}
    if series.kind == "points":
        size, opacity = (4, 0.5) if len(y) > 100 and not series.symbol else (9, 1)
        marker = {"color": colour, "size": size, "opacity": opacity, "symbol": series.symbol or "circle"}
        return trace | {
            "mode": "markers",
            "marker": marker | ({"size": 16} if series.symbol == "star" else {}),
        }
    shape = "hv" if series.kind == "steps" else "linear"
    trace["line"] = {"color": colour, "width": 2.2 if colour == COLOURS[0] else 1.3, "shape": shape}
    return trace | {"mode": "lines+markers" if len(y) < 12 or series.labels else "lines"}


def _chart(chart: Chart) -> dict[str, Any]:
    traces: list[dict[str, Any]] = []
    names = list(dict.fromkeys(series.name for series in chart.series))
    has_points = any(series.kind == "points" for series in chart.series)
    for series in chart.series:
        at, name = names.index(series.name), _text(series.name)
        colour = COLOURS[(at if series.colour is None else series.colour) % len(COLOURS)]
        is_first = all(earlier["name"] != name for earlier in traces)
        trace = _trace(series, colour) | {"name": name, "legendgroup": name, "showlegend": is_first}
        if "line" in trace and colour == COLOURS[0] and not has_points:
            trace["zorder"] = 1
        traces.append(trace)
    x_axis = _axis(chart.x_label, chart.series[0].x if chart.series else 0, chart.x_percent, chart.x_log)
    layout = _layout(x_axis, _axis(chart.y_label, 0, chart.percent, chart.log), len(names) > 1)
    heights = np.concatenate([trace["y"] for trace in traces]) if chart.log else np.empty(0)
    if (heights > 0).any() and 5 < np.nanmax(heights) / heights[heights > 0].min() < 1000:
        layout["yaxis"]["dtick"] = "D2"  # 1, 2, 5: every digit would crowd
    if chart.marker:
        where, line = _values(chart.marker[0]), {"color": COLOURS[1], "width": 1.5, "dash": "dash"}
        label = {"text": _text(chart.marker[1]), "textangle": 0, "textposition": "start"}
        place = {"x0": where, "x1": where, "y0": 0, "y1": 1, "yref": "paper"}
        layout["shapes"] = [
            {"type": "line", **place, "line": line, "label": label | {"xanchor": "left", "yanchor": "bottom"}}
        ]
    return {"data": traces, "layout": layout}


def _edges(centres: Any, log: bool) -> Any:
    """Plotly would part a log axis's cells at the arithmetic means, which leaves slivers."""
    if not log or len(centres) < 2:
        return _values(centres)
    logs = np.log(np.asarray(centres, dtype=np.float64))
    padded = np.concatenate([[2 * logs[0] - logs[1]], logs, [2 * logs[-1] - logs[-2]]])
    return np.exp((padded[1:] + padded[:-1]) / 2)


def _heat_map(heat: HeatMap) -> dict[str, Any]:
    values = np.ascontiguousarray(heat.values, dtype=np.float32)
    found = [np.zeros(values.shape) if each is None else each for each in (heat.x_found, heat.y_found)]
    x_value = "%{x}" if heat.x_found is None else "%{customdata[0]:.6~g}"
    y_value = "%{y}" if heat.y_found is None else "%{customdata[1]:.6~g}"
    hover = f"{_text(heat.x_label)} = {x_value}<br>{_text(heat.y_label)} = {y_value}<br>"
    traces = [
        {
            "type": "heatmap",
            "x": _edges(heat.x, heat.x_log),
            "y": _edges(heat.y, heat.y_log),
            "z": values,
            "customdata": np.stack(found, axis=-1).astype(np.float32),
            "hovertemplate": f"{hover}{_text(heat.value_label)}: %{{z:,.4~r}}<extra></extra>",
            "hoverongaps": False,
            "colorbar": {"thickness": 12, "outlinewidth": 0},
            "colorscale": "Viridis",
            "reversescale": heat.lower_is_better,
        }
    ]
    if heat.chosen:
        star = {"symbol": "star", "size": 14, "color": COLOURS[5], "line": {"color": "white", "width": 1}}
        x, y = ([_values(each)] for each in heat.chosen)
        # It takes no hover, which would hide the cells around it.
        traces.append(
            {"x": x, "y": y, "mode": "markers", "marker": star, "name": "winner", "hoverinfo": "skip"}
        )
    plain = {"showgrid": False, "zeroline": False}
    x_axis, y_axis = _axis(heat.x_label, heat.x, log=heat.x_log), _axis(heat.y_label, heat.y, log=heat.y_log)
    return {"data": traces, "layout": _layout(x_axis | plain, y_axis | plain, legend=False)}


def plot(item: Chart | HeatMap) -> dict[str, Any]:
    return _chart(item) if isinstance(item, Chart) else _heat_map(item)
