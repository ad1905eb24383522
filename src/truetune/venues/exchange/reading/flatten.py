"""One market's parsed changes, laid out as its tape."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from truetune.core.arrays import Floats, Ints
from truetune.core.digest import digest
from truetune.venues.exchange import tape
from truetune.venues.exchange.ladder import HIGHEST, LOWEST
from truetune.venues.exchange.reading.definitions import MarketDefinitions, label
from truetune.venues.exchange.reading.messages import LADDERS, owners
from truetune.venues.exchange.tape import Events, Listing

Rows = tuple[Any, Any, Any, Any, Any]  # update, kind, runner, spot, value: arrays, or one number for all
NO_LADDERS = "no offers are recorded, so no bet could be matched (BASIC files hold only last prices)"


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
    unusable = _why_unusable(market, prices)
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
        unusable=unusable,
        doubt=market.doubt,
        digest=digest(events.tobytes(), last["marketBaseRate"]),
        length=len(events),
    )
    return listing, events


def _why_unusable(market: MarketDefinitions, prices: Floats) -> str | None:
    if market.unsupported:
        return "line, range and each-way markets settle by rules that are not simulated"
    if len(market.runners) > tape.MOST_RUNNERS or len(prices) > tape.MOST_PRICES:
        return f"the limits for one market are {tape.MOST_RUNNERS:,} runners and {tape.MOST_PRICES:,} prices"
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


def _offers(changes: _RunnerChanges) -> tuple[Floats, list[Rows]]:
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
    offers: list[Rows] = []
    for (side, rows, _, size), price in zip(found, hundredths, strict=True):
        real = seen[price]
        spot = ranks[price[real]] if side == tape.BACK else len(prices) + 1 - ranks[price[real]]
        offers.append((changes.update[rows[real]], side, changes.runner[rows[real]], spot, size[real]))
    return prices / 100, offers


def _trades(changes: _RunnerChanges, restating: Ints) -> Rows:
    """A feed gives totals by price. They also move without a trade: then no order may be filled by them."""
    rows, entries = changes.ladder("trd", 2)
    price, total = entries.T
    more = np.round(total - changes.previous(rows, price, total), 2)
    update, runner = changes.update[rows], changes.runner[rows]
    both = update * (runner.max(initial=0) + 1) + runner
    restated = np.isin(both, both[more < 0]) | np.isin(update, restating)
    return update, np.where(restated, tape.RESTATED, tape.TRADED), runner, np.rint(price * 100), more


def _in_order(*groups: Rows) -> Events:
    """By update, and within one in the order of `groups`."""
    updates = np.concatenate([group[0] for group in groups])
    events, start = np.empty(len(updates), tape.EVENT), 0
    for group in groups:
        stop = start + len(group[0])
        for name, values in zip(tape.EVENT.names or (), group[1:], strict=True):
            events[name][start:stop] = values
        start = stop
    return events.take(np.argsort(updates, kind="stable"))
