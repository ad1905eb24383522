"""Names and number formats that the terminal summary and the page share."""

import math
from collections.abc import Mapping
from typing import Any

from truetune.audit.auditor import HOLDOUT, SEARCH
from truetune.core.calling import name_of
from truetune.core.clock import spell
from truetune.core.exhibits import Table
from truetune.report.contents import Contents

WINDOW_NAMES = {SEARCH: "Search dates", HOLDOUT: "Hold-out"}
_METRICS = {
    "sharpe": ("Sharpe", "{:.2f}"),
    "total_return": ("Return", "{:+,.1%}"),
    "annual_growth": ("A year", "{:+,.1%}"),
    "max_drawdown": ("Drawdown", "{:.1%}"),
    "trades": ("Trades", "{:,.0f}"),
    "hit_rate": ("Won", "{:.0%}"),
}


def number(value: float | None, form: str = "{:.2f}") -> str:
    if value is None or not math.isfinite(value):
        return "undefined"
    return f"{value:.2g}" if abs(value) >= 1e12 else form.format(value)


def value_text(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else name_of(value) if callable(value) else str(value)


def params_text(contents: Contents, pick: Any = None) -> str:
    """The searched parameters of a pick; for a blend, the span of each over its members."""
    pick = contents.pick if pick is None else pick
    parts = []
    for name in (contents.space.dimensions or contents.space.fixed) if pick else ():
        values = list({value_text(params[name]): params[name] for params in pick}.values())
        if len(values) > 1 and all(isinstance(value, int | float) for value in values):
            parts.append(f"{name} = {value_text(min(values))} to {value_text(max(values))}")
        else:
            parts.append(f"{name} = {' or '.join(map(value_text, values))}")
    return ", ".join(parts) or "none"


def objective_name(contents: Contents) -> str:
    goal = contents.objective.goal
    return goal if isinstance(goal, str) else name_of(goal)


def pick_name(contents: Contents) -> str:
    return "blend" if len(contents.pick) > 1 else "tuned" if contents.searched else "strategy"


def headlines(contents: Contents) -> list[str]:
    """What was searched, and what was picked."""
    lines = []
    if searched := contents.searched:
        sampler = searched.plan.sampler
        sampler = sampler if isinstance(sampler, str) else name_of(sampler)
        lines.append(f"{len(searched.trials):,} trials ({sampler}) in {searched.seconds:.2f} s")
        if contents.best_trial is not None:
            lines[0] += f"; best {objective_name(contents)} {searched.trials.scores[contents.best_trial]:.4g}"
    elif contents.grades:
        lines.append(
            f"{objective_name(contents)} on the search dates: {contents.grades[SEARCH].metrics['score']!r}"
        )
    if contents.pick:
        label = f"Blend of {len(contents.pick)} bootstrap winners" if len(contents.pick) > 1 else "Parameters"
        lines.append(f"{label}: {params_text(contents)}")
    return lines


def metric_cells(metrics: Mapping[str, float]) -> tuple[str, ...]:
    return tuple(number(metrics[name], form) for name, (_, form) in _METRICS.items())


def metric_tables(contents: Contents) -> list[Table]:
    """The pick beside its twins, the unseen dates first."""
    header, tables = ("", *(label for label, _ in _METRICS.values())), []
    for window, graded in reversed(list(contents.grades.items())):
        title = f"{WINDOW_NAMES[window]}, {spell(graded.ledger.times[0])} to {spell(graded.ledger.times[-1])}"
        if window == SEARCH and contents.searched:
            title += " (chosen here, so flattering)"
        named = {pick_name(contents): graded.metrics, **graded.twin_metrics}
        tables.append(
            Table(title, header, [(name, *metric_cells(metrics)) for name, metrics in named.items()])
        )
    if walk := contents.walk_forward:
        title = f"Walk-forward, {spell(walk.times[0])} to {spell(walk.times[-1])}"
        tables.append(
            Table(title, header, [(f"re-tuned {len(walk.stretches)} times", *metric_cells(walk.metrics))])
        )
    return tables
