"""One parameter set of a model on bars: its forecasts, its targets, and how right it was."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.calling import Signature
from truetune.core.clock import Window
from truetune.core.space import Params
from truetune.learn.dataset import Path
from truetune.learn.forecasts import Forecast
from truetune.learn.scorecard import error, precisions
from truetune.learn.stack import Stack
from truetune.venues.bars.broker import BarOrders
from truetune.venues.bars.data import BarData
from truetune.venues.bars.models.candidates import Candidate
from truetune.venues.bars.models.dataset import VOLATILITY, ModelRows
from truetune.venues.bars.models.policies import side
from truetune.venues.bars.rules import as_targets, running_user_code

_SHOWN = ("score", "confidence", "predicted", "meta", "p_short", "p_neutral", "p_long")


def by_row(forecast: Floats) -> Forecast:
    """`Trial.forecast`'s table without its blank last column."""
    return Forecast(*forecast[:, :-1])


class Traded(NamedTuple):
    """The path with the median Sharpe ratio, which could have been traded as a mean could not."""

    orders: BarOrders
    sharpes: Floats  # of every path
    path: Path
    forecast: Floats  # as `Trial.forecast` gives it
    metrics: dict[str, float]


@dataclass(frozen=True)
class Trial:
    data: BarData
    params: Params
    candidate: Candidate
    model_params: Params
    rows: ModelRows

    def forecast(self, path: Path) -> Floats:
        """The fields of a `Forecast` for each row of the dataset, and then a column of NaN for rows that have none."""
        return self.candidate.forecaster.along(self.model_params, path, len(self.rows.dataset) + 1)

    def orders(self, forecast: Floats) -> BarOrders:
        candidate, data, standing = self.candidate, self.data, self.rows.standing
        annual = VOLATILITY.values(data) * math.sqrt(data.periods_per_year)
        own = {name: self.params[name] for name in candidate.signature.names}
        out, widths = np.empty(data.offsets[-1]), self.rows.widths
        with running_user_code():
            for bars, rows in data.listed:
                shown = Forecast(*forecast[:, standing[rows]])._replace(volatility=annual[rows])
                out[rows] = as_targets(candidate.policy(bars, shown, **own), bars)
        out[np.isnan(forecast[0, standing] + out)] = 0.0
        return BarOrders(out, self.params if widths is None else {"max_bars": self.params["horizon"]}, widths)

    def outcomes(self, window: Window) -> tuple[Floats, Floats]:
        """Each row's target and return; NaN unless it is traded in `window`, and known by its end."""
        dataset = self.rows.dataset
        graded = (dataset.starts >= window.start - 1) & (dataset.ends < window.stop)
        return np.where(graded, dataset.target, np.nan), np.where(graded, dataset.returns, np.nan)

    def frame(self, forecast: Forecast) -> pd.DataFrame:
        """A row for each of the dataset's."""
        data = self.data
        symbols = np.searchsorted(data.offsets, self.rows.rows, side="right") - 1
        place = {
            "time": data.times[self.rows.dataset.starts].view("M8[ns]"),
            "instrument": np.array(data.instruments, dtype=object)[symbols],
        }
        return pd.DataFrame(place | {name: getattr(forecast, name) for name in _SHOWN})

    def primary_alone(self) -> "Trial":
        """The same fits with no meta-model: every call is traded in full."""
        signature = Signature.of(side, 2, ())
        candidate = replace(self.candidate, policy=side, signature=signature)
        return replace(self, candidate=candidate, params={**signature.defaults, **self.params})

    def figures(self, paths: Sequence[Path], forecast: Floats, window: Window) -> dict[str, float]:
        """Errors averaged over the splits of all `paths`, and the scorecard of one path's `forecast`."""
        dataset, forecaster = self.rows.dataset, self.candidate.forecaster
        (target, returns), told = self.outcomes(window), dict[str, list[float]]()
        for split in dict.fromkeys(each.split for path in paths for each in path):
            predicted = forecaster.forecast(self.model_params, split).predicted
            own = {"cv_error": error(predicted, target[split.test], dataset.classes)}
            for name, value in (own | forecaster.figures(self.model_params, split)).items():
                told.setdefault(name, []).extend([] if math.isnan(value) else [value])
        veto = self.params.get("veto") if isinstance(forecaster, Stack) else None
        card = precisions(by_row(forecast), returns, self.params.get("threshold", 0.0), veto)
        return {name: sum(values) / len(values) for name, values in told.items() if values} | card
