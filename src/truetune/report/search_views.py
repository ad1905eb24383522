"""The report's section on the search itself."""

from itertools import combinations, islice

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.dimensions import Choice, Dimension, Range
from truetune.core.numerals import number, percent
from truetune.core.report_items import Chart, HeatMap, ReportItem, Series, Table
from truetune.core.space import Space
from truetune.report.briefing import search_line
from truetune.report.contents import Contents
from truetune.report.wording import ABSENT, in_play, objective_name, value_text
from truetune.search.trials import Trials

_MOST_CELLS = 40  # along one side of a heat map
_MOST_MAPS = 4
_MOST_ON_THE_FRONTIER = 30


def _is_log(dimension: Dimension) -> bool:
    return isinstance(dimension, Range) and dimension.log


def _using(space: Space, trials: Trials, names: tuple[str, ...]) -> Ints:
    """The trials that count, and in which all these parameters took part."""
    rows = trials.complete
    for name in names:
        for switch, wanted in space.dimensions[name].when.items():
            rows = np.intersect1d(rows, _using(space, trials, (switch,)), assume_unique=True)
            codes, at = np.unique(trials.points[rows, [*space.dimensions].index(switch)], return_inverse=True)
            allowed = wanted if isinstance(wanted, list | tuple) else [wanted]
            is_on = np.array([space.dimensions[switch].value(code) in allowed for code in codes], bool)
            rows = rows[is_on[at]]
    return rows


def _cells(dimension: Dimension, codes: Floats) -> tuple[Ints, list[object]]:
    """The cell that each code falls in, and the value in the middle of each cell."""
    if isinstance(dimension, Choice):
        return codes.astype(np.int64), [value_text(choice) for choice in dimension.choices]
    count = min(dimension.size or _MOST_CELLS, _MOST_CELLS, max(int(len(codes) ** 0.5), 8))
    if count == dimension.size:
        return codes.astype(np.int64), list(dimension.values(np.arange(count, dtype=np.float64)))
    marks = (np.geomspace if dimension.log else np.linspace)(dimension.low, dimension.high, 2 * count + 1)
    return np.digitize(dimension.values(codes), marks[2:-1:2]), list(marks[1::2])


def _heat_map(contents: Contents, trials: Trials, winner: int, names: tuple[str, str]) -> HeatMap:
    space, rows = contents.space, _using(contents.space, trials, names)
    dimensions = [space.dimensions[name] for name in names]
    codes = [trials.points[rows, [*space.dimensions].index(name)] for name in names]
    (across, x), (up, y) = map(_cells, dimensions, codes)
    cell, merits = up * len(x) + across, trials.scores[rows] * contents.objective.sign
    highest = np.full(len(x) * len(y), -np.inf)
    np.maximum.at(highest, cell, merits)
    best = np.flatnonzero(merits == highest[cell])[::-1]  # so that the first of equals is written last

    def by_cell(values: Floats) -> Floats:
        grid = np.full(len(highest), np.nan)
        grid[cell[best]] = values
        return grid.reshape(len(y), len(x))

    x_found, y_found = (
        None if isinstance(each, Choice) else by_cell(each.values(own[best]))
        for each, own in zip(dimensions, codes, strict=True)
    )
    goal, star = objective_name(contents), np.searchsorted(rows, winner)
    return HeatMap(
        f"{names[1]} against {names[0]}",
        f"Each cell's best {goal}; the star is the winner. Trust a plateau, not a lone peak.",
        *names,
        x,
        y,
        by_cell(trials.scores[rows[best]]),
        (x[across[star]], y[up[star]]),
        contents.objective.minimise,
        value_label=goal,
        x_log=_is_log(dimensions[0]),
        y_log=_is_log(dimensions[1]),
        x_found=x_found,
        y_found=y_found,
    )


def _history(contents: Contents, trials: Trials) -> Chart:
    counted, sign = trials.complete, contents.objective.sign
    scores = trials.scores[counted]
    so_far = np.maximum.accumulate(scores * sign) * sign
    rises = np.append(np.flatnonzero(np.diff(so_far, prepend=np.nan) != 0), len(scores) - 1)
    series = [
        Series("trial", counted, scores, "points", 1),
        Series("best so far", counted[rises], so_far[rises], "steps", 0),
    ]
    caption = "A best that still climbs at the right asks for more trials; it climbs on pure noise too."
    return Chart("Search history", caption, series, "trial", objective_name(contents))


def _trade_off(contents: Contents, trials: Trials, best: int) -> Chart:
    counted, depths, returns = trials.complete, trials.columns["max_drawdown"], trials.columns["total_return"]
    ranked = counted[np.argsort(depths[counted])]
    frontier = ranked[np.diff(np.fmax.accumulate(returns[ranked]), prepend=-np.inf) > 0]
    frontier = frontier[np.diff(depths[frontier], append=np.inf) > 0]
    frontier = frontier[:: -(len(frontier) // _MOST_ON_THE_FRONTIER + 1)]

    def labels(rows: Ints) -> list[str]:
        used = (in_play(contents.space, params) for params in contents.space.batch(trials.points[rows]))
        return [", ".join(f"{name} = {value_text(value)}" for name, value in own.items()) for own in used]

    winner = np.array([best])
    series = [
        Series("trial", depths[counted], returns[counted], "points", 1),
        Series("best for its drawdown", depths[frontier], returns[frontier], "line", 0, labels(frontier)),
        Series("winner", depths[winner], returns[winner], "points", 5, labels(winner), "star"),
    ]
    caption = "Each trial on the search dates; up and to the left is better. The best of them flatter most."
    return Chart(
        "Return against drawdown", caption, series, "deepest drawdown", "return", True, x_percent=True
    )


def _by_parameter(contents: Contents, trials: Trials, name: str) -> Chart:
    dimension, goal = contents.space.dimensions[name], objective_name(contents)
    rows = _using(contents.space, trials, (name,))
    values = contents.space.columns(trials.points[rows])[name]
    x = [*map(value_text, values)] if isinstance(dimension, Choice) else values
    points = [Series("trial", x, trials.scores[rows], "points")]
    caption = "Trust a high crowd of points more than a lone one."
    return Chart(f"{goal} by {name}", caption, points, name, goal, x_log=_is_log(dimension))


def _best_trials(contents: Contents, trials: Trials) -> Table:
    space, counted, goal = contents.space, trials.complete, objective_name(contents)
    merits = contents.objective.merits(trials.columns)[counted]
    near = np.flatnonzero(merits >= np.partition(merits, -min(10, len(merits)))[-min(10, len(merits))])
    top = counted[near[np.argsort(-merits[near], kind="stable")[:10]]]
    used = [in_play(space, params) for params in space.batch(trials.points[top])]
    names = [name for name in space.dimensions if any(name in params for params in used)]
    figures = {"Return": ("total_return", "+"), "Drawdown": ("max_drawdown", "")} if contents.grades else {}
    rows = [
        (
            str(trial),
            number(trials.scores[trial], "{:,.0f}" if abs(trials.scores[trial]) >= 1000 else "{:.4g}"),
            *(percent(trials.columns[name][trial], sign) for name, sign in figures.values()),
            *(value_text(params[name]) if name in params else ABSENT for name in names),
        )
        for trial, params in zip(top, used, strict=True)
    ]
    fates = ", ".join(
        f"{count:,} {state.name.lower().replace('_', ' ')}" for state, count in trials.fates().items()
    )
    caption = f"{search_line(contents)} Of all trials: {fates}."
    if (np.diff(trials.scores[top] * contents.objective.sign) > 0).any():
        caption += " Trials that lose are ranked by the size of their loss."
    return Table("Best trials", ("Trial", goal, *figures, *names), rows, caption)


def search(contents: Contents) -> list[ReportItem]:
    if contents.searched is None or (best := contents.best_trial) is None:
        return []
    trials, space = contents.searched.trials, contents.space
    winner = in_play(space, space.batch(trials.points[best : best + 1])[0]) if space.dimensions else {}
    items: list[ReportItem] = [_best_trials(contents, trials), _history(contents, trials)]
    if "max_drawdown" in trials.columns and len(trials.complete) > 1:
        items.append(_trade_off(contents, trials, best))
    importance = contents.evidence.importance if contents.evidence else {}
    if shares := {name: share for name, share in importance.items() if name in winner}:
        caption = (
            "The share of the score's variation that each parameter explains; consider fixing the short bars."
        )
        bars = [Series("importance", list(shares), list(shares.values()), "bars")]
        items.append(Chart("Parameter importance", caption, bars, percent=True))
    names = list(shares or winner)
    # A switch, such as the model of a race, has one value wherever the parameters that it turns on take part.
    switches = [name for name in names if any(name in each.when for each in space.dimensions.values())]
    names = [name for name in names if name not in switches]
    items += [_by_parameter(contents, trials, name) for name in switches + (names if len(names) == 1 else [])]
    pairs = sorted(combinations(names[:4], 2), key=lambda pair: names.index(pair[0]) + names.index(pair[1]))
    return items + [_heat_map(contents, trials, best, pair) for pair in islice(pairs, _MOST_MAPS)]
