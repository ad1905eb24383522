"""Features that set a symbol beside the others."""

from collections.abc import Callable

import numpy as np

from truetune.core.arrays import Floats
from truetune.venues.bars.features.feature import feature
from truetune.venues.bars.features.prices import log_return
from truetune.venues.bars.features.rolling import over
from truetune.venues.bars.views import Bars, Universe


def _while_a_member(bars: Bars, period: int) -> Floats:
    return np.where(bars.history.member, log_return(bars, period), np.nan)


def _of_own_bars(universe: Universe, function: Callable[..., Floats], *arguments: int) -> Floats:
    """NaN where a symbol has no bar, so that no return is counted twice."""
    return np.where(universe.has_bar, universe.cached(function, *arguments), np.nan)


def _market(universe: Universe, benchmark: str | None) -> Floats:
    if benchmark is not None:
        return _of_own_bars(universe[benchmark], log_return)[:, np.newaxis]
    return universe.frame(_of_own_bars(universe, _while_a_member, 1)).mean(axis=1).to_numpy()[:, np.newaxis]


@feature(universe=True)
def universe_rank(universe: Universe, period: int = 12) -> Floats:
    """The rank of the return over `period` bars among the members, from 0 to 1."""
    returns = universe.frame(_of_own_bars(universe, _while_a_member, period))
    return (returns.rank(axis=1) - 0.5).div(returns.count(axis=1), axis=0).to_numpy()


@feature(universe=True)
def beta(universe: Universe, period: int = 60, benchmark: str | None = None) -> Floats:
    """The slope of the returns on those of the `benchmark` symbol, or else on the members' mean."""
    own = universe.frame(_of_own_bars(universe, log_return))
    market = own * 0 + _market(universe, benchmark)
    own = own + market * 0
    # Half a window will do, so that one missing bar does not blank the next `period`.
    x, y, xy, xx = (
        each.rolling(period, min_periods=period // 2 + 1).mean().to_numpy()
        for each in (market, own, market * own, market**2)
    )
    return over(xy - x * y, xx - x * x)


@feature(universe=True)
def residual_return(universe: Universe, period: int = 60, benchmark: str | None = None) -> Floats:
    """The bar's log return less what `beta` explains."""
    explained = beta(universe, period, benchmark) * _market(universe, benchmark)
    return np.asarray(_of_own_bars(universe, log_return) - explained)
