"""The records that the simulator reads and writes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Record = Any
Records = NDArray[Any]


def _record(floats: str, wholes: str = "") -> np.dtype[Any]:
    return np.dtype([*((name, "f8") for name in floats.split()), *((name, "i8") for name in wholes.split())])


# `level` is the logarithm of the 30-day volatility at the money, and `usual` its mean so far.
DAY = _record("spot quoted iv level usual rate", "date period tradable member proxy")
EXITS = ("take_profit", "stop_loss", "exit_days", "max_bars")
TERMS = _record(
    "stake lot multiplier step fee slippage half_spread per_contract dividend skew wings reversion "
    + " ".join(EXITS),
    "week first stop last_period",
)
LEG = _record("side delta quantity strike")
# Prices are as quoted on the day of entry: the data's own times `basis`. Money is for one share until the
# trade is closed, and then for all its contracts.
TRADE = _record(
    "basis contracts premium at_risk costs value delta best_gain traded_in traded_out pnl",
    "order entry exit expiry reason proxy",
)
TALLY = _record("trades wins worst_case costs exposure summed_returns proxy_trades unfilled")

EXIT_REASONS = ("", "signal", *EXITS, "expiry", "delisted", "ruin", "end")
SIGNAL, TAKE_PROFIT, STOP_LOSS, EXIT_DAYS, MAX_BARS, EXPIRY, DELISTED, RUIN, END = range(1, 10)
