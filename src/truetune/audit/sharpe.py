"""How far a Sharpe ratio can be believed. All ratios here are per period, and kurtosis is raw (normal: 3).

Bailey and Lopez de Prado, "The Sharpe Ratio Efficient Frontier" (2012) and "The Deflated Sharpe Ratio" (2014).
"""

import math
from dataclasses import dataclass

import numpy as np

from truetune.audit.chance import NORMAL
from truetune.core.arrays import Floats


@dataclass(frozen=True)
class TrackRecord:
    sharpe: float
    periods: int
    skew: float = 0.0
    kurtosis: float = 3.0

    @classmethod
    def of(cls, returns: Floats) -> "TrackRecord":
        centred, spread = returns - returns.mean(), float(returns.std())
        if len(returns) < 2 or spread == 0:
            return cls(math.nan, len(returns))
        skew, kurtosis = (float(np.mean((centred / spread) ** power)) for power in (3, 4))
        return cls(float(returns.mean() / returns.std(ddof=1)), len(returns), skew, kurtosis)

    @property
    def _variance(self) -> float:
        """Of the estimated ratio, times the periods less one."""
        return max(1 - self.skew * self.sharpe + (self.kurtosis - 1) / 4 * self.sharpe**2, 1e-12)

    def probabilistic(self, benchmark: float = 0.0) -> float:
        """The probability that the true ratio is above `benchmark`, in the 2012 form."""
        return NORMAL.cdf((self.sharpe - benchmark) * math.sqrt((self.periods - 1) / self._variance))

    def deflated(self, trials: float, spread: float) -> float:
        """`probabilistic` against the best of `trials` skill-free ratios with this standard deviation."""
        return self.probabilistic(spread * expected_maximum(trials))


def expected_maximum(count: float) -> float:
    """Of `count` independent standard normal draws."""
    if count <= 1:
        return 0.0
    near, far = NORMAL.inv_cdf(1 - 1 / count), NORMAL.inv_cdf(1 - 1 / (count * math.e))
    return max((1 - np.euler_gamma) * near + np.euler_gamma * far, 0.0)
