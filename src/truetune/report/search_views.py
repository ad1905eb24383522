"""The report's section on the search itself."""

from itertools import combinations, islice

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.dimensions import Choice, Dimension
from truetune.core.report_items import Chart, HeatMap, ReportItem, Series, Table
from truetune.report.contents import Contents
from truetune.report.wording import number, objective_name, value_text
from truetune.search.trials import Trials

_MOST_CELLS = 40  # along one side of a heat map
_MOST_MAPS = 4


def _cells(dimension: Dimension, codes: Floats) -> tuple[Ints, list[object]]:
    """The cell that each code falls in, and the value in the middle of each cell."""
    count = min(dimension.size or _MOST_CELLS, _MOST_CELLS, max(int(len(codes) ** 0.5), 8))
    if isinstance(dimension, Choice):
        return codes.astype(np.int64), [value_text(choice) for choice in dimension.choices]
    if count == dimension.size:
        return codes.astype(np.int64), list(dimension.values(np.arange(count, dtype=np.float64)))
    edges = (np.geomspace if dimension.log else np.linspace)(dimension.low, dimension.high, count + 1)
    return np.digitize(dimension.values(codes), edges[1:-1]), list((edges[1:] + edges[:-1]) / 2)


def _heat_map(contents: Contents, trials: Trials, best: int, names: tuple[str, str]) -> HeatMap:
    space, sign, counted = contents.space, contents.objective.sign, trials.complete
    order = list(space.dimensions)
    (across, x), (up, y) = (
        _cells(space.dimensions[name], trials.points[counted, order.index(name)]) for name in names
    )
    merits = np.full(len(x) * len(y), -np.inf)
    np.maximum.at(merits, up * len(x) + across, trials.scores[counted] * sign)
    winner = space.batch(trials.points[best : best + 1])[0]
    star = [
        value_text(winner[name]) if isinstance(space.dimensions[name], Choice) else winner[name]
        for name in names
    ]
    return HeatMap(
        f"{names[1]} against {names[0]}",
        f"Each cell is the best {objective_name(contents)} found there; trust a plateau more than a lone peak.",
        *names,
        x,
        y,
        np.where(np.isfinite(merits), merits * sign, np.nan).reshape(len(y), len(x)),
        (star[0], star[1]),
        contents.objective.minimise,
    )


def search(contents: Contents) -> list[ReportItem]:
    if contents.searched is None or contents.best_trial is None:
        return []
    trials, sign, goal = contents.searched.trials, contents.objective.sign, objective_name(contents)
    counted, scores = trials.complete, trials.scores[trials.complete]
    so_far = np.maximum.accumulate(scores * sign) * sign
    rises = np.append(np.flatnonzero(np.diff(so_far, prepend=np.nan) != 0), len(scores) - 1)
    history = [
        Series("trial", counted, scores, "points", 1),
        Series("best so far", counted[rises], so_far[rises], "steps", 0),
    ]
    caption = "A best that still climbs at the right asks for more trials; it climbs on pure noise too."
    report_items: list[ReportItem] = [Chart("Search history", caption, history, "trial", goal)]
    shares = contents.evidence.importance if contents.evidence else {}
    if shares:
        caption = (
            "The share of the score's variation that each parameter explains; consider fixing the short bars."
        )
        bars = [Series("importance", list(shares), list(shares.values()), "bars")]
        report_items.append(Chart("Parameter importance", caption, bars, percent=True))
    names = list(shares or contents.space.dimensions)
    pairs = sorted(combinations(names[:4], 2), key=lambda pair: names.index(pair[0]) + names.index(pair[1]))
    report_items += [
        _heat_map(contents, trials, contents.best_trial, pair) for pair in islice(pairs, _MOST_MAPS)
    ]
    if len(names) == 1:
        values = contents.space.columns(trials.points[counted])[names[0]]
        points = [
            Series(
                "trial", values if values.dtype != object else list(map(value_text, values)), scores, "points"
            )
        ]
        report_items.append(
            Chart(
                f"{goal} by {names[0]}", "Trust a broad hill more than a lone peak.", points, names[0], goal
            )
        )
    top = counted[np.argsort(-contents.objective.merits(trials.columns)[counted], kind="stable")[:10]]
    rows = [
        (
            str(trial),
            *(value_text(params[name]) for name in contents.space.dimensions),
            number(trials.scores[trial], "{:.4g}"),
        )
        for trial, params in zip(top, contents.space.batch(trials.points[top]), strict=True)
    ]
    fates = ", ".join(
        f"{count:,} {state.name.lower().replace('_', ' ')}" for state, count in trials.fates().items()
    )
    return [
        *report_items,
        Table("Best trials", ("Trial", *contents.space.dimensions, goal), rows, f"Of all trials: {fates}."),
    ]
