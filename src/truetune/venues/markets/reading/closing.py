"""Each bin's closing price, and its fair chance at the close."""

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.io.tables import name_key
from truetune.venues.markets.data import VOID, run_starts, run_sums
from truetune.venues.markets.margin import Margin, without_margin
from truetune.venues.markets.price_features import NEARLY_WHOLE
from truetune.venues.markets.reading.options import Unit
from truetune.venues.markets.reading.rows import QuoteRows

_SHIN: Margin = "shin"


def closing_prices(rows: QuoteRows, unit: Unit) -> Floats:
    """By contract, as the price of a share: the last that its rows give, or NaN."""
    values = rows["closing"]
    names_odds = any(word in name_key(rows.names["closing"]) for word in ("odds", "sp", "starting"))
    if unit == "odds" or "closing" in rows.converted or (names_odds and (values > 1).any()):
        mend = (
            "is not decimal odds; give the close in the same unit as the prices, or set read.closing = false"
        )
        rows.refuse((values < 1) & (values != 0), "closing", mend)
        values = np.divide(1, values, out=np.full(len(values), np.nan), where=values > 1)
    else:
        top = 100 if unit == "cents" else 1
        mend = (
            f"is not a price from 0 to {top}; give the close in the prices' unit, or set read.closing = false"
        )
        rows.refuse((values < 0) | (values > top), "closing", mend)
        values = values / top
    last, given = np.full(rows["contract"].max() + 1, np.nan), ~np.isnan(values)
    last[rows["contract"][given]] = values[given]
    return last


def closing_chances(
    price: Floats, payout: Floats, market: Ints, places: Floats, margin: Margin
) -> tuple[Floats, list[str]]:
    """For each contract, the columns of `Contracts.closing`; and notes for the user."""
    starts, runs = run_starts(market), payout != VOID
    live = np.where(runs, price, 0.0)
    total = run_sums(live, starts)  # NaN where a bin lacks its close, since the margin is then not known
    is_whole = (run_sums(runs, starts) > places) & (total >= NEARLY_WHOLE * places)
    has_close = runs & ~np.isnan(total)
    fair, shin = (
        np.where(has_close, np.where(is_whole, without_margin(live, starts, way, places), price), np.nan)
        for way in (margin, _SHIN)
    )
    counts = {
        "have no whole set of closing prices": ~has_close & runs & ~np.isnan(payout),
        "list too few bins for a margin to be taken out of their closing prices": has_close & ~is_whole,
    }
    notes = [
        f"{len(np.unique(market[which])):,} markets {what}." for what, which in counts.items() if which.any()
    ]
    return np.column_stack([price, fair, shin]), notes
