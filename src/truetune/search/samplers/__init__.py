"""The samplers by name, and the choice of sampler and budget where a study leaves them open."""

from pkgutil import resolve_name
from typing import Any

from truetune.core.errors import InputError, unknown
from truetune.core.space import Space
from truetune.search.plan import MAX_TRIALS, Plan, SearchSettings
from truetune.search.samplers.base import Sampler, walk_grid

# Imported when used: Optuna is slow to load.
_BUILT_IN = {"grid": "sweeps:Grid", "random": "sweeps:Sobol", "anneal": "anneal:Anneal", "tpe": "tpe:TPE"}
_CHEAP_TRIALS, _COSTLY_TRIALS = 2000, 100
_MOST_FOR_TPE = 1000  # its cost per trial grows with the trials before


def sampler_class(sampler: Any) -> type[Sampler]:
    if isinstance(sampler, str):
        if sampler not in _BUILT_IN:
            raise InputError(f"search.sampler: {unknown('sampler', sampler, ['auto', *_BUILT_IN])}")
        sampler = resolve_name(f"{__name__}.{_BUILT_IN[sampler]}")
    if not (isinstance(sampler, type) and issubclass(sampler, Sampler)):
        raise InputError(f"search.sampler: {sampler!r} is neither a sampler's name nor a subclass of Sampler")
    return sampler


def _fits(space: Space, budget: int) -> bool:
    """Whether `budget` covers every allowed point of the grid."""
    if space.size is None or space.size > max(20 * budget, 4096):
        return False
    return (
        space.size <= budget or len({p for part in walk_grid(space, scattered=False) for p in part}) <= budget
    )


def make_plan(
    space: Space,
    settings: SearchSettings,
    seed: int,
    costly: bool,
    can_prune: bool,
    usual_trials: int | None = None,
) -> Plan:
    """Spell out the search that `settings` ask for."""
    sampler = settings.sampler.lower() if isinstance(settings.sampler, str) else settings.sampler
    trials = settings.trials or usual_trials or (_COSTLY_TRIALS if costly else _CHEAP_TRIALS)
    if sampler == "auto":
        adaptive = "tpe" if costly and trials <= _MOST_FOR_TPE else "anneal"
        sampler = "grid" if _fits(space, trials) else adaptive
    sampler_class(sampler)
    legs: tuple[int, ...] = (trials,)
    if timed := settings.trials is None and settings.seconds is not None:
        # No count to cool towards: anneal over legs that each grow fourfold.
        first = 32 if costly else 512
        trials, legs = MAX_TRIALS, tuple(first * 4**leg for leg in range(10))
    elif settings.trials is None and sampler == "grid" and space.size is not None:
        if space.size > MAX_TRIALS:
            raise InputError(
                f"the grid has {space.size:,} points and the limit is {MAX_TRIALS:,}; "
                "set search.trials to sample it, or take larger steps"
            )
        trials, legs = space.size, (space.size,)
    if settings.prune and not can_prune:
        raise InputError("search.prune: a plain function gives no early results to prune by")
    prune = can_prune and costly and sampler != "grid" if settings.prune is None else settings.prune
    if settings.guess is not None:
        _check_guess(space, settings.guess)
    return Plan(sampler, seed, trials, legs, costly, prune, settings.guess, timed)


def _check_guess(space: Space, guess: dict[str, Any]) -> None:
    for name, value in guess.items():
        if name not in space.dimensions and name not in space.fixed:
            raise InputError(f"search.guess: {unknown('parameter', name, [*space.dimensions, *space.fixed])}")
        if name in space.dimensions and not space.dimensions[name].covers(value):
            raise InputError(f"search.guess: {name} = {value!r} is outside its range; widen the range")
    if not space.allows(space.point(guess)):
        raise InputError(f"search.guess breaks a constraint: {', '.join(space.constraints)}")
