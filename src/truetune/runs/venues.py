"""The venues by name. Each is imported only when a study needs it."""

from pkgutil import resolve_name
from typing import Any

from truetune.core.errors import InputError, unknown
from truetune.core.venue import Venue
from truetune.venues.bars.external.definition import outside_venue

VENUES = {
    "bars": "truetune.venues.bars.venue:BarVenue",
    "markets": "truetune.venues.markets.venue:MarketVenue",
    "exchange": "truetune.venues.exchange.venue:ExchangeVenue",
    "options": "truetune.venues.options.venue:OptionVenue",
    "eras": "truetune.venues.bars.eras.venue:EraVenue",
    "external": "truetune.venues.bars.external.venue:ExternalVenue",
    "freqtrade": "truetune.venues.bars.external.freqtrade_strategy:FreqtradeVenue",
}
MIX = "mix"  # the venue that only `combine` and its records name
SHARED_NAMES = ("lightgbm", "linear", "forest")
GivenVenue = str | type[Venue]  # the name of one of ours, or the user's own


def venue_class(venue: GivenVenue) -> type[Venue]:
    if venue == MIX:
        venue = resolve_name("truetune.runs.mixing.venue:MixVenue")
    elif isinstance(venue, str):
        if venue not in VENUES:
            raise InputError(f'{unknown("venue", venue, VENUES)} (your own is named as "file.py:Class")')
        venue = resolve_name(VENUES[venue])
    if not (isinstance(venue, type) and issubclass(venue, Venue)):
        raise InputError(f"venue: {venue!r} is neither a venue's name nor a subclass of truetune.venue.Venue")
    return venue


def find_builtin(name: str, venue: GivenVenue | None, source: Any = None) -> tuple[GivenVenue, Any]:
    """The venue and the definition of the built-in strategy `name`. Venues may share a model's name."""
    known: list[str] = []
    if venue is None and name.lower() in SHARED_NAMES:
        venue = recognised_venue(source)
    for candidate in [venue] if venue else VENUES:
        builtins = venue_class(candidate).builtins
        if name.lower() in builtins:
            return candidate, builtins[name.lower()]
        known += builtins
    raise InputError(f'{unknown("strategy", name, known)} (your own is named as "file.py:function")')


def recognised_venue(source: Any) -> str | None:
    """The venue that claims a path or a table as plainly its own."""
    return next((name for name in VENUES if venue_class(name).recognises(source)), None)


def venue_of(definition: Any, source: Any) -> str:
    """A definition may name its venue in a `truetune_venue` attribute; else the data tells, or it is bars."""
    named = outside_venue(definition) or getattr(definition, "truetune_venue", None)
    return named or recognised_venue(source) or "bars"
