"""The records that pass between Python and the simulator."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats, Ints

Record = Any  # one element of a structured array; inside a kernel its fields are attributes
Records = NDArray[np.void]
Flags = NDArray[np.uint8]


def _record(floats: str, ints: str = "") -> np.dtype[np.void]:
    return np.dtype([(name, "f8") for name in floats.split()] + [(name, "i8") for name in ints.split()])


BAR = np.dtype(
    [
        ("period", "i4"),  # counted from the window's first
        ("next_rough", "i4"),  # the first row from here that needs attention whatever the prices and signals
        ("locked", "i1"),  # the side on which no order fills: 1 at the upper limit, -1 at the lower
        *((name, "?") for name in ("traded", "member", "rebalances", "opens_session", "ends_session")),
        *((name, "f8") for name in ("high", "low")),  # last, so that one line of the cache holds all the rest
    ],
    align=True,
)
PERIOD = _record(
    "share "  # the part of equity that a target of 1 stands for
    "interest cash_rate "  # what borrowed cash pays, and what idle cash earns
    "reach"  # no holding can lose more than this share of its value before the close
)
TERMS = _record(
    "cash max_leverage band",  # how far a weight may drift from its target; 0 for no limit
    ints="max_positions at_close earns has_futures "
    "keeps_weights "  # holdings that have outgrown their weights make room for a new one
    "last_is_unknown",  # the last bar is still to come, so orders that wait for a price stay unfilled
)

# The parameters that the simulator takes for itself. 0 turns one off.
EXITS = ("stop_loss", "take_profit", "trailing_stop", "max_bars")
EXIT_RULES = _record(" ".join(EXITS))

POSITION = _record(
    # Fixed for a window. `drift` is the mean return of a bar, and `lot` is in units, not contracts.
    "drift lot fee slippage per_unit min_fee "
    "units mark "  # what is held, and its latest price
    "shift floor "  # a unit's value is its price plus `shift`, and at least `floor`; 0 but for futures
    "signal weight acted "  # the strategy's target, that as a share of equity, and the share last traded to
    "blocked "  # the side that was stopped out and awaits a fresh signal
    "entering "  # the signed size of an order to enter that has not filled yet
    "order price slip "  # units still to add, the price that they are quoted at, and their slippage
    "exit_price "  # where this bar closes the position
    "width stop_loss take_profit trailing_stop max_bars stop_price target_price "  # the running trade's exits
    "entry entry_shift best flow costs bought_value sold_units sold_value "
    "exposure",  # shares of equity held, summed over bars
    ints="symbol first_row window_row stop_row end_row is_future "
    "has_gaps first_period "  # without gaps, its bars are in the periods that follow that of its first
    "cursor "  # the first row that it has not lived through
    "row "  # this period's, or -1 with no bar
    "wake_row change_row "  # where it next needs attention, and where its signal next changes
    "order_row resting until "  # of the order to enter: where it was sent, how it waits, and when its trade ends
    "entry_row entry_period exit_reason refused "
    "trapped "  # an exit that a locked bar set off and could not fill
    "woken",  # the last period in which it was awake
)
ACCOUNT = _record(
    "cash trades wins worst_case twin_return exposure costs ruined "
    "ambiguous_bars rejected_orders reduced_orders interest holding_period "
    "gross",  # the positions' value at the last close
    ints="open_positions shorts awake fills drifted infinite_row",
)
FIGURES = (
    *("trades", "wins", "worst_case", "twin_return", "exposure", "costs", "ruined"),
    *("ambiguous_bars", "rejected_orders", "reduced_orders", "holding_period"),
)
TRADE = _record("units entry_price exit_price costs pnl", ints="symbol entry_period exit_period bars reason")
FILL = _record("units price value fee position", ints="symbol period row order_row reason")

# Why a fill was made. Those up to END close trades.
SIGNAL, STOP_LOSS, TAKE_PROFIT, TRAILING_STOP, TIME_LIMIT, SESSION, DELISTED, RUIN, END = range(1, 10)
LIMIT_ENTRY, STOP_ENTRY, REBALANCE = range(10, 13)
REASONS = (
    *("", "signal", "stop_loss", "take_profit", "trailing_stop", "max_bars", "session", "delisted", "ruin"),
    *("end", "limit", "stop", "rebalance"),
)

BELOW_ONE_LOT, NO_CASH, NO_SLOT, LOCKED = range(1, 5)
REFUSALS = (
    "",
    "the equity on offer buys less than one lot (account.lot)",
    "no cash was free within account.max_leverage",
    "all account.max_positions slots were taken",
    "the bar was locked at its price limit",
)

# The bits of an order's flags.
LONG, SHORT, LEAVE_LONG, LEAVE_SHORT, ADD, AMEND, UNTIL_CLOSE, UNTIL_OPEN = (1 << bit for bit in range(8))
# An order's numbers. NaN is none.
ORDER_TERMS = ("size", "limit", "stop", *EXITS, "stop_price", "target_price")
ORDER_PRICES = ("limit", "stop", "stop_price", "target_price")

# The rows of `Book.lanes`, which have a column a symbol so that a period is marked in vector registers.
UNITS, EXPOSURE, CARRIED, AIM, FUTURE = range(5)

DUST = 1e-9  # of the opening equity: less than this is ruin


class BarTape(NamedTuple):
    """The market and the account's terms over one window. Tables have a row a period and a column a symbol."""

    bars: Records  # by row of the data; only those in the window are filled in
    periods: Records
    terms: Records
    opens: Floats  # where a symbol has no bar, its last close
    closes: Floats
    first_closes: Floats  # the same numbers end to end, which for one symbol are its own
    values: Floats  # of a unit at the close, and 0 with no bar; most often the closes themselves
    carry_rates: Floats  # tables of the share of its value that a short pays; with funding, then a long
    points: Floats  # by row, a future's `shift` and `floor`; empty with no futures


class Signals(NamedTuple):
    """One trial's wishes, by row. Each is decided at that row's close. Those that do not apply are empty."""

    targets: Floats
    flags: Flags  # targets of 1, 0 or -1, or the flags of orders; beside `targets`, where those change
    widths: Floats  # the barriers of a trade decided there, which ignores later signals until it has ended


class OrderTerms(NamedTuple):
    """What only the full simulator needs. Those named in `ORDER_TERMS` have one value, or one a row."""

    numbers: tuple[Floats, ...]
    as_orders: bool  # the signals are orders, not targets
    scales: Floats  # by row, a factor and then a shift from the prices that a strategy sees to the true ones
    # For a step that sees its position, and writes the signals as it goes:
    columns: Floats
    states: Floats
    arguments: Floats
    pinned: Bools  # by row, the signals that it may not replace


class Book(NamedTuple):
    """The working state of one trial."""

    positions: Records
    lanes: Floats
    due: NDArray[np.uint64]  # by period, a bit for each symbol that needs attention then
    awake: Ints  # the symbols that have it now; `ACCOUNT.awake` counts them
    trades: Records  # these two logs are empty in a search, and keep only what fits
    fills: Records


class Log(NamedTuple):
    """More detail of a single backtest. A search passes empty arrays, and nothing is written."""

    held: Floats  # by row: the signal that the position stood on, or 0
    refused: Ints  # by row: why an order was first turned down
    interest: Floats  # by period: what idle cash earned
