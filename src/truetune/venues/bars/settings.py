"""The `[account]` table."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_serializer,
)

from truetune.core.arrays import Floats
from truetune.core.costs import REST, AnnualRate
from truetune.core.errors import InputError, unknown
from truetune.core.settings import Settings

# Spelled out only when changed, so that a study without them keeps the identity by which its runs resume.
_UNSAID = {"cash_rate": None, "fill": "open", "rebalance": None, "multiplier": None}
_CALENDARS = ("D", "W", "MS", "QS", "YS")
_IN_WORDS = {"DAILY": "D", "WEEKLY": "W", "MONTHLY": "MS", "M": "MS", "QUARTERLY": "QS", "YEARLY": "YS"}


class CashAccount(Settings):
    """What the `[account]` tables of bars and options share."""

    cash: float = Field(100_000.0, gt=0)
    cash_rate: AnnualRate | None = None  # a year, on idle cash; by default the study's `risk_free`

    @model_serializer(mode="wrap")
    def _without_the_unsaid(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialise(self).items() if value != _UNSAID.get(key, ...)}

    def earning(self, risk_free: float) -> Self:
        return (
            self.model_copy(update={"cash_rate": risk_free}) if risk_free and self.cash_rate is None else self
        )


class Account(CashAccount):
    """The `[account]` table on bars."""

    # Also a file of dated rates, or rates by date.
    cash_rate: float | str | dict[str, float] | None = None  # type: ignore[assignment]
    # Shares or contracts that an order is a multiple of; 0 allows any fraction, but of a future.
    lot: NonNegativeFloat | dict[str, NonNegativeFloat] = 0.0
    max_leverage: float = Field(1.0, gt=0)  # gross positions over equity, checked as orders fill
    max_positions: int | None = Field(None, ge=1)
    fill: Literal["open", "close"] = "open"
    rebalance: str | Annotated[float, Field(gt=0, lt=1)] | None = None  # a calendar, or a drift band
    multiplier: PositiveFloat | dict[str, PositiveFloat] | None = None  # money a point; it makes a future

    @field_validator("cash_rate", mode="before")
    @classmethod
    def _dated_or_not(cls, given: Any) -> Any:
        if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
            given = given.iloc[:, 0]
        if isinstance(given, pd.Series | Mapping):
            rates = pd.Series(given, dtype=float).dropna()
            if rates.empty or pd.api.types.is_numeric_dtype(rates.index):
                raise ValueError("a series of rates needs dates as its index")
            return dict(zip(pd.to_datetime(rates.index).strftime("%Y-%m-%d"), rates.tolist(), strict=True))
        if isinstance(given, int | float):
            try:
                return TypeAdapter(AnnualRate).validate_python(given)
            except ValidationError as error:
                raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        return str(given) if isinstance(given, Path) else given

    @field_validator("fill", mode="before")
    @classmethod
    def _any_case(cls, given: Any) -> Any:
        return given.lower() if isinstance(given, str) else given

    @field_validator("rebalance", mode="wrap")
    @classmethod
    def _calendar_or_band(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        if isinstance(given, str):
            if (calendar := _IN_WORDS.get(given.upper(), given.upper())) in _CALENDARS:
                return calendar
        elif given is None or (isinstance(given, float) and 0 < given < 1):
            return validate(given)
        raise ValueError(f"write one of {', '.join(_CALENDARS)}, or a drift band such as 0.05, not {given!r}")

    def multiplier_of(self, symbol: str) -> float | None:
        """None for what is no future."""
        return _of(self.multiplier, symbol)

    def multipliers(self, symbols: Iterable[str]) -> Floats:
        """The units of the price in one share or contract of each."""
        return np.array([self.multiplier_of(symbol) or 1.0 for symbol in symbols])

    def lot_of(self, symbol: str) -> float:
        """In units of the price, of which a contract has `multiplier`."""
        lot = _of(self.lot, symbol) or 0.0
        return lot if (multiplier := self.multiplier_of(symbol)) is None else (lot or 1.0) * multiplier

    @property
    def tables(self) -> dict[str, Mapping[str, float]]:
        """The settings that are given by symbol."""
        return {name: own for name in ("lot", "multiplier") if isinstance(own := getattr(self, name), dict)}


def _of(setting: float | Mapping[str, float] | None, symbol: str) -> float | None:
    return setting.get(symbol, setting.get(REST)) if isinstance(setting, Mapping) else setting


def refuse_unknown_symbols(
    place: str, tables: Mapping[str, Collection[str]], symbols: Collection[str]
) -> None:
    for name, table in tables.items():
        if strays := set(table) - {*symbols, REST}:
            raise InputError(f"{place}.{name}: {unknown('symbol', min(strays), symbols)}")
