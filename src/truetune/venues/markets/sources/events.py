"""A venue's events, downloaded into a panel that only ever grows, and that shows nothing before its time."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from time import time
from typing import ClassVar, NamedTuple

import pandas as pd

from truetune.core.clock import DAY, SECOND, parse_duration
from truetune.core.errors import DownloadError
from truetune.io.downloads.source import Report, Source
from truetune.venues.markets.sources.stored import FINAL, FeeRates, FeeTerms, Quote, StoredPanel

_DAY = DAY // SECOND
_EXPIRY_SLACK = 14 * _DAY  # prices expire in blocks of days, so some outlast the days that are promised
_ALWAYS = 100 * 365


def seconds(text: str | None) -> int | None:
    return math.ceil(pd.Timestamp(text).timestamp()) if text else None


def windows(start: int, stop: int, width: int) -> Iterator[tuple[int, int]]:
    return ((edge, min(edge + width, stop)) for edge in range(start, stop, width))


@dataclass(frozen=True)
class Contract:
    """A share that pays up to 1. Final prices and volumes have no place here, since they tell the result."""

    id: str
    label: str
    fee_rates: FeeRates
    opened: int
    due: int | None  # the close as it was announced: the true one can tell how the event went
    closed: int | None  # when trading really stopped
    settled: int | None
    payout: float  # NaN until it is settled
    book: tuple[float, float] | None  # the bid and ask when it was listed, if it could be traded
    feed: str  # where the venue keeps its prices
    likely_due: int | None = None  # where the announced close can no longer be seen


@dataclass(frozen=True)
class Event:
    id: str
    exclusive: bool  # at most one of its contracts wins
    contracts: Callable[[], Sequence[Contract]]  # may cost a request


class Span(NamedTuple):
    """The stretch of a contract's prices that is wanted."""

    contract: Contract
    since: int
    until: int


class EventSource(Source):
    days_kept: ClassVar[dict[str, int]] = {}  # by interval, for prices that the venue does not keep for good

    @abstractmethod
    def events(self, name: str, start: int) -> Iterable[Event]:
        """Open and settled alike, since settled ones alone would favour those that end early."""

    @abstractmethod
    def history(self, spans: Sequence[Span]) -> Iterable[Quote]:
        """The quotes of one event's contracts. Some may lie outside their spans."""

    @property
    def step(self) -> int:
        return parse_duration(self.interval) // SECOND

    def study_lines(self) -> str:
        return f'{super().study_lines()}\n\n[costs]\nfee_curve = "{self.name}"'

    def update(self, name: str, report: Report) -> None:
        archive = self.archive(name)
        panel = StoredPanel(archive, self.start_of(archive))
        events = list({event.id: event for event in self.events(name, panel.start)}.values())
        now = math.ceil(time())  # after the listing, so that no book is dated before it was seen
        unquoted = 0
        try:
            for number, event in enumerate(events):
                report(number / len(events), event.id)
                unquoted += self._update_event(event, panel, now)
        finally:  # whole events are kept, so that a long download goes on where it broke off
            panel.save()
        days = self.days_kept.get(self.interval)
        prices = f"prices at {self.interval}" + (f", which {self.name} keeps for {days} days" if days else "")
        if unquoted:
            self.notes.append(f"{unquoted:,} events of {name} are left out: they have no {prices}.")
        if archive.rows.empty:
            raise DownloadError(
                f"for those dates, none of its {len(events):,} events has {prices}"
                if events
                else f"{self.name} lists no event under that name for those dates"
            )

    def _update_event(self, event: Event, panel: StoredPanel, now: int) -> bool:
        """True if it is a new event that traded on the dates asked for, but has no prices."""
        reached, end = panel.reached(event.id), self.end_by(now)
        # A little overlap catches points that the venue published late.
        since = max(reached - 2 * self.step, panel.start)
        if since >= end and event.id not in panel.outdated:
            return False
        contracts, is_new = event.contracts(), event.id not in panel.covered
        kept_from = now - self.days_kept.get(self.interval, _ALWAYS) * _DAY
        quotes = self._quotes(contracts, max(since, kept_from - _EXPIRY_SLACK), end, now)
        traded = [each for each in contracts if each.opened < end and (each.closed or now) > panel.start]
        is_over = bool(contracts) and all(c.settled is not None and c.settled <= end for c in contracts)
        # An empty answer may be a passing fault, so a later download must confirm it, unless no price is due.
        is_in_doubt = is_new and not quotes and any((each.closed or now) > kept_from for each in traded)
        if is_over and not is_in_doubt:
            reached = FINAL
        elif quotes:
            reached = end
        panel.add(event.id, reached, quotes, [_terms(event, contract) for contract in contracts])
        return is_new and bool(traded) and not quotes

    def _quotes(self, contracts: Sequence[Contract], since: int, end: int, now: int) -> list[Quote]:
        bounds = {
            each.id: (max(since, each.opened), min(end + 1, each.closed or FINAL, each.settled or FINAL))
            for each in contracts
        }
        spans = [Span(each, bounds[each.id][0], min(bounds[each.id][1], end)) for each in contracts]
        quotes = list(self.history([span for span in spans if span.since < span.until]))
        quotes += [Quote(each.id, now, math.nan, *each.book) for each in contracts if each.book]
        return [q for q in quotes if bounds[q.contract_id][0] <= q.time < bounds[q.contract_id][1]]


def _terms(event: Event, contract: Contract) -> FeeTerms:
    """Contracts that can win together are markets of their own, and still count as one event."""
    return FeeTerms(
        contract_id=contract.id,
        market=event.id if event.exclusive else contract.id,
        bin=contract.label,
        event=event.id,
        close_time=contract.due,
        settled_at=contract.settled,
        won=contract.payout,
        likely_close=contract.likely_due,
        fee_rates=contract.fee_rates,
    )
