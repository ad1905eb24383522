"""One p-value from the search dates and the hold-out, after both have paid for earlier work."""

import math
from dataclasses import dataclass

import numpy as np

from truetune.audit.chance import after_tries, upper_tail, z_score
from truetune.audit.charges import Charge

ALPHA = 0.05
_OWN_SHARE = 0.4  # of the level, which the hold-out may use whatever the search dates say
_HIGHEST_LIMIT = 0.5
_Z = np.arange(-8, 14, 0.02) + 0.01
_WEIGHTS = np.exp(-(_Z**2) / 2) / np.exp(-(_Z**2) / 2).sum()


def combine(search_p: float, holdout_p: float, holdout_share: float) -> float:
    """The search dates set the limit for the hold-out's p, by Stouffer's rule, but between about 0.02 and 0.5.

    So search dates that research has spent cannot block a strong hold-out, and none can rescue a hold-out that
    is no better than chance. The result is the chance, with no edge, of a pair of p-values as good as these.
    """
    from scipy.special import ndtr

    if holdout_p > _HIGHEST_LIMIT:
        return holdout_p
    early, late = math.sqrt(1 - holdout_share), math.sqrt(holdout_share)
    together = upper_tail(early * z_score(search_p) + late * z_score(holdout_p))
    level = min(together, holdout_p / _OWN_SHARE)
    limits = ndtr((early * _Z - z_score(level)) / late)
    return float(np.clip(limits, _OWN_SHARE * level, _HIGHEST_LIMIT) @ _WEIGHTS)


@dataclass(frozen=True)
class Scales:
    """How the two tests' own p-values become the verdict's."""

    search: Charge
    holdout: Charge | None  # None where none was opened
    holdout_share: float = 0.0  # of the periods
    decayed: bool = False  # the edge has shrunk, so the search dates cannot speak for today
    both_needed: bool = False  # neither test is exact, so each must pass alone

    def holdout_paid(self, p: float) -> float:
        return after_tries(p, self.holdout.times) if self.holdout else p

    def before_looks(self, search_p: float | None, holdout_p: float | None) -> float:
        early = None if search_p is None else self.search.paid(search_p)
        late = None if holdout_p is None else self.holdout_paid(holdout_p)
        if early is None or late is None or self.both_needed:
            return max((p for p in (early, late) if p is not None), default=1.0)
        return max(combine(early, late, self.holdout_share), late if self.decayed else 0.0)

    @property
    def repeat_factor(self) -> float:
        return (self.holdout or self.search).repeat_factor

    def p_value(self, search_p: float | None, holdout_p: float | None) -> float:
        return min(self.before_looks(search_p, holdout_p) * self.repeat_factor, 1.0)

    def search_p_needed(self, holdout_p: float | None) -> float:
        """The luck test's p-value at which the verdict's just passes; 0 if none would do."""
        low, high = math.log(1e-9), 0.0
        if self.p_value(math.exp(low), holdout_p) > ALPHA:
            return 0.0
        for _ in range(24):
            middle = (low + high) / 2
            low, high = (
                (middle, high) if self.p_value(math.exp(middle), holdout_p) <= ALPHA else (low, middle)
            )
        return math.exp(high)
