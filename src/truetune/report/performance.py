"""The report's sections on how the pick traded."""

import numpy as np
import pandas as pd

from truetune.audit.case import HOLDOUT
from truetune.core.arrays import Floats, Times
from truetune.core.clock import format_time
from truetune.core.report_items import Chart, ReportItem, Series, Table
from truetune.report.contents import Contents
from truetune.report.wording import WINDOW_NAMES, metric_tables, number, params_text, pick_name, value_text

_TRADES_SHOWN = 100


def _dates(times: Times) -> np.ndarray:
    return times.view("M8[ns]")


def histogram(name: str, values: Floats, colour: int = 0) -> Series:
    counts, edges = np.histogram(values, bins=int(np.clip(len(values) ** 0.5 * 2, 8, 50)))
    return Series(name, (edges[1:] + edges[:-1]) / 2, counts, "bars", colour)


def results(contents: Contents) -> list[ReportItem]:
    if not contents.grades:
        return []
    growth, drawdown = [], []
    for graded in contents.grades.values():
        for name, ledger in {pick_name(contents): graded.ledger, **graded.twins}.items():
            growth.append(Series(name, _dates(ledger.times), ledger.equity[1:] / ledger.equity[0]))
            drawdown.append(Series(name, _dates(ledger.times), -ledger.drawdown))
    held_out = contents.grades.get(HOLDOUT)
    marker = (_dates(held_out.ledger.times)[0], "hold-out") if held_out else None
    plotted = np.concatenate([np.asarray(each.y) for each in growth])
    restart = "; all restart at the hold-out, the only dates the search never saw" if held_out else ""
    return [
        Chart(
            "Equity",
            f"The blue line should beat the twins, which use no skill{restart}.",
            growth,
            y_label="growth of 1",
            log=bool(0 < 4 * plotted.min() < plotted.max()),
            marker=marker,
            wide=True,
        ),
        Chart(
            "Drawdown",
            "How far each line is below its own peak: the losses you would have had to sit through.",
            drawdown,
            percent=True,
            marker=marker,
            wide=True,
        ),
        *metric_tables(contents),
    ]


def walk_forward(contents: Contents) -> list[ReportItem]:
    walk = contents.walk_forward
    if walk is None:
        return []
    rows = [
        (
            " to ".join(each.traded),
            params_text(contents, each.pick),
            number(each.tuned_sharpe),
            number(each.sharpe),
            number(each.total_return, "{:+.1%}"),
            f"{each.trades:,}",
        )
        for each in walk.stretches
    ]
    tuned = [each for each in walk.stretches if each.pick]
    starts = np.array([each.traded[0] for each in tuned], dtype="M8[ns]")
    drift = [
        Series(
            name, starts, [np.mean([dimension.share(params[name]) for params in each.pick]) for each in tuned]
        )
        for name, dimension in contents.space.dimensions.items()
    ]
    curve = [Series("walk-forward", _dates(walk.times), walk.growth[1:])]
    report_items: list[ReportItem] = [
        Chart(
            "Joined curve",
            "Every point was traded with parameters tuned on earlier dates only.",
            curve,
            y_label="growth of 1",
        )
    ]
    if drift and tuned:
        caption = "Lines that jump across their range mean that the best parameters are mostly noise."
        report_items.append(
            Chart("Parameter drift", caption, drift, y_label="place in its range", percent=True)
        )
    return [
        *report_items,
        Table("Windows", ("Traded", "Parameters", "Sharpe tuned", "Sharpe traded", "Return", "Trades"), rows),
    ]


def _cells(column: "pd.Series[float]") -> list[str]:
    values = column.to_numpy()
    if values.dtype.kind == "M":
        return [
            "" if np.isnat(time) else format_time(time.astype("M8[ns]").astype(np.int64)) for time in values
        ]
    return [
        f"{value:,.2f}" if isinstance(value, float) and abs(value) >= 10 else value_text(value)
        for value in values.tolist()
    ]


def trades(contents: Contents) -> list[ReportItem]:
    if not contents.grades:
        return []
    window, graded = list(contents.grades.items())[-1]
    made, where = graded.ledger.trades, WINDOW_NAMES[window].lower()
    pnl = made["pnl"].dropna().to_numpy()
    if not len(pnl):
        return []
    shown = made.tail(_TRADES_SHOWN)
    caption = "A profit that rests on the few trades at the far right is unlikely to come again."
    return [
        Chart(
            f"Profit by trade, {where}",
            caption,
            [histogram("trades", pnl)],
            "P&L after costs",
            "trades",
            wide=True,
        ),
        Table(
            f"The last {len(shown):,} of {len(made):,} trades, {where}",
            tuple(str(name).replace("_", " ") for name in shown.columns),
            list(zip(*(_cells(column) for _, column in shown.items()), strict=True)),
            "All trades are in trades.csv.",
        ),
    ]
