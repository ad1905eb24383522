"""All that the verdict is decided from, and the figures that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from truetune.audit.chance import after_tries, upper_tail
from truetune.audit.charges import Charge
from truetune.audit.closing import ClosingTest, closing_test
from truetune.audit.holdout import HoldoutTest
from truetune.audit.leaks import LeakCheck
from truetune.audit.luck import Luck
from truetune.audit.outlook import (
    ExpectedSharpe,
    Stretch,
    carry_p,
    expected_sharpe,
    has_decayed,
    is_carry_trade,
)
from truetune.audit.significance import Scales
from truetune.core.arrays import Floats
from truetune.core.clock import years_spanned
from truetune.core.ledger import Ledger

SEARCH, HOLDOUT = "search", "holdout"
FEWEST_BETS = 10
FEWEST_LOSSES = 5  # for a lopsided payoff: one where under a quarter of the bets lose


@dataclass(frozen=True)
class OtherTest:
    """What stands in for the luck test where there is no search to repeat."""

    p_value: float
    finding: str  # a sentence on how it was found, less the figure and the full stop


@dataclass(frozen=True, kw_only=True)
class Case:
    ledgers: Mapping[str, Ledger]  # the pick's, by window
    leaks: LeakCheck
    charges: Mapping[str, Charge]  # by window; one that is left out was not used before
    tries: float = 1.0  # the independent trials that this search is worth
    looks: int = 1
    sealed: bool = False
    risk_free: float = 0.0
    unfair_copies: str | None = None  # why the pick cannot decide afresh on copies
    luck: Luck | None = None
    misjudged_lead: float | None = (
        None  # over the twin, when the close that it trades at is seen slightly wrong
    )
    other_test: OtherTest | None = None
    holdout: HoldoutTest | None = None

    @property
    def latest(self) -> Ledger:
        return self.ledgers.get(HOLDOUT, self.ledgers[SEARCH])

    @property
    def latest_dates(self) -> str:
        return "on the hold-out" if HOLDOUT in self.ledgers else "on the search dates"

    @cached_property
    def carry_trade(self) -> bool:
        return is_carry_trade(self.ledgers[SEARCH])

    @property
    def ruined(self) -> bool:
        return any(each.figures.get("ruined") or each.equity.min() <= 0 for each in self.ledgers.values())

    @property
    def objections(self) -> dict[str, str]:
        return {name: why for ledger in self.ledgers.values() for name, why in ledger.objections.items()}

    @cached_property
    def search_p(self) -> float | None:
        if self.carry_trade:
            return after_tries(carry_p(self.ledgers[SEARCH], self.risk_free), self.tries)
        test = self.luck or self.other_test
        return test.p_value if test else None

    @cached_property
    def holdout_p(self) -> float | None:
        if self.carry_trade and HOLDOUT in self.ledgers:
            return carry_p(self.ledgers[HOLDOUT], self.risk_free)
        if self.holdout is None:
            return None
        return self.closing.with_profit(self.holdout.p_value) if self.closing else self.holdout.p_value

    @cached_property
    def closing(self) -> ClosingTest | None:
        return closing_test(self.ledgers[SEARCH], self.ledgers[HOLDOUT]) if self.holdout else None

    @property
    def judged_by_close(self) -> bool:
        """Whether closing line value stands in for profit."""
        return bool(self.closing and self.holdout and self.closing.says_more_than(self.holdout.p_value))

    def _charge(self, window: str) -> Charge:
        return self.charges.get(window, Charge())

    @cached_property
    def _stretches(self) -> list[Stretch]:
        """The earlier dates and the recent ones. With no hold-out, the last quarter stands in for it."""
        tries, searched = self.tries * self._charge(SEARCH).times, self.ledgers[SEARCH]
        whole = Stretch.of(searched, tries, self.risk_free)
        if HOLDOUT in self.ledgers:
            return [whole, Stretch.of(self.latest, self._charge(HOLDOUT).times, self.risk_free)]
        if not (cut := len(searched.times) * 3 // 4):
            return [whole, whole]
        parts = (Stretch.of(searched, 1, self.risk_free, part) for part in (slice(cut), slice(cut, None)))
        return [replace(part, bias=whole.bias) for part in parts]

    @cached_property
    def scales(self) -> Scales:
        periods = [len(ledger.times) for ledger in self.ledgers.values()]
        return Scales(
            self._charge(SEARCH),
            self._charge(HOLDOUT) if HOLDOUT in self.ledgers else None,
            1 - periods[0] / sum(periods),
            decayed=has_decayed(*self._stretches) and not self.carry_trade,
            both_needed=self.carry_trade,
        )

    @cached_property
    def p_value(self) -> float | None:
        if self.search_p is None and self.holdout_p is None:
            return None
        weigh = self.scales.before_looks if self.sealed else self.scales.p_value
        return weigh(self.search_p, self.holdout_p)

    @property
    def recent_p(self) -> float:
        """Of the recent dates alone."""
        if self.holdout_p is not None:
            return self.scales.holdout_paid(self.holdout_p)
        recent = self._stretches[-1]
        return upper_tail(recent.corrected_lead / recent.lead_error) if recent.lead_error else 1.0

    def _outlook(self, of_lead: bool) -> ExpectedSharpe | None:
        stretches = self._stretches
        if self.judged_by_close or (self.closing and self.closing.is_against):
            stretches = list(map(Stretch.at_the_close, stretches, self.ledgers.values()))
        telling = stretches[-1:] if self.scales.decayed else stretches
        return expected_sharpe(telling, self.latest.periods_per_year, of_lead)

    @cached_property
    def expected(self) -> ExpectedSharpe | None:
        return self._outlook(of_lead=False)

    @cached_property
    def expected_edge(self) -> ExpectedSharpe | None:
        """What timing, or carry, adds to the Sharpe ratio."""
        return self._outlook(of_lead=not self.carry_trade)

    @property
    def _tested(self) -> list[Ledger]:
        """Only dates on which chance was ruled out are evidence."""
        return [self.latest] if self.search_p is None else [*self.ledgers.values()]

    @cached_property
    def bets(self) -> Floats:
        return np.concatenate([ledger.bets for ledger in self._tested])

    @property
    def years(self) -> float:
        return sum(years_spanned(ledger.times, ledger.periods_per_year) for ledger in self._tested)
