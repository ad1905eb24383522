"""What passes between a strategy and its paper journal."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from truetune.core.arrays import Times
from truetune.core.clock import DAY, Window, format_time

if TYPE_CHECKING:
    import pandas as pd

_RECENT = 20_000  # periods that tell how the data is spaced
NOT_IN_TIME = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Recorded:
    """What a journal holds already, and what its run says of the pick."""

    start: int  # the account trades the periods from this time on
    seen: int  # the newest time in the data when it last recorded
    decisions: Mapping[str, Sequence[Mapping[str, Any]]]  # by instrument: `time` and the venue's columns
    # By instrument and time, the clock when a decision was recorded, unless it was late or overridden.
    clock: Mapping[tuple[str, int], int] = field(default_factory=dict)
    edge: float = 0.0  # of an average trade in the backtest, as a share of the account
    awaited: frozenset[str] = frozenset()  # instruments whose newest bar has not come

    def window(self, times: Times) -> Window:
        """The periods that the account trades, and the one that is still to come."""
        return Window(int(np.searchsorted(times, self.start)), len(times) + 1)

    def recorded_at(self, instruments: Iterable[str], times: Iterable[int]) -> Times:
        keys = zip(instruments, times, strict=True)
        return np.array([self.clock.get(key, NOT_IN_TIME) for key in keys], np.int64)


@dataclass(frozen=True)
class PaperFills:
    """What the paper account bought and sold.

    The table has `id` (of the decision, if one led to it), `instrument`, `contract_id`, `time`, `sign` (1 to buy),
    `price`, `quantity`, `fee` (for each unit of quantity, on the scale of `price`) and `pnl` (of the trade that it
    opens). Bets are in shares that pay 1, and on markets they have a `bin` and a `side`.
    """

    table: "pd.DataFrame"
    traded: float  # the value of them all
    quoted_in: Literal["money", "chance", "odds"] = "money"  # as the venue reports a price
    multiplier: float = 1.0


@dataclass(frozen=True)
class Paper:
    """A paper account, as far as the data goes.

    With `pinned`, the venue traded the recorded decisions as they stand, whatever it would decide now:
    `decisions` may then leave out past ones that are recorded, and `trades` is the whole account. Without it,
    the tables hold all there is for the instruments in them, and must agree with the journal.

    A decision may have two times at which it ends: `closes`, when its market does, and `fresh_until`, when its price
    is too old.

    `outcomes` gives the periods or events whose decisions were all recorded before their results, in the order
    decided: `name`, `time`, `gain`, `timing` (over the verdict's twin), `lead` (over a twin that knew only the past;
    NaN while open) and `at_risk` (the most that the lead could have lost; 0 if unknown), as shares of the account.
    """

    as_of: int  # the newest time in the data
    max_age: int  # how long after that the data is stale
    decisions: "pd.DataFrame"  # time, instrument, late (too old to act on), then what a broker needs
    trades: "pd.DataFrame"  # as in a Ledger, with no exit_time while open
    returns: "pd.DataFrame"  # period (a name that later data keeps), time, value, timing (less the twin's)
    capital: float
    compounding: bool
    pinned: bool
    outcomes: Callable[[], "pd.DataFrame"]
    fills: Callable[[], PaperFills]
    positions: "pd.DataFrame | None" = None  # what to hold now, where decisions alone do not say
    notes: tuple[str, ...] = ()
    objections: tuple[str, ...] = ()  # why it can never earn GO


def decision_ids(instruments: Iterable[str], times: Iterable[int]) -> list[str]:
    """Names that every later run gives the same decisions again."""
    counts: Counter[str] = Counter()
    ids = []
    for instrument, time in zip(instruments, times, strict=True):
        counts[key := f"{instrument}@{format_time(time)}"] += 1
        ids.append(f"{key}#{counts[key]}")
    return ids


def period_returns(
    times: Times, values: Any, names: Sequence[str] | None = None, twin: Any = 0.0
) -> "pd.DataFrame":
    import pandas as pd

    period = times.astype(str) if names is None else names
    return pd.DataFrame(
        {"period": period, "time": times, "value": values, "timing": np.subtract(values, twin)}
    )


def usual_age(times: Times) -> int:
    """When the next period is overdue: the wait that usually follows this time of the week, and two periods."""
    recent = times[-_RECENT:]
    waits = np.diff(recent) if len(recent) > 1 else np.array([DAY])
    alike = np.diff(recent)[(recent[:-1] - recent[-1]) % (7 * DAY) == 0]
    return int(np.quantile(alike if len(alike) > 3 else waits, 0.8) + 2 * np.median(waits))
