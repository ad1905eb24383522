"""A forecasting model and a betting policy, as a signal."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any, ClassVar, get_args

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.errors import InputError, unknown
from truetune.core.ledger import Ledger
from truetune.core.protocols import LeakyFeature, ModelSignal, Pick
from truetune.core.report_items import ReportItem
from truetune.core.space import Params, Space
from truetune.core.strategy import Strategy
from truetune.learn.forecasts import Forecaster
from truetune.learn.model import Fitted, Model
from truetune.venues.markets import forecasts, leaky_features, report
from truetune.venues.markets.builtins import PriceBias
from truetune.venues.markets.data import Panel
from truetune.venues.markets.forecasts import Calibration, Chances, MarketOrders, Walk
from truetune.venues.markets.policy import POLICY_NAMES, Policy
from truetune.venues.markets.price_features import PRICE_FEATURES
from truetune.venues.markets.settings import MarketSettings

MarketStrategy = Strategy[Panel, MarketOrders]
_FEW_MODELS = 32  # up to here a search fits them all, and may as well try policies in bulk


class MarketSignal(ModelSignal[Panel, MarketOrders]):
    # The other parameters are the model's.
    reserved: ClassVar[tuple[str, ...]] = (*POLICY_NAMES, "calibration")

    def __init__(self, model: Model, space: Space, settings: MarketSettings) -> None:
        cheap = tuple(name for name in space.dimensions if name in self.reserved)
        self.space, self.settings = replace(space, cheap=cheap), settings
        searched = {name: each for name, each in space.dimensions.items() if name not in self.reserved}
        self._models = Space(searched)
        self._forecaster = Forecaster(model, stops_early=False)  # its rows come in order of settlement
        self._forecaster.prepare(self._models)
        self.costly_trials = (self._models.size or np.inf) > _FEW_MODELS
        self._learns = model.learns
        self._policy = settings.policy.model_dump()
        for share in (0, 0.25, 0.5, 0.75, 0.999):  # a wrong value is refused now, not in every trial
            self._stages(space.batch(space.spread(np.full((1, len(space.dimensions)), share)))[0])
        if settings.compare_rules and self.costly_trials:
            raise InputError(f"compare_rules fits every model, so the space may hold at most {_FEW_MODELS}")

    def expanded(self, params: Params) -> Params:
        """The parameters that a point of the space stands for."""
        return params

    def _stages(self, params: Params) -> tuple[Params, Calibration, Policy]:
        own = dict(self.expanded(params))
        changes = {name: own.pop(name) for name in self.reserved if name in own}
        calibration = changes.pop("calibration", self.settings.calibration)
        if calibration not in get_args(Calibration):
            raise InputError(f"space: {unknown('calibration', calibration, get_args(Calibration))}")
        return own, calibration, Policy.parse(self._policy | changes, "space")

    def feature_names(self, data: Panel, params: Params | None = None) -> tuple[str, ...]:
        if isinstance(self._forecaster.model, PriceBias):
            return PRICE_FEATURES
        own = data.feature_names[: -len(PRICE_FEATURES)]
        return own if own and not self.settings.price_features else data.feature_names

    def walk(self, data: Panel) -> Walk:
        plan = self.feature_names(data), self.settings.min_train_rows, self.settings.stride, self._learns
        return data.cache.get(plan, forecasts.plan_walk, data, *plan)

    def refitted(self, data: Panel, params: Params) -> Fitted:
        """The model as fitted on every settled market, uncalibrated."""
        return self._forecaster.fitted(self._stages(params)[0], self.walk(data).final)

    def first_period(self, data: Panel) -> int:
        return int(self.walk(data).starts[0])

    def orders(self, data: Panel, params: Params, window: Window | None) -> MarketOrders:
        (own, calibration, policy), first = self._stages(params), self.first_period(data)
        _refuse_blind_favourite(data, policy)
        window = (
            Window(max(window.start, first), window.stop)
            if window is not None
            else Window(first, len(data.times))
        )
        if not len(window):
            return MarketOrders(Chances.unscored(np.full(len(data.payout), np.nan)), policy, first)
        terms = self._forecaster, own, calibration, window
        key = self._forecaster, repr(own), calibration, window
        made = data.cache.get(key, forecasts.forecast, data, self.walk(data), *terms)
        return MarketOrders(made, policy, first)

    def review(
        self, strategy: MarketStrategy, data: Panel, pick: Pick, window: Window, ledger: Ledger
    ) -> Ledger:
        if not (data.guessed_settlements and (self._learns or self._stages(pick[0])[1] != "none")):
            return ledger
        why = (
            f"The data does not say when {data.guessed_settlements:,} markets were settled, so the model may have "
            'learned results before they were known. Map a `settled` column, or set settle_after, such as "1d", '
            "to the longest wait from a market's last quote or close to its result."
        )
        return replace(ledger, objections={**ledger.objections, "settlement times": why})

    def fitted_state(self, data: Panel, params: Params) -> Any:
        """The model, and what calibrates it: its walk-forward forecasts for settled rows, and their results."""
        (own, calibration, _), walk = self._stages(params), self.walk(data)
        folds = [] if calibration == "none" else [*walk.rehearsal, *walk.folds]
        past = forecasts.raw_chances(data, self._forecaster, own, folds)[walk.final.train]
        return [self.refitted(data, params), past, data.payout[walk.final.train]]

    def forecasts(self, data: Panel, params: Params, state: Any) -> pd.DataFrame:
        model, past, won = state
        raw = model.predict(forecasts.feature_rows(data, self.feature_names(data)))[:, 1]
        return _by_quote(data, forecasts.calibrated(self._stages(params)[1], past, won, raw))

    def out_of_sample(self, data: Panel, params: Params, window: Window) -> pd.DataFrame:
        table = _by_quote(data, self.orders(data, params, window).forecast.chance)
        table = table.assign(price=data.quotes.price, outcome=np.where(data.payout < 0, np.nan, data.payout))
        return table[data.periods[window.start] : data.periods[window.stop]]

    def supplied_columns(self, strategy: MarketStrategy, data: Panel, pick: Pick) -> list[str]:
        return [name for name in self.feature_names(data) if name not in PRICE_FEATURES]

    def leaky_features(self, strategy: MarketStrategy, data: Panel, pick: Pick) -> list[LeakyFeature]:
        own, rows = data.feature_names[: -len(PRICE_FEATURES)], leaky_features.doubtful_rows(data)
        told = "{} removes {:.0%} of the market's error, where the price left the result in doubt"
        chance, found = strategy.orders(data, pick, None).forecast.chance, []

        def without(name: str) -> Floats:
            return strategy.orders(leaky_features.scrambled(data, name), pick, None).forecast.chance

        evidence = {
            name: f"the same market's later prices explain {share:.0%} of it"
            for name, share in leaky_features.later_quotes(data, own).items()
        }
        for name, removed in leaky_features.telling_features(data, own).items():
            evidence[name] = told.format("it alone", removed)
        for name, why in evidence.items():
            found.append(LeakyFeature(name, why, not np.array_equal(without(name), chance, equal_nan=True)))
        removed = leaky_features.error_removed(data, chance, rows)
        if own and removed >= leaky_features.TOO_GOOD and not any(each.used for each in found):
            # No one feature tells alone, as with a final score beside each bin's limits.
            left = {name: leaky_features.error_removed(data, without(name), rows) for name in own}
            needed = [name for name in own if left[name] < leaky_features.TOO_GOOD]
            found += [LeakyFeature(name, told.format("with it the model", removed), True) for name in needed]
        return found

    def report_items(
        self, strategy: MarketStrategy, data: Panel, pick: Pick, windows: Mapping[str, Window]
    ) -> list[ReportItem]:
        if not self.settings.compare_rules:
            return []
        params, window = pick[0], windows["search"]
        codes = product(*(range(each.size or 0) for each in self._models.dimensions.values()))
        models: list[dict[str, Any]] = [self._models.params(point) for point in codes]
        profits = {}
        for rule, selection in (("top bin", "top_prob"), ("live", "best_edge")):
            run = strategy.run(
                data, [{**params, **model, "selection": selection} for model in models], window
            )
            made = run.equity[:, -1] - run.equity[:, 0]
            made[run.figures["trades"] == 0] = -np.inf  # as in a search, where failed trials are among these
            profits[rule] = made.tolist()
        names = [", ".join(f"{name} = {value}" for name, value in model.items()) for model in models]
        return [report.rules_compared(names, profits)]


def _by_quote(data: Panel, chance: Floats) -> pd.DataFrame:
    contracts, own = data.contracts, data.quotes.contract
    names = {"instrument": contracts.market_name[own], "bin": contracts.label[own]}
    return pd.DataFrame({"time": data.quotes.time.view("M8[ns]"), **names, "probability": chance})


def _refuse_blind_favourite(data: Panel, policy: Policy) -> None:
    if policy.selection == "top_prob" and data.is_scattered:
        raise InputError(
            "most times quote only some of a market's bins, so top_prob would buy whichever comes first; "
            'set decide_at, such as "every 1h", to see the bins together'
        )
