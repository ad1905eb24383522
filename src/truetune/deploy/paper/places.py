"""Where a strategy's journal and broker's file lie. The working folder has no say."""

from pathlib import Path

from truetune.deploy.registry.stored import StoredRun
from truetune.io.documents import read_versioned, write_json
from truetune.runs.record import study_places

FORMAT_VERSION = 1
_POINTER = "paper.json"


def default_journal(run: StoredRun) -> Path:
    return _folder(run) / f"{run.run_id}{'' if run.promoted else '-unpromoted'}.sqlite"


def orders_file(run: StoredRun, journal: Path | None) -> Path:
    """Only what is in production writes to the file that a broker's script keeps reading."""
    if run.in_production and not journal:
        return _folder(run) / "orders.json"
    journal = journal or default_journal(run)
    return journal.with_name(f"{journal.stem}.orders.json")


def _folder(run: StoredRun) -> Path:
    """paper/<name> beside the registry, or in the study's folder for a run that is not promoted.

    Journals of format 1 lie wherever their command was started. One that is found there stays where the broker's
    script expects it, and a pointer leads later calls to it.
    """
    owner = run.folder.resolve().parent if run.promoted else run.folder.resolve()
    if (owner / _POINTER).exists():
        places = read_versioned(owner / _POINTER, "a journal's place", FORMAT_VERSION, ["folder"])["folder"]
        moved_too, stayed = ((owner / place).resolve() for place in reversed(places))
        return _shown(moved_too if moved_too.is_dir() else stayed)
    study = run.study()[0].folder.resolve()
    usual, *others = (
        base / "paper" / run.name for base in (owner.parents[1] if run.promoted else study, Path.cwd(), study)
    )
    versions = [each.name for each in owner.iterdir()] if run.promoted else [f"{run.run_id}-unpromoted"]
    in_use = [
        folder
        for folder in (usual, *others)
        if any((folder / f"{name}.sqlite").exists() for name in versions)
    ]
    if in_use and in_use[0] != usual:
        write_json(
            owner / _POINTER, {"format_version": FORMAT_VERSION, "folder": study_places(in_use[0], owner)}
        )
    return _shown(in_use[0] if in_use else usual)


def _shown(folder: Path) -> Path:
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
