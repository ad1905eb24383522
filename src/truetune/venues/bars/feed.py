"""New bars for paper trading, held to what was tuned: the symbols, the bar length, and enough history."""

import time
from collections.abc import Collection
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import numpy as np

from truetune.core.arrays import Times
from truetune.core.clock import DAY, HOUR, format_duration, format_time
from truetune.core.errors import InputError, some_of, unknown
from truetune.core.feed import Feed, FeedRequest, Tuned
from truetune.core.paper import usual_age
from truetune.core.venue import Venue
from truetune.venues.bars.data import BARS_OF, BarData
from truetune.venues.bars.history import History, bar_returns
from truetune.venues.bars.paper_bars import delisted_before
from truetune.venues.bars.reading import ReadOptions
from truetune.venues.bars.reading.calendar import typical_step
from truetune.venues.bars.sending import SLEEVE_MARK
from truetune.venues.bars.signal import RuleSignal

_WEEK, _NEVER = 7 * DAY, 2**62
_SAME_SERIES, _OTHER_SERIES = 0.97, 0.8  # shares of the tuned bars that still move the same way
_EVENING = 21 * HOUR  # in UTC, when New York has closed
_LONGEST_BREAK = 10 * DAY  # that is never taken for a hole in the data


class VenueOnBars(Venue):
    """A venue that loads bars as its `settings.read` says."""

    feed_options: ClassVar = ("closed", "keep_last_bar", "jumps")

    def reading(self, **changes: Any) -> Self:
        """The same venue, but for these keys of `[read]`."""
        venue: Any = copy(self)
        read = {**self.tables.get("read", {}), **changes}
        venue.tables = {**self.tables, "read": read}
        venue.settings = venue.settings.model_copy(update={"read": ReadOptions.parse(read, "read")})
        return cast(Self, venue)

    def load_tuned(self, source: Any, tuned: Tuned) -> tuple[BarData, set[str]]:
        data, symbols = self.load(source), tuned.named_in_fingerprint(BARS_OF)
        kept = [symbol for symbol in symbols if symbol in data.instruments]
        strays = set(data.instruments) - set(symbols) if kept else set()
        if strays:  # read again, since they have a say in the calendar
            data = self.reading(symbols=kept).load(source)
        return cast(BarData, data), strays

    def feed(self, request: FeedRequest) -> Feed:
        return _BarFeed(self, request).read()


class _BarFeed:
    def __init__(self, venue: VenueOnBars, request: FeedRequest) -> None:
        self.request, self.tuned, self.facts = request, request.tuned, request.facts
        self.traded = {
            name.partition(SLEEVE_MARK)[0]: own for name, own in request.recorded.decisions.items()
        }
        self.jumps = self.facts.get("jumps", {}) | dict(request.options.get("jumps", {}))
        if self.jumps:
            answered = venue.tables.get("read", {}).get("jumps")
            venue = venue.reading(jumps=(answered if isinstance(answered, dict) else {}) | self.jumps)
        self.venue = venue.reading(keep_last_bar=True) if "keep_last_bar" in request.options else venue
        signal, is_limited = request.strategy.signal, venue.tables.get("account", {}).get("max_positions")
        self.is_rule = isinstance(signal, RuleSignal)
        self.decides_each_alone = isinstance(signal, RuleSignal) and not (signal.universe or is_limited)

    def read(self) -> Feed:
        request, waiting = self.request, []
        data, strays = self.venue.load_tuned(request.source, self.tuned)
        if any("forming" in note for note in data.notes):
            whole, _ = self.venue.reading(keep_last_bar=True).load_tuned(request.source, self.tuned)
            if data.times[-1] < whole.times[-1] <= self.facts.get("seen", data.times[-1]):
                data = whole  # an earlier call was told that it had ended
            else:
                waiting = _forming(data, whole)
        self._check_bar_length(data)
        data = self._named_as_tuned(data, strays)
        start = self._warm_start(data)
        if data.question and any(each.suspect[each.time > self.tuned.last].any() for each in data.histories):
            waiting.append(
                f'{data.question}. For a stored run, pass --jump "SYMBOL DATE=split" or "...=real".'
            )
            if request.replay:
                raise InputError(waiting[-1])
        closed = self._closed(data)
        late = {each.symbol: due for each in self._open(data, closed) if (due := _first_missed(data, each))}
        strays |= set(self.traded) - set(data.instruments)
        notes = _overdue(data) if data.bar_length == DAY and not request.replay else []
        if late:
            missed = min(late.values())
            told = (
                f"There is no bar of {format_time(missed)} yet for {some_of(late)}. Update the data; for a holiday, a "
                f"halt or a delisting, pass --closed {min(late)}."
            )
            if self.decides_each_alone:
                notes.append(f"{told} No order is given there.")
            else:
                waiting.append(f"{told} The strategy weighs its symbols together, so all of them wait.")
                data, late = data.before(missed), {}
        facts = {"closed": closed, "jumps": self.jumps}
        return Feed(data, strays, notes, waiting, frozenset(late), start, facts)

    def _check_bar_length(self, data: BarData) -> None:
        times = self.request.curves["time"].to_numpy()
        tuned, given = typical_step([times]), typical_step([data.times])
        newest = np.diff(data.times[data.times >= times[-1]])[-20:]
        is_regular = np.mean(np.diff(times) <= 1.2 * tuned) > 0.6
        if len(newest) > 3 and (
            np.median(newest) < tuned / 1.2 or (is_regular and newest.min() > 1.5 * tuned)
        ):
            given = typical_step([data.times[-len(newest) - 1 :]])
        if len(data.times) > 3 and len(times) > 3 and not tuned / 1.2 <= given <= 1.2 * tuned:
            raise InputError(
                f"the bar length is {format_duration(given)}, and {self.tuned.name} was tuned on bars of "
                f"{format_duration(tuned)}; give such bars, or tune on these"
            )

    def _named_as_tuned(self, data: BarData, strays: set[str]) -> BarData:
        """One series may come under another name, as a DataFrame does, if it moves as the tuned one did."""
        name, tuned = self.tuned.name, self.tuned.named_in_fingerprint(BARS_OF)
        if len(tuned) == len(data.histories) == 1:
            alike = self._likeness(data.histories[0])
            if alike >= _SAME_SERIES or (data.instruments[0] == tuned[0] and not alike < _OTHER_SERIES):
                traded = list(self.traded)
                symbol = tuned[0] if len(traded) > 1 else (traded or data.instruments)[0]
                return replace(data, histories=(replace(data.histories[0], symbol=symbol),))
            if data.instruments[0] == tuned[0]:
                raise InputError(
                    f"these are not the prices that {name} was tuned on: only {alike:.0%} of the bars of {tuned[0]} "
                    "move the same way. Give that symbol's bars, or tune on these"
                )
        if missing := set(tuned) - set(data.instruments):
            others = strays | set(data.instruments) - set(tuned)
            raise InputError(
                f"{name} was tuned on the symbol(s) {some_of(missing)}, which the data lacks"
                + (f"; it has {some_of(others)} instead" if others else "")
                + ". Give all the tuned symbols, or tune on these"
            )
        return data

    def _likeness(self, history: History) -> float:
        """The share of the tuned bars on which holding it gained or lost as it did then; NaN with too few."""
        if "buy_and_hold" not in (curves := self.request.curves):
            return np.nan
        moves = curves.groupby("window")["buy_and_hold"].pct_change().to_numpy()
        _, ours, theirs = np.intersect1d(history.time[1:], curves["time"], return_indices=True)
        agree = bar_returns(history)[1:][ours] * moves[theirs]
        agree = agree[np.abs(agree) > 1e-12]
        return float(np.mean(agree > 0)) if len(agree) >= 20 else np.nan

    def _warm_start(self, data: BarData) -> int:
        """Where the account starts. On a history shorter than the tuned one, a new account waits out the warm-up."""
        request, tuned = self.request, self.tuned
        if not self.is_rule:
            tuned.require_all_history(data)
        first, last, began, start = tuned.first, tuned.last, tuned.beginnings, request.recorded.start
        warm_up = tuned.periods - len(request.curves)
        longest = max(3 * int(np.diff(request.curves["time"]).max(initial=0)), _LONGEST_BREAK)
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
            return start
        warm_up = max(warm_up, self._bars_until_it_acts(data))
        for history in short:
            own, newest = self.traded.get(history.symbol), len(history.time) - 1
            row = np.searchsorted(history.time, own[-1]["time"] + 1) if own else newest
            if min(row, newest) < warm_up - 1:
                needed = (
                    f"needs {warm_up:,} to warm up"
                    if warm_up < _NEVER
                    else "decides the same on all of them, as it would before it is warm"
                )
                raise InputError(
                    f"the history of {history.symbol} is too short: "
                    f"it starts at {format_time(history.time[0])} and has "
                    f"{row + 1:,} bars by its next decision, and {self.tuned.name} {needed}. Give it from "
                    f"{format_time(began.get(history.symbol, first))} on, as it was tuned"
                )
            if "start" not in self.facts:
                start = max(start, int(history.time[max(warm_up - 1, 0)]) + 1)
        return start

    def _bars_until_it_acts(self, data: BarData) -> int:
        """A bound on a warm-up that no indicator shows, such as a pandas window's: the first change of mind."""
        values = self.request.strategy.decisions(data, self.request.pick).value
        changes = [np.flatnonzero(own != own[0]) for own in np.split(values, data.offsets[1:-1])]
        return min((int(rows[0]) + 1 for rows in changes if len(rows)), default=_NEVER)

    def _closed(self, data: BarData) -> dict[str, int]:
        """What the user said holds until the symbol has another bar."""
        named = self.request.options.get("closed", ())
        closed = {named} if isinstance(named, str) else set(named)
        if misspelt := closed - set(data.instruments):
            raise InputError(f"closed: {unknown('symbol', min(misspelt), data.instruments)}")
        said = self.facts.get("closed", {})
        return {
            each.symbol: int(each.time[-1])
            for each in data.histories
            if each.time[-1] < data.times[-1]
            and (each.symbol in closed or said.get(each.symbol) == each.time[-1])
        }

    def _open(self, data: BarData, closed: Collection[str]) -> list[History]:
        """The symbols that are behind the others, and are not known to have stopped trading."""
        listed = [each for each in data.histories if each.member[-1] and each.close[-1]]
        behind = [each for each in listed if each.time[-1] < data.times[-1] and each.symbol not in closed]
        if self.request.replay or self.decides_each_alone:
            return [each for each in behind if each.time[-1] >= delisted_before(data)]
        tuned = data.before(self.tuned.last + 1)
        if not len(tuned.times):
            return behind
        ended = [each for each in behind if each.time[-1] < delisted_before(tuned)]
        prints = replace(data, histories=tuple(ended)).fingerprint()
        gone = {key for key, own in self.tuned.fingerprint.items() if prints.get(key) == own}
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
        f"The last bar of {some_of(begun)}, {format_time(whole.times[-1])}, may still have been "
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
