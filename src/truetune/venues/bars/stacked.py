"""Calling a rule for one symbol just once for all of them, where that must give the same answer.

The rule is handed series that only note what is done with them. Arithmetic that takes each bar alone gives the
same on all symbols end to end as on each. Anything else raises, and the rule is then called for each symbol.
Since a series knows how it came about, conditions are cached as indicators are.
"""

import builtins
import dis
import math
from collections.abc import Callable, Hashable
from types import FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.cache import StageCache
from truetune.core.calling import nested_code
from truetune.core.jit import kernel

PLAIN = (int, float, str, type(None), np.number, np.bool_)
_BAR_BY_BAR = {np.where: 3, np.clip: 3, np.nan_to_num: 1}  # with their numbers of arguments
_COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}
_HARMLESS = (*_BAR_BY_BAR, abs, bool, float, int, max, min, range, round, sum)
_MOST_REMEMBERED = 100_000
_MODULES = ("math", "numpy", "truetune")
_OUR_FUNCTIONS = ("hold", "lag", "orders")
_WITH_EFFECTS = ("STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "IMPORT_NAME")


class NeedsOneSymbol(Exception):
    """The rule does something that depends on where a symbol begins or ends."""


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise NeedsOneSymbol


class Stacked(NDArrayOperatorsMixin):
    """A series of all symbols end to end, worked out only when its values are asked for."""

    __array__ = __bool__ = __float__ = __getattr__ = __getitem__ = __index__ = __iter__ = __len__ = _refuse

    def __init__(
        self, key: Hashable, function: Callable[..., Any], operands: tuple[Any, ...], offsets: Ints
    ) -> None:
        """`key` is None where its numbers are too odd to be asked for again."""
        self._key, self._function, self._operands, self._offsets = key, function, operands, offsets
        self._values: NDArray[Any] | None = None

    @classmethod
    def of(cls, function: Callable[..., Any], *operands: Any) -> "Stacked":
        """`function` of arrays and numbers, which takes each bar alone."""
        keys: list[Any] = []
        offsets = None
        for each in operands:
            if isinstance(each, Stacked):
                keys.append(each._key)
                offsets = each._offsets
            elif isinstance(each, (*PLAIN, type)):
                is_odd = isinstance(each, float) and math.isfinite(each) and round(each, 6) != round(each, 12)
                keys.append(None if is_odd else (type(each), repr(each)))
            else:
                _refuse()
        assert offsets is not None
        return cls(None if None in keys else (function, *keys), function, operands, offsets)

    @classmethod
    def known(cls, key: Hashable, values: NDArray[Any], offsets: Ints) -> "Stacked":
        series = cls(key, np.asarray, (), offsets)
        series._values = values
        return series

    @classmethod
    def by_symbol(cls, function: Callable[..., Any], *operands: Any) -> "Stacked":
        """`function` is also given the first row of each symbol, and then the number of rows."""
        series = cls.of(function, *operands)
        series._operands = (*operands, series._offsets)
        return series

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> "Stacked":
        if method != "__call__" or options or ufunc.signature or ufunc.nout != 1:
            _refuse()
        return self.of(ufunc, *inputs)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> "Stacked":
        if options or _BAR_BY_BAR.get(function) != len(arguments):
            _refuse()
        return self.of(function, *arguments)

    def astype(self, kind: type) -> "Stacked":
        return self.of(np.ndarray.astype, self, kind)


def values_of(series: Stacked, cache: StageCache, asked_for: set[Hashable]) -> NDArray[Any]:
    """They may be shared with other trials, so nobody may write to them.

    A condition is small, and is kept at once. Anything else is kept once its key turns up in `asked_for` again.
    """
    if series._values is None:
        key = series._key
        if key is not None and (series._function in _COMPARISONS or hash(key) in asked_for):
            series._values = cache.get(key, _computed, series, cache, asked_for)
        else:
            series._values = _computed(series, cache, asked_for)
            if len(asked_for) < _MOST_REMEMBERED:
                asked_for.add(hash(key))
    return series._values


def _computed(series: Stacked, cache: StageCache, asked_for: set[Hashable]) -> NDArray[Any]:
    operands = (
        values_of(each, cache, asked_for) if isinstance(each, Stacked) else each for each in series._operands
    )
    values: NDArray[Any] = (_where if series._function is np.where else series._function)(*operands)
    return values


def _where(condition: Any, *choices: Any) -> Any:
    """`np.where`, whose own loop uses no vector registers. A number is given to ours as a series of one."""
    kind = np.where(False, *(each[:0] if isinstance(each, np.ndarray) else each for each in choices)).dtype
    if kind != np.float64 or not (isinstance(condition, np.ndarray) and condition.dtype == bool):
        return np.where(condition, *choices)
    if_true, if_false = (np.atleast_1d(np.asarray(each, np.float64)) for each in choices)
    _choose(condition, if_true, if_false, out := np.empty(len(condition)))
    return out


@kernel
def _choose(condition: Bools, if_true: Floats, if_false: Floats, out: Floats) -> None:
    true_is_one, false_is_one = len(if_true) < len(out), len(if_false) < len(out)
    for at in range(len(out)):
        one = if_true[0] if true_is_one else if_true[at]
        other = if_false[0] if false_is_one else if_false[at]
        out[at] = one if condition[at] else other


def is_pure(function: Any, seen: frozenset[Any] = frozenset()) -> bool:
    """Whether its result can depend only on its arguments, and calling it changes nothing."""
    if not isinstance(function, FunctionType):
        return False
    names: set[str] = set()
    for code in nested_code(function.__code__):
        if code.co_exceptiontable or "random" in code.co_names:
            return False
        for instruction in dis.get_instructions(code):
            if instruction.opname in _WITH_EFFECTS or (
                instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars
            ):
                return False
            names |= {instruction.argval} if instruction.opname == "LOAD_GLOBAL" else set()
    reached = [function.__globals__.get(name, getattr(builtins, name, ...)) for name in names]
    reached += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    try:
        reached += [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # a name that has no value yet
        return False
    return all(_is_harmless(each, seen | {function}) for each in reached)


def _is_harmless(value: Any, seen: frozenset[Any]) -> bool:
    if isinstance(value, (*PLAIN, np.ufunc)) or any(value is each for each in (*_HARMLESS, *seen)):
        return True
    if isinstance(value, ModuleType):
        return value.__name__ in _MODULES
    if isinstance(value, FunctionType) and value.__module__.startswith("truetune.venues."):
        return value.__name__ in _OUR_FUNCTIONS
    return is_pure(value, seen)
