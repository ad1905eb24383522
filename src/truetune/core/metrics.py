"""The one set of performance figures. A ratio with nothing to divide by is NaN, shown as "undefined"."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import years_spanned
from truetune.core.jit import kernel, vectorised
from truetune.core.ledger import Ledger, Ledgers

# A trial keeps its returns folded into this many stretches of time: their sums, and their sums of squares.
BLOCKS = 64
Blocks = NDArray[np.float32]
_VECTOR = 16  # blocks of a multiple of this many periods leave no remainder for a slower loop

_SUM, _SQUARES, _DOWNSIDE, _DRAWDOWN, _OPENING, _CLOSING, _COLUMNS = range(7)


def block_edges(periods: int) -> Ints:
    """Where each block starts, and the last one stops. Short windows get a block a period."""
    count = min(BLOCKS, periods)
    edges = np.arange(count + 1) * periods // count
    if periods >= 2 * _VECTOR * BLOCKS:
        edges[:-1] -= edges[:-1] % _VECTOR
    return edges


@vectorised
def _moments(equity: Floats, stake: float, rate: float) -> tuple[float, float, float]:
    """Sums of excess returns, their squares and their squared losses. A `stake` of 0 compounds."""
    total = squares = downside = 0.0
    before, after = equity[:-1], equity[1:]
    for period in range(len(after)):
        capital = stake if stake > 0 else before[period]
        excess = (after[period] - before[period]) / (capital if capital > 0 else np.inf) - rate
        loss = excess if excess < 0 else 0.0
        total += excess
        squares += excess * excess
        downside += loss * loss
    return total, squares, downside


@vectorised
def _extremes(values: Floats) -> tuple[float, float]:
    low = high = values[0]
    for at in range(len(values)):
        low = values[at] if values[at] < low else low
        high = values[at] if values[at] > high else high
    return low, high


@kernel
def _fold(equity: Floats, compounding: bool, rate: float, edges: Ints, sums: Floats, blocks: Blocks) -> None:
    for trial in range(len(equity)):
        curve = equity[trial]
        peak, kept = curve[0], 1.0  # `kept` is the least share of its peak that the equity has fallen to
        for block in range(len(edges) - 1):
            stretch = curve[edges[block] : edges[block + 1] + 1]
            total, squares, downside = _moments(stretch, 0.0 if compounding else curve[0], rate)
            blocks[trial, 0, block], blocks[trial, 1, block] = total, squares
            sums[trial, _SUM] += total
            sums[trial, _SQUARES] += squares
            sums[trial, _DOWNSIDE] += downside
            low, high = _extremes(stretch[1:])
            if high <= peak:
                kept = min(kept, low / peak)
            elif low < high * kept:  # only then can the order of the values matter
                for period in range(1, len(stretch)):
                    peak = max(peak, stretch[period])
                    kept = min(kept, stretch[period] / peak)
            peak = max(peak, high)
        sums[trial, _DRAWDOWN] = min(1.0 - kept, 1.0)
        sums[trial, _OPENING], sums[trial, _CLOSING] = curve[0], curve[-1]


def rate_per_period(annual: float, periods_per_year: float) -> float:
    return float((1 + annual) ** (1 / periods_per_year) - 1)


def ratio(top: Floats, bottom: Floats) -> Floats:
    quotient: Floats = top / np.where(bottom > 0, bottom, np.nan)
    return quotient


def deviation(total: Floats, squares: Floats, count: Floats | int) -> Floats:
    """Sample standard deviation from sums; exactly 0 where only rounding error is left."""
    spread = squares - total * total / count
    return np.sqrt(np.where(spread > 1e-12 * squares, spread, 0.0) / np.maximum(count - 1, 1))


@dataclass(frozen=True)
class Yardstick:
    """Measures equity curves over one run of periods."""

    edges: Ints
    years: float
    periods_per_year: float
    rate: float  # the risk-free return of one period

    @classmethod
    def over(cls, times: Times, periods_per_year: float, risk_free: float = 0.0) -> "Yardstick":
        rate = rate_per_period(risk_free, periods_per_year)
        return cls(block_edges(len(times)), years_spanned(times, periods_per_year), periods_per_year, rate)

    def fold(self, ledgers: Ledgers) -> tuple[Floats, Blocks]:
        """The sums that `metrics` needs, and the blocks, so that the curves can be let go."""
        sums = np.zeros((len(ledgers.equity), _COLUMNS))
        blocks = np.empty((len(sums), 2, len(self.edges) - 1), dtype=np.float32)
        _fold(ledgers.equity, ledgers.compounding, self.rate, self.edges, sums, blocks)
        return sums, blocks

    def metrics(self, sums: Floats, figures: Mapping[str, Floats]) -> dict[str, Floats]:
        periods, root_year = int(self.edges[-1]), self.periods_per_year**0.5
        mean = sums[:, _SUM] / periods
        spread = deviation(sums[:, _SUM], sums[:, _SQUARES], periods)
        pnl = sums[:, _CLOSING] - sums[:, _OPENING]
        multiple = sums[:, _CLOSING] / sums[:, _OPENING]
        with np.errstate(over="ignore"):
            growth = np.maximum(multiple, 0) ** (1 / self.years) - 1
        return {
            "sharpe": ratio(mean, spread) * root_year,
            "sortino": ratio(mean, np.sqrt(sums[:, _DOWNSIDE] / periods)) * root_year,
            "calmar": ratio(growth, sums[:, _DRAWDOWN]),
            "total_pnl": pnl,
            "mean_pnl": ratio(pnl, figures["trades"]),
            "hit_rate": ratio(figures["wins"], figures["trades"]),
            "total_return": multiple - 1,
            "annual_growth": growth,
            "volatility": spread * root_year,
            "max_drawdown": sums[:, _DRAWDOWN],
            "timing": sums[:, _SUM] + self.rate * periods - figures["twin_return"],
            **figures,
        }

    def first(self, ledgers: Ledgers) -> dict[str, float]:
        """The metrics of a batch of one."""
        metrics = self.metrics(self.fold(ledgers)[0], ledgers.figures)
        return {name: float(values[0]) for name, values in metrics.items()}


def measure(ledger: Ledger, risk_free: float = 0.0) -> dict[str, float]:
    """Every metric of one backtest, by the same arithmetic that scores a trial."""
    return Yardstick.over(ledger.times, ledger.periods_per_year, risk_free).first(ledger.as_batch())
