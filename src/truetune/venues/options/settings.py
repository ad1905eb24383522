"""The option venue's keys in a study."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import Field, PositiveFloat, field_validator, model_validator

from truetune.core.costs import AnnualRate, CostModel
from truetune.core.settings import Settings
from truetune.venues.bars.reading import ReadOptions
from truetune.venues.bars.settings import CashAccount
from truetune.venues.options.chains.columns import ChainSpelling
from truetune.venues.options.surface import INDEX_SMILE, STOCK_SMILE, Smile

DEFAULT_COSTS = CostModel(slippage_bps=200, half_spread=0.01, per_contract=0.65)
QUOTED_COSTS = CostModel(half_spread=0.0, per_contract=0.65)  # real quotes bring their own spread

Skew = Annotated[float, Field(gt=-1, lt=1)]
Wings = Annotated[float, Field(ge=0, le=1.4)]  # beyond this, some butterflies would cost less than nothing
Step = Annotated[float, Field(gt=0)]


class OptionAccount(CashAccount):
    """The `[account]` table."""

    risk: float = Field(0.02, gt=0, le=1)  # the share of the opening cash at risk, split evenly over symbols
    lot: float = Field(0.0, ge=0)  # contracts that an order is a multiple of; 0 allows any fraction


class OptionTerms(Settings):
    """The `[options]` table. A table in place of a value gives one for each symbol."""

    chains: Any = None  # a file, folder or glob of end-of-day quotes, or a DataFrame of them
    read: ChainSpelling | None = None  # what those files cannot say for themselves
    spread_paid: float = Field(1.0, ge=0, le=1)  # 1 buys at the ask and sells at the bid; 0 trades at the mid

    iv: str | dict[str, str] | None = None  # a file or a column with the volatility index
    iv_at_the_money: bool = False  # it is the 30-day volatility at the money, not an index like VIX
    proxy_train: int = Field(504, ge=200)  # the first bars, on which the proxy is fitted and never traded
    skew: Skew | dict[str, Skew] | None = None
    wings: Wings | dict[str, Wings] | None = None
    reversion: float = Field(4.0, ge=0)  # how fast volatility returns to its usual level, a year
    rate: AnnualRate | dict[str, Any] = 0.0  # by default `risk_free`; a feature's table is in percent
    dividend: AnnualRate | dict[str, AnnualRate] = 0.0
    multiplier: float = Field(100.0, gt=0)
    strike_step: Step | dict[str, Step] | None = None
    eras: tuple[date, ...] = (date(2014, 1, 1), date(2019, 1, 1))

    noise: tuple[PositiveFloat, ...] = ()  # levels at which the tables by era are made again
    strategies: list[Any] | None = None  # those that "all_options" chooses among

    signal: Any = None  # a feature, or a fitted era model
    model: Any = None  # or a model of `features`, refitted as time goes on
    features: list[Any] | None = None
    predicts: Literal["size", "direction"] = "size"
    horizon: int = Field(21, ge=1)
    refit: float | None = Field(None, gt=0)  # as `learn.refit`
    rank: int = Field(252, ge=0)  # the signal becomes its rank among this many bars; 0 leaves it as it is

    @field_validator("noise", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [given] if isinstance(given, int | float) else given

    @field_validator("chains")
    @classmethod
    def _paths_as_text(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            return {symbol: cls._paths_as_text(own) for symbol, own in given.items()}
        if not (given is None or isinstance(given, str | Path | pd.DataFrame)):
            raise ValueError(f"give a file, a folder or a glob, or a table of those by symbol, not {given!r}")
        return str(given) if isinstance(given, Path) else given

    @model_validator(mode="after")
    def _one_signal(self) -> Self:
        if self.signal is not None and self.model is not None:
            raise ValueError("give a signal or a model, not both")
        if self.features is not None and self.model is None and not self.has_era_signal:
            raise ValueError('features need a model, such as model = "linear"')
        return self

    @property
    def has_era_signal(self) -> bool:
        return isinstance(self.signal, Mapping) and "era" in self.signal

    def of(self, name: str, symbol: str) -> Any:
        """One symbol's value of a setting; None where it has none."""
        value = getattr(self, name)
        if isinstance(value, dict):
            return next((each for key, each in value.items() if key.upper() == symbol.upper()), None)
        return value

    def smile(self, symbol: str, has_index: bool) -> Smile:
        usual = INDEX_SMILE if has_index else STOCK_SMILE
        skew, wings = self.of("skew", symbol), self.of("wings", symbol)
        if wings is None:
            wings = 0.0 if skew == 0 else usual.wings
        return Smile(usual.skew if skew is None else skew, wings)


class OptionSettings(Settings):
    costs: CostModel = Field(CostModel(), validate_default=True)
    account: OptionAccount = OptionAccount()
    read: ReadOptions = ReadOptions()
    warmup: int | None = Field(None, ge=0)
    options: OptionTerms = OptionTerms()

    @field_validator("costs")
    @classmethod
    def _completed(cls, costs: CostModel) -> CostModel:
        return costs.over(DEFAULT_COSTS)

    def costs_with(self, has_chains: bool) -> CostModel:
        return self.costs.over(QUOTED_COSTS) if has_chains else self.costs
