"""How far modelled prices are from real quotes, which a modelled study's edge must exceed."""

import numpy as np

from truetune.core.arrays import Floats, Times
from truetune.core.clock import DAY
from truetune.venues.options import layout
from truetune.venues.options.layout import Records

DAYS, DELTAS = (9, 14, 28, 56, 85), (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7)
# In percent of the modelled price, with a row for each of DAYS and a column for each of DELTAS. It is the miss at
# the bid or the ask on SPX's chains of 2010-2012, as `python -m benchmarks option_prices` prints it.
_MISSES = np.array(
    [
        (326, 67, 26, 11, 7, 5, 4),  # a put sold
        (132, 36, 14, 6, 4, 3, 2),
        (32, 12, 5, 2, 2, 2, 1),
        (34, 24, 16, 9, 7, 4, 2),
        (59, 44, 30, 18, 13, 7, 3),
        (578, 145, 60, 25, 13, 4, 3),  # a put bought
        (368, 111, 46, 20, 11, 5, 3),
        (135, 51, 23, 11, 8, 5, 2),
        (146, 72, 38, 21, 15, 8, 3),
        (167, 91, 52, 30, 21, 10, 4),
        (180, 15, 18, 13, 9, 5, 2),  # a call sold
        (101, 19, 15, 10, 7, 3, 1),
        (33, 21, 12, 5, 3, 1, 1),
        (52, 20, 13, 11, 8, 5, 3),
        (54, 20, 19, 20, 16, 9, 5),
        (328, 50, 15, 7, 5, 5, 4),  # a call bought
        (303, 62, 25, 10, 7, 5, 3),
        (220, 48, 28, 16, 11, 5, 2),
        (210, 59, 41, 27, 19, 9, 3),
        (161, 65, 50, 37, 27, 13, 4),
    ]
).reshape(2, 2, len(DAYS), len(DELTAS))
_MARGIN = 1.25  # with which it covers the miss of every built-in strategy on those chains


def of_trades(trades: Records, legs: Records, times: Times) -> Floats:
    """For one share of each trade. An early exit trades every leg the other way, and a settlement has no error."""
    from scipy.ndimage import map_coordinates

    days_left = (
        trades["expiry"][:, np.newaxis] - times[np.column_stack([trades["entry"], trades["exit"]])] // DAY
    )
    bought = legs["quantity"] * np.array([[1], [-1]])
    bought[trades["reason"] == layout.EXPIRY, 1] = 0
    bought[legs["is_stock"] != 0] = 0
    by_days = np.interp(days_left[..., np.newaxis], DAYS, range(len(DAYS)))
    by_delta = np.interp(np.abs(legs["slope"]), DELTAS, range(len(DELTAS)))
    cells = np.broadcast_arrays(legs["side"] > 0, bought > 0, by_days, by_delta)
    miss = map_coordinates(_MISSES, cells, np.float64, order=1, mode="nearest")
    return np.asarray((_MARGIN * miss / 100 * np.abs(bought) * legs["mid"]).sum(axis=(1, 2)))
