"""Trades or bets as a ledger: after costs, and marked to market where the prices are known."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import DAY, HOUR, MINUTE, SATURDAY, YEAR, weekday
from truetune.core.errors import InputError, some_of
from truetune.core.ledger import Ledger
from truetune.io.tables.times import off_midnight
from truetune.runs.verifying.account import (
    FEWEST_PERIODS,
    Account,
    Terms,
    beside_twin,
    ledger_of,
    share_paid,
)
from truetune.runs.verifying.market import FOLLOWS, Market, close_at
from truetune.runs.verifying.reading import Closed
from truetune.runs.verifying.reading.curves import bank_for
from truetune.runs.verifying.reading.fills import with_pnl
from truetune.runs.verifying.reading.trades import finished


def events_of(bets: pd.DataFrame) -> Ints:
    """Bets that may win or lose together: on one event and day, or with no event named, settled at one moment."""
    settled = bets["exit_time"].to_numpy().view(np.int64)
    if (bets["instrument"] != "").any():
        keys = [bets["instrument"], settled // DAY]
    else:  # on plain dates, only the same bet placed again
        keys = [settled // MINUTE] if off_midnight(settled) else [settled, bets["odds"], bets["selection"]]
    return np.asarray(bets.groupby(keys, sort=False, dropna=False).ngroup(), np.int64)


def commissions(bets: pd.DataFrame, rate: float) -> Floats:
    """Each bet's part of a commission on each event's net winnings."""
    events, pnl = events_of(bets), bets["pnl"].to_numpy()
    won = np.maximum(pnl, 0)
    share = won / np.maximum(np.bincount(events, won), 1e-300)[events]
    return np.asarray(rate * np.maximum(np.bincount(events, pnl), 0)[events] * share)


def completed(closed: Closed, terms: Terms) -> Closed:
    """With its open trades valued, and the user's costs taken off."""
    if closed.still_open is not None:
        closed = _with_open_trades(closed, closed.still_open, terms.market)
    table = closed.table
    if closed.kind == "bets":
        terms.costs.refuse_beyond("bets", "commission")
        extra = commissions(table, terms.costs.commission)
    else:
        terms.costs.refuse_beyond("finished trades", "fee_bps", "slippage_bps")
        if share_paid(terms.costs) and "value" not in table:
            raise InputError(
                "costs: the trades have no size or no entry price, so costs cannot be worked out"
            )
        extra = 2 * share_paid(terms.costs) * _values(closed)
    return replace(closed, table=table.assign(pnl=table["pnl"] - extra, costs=table["costs"] + extra))


def _with_open_trades(closed: Closed, held: pd.DataFrame, market: Market | None) -> Closed:
    histories = market.histories_of(pd.concat([closed.table, held])["instrument"]) if market else {}
    if unpriced := {*held["instrument"]} - histories.keys():
        told = (
            f"It still holds {some_of(unpriced) or 'a position'}, and losers are often what is left unsold. Give "
            "the prices, so that they can be valued."
        )
        return replace(closed, objections={**closed.objections, "whole record": told})
    last = held["exit_time"].to_numpy()[:1] + DAY - 1
    closes = {name: close_at(history, last)[0] for name, history in histories.items()}
    valued = finished(with_pnl(held.assign(exit_price=held["instrument"].map(closes))), "")
    notes = (*closed.notes, f"{len(held):,} open trade(s) count at their last price.")
    return replace(closed, table=pd.concat([closed.table, valued], ignore_index=True), notes=notes)


def _values(closed: Closed) -> Floats:
    """What each trade or bet put at stake; 0 where that is not known."""
    table, name = closed.table, "stake" if closed.kind == "bets" else "value"
    return table[name].fillna(0).to_numpy(np.float64) if name in table else np.zeros(len(table))


def account_of_trades(closed: Closed, terms: Terms) -> Account:
    table, is_bets = closed.table, closed.kind == "bets"
    entries, exits = (table[name].to_numpy().view(np.int64) for name in ("entry_time", "exit_time"))
    step, times = _clock(np.minimum(entries, exits), exits, terms.market)
    opened, shut = np.searchsorted(times, [np.minimum(entries, exits), exits], side="right") - 1
    pnl, values, ends = table["pnl"].to_numpy(), _values(closed), times + step - 1
    gains, market, notes = np.bincount(shut, pnl, len(times)).astype(np.float64), None, []
    if terms.market and not (closed.has_entries and closed.dated and {"side", "value"} <= {*table}):
        notes.append("The prices were not used: that needs each trade's entry time, side, size and price.")
    elif terms.market:
        terms.market.require_cover(times[0], times[-1])
        marks, moved = _marks(table, terms.market, ends, opened, shut)
        if _explains(moved, pnl, values):
            gains, market = gains + marks, terms.market.returns(ends, times[0] - 1)
        else:
            notes.append("Its results hardly follow these prices, so it has no twin.")
    capital = terms.capital or closed.capital
    if capital is None or (not terms.capital and capital + np.cumsum(gains).min() <= 0):
        overlap = is_bets or (shut > opened).any()
        capital = bank_for(gains, _most_at_once(values, opened, shut) if overlap else values.max())
        notes.append(f"The account is taken to be {capital:,.0f}; give `capital` for true percentages.")
    together = events_of(table) if is_bets else np.unique(entries, return_inverse=True)[1]
    bets = np.bincount(together, pnl).astype(np.float64)
    turnover = np.bincount(opened, values, len(times)).astype(np.float64)
    if not is_bets:
        turnover += np.bincount(shut, values, len(times))
    equity = capital + np.append(0, np.cumsum(gains))
    ledger = ledger_of(times, equity, table, turnover, bets[bets != 0], compounding=False)
    return beside_twin(replace(ledger, notes=tuple(notes)), market, terms.risk_free)


def _most_at_once(values: Floats, opened: Ints, shut: Ints) -> float:
    freed = np.bincount(np.maximum(shut, opened + 1), values)
    return float(np.cumsum(np.bincount(opened, values, len(freed)) - freed).max())


def _clock(entries: Times, exits: Times, market: Market | None) -> tuple[int, Times]:
    """A period's length, and every period from the first entry to the last exit: idle ones count too."""
    first, last = int(entries.min()), int(exits.max())
    shortest = (market.data.bar_length if market else MINUTE) if off_midnight(exits) else DAY
    lengths = [DAY, *(each for each in (HOUR, MINUTE) if each >= shortest)]
    step = next((each for each in lengths if last - first >= FEWEST_PERIODS * each), lengths[-1])
    times = np.arange(first // step, max(last // step, first // step + 1) + 1) * step
    if (weekday(np.concatenate([entries, exits])) < SATURDAY).all() and np.sum(weekday(times) < SATURDAY) > 1:
        times = times[weekday(times) < SATURDAY]
    return step, times


def _marks(
    table: pd.DataFrame, market: Market, ends: Times, opened: Ints, shut: Ints
) -> tuple[Floats, Floats]:
    """What moves each trade's gain from its exit back to the periods in which the price moved, which sums to 0.

    Then the gain that the prices show for each trade, from the close before its entry to the close of its exit.
    """
    histories = market.histories_of(table["instrument"])
    if missing := {*table["instrument"]} - histories.keys():
        raise InputError(
            f"the prices lack {some_of(missing)}, which the record trades; give them all, or none"
        )
    signed = np.nan_to_num(table["value"] * table["side"].map({"long": 1.0, "short": -1.0}))
    marks, moved, count = np.zeros(len(ends)), np.zeros(len(table)), len(ends)
    paid = table["entry_price"].to_numpy() if "entry_price" in table else np.full(len(table), np.nan)
    for name, rows in table.groupby("instrument").indices.items():
        closes = np.maximum(close_at(histories[str(name)], ends), 1e-300)
        moves, first, stop = np.diff(closes, prepend=closes[0]), opened[rows], shut[rows]
        # Prices that have been adjusted since are far from the one paid; then its first close stands in.
        reach = np.abs(moves[first]) + 2 * closes[first] * (moves / closes).std()
        basis = np.where(np.abs(paid[rows] - closes[first]) <= reach, paid[rows], closes[first])
        units = signed[rows] / basis * (stop > first)
        held = np.cumsum(np.bincount(first + 1, units, count + 1) - np.bincount(stop + 1, units, count + 1))
        marks += held[:-1] * moves + np.bincount(first, units * (closes[first] - basis), count)
        marks -= np.bincount(stop, units * (closes[stop] - basis), count)
        moved[rows] = units * (closes[stop] - closes[first] + moves[first])
    return marks, moved


def _explains(moved: Floats, pnl: Floats, values: Floats) -> bool:
    """False where the trades that span periods plainly did not gain and lose with these prices."""
    spans = (moved != 0) & (values > 0)
    if spans.sum() < FEWEST_PERIODS:
        return True
    return not np.corrcoef(moved[spans] / values[spans], pnl[spans] / values[spans])[0, 1] < FOLLOWS


def usual_overlap(ledger: Ledger) -> int:
    """Periods over which trades that are booked only at their exits may share one move of the market."""
    trades = ledger.trades
    if np.sum(trades["entry_time"].to_numpy()[1:] < trades["exit_time"].to_numpy()[:-1]) <= len(trades) / 10:
        return 1
    held = (trades["exit_time"] - trades["entry_time"]).to_numpy().view(np.int64)
    return math.ceil(2 * float(np.quantile(held, 0.75)) / YEAR * ledger.periods_per_year)
