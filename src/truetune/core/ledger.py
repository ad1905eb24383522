"""What a backtest gives back, in the same shape for every venue."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.closing import ClosingValue

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Ledgers:
    """A batch of backtests over one window, with only what scoring needs.

    `figures` has one number a trial under each name. Every venue gives:

    - `trades` and `wins`: closed trades, and those with a profit after costs;
    - `worst_case`: P&L in the venue's worst case;
    - `twin_return`: the summed returns of a twin that holds the same average exposure throughout
      (0 where prices have no drift to earn).

    Where idle cash earns something, `interest` is its sum, and the twin earns it too.
    Any other figure is stored with the trials and may be named as the objective.
    """

    equity: Floats  # a row a trial: the opening equity, then the equity at the end of each period
    figures: Mapping[str, Floats]
    compounding: bool = True  # returns are shares of current equity; otherwise of the opening equity
    errors: Mapping[int, str] = field(default_factory=dict)  # rows whose strategy failed, and how
    cash_rates: Floats | None = None  # what idle cash earns in each period; the hurdle if `risk_free` is 0

    @classmethod
    def joined(
        cls, parts: Mapping[int, "Ledgers"], errors: Mapping[int, str] = {}, periods: int = 0
    ) -> "Ledgers":
        """From batches of one, by row. Rows that failed are flat, over this many `periods` if all did."""
        blank = dict.fromkeys(("trades", "wins", "worst_case", "twin_return"), np.zeros(1))
        first, count = (
            next(iter(parts.values()), cls(np.ones((1, periods + 1)), blank)),
            len(parts) + len(errors),
        )
        equity, figures = (
            np.ones((count, first.equity.shape[1])),
            {name: np.zeros(count) for name in first.figures},
        )
        for row, part in parts.items():
            equity[row] = part.equity[0]
            for name, values in figures.items():
                values[row] = part.figures[name][0]
        return cls(equity, figures, first.compounding, errors, first.cash_rates)


@dataclass(frozen=True)
class Ledger:
    """One backtest in full."""

    times: Times
    periods_per_year: float
    equity: Floats  # the opening equity, then the equity at the end of each period
    figures: Mapping[str, float]  # as in Ledgers
    trades: "pd.DataFrame"  # at least: instrument, entry_time, exit_time, pnl (after costs)
    twin_returns: Floats  # of the twin with the same average exposure, in each period
    turnover: Floats  # value traded in each period
    bets: Floats  # P&L of each independent bet: trades made together, or on one event, count as one
    compounding: bool = True
    groups: Ints | None = None  # periods that share a label share an event, and are resampled together
    notes: tuple[str, ...] = ()
    objections: Mapping[str, str] = field(default_factory=dict)  # by name, why this can never earn GO
    interest: Floats | float = 0.0  # earned on idle cash in each period: part of the equity, and of no trade
    cash_rates: Floats | None = None  # as in Ledgers

    carry: float = 0.0  # the part of its summed returns that is funding
    # What its lead over the twin owes to the twin's knowing the whole window's average exposure in advance.
    hindsight: float = 0.0
    price_error: float = 0.0  # how far its summed returns may be off, where prices are modelled
    closing: ClosingValue | None = None  # where bets have closing prices, by which the verdict may judge them
    fills: "pd.DataFrame | None" = None  # each purchase and sale, where a trade may have several
    positions: "Callable[[], pd.DataFrame] | None" = None  # what was held after each period; made on demand
    unmatched: "pd.DataFrame | None" = None  # orders that never filled, where the venue has such orders

    @property
    def lead(self) -> Floats:
        """Its returns less its twin's."""
        return self.returns - self.twin_returns

    @property
    def pnl(self) -> Floats:
        return np.diff(self.equity)

    @property
    def capital(self) -> Floats:
        """What each period's return is a share of."""
        return self.equity[:-1] if self.compounding else np.full(len(self.times), self.equity[0])

    @property
    def returns(self) -> Floats:
        return returns_of(self.equity, self.compounding)

    @property
    def drawdown(self) -> Floats:
        return np.minimum(1 - self.equity / np.maximum.accumulate(self.equity), 1)[1:]

    def as_batch(self) -> Ledgers:
        figures = {name: np.array([value], dtype=np.float64) for name, value in self.figures.items()}
        return Ledgers(self.equity[np.newaxis], figures, self.compounding, cash_rates=self.cash_rates)


def returns_of(equity: Floats, compounding: bool) -> Floats:
    """Returns by period. A ruined account has no capital, and so no further returns."""
    gains, capital = np.diff(equity), equity[..., :-1] if compounding else equity[..., :1]
    returns: Floats = np.divide(gains, capital, out=np.zeros(gains.shape), where=capital > 0)
    return returns


def growth_of(returns: Floats, compounding: bool) -> Floats:
    """What 1 has become before and after each period, along the last axis. A lost account stays lost."""
    padded = np.insert(returns, 0, 0.0, axis=-1)
    growth = np.cumprod(1 + padded, axis=-1) if compounding else 1 + np.cumsum(padded, axis=-1)
    return np.where(np.minimum.accumulate(growth, axis=-1) > 0, growth, 0.0)


@dataclass(frozen=True)
class Decisions:
    """What a strategy chose to do, a row for each time and instrument, in an order that a cut keeps."""

    time: Times  # the period whose data the decision may use, and no later one
    instrument: Ints  # positions in `names`
    value: Floats
    names: tuple[str, ...]

    def between(self, first: int, stop: int) -> "Decisions":
        keep = (self.time >= first) & (self.time < stop)
        if keep.all():
            return self
        return Decisions(self.time[keep], self.instrument[keep], self.value[keep], self.names)

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        instruments = np.array(self.names, dtype=object)[self.instrument]
        return pd.DataFrame(
            {"time": self.time.view("M8[ns]"), "instrument": instruments, "value": self.value}
        )
