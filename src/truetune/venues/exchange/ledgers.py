"""Replays turned into ledgers and tables of bets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.ledger import Ledger, Ledgers
from truetune.venues.exchange.closing import closing_value
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.orders import ALL_OR_NONE, AT_SP, HEDGE, IMMEDIATE, REFUSALS
from truetune.venues.exchange.replay import Played, all_orders, runners_of_orders
from truetune.venues.exchange.settings import ExchangeSettings
from truetune.venues.exchange.settling import COMMISSION, PNL, STAKED, TOTALS, TRADES
from truetune.venues.exchange.tape import BACK, MILLISECOND

_LARGE_SHARE = 0.1  # of all that was matched on a runner
_OF_UNMATCHED = ["instrument", "runner", "entry_time", "side", "at_sp", "price", "stake", "matched"]


def batch_ledgers(totals: Floats, bank: float) -> Ledgers:
    """From totals by trial, period and name. A bank that is lost stays lost."""
    equity = np.full((len(totals), totals.shape[1] + 1), bank)
    solvent = np.minimum.accumulate(bank + np.cumsum(totals[:, :, PNL], axis=1), axis=1) > 0
    totals[:, 1:] *= solvent[:, :-1, np.newaxis]
    equity[:, 1:] += np.cumsum(totals[:, :, PNL], axis=1)
    figures = dict(zip(TOTALS, totals.sum(axis=1).T.copy(), strict=True))
    pnl, closes = figures.pop("pnl"), figures.pop("clv_bets")
    figures["clv"] /= np.where(closes > 0, closes, np.nan)
    figures["profit_on_turnover"] = pnl / np.where(figures["turnover"] > 0, figures["turnover"], np.nan)
    figures |= {"twin_return": np.zeros(len(totals)), "ruined": 1.0 - solvent[:, -1]}
    return Ledgers(equity, figures, compounding=False)


def full_ledger(
    data: StreamData, window: Window, events: Sequence[Sequence[Played]], settings: ExchangeSettings
) -> Ledger:
    totals = np.array([[sum(market.totals for market in event) for event in events]])
    batch, totals = batch_ledgers(totals, settings.account.bank), totals[0]
    traded = totals[:, TRADES] > 0
    solvent = np.minimum.accumulate(batch.equity[0, :-1]) > 0
    counted = [event for event, counts in zip(events, solvent, strict=True) if counts]
    markets = [market for event in counted for market in event]
    bets, rates = bet_table(markets), np.array([settings.commission(each.market.listing) for each in markets])
    refused = np.sum([market.refused for event in events for market in event], axis=0)
    notes = [
        f"{count:,} bet(s) were refused: {why}."
        for count, why in zip(refused, REFUSALS, strict=True)
        if count
    ]
    if large := sum(map(_large_at_sp, markets)):
        notes.append(
            f"{large:,} bet(s) at the starting price were over {_LARGE_SHARE:.0%} of all that was matched on their "
            "runner. They got the published price, which they would have moved against themselves."
        )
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
        closing=closing_value(counted, bets["pnl"].to_numpy(), rates),
        unmatched=_unmatched(markets, bets),
    )


def _large_at_sp(market: Played) -> int:
    if not len(bets := market.orders[market.orders["_terms"] & AT_SP != 0]):
        return 0
    return int(np.count_nonzero(bets["matched"] > _LARGE_SHARE * market.volumes_at_sp[bets["runner"]] / 2))


def _unmatched(markets: Sequence[Played], bets: pd.DataFrame) -> pd.DataFrame:
    """The orders that were not matched in full, and why."""
    orders = all_orders(markets)
    removed = np.concatenate([np.empty(0, bool), *(each.removed[each.orders["runner"]] for each in markets)])
    reasons = {
        "the runner was removed": removed,
        "no starting price within its limit": bets["at_sp"].to_numpy(),
        "cancelled": np.isfinite(orders["_cancelled"]),
        "too little on offer": orders["_terms"] & (IMMEDIATE | ALL_OR_NONE) != 0,
    }
    why = np.select(list(reasons.values()), list(reasons), "lapsed")
    left = np.where(bets["at_sp"] & (bets["matched"] > 0), 0.0, (bets["stake"] - bets["matched"]).round(2))
    table = bets[_OF_UNMATCHED].assign(unmatched=left, reason=why.astype(object))
    return table[left > 0].reset_index(drop=True)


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
        clv = orders["_worth"] / orders["_risked"]
    commission = share * each([market.totals[COMMISSION] for market in markets])
    settled = each([market.settled for market in markets], bool)
    closed = each([listing.last_time for listing in listings], "M8[ms]").astype("M8[ns]")
    runner = runners_of_orders(markets)
    starting_prices = np.concatenate([np.empty(0), *(market.starting_prices for market in markets)])
    names = np.array([name for market in markets for name in market.instruments], dtype=object)
    runner_names = np.array([name for listing in listings for name in listing.runner_names], dtype=object)
    return pd.DataFrame(
        {
            "instrument": names[runner],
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
            "at_sp": orders["_terms"] & AT_SP != 0,
            "odds": average,
            "turnover": orders["_risked"],
            "starting_price": starting_prices[runner],
            "clv": clv,
            "market": each([listing.market_id for listing in listings], object),
            "market_type": each([listing.market_type for listing in listings], object),
            "league": each([listing.league for listing in listings], object),
            "runner": runner_names[runner],
        }
    )
