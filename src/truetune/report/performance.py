"""The report's sections on what the pick made, beside its twin and the benchmarks."""

from collections.abc import Mapping
from itertools import chain, count

import numpy as np

from truetune.audit.case import HOLDOUT, SEARCH
from truetune.core.arrays import Floats, Times
from truetune.core.clock import YEAR
from truetune.core.ledger import Ledger
from truetune.core.metrics import measure
from truetune.core.numerals import number, percent
from truetune.core.report_items import Chart, ReportItem, Series, Table
from truetune.report.contents import Contents, Graded
from truetune.report.periods import drawdowns, returns_by
from truetune.report.wording import ABSENT, MONTH, dates_text, length_text, params_text, pick_name, time_text

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_ABOUT_A_YEAR = 0.98 * YEAR
_DRAWDOWNS_SHOWN = 4  # in each window
_OWN_COLOUR, _TWIN_COLOUR = 0, 2


def dates(times: Times) -> np.ndarray:
    return times.view("M8[ns]")


def spans_a_year(times: Times) -> bool:
    """A return over less is never scaled up to one."""
    return bool(times[-1] - times[0] >= _ABOUT_A_YEAR)


def histogram(name: str, values: Floats, colour: int = 0) -> Series:
    counts, edges = np.histogram(values, bins=int(np.clip(len(values) ** 0.5 * 2, 8, 50)))
    return Series(name, (edges[1:] + edges[:-1]) / 2, counts, "bars", colour)


def holdout_marker(contents: Contents) -> tuple[object, str] | None:
    held_out = contents.grades.get(HOLDOUT)
    return (dates(held_out.ledger.times)[0], "hold-out") if held_out else None


def _twin_name(graded: Graded) -> str:
    return "twin: constant exposure" if graded.twin_holds else "twin: staying out"


def _equity(contents: Contents, window: str, graded: Graded) -> Chart:
    ledgers = {pick_name(contents): graded.ledger, _twin_name(graded): graded.twin, **graded.twins}
    growths = [ledger.equity[1:] / ledger.equity[0] for ledger in ledgers.values()]
    log = bool(0 < 5 * min(map(np.min, growths)) < max(map(np.max, growths)))
    colours = chain((_OWN_COLOUR, _TWIN_COLOUR, 1), count(3))
    series = [
        Series(name, dates(ledger.times), growth if log else growth - 1, colour=colour)
        for (name, ledger), growth, colour in zip(ledgers.items(), growths, colours, strict=False)
    ]
    if window == SEARCH and contents.is_chosen:
        caption = "It was chosen on these dates, so the blue line flatters."
    else:
        caption = "After costs. The verdict tests the blue line against its orange twin."
    title = f"Equity, {contents.window_names[window].lower()}"
    return Chart(title, caption, series, y_label="growth of 1" if log else "", percent=not log, log=log)


def results(contents: Contents) -> list[ReportItem]:
    return [*(_equity(contents, *each) for each in contents.latest_first), *metric_tables(contents)]


def capacity_text(metrics: Mapping[str, float]) -> str:
    """How much money it could take, where the venue knows the volumes."""
    told = []
    if (share := metrics.get("volume_share", 0)) > 0:
        told.append(f"Its largest fill took {percent(share, '')} of a bar's volume.")
    if (capacity := metrics.get("capacity", 0)) > 0:
        rounded = number(float(f"{capacity:.2g}"), "{:,.0f}")
        told.append(f"Market impact would use up any edge at a capital of roughly {rounded}.")
    return " ".join(told)


def _metric_table(
    where: str, times: Times, named: Mapping[str, Mapping[str, float]], remark: str = ""
) -> Table:
    span, rows = int(times[-1] - times[0]), []
    yearly = spans_a_year(times)
    for name, metrics in named.items():
        trades = (f"{metrics['trades']:,.0f}", number(metrics["hit_rate"], "{:.0%}"))
        rows.append(
            (
                name,
                percent(metrics["total_return"]),
                *([percent(metrics["annual_growth"])] if yearly else []),
                number(metrics["sharpe"]),
                percent(metrics["max_drawdown"], ""),
                *(trades if metrics["trades"] else (ABSENT, ABSENT)),
            )
        )
    header = ("", "Return", *(["A year"] if yearly else []), "Sharpe", "Drawdown", "Trades", "Won")
    rough = f"Sharpe ratios from only {length_text(span)} are large and rough. " if span < 2 * MONTH else ""
    caption = (rough + capacity_text(next(iter(named.values())))).strip()
    return Table(f"{where}, {dates_text(times[0], times[-1])}{remark}", header, rows, caption)


def metric_tables(contents: Contents) -> list[Table]:
    """The pick beside its twin and the benchmarks, the unseen dates first."""
    tables = []
    for window, graded in contents.latest_first:
        flattering = " (chosen here, so flattering)" if window == SEARCH and contents.is_chosen else ""
        named = {pick_name(contents): graded.metrics}
        if graded.twin_holds:
            named[_twin_name(graded)] = measure(graded.twin, contents.objective.risk_free)
        named |= graded.twin_metrics
        tables.append(_metric_table(contents.window_names[window], graded.ledger.times, named, flattering))
    if walk := contents.walk_forward:
        named = {f"re-tuned {len(walk.stretches)} times": walk.metrics}
        tables.append(_metric_table("Walk-forward", walk.times, named))
    return tables


def _monthly(contents: Contents) -> Table:
    rows = []
    for window, graded in contents.latest_first:
        months, returns = returns_by(graded.ledger, "M")
        form = "+,.1%" if np.abs(returns).max() >= 0.02 else "+.2%"
        shown = (format(each, form) if each else "0%" for each in returns.tolist())
        cells = dict(zip(months.astype(np.int64).tolist(), shown, strict=True))
        (years, own), (_, twin) = returns_by(graded.ledger, "Y"), returns_by(graded.twin, "Y")
        for at in reversed(range(len(years))):
            january = 12 * int(years[at].astype(np.int64))
            totals = percent(own[at]), *([percent(twin[at])] if graded.twin_holds else [ABSENT])
            by_month = (cells.get(january + month, "") for month in range(12))
            rows.append((str(years[at]), contents.window_names[window].lower(), *totals, *by_month))
    caption = "Total is the calendar year's return, over the part of it that lies in that window."
    return Table("Monthly and yearly returns", ("", "Window", "Total", "Twin", *_MONTHS), rows, caption)


def _daily(contents: Contents) -> Table:
    rows = []
    for window, graded in contents.latest_first:
        days, returns = returns_by(graded.ledger, "D")
        rows += [
            (str(day), contents.window_names[window].lower(), percent(share))
            for day, share in zip(days[::-1], returns[::-1], strict=True)
        ]
    return Table("Daily returns", ("", "Window", "Return"), rows)


def _drawdown_table(contents: Contents) -> Table:
    rows = [
        (
            contents.window_names[window],
            percent(each.depth, ""),
            length_text(each.length),
            time_text(each.peak),
            time_text(each.trough),
            time_text(each.end) if each.recovered else "not yet",
        )
        for window, graded in contents.latest_first
        for each in drawdowns(graded.ledger, _DRAWDOWNS_SHOWN)
    ]
    header = ("", "Depth", "Length", "Peak", "Trough", "Recovered")
    return Table(
        "Deepest and longest drawdowns", header, rows, "A length runs from the peak until it is regained."
    )


def returns(contents: Contents) -> list[ReportItem]:
    if not contents.grades:
        return []

    def line(name: str, ledger: Ledger, colour: int) -> Series:
        return Series(name, dates(ledger.times), -ledger.drawdown, colour=colour)

    lines = []
    for graded in contents.grades.values():
        lines.append(line(pick_name(contents), graded.ledger, _OWN_COLOUR))
        lines += [line(_twin_name(graded), graded.twin, _TWIN_COLOUR)] if graded.twin_holds else []
    caption = "How far it stood below its own peak: the losses you would have had to sit through."
    return [
        _monthly(contents) if contents.span >= 2 * MONTH else _daily(contents),
        Chart("Drawdown", caption, lines, percent=True, marker=holdout_marker(contents)),
        _drawdown_table(contents),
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
    curve = [Series("walk-forward", dates(walk.times), walk.growth[1:])]
    caption = "Every point was traded with parameters tuned on earlier dates only."
    charts = [Chart("Joined curve", caption, curve, y_label="growth of 1")]
    if drift and tuned:
        caption = "Lines that jump across their range mean that the best parameters are mostly noise."
        charts.append(Chart("Parameter drift", caption, drift, y_label="place in its range", percent=True))
    header = ("Traded", "Parameters", "Sharpe tuned", "Sharpe traded", "Return", "Trades")
    return [*charts, Table("Windows", header, rows)]
