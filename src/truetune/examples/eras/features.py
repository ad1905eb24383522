"""A feature is one function from a symbol's bars to a number for each bar."""

import numpy as np

import truetune as tt


def volume_ratio(bars: tt.Bars, period: int = 5) -> np.ndarray:
    """Is trading drying up, or picking up?"""
    return np.log(bars.sma(period, of="volume") / bars.sma(63, of="volume"))
