"""Where a user's own state is kept, whatever folder they work in."""

import os
from pathlib import Path

import platformdirs

from truetune.core.errors import RunError


def user_home(otherwise: Path | None = None) -> Path:
    """`TRUETUNE_HOME`, or else the user's data folder; `otherwise` serves a user who has no writable one."""
    if named := os.environ.get("TRUETUNE_HOME"):
        places = [Path(named).expanduser()]
    else:
        places = [platformdirs.user_data_path("truetune", appauthor=False), *filter(None, [otherwise])]
    for place in places:
        try:
            place.mkdir(parents=True, exist_ok=True)
        except OSError:
            continue
        if os.access(place, os.W_OK):
            return place
    raise RunError(
        f"cannot write to {places[0]}; set TRUETUNE_HOME to a folder that can be written and is kept"
    )
