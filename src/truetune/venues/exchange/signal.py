"""A step as a signal. It decides during the replay, so its orders are the step itself, with its parameters."""

from typing import NamedTuple

from truetune.core.calling import Signature, name_of
from truetune.core.clock import Window
from truetune.core.errors import InputError
from truetune.core.protocols import Signal
from truetune.core.space import Params, Space
from truetune.core.venue import StrategySpec
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.kernel import compiled_replay
from truetune.venues.exchange.steps import CompiledMarketStep, StepSpec


class StepOrders(NamedTuple):
    step: CompiledMarketStep
    params: Params


class StepSignal(Signal[StreamData, StepOrders]):
    def __init__(self, study: StrategySpec) -> None:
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
            function, spec, {name: _kind(self.space, name) for name in signature.names}
        )

    def first_period(self, data: StreamData) -> int:
        """Each market warms up by itself. Compiling now refuses a faulty step before any trial."""
        self.step.compiled()
        compiled_replay()
        return 0

    def orders(self, data: StreamData, params: Params, window: Window | None) -> StepOrders:
        return StepOrders(self.step, params)


def _kind(space: Space, name: str) -> type:
    """The one type that holds every value the parameter can take."""
    values = [given[name] for given in (space.fixed, space.defaults) if name in given]
    if dimension := space.dimensions.get(name):
        values += getattr(dimension, "choices", [dimension.value(0.0)])
    for kind in (bool, int, float):
        if all(isinstance(value, (kind, int) if kind is float else kind) for value in values):
            return kind
    raise InputError(f"space.{name}: a step is compiled, so its parameters are numbers or booleans")
