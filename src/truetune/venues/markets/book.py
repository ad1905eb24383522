"""What each side of each quote costs, worked out once for all trials."""

from typing import NamedTuple

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.costs import CostModel
from truetune.venues.markets.data import Panel, run_starts
from truetune.venues.markets.fees import charged, fee_step, quote_rates

YES, NO = 0, 1
_LOWEST_ODDS = 1.01  # a non-runner never reduces odds below this
_ROUNDING = 1e-12


class Book(NamedTuple):
    """The simulator's view of a panel. Arrays of two columns have YES, then NO."""

    fill: Floats  # the price of a share; NaN where none can be bought
    curve_fee: Floats  # a share
    most: Floats  # the largest stake on offer
    odds_kept: Floats
    price: Floats
    contract: Ints
    market: Ints
    group: Ints
    first_contract: Ints  # of each market, then their number
    payout: Floats
    settles_in: Ints
    snapshots: Ints
    first_snapshot: Ints  # of each period, then their number
    fee: float
    fee_step: float
    commission: float
    placed: Floats = np.empty((0, 2))  # stakes that a paper journal has recorded, which stand as they are


def open_book(panel: Panel, costs: CostModel) -> Book:
    quotes, costs = panel.quotes, charged(costs, panel.usual_fee)
    shown, price = np.column_stack([quotes.ask, 1 - quotes.bid]), quotes.price[:, np.newaxis]
    assumed = np.maximum(np.hstack([price, 1 - price]) + (costs.half_spread or 0), costs.price_floor or 0)
    assumed[(quotes.price <= 0) | (quotes.price >= 1)] = np.nan
    fill = np.where(np.isnan(shown), assumed, shown) * (1 + costs.slippage)
    fill[~((fill > 0) & (fill < 1 - _ROUNDING))] = np.nan
    sizes = np.column_stack([quotes.ask_size, quotes.bid_size])
    fill[sizes == 0] = np.nan
    rate = quote_rates(costs, quotes.time, quotes.fee_rate)
    least_kept = np.minimum(_LOWEST_ODDS * np.column_stack([fill[:, YES], 1 - fill[:, NO]]), 1)
    return Book(
        fill,
        rate[:, np.newaxis] * fill * (1 - fill),
        np.where(np.isnan(sizes), costs.depth or np.inf, sizes * fill),
        np.fmax(quotes.odds_kept[:, np.newaxis], least_kept),
        quotes.price,
        quotes.contract,
        panel.market,
        panel.contracts.group[quotes.contract],
        run_starts(panel.contracts.market),
        panel.payout,
        panel.settles_in,
        panel.snapshots,
        np.searchsorted(panel.snapshots, panel.periods),
        costs.fee,
        fee_step(costs),
        costs.commission,
    )
