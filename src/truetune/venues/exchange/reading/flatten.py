"""One market's parsed changes and definitions, laid out as its tape."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from truetune.core.arrays import Floats, Ints
from truetune.core.digest import digest
from truetune.venues.exchange import tape
from truetune.venues.exchange.ladder import HIGHEST, LOWEST
from truetune.venues.exchange.reading.messages import LADDERS, owners
from truetune.venues.exchange.tape import Events, Listing

EventColumns = tuple[
    Any, Any, Any, Any, Any
]  # update, kind, runner, spot, value: arrays, or one number for all
NO_LADDERS = "no offers are recorded, so no bet could be matched (BASIC files hold only last prices)"
_HORSES, _GREYHOUNDS = "7", "4339"
Fields = dict[str, Any]
RunnerKey = tuple[int, int]  # the selection id, and the handicap in hundredths


class MarketDefinitions:
    """Follows one market. Runners are numbered as they first appear, which says nothing of the result."""

    def __init__(self) -> None:
        self.events: list[tuple[int, int, int, int, float]] = []  # update, kind, runner, spot, value
        self.runners: dict[RunnerKey, int] = {}
        self.names: list[str] = []
        self.removals: list[int] = []  # the updates that remove a runner
        self.went_in_play = False
        self.last: Fields = {}
        self._told: dict[int, tuple[int, float]] = {}
        self._factors: dict[int, float] = {}  # by runner, as of the last definition
        self._priced: set[int] = set()  # the runners whose starting price is out
        self._takes_sp = False

    def add(self, update: int, given: Fields) -> None:
        if given["marketTime"] and given["marketTime"] != self.last.get("marketTime"):
            start = datetime.fromisoformat(given["marketTime"]).timestamp() * 1000
            self.events.append((update, tape.START, 0, 0, start))
        places = int(given["numberOfWinners"] or 0)
        self.events.append((update, tape.STATUS, places, self._flags(given), given["betDelay"] or 0.0))
        self.last = given
        self.went_in_play |= bool(given["inPlay"])
        share = min(places / max(len(self.winners), 1), 1.0) if places else 1.0
        for runner in given["runners"] or ():
            key = _key(runner)
            if key not in self.runners:
                self.runners[key] = len(self.runners)
                self.names.append(runner["name"] or label(key))
                self.events.append((update, tape.LISTED, self.runners[key], key[1], key[0]))
            number, news = self.runners[key], self._standing(runner, share)
            # A quarter handicap can half win, which streams do not show: such a line never opens for bets.
            if news and news != self._told.get(number) and not key[1] % 50:
                if news[0] == tape.REMOVED:
                    if self._told.get(number, (None,))[0] == tape.REMOVED:
                        continue  # a factor that is revised later must not reduce prices twice
                    self.removals.append(update)
                    self.events += [(update, tape.FACTOR, at, 0, own) for at, own in self._factors.items()]
                self._told[number] = news
                self.events.append((update, news[0], number, 0, news[1]))
        self._add_starting_prices(update, given)

    def _add_starting_prices(self, update: int, given: Fields) -> None:
        runners = {self.runners[_key(runner)]: runner for runner in given["runners"] or ()}
        prices = {at: runner["bsp"] for at, runner in runners.items() if 1 < (runner["bsp"] or 0) < np.inf}
        self.events += [
            (update, tape.STARTING_PRICE, at, 0, prices[at]) for at in prices if at not in self._priced
        ]
        takes_sp = bool(given["bspMarket"]) and not (prices or given["bspReconciled"] or given["inPlay"])
        if takes_sp != self._takes_sp:
            self.events.append((update, tape.TAKES_SP, 0, 0, float(takes_sp)))
        self._priced, self._takes_sp = set(prices), takes_sp
        self._factors = {at: own for at, runner in runners.items() if (own := runner["adjustmentFactor"])}

    def _flags(self, given: Fields) -> int:
        revised = given["version"] is None or given["version"] != self.last.get("version")
        turned = given["inPlay"] and not self.last.get("inPlay")
        flags = {
            tape.OPEN: given["status"] == "OPEN",
            tape.CLOSED: given["status"] == "CLOSED",
            tape.IN_PLAY: given["inPlay"],
            tape.INTERRUPTED: turned or (given["status"] == "SUSPENDED" and revised),
            tape.CAN_KEEP: given["persistenceEnabled"] is not False,
            tape.COMPLETE: given["complete"] is not False,
            tape.PASSIVE: "PASSIVE" in (given["betDelayModels"] or ()),
            tape.PLACE: given["marketType"] in ("PLACE", "OTHER_PLACE"),
            tape.FINEST: (given["priceLadderDefinition"] or {}).get("type") == "FINEST",
        }
        return sum(flag for flag, holds in flags.items() if holds)

    def _standing(self, runner: Fields, share: float) -> tuple[int, float] | None:
        status, closed = runner["status"], self.last["status"] == "CLOSED"
        if status == "REMOVED":
            # Greyhounds have no factors: the market is formed again, and earlier bets are void.
            voids = self.last["eventTypeId"] == _GREYHOUNDS and not runner["adjustmentFactor"]
            return tape.REMOVED, tape.VOIDS_ALL if voids else runner["adjustmentFactor"] or 0.0
        if status in ("WINNER", "LOSER", "REMOVED_VACANT"):
            return tape.RESULT, share if status == "WINNER" else 0.0
        if closed:  # with no result, its bets are returned
            return tape.REMOVED, 0.0
        return (tape.ACTIVE, 0.0) if status == "ACTIVE" else None

    @property
    def winners(self) -> list[int]:
        return [
            int(runner["id"] or 0) for runner in self.last["runners"] or () if runner["status"] == "WINNER"
        ]

    def event(self, market_id: str) -> str:
        """Betfair's event is a whole meeting in racing; ours is one race."""
        event = self.last["eventId"] or market_id
        racing = self.last["eventTypeId"] in (_HORSES, _GREYHOUNDS)
        return f"{event} {self.last['marketTime']}" if racing else str(event)

    @property
    def unsupported(self) -> bool:
        return self.last["bettingType"] in ("LINE", "RANGE") or self.last["marketType"] == "EACH_WAY"

    @property
    def doubt(self) -> str | None:
        if 1 < (self.last["numberOfWinners"] or 0) < len(self.winners):
            return (
                "a dead heat for a place, shared among all placed runners since streams do not say which tied"
            )
        return None


def _key(runner: Fields) -> RunnerKey:
    return int(runner["id"] or 0), round((runner["hc"] or 0) * 100)


def label(key: RunnerKey) -> str:
    return f"{key[0]} {key[1] / 100:+g}" if key[1] else str(key[0])


@dataclass(frozen=True)
class _RunnerChanges:
    """The "rc" entries, each with its update, its runner, and how many images came before it."""

    columns: Any
    update: Ints
    runner: Ints  # -1 for one that no definition lists
    image: Ints

    def ladder(self, name: str, width: int) -> tuple[Ints, Floats]:
        """The entries under `name`, and the change that each belongs to."""
        lists = self.columns.field(name)
        rows, numbers = owners(lists), lists.flatten().flatten().to_numpy(zero_copy_only=False)
        if len(numbers) != width * len(rows) or not (numbers >= 0).all():
            raise ValueError(f'an entry of "{name}" is not {width} numbers of 0 or more')
        known = self.runner[rows] >= 0
        return rows[known], numbers.reshape(-1, width)[known]

    def previous(self, rows: Ints, key: Floats, values: Floats) -> Floats:
        """For each entry, the runner's last value under the same key since the last image; 0 if none."""
        keys = np.stack([key, self.runner[rows], self.image[rows]])
        order = np.lexsort(keys)
        before = np.zeros(len(rows))
        before[order[1:]] = np.where(np.diff(keys[:, order]).any(axis=0), 0.0, values[order[:-1]])
        return before


def flatten(market_id: str, parts: list[tuple[Floats, Any]]) -> tuple[Listing, Events] | None:
    """None for a market whose definition was never recorded."""
    times = np.maximum.accumulate(np.concatenate([part[0] for part in parts]).round())
    changes = pa.concat_arrays([part[1] for part in parts])
    given, market = changes.field("marketDefinition"), MarketDefinitions()
    defining = np.flatnonzero(given.is_valid().to_numpy(zero_copy_only=False))
    for update, definition in zip(defining.tolist(), given.take(defining).to_pylist(), strict=True):
        market.add(update, definition)
    if not market.runners:
        return None
    images = np.flatnonzero(changes.field("img").to_numpy(zero_copy_only=False))
    runners = _runner_changes(changes.field("rc"), market, images)
    prices, offers = _offers(runners)
    last_prices = runners.columns.field("ltp").to_numpy(zero_copy_only=False)
    priced = np.flatnonzero((last_prices > 0) & (runners.runner >= 0))
    events = _in_order(
        (np.full(len(prices), -1), tape.PRICE, 0, 0, prices),
        (np.arange(len(times) + 1), tape.UPDATE, 0, 0, np.append(times, np.inf)),
        (images, tape.IMAGE, 0, 0, 0.0),
        _trades(runners, np.union1d(images, market.removals)),
        *offers,
        (runners.update[priced], tape.LAST_PRICE, runners.runner[priced], 0, last_prices[priced]),
        tuple(map(np.array, zip(*market.events, strict=True))),  # type: ignore[arg-type]
    )
    last = market.last
    listing = Listing(
        market_id=market_id,
        name=", ".join(filter(None, (last["eventName"], last["name"]))),
        event=market.event(market_id),
        league=last["venue"] or last["countryCode"] or "",
        sport=last["eventTypeId"] or "",
        market_type=last["marketType"],
        market_time=last["marketTime"],
        status=last["status"],
        went_in_play=market.went_in_play,
        base_rate=None if last["marketBaseRate"] is None else last["marketBaseRate"] / 100,
        runners=list(map(label, market.runners)),
        runner_names=market.names,
        winners=market.winners,
        updates=len(times),
        first_time=int(times[0]),
        last_time=int(times[-1]),
        unusable=_why_unusable(market, prices, len(events)),
        doubt=market.doubt,
        # Stored records know a market by the kinds of event that the first format had.
        digest=digest(events[events["kind"] < tape.TAKES_SP].tobytes(), last["marketBaseRate"]),
        length=len(events),
    )
    return listing, events


def _why_unusable(market: MarketDefinitions, prices: Floats, events: int) -> str | None:
    if market.unsupported:
        return "line, range and each-way markets settle by rules that are not simulated"
    if len(market.runners) > tape.MOST_RUNNERS or len(prices) > tape.MOST_PRICES:
        return f"the limits for one market are {tape.MOST_RUNNERS:,} runners and {tape.MOST_PRICES:,} prices"
    if events > tape.MOST_EVENTS:
        return f"the limit for one market is {tape.MOST_EVENTS:,} changes"
    return None if len(prices) else NO_LADDERS


def _runner_changes(lists: Any, market: MarketDefinitions, images: Ints) -> _RunnerChanges:
    columns, update = lists.flatten(), owners(lists)
    ids, handicaps = (
        np.nan_to_num(columns.field(name).to_numpy(zero_copy_only=False)) for name in ("id", "hc")
    )
    # Complex numbers sort by their real part and then the other, which makes a key of a pair.
    keys, listed = ids + 1j * np.rint(handicaps * 100), np.array([complex(*key) for key in market.runners])
    order = np.argsort(listed)
    runner = order[np.minimum(np.searchsorted(listed[order], keys), len(order) - 1)]
    runner[listed[runner] != keys] = -1
    return _RunnerChanges(columns, update, runner, np.searchsorted(images, update, side="right"))


def _offers(changes: _RunnerChanges) -> tuple[Floats, list[EventColumns]]:
    """From the fullest ladders that the feed has. Those kept by rank are turned into changes by price."""
    found = []
    for *names, width in LADDERS:
        for side, name in enumerate(names):
            rows, entries = changes.ladder(name, width)
            price, size = entries[:, -2], entries[:, -1]
            if width == 3:
                gone = changes.previous(rows, entries[:, 0], price)
                found.append((side, rows, gone, np.full(len(rows), tape.HIDDEN)))
            found.append((side, rows, price, size))
        if any(len(part[1]) for part in found):
            break
    hundredths = [np.rint(np.where(part[2] <= HIGHEST, part[2], 0) * 100).astype(np.int64) for part in found]
    seen = np.zeros(round(HIGHEST * 100) + 1, dtype=bool)
    seen[np.concatenate(hundredths)] = True
    seen[: round(LOWEST * 100)] = False
    prices = np.flatnonzero(seen)
    ranks = np.zeros(len(seen), dtype=np.int32)
    ranks[prices] = np.arange(1, len(prices) + 1)
    offers: list[EventColumns] = []
    for (side, rows, _, size), price in zip(found, hundredths, strict=True):
        real = seen[price]
        spot = ranks[price[real]] if side == tape.BACK else len(prices) + 1 - ranks[price[real]]
        offers.append((changes.update[rows[real]], side, changes.runner[rows[real]], spot, size[real]))
    return prices / 100, offers


def _trades(changes: _RunnerChanges, restating: Ints) -> EventColumns:
    """A feed gives totals by price. They also move without a trade: then no order may be filled by them."""
    rows, entries = changes.ladder("trd", 2)
    price, total = entries.T
    more = np.round(total - changes.previous(rows, price, total), 2)
    update, runner = changes.update[rows], changes.runner[rows]
    both = update * (runner.max(initial=0) + 1) + runner
    restated = np.isin(both, both[more < 0]) | np.isin(update, restating)
    return update, np.where(restated, tape.RESTATED, tape.TRADED), runner, np.rint(price * 100), more


def _in_order(*groups: EventColumns) -> Events:
    """By update, and within one in the order of `groups`."""
    updates = np.concatenate([group[0] for group in groups])
    events, start = np.empty(len(updates), tape.EVENT), 0
    for group in groups:
        stop = start + len(group[0])
        for name, values in zip(tape.EVENT.names or (), group[1:], strict=True):
            events[name][start:stop] = values
        start = stop
    return events.take(np.argsort(updates, kind="stable"))
