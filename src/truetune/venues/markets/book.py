"""What each side of each quote costs, worked out once for all trials."""

from typing import NamedTuple

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.costs import CostModel
from truetune.venues.markets.data import Panel, run_starts
from truetune.venues.markets.fees import charged, fee_step, maker_fees, quote_rates

YES, NO = 0, 1
TOLERANCE = 1e-9  # edges and prices this close are equal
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
    places: Floats  # by contract, as is `at_stake`
    at_stake: Floats
    payout: Floats
    settles_in: Ints
    snapshots: Ints
    first_snapshot: Ints  # of each period, then their number
    fee: float
    fee_step: float
    commission: float
    in_odds: bool
    placed: Floats = np.empty((0, 2))  # stakes that a paper journal has recorded, which stand as they are


def _both_sides(price: Floats) -> Floats:
    return np.column_stack([price, 1 - price])


def offers(panel: Panel, costs: CostModel) -> Floats:
    """What each side is offered at: as shown, or else half a spread above its price. `costs` are `charged`."""
    quotes = panel.quotes
    shown = np.column_stack([quotes.ask, 1 - quotes.bid])
    return np.where(np.isnan(shown), _both_sides(quotes.price) + (costs.half_spread or 0), shown)


def open_book(panel: Panel, costs: CostModel, bid_below: float | None = None) -> Book:
    """For orders that take the offers; or, with `bid_below`, for bids that rest that far under the prices."""
    quotes, costs = panel.quotes, charged(costs, panel.usual_fee)
    is_assumed = np.isnan(np.column_stack([quotes.ask, quotes.bid]))
    floor = np.where(is_assumed, costs.price_floor or 0, 0.0)
    rate = quote_rates(costs, quotes.time, quotes.fee_rate)
    if bid_below is None:
        fill, fee = np.maximum(offers(panel, costs), floor) * (1 + costs.slippage), costs.fee
        sizes = np.column_stack([quotes.ask_size, quotes.bid_size])
        fill[sizes == 0] = np.nan
        most = np.where(np.isnan(sizes), costs.depth or np.inf, sizes * fill)
    else:
        fill = _both_sides(quotes.price) - bid_below
        fee, rate = maker_fees(costs, rate)
        fill[fill < np.maximum(floor, TOLERANCE) - _ROUNDING] = np.nan
        most = np.full_like(fill, np.inf)
    is_decided = ((quotes.price <= 0) | (quotes.price >= 1))[:, np.newaxis]
    fill[(is_assumed & is_decided) | ~((fill > 0) & (fill < 1 - _ROUNDING))] = np.nan
    least_kept = np.minimum(_LOWEST_ODDS * np.column_stack([fill[:, YES], 1 - fill[:, NO]]), 1)
    return Book(
        fill,
        rate[:, np.newaxis] * fill * (1 - fill),
        most,
        np.fmax(quotes.odds_kept[:, np.newaxis], least_kept),
        quotes.price,
        quotes.contract,
        panel.market,
        panel.contracts.group[quotes.contract],
        run_starts(panel.contracts.market),
        panel.contracts.places,
        panel.contracts.at_stake,
        panel.payout,
        panel.settles_in,
        panel.snapshots,
        np.searchsorted(panel.snapshots, panel.periods),
        fee,
        fee_step(costs),
        costs.commission,
        panel.in_odds,
    )
