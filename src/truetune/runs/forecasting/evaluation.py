"""A walk-forward backtest of one forecaster under one decision rule, and its record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd

from truetune.audit.case import SEARCH
from truetune.core.costs import CostModel
from truetune.core.errors import InputError
from truetune.io.documents import plain_data
from truetune.runs.definitions.working_state import watching
from truetune.runs.record import make_record
from truetune.runs.setup import MarketSetup, prepare_market
from truetune.runs.study import gather_study
from truetune.runs.tuning import run_backtest as run_study_backtest
from truetune.venues.markets.policy import DEFAULT_MIN_EDGE, Policy
from truetune.venues.markets.settings import MarketSettings

_METRICS = ("trades", "total_pnl", "mean_pnl", "hit_rate", "brier")
_COLUMNS = {
    "instrument": "market_id",
    "bin": "outcome_label",
    "side": "direction",
    "entry_time": "decision_date",
}
_DEFAULT_COSTS = CostModel(fee_bps=30)
_ENDLESS_STAKES = 1e6  # these calls have no bankroll
# LightGBM's own, as `LGBMForecaster` has them, for all that the built-in model would otherwise search.
_LIBRARY_DEFAULTS = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "num_leaves": 31,
    "min_child_samples": 20,
    "subsample": 1.0,
    "colsample_bytree": 1.0,
    "reg_lambda": 0.0,
}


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
        MarketSettings.parse(terms.tables())  # a wrong value is refused now, not at the first backtest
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

    def setup(self, model: Any, panel: Any, **keys: Any) -> MarketSetup:
        """The study of `model` on all of `panel`."""
        keys = {"venue": "markets", "holdout": 0, **self.tables(), **keys}
        return prepare_market(gather_study(model, panel, keys))


@dataclass(frozen=True)
class Evaluation:
    """One walk-forward backtest. `trades` has a row a bet, whose `realized_pnl` is NaN until its market resolves."""

    trades: pd.DataFrame = field(repr=False)
    metrics: dict[str, float]
    notes: tuple[str, ...]


def _evaluation(setup: MarketSetup) -> Evaluation:
    graded = run_study_backtest(setup, {}).grades[SEARCH]
    made = graded.ledger.trades
    trades = made.rename(columns=_COLUMNS).assign(realized_pnl=made["pnl"].where(made["outcome"] != "open"))
    metrics = {name: graded.metrics[name] for name in _METRICS}
    return Evaluation(trades, metrics, (*graded.ledger.notes, *setup.data.notes))


@watching()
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
    It is a `backtest` with no hold-out, and so enters the research history.
    """
    terms = Terms.of(policy, costs, taker_bps, stride, min_train_rows, flat_stake)
    return _evaluation(terms.setup(model, panel))


def resolve_seeds(seed: int = 0, *, optuna: int | None = None) -> dict[str, int]:
    """A run's randomness in one place. `optuna` is the `random_state` of the search that tuned it."""
    seeds = dict.fromkeys(("python_random", "numpy", "lightgbm"), seed)
    return seeds if optuna is None else seeds | {"optuna": optuna}


@dataclass(frozen=True)
class BacktestConfig:
    """All that shapes a `run_backtest` but the data and the seeds. Make one with `resolve`."""

    plugin: str  # a label for the kind of market
    model_params: Mapping[str, Any]
    terms: Terms
    tuning: Mapping[str, Any] | None = None

    @classmethod
    def resolve(
        cls,
        plugin: str = "",
        model_params: Mapping[str, Any] | None = None,
        *,
        stride: int = 10,
        min_train_rows: int = 20,
        flat_stake: float = 1.0,
        taker_bps: float | None = None,
        costs: CostModel | None = None,
        policy: TradePolicy | None = None,
        tuning: Mapping[str, Any] | None = None,
    ) -> Self:
        """`model_params` are `LGBMForecaster`'s, and `tuning` is a tuner's `tuning_config()`."""
        terms = Terms.of(policy, costs, taker_bps, stride, min_train_rows, flat_stake)
        return cls(plugin, dict(model_params or {}), terms, tuning)

    def to_dict(self) -> dict[str, Any]:
        tuned = {} if self.tuning is None else {"tuning": self.tuning}
        config = {"plugin": self.plugin, "model_params": self.model_params, **self.terms.to_dict(), **tuned}
        plain: dict[str, Any] = plain_data(config)
        return plain


@dataclass(frozen=True)
class BacktestRecord:
    """What `capture_backtest` returns."""

    config: dict[str, Any]
    seeds: dict[str, int]
    _record: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """A record like any run's. Save it as JSON, alone or under the key "reproducibility"."""
        return {**self._record, "config": self.config, "seeds": self.seeds}


def _setup(panel: Any, config: BacktestConfig, seeds: Mapping[str, int]) -> MarketSetup:
    params = {**_LIBRARY_DEFAULTS, "random_state": seeds["lightgbm"], **config.model_params}
    space = {name: {"choices": [value]} for name, value in params.items()}
    return config.terms.setup("lightgbm", panel, space=space)


def run_backtest(panel: Any, config: BacktestConfig, seeds: Mapping[str, int] | None = None) -> Evaluation:
    """`rolling_origin_eval` of the `LGBMForecaster` that `config` describes."""
    return _evaluation(_setup(panel, config, seeds or resolve_seeds()))


def capture_backtest(
    panel: Any,
    config: BacktestConfig,
    seeds: Mapping[str, int],
    metrics: Mapping[str, float],
    *,
    source: str | Path,
) -> BacktestRecord:
    """The record of a `run_backtest`, to reproduce or to paper trade. Both read the panel from the file `source`."""
    setup = _setup(panel, config, seeds)
    result = run_study_backtest(setup, {})
    record = make_record(setup, Path.cwd(), result.pick, {SEARCH: metrics})
    record["study"]["data"] = str(Path(source).expanduser().resolve())
    # No equity.csv will lie beside it, and paper results are tested against that curve.
    record["equity"] = result.equity[["time", "window", "equity"]].astype({"time": str}).to_dict("list")
    return BacktestRecord(config.to_dict(), dict(seeds), record)
