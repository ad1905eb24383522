"""The study file's [read] table."""

from datetime import date
from typing import Annotated, Literal

import pandas as pd
from pydantic import Field, PositiveFloat, ValidationError, ValidatorFunctionWrapHandler, field_validator

from truetune.core.arrays import Bools, Times
from truetune.core.clock import DAY
from truetune.core.settings import Words
from truetune.io.tables import Spelling
from truetune.io.tables.table import Zone, column_roles
from truetune.venues.bars.reading.columns import ROLES

ENDLESS = 2**63 - 1
_Answer = Literal["real", "split"] | PositiveFloat


class ReadOptions(Spelling):
    """What a file cannot say for itself. Most files need none of it."""

    columns: Annotated[dict[str, str], column_roles([*ROLES, "date"], "close")] = Field(default_factory=dict)
    symbols: Words = ()  # keep only these
    start: str | None = None
    end: str | None = None  # inclusive; a date takes in its whole day
    adjust: bool = True
    add_dividends: bool | None = None  # whether prices still lack the dividend column; None goes by the file
    # "suspect" goes by the evidence. A table answers by "SYMBOL date", date or symbol, and for the `rest`.
    jumps: Literal["suspect", "real", "split"] | dict[str, _Answer] = "suspect"
    # Which end of a bar faster than daily its stamp marks; None goes by the file.
    stamps: Literal["open", "close"] | None = None
    day_start: str | None = Field(default=None, pattern=r"^([01]?\d|2[0-3]):[0-5]\d$")  # on the local clock
    keep_last_bar: bool = False  # even if it seems to be still forming
    periods_per_year: float | None = Field(default=None, gt=0)
    funding_columns: dict[Literal["time", "rate", "symbol"], str] = Field(default_factory=dict)
    funding_timezone: Zone | None = None

    @field_validator("columns")
    @classmethod
    def _date_is_time(cls, columns: dict[str, str]) -> dict[str, str]:
        return {"time" if role == "date" else role: name for role, name in columns.items()}

    @field_validator("jumps", mode="wrap")
    @classmethod
    def _known_answers(cls, given: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(given)
        except ValidationError:
            forms = '"real", "split", or a table such as { "ACME 2024-03-04" = "split", "2024-05-06" = 1.25 }'
            raise ValueError(f"write {forms}, not {given!r}") from None

    @field_validator("start", "end", mode="before")
    @classmethod
    def _iso_date(cls, given: object) -> str | None:
        if given is None:
            return None
        text = given.isoformat() if isinstance(given, date) else str(given)
        try:
            date.fromisoformat(text[:10])
            pd.Timestamp(text).as_unit("ns")
        except ValueError:
            raise ValueError(f"{text!r} is not a date like 2024-01-31 or 2024-01-31T09:30") from None
        return text

    def last_time(self, until: int | None) -> int:
        last = pd.Timestamp(self.end).value + (DAY - 1 if len(self.end) <= 10 else 0) if self.end else ENDLESS
        return last if until is None else min(last, int(until))

    def keeps(self, time: Times, local: Times, until: int | None) -> Bools:
        """The rows to read. A date is a local one, and a time of day is on the clock of `History.time`."""
        kept = time <= (ENDLESS if until is None else until)
        if self.start:
            kept &= (local if len(self.start) <= 10 else time) >= pd.Timestamp(self.start).value
        if self.end:
            kept &= (local if len(self.end) <= 10 else time) <= self.last_time(None)
        return kept
