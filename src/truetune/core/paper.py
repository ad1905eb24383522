"""What passes between a strategy and its paper journal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from truetune.core.arrays import Times
from truetune.core.clock import DAY

if TYPE_CHECKING:
    import pandas as pd

_RECENT = 20_000  # periods that tell how the data is spaced


@dataclass(frozen=True)
class Recorded:
    """What a journal holds already."""

    start: int  # the account trades the periods from this time on
    seen: int  # the newest time in the data when it last recorded
    decisions: Mapping[str, Sequence[Mapping[str, Any]]]  # by instrument: `time` and the venue's columns


@dataclass(frozen=True)
class Paper:
    """A paper account, as far as the data goes.

    With `pinned`, the venue traded the recorded decisions as they stand, whatever it would decide now:
    `decisions` may then leave out past ones that are recorded, and `trades` is the whole account. Without it,
    the tables hold all there is for the instruments in them, and must agree with the journal.
    """

    as_of: int  # the newest time in the data
    max_age: int  # how long after that the data is stale
    decisions: "pd.DataFrame"  # time, instrument, late (too old to act on), then what a broker needs
    trades: "pd.DataFrame"  # as in a Ledger, with no exit_time while open
    returns: "pd.DataFrame"  # period (a name that later data keeps), time, value
    capital: float
    compounding: bool
    pinned: bool
    positions: "pd.DataFrame | None" = None  # what to hold now, where decisions alone do not say
    notes: tuple[str, ...] = ()


def period_returns(times: Times, values: Any, names: Sequence[str] | None = None) -> "pd.DataFrame":
    import pandas as pd

    period = times.astype(str) if names is None else names
    return pd.DataFrame({"period": period, "time": times, "value": values})


def usual_age(times: Times) -> int:
    """When the next period is overdue: the wait that usually follows this time of the week, and two periods."""
    recent = times[-_RECENT:]
    waits = np.diff(recent) if len(recent) > 1 else np.array([DAY])
    alike = np.diff(recent)[(recent[:-1] - recent[-1]) % (7 * DAY) == 0]
    return int(np.quantile(alike if len(alike) > 3 else waits, 0.8) + 2 * np.median(waits))
