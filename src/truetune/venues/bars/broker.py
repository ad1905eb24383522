"""Running the simulator on an account's terms."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats
from truetune.core.clock import Window
from truetune.core.costs import CostModel
from truetune.core.jit import kernel, scratch
from truetune.core.ledger import Ledgers
from truetune.core.space import Params
from truetune.venues.bars import layout
from truetune.venues.bars.data import BarData
from truetune.venues.bars.kernel import simulate
from truetune.venues.bars.layout import BarTape, Book, Log, OrderTerms, Records
from truetune.venues.bars.orders import OrderRows
from truetune.venues.bars.settings import Account
from truetune.venues.bars.tape import Policy, lay_out

_ANSWER = 1 + len(layout.ORDER_TERMS)
STEP = types.UniTuple(types.float64, _ANSWER)(
    *(types.float64[:, ::1], types.float64[::1], types.float64[::1]),
    *(types.int64, types.float64, types.float64, types.int64),
)
_NOTHING, _NO_TABLE, NONE_PINNED = np.empty(0), np.empty((0, 0)), np.empty(0, bool)
_NO_LOG = Log(_NOTHING, np.empty(0, np.int64), _NOTHING)
_NO_TRADES, _NO_FILLS = np.empty(0, layout.TRADE), np.empty(0, layout.FILL)
_FIRST_LOG = 100_000  # fills; a backtest with more runs again, with room for them


class LiveStep(NamedTuple):
    """A compiled step that sees its position, and so is called by the simulator."""

    call: Any
    as_orders: bool
    columns: Floats  # what it sees of each row
    state: Floats  # its first values
    arguments: Floats


class BarOrders(NamedTuple):
    """What a signal on bars asks of the simulator: targets, or else one of the last three."""

    targets: NDArray[Any]  # the share of equity wanted at the close of each row of the data; NaN is flat
    exits: Params  # those of `layout.EXITS` that are on, among any other parameters
    widths: Floats | None = None  # by row, how far barriers stand from an entry
    figures: Mapping[str, float] | None = None  # the signal's own, to be stored beside the account's
    key: Hashable = None  # orders that share one are simulated once
    rows: OrderRows | None = None
    step: LiveStep | None = None
    sleeves: tuple["BarOrders", ...] = ()  # a blend's members, each of which trades its part of the account

    @classmethod
    def without_targets(cls, exits: Params, **instead: Any) -> "BarOrders":
        return cls(_NOTHING, exits, **instead)

    @property
    def positions(self) -> Floats:
        targets = np.asarray(self.targets, np.float64)
        return np.where(np.isnan(targets), 0.0, targets)


@dataclass(frozen=True)
class Simulated:
    equity: Floats
    accounts: Records
    book: Book
    log: Log
    figure_names: tuple[str, ...]
    tape: BarTape

    @property
    def figures(self) -> dict[str, Floats]:
        return {name: self.accounts[name] for name in self.figure_names}

    @property
    def cash_rates(self) -> Floats | None:
        return self.tape.periods["cash_rate"] if "interest" in self.figure_names else None

    @property
    def ledgers(self) -> Ledgers:
        """Their equity is this thread's scratch table, unless the run was in detail."""
        return Ledgers(self.equity, self.figures, cash_rates=self.cash_rates)

    @property
    def trades(self) -> Records:
        return self.book.trades[: int(self.accounts["trades"][0])]

    @property
    def fills(self) -> Records:
        return self.book.fills[: self.accounts["fills"][0]]


@dataclass(frozen=True)
class Broker:
    """Fills targets and orders under one account and one cost model.

    With `equal_slots`, a target of 1 is one equal slot of the equity instead of all of it: that is how a
    rule written for one symbol trades many. With `sleeves`, the data has every symbol that many times.
    """

    account: Account
    costs: CostModel
    equal_slots: bool
    sleeves: int = 1
    last_is_unknown: bool = False  # on paper, the last bar is still to come

    @cached_property
    def _key(self) -> str:
        return repr(self)

    @cached_property
    def figure_names(self) -> tuple[str, ...]:
        return (*layout.FIGURES, "interest") if self.account.cash_rate else layout.FIGURES

    def _tape(self, data: BarData, window: Window, with_shorts: bool) -> tuple[BarTape, Records]:
        policy = Policy(self.account, self.costs, self.equal_slots, self.sleeves)
        tape, symbols = lay_out(data, window, policy, with_shorts)
        tape.terms["last_is_unknown"] = self.last_is_unknown
        return tape, symbols

    def run(
        self,
        data: BarData,
        window: Window,
        signals: NDArray[Any],
        exits: Records,
        detail: bool = False,
        widths: Floats | None = None,
        numbers: tuple[Floats, ...] | None = None,
        step: LiveStep | None = None,
        pinned: Bools = NONE_PINNED,
    ) -> Simulated:
        """`signals` has a row a trial: targets, or with `numbers` the flags of orders. A step writes both."""
        are_bytes, count = signals.itemsize == 1, len(signals)
        with_shorts = numbers is not None or signals.dtype != bool
        tape, symbols = data.cache.peek((self._key, window, True)) or data.cache.get(
            (self._key, window, with_shorts), self._tape, data, window, with_shorts
        )
        targets = np.empty((count, 0)) if are_bytes else signals
        flags = signals.view(np.uint8) if are_bytes else scratch("changes", count, signals.shape[1], np.uint8)
        shape, room = (count, len(window) + 1), _FIRST_LOG if detail else 0
        equity = np.empty(shape) if detail else scratch("equity", *shape)
        while True:
            accounts, book = np.zeros(count, layout.ACCOUNT), _book(tape, len(symbols), room)
            rows = len(tape.bars)
            log = Log(np.zeros(rows), np.zeros(rows, np.int64), np.zeros(len(window))) if detail else _NO_LOG
            given = tape, symbols, targets, flags, _NOTHING if widths is None else widths, exits
            if numbers is None and step is None and self.account.fill == "open":
                simulate(*given, equity, accounts, book, log, None, None)  # type: ignore[arg-type]
            else:
                terms = _order_terms(data, numbers, step, pinned)
                _simulate_in_full(*given, equity, accounts, book, log, terms, step.call if step else _no_step)
            if not detail or (made := accounts["fills"][0]) <= room:
                return Simulated(equity, accounts, book, log, self.figure_names, tape)
            room = made


def _book(tape: BarTape, count: int, room: int) -> Book:
    periods, width = tape.closes.shape
    return Book(
        np.empty(count, layout.POSITION),
        np.empty((layout.FUTURE + 1, width)),
        np.zeros((periods, -(-count // 64)), np.uint64),
        np.empty(count, np.int64),
        np.empty(room, layout.TRADE) if room else _NO_TRADES,
        np.empty(room, layout.FILL) if room else _NO_FILLS,
    )


def _order_terms(
    data: BarData, numbers: tuple[Floats, ...] | None, step: LiveStep | None, pinned: Bools
) -> OrderTerms:
    scales = _NO_TABLE if data.noisy is None else data.cache.get("scales", _scales, data)
    of_step = _NO_TABLE, _NO_TABLE, _NOTHING
    if step:
        of_step = step.columns, np.tile(step.state, (len(data.histories), 1)), step.arguments
    return OrderTerms(
        numbers or (_NOTHING,) * len(layout.ORDER_TERMS), numbers is not None, scales, *of_step, pinned
    )


def _scales(data: BarData) -> Floats:
    """An order's prices keep their distance from the close, where a strategy is shown other prices than it meets."""
    parts = []
    for true, seen in zip(data.histories, data.noisy or (), strict=True):
        factor = np.ones(len(true.close))
        if true.points is None:
            np.divide(true.close, seen.close, out=factor, where=seen.close > 0)
        parts.append(np.column_stack([factor, true.close - factor * seen.close]))
    return np.concatenate(parts)


@kernel
def _no_step(
    columns: Floats, state: Floats, arguments: Floats, row: int, size: float, entry: float, bars: int
) -> tuple[float, ...]:
    return 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0


_in_full: list[Callable[..., None]] = []


def _simulate_in_full(*arguments: Any) -> None:
    """With the step passed by its address, one compiled simulator serves every step."""
    if not _in_full:
        dispatcher: Any = simulate
        _in_full.append(dispatcher.compile((*map(numba.typeof, arguments[:-1]), types.FunctionType(STEP))))
    _in_full[0](*arguments)


def exit_rules(batch: Sequence[Params]) -> Records:
    exits = np.zeros(len(batch), layout.EXIT_RULES)
    for name in layout.EXITS:
        if name in batch[0]:
            exits[name] = [params[name] or 0 for params in batch]
    return exits
