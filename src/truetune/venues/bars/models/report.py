"""A model's own tables and charts."""

import math
from collections.abc import Mapping

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.dimensions import Dimension
from truetune.core.report_items import Chart, Series, Table
from truetune.core.space import Params
from truetune.learn.dataset import Split
from truetune.learn.forest import ForestForecaster
from truetune.learn.scorecard import SCORECARD
from truetune.venues.bars.data import BarData

_MOST_LINES = 5
_WINDOWS = {"search": "search dates", "holdout": "hold-out"}


def forecasts(figures: Mapping[str, Mapping[str, float]], label: str) -> Table:
    error = "{:.3f}" if label == "return" else "{:.1%}"
    lines = {
        "cv_error": ("Out-of-sample error", error),
        "oob_error": ("Out-of-bag error", error),
        **{name: (title, "{:.1%}") for name, title in SCORECARD.items()},
        "sharpe_spread": ("Spread of Sharpe over paths", "{:.2f}"),
    }
    rows = []
    for name, (title, form) in lines.items():
        values = [each.get(name, math.nan) for each in figures.values()]
        if not np.isnan(values).all():
            rows.append((title, *("-" if math.isnan(value) else form.format(value) for value in values)))
    caption = "The base rate is how often always calling the commoner direction is right; calls must beat it."
    return Table(
        "Forecasts", ("", *(_WINDOWS[name].capitalize() for name in figures)), rows, caption, headline=True
    )


def against_the_close(data: BarData, window: Window, equity: Floats, name: str) -> Chart:
    series = [Series("strategy", data.times[window.periods].view("M8[ns]"), equity[1:] / equity[0])]
    for history, periods in list(zip(data.histories, data.periods, strict=True))[:_MOST_LINES]:
        own = history.rows(slice(*np.searchsorted(periods, (window.start, window.stop))))
        if len(own.time):
            series.append(Series(f"close of {own.symbol}", own.time.view("M8[ns]"), own.close / own.open[0]))
    caption = f"The growth of 1 on the {_WINDOWS[name]}, after costs, beside the prices that it traded."
    return Chart("Tuned strategy against the close", caption, series, y_label="growth of 1")


def path_spread(sharpes: Floats) -> Chart:
    caption = (
        f"Each path covers all the search dates with other models: mean {sharpes.mean():.2f}, standard deviation "
        f"{sharpes.std(ddof=1):.2f}. The results shown are the median path's."
    )
    names = [f"path {number + 1}" for number in range(len(sharpes))]
    return Chart("Sharpe ratio by path", caption, [Series("Sharpe ratio", names, sharpes, "bars")])


def out_of_bag(forest: ForestForecaster, params: Params, split: Split, counts: Dimension | None) -> Chart:
    """On the last split of the search, with the winner's other parameters."""
    sizes = forest.sizes or tuple(range(1, params["n_estimators"] + 1, max(params["n_estimators"] // 25, 1)))
    spread = counts.values(counts.spread(np.linspace(0, 0.999, _MOST_LINES))).tolist() if counts else []
    series = [
        Series(
            f"{count} features a split",
            sizes,
            [error for _, error in forest.at_sizes({**params, "max_features": count}, split, sizes)],
        )
        for count in dict.fromkeys([*spread, params["max_features"]])
    ]
    caption = (
        "Out-of-bag error is optimistic when labels overlap, since a row's neighbours share its outcome and are "
        "in the bag. Trust the cross-validated error."
    )
    return Chart(
        "Out-of-bag error against trees", caption, series, "trees", "error", percent=split.dataset.classes > 0
    )
