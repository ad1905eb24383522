"""Names and number formats that the terminal summary and the page share."""

from typing import Any

from truetune.core.calling import name_of
from truetune.core.clock import DAY, HOUR, MINUTE, SECOND, YEAR, format_time
from truetune.core.numerals import counted
from truetune.core.protocols import Pick
from truetune.core.space import Params, Space
from truetune.report.contents import Contents

ABSENT = "-"
MONTH = YEAR // 12
_UNITS = {"year": YEAR, "month": MONTH, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND}


def length_text(length: float) -> str:
    """Nanoseconds, in the largest unit of which there are two."""
    unit = next((unit for unit, size in _UNITS.items() if length >= 2 * size), "second")
    return f"{length / YEAR:.1f} years" if unit == "year" else counted(length / _UNITS[unit], unit)


def time_text(time: int) -> str:
    """To the minute."""
    return format_time(time)[:16].replace("T", " ")


def dates_text(first: int, last: int) -> str:
    """The time of day is left out where it no longer matters."""
    width = 16 if last - first < 3 * DAY else 10
    return f"{time_text(first)[:width]} to {time_text(last)[:width]}"


def value_text(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else name_of(value) if callable(value) else str(value)


def in_play(space: Space, params: Params) -> Params:
    """The searched parameters that take part. In a race, those of the other models do not."""
    is_conditional = any(each.when for each in space.dimensions.values())
    idle = space.switched_off(space.point(params)) if is_conditional else []
    return {name: params[name] for name in space.dimensions or space.fixed if name not in idle}


def params_text(contents: Contents, pick: Pick | None = None) -> str:
    """The searched parameters of a pick; for a blend, the span of each over its members."""
    members = [in_play(contents.space, params) for params in (contents.pick if pick is None else pick)]
    parts = []
    for name in dict.fromkeys(name for params in members for name in params):
        values = list(
            {value_text(params[name]): params[name] for params in members if name in params}.values()
        )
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
