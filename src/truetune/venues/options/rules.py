"""One strategy's `enter` and `exit`, and the space that it is tuned over."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.calling import Signature
from truetune.core.errors import InputError, StrategyError
from truetune.core.space import Params, Space
from truetune.core.user_jit import UserFunction
from truetune.core.venue import StrategySpec
from truetune.venues.bars.rules import running_user_code, spec_of
from truetune.venues.options.broker import OptionOrders, Wishes
from truetune.venues.options.data import OptionData
from truetune.venues.options.entry_filter import EntryFilter
from truetune.venues.options.kernel import EXIT, Exit, never
from truetune.venues.options.layout import EXITS
from truetune.venues.options.orders import OpenTrade, exit_of

_ADVICE = f". An exit may use numbers, math and trade.{{{', '.join(OpenTrade._fields)}}}"


class CompiledExit:
    def __init__(self, function: Callable[..., Any] | None) -> None:
        self._exit = UserFunction(function, "exit") if function else None
        self.signature = Signature.of(function or (lambda trade: False), 1, ())
        if self.signature.takes_any:
            raise InputError("an exit takes each parameter as its own argument: exit(trade, give_back=0.2)")

    def ready(self, params: Mapping[str, Any]) -> tuple[Exit, Floats]:
        """The compiled exit, and its parameters as a row of numbers."""
        entry = self._exit.once("entry", partial(self._compile, self._exit), _ADVICE) if self._exit else never
        for name in self.signature.names:
            if not isinstance(params[name], int | float):
                raise StrategyError(
                    f"an exit's parameters are numbers or booleans, but {name} = {params[name]!r}"
                )
        return entry, np.array([params[name] for name in self.signature.names], dtype=np.float64)

    def _compile(self, exit: UserFunction) -> Any:
        fields = ", ".join(f"seen[{at}]" for at in range(len(OpenTrade._fields)))
        arguments = "".join(f", row[{at}]" for at in range(len(self.signature.names)))
        source = f"def call(seen, row): return bool(function(OpenTrade({fields}){arguments}))"
        return exit.called_by(source, {"OpenTrade": OpenTrade}, EXIT)


class OptionRule:
    def __init__(self, enter: Any, declared: Collection[str]) -> None:
        """`declared` are the parameters that have a range or a value, beyond the exits and a filter's."""
        self.enter, self.exit = enter, CompiledExit(exit_of(enter))
        self.signature = Signature.of(enter, 1, declared)
        self.takes = self.signature.joined(self.exit.signature)

    def orders(self, data: OptionData, params: Params, key: str) -> OptionOrders:
        own = params if self.signature.takes_any else {name: params[name] for name in self.signature.names}
        with running_user_code():
            wishes = {
                symbol: Wishes.of(self.signature.call(self.enter, own, bars), bars)
                for symbol, bars in enumerate(data.views)
                if len(bars)
            }
            exit = self.exit.ready(params)
        return OptionOrders(wishes, exits_in(params), exit, key)


def exits_in(params: Params) -> list[float]:
    exits = [params.get(name) or 0 for name in EXITS]
    for name, value in zip(EXITS, exits, strict=True):
        if not (isinstance(value, int | float) and value >= 0):
            raise StrategyError(f"space.{name} must be a number from 0 up (0 turns it off), not {value!r}")
    return exits


class Lineup(ABC):
    """The strategies that a study can choose among, under one space."""

    space: Space

    @abstractmethod
    def chosen(self, params: Params) -> tuple[OptionRule, Params]:
        """A trial's strategy, and the parameters under that strategy's own names."""


class OneStrategy(Lineup):
    def __init__(self, study: StrategySpec, entry_filter: EntryFilter | None) -> None:
        enter, spec = study.definition, spec_of(study.definition)
        specs = {**spec.space, **(entry_filter.space if entry_filter else {}), **study.space}
        reserved = {name: 0.0 for name in EXITS if name in specs} | (
            entry_filter.defaults if entry_filter else {}
        )
        for name in specs.keys() & {"above", "below"} - reserved.keys():
            if name not in Signature.of(enter, 1, specs).names:
                raise InputError(
                    f"space.{name} is a threshold on a signal; set options.signal or options.model"
                )
        self.rule = OptionRule(enter, specs.keys() - reserved.keys())
        self.rule.takes.check(specs, [*EXITS, *reserved])
        rules = [*spec.constraints, *study.constraints, *(entry_filter.constraints if entry_filter else ())]
        self.space = Space.parse(specs, reserved | dict(self.rule.takes.defaults), rules)

    def chosen(self, params: Params) -> tuple[OptionRule, Params]:
        return self.rule, params
