"""One parameter set on one set of bars: its forecasts, its targets, and how right it was."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.space import Params
from truetune.learn.dataset import Path
from truetune.learn.forecasts import Forecast
from truetune.learn.scorecard import error, scorecard
from truetune.learn.stack import Stack
from truetune.venues.bars.account import BarOrders
from truetune.venues.bars.data import BarData
from truetune.venues.bars.models.candidates import Candidate
from truetune.venues.bars.models.dataset import VOLATILITY, ModelRows
from truetune.venues.bars.rules import as_targets, running_user_code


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

    def figures(self, paths: Sequence[Path], forecast: Floats, window: Window) -> dict[str, float]:
        """Errors averaged over the splits of all `paths`, and the scorecard of one path's `forecast`."""
        dataset, forecaster = self.rows.dataset, self.candidate.forecaster
        graded = (dataset.starts >= window.start - 1) & (dataset.ends < window.stop)
        target, told = np.where(graded, dataset.target, np.nan), dict[str, list[float]]()
        for split in dict.fromkeys(each.split for path in paths for each in path):
            predicted = forecaster.forecast(self.model_params, split).predicted
            own = {"cv_error": error(predicted, target[split.test], dataset.classes)}
            for name, value in (own | forecaster.figures(self.model_params, split)).items():
                told.setdefault(name, []).extend([] if math.isnan(value) else [value])
        veto = self.params.get("veto") if isinstance(forecaster, Stack) else None
        returns = np.where(graded, dataset.returns, np.nan)
        card = scorecard(Forecast(*forecast[:, :-1]), returns, self.params.get("threshold", 0.0), veto)
        return {name: sum(values) / len(values) for name, values in told.items() if values} | card
