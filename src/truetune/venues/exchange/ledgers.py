"""Replays turned into ledgers and tables of bets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.ledger import Ledger, Ledgers
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.kernel import COMMISSION, PNL, STAKED, TOTALS, TRADES
from truetune.venues.exchange.market import HEDGE, REFUSALS, ExchangeOrder
from truetune.venues.exchange.replay import Played
from truetune.venues.exchange.tape import BACK, MILLISECOND


def batch_ledgers(totals: Floats, bank: float) -> Ledgers:
    """From totals by trial, period and name. A bank that is lost stays lost."""
    equity = np.full((len(totals), totals.shape[1] + 1), bank)
    solvent = np.minimum.accumulate(bank + np.cumsum(totals[:, :, PNL], axis=1), axis=1) > 0
    totals[:, 1:] *= solvent[:, :-1, np.newaxis]
    equity[:, 1:] += np.cumsum(totals[:, :, PNL], axis=1)
    figures = dict(zip(TOTALS, totals.sum(axis=1).T.copy(), strict=True))
    del figures["pnl"]
    figures |= {"twin_return": np.zeros(len(totals)), "ruined": 1.0 - solvent[:, -1]}
    return Ledgers(equity, figures, compounding=False)


def full_ledger(data: StreamData, window: Window, events: Sequence[Sequence[Played]], bank: float) -> Ledger:
    totals = np.array([[sum(market.totals for market in event) for event in events]])
    batch, totals = batch_ledgers(totals, bank), totals[0]
    traded = totals[:, TRADES] > 0
    bets = bet_table(
        [market for event, counts in zip(events, traded, strict=True) if counts for market in event]
    )
    refused = np.sum([market.refused for event in events for market in event], axis=0)
    notes = [
        f"{count:,} bet(s) were refused: {why}."
        for count, why in zip(refused, REFUSALS, strict=True)
        if count
    ]
    if batch.figures["ruined"][0]:
        notes.append("The bank was lost, and betting stopped.")
    return Ledger(
        times=data.times[window.periods],
        periods_per_year=data.periods_per_year,
        equity=batch.equity[0],
        figures={name: float(values[0]) for name, values in batch.figures.items()},
        trades=bets[bets["matched"] > 0].reset_index(drop=True),
        twin_returns=np.zeros(len(window)),
        turnover=totals[:, STAKED],
        bets=totals[traded, PNL],
        compounding=False,
        groups=np.arange(len(window)),
        notes=tuple(notes),
    )


def all_orders(markets: Sequence[Played]) -> Any:
    return np.concatenate([np.empty(0, ExchangeOrder.dtype), *(market.orders for market in markets)])


def instruments(market: Played) -> list[str]:
    return [f"{market.market.listing.market_id}/{runner}" for runner in market.market.listing.runners]


def bet_table(markets: Sequence[Played]) -> pd.DataFrame:
    """Every bet sent. A market's commission is shared among its winning bets; an unsettled one has no P&L."""
    orders = all_orders(markets)

    def each(values: list[Any], dtype: Any = np.float64) -> Any:
        return np.repeat(np.array(values, dtype=dtype), [len(market.orders) for market in markets])

    listings = [market.market.listing for market in markets]
    won = each([np.maximum(market.orders["_pnl"], 0).sum() for market in markets])
    with np.errstate(invalid="ignore"):
        share = np.nan_to_num(np.maximum(orders["_pnl"], 0) / won)
        average = np.where(orders["_payout"] > 0, orders["_payout"] / orders["matched"], np.nan)
    commission = share * each([market.totals[COMMISSION] for market in markets])
    settled = each([market.settled for market in markets], bool)
    closed = each([listing.last_time for listing in listings], "M8[ms]").astype("M8[ns]")
    names = [np.array(instruments(market), dtype=object)[market.orders["runner"]] for market in markets]
    return pd.DataFrame(
        {
            "instrument": np.concatenate([np.empty(0, object), *names]),
            "side": np.where(orders["_side"] == BACK, "back", "lay").astype(object),
            "entry_time": (orders["_sent"].astype(np.int64) * MILLISECOND).view("M8[ns]"),
            "exit_time": np.where(settled, closed, np.datetime64("NaT", "ns")),
            "price": orders["_asked"],
            "stake": orders["stake"],
            "matched": orders["matched"],
            "matched_price": average,
            "hedge": orders["_terms"] & HEDGE != 0,
            "costs": np.where(settled, commission, np.nan),
            "pnl": np.where(settled, orders["_pnl"] - commission, np.nan),
        }
    )
