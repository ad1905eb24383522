"""Features that need only the quotes, and none later than the row's own."""

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.venues.markets.data import run_sums

PRICE_FEATURES = ("price", "fair_price", "spread", "price_change")
_NEARLY_WHOLE = 0.85  # prices that sum to less are taken to be missing a bin, and are not scaled up


def fair_prices(price: Floats, bid: Floats, snapshots: Ints) -> Floats:
    """Each market's prices scaled to sum to 1. Bins that nobody bids for give up the excess first."""
    unwanted = np.where(bid == 0, price, 0.0)
    excess = np.maximum(run_sums(price, snapshots) - 1, 0)
    price = price - unwanted * np.minimum(excess / np.maximum(run_sums(unwanted, snapshots), 1e-300), 1)
    total, bins = run_sums(price, snapshots), run_sums(np.ones(len(price)), snapshots)
    fair: Floats = price / np.where((bins > 1) & (total >= _NEARLY_WHOLE), total, 1.0)
    return fair


def price_features(price: Floats, ask: Floats, bid: Floats, contract: Ints, snapshots: Ints) -> Floats:
    order, change = np.argsort(contract, kind="stable"), np.zeros(len(price))
    change[order[1:]] = np.where(np.diff(contract[order]) == 0, np.diff(price[order]), 0.0)
    spread = np.where((bid > 0) & (ask < 1), ask - bid, 0.0)
    return np.column_stack([price, fair_prices(price, bid, snapshots), spread, change])
