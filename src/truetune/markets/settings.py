"""The keys of a study that belong to prediction markets."""

from pydantic import Field, field_validator

from truetune.core.costs import CostModel
from truetune.markets.fees import check_fee_category
from truetune.markets.forecasts import Calibration
from truetune.markets.policy import Policy
from truetune.markets.reading import ReadSettings

DEFAULT_COSTS = CostModel(fee_bps=30)
_WITHOUT_A_BOOK = {"half_spread": 0.01, "price_floor": 0.02}
_CHARGED = ("fee_bps", "slippage_bps", "commission", "fee_curve", "fee_category", "fee_rate", "depth")


class MarketSettings(ReadSettings):
    costs: CostModel = Field(DEFAULT_COSTS, validate_default=True)
    policy: Policy = Policy()
    min_train_rows: int = Field(200, ge=0)
    stride: int | None = Field(None, ge=1)  # decision times between fits; by default, as settled rows grow
    calibration: Calibration = "none"
    price_features: bool = False  # give them to the model beside its own; one that has none always gets them
    compare_rules: bool = False  # show which model the top-bin rule and the live rule each choose

    @field_validator("costs")
    @classmethod
    def _completed(cls, costs: CostModel) -> CostModel:
        costs.refuse_beyond("prediction markets", *_CHARGED, *_WITHOUT_A_BOOK)
        check_fee_category(costs)
        unset = {name: value for name, value in _WITHOUT_A_BOOK.items() if getattr(costs, name) is None}
        return costs.model_copy(update=unset)
