"""Which features a model needs, judged on rows that it was not fitted on (Breiman, 2001)."""

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.space import Params
from truetune.learn.dataset import Path
from truetune.learn.forecasts import Forecaster

_MOST_FOLDS = 5  # each costs a fit
_ROWS_A_FOLD, _FEWEST_ROWS = 600, 20  # each costs a forecast for every feature


def held_out_importance(forecaster: Forecaster, params: Params, path: Path, target: Floats) -> Floats:
    """A row for each of the path's latest folds: by what share its squared error rises as each feature is shuffled.

    Rows whose `target` is NaN are left out.
    """
    random, rises = np.random.default_rng(0), []
    for split, start, stop in path[-_MOST_FOLDS:]:
        dataset, rows = split.dataset, start + np.flatnonzero(~np.isnan(target[start:stop]))
        if len(rows) < _FEWEST_ROWS or len(np.unique(dataset.target[split.train])) < 2:
            continue
        rows, count = random.permutation(rows)[:_ROWS_A_FOLD], len(dataset.names)
        tables = np.tile(dataset.features[rows], (count + 1, 1, 1))  # the last stays as it is
        for feature in range(count):
            tables[feature, :, feature] = np.roll(tables[feature, :, feature], 1)
        truth = np.eye(dataset.classes)[target[rows].astype(np.int64)] if dataset.classes else target[rows]
        predicted = forecaster.predictor(params, split)(tables.reshape(-1, count))
        errors = ((predicted.reshape(count + 1, -1) - truth.ravel()) ** 2).mean(axis=1)
        rises.append(errors[:-1] / (errors[-1] or 1) - (errors[-1] > 0))
    return np.array(rises)
