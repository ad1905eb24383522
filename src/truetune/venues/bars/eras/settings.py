"""The `[eras]` table."""

import math
from collections.abc import Mapping
from datetime import date
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from truetune.core.errors import unknown
from truetune.core.settings import Settings

Target = Literal["return", "excess", "barrier"]
_TABLES = ("summary", "scorecard", "features", "ablation")


def _levels(given: Any) -> tuple[float, ...]:
    levels = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, int | float) and 0 <= each < math.inf for each in levels):
        raise ValueError(f"a level is a number of usual moves from 0 up, not {given!r}")
    return tuple(float(each) for each in levels if each)


class EraSettings(Settings):
    features: list[Any] = Field(default_factory=lambda: ["squeeze"])
    size_features: list[Any] | None = None  # the size model's own; by default the same
    valid: date = date(2014, 1, 1)  # where Train ends and Valid begins
    test: date = date(2019, 1, 1)
    target: Target = "return"  # whose sign the direction model learns
    horizon: PositiveInt = 21  # bars, of the models' outcomes
    horizons: tuple[PositiveInt, ...] = (5, 21, 63)  # at which the calls are graded too
    benchmark: str | None = None  # the market's symbol; by default the mean of the members
    barrier: PositiveFloat = 1.0  # in usual moves over the horizon
    warmup: int = Field(260, ge=0)  # each symbol's first bars, which give no sample
    # In usual moves of a bar: levels for the summary, levels by table, or one level for every table.
    noise: Any = (0.25, 1.0)
    ablation: bool = True

    @field_validator("features", "size_features", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return given if given is None or isinstance(given, list | tuple) else [given]

    @field_validator("noise")
    @classmethod
    def _levels(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return _levels(given)
        tables = given if isinstance(given, Mapping) else dict.fromkeys(_TABLES, given)
        if strange := tables.keys() - set(_TABLES):
            raise ValueError(unknown("table", min(strange), _TABLES))
        return {name: _levels(levels) for name, levels in tables.items()}

    @property
    def noisy_tables(self) -> Mapping[str, tuple[float, ...]]:
        return self.noise if isinstance(self.noise, Mapping) else {"summary": self.noise}

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.valid >= self.test:
            raise ValueError(f"valid ({self.valid}) must come before test ({self.test})")
        return self

    @property
    def longest(self) -> int:
        return max((self.horizon, *self.horizons))
