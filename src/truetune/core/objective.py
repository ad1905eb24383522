"""What a search climbs, and the limits that a trial must keep to count."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from truetune.core.arrays import Floats
from truetune.core.errors import InputError, unknown
from truetune.core.ledger import Ledger, returns_of
from truetune.core.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

LOWER_IS_BETTER = frozenset({"max_drawdown", "volatility"})
# A loss over more risk, or over more trades, is a better-looking ratio and a worse result.
_RATIOS = frozenset({"sharpe", "sortino", "calmar", "mean_pnl", "mean_return"})
_ROUNDING = 1e-12


class State(IntEnum):
    """A trial's fate. Only a complete trial has a finite score. The numbers are stored: never reuse one."""

    COMPLETE = 0
    FAILED = 1
    PRUNED = 2
    NO_TRADES = 3
    RUINED = 4
    TOO_FEW_TRADES = 5
    DRAWDOWN_TOO_DEEP = 6
    UNDEFINED = 7
    TOO_MANY_TRADES = 8


class Limits(Settings):
    """The `[limits]` table."""

    min_trades: int = Field(1, ge=1)
    max_trades: int | None = Field(None, ge=1)
    max_drawdown: float | None = Field(None, gt=0, le=1)  # a share of the peak: 0.2 is 20%


@dataclass(frozen=True)
class Performance:
    """What a user's objective is given. Metrics are attributes too: `result.sharpe`."""

    metrics: Mapping[str, float]
    equity: Floats
    compounding: bool
    _full: Callable[[], Ledger]

    def __getattr__(self, name: str) -> float:
        metrics = vars(self).get("metrics", {})
        if name not in metrics:
            raise AttributeError(unknown("metric", name, metrics))
        return float(metrics[name])

    @property
    def pnl(self) -> Floats:
        return np.diff(self.equity)

    @property
    def returns(self) -> Floats:
        return returns_of(self.equity, self.compounding)

    @cached_property
    def trade_list(self) -> "pd.DataFrame":
        """Built only when asked for, by running the backtest again in full."""
        return self._full().trades


@dataclass(frozen=True)
class Objective:
    """A metric by name, or the user's function of a `Performance`."""

    goal: str | Callable[[Performance], Any] = "sharpe"
    minimise: bool = False
    limits: Limits = field(default_factory=Limits)
    risk_free: float = 0.0

    @property
    def sign(self) -> float:
        """Scores times this are always better when higher."""
        return -1.0 if self.minimise else 1.0

    def pick_metric(self, metrics: Mapping[str, Floats]) -> Floats:
        assert isinstance(self.goal, str)
        if self.goal not in metrics:
            if (
                self.goal in ("clv", "closing_pnl")
                and "profit_on_turnover" in metrics
                and "clv" not in metrics
            ):
                raise InputError(
                    f"objective: {self.goal} needs closing prices; map them as read.columns.closing"
                )
            raise InputError(f"objective: {unknown('objective', self.goal, metrics)}")
        return metrics[self.goal]

    def judge(self, values: Floats, metrics: Mapping[str, Floats]) -> Floats:
        """The state of each trial, given the objective's `values`. Later lines outrank earlier ones."""
        states = np.where(np.isfinite(values), float(State.COMPLETE), float(State.UNDEFINED))
        if self.limits.max_drawdown is not None:
            states[metrics["max_drawdown"] > self.limits.max_drawdown + _ROUNDING] = State.DRAWDOWN_TOO_DEEP
        if self.limits.max_trades is not None:
            states[metrics["trades"] > self.limits.max_trades] = State.TOO_MANY_TRADES
        states[metrics["trades"] < self.limits.min_trades] = State.TOO_FEW_TRADES
        if "ruined" in metrics:
            states[metrics["ruined"] > 0] = State.RUINED
        states[metrics["trades"] == 0] = State.NO_TRADES
        return states

    def scores(self, values: Floats, states: Floats) -> Floats:
        """`values`, but the worst possible score for a trial that does not count."""
        return np.where(states == State.COMPLETE, values, -self.sign * np.inf)

    def merits(self, columns: Mapping[str, Floats]) -> Floats:
        """What ranks trials, highest first: their scores, but where a ratio is below 0, the smallest loss."""
        merits = columns["score"] * self.sign
        losing = (merits < 0) & np.isfinite(merits)
        if isinstance(self.goal, str) and self.goal in _RATIOS and not self.minimise and losing.any():
            pnl = columns["total_pnl"][losing]
            merits[losing] = pnl - pnl.max() - 1
        return merits
