"""The same bets with the skill taken out: placed on a timer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.jit import kernel
from truetune.venues.exchange import book
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.market import HEDGE, IMMEDIATE, Market, send
from truetune.venues.exchange.replay import Played, Replayer

# A planned bet has the seconds to the start, the runner, the side, the stake, and whether it is a hedge.
_FIELDS = 5


@kernel
def _follow_plan(market: Market, state: Floats, plan: Floats) -> None:
    """Take the best price once a bet is due, waiting until there is one."""
    at = int(state[0])
    if at < len(plan) and market.to_start <= plan[at] and market.is_open:
        runner, side = market._runners[int(plan[at + 1])], int(plan[at + 2])
        spot = book.best(runner, side)
        if (spot > 0 and not runner.unmatched) or not runner.active:
            state[0] += _FIELDS
            if plan[at + 4]:
                market.hedge(runner)
            else:
                price = book.level(runner, side, spot).price
                send(market, runner, side, price, plan[at + 3], IMMEDIATE)


def on_a_timer(
    replayer: Replayer, data: StreamData, events: Sequence[Sequence[Played]]
) -> list[list[Played]]:
    """Each market's matched bets in their order, spread evenly over the times at which the pick usually bets."""
    to_start = [(market.start - _matched(market)["_sent"]) / 1000 for event in events for market in event]
    every = np.concatenate(to_start)
    first, last = np.quantile(every, (0.95, 0.05)) if len(every) else (0.0, 0.0)
    # Its place in the plan must outlast any gap in the data.
    account = replayer.settings.account.model_copy(update={"max_gap": np.finfo(np.float32).max.item()})
    settings = replayer.settings.model_copy(update={"account": account})
    timer = replace(replayer, step=_follow_plan, first_state=np.zeros(1), settings=settings)

    def again(market: Played) -> Played:
        bets = _matched(market)
        due = first + (last - first) * (np.arange(len(bets)) + 0.5) / max(len(bets), 1)
        plan = (due, bets["runner"], bets["_side"], bets["matched"], bets["_terms"] & HEDGE)
        return timer.play(data, market.market, np.column_stack(plan).reshape(1, -1))

    return [[again(market) for market in event] for event in events]


def _matched(market: Played) -> Any:
    return market.orders[market.orders["matched"] > 0]
