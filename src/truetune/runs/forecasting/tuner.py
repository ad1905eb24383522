"""A search for the forecaster that does best under the policy that will be traded."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.costs import CostModel
from truetune.core.dimensions import Choice, Dimension, Range
from truetune.core.errors import InputError, unknown
from truetune.core.progress import Progress
from truetune.core.space import Params, Space
from truetune.core.venue import Resolver, StrategySpec
from truetune.io.documents import plain_data
from truetune.learn.estimators import Estimator
from truetune.learn.model import Fitted
from truetune.runs.definitions.working_state import watching
from truetune.runs.forecasting.evaluation import Terms, TradePolicy
from truetune.runs.tuning import run_tune
from truetune.search.loop import Searched
from truetune.venues.markets.data import Panel
from truetune.venues.markets.settings import MarketSettings
from truetune.venues.markets.signal import MarketSignal, MarketStrategy
from truetune.venues.markets.venue import MarketVenue, market_strategy

if TYPE_CHECKING:
    import optuna

_METRICS = ("total_pnl", "mean_pnl", "hit_rate")
_PROBES = 200  # random walks through the function, to meet the parameters behind its conditions


@dataclass
class Suggester:
    """Stands in for `optuna.Trial`. It answers with the nearest allowed to `values`, or else at random."""

    values: Mapping[str, Any]
    seed: int = 0
    params: Params = field(default_factory=dict)
    asked: dict[str, Dimension] = field(default_factory=dict)

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> Any:
        return self._suggest(name, Range(float(low), float(high), step, log))

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> Any:
        return self._suggest(name, Range(int(low), int(high), step, log))

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return self._suggest(name, Choice(list(choices)))

    def _suggest(self, name: str, dimension: Dimension) -> Any:
        if name in self.values:
            code = dimension.code(self.values[name])
        else:
            code = float(dimension.spread(np.random.default_rng([self.seed, len(self.asked)]).random(1))[0])
        self.asked[name] = dimension
        return self.params.setdefault(name, dimension.value(code))


def suggested(function: Callable[[Any], Any], trial: Suggester) -> Params:
    params = function(trial)
    if not isinstance(params, Mapping):
        raise InputError(f"param_space must return a dict of parameters, not {type(params).__name__}")
    return dict(params)


def space_of(function: Callable[[Any], Any]) -> Space:
    """Every parameter that the function asks for, each over the widest of the ranges it is given."""
    dimensions: dict[str, Dimension] = {}
    for probe in range(_PROBES):
        suggested(function, trial := Suggester({}, probe))
        for name, new in trial.asked.items():
            old = dimensions.setdefault(name, new)
            if isinstance(old, Range) and isinstance(new, Range):
                dimensions[name] = replace(old, low=min(old.low, new.low), high=max(old.high, new.high))
            elif isinstance(old, Choice) and isinstance(new, Choice):
                dimensions[name] = Choice([*old.choices, *new.choices])
            else:
                raise InputError(
                    f"param_space asks for {name!r} both as a number and as a choice; use two names"
                )
    return Space.parse(dimensions)


class _Built(Estimator):
    def construct(self, params: Params) -> Any:
        return self.source(dict(params))


class _Suggested(MarketSignal):
    reserved: ClassVar = ("min_edge", "sides", "stake")

    def __init__(self, build: Any, param_space: Callable[[Any], Params], settings: MarketSettings) -> None:
        self._param_space = param_space
        super().__init__(_Built(build), space_of(param_space), settings)

    def expanded(self, params: Params) -> Params:
        return suggested(self._param_space, Suggester(params))


class _SuggestedMarkets(MarketVenue):
    """Prediction markets whose space is the function under the key `param_space`."""

    keys: ClassVar = (*MarketVenue.keys, "param_space")

    def __init__(self, tables: Mapping[str, Any], resolve: Resolver, spec: StrategySpec) -> None:
        others = dict(tables)
        self._param_space = others.pop("param_space")
        super().__init__(others, resolve, spec)

    def strategy(self) -> MarketStrategy:
        return market_strategy(_Suggested(self.spec.definition, self._param_space, self.settings))


class TunedForecaster:
    """Scores each trial by a walk-forward backtest of the whole panel: a `tune` with no hold-out and no verdict.

    `param_space` takes an Optuna-style trial and returns parameters, which `build_fn` makes into a model.
    Among them, `min_edge`, `sides` and `stake` go to the policy instead, and cost no fit.
    The search enters the research history, so later verdicts on the panel pay for it.
    """

    def __init__(
        self,
        build_fn: Callable[[Params], Any],
        param_space: Callable[[Any], Params],
        n_trials: int = 20,
        metric: str = "total_pnl",
        random_state: int = 0,
        stride: int = 10,
        min_train_rows: int = 20,
        flat_stake: float = 1.0,
        taker_bps: float | None = None,
        costs: CostModel | None = None,
        policy: TradePolicy | None = None,
        *,
        prune: bool | None = None,
        workers: int | None = None,
    ) -> None:
        if metric not in _METRICS:
            raise InputError(unknown("metric", metric, _METRICS))
        if n_trials < 1:
            raise InputError(f"n_trials must be at least 1, not {n_trials}")
        self.build_fn, self.param_space, self.metric = build_fn, param_space, metric
        self.n_trials, self.random_state, self.prune, self.workers = n_trials, random_state, prune, workers
        self.terms = Terms.of(policy, costs, taker_bps, stride, min_train_rows, flat_stake)
        self.best_params_: Params | None = None
        self.best_score_ = -np.inf

    @watching()
    def tune(self, panel: Any) -> Self:
        """Search, and set `best_params_` and `best_score_`."""
        search = {"trials": self.n_trials, "prune": self.prune, "seed": self.random_state}
        space = {"venue": _SuggestedMarkets, "param_space": self.param_space}
        setup = self.terms.setup(self.build_fn, panel, objective=self.metric, **search, **space)
        result = run_tune(setup, None, self.workers, audit=False, progress=Progress())
        trials, best = cast(Searched, result.searched).trials, result.best_trial
        if trials.errors:
            warnings.warn(trials.failures(), stacklevel=3)
        if best is None:
            warnings.warn(
                "No trial made a trade, so the search learned nothing and best_params_ is just the first trial. "
                "Lower min_edge, widen the panel, or reduce stride.",
                stacklevel=3,
            )
        self._signal, self._data = cast(_Suggested, setup.strategy.signal), cast(Panel, setup.data)
        self._result = result
        (self._point,) = result.space.batch(trials.points[[best or 0]])
        self.best_params_ = self._signal.expanded(self._point)
        self.best_score_ = float(trials.scores[best or 0])
        vars(self).pop("_final", None)
        return self

    def _tuned(self) -> Params:
        if self.best_params_ is None:
            raise InputError("this forecaster is not tuned yet; call tune first")
        return self.best_params_

    @property
    def best_policy_(self) -> TradePolicy:
        """The policy to trade, with any searched `min_edge` and `sides`."""
        params, policy = self._tuned(), self.terms.policy
        sides = params.get("sides", policy.directions)
        directions = ("yes", "no") if sides == "both" else sides
        return replace(policy, directions=directions, min_edge=params.get("min_edge", policy.min_edge))

    @property
    def study_(self) -> "optuna.Study":
        """The trials as an Optuna study, for its plots."""
        self._tuned()
        return self._result.to_optuna()

    @cached_property
    def _final(self) -> Fitted:
        self._tuned()
        return self._signal.refitted(self._data, self._point)

    def predict_proba(self, X: pd.DataFrame) -> Floats:
        """From the best model, fitted on every settled market of the panel."""
        final, names = self._final, list(self._signal.feature_names(self._data))
        return final.predict(X[names].to_numpy(np.float64))

    def tuning_config(self) -> dict[str, Any]:
        """How the parameters were chosen, with every default spelled out."""
        self._tuned()
        search = {"metric": self.metric, "n_trials": self.n_trials, "prune": self.prune}
        return {**search, **self.terms.to_dict(), "best_score": plain_data(self.best_score_)}
