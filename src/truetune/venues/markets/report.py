"""The markets' own tables and charts for the report."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from truetune.core.bet_tables import bet_tables, unmatched_table
from truetune.core.report_items import WINDOW_LABELS, Chart, ReportItem, Series, Table
from truetune.venues.markets.forecasts import graded_rows
from truetune.venues.markets.ledgers import Betting

_BEST, _MOST_SIDES = 5, 6
_SCORES = {
    "brier": "Brier score",
    "market_brier": "Brier score of the market",
    "log_loss": "Log loss",
    "market_log_loss": "Log loss of the market",
}


def bets(runs: Mapping[str, Betting]) -> list[ReportItem]:
    """The settled bets in a bettor's words, and the resting bids that were not matched."""
    settled = {name: _settled(run) for name, run in runs.items()}
    resting = {name: run.unmatched() for name, run in runs.items() if run.policy.rests}
    return [*bet_tables(settled), *(unmatched_table(resting) if resting else ())]


def _settled(run: Betting) -> pd.DataFrame:
    table = run.orders[run.decided]
    table = table.assign(side=table["bet" if run.book.in_odds else "side"], turnover=table["stake"])
    has_sides = len(set(run.panel.contracts.label.tolist())) <= _MOST_SIDES  # as home, draw and away are
    return table.assign(selection=table["bin"]) if has_sides else table


def scorecard(runs: Mapping[str, Betting]) -> list[ReportItem]:
    columns = [_column(run) for run in runs.values()]
    table = Table(
        "Forecasts and profit",
        ("", *(WINDOW_LABELS[name] for name in runs)),
        [(label, *(column[label] for column in columns)) for label in columns[0]],
        "Lower scores are better. They cover every settled quote that no non-runner reduced, traded or not.",
        headline=True,
    )
    name, run = list(runs.items())[-1]
    return [table, _calibration(run, WINDOW_LABELS[name].lower())]


def _column(run: Betting) -> dict[str, str]:
    profit, best = run.bets.pnl.sum(), np.sort(np.maximum(run.bets.pnl, 0))[-_BEST:].sum()
    return {
        **{label: f"{run.figures[name]:.4f}".replace("nan", "undefined") for name, label in _SCORES.items()},
        "Profit": f"{profit:,.2f}",
        "Profit without the five best trades": f"{profit - best:,.2f}",
    }


def _calibration(run: Betting, where: str) -> Chart:
    rows = graded_rows(run.panel, run.chance, run.window)
    series = []
    for name, chance in (("model", run.chance[rows]), ("market", run.panel.fair_price[rows])):
        tenth = np.unique(np.minimum(chance * 10, 9).astype(np.int64), return_inverse=True)[1]
        said, paid = (
            np.bincount(tenth, each) / np.bincount(tenth) for each in (chance, run.panel.payout[rows])
        )
        series.append(Series(name, said, paid, "points"))
    return Chart(
        f"Calibration, {where}",
        "Points on the diagonal mean that bins win as often as the forecast says.",
        [*series, Series("perfect", [0, 1], [0, 1])],
        "forecast",
        "share won",
        percent=True,
    )


def rules_compared(models: Sequence[str], profits: Mapping[str, Sequence[float]]) -> Table:
    """`profits` has, under each rule's name, every model's profit on the search dates."""
    winners = {rule: int(np.argmax(each)) for rule, each in profits.items()}
    return Table(
        "The model that each rule chooses",
        ("Rule", "Chooses", *(f"Its profit, {rule}" for rule in profits)),
        [
            (rule, models[at], *(f"{each[at]:,.2f}".replace("-inf", "no trade") for each in profits.values()))
            for rule, at in winners.items()
        ],
        "On the search dates. A model tuned under one rule can be the wrong one to trade under the other.",
        headline=True,
    )
