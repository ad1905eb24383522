"""Price bars for one or many symbols on one time axis."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from truetune.core.arrays import Ints, Times
from truetune.core.cache import DEFAULT_BYTES, StageCache
from truetune.core.digest import digest, hashed
from truetune.core.errors import DataError
from truetune.core.protocols import Data
from truetune.core.report_items import PriceLine
from truetune.core.seeds import stream
from truetune.venues.bars.history import History, bar_returns, usual_moves
from truetune.venues.bars.landmarks import landmarks
from truetune.venues.bars.rates import DatedRates
from truetune.venues.bars.stacked_bars import StackedBars
from truetune.venues.bars.views import Bars, Universe

BARS_OF = "the bars of "  # how a fingerprint names a symbol
_CACHED_PER_ROW = 500  # bytes


@dataclass(frozen=True, eq=False)
class BarData(Data):
    """`histories` are what orders fill against. Strategies see the same, unless noise has been added.

    Rows are numbered through all the symbols end to end, in alphabetical order.
    """

    histories: tuple[History, ...]
    bar_length: int
    periods_per_year: float
    notes: tuple[str, ...] = ()
    noisy: tuple[History, ...] | None = None
    question: str | None = None  # about the jumps in `History.suspect`
    funding: str | None = None  # the column or file that its payments came from
    cash_rates: DatedRates | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, each.name) for each in fields(self))

    @cached_property
    def cache(self) -> StageCache:
        """It grows with the data, or one trial on a large universe would push out its own indicators."""
        return StageCache(int(np.clip(_CACHED_PER_ROW * self.offsets[-1], DEFAULT_BYTES, 8 * DEFAULT_BYTES)))

    @cached_property
    def times(self) -> Times:  # type: ignore[override]
        if len(self.histories) == 1:
            return self.histories[0].time
        # Most symbols have every bar of the longest, and add no time of their own.
        longest = max((history.time for history in self.histories), key=len)
        others = (each.time for each in self.histories if _run_within(longest, each.time) is None)
        return np.unique(np.concatenate([longest, *others]))

    @cached_property
    def instruments(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(history.symbol for history in self.histories)

    @cached_property
    def offsets(self) -> Ints:
        """The first row of each symbol, and then the number of rows."""
        return np.cumsum([0, *(len(history.time) for history in self.histories)])

    @cached_property
    def periods(self) -> tuple[Ints, ...]:
        """For each symbol, where its bars stand on the shared axis."""
        every = np.arange(len(self.times))
        return tuple(
            every[run]
            if (run := _run_within(self.times, each.time))
            else np.searchsorted(self.times, each.time)
            for each in self.histories
        )

    @cached_property
    def views(self) -> tuple[Bars, ...]:
        return tuple(Bars(history, self.bar_length, self.cache) for history in self.noisy or self.histories)

    @cached_property
    def listed(self) -> tuple[tuple[Bars, slice], ...]:
        """The symbols that have bars by now, each with its rows."""
        edges = self.offsets.tolist()
        return tuple((view, slice(*edges[at : at + 2])) for at, view in enumerate(self.views) if len(view))

    @cached_property
    def stacked(self) -> StackedBars:
        return StackedBars([view for view, _ in self.listed], self.offsets, self.cache)

    @cached_property
    def universe(self) -> Universe:
        return Universe(self.views, self.periods, self.times, self.cache)

    def _rows(self, choose: Callable[[Times], slice]) -> Self:
        def cut(histories: tuple[History, ...]) -> tuple[History, ...]:
            return tuple(history.rows(choose(history.time)) for history in histories)

        return replace(self, histories=cut(self.histories), noisy=self.noisy and cut(self.noisy))

    def with_prices(self, histories: tuple[History, ...], noisy: tuple[History, ...] | None = None) -> Self:
        """The same bars with other values, so that the calendar need not be worked out again."""
        other = replace(self, histories=histories, noisy=noisy)
        vars(other).update(
            {name: getattr(self, name) for name in ("times", "instruments", "offsets", "periods")}
        )
        return other

    def before(self, time: int) -> Self:
        early = self._rows(lambda times: slice(times.searchsorted(time)))
        periods = tuple(
            own[: len(each.time)] for own, each in zip(self.periods, early.histories, strict=True)
        )
        vars(early).update(times=self.times[: self.times.searchsorted(time)], periods=periods)
        return early

    def since(self, time: int) -> Self:
        return self._rows(lambda times: slice(np.searchsorted(times, time), None))

    def fingerprint(self) -> dict[str, str]:
        prints = {"periods a year": digest(self.periods_per_year)}
        if self.cash_rates:
            prints["the rates on cash"] = digest(self.cash_rates.at(self.times))
        for history in self.histories:
            columns = [getattr(history, name) for name in History.COLUMNS]
            extras = [part for name in sorted(history.extras) for part in (name, history.extras[name])]
            prints[BARS_OF + history.symbol] = digest(*columns, *extras)
        return prints

    def free_memory(self) -> None:
        self.cache.clear()

    def beginnings(self) -> dict[str, int]:
        return {each.symbol: int(each.time[0]) for each in self.histories if len(each.time)}

    def prices(self, instruments: Collection[str]) -> list[PriceLine]:
        return [
            PriceLine(each.symbol, each.time, each.close)
            for each in self.histories
            if each.symbol in instruments
        ]

    def require_settled(self) -> None:
        if self.question:
            raise DataError(self.question)

    def with_suspects_as_splits(self) -> Self:
        """The other reading of the jumps that are unsettled."""
        return replace(self, histories=tuple(map(_rescaled, self.histories)), question=None)

    def with_made_up_volumes(self) -> Self:
        """For the symbols that have none, to see whether a strategy relies on them."""
        random = np.random.default_rng(0)
        histories = [
            replace(each, volume=10 ** random.uniform(0, 12, len(each.time))) if each.lacks_volume else each
            for each in self.histories
        ]
        return replace(self, histories=tuple(histories))

    def shaken(self, level: float, seed: int) -> Self:
        return self.with_prices(self.histories, tuple(_shaken(each, level, seed) for each in self.histories))

    def with_misjudged_closes(self, level: float, seed: int) -> Self:
        """Strategies are shown each close off by a normal draw of `level` times the recent moves."""
        return self.with_prices(
            self.histories, tuple(_misjudged(each, level, seed) for each in self.histories)
        )

    def landmarks(self) -> Ints:
        whole = hashed(history.close for history in self.histories)  # for data too short or too even to mark
        return np.concatenate(
            [whole, *(marks for each in self.histories for marks in landmarks(each, self.bar_length))]
        )


def _rescaled(history: History) -> History:
    steps = np.where(history.suspect, history.open / np.roll(history.close, 1), 1.0)
    factor = np.append(np.cumprod(steps[:0:-1])[::-1], 1.0)[: len(steps)]
    prices = {name: getattr(history, name) * factor for name in ("open", "high", "low", "close")}
    return replace(history, volume=history.volume / factor, **prices)


def _run_within(axis: Times, times: Times) -> slice | None:
    """Where `times` lie on the axis, if they are one unbroken run of it."""
    first = int(np.searchsorted(axis, times[0])) if len(times) else 0
    run = slice(first, first + len(times))
    return run if np.array_equal(axis[run], times) else None


def _shaken(history: History, level: float, seed: int) -> History:
    """Each bar moved up or down by a normal draw of `level` times the symbol's usual return."""
    positive = history.close[history.close > 0]
    if len(positive if history.points is None else history.close) < 3:
        return history
    draws = level * stream(seed, "noise", history.symbol).standard_normal(len(history.close))
    prices = {name: getattr(history, name) for name in ("open", "high", "low", "close")}
    if history.points is not None:
        shift = draws * bar_returns(history).std() * history.value_at(history.close)
        return replace(history, **{name: own + shift for name, own in prices.items()})
    factor = np.exp(draws * np.diff(np.log(positive)).std())
    return replace(history, **{name: own * factor for name, own in prices.items()})


def _misjudged(history: History, level: float, seed: int) -> History:
    draws = level * stream(seed, "close", history.symbol).standard_normal(len(history.close))
    close = history.close + np.expm1(draws * usual_moves(history)) * history.value_at(history.close)
    return replace(
        history, close=close, high=np.maximum(history.high, close), low=np.minimum(history.low, close)
    )
