"""What each side of each quote costs, worked out once for all trials."""

from typing import NamedTuple

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.costs import CostModel
from truetune.markets.fees import curve_rates, fee_step
from truetune.markets.panel import Panel

YES, NO = 0, 1


class Book(NamedTuple):
    """The simulator's view of a panel. Arrays of two columns have YES, then NO."""

    fill: Floats  # the price of a share; NaN where none can be bought
    curve_fee: Floats  # a share
    most: Floats  # the largest stake on offer
    price: Floats
    contract: Ints
    market: Ints
    payout: Floats
    settles_in: Ints
    snapshots: Ints
    first_snapshot: Ints  # of each period, then their number
    fee: float
    fee_step: float
    commission: float
    placed: Floats = np.empty((0, 2))  # stakes that a paper journal has recorded, which stand as they are


def open_book(panel: Panel, costs: CostModel) -> Book:
    quotes = panel.quotes
    shown, price = np.column_stack([quotes.ask, 1 - quotes.bid]), quotes.price[:, np.newaxis]
    assumed = np.maximum(np.hstack([price, 1 - price]) + (costs.half_spread or 0), costs.price_floor or 0)
    assumed[(quotes.price <= 0) | (quotes.price >= 1)] = np.nan
    fill = np.where(np.isnan(shown), assumed, shown) * (1 + costs.slippage)
    fill[~((fill > 0) & (fill < 1))] = np.nan
    sizes = np.column_stack([quotes.ask_size, quotes.bid_size])
    fill[sizes == 0] = np.nan
    rate = np.where(np.isnan(quotes.fee_rate), curve_rates(costs, quotes.time), quotes.fee_rate)
    return Book(
        fill,
        rate[:, np.newaxis] * fill * (1 - fill),
        np.where(np.isnan(sizes), costs.depth or np.inf, sizes * fill),
        quotes.price,
        quotes.contract,
        panel.market,
        panel.payout,
        panel.settles_in,
        panel.snapshots,
        np.searchsorted(panel.snapshots, panel.periods),
        costs.fee,
        fee_step(costs),
        costs.commission,
    )
