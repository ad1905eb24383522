"""The venues by name. Each is imported only when a study needs it."""

from pkgutil import resolve_name
from typing import Any

from truetune.core.errors import InputError, unknown
from truetune.core.waist import Venue

VENUES = {
    "bars": "truetune.bars.venue:BarVenue",
}


def venue_class(name: str) -> type[Venue]:
    if name not in VENUES:
        raise InputError(unknown("venue", name, VENUES))
    venue: type[Venue] = resolve_name(VENUES[name])
    return venue


def find_builtin(name: str, venue: str | None) -> tuple[str, Any]:
    """The venue and the definition of the built-in strategy `name`."""
    known: list[str] = []
    for candidate in [venue] if venue else VENUES:
        builtins = venue_class(candidate).builtins
        if name.lower() in builtins:
            return candidate, builtins[name.lower()]
        known += builtins
    raise InputError(f'{unknown("strategy", name, known)} (your own is named as "file.py:function")')


def venue_of(definition: Any) -> str:
    """A definition names its venue in a `truetune_venue` attribute; a bare function trades bars."""
    return str(getattr(definition, "truetune_venue", "bars"))
