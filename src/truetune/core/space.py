"""The parameters of a strategy: which are searched, over what, and which stay fixed."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core import constraints as rules
from truetune.core.arrays import Bools, Floats
from truetune.core.dimensions import Choice, Dimension, parse_dimension, plain
from truetune.core.errors import InputError, unknown

Params = dict[str, Any]
# One code for each searched parameter, in the space's order.
Point = tuple[float, ...]
_ANSWERS_KEPT = 50_000


def as_points(rows: Floats) -> list[Point]:
    # By columns: a list for every row would keep the garbage collector busy.
    return list(zip(*rows.T.tolist(), strict=True)) if rows.shape[1] else [()] * len(rows)


def _listed(wanted: Any) -> Sequence[Any]:
    return wanted if isinstance(wanted, list | tuple) else [wanted]


@dataclass(frozen=True)
class Space:
    """Searched `dimensions`, `fixed` values, the `constraints` between them, and untuned `defaults`."""

    dimensions: Mapping[str, Dimension]
    fixed: Mapping[str, Any] = field(default_factory=dict)
    constraints: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    cheap: tuple[str, ...] = ()  # in a search that fits models, the dimensions whose change costs no fit
    optional: tuple[
        str, ...
    ] = ()  # settings that given parameters may replace, though they are not in the space

    def fit_of(self, point: Point) -> Point:
        """The codes that are not `cheap`: points that agree in them share their fits."""
        return tuple(
            code for name, code in zip(self.dimensions, point, strict=True) if name not in self.cheap
        )

    @classmethod
    def parse(
        cls,
        specs: Mapping[str, Any],
        defaults: Mapping[str, Any] | None = None,
        constraints: Iterable[str] = (),
    ) -> "Space":
        """A space from what users write. A parameter with a default and no spec stays at its default."""
        defaults = dict(defaults or {})
        dimensions: dict[str, Dimension] = {}
        fixed = {name: value for name, value in defaults.items() if name not in specs}
        for name, spec in specs.items():
            try:
                dimension = parse_dimension(spec, defaults.get(name))
            except InputError as error:
                raise InputError(f"space.{name}: {error}") from None
            if dimension is None:
                fixed[name] = plain(spec)
            else:
                dimensions[name] = dimension
        _settle_conditions(dimensions, fixed, defaults)
        constraints = tuple(dict.fromkeys(constraints))
        for rule in constraints:
            rules.check_names(rule, [*dimensions, *fixed])
        return cls(dimensions, fixed, constraints, defaults)

    @cached_property
    def size(self) -> int | None:
        """Points on the full grid, before constraints and conditions; None with a continuous range."""
        sizes = [dimension.size or 0 for dimension in self.dimensions.values()]
        return math.prod(sizes) or None

    @property
    def untuned(self) -> Params | None:
        """The parameters of someone who never searched; None when a searched one has no default."""
        if any(name not in self.defaults for name in self.dimensions):
            return None
        return {**{name: self.defaults[name] for name in self.dimensions}, **self.fixed}

    def point(self, params: Mapping[str, Any]) -> Point:
        """The point nearest to `params`. A parameter left out takes its default."""
        given = {**self.defaults, **params}
        return self.settled(tuple(dim.code(plain(given.get(name))) for name, dim in self.dimensions.items()))

    def params(self, point: Point) -> Params:
        pairs = zip(self.dimensions.items(), point, strict=True)
        return {**{name: dimension.value(code) for (name, dimension), code in pairs}, **self.fixed}

    def columns(self, points: Floats) -> dict[str, NDArray[Any]]:
        """The values of each searched parameter, for a matrix with a point in each row."""
        return {name: dim.values(points[:, i]) for i, (name, dim) in enumerate(self.dimensions.items())}

    def batch(self, points: Floats) -> list[Params]:
        batch = [dict(self.fixed) for _ in range(len(points))]
        for name, column in self.columns(points).items():
            for params, value in zip(batch, column.tolist(), strict=True):
                params[name] = value
        return batch

    def spread(self, shares: Floats) -> Floats:
        """Points for a matrix of shares in [0, 1), one column for each searched parameter."""
        points = np.empty_like(shares)
        for i, dimension in enumerate(self.dimensions.values()):
            points[:, i] = dimension.spread(shares[:, i])
        return points

    def corners(self) -> list[Params]:
        """Every range at its low end and at its high end, with each choice somewhere."""
        sizes = [each.size for each in self.dimensions.values() if isinstance(each, Choice)]
        ranged = np.array([not isinstance(each, Choice) for each in self.dimensions.values()], bool)
        count = min(max(sizes, default=1), 16)
        shares = [
            np.where(ranged, end, (turn + 0.5) / count) for end in (0, 1 - 1e-12) for turn in range(count)
        ]
        return self.batch(self.spread(np.array(shares)))

    def allows(self, point: Point) -> bool:
        if not self.constraints:
            return True
        if (answer := self._answers.get(point)) is None:
            params = self.params(point)
            answer = all(rules.holds(rule, params) for rule in self.constraints)
            if len(self._answers) < _ANSWERS_KEPT:
                self._answers[point] = answer
        return answer

    @cached_property
    def _answers(self) -> dict[Point, bool]:
        """Repeats of a search ask about the same points again and again."""
        return {}

    def allowed(self, points: Floats) -> list[Point]:
        """The rows that keep the constraints, each settled."""
        return as_points(self.allowed_rows(points))

    def allowed_rows(self, points: Floats) -> Floats:
        if self.is_conditional:
            points = np.array([self.settled(point) for point in points.tolist()]).reshape(points.shape)
        keep: Bools = np.ones(len(points), dtype=bool)
        columns = {**self.fixed, **self.columns(points)}
        with np.errstate(all="ignore"):
            for rule in self.constraints:
                keep &= np.asarray(rules.holds(rule, columns), dtype=bool)
        return points[keep]

    @cached_property
    def is_conditional(self) -> bool:
        return any(dimension.when for dimension in self.dimensions.values())

    def switched_off(self, point: Sequence[float]) -> list[str]:
        """The conditional parameters that play no part at `point`."""
        off: list[str] = []
        if self.is_conditional:
            params = self.params(tuple(point))
            for name, dimension in self.dimensions.items():
                if any(on in off or params[on] not in _listed(want) for on, want in dimension.when.items()):
                    off.append(name)
        return off

    def settled(self, point: Sequence[float]) -> Point:
        """`point` with switched-off parameters at their defaults, so that they make no new point."""
        if not (self.is_conditional and (off := self.switched_off(point))):
            return tuple(point)
        pairs = zip(self.dimensions.items(), point, strict=True)
        return tuple(
            dim.code(self.defaults.get(name)) if name in off else code for (name, dim), code in pairs
        )

    def describe(self) -> dict[str, Any]:
        """The space as a study file would spell it."""
        fixed = {name: _fixed_spec(value) for name, value in self.fixed.items()}
        return {**{name: dimension.describe() for name, dimension in self.dimensions.items()}, **fixed}


def _fixed_spec(value: Any) -> Any:
    # Written bare, a list, tuple or table would read back as something to search.
    return {"choices": [value]} if isinstance(value, list | tuple | Mapping) else value


def _settle_conditions(dimensions: dict[str, Dimension], fixed: Params, defaults: Params) -> None:
    """Check each `when`, and decide now the ones that look at fixed parameters."""
    earlier: list[str] = []
    for name, dimension in list(dimensions.items()):
        for other, wanted in dimension.when.items():
            if other not in dimensions and other not in fixed:
                raise InputError(f"space.{name}.when: {unknown('parameter', other, [*dimensions, *fixed])}")
            if other in dimensions and other not in earlier:
                raise InputError(f"space.{name} depends on {other!r}; list {other!r} before it")
            switch = dimensions.get(other)
            if isinstance(switch, Choice) and not any(value in switch.choices for value in _listed(wanted)):
                raise InputError(f"space.{name}.when: {other} is never {wanted!r}; it takes {switch.choices}")
        never = any(on in fixed and fixed[on] not in _listed(want) for on, want in dimension.when.items())
        if never or dimension.size == 1:
            fixed[name] = dimensions.pop(name).value(dimension.code(defaults.get(name)))
        else:
            open_conditions = {on: want for on, want in dimension.when.items() if on in dimensions}
            dimensions[name] = replace(dimension, when=open_conditions)
            earlier.append(name)
