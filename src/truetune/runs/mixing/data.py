"""The members' data, side by side on one axis."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import DAY, Window
from truetune.core.errors import NotSupported
from truetune.core.ledger import Ledger
from truetune.core.protocols import Data
from truetune.venues.bars.resampling import period_starts

_FEWEST_DAYS = 40


def shared_period(members: Collection[Data]) -> str | None:
    """The calendar period that the members are compared by. None where they share their own."""
    first, last = max(each.times[0] for each in members), min(each.times[-1] for each in members)
    own = [each.times[(first <= each.times) & (each.times <= last)] for each in members]
    counts = [len(times) for times in own]
    if max(counts) >= 0.95 * len(np.unique(np.concatenate(own))) and max(counts) < 2 * min(counts):
        return None
    step = max(np.median(np.diff(each.times)) for each in members)
    if step > 4 * DAY:
        return "M" if step > 20 * DAY else "W"
    return "D" if last - first >= _FEWEST_DAYS * DAY else "1h"


def stamps_of(times: Times, period: str | None) -> Times:
    return times if period is None else period_starts(times, period, week_starts_on_sunday=False)


@dataclass(frozen=True, eq=False)
class MixData(Data):
    members: Mapping[str, Data]
    period: str | None
    periods_per_year: float
    backtests: dict[tuple[str, Window], Ledger] = field(default_factory=dict, init=False)  # made so far

    def stamps(self, times: Times) -> Times:
        """The time of the mix's period that each of a member's times lies in."""
        return stamps_of(times, self.period)

    @cached_property
    def times(self) -> Times:  # type: ignore[override]
        return np.unique(np.concatenate([self.stamps(each.times) for each in self.members.values()]))

    @cached_property
    def instruments(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(sorted({name for each in self.members.values() for name in each.instruments}))

    def window_of(self, member: str, window: Window) -> Window:
        """A member's own periods within some of the mix's."""
        places = np.searchsorted(self.times, self.stamps(self.members[member].times))
        return Window(*np.searchsorted(places, (window.start, window.stop)).tolist())

    def summed(self, axis: Times, times: Times, values: Floats) -> Floats:
        """A member's values, summed by the mix's periods on `axis`."""
        return np.bincount(np.searchsorted(axis, self.stamps(times)), values, len(axis)).astype(np.float64)

    def before(self, time: int) -> Self:
        cut = {
            name: each.before(time) if each.times[-1] >= time else each for name, each in self.members.items()
        }
        return replace(self, members=cut)

    def fingerprint(self) -> dict[str, str]:
        return {
            f"{part}, in {name}": own
            for name, each in self.members.items()
            for part, own in each.fingerprint().items()
        }

    def shaken(self, level: float, seed: int) -> Self:
        raise NotSupported("the noise test", "a mix", "each member's own report has it")

    def landmarks(self) -> Ints:
        return np.concatenate([each.landmarks() for each in self.members.values()])

    def faint_marks(self) -> Ints:
        return np.concatenate([each.faint_marks() for each in self.members.values()])

    def beginnings(self) -> dict[str, int]:
        return {}  # each member holds later data to its own
