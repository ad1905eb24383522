"""The same scripted bets in flumine's simulator, in the literal model and in the kernel."""

import bz2
import gzip
import json
import logging
from unittest import mock

import numpy as np
from flumine import BaseStrategy, FlumineSimulation, clients
from flumine.order.order import OrderStatus
from flumine.order.ordertype import LimitOrder
from flumine.order.trade import Trade
from flumine.streams.betfairhistoricalstream import BetfairHistoricalStream

from tests.exchange.literal import RULES, Literal
from tests.exchange.making import BACK, CANCEL, Do, play
from truetune.venues.exchange.ladder import CLASSIC

FILES = {
    "greyhound win": "PRO/2022/Mar/2/31272494/1.195453609.bz2",
    "greyhound non-runner": "PRO/2022/Mar/1/31270459/1.195395455.bz2",
    "place non-runners": "ladders/1.205822330.bz2",
    "win non-runner, in play": "ladders/1.206064380.bz2",
    "basketball in play": "ladders/1.166811431.bz2",
    "self-recorded": "ladders/1.197931750",
}


class Unlimited(BaseStrategy):
    def __init__(self, streams, name="peer"):
        limits = dict.fromkeys(("max_order_exposure", "max_selection_exposure", "max_live_trade_count"), 1e9)
        super().__init__(streams=streams, name=name, **limits)
        self.orders = []

    def check_market_book(self, market, book):
        return True

    def send(self, market, selection, side, price, stake, **terms):
        trade = Trade(market.market_id, selection, 0, self)
        self.orders.append(trade.create_order(side, LimitOrder(price, stake, **terms)))
        market.place_order(self.orders[-1])
        return self.orders[-1]


def simulate(paths, make_strategies):
    """Run strategies in flumine, which is given no way to open a connection."""
    logging.getLogger("flumine").setLevel(logging.CRITICAL)
    with mock.patch("socket.socket.connect", side_effect=AssertionError("the peer tried to connect")):
        framework = FlumineSimulation(
            clients.SimulatedClient(transaction_limit=None, min_bet_validation=False)
        )
        strategies = make_strategies([BetfairHistoricalStream(file_path=str(path)) for path in paths])
        for strategy in strategies:
            framework.add_strategy(strategy)
        framework.run()
    return strategies


class Scripted(Unlimited):
    def __init__(self, streams, script, selections):
        super().__init__(streams)
        self.script, self.selections = list(script), selections

    def process_market_book(self, market, book):
        while self.script and book.publish_time_epoch / 1000 >= self.script[0].second:
            do = self.script.pop(0)
            if do.action != CANCEL:
                side, keep = "BACK" if do.action == BACK else "LAY", "PERSIST" if do.keep else "LAPSE"
                self.send(market, self.selections[do.runner], side, do.price, do.stake, persistence_type=keep)
            elif self.orders[do.runner].status == OrderStatus.EXECUTABLE:
                market.cancel_order(self.orders[do.runner])


def messages_of(path):
    with {".bz2": bz2.open, ".gz": gzip.open}.get(path.suffix, open)(path, "rb") as file:
        return [json.loads(line) for line in file]


def random_script(messages, seed, bets):
    """Bets through, at and behind the best prices, while the market is open; some are kept, some cancelled."""
    random, market = np.random.default_rng(seed), Literal([], [], ())
    # Half come shortly before a suspension, a non-runner or the off, where most rules apply.
    turns = [at for at, message in enumerate(messages) if "marketDefinition" in message["mc"][0]]
    near = random.choice(turns, bets // 2) - random.integers(1, 30, bets // 2)
    moments, script, cancels = (
        {*near.tolist(), *random.permutation(len(messages))[: bets // 2].tolist()},
        [],
        [],
    )
    for number, message in enumerate(messages[:-1]):
        market.update(message["mc"][0])
        second = message["pt"] / 1000
        if not market.is_open or message["pt"] in (messages[number - 1]["pt"], messages[number + 1]["pt"]):
            continue
        if cancels and second > cancels[0][0] + 20:
            script.append(Do(second, CANCEL, cancels.pop(0)[1]))
        runner, side = int(random.integers(len(market.status))), int(random.integers(2))
        selection = list(market.status)[runner]
        offers = [price for price, size in market.book[selection, ("atb", "atl")[side]].items() if size]
        if number in moments and offers and market.status[selection] == "ACTIVE":
            tick = np.searchsorted(CLASSIC, (max, min)[side](offers)) + random.integers(-2, 4) * (-1) ** side
            keep = market.definition["persistenceEnabled"] and random.random() < 0.3
            if random.random() < 0.5:
                cancels.append((second, sum(do.action != CANCEL for do in script)))
            price = float(CLASSIC[np.clip(tick, 0, len(CLASSIC) - 1)])
            script.append(Do(second, side, runner, price, float(random.integers(2, 12)), keep))
    return script, list(market.status)


def compare(path, seed=0, bets=80, stages=(0, None)):
    """Each bet's profit in flumine, in the literal model with each number of rules switched on, and in ours."""
    messages = messages_of(path)
    script, selections = random_script(messages, seed, bets)
    [peer] = simulate([path], lambda streams: [Scripted(streams, script, selections)])
    literal = [np.array(Literal(messages, script, RULES[:on]).profits()) for on in stages]
    return (
        np.array([order.simulated.profit for order in peer.orders]),
        literal,
        play(path, script).orders["_pnl"],
    )
