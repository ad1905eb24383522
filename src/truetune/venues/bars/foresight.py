"""Whether a series was computed from later prices.

A strong leak shows as a correlation with a later return. A centred or two-way smoothing says little of any one
return, but what is new in it each day, beyond its own past and past returns, is made of later returns. In honest
signals those explain a few percent.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats

_HORIZONS = (1, 2, 3, 5, 10, 21, 63)
_TOO_GOOD = 0.5  # rank correlation with a later return; honest signals stay far below it
_SURE = 5.0  # standard errors
_MOST_LAGS, _ROWS_A_LAG = 128, 12
_NEAR = 3  # bars; an honest signal may tell much of these, so only the correlation judges them
_SPANS = (5, 8, 13, 21, 34, 55, 89, 128)
_NEWS_SHARE = 0.1  # explained by returns after those
_LEVEL_SHARE = 0.2
_OUTLIER = 5.0  # standard deviations


class Foresight:
    """Tests series against one symbol's closes."""

    def __init__(self, symbol: str, close: Floats) -> None:
        self.symbol, self.close = symbol, close
        self._lags = min(len(close) // _ROWS_A_LAG, _MOST_LAGS)

    def of(self, column: Floats) -> str | None:
        """The evidence that `column` holds later prices, if there is any."""
        if len(np.unique(column[np.isfinite(column)])) < 2:
            return None
        with np.errstate(all="ignore"):
            # A later price gives itself away against the close, or by its own changes.
            ratio, change = column / self.close, np.diff(column, prepend=np.nan)
            if told := self._correlated([column, ratio, change]):
                return told
            forms = [column, np.log(ratio)] if np.nanmin(ratio) > 0 else [column]
            return next(filter(None, map(self._made_of_later_returns, forms)), None)

    def in_signal(self, values: Floats) -> str | None:
        """The quick test alone."""
        with np.errstate(all="ignore"):
            return self._correlated([values])

    @cached_property
    def _later_ranks(self) -> list[tuple[int, Floats]]:
        close = self.close
        return [
            (horizon, _ranks(close[horizon:] / since))
            for horizon in _HORIZONS
            if horizon < len(close)
            for since in (close[:-horizon], close[horizon - 1 : -1])
        ]

    def _correlated(self, forms: list[Floats]) -> str | None:
        strength, horizon = max(self._correlations([_ranks(form) for form in forms]), default=(0.0, 0))
        if strength < _TOO_GOOD:
            return None
        return f"its rank correlation with {self.symbol}'s return over the next {horizon} bar(s) is {strength:.2f}"

    def _correlations(self, forms: list[Floats]) -> Iterator[tuple[float, int]]:
        for horizon, ranks in self._later_ranks:
            for form in forms:
                both = np.isfinite(form[: len(ranks)] + ranks)
                if (count := np.count_nonzero(both)) > 10:
                    strength = abs(float(np.corrcoef(form[: len(ranks)][both], ranks[both])[0, 1]))
                    if strength * (count / horizon) ** 0.5 >= _SURE:
                        yield strength, horizon

    @cached_property
    def _returns(self) -> tuple[Floats, Floats]:
        """For each row, the returns up to it and the near ones; and the returns after those."""
        moves = np.nan_to_num(np.diff(np.log(self.close), prepend=np.nan), posinf=0.0, neginf=0.0)
        padded = np.pad(moves / max(float(moves.std()), 1e-12), self._lags)
        around = np.lib.stride_tricks.sliding_window_view(padded, 2 * self._lags + 1)
        return around[:, : self._lags + 1 + _NEAR], around[:, self._lags + 1 + _NEAR :]

    def _made_of_later_returns(self, series: Floats) -> str | None:
        own = np.column_stack([np.roll(series, lag) for lag in range(3)])
        rows = np.flatnonzero(np.isfinite(own).all(axis=1))
        rows = rows[(rows >= self._lags) & (rows < len(series) - self._lags)]
        if self._lags < _SPANS[0] or len(rows) < 8 * self._lags or not own[rows, 0].std() > 0:
            return None
        own = (own[rows] - own[rows, 0].mean()) / own[rows, 0].std()
        past, later = (each[rows] for each in self._returns)
        past = np.column_stack([np.ones(len(rows)), past])
        spans = np.cumsum(later, axis=1)[:, [span - 1 - _NEAR for span in _SPANS if span <= self._lags]]
        news = _left_over(own[:, 0], np.column_stack([past, own[:, 1:]]))
        if news.std() < 1e-6:
            return None
        news = np.clip(news, -_OUTLIER * news.std(), _OUTLIER * news.std())
        share, sure = max(_explained(news, np.clip(later, -_OUTLIER, _OUTLIER)), _explained(news, spans))
        if not sure:
            return None
        if share >= _NEWS_SHARE:
            return f"{self.symbol}'s later returns explain {share:.0%} of what is new in it each bar"
        # A sign or a rank of later prices keeps little of them in its changes, and much in its level.
        level = _left_over(own[:, 0], past)
        if level.std() > 1e-6 and (share := _explained(level, spans)[0]) >= _LEVEL_SHARE:
            return f"{self.symbol}'s later returns explain {share:.0%} of it, beyond what past ones do"
        return None


def _left_over(target: Floats, inputs: Floats) -> Floats:
    """The residuals of least squares."""
    gram = inputs.T @ inputs
    weights = np.linalg.solve(
        gram + 1e-12 * np.trace(gram) / len(gram) * np.eye(len(gram)), inputs.T @ target
    )
    residuals: Floats = target - inputs @ weights
    return residuals


def _explained(target: Floats, inputs: Floats) -> tuple[float, bool]:
    """The share of the variance beyond what chance explains, and whether it is surely more than none."""
    (rows, count), left = inputs.shape, _left_over(target - target.mean(), inputs - inputs.mean(axis=0))
    raw = 1 - float(left.var() / target.var())
    return (raw * rows - count) / (rows - count), raw * rows > count + 2 * _SURE * count**0.5


def _ranks(values: Floats) -> Floats:
    return np.asarray(pd.Series(values).rank(), dtype=np.float64)
