"""A forecasting model and a betting policy, as a signal."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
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
from truetune.venues.markets import forecasts, report
from truetune.venues.markets.builtins import PriceBias
from truetune.venues.markets.data import Panel
from truetune.venues.markets.forecasts import Adjustment, Calibration, Chances, MarketOrders, Walk
from truetune.venues.markets.leaky_features import leaky_features
from truetune.venues.markets.own_policy import OwnPolicy
from truetune.venues.markets.policy import EXITS, POLICY_NAMES, SELECTIONS, Policy, names_code
from truetune.venues.markets.price_features import PRICE_FEATURES
from truetune.venues.markets.settings import MarketSettings
from truetune.venues.markets.updating import Updated, UpdatingModel

MarketStrategy = Strategy[Panel, MarketOrders]
_FEW_MODELS = 32  # up to here a search fits them all, and may as well try policies in bulk


class MarketSignal(ModelSignal[Panel, MarketOrders]):
    # The other parameters are the model's, or those of the user's own policy.
    reserved: ClassVar[tuple[str, ...]] = (*POLICY_NAMES, *Adjustment._fields)

    def __init__(
        self,
        model: Model,
        space: Space,
        settings: MarketSettings,
        own_policy: OwnPolicy | None = None,
        claimed: Collection[str] = (),
    ) -> None:
        """`claimed` are the names that the user's code takes as arguments, and which are then not ours."""
        self._own_policy, self._its_names = own_policy, own_policy.signature.names if own_policy else ()
        self._ours = tuple(name for name in self.reserved if name not in claimed)
        cheap = tuple(name for name in space.dimensions if name in (*self._ours, *self._its_names))
        self.space, self.settings = replace(space, cheap=cheap, optional=self._ours), settings
        searched = {name: each for name, each in space.dimensions.items() if name not in cheap}
        self._models = Space(searched)
        self._forecaster = Forecaster(model, stops_early=False)  # its rows come in order of settlement
        self._forecaster.prepare(self._models)
        self.costly_trials = (self._models.size or np.inf) > _FEW_MODELS
        self._learns = model.learns
        self._policy = settings.policy.model_dump(exclude_defaults=True)
        self._adjustment = Adjustment(settings.calibration, settings.anchor, settings.normalise)
        for share in (0, 0.25, 0.5, 0.75, 0.999):  # a wrong value is refused now, not in every trial
            self._stages(space.batch(space.spread(np.full((1, len(space.dimensions)), share)))[0])
        if settings.compare_rules and self.costly_trials:
            raise InputError(f"compare_rules fits every model, so the space may hold at most {_FEW_MODELS}")

    def expanded(self, params: Params) -> Params:
        """The parameters that a point of the space stands for."""
        return params

    def _stages(self, params: Params) -> tuple[Params, Adjustment, Policy]:
        own = {name: value for name, value in self.expanded(params).items() if name not in self._its_names}
        changes, how = {name: own.pop(name) for name in [*own] if name in self._ours}, self._adjustment
        if adjusted := {name: changes.pop(name) for name in Adjustment._fields if name in changes}:
            how = _checked(how._replace(**adjusted))
        if names_code(str(changes.get("selection", ""))):
            raise InputError("space: your own selection cannot be searched; name it in [policy]")
        return own, how, Policy.parse(self._policy | changes, "space")

    @property
    def may_trade(self) -> bool:
        """Whether any trial may sell a bet, or rest a bid."""
        policy, given = self.settings.policy, {*self.space.dimensions, *self.space.fixed}
        return policy.exits or policy.rests or bool(given.intersection(self._ours, (*EXITS, "bid_below")))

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
        if isinstance(model := self._forecaster.model, UpdatingModel):
            return model.updated(data, self._stages(params)[0])
        return self._forecaster.fitted(self._stages(params)[0], self.walk(data).final)

    def first_period(self, data: Panel) -> int:
        return int(self.walk(data).starts[0])

    def orders(self, data: Panel, params: Params, window: Window | None) -> MarketOrders:
        (own, how, policy), first = self._stages(params), self.first_period(data)
        _refuse_blind_favourite(data, policy)
        window = Window(0, len(data.times)) if window is None else window
        window = Window(max(window.start, first), window.stop)
        if not len(window):
            nothing = Chances.unscored(np.full(len(data.payout), np.nan))
            return MarketOrders(nothing, policy, first, np.zeros(len(data.payout)))
        terms = self._forecaster, own, how, window
        key = self._forecaster, repr(own), how, window
        made = data.cache.get(key, forecasts.forecast, data, self.walk(data), *terms)
        if self._own_policy is None or policy.selection in SELECTIONS:
            return MarketOrders(made, policy, first)
        its = {name: params[name] for name in self._its_names if name in params}
        asking = self._own_policy.stakes, data, made.chance, its, window
        return MarketOrders(made, policy, first, data.cache.get((*key, self._own_policy, repr(its)), *asking))

    def review(
        self, strategy: MarketStrategy, data: Panel, pick: Pick, window: Window, ledger: Ledger
    ) -> Ledger:
        is_fitted = self._learns or self._stages(pick[0])[1].calibration != "none"
        if not (data.guessed_settlements and is_fitted):
            return ledger
        why = (
            f"The data does not say when {data.guessed_settlements:,} markets were settled, so the model may have "
            'learned results before they were known. Map a `settled` column, or set settle_after, such as "1d", '
            "to the longest wait from a market's last quote or close to its result."
        )
        return replace(ledger, objections={**ledger.objections, "settlement times": why})

    def fitted_state(self, data: Panel, params: Params) -> Any:
        """The model, and what calibrates it: its walk-forward forecasts for settled rows, and their results."""
        (own, how, _), walk = self._stages(params), self.walk(data)
        folds = [] if how.calibration == "none" else [*walk.rehearsal, *walk.folds]
        past = forecasts.raw_chances(data, self._forecaster, own, folds)[walk.final.train]
        return [self.refitted(data, params), past, data.payout[walk.final.train]]

    def forecasts(self, data: Panel, params: Params, state: Any) -> pd.DataFrame:
        model, past, won = state
        if isinstance(model, Updated):
            raw = model.chances(data)
        else:
            raw = model.predict(forecasts.feature_rows(data, self.feature_names(data)))[:, 1]
        how = self._stages(params)[1]
        chance = raw if how.calibration == "none" else forecasts.calibrated(how.calibration, past, won, raw)
        return _by_quote(data, forecasts.beside_the_market(data, chance, how))

    def out_of_sample(self, data: Panel, params: Params, window: Window) -> pd.DataFrame:
        table = _by_quote(data, self.orders(data, params, window).forecast.chance)
        table = table.assign(price=data.quotes.price, outcome=np.where(data.payout < 0, np.nan, data.payout))
        return table[data.periods[window.start] : data.periods[window.stop]]

    def supplied_columns(self, strategy: MarketStrategy, data: Panel, pick: Pick) -> list[str]:
        seen = data.feature_names if self._own_policy else self.feature_names(data)
        return [*(name for name in seen if name not in PRICE_FEATURES), *self.settings.names]

    def leaky_features(self, strategy: MarketStrategy, data: Panel, pick: Pick) -> list[LeakyFeature]:
        orders_on = partial(strategy.orders, pick=pick, window=None)
        return leaky_features(data, orders_on, self.settings.names)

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


def _checked(how: Adjustment) -> Adjustment:
    if how.calibration not in get_args(Calibration):
        raise InputError(f"space: {unknown('calibration', how.calibration, get_args(Calibration))}")
    if not (isinstance(how.anchor, int | float) and 0 <= how.anchor <= 1):
        raise InputError(f"space.anchor: give the market's weight, from 0 to 1, not {how.anchor!r}")
    if how.normalise not in (True, False):
        raise InputError(f"space.normalise: give true or false, not {how.normalise!r}")
    return how


def _refuse_blind_favourite(data: Panel, policy: Policy) -> None:
    if policy.selection == "top_prob" and data.is_scattered:
        raise InputError(
            "most times quote only some of a market's bins, so top_prob would buy whichever comes first; "
            'set decide_at, such as "every 1h", to see the bins together'
        )
