"""What trading costs. Every venue prices its fills with this one model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from truetune.core.errors import InputError
from truetune.core.settings import Settings

BASIS_POINT = 1e-4
_FREE = dict.fromkeys(
    ("fee_bps", "slippage_bps", "borrow_rate", "commission", "per_contract", "half_spread", "price_floor"),
    0.0,
)
REST = "rest"  # in a table by symbol, the key for those that it does not name
_BY_SYMBOL = ("fee_bps", "slippage_bps", "borrow_rate", "funding", "per_unit", "min_fee")
# Spelled out only when set, so that a study without them keeps the identity by which its runs resume.
_OPTIONAL = ("per_unit", "min_fee")
_IN_PLACE_OF_THE_FLAT_FEE = frozenset({"fee_curve", "fee_rate", "commission"})


def _query_percentage(rate: float) -> float:
    if abs(rate) >= 1:
        raise ValueError(f"{rate:g} would be {rate:.0%}; for {rate:g}% write {rate / 100:g}")
    return rate


Share = Annotated[float, AfterValidator(_query_percentage)]
AnnualRate = Share


class CostModel(Settings):
    """The `[costs]` table, or "free". A study fills in what it leaves out from the venue's defaults."""

    fee_bps: float = Field(0.0, ge=0, lt=10_000)  # of the value traded, on each side; also `taker_bps`
    slippage_bps: float = Field(0.0, ge=0, lt=10_000)  # each fill is this much worse than the quoted price
    borrow_rate: AnnualRate = Field(0.0, ge=0)  # a year, on short positions and on borrowed cash
    funding: str | None = None  # a file of funding payments, or the column of the bars that holds them
    per_unit: float = Field(0.0, ge=0)  # money for each share or contract, on each side
    min_fee: float = Field(0.0, ge=0)  # the least that one fill pays in fees
    commission: Share = Field(0.0, ge=0)  # of each market's net winnings: 0.05 is 5%
    per_contract: float = Field(0.0, ge=0)  # the commission on each option bought, sold or exercised
    # Contracts that pay 0 to 1. A curve charges rate x contracts x price x (1 - price).
    fee_curve: Literal["kalshi", "polymarket"] | None = None
    fee_category: str | None = None  # which of Polymarket's rates applies
    fee_rate: Share | None = Field(None, ge=0)  # in place of the curve's own rates
    fee_rounding: float | None = Field(
        None, ge=0, le=0.01
    )  # an order's curve fee goes up to a multiple of it
    # What a resting order pays in place of `fee_bps`, and of the curve's rate.
    maker_bps: float | None = Field(None, ge=0, lt=10_000)
    maker_rate: Share | None = Field(None, ge=0)
    depth: float | None = Field(None, gt=0)  # the stake on offer at a quote that shows no size
    half_spread: float | None = Field(None, ge=0, lt=0.5)  # added where the data has no bid and ask
    price_floor: float | None = Field(None, ge=0, lt=0.5)  # the least such a contract costs
    # The costs that were given as tables. Their own fields are then for the symbols left out.
    by_symbol: dict[str, dict[str, Any]] = Field(default_factory=dict)

    if TYPE_CHECKING:

        def __init__(self, **given: Any) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _other_spellings(cls, given: Any) -> Any:
        if isinstance(given, str):
            if given.strip().lower() != "free":
                raise ValueError(f'give a table such as {{ fee_bps = 5 }}, or "free", not {given!r}')
            return _FREE
        if not isinstance(given, Mapping):
            return given
        if "fee_bps" in given and "taker_bps" in given:
            raise ValueError("taker_bps is another name for fee_bps; give one of them")
        costs = {"fee_bps" if key == "taker_bps" else key: value for key, value in given.items()}
        for name in _BY_SYMBOL:
            if isinstance(costs.get(name), Mapping):
                table = {
                    str(symbol): cls._checked(name, symbol, own) for symbol, own in costs.pop(name).items()
                }
                costs |= {name: table.pop(REST)} if REST in table else {}
                costs["by_symbol"] = {**costs.get("by_symbol", {}), name: table}
        return costs

    @classmethod
    def _checked(cls, name: str, symbol: object, value: object) -> Any:
        try:
            return getattr(cls.parse({name: value}), name)
        except InputError as error:
            raise ValueError(f"for {symbol}, {error}") from None

    @model_serializer(mode="wrap")
    def _as_written(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        costs = {name: value for name, value in serialise(self).items() if value or name not in _OPTIONAL}
        for name, table in costs.pop("by_symbol", {}).items():
            costs[name] = table | ({REST: costs[name]} if costs.get(name) is not None else {})
        return costs

    def __hash__(self) -> int:
        return hash(repr(self))

    def of(self, symbol: str) -> "CostModel":
        """The costs of one symbol."""
        if not self.by_symbol:
            return self
        own = {name: table[symbol] for name, table in self.by_symbol.items() if symbol in table}
        return self.model_copy(update=own | {"by_symbol": {}})

    @field_validator("fee_curve", "fee_category", mode="before")
    @classmethod
    def _any_case(cls, word: Any) -> Any:
        return word.lower() if isinstance(word, str) else word

    @property
    def taker_bps(self) -> float:
        return self.fee_bps

    @property
    def fee(self) -> float:
        return self.fee_bps * BASIS_POINT

    @property
    def slippage(self) -> float:
        return self.slippage_bps * BASIS_POINT

    def over(self, defaults: "CostModel") -> "CostModel":
        """These costs, with `defaults` for the keys left out. `model_fields_set` stays the keys named."""
        named = {name: getattr(self, name) for name in self.model_fields_set}
        usual = dict(defaults)
        if any(named.get(name) is not None for name in _IN_PLACE_OF_THE_FLAT_FEE):
            usual["fee_bps"] = 0.0
        return CostModel.model_construct(_fields_set=set(named), **(usual | named))

    def refuse_beyond(self, venue: str, *charged: str) -> None:
        """A cost that the venue would ignore is an error, since the result would flatter."""
        taken = ", ".join(name for name in charged if name != "by_symbol")
        for name, value in self:
            if name == "by_symbol" and value and name not in charged:
                raise InputError(f"costs.{next(iter(value))} must be one value for {venue}, not a table")
            if value and name not in charged:
                raise InputError(f"costs.{name} does not apply to {venue}, which take: {taken}")

    @property
    def origin(self) -> str:
        """Where a venue's completed costs came from, for its notes."""
        if not self.model_fields_set:
            return "the default; set your own in [costs]"
        kept = [name for name, value in self if value and name not in self.model_fields_set]
        return f"as set, with the default {' and '.join(kept)}" if kept else "as set"

    def in_words(self) -> str:
        parts = [f"{self.fee_bps:g} bp fee and {self.slippage_bps:g} bp slippage a side"]
        if self.borrow_rate:
            parts.append(f"{self.borrow_rate * 100:g}% a year to borrow")
        if self.funding:
            parts.append("funding payments")
        if self.per_unit:
            parts.append(f"{self.per_unit:g} a share or contract")
        if self.min_fee:
            parts.append(f"at least {self.min_fee:g} a fill")
        if self.by_symbol:
            parts.append(f"{' and '.join(self.by_symbol)} by symbol")
        if self.per_contract:
            parts.append(f"{self.per_contract:g} a contract")
        if self.commission:
            parts.append(f"{self.commission * 100:g}% commission on net winnings")
        if self.fee_rate:
            parts.append(f"a fee curve at rate {self.fee_rate:g}")
        elif self.fee_curve and self.fee_rate is None:
            parts.append(f"{self.fee_curve.title()}'s fee curve")
        if self.depth:
            parts.append(f"at most {self.depth:g} staked at a quote")
        return ", ".join(parts)
