"""Whether bets beat the closing prices, and whether their results bear those prices out."""

import math
from dataclasses import dataclass

import numpy as np

from truetune.audit.chance import upper_tail
from truetune.audit.outlook import Z_90, error_of_mean
from truetune.audit.significance import ALPHA
from truetune.core.arrays import Floats, Ints
from truetune.core.ledger import Ledger

# Of the level. The close is so much the sharper test that it can leave most of it to an edge that only profit shows.
_SHARE = 0.2
_FEWEST_EVENTS = 30
_LEAST_COVERED = 0.5  # of the stakes


@dataclass(frozen=True)
class ClosingTest:
    """Figures are shares of the stakes, after costs: on the hold-out, or with `whole_` over all dates."""

    value: float  # what the close implies
    result: float
    whole_value: float
    whole_result: float
    t: float
    p_value: float
    shortfall_p: float  # that chance alone leaves the results this far short of the close
    unseen_shortfall: float  # a smaller one would pass
    is_covered: bool  # enough of the bets have a close

    @property
    def falls_short(self) -> bool:
        return self.shortfall_p <= ALPHA

    @property
    def stands_in(self) -> bool:
        return self.is_covered and not self.falls_short

    @property
    def is_against(self) -> bool:
        """Whether the bets are plainly worth less than their stakes, and their results do not say otherwise."""
        return self.is_covered and self.t < -Z_90 and self.result <= 0

    def says_more_than(self, profit_p: float) -> bool:
        return self.stands_in and self.p_value / _SHARE < profit_p / (1 - _SHARE)

    def with_profit(self, profit_p: float) -> float:
        """One p-value for the two tests, by Bonferroni's rule with weights."""
        return min(self.p_value / _SHARE if self.says_more_than(profit_p) else profit_p / (1 - _SHARE), 1.0)


def closing_test(search: Ledger, holdout: Ledger) -> ClosingTest | None:
    from scipy.special import stdtr

    early, late = search.closing, holdout.closing
    if early is None or late is None or np.isnan(late.expected).all():
        return None
    values = _by_event(late.event, late.value)
    gaps = [_by_event(each.event, each.value - each.pnl) for each in (early, late)]
    whole_gaps, staked = np.concatenate(gaps), float(late.stake.sum())
    whole_staked, covered = staked + float(early.stake.sum()), ~np.isnan(late.expected)
    # The search dates' results were chosen for being good, so the hold-out's are also asked alone.
    shortfalls = [upper_tail(_t(whole_gaps)), 2 * upper_tail(_t(gaps[1]))]
    if len(leaning := np.append(early.leaning_gaps, late.leaning_gaps)):
        shortfalls.append(upper_tail(_t(leaning)))
    t = _t(values)
    return ClosingTest(
        value=float(values.sum()) / staked,
        result=float(late.pnl.sum()) / staked,
        whole_value=float(values.sum() + early.value.sum()) / whole_staked,
        whole_result=float(late.pnl.sum() + early.pnl.sum()) / whole_staked,
        t=t,
        p_value=float(stdtr(max(len(values) - 1, 1), -_less_skew(t, values))),
        shortfall_p=min(shortfalls),
        unseen_shortfall=Z_90 * error_of_mean(whole_gaps) * len(whole_gaps) / whole_staked,
        is_covered=len(np.unique(late.event[covered])) >= _FEWEST_EVENTS
        and float(late.stake[covered].sum()) >= _LEAST_COVERED * staked,
    )


def _by_event(event: Ints, values: Floats) -> Floats:
    """Sums by event, in the order of each one's first bet."""
    firsts, number = np.unique(event, return_index=True, return_inverse=True)[1:]
    return np.bincount(number, values).astype(np.float64)[np.argsort(firsts)]


def _t(values: Floats) -> float:
    return float(values.mean()) / max(error_of_mean(values), 1e-9)


def _less_skew(t: float, values: Floats) -> float:
    """Many small gains with a few large losses give a high t too often. This is the score test's t for them."""
    centred = values - values.mean()
    skew = float(np.sum(centred**3)) / max(float(centred @ centred) ** 1.5, 1e-300)
    return t / math.sqrt(1 + max(-skew, 0) * max(t, 0))
