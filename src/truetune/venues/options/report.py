"""The option venue's own tables for the report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cache, partial
from operator import itemgetter

import numpy as np
import pandas as pd

from truetune.core.report_items import WINDOW_LABELS, Table

_GRADES = ("Trades", "Mean", "Median", "Won", "Worst")
Beside = Mapping[str, pd.DataFrame]  # the trades of a strategy, and then of its twin
_DEARER = (0.25, 4.0)  # the multiples of the volatility between which a break-even is sought


def _grades(trades: pd.DataFrame) -> tuple[str, ...]:
    returns = trades["return_on_risk"].to_numpy()
    if not len(returns):
        return ("0", "", "", "", "")
    figures = returns.mean(), np.median(returns), (returns > 0).mean(), returns.min()
    return (f"{len(returns):,}", *map(format, figures, ("+.1%", "+.1%", ".0%", "+.1%")))


def _eras(named: Beside, edges: Sequence[date]) -> Iterator[tuple[str, str, list[tuple[str, ...]]]]:
    """The years and the source of prices of each group of trades, with the grades of each name in it."""
    both = pd.concat([table.assign(who=name) for name, table in named.items()])
    era = np.searchsorted(np.array(sorted(edges), dtype="M8[ns]"), both["entry_time"], "right")
    for (_, source), group in both.groupby([era, "iv_source"]):
        years = f"{group['entry_time'].min():%Y}-{group['entry_time'].max():%Y}"
        yield years, str(source), [_grades(group[group["who"] == name]) for name in named]


def by_era(trades: Mapping[str, Beside], edges: Sequence[date]) -> Table:
    """`trades` are by window."""
    rows = [
        (f"{WINDOW_LABELS[window]} {years}", source, name, *cells)
        for window, named in trades.items()
        for years, source, grades in _eras(named, edges)
        for name, cells in zip(named, grades, strict=True)
    ]
    return Table(
        "Return on capital at risk, by era and volatility source",
        ("Entered", "Priced by", "", *_GRADES),
        rows,
        "Always makes the same trade whenever it is flat. A filter that does not beat it has earned nothing.",
        headline=True,
    )


def compared(rivals: Mapping[str, tuple[int, str, Beside]], edges: Sequence[date]) -> list[Table]:
    """`rivals` have their number of trials, and the parameters and trades of their best; the winner comes first."""
    both = (*_GRADES, *(f"Always: {name.lower()}" for name in _GRADES))
    overall = [
        (name, f"{trials:,}", *(cell for each in named.values() for cell in _grades(each)))
        for name, (trials, _, named) in rivals.items()
    ]
    apart = [
        (name, params, years, source, *own, *always)
        for name, (_, params, named) in rivals.items()
        for years, source, (own, always) in _eras(named, edges)
    ]
    header = ("Strategy", "Trials", *both)
    # Without the medians it fits a terminal.
    brief = itemgetter(*(at for at, name in enumerate(header) if "median" not in name.lower()))
    caption = (
        "Return on capital at risk of each strategy's best trial on the search dates, beside the same trade made "
        "whenever it is flat. Each was chosen there, so all flatter. The verdict pays for the choice among them, "
        "and only the first is graded on the hold-out."
    )
    return [
        Table("Strategies compared", brief(header), list(map(brief, overall)), caption, headline=True),
        Table(
            "Strategies compared, by era and volatility source",
            ("Strategy", "Parameters", "Entered", "Priced by", *both),
            apart,
            "A filter that beats Always in one era only has told a story.",
        ),
    ]


def with_noise(table: Table, level: float) -> Table:
    caption = (
        "The same parameters decide on prices moved by this many usual returns, and trade at the true ones."
    )
    return replace(table, title=f"{table.title}, with noise of {level:g}", caption=caption, headline=False)


def spread_paid(trades: Mapping[str, pd.DataFrame]) -> Table:
    rows = []
    for window, table in trades.items():
        profit, costs = table["pnl"].sum(), table["costs"].sum()
        rows.append((WINDOW_LABELS[window], *(f"{each:,.2f}" for each in (profit + costs, costs, profit))))
    return Table(
        "What the quotes cost",
        ("", "Profit at mid prices", "Spread and commissions", "Profit"),
        rows,
        "Orders that wait inside the spread may save part of it, and may not fill.",
        headline=True,
    )


def break_even(
    trades: Mapping[str, pd.DataFrame], profits: Callable[[str, float], Mapping[str, float]]
) -> Table:
    """`profits` gives a window's by volatility source, when options are priced at a multiple of their volatility."""
    rows, profits = [], cache(profits)
    for window, table in trades.items():
        for source, group in table.groupby("iv_source"):
            iv, multiple = group["iv"].mean(), _multiple(partial(profits, window), str(source))
            found = ("none", "none") if multiple is None else (f"{iv * multiple:.1%}", f"{multiple:.2f}")
            rows.append((WINDOW_LABELS[window], str(source), f"{iv:.1%}", *found))
    return Table(
        "Break-even implied volatility",
        ("", "Priced by", "Mean at entry", "Break-even", "Multiple"),
        rows,
        "The level of the index or proxy at which the same signals make nothing after costs. Set it beside "
        "real quotes: a buyer needs them below it, and a seller above.",
        headline=True,
    )


def _multiple(profits: Callable[[float], Mapping[str, float]], source: str) -> float | None:
    def gains(multiple: float) -> bool:
        return profits(multiple)[source] > 0

    near, far = 1.0, next((end for end in _DEARER if gains(end) != gains(1.0)), None)
    while far is not None and abs(far / near - 1) > 0.005:
        middle = (near * far) ** 0.5
        near, far = (middle, far) if gains(middle) == gains(1.0) else (near, middle)
    return far and (near * far) ** 0.5
