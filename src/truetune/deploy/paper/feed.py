"""New data, held to what the run was tuned on: its instruments, its bar length, and enough history."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from truetune.core.arrays import Times
from truetune.core.clock import DAY, HOUR, format_duration, format_time, parse_time
from truetune.core.errors import InputError, unknown
from truetune.core.paper import usual_age
from truetune.core.protocols import Data
from truetune.deploy.paper.journal import Journal
from truetune.deploy.registry.stored import BARS_OF, Loaded, StoredRun
from truetune.runs.instruments import beginnings, without_kinds
from truetune.venues.bars.account import bar_returns
from truetune.venues.bars.data import BarData
from truetune.venues.bars.history import History
from truetune.venues.bars.paper import delisted_before
from truetune.venues.bars.reading.calendar import typical_step
from truetune.venues.bars.signal import RuleSignal

_FEATURE = "feature "  # how a data fingerprint names one
_WEEK, _NEVER = 7 * DAY, 2**62
_SAME_SERIES, _OTHER_SERIES = 0.97, 0.8  # shares of the tuned bars that still move the same way
_EVENING = 21 * HOUR  # in UTC, when New York has closed
_LONGEST_BREAK = 10 * DAY  # that is never taken for a hole in the data


@dataclass(frozen=True)
class Feed:
    """The data that may be traded. `waiting` says why its newest decisions are out of date already."""

    data: Data
    start: int  # of the account
    notes: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    awaited: frozenset[str] = frozenset()
    closed: dict[str, int] = field(default_factory=dict)  # symbols that are not waited for, by their last bar


@dataclass(frozen=True)
class Intake:
    run: StoredRun
    loaded: Loaded
    journal: Journal
    source: Any
    start: int
    replay: bool
    closed: Collection[str] = ()
    keep_last_bar: bool = False
    jumps: Mapping[str, Any] = field(default_factory=dict)  # answers, beside the study's `read.jumps`

    @property
    def _tuned(self) -> Mapping[str, Any]:
        return self.run.record["data"]  # type: ignore[no-any-return]

    def read(self) -> Feed:
        if self.run.symbols:
            return self._bars()
        if self.closed or self.keep_last_bar or self.jumps:
            raise InputError("closed, keep_last_bar and jumps are for bars")
        stream = self.loaded.venue.follow(self.source)
        if (data := self.loaded.venue.load(self.source) if stream is None else next(stream)) is None:
            raise InputError(f"{self.source} holds no market yet")
        return self.markets(data)

    def markets(self, data: Data) -> Feed:
        if self.loaded.strategy.model:
            self._require_all_history(data)
            tuned, given = (
                {key.removeprefix(_FEATURE) for key in parts if key.startswith(_FEATURE)}
                for parts in (self._tuned["fingerprint"], data.fingerprint())
            )
            if tuned != given:
                raise InputError(
                    f"{self.run.name} was tuned on other features: the data lacks {_some(tuned - given)}, "
                    f"and has {_some(given - tuned)} besides"
                )
        given = set(beginnings(data))
        strays = given - set(self._tuned.get("instruments", given))
        return Feed(without_kinds(data, strays) if strays else data, self.start, _left_out(strays))

    def _require_all_history(self, data: Data) -> None:
        if data.times[0] != parse_time(self._tuned["first"]):
            raise InputError(
                f"the data starts at {format_time(data.times[0])}, and {self.run.name} was tuned on data from "
                f"{self._tuned['first']}. It learns from that history, on a schedule counted from there; "
                "give all of it"
            )

    def _load(self, **read: Any) -> BarData:
        venue = self.loaded.venue
        if read:
            study, files = self.run.study(read=self.run.study()[0].tables.get("read", {}) | read)
            venue = type(venue)(study.tables, files, venue.spec)
        data = venue.load(self.source)
        assert isinstance(data, BarData)
        return data

    def _bars(self) -> Feed:
        read: dict[str, Any] = {"keep_last_bar": True} if self.keep_last_bar else {}
        if self.jumps:
            answered = self.run.record["study"]["read"].get("jumps")
            read["jumps"] = (answered if isinstance(answered, dict) else {}) | dict(self.jumps)
        data, tuned = self._load(**read), self.run.symbols
        strays = set(data.instruments) - set(tuned) if set(tuned) <= set(data.instruments) else set()
        if strays:  # read again, since they have a say in the calendar
            read["symbols"] = tuned
            data = self._load(**read)
        waiting = []
        if any("forming" in note for note in data.notes):
            whole = self._load(**read, keep_last_bar=True)
            if data.times[-1] < whole.times[-1] <= self.journal.facts.get("seen", data.times[-1]):
                data = whole  # an earlier call was told that it had ended
            else:
                waiting = _forming(data, whole)
        self._check_bar_length(data)
        data = self._named_as_tuned(data, tuned)
        start = self._warm_start(data)
        if data.question and any(
            each.suspect[each.time > self.run.tuned_until].any() for each in data.histories
        ):
            waiting.append(
                f'{data.question}. For a stored run, pass --jump "SYMBOL DATE=split" or "...=real".'
            )
            if self.replay:
                raise InputError(waiting[-1])
        closed = self._closed(data)
        late = {each.symbol: due for each in self._open(data, closed) if (due := _first_missed(data, each))}
        notes = _left_out(strays | (self.journal.by_instrument.keys() - set(data.instruments)))
        if not self.replay and data.bar_length == DAY:
            notes += _overdue(data)
        if late:
            missed = min(late.values())
            told = (
                f"There is no bar of {format_time(missed)} yet for {_some(late)}. Update the data; for a holiday, a "
                f"halt or a delisting, pass --closed {min(late)}."
            )
            if self._decides_each_alone():
                notes.append(f"{told} No order is given there.")
            else:
                waiting.append(f"{told} The strategy weighs its symbols together, so all of them wait.")
                data, late = data.before(missed), {}
        return Feed(data, start, notes, waiting, frozenset(late), closed)

    def _decides_each_alone(self) -> bool:
        rule, venue = self.loaded.strategy.signal, self.loaded.venue
        return isinstance(rule, RuleSignal) and not (
            rule.universe or venue.tables.get("account", {}).get("max_positions")
        )

    def _check_bar_length(self, data: BarData) -> None:
        times = self.run.curves["time"].to_numpy()
        tuned, given = typical_step([times]), typical_step([data.times])
        newest = np.diff(data.times[data.times >= times[-1]])[-20:]
        is_regular = np.mean(np.diff(times) <= 1.2 * tuned) > 0.6
        if len(newest) > 3 and (
            np.median(newest) < tuned / 1.2 or (is_regular and newest.min() > 1.5 * tuned)
        ):
            given = typical_step([data.times[-len(newest) - 1 :]])
        if len(data.times) > 3 and len(times) > 3 and not tuned / 1.2 <= given <= 1.2 * tuned:
            raise InputError(
                f"the bar length is {format_duration(given)}, and {self.run.name} was tuned on bars of "
                f"{format_duration(tuned)}; give such bars, or tune on these"
            )

    def _named_as_tuned(self, data: BarData, tuned: list[str]) -> BarData:
        """One series may come under another name, as a DataFrame does, if it moves as the tuned one did."""
        name = self.run.name
        if len(tuned) == len(data.histories) == 1:
            alike = self._likeness(data.histories[0])
            if alike >= _SAME_SERIES or (data.instruments[0] == tuned[0] and not alike < _OTHER_SERIES):
                traded = list(self.journal.by_instrument)
                symbol = tuned[0] if len(traded) > 1 else (traded or data.instruments)[0]
                return replace(data, histories=(replace(data.histories[0], symbol=symbol),))
            if data.instruments[0] == tuned[0]:
                raise InputError(
                    f"these are not the prices that {name} was tuned on: only {alike:.0%} of the bars of {tuned[0]} "
                    "move the same way. Give that symbol's bars, or tune on these"
                )
        if missing := set(tuned) - set(data.instruments):
            others = set(data.instruments) - set(tuned)
            raise InputError(
                f"{name} was tuned on the symbol(s) {_some(missing)}, which the data lacks"
                + (f"; it has {_some(others)} instead" if others else "")
                + ". Give all the tuned symbols, or tune on these"
            )
        return data

    def _likeness(self, history: History) -> float:
        """The share of the tuned bars on which holding it gained or lost as it did then; NaN with too few."""
        if "buy_and_hold" not in (curves := self.run.curves):
            return np.nan
        moves = curves.groupby("window")["buy_and_hold"].pct_change().to_numpy()
        _, ours, theirs = np.intersect1d(history.time[1:], curves["time"], return_indices=True)
        agree = bar_returns(history)[1:][ours] * moves[theirs]
        agree = agree[np.abs(agree) > 1e-12]
        return float(np.mean(agree > 0)) if len(agree) >= 20 else np.nan

    def _warm_start(self, data: BarData) -> int:
        """Where the account starts. On a history shorter than the tuned one, a new account waits out the warm-up."""
        if not isinstance(self.loaded.strategy.signal, RuleSignal):
            self._require_all_history(data)
        first, last = (parse_time(self._tuned[key]) for key in ("first", "last"))
        began = {name: parse_time(text) for name, text in self._tuned.get("instruments", {}).items()}
        warm_up = self._tuned["periods"] - len(self.run.curves)
        longest = max(3 * int(np.diff(self.run.curves["time"]).max(initial=0)), _LONGEST_BREAK)
        recent = data.times[max(int(np.searchsorted(data.times, last)), len(data.times) - warm_up - 2) :]
        if len(holes := np.flatnonzero(np.diff(recent) > longest)):
            raise InputError(
                f"the history has no bars between {format_time(recent[holes[-1]])} and "
                f"{format_time(recent[holes[-1] + 1])}, "
                "so indicators would run across the hole; fill it in"
            )
        # A record of format 1 does not say when each symbol began.
        latest = last if data.times[0] <= first else first
        short = [each for each in data.histories if each.time[0] > began.get(each.symbol, latest)]
        if not short:
            return self.start
        warm_up, start = max(warm_up, self._bars_until_it_acts(data)), self.start
        for history in short:
            recorded = self.journal.by_instrument.get(history.symbol)
            row = (
                np.searchsorted(history.time, recorded[-1]["time"] + 1) if recorded else len(history.time) - 1
            )
            if min(row, len(history.time) - 1) < warm_up - 1:
                needed = (
                    f"needs {warm_up:,} to warm up"
                    if warm_up < _NEVER
                    else "decides the same on all of them, as it would before it is warm"
                )
                raise InputError(
                    f"the history of {history.symbol} is too short: "
                    f"it starts at {format_time(history.time[0])} and has "
                    f"{row + 1:,} bars by its next decision, and {self.run.name} {needed}. Give it from "
                    f"{format_time(began.get(history.symbol, first))} on, as it was tuned"
                )
            if "start" not in self.journal.facts:
                start = max(start, int(history.time[max(warm_up - 1, 0)]) + 1)
        return start

    def _bars_until_it_acts(self, data: BarData) -> int:
        """A bound on a warm-up that no indicator shows, such as a pandas window's: the first change of mind."""
        values = self.loaded.strategy.decisions(data, self.loaded.pick).value
        changes = [np.flatnonzero(own != own[0]) for own in np.split(values, data.offsets[1:-1])]
        return min((int(rows[0]) + 1 for rows in changes if len(rows)), default=_NEVER)

    def _closed(self, data: BarData) -> dict[str, int]:
        """What the user said holds until the symbol has another bar."""
        for symbol in sorted(set(self.closed) - set(data.instruments)):
            raise InputError(f"closed: {unknown('symbol', symbol, data.instruments)}")
        said = self.journal.facts.get("closed", {})
        return {
            each.symbol: int(each.time[-1])
            for each in data.histories
            if each.time[-1] < data.times[-1]
            and (each.symbol in self.closed or said.get(each.symbol) == each.time[-1])
        }

    def _open(self, data: BarData, closed: Collection[str]) -> list[History]:
        """The symbols that are behind the others, and are not known to have stopped trading."""
        behind = [
            each
            for each in data.histories
            if each.time[-1] < data.times[-1]
            and each.symbol not in closed
            and each.member[-1]
            and each.close[-1]
        ]
        if self.replay or self._decides_each_alone():
            return [each for each in behind if each.time[-1] >= delisted_before(data)]
        tuned = data.before(parse_time(self._tuned["last"]) + 1)
        if not len(tuned.times):
            return behind
        ended = [each for each in behind if each.time[-1] < delisted_before(tuned)]
        prints = replace(data, histories=tuple(ended)).fingerprint()
        gone = {key for key, own in self._tuned["fingerprint"].items() if prints.get(key) == own}
        return [each for each in behind if BARS_OF + each.symbol not in gone]


def _first_missed(data: BarData, history: History) -> int | None:
    """The first time after its last bar at which it usually has one, going by the time of the week."""

    def slots(times: Times) -> Times:
        return times % _WEEK if data.bar_length <= DAY else np.zeros_like(times)

    end = int(np.searchsorted(data.times, history.time[-1], side="right"))
    since = max(history.time[0], history.time[-1] - max(8 * _WEEK, 20 * data.bar_length))
    past = data.times[np.searchsorted(data.times, since) : end]
    known, slot = np.unique(slots(past), return_inverse=True)
    is_rare = np.bincount(slot, np.isin(past, history.time)) < 0.7 * np.bincount(slot)
    due = data.times[end:][~np.isin(slots(data.times[end:]), known[is_rare])]
    return int(due[0]) if len(due) else None


def _forming(data: BarData, whole: BarData) -> list[str]:
    """Where a market closes, the decision before a forming day or week was for an open that has passed."""
    begun = [
        each.symbol
        for each in whole.histories
        if each.time[-1] > data.times[-1]
        and data.bar_length >= DAY
        and (data.bar_length > DAY or not (each.time[-14:] % _WEEK // DAY == 2).any())  # no Saturday
    ]
    told = (
        f"The last bar of {_some(begun)}, {format_time(whole.times[-1])}, may still have been "
        f"forming when it was saved, "
        "and the decision before it was for an open that has passed. If its market had closed, pass "
        "--keep-last-bar; otherwise download it again once the bar has ended in UTC."
    )
    return [told] if begun else []


def _overdue(data: BarData) -> list[str]:
    """A holiday cannot be told from a download that came too early, so the last orders stand."""
    due = int(data.times[-1]) + usual_age(data.times) - 2 * DAY
    told = (
        f"The data has no bar of {format_time(due)} yet, so these decisions were for that day's open. Unless it was a "
        "holiday, download again."
    )
    return [told] if time.time_ns() > due + _EVENING else []


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(sorted(names)[:5]) + more if names else "none"


def _left_out(strays: Collection[str]) -> list[str]:
    return [f"Not tuned, so not traded: {_some(strays)}."] if strays else []
