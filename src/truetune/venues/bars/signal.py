"""Signals on bars: what they all share, and a user's or a built-in rule."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.calling import Signature
from truetune.core.clock import Window
from truetune.core.errors import InputError
from truetune.core.ledger import Ledger
from truetune.core.protocols import LeakyFeature, Pick, Signal
from truetune.core.space import Params, Space
from truetune.core.strategy import Strategy
from truetune.core.venue import StrategySpec
from truetune.venues.bars.account import BarOrders, check_exit
from truetune.venues.bars.data import BarData
from truetune.venues.bars.indicators import warm_up
from truetune.venues.bars.layout import EXITS
from truetune.venues.bars.leaky_features import column_names, columns_read, foresight_on_a_copy, leaky_columns
from truetune.venues.bars.reliance import leaky_price_levels, refuse_missing_volume
from truetune.venues.bars.rules import as_targets, running_user_code, spec_of, write_universe_targets
from truetune.venues.bars.steps import CompiledStep

BarStrategy = Strategy[BarData, BarOrders]


class BarSignal(Signal[BarData, BarOrders]):
    def leaky_features(self, strategy: BarStrategy, data: BarData, pick: Pick) -> list[LeakyFeature]:
        return leaky_columns(data, partial(strategy.decisions, pick=pick))

    def supplied_columns(self, strategy: BarStrategy, data: BarData, pick: Pick) -> list[str]:
        decide = partial(strategy.decisions, pick=pick)
        return columns_read(data, decide, column_names(data), exactly=strategy.model is None)


class RuleSignal(BarSignal):
    def __init__(self, study: StrategySpec, warmup: int | None) -> None:
        function = study.definition
        spec = spec_of(function)
        specs = {**spec.space, **study.space}
        own = [name for name in specs if name not in EXITS]
        self.function, self.universe, self.warmup = function, spec.universe, warmup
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

    def guard(self) -> AbstractContextManager[None]:
        return running_user_code()

    def orders(self, data: BarData, params: Params, window: Window | None) -> BarOrders:
        if not (self.universe or self.step):
            if len(data.listed) == 1:  # the sweep's path, where a microsecond shows
                bars = data.listed[0][0]
                return BarOrders(as_targets(self.signature.call(self.function, params, bars), bars), params)
            parts = [
                as_targets(self.signature.call(self.function, params, bars), bars) for bars, _ in data.listed
            ]
            return BarOrders(np.concatenate(parts), params)
        targets = np.empty(data.offsets[-1])
        if self.step:
            for bars, rows in data.listed:
                self.step(bars, params, targets[rows])
        else:
            write_universe_targets(self.signature.call(self.function, params, data.universe), data, targets)
        return BarOrders(targets, params)

    def review(
        self, strategy: BarStrategy, data: BarData, pick: Pick, window: Window, ledger: Ledger
    ) -> Ledger:
        """A price jump that the reader could not settle is asked about only if it changes the result."""
        if data.question:
            other = strategy.backtest(data.with_suspects_as_splits(), pick, window)
            if not np.allclose(ledger.equity, other.equity, rtol=1e-6):
                data.require_settled()
        return ledger

    def first_period(self, data: BarData) -> int:
        """The first bar on which every indicator that the space can ask for could have led to a trade."""
        refuse_missing_volume(
            data, lambda each: np.nan_to_num(self._at_corners(each)), "the strategy", self.universe
        )
        if self.warmup is not None:
            return self.warmup
        oldest = min((each for each in data.histories if len(each.time)), key=lambda each: each.time[0])
        probe = replace(data) if self.universe else replace(data, histories=(oldest,))
        at = probe.instruments.index(oldest.symbol)
        targets = self._at_corners(probe)[:, probe.offsets[at] : probe.offsets[at + 1]]
        longest = max(map(warm_up, [*probe.cache.values(), *targets]), default=0)
        if not self.universe:  # its own bars, among which other symbols' may lie
            longest = int(np.searchsorted(data.times, oldest.time[longest]))
        return min(longest + 1, len(data.times) // 3)

    def _at_corners(self, data: BarData) -> Floats:
        """The targets at those ends of the ranges where the rule runs."""
        orders = self.orders_of_each(data, self.space.corners(), None)[0].values()
        return np.array([each.targets for each in orders], np.float64).reshape(-1, data.offsets[-1])

    def leaky_features(self, strategy: BarStrategy, data: BarData, pick: Pick) -> list[LeakyFeature]:
        decide = partial(strategy.decisions, pick=pick)
        levels = leaky_price_levels(data, lambda each: decide(each).value)
        return [*super().leaky_features(strategy, data, pick), *levels, *foresight_on_a_copy(data, decide)]
