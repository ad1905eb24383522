"""Returns as a ledger: on an even clock, and beside a twin where the prices are known."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Times
from truetune.core.clock import DAY, YEAR
from truetune.core.costs import CostModel
from truetune.core.errors import InputError
from truetune.core.ledger import Ledger, growth_of
from truetune.core.metrics import rate_per_period
from truetune.io.tables.times import off_midnight
from truetune.runs.verifying.market import Market, follows, in_step, twin_of
from truetune.runs.verifying.reading import Curves
from truetune.venues.bars.reading.calendar import Calendar, typical_step

FEWEST_PERIODS = 20
_TRADE_COLUMNS = {"instrument": "str", "entry_time": "M8[ns]", "exit_time": "M8[ns]", "pnl": "float64"}


@dataclass(frozen=True)
class Terms:
    """What the user said beside the results."""

    capital: float | None
    costs: CostModel
    risk_free: float
    market: Market | None


@dataclass(frozen=True)
class Account:
    ledger: Ledger
    market: Floats | None = None  # what holding all its symbols alike returned; None where there is no twin


def periods_per_year(times: Times) -> float:
    """As for bars. But rows that are only written now and then must not be taken to fill the year."""
    usual = Calendar.of([times], [times], typical_step([times])).periods_per_year
    counted = (len(times) - 1) * YEAR / int(times[-1] - times[0])
    return counted if times[-1] - times[0] > 30 * DAY and usual > 1.25 * counted else usual


def on_even_periods(curves: Curves, market: Market | None) -> Curves:
    """One row for each time; and for each day where the rows come unevenly, or the prices are daily."""
    times = curves.times
    step, steps = typical_step([times]), np.diff(times)
    is_uneven = (
        off_midnight(times) and np.mean(steps == step) < 0.5 and times[-1] - times[0] > FEWEST_PERIODS * DAY
    )
    length = max(DAY * is_uneven, min(market.data.bar_length, DAY) if market else 0)
    stamps = times - times % length if length > step or is_uneven else times
    periods, starts = np.unique(stamps, return_index=True)
    if len(periods) == len(times):
        return replace(curves, times=periods)

    def joined(returns: Floats, compounding: bool = True) -> Floats:
        if compounding:
            return np.asarray(np.multiply.reduceat(1 + returns, starts, -1) - 1)
        return np.asarray(np.add.reduceat(returns, starts, -1))

    own = None if curves.market is None else joined(curves.market)
    return replace(
        curves, times=periods, returns=joined(curves.returns, curves.compounding), market=own, positions=None
    )


def account_of_curve(curves: Curves, row: int, terms: Terms) -> Account:
    times, returns, capital = curves.times, curves.returns[row], terms.capital or curves.capital or 100.0
    if not curves.compounding:
        returns = returns * (curves.capital or capital) / capital
    positions = np.zeros(len(times)) if curves.positions is None else curves.positions
    traded = np.abs(np.diff(positions, prepend=0))
    if terms.costs.commission or (share_paid(terms.costs) and not traded.any()):
        raise InputError(
            "costs: returns do not show what was traded; take the costs off them, or give the trades"
        )
    returns = returns - share_paid(terms.costs) * traded
    equity = capital * growth_of(returns, curves.compounding)
    no_trades = pd.DataFrame(columns=[*_TRADE_COLUMNS]).astype(_TRADE_COLUMNS)
    bets = np.diff(equity)[returns != 0]
    ledger = ledger_of(times, equity, no_trades, traded * equity[:-1], bets, curves.compounding)
    if terms.market:
        ends = times if off_midnight(times) else times + DAY - 1
        market = terms.market.require_cover(times[0], times[-1]).returns(
            ends, ends[0] - typical_step([times])
        )
    elif curves.market is not None:
        market = curves.market[:, np.newaxis]
    else:
        return Account(ledger)
    # Against anything but what was traded, holding looks like skill. A hedged book may follow none of its symbols.
    market = in_step(market, ledger.returns)
    if market.shape[1] > 1 or follows(market, ledger.returns):
        return beside_twin(ledger, market, terms.risk_free)
    other = "these prices" if terms.market else "its benchmark"
    return Account(replace(ledger, notes=(f"Its returns hardly follow {other}, so it has no twin.",)))


def ledger_of(
    times: Times, equity: Floats, trades: pd.DataFrame, turnover: Floats, bets: Floats, compounding: bool
) -> Ledger:
    """With no twin yet."""
    figures = {"trades": float(len(trades)), "wins": float((trades["pnl"] > 0).sum()), "twin_return": 0.0}
    figures["worst_case"] = float(equity[-1] - equity[0])
    year, twin_returns = periods_per_year(times), np.zeros(len(times))
    return Ledger(times, year, equity, figures, trades, twin_returns, turnover, bets, compounding)


def share_paid(costs: CostModel) -> float:
    return costs.fee + costs.slippage


def beside_twin(ledger: Ledger, market: Floats | None, risk_free: float) -> Account:
    if market is None:
        return Account(ledger)
    twin = twin_of(ledger.returns, market, rate_per_period(risk_free, ledger.periods_per_year))
    figures = {**ledger.figures, "twin_return": float(twin.sum())}
    return Account(replace(ledger, twin_returns=twin, figures=figures), market.mean(axis=1))
