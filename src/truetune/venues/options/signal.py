"""`enter` and `exit`, with an entry filter, as a signal."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.calling import Signature
from truetune.core.clock import Window
from truetune.core.errors import InputError, StrategyError
from truetune.core.protocols import LeakyFeature, Pick, Signal
from truetune.core.space import Params, Space
from truetune.core.strategy import Strategy
from truetune.core.user_jit import UserFunction
from truetune.core.venue import StrategySpec
from truetune.venues.bars.leaky_features import column_names, columns_read, leaky_columns
from truetune.venues.bars.rules import running_user_code, spec_of
from truetune.venues.options.broker import OptionOrders, Wishes
from truetune.venues.options.data import OptionData
from truetune.venues.options.entry_filter import EntryFilter
from truetune.venues.options.kernel import EXIT, Exit, never
from truetune.venues.options.layout import EXITS
from truetune.venues.options.orders import OpenTrade, exit_of
from truetune.venues.options.settings import OptionSettings
from truetune.venues.options.volatility import IV, QUOTED, RATE, SOURCE

_ADVICE = f". An exit may use numbers, math and trade.{{{', '.join(OpenTrade._fields)}}}"
OptionStrategy = Strategy[OptionData, OptionOrders]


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


class OptionSignal(Signal[OptionData, OptionOrders]):
    """A model behind the entry filter is fitted once for all trials, so the search is repeated as for any rule."""

    def __init__(
        self, study: StrategySpec, entry_filter: EntryFilter | None, settings: OptionSettings
    ) -> None:
        enter, overrides, constraints = study.definition, study.space, study.constraints
        self.enter, self.exit, self.settings = enter, CompiledExit(exit_of(enter)), settings
        self.entry_filter = entry_filter
        spec = spec_of(enter)
        specs = {**spec.space, **(entry_filter.space if entry_filter else {}), **overrides}
        reserved = {name: 0.0 for name in EXITS if name in specs} | (
            entry_filter.defaults if entry_filter else {}
        )
        for name in specs.keys() & {"above", "below"} - reserved.keys():
            if name not in Signature.of(enter, 1, specs).names:
                raise InputError(
                    f"space.{name} is a threshold on a signal; set options.signal or options.model"
                )
        self.signature = Signature.of(enter, 1, specs.keys() - reserved.keys())
        taken = self.signature.joined(self.exit.signature)
        taken.check(specs, [*EXITS, *reserved])
        rules = [*spec.constraints, *constraints, *(entry_filter.constraints if entry_filter else ())]
        self.space = Space.parse(specs, reserved | dict(taken.defaults), rules)
        for params in self.space.corners():
            _exits(params)

    def first_period(self, data: OptionData) -> int:
        """The first on which an order can fill: there is a volatility, and any trial's signal has a value."""
        if self.settings.warmup is not None:
            return self.settings.warmup
        return data.cache.get((self, "first period"), self._first_period, data)

    def _first_period(self, data: OptionData) -> int:
        series = [np.concatenate([history.extras[IV] for history in data.histories])]
        series += (
            [self.entry_filter.values(data, params) for params in self.space.corners()]
            if self.entry_filter
            else []
        )
        periods = np.concatenate(data.periods)
        return max(int(periods[np.isfinite(each)].min(initial=len(data.times))) for each in series) + 1

    def orders(self, data: OptionData, params: Params, window: Window | None) -> OptionOrders:
        """Where the window starts after the search's, a model is kept current."""
        own = params if self.signature.takes_any else {name: params[name] for name in self.signature.names}
        with running_user_code():
            wishes = {
                symbol: Wishes.of(self.signature.call(self.enter, own, bars), bars)
                for symbol, bars in enumerate(data.views)
                if len(bars)
            }
            exit = self.exit.ready(params)
        if self.entry_filter:
            first = 0 if window is None else window.start
            is_later = self.settings.options.model is not None and first > self.first_period(data)
            barred = ~self.entry_filter.allows(data, params, int(data.times[first - 1]) if is_later else None)
            for symbol, each in wishes.items():
                each.choice[barred[data.offsets[symbol] : data.offsets[symbol + 1]]] = -1
        return OptionOrders(wishes, _exits(params), exit)

    def leaky_features(self, strategy: OptionStrategy, data: OptionData, pick: Pick) -> list[LeakyFeature]:
        return leaky_columns(data, partial(strategy.decisions, pick=pick))

    def supplied_columns(self, strategy: OptionStrategy, data: OptionData, pick: Pick) -> list[str]:
        names = [name for name in column_names(data) if name not in (IV, SOURCE, QUOTED, RATE)]
        return columns_read(data, partial(strategy.decisions, pick=pick), names, exactly=True)


def _exits(params: Params) -> list[float]:
    exits = [params.get(name) or 0 for name in EXITS]
    for name, value in zip(EXITS, exits, strict=True):
        if not (isinstance(value, int | float) and value >= 0):
            raise StrategyError(f"space.{name} must be a number from 0 up (0 turns it off), not {value!r}")
    return exits
