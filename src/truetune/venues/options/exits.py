"""Compiling a user's `exit` for the simulator. It is never cached on disk."""

from collections.abc import Callable, Mapping
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError

from truetune.core.arrays import Floats
from truetune.core.calling import Signature, name_of
from truetune.core.errors import InputError, StrategyError
from truetune.core.user_jit import compile_user_function, why_not_compiled
from truetune.venues.options.kernel import EXIT, Exit, never
from truetune.venues.options.orders import OpenTrade


class CompiledExit:
    def __init__(self, function: Callable[..., Any] | None) -> None:
        self.function = function
        self.signature = Signature.of(function or (lambda trade: False), 1, ())
        if self.signature.takes_any:
            raise InputError("an exit takes each parameter as its own argument: exit(trade, give_back=0.2)")
        self._entry: Exit | str | None = None if function else never  # the text says why it does not compile

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledExit, (self.function,)

    def ready(self, params: Mapping[str, Any]) -> tuple[Exit, Floats]:
        """The compiled exit, and its parameters as a row of numbers."""
        if self._entry is None:
            self._entry = self._compile()
        if isinstance(self._entry, str):
            raise StrategyError(self._entry)
        for name in self.signature.names:
            if not isinstance(params[name], int | float):
                raise StrategyError(
                    f"an exit's parameters are numbers or booleans, but {name} = {params[name]!r}"
                )
        return self._entry, np.array([params[name] for name in self.signature.names], dtype=np.float64)

    def _compile(self) -> Exit | str:
        assert self.function is not None
        fields = ", ".join(f"seen[{at}]" for at in range(len(OpenTrade._fields)))
        arguments = "".join(f", row[{at}]" for at in range(len(self.signature.names)))
        scope = {"exit": compile_user_function(self.function), "OpenTrade": OpenTrade}
        call = eval(f"lambda seen, row: bool(exit(OpenTrade({fields}){arguments}))", scope)
        try:
            entry: Exit = numba.njit(EXIT, nogil=True)(call)
        except NumbaError as error:
            return (
                f"cannot compile the exit {name_of(self.function)}: {why_not_compiled(error)}. An exit may use "
                f"numbers, math and trade.{{{', '.join(OpenTrade._fields)}}}"
            )
        return entry
