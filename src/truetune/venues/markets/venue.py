"""The prediction-market venue's part of a study."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from truetune.core.errors import InputError, some_of, unknown
from truetune.core.feed import Feed, FeedRequest
from truetune.core.space import Space
from truetune.core.strategy import Strategy
from truetune.core.venue import Resolver, StrategySpec, Venue
from truetune.learn.catalogue import MODELS, as_model
from truetune.venues.markets.builtins import ColumnModel, PriceBias
from truetune.venues.markets.data import Panel
from truetune.venues.markets.fees import charged, is_cautious
from truetune.venues.markets.null_model import RedrawnWinners
from truetune.venues.markets.reading import check_panel, is_panel, read_panel
from truetune.venues.markets.settings import MarketSettings
from truetune.venues.markets.signal import MarketSignal, MarketStrategy
from truetune.venues.markets.simulator import MarketSimulator

_EDGES = {"low": 0.0, "high": 0.2, "step": 0.01}


@dataclass(frozen=True)
class _Builtin:
    """A ready-made model, which searches `min_edge` too unless the study settles it."""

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
        settings, definition = MarketSettings.parse(tables), spec.definition
        given = definition.model if isinstance(definition, _Builtin) else definition
        fits = given is not ColumnModel or settings.calibration != "none" or "calibration" in spec.space
        waits = fits or "min_train_rows" in settings.model_fields_set
        self._model, self.settings = (
            given,
            settings if waits else settings.model_copy(update={"min_train_rows": 0}),
        )

    @classmethod
    def recognises(cls, source: Any) -> bool:
        return is_panel(source)

    def describe(self, data: Panel) -> dict[str, Any]:
        costs = charged(self.settings.costs, data.usual_fee)
        return self.settings.model_copy(update={"costs": costs}).model_dump(mode="json")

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
        return replace(panel, notes=(*notes, *panel.notes))

    def feed(self, request: FeedRequest) -> Feed:
        panel, tuned = self.load(request.source), request.tuned
        tuned.require_all_history(panel)
        was, given = set(tuned.named_in_fingerprint("feature ")), set(panel.feature_names)
        if was != given:
            raise InputError(
                f"{tuned.name} was tuned on other features: the data lacks {some_of(was - given)}, "
                f"and has {some_of(given - was)} besides"
            )
        return Feed(panel)

    def check(self, source: Any) -> dict[str, Any]:
        return check_panel(source, self.settings)

    def strategy(self) -> MarketStrategy:
        policy, built_in = self.settings.policy, isinstance(self.spec.definition, _Builtin)
        model, space = as_model(self._model), self.spec.space
        specs, reserved = {**model.space, **space}, MarketSignal.reserved
        if built_in and policy.selection == "best_edge" and "min_edge" not in policy.model_fields_set:
            specs.setdefault("min_edge", _EDGES)
        own = {name: spec for name, spec in specs.items() if name not in reserved}
        if "bankroll" in own:
            raise InputError("space: bankroll cannot be searched; set it in [policy]")
        try:
            model.check(own)
        except InputError:
            for name in own.keys() - model.defaults.keys():
                if "did you mean" in (nearest := unknown("parameter", name, reserved)):
                    raise InputError(f"space: {nearest}") from None
            raise
        settled = {**policy.model_dump(), "calibration": self.settings.calibration}
        defaults = {**model.defaults_of(own), **{name: settled[name] for name in reserved if name in specs}}
        searched = Space.parse(specs, defaults, self.spec.constraints)
        return market_strategy(MarketSignal(model, searched, self.settings))


def market_strategy(signal: MarketSignal) -> MarketStrategy:
    simulator = MarketSimulator(signal.settings.costs)
    return Strategy(signal, simulator, RedrawnWinners(simulator))
