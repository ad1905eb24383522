"""`registry.json`: the versions of one name, and which is in production. Replacing it is what promotes."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from truetune.core.errors import InputError, unknown
from truetune.io.documents import read_versioned, utc_now, write_json

FORMAT_VERSION = 1
INDEX, CARD, WEIGHTS = "registry.json", "card.json", "model.skops"


def folder_name(name: str) -> str:
    """A strategy's name as one that any file system takes."""
    return re.sub(r"[^\w.-]+", "_", name).strip("._-")[:80] or "strategy"


def names_in(registry: Path) -> list[str]:
    return sorted(path.parent.name for path in registry.glob(f"*/{INDEX}"))


def refuse_lost_index(folder: Path) -> None:
    if cards := sorted(folder.glob(f"[!.]*/{CARD}")):
        raise InputError(
            f"{folder} has versions but no {INDEX}; to rebuild it, promote the one that belongs in "
            f"production, as in: truetune promote {cards[-1].parent}"
        )


@dataclass
class Index:
    folder: Path
    versions: list[str] = field(default_factory=list)  # run ids; version 1 comes first
    history: list[dict[str, Any]] = field(default_factory=list)  # the last entry is in production

    @classmethod
    def read(cls, folder: Path) -> "Index":
        """Empty for a name that has no version yet."""
        if not (folder / INDEX).exists():
            return cls(folder)
        stored = read_versioned(folder / INDEX, "a registry", FORMAT_VERSION, ("versions", "history"))
        return cls(folder, stored["versions"], stored["history"])

    @classmethod
    def named(cls, name: str, registry: Path) -> "Index":
        if name not in (names := names_in(registry)):
            refuse_lost_index(registry / name)
            raise InputError(f"in {registry}: {unknown('promoted strategy', name, names)}")
        return cls.read(registry / name)

    @property
    def current(self) -> str:
        return str(self.history[-1]["run_id"])

    def find(self, version: int | str | None) -> str:
        """The run id for a version's number or run id; for None, the one in production."""
        if version is None:
            return self.current
        numbered = {str(number): run_id for number, run_id in enumerate(self.versions, start=1)}
        found = numbered.get(str(version).removeprefix("v"), str(version))
        if found not in self.versions:
            raise InputError(f"{self.folder.name} has no version {version}; it has 1 to {len(self.versions)}")
        return found

    def before_current(self) -> str:
        """What was in production when the current version was last promoted."""
        for at in range(len(self.history) - 1, 0, -1):
            if (self.history[at]["action"], self.history[at]["run_id"]) == ("promote", self.current):
                return str(self.history[at - 1]["run_id"])
        raise InputError(f"{self.folder.name} had no version in production before this one")

    def switch_to(self, run_id: str, action: str) -> None:
        if run_id not in self.versions:
            self.versions.append(run_id)
        if not self.history or self.current != run_id:
            self.history.append({"time": utc_now(), "action": action, "run_id": run_id})
        content = {"format_version": FORMAT_VERSION, "versions": self.versions, "history": self.history}
        write_json(self.folder / INDEX, content)
