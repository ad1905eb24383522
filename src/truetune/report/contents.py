"""All that is known about a finished run. The terminal summary and the page are made from this alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from truetune.audit.auditor import Evidence
from truetune.audit.case import HOLDOUT, SEARCH
from truetune.audit.verdict import Verdict
from truetune.core.ledger import Ledger, growth_of
from truetune.core.objective import Objective, State
from truetune.core.protocols import Data, Pick
from truetune.core.report_items import PriceLine, ReportItem, Table
from truetune.core.space import Space
from truetune.search.loop import Searched
from truetune.search.walk_forward import WalkForwardResult

WINDOW_NAMES = {SEARCH: "Search dates", HOLDOUT: "Hold-out"}
_MOST_PRICED = 100  # instruments; the page's size must not grow with the universe


@dataclass(frozen=True)
class Graded:
    """The pick's backtest over one window, beside its twins'."""

    ledger: Ledger
    metrics: Mapping[str, float]  # `score` among them
    state: State
    twins: Mapping[str, Ledger]
    twin_metrics: Mapping[str, Mapping[str, float]]

    @cached_property
    def twin(self) -> Ledger:
        """The one that the verdict tests it against. `twins` are benchmarks, which only the reader compares."""
        own = self.ledger
        equity = own.equity[0] * growth_of(own.twin_returns, own.compounding)
        return replace(own, equity=equity, figures=dict.fromkeys(("trades", "wins", "twin_return"), 0.0))

    @property
    def twin_holds(self) -> bool:
        """Where prices have no drift to earn, the twin stays out."""
        return bool(np.ptp(self.ledger.twin_returns) > 0)


@dataclass(frozen=True)
class Spent:
    """What a run added to the research history, and what was there before."""

    trials: int
    effective_trials: float
    opened_holdout: bool
    looks: int  # different picks that have been graded on its last window, this one included
    earlier_runs: int  # on the same data
    other_data_sets: int  # on which the same code has been tried over these dates


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Contents:
    name: str
    space: Space
    objective: Objective
    pick: Pick  # empty when no trial qualified
    searched: Searched | None = None  # None for a plain backtest
    best_trial: int | None = None
    grades: Mapping[str, Graded] = field(default_factory=dict)  # by window: "search" and "holdout"
    spent: Spent | None = None
    audit: Verdict | None = None
    evidence: Evidence | None = None
    walk_forward: WalkForwardResult | None = None
    report_items: tuple[ReportItem, ...] = ()  # the venue's own
    about: tuple[str, ...] = ()  # what was judged, where that is not a search or a set of parameters
    window_names: Mapping[str, str] = field(default_factory=WINDOW_NAMES.copy)
    prices: tuple[PriceLine, ...] = ()
    note: str = ""  # the study's own, which stands beside the verdict; it is among the `notes` too
    notes: tuple[str, ...] = ()

    @property
    def looks(self) -> int:
        return self.spent.looks if self.spent else 0

    @property
    def is_chosen(self) -> bool:
        """Whether it was picked among others on the search dates, which then flatter it."""
        return self.searched is not None

    @property
    def other_notes(self) -> list[str]:
        return [note for note in self.notes if note != self.note]

    @property
    def latest_first(self) -> list[tuple[str, Graded]]:
        return list(self.grades.items())[::-1]

    @property
    def span(self) -> int:
        """From the first graded time to the last, in nanoseconds."""
        ends = [int(time) for graded in self.grades.values() for time in graded.ledger.times[[0, -1]]]
        return max(ends) - min(ends)

    @property
    def headline_tables(self) -> list[Table]:
        return [each for each in self.report_items if isinstance(each, Table) and each.headline]


def traded_prices(data: Data, grades: Mapping[str, Graded]) -> tuple[PriceLine, ...]:
    """Those of the instruments that won or lost the most, largest first. `data` ends with the last window."""
    trades = pd.concat([graded.ledger.trades[["instrument", "pnl"]] for graded in grades.values()])
    sizes = trades.groupby("instrument")["pnl"].sum().astype(float).abs().nlargest(_MOST_PRICED)
    places = {name: place for place, name in enumerate(sizes.index)}
    return tuple(sorted(data.prices(places.keys()), key=lambda line: places[line.instrument]))
