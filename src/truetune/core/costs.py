"""What trading costs. Every venue prices its fills with this one model."""

from typing import Annotated

from pydantic import AfterValidator, Field

from truetune.core.settings import Settings

BASIS_POINT = 1e-4


def _query_percentage(rate: float) -> float:
    if abs(rate) >= 1:
        raise ValueError(f"{rate:g} would be {rate:.0%} a year; for {rate:g}% write {rate / 100:g}")
    return rate


AnnualRate = Annotated[float, AfterValidator(_query_percentage)]


class CostModel(Settings):
    """The `[costs]` table. Anything left out of it is free; with no table, the venue's default applies."""

    fee_bps: float = Field(0.0, ge=0, lt=10_000)  # of the value traded, on each side
    slippage_bps: float = Field(0.0, ge=0, lt=10_000)  # each fill is this much worse than the quoted price
    borrow_rate: AnnualRate = Field(0.0, ge=0)  # a year, on short positions and on borrowed cash
    funding: str | None = None  # a file of funding payments, or the column of the bars that holds them
    commission: float = Field(0.0, ge=0, lt=1)  # a share of each market's net winnings: 0.05 is 5%

    @property
    def fee(self) -> float:
        return self.fee_bps * BASIS_POINT

    @property
    def slippage(self) -> float:
        return self.slippage_bps * BASIS_POINT

    def in_words(self) -> str:
        parts = [f"{self.fee_bps:g} bp fee and {self.slippage_bps:g} bp slippage a side"]
        if self.borrow_rate:
            parts.append(f"{self.borrow_rate * 100:g}% a year to borrow")
        if self.funding:
            parts.append("funding payments")
        if self.commission:
            parts.append(f"{self.commission * 100:g}% commission on net winnings")
        return ", ".join(parts)
