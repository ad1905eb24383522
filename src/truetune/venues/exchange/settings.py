"""The tables of a study that belong to the exchange venue."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from truetune.core.costs import CostModel
from truetune.core.errors import unknown
from truetune.core.settings import Settings, Words
from truetune.venues.exchange.reading.runner_table import RunnerTableSettings
from truetune.venues.exchange.tape import Listing

# Betfair's event type ids.
SPORTS = {
    "football": "1",
    "soccer": "1",
    "tennis": "2",
    "golf": "3",
    "cricket": "4",
    "horse racing": "7",
    "greyhound racing": "4339",
    "basketball": "7522",
}
_USUAL_COMMISSION = 0.05


class ExchangeAccount(Settings):
    """The `[account]` table. Money is in the stream's currency, and times are in seconds."""

    bank: float = Field(10_000.0, gt=0)  # returns are shares of it
    max_exposure: float = Field(100.0, gt=0)  # the most that one market may lose
    min_stake: float = Field(1.0, ge=0)
    latency: float = Field(0.12, ge=0)  # from an update to the exchange having our bet
    cancel_latency: float = Field(0.17, ge=0)
    max_gap: float = Field(120.0, gt=0)  # a longer silence in a market starts the step's state afresh

    @model_validator(mode="after")
    def _within_the_bank(self) -> Self:
        if self.max_exposure > self.bank:
            raise ValueError(f"max_exposure ({self.max_exposure:g}) is over the bank ({self.bank:g})")
        return self


class Filter(Settings):
    """The `[filter]` table: which markets are traded, and when. Times are seconds before the start."""

    sports: Words = ()
    market_types: Words = ()
    market_ids: Words = ()
    from_seconds: float | None = None
    to_seconds: float | None = None
    in_play: bool = True

    @field_validator("sports")
    @classmethod
    def _as_ids(cls, sports: tuple[str, ...]) -> tuple[str, ...]:
        names = [sport.lower().replace("_", " ").strip() for sport in sports]
        for name in names:
            if not name.isdigit() and name not in SPORTS:
                raise ValueError(f"{unknown('sport', name, SPORTS)} (or give Betfair's event type id)")
        return tuple(SPORTS.get(name, name) for name in names)

    @field_validator("market_types")
    @classmethod
    def _as_codes(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name.strip().upper().replace(" ", "_") for name in names)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        earliest, latest = self.from_seconds, self.to_seconds
        if earliest is not None and latest is not None and earliest <= latest:
            raise ValueError("from_seconds must be above to_seconds: both count down to the start")
        return self

    def keeps(self, market: Listing) -> bool:
        in_sport = not self.sports or market.sport in self.sports
        is_named = not self.market_ids or market.market_id in self.market_ids
        return in_sport and is_named and (not self.market_types or market.market_type in self.market_types)


class ExchangeSettings(Settings):
    costs: CostModel = CostModel()
    account: ExchangeAccount = ExchangeAccount()
    filter: Filter = Filter()
    runner_table: RunnerTableSettings | None = None
    show_market: str | None = None  # in the report; by default the one with the most bets in the last window

    @property
    def terms(self) -> str:
        """All that a replay depends on, as a key."""
        return f"{self.sets_commission} {self.model_dump_json(include={'costs', 'account', 'filter'})}"

    @property
    def sets_commission(self) -> bool:
        return "commission" in self.costs.model_fields_set

    def commission(self, market: Listing) -> float:
        if self.sets_commission:
            return self.costs.commission
        return _USUAL_COMMISSION if market.base_rate is None else market.base_rate
