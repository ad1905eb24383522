"""Walk-forward tuning: tune, trade the next stretch, tune again, and join the stretches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from pydantic import Field

from truetune.core.arrays import Floats, Times
from truetune.core.clock import Window
from truetune.core.errors import InputError
from truetune.core.ledger import Ledgers
from truetune.core.metrics import MetricCalculator, measure
from truetune.core.settings import Settings
from truetune.core.space import Params
from truetune.search.backtests import BacktestScorer


class WalkForwardSettings(Settings):
    """The `[walk_forward]` table."""

    windows: int = Field(5, ge=2, le=1000)  # stretches that are traded
    train: float = Field(0.4, gt=0, lt=1)  # the share of the search dates that the first tuning gets
    rolling: bool = False  # keep the tuning window that long, instead of letting it grow

    def split(self, span: Window) -> list[tuple[Window, Window]]:
        """Pairs of a window to tune on and the window after it to trade."""
        length = round(len(span) * self.train)
        edges = np.linspace(span.start + length, span.stop, self.windows + 1).round().astype(int).tolist()
        if length < 2 or np.diff(edges).min() < 2:
            raise InputError(
                f"walk_forward: {len(span)} periods are too few for {self.windows} windows; use fewer"
            )
        return [
            (Window(start - length if self.rolling else span.start, start), Window(start, stop))
            for start, stop in pairwise(edges)
        ]


@dataclass(frozen=True)
class WalkForwardWindow:
    tuned_on: tuple[str, str]
    traded: tuple[str, str]
    pick: Sequence[Params]  # empty when no trial qualified: the stretch is then spent in cash
    tuned_sharpe: float
    sharpe: float
    total_return: float
    trades: int


@dataclass(frozen=True)
class WalkForwardResult:
    """The `stretches` that were each traded by the pick tuned before them, joined into one curve."""

    stretches: tuple[WalkForwardWindow, ...]
    times: Times
    growth: Floats  # of one unit of money: the opening 1, then a value for each period
    metrics: dict[str, float]


def walk_forward(
    scorer: BacktestScorer,
    pairs: Sequence[tuple[Window, Window]],
    tune: Callable[[BacktestScorer], Sequence[Params]],
) -> WalkForwardResult:
    """Each stretch starts and ends in cash, so every change of parameters pays its costs."""
    strategy, data, objective = scorer.strategy, scorer.data, scorer.objective
    stretches, returns, cash_rates = [], [], np.zeros(len(data.times))
    totals = dict.fromkeys(("trades", "wins", "twin_return"), 0.0)
    compounding = True
    for train, test in pairs:
        trainer = scorer.over(train)
        pick, dates = tune(trainer), (train.dates(data.times), test.dates(data.times))
        if not pick:
            stretches.append(WalkForwardWindow(*dates, pick, np.nan, np.nan, 0.0, 0))
            returns.append(np.zeros(len(test)))
            continue
        tuned = measure(strategy.backtest(trainer.data, pick, train), objective.risk_free)
        ledger = strategy.backtest(data.up_to(test.stop), pick, test)
        traded, compounding = measure(ledger, objective.risk_free), ledger.compounding
        stretches.append(
            WalkForwardWindow(
                *dates, pick, tuned["sharpe"], traded["sharpe"], traded["total_return"], int(traded["trades"])
            )
        )
        returns.append(ledger.returns)
        if ledger.cash_rates is not None:
            cash_rates[test.periods] = ledger.cash_rates
        for name in ("trades", "wins", "twin_return"):
            totals[name] += traded[name]
        if "interest" in traded:  # on the joined curve, which starts at 1
            totals["interest"] = totals.get("interest", 0.0) + traded["interest"] / ledger.equity[0]
    padded, traded_dates = np.concatenate([[0.0], *returns]), slice(pairs[0][1].start, scorer.window.stop)
    growth = np.cumprod(np.maximum(1 + padded, 0)) if compounding else 1 + np.cumsum(padded)
    times, figures = data.times[traded_dates], {name: np.array([total]) for name, total in totals.items()}
    on_cash = cash_rates[traded_dates] if cash_rates.any() else None
    joined = Ledgers(growth[np.newaxis], figures, compounding, cash_rates=on_cash)
    calculator = MetricCalculator.over(times, data.periods_per_year, objective.risk_free)
    return WalkForwardResult(tuple(stretches), times, growth, calculator.first(joined))
