"""Small hand-written streams, and a step that follows a script."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

from truetune.core.venue import StrategySpec
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.kernel import STEP, compiled_replay
from truetune.venues.exchange.reading.reader import read_streams
from truetune.venues.exchange.replay import Replayer
from truetune.venues.exchange.settings import ExchangeSettings
from truetune.venues.exchange.settling import TOTALS
from truetune.venues.exchange.venue import ExchangeVenue

EPOCH = 1_700_000_000  # second 0 of a story
START = "2023-11-14T23:13:20.000Z"  # second 3,600
BACK, LAY, CANCEL, HEDGE, HEDGE_ALL, BACK_SP, LAY_SP = range(7)


class Do(NamedTuple):
    """One line of a script. It is done at the first update from `second` on."""

    second: float
    action: int
    runner: int = 0  # for a cancel, the number of the order
    price: float = 0
    stake: float = 0
    keep: bool = False
    immediate: bool = False
    all_or_none: bool = False


class Story:
    """One market, told update by update. Runner 0 has selection id 100."""

    def __init__(self, runners=3, market_id="1.1", **definition):
        self.market_id, self.messages = market_id, []
        self.runners = [{"id": 100 + number, "status": "ACTIVE"} for number in range(runners)]
        self.definition = {"eventId": market_id, "eventTypeId": "7", "marketType": "WIN", "marketTime": START}
        self.definition |= {"numberOfWinners": 1, "marketBaseRate": 5, "status": "OPEN", "version": 0}
        self.define(0, **definition)

    def tell(self, second, **change):
        time = round((EPOCH + second) * 1000)
        self.messages.append(json.dumps({"op": "mcm", "pt": time, "mc": [{"id": self.market_id, **change}]}))
        return self

    def at(self, second, runner=0, **ladders):
        return self.tell(second, rc=[{"id": 100 + runner, **ladders}])

    def define(self, second, **changes):
        self.definition |= {"version": self.definition["version"] + 1, **changes}
        return self.tell(second, marketDefinition={**self.definition, "runners": self.runners})

    def remove(self, second, runner, factor=None):
        self.runners[runner] |= {"status": "REMOVED", "adjustmentFactor": factor}
        return self.define(second)

    def off(self, *starting_prices):
        for runner, price in zip(self.runners, starting_prices, strict=False):
            runner["bsp"] = price
        return self.define(3600, inPlay=True, bspReconciled=True)

    def close(self, *winners, second=4000):
        for number, runner in enumerate(self.runners):
            if runner["status"] == "ACTIVE":
                runner["status"] = "WINNER" if number in winners else "LOSER"
        return self.define(second, status="CLOSED")

    @property
    def text(self):
        return "\n".join(self.messages) + "\n"

    def write(self, path="story"):
        Path(path).parent.mkdir(exist_ok=True, parents=True)
        Path(path).write_text(self.text)
        return Path(path)

    def play(self, *script, **tables):
        return play(self.write(), [each._replace(second=EPOCH + each.second) for each in script], **tables)


@cache
def scripted():
    compiled_replay()

    @numba.njit
    def follow(market, state, script):
        while state[0] < len(script) and market.time >= script[int(state[0])]:
            _, action, number, price, stake, keep, immediate, whole = script[int(state[0]) :][:8]
            state[0] += 8
            if action == BACK:
                market.back(market.runners[int(number)], price, stake, keep > 0, immediate > 0, whole > 0)
            elif action == LAY:
                market.lay(market.runners[int(number)], price, stake, keep > 0, immediate > 0, whole > 0)
            elif action == HEDGE:
                market.hedge(market.runners[int(number)])
            elif action == HEDGE_ALL:
                market.hedge_all()
            elif action == BACK_SP:
                market.back_at_sp(market.runners[int(number)], stake, price or 1.01)
            elif action == LAY_SP:
                market.lay_at_sp(market.runners[int(number)], stake, price or 1000)
            elif number < len(market.orders):
                market.cancel_order(market.orders[int(number)])

    @numba.njit(STEP)
    def step(batch):
        for market in batch.markets[: batch.lanes]:
            follow(market, market._state, market._params[: market._param_count])

    return step


def replayer(costs=None, **account):
    account = {"max_exposure": 1e9, "bank": 1e9, "max_gap": 1e9} | account
    return Replayer(
        scripted(), np.zeros(1), ExchangeSettings.parse({"account": account, "costs": costs or {}})
    )


def play(path, script, **tables):
    [market] = read_streams(path, cached=False).markets
    rows = np.array(script, dtype=np.float64).reshape(1, -1)
    return replayer(**tables).play(StreamData.of([market]), [market], rows)[0]


def total(played, name="pnl"):
    return round(played.totals[TOTALS.index(name)], 8)


def matched(played):
    return played.orders["matched"].tolist()


def ready(step, source, space=None, **tables):
    """The strategy and the data that a study would make."""
    venue = ExchangeVenue(tables, None, StrategySpec(step, space or {}))
    return venue.strategy(), venue.load(source)
