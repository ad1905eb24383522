"""A walk-forward backtest of one forecaster under one decision rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd

from truetune.core.clock import Window
from truetune.core.costs import CostModel
from truetune.core.errors import InputError
from truetune.core.ledger import Ledger
from truetune.core.metrics import measure
from truetune.core.space import Space
from truetune.learn.catalogue import as_model
from truetune.venues.markets.policy import DEFAULT_MIN_EDGE, Policy
from truetune.venues.markets.reading import read_panel
from truetune.venues.markets.settings import MarketSettings
from truetune.venues.markets.signal import MarketSignal
from truetune.venues.markets.venue import market_strategy

_METRICS = ("trades", "total_pnl", "mean_pnl", "hit_rate", "brier")
_DEFAULT_COSTS = CostModel(fee_bps=30)
_ENDLESS_STAKES = 1e6  # these calls have no bankroll


@dataclass(frozen=True)
class TradePolicy:
    """The decision rule: which bin and side of each market to buy, and at what edge."""

    selection: str = "best_edge"
    directions: Sequence[str] = ("yes", "no")
    min_edge: float | None = DEFAULT_MIN_EDGE

    def __post_init__(self) -> None:
        given = [self.directions] if isinstance(self.directions, str) else self.directions
        sides = {str(side).lower() for side in given}
        if not sides or sides - {"yes", "no"}:
            raise InputError(f'directions takes "yes", "no" or both, not {self.directions!r}')
        object.__setattr__(self, "directions", tuple(sorted(sides, reverse=True)))
        Policy.parse(self.as_table())

    @classmethod
    def live(cls, min_edge: float = DEFAULT_MIN_EDGE, directions: Sequence[str] = ("yes", "no")) -> Self:
        """Per market, the bin and side with the best edge after fees, if it reaches `min_edge`."""
        return cls("best_edge", directions, min_edge)

    @classmethod
    def top_bin_yes(cls) -> Self:
        """In every market, YES on the bin that the model rates likeliest."""
        return cls("top_prob", ("yes",), None)

    @classmethod
    def from_dict(cls, block: Mapping[str, Any] | None) -> Self:
        return cls.top_bin_yes() if block is None else cls(**block)

    def to_dict(self) -> dict[str, Any]:
        return {"selection": self.selection, "directions": list(self.directions), "min_edge": self.min_edge}

    def as_table(self) -> dict[str, Any]:
        """As a study's `[policy]` table."""
        sides = self.directions[0] if len(self.directions) == 1 else "both"
        return {"selection": self.selection, "sides": sides, "min_edge": self.min_edge or 0.0}


@dataclass(frozen=True)
class Terms:
    """All that shapes a walk-forward backtest but the model and the data."""

    policy: TradePolicy
    costs: CostModel
    stride: int
    min_train_rows: int
    flat_stake: float

    @classmethod
    def of(
        cls,
        policy: TradePolicy | None,
        costs: CostModel | None,
        taker_bps: float | None,
        stride: int,
        min_train_rows: int,
        flat_stake: float,
    ) -> Self:
        if costs is not None and taker_bps is not None:
            raise InputError("give taker_bps or costs, not both: costs holds the fee")
        given = costs or ({} if taker_bps is None else {"taker_bps": taker_bps})
        costs = MarketSettings.parse({"costs": given}).costs.over(_DEFAULT_COSTS)
        terms = cls(policy or TradePolicy.top_bin_yes(), costs, stride, min_train_rows, flat_stake)
        terms.settings()
        return terms

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "policy": self.policy.to_dict(), "costs": self.costs.model_dump()}

    def tables(self) -> dict[str, Any]:
        """As a study's keys. Unlike a study, it fills at the quote unless the costs say otherwise."""
        stakes = {"stake": self.flat_stake, "bankroll": self.flat_stake * _ENDLESS_STAKES}
        return {
            "policy": self.policy.as_table() | stakes,
            "costs": {"half_spread": 0.0, "price_floor": 0.0} | self.costs.model_dump(exclude_none=True),
            "stride": self.stride,
            "min_train_rows": self.min_train_rows,
        }

    def settings(self) -> MarketSettings:
        return MarketSettings.parse(self.tables())


@dataclass(frozen=True)
class Evaluation:
    """`trades` has a row a bet. Its `realized_pnl` is NaN while the market is unresolved."""

    trades: pd.DataFrame = field(repr=False)
    metrics: dict[str, float]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, ledger: Ledger, notes: tuple[str, ...]) -> Self:
        made, metrics = ledger.trades, measure(ledger)
        names = {
            "instrument": "market_id",
            "bin": "outcome_label",
            "side": "direction",
            "entry_time": "decision_date",
        }
        trades = made.rename(columns=names).assign(realized_pnl=made["pnl"].where(made["outcome"] != "open"))
        return cls(trades, {name: metrics[name] for name in _METRICS}, (*ledger.notes, *notes))


def rolling_origin_eval(
    panel: Any,
    model: Any,
    min_train_rows: int = 20,
    stride: int = 10,
    flat_stake: float = 1.0,
    taker_bps: float | None = None,
    costs: CostModel | None = None,
    policy: TradePolicy | None = None,
) -> Evaluation:
    """Trade every date with a copy of `model`, refitted each `stride` dates on the markets settled by then.

    With no `policy` it buys the top bin of every market; with no costs it pays 30 bp and fills at the quote.
    """
    settings = Terms.of(policy, costs, taker_bps, stride, min_train_rows, flat_stake).settings()
    data, strategy = (
        read_panel(panel, settings),
        market_strategy(MarketSignal(as_model(model), Space({}), settings)),
    )
    window = Window(strategy.signal.first_period(data), len(data.times))
    return Evaluation.of(strategy.backtest(data, [{}], window), data.notes)
