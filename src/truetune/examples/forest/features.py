"""A feature of your own is one function of the bars."""

import numpy as np

import truetune as tt


def gap(bars: tt.Bars) -> np.ndarray:
    """The move from the last close to this open, in average true ranges."""
    return np.asarray((bars.open - tt.lag(bars.close)) / bars.atr(14))
