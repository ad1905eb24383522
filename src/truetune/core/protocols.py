"""The four parts that a venue supplies: its data, signals, a simulator and a null model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from truetune.core.arrays import Ints, Times
from truetune.core.calling import explain
from truetune.core.clock import Window
from truetune.core.digest import hashed
from truetune.core.errors import NotSupported, some_of
from truetune.core.ledger import Decisions, Ledger, Ledgers
from truetune.core.paper import Paper, Recorded, paper_of_backtest
from truetune.core.report_items import PriceLine, ReportItem
from truetune.core.space import Params, Space

if TYPE_CHECKING:
    import pandas as pd

    from truetune.core.strategy import Strategy

# The parameter sets that are traded together: one winner, or the members of a blend.
Pick = Sequence[Params]


class Data(ABC):
    """A venue's history on one rising axis of periods. It is never changed in place, and it pickles."""

    times: Times
    periods_per_year: float
    instruments: tuple[str, ...]
    notes: tuple[str, ...] = ()  # what the user should know about how the data was read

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

    def landmarks(self) -> Ints:
        """Numbers that any other reading or part of the same history shares, and no other history does.

        The research history knows data by them. By default they are made from the instruments' names.
        """
        return hashed(name.upper() for name in self.instruments)

    def faint_marks(self) -> Ints:
        """Numbers that other histories share now and then. They tell a part of this one when most are shared."""
        return hashed(())

    def beginnings(self) -> dict[str, int]:
        """What a run that is tuned on this data may trade later, with when each first appears. Empty allows all."""
        return dict.fromkeys(self.instruments, int(self.times[0]))

    def without(self, strays: Collection[str]) -> Self:
        """The data less some of its `beginnings`."""
        raise NotSupported(f"leaving out what was not tuned ({some_of(strays)})", "this venue", "remove it")

    def prices(self, instruments: Collection[str]) -> list[PriceLine]:
        """For the report's chart of entries and exits. `instruments` are named as in a ledger's trades."""
        return []

    def free_memory(self) -> None:
        """Drop what is cached only to make later trials quicker."""
        return

    def holdout_start(self, share: float) -> int:
        """The first period of a hold-out that takes this share of the data."""
        return len(self.times) - round(len(self.times) * share)

    def up_to(self, period: int) -> Self:
        """The first `period` periods."""
        return self if period >= len(self.times) else self.before(int(self.times[period]))


D = TypeVar("D", bound=Data)
O = TypeVar("O")  # noqa: E741 (a venue's orders: whatever its signals hand to its simulator)


@dataclass(frozen=True)
class LeakyFeature:
    """An input that tells what happens later."""

    column: str | None  # None where it does not come through the data at all
    evidence: str
    used: bool  # the pick's decisions depend on it


class Signal(ABC, Generic[D, O]):
    """Turns data and parameters into orders. It pickles, and threads may call it together."""

    space: Space
    usual_trials: int | None = None  # where a study names none, if the search's own default would be too slow

    @abstractmethod
    def orders(self, data: D, params: Params, window: Window | None) -> O:
        """What to trade over `window`; with None, all that it would have decided as the data came in."""

    def orders_of_each(
        self, data: D, batch: Sequence[Params], window: Window | None
    ) -> tuple[dict[int, O], dict[int, str]]:
        """By row, the orders of the parameter sets that run, and the errors of those that fail."""
        orders, errors = {}, {}
        with self.guard():
            for row, params in enumerate(batch):
                try:
                    orders[row] = self.orders(data, params, window)
                except (Exception, SystemExit) as error:
                    errors[row] = explain(error)
        return orders, errors

    def first_period(self, data: D) -> int:
        """Where scoring starts, for all trials alike: after the longest warm-up in the space."""
        return 0

    def guard(self) -> AbstractContextManager[object]:
        """Held around a run of calls of `orders`, where that is too quick to take a lock itself."""
        return nullcontext()

    def review(
        self, strategy: "Strategy[D, O]", data: D, pick: Pick, window: Window, ledger: Ledger
    ) -> Ledger:
        """A full backtest's ledger, with any notes and objections that only the signal can know."""
        return ledger

    def leaky_features(self, strategy: "Strategy[D, O]", data: D, pick: Pick) -> list[LeakyFeature]:
        """Inputs that know the future, which no cut of the data can show."""
        return []

    def to_cut(self, data: D, pick: Pick) -> D:
        """What the leak check cuts: all the data, unless a part of it is sure to show the same leaks."""
        return data

    def look_ahead(self, strategy: "Strategy[D, O]", data: D, pick: Pick) -> list[str]:
        """A sentence for each further leak that no cut can show, where the user's code does its own fills."""
        return []

    def supplied_columns(self, strategy: "Strategy[D, O]", data: D, pick: Pick) -> list[str]:
        """The user's own columns that the pick reads. Nothing can show when their values were known."""
        return []

    def report_items(
        self, strategy: "Strategy[D, O]", data: D, pick: Pick, windows: Mapping[str, Window]
    ) -> list[ReportItem]:
        """Its own tables and charts for the report. `windows` are those that may be shown."""
        return []

    def compared(
        self, strategy: "Strategy[D, O]", data: D, window: Window, ranked: Iterable[Params]
    ) -> list[ReportItem]:
        """Tables that set a search's trials side by side. `ranked` are those that count, the best first."""
        return []


class ModelSignal(Signal[D, O]):
    """A signal that is fitted to the data, so that new data costs new fits."""

    costly_trials: bool = True  # False where trials share a few fits, and so need neither TPE nor pruning
    rivals: str | None = None  # a parameter whose choices are models in a race, to be compared in a table

    def preview(self, window: Window, share: float) -> tuple[Self, Window]:
        """What to backtest for a hint of a trial's score, to prune by, at about this share of the work."""
        return self, window.first_part(share)

    def feature_names(self, data: D, params: Params) -> Sequence[str]:
        return ()

    def fitted_state(self, data: D, params: Params) -> Any:
        """The model fitted on all of `data`, as `learn.storing` can keep it; None if it keeps none."""
        return None

    def forecasts(self, data: D, params: Params, state: Any) -> "pd.DataFrame":
        """What a `fitted_state` says for each row of `data`: time, instrument, then the venue's columns."""
        raise NotSupported("forecasting from a stored model", "this kind of strategy")

    def out_of_sample(self, data: D, params: Params, window: Window) -> "pd.DataFrame | None":
        """What the backtest over `window` traded on, in the columns of `forecasts`, beside the outcomes."""
        return None

    def winner_figures(self, data: D, params: Params, window: Window) -> Mapping[str, float]:
        """More metrics for a pick, which cost too much to give for every trial."""
        return {}

    def exports(self, data: D, params: Params, window: Window) -> Mapping[str, Any]:
        """Fitted models that are plain numbers, for `models.json`. `data` ends with the search's `window`."""
        return {}


class Simulator(ABC, Generic[D, O]):
    """Turns orders into ledgers, under a venue's costs and account. Orders that cannot run raise StrategyError."""

    lower_is_better: ClassVar[frozenset[str]] = frozenset()  # among the venue's own figures
    least_batch: ClassVar[int] = 1  # so many trials share most of their work, and are not split among workers

    @abstractmethod
    def ledger(self, data: D, orders: O, window: Window) -> Ledger:
        """One backtest over `window`, starting flat, with its trades."""

    @abstractmethod
    def decisions(self, data: D, orders: O) -> Decisions:
        """The orders by time and instrument. Cutting the data must not change the earlier ones."""

    def run(self, data: D, batch: Sequence[O], window: Window) -> Ledgers:
        """The same backtests with only what scoring needs. The equity may live in memory that is reused."""
        return Ledgers.joined(
            {row: self.ledger(data, each, window).as_batch() for row, each in enumerate(batch)}
        )

    def batch_size(self, data: D) -> int:
        """How many trials `run` takes at once."""
        return 1

    def blend(self, members: Iterable[O]) -> O:
        """The orders that trade the average of several."""
        raise NotSupported("a blend", "this venue", "give one parameter set")

    def misjudged(self, data: D, seed: int) -> D | None:
        """Where orders fill at a price that the signal has seen: the data with that price shown slightly wrong."""
        return None

    def twins(self, data: D, orders: O, window: Window) -> Mapping[str, Ledger]:
        """Backtests that use no skill, by name, to set beside that of `orders`."""
        return {}

    def report_items(
        self, data: D, orders_for: Callable[[Window], O], windows: Mapping[str, Window]
    ) -> list[ReportItem]:
        """Its own tables and charts for the report. `windows` are those that may be shown."""
        return []

    def paper(self, data: D, orders_for: Callable[[Window | None], O], recorded: Recorded) -> Paper:
        """The account from `recorded.start` on, with nothing closed at the end.

        By default it is the backtest of those periods, whose decisions must agree with the recorded ones.
        """
        end = len(data.times)
        window = Window(min(recorded.window(data.times).start, end - 1), end)
        ledger = self.ledger(data, orders_for(window), window)
        return paper_of_backtest(data.times, ledger, self.decisions(data, orders_for(None)), recorded)


class NullModel(Generic[D, O]):
    """The world with no edge. Give `copy`, `outcomes` or both; with neither, signs of the lead are flipped."""

    def copy(self, data: D, seed: int, start: int, fixed_decisions: bool) -> D:
        """Data in which nothing from period `start` on can be predicted.

        With `fixed_decisions`, signals are shown the real data, and only what orders meet is changed.
        """
        raise NotSupported("an edge-free copy", "this venue", "remove audit.repeats")

    @property
    def has_copies(self) -> bool:
        return type(self).copy is not NullModel.copy

    def outcomes(self, data: D, orders: Callable[[], O], window: Window, seed: int) -> Iterator[float] | None:
        """Endless draws of the orders' `timing` with their outcomes redrawn, where that is sharper than copies."""
        return None
