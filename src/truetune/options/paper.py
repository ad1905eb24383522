"""Paper trading options: what `enter` said at each recorded close stands, and the simulator does the rest."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from truetune.bars.paper import PaperBars
from truetune.core.clock import Window
from truetune.core.ledger import Ledger
from truetune.core.paper import Paper, Recorded
from truetune.options.data import OptionData
from truetune.options.desk import Plan, Wishes
from truetune.options.layout import EXITS
from truetune.options.ledgers import spell_leg

_SERIES = ("leave", "watch")


def paper_account(
    data: OptionData, plan: Plan, ledger_of: Callable[[Any, Plan, Window], Ledger], recorded: Recorded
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
    return bars.account(ledger, _positions(ledger.trades, np.datetime64(bars.now, "ns")))


def _orders(wishes: Wishes) -> dict[str, str]:
    return {
        f"order {number}": ", ".join(
            f"{spell_leg(leg)} at delta {leg['delta']:g}" for leg in wishes.legs[first:stop]
        )
        + f", {days} days"
        for number, (first, stop, days) in enumerate(wishes.orders, start=1)
    }


def _positions(trades: pd.DataFrame, now: np.datetime64) -> pd.DataFrame:
    """What to do at the next close. A new trade's strikes and size are as they would be at the last close."""
    held = trades[trades["exit_time"] > now]
    stays = held["exit_reason"].isin(("end", "expiry"))
    action = np.where(held["entry_time"] > now, "open", np.where(stays, "hold", "close"))
    return held[["instrument", "legs", "expiry", "contracts"]].assign(action=action)
