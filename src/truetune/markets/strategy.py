"""A forecasting model joined to a betting policy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, ClassVar, get_args

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.calling import explain
from truetune.core.clock import Window
from truetune.core.errors import InputError, StrategyError, unknown
from truetune.core.exhibits import Exhibit, Table
from truetune.core.ledger import Decisions, Ledger, Ledgers
from truetune.core.paper import Paper, Recorded
from truetune.core.space import Params, Space
from truetune.core.waist import Giveaway, Pick, Strategy
from truetune.learn.fitting import Fitter
from truetune.learn.model import Fitted, Model
from truetune.markets import exhibits, giveaways
from truetune.markets.book import YES, Book, open_book
from truetune.markets.builtins import Column, PriceBias
from truetune.markets.folds import Walk, feature_rows, plan_walk
from truetune.markets.forecasts import SCORES, Calibration, Forecast, calibrated, forecast, raw_chances
from truetune.markets.ledgers import Betting
from truetune.markets.panel import Panel
from truetune.markets.paper import paper_account
from truetune.markets.policy import POLICY_NAMES, Policy
from truetune.markets.price_features import PRICE_FEATURES
from truetune.markets.settings import MarketSettings
from truetune.markets.simulator import FIGURES, Bets, simulate

_FIGURES = (*FIGURES, *SCORES, "twin_return")
_FEW_MODELS = 32  # up to here a search fits them all, and may as well try policies in bulk


class MarketStrategy(Strategy[Panel]):
    fits_models = True
    lower_is_better: ClassVar = frozenset(SCORES)
    # The other parameters are the model's.
    reserved: ClassVar[tuple[str, ...]] = (*POLICY_NAMES, "calibration")

    def __init__(self, model: Model, space: Space, settings: MarketSettings) -> None:
        cheap = tuple(name for name in space.dimensions if name in self.reserved)
        self.space, self.settings = replace(space, cheap=cheap), settings
        searched = {name: each for name, each in space.dimensions.items() if name not in self.reserved}
        self._models = Space(searched)
        self._fitter = Fitter.for_space(model, space, searched)
        self._learns = not isinstance(model, Column)
        self._policy = settings.policy.model_dump()
        for share in (0, 0.25, 0.5, 0.75, 0.999):  # a wrong value is refused now, not in every trial
            self._stages(space.batch(space.spread(np.full((1, len(space.dimensions)), share)))[0])
        if settings.compare_rules and self.costly_trials:
            raise InputError(f"compare_rules fits every model, so the space may hold at most {_FEW_MODELS}")

    @property
    def costly_trials(self) -> bool:
        return (self._models.size or np.inf) > _FEW_MODELS

    def spelled(self, params: Params) -> Params:
        """The parameters that a point of the space stands for."""
        return params

    def _stages(self, params: Params) -> tuple[Params, Calibration, Policy]:
        own = dict(self.spelled(params))
        changes = {name: own.pop(name) for name in self.reserved if name in own}
        calibration = changes.pop("calibration", self.settings.calibration)
        if calibration not in get_args(Calibration):
            raise InputError(f"space: {unknown('calibration', calibration, get_args(Calibration))}")
        return own, calibration, Policy.parse(self._policy | changes, "space")

    def features(self, data: Panel) -> tuple[str, ...]:
        if isinstance(self._fitter.model, PriceBias):
            return PRICE_FEATURES
        own = data.feature_names[: -len(PRICE_FEATURES)]
        return own if own and not self.settings.price_features else data.feature_names

    def walk(self, data: Panel) -> Walk:
        plan = self.features(data), self.settings.min_train_rows, self.settings.stride, self._learns
        return data.cache.get(plan, plan_walk, data, *plan)

    def _book(self, data: Panel) -> Book:
        return data.cache.get(self.settings.costs, open_book, data, self.settings.costs)

    def _forecast(self, data: Panel, own: Params, calibration: Calibration, window: Window) -> Forecast:
        key = self._fitter, repr(own), calibration, window
        return data.cache.get(key, forecast, data, self.walk(data), self._fitter, own, calibration, window)

    def refitted(self, data: Panel, params: Params) -> Fitted:
        """The model as fitted on every settled market, uncalibrated."""
        return Fitter(self._fitter.model).fitted(self._stages(params)[0], self.walk(data).final)

    def first_period(self, data: Panel) -> int:
        return int(self.walk(data).starts[0])

    def batch_size(self, data: Panel) -> int:
        return int(np.clip(2**18 // len(data.times), 1, 64))

    def _bet(
        self, data: Panel, made: Forecast, policy: Policy, window: Window, equity: Floats, figures: Floats
    ) -> Bets:
        marks = data.cache.get(("marks", window.stop), data.marks, window.stop)
        equity[0], figures[len(FIGURES) :] = policy.bankroll, (*made.scores, 0.0)
        return simulate(
            self._book(data), made.chance, marks, policy.rule(), window, equity, figures[: len(FIGURES)]
        )

    def run(self, data: Panel, batch: Sequence[Params], window: Window) -> Ledgers:
        equity, figures = np.ones((len(batch), len(window) + 1)), np.zeros((len(batch), len(_FIGURES)))
        errors = {}
        for trial, params in enumerate(batch):
            try:
                own, calibration, policy = self._stages(params)
                _refuse_blind_favourite(data, policy)
                made = self._forecast(data, own, calibration, window)
            except (Exception, SystemExit) as error:
                errors[trial] = explain(error)
            else:
                self._bet(data, made, policy, window, equity[trial], figures[trial])
        return Ledgers(equity, dict(zip(_FIGURES, figures.T, strict=True)), compounding=False, errors=errors)

    def betting(
        self, data: Panel, params: Params, window: Window | None = None, made: Forecast | None = None
    ) -> Betting:
        """One backtest in full: over every tradable period unless a window is given."""
        window = window or Window(self.first_period(data), len(data.times))
        own, calibration, policy = self._stages(params)
        _refuse_blind_favourite(data, policy)
        try:
            made = made or self._forecast(data, own, calibration, window)
        except (Exception, SystemExit) as error:
            raise StrategyError(f"the model failed with {own}: {explain(error)}") from error
        equity, figures = np.empty(len(window) + 1), np.empty(len(_FIGURES))
        bets = self._bet(data, made, policy, window, equity, figures)
        named = dict(zip(_FIGURES, figures.tolist(), strict=True))
        return Betting(data, self._book(data), window, made.chance, bets, equity, named)

    def backtest(self, data: Panel, pick: Pick, window: Window) -> Ledger:
        if len(pick) > 1:
            raise InputError("bets on markets cannot be blended; give one parameter set")
        ledger = self.betting(data, pick[0], window).ledger()
        if not (data.guessed_settlements and (self._learns or self._stages(pick[0])[1] != "none")):
            return ledger
        why = (
            f"The data does not say when {data.guessed_settlements:,} markets were settled, so the model may have "
            'learned results before they were known. Map a `settled` column, or set settle_after, such as "1d", '
            "to the longest wait from a market's last quote or close to its result."
        )
        return replace(ledger, objections={**ledger.objections, "settlement times": why})

    def decisions(self, data: Panel, pick: Pick) -> Decisions:
        """The stake on YES, or minus the stake on NO."""
        run = self.betting(data, pick[0])
        stakes = np.where(run.bets.side == YES, run.bets.stake, -run.bets.stake)
        return Decisions(data.quotes.time[run.bets.row], run.contract, stakes, data.contracts.names)

    def paper(self, data: Panel, pick: Pick, recorded: Recorded) -> Paper:
        def chances(window: Window) -> Floats:
            return self.betting(data, pick[0], window).chance

        policy = self._stages(pick[0])[2]
        return paper_account(data, self._book(data), policy, chances, self.first_period(data), recorded)

    def feature_names(self, data: Panel, pick: Pick) -> Sequence[str]:
        return self.features(data)

    def fitted_state(self, data: Panel, pick: Pick) -> Any:
        """The model, and what calibrates it: its walk-forward forecasts for settled rows, and their results."""
        (own, calibration, _), walk = self._stages(pick[0]), self.walk(data)
        folds = [] if calibration == "none" else [*filter(None, [walk.rehearsal]), *walk.folds]
        past = raw_chances(data, self._fitter, own, folds)[walk.final.train]
        return [self.refitted(data, pick[0]), past, data.payout[walk.final.train]]

    def forecasts(self, data: Panel, pick: Pick, state: Any) -> pd.DataFrame:
        model, past, won = state
        raw = model.predict(feature_rows(data, self.features(data)))[:, 1]
        contracts, own = data.contracts, data.quotes.contract
        names = {"instrument": contracts.market_name[own], "bin": contracts.label[own]}
        chance = calibrated(self._stages(pick[0])[1], past, won, raw)
        return pd.DataFrame({"time": data.quotes.time.view("M8[ns]"), **names, "probability": chance})

    def twins(self, data: Panel, pick: Pick, window: Window) -> Mapping[str, Ledger]:
        if data.is_scattered:
            return {}
        believed = Forecast(np.ascontiguousarray(data.fair_price), (np.nan,) * len(SCORES))
        flat = {**pick[0], "selection": "top_prob", "kelly": 0.0, "entry": "once"}
        return {"back the favourite": self.betting(data, flat, window, believed).ledger()}

    def chance_timing(self, data: Panel, pick: Pick, window: Window, seed: int) -> Iterator[float]:
        return self.betting(data, pick[0], window).chance_timing(seed)

    def supplied_columns(self, data: Panel, pick: Pick) -> list[str]:
        return [name for name in self.features(data) if name not in PRICE_FEATURES]

    def giveaways(self, data: Panel, pick: Pick) -> list[Giveaway]:
        own, rows = data.feature_names[: -len(PRICE_FEATURES)], giveaways.doubtful_rows(data)
        told = "{} removes {:.0%} of the market's error, where the price left the result in doubt"
        chance, found = self.betting(data, pick[0]).chance, []

        def without(name: str) -> Floats:
            return self.betting(giveaways.scrambled(data, name), pick[0]).chance

        evidence = {
            name: f"the same market's later prices explain {share:.0%} of it"
            for name, share in giveaways.later_quotes(data, own).items()
        }
        for name, removed in giveaways.telling_features(data, own).items():
            evidence[name] = told.format("it alone", removed)
        for name, why in evidence.items():
            found.append(Giveaway(name, why, not np.array_equal(without(name), chance, equal_nan=True)))
        removed = giveaways.error_removed(data, chance, rows)
        if own and removed >= giveaways.TOO_GOOD and not any(each.used for each in found):
            # No one feature tells alone, as with a final score beside each bin's limits.
            left = {name: giveaways.error_removed(data, without(name), rows) for name in own}
            needed = [name for name in own if left[name] < giveaways.TOO_GOOD]
            found += [Giveaway(name, told.format("with it the model", removed), True) for name in needed]
        return found

    def exhibits(self, data: Panel, pick: Pick, windows: Mapping[str, Window]) -> list[Exhibit]:
        shown = exhibits.scorecard(
            {name: self.betting(data, pick[0], each) for name, each in windows.items()}
        )
        if self.settings.compare_rules:
            shown.insert(0, self._compare_rules(data, pick[0], windows["search"]))
        return shown

    def _compare_rules(self, data: Panel, params: Params, window: Window) -> Table:
        codes = product(*(range(each.size or 0) for each in self._models.dimensions.values()))
        models: list[dict[str, Any]] = [self._models.params(point) for point in codes]
        profits = {}
        for rule, selection in (("top bin", "top_prob"), ("live", "best_edge")):
            run = self.run(data, [{**params, **model, "selection": selection} for model in models], window)
            made = run.equity[:, -1] - run.equity[:, 0]
            made[run.figures["trades"] == 0] = -np.inf  # as in a search, where failed trials are among these
            profits[rule] = made.tolist()
        names = [", ".join(f"{name} = {value}" for name, value in model.items()) for model in models]
        return exhibits.rules_compared(names, profits)


def _refuse_blind_favourite(data: Panel, policy: Policy) -> None:
    if policy.selection == "top_prob" and data.is_scattered:
        raise InputError(
            "most times quote only some of a market's bins, so top_prob would buy whichever comes first; "
            'set decide_at, such as "every 1h", to see the bins together'
        )
