"""The records that the simulator reads and writes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Record = Any
Records = NDArray[Any]


def _record(floats: str, wholes: str = "") -> np.dtype[Any]:
    return np.dtype([*((name, "f8") for name in floats.split()), *((name, "i8") for name in wholes.split())])


# `level` is the logarithm of the 30-day volatility at the money, and `usual` its mean so far.
DAY = _record(
    "spot quoted iv level usual rate", "date period tradable member proxy first_listing stop_listing"
)
# One day's quotes for one expiry: its puts by rising strike, and then its calls.
LISTING = _record("forward", "date expiry first_put first_call stop")
# Legs are chosen by `delta`, the vendor's. `slope` is our own, and `spread` the volatility times the root of time.
QUOTE = _record("strike mid half delta spread slope", "root")
EXITS = ("take_profit", "stop_loss", "exit_days", "max_bars")
TERMS = _record(
    " ".join(EXITS) + " stake lot multiplier step fee slippage half_spread spread_paid per_contract dividend "
    "skew wings reversion carried_by_the_index",
    "has_chain week first stop last_period",
)
# What is asked for, and then what a source of prices last said. Stock pays as a call with a strike of 0.
# `distance` is the strike's from the spot, in standard deviations.
LEG = _record("side delta quantity distance strike mid half slope daily_volatility", "is_stock root")
# Prices are as quoted on the day of entry: the data's own times `basis`. Money is for one share until the
# trade is closed, and then for all its contracts.
TRADE = _record(
    "basis spot contracts premium net_premium at_risk costs value delta best_gain traded_in traded_out pnl",
    "order date entry exit expiry reason proxy is_quoted",
)
TALLIED = (
    *("trades", "wins", "worst_case", "costs", "exposure", "summed_returns", "proxy_trades"),
    *("unfilled", "marks", "estimates", "waits", "holes"),
)
TALLY = _record(" ".join(TALLIED))

EXIT_REASONS = ("", "signal", *EXITS, "expiry", "delisted", "ruin", "end")
SIGNAL, TAKE_PROFIT, STOP_LOSS, EXIT_DAYS, MAX_BARS, EXPIRY, DELISTED, RUIN, END = range(1, 10)
