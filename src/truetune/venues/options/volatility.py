"""Each bar's implied volatility: from an index where there is one, and else from a proxy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.clock import DAY, format_time
from truetune.core.errors import DataError, unknown
from truetune.core.venue import Resolver
from truetune.venues.bars.data import BarData
from truetune.venues.bars.features.prices import log_return, volatility
from truetune.venues.bars.features.rolling import mean
from truetune.venues.bars.history import History
from truetune.venues.bars.reading import ReadOptions, read_bars

# Extra columns: the volatility, its source, the close as it was quoted, and the interest rate.
IV, SOURCE, QUOTED, RATE = "iv", "_iv_source", "_quoted", "_rate"
# With chains: what makes the close their underlying's, split-adjusted; and the date of the bar's quotes, if any.
TRACKING, LISTED = "_tracking", "_listed"
OUR_COLUMNS = (IV, SOURCE, QUOTED, RATE, TRACKING, LISTED)
INDEX, STALE, PROXY = 0.0, 1.0, 2.0
_STALE_BARS = 3  # an index may miss this many before the proxy takes over
_SPANS, _MONTH = (21, 126), 21
_FEWEST_ROWS = 40
_AN_INDEX, _REALISED = "the volatility index", "the next month's realised volatility"
_SAME_CALENDAR = 0.8  # weekdays are five sevenths of a market that never closes
_LEAST = 0.01  # the proxy's floor, for a price that has stood still


def read_index(history: History, source: str | None, resolve: Resolver) -> Floats:
    """The index at each bar's close, as a share; NaN where it has no value for that very day."""
    if source is None and IV not in history.extras:
        return np.full(len(history.time), np.nan)
    if source is not None and "." in source:
        reading = read_bars(resolve.path(source), ReadOptions(adjust=False, jumps="real", keep_last_bar=True))
        if len(reading.histories) > 1 or reading.bar_length != DAY:
            raise DataError(f"options.iv: {source} must hold the daily closes of one index")
        index = reading.histories[0]
        values = pd.Series(index.close, index.time).reindex(history.time).to_numpy()
    else:
        name = "_".join((source or IV).lower().split())
        if name not in history.extras or history.extras[name].dtype != np.float64:
            raise DataError(f"options.iv: {history.symbol} has an {unknown('column', name, history.extras)}")
        values = history.extras[name]
    if not (values > 0).any():
        span = f"{format_time(history.time[0])} to {format_time(history.time[-1])}"
        raise DataError(f"options.iv: {source or IV} has no value on the dates of {history.symbol}, {span}")
    # Indices are quoted in points, and none stays under 3; nor does a volatility stay over 300%.
    return np.where(values > 0, values / (100 if np.median(values[values > 0]) > 3 else 1), np.nan)


def bars_a_year(data: BarData, symbol: int) -> float:
    """The symbol's own, where it stands beside one that trades on more days."""
    own = data.periods[symbol]
    share = len(own) / (own[-1] - own[0] + 1) if len(own) else 1.0
    return float(data.periods_per_year * (share if share < _SAME_CALENDAR else 1))


@dataclass(frozen=True)
class Proxy:
    """A weighted sum of recent and of longer realised volatility. With no constant, it suits any symbol."""

    weights: tuple[float, ...]
    fitted_to: str
    last_time: int  # of the training dates

    @classmethod
    def fit(cls, trailing: Floats, target: Floats, fitted_to: str, last_time: int) -> "Proxy | None":
        from scipy.optimize import nnls

        known = (trailing > _LEAST).all(axis=1) & np.isfinite(trailing.sum(axis=1) + target)
        if np.count_nonzero(known) < _FEWEST_ROWS:
            return None
        level = trailing[known, -1]  # errors count as shares, so that calm symbols count too
        weights = nnls(trailing[known] / level[:, np.newaxis], target[known] / level)[0]
        return cls(tuple(weights.tolist()), fitted_to, last_time)

    def values(self, trailing: Floats) -> Floats:
        return np.asarray(np.maximum(trailing @ self.weights, _LEAST))

    def in_words(self) -> str:
        terms = " + ".join(f"{w:.2f} x {span}-bar" for w, span in zip(self.weights, _SPANS, strict=True))
        return f"{terms} realised volatility, fitted to {self.fitted_to} up to {format_time(self.last_time)}"


class Proxies:
    """The fits that stand in for missing indices. None depends on where another symbol's bars start."""

    def __init__(self, data: BarData, indices: Sequence[Floats], train: int) -> None:
        self.data, self.indices, self.train = data, indices, train
        self.trailing = [
            np.column_stack([volatility(bars, span) for span in _SPANS]) * np.sqrt(bars_a_year(data, symbol))
            for symbol, bars in enumerate(data.views)
        ]

    def values(self, symbol: int) -> tuple[Floats, Proxy | None]:
        """The symbol's proxy, and the latest fit behind it. A fit prices only the dates after its own."""
        time, trailing = self.data.histories[symbol].time, self.trailing[symbol]
        own = self._on_first_bars(symbol, self.indices[symbol], _AN_INDEX)
        fits = [own] if own else [self._on_first_bars(symbol, self._coming(symbol), _REALISED), *self._yearly]
        values, latest = np.full(len(time), np.nan), None
        for proxy in filter(None, fits):
            later = np.searchsorted(time, proxy.last_time, side="right")
            if later < len(time):
                values[later:], latest = proxy.values(trailing[later:]), proxy
        return values, latest

    def _on_first_bars(self, symbol: int, target: Floats, words: str) -> Proxy | None:
        last = self.data.histories[symbol].time[: self.train][-1]
        return Proxy.fit(self.trailing[symbol][: self.train], target[: self.train], words, int(last))

    def _coming(self, symbol: int) -> Floats:
        """The next month's realised volatility, as far as the training bars tell it."""
        squares = log_return(self.data.views[symbol])[: self.train] ** 2
        realised = np.sqrt(mean(squares, _MONTH) * bars_a_year(self.data, symbol))
        return np.asarray(pd.Series(realised).shift(-_MONTH))

    @cached_property
    def _yearly(self) -> list[Proxy | None]:
        """At each new year, a fit to the latest `train` bars of the symbols that have an index."""
        quoted = [symbol for symbol, index in enumerate(self.indices) if np.isfinite(index).any()]
        years = np.unique(self.data.times.view("M8[ns]").astype("M8[Y]")) if quoted else ()
        fits = []
        for new_year in np.array(years, "M8[ns]").view(np.int64).tolist():
            stops = {each: int(np.searchsorted(self.data.histories[each].time, new_year)) for each in quoted}
            trailing, index = (
                np.concatenate([series[each][:stop][-self.train :] for each, stop in stops.items()])
                for series in (self.trailing, self.indices)
            )
            fits.append(Proxy.fit(trailing, index, _AN_INDEX, new_year - DAY))
        return fits


def implied_columns(
    data: BarData, indices: Sequence[Floats], train: int
) -> tuple[list[dict[str, Floats]], list[str]]:
    """For each symbol the columns IV and SOURCE, and the notes that say where they came from."""
    held = [pd.Series(index).ffill(limit=_STALE_BARS).to_numpy() for index in indices]
    proxies = Proxies(data, indices, train)
    columns, standing_in, example = [], [], ""
    for symbol, (index, iv) in enumerate(zip(indices, held, strict=True)):
        source = np.where(np.isnan(iv), PROXY, np.where(np.isnan(index), STALE, INDEX))
        if np.isnan(iv).any():
            values, proxy = proxies.values(symbol)
            iv = np.where(np.isnan(iv), values, iv)
            if proxy and (count := np.count_nonzero((source == PROXY) & np.isfinite(iv))):
                standing_in.append(count)
                example = example or f"For {data.instruments[symbol]}, lately: {proxy.in_words()}."
        columns.append({IV: iv, SOURCE: source})
    unpriced = [name for name, own in zip(data.instruments, columns, strict=True) if np.isnan(own[IV]).all()]
    training = f"with no index in options.iv, the first {train:,} bars train a proxy (options.proxy_train)"
    if len(unpriced) == len(columns):
        raise DataError(f"{training}, and {max(map(len, indices)):,} bars leave none to trade")
    note = "Implied volatility: from the index on every bar that can be traded."
    if standing_in:
        note = (
            f"Implied volatility: a proxy stands in for an index on {sum(standing_in):,} bars of "
            f"{len(standing_in)} symbol(s). {example}"
        )
    return columns, [note, f"Never traded: {', '.join(unpriced)}; {training}."] if unpriced else [note]
