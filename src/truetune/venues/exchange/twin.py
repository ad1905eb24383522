"""The twin of a step: the same bets, sent on a timer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from truetune.core.jit import kernel
from truetune.venues.exchange import book
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.kernel import Batch
from truetune.venues.exchange.market import send
from truetune.venues.exchange.orders import HEDGE, IMMEDIATE
from truetune.venues.exchange.replay import Played, Records, Replayer

# A planned bet has the seconds to the start, the runner, the side, the stake, and whether it is a hedge.
_FIELDS = 5


@kernel
def _follow_plan(batch: Batch) -> None:
    """Take the best price once a bet is due, waiting until there is one."""
    market = batch.markets[0]
    state, plan = market._state, market._params
    at = int(state[0])
    if at < market._param_count and market.to_start <= plan[at] and market.is_open:
        runner, side = market._runners[int(plan[at + 1])], int(plan[at + 2])
        price = book.best_price(runner, side)
        if (price > 0 and not runner.unmatched) or not runner.active:
            state[0] += _FIELDS
            if plan[at + 4]:
                market.hedge(runner)
            else:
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
    timer = replace(replayer, step=_follow_plan, first_state=np.zeros(1), settings=settings, columns=0)

    def again(market: Played) -> Played:
        bets = _matched(market)
        due = first + (last - first) * (np.arange(len(bets)) + 0.5) / max(len(bets), 1)
        plan = (due, bets["runner"], bets["_side"], bets["matched"], bets["_terms"] & HEDGE)
        without_table = replace(market.market, cells=market.market.cells[:0])
        return timer.play(data, [without_table], np.column_stack(plan).reshape(1, -1))[0]

    return [[again(market) for market in event] for event in events]


def _matched(market: Played) -> Records:
    matched: Records = market.orders[market.orders["matched"] > 0]
    return matched
