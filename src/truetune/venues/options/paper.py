"""Paper trading options: what `enter` said at each recorded close stands, and the simulator does the rest."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.clock import Window
from truetune.core.ledger import Ledger
from truetune.core.paper import Paper, PaperFills, Recorded
from truetune.venues.bars.paper_bars import PaperBars
from truetune.venues.options.broker import OptionOrders, Wishes
from truetune.venues.options.data import OptionData
from truetune.venues.options.layout import EXITS
from truetune.venues.options.ledgers import format_leg
from truetune.venues.options.settings import OptionSettings

_SERIES = ("leave", "watch")
_LEG = re.compile(r"(\S+) (call|put|stock) ?([^\s,]*)")  # as the trade table spells one
_WIDEST_LIMIT = 0.1  # of the price
_FRACTIONS = (
    "No broker trades a fraction of a contract. For whole ones, tune with account.lot = 1, and with enough "
    "account.cash and account.risk for one."
)


def paper_account(
    data: OptionData,
    plan: OptionOrders,
    ledger_of: Callable[[Any, OptionOrders, Window], Ledger],
    settings: OptionSettings,
    recorded: Recorded,
) -> Paper:
    wishes = list(plan.wishes.values())
    series = np.concatenate([each.series for each in wishes], axis=2)
    names = [f"{name}_{order + 1}" for order in range(len(series)) for name in _SERIES]
    columns = {"order": np.concatenate([each.choice for each in wishes]) + 1.0}
    columns |= dict(zip(names, series.reshape(len(names), -1), strict=True))
    terms = {**_orders(wishes[0]), **dict(zip(EXITS, plan.exits, strict=True)), "exit": plan.exit[1].tolist()}
    bars = PaperBars(data, columns, terms, recorded)

    choice = bars.padded["order"].astype(np.int64) - 1
    series = np.reshape([bars.padded[name] for name in names], (*series.shape[:2], -1))
    pinned = {}
    for symbol, each in plan.wishes.items():
        rows = slice(*bars.longer.offsets[symbol : symbol + 2])
        pinned[symbol] = replace(each, choice=choice[rows], series=np.ascontiguousarray(series[:, :, rows]))
    ledger = ledger_of(bars.longer, replace(plan, wishes=pinned), bars.window)
    multiplier, trades = settings.options.multiplier, ledger.trades
    edge = recorded.edge * ledger.equity[0] / multiplier
    positions = _positions(trades, np.datetime64(bars.now, "ns"), edge)
    if (positions["contracts"].round(9) % 1).any():
        ledger = replace(ledger, notes=(*ledger.notes, _FRACTIONS))
    at_risk = np.zeros(len(ledger.times) + 1)
    for name, sign in (("entry_time", 1), ("exit_time", -1)):  # both are at a close
        periods = np.searchsorted(ledger.times, trades[name].astype(np.int64), side="right")
        np.add.at(at_risk, periods, sign * trades["at_risk"].to_numpy() / ledger.equity[0])
    return bars.account(ledger, positions, lambda: _fills(bars, trades, settings), {}, at_risk.cumsum()[:-1])


def _orders(wishes: Wishes) -> dict[str, str]:
    return {
        f"order {number}": ", ".join(
            f"{format_leg(leg)} at delta {leg['delta']:g}" for leg in wishes.legs[first:stop]
        )
        + f", {days} days"
        for number, (first, stop, days) in enumerate(wishes.orders, start=1)
    }


def _contract_ids(trades: pd.DataFrame) -> list[list[str]]:
    """Each option's OCC symbol: the root, the expiry, C or P, and the strike in thousandths. Stock goes by its name."""
    roots = trades["root" if "root" in trades else "instrument"]
    return [
        [
            symbol
            if kind == "stock"
            else f"{root.lstrip('^').upper()}{expiry:%y%m%d}{kind[0].upper()}{round(float(strike) * 1000):08d}"
            for _, kind, strike in _LEG.findall(legs)
        ]
        for symbol, root, expiry, legs in zip(
            trades["instrument"], roots, trades["expiry"], trades["legs"], strict=True
        )
    ]


def _positions(trades: pd.DataFrame, now: np.datetime64, edge: float) -> pd.DataFrame:
    """What to do at the next close. A new trade's strikes and size are as they would be at the last close.

    `edge` is the profit of the backtest's average trade, over the multiplier.
    """
    held = trades[trades["exit_time"] > now]
    opens, stays = held["entry_time"] > now, held["exit_reason"].isin(("end", "expiry"))
    price = held["entry_price"].where(opens, held["exit_price"])
    room = np.minimum(edge / 2 / held["contracts"], _WIDEST_LIMIT * price.abs())
    return held[["instrument", "legs", "expiry", "contracts"]].assign(
        action=np.where(opens, "open", np.where(stays, "hold", "close")),
        contract_id=pd.Series(_contract_ids(held), held.index, object),
        price=price,
        worst_price=price + np.where(opens, room, -room),
    )


def _fills(bars: PaperBars, trades: pd.DataFrame, settings: OptionSettings) -> PaperFills:
    """A structure is one fill at its net price: bought for a debit, or sold for a credit."""
    multiplier = settings.options.multiplier
    legs = np.array([sum(abs(float(leg[0])) for leg in _LEG.findall(own)) for own in trades["legs"]])
    fee = legs * settings.costs.per_contract / multiplier
    both = trades[["instrument"]].assign(
        contract_id=[" ".join(own) for own in _contract_ids(trades)], quantity=trades["contracts"], fee=fee
    )
    entries = both.assign(time=trades["entry_time"], paid=trades["entry_price"] - fee, pnl=trades["pnl"])
    exits = both.assign(time=trades["exit_time"], paid=-trades["exit_price"] - fee, pnl=0.0)
    table = pd.concat([entries, exits[trades["exit_reason"] != "expiry"]]).astype({"time": np.int64})
    table = bars.made_so_far(table.assign(sign=np.sign(table["paid"]), price=table["paid"].abs()))
    traded = float((table["price"] * table["quantity"]).sum()) * multiplier
    return PaperFills(table.drop(columns="paid"), traded, multiplier=multiplier)
