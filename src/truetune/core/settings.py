"""The base of every table in a study file, and its error messages."""

from collections.abc import Mapping
from datetime import time
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from truetune.core.errors import InputError, unknown


def _one_or_many(given: object) -> object:
    given = [given] if isinstance(given, str | int | time) else given
    return [str(each) for each in given] if isinstance(given, list | tuple) else given


Words = Annotated[tuple[str, ...], BeforeValidator(_one_or_many)]  # a single one needs no list


class Settings(BaseModel):
    """Frozen, validated settings that answer a misspelt key with its nearest match."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(unknown("setting", key, cls.model_fields))
        return given

    @classmethod
    def parse(cls, given: object, place: str = "") -> Self:
        """Validate `given`, or raise an InputError that names each wrong key under `place`."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = []
            for problem in error.errors():
                key = ".".join(str(part) for part in (place, *problem["loc"]) if part != "")
                message = problem["msg"].removeprefix("Value error, ")
                if problem["type"] not in ("value_error", "missing"):
                    message += f", not {problem['input']!r}"
                problems.append(f"{key}: {message}" if key else message)
            raise InputError("; ".join(problems)) from None
