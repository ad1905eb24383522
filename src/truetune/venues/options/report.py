"""The option venue's own tables for the report."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import cache, partial

import numpy as np
import pandas as pd

from truetune.core.report_items import Table

_WINDOWS = {"search": "Search", "holdout": "Hold-out"}
_DEARER = (0.25, 4.0)  # the multiples of the volatility between which a break-even is sought


def by_era(trades: Mapping[str, Mapping[str, pd.DataFrame]], edges: Sequence[date]) -> Table:
    """`trades` has, for each window, the strategy's and its twin's."""
    starts, rows = np.array(sorted(edges), dtype="M8[ns]"), []
    for window, named in trades.items():
        both = pd.concat([table.assign(who=at) for at, table in enumerate(named.values())])
        for (_, source), group in both.groupby(
            [np.searchsorted(starts, both["entry_time"], "right"), "iv_source"]
        ):
            era = f"{_WINDOWS[window]} {group['entry_time'].min():%Y}-{group['entry_time'].max():%Y}"
            for at, name in enumerate(named):
                returns = group["return_on_risk"][group["who"] == at]
                figures = returns.mean(), returns.median(), (returns > 0).mean(), returns.min()
                forms = ("+.1%", "+.1%", ".0%", "+.1%")
                cells = map(format, figures, forms) if len(returns) else [""] * len(forms)
                rows.append((era, str(source), name, f"{len(returns):,}", *cells))
    return Table(
        "Return on capital at risk, by era and volatility source",
        ("Entered", "Priced by", "", "Trades", "Mean", "Median", "Won", "Worst"),
        rows,
        "Always makes the same trade whenever it is flat. A filter that does not beat it has earned nothing.",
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
            rows.append((_WINDOWS[window], str(source), f"{iv:.1%}", *found))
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
