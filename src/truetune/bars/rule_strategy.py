"""A user's function, or a built-in one, as a strategy on bars."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from truetune.bars.account import Account, Broker, check_exit
from truetune.bars.data import BarData
from truetune.bars.indicators import warm_up
from truetune.bars.layout import EXITS
from truetune.bars.reliance import price_level_giveaways, refuse_missing_volume
from truetune.bars.rules import USER_CODE, spec_of, write_targets, write_universe_targets
from truetune.bars.steps import CompiledStep
from truetune.bars.strategy import BarStrategy
from truetune.core.arrays import Floats
from truetune.core.calling import Signature
from truetune.core.clock import Window
from truetune.core.costs import CostModel
from truetune.core.errors import InputError
from truetune.core.ledger import Ledger, Ledgers
from truetune.core.paper import Paper, Recorded
from truetune.core.space import Params, Space
from truetune.core.waist import Giveaway, Pick


class RuleStrategy(BarStrategy):
    def __init__(
        self,
        function: Callable[..., Any],
        overrides: Mapping[str, Any],
        constraints: Sequence[str],
        account: Account,
        costs: CostModel,
        warmup: int | None,
    ) -> None:
        spec = spec_of(function)
        specs = {**spec.space, **overrides}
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
        self.space = Space.parse(specs, defaults, [*spec.constraints, *constraints])
        self.broker = Broker(account, costs, equal_slots=not spec.universe)
        for params in self.space.corners():
            for name in params.keys() & EXITS:
                check_exit(name, params[name])

    def write_targets(self, data: BarData, params: Params, out: Floats) -> None:
        if self.universe:
            write_universe_targets(self.signature.call(self.function, params, data.universe), data, out)
            return
        for bars, rows in data.listed:
            if self.step:
                self.step(bars, params, out[rows])
            else:
                write_targets(self.signature.call(self.function, params, bars), bars, out[rows])

    def write_batch(self, data: BarData, batch: Sequence[Params], out: Floats) -> dict[int, str]:
        with USER_CODE, np.errstate(divide="ignore", invalid="ignore"):
            return super().write_batch(data, batch, out)

    def run(self, data: BarData, batch: Sequence[Params], window: Window) -> Ledgers:
        data.require_settled()  # a search would favour whichever trial gains from a wrong reading
        return super().run(data, batch, window)

    def backtest(self, data: BarData, pick: Pick, window: Window) -> Ledger:
        ledger = super().backtest(data, pick, window)
        if data.question:
            other = super().backtest(data.with_suspects_as_splits(), pick, window)
            if not np.allclose(ledger.equity, other.equity, rtol=1e-6):
                data.require_settled()
        return ledger

    def paper(self, data: BarData, pick: Pick, recorded: Recorded) -> Paper:
        data.require_settled()
        return super().paper(data, pick, recorded)

    def first_period(self, data: BarData) -> int:
        """The first bar on which every indicator that the space can ask for could have led to a trade."""
        refuse_missing_volume(data, self._corner_targets, "the strategy", self.universe)
        if self.warmup is not None:
            return self.warmup
        oldest = min((each for each in data.histories if len(each.time)), key=lambda each: each.time[0])
        probe = replace(data) if self.universe else replace(data, histories=(oldest,))
        corners = self.space.corners()
        targets = np.empty((len(corners), probe.offsets[-1]))
        failed = self.write_batch(probe, corners, targets)
        series = probe.cache.values()
        for trial, row in enumerate(targets):
            if trial not in failed:
                series += np.split(row, probe.offsets[1:-1])[probe.instruments.index(oldest.symbol) :][:1]
        longest = max(map(warm_up, series), default=0)
        if not self.universe:  # its own bars, among which other symbols' may lie
            longest = int(np.searchsorted(data.times, oldest.time[longest]))
        return min(longest + 1, len(data.times) // 3)

    def _corner_targets(self, data: BarData) -> Floats:
        corners = self.space.corners()
        targets = np.empty((len(corners), data.offsets[-1]))
        self.write_batch(data, corners, targets)
        return np.nan_to_num(targets)

    def giveaways(self, data: BarData, pick: Pick) -> list[Giveaway]:
        levels = price_level_giveaways(data, lambda each: self.decisions(each, pick).value)
        return super().giveaways(data, pick) + levels
