"""One detailed simulation turned into a Ledger."""

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.clock import Window, format_time
from truetune.core.ledger import Ledger
from truetune.venues.bars import layout
from truetune.venues.bars.account import FUNDING_COLUMN, Simulated, bar_returns
from truetune.venues.bars.data import BarData


def full_ledger(data: BarData, window: Window, run: Simulated) -> Ledger:
    figures = {name: float(values[0]) for name, values in run.figures.items()}
    twin_returns, bet_opens = np.zeros(len(data.times)), np.zeros(len(data.times), dtype=bool)
    carry = hindsight = 0.0
    for symbol, (history, own) in enumerate(zip(data.histories, data.periods, strict=True)):
        rows = slice(*np.searchsorted(own, (window.start, window.stop)))
        if len(own[rows]):
            moves = bar_returns(history)[rows]
            twin_returns[own[rows]] += run.book["exposure"][symbol] / len(moves) * moves
            held = run.log.held[data.offsets[symbol] : data.offsets[symbol + 1]][rows]
            bet_opens[own[rows]] |= _bet_opens(held)
            weights = held * run.tape.periods["share"][own[rows]]
            hindsight += float((np.cumsum(weights) / np.arange(1, len(moves) + 1) - weights.mean()) @ moves)
            if run.tape.carries[0]:
                carry -= float(weights @ history.extras[FUNDING_COLUMN][rows])
    equity, opens = run.equity[0], np.flatnonzero(bet_opens[window.periods])
    interest = run.log.interest[window.periods]
    twin_returns[window.periods] += np.divide(
        interest, equity[:-1], out=np.zeros(len(window)), where=interest != 0
    )
    from_trades = equity - np.append(0, np.cumsum(interest))
    return Ledger(
        times=data.times[window.periods],
        periods_per_year=data.periods_per_year,
        equity=equity,
        figures=figures,
        trades=_trade_table(data, run.log.trades[: int(figures["trades"])]),
        twin_returns=twin_returns[window.periods],
        turnover=run.log.turnover[window.periods],
        bets=np.diff(from_trades[np.append(opens, len(window))]),
        interest=interest,
        carry=carry,
        hindsight=hindsight,
        notes=_notes(data, run, figures),
    )


def _bet_opens(held: Floats) -> np.ndarray:
    """Bars on which a position rises to its average size or more. For an in-or-out rule, its entries."""
    stance = np.sign(held) * (np.abs(held) >= np.abs(held).mean() * (1 - 1e-9))
    opens: np.ndarray = (stance != 0) & (np.diff(stance, prepend=0) != 0)
    return opens


def _trade_table(data: BarData, trades: layout.Records) -> pd.DataFrame:
    trades = trades[np.lexsort((trades["symbol"], trades["entry_period"]))]
    times = data.times.view("M8[ns]")
    return pd.DataFrame(
        {
            "instrument": np.array(data.instruments, dtype=object)[trades["symbol"]],
            "side": np.where(trades["units"] > 0, "long", "short").astype(object),
            "entry_time": times[trades["entry_period"]],
            "exit_time": times[trades["exit_period"]],
            "units": np.abs(trades["units"]),
            **{name: trades[name] for name in ("entry_price", "exit_price", "bars", "costs", "pnl")},
            "exit_reason": np.array(layout.EXIT_REASONS, dtype=object)[trades["reason"]],
        }
    )


def place_of(data: BarData, row: int) -> str:
    symbol = int(np.searchsorted(data.offsets, row, side="right")) - 1
    return f"{data.instruments[symbol]} at {format_time(data.histories[symbol].time[row - data.offsets[symbol]])}"


def _notes(data: BarData, run: Simulated, figures: dict[str, float]) -> tuple[str, ...]:
    notes = []
    for code, reason in enumerate(layout.REFUSALS):
        if code and len(rows := np.flatnonzero(run.log.refused == code)):
            notes.append(
                f"{len(rows):,} order(s) were rejected because {reason}; first {place_of(data, rows[0])}."
            )
    told = {
        "reduced_orders": "{:,.0f} order(s) were cut by over a tenth to stay within account.max_leverage.",
        "ambiguous_bars": "{:,.0f} bar(s) reached both a stop and a target; the stop was taken.",
        "interest": "{:,.2f} of the profit is interest on idle cash.",
        "ruined": "The account was ruined and stopped trading.",
    }
    return (*notes, *(text.format(figures[name]) for name, text in told.items() if figures.get(name)))
