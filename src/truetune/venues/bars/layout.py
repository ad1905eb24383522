"""The records that pass between Python and the simulator."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints

Record = Any  # one element of a structured array; inside a kernel its fields are attributes
Records = NDArray[np.void]


def _record(floats: str, ints: str = "") -> np.dtype[np.void]:
    return np.dtype([(name, "f8") for name in floats.split()] + [(name, "i8") for name in ints.split()])


BAR = np.dtype(
    [
        *((name, "f8") for name in ("open", "high", "low", "close")),
        # The share of a holding's value that is paid at the close.
        *((name, "f8") for name in ("long_carry", "short_carry")),
        ("period", "i4"),
        ("symbol", "i4"),
        ("calm", "i4"),  # how many bars in a row from this one are traded and members
        ("locked", "i1"),  # the side on which no order fills: 1 at the upper limit, -1 at the lower
        *((name, "?") for name in ("traded", "member")),
    ],
    align=True,
)
# `share` is the part of equity that a target of 1 stands for; `interest` is charged on borrowed cash.
PERIOD = _record("share interest", ints="first_bar")
# `drift` is the mean return of a bar in the window.
SYMBOL = _record("drift lot", ints="first_row window_row end_row")
# `cash_rate` is what idle cash earns in one period.
TERMS = _record("cash fee slippage max_leverage cash_rate", ints="max_positions")

# The parameters that the simulator takes for itself. 0 turns one off.
EXITS = ("stop_loss", "take_profit", "trailing_stop", "max_bars")
EXIT_RULES = _record(" ".join(EXITS))

POSITION = _record(
    "units mark "  # what is held, and its latest price
    "signal weight acted "  # the strategy's target, that as a share of equity, and the share last traded to
    "blocked "  # the side that was stopped out and awaits a fresh signal
    "order exit_price "  # units still to add at this open; where this bar closes the position
    "width "  # how far the trade's barriers lie from its entry, as a share; 0 for none
    "entry best flow costs bought_value sold_units sold_value "  # the running trade
    "last_units "  # what was held when the window ended
    "exposure",  # shares of equity held, summed over bars
    # `row` is this period's in the data, or -1 with no bar; `at` is the same bar's place on the tape.
    # `trapped` is an exit that a locked bar set off and could not fill.
    ints="symbol cursor row at entry_row entry_period exit_reason trapped refused",
)
ACCOUNT = _record(
    "cash trades wins worst_case twin_return exposure costs ruined "
    "ambiguous_bars rejected_orders reduced_orders interest",
    ints="open_positions infinite_row",
)
TRADE = _record("units entry_price exit_price costs pnl", ints="symbol entry_period exit_period bars reason")

SIGNAL, STOP_LOSS, TAKE_PROFIT, TRAILING_STOP, TIME_LIMIT, DELISTED, RUIN, END = range(1, 9)
EXIT_REASONS = (
    "",
    "signal",
    "stop_loss",
    "take_profit",
    "trailing_stop",
    "max_bars",
    "delisted",
    "ruin",
    "end",
)

BELOW_ONE_LOT, NO_CASH, NO_SLOT, LOCKED = range(1, 5)
REFUSALS = (
    "",
    "the equity on offer buys less than one lot (account.lot)",
    "no cash was free within account.max_leverage",
    "all account.max_positions slots were taken",
    "the bar was locked at its price limit",
)


DUST = 1e-9  # of the opening equity: less than this is ruin


class BarTape(NamedTuple):
    """The market and the account's terms over one window."""

    bars: Records  # by period and then symbol, so that memory is read straight through
    periods: Records
    symbols: Records
    terms: Records
    start: int
    stop: int
    closes: Floats  # those of `bars` again, side by side, for vector arithmetic
    carries: tuple[bool, bool]  # whether a long, and a short, ever costs anything to hold
    # By row: the barriers of a trade decided there. Such a trade ignores later signals until it has ended.
    widths: Floats = np.empty(0)


class Log(NamedTuple):
    """The detail of a single backtest. A search passes empty arrays, and nothing is written."""

    trades: Records
    turnover: Floats  # by period
    held: Floats  # by row: the signal that the position stood on, or 0
    refused: Ints  # by row: why an order was first turned down
    interest: Floats  # by period: what idle cash earned
