"""A broker's list of purchases and sales, matched into trades: first in, first out."""

from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.errors import DataError, some_of
from truetune.io.tables import as_typed
from truetune.runs.verifying.reading.options import Roles
from truetune.runs.verifying.reading.results import UNDATED, Closed
from truetune.runs.verifying.reading.trades import (
    entries_and_exits,
    fees_of,
    finished,
    names_of,
    numbers,
    require_one_currency,
    sides_of,
    words,
)

_DUST = 1e-9  # of a fill's size
_COLUMNS = ["instrument", "sign", "entry_time", "exit_time", "units", "entry_price", "exit_price"]
_COLUMNS += ["costs", "value"]


@dataclass
class _Lot:
    instrument: str
    time: int
    sign: float
    units: float
    price: float
    fee: float  # for each unit
    multiplier: float

    def trade(self, units: float, time: int, price: float, fee: float) -> tuple[Any, ...]:
        entry, value = (self.instrument, self.sign, self.time), units * self.price * self.multiplier
        return *entry, time, units, self.price, price, units * (self.fee + fee), value


def read_fills(roles: Roles) -> Closed:
    sides, said = _bought_or_sold(roles), names_of(roles, "side")
    if np.isnan(sides).all():
        sides = np.sign(numbers(roles, roles.get("size")))
        if not (sides < 0).any():
            roles.need("pnl", "each trade's P&L, or for which rows are sales")
    is_trade = np.abs(sides) == 1
    roles, sides = roles.of_rows(np.flatnonzero(is_trade)), sides[is_trade]
    require_one_currency(roles)
    _, times, dated = entries_and_exits(roles)
    size, price = roles.need("size", "each fill's size"), roles.need("price", "each fill's price")
    units, prices = np.abs(numbers(roles, size)), numbers(roles, price)
    roles.table.refuse(size, ~(units > 0), "is no size; fill it in, or remove the row")
    roles.table.refuse(price, ~(prices > 0), "is no price; fill it in, or remove the row")
    fees, multipliers = fees_of(roles) / units, np.nan_to_num(_multipliers(roles, units * prices), nan=1)
    symbols = [as_typed(name).upper() for name in names_of(roles)]
    fills = list(map(_Lot, symbols, times.tolist(), sides, units, prices, fees, multipliers))
    fills = fills[::-1] if times[0] > times[-1] else fills
    closed, still_open = _matched(sorted(fills, key=lambda fill: fill.time))
    if closed.empty:
        raise DataError(f"{roles.table.source} closes no position, so it has no results yet")
    notes = [f"{len(fills):,} fills were matched into trades, first in, first out, from an empty account."]
    if others := len(said) - len(fills):
        kinds = some_of({each or "blank" for each in said[~is_trade]})
        notes.append(f"{others:,} row(s) that are no purchase or sale were left out: {kinds}.")
    return Closed(
        kind="fills",
        dated=dated,
        notes=(*notes, *([] if dated else [UNDATED])),
        table=finished(with_pnl(closed), roles.table.source),
        has_entries=True,
        is_gross=not closed["costs"].any(),
        still_open=None if still_open.empty else still_open,
    )


def _bought_or_sold(roles: Roles) -> Floats:
    """Some venues name the position, and not the order: "Close long" is a sale."""
    sides = sides_of(roles)
    for column in roles.all("side"):
        if (closes := words(column).str.fullmatch(r"(?:close|exit)[ _](?:long|short)").to_numpy()).any():
            return np.where(closes, np.where(words(column).str.endswith("long"), -1.0, 1.0), sides)
    return sides


def _multipliers(roles: Roles, quoted: Floats) -> Floats:
    """An option's price is for one share of its hundred, which only the money that changed hands may show."""
    if roles.has("multiplier"):
        return numbers(roles, roles.get("multiplier"))
    amounts = [each for each in roles.named(["amount", "netamount"]) if each != roles.get("size")]
    paid = np.abs(numbers(roles, next(iter([*roles.all("value"), *amounts]), None)))
    return np.asarray(10 ** np.round(np.log10(np.maximum(paid / quoted, 1))))


def with_pnl(trades: pd.DataFrame) -> pd.DataFrame:
    gain = trades["sign"] * (trades["exit_price"] / trades["entry_price"] - 1)
    return trades.assign(pnl=gain * trades["value"] - trades["costs"])


def _matched(fills: list[_Lot]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The trades that were closed, and those still open."""
    held: dict[str, deque[_Lot]] = defaultdict(deque)
    closed = []
    for fill in fills:
        lots, dust = held[fill.instrument], _DUST * fill.units
        while lots and lots[0].sign != fill.sign and fill.units > dust:
            units = min(lots[0].units, fill.units)
            closed.append(lots[0].trade(units, fill.time, fill.price, fill.fee))
            fill.units -= units
            lots[0].units -= units
            if lots[0].units <= dust:
                lots.popleft()
        if fill.units > dust:
            lots.append(fill)
    end = fills[-1].time
    still_open = [lot.trade(lot.units, end, np.nan, 0.0) for lots in held.values() for lot in lots]
    return pd.DataFrame(closed, columns=_COLUMNS), pd.DataFrame(still_open, columns=_COLUMNS)
