"""One detailed simulation turned into a Ledger."""

from functools import partial

import numpy as np
import pandas as pd

from truetune.core.arrays import Bools, Floats, Times
from truetune.core.clock import Window, format_time
from truetune.core.ledger import Ledger
from truetune.venues.bars import layout
from truetune.venues.bars.broker import Broker, Simulated
from truetune.venues.bars.capacity import volumes_at
from truetune.venues.bars.data import BarData
from truetune.venues.bars.history import FUNDING_COLUMN, bar_returns

_FAR = 0.1  # of the portfolio would have to change hands to bring it back to its targets
_LARGE_SHARE = 0.1  # of a bar's volume
_REASONS = np.array(layout.REASONS, dtype=object)


def full_ledger(
    data: BarData, window: Window, run: Simulated, broker: Broker, as_weights: bool = True
) -> Ledger:
    """`as_weights` says that the run's signals were targets, not orders."""
    figures = {name: float(values[0]) for name, values in run.figures.items()}
    twin_returns, bet_opens = np.zeros(len(window)), np.zeros(len(window), dtype=bool)
    carry = hindsight = 0.0
    for history, own, position in zip(data.histories, data.periods, run.book.positions, strict=True):
        first, stop, offset = (int(position[name]) for name in ("window_row", "stop_row", "first_row"))
        if stop > first:
            rows, held = slice(first - offset, stop - offset), run.log.held[first:stop]
            periods, moves = own[rows] - window.start, bar_returns(history)[rows]
            twin_returns[periods] += position["exposure"] / len(moves) * moves
            bet_opens[periods] |= rises_to_full_size(held)
            weights = held * run.tape.periods["share"][periods]
            hindsight += float((np.cumsum(weights) / np.arange(1, len(moves) + 1) - weights.mean()) @ moves)
            if FUNDING_COLUMN in history.extras:
                carry -= float(weights @ history.extras[FUNDING_COLUMN][rows])
    equity, interest, fills, times = run.equity[0], run.log.interest, run.fills, data.times[window.periods]
    if not as_weights:  # one order's trade may follow another's at once, or be held on no bar
        bet_opens[:] = np.bincount(run.trades["entry_period"], minlength=len(window))
    twin_returns += np.divide(interest, equity[:-1], out=np.zeros(len(window)), where=interest != 0)
    from_trades = equity - np.append(0, np.cumsum(interest))
    symbols = np.array([history.symbol for history in data.histories], dtype=object)
    multipliers = broker.account.multipliers(symbols)
    fill_table = _fill_table(data, fills, times, symbols, multipliers)
    marks = run.tape.closes, run.tape.values  # a result outlives its run, and the whole tape is large
    return Ledger(
        times=times,
        periods_per_year=data.periods_per_year,
        equity=equity,
        figures=figures,
        trades=_trade_table(run.trades, times, symbols, multipliers),
        twin_returns=twin_returns,
        turnover=np.bincount(fills["period"], fills["value"], len(window)).astype(np.float64),
        bets=np.diff(from_trades[np.append(np.flatnonzero(bet_opens), len(window))]),
        interest=interest,
        cash_rates=run.cash_rates,
        carry=carry,
        hindsight=hindsight,
        notes=tuple(_notes(data, run, figures)),
        fills=fill_table,
        positions=partial(_position_table, fills.copy(), marks, equity, times, symbols, multipliers),
    )


def rises_to_full_size(held: Floats, full_size: float = 1 - 1e-9) -> Bools:
    """Bars on which a position rises to this share of its average size. For an in-or-out rule, its entries."""
    stance = np.sign(held) * (np.abs(held) >= np.abs(held).mean() * full_size)
    opens: Bools = (stance != 0) & (np.diff(stance, prepend=0) != 0)
    return opens


def _trade_table(
    trades: layout.Records, times: Times, symbols: np.ndarray, multipliers: Floats
) -> pd.DataFrame:
    trades = trades[np.lexsort((trades["symbol"], trades["entry_period"]))]
    return pd.DataFrame(
        {
            "instrument": symbols[trades["symbol"]],
            "side": np.where(trades["units"] > 0, "long", "short").astype(object),
            "entry_time": times.view("M8[ns]")[trades["entry_period"]],
            "exit_time": times.view("M8[ns]")[trades["exit_period"]],
            "units": np.abs(trades["units"]) / multipliers[trades["symbol"]],
            **{name: trades[name] for name in ("entry_price", "exit_price", "bars", "costs", "pnl")},
            "exit_reason": _REASONS[trades["reason"]],
        }
    )


def _fill_table(
    data: BarData, fills: layout.Records, times: Times, symbols: np.ndarray, multipliers: Floats
) -> pd.DataFrame:
    units = np.abs(fills["units"]) / multipliers[fills["symbol"]]
    return pd.DataFrame(
        {
            "time": times.view("M8[ns]")[fills["period"]],
            "instrument": symbols[fills["symbol"]],
            "side": np.array(["sell", "buy"], dtype=object)[(fills["units"] > 0).astype(int)],
            "units": units,
            "price": fills["price"],
            "fee": fills["fee"],
            "position": fills["position"] / multipliers[fills["symbol"]],
            "reason": _REASONS[fills["reason"]],
            "volume_share": units / volumes_at(data, fills["row"]),
        }
    )


def _holdings(fills: layout.Records, periods: int) -> tuple[np.ndarray, np.ndarray, Floats]:
    """The period, the symbol and the units of all that was held after each close."""
    fills = fills[np.argsort(fills["symbol"], kind="stable")]
    is_last = np.diff(fills["symbol"], append=-1) != 0
    lengths = (np.where(is_last, periods, np.roll(fills["period"], -1)) - fills["period"]) * (
        fills["position"] != 0
    )
    which = np.repeat(np.arange(len(fills)), lengths)
    elapsed = np.arange(len(which)) - (np.cumsum(lengths) - lengths)[which]
    return fills["period"][which] + elapsed, fills["symbol"][which], fills["position"][which]


def _position_table(
    fills: layout.Records,
    marks: tuple[Floats, Floats],
    equity: Floats,
    times: Times,
    symbols: np.ndarray,
    multipliers: Floats,
) -> pd.DataFrame:
    period, symbol, units = _holdings(fills, len(times))
    price, value = (table[period, symbol] for table in marks)
    value = np.where(value > 0, value, np.abs(price))
    table = {
        "time": times.view("M8[ns]")[period],
        "instrument": symbols[symbol],
        "units": units / multipliers[symbol],
        "price": price,
        "weight": units * value / np.maximum(equity[period + 1], 1e-300),
    }
    return pd.DataFrame(table).iloc[np.lexsort((symbol, period))].reset_index(drop=True)


def drift_notes(run: Simulated, times: Times, symbols: tuple[str, ...]) -> list[str]:
    """Units stay as they are while a target does, so weights wander."""
    tape, (period, symbol, units) = run.tape, _holdings(run.fills, len(times))
    aims = np.zeros(tape.closes.shape)
    for at, (first, stop) in enumerate(run.book.positions[["window_row", "stop_row"]].tolist()):
        aims[tape.bars["period"][first:stop], at] = run.log.held[first:stop]
    aim = aims[period, symbol] * tape.periods["share"][period]
    if not len(aim) or (len(symbols) == 1 and np.abs(aim).max() >= 1):
        return []
    weight = units * tape.values[period, symbol] / np.maximum(run.equity[0][period + 1], 1e-300)
    off = np.abs(weight - aim) * (aim != 0)
    totals = np.bincount(period, off) / (2 if len(symbols) > 1 else 1)
    if totals.max() <= _FAR:
        return []
    at = int(np.argmax(off * (period == totals.argmax())))
    return [
        f"The weights drifted far from their targets: {symbols[symbol[at]]} was {weight[at]:.0%} of the equity at "
        f"{format_time(times[period[at]])}, for a target of {aim[at]:.0%}. To keep them near, set account.rebalance "
        'to "MS", or to a drift band such as 0.05.'
    ]


def place_of(data: BarData, row: int) -> str:
    symbol = int(np.searchsorted(data.offsets, row, side="right")) - 1
    return f"{data.instruments[symbol]} at {format_time(data.histories[symbol].time[row - data.offsets[symbol]])}"


def volume_notes(ledger: Ledger) -> list[str]:
    fills = ledger.fills
    assert fills is not None
    shares = fills["volume_share"].to_numpy()
    if not (large := np.count_nonzero(shares > _LARGE_SHARE)):
        return []
    most = fills.iloc[int(np.nanargmax(shares))]
    return [
        f"{large:,} of {len(fills):,} fill(s) took over a tenth of their bar's volume, and would have moved the "
        f"price; the largest took {most['volume_share']:,.0%} of {most['instrument']} at "
        f"{format_time(most['time'].value)}."
    ]


def _notes(data: BarData, run: Simulated, figures: dict[str, float]) -> list[str]:
    notes = []
    for code, reason in enumerate(layout.REFUSALS):
        if code and figures["rejected_orders"] and len(rows := np.flatnonzero(run.log.refused == code)):
            notes.append(
                f"{len(rows):,} order(s) were rejected because {reason}; first {place_of(data, rows[0])}."
            )
    told = {
        "reduced_orders": "{:,.0f} order(s) were cut by over a tenth to stay within account.max_leverage.",
        "ambiguous_bars": "{:,.0f} bar(s) reached both a stop and a target; the stop was taken.",
        "interest": "{:,.2f} of the profit is interest on idle cash.",
        "ruined": "The account was ruined and stopped trading.",
    }
    return [*notes, *(text.format(figures[name]) for name, text in told.items() if figures.get(name))]
