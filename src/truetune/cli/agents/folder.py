"""Keeping to the folder that the server was started in."""

import glob
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from truetune.core.errors import InputError

_NEVER_PATHS = ("note", "decimal", "date_format", "constraints")


def require_inside(root: Path, study: str, settings: Mapping[str, Any], *paths: str | None) -> None:
    """`study` may be a study file. Any text in it or in `settings` may name a file, so all of it is checked."""
    folder, keys = root, {}
    for name in (study, *filter(None, paths)):
        _require(root, root, name)
    if study.lower().endswith(".toml"):
        from truetune.runs.study import read_study_file

        folder, keys = (root / study).parent, read_study_file(Path(study))
    for name in _texts([keys, settings]):
        _require(root, folder, name)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [own for key, own in value.items() if key not in _NEVER_PATHS]
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each)


def _require(root: Path, folder: Path, name: str) -> None:
    file, is_code, _ = name.rpartition(".py:")
    for path in _reached(folder / Path(f"{file}.py" if is_code else name).expanduser()) if name else ():
        if not path.resolve().is_relative_to(root):
            raise InputError(f"{name} leads outside the folder that the server was started in; copy it in")


def _reached(path: Path) -> Iterator[Path]:
    """The path; then, since a link may lead out, what it matches and holds. Readers pass over hidden files too."""
    yield path
    for match in (str(path), *glob.iglob(str(path), recursive=True)):  # noqa: PTH207
        yield Path(match)
        yield from map(Path, glob.iglob(f"{glob.escape(match)}/**", recursive=True))  # noqa: PTH207
