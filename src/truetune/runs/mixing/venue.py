"""A mix's part of a study: which runs it is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from truetune.core.clock import YEAR
from truetune.core.errors import InputError, NotSupported, Refused
from truetune.core.feed import Feed, FeedRequest, Tuned
from truetune.core.protocols import Data, NullModel
from truetune.core.strategy import Strategy
from truetune.core.venue import Resolver, StrategySpec, Venue
from truetune.runs.code import StudyFiles
from truetune.runs.finished import FinishedRun
from truetune.runs.folder import RECORD
from truetune.runs.mixing.data import MixData, shared_period
from truetune.runs.mixing.members import Member
from truetune.runs.mixing.paper import EACH_ALONE, recorded_by
from truetune.runs.mixing.simulator import MixSignal, MixSimulator
from truetune.runs.recorded import RecordedFiles
from truetune.runs.venues import MIX

OWN_DATA = "each member's own"  # as the study's `data`


@dataclass(frozen=True)
class _Mix:
    truetune_venue: ClassVar[str] = MIX


class Gathered(StudyFiles):
    """The files of a mix that has no folder yet."""

    def __init__(self, folder: Path, members: Mapping[str, Member]) -> None:
        super().__init__(folder)
        self.members = members


class MixVenue(Venue):
    """`members` are the copies in a record's folder, or those that `combine` hands over through `Gathered`."""

    builtins: ClassVar = {MIX: _Mix()}
    keys: ClassVar = ("members", "period")
    feed_options: ClassVar = ("closed", "keep_last_bar", "jumps")

    def __init__(self, tables: Mapping[str, Any], resolve: Resolver, spec: StrategySpec) -> None:
        super().__init__(tables, resolve, spec)
        self.members: dict[str, Member]
        if isinstance(resolve, RecordedFiles):
            places = {name: resolve.run / place for name, place in tables["members"].items()}
            if lost := [place for place in places.values() if not (place / RECORD).is_file()]:
                raise InputError(f"the mix has lost its copy of a run, {lost[0]}; combine the runs again")
            self.members = {name: Member(name, FinishedRun(place)) for name, place in places.items()}
        elif isinstance(resolve, Gathered):
            self.members = dict(resolve.members)
        else:
            raise NotSupported("a study file", "a mix", "use `truetune combine`")

    def strategy(self) -> Strategy[MixData, Any]:
        return Strategy(MixSignal([*self.members.values()]), MixSimulator(self.members), NullModel())

    def describe(self, data: MixData) -> dict[str, Any]:
        return {"members": {name: each.place for name, each in self.members.items()}, "period": data.period}

    def load(self, source: Any, until: int | None = None) -> MixData:
        """The data that each member was tuned on, up to where the first of them ends."""
        tuned = {name: each.as_tuned.data for name, each in self.members.items()}
        return self._joined(tuned).before(min(int(each.times[-1]) for each in tuned.values()) + 1)

    def _joined(self, members: Mapping[str, Data]) -> MixData:
        period = self.tables["period"] if "period" in self.tables else shared_period(members.values())
        data = MixData(members, period, max(each.periods_per_year for each in members.values()))
        if period is None or len(data.times) < 2:
            return data
        shared = data.times[data.times >= max(each.times[0] for each in members.values())]
        return replace(data, periods_per_year=float(YEAR / np.diff(shared).mean()))

    def _given(self, source: Any, member: str) -> Any:
        """A member's data may be given under its name, or one path or table for all."""
        if isinstance(source, Mapping) and source.keys() <= self.members.keys():
            return source.get(member)
        return None if isinstance(source, str) and Path(source).name == OWN_DATA else source

    def load_tuned(self, source: Any, tuned: Tuned) -> tuple[MixData, set[str]]:
        read = {
            name: each.loaded.venue.load_tuned(each.source(self._given(source, name), True), each.run.tuned)
            for name, each in self.members.items()
        }
        strays = set.intersection(*(strays for _, strays in read.values()))
        return self._joined({name: data for name, (data, _) in read.items()}), strays

    def feed(self, request: FeedRequest) -> Feed:
        """Each member that trades holds the data to what it was tuned on. If one must wait, all do."""
        feeds = {
            name: self._feed_of(self.members[name], request) for name, own in request.pick[0].items() if own
        }
        starts = [each.start for each in feeds.values() if each.start is not None]
        data = MixData({name: each.data for name, each in feeds.items()}, self.tables["period"], 1.0)
        traded = set(data.instruments)
        # Positions are netted, so a symbol that one member awaits has no order yet.
        awaited = {
            label + own for name, each in feeds.items() for own in each.awaited for label in ("", f"{name}: ")
        }
        return Feed(
            data,
            {name for each in feeds.values() for name in each.strays} - traded,
            [f"{name}: {remark}" for name, each in feeds.items() for remark in each.remarks],
            [f"{name}: {why}" for name, each in feeds.items() for why in each.waiting],
            frozenset(awaited),
            max(starts, default=None),
            {"members": {name: each.facts for name, each in feeds.items()}},
        )

    def _feed_of(self, member: Member, request: FeedRequest) -> Feed:
        run, loaded = member.run, member.loaded
        if run.record["study"]["venue"] == "exchange":  # its bets last seconds, and wait for no other member
            raise NotSupported("paper trading", "a mix that bets on an exchange", EACH_ALONE)
        options = {key: own for key, own in request.options.items() if key in loaded.venue.feed_options}
        if closed := options.get("closed"):
            named = [closed] if isinstance(closed, str) else closed
            options["closed"] = [symbol for symbol in named if symbol in run.tuned.beginnings]
        own = FeedRequest(
            member.source(self._given(request.source, member.name), may_be_old=False),
            run.tuned,
            run.curves,
            loaded.strategy,
            loaded.pick,
            recorded_by(member, request.recorded),
            {**request.facts, **request.facts.get("members", {}).get(member.name, {})},
            request.replay,
            options,
        )
        feed = loaded.venue.feed(own)
        if outdated := loaded.definitions.outdated(run.tuned.last, int(feed.data.times.max(initial=0))):
            raise Refused(f"{member.name} cannot be run on this data.", outdated)
        return feed
