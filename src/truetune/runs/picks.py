"""A pick as `params.json` spells it."""

from collections.abc import Mapping, Sequence
from typing import Any

from truetune.core.errors import InputError, unknown
from truetune.core.protocols import Pick
from truetune.core.space import Params, Space
from truetune.io.documents import plain_data


def exported(pick: Pick) -> Params:
    """What `params.json` holds: the parameters themselves, or a blend's members under "blend"."""
    return dict(pick[0]) if len(pick) == 1 else {"blend": list(pick)}


def imported(space: Space, given: Mapping[str, Any]) -> tuple[list[Params], list[str]]:
    """The pick that a `params.json` spells, and a note for each value that is not the one expected."""
    members = given["blend"] if set(given) == {"blend"} and isinstance(given["blend"], list) else [given]
    if not members or not all(isinstance(member, Mapping) for member in members):
        raise InputError('params: "blend" must be a list of parameter sets')
    notes: list[str] = []
    pick = [_completed(space, member, notes) for member in members]
    return pick, list(dict.fromkeys(notes))


def _completed(space: Space, given: Mapping[str, Any], notes: list[str]) -> Params:
    names = [*space.dimensions, *space.fixed]
    if strange := [name for name in given if name not in (*names, *space.optional)]:
        raise InputError(f"params: {unknown('parameter', strange[0], [*names, *space.optional])}")
    params = {name: value for name, value in given.items() if name not in names}
    for name in names:
        is_fixed = name in space.fixed
        if name in given:
            # JSON turns a tuple into a list and a function into its name: take the original back.
            own = [space.fixed[name]] if is_fixed else getattr(space.dimensions[name], "choices", [])
            params[name] = next((each for each in own if plain_data(each) == given[name]), given[name])
            if is_fixed and params[name] is not own[0]:
                notes.append(f"{name} = {given[name]!r} from the parameters replaces the study's {own[0]!r}.")
        elif is_fixed:
            params[name] = space.fixed[name]
        elif name in space.defaults:
            params[name] = space.defaults[name]
            notes.append(f"{name} was not given, so it is at its default of {params[name]!r}.")
        else:
            raise InputError(f"params: {name!r} is missing and has no default; give it a value")
    return params


def imported_pick(space: Space, members: Sequence[Mapping[str, Any]]) -> list[Params]:
    """A pick that was stored as JSON."""
    return [params for member in members for params in imported(space, member)[0]]
