"""The `[eras]` table."""

from datetime import date
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from truetune.core.settings import Settings

Target = Literal["return", "excess", "barrier"]


class EraSettings(Settings):
    features: list[Any] = Field(default_factory=lambda: ["squeeze"])
    valid: date = date(2014, 1, 1)  # where Train ends and Valid begins
    test: date = date(2019, 1, 1)
    target: Target = "return"  # whose sign the direction model learns
    horizon: PositiveInt = 21  # bars, of the models' outcomes
    horizons: tuple[PositiveInt, ...] = (5, 21, 63)  # at which the calls are graded too
    benchmark: str | None = None  # the market's symbol; by default the mean of the members
    barrier: PositiveFloat = 1.0  # in usual moves over the horizon
    warmup: int = Field(260, ge=0)  # each symbol's first bars, which give no sample
    noise: tuple[PositiveFloat, ...] = (0.25, 1.0)  # in usual moves of a bar
    ablation: bool = True

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.valid >= self.test:
            raise ValueError(f"valid ({self.valid}) must come before test ({self.test})")
        return self

    @property
    def longest(self) -> int:
        return max((self.horizon, *self.horizons))
