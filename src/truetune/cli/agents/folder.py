"""Keeping to the folder that the server was started in."""

import glob
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from truetune.core.errors import InputError

_PROSE = ("note", "constraints")  # a study's own keys. Further down, these may be symbols that name files


def require_inside(root: Path, study: str, settings: Mapping[str, Any], *paths: str | None) -> None:
    """`study` may be a study file. Any text in it or in `settings` may name a file, so all of it is checked."""
    folder, keys = root, {}
    for name in (study, *filter(None, paths)):
        _require(root, root, name)
    if study.lower().endswith(".toml"):
        from truetune.runs.study import read_study_file

        folder, keys = (root / study).parent, read_study_file(Path(study))
    for name in _texts(
        [own for table in (keys, settings) for key, own in table.items() if key not in _PROSE]
    ):
        _require(root, folder, name)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [own for key, own in value.items() if (key, own) != ("decimal", ".")]
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each)


def _require(root: Path, folder: Path, name: str) -> None:
    file, is_code, _ = name.rpartition(".py:")
    for reading in filter(None, [name, is_code and f"{file}.py"]):
        if not all(
            path.resolve().is_relative_to(root) for path in _reached(folder / Path(reading).expanduser())
        ):
            raise InputError(f"{name} leads outside the folder that the server was started in; copy it in")


def _reached(path: Path) -> Iterator[Path]:
    """The path, and the folders that writing it would make; then, since a link may lead out, what it matches
    and holds. Readers pass over hidden files too.
    """
    yield path
    yield from (parent for parent in path.parents if not parent.exists())
    for match in (str(path), *glob.iglob(str(path), recursive=True)):  # noqa: PTH207
        yield Path(match)
        yield from map(Path, glob.iglob(f"{glob.escape(match)}/**", recursive=True))  # noqa: PTH207
