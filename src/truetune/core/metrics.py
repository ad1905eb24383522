"""The one set of performance figures. A ratio with nothing to divide by is NaN, shown as "undefined"."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import years_spanned
from truetune.core.jit import higher, inner, kernel, lower, vectorised
from truetune.core.ledger import Ledger, Ledgers, growth_of, returns_of

# A trial keeps its returns folded into this many stretches of time: their sums, and their sums of squares.
BLOCKS = 64
Blocks = NDArray[np.float32]
_VECTOR = 16  # blocks of a multiple of this many periods leave no remainder for a slower loop

# The rows that `_fold` writes.
_METRICS = (
    *("sharpe", "sortino", "calmar", "total_pnl", "mean_pnl", "hit_rate"),
    *("total_return", "annual_growth", "volatility", "max_drawdown", "timing"),
)
_ROUNDING = 1e-12  # a variance below this share of the mean square is only rounding error


def block_edges(periods: int) -> Ints:
    """Where each block starts, and the last one stops. Short windows get a block a period."""
    count = min(BLOCKS, periods)
    edges = np.arange(count + 1) * periods // count
    if periods >= 2 * _VECTOR * BLOCKS:
        edges[:-1] -= edges[:-1] % _VECTOR
    return edges


@vectorised
def _scan(equity: Floats, stake: float, rate: float) -> tuple[float, float, float, float, float]:
    """Sums of excess returns, their squares and their squared losses; then the lowest and highest equity.

    A `stake` of 0 compounds.
    """
    total = squares = downside = 0.0
    before, after = equity[:-1], equity[1:]
    low = high = after[0]
    for period in range(len(after)):
        capital, now = stake if stake > 0 else before[period], after[period]
        excess = (now - before[period]) / (capital if capital > 0 else np.inf) - rate
        loss = excess if excess < 0 else 0.0
        total += excess
        squares += excess * excess
        downside += loss * loss
        low, high = lower(low, now), higher(high, now)
    return total, squares, downside, low, high


@inner
def _fold(
    curve: Floats, stake: float, rate: float, edges: Ints, blocks: Blocks
) -> tuple[float, float, float, float]:
    """Fill one trial's blocks. Returns the three sums of `_scan`, and the deepest drawdown."""
    total = squares = downside = 0.0
    peak, kept = curve[0], 1.0  # `kept` is the least share of its peak that the equity has fallen to
    for block in range(len(edges) - 1):
        stretch = curve[edges[block] : edges[block + 1] + 1]
        sums = _scan(stretch, stake, rate)
        blocks[0, block], blocks[1, block] = sums[0], sums[1]
        total, squares, downside = total + sums[0], squares + sums[1], downside + sums[2]
        low, high = sums[3], sums[4]
        if high <= peak:
            kept = min(kept, low / peak)
        elif low < high * kept:  # only then can the order of the values matter
            for period in range(1, len(stretch)):
                peak = max(peak, stretch[period])
                kept = min(kept, stretch[period] / peak)
        peak = max(peak, high)
    return total, squares, downside, min(1.0 - kept, 1.0)


@inner
def _spread(total: float, squares: float, count: float) -> float:
    """The sample standard deviation."""
    scatter = squares - total * total / count
    return math.sqrt(scatter / (count - 1)) if scatter > _ROUNDING * squares else 0.0


@inner
def _over(top: float, bottom: float) -> float:
    return top / bottom if bottom > 0 else np.nan


@kernel
def _measure(
    equity: Floats,
    compounding: bool,
    scale: tuple[float, float, float],
    edges: Ints,
    counts: Floats,
    out: Floats,
    blocks: Blocks,
) -> None:
    years, periods_per_year, rate = scale
    periods, root_year = edges[-1], periods_per_year**0.5
    for trial in range(len(equity)):
        curve, trades, wins, twin_return = equity[trial], counts[0, trial], counts[1, trial], counts[2, trial]
        total, squares, downside, drawdown = _fold(
            curve, 0.0 if compounding else curve[0], rate, edges, blocks[trial]
        )
        spread = _spread(total, squares, periods)
        pnl, multiple = curve[-1] - curve[0], curve[-1] / curve[0]
        growth = max(multiple, 0.0) ** (1 / years) - 1 if compounding else (multiple - 1) / years
        if downside < _ROUNDING * rate**2:  # cash that earns the rate loses nothing but rounding error
            downside = 0.0
        values = (
            _over(total / periods, spread) * root_year,
            _over(total / periods, (downside / periods) ** 0.5) * root_year,
            _over(growth, drawdown),
            pnl,
            _over(pnl, trades),
            _over(wins, trades),
            multiple - 1,
            growth,
            spread * root_year,
            drawdown,
            total + rate * periods - twin_return,
        )
        for row in range(len(values)):
            out[row, trial] = values[row]


def rate_per_period(annual: float, periods_per_year: float) -> float:
    return float((1 + annual) ** (1 / periods_per_year) - 1)


def excess_returns(ledger: Ledger, risk_free: float) -> Floats:
    """Over `risk_free`; where that is 0, over what idle cash earns, or sitting in it would look like skill."""
    if risk_free or ledger.cash_rates is None:
        return ledger.returns - rate_per_period(risk_free, ledger.periods_per_year)
    return _over_cash(ledger.returns, ledger.cash_rates)


def _over_cash(returns: Floats, rates: Floats | float) -> Floats:
    return np.where(np.abs(returns - rates) < _ROUNDING, 0.0, returns - rates)


@kernel
def _resample(blocks: Floats, lengths: Floats, weights: Floats, sums: Floats, out: Floats) -> None:
    total, squares = sums[0], sums[1]
    for resample in range(len(weights)):
        sums[:] = 0.0
        periods = 0.0
        for block in range(len(lengths)):
            weight = weights[resample, block]
            if weight > 0:
                periods += weight * lengths[block]
                for trial in range(len(total)):
                    total[trial] += weight * blocks[0, block, trial]
                    squares[trial] += weight * blocks[1, block, trial]
        for trial in range(len(total)):
            spread = _spread(total[trial], squares[trial], periods)
            out[resample, trial] = total[trial] / periods / spread if spread > 0 else -np.inf


def resampled_sharpes(blocks: Blocks | Floats, lengths: ArrayLike, weights: ArrayLike) -> Floats:
    """Per-period Sharpe ratios, a row a resample and a column a trial; -inf where there is no variance.

    Resample r takes block b, of `lengths[b]` periods, `weights[r, b]` times.
    """
    by_block, sizes, times = (
        np.array(each, np.float64, order="C") for each in (np.moveaxis(blocks, 0, -1), lengths, weights)
    )
    out = np.empty((len(times), len(blocks)))
    _resample(by_block, sizes, times, np.empty((2, len(blocks))), out)
    return out


@dataclass(frozen=True)
class MetricCalculator:
    """Measures equity curves over one run of periods."""

    edges: Ints
    years: float
    periods_per_year: float
    rate: float  # the risk-free return of one period

    @classmethod
    def over(cls, times: Times, periods_per_year: float, risk_free: float = 0.0) -> "MetricCalculator":
        rate = rate_per_period(risk_free, periods_per_year)
        return cls(block_edges(len(times)), years_spanned(times, periods_per_year), periods_per_year, rate)

    def measure(self, ledgers: Ledgers) -> tuple[dict[str, Floats], Blocks]:
        """Each trial's metrics, the venue's figures among them, and its blocks."""
        trials, figures = len(ledgers.equity), ledgers.figures
        counts = np.array([figures["trades"], figures["wins"], figures["twin_return"]], dtype=np.float64)
        out, blocks = (
            np.empty((len(_METRICS), trials)),
            np.empty((trials, 2, len(self.edges) - 1), np.float32),
        )
        scale = self.years, float(self.periods_per_year), self.rate
        _measure(ledgers.equity, ledgers.compounding, scale, self.edges, counts, out, blocks)
        metrics = {**dict(zip(_METRICS, out, strict=True)), **figures}
        if "interest" not in figures and ledgers.cash_rates is None:
            return metrics, blocks
        beyond, blocks = self._beyond_cash(ledgers)
        trades = np.where(metrics["trades"] > 0, metrics["trades"], np.nan)
        metrics["mean_pnl"] = (metrics["total_pnl"] - figures.get("interest", 0.0)) / trades
        return metrics | {name: beyond[name] for name in ("sharpe", "sortino", "calmar")}, blocks

    def _beyond_cash(self, ledgers: Ledgers) -> tuple[dict[str, Floats], Blocks]:
        """Of the curves that `excess_returns` trace. Interest inflates a ratio the more, the less is traded."""
        rates = self.rate if self.rate or ledgers.cash_rates is None else ledgers.cash_rates
        excess = _over_cash(returns_of(ledgers.equity, ledgers.compounding), rates)
        counts = {name: ledgers.figures[name] for name in ("trades", "wins", "twin_return")}
        curves = Ledgers(growth_of(excess, ledgers.compounding), counts, ledgers.compounding)
        return replace(self, rate=0.0).measure(curves)

    def first(self, ledgers: Ledgers) -> dict[str, float]:
        """The metrics of a batch of one."""
        return {name: float(values[0]) for name, values in self.measure(ledgers)[0].items()}


def measure(ledger: Ledger, risk_free: float = 0.0) -> dict[str, float]:
    """Every metric of one backtest, by the same arithmetic that scores a trial."""
    return MetricCalculator.over(ledger.times, ledger.periods_per_year, risk_free).first(ledger.as_batch())
