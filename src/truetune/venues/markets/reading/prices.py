"""Probabilities, cents or decimal odds, all as the price of a share that pays 1."""

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.errors import DataError
from truetune.io.tables import name_key
from truetune.venues.markets.data import run_starts
from truetune.venues.markets.reading.options import PRICES, Unit
from truetune.venues.markets.reading.rows import QuoteRows

_MEND = 'correct it, or set read.prices to "probability", "cents" or "odds"'
_ROUNDING = 1e-9  # a bid worked out as 1 less the price of NO can pass an equal ask by a hair


def unit_of(rows: QuoteRows) -> Unit:
    """The unit that the numbers prove. `rows` are in order of time and market."""
    role = next((role for role in PRICES if role in rows and (rows[role] > 0).any()), None)
    if role is None:
        columns = ", ".join(repr(rows.names[role]) for role in PRICES if role in rows)
        raise DataError(f"{rows.sources[0].rpartition(' ')[0]} holds no price above 0 in {columns}")
    if rows.converted.intersection(PRICES):
        return "odds"
    values = rows[role][rows[role] > 0]
    name = name_key(rows.names.get(role, ""))
    starts = run_starts(rows["time"][rows[role] > 0], rows["market_code"][rows[role] > 0])
    if np.mean(values < 1) > 0.5 or values.max() <= 1:
        if "odds" in name and "place" not in name and np.median(np.add.reduceat(values, starts[:-1])) > 1.5:
            mend = 'for Hong Kong odds add 1, or else set read.prices = "probability"'
            raise rows.fault(
                rows[role] > 0, role, f"is neither decimal odds nor its market's share of 1; {mend}"
            )
        return "probability"
    if any(word in name for word in ("odds", "back", "lay", "bsp", "place")):
        return "odds"
    several = np.diff(starts) > 1
    as_prices: dict[Unit, Floats] = {"cents": values / 100, "odds": 1 / values}
    sums = {unit: np.add.reduceat(each, starts[:-1])[several] for unit, each in as_prices.items()}
    near_one = [unit for unit, each in sums.items() if len(each) and 0.8 < np.median(each) < 1.3]
    if len(near_one) == 1:
        return near_one[0]
    if values.max() <= 100 and (values % 1 == 0).all() and np.median(values) > 10:
        return "cents"
    raise rows.fault(
        rows[role] > 1, role, 'could be cents or decimal odds; set read.prices to "cents" or "odds"'
    )


def in_share_prices(rows: QuoteRows, unit: Unit) -> tuple[QuoteRows, int]:
    """`rows` with a price, an ask, a bid and their sizes as `Quotes` holds them; and how many were crossed.

    The price is NaN where the row quotes nothing.
    """
    for role in (role for role in PRICES if role in rows):
        values = rows[role]
        if unit == "odds":
            rows.refuse(
                (values < 1) & (values != 0), role, f"is not decimal odds, which are 1 or more; {_MEND}"
            )
        else:
            top = 100 if unit == "cents" else 1
            rows.refuse((values < 0) | (values > top), role, f"is not a price from 0 to {top}; {_MEND}")
    for role in (role for role in ("ask_size", "bid_size", "fee_rate") if role in rows):
        rows.refuse(rows[role] < 0, role, "is below 0; correct or empty the cell")
    if "fee_rate" in rows:
        rows.refuse(rows["fee_rate"] >= 1, "fee_rate", "is not a rate below 1; for 5% write 0.05")
    price, ask, bid, ask_size, bid_size = map(rows.numbers, (*PRICES, "ask_size", "bid_size"))
    if unit == "odds":
        # Odds are offers. A bookmaker's cannot be laid, and sizes are the backer's money.
        back = ask if "ask" in rows else price
        ask_size, bid_size = ask_size * back, bid_size * bid
        ask, bid = (np.divide(1, odds, out=np.zeros(len(odds)), where=odds > 1) for odds in (back, bid))
        price = np.full(len(ask), np.nan)
    elif unit == "cents":
        price, ask, bid = price / 100, ask / 100, bid / 100
    ask_alone = (bid == 0) if unit == "odds" else np.isnan(bid)
    ask = np.where((ask == 0) | np.isnan(ask) & np.isnan(price), 1.0, ask)
    bid = np.where((bid == 1) | np.isnan(bid) & np.isnan(price), 0.0, bid)
    crossed = bid > ask + _ROUNDING  # one side is stale, and nothing says which
    middle = np.where(ask == 1, bid, np.where(ask_alone, ask, (bid + ask) / 2))
    middle[(ask == 1) & (bid == 0)] = np.nan
    price = np.where(np.isnan(price) | crossed, middle, np.fmin(np.fmax(price, bid), ask))
    ask, bid = np.where(crossed, 1.0, ask), np.where(crossed, 0.0, bid)
    rows = rows.adding(price=price, ask=ask, bid=bid, ask_size=ask_size, bid_size=bid_size)
    return rows, int(crossed.sum())
