"""The prediction-market venue's part of a study."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from truetune.core.calling import Signature
from truetune.core.errors import InputError, NotSupported, some_of, unknown
from truetune.core.feed import Feed, FeedRequest
from truetune.core.space import Space
from truetune.core.strategy import Strategy
from truetune.core.venue import Resolver, StrategySpec, Venue
from truetune.learn.catalogue import MODELS, as_model
from truetune.venues.markets.builtins import ColumnModel, PriceBias
from truetune.venues.markets.data import Contracts, Panel
from truetune.venues.markets.fees import charged, is_cautious
from truetune.venues.markets.leaky_features import is_in_order_of_results
from truetune.venues.markets.null_model import FairDraws, RedrawnWinners
from truetune.venues.markets.own_policy import OwnPolicy
from truetune.venues.markets.policy import EXITS, names_code
from truetune.venues.markets.reading import check_panel, is_panel, read_panel
from truetune.venues.markets.settings import MarketSettings
from truetune.venues.markets.signal import MarketSignal, MarketStrategy
from truetune.venues.markets.simulator import MarketSimulator
from truetune.venues.markets.updating import UpdatingModel, updates

_EDGES, _USUAL_EDGE = {"low": 0.0, "high": 0.2, "step": 0.01}, 0.02


@dataclass(frozen=True)
class _Builtin:
    """A ready-made model."""

    model: Any
    truetune_venue: ClassVar[str] = "markets"


class MarketVenue(Venue):
    builtins: ClassVar = {
        "price_bias": _Builtin(PriceBias),
        "column": _Builtin(ColumnModel),
        **{name: _Builtin(name) for name in MODELS},
    }
    keys: ClassVar = tuple(MarketSettings.model_fields)
    default_objective = "total_pnl"

    def __init__(self, tables: Mapping[str, Any], resolve: Resolver, spec: StrategySpec) -> None:
        super().__init__(tables, resolve, spec)
        policy, self._own_policy = tables.get("policy"), None
        selection = policy.get("selection") if isinstance(policy, Mapping) else None
        if callable(selection) or (isinstance(selection, str) and names_code(selection)):
            self._own_policy = OwnPolicy(resolve.code(selection))
            tables = {**tables, "policy": {**tables["policy"], "selection": resolve.named(selection)}}
        settings, definition = MarketSettings.parse(tables), spec.definition
        given = definition.model if isinstance(definition, _Builtin) else definition
        fits = given is not ColumnModel or settings.calibration != "none" or "calibration" in spec.space
        waits = fits or "min_train_rows" in settings.model_fields_set
        self._model = given
        self.settings = settings if waits else settings.model_copy(update={"min_train_rows": 0})

    @classmethod
    def recognises(cls, source: Any) -> bool:
        return is_panel(source)

    def describe(self, data: Panel) -> dict[str, Any]:
        costs = charged(self.settings.costs, data.usual_fee)
        read = self.settings.read.model_copy(update={"closing": data.contracts.closing is not None})
        return self.settings.model_copy(update={"costs": costs, "read": read}).model_dump(mode="json")

    def load(self, source: Any, until: int | None = None) -> Panel:
        panel = read_panel(source, self.settings, until)
        costs = charged(self.settings.costs, panel.usual_fee)
        stored = costs.fee_rate is None and not np.isnan(panel.quotes.fee_rate).all()
        rates = ", with the fee curve at the table's own rates" if stored else ""
        notes = [f"Costs ({costs.origin}): {costs.in_words()}{rates}."]
        if is_cautious(self.settings.costs, panel.usual_fee):
            notes[0] += " The table does not show your venue's fee, so this is a cautious one: name your own."
        if unquoted := np.count_nonzero(np.isnan(panel.quotes.ask) | np.isnan(panel.quotes.bid)):
            notes.append(
                f"{unquoted:,} of {len(panel.payout):,} quotes lack a bid or an ask, so they fill at the price plus "
                f"{costs.half_spread:g} (costs.half_spread), and at no less than {costs.price_floor:g} "
                "(costs.price_floor)."
            )
        self._refuse_trading_without_quotes(panel)
        if (self._own_policy or updates(self._model)) and is_in_order_of_results(panel):
            by_label = np.arange(len(panel.contracts.market))
            panel = replace(panel, contracts=replace(panel.contracts, listed_at=by_label))
            notes.append("The table lists bins in the order of their results, so they are shown by label.")
        return replace(panel, contracts=self._as_seen(panel.contracts), notes=(*notes, *panel.notes))

    def _refuse_trading_without_quotes(self, panel: Panel) -> None:
        policy = self.settings.policy
        asked = [
            name
            for name in (*EXITS, "bid_below")
            if getattr(policy, name) is not None or name in self.spec.space
        ]
        if asked and not (panel.has_histories and panel.quotes.bid.any()):
            lacking = "a bookmaker's odds, which cannot be laid" if panel.has_histories else "one quote a bin"
            raise NotSupported(
                f"policy.{asked[0]}", f"a table with {lacking}", "give price histories, or remove it"
            )

    def _as_seen(self, contracts: Contracts) -> Contracts:
        """Without the columns that nothing reads, so that a change in those is no change in the data."""
        if updates(self._model):
            return contracts
        if self.settings.results or (self.settings.names and not self._own_policy):
            key = "results" if self.settings.results else "names"
            raise NotSupported(
                key, "a model that is fitted", "give it `predict(market)` and `update(market)`"
            )
        details = {
            name: own for name, own in contracts.details.items() if self._own_policy or name == "league"
        }
        return replace(contracts, details=details, results={})

    def feed(self, request: FeedRequest) -> Feed:
        panel, tuned = self.load(request.source), request.tuned
        tuned.require_all_history(panel)
        was, given = tuned.named_in_fingerprint("feature "), panel.feature_names
        if lacking := {*was} - {*given}:
            raise InputError(f"{tuned.name} was tuned on other features: the data lacks {some_of(lacking)}")
        # Each season of football brings new bookmakers.
        quotes = replace(panel.quotes, features=panel.quotes.features.take([*map(given.index, was)], axis=1))
        strays = [f"the feature {name}" for name in given if name not in was]
        return Feed(replace(panel, quotes=quotes, feature_names=tuple(was)), strays)

    def check(self, source: Any) -> dict[str, Any]:
        return check_panel(source, self.settings)

    def strategy(self) -> MarketStrategy:
        model = UpdatingModel(self._model) if updates(self._model) else as_model(self._model)
        specs, own_policy = {**model.space, **self.spec.space}, self._own_policy
        its = own_policy.signature if own_policy else Signature((), {}, False, False)
        claimed = {*its.names, *_arguments_of(self._model)}
        ours = [name for name in MarketSignal.reserved if name not in claimed]
        settled = {**self.settings.model_dump(), **self.settings.policy.model_dump()}
        if "min_edge" in ours and self._lacks_a_threshold(specs):  # no one value suits all markets
            specs["min_edge"], settled["min_edge"] = _EDGES, _USUAL_EDGE
        own = {name: spec for name, spec in specs.items() if name not in (*ours, *its.names)}
        if "bankroll" in own and "bankroll" not in claimed:
            raise InputError("space: bankroll cannot be searched; set it in [policy]")
        if shared := set(its.names) & {*_arguments_of(self._model), *model.defaults}:
            raise InputError(f"the model and the policy both take {min(shared)!r}; rename it in one of them")
        its.check([name for name in specs if name in its.names])
        try:
            model.check(own)
        except InputError:
            for name in own.keys() - model.defaults.keys():
                if "did you mean" in (nearest := unknown("parameter", name, [*ours, *its.names])):
                    raise InputError(f"space: {nearest}") from None
            raise
        defaults = {name: settled[name] for name in ours if name in specs and settled[name] is not None}
        space = Space.parse(
            specs, {**model.defaults_of(own), **its.defaults, **defaults}, self.spec.constraints
        )
        return market_strategy(MarketSignal(model, space, self.settings, own_policy, claimed))

    def _lacks_a_threshold(self, specs: Mapping[str, Any]) -> bool:
        policy = self.settings.policy
        is_given = "min_edge" in policy.model_fields_set or policy.min_ev is not None
        return policy.selection in ("best_edge", "all") and not (
            is_given or specs.keys() & {"min_edge", "min_ev"}
        )


def _arguments_of(model: Any) -> tuple[str, ...]:
    """Those of a user's class or function that builds a model."""
    builds = inspect.isclass(model) or inspect.isfunction(model)
    return Signature.of(model, 0, ()).names if builds else ()


def market_strategy(signal: MarketSignal) -> MarketStrategy:
    simulator = MarketSimulator(signal.settings.costs)
    return Strategy(signal, simulator, (FairDraws if signal.may_trade else RedrawnWinners)(simulator))
