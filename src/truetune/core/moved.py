"""Stored models and definitions name our classes by their modules, some of which have moved since."""

_MOVED = {
    "truetune.bars.models.entrants": "truetune.learn.estimators",
    **{
        f"truetune.{name}.": f"truetune.venues.{name}." for name in ("bars", "markets", "exchange", "options")
    },
}


def todays_name(stored: str) -> str:
    was = next(filter(stored.startswith, _MOVED), None)
    return stored if was is None else _MOVED[was] + stored.removeprefix(was)
