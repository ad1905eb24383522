"""Signals on bars: what they all share, and a user's or a built-in rule."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.core.calling import Signature
from truetune.core.clock import Window
from truetune.core.errors import InputError, StrategyError
from truetune.core.ledger import Ledger
from truetune.core.protocols import LeakyFeature, Pick, Signal
from truetune.core.space import Params, Space
from truetune.core.strategy import Strategy
from truetune.core.venue import StrategySpec
from truetune.venues.bars.broker import BarOrders, LiveStep
from truetune.venues.bars.data import BarData
from truetune.venues.bars.indicators import warm_up
from truetune.venues.bars.layout import EXITS
from truetune.venues.bars.leaky_features import column_names, columns_read, foresight_on_a_copy, leaky_columns
from truetune.venues.bars.orders import OrderRows, Orders, check_exit
from truetune.venues.bars.reliance import leaky_price_levels, refuse_missing_volume
from truetune.venues.bars.rules import (
    as_targets,
    compact,
    objections_to,
    pandas_hint,
    running_user_code,
    spec_of,
    universe_rows,
)
from truetune.venues.bars.simulator import BarSimulator
from truetune.venues.bars.stacked import PLAIN, is_pure
from truetune.venues.bars.steps import CompiledStep
from truetune.venues.bars.views import Bars

_TINY = 0.05  # of the equity, held on average
BarStrategy = Strategy[BarData, BarOrders]


class BarSignal(Signal[BarData, BarOrders]):
    def leaky_features(self, strategy: BarStrategy, data: BarData, pick: Pick) -> list[LeakyFeature]:
        return leaky_columns(data, partial(strategy.decisions, pick=pick))

    def supplied_columns(self, strategy: BarStrategy, data: BarData, pick: Pick) -> list[str]:
        decide = partial(strategy.decisions, pick=pick)
        return columns_read(data, decide, column_names(data), exactly=strategy.model is None)


class RuleSignal(BarSignal):
    def __init__(self, study: StrategySpec, warmup: int | None, simulator: BarSimulator) -> None:
        function = study.definition
        spec = spec_of(function)
        specs = {**spec.space, **study.space}
        own = [name for name in specs if name not in EXITS]
        self.function, self.universe, self.warmup = function, spec.universe, warmup
        self.simulator = simulator
        self._is_pure = self._may_stack = spec.state is None and not spec.universe and is_pure(function)
        self._has_stacked = False
        self._works_on_tables = (
            spec.universe and is_pure(function) and "frame" not in function.__code__.co_names
        )
        self.signature = Signature.of(function, 1 if spec.state is None else 2, own)
        self.step, taken = None, self.signature
        if spec.state is not None:
            if self.signature.takes_any:
                raise InputError(
                    "a step takes each parameter as its own argument: step(bar, state, level=30)"
                )
            inputs = spec.inputs and Signature.of(spec.inputs, 1, own)
            self.step = CompiledStep(function, spec, self.signature, inputs)
            taken = self.signature.joined(inputs) if inputs else taken
        taken.check(specs, reserved=EXITS)
        # An exit that the function does not know is off for someone who never tuned.
        defaults = {
            **{name: 0 if name == "max_bars" else 0.0 for name in EXITS if name in specs},
            **taken.defaults,
        }
        self.space = Space.parse(specs, defaults, [*spec.constraints, *study.constraints])
        for params in self.space.corners():
            for name in params.keys() & EXITS:
                check_exit(name, params[name])

    def guard(self) -> AbstractContextManager[object]:
        """A rule with no effects needs no lock. That pays where its arithmetic is long enough to free the GIL."""
        is_free = self._has_stacked or self._works_on_tables
        return np.errstate(divide="ignore", invalid="ignore") if is_free else running_user_code()

    def orders(self, data: BarData, params: Params, window: Window | None) -> BarOrders:
        if self.step:
            made = self.step(data, params)
            return (
                BarOrders.without_targets(params, step=made)
                if isinstance(made, LiveStep)
                else BarOrders(made, params)
            )
        wishes: NDArray[Any] | OrderRows | None = None
        if self.universe:
            result = self.signature.call(self.function, params, data.universe)
            blank = np.nan if isinstance(result, Orders) else 0.0
            wishes = _wishes(result, partial(universe_rows, data=data, blank=blank), int(data.offsets[-1]))
        elif len(data.listed) == 1:  # the sweep's path, where a microsecond shows
            wishes = self._of_one(data.listed[0][0], params)
            if window is not None and isinstance(wishes, np.ndarray):  # else its warm-up may be looked for
                return BarOrders(compact(wishes), params)
        elif self._may_stack:
            wishes = self._of_all_at_once(data, params)
        if wishes is None:
            wishes = _joined([self._of_one(bars, params) for bars, _ in data.listed])
            self._may_stack = self._has_stacked  # it runs, so it is stacking that it cannot bear
        if isinstance(wishes, OrderRows):
            wishes.check()
            return BarOrders.without_targets(params, rows=wishes)
        return BarOrders(wishes, params)

    def _of_one(self, bars: Bars, params: Params) -> NDArray[Any] | OrderRows:
        try:
            result = self.signature.call(self.function, params, bars)
        except AttributeError as error:
            if hint := pandas_hint(error):
                raise StrategyError(hint) from error
            raise
        if isinstance(result, Orders):
            return OrderRows.of(result, partial(as_targets, view=bars), len(bars))
        return as_targets(result, bars, not self._is_pure)

    def _of_all_at_once(self, data: BarData, params: Params) -> NDArray[Any] | OrderRows | None:
        if not all(isinstance(value, PLAIN) for value in params.values()):
            return None
        try:
            wishes = _wishes(
                self.signature.call(self.function, params, data.stacked),
                data.stacked.worked_out,
                int(data.offsets[-1]),
            )
        except Exception:  # a true fault comes up again for one symbol, and is told with its place
            return None
        self._has_stacked = True
        return wishes

    def review(
        self, strategy: BarStrategy, data: BarData, pick: Pick, window: Window, ledger: Ledger
    ) -> Ledger:
        """A price jump that the reader could not settle is asked about only if it changes the result."""
        if data.question:
            other = strategy.backtest(data.with_suspects_as_splits(), pick, window)
            if not np.allclose(ledger.equity, other.equity, rtol=1e-6):
                data.require_settled()
        if ledger.figures["exposure"] < _TINY and len(targets := strategy.orders(data, pick, window).targets):
            return replace(ledger, objections={**ledger.objections, **objections_to(targets, data)})
        return ledger

    def first_period(self, data: BarData) -> int:
        """The first bar on which every indicator that the space can ask for could have led to a trade."""
        refuse_missing_volume(data, self._decided_at_corners, "the strategy", self.universe)
        if self.warmup is not None:
            return self.warmup
        oldest = min((each for each in data.histories if len(each.time)), key=lambda each: each.time[0])
        probe = replace(data) if self.universe else replace(data, histories=(oldest,))
        at = probe.instruments.index(oldest.symbol)
        targets = [
            each.targets[probe.offsets[at] : probe.offsets[at + 1]] for each in self._at_corners(probe)
        ]
        longest = max(map(warm_up, [*probe.cache.values(), *targets]), default=0)
        if not self.universe:  # its own bars, among which other symbols' may lie
            longest = int(np.searchsorted(data.times, oldest.time[longest]))
        return min(longest + 1, len(data.times) // 3)

    def _at_corners(self, data: BarData) -> list[BarOrders]:
        """At those ends of the ranges where the rule runs."""
        return [*self.orders_of_each(data, self.space.corners(), None)[0].values()]

    def _decided_at_corners(self, data: BarData) -> Floats:
        decided = [np.empty(0)]
        for orders in self._at_corners(data):
            with suppress(StrategyError):
                decided.append(self.simulator.decisions(data, orders).value)
        return np.concatenate(decided)

    def leaky_features(self, strategy: BarStrategy, data: BarData, pick: Pick) -> list[LeakyFeature]:
        decide = partial(strategy.decisions, pick=pick)
        levels = leaky_price_levels(data, lambda each: decide(each).value)
        return [*super().leaky_features(strategy, data, pick), *levels, *foresight_on_a_copy(data, decide)]


def _wishes(result: Any, as_rows: Callable[[Any], NDArray[Any]], count: int) -> NDArray[Any] | OrderRows:
    return OrderRows.of(result, as_rows, count) if isinstance(result, Orders) else as_rows(result)


def _joined(parts: list[Any]) -> NDArray[Any] | OrderRows:
    sends_orders = {isinstance(part, OrderRows) for part in parts}
    if len(sends_orders) > 1:
        raise StrategyError(
            "the strategy returned orders for some symbols and targets for others; keep to one"
        )
    return OrderRows.joined(parts) if sends_orders.pop() else np.concatenate(parts)
