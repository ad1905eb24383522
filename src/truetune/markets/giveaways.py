"""Finding features that tell how a market will settle."""

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.seeds import stream
from truetune.markets.odds import brier
from truetune.markets.panel import Panel

# No honest forecast removes this share of a market's squared error. On coin flips it means 92% right.
TOO_GOOD = 0.7
_FEWEST_MARKETS = 30
_BUCKETS = 16
_MOST_LABELS = 20


def doubtful_rows(panel: Panel) -> Ints:
    """Settled rows whose price left the result in doubt."""
    fair = panel.fair_price
    return np.flatnonzero((panel.payout >= 0) & (fair > 0.03) & (fair < 0.97))


def error_removed(panel: Panel, chance: Floats, rows: Ints) -> float:
    """The share of the market's squared error that `chance` removes on `rows`; 0 with too few to tell."""
    rows = rows[~np.isnan(chance[rows])]
    if len(np.unique(panel.market[rows])) < _FEWEST_MARKETS:
        return 0.0
    payout = panel.payout[rows]
    # A base rate that the prices miss is a mispricing, and no feature's doing.
    usual = min(brier(panel.fair_price[rows], payout), float(payout.var()))
    return 1 - brier(chance[rows], payout) / usual if usual > 0 else 0.0


def telling_features(panel: Panel, names: tuple[str, ...]) -> dict[str, float]:
    """Those that give the result away alone, or with the bin's label as a winner's number does."""
    rows, found = doubtful_rows(panel), {}
    if not len(rows):
        return {}
    labels = np.unique(panel.contracts.label.astype(str), return_inverse=True)[1][panel.quotes.contract[rows]]
    for name in names:
        values = panel.quotes.features[rows, panel.feature_names.index(name)]
        edges = np.unique(np.quantile(np.nan_to_num(values), np.linspace(0, 1, _BUCKETS + 1)))
        # NaN sorts last.
        bucket = np.searchsorted(edges, values) + np.searchsorted(edges, values, side="right")
        tables = [bucket] if labels.max() >= _MOST_LABELS else [bucket, bucket * _MOST_LABELS + labels]
        removed = max(error_removed(panel, _looked_up(panel, rows, cell), rows) for cell in tables)
        if removed >= TOO_GOOD:
            found[name] = removed
    return found


def _looked_up(panel: Panel, rows: Ints, cell: Ints) -> Floats:
    """For each row, the mean payout of other markets' rows in its cell, drawn slightly towards its price."""
    own = np.unique(cell * (panel.market.max() + 1) + panel.market[rows], return_inverse=True)[1]
    payout, chance = panel.payout[rows], np.full(len(panel.payout), np.nan)
    paid = np.bincount(cell, payout)[cell] - np.bincount(own, payout)[own]
    count = np.bincount(cell)[cell] - np.bincount(own)[own]
    chance[rows] = (paid + panel.fair_price[rows]) / (count + 1)
    return chance


def scrambled(panel: Panel, name: str) -> Panel:
    features, column = panel.quotes.features.copy(), panel.feature_names.index(name)
    features[:, column] = stream(0, "scramble").permutation(features[:, column])
    return panel.with_features(features)
