"""Each bar's implied volatility: from an index where there is one, and else from a proxy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from truetune.bars.data import BarData
from truetune.bars.features.prices import log_return, volatility
from truetune.bars.features.rolling import mean
from truetune.bars.history import History
from truetune.bars.reading import ReadOptions, read_bars
from truetune.core.arrays import Floats
from truetune.core.clock import DAY, spell
from truetune.core.errors import DataError, unknown
from truetune.core.waist import Resolver

# Extra columns: the volatility, its source, the close as it was quoted, and the interest rate.
IV, SOURCE, QUOTED, RATE = "iv", "_iv_source", "_quoted", "_rate"
INDEX, STALE, PROXY = 0.0, 1.0, 2.0
_STALE_BARS = 3  # an index may miss this many before the proxy takes over
_SPANS, _MONTH = (21, 126), 21
_FEWEST_ROWS = 40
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
        span = f"{spell(history.time[0])} to {spell(history.time[-1])}"
        raise DataError(f"options.iv: {source or IV} has no value on the dates of {history.symbol}, {span}")
    # Indices are quoted in points, and none stays under 3; nor does a volatility stay over 300%.
    return np.where(values > 0, values / (100 if np.median(values[values > 0]) > 3 else 1), np.nan)


@dataclass(frozen=True)
class Proxy:
    """A weighted sum of recent and of longer realised volatility. With no constant, it suits any symbol."""

    weights: tuple[float, ...]
    fitted_to: str
    last_time: int  # of the training dates

    @classmethod
    def fit(cls, training: BarData, indices: Sequence[Floats]) -> "Proxy | None":
        """To the indices where the training dates have any, and else to the next month's volatility."""
        from scipy.optimize import nnls

        trailing = np.concatenate([_trailing(training, at) for at in range(len(indices))])
        quoted = [index[: len(bars)] for index, bars in zip(indices, training.views, strict=True)]
        coming = [
            np.sqrt(mean(log_return(bars) ** 2, _MONTH) * training.periods_per_year)
            for bars in training.views
        ]
        targets: dict[str, list[Floats]] = {
            "the volatility index": quoted,
            "the next month's realised volatility": [
                pd.Series(each).shift(-_MONTH).to_numpy() for each in coming
            ],
        }
        for words, parts in targets.items():
            target = np.concatenate(parts)
            known = (trailing > _LEAST).all(axis=1) & np.isfinite(trailing.sum(axis=1) + target)
            if np.count_nonzero(known) >= _FEWEST_ROWS:
                level = trailing[known, -1]  # errors count as shares, so that calm symbols count too
                weights = nnls(trailing[known] / level[:, np.newaxis], target[known] / level)[0]
                return cls(tuple(weights.tolist()), words, int(training.times[-1]))
        return None

    def values(self, data: BarData, symbol: int) -> Floats:
        """NaN on the training dates, whose fit has seen what followed them."""
        fitted = np.maximum(_trailing(data, symbol) @ self.weights, _LEAST)
        return np.where(data.histories[symbol].time > self.last_time, fitted, np.nan)

    def in_words(self) -> str:
        terms = " + ".join(f"{w:.2f} x {span}-bar" for w, span in zip(self.weights, _SPANS, strict=True))
        return f"{terms} realised volatility, fitted to {self.fitted_to} up to {spell(self.last_time)}"


def _trailing(data: BarData, symbol: int) -> Floats:
    spans = [volatility(data.views[symbol], span) for span in _SPANS]
    return np.asarray(np.column_stack(spans) * np.sqrt(data.periods_per_year))


def implied_columns(
    data: BarData, indices: Sequence[Floats], train: int
) -> tuple[list[dict[str, Floats]], list[str]]:
    """For each symbol the columns IV and SOURCE, and the notes that say where they came from."""
    held = [pd.Series(index).ffill(limit=_STALE_BARS).to_numpy() for index in indices]
    lacking = any(np.isnan(each).any() for each in held)
    proxy = Proxy.fit(data.up_to(train), indices) if lacking else None
    columns, standing_in = [], []
    for symbol, (index, iv) in enumerate(zip(indices, held, strict=True)):
        source = np.where(np.isnan(iv), PROXY, np.where(np.isnan(index), STALE, INDEX))
        iv = np.where(np.isnan(iv), proxy.values(data, symbol), iv) if proxy else iv
        columns.append({IV: iv, SOURCE: source})
        standing_in.append(int(np.count_nonzero((source == PROXY) & np.isfinite(iv))))
    if not any(np.isfinite(each[IV]).any() for each in columns):
        raise DataError(
            f"with no index in options.iv, the first {train:,} bars train a proxy (options.proxy_train), and "
            f"{len(data.times):,} bars leave none to trade"
        )
    if not (proxy and any(standing_in)):
        return columns, ["Implied volatility: from the index on every bar that can be traded."]
    return columns, [
        f"Implied volatility: a proxy stands in for an index on {sum(standing_in):,} bars of "
        f"{np.count_nonzero(standing_in)} symbol(s): {proxy.in_words()}."
    ]
