"""Paper trading on an exchange. Each market is replayed from its first update, which rebuilds its state."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.clock import SECOND
from truetune.core.paper import OUTCOME, Paper, PaperFills, Recorded, decision_ids, period_returns
from truetune.venues.exchange import ledgers
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.ladder import HIGHEST, LOWEST
from truetune.venues.exchange.orders import ALL_OR_NONE, IMMEDIATE, KEEP
from truetune.venues.exchange.replay import Played, all_orders
from truetune.venues.exchange.settings import ExchangeAccount
from truetune.venues.exchange.settling import PNL
from truetune.venues.exchange.tape import MILLISECOND, Recording

_IN_TIME = 5 * SECOND  # an older bet was meant for prices that are gone
_RUNNER = re.compile(r"(.*)/(\d+)(.*)")  # the market, the selection, and any handicap
_TERMS = {"keep": KEEP, "immediate": IMMEDIATE, "all_or_none": ALL_OR_NONE}


def paper_account(
    data: StreamData,
    play: Callable[[Sequence[Recording]], list[Played]],
    account: ExchangeAccount,
    recorded: Recorded,
) -> Paper:
    start = recorded.start
    first = int(np.searchsorted(data.times, start))
    events = [play(event) for event in data.events[first:]]
    unsettled = play([each for each in data.unsettled if each.listing.last_time * MILLISECOND >= start])
    markets = [*(market for event in events for market in event), *unsettled]
    bets, orders = ledgers.bet_table(markets), all_orders(markets)
    as_of = max((each.listing.last_time for each in data.markets), default=0) * MILLISECOND

    sent = bets[["instrument", "side", "price", "stake", "hedge"]].assign(
        **_order_terms(bets),
        time=bets["entry_time"].astype(np.int64),
        action="place",
        bet=bets.groupby("instrument").cumcount() + 1,
        **{name: orders["_terms"] & flag != 0 for name, flag in _TERMS.items()},
        contract_id=bets["instrument"],
        **_betfair_ids(bets["instrument"].tolist()),
        worst_price=lambda own: own["price"],
    )
    cancelled = np.isfinite(orders["_cancelled"])
    cancels = sent[cancelled].assign(
        time=orders["_cancelled"][cancelled].astype(np.int64) * MILLISECOND, action="cancel"
    )
    decisions = pd.concat([sent, cancels]).sort_values("time", kind="stable")
    status = {market.market.listing.market_id: market.market.listing.status for market in markets}
    now, places = decisions["market_id"].map(status), decisions["action"] == "place"
    # A cancel is good for as long as its bet could be matched.
    late = (now == "CLOSED") | (places & ((now != "OPEN") | (decisions["time"] < as_of - _IN_TIME)))
    fresh_until = np.where(places, decisions["time"], as_of + round(account.max_gap * SECOND)) + _IN_TIME
    returns = [sum(market.totals[PNL] for market in event) / account.bank for event in events]
    names = [event[0].market.listing.event for event in events]
    return Paper(
        as_of=as_of,
        max_age=round(account.max_gap * SECOND),
        decisions=decisions.assign(late=late, fresh_until=fresh_until),
        trades=bets[bets["matched"] > 0],
        returns=period_returns(data.times[first:], returns, names),
        capital=account.bank,
        compounding=False,
        pinned=False,
        stakes_bound_loss=True,
        outcomes=lambda: _outcomes(events, returns, account, recorded),
        fills=lambda: _fills(bets),
        positions=_positions(unsettled),
    )


def _order_terms(bets: pd.DataFrame) -> dict[str, Any]:
    """In Betfair's words. A bet at the starting price has no stake, so that it cannot pass for a limit order."""
    at_sp, is_lay = bets["at_sp"], bets["side"] == "lay"
    any_price = at_sp & (bets["price"] == np.where(is_lay, HIGHEST, LOWEST))
    kind = np.select([any_price, at_sp], ["MARKET_ON_CLOSE", "LIMIT_ON_CLOSE"], "LIMIT")
    return {
        "price": bets["price"].mask(any_price),
        "stake": bets["stake"].mask(at_sp),
        "order_type": kind.astype(object),
        "liability": bets["stake"].where(at_sp),
    }


def _betfair_ids(instruments: Sequence[str]) -> dict[str, list[Any]]:
    parts = [_RUNNER.fullmatch(name) for name in instruments]
    return {
        "market_id": [each[1] for each in parts if each],
        "selection_id": [int(each[2]) for each in parts if each],
        "handicap": [float(each[3] or 0) for each in parts if each],
    }


def _outcomes(
    events: Sequence[Sequence[Played]], returns: Sequence[float], account: ExchangeAccount, recorded: Recorded
) -> pd.DataFrame:
    rows = []
    for event, gain in zip(events, returns, strict=True):
        bets = ledgers.bet_table(event)
        sent, closed = (bets[name].to_numpy().astype(np.int64) for name in ("entry_time", "exit_time"))
        if len(bets) and (recorded.recorded_at(bets["instrument"], sent.tolist()) < closed).all():
            at_risk = len(event) * account.max_exposure / account.bank
            rows.append((event[0].market.listing.event, sent.min(), gain, gain, gain, at_risk))
    return pd.DataFrame(rows, columns=OUTCOME)


def _fills(bets: pd.DataFrame) -> PaperFills:
    time, payout = bets["entry_time"].astype(np.int64), bets["matched"] * bets["matched_price"]
    table = bets[["instrument"]].assign(
        id=decision_ids(bets["instrument"], time),
        contract_id=bets["instrument"],
        time=time,
        sign=np.where(bets["side"] == "back", 1.0, -1.0),
        price=1 / bets["matched_price"],
        quantity=payout,
        fee=bets["costs"].fillna(0) / payout,
        pnl=bets["pnl"].fillna(0),
    )
    return PaperFills(table[payout > 0], float(bets["matched"].sum()), "odds")


def _positions(markets: Sequence[Played]) -> pd.DataFrame:
    rows = [
        row
        for market in markets
        for row in zip(market.instruments, market.if_wins, market.if_loses, strict=True)
        if any(row[1:])
    ]
    return pd.DataFrame(rows, columns=["instrument", "if_wins", "if_loses"])
