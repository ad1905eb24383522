"""Compiling a user's `exit` for the simulator."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.calling import Signature
from truetune.core.errors import InputError, StrategyError
from truetune.core.user_jit import UserFunction
from truetune.venues.options.kernel import EXIT, Exit, never
from truetune.venues.options.orders import OpenTrade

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
