"""The account's terms, and running the simulator on them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, SerializerFunctionWrapHandler, model_serializer

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import YEAR, Window
from truetune.core.costs import AnnualRate, CostModel
from truetune.core.errors import StrategyError
from truetune.core.jit import scratch
from truetune.core.metrics import rate_per_period
from truetune.core.settings import Settings
from truetune.core.space import Params
from truetune.venues.bars import layout
from truetune.venues.bars.data import BarData
from truetune.venues.bars.flat_bars import limit_locks
from truetune.venues.bars.history import History
from truetune.venues.bars.kernel import simulate
from truetune.venues.bars.layout import BarTape, Log, Records

FUNDING_COLUMN = "funding_paid"
_FIGURES = tuple(name for name, (kind, *_) in (layout.ACCOUNT.fields or {}).items() if kind == "f8")[1:]
_NO_LOG = Log(np.empty(0, layout.TRADE), np.empty(0), np.empty(0), np.empty(0, np.int64), np.empty(0))


class CashAccount(Settings):
    """What the `[account]` tables of bars and options share."""

    cash: float = Field(100_000.0, gt=0)
    cash_rate: AnnualRate | None = None  # a year, on idle cash; by default the study's `risk_free`

    @model_serializer(mode="wrap")
    def _without_a_blank_rate(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A study with no rate keeps the identity by which its runs resume and its looks are counted."""
        return {
            key: value for key, value in serialise(self).items() if key != "cash_rate" or value is not None
        }

    def earning(self, risk_free: float) -> Self:
        return (
            self.model_copy(update={"cash_rate": risk_free}) if risk_free and self.cash_rate is None else self
        )


class Account(CashAccount):
    """The `[account]` table."""

    # Units that an order is a multiple of, for all symbols or by symbol; 0 allows any fraction.
    lot: NonNegativeFloat | dict[str, NonNegativeFloat] = 0.0
    max_leverage: float = Field(1.0, gt=0)  # gross positions over equity, checked as orders fill
    max_positions: int | None = Field(None, ge=1)


class BarOrders(NamedTuple):
    """What a signal on bars asks of the simulator."""

    targets: NDArray[Any]  # the share of equity wanted at the close of each row of the data; NaN is flat
    exits: Params  # those of `layout.EXITS` that are on, among any other parameters
    widths: Floats | None = None  # by row, how far barriers stand from an entry
    figures: Mapping[str, float] | None = None  # the signal's own, to be stored beside the account's
    key: Hashable = None  # orders that share one are simulated once

    @property
    def positions(self) -> Floats:
        targets = np.asarray(self.targets, np.float64)
        return np.where(np.isnan(targets), 0.0, targets)


@dataclass(frozen=True)
class Simulated:
    equity: Floats
    accounts: Records
    book: Records
    log: Log
    figure_names: tuple[str, ...]
    tape: BarTape

    @property
    def figures(self) -> dict[str, Floats]:
        return {name: self.accounts[name] for name in self.figure_names}


@dataclass(frozen=True)
class Broker:
    """Fills targets under one account and one cost model.

    With `equal_slots`, a target of 1 is one equal slot of the equity instead of all of it: that is how a
    rule written for one symbol trades many.
    """

    account: Account
    costs: CostModel
    equal_slots: bool

    @cached_property
    def _key(self) -> str:
        return repr(self)

    @cached_property
    def figure_names(self) -> tuple[str, ...]:
        return tuple(name for name in _FIGURES if name != "interest" or self.account.cash_rate)

    def run(
        self,
        data: BarData,
        window: Window,
        targets: Floats,
        exits: Records,
        detail: bool = False,
        widths: Floats | None = None,
    ) -> Simulated:
        tape = data.cache.get((self._key, window), self._tape, data, window)
        if widths is not None:
            tape = tape._replace(widths=widths)
        rows, log = int(data.offsets[-1]), _NO_LOG
        if detail:
            log = Log(
                np.empty(rows + 1, layout.TRADE),
                np.zeros(window.stop),
                np.zeros(rows),
                np.zeros(rows, np.int64),
                np.zeros(window.stop),
            )
        shape = len(targets), len(window) + 1
        equity = np.empty(shape) if detail else scratch("equity", *shape)
        accounts, book = np.zeros(len(targets), layout.ACCOUNT), np.zeros(len(tape.symbols), layout.POSITION)
        simulate(tape, targets, exits, equity, accounts, book, log, len(book) if len(book) > 1 else None)
        return Simulated(equity, accounts, book, log, self.figure_names, tape)

    def _tape(self, data: BarData, window: Window) -> BarTape:
        account, count = self.account, len(data.histories)
        slots = min(account.max_positions or count, count)
        # One symbol's bars are found by their rows, so it needs them all.
        span = window if count > 1 else Window(0, len(data.times))
        bars, first_bars = data.cache.get(("bars", self.costs, span), self._bars, data, span)
        symbols = np.zeros(count, layout.SYMBOL)
        symbols["first_row"], symbols["end_row"] = data.offsets[:-1], data.offsets[1:]
        listed = np.zeros(len(data.times))
        for symbol, history, own in zip(symbols, data.histories, data.periods, strict=True):
            first, stop = np.searchsorted(own, (window.start, window.stop))
            symbol["window_row"] = symbol["first_row"] + first
            symbol["drift"] = bar_returns(history)[first:stop].sum() / max(stop - first, 1)
            symbol["lot"] = (
                account.lot.get(history.symbol, 0.0) if isinstance(account.lot, dict) else account.lot
            )
            if len(own):  # between its bars a symbol stays as it was
                listed[own[0] : own[-1] + 1] += np.repeat(history.member, np.diff(own, append=own[-1] + 1))
        periods = np.empty(len(data.times), layout.PERIOD)
        periods["share"] = 1 / np.clip(listed, 1, slots) if self.equal_slots else 1.0
        periods["first_bar"] = first_bars
        cash_rate = account.cash_rate or 0.0  # borrowing under it would make leverage an edge
        periods["interest"] = _accrued(max(self.costs.borrow_rate, cash_rate), data.times, data.bar_length)
        earned = rate_per_period(cash_rate, data.periods_per_year)
        terms = (account.cash, self.costs.fee, self.costs.slippage, account.max_leverage, earned, slots)
        closes = np.array(data.histories[0].close if count == 1 else ())
        funded = FUNDING_COLUMN in data.histories[0].extras
        carries = funded, bool(funded or self.costs.borrow_rate)
        return BarTape(
            bars,
            periods,
            symbols,
            np.array([terms], layout.TERMS),
            window.start,
            window.stop,
            closes,
            carries,
        )

    def _bars(self, data: BarData, span: Window) -> tuple[Records, Ints]:
        """The span's bars by period and then symbol, and where each period's begin."""
        parts = [slice(*np.searchsorted(own, (span.start, span.stop))) for own in data.periods]
        counts = np.zeros(len(data.times), np.int64)
        for own, part in zip(data.periods, parts, strict=True):
            counts[own[part]] += 1
        bars, first_bars = np.empty(counts.sum(), layout.BAR), np.cumsum(counts) - counts
        free, whole = first_bars.copy(), f"V{layout.BAR.itemsize}"  # as plain bytes, records move far faster
        for symbol, (history, own, part) in enumerate(zip(data.histories, data.periods, parts, strict=True)):
            rows = np.empty(len(own[part]), layout.BAR)
            for name in ("open", "high", "low", "close", "traded", "member"):
                rows[name] = getattr(history, name)[part]
            funding = history.extras[FUNDING_COLUMN][part] if FUNDING_COLUMN in history.extras else 0.0
            rows["long_carry"] = funding
            rows["short_carry"] = (
                _accrued(self.costs.borrow_rate, history.time, data.bar_length)[part] - funding
            )
            rows["locked"] = limit_locks(history)[part]
            rows["period"], rows["symbol"] = own[part], symbol
            at = np.arange(len(rows))
            rough = np.where(rows["traded"] & rows["member"], len(rows), at)
            rows["calm"] = np.minimum.accumulate(rough[::-1])[::-1] - at
            bars.view(whole)[free[own[part]]] = rows.view(whole)
            free[own[part]] += 1
        return bars, first_bars


def _accrued(rate: float, times: Times, bar_length: int) -> Floats:
    """An annual rate over the calendar time since the last close, weekends included."""
    accrued: Floats = np.diff(times, prepend=times[:1] - bar_length) * (rate / YEAR)
    return accrued


def bar_returns(history: History) -> Floats:
    """Close-to-close returns; the first bar's is from its open."""
    before: Floats = np.concatenate([history.open[:1], history.close[:-1]])
    return history.close / before - 1


def exit_rules(batch: Sequence[Params]) -> Records:
    exits = np.zeros(len(batch), layout.EXIT_RULES)
    for name in layout.EXITS:
        if name in batch[0]:
            exits[name] = [params[name] or 0 for params in batch]
    return exits


def check_exit(name: str, value: object) -> None:
    if value is None or value is False:
        return
    if isinstance(value, bool) or not isinstance(value, int | float) or value < 0:
        raise StrategyError(f"space.{name} must be a number from 0 up (0 turns it off), not {value!r}")
    if name == "max_bars" and value != int(value):
        raise StrategyError(f"space.max_bars counts whole bars; {value!r} does not")
    if name in ("stop_loss", "trailing_stop") and value >= 1:
        raise StrategyError(f"space.{name} is a share of the price; for {value:g}% write {value / 100:g}")
