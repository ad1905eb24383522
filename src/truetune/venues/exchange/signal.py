"""A step as a signal. It decides during the replay, so its orders are the step itself, with its parameters."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from truetune.core.calling import Signature, name_of
from truetune.core.clock import Window
from truetune.core.errors import InputError
from truetune.core.protocols import LeakyFeature, Pick, Signal
from truetune.core.space import Params, Space
from truetune.core.strategy import Strategy
from truetune.core.venue import StrategySpec
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.kernel import compiled_replay
from truetune.venues.exchange.leaky_columns import giveaways
from truetune.venues.exchange.steps import CompiledMarketStep, StepSpec


class StepOrders(NamedTuple):
    step: CompiledMarketStep
    params: Params


class StepSignal(Signal[StreamData, StepOrders]):
    def __init__(self, study: StrategySpec, offered: Sequence[str] = ()) -> None:
        """`offered` are the columns of the user's table."""
        function = study.definition
        spec: StepSpec | None = getattr(function, "truetune_step", None)
        if spec is None:
            raise InputError(
                f"to trade exchange streams, mark {name_of(function)} with @truetune.exchange_step()"
            )
        specs = {**spec.space, **study.space}
        signature = Signature.of(getattr(function, "py_func", function), 2, specs)
        if signature.takes_any:
            raise InputError("a step takes each parameter as its own argument: step(market, state, level=30)")
        signature.check(specs)
        self.space = Space.parse(specs, signature.defaults, [*spec.constraints, *study.constraints])
        self.step = CompiledMarketStep(
            function, spec, {name: _kind(self.space, name) for name in signature.names}, offered
        )

    def first_period(self, data: StreamData) -> int:
        """Each market warms up by itself. Compiling now refuses a faulty step before any trial."""
        self.step.compiled()
        compiled_replay()
        return 0

    def orders(self, data: StreamData, params: Params, window: Window | None) -> StepOrders:
        return StepOrders(self.step, params)

    def leaky_features(
        self, strategy: Strategy[StreamData, StepOrders], data: StreamData, pick: Pick
    ) -> list[LeakyFeature]:
        found = list(giveaways([market for event in data.events for market in event], self.step.columns))
        used = self.supplied_columns(strategy, data, pick) if found else []
        return [LeakyFeature(name, evidence, name in used) for name, evidence in found]

    def supplied_columns(
        self, strategy: Strategy[StreamData, StepOrders], data: StreamData, pick: Pick
    ) -> list[str]:
        """Those without which it would bet otherwise."""

        def bets(shown: StreamData) -> list[Any]:
            made = strategy.decisions(shown, pick)
            return [made.time, made.instrument, made.value]

        usual = bets(data) if self.step.columns else []
        columns = enumerate(self.step.columns)
        return [name for at, name in columns if not np.array_equal(usual, bets(data.without_column(at)))]


def _kind(space: Space, name: str) -> type:
    """The one type that holds every value the parameter can take."""
    values = [given[name] for given in (space.fixed, space.defaults) if name in given]
    if dimension := space.dimensions.get(name):
        values += getattr(dimension, "choices", [dimension.value(0.0)])
    for kind in (bool, int, float):
        if all(isinstance(value, (kind, int) if kind is float else kind) for value in values):
            return kind
    raise InputError(f"space.{name}: a step is compiled, so its parameters are numbers or booleans")
