"""The prediction-market venue's part of a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from truetune.core.errors import InputError, unknown
from truetune.core.space import Space
from truetune.core.waist import Resolver, Venue
from truetune.learn.catalogue import MODELS, as_model
from truetune.markets.builtins import Column, PriceBias
from truetune.markets.fees import charged, is_cautious
from truetune.markets.panel import Panel
from truetune.markets.reading import check_panel, is_panel, read_panel
from truetune.markets.settings import MarketSettings
from truetune.markets.strategy import MarketStrategy

_EDGES = {"low": 0.0, "high": 0.2, "step": 0.01}


@dataclass(frozen=True)
class _Builtin:
    """A ready-made model, which searches `min_edge` too unless the study settles it."""

    model: Any
    truetune_venue: ClassVar[str] = "markets"


class MarketVenue(Venue):
    builtins: ClassVar = {
        "price_bias": _Builtin(PriceBias),
        "column": _Builtin(Column),
        **{name: _Builtin(name) for name in MODELS},
    }
    keys: ClassVar = tuple(MarketSettings.model_fields)
    default_objective: ClassVar = "total_pnl"

    def __init__(self, tables: Mapping[str, Any], resolve: Resolver) -> None:
        self.settings = MarketSettings.parse(tables)
        self._charged = self.settings.costs  # completed once the data is read

    @classmethod
    def recognises(cls, source: Any) -> bool:
        return is_panel(source)

    def describe(self) -> dict[str, Any]:
        return self.settings.model_copy(update={"costs": self._charged}).model_dump(mode="json")

    def load(self, source: Any, until: int | None = None) -> Panel:
        panel = read_panel(source, self.settings, until)
        costs = self._charged = charged(self.settings.costs, panel.usual_fee)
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

    def check(self, source: Any) -> dict[str, Any]:
        return check_panel(source, self.settings)

    def strategy(
        self, definition: Any, space: Mapping[str, Any], constraints: Sequence[str]
    ) -> MarketStrategy:
        policy, built_in = self.settings.policy, isinstance(definition, _Builtin)
        model = as_model(definition.model if built_in else definition)
        fits = not isinstance(model, Column) or self.settings.calibration != "none" or "calibration" in space
        if not fits and "min_train_rows" not in self.settings.model_fields_set:
            self.settings = self.settings.model_copy(update={"min_train_rows": 0})
        specs, reserved = {**model.space, **space}, MarketStrategy.reserved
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
        return MarketStrategy(model, Space.parse(specs, defaults, constraints), self.settings)
