"""A model's walk-forward forecast as a feature, to filter option trades by."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.space import Params
from truetune.learn.examples import Examples, Fold
from truetune.learn.fitting import Fitter
from truetune.learn.splits import past_only
from truetune.venues.bars.data import BarData
from truetune.venues.bars.eras.outcomes import label_ends, returns
from truetune.venues.bars.features.catalogue import usable
from truetune.venues.bars.features.feature import Feature, feature_table
from truetune.venues.options.volatility import IV

_TRAIN = 504  # periods before the first forecast


@dataclass(frozen=True, eq=False)
class Forecasts:
    """The coming move over the one that the index implies, or else the chance of a rise."""

    fitter: Fitter
    features: tuple[Feature, ...]
    of_size: bool
    horizon: int
    refit: float | None
    space: ClassVar[Params] = {}
    defaults: ClassVar[Params] = {}

    def tuned(self, params: Params) -> "Forecasts":
        """No trial changes the model, so that all share its fits."""
        return self

    def values(self, data: BarData, since: int | None) -> Floats:
        """The model is kept current from the time `since` on."""
        features, periods = usable(self.features, data), np.concatenate(data.periods)
        table, later = feature_table(data, features), returns(data, self.horizon)
        iv = np.concatenate([history.extras[IV] for history in data.histories])
        implied = iv * np.sqrt(self.horizon / data.periods_per_year)
        target = np.abs(later) / implied if self.of_size else np.where(np.isnan(later), np.nan, later > 0)
        examples = Examples(table, tuple(each.name for each in features), target, 0 if self.of_size else 2)
        rows, out = np.flatnonzero(np.isfinite(table.sum(axis=1) + iv)), np.full(len(table), np.nan)
        if len(np.unique(periods[rows])) > _TRAIN:
            times = np.append(data.times, data.times[-1] + 1)  # the last stands for beyond the data
            starts, ends = times[periods[rows]], times[label_ends(data, self.horizon)[rows]]
            for train, test in past_only(starts, ends, _TRAIN, self.refit, since).split():
                known = rows[train][~np.isnan(target[rows[train]])]
                predicted = self.fitter.predict({}, Fold(examples, known, rows[test]))
                out[rows[test]] = predicted if self.of_size else predicted[:, 1]
        return out
