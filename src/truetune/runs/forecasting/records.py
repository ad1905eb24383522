"""A LightGBM backtest of a panel, and its record for `truetune reproduce`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from truetune.audit.auditor import SEARCH
from truetune.core.costs import CostModel
from truetune.io.documents import plain_data
from truetune.runs.forecasting.evaluation import Evaluation, Terms, TradePolicy
from truetune.runs.record import make_record
from truetune.runs.setup import MarketSetup, prepare
from truetune.runs.study import Study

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


def resolve_seeds(seed: int = 0, *, optuna: int | None = None) -> dict[str, int]:
    """A run's randomness in one place. `optuna` is the `random_state` of the search that tuned it."""
    seeds = dict.fromkeys(("python_random", "numpy", "lightgbm"), seed)
    return seeds if optuna is None else seeds | {"optuna": optuna}


@dataclass(frozen=True)
class BacktestConfig:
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
    config: dict[str, Any]
    seeds: dict[str, int]
    _record: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """A record like any run's. Save it as JSON, alone or under the key "reproducibility"."""
        return {**self._record, "config": self.config, "seeds": self.seeds}


def _setup(panel: Any, config: BacktestConfig, seeds: Mapping[str, int]) -> MarketSetup:
    params = {**_LIBRARY_DEFAULTS, "random_state": seeds["lightgbm"], **config.model_params}
    space = {name: {"choices": [value]} for name, value in params.items()}
    keys = {"strategy": "lightgbm", "venue": "markets", "data": panel, "holdout": 0, "space": space}
    setup = prepare(Study.of(keys | config.terms.tables(), Path.cwd()))
    assert isinstance(setup, MarketSetup)
    return setup


def run_backtest(panel: Any, config: BacktestConfig, seeds: Mapping[str, int] | None = None) -> Evaluation:
    """`rolling_origin_eval` of the `LGBMForecaster` that `config` describes."""
    setup = _setup(panel, config, seeds or resolve_seeds())
    ledger = setup.strategy.backtest(setup.data, [dict(setup.strategy.space.fixed)], setup.windows[SEARCH])
    return Evaluation.of(ledger, setup.data.notes)


def capture_backtest(
    panel: Any,
    config: BacktestConfig,
    seeds: Mapping[str, int],
    metrics: Mapping[str, float],
    *,
    source: str | Path,
) -> BacktestRecord:
    """The record of a `run_backtest`. `source` is the file that `reproduce` will read the panel from."""
    setup = _setup(panel, config, seeds)
    record = make_record(setup, Path.cwd(), [dict(setup.strategy.space.fixed)], {SEARCH: metrics})
    record["study"]["data"] = str(Path(source).expanduser().resolve())
    return BacktestRecord(config.to_dict(), dict(seeds), record)
