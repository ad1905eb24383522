"""Results in a bettor's words, for any venue that takes bets."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from truetune.core.report_items import Table

if TYPE_CHECKING:
    import pandas as pd

_WINDOWS = {"search": "Search", "holdout": "Hold-out"}
_ODDS = (1.5, 2, 3, 5, 10, 20)
_BANDS = ("under 1.5", "1.5 to 2", "2 to 3", "3 to 5", "5 to 10", "10 to 20", "20 and over")
_MOST_GROUPS, _MOST_ORDERS = 20, 50


def bet_tables(bets: Mapping[str, "pd.DataFrame"]) -> list[Table]:
    """A summary, then the results by odds band, league and side, from each window's settled bets.

    They have `odds`, `side` (back or lay), `turnover` and `pnl`, and may have `clv`, `league` and `selection`.
    """
    import pandas as pd

    whole = pd.concat([each.assign(window=_WINDOWS[name]) for name, each in bets.items()], ignore_index=True)
    if whole.empty:
        return []
    if "clv" in whole and whole["clv"].isna().all():
        del whole["clv"]
    header: tuple[str, ...] = ("Bets", "Won", "Mean odds", "Turnover", "Profit", "On turnover")
    header += ("CLV", "Beat the close") if "clv" in whole else ()
    caption = "Profit is after costs."
    caption += " CLV is the mean of fair closing chance x odds taken - 1." if "clv" in whole else ""
    windows = list(whole.groupby("window", sort=False))
    summary = [(str(name), *_cells(own)) for name, own in windows]
    tables = [Table("Bets", ("", *header), summary, caption, headline=True)]
    band = np.searchsorted(_ODDS, whole["odds"].to_numpy(np.float64).round(9), side="right")
    whole["odds band"] = pd.Categorical.from_codes(band, pd.Index(_BANDS))
    for key in ("odds band", "league", "side", "selection"):
        if key not in whole or (key in ("league", "selection") and whole[key].nunique() < 2):
            continue
        labels = whole[key] if key == "odds band" else _largest(whole[key], whole["turnover"])
        rows = [
            (str(label), str(name), *_cells(own))
            for label, group in whole.groupby(labels, observed=True)
            for name, own in group.groupby("window", sort=False)
        ]
        warning = "Some slice always looks best by chance; to bet on it alone is another trial."
        tables.append(Table(f"Bets by {key}", ("", "Window", *header), rows, warning))
    return tables


def _largest(labels: "pd.Series[str]", turnover: "pd.Series[float]") -> "pd.Series[str]":
    labels = labels.fillna("").replace("", "not given")
    kept = turnover.groupby(labels).sum().nlargest(_MOST_GROUPS).index
    return labels.where(labels.isin(kept), "others")


def _cells(bets: "pd.DataFrame") -> tuple[str, ...]:
    turnover, profit = bets["turnover"].sum(), bets["pnl"].sum()
    cells = (
        f"{len(bets):,}",
        f"{(bets['pnl'] > 0).mean():.0%}",
        f"{bets['odds'].mean():,.2f}",
        f"{turnover:,.2f}",
        f"{profit:+,.2f}",
        f"{profit / turnover:+.1%}" if turnover else "undefined",
    )
    if "clv" not in bets:
        return cells
    clv = bets["clv"].dropna()
    return (*cells, f"{clv.mean():+.1%}", f"{(clv > 0).mean():.0%}") if len(clv) else (*cells, "", "")


def unmatched_table(orders: Mapping[str, "pd.DataFrame"]) -> list[Table]:
    """The latest of each window's orders that never filled, under whatever columns they have."""
    import pandas as pd

    whole = pd.concat([each.assign(window=_WINDOWS[name]) for name, each in orders.items()])
    if whole.empty:
        return []
    rows = [
        tuple(f"{cell:,.6g}" if isinstance(cell, float) else str(cell) for cell in order)
        for order in whole.tail(_MOST_ORDERS).itertuples(index=False)
    ]
    header = tuple(str(name).replace("_", " ").capitalize() for name in whole.columns)
    caption = f"The last {len(rows):,} of {len(whole):,}; `result.unmatched` and unmatched.csv have them all."
    return [Table("Unmatched orders", header, rows, caption)]
