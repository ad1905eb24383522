"""The keys of a study that belong to prediction markets."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidatorFunctionWrapHandler, field_validator

from truetune.core.costs import CostModel
from truetune.venues.markets.fees import check_fee_category
from truetune.venues.markets.forecasts import Calibration
from truetune.venues.markets.policy import Policy
from truetune.venues.markets.reading import ReadSettings

_CHARGED = (
    *("fee_bps", "slippage_bps", "commission", "fee_curve", "fee_category", "fee_rate"),
    *("fee_rounding", "depth", "half_spread", "price_floor", "maker_bps", "maker_rate"),
)


class MarketSettings(ReadSettings):
    costs: CostModel = CostModel()  # as named; the fee that is left out depends on the table
    policy: Policy = Policy()
    min_train_rows: int = Field(200, ge=0)  # by default none for `column`, which fits nothing
    # Decision times between fits. "auto" refits as the settled rows grow or the model ages; None only as they grow.
    stride: Annotated[int, Field(ge=1)] | Literal["auto"] | None = "auto"
    calibration: Calibration = "none"
    anchor: float = Field(0.0, ge=0, le=1)  # the weight of the market's own odds in each forecast
    normalise: bool = False  # scale each market's forecasts to sum to its number of winners
    price_features: bool = False  # give them to the model beside its own; one that has none always gets them
    compare_rules: bool = False  # show which model the top-bin rule and the live rule each choose

    @field_validator("costs", mode="wrap")
    @classmethod
    def _checked(cls, given: Any, parse: ValidatorFunctionWrapHandler) -> CostModel:
        costs: CostModel = parse(given)
        costs.refuse_beyond("prediction markets", *_CHARGED)
        check_fee_category(costs)
        is_free = isinstance(given, str)  # then neither Kalshi's curve nor a stored rate applies
        return costs.model_copy(update={"fee_curve": None, "fee_rate": 0.0}) if is_free else costs

    @field_validator("stride", mode="before")
    @classmethod
    def _known_stride(cls, given: Any) -> Any:
        word = given.strip().lower() if isinstance(given, str) else given
        if word not in ("auto", "growth", None) and not (
            str(word).removesuffix(".0").isdigit() and float(word)
        ):
            raise ValueError(f'give a whole number from 1 up, "auto" or "growth", not {given!r}')
        return None if word == "growth" else word
