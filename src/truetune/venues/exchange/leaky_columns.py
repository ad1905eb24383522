"""Finding columns of the user's table that, before the off, tell the result or the starting price."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.learn.explaining import added_by_later
from truetune.venues.exchange import tape
from truetune.venues.exchange.tape import Events, Recording

_UPSETS_LEFT = 0.15  # of those that the prices expect; no honest rating rules out so many
_BY_CHANCE = 1e-5
_A_LATER_PRICE = 0.97  # a market that moves towards a good rating comes nowhere near
_FEWEST_RUNNERS = 50


def giveaways(markets: Sequence[Recording], columns: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each such column, with the evidence. `markets` are settled."""
    runners = [
        _runners(market, len(columns)).assign(market=at)
        for at, market in enumerate(markets)
        if len(market.cells)
    ]
    if not runners:
        return
    table = pd.concat(runners, ignore_index=True).dropna(subset="won")
    for at, name in enumerate(columns):
        kinds = (own for _, own in table.assign(value=table[at], price=table[f"price {at}"]).groupby("type"))
        if evidence := next(filter(None, (_tells_result(own) or _tells_sp(own) for own in kinds)), None):
            yield name, evidence


def _last(events: Events, kind: int, count: int) -> Floats:
    """Each runner's last value of this kind."""
    values, own = np.full(count, np.nan), events[events["kind"] == kind]
    values[own["runner"]] = own["value"]
    return values


def _runners(market: Recording, columns: int) -> pd.DataFrame:
    """A row a runner: how it ended, each column as it stood at the off, and the price when that became known."""
    events, count = market.events, len(market.listing.runners)
    updates, statuses = (np.flatnonzero(events["kind"] == kind) for kind in (tape.UPDATE, tape.STATUS))
    before_the_off = events["spot"][statuses] & (tape.OPEN | tape.IN_PLAY) == tape.OPEN
    off = statuses[min(np.flatnonzero(before_the_off).max(initial=-1) + 1, len(statuses) - 1)]
    times = events["value"][updates]
    cells = market.cells[market.cells["known"] < times[np.searchsorted(updates, off) - 1]]
    starting_price = _last(events, tape.STARTING_PRICE, count)
    close = np.where(np.isnan(starting_price), _last(events[:off], tape.LAST_PRICE, count), starting_price)
    won = _last(events, tape.RESULT, count)
    table: dict[object, object] = {"type": market.listing.market_type or "", "won": won, "sp": starting_price}
    table["chance"] = np.where(np.isnan(close), np.nansum(won) / count, 1 / close)
    for at in range(columns):
        own, values = cells[cells["column"] == at], np.full(count, np.nan)
        values[own["runner"]] = own["value"]
        known = updates[np.searchsorted(times, own["known"].max(initial=0), side="right")]
        table[at], table[f"price {at}"] = values, _last(events[:known], tape.LAST_PRICE, count)
    return pd.DataFrame(table)


def _tells_result(runners: pd.DataFrame) -> str | None:
    """Whether the runners outside a market's highest values, its lowest, or its blanks almost never win."""
    from scipy.special import pdtr

    value, markets = runners["value"], runners["market"]
    winners = (runners["won"] > 0).groupby(markets).transform("sum")
    for form in (value.fillna(-np.inf), (-value).fillna(-np.inf), value.isna(), value.notna()):
        others = runners[form.astype(float).groupby(markets).rank(method="min", ascending=False) > winners]
        won, expected = others["won"].sum(), others["chance"].sum()
        if won <= _UPSETS_LEFT * expected and pdtr(won, expected) < _BY_CHANCE:
            return (
                f"before the off it sets apart {len(others):,} runners, of which {won:,.0f} won where their prices "
                f"expect {expected:,.0f}"
            )
    return None


def _tells_sp(runners: pd.DataFrame) -> str | None:
    known = runners.dropna(subset=["value", "sp"])
    if len(known) < _FEWEST_RUNNERS:
        return None
    table = known[["value", "price", "sp"]]
    # Logarithms see through odds and chances, and ranks through any other scale.
    for form in (table.where(table > 0).map(np.log), table.rank()):
        form = form.dropna(subset="value")
        if len(form) >= _FEWEST_RUNNERS:
            then = form["price"].isna(), form["price"].fillna(0)
            share = added_by_later(np.column_stack([form["value"], *then, form["sp"]]), len(then))
            if share >= _A_LATER_PRICE:
                return f"the starting price explains {share:.0%} of what it adds to the price at the time"
    return None
