"""Results in a bettor's words, for any venue that takes bets."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from truetune.core.arrays import Bools, Floats
from truetune.core.report_items import WINDOW_LABELS, Table

if TYPE_CHECKING:
    import pandas as pd

_ODDS = (1.5, 2, 3, 5, 10, 20)
_BANDS = ("under 1.5", "1.5 to 2", "2 to 3", "3 to 5", "5 to 10", "10 to 20", "20 and over")
_MOST_GROUPS, _MOST_ORDERS = 20, 50


def bet_tables(bets: Mapping[str, "pd.DataFrame"]) -> list[Table]:
    """A summary, then the results by odds band, league and side, from each window's settled bets.

    They have `odds`, `side` (back or lay), `turnover` and `pnl`, and may have `clv`, `league` and `selection`.
    """
    import pandas as pd

    whole = pd.concat(bets.values())
    if whole.empty:
        return []
    windows = np.repeat([WINDOW_LABELS[name] for name in bets], [len(each) for each in bets.values()])
    has_clv = "clv" in whole and bool(whole["clv"].notna().any())
    figures = whole[["odds", "turnover", "pnl", *(["clv"] if has_clv else [])]].to_numpy(np.float64)
    header: tuple[str, ...] = ("Bets", "Won", "Mean odds", "Turnover", "Profit", "On turnover")
    header += ("CLV", "Beat the close") if has_clv else ()
    caption = "Profit is after costs."
    caption += " CLV is the mean of fair closing chance x odds taken - 1." if has_clv else ""
    in_window = {name: windows == name for name in WINDOW_LABELS.values()}

    def rows_of(chosen: Bools | bool) -> list[tuple[str, ...]]:
        slices = {name: figures[chosen & own] for name, own in in_window.items()}
        return [(name, *_cells(*each.T)) for name, each in slices.items() if len(each)]

    band = np.searchsorted(_ODDS, figures[:, 0].round(9), side="right")
    splits = {"odds band": {label: band == at for at, label in enumerate(_BANDS)}}
    for key in ("league", "side", "selection"):
        if key in whole and (key == "side" or whole[key].nunique() > 1):
            splits[key] = _largest(whole[key], figures[:, 1])
    tables = [Table("Bets", ("", *header), rows_of(True), caption, headline=True)]
    warning = "Some slice always looks best by chance; to bet on it alone is another trial."
    for key, groups in splits.items():
        rows = [(label, *row) for label, chosen in groups.items() for row in rows_of(chosen)]
        tables.append(Table(f"Bets by {key}", ("", "Window", *header), rows, warning))
    return tables


def _largest(labels: "pd.Series[str]", turnover: Floats) -> dict[str, Bools]:
    """Which bets bear each of the labels with the most turnover, and which bear any other."""
    codes, names = labels.fillna("").factorize(sort=True)
    kept = np.sort(np.argsort(-np.bincount(codes, turnover), kind="stable")[:_MOST_GROUPS])
    return {str(names[code]) or "not given": codes == code for code in kept} | {
        "the rest": ~np.isin(codes, kept)
    }


def _cells(odds: Floats, turnover: Floats, pnl: Floats, clv: Floats | None = None) -> tuple[str, ...]:
    staked, profit = np.nansum(turnover), np.nansum(pnl)
    cells = (
        f"{len(pnl):,}",
        f"{(pnl > 0).mean():.0%}",
        f"{odds.mean():,.2f}",
        f"{staked:,.2f}",
        f"{profit:+,.2f}",
        f"{profit / staked:+.1%}" if staked else "undefined",
    )
    if clv is None:
        return cells
    known = clv[~np.isnan(clv)]
    return (*cells, f"{known.mean():+.1%}", f"{(known > 0).mean():.0%}") if len(known) else (*cells, "", "")


def unmatched_table(orders: Mapping[str, "pd.DataFrame"]) -> list[Table]:
    """The latest of each window's orders that never filled, under whatever columns they have."""
    import pandas as pd

    whole = pd.concat([each.assign(window=WINDOW_LABELS[name]) for name, each in orders.items()])
    if whole.empty:
        return []
    rows = [
        tuple(f"{cell:,.6g}" if isinstance(cell, float) else str(cell) for cell in order)
        for order in whole.tail(_MOST_ORDERS).itertuples(index=False)
    ]
    header = tuple(str(name).replace("_", " ").capitalize() for name in whole.columns)
    caption = f"The last {len(rows):,} of {len(whole):,}; `result.unmatched` and unmatched.csv have them all."
    return [Table("Unmatched orders", header, rows, caption)]
