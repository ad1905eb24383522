"""Where a user's own state and caches are kept, also on a machine with no writable home."""

import os
import stat
import tempfile
from contextlib import suppress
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


def cache_folder() -> Path | None:
    """`TRUETUNE_CACHE`, else the user's cache folder, else a private temporary one. None if none can be written."""
    if chosen := os.environ.get("TRUETUNE_CACHE"):
        return Path(chosen)
    with suppress(RuntimeError):  # the user has no home at all
        usual = platformdirs.user_cache_path("truetune")
        if is_writable(usual):
            return usual
    with suppress(OSError):
        return _private_temporary_folder()
    return None


def is_writable(folder: Path) -> bool:
    """The folder is made if it is missing. A home that cannot be found leaves a relative path, which is no use."""
    if not folder.is_absolute():
        return False
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _private_temporary_folder() -> Path | None:
    """Compiled code is loaded from it, so one that another user made or can write to is passed over."""
    if not hasattr(os, "getuid"):  # Windows gives each user a temporary folder
        return Path(tempfile.gettempdir(), "truetune-cache")
    folder = Path(tempfile.gettempdir(), f"truetune-cache-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    is_private = stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077
    return folder if is_private else None
