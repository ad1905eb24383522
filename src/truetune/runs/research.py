"""Entering a study in the user's research history, and finding what it owes to earlier work."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from truetune.audit.case import HOLDOUT, SEARCH
from truetune.audit.charges import Charge, charge
from truetune.audit.effective import Worth
from truetune.audit.history import DataSet, Entry, HistoryFile, Lead
from truetune.audit.verdict import Verdict
from truetune.core.clock import parse_time
from truetune.core.digest import digest
from truetune.core.errors import RunError
from truetune.core.folders import user_home
from truetune.core.ledger import Ledger
from truetune.core.protocols import Data, Pick
from truetune.io.documents import plain_data, read_json, utc_now
from truetune.report.contents import Graded, Spent
from truetune.runs.setup import MarketSetup

_FILE = "history.sqlite"
_UNRECORDED_TRIALS = 30  # independent ones, taken to lie behind a look that the first release counted


def open_history(study_folder: Path) -> HistoryFile:
    return HistoryFile(user_home(otherwise=study_folder / ".truetune") / _FILE)


def data_set(data: Data, fingerprint: Mapping[str, str]) -> DataSet:
    name = ", ".join(data.instruments[:3]) + (", ..." if len(data.instruments) > 3 else "")
    times = int(data.times[0]), int(data.times[-1])
    marks = np.unique(data.landmarks()), np.unique(data.faint_marks())
    return DataSet(digest(sorted(fingerprint.values())), name, *times, *marks)


@dataclass(frozen=True)
class Research:
    """One strategy on one data set. `code` and `policy` tell it from other strategies."""

    name: str
    data: Data
    fingerprint: Mapping[str, str]
    code: Sequence[str]
    policy: Mapping[str, Any]
    folder: Path

    @classmethod
    def of(cls, setup: MarketSetup) -> "Research":
        """The same pick under other costs is the same look."""
        keys = setup.venue.describe(setup.data)
        policy = {key: value for key, value in keys.items() if key not in ("costs", "read", "warmup")}
        code = [*setup.code.values()]
        return cls(setup.name, setup.data, setup.data_fingerprint, code, policy, setup.study.folder)

    @property
    def idea(self) -> str:
        return digest(sorted(self.code), self.name, self.policy)

    @cached_property
    def _data_set(self) -> DataSet:
        return data_set(self.data, self.fingerprint)

    def enter(
        self,
        pick: Pick,
        ledgers: Mapping[str, Ledger],
        dates: Mapping[str, tuple[int, int]],
        sealed: bool = False,
        search: object = None,
        worth: Worth | None = None,
    ) -> "Entered":
        """`dates` are the first and last time of each window that was seen. `search` is what decided the trials."""
        idea, worth = self.idea, worth or Worth(1, 1.0, 1.0)
        members = [
            sorted(
                (key, float(own) if isinstance(own, int) else own) for key, own in plain_data(params).items()
            )
            for params in pick
        ]
        first, last = min(each[0] for each in dates.values()), max(each[1] for each in dates.values())
        searched_until = dates[SEARCH][1] if SEARCH in dates else first
        times = [ledger.times for ledger in ledgers.values()]
        leads = [ledger.lead for ledger in ledgers.values()]
        entry = Entry(
            data=self._data_set.id,
            created=utc_now(),
            strategy=self.name,
            params=json.dumps(plain_data(pick)),
            idea=idea,
            search=digest(idea, plain_data(search)),
            pick=digest(sorted(self.code), members, self.policy),
            first=first,
            searched_until=searched_until,
            last=last,
            sealed=sealed,
            instruments=len(self.data.instruments),
            trials=worth.trials,
            effective=worth.effective,
            reach=worth.reach,
            lead=Lead.of(np.concatenate(times), np.concatenate(leads)) if ledgers else None,
        )
        history = open_history(self.folder)
        number = history.add(self._data_set, [*self._released_looks(entry), entry])
        return Entered(history, self._data_set, replace(entry, number=number), dates)

    def _released_looks(self, new: Entry) -> Iterator[Entry]:
        """The first release counted looks beside the study, by name. Here they are tied to the data's content."""
        names = {name.upper() for name in self.data.instruments}
        for path in sorted((self.folder / ".truetune" / "looks").glob("*.json")):
            look = read_json(path, "a look")
            if look.get("format_version") != 1 or not {"pick", "first", "last", "instruments"} <= look.keys():
                raise RunError(f"{path} is damaged, or was written by a newer truetune")
            first, last = parse_time(look["first"]), parse_time(look["last"])
            is_apart = first > self._data_set.last or last < self._data_set.first
            if is_apart or names.isdisjoint(look["instruments"]):
                continue
            # It did not say what was searched. A look that starts late is at a hold-out, after some search.
            at_a_holdout = first - self._data_set.first > (last - self._data_set.first) / 3
            yield Entry(
                data=new.data,
                created="",
                strategy="(counted by release 0.1.0)",
                params="",
                idea="",
                search=path.stem,
                pick=look["pick"],
                first=self._data_set.first if at_a_holdout else first,
                searched_until=first - 1 if at_a_holdout else last,
                last=last,
                reach=_UNRECORDED_TRIALS if at_a_holdout else 1,
            )


@dataclass(frozen=True)
class Entered:
    """A study's place in the history. A repeat has its first place, and so is charged as it was then."""

    history: HistoryFile
    data: DataSet
    entry: Entry
    dates: Mapping[str, tuple[int, int]]

    @cached_property
    def _same_data(self) -> list[str]:
        return self.history.overlapping(self.data)

    @cached_property
    def _on_this_data(self) -> list[Entry]:
        return self.history.on(self._same_data, with_leads=False)

    def _elsewhere(self, idea: str) -> list[Entry]:
        """Earlier work with this code, on the same dates of other data."""
        here, entry = {each.data for each in self._on_this_data}, self.entry
        return [
            each
            for each in self._before(self.history.of_idea(idea))
            if each.data not in here and each.saw_any_of(entry.first, entry.last)
        ]

    def other_data_sets(self, idea: str) -> int:
        return len({each.data for each in self._elsewhere(idea)})

    @cached_property
    def earlier(self) -> list[Entry]:
        """The work that came before it on the same data, without its leads."""
        return self._before(self._on_this_data)

    def _before(self, entries: list[Entry]) -> list[Entry]:
        return [each for each in entries if (each.number or 0) < (self.entry.number or 0)]

    @cached_property
    def spent(self) -> Spent:
        first, last = [*self.dates.values()][-1]
        picks = {each.pick for each in self._on_this_data if each.saw_any_of(first, last)}
        return Spent(
            trials=self.entry.trials,
            effective_trials=self.entry.effective,
            opened_holdout=HOLDOUT in self.dates,
            looks=len(picks),
            earlier_runs=len(self.earlier),
            other_data_sets=self.other_data_sets(self.entry.idea),
        )

    def charges(self) -> dict[str, Charge]:
        earlier = self._before(self.history.on(self._same_data))
        # To come back to one of several data sets that were explored is to choose among them.
        came_back = any(each.idea == self.entry.idea for each in earlier)
        explored = [each for each in self._elsewhere(self.entry.idea) if each.sealed and came_back]
        own = {SEARCH: sorted([*earlier, *explored], key=lambda each: each.number or 0), HOLDOUT: earlier}
        return {name: charge(self.entry, own[name], *dates) for name, dates in self.dates.items()}

    def judge(self, verdict: Verdict) -> None:
        word = "" if self.entry.sealed else verdict.word
        self.history.judge(self.entry.number or 0, word, verdict.luck.p_value if verdict.luck else None)


def enter(
    setup: MarketSetup,
    pick: Pick,
    grades: Mapping[str, Graded],
    search: object = None,
    worth: Worth | None = None,
) -> Entered:
    """Put what was seen into the research history."""
    times = setup.data.times
    seen = {name: setup.windows[name] for name in grades or [SEARCH]}
    dates = {name: (int(times[each.start]), int(times[each.stop - 1])) for name, each in seen.items()}
    ledgers = {name: graded.ledger for name, graded in grades.items()}
    return Research.of(setup).enter(pick, ledgers, dates, [*setup.windows][-1] not in seen, search, worth)
