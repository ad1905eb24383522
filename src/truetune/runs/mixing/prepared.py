"""The study of a mix: the dates that its members share, and what each makes on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from truetune.audit.case import SEARCH
from truetune.audit.outlook import Stretch
from truetune.core.clock import Window, format_time
from truetune.core.errors import InputError
from truetune.core.ledger import Ledger
from truetune.core.metrics import measure
from truetune.runs.mixing.data import MixData, shared_period, stamps_of
from truetune.runs.mixing.members import Member
from truetune.runs.mixing.simulator import MixSimulator, Weights
from truetune.runs.mixing.venue import OWN_DATA, Gathered
from truetune.runs.setup import MarketSetup, prepare_market
from truetune.runs.study import Study
from truetune.runs.venues import MIX

_FEWEST_PERIODS = 20  # to set weights by


@dataclass(frozen=True)
class PreparedMix:
    setup: MarketSetup
    simulator: MixSimulator

    @classmethod
    def of(cls, members: Mapping[str, Member], search_only: bool, risk_free: float) -> Self:
        keys = {"strategy": MIX, "venue": MIX, "data": OWN_DATA, "risk_free": risk_free}
        study = Study.of(keys | {"holdout": _holdout(members, search_only)}, Path.cwd())
        return cls(prepare_market(study, files=Gathered(Path.cwd(), members)), MixSimulator(members))

    @property
    def members(self) -> Mapping[str, Member]:
        return self.simulator.members

    def on(self, window: str) -> tuple[MixData, Window]:
        data = self.setup.data_for(window)
        assert isinstance(data, MixData)
        return data, self.setup.windows[window]

    def ledger(self, weights: Weights, window: str) -> Ledger:
        return self.setup.strategy.backtest(
            self.setup.data_for(window), [dict(weights)], self.setup.windows[window]
        )

    def metrics(self, weights: Weights, window: str) -> dict[str, float]:
        return measure(self.ledger(weights, window), cash_rate(self.members, weights))

    def before_any_holdout(self) -> dict[str, Stretch]:
        """Each member alone, on the dates that all of them searched."""
        window, times = self.setup.windows[SEARCH], self.setup.data.times
        earliest = min(each.held_out_from for each in self.members.values())
        # A period counts if the next begins by then, or else a part of it was held out.
        ends = np.append(times, times[-1] + 1)[window.start + 1 : window.stop + 1]
        if (count := int(np.searchsorted(ends, earliest, side="right"))) < _FEWEST_PERIODS:
            raise InputError(
                f"the runs share {count} period(s) of search dates, and weights need {_FEWEST_PERIODS}; tune them "
                "on the same dates"
            )
        return {
            name: Stretch.of(self.ledger({name: 1.0}, SEARCH), each.tries, each.risk_free, slice(count))
            for name, each in self.members.items()
        }


def cash_rate(members: Mapping[str, Member], weights: Weights) -> float:
    """Each share is held to its own run's rate, since one that earns no interest cannot beat another's."""
    return round(sum(weight * members[name].risk_free for name, weight in weights.items()), 12)


def _holdout(members: Mapping[str, Member], search_only: bool) -> str | float:
    """The dates that no member searched. If they are to stay sealed, those that any held out."""
    splits = [each.held_out_from for each in members.values()]
    if max(each.scored_from for each in members.values()) >= min(splits):
        spans = "; ".join(
            f"{name}: {' to '.join(each.run.record['windows'][SEARCH])}" for name, each in members.items()
        )
        raise InputError(
            f"the runs share no search dates to set weights on ({spans}); tune them on the same dates"
        )
    last = min(each.run.tuned.last for each in members.values())
    if not search_only:
        return format_time(max(splits)) if max(splits) < last else 0
    if min(splits) >= last:
        raise InputError("search_only keeps a hold-out sealed, and these runs have none")
    period = shared_period([each.as_tuned.data for each in members.values()])  # one that is cut stays sealed
    return format_time(stamps_of(np.array(splits), period).min())
