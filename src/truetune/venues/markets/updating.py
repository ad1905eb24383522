"""Models that take in each result as it comes, as ratings do, in place of being fitted again."""

import copy
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints
from truetune.core.calling import name_of
from truetune.core.errors import NotSupported, StrategyError
from truetune.core.space import Params
from truetune.learn.estimators import Estimator
from truetune.learn.model import Fitted
from truetune.venues.markets.data import VOID, Panel
from truetune.venues.markets.view import Market, for_each_bin, listing_of


def updates(definition: Any) -> bool:
    """Whether it is a class with `predict(market)` and `update(market)`."""
    has = {name for name in ("predict", "update", "predict_proba") if hasattr(definition, name)}
    return inspect.isclass(definition) and has == {"predict", "update"}


@dataclass(frozen=True)
class Updated(Fitted):
    """The user's model, once it has been told every result."""

    model: Any

    @property
    def native(self) -> Any:
        return self.model

    def predict(self, features: NDArray[Any], size: int | None = None) -> Floats:
        raise NotSupported("forecasting from features alone", "a model that updates", "give it a panel")

    def chances(self, panel: Panel) -> Floats:
        return _walk(copy.deepcopy(self.model), panel, np.empty(0, np.int64))


class UpdatingModel(Estimator):
    def chances(self, panel: Panel, params: Params) -> Floats:
        """For each row, from the results that were known before it."""
        return _walk(self.construct(params), panel, _last_snapshots(panel))

    def updated(self, panel: Panel, params: Params) -> Updated:
        _walk(model := self.construct(params), panel, _last_snapshots(panel))
        return Updated(model)


def _last_snapshots(panel: Panel) -> Ints:
    """Of each market that has something to teach, in the order of their results."""
    tops, contracts = panel.snapshots[:-1], panel.contracts
    last = len(tops) - 1 - np.unique(panel.market[tops][::-1], return_index=True)[1]
    known = [contracts.payout >= 0, *(~np.isnan(each) for each in contracts.results.values())]
    has_result = np.bincount(contracts.market, np.any(known, axis=0)) > 0
    last = last[has_result[panel.market[tops[last]]] & (panel.settles_in[tops[last]] < len(panel.times))]
    contract = panel.quotes.contract[tops[last]]
    return last[np.lexsort((contracts.closes[contract], contracts.settled[contract]))]


def _walk(model: Any, panel: Panel, taught: Ints) -> Floats:
    """Forecast every snapshot. Each of those `taught` is shown again, with its result, once that is known."""
    before, contract, name = listing_of(panel), panel.quotes.contract, f"{name_of(model)}.predict"
    results = {label: values[contract] for label, values in panel.contracts.results.items()}
    after = before.adding(results | {"won": np.where(panel.payout == VOID, np.nan, panel.payout)})
    edges, tops = panel.snapshots.tolist(), panel.snapshots[:-1]
    # How many results are known at each snapshot, and then at the end.
    known = np.searchsorted(panel.settles_in[tops[taught]], panel.period[tops]).tolist()
    lessons = [Market(after, edges[each], edges[each + 1]) for each in taught.tolist()]
    listed, chance, told = np.empty(len(contract)), np.empty(len(contract)), 0
    for snapshot, due in enumerate(known):
        for lesson in lessons[told:due]:
            model.update(lesson)
        top, bottom, told = edges[snapshot], edges[snapshot + 1], due
        market = Market(before, top, bottom)
        listed[top:bottom] = for_each_bin(model.predict(market), market, np.nan, name)
    for lesson in lessons[told:]:
        model.update(lesson)
    if (outside := np.abs(listed - 0.5) > 0.5 + 1e-9).any():
        raise StrategyError(f"{name} gave {listed[outside][0]:g}, a probability outside 0 to 1")
    chance[before.rows] = listed
    return chance
