"""Features that need only the quotes, and none later than the row's own."""

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.venues.markets.data import run_sums
from truetune.venues.markets.margin import Margin, without_margin

PRICE_FEATURES = ("price", "fair_price", "spread", "price_change")
NEARLY_WHOLE = 0.85  # prices that sum to less are taken to be missing a bin, and are not scaled up


def fair_prices(price: Floats, bid: Floats, snapshots: Ints, margin: Margin, places: Floats) -> Floats:
    """Each market's prices scaled to sum to its winners. Bins that nobody bids for give up the excess first."""
    # Where nobody bids for any bin, as at a bookmaker's, that would leave `margin` nothing to take out.
    unwanted = np.where(
        (bid == 0) & ((margin == "proportional") | (run_sums(bid, snapshots) != 0)), price, 0.0
    )
    excess = np.maximum(run_sums(price, snapshots) - places, 0)
    price = price - unwanted * np.minimum(excess / np.maximum(run_sums(unwanted, snapshots), 1e-300), 1)
    total, bins = run_sums(price, snapshots), run_sums(np.ones(len(price)), snapshots)
    is_whole = (bins > places) & (total >= NEARLY_WHOLE * places)
    return np.where(is_whole, without_margin(price, snapshots, margin, places), price)


def price_features(price: Floats, ask: Floats, bid: Floats, contract: Ints, fair: Floats) -> Floats:
    order, change = np.argsort(contract, kind="stable"), np.zeros(len(price))
    change[order[1:]] = np.where(np.diff(contract[order]) == 0, np.diff(price[order]), 0.0)
    spread = np.where((bid > 0) & (ask < 1), ask - bid, 0.0)
    return np.column_stack([price, fair, spread, change])
