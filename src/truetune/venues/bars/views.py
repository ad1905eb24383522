"""What a strategy is handed: one symbol's bars, or all symbols side by side, with cached indicators."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from truetune.core.arrays import Bools, Floats, Ints, Times
from truetune.core.cache import StageCache
from truetune.core.clock import DAY
from truetune.core.errors import StrategyError, unknown
from truetune.venues.bars import indicators
from truetune.venues.bars.history import History
from truetune.venues.bars.resampling import bar_length_of, resample

PRICES = ("open", "high", "low", "close", "volume")
_LONGEST_CLOSURE = 10 * DAY  # any longer is a halt, and the symbol drops out
Source = str | ArrayLike  # a column by name, or any series


def _frozen(value: Any) -> Any:
    """Cached arrays are shared by all trials, so none may write to them."""
    if isinstance(value, tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def identity_of(function: Callable[..., Any]) -> Hashable:
    """The same for a lambda that is written once but made anew in each trial, unless it holds other values."""
    code = getattr(function, "__code__", None)
    if code is None or hasattr(function, "__self__"):
        return function
    held = tuple(cell.cell_contents for cell in function.__closure__ or ())
    return (
        code,
        held,
        function.__defaults__,
        tuple((function.__kwdefaults__ or {}).items()),
        id(function.__globals__),
    )


class View(ABC):
    """Columns and indicators. Each value uses only its own bar and earlier ones; warm-up is NaN."""

    open: Floats
    high: Floats
    low: Floats
    close: Floats
    volume: Floats
    _times: Times
    _cache: StageCache
    _owner: Hashable
    _zoned: bool

    @abstractmethod
    def _compute(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """`function(bars, *arguments)` in this view's shape."""

    def _get(self, key: tuple[Any, ...], function: Callable[..., Any], *arguments: Any) -> Any:
        return self._cache.get((self._owner, key), self._compute, function, arguments)

    def __len__(self) -> int:
        return len(self._times)

    @cached_property
    def time(self) -> pd.DatetimeIndex:
        """When each bar opens: in UTC, and marked so, where bars are faster than daily and their zone is known."""
        time = pd.DatetimeIndex(self._times.view("M8[ns]"), name="time")
        return time.tz_localize("UTC") if self._zoned else time

    def cached(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(bars, *arguments)` for each symbol, computed once for all the trials that ask for it."""
        key = (identity_of(function), *arguments)
        try:
            hash(key)
        except TypeError:
            return self._compute(function, arguments)
        value = self._get(key, function, *arguments)
        # A shallow copy will do, as pandas copies on write.
        return value.copy(deep=False) if isinstance(value, pd.Series | pd.DataFrame) else value

    def _trailing(self, name: str, period: float, of: Source) -> Floats:
        result: Floats
        if isinstance(of, str):
            key = (self._owner, name, period, of)
            if (result := self._cache.peek(key)) is None:
                result = self._cache.get(key, self._compute, trailing_column, (name, period, of))
        else:
            result = self._along(
                lambda each: indicators.trailing(name, each, period), np.asarray(of, np.float64)
            )
        return result

    def _along(self, function: Callable[[Floats], Floats], values: Floats) -> Floats:
        """`function` of a series, or of each column of a table."""
        return np.apply_along_axis(function, 0, values)

    def sma(self, period: float, of: Source = "close") -> Floats:
        return self._trailing("SMA", period, of)

    def ema(self, period: float, of: Source = "close") -> Floats:
        return self._trailing("EMA", period, of)

    def std(self, period: float, of: Source = "close") -> Floats:
        """The standard deviation of the last `period` values, dividing by `period`."""
        return self._trailing("STDDEV", period, of)

    def rsi(self, period: float = 14, of: Source = "close") -> Floats:
        """Wilder's relative strength index; 50 for a series that has never moved."""
        return self._trailing("RSI", period, of)

    def highest(self, period: float, of: Source = "high") -> Floats:
        return self._trailing("MAX", period, of)

    def lowest(self, period: float, of: Source = "low") -> Floats:
        return self._trailing("MIN", period, of)

    def atr(self, period: float = 14) -> Floats:
        result: Floats = self.ta("ATR", timeperiod=indicators.whole_period(period))
        return result

    def returns(self, period: float = 1) -> Floats:
        """The change of the close over `period` bars, as a share."""
        result: Floats = self._get(("returns", period), _returns, indicators.whole_period(period))
        return result

    @property
    def unit_value(self) -> Floats:
        """What a size of 1 is measured by: the close, but for a future whose price has been back-adjusted."""
        result: Floats = self._get(("unit value",), _unit_value)
        return result

    def ta(self, name: str, **settings: Any) -> Any:
        """Any TA-Lib function, such as `ta("MACD", fastperiod=8)`; a tuple where it has several outputs."""
        return self._get(("ta", name, *settings.items()), _any_function, name, settings)

    def slower(self, length: str, function: Callable[..., ArrayLike], *arguments: Any) -> Floats:
        """`function` of longer bars ("1h", "1D", "W", "MS"), each seen only once it has ended."""
        result: Floats = self.cached(_on_slower_bars, length, _Keyed(function), *arguments)
        return result


class _Keyed:
    """A function as a cache key."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self._key = function, identity_of(function)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Keyed) and self._key == other._key


def trailing_column(bars: "Bars", name: str, period: float, column: str) -> Floats:
    return indicators.trailing(name, bars[column], period)


def _unit_value(bars: "Bars") -> Floats:
    return bars.history.value_at(bars.close)


def _returns(bars: "Bars", period: int) -> Floats:
    if bars.history.points is None:
        return cast(Floats, _any_function(bars, "ROCP", {"timeperiod": period}))
    with np.errstate(divide="ignore", invalid="ignore"):
        return (bars.close - indicators.lag(bars.close, period)) / indicators.lag(_unit_value(bars), period)


def _any_function(bars: "Bars", name: str, settings: dict[str, Any]) -> Any:
    return indicators.any_function(name, bars.__getitem__, settings)


def _on_slower_bars(bars: "Bars", length: str, keyed: _Keyed, *arguments: Any) -> Floats:
    history, complete = resample(bars.history, length)
    slow = Bars(history, bar_length_of(length), StageCache())
    values = np.concatenate([[np.nan], np.asarray(keyed.function(slow, *arguments), dtype=np.float64)])
    # A comparison hides the warm-up of its indicators, so that is left in the cache, where scoring looks for it.
    if warm_up := max(map(indicators.warm_up, slow._cache.values()), default=0):
        rows = int(np.searchsorted(complete, warm_up + 1))
        bars._cache.get((bars._owner, "warm-up", rows), np.append, np.full(rows, np.nan), 0.0)
    return values[complete]


class Bars(View):
    """One symbol. Columns are read-only NumPy arrays: `bars.close`, or `bars["my_column"]`."""

    def __init__(self, history: History, bar_length: int, cache: StageCache) -> None:
        self.history, self.bar_length, self.symbol = history, bar_length, history.symbol
        self._times, self._cache, self._owner = history.time, cache, history.symbol
        self._zoned = history.sessions.zoned
        self._columns = {name: _frozen(getattr(history, name)) for name in PRICES}
        self._columns |= {name: _frozen(values) for name, values in history.extras.items()}
        self.open, self.high, self.low, self.close, self.volume = (self._columns[name] for name in PRICES)

    def _compute(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return _frozen(function(self, *arguments))

    @cached_property
    def day(self) -> pd.DatetimeIndex:
        """The trading day that each bar belongs to, as a local date."""
        return pd.DatetimeIndex(self.history.sessions.days.view("M8[ns]"), name="day")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self._columns)

    def __getitem__(self, name: str) -> NDArray[Any]:
        column = self._columns.get(name)
        if column is None and (column := self._columns.get("_".join(str(name).lower().split()))) is None:
            raise StrategyError(unknown("column", name, self._columns))
        return np.asarray(column)

    def __getattr__(self, name: str) -> NDArray[Any]:
        columns = vars(self).get("_columns", {})
        if name not in columns:
            offered = [*columns, *(each for each in dir(Bars) if not each.startswith("_"))]
            raise AttributeError(unknown("column or indicator", name, offered))
        return self[name]

    @cached_property
    def _frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._columns, index=self.time)

    @property
    def df(self) -> pd.DataFrame:
        """The bars as a DataFrame of the caller's own, indexed by time."""
        return self._frame.copy(deep=False)


def _closed_rows(
    views: Sequence[Bars], periods: Sequence[Ints], times: Times
) -> dict[int, tuple[Ints, Ints]]:
    found = {}
    for column, (view, own) in enumerate(zip(views, periods, strict=True)):
        if not len(own):
            continue
        sessions = view.history.sessions
        stop = np.searchsorted(times, times[own[-1]] + sessions.next_clock - sessions.clock[-1])
        if stop - own[0] > len(own):
            closed = np.setdiff1d(np.arange(own[0], stop), own, assume_unique=True)
            lasts = own[np.searchsorted(own, closed) - 1]
            is_brief = times[closed] - times[lasts] <= _LONGEST_CLOSURE
            found[column] = closed[is_brief], lasts[is_brief]
    return found


def _ranked(values: Floats, descending: bool) -> tuple[Floats, Floats]:
    given = values.copy(order="K") if values.flags.writeable else values
    return given, _frozen(indicators.ranks(-values if descending else values))


class Universe(View):
    """All symbols at once. Columns and indicators have a row a period and a column a symbol.

    They are NaN before a symbol's first bar and after its last. While its market is closed and another's is
    open, it shows a flat bar at its last close and its indicators stand still, so that no ranking changes for
    that alone. `universe["AAPL"]` is one symbol on the same rows.
    """

    def __init__(
        self,
        views: Sequence[Bars],
        periods: Sequence[Ints],
        times: Times,
        cache: StageCache,
        single: bool = False,
    ) -> None:
        self._views, self._periods, self._times, self._cache, self._single = (
            views,
            periods,
            times,
            cache,
            single,
        )
        self.symbols = tuple(view.symbol for view in views)
        self._owner = ("aligned", self.symbols[0] if single else None)
        self._zoned = views[0]._zoned

    @property
    def _closed(self) -> dict[int, tuple[Ints, Ints]]:
        """By column, the rows on which that symbol's market is closed, and the row of its last bar before each."""
        return self._cache.get((self._owner, "closed"), _closed_rows, self._views, self._periods, self._times)

    @cached_property
    def rows(self) -> list[Ints | slice]:
        """Those of each symbol's own bars."""
        return [
            slice(own[0], own[-1] + 1) if len(own) and own[-1] - own[0] == len(own) - 1 else own
            for own in self._periods
        ]

    def rank(self, table: ArrayLike, descending: bool = False) -> Floats:
        """1 for the lowest of each row, or with `descending` for the highest. NaN stays NaN, and ties are averaged."""
        values = np.asarray(table, np.float64)
        if values.ndim != 2:
            raise StrategyError(f"rank() needs a table with a column a symbol, not shape {values.shape}")
        # Found by a few of its rows and then compared in full, so a table that is made anew is known again too.
        key = (self._owner, "rank", descending, values.shape, values[:: -max(len(values) // 4, 1)].tobytes())
        given, ranked = self._cache.get(key, _ranked, values, descending)
        if given is values or np.array_equal(given.view(np.int64), values.view(np.int64)):
            return ranked
        return _ranked(values, descending)[1]

    @property
    def has_bar(self) -> Bools:
        """Where a symbol has a bar of its own."""
        return self._cache.get((self._owner, "has bar"), self._has_bar)

    def _has_bar(self) -> Bools:
        table = np.zeros((len(self), len(self._views)), bool, order="F")
        for column, periods in enumerate(self._periods):
            table[periods, column] = True
        result: Bools = _frozen(table[:, 0] if self._single else table)
        return result

    def _while_closed(self, values: Floats, standing: Floats | float) -> Floats:
        """`values`, but `standing` on the rows of closed markets."""
        result: Floats = _frozen(np.where(self.has_bar | np.isnan(values), values, standing))
        return result

    def _along(self, function: Callable[[Floats], Floats], values: Floats) -> Floats:
        result = super()._along(function, values)
        if self._closed and values.shape == self.has_bar.shape:
            given, table = values.reshape(len(self), -1), result.reshape(len(self), -1)
            for column, (closed, lasts) in self._closed.items():
                own = self._periods[column]
                table[:, column] = np.nan
                table[own, column] = function(given[own, column])
                table[closed, column] = table[lasts, column]
            return table.reshape(values.shape)
        return result

    def returns(self, period: float = 1) -> Floats:
        changes = super().returns(period)
        if period != 1 or not self._closed:
            return changes
        return self._cache.get((self._owner, "returns"), self._while_closed, changes, 0.0)

    def _compute(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        tables: list[Floats] = []
        for column, (view, periods) in enumerate(zip(self._views, self.rows, strict=True)):
            if len(view):
                result = function(view, *arguments)
                outputs = result if isinstance(result, tuple) else (result,)
                tables = tables or [
                    np.full((len(self), len(self._views)), np.nan, order="F") for _ in outputs
                ]
                for table, output in zip(tables, outputs, strict=True):
                    table[periods, column] = output
        for column, (closed, lasts) in self._closed.items():
            for table in tables:
                table[closed, column] = table[lasts, column]
        shaped = [
            table[:, 0] if self._single else table for table in tables or [np.full((len(self), 1), np.nan)]
        ]
        return _frozen(shaped[0] if len(shaped) == 1 else tuple(shaped))

    def column(self, name: str) -> Floats:
        result: Floats = self._get(("column", name), Bars.__getitem__, name)
        if name in PRICES and name != "close" and self._closed:
            flat = 0.0 if name == "volume" else self.column("close")
            return self._cache.get((self._owner, "flat", name), self._while_closed, result, flat)
        return result

    def __getattr__(self, name: str) -> Floats:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.column(name)

    def __getitem__(self, symbol: str) -> "Universe":
        if symbol not in self.symbols:
            raise StrategyError(unknown("symbol", symbol, self.symbols))
        at = self.symbols.index(symbol)
        return Universe(
            self._views[at : at + 1], self._periods[at : at + 1], self._times, self._cache, single=True
        )

    def frame(self, values: Source = "close") -> pd.DataFrame:
        """A column by name, or any table of this view's shape, as a DataFrame with a column a symbol."""
        table = self.column(values) if isinstance(values, str) else np.asarray(values)
        return pd.DataFrame(table, index=self.time, columns=list(self.symbols))
