"""Paper trading on an exchange. Each market is replayed from its first update, which rebuilds its state."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from truetune.core.clock import SECOND
from truetune.core.paper import Paper, period_returns
from truetune.exchange import betting, ledgers
from truetune.exchange.data import StreamData
from truetune.exchange.replay import Played
from truetune.exchange.settings import Account
from truetune.exchange.simulator import PNL
from truetune.exchange.tape import MILLISECOND, Recording

_IN_TIME = 5 * SECOND  # an older bet was meant for prices that are gone
_TERMS = {"keep": betting.KEEP, "immediate": betting.IMMEDIATE, "all_or_none": betting.ALL_OR_NONE}


def paper_account(
    data: StreamData, play: Callable[[Sequence[Recording]], list[Played]], account: Account, start: int
) -> Paper:
    first = int(np.searchsorted(data.times, start))
    events = [play(event) for event in data.events[first:]]
    unsettled = play([each for each in data.unsettled if each.listing.last_time * MILLISECOND >= start])
    markets = [*(market for event in events for market in event), *unsettled]
    bets, orders = ledgers.bet_table(markets), ledgers.all_orders(markets)
    as_of = max((each.listing.last_time for each in data.markets), default=0) * MILLISECOND

    sent = bets[["instrument", "side", "price", "stake", "hedge"]].assign(
        time=bets["entry_time"].astype(np.int64),
        action="place",
        bet=bets.groupby("instrument").cumcount() + 1,
        **{name: orders["_terms"] & flag != 0 for name, flag in _TERMS.items()},
    )
    cancelled = np.isfinite(orders["_cancelled"])
    cancels = sent[cancelled].assign(
        time=orders["_cancelled"][cancelled].astype(np.int64) * MILLISECOND, action="cancel"
    )
    decisions = pd.concat([sent, cancels]).sort_values("time", kind="stable")
    late = (decisions["time"] < as_of - _IN_TIME).to_numpy() | bets["exit_time"].notna().to_numpy()[
        decisions.index
    ]
    returns = [sum(market.totals[PNL] for market in event) / account.bank for event in events]
    return Paper(
        as_of=as_of,
        max_age=round(account.max_gap * SECOND),
        decisions=decisions.assign(late=late),
        trades=bets[bets["matched"] > 0],
        returns=period_returns(
            data.times[first:], returns, [each[0].market.listing.event for each in events]
        ),
        capital=account.bank,
        compounding=False,
        pinned=False,
        positions=_positions(unsettled),
    )


def _positions(markets: Sequence[Played]) -> pd.DataFrame:
    rows = [
        row
        for market in markets
        for row in zip(ledgers.instruments(market), market.if_wins, market.if_loses, strict=True)
        if any(row[1:])
    ]
    return pd.DataFrame(rows, columns=["instrument", "if_wins", "if_loses"])
