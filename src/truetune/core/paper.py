"""What passes between a strategy and its paper journal."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from truetune.core.arrays import Floats, Times
from truetune.core.clock import DAY, Window, format_time
from truetune.core.ledger import Decisions, Ledger

if TYPE_CHECKING:
    import pandas as pd

_RECENT = 20_000  # periods that tell how the data is spaced
OUTCOME = ["name", "time", "gain", "timing", "lead", "at_risk"]  # the columns of `Paper.outcomes`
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
    opens), and a `multiplier` where that differs by row. Bets are in shares that pay 1, and on markets
    they have a `bin` and a `side`.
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
    fills: Callable[[], PaperFills] | None = None
    stakes_bound_loss: bool = False  # so `at_risk` is certain; otherwise the worst move so far counts too
    positions: "pd.DataFrame | None" = None  # what to hold now, where decisions alone do not say
    notes: tuple[str, ...] = ()
    objections: tuple[str, ...] = ()  # why it can never earn GO


def paper_of_ledger(times: Times, ledger: Ledger, last_exit: int, **own: Any) -> Paper:
    """The account that `ledger` gives on the data's `times`. Trades that end after `last_exit` are still open."""
    now, real = int(times[-1]), ledger.times <= times[-1]
    trades = ledger.trades[ledger.trades["entry_time"] <= np.datetime64(now, "ns")].copy()
    is_open = trades["exit_time"] > np.datetime64(last_exit, "ns")
    trades["exit_time"] = trades["exit_time"].mask(is_open)
    if "exit_reason" in trades:
        trades.loc[is_open, "exit_reason"] = "open"
    usual: dict[str, Any] = {
        "as_of": now,
        "max_age": usual_age(times),
        "trades": trades,
        "returns": period_returns(ledger.times[real], ledger.returns[real], twin=ledger.twin_returns[real]),
        "capital": float(ledger.equity[0]),
        "compounding": ledger.compounding,
        "notes": ledger.notes,
        "objections": tuple(ledger.objections.values()),
    }
    return Paper(**usual | own)


def paper_of_backtest(times: Times, ledger: Ledger, decisions: Decisions, recorded: Recorded) -> Paper:
    """For any venue. A period is an outcome if the last decisions before it were recorded before its time."""
    first = recorded.window(times).start
    table = decisions.between(times[max(first - 1, 0)], NOT_IN_TIME).frame().astype({"time": np.int64})

    def outcomes() -> "pd.DataFrame":
        clocks = table.assign(clock=recorded.recorded_at(table["instrument"], table["time"]))
        latest = clocks.groupby("time")["clock"].max()
        clock = np.append(NOT_IN_TIME, latest)[np.searchsorted(latest.index, ledger.times)]
        gain = ledger.returns - ledger.interest / np.maximum(ledger.capital, 1e-300)
        return period_outcomes(ledger, gain, ledger.lead, 0.0)[clock < ledger.times]

    # A backtest closes what is open when the data ends, so what ends then is booked a period later.
    last_exit = int(times[-1]) - 1
    decided = table.assign(late=table["time"] < times[-1])
    paper = paper_of_ledger(times, ledger, last_exit, decisions=decided, pinned=False, outcomes=outcomes)
    if first == len(times):  # the ledger is of a period before the account's first
        return replace(paper, trades=paper.trades[:0], returns=paper.returns[:0])
    if ledger.twin_returns.any():
        return replace(paper, objections=(*paper.objections, "This venue's twin is made with hindsight."))
    return paper


def period_outcomes(ledger: Ledger, gain: Floats, lead: Floats, at_risk: Floats | float) -> "pd.DataFrame":
    """As `Paper.outcomes`, for every period of the ledger."""
    import pandas as pd

    names = {"name": ledger.times.astype(str), "time": ledger.times}
    return pd.DataFrame(names | {"gain": gain, "timing": ledger.lead, "lead": lead, "at_risk": at_risk})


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
    timing = np.subtract(values, twin)
    return pd.DataFrame({"period": period, "time": times, "value": values, "timing": timing})


def usual_age(times: Times) -> int:
    """When the next period is overdue: the wait that usually follows this time of the week, and two periods."""
    recent = times[-_RECENT:]
    waits = np.diff(recent) if len(recent) > 1 else np.array([DAY])
    alike = np.diff(recent)[(recent[:-1] - recent[-1]) % (7 * DAY) == 0]
    return int(np.quantile(alike if len(alike) > 3 else waits, 0.8) + 2 * np.median(waits))
