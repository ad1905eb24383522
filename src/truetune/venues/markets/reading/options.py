"""How a study says what its data cannot say for itself."""

import re
from contextlib import suppress
from datetime import time
from typing import Any, Literal, NamedTuple

from pydantic import Field, field_validator

from truetune.core.clock import DAY, MINUTE, parse_duration
from truetune.core.errors import unknown
from truetune.core.settings import Settings
from truetune.io.tables import Spelling
from truetune.venues.markets.reading.columns import ROLES, SYNONYMS

Unit = Literal["probability", "cents", "odds"]


class Moment(NamedTuple):
    """Every `step` from `offset` after midnight UTC; with no step, once at `offset` before the close."""

    offset: int
    step: int | None

    @classmethod
    def parse(cls, text: str) -> "Moment":
        words = text.strip().lower()
        if before := re.fullmatch(r"(.+) before (the )?close", words):
            return cls(parse_duration(before[1]), None)
        if clock := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(:00)?", words):
            return cls((int(clock[1]) * 60 + int(clock[2])) * MINUTE, DAY)
        with suppress(ValueError):
            if step := parse_duration(words.removeprefix("every ")):
                return cls(0, step)
        raise ValueError(f'{text!r} is not like "every 6h", "12:00" or "2h before close"')


class PanelReadOptions(Spelling):
    """The `[read]` table."""

    columns: dict[str, str] = Field(default_factory=dict)  # our name -> the file's name
    prices: Unit | None = None  # by default, whichever the numbers prove
    book: str = "B365"  # whose odds to take from a football-data.co.uk file

    @field_validator("columns", mode="before")
    @classmethod
    def _known_roles(cls, columns: Any) -> Any:
        if not isinstance(columns, dict):
            return columns
        for role in columns.keys() - {*ROLES, *SYNONYMS}:
            raise ValueError(
                unknown("column role", role, [*ROLES, *SYNONYMS]) + ' (write price = "the file\'s name")'
            )
        return {role: str(name) for role, name in columns.items()}


class ReadSettings(Settings):
    """Those outside `[read]` change what is traded, so another value is another look at the hold-out."""

    read: PanelReadOptions = PanelReadOptions()
    features: tuple[str, ...] | None = None  # by default, the columns whose names start with "feature"
    decide_at: tuple[str, ...] = ()  # by default, at every quote
    max_age: str = "2h"  # with decide_at, an older quote is stale
    settle_after: str = "0h"  # with no settlement column: from the close or the last quote to the result

    @field_validator("features", "decide_at", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        given = [given] if isinstance(given, str | time) else given
        return [str(each) for each in given] if isinstance(given, list | tuple) else given

    @field_validator("decide_at")
    @classmethod
    def _moments(cls, moments: tuple[str, ...]) -> tuple[str, ...]:
        for moment in moments:
            Moment.parse(moment)
        return moments

    @field_validator("max_age", "settle_after")
    @classmethod
    def _duration(cls, text: str) -> str:
        parse_duration(text)
        return text
