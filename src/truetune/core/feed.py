"""New data for paper trading, which a venue holds to what the run was tuned on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from truetune.core.clock import format_time
from truetune.core.errors import InputError, some_of
from truetune.core.paper import Recorded
from truetune.core.protocols import Data, Pick
from truetune.core.strategy import Strategy

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Tuned:
    """What a run's record says of its data."""

    name: str  # the strategy's
    first: int
    last: int
    periods: int
    fingerprint: Mapping[str, str]
    beginnings: Mapping[str, int]  # as `Data.beginnings`; a record of format 1 has none

    def named_in_fingerprint(self, prefix: str) -> list[str]:
        return [part.removeprefix(prefix) for part in self.fingerprint if part.startswith(prefix)]

    def without_strays(self, data: Data) -> tuple[Data, set[str]]:
        strays = data.beginnings().keys() - self.beginnings.keys() if self.beginnings else set()
        return data.without(strays) if strays else data, strays

    def require_all_history(self, data: Data) -> None:
        if data.times[0] != self.first:
            raise InputError(
                f"the data starts at {format_time(data.times[0])}, and {self.name} was tuned on data from "
                f"{format_time(self.first)}. It learns from that history, on a schedule counted from there; "
                "give all of it"
            )


@dataclass(frozen=True)
class FeedRequest:
    source: Any
    tuned: Tuned
    curves: "pd.DataFrame"  # the run's `equity.csv`, with `time` in nanoseconds
    strategy: Strategy[Any, Any]
    pick: Pick
    recorded: Recorded
    facts: Mapping[str, Any]  # the journal's: `start`, `seen` and earlier feeds' `facts`. A new one has none
    replay: bool  # old data is wanted, so nothing is waited for
    options: Mapping[str, Any]  # those of the venue's `feed_options` that the user gave


@dataclass(frozen=True)
class Feed:
    """The data that may be traded."""

    data: Data
    strays: Collection[str] = ()  # what was left out, because it was not tuned
    remarks: Collection[str] = ()
    waiting: Collection[str] = ()  # why its newest decisions are out of date already
    awaited: frozenset[str] = frozenset()  # instruments whose newest period has not come
    start: int | None = None  # of the account, where that is later than was asked
    facts: Mapping[str, Any] = field(default_factory=dict)  # for the journal to keep, as JSON

    @property
    def notes(self) -> list[str]:
        left_out = [f"Not tuned, so not traded: {some_of(self.strays)}."] if self.strays else []
        return [*left_out, *self.remarks]
