"""From a venue's events to a panel that only ever grows, and that shows nothing before its time."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from time import time

import pandas as pd

from truetune.core.clock import SECOND, parse_duration
from truetune.core.downloads.archive import Archive
from truetune.core.downloads.source import Report, Source
from truetune.core.errors import DownloadError

Quote = tuple[int, float, float, float]  # the time by which it was known; price, bid, ask
_QUOTE = ["contract_id", "time", "price", "bid", "ask"]
_CONTRACT = ["contract_id", "market", "bin", "event", "fee_rate", "close_time", "settled_at", "won"]
_FINAL = 2**62  # how far an event is covered once nothing more can come


def seconds(text: str | None) -> int | None:
    return math.ceil(pd.Timestamp(text).timestamp()) if text else None


def windows(start: int, stop: int, width: int) -> Iterator[tuple[int, int]]:
    return ((edge, min(edge + width, stop)) for edge in range(start, stop, width))


@dataclass(frozen=True)
class Contract:
    """A share that pays up to 1. Final prices and volumes have no place here, since they tell the result."""

    id: str
    label: str
    fee_rate: float
    opened: int
    due: int | None  # the close as it was announced: the true one can tell how the event went
    closed: int | None  # when trading really stopped
    settled: int | None
    payout: float  # NaN until it is settled
    book: tuple[float, float] | None  # the bid and ask when it was listed, if it could be traded
    history: Callable[[int, int], Iterable[Quote]]  # from one time to another


@dataclass(frozen=True)
class Event:
    id: str
    exclusive: bool  # at most one of its contracts wins
    contracts: Callable[[], Sequence[Contract]]  # may cost a request


class EventSource(Source):
    @abstractmethod
    def events(self, name: str, start: int) -> Iterable[Event]:
        """Open and settled alike, since settled ones alone would favour those that end early."""

    @property
    def step(self) -> int:
        return parse_duration(self.interval) // SECOND

    def study_lines(self) -> str:
        return f'{super().study_lines()}\n\n[costs]\nfee_curve = "{self.name}"'

    def update(self, name: str, report: Report) -> None:
        archive = self.archive(name)
        start = self.start_of(archive)
        events = list({event.id: event for event in self.events(name, start)}.values())
        now = math.ceil(time())  # after the listing, so that no book is dated before it was seen
        covered: dict[str, list[int]] = dict(archive.facts.get("covered", {}))  # from when, and up to when
        quotes, terms, unquoted = [], [], 0
        try:
            for number, event in enumerate(events):
                report(number / len(events), event.id)
                begun, reached = covered.get(event.id, (start, start))
                reached = start if begun > start else reached
                # A little overlap catches points that the venue published late.
                since = max(reached - 2 * self.step, start)
                if since >= (end := self.end_by(now)):
                    continue
                contracts = event.contracts()
                fresh = [(c.id, *quote) for c in contracts for quote in _quotes(c, since, end, now)]
                if not fresh and event.id not in covered:
                    unquoted += any(c.opened < end and (c.closed or now) > start for c in contracts)
                    continue
                quotes += fresh
                terms += [_terms(event, contract) for contract in contracts]
                is_over = contracts and all(c.settled is not None and c.settled <= end for c in contracts)
                covered[event.id] = [start, _FINAL if is_over else end if fresh else reached]
        finally:  # whole events are kept, so that a long download goes on where it broke off
            if terms:
                archive.save(_joined(archive, quotes, terms), start=start, covered=covered)
        if unquoted:
            self.notes.append(
                f"{unquoted:,} events of {name} have no prices at {self.interval}, and are left out."
            )
        if archive.rows.empty:
            raise DownloadError(
                f"none of its {len(events):,} events has prices at {self.interval} for those dates"
                if events
                else f"{self.name} lists no event under that name for those dates"
            )


def _quotes(contract: Contract, since: int, end: int, now: int) -> list[Quote]:
    since, stop = (
        max(since, contract.opened),
        min(end + 1, contract.closed or _FINAL, contract.settled or _FINAL),
    )
    quotes = [*contract.history(since, min(stop, end))] if since < stop else []
    if contract.book:
        quotes.append((now, math.nan, *contract.book))
    return [quote for quote in quotes if since <= quote[0] < stop]


def _terms(event: Event, contract: Contract) -> tuple[object, ...]:
    """Contracts that can win together are markets of their own, and still count as one event."""
    market = event.id if event.exclusive else contract.id
    known = (contract.fee_rate, contract.due, contract.settled, contract.payout)
    return (contract.id, market, contract.label, event.id, *known)


def _joined(
    archive: Archive, quotes: Sequence[tuple[object, ...]], terms: Sequence[tuple[object, ...]]
) -> pd.DataFrame:
    """A stored quote never changes, but its contract's result and dates are the latest known."""
    prices, contracts = pd.DataFrame(quotes, columns=_QUOTE), pd.DataFrame(terms, columns=_CONTRACT)
    prices = prices.astype({"contract_id": "str"} | dict.fromkeys(_QUOTE[2:], "float"))
    for table, column in ((prices, "time"), (contracts, "close_time"), (contracts, "settled_at")):
        table[column] = pd.to_datetime(table[column].astype(float), unit="s", utc=True).dt.as_unit("ms")
    if len(stored := archive.rows):
        prices, contracts = pd.concat([stored[_QUOTE], prices]), pd.concat([contracts, stored[_CONTRACT]])
    joined = prices.drop_duplicates(_QUOTE[:2]).merge(
        contracts.drop_duplicates("contract_id"), on="contract_id"
    )
    return joined.sort_values(["time", "contract_id"])
