"""One step of paper trading: apply the strategy to the data, record what is new, and tell the broker."""

import math
import time
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd

from truetune.core.clock import SECOND, format_duration, format_time, parse_duration
from truetune.core.errors import InputError, NotSupported, Refused
from truetune.core.feed import Feed, FeedRequest
from truetune.core.paper import Paper, Recorded, decision_ids
from truetune.core.report_items import Table
from truetune.deploy.paper.earning import enter_trial
from truetune.deploy.paper.journal import Journal, Row, open_journal
from truetune.deploy.paper.order_tables import order_table
from truetune.deploy.paper.orders import (
    default_journal,
    just_past,
    orders_file,
    standing_orders,
    withdraw,
    write_orders,
)
from truetune.deploy.registry.backtested import edge_a_trade
from truetune.deploy.registry.stored import StoredRun
from truetune.io.documents import plain_data, plain_rows
from truetune.runs.printed import Printed

_FOR_THE_FEED = ("closed", "keep_last_bar", "jumps")
_POLL_SECONDS = 0.2
_ENDLESS = 2**63 - 1


class TradeOptions(TypedDict, total=False):
    """The keyword arguments of `record_trades` and `follow_trades`."""

    journal: str | Path | None
    overrides: Mapping[str, Any] | None  # values by name, in place of the tuned ones
    since: str | date | None  # a new journal's first date
    max_age: str | None  # such as "2d", or "none" to replay history
    closed: Collection[str]  # symbols not to wait for
    keep_last_bar: bool
    jumps: Mapping[str, Any] | None  # as in `[read]`
    registry: str | Path
    strategy: Any  # where the record could not store it; so too any other key of the study


def length_of(text: str | None, place: str) -> float | None:
    """In nanoseconds; "none" is no limit."""
    if text is None:
        return None
    try:
        return math.inf if str(text).lower() == "none" else parse_duration(str(text))
    except ValueError as error:
        raise InputError(f'{place}: {error}, or "none"') from None


@dataclass(frozen=True, repr=False)
class RecordedTrades(Printed):
    """`decisions` are those that can be acted on now, whether or not this call was the first to record them.

    In a `replay` they are those that could have been when the data ended, and `orders` is not the broker's file.
    """

    strategy: str
    promoted: bool
    overrides: dict[str, Any]
    replay: bool
    as_of: str
    valid_until: str
    decisions: list[Row]
    positions: list[Row] | None
    recorded: int
    late: int  # of those
    journal: str
    orders: str
    notes: list[str]

    def parts(self) -> list[str | Table]:
        parts: list[str | Table] = [
            f"{self.strategy}: recorded {self.recorded:,} new decision(s), {self.late:,} of them too late to act on. "
            f"The data ends at {self.as_of}."
        ]
        acting = "Last decisions of the replay" if self.replay else "Decisions to act on"
        parts += order_table(acting, self.decisions, beside=self.positions or [])
        parts += order_table("Positions", self.positions or [])
        written = "A replay, so not for the broker" if self.replay else "For the broker"
        return [*parts, *self.notes, f"Journal: {self.journal}\n{written}: {self.orders}"]


@contextmanager
def open_trader(
    run: StoredRun, data: Any, named: Path | None, options: TradeOptions | None
) -> Iterator["PaperTrader"]:
    """`named` is a journal other than the run's own. With no `options`, it trades as it last did."""
    run.require_winner()
    with open_journal(path := named or default_journal(run), run.run_id) as journal:
        if options is None and "run_id" not in journal.facts:
            raise InputError(f"{path} has nothing recorded; run record-trades first")
        yield PaperTrader(run, data, journal, orders_file(run, named), options)


class PaperTrader:
    def __init__(
        self, run: StoredRun, data: Any, journal: Journal, orders: Path, options: TradeOptions | None
    ) -> None:
        self.run, self.data, self.journal, self.orders = run, data, journal, orders
        self.options, facts = options or {}, journal.facts
        if options is None:
            overrides, limit = facts.get("overrides"), facts.get("max_age")
            self.max_age = math.inf if limit == "none" else limit
        else:
            overrides, self.max_age = options.get("overrides"), length_of(options.get("max_age"), "max_age")
        self.loaded, self.replay = run.load(overrides), self.max_age == math.inf
        since = self.options.get("since")
        asked = run.tuned.last + 1 if since is None else _moment(str(since))
        self.start: int = facts.get("start", asked)
        self.since = facts.get("since", self.start)  # a short history may make the account start later
        if since is not None and self.since != asked:
            told = f"{journal.path} trades from {format_time(self.start)}"
            raise InputError(f"since: {told}; for another date, start another journal")

    def _recorded(self) -> Recorded:
        seen: int = self.journal.facts.get("seen", self.start)
        return Recorded(self.start, seen, self.journal.by_instrument, edge=edge_a_trade(self.run))

    def _feed_request(self) -> FeedRequest:
        run, loaded = self.run, self.loaded
        options = {name: value for name, value in self.options.items() if value and name in _FOR_THE_FEED}
        if refused := options.keys() - set(loaded.venue.feed_options):
            raise NotSupported(min(refused), "this venue", "it is for bars")
        return FeedRequest(
            run.source(self.data),
            run.tuned,
            run.curves,
            loaded.strategy,
            loaded.pick,
            self._recorded(),
            self.journal.facts,
            self.replay,
            options,
        )

    def read(self) -> Feed:
        feed = self.loaded.venue.feed(self._feed_request())
        self.start = self.start if feed.start is None else feed.start
        return feed

    def follow(self, patience: float) -> Iterator[RecordedTrades]:
        """A recording each time the files grow, until they have not for so long. Stale data is waited out."""
        grew = time.monotonic_ns()
        for feed in self.loaded.venue.follow(self._feed_request()):
            if feed is not None:
                yield self.trade(feed, refuse_stale=False)
                grew = time.monotonic_ns()
            elif time.monotonic_ns() - grew >= patience:
                return
            else:
                time.sleep(_POLL_SECONDS)

    def apply(self, feed: Feed, with_clock: bool = False) -> Paper:
        """Only the paper's `outcomes` need the clock."""
        journal, newest = self.journal, int(feed.data.times.max(initial=0))
        if outdated := self.loaded.definitions.outdated(self.run.tuned.last, newest):
            raise Refused("The strategy cannot be run on this data.", outdated)
        clock = journal.clock() if with_clock else {}
        recorded = replace(self._recorded(), clock=clock, awaited=feed.awaited)
        paper = self.loaded.strategy.paper(feed.data, self.loaded.pick, recorded)
        if paper.pinned and paper.as_of < (seen := journal.facts.get("seen", paper.as_of)):
            told = f"It ends at {format_time(paper.as_of)}, and the journal has seen {format_time(seen)}."
            raise Refused("The data is stale.", [told, *feed.waiting])
        return paper

    def trade(self, feed: Feed, refuse_stale: bool = True) -> RecordedTrades:
        """Stale data that is not refused gives only late decisions."""
        if feed.waiting and not self.replay:
            standing = standing_orders(self.orders).get("as_of")
            if standing and _moment(standing) <= feed.data.times[-1]:
                withdraw(self.orders, " ".join(feed.waiting))
            raise Refused("There are no orders yet.", feed.waiting)
        paper = self.apply(feed)
        if not paper.compounding and not paper.pinned and self.journal.returns().sum() <= -1:
            withdraw(self.orders, "The paper account is lost.")
            raise Refused("The paper account is lost.", ["Its backtest would bet no more."])
        if refuse_stale and (staleness := self._staleness(paper)):
            raise Refused("The data is stale.", [*staleness, *feed.notes])
        decisions, new = self.record(feed, paper)
        # The file follows from the journal, so a crash between the two is mended by the next run.
        journal, orders, until = self.journal, self.orders, self._valid_until(paper)
        if self.replay:
            if not standing_orders(orders).get("valid_until", True):
                withdraw(orders, "It came from a replay.")  # format 1 let a replay's orders stand for ever
            orders, until = journal.path.with_suffix(".replay.json"), min(paper.as_of, just_past())
        positions = None if paper.positions is None else plain_rows(paper.positions)
        for each in positions or ():
            is_awaited = each["instrument"] in feed.awaited
            each["valid_until"] = format_time(min(until, just_past()) if is_awaited else until)
        told: dict[str, Any] = {
            "strategy": repr(self.run),
            "promoted": self.run.promoted,
            "overrides": plain_data(self.loaded.overrides),
            "replay": self.replay,
            "as_of": format_time(paper.as_of),
            "valid_until": format_time(until),
            "decisions": [
                {
                    "id": each["id"],
                    "time": format_time(each["time"]),
                    "instrument": each["instrument"],
                    **each["details"],
                    "valid_until": format_time(min(each["ends"], until)),
                }
                for each in decisions
                if not (each["late"] or journal.lateness[each["id"]])
            ],
            "positions": positions,
        }
        write_orders(orders, told)
        late, notes = sum(each["late"] for each in new), self.notes(feed, paper)
        return RecordedTrades(
            **told, recorded=len(new), late=late, journal=str(journal.path), orders=str(orders), notes=notes
        )

    def record(self, feed: Feed, paper: Paper) -> tuple[list[Row], list[Row]]:
        """All the paper's decisions, and those of them that were new to the journal."""
        now, journal = time.time_ns(), self.journal
        is_stale = bool(self._staleness(paper) or (feed.waiting and not self.replay))
        decisions = self._identified(paper, now, is_stale)
        if not paper.pinned:
            self._check_agrees(decisions)
        new = [each for each in decisions if each["id"] not in journal.lateness]
        overrides = plain_data(self.loaded.overrides)
        facts = {
            "run_id": self.run.run_id,
            "since": self.since,
            "start": self.start,
            "seen": max(paper.as_of, journal.facts.get("seen", 0)),
            "overrides": {name: each["used"] for name, each in overrides.items()},
            "max_age": "none" if self.replay else self.max_age,
            **feed.facts,
        }
        if not self.run.promoted and now - paper.as_of <= paper.max_age:
            facts["trial"] = journal.facts.get("trial") or uuid.uuid4().hex
        journal.add(new, self.run.promoted, overrides, now, facts)
        if "trial" in facts:
            enter_trial(journal.facts["trial"], self.run)
        return decisions, new

    def _valid_until(self, paper: Paper) -> int:
        limit = paper.max_age if self.max_age is None else self.max_age
        return int(min(paper.as_of + limit, _ENDLESS))

    def _staleness(self, paper: Paper) -> list[str]:
        if (now := time.time_ns()) <= (until := self._valid_until(paper)):
            return []
        age = (now - paper.as_of) // SECOND * SECOND
        return [
            f"It ends at {format_time(paper.as_of)} UTC, {format_duration(age)} ago, and the limit is "
            f"{format_duration(until - paper.as_of)}. Update it, or set --max-age (none to replay history)."
        ]

    def _identified(self, paper: Paper, now: int, stale: bool) -> list[Row]:
        """The decisions in time order. A longer `max_age` lets prices be older, and opens no market again."""
        rows = plain_rows(paper.decisions.sort_values("time", kind="stable"))
        ids = decision_ids([row["instrument"] for row in rows], [row["time"] for row in rows])
        leeway = max(self._valid_until(paper) - paper.as_of - paper.max_age, 0)
        now, decisions = paper.as_of if self.replay else now, []
        for id_, details in zip(ids, rows, strict=True):
            ends = min(details.pop("closes", _ENDLESS), details.pop("fresh_until", _ENDLESS) + leeway)
            late = details.pop("late") or stale or ends < now
            own = {name: details.pop(name) for name in ("time", "instrument")}
            decisions.append({"id": id_, **own, "late": late, "ends": ends, "details": details})
        return decisions

    def _check_agrees(self, decisions: list[Row]) -> None:
        again: dict[str, list[Row]] = {}
        for each in decisions:
            again.setdefault(each["instrument"], []).append({"time": each["time"], **each["details"]})
        for instrument, now in again.items():
            for at, was in enumerate(self.journal.by_instrument.get(instrument, ())):
                if at >= len(now) or not was.items() <= now[at].items():
                    why = (
                        f"The decision for {instrument} at {format_time(was['time'])} is not made again: "
                        "earlier data or an override has changed. Restore it, or start another journal."
                    )
                    raise Refused("The journal and the data disagree, so nothing was recorded.", [why])

    def notes(self, feed: Feed, paper: Paper) -> list[str]:
        notes = [*(f"The data is stale. {why}" for why in self._staleness(paper)), *feed.waiting, *feed.notes]
        notes += [
            f"Override: {name} is {each['used']!r}, but {each['tuned']!r} was tuned; the verdict does not cover it."
            for name, each in self.loaded.overrides.items()
        ]
        if not self.run.promoted:
            notes.append(f"This run is not promoted; its verdict is {self.run.verdict or 'missing'}.")
        if self.start <= self.run.tuned.last:
            last = format_time(self.run.tuned.last)
            notes.append(f"Dates up to {last} were in the tuned data, so they prove nothing new.")
        return [*notes, *paper.notes]


def _moment(text: str) -> int:
    try:
        return pd.Timestamp(datetime.fromisoformat(text)).as_unit("ns").value
    except ValueError:
        raise InputError(f"since: {text!r} is not a date like 2024-01-31 or 2024-01-31T09:30") from None
