"""`record-trades`, once or following a stream, and `settle`."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from truetune.audit.expected import Expected, drawdown_of, total_of
from truetune.core.clock import parse_duration
from truetune.core.errors import InputError
from truetune.core.exhibits import Table
from truetune.core.waist import Data, Venue
from truetune.runs.paper.desk import Recording, default_journal, open_desk
from truetune.runs.printed import Printed
from truetune.runs.registry.stored import StoredRun

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Request:
    run: StoredRun
    data: Any = None
    journal: Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    since: str | None = None
    max_age: str | None = None


def _length(text: str | None, place: str) -> float | None:
    """In nanoseconds; "none" is no limit."""
    try:
        return (
            None if text is None else math.inf if str(text).lower() == "none" else parse_duration(str(text))
        )
    except ValueError as error:
        raise InputError(f'{place}: {error}, or "none"') from None


def _read(venue: Venue, source: Any) -> Data:
    feed = venue.follow(source)
    if (data := venue.load(source) if feed is None else next(feed)) is None:
        raise InputError(f"{source} holds no market yet")
    return data


def run_record(request: Request) -> Recording:
    max_age, source = _length(request.max_age, "max_age"), request.run.source(request.data)
    with open_desk(request.run, request.journal, request.overrides, request.since) as desk:
        return desk.record(desk.apply(_read(desk.loaded.venue, source)), max_age, refuse_stale=True)


def run_follow(request: Request, idle: str | None) -> Iterator[Recording]:
    """A recording each time the files grow, until they have not for `idle`. Stale data is waited out."""
    max_age, source = _length(request.max_age, "max_age"), request.run.source(request.data)
    patience, grew = _length(idle or "none", "idle") or 0, time.monotonic_ns()
    with open_desk(request.run, request.journal, request.overrides, request.since) as desk:
        if (feed := desk.loaded.venue.follow(source)) is None:
            raise InputError(
                "only exchange streams can be followed; run record-trades after each update instead"
            )
        for data in feed:
            if data is not None:
                yield desk.record(desk.apply(data), max_age, refuse_stale=False)
                grew = time.monotonic_ns()
            elif time.monotonic_ns() - grew >= patience:
                return
            else:
                time.sleep(_POLL_SECONDS)


@dataclass(frozen=True, repr=False)
class Settlement(Printed):
    """`standing` is "below", "within" or "above" the expected range, or None when there is none."""

    strategy: str
    as_of: str
    periods: int
    closed_trades: int
    newly_closed: int
    open_trades: int
    closed_pnl: float
    total_return: float  # open trades count at their last prices, where the venue has one
    max_drawdown: float
    expected: Expected | None
    standing: str | None
    decisions: dict[str, int]  # how many in all, and with each flag
    journal: str
    notes: list[str]
    trades: pd.DataFrame

    def parts(self) -> list[str | Table]:
        told = (
            f"{self.strategy}, {self.periods:,} period(s) to {self.as_of}: {self.closed_trades:,} closed trade(s), "
            f"{self.newly_closed:,} newly booked, made {self.closed_pnl:,.2f}; {self.open_trades:,} still open."
        )
        range_ = self.expected
        predicted = (
            (f"{range_.low:+.2%} to {range_.high:+.2%}", f"under {range_.drawdown:.2%}") if range_ else "--"
        )
        rows = [
            ("Return", f"{self.total_return:+.2%}", predicted[0], self.standing or "-"),
            ("Drawdown", f"{self.max_drawdown:.2%}", predicted[1], self._drawdown_standing()),
        ]
        return [told, Table("", ("", "Paper", "Backtest predicts", ""), rows), *self.notes]

    def _drawdown_standing(self) -> str:
        return (
            "-" if not self.expected else "above" if self.max_drawdown > self.expected.drawdown else "within"
        )


def run_settle(run: StoredRun, data: Any, path: Path | None) -> Settlement:
    """Decisions that no `record-trades` has got to are recorded first, so that the results are of all the data."""
    if not (path or default_journal(run)).is_file():
        raise InputError(f"there is no journal at {path or default_journal(run)}; run record-trades first")
    with open_desk(run, path, None) as desk:
        journal = desk.journal
        if "run_id" not in journal.facts:
            raise InputError(f"{desk.path} has nothing recorded; run record-trades first")
        paper, max_age = desk.apply(_read(desk.loaded.venue, run.source(data))), journal.facts.get("max_age")
        recording = desk.record(paper, math.inf if max_age == "none" else max_age, refuse_stale=False)
        before = _closed(journal.trades())
        journal.book(paper)
        booked, returns, counts = journal.trades(), journal.returns(), journal.flag_counts()
    closed, notes = _closed(booked), recording.notes
    moved = [
        key for key, pnl in before.items() if not math.isclose(pnl, closed.get(key, math.inf), abs_tol=0.005)
    ]
    flagged = {
        "{:,} booked trade(s) came out differently on today's data, and were booked again.": len(moved),
        "{:,} decision(s) were recorded too late to act on; they count as if they had been.": counts["late"],
        "{:,} decision(s) were made under an override, which the predicted range knows nothing of.": counts[
            "overridden"
        ],
    }
    notes += [text.format(count) for text, count in flagged.items() if count]
    if not run.had_holdout:
        notes.append("The run had no hold-out, so the range comes from the search dates, and flatters.")
    expected = run.expected(paper.capital, len(returns), paper.compounding)
    total = total_of(returns, paper.compounding)
    if expected is None and len(returns):
        notes.append("The backtest has too few periods to predict a range from.")
    trades = pd.DataFrame(booked, columns=paper.trades.columns)
    times = {
        name: pd.to_datetime(trades[name], format="ISO8601").dt.as_unit("ns")
        for name in ("entry_time", "exit_time")
    }
    done = trades["exit_time"].notna()
    return Settlement(
        strategy=recording.strategy,
        as_of=recording.as_of,
        periods=len(returns),
        closed_trades=int(done.sum()),
        newly_closed=len(closed.keys() - before.keys()),
        open_trades=int((~done).sum()),
        closed_pnl=float(sum(closed.values())),
        total_return=total,
        max_drawdown=drawdown_of(returns, paper.compounding),
        expected=expected,
        standing=expected.standing(total) if expected else None,
        decisions=counts,
        journal=recording.journal,
        notes=notes,
        trades=trades.assign(**times),
    )


def _closed(trades: list[Mapping[str, Any]]) -> dict[tuple[str, str, int], float]:
    """The P&L of each closed trade, under its instrument, its entry time, and its rank among those alike."""
    found: dict[tuple[str, str, int], float] = {}
    for trade in trades:
        key = trade["instrument"], trade["entry_time"], 0
        while key in found:
            key = *key[:2], key[2] + 1
        if trade["exit_time"]:
            found[key] = trade["pnl"]
    return found
