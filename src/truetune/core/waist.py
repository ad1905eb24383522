"""All that the search, the audit and the record know of a venue: its data and its strategies."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from truetune.core.arrays import Ints, Times
from truetune.core.clock import Window
from truetune.core.digest import hashed
from truetune.core.errors import InputError, StrategyError
from truetune.core.exhibits import Exhibit
from truetune.core.ledger import Decisions, Ledger, Ledgers
from truetune.core.paper import Paper, Recorded
from truetune.core.space import Params, Space

if TYPE_CHECKING:
    import pandas as pd

# The parameter sets that are traded together: one winner, or the members of a blend.
Pick = Sequence[Params]


class Data(ABC):
    """A venue's history on one rising axis of periods. It is never changed in place, and it pickles."""

    times: Times
    periods_per_year: float
    instruments: tuple[str, ...]
    notes: tuple[str, ...] = ()  # what the user should know about how the data was read
    has_edge_free_copy: ClassVar[bool] = False

    @abstractmethod
    def before(self, time: int) -> Self:
        """Only what was known before `time`, which also hides later settlements."""

    def since(self, time: int) -> Self | None:
        """The data as if recording had begun at `time`; None where that tells nothing."""
        return None

    @abstractmethod
    def fingerprint(self) -> dict[str, str]:
        """A digest of each part, under a name that tells the user what changed."""

    @abstractmethod
    def shaken(self, level: float, seed: int) -> Self:
        """A copy that shows strategies noise of `level` times a usual move, but fills at the true prices."""

    def edge_free(self, seed: int, start: int = 0) -> Self:
        """A copy in which nothing from period `start` on can be predicted. Set `has_edge_free_copy`."""
        raise NotImplementedError

    def showing(self, real: Self) -> Self:
        """This edge-free copy, but with strategies shown the `real` data. Only the outcomes then differ."""
        return self

    def landmarks(self) -> Ints:
        """Numbers that any other reading or part of the same history shares, and no other history does.

        The research history knows data by them. By default they are made from the instruments' names.
        """
        return hashed(name.upper() for name in self.instruments)

    def holdout_start(self, share: float) -> int:
        """The first period of a hold-out that takes this share of the data."""
        return len(self.times) - round(len(self.times) * share)

    def up_to(self, period: int) -> Self:
        """The first `period` periods."""
        return self if period >= len(self.times) else self.before(int(self.times[period]))


D = TypeVar("D", bound=Data)


@dataclass(frozen=True)
class Giveaway:
    """A supplied column that tells what happens later."""

    column: str
    evidence: str
    used: bool  # the pick's decisions depend on it


class Strategy(ABC, Generic[D]):
    """A rule with its venue's policy and costs. It pickles, and threads may call it together."""

    space: Space
    fits_models: bool = False  # new data costs new fits, so by default the search is not repeated
    can_blend: bool = False  # a pick may hold more than one parameter set
    lower_is_better: ClassVar[frozenset[str]] = frozenset()  # among the venue's own figures
    rivals: str | None = None  # a parameter whose choices are models in a race, to be compared in a table

    @property
    def costly_trials(self) -> bool:
        """Whether trials get TPE and pruning. They need not where all of them share the same fits."""
        return self.fits_models

    def first_period(self, data: D) -> int:
        """Where scoring starts, for all trials alike: after the longest warm-up in the space."""
        return 0

    def batch_size(self, data: D) -> int:
        """How many trials `run` takes at once."""
        return 1

    def preview(self, window: Window, share: float) -> "tuple[Strategy[D], Window]":
        """What to backtest for a hint of a trial's score, to prune by, at about this share of the work."""
        return self, Window(window.start, window.start + max(round(len(window) * share), 1))

    @abstractmethod
    def run(self, data: D, batch: Sequence[Params], window: Window) -> Ledgers:
        """Backtest each parameter set over `window`, starting flat. A failure goes in `errors`.

        The equity may live in memory that this thread's next call reuses.
        """

    @abstractmethod
    def backtest(self, data: D, pick: Pick, window: Window) -> Ledger:
        """The same backtest as `run`, with its trades. A failure raises StrategyError."""

    def run_pick(self, data: D, pick: Pick, window: Window) -> Ledgers:
        """The pick as a batch of one. Only a blend pays for a trade list."""
        if len(pick) > 1:
            return self.backtest(data, pick, window).as_batch()
        batch = self.run(data, pick, window)
        if batch.errors:
            raise StrategyError(batch.errors[0])
        return batch

    @abstractmethod
    def decisions(self, data: D, pick: Pick) -> Decisions:
        """What the pick decides at each time. Cutting the data must not change the earlier ones."""

    def twins(self, data: D, pick: Pick, window: Window) -> Mapping[str, Ledger]:
        """Backtests that use no skill, by name, to set beside the pick's."""
        return {}

    def exhibits(self, data: D, pick: Pick, windows: Mapping[str, Window]) -> list[Exhibit]:
        """The venue's own tables and charts for the report. `windows` are those that may be shown."""
        return []

    def exports(self, data: D, pick: Pick, window: Window) -> Mapping[str, Any]:
        """Fitted models that are plain numbers, for `models.json`. `data` ends with the search's `window`."""
        return {}

    def giveaways(self, data: D, pick: Pick) -> list[Giveaway]:
        return []

    def supplied_columns(self, data: D, pick: Pick) -> list[str]:
        """The user's own columns that the pick reads. Nothing can show when their values were known."""
        return []

    def foresight(self, data: D, pick: Pick) -> str | None:
        """Evidence that the pick knows the real outcomes even when it is handed other data."""
        return None

    def chance_timing(self, data: D, pick: Pick, window: Window, seed: int) -> Iterator[float] | None:
        """Endless draws of the pick's `timing` over `window` in a world with no edge.

        For venues with a cheaper or sharper way than backtesting the pick on edge-free copies.
        """
        return None

    def paper(self, data: D, pick: Pick, recorded: Recorded) -> Paper:
        """The pick's account from `recorded.start` on, by the backtest's own code, with nothing closed at the end."""
        raise InputError("this kind of strategy cannot be paper traded")

    def feature_names(self, data: D, pick: Pick) -> Sequence[str]:
        return ()

    def fitted_state(self, data: D, pick: Pick) -> Any:
        """The pick's model fitted on all of `data`, as `learn.storing` can keep it; None for a rule."""
        return None

    def forecasts(self, data: D, pick: Pick, state: Any) -> "pd.DataFrame":
        """What a `fitted_state` says for each row of `data`: time, instrument, then the venue's columns."""
        raise NotImplementedError


class Venue(ABC):
    """How a study's settings become data and a strategy. Each kind of market has one."""

    builtins: ClassVar[Mapping[str, Any]]
    keys: ClassVar[tuple[str, ...]]  # the study's top-level keys and tables that belong to the venue
    default_objective: ClassVar[str] = "sharpe"
    holdout: tuple[str, str] | None = None  # a date that one of its own keys sets, and that key

    @abstractmethod
    def __init__(self, tables: Mapping[str, Any], resolve: "Resolver") -> None:
        """Take the study's keys that are the venue's own, `costs` among them, and refuse unknown ones."""

    @classmethod
    def recognises(cls, source: Any) -> bool:
        """Whether a path or table is plainly this venue's. What no venue claims is read as bars."""
        return False

    def pay_on_cash(self, risk_free: float) -> None:  # noqa: B027
        """Take the study's risk-free rate as what idle cash earns, unless the venue's own keys say otherwise."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Those keys again, with every default spelled out."""

    @abstractmethod
    def load(self, source: Any, until: int | None = None) -> Data:
        """Read a path or a table; with `until`, as it was when that was its last period."""

    def follow(self, source: Any) -> Iterator[Data | None] | None:
        """Where files can be read as they grow: endlessly, what has changed or is unsettled, or else None."""
        return None

    @abstractmethod
    def check(self, source: Any) -> dict[str, Any]:
        """What `truetune data check` prints."""

    @abstractmethod
    def strategy(
        self, definition: Any, space: Mapping[str, Any], constraints: Sequence[str]
    ) -> Strategy[Any]:
        """Make a built-in or a user's definition ready to run, with the study's changes to its space."""


class Resolver(ABC):
    """Finds the files and the code that a study names."""

    @abstractmethod
    def path(self, name: str) -> str:
        """The full path of a file named relative to the study."""

    @abstractmethod
    def code(self, reference: Any) -> Any:
        """The object behind "file.py:name", or `reference` itself. It joins the code fingerprint."""

    def reference(self, code: Any) -> str:
        """How a record names `code`, so that `code` can find it again."""
        return repr(code)

    def named(self, value: Any) -> Any:
        """`value` with the code in it replaced by its name."""
        if isinstance(value, Mapping):
            return {key: self.named(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.named(item) for item in value]
        return value if value is None or isinstance(value, str | int | float) else self.reference(value)
