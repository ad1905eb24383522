"""Exchange markets on a time axis whose periods are events, in the order they were settled."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from truetune.core.arrays import Ints, Times
from truetune.core.cache import StageCache
from truetune.core.clock import DAY, YEAR, format_time
from truetune.core.digest import digest, hashed
from truetune.core.protocols import Data
from truetune.venues.exchange.tape import MILLISECOND, Recording


@dataclass(frozen=True, eq=False)
class StreamData(Data):
    events: tuple[tuple[Recording, ...], ...]  # the settled markets of each period
    times: Times  # when each event's last market was settled
    unsettled: tuple[Recording, ...]  # a strategy bets in these, but they are not scored
    periods_per_year: float
    instruments: tuple[str, ...]
    notes: tuple[str, ...] = ()
    cut: float = math.inf  # in milliseconds: updates from then on are never replayed
    noise: float = 0.0
    noise_seed: int = 0
    cache: StageCache = field(default_factory=StageCache, init=False)

    @classmethod
    def of(cls, markets: Sequence[Recording], notes: Sequence[str] = ()) -> Self:
        by_event: dict[str, list[Recording]] = defaultdict(list)
        unsettled: list[Recording] = []
        for market in sorted(markets, key=lambda each: (each.listing.last_time, each.listing.market_id)):
            settled = market.listing.status == "CLOSED"
            (by_event[market.listing.event] if settled else unsettled).append(market)
        events = sorted(map(tuple, by_event.values()), key=lambda event: event[-1].listing.last_time)
        ends = np.array([event[-1].listing.last_time for event in events], dtype=np.int64) * MILLISECOND
        # Events settled in the same millisecond are set a nanosecond apart.
        times = ends + np.arange(len(ends)) - np.searchsorted(ends, ends)
        days = 1 + int(times[-1] - times[0]) // DAY if len(times) else 1
        sports = sorted({f"Betfair sport {market.listing.sport}" for market in markets})
        per_year = max(len(times), 1) / days * YEAR / DAY
        return cls(tuple(events), times, tuple(unsettled), per_year, tuple(sports), tuple(notes))

    @property
    def markets(self) -> list[Recording]:
        return [*(market for event in self.events for market in event), *self.unsettled]

    def before(self, time: int) -> Self:
        settled, cut = int(np.searchsorted(self.times, time)), min(-(-time // MILLISECOND), self.cut)
        later = [*(market for event in self.events[settled:] for market in event), *self.unsettled]
        begun = tuple(
            replace(market, cells=market.cells[market.cells["known"] < cut]) if len(market.cells) else market
            for market in later
            if market.listing.first_time < cut
        )
        return replace(
            self, events=self.events[:settled], times=self.times[:settled], unsettled=begun, cut=cut
        )

    def fingerprint(self) -> dict[str, str]:
        parts: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for time, event in zip(self.times.tolist(), self.events, strict=True):
            name = f"the markets settled on {format_time(time - time % DAY)}"
            for market in event:
                parts[name].append((market.listing.market_id, market.listing.digest))
                if len(market.cells):
                    parts[f"runner_table for {name}"].append(
                        (market.listing.market_id, digest(market.cells.tobytes()))
                    )
        return {name: digest(own) for name, own in parts.items()}

    def without_column(self, column: int) -> Self:
        """As if that column of the user's table were blank."""

        def blanked(markets: Sequence[Recording]) -> tuple[Recording, ...]:
            return tuple(replace(each, cells=each.cells[each.cells["column"] != column]) for each in markets)

        return replace(self, events=tuple(map(blanked, self.events)), unsettled=blanked(self.unsettled))

    def beginnings(self) -> dict[str, int]:
        newest_first = sorted(self.markets, key=lambda market: -market.listing.first_time)
        return {kind_of(market): market.listing.first_time * MILLISECOND for market in newest_first}

    def without(self, strays: Collection[str]) -> Self:
        return self.of([market for market in self.markets if kind_of(market) not in strays], self.notes)

    def landmarks(self) -> Ints:
        return hashed((market.listing.market_id, market.listing.market_time) for market in self.markets)

    def shaken(self, level: float, seed: int) -> Self:
        return replace(self, noise=level, noise_seed=seed)


def kind_of(market: Recording) -> str:
    return f"{market.listing.market_type} in sport {market.listing.sport}"
