"""The shipped example studies."""

import shutil
from pathlib import Path

from truetune.core.errors import InputError, RunError, unknown

_FOLDER = Path(__file__).parents[1] / "examples"
# Shipped once, for every example that names them.
_SHARED = ("bars/prices.csv.gz", "value_bets/matches.csv.gz", "early_exit/histories.csv.gz")
STUDY_FILE = "study.toml"


def example_names() -> list[str]:
    return sorted(study.parent.name for study in _FOLDER.glob(f"*/{STUDY_FILE}"))


def copy_example(name: str, folder: Path) -> list[Path]:
    """Write an example's files into `folder`. A file that is there already, and differs, is never replaced."""
    if name not in example_names():
        raise InputError(unknown("example", name, example_names()))
    sources = sorted((_FOLDER / name).iterdir())
    study = (_FOLDER / name / STUDY_FILE).read_text(encoding="utf-8")
    sources += [_FOLDER / each for each in _SHARED if f'"{Path(each).name}"' in study]
    copies = {source: folder / source.name for source in sources if source.is_file()}
    for source, copy in copies.items():
        if copy.exists() and copy.read_bytes() != source.read_bytes():
            raise RunError(f"{copy} exists and differs from the example's; move it, or use another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for source, copy in copies.items():
            if not copy.exists():
                shutil.copyfile(source, copy)
    except OSError as error:
        raise RunError(f"cannot write the example into {folder}: {error.strerror}") from None
    return list(copies.values())
