"""The range or the choices of one parameter.

Samplers work on codes: the position along a stepped range or a list of choices, or the value itself in a
continuous range. Codes compare exactly, so no point is run twice over a rounding difference.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.core.errors import InputError, unknown

# A parameter is searched only while each named parameter has the value, or one of the listed values.
Condition = Mapping[str, Any]


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python value it holds, so that it prints and stores as one."""
    return value.item() if isinstance(value, np.generic) else value


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`: whole when both ends and the step are, continuous with no step."""

    low: float
    high: float
    step: float | None = None
    log: bool = False
    when: Condition = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("low", "high", "step"):
            number = plain(getattr(self, name))
            if name == "step" and number is None:
                continue
            if isinstance(number, bool) or not isinstance(number, int | float) or not math.isfinite(number):
                raise InputError(f"{name} must be a finite number, not {number!r}")
            object.__setattr__(self, name, number)
        if self.step is None and isinstance(self.low, int) and isinstance(self.high, int):
            object.__setattr__(self, "step", 1)
        if self.low > self.high:
            raise InputError(f"low ({self.low}) is above high ({self.high}); swap them")
        if self.step is not None and self.step <= 0:
            raise InputError(f"step must be above 0, not {self.step}")
        if self.log and self.low <= 0:
            raise InputError(f"a log range needs low above 0, not {self.low}")
        if (self.size or 0) > 2**53:
            raise InputError(f"step {self.step} is too fine for this range; leave it out")

    @cached_property
    def _lattice(self) -> tuple[int, int, int]:
        """Start, stride and divisor in whole numbers, so that 0.1 + 2 x 0.1 is exactly 0.3."""
        low, step = Fraction(str(self.low)), Fraction(str(self.step))
        divisor = math.lcm(low.denominator, step.denominator)
        return int(low * divisor), int(step * divisor), divisor

    @cached_property
    def _whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.step, int)

    @cached_property
    def size(self) -> int | None:
        """How many values there are; None for a continuous range."""
        if self.step is None:
            return None
        return int((self.high - self.low) / self.step + 1e-9) + 1

    def value(self, code: float) -> Any:
        if self.step is None:
            return code
        start, stride, divisor = self._lattice
        return start + int(code) * stride if self._whole else (start + float(code) * stride) / divisor

    def values(self, codes: Floats) -> NDArray[Any]:
        if self.step is None:
            return codes
        start, stride, divisor = self._lattice
        return start + codes.astype(np.int64) * stride if self._whole else (start + codes * stride) / divisor

    def covers(self, value: Any) -> bool:
        return isinstance(plain(value), int | float) and bool(self.low <= value <= self.high)

    def code(self, value: Any) -> float:
        """The code of the nearest value in the range."""
        if not isinstance(value, int | float):
            value = self.low
        if self.size is None or self.step is None:
            return float(min(max(value, self.low), self.high))
        return min(max(round((value - self.low) / self.step), 0), self.size - 1)

    def share(self, value: Any) -> float:
        """How far along the range `value` lies, from 0 to 1."""
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / ((scale(self.high) - scale(self.low)) or 1)

    def spread(self, shares: Floats) -> Floats:
        """Codes for shares of the range in [0, 1), evenly on the range's own scale."""
        top = self.high if self.size is None or self.step is None else self.low + self.size * self.step
        values = self.low * (top / self.low) ** shares if self.log else self.low + (top - self.low) * shares
        if self.size is None or self.step is None:
            return np.clip(values, self.low, self.high)
        return np.clip(np.floor((values - self.low) / self.step), 0, self.size - 1)

    def shift(self, code: float, share: float) -> float:
        """The code `share` of the range away, and at least one step; it bounces off the ends."""
        if self.log:
            distance: float = self.value(code) * ((self.high / self.low) ** share - 1)
        else:
            distance = (self.high - self.low) * share
        if self.size is None or self.step is None:
            first, last = float(self.low), float(self.high)
        else:
            first, last = 0, self.size - 1
            distance = round(distance / self.step) or (1 if share > 0 else -1)
        if code + distance < first:
            return first if code > first else min(code - distance, last)
        if code + distance > last:
            return last if code < last else max(code - distance, first)
        return code + distance

    def describe(self) -> dict[str, Any]:
        return {
            "low": self.low,
            "high": self.high,
            "step": self.step,
            "log": self.log,
            "when": dict(self.when),
        }


@dataclass(frozen=True)
class Choice:
    """One of a list of values, in no order."""

    choices: Sequence[Any]
    when: Condition = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.choices, str) or not len(self.choices):
            raise InputError("choices must be a list with at least one value")
        distinct = {repr(choice): choice for choice in map(plain, self.choices)}
        object.__setattr__(self, "choices", tuple(distinct.values()))

    @property
    def size(self) -> int:
        return len(self.choices)

    def value(self, code: float) -> Any:
        return self.choices[int(code)]

    def values(self, codes: Floats) -> NDArray[Any]:
        return np.fromiter(self.choices, dtype=object, count=self.size)[codes.astype(np.int64)]

    def covers(self, value: Any) -> bool:
        return value in self.choices

    def code(self, value: Any) -> float:
        """The code of `value`, or of the first choice when it is not on the list."""
        return self.choices.index(value) if value in self.choices else 0

    def share(self, value: Any) -> float:
        return self.code(value) / max(self.size - 1, 1)

    def spread(self, shares: Floats) -> Floats:
        return np.minimum(np.floor(shares * self.size), self.size - 1)

    def shift(self, code: float, share: float) -> float:
        """Another choice. Choices have no distance, so the low digits of `share` decide which."""
        return (code + 1 + int(share * 1e9) % max(self.size - 1, 1)) % self.size

    def describe(self) -> dict[str, Any]:
        return {"choices": list(self.choices), "when": dict(self.when)}


Dimension = Range | Choice


def parse_dimension(spec: Any, default: Any = None) -> Dimension | None:
    """The dimension that `spec` spells, or None when it is a plain value.

    A tuple is (low, high) or (low, high, step), a list or range gives choices, and a table has the
    fields of `Range` or `Choice`. With a fractional default, (0, 1) is continuous rather than {0, 1}.
    """
    if isinstance(spec, Range | Choice):
        return spec
    if isinstance(spec, range) and len(spec):
        return Range(min(spec[0], spec[-1]), max(spec[0], spec[-1]), abs(spec.step))
    if isinstance(spec, list | range | np.ndarray):
        return Choice(list(spec))
    if isinstance(spec, tuple):
        if len(spec) not in (2, 3):
            raise InputError("a tuple is (low, high) or (low, high, step); use a list for choices")
        spec = dict(zip(("low", "high", "step"), spec, strict=False))
    if not isinstance(spec, Mapping):
        return None
    keys = ("choices", "when") if "choices" in spec else ("low", "high", "step", "log", "when")
    for key in spec:
        if key not in keys:
            raise InputError(unknown("key", key, {*keys, "choices"}))
    if not isinstance(spec.get("when", {}), Mapping):
        raise InputError("`when` must be a table such as { use_filter = true }")
    if "choices" in spec:
        return Choice(**spec)
    if "low" not in spec or "high" not in spec:
        raise InputError("a range needs both low and high")
    if isinstance(default, float) and spec.get("step") is None and isinstance(spec["low"], int):
        spec = {**spec, "low": float(spec["low"])}
    return Range(**spec)
