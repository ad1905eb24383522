"""Names and number formats that the terminal summary and the page share."""

import math
from collections.abc import Mapping
from typing import Any

from truetune.audit.case import HOLDOUT, SEARCH
from truetune.audit.verdict import Verdict
from truetune.core.calling import name_of
from truetune.core.clock import format_time
from truetune.core.report_items import Table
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


def outlook(verdict: Verdict) -> list[str]:
    """What to expect, and what to do."""
    lines = [f"Next: {verdict.next_step}"]
    if (expected := verdict.expected) and verdict.finding != "untrustworthy":
        lines.insert(
            0,
            f"Expect a Sharpe ratio of {expected.sharpe:.2f} from now on; nine times in ten it lies from "
            f"{expected.low:.2f} to {expected.high:.2f}.",
        )
    return lines


def research_lines(contents: Contents) -> list[str]:
    """What the run spent of its data, and what it was charged for earlier work."""
    if (spent := contents.spent) is None:
        return []
    trials = f"{spent.trials:,} trial(s)"
    if spent.trials > 1:
        trials += f", worth {spent.effective_trials:,.0f} independent one(s),"
    look = f"look {spent.looks} at the hold-out" if spent.opened_holdout else "no look at a hold-out"
    lines = [f"Spent: {trials} on the search dates, and {look}."]
    charges = contents.audit.charges if contents.audit else {}
    if any(charge.earlier for charge in charges.values()):
        times = ", ".join(
            f"{WINDOW_NAMES[name].lower()} {each.times:,.1f}x" for name, each in charges.items()
        )
        lines.append(f"Charged for {spent.earlier_runs:,} earlier run(s) on this data: {times}.")
    elif contents.audit:
        lines.append("Charged: nothing, since no other work has used these dates.")
    if contents.audit and spent.other_data_sets:
        lines.append(
            f"The same strategy was tried on {spent.other_data_sets:,} other data set(s). With no edge, up to "
            "1 in 20 of such tries gets GO; to judge the idea, tune it on all of them together."
        )
    return lines


def metric_cells(metrics: Mapping[str, float]) -> tuple[str, ...]:
    return tuple(number(metrics[name], form) for name, (_, form) in _METRICS.items())


def metric_tables(contents: Contents) -> list[Table]:
    """The pick beside its twins, the unseen dates first."""
    header, tables = ("", *(label for label, _ in _METRICS.values())), []
    for window, graded in reversed(list(contents.grades.items())):
        first, last = map(format_time, graded.ledger.times[[0, -1]])
        title = f"{WINDOW_NAMES[window]}, {first} to {last}"
        if window == SEARCH and contents.searched:
            title += " (chosen here, so flattering)"
        named = {pick_name(contents): graded.metrics, **graded.twin_metrics}
        tables.append(
            Table(title, header, [(name, *metric_cells(metrics)) for name, metrics in named.items()])
        )
    if walk := contents.walk_forward:
        title = f"Walk-forward, {format_time(walk.times[0])} to {format_time(walk.times[-1])}"
        tables.append(
            Table(title, header, [(f"re-tuned {len(walk.stretches)} times", *metric_cells(walk.metrics))])
        )
    return tables
