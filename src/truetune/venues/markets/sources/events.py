"""A venue's events, downloaded into a panel that only ever grows, and that shows nothing before its time."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from time import monotonic, time
from typing import ClassVar, NamedTuple

import pandas as pd

from truetune.core.clock import DAY, SECOND, parse_duration
from truetune.core.errors import DownloadError
from truetune.io.downloads import Archive, Report, Source

_DAY = DAY // SECOND
_EXPIRY_SLACK = 14 * _DAY  # prices expire in blocks of days, so some outlast the days that are promised
_ALWAYS = 100 * 365
FINAL = 2**62  # how far an event is covered once nothing more can come
_SAVE_EVERY = 60  # seconds at least; a kill loses only what came since
_SAVING_SHARE = 0.1  # of a download's time at most, since each save writes the whole file

_QUOTE = ["contract_id", "time", "price", "bid", "ask", "fee_rate"]
_CONTRACT = ["contract_id", "market", "bin", "event", "close_time", "settled_at", "won"]
FeeRates = Sequence[tuple[int, float]]  # each rate, with the time from which it holds; the first from 0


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


class ContractQuote(NamedTuple):
    contract_id: str
    time: int  # by which it was known
    price: float
    bid: float
    ask: float


class Span(NamedTuple):
    """The stretch of a contract's prices that is wanted."""

    contract: Contract
    since: int
    until: int


class StoredPanel:
    """A stored quote and its fee rate never change, but its contract's result and dates are the latest known."""

    def __init__(self, archive: Archive, start: int) -> None:
        self._archive, self.start = archive, start
        self.covered: dict[str, list[int]] = dict(archive.facts.get("covered", {}))  # from when, up to when
        # Format 1 has one fee rate for all time, and Kalshi's expiry for its close. Such terms are fetched again.
        self.outdated = set(
            self.covered if archive.facts["format"] == 1 else archive.facts.get("outdated", ())
        )
        self._quotes: list[ContractQuote] = []
        self._terms: list[tuple[Event, Contract]] = []
        self._renewed: list[str] = []
        self._next_save = monotonic() + _SAVE_EVERY

    def reached(self, event: str) -> int:
        """The time up to which all its quotes since `start` are stored."""
        begun, reached = self.covered.get(event, (self.start, self.start))
        return self.start if begun > self.start else reached

    def add(
        self, event: Event, reached: int, quotes: Sequence[ContractQuote], contracts: Sequence[Contract]
    ) -> None:
        self._quotes += quotes
        self._terms += [(event, contract) for contract in contracts]
        self.covered[event.id] = [self.start, reached]
        if contracts and event.id in self.outdated:
            self._renewed.append(event.id)
        if (began := monotonic()) > self._next_save:
            self.save()
            self._next_save = monotonic() + max(_SAVE_EVERY, (monotonic() - began) / _SAVING_SHARE)

    def save(self) -> None:
        if self._terms and (self._quotes or len(self._archive.rows)):
            outdated = self.outdated.difference(self._renewed)
            facts = {"start": self.start, "covered": self.covered, "outdated": sorted(outdated)}
            self._archive.save(self._joined(), **facts)
            self.outdated = outdated
        self._quotes, self._terms, self._renewed = [], [], []

    def _joined(self) -> pd.DataFrame:
        quotes = pd.DataFrame(self._quotes, columns=list(ContractQuote._fields)).assign(fee_rate=float("nan"))
        quotes = quotes.astype({"contract_id": "str"} | dict.fromkeys(_QUOTE[2:], "float"))
        quotes["time"] = _as_times(quotes["time"])
        # Contracts that can win together are markets of their own, and still count as one event.
        terms = [
            (c.id, event.id if event.exclusive else c.id, c.label, event.id, c.due, c.settled, c.payout)
            for event, c in self._terms
        ]
        contracts = pd.DataFrame(terms, columns=_CONTRACT)
        contracts["likely_close"] = [contract.likely_due for _, contract in self._terms]
        for column in ("close_time", "settled_at", "likely_close"):
            contracts[column] = _as_times(contracts[column])
        if len(stored := self._archive.rows):
            is_listed = stored["contract_id"].isin(contracts["contract_id"])
            is_renewed = stored["event"].isin(self._renewed) & is_listed
            stored = stored.assign(fee_rate=stored["fee_rate"].mask(is_renewed))
            quotes = pd.concat([stored[_QUOTE], quotes])
            known = stored[_CONTRACT].drop_duplicates("contract_id")
            announced = known[~is_renewed[known.index]].set_index("contract_id")["close_time"]
            contracts["close_time"] = contracts["close_time"].fillna(
                announced.reindex(contracts["contract_id"]).set_axis(contracts.index)
            )
            contracts = pd.concat([contracts, known], ignore_index=True).drop_duplicates("contract_id")
        contracts["close_time"] = contracts["close_time"].fillna(contracts["likely_close"])
        quotes = quotes.drop_duplicates(["contract_id", "time"]).sort_values(["time", "contract_id"])
        contracts = contracts[_CONTRACT].drop_duplicates("contract_id")
        return self._with_fees(quotes).merge(contracts, on="contract_id")

    def _with_fees(self, quotes: pd.DataFrame) -> pd.DataFrame:
        """Each quote that has no fee rate gets the one in force at its time."""
        steps = [(contract.id, *step) for _, contract in self._terms for step in contract.fee_rates]
        fees = pd.DataFrame(steps, columns=["contract_id", "time", "in_force"])
        fees = fees.assign(time=_as_times(fees["time"])).sort_values("time", kind="stable")
        rated = pd.merge_asof(quotes, fees, on="time", by="contract_id")
        rated["fee_rate"] = rated["fee_rate"].fillna(rated.pop("in_force"))
        return rated


def _as_times(seconds: "pd.Series[float]") -> "pd.Series[pd.Timestamp]":
    return pd.to_datetime(seconds.astype(float), unit="s", utc=True).dt.as_unit("ms")


class EventSource(Source):
    days_kept: ClassVar[dict[str, int]] = {}  # by interval, for prices that the venue does not keep for good

    @abstractmethod
    def events(self, name: str, start: int) -> Iterable[Event]:
        """Open and settled alike, since settled ones alone would favour those that end early."""

    @abstractmethod
    def history(self, spans: Sequence[Span]) -> Iterable[ContractQuote]:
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
        panel.add(event, reached, quotes, contracts)
        return is_new and bool(traded) and not quotes

    def _quotes(self, contracts: Sequence[Contract], since: int, end: int, now: int) -> list[ContractQuote]:
        bounds = {
            each.id: (max(since, each.opened), min(end + 1, each.closed or FINAL, each.settled or FINAL))
            for each in contracts
        }
        spans = [Span(each, bounds[each.id][0], min(bounds[each.id][1], end)) for each in contracts]
        quotes = list(self.history([span for span in spans if span.since < span.until]))
        quotes += [ContractQuote(each.id, now, math.nan, *each.book) for each in contracts if each.book]
        return [q for q in quotes if bounds[q.contract_id][0] <= q.time < bounds[q.contract_id][1]]
