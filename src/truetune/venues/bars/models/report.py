"""A model's own tables and charts."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.dimensions import Dimension
from truetune.core.report_items import Chart, Series, Table
from truetune.core.space import Params
from truetune.learn.dataset import Split
from truetune.learn.forest import ForestForecaster
from truetune.learn.scorecard import SCORECARD, figure_rows, precisions
from truetune.venues.bars.data import BarData
from truetune.venues.bars.models.trial import Traded, by_row

_MOST_LINES = 5
_SIGNALS = {1: "long signal", -1: "short signal", 0: "flat signal"}
_META_LEVELS = (0.5, 0.525, 0.55, 0.575, 0.6, 0.625, 0.65, 0.7, 0.75)
_TRADING = {
    "sharpe": ("Sharpe ratio", "{:.2f}"),
    "total_pnl": ("P&L after costs", "{:,.0f}"),
    "trades": ("Trades", "{:,.0f}"),
    "hit_rate": ("Win rate", "{:.1%}"),
    "holding_period": ("Bars held", "{:.1f}"),
}
_WINDOWS = {"search": "search dates", "holdout": "hold-out"}


def forecasts(figures: Mapping[str, Mapping[str, float]], classes: int) -> Table:
    error = "{:.1%}" if classes else "{:.4g}"
    lines = {
        "cv_error": ("Out-of-sample error", error),
        "oob_error": ("Out-of-bag error", error),
        **{name: (title, "{:.1%}") for name, title in SCORECARD.items()},
        "sharpe_spread": ("Spread of Sharpe over paths", "{:.2f}"),
    }
    rows = figure_rows(lines, figures.values())
    caption = "The base rate is how often always calling the commoner direction is right; calls must beat it."
    return Table(
        "Forecasts", ("", *(_WINDOWS[name].capitalize() for name in figures)), rows, caption, headline=True
    )


def against_the_close(data: BarData, window: Window, equity: Floats, targets: Floats, name: str) -> Chart:
    series = [Series("strategy", data.times[window.periods].view("M8[ns]"), equity[1:] / equity[0])]
    marks: list[Series] = []
    for history, periods, first in zip(
        data.histories[:_MOST_LINES], data.periods, data.offsets, strict=False
    ):
        rows = slice(*np.searchsorted(periods, (window.start, window.stop)))
        if len((own := history.rows(rows)).time):
            times, closes = own.time.view("M8[ns]"), own.close / own.open[0]
            series.append(Series(f"close of {own.symbol}", times, closes))
            sides = np.sign(targets[first:][rows])
            turns = np.diff(sides, prepend=0) != 0
            for sign, label in _SIGNALS.items():
                if (marked := turns & (sides == sign)).any():
                    marks.append(Series(label, times[marked], closes[marked], "points"))
    series += marks
    caption = (
        f"The growth of 1 on the {_WINDOWS[name]}, after costs, beside the prices that it traded. A point marks "
        "the close at which the signal turned."
    )
    return Chart("Tuned strategy against the close", caption, series, y_label="growth of 1")


def evaluation(searched: Traded, evaluated: Traded) -> Table:
    lines = {
        "mean_sharpe": ("Mean Sharpe ratio", "{:.2f}"),
        "sharpe_spread": ("Its spread over paths", "{:.2f}"),
    }
    caption = (
        f"The winner again on {len(evaluated.sharpes)} combinatorial paths; the rows after the first two are the "
        "median path's. These are still the dates that it was chosen on, so only the hold-out is free of that."
    )
    rows = figure_rows(lines | _TRADING, [searched.metrics, evaluated.metrics])
    return Table("Combinatorial evaluation", ("", "As tuned", "Combinatorial"), rows, caption, headline=True)


def against_the_primary(stack: Mapping[str, Traded], alone: Mapping[str, Traded]) -> Table:
    columns = {
        f"{_WINDOWS[name].capitalize()}, {which}": each[name].metrics
        for name in stack
        for which, each in (("stack", stack), ("primary alone", alone))
    }
    caption = (
        "The same primary fits and threshold, with every call traded in full. The sizes differ, so compare the "
        "Sharpe ratios. The search chose what suits the stack, which favours it on the search dates."
    )
    rows = figure_rows(_TRADING, columns.values())
    return Table("The stack against its primary", ("", *columns), rows, caption, headline=True)


def meta_precision(judged: Mapping[str, tuple[Floats, Floats]], params: Params) -> Table:
    """`judged` has each window's forecast, and the returns that followed."""
    levels = sorted({0.0, *_META_LEVELS, params.get("veto", 0.0)})
    cards = {
        _WINDOWS[name].capitalize(): [
            precisions(by_row(forecast), returns, params.get("threshold", 0.0), level) for level in levels
        ]
        for name, (forecast, returns) in judged.items()
    }
    rows = [
        (
            f"{level:g}" if level else "every call",
            *(
                _share(each[at][name])
                for each in cards.values()
                for name in ("meta_precision", "share_vetoed")
            ),
        )
        for at, level in enumerate(levels)
    ]
    header = ("Threshold", *(f"{name}, {what}" for name in cards for what in ("right", "vetoed")))
    caption = (
        "The share of the primary's calls that were right, among those to which the meta-model gave at least this "
        "chance. Where nearly all are vetoed, it rests on a few."
    )
    return Table("Meta precision by threshold", header, rows, caption)


def _share(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.1%}"


def importance(names: Sequence[str], rises: Floats) -> list[Table]:
    """`rises` has a row for each fold."""
    if not len(rises):
        return []
    means = rises.mean(axis=0)
    rows = [
        (names[at], f"{means[at]:+.2%}", f"{np.count_nonzero(rises[:, at] > 0)} of {len(rises)}")
        for at in np.argsort(-means, kind="stable")
    ]
    caption = (
        "How much the squared error on a fold's held-out rows rises when one feature is shuffled, on the search "
        "dates. Trust a feature that helps in every fold. Features that say the same hide each other."
    )
    return [Table("Feature importance", ("Feature", "Rise in error", "Folds where it rose"), rows, caption)]


def path_spread(sharpes: Floats) -> Chart:
    caption = (
        f"Each path covers all the search dates with other models: mean {sharpes.mean():.2f}, standard deviation "
        f"{sharpes.std(ddof=1):.2f}."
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
