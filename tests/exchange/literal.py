"""Matching done slowly and literally from the JSON, with a switch for each rule on which flumine differs.

With no switch on it must equal flumine, and with all on it must equal the kernel. So every difference
between those two is one of these rules.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from tests.exchange.making import BACK, CANCEL, LAY
from truetune.venues.exchange.ladder import CLASSIC

RULES = (
    "an offer is used once",
    "an offer that moves through a waiting bet matches it",
    "restated volume fills nothing",
    "bets lapse only from the turn in play on, and on their way too",
    "a non-runner cancels or reprices lays",
    "place markets have their own reduction",
    "a greyhound non-runner voids earlier bets",
    "no rounding in the bettor's favour, or of the mean price",
)
ONCE, CROSSING, RESTATED, LAPSE, LAYS, PLACE, GREYHOUND, ROUNDING = RULES


@dataclass
class Bet:
    side: int
    runner: int
    price: float
    left: float
    keep: bool
    due: float
    arrived: bool = False
    cancel_at: float = math.inf
    queue: float = 0.0
    fills: list = field(default_factory=list)
    matched: float = 0.0

    def accepts(self, price):
        return price >= self.price if self.side == BACK else price <= self.price

    def fill(self, price, stake):
        self.fills.append([price, stake])
        self.left, self.matched = round(self.left - stake, 2), round(self.matched + stake, 2)


class Literal:
    def __init__(self, messages, script, rules):
        self.rules, self.bets, self.definition, self.status = rules, [], {}, {}
        self.book, self.taken = defaultdict(dict), defaultdict(float)
        script = list(script)
        for message in messages:
            [change], time = message["mc"], message["pt"]
            self.deliver(time)
            self.update(change)
            while script and time / 1000 >= script[0].second:
                do = script.pop(0)
                if do.action == CANCEL:
                    self.bets[do.runner].cancel_at = time + 170
                else:
                    due = time + 120 + 1000 * self.definition["betDelay"]
                    self.bets.append(
                        Bet(do.action, list(self.status)[do.runner], do.price, do.stake, do.keep, due)
                    )

    @property
    def is_open(self):
        return self.definition["status"] == "OPEN"

    def waiting(self):
        live = [bet for bet in self.bets if bet.arrived and bet.left]
        return sorted(live, key=lambda bet: bet.price if bet.side == BACK else -bet.price)

    def deliver(self, time):
        for bet in self.bets:
            if not bet.arrived and bet.due < time:
                bet.arrived = True
                if not self.is_open or self.status[bet.runner] != "ACTIVE":
                    bet.left = 0
                bet.queue = self.queue(bet)
                self.take(bet, own_price=False)
            if bet.arrived and bet.cancel_at < time:
                bet.left, bet.cancel_at = 0 if self.is_open else bet.left, math.inf

    def queue(self, bet):
        """None stand ahead of it at a price that is better than all that we have left on offer."""
        name = "atl" if bet.side == BACK else "atb"
        offers = self.book[bet.runner, name]
        left = [price for price, size in offers.items() if size - self.taken[bet.runner, name, price] > 0.004]
        is_behind = any(price <= bet.price if bet.side == BACK else price >= bet.price for price in left)
        return offers.get(bet.price, 0) if is_behind else 0

    def take(self, bet, own_price):
        name = "atb" if bet.side == BACK else "atl"
        offers = self.book[bet.runner, name]
        for price in sorted(filter(bet.accepts, offers), reverse=bet.side == BACK):
            stake = round(min(bet.left, offers[price] - self.taken[bet.runner, name, price]), 2)
            if stake > 0:
                bet.fill(bet.price if own_price else price, stake)
                bet.queue = 0
                self.taken[bet.runner, name, price] += stake * (ONCE in self.rules)

    def update(self, change):
        trading = [runner["id"] for runner in change.get("rc", ()) if "trd" in runner]
        before = {runner: dict(self.book[runner, "trd"]) for runner in trading}
        if change.get("img"):
            self.book.clear()
        for runner in change.get("rc", ()):
            for name in ("atb", "atl", "trd"):
                for price, size in runner.get(name, ()):
                    self.book[runner["id"], name][price] = size
                    if not size and name != "trd":
                        del self.book[runner["id"], name][price]
                    self.taken[runner["id"], name, price] = min(self.taken[runner["id"], name, price], size)
        new = change.get("marketDefinition")
        gone = [
            runner
            for runner in (new["runners"] if new else ())
            if runner["status"] == "REMOVED" and self.status.get(runner["id"]) != "REMOVED"
        ]
        for runner in before:
            more = {
                price: round(size - before[runner].get(price, 0), 2)
                for price, size in self.book[runner, "trd"].items()
            }
            restated = change.get("img") or gone or min(more.values(), default=0) < 0 or not self.is_open
            if not (restated and RESTATED in self.rules):
                for price, traded in sorted(more.items()):
                    if traded > 0:
                        self.share(runner, price, traded / 2)
        if new:
            self.define(new, gone)
        changed = {runner["id"] for runner in change.get("rc", ())}
        for bet in self.waiting() if CROSSING in self.rules and self.is_open else ():
            if new or bet.runner in changed:
                self.take(bet, own_price=True)

    def share(self, runner, price, left):
        for bet in self.waiting():
            if left > 0 and bet.runner == runner and bet.accepts(price):
                ahead = min(bet.queue, left)
                reached = (
                    math.floor((left - ahead) * 100 + 1e-6) / 100 if ROUNDING in self.rules else left - ahead
                )
                stake = round(min(bet.left, reached), 2)
                bet.queue, left = bet.queue - ahead, left - ahead - stake
                if stake:
                    bet.fill(bet.price, stake)

    def define(self, new, gone):
        old, self.definition = self.definition, new
        self.status |= {runner["id"]: runner["status"] for runner in new["runners"]}
        ours = LAPSE in self.rules
        turned = new["inPlay"] and not old.get("inPlay")
        suspended = new["status"] == "SUSPENDED" and new["version"] != old.get("version")
        if (turned or (suspended and new["inPlay"])) if ours else suspended:
            for bet in self.bets:
                if (bet.arrived and not bet.keep) or (ours and not self.kept(bet)):
                    bet.left = 0
        for runner in gone:
            self.remove(runner["id"], runner.get("adjustmentFactor") or 0)

    def kept(self, bet):
        return bet.keep and bet.arrived and self.definition["persistenceEnabled"]

    def reduced(self, price, factor):
        if PLACE in self.rules and self.definition["marketType"] == "PLACE":
            price = 1 + (price - 1) * (1 - factor / 100)
        elif factor >= 2.5:
            price *= 1 - factor / 100
        return max(round(price + 1e-8 * (ROUNDING in self.rules), 2), 1.01)

    def remove(self, runner, factor):
        void = GREYHOUND in self.rules and self.definition["eventTypeId"] == "4339"
        for bet in self.bets:
            if bet.runner == runner or void:
                bet.left, bet.fills = 0, []
            for fill in bet.fills:
                fill[0] = self.reduced(fill[0], factor)
            least = 4 if self.definition["marketType"] == "PLACE" else 2.5
            if LAYS in self.rules and bet.side == LAY and factor >= least:
                bet.price = float(CLASSIC[self.reduced(bet.price, factor) + 1e-9 >= CLASSIC][-1])
                bet.left, bet.queue = bet.left * self.kept(bet), self.queue(bet)

    def profits(self):
        """By bet, before commission."""
        found = []
        for bet in self.bets:
            stake = sum(size for _, size in bet.fills)
            price = sum(price * size for price, size in bet.fills) / (stake or 1)
            won = self.status[bet.runner] == "WINNER"
            if ROUNDING in self.rules:
                found.append((-1) ** bet.side * stake * (price * won - 1))
            else:
                found.append((-1) ** bet.side * round(stake * (round(price, 2) * won - 1), 2))
        return found
