"""One market in the report: its prices, the strategy's signals and bets, and the P&L of each result."""

from collections.abc import Mapping

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.report_items import Chart, ReportItem, Series, Table
from truetune.venues.exchange.replay import Played
from truetune.venues.exchange.settling import PNL, WORST_CASE
from truetune.venues.exchange.tape import BACK, LAY

_RUNNERS_SHOWN, _SIGNALS_SHOWN, _RESULTS_SHOWN = 4, 6, 40


def market_items(
    end: Played, times: Floats, moments: list[Played], signals: Mapping[str, int]
) -> list[ReportItem]:
    """`moments` are the market as it stood at each of `times`, and `signals` the rows of its state by name."""
    listing, dates = end.market.listing, times.astype(np.int64).view("M8[ms]")
    bets = end.orders[end.orders["_payout"] > 0]
    staked = np.bincount(bets["runner"], bets["matched"], len(listing.runners))
    most_staked = np.argsort(-staked, kind="stable")[:_RUNNERS_SHOWN].tolist()
    shown = [runner for runner in most_staked if staked[runner]] or most_staked

    def lines(values: Floats) -> list[Series]:
        return [Series(listing.runner_names[at], dates, values[:, at], "steps") for at in shown]

    prices = lines(np.array([moment.last_prices for moment in moments]))
    for side, name in ((BACK, "backed"), (LAY, "laid")):
        own = bets[(bets["_side"] == side) & np.isin(bets["runner"], shown)]
        if len(own):
            sent = own["_sent"].astype(np.int64).view("M8[ms]")
            prices.append(Series(name, sent, own["_payout"] / own["matched"], "points", 4 + side))
    title = f"Market {listing.market_id}{f' ({listing.name})' if listing.name else ''}"
    caption = "Last traded prices of the runners with the most staked. A profit needs backs above lays."
    states = np.array([moment.state for moment in moments])
    return [
        Chart(f"{title}: prices and bets", caption, prices, y_label="odds", log=True, wide=True),
        *(
            Chart(f"Signal: {name}", "The step's own state for each runner.", lines(states[:, row]))
            for name, row in list(signals.items())[:_SIGNALS_SHOWN]
        ),
        _by_result(end, title),
    ]


def _by_result(end: Played, title: str) -> Table:
    listing, single = end.market.listing, end.places == 1
    others = end.if_loses.sum() - end.if_loses if single else 0.0
    rows = [
        (
            listing.runner_names[at],
            "removed" if end.removed[at] else "won" if end.paid[at] else "lost",
            f"{wins:+,.2f}",
            *(() if single else (f"{end.if_loses[at]:+,.2f}",)),
        )
        for at, wins in enumerate(end.if_wins + others)
        if at < _RESULTS_SHOWN or end.if_loses[at] or end.paid[at]
    ]
    columns = ("Market's P&L if it wins",) if single else ("Its bets if it wins", "Its bets if it loses")
    caption = (
        f"Before commission. After it, the market made {end.totals[PNL]:+,.2f}, "
        f"and its worst result would have made {end.totals[WORST_CASE]:+,.2f}."
    )
    return Table(f"{title}: P&L by result", ("Runner", "Result", *columns), rows, caption)
