"""A study: what to tune, on what, and how. It comes from a TOML file or from Python."""

import datetime
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator

from truetune.audit.auditor import AuditSettings
from truetune.core.costs import AnnualRate
from truetune.core.dimensions import Range
from truetune.core.errors import InputError, unknown
from truetune.core.objective import Limits
from truetune.core.settings import Settings
from truetune.io.documents import read_json
from truetune.runs.definitions.running import stop_if_loading
from truetune.search.plan import SearchSettings
from truetune.search.walk_forward import WalkForwardSettings

_LARGEST_FILE = 2**20
_PLAIN_VALUES = (str, int, float, range, Path, datetime.date, np.generic, np.ndarray, Range, Settings)


class StudySettings(Settings):
    """The keys that mean the same for every venue."""

    strategy: Any
    data: Any = None  # with none, `strategy` is a plain function from parameters to one number
    venue: Any = None  # a name, "file.py:Class", or a Venue subclass
    objective: Any = None
    direction: Literal["maximise", "minimise"] | None = None
    seed: int = 0
    holdout: Any = 0.25
    risk_free: AnnualRate = 0.0
    pick: Literal["best", "blend"] = "best"
    note: str = ""  # shown with the results, such as where the data comes from
    space: dict[str, Any] = Field(default_factory=dict)
    constraints: list[str] = Field(default_factory=list)
    limits: Limits = Limits()
    search: SearchSettings = SearchSettings()
    audit: AuditSettings = AuditSettings()
    walk_forward: WalkForwardSettings | None = None

    @field_validator("direction", "pick", mode="before")
    @classmethod
    def _any_case(cls, word: Any) -> Any:
        return word.lower().replace("mize", "mise") if isinstance(word, str) else word

    @field_validator("constraints", mode="before")
    @classmethod
    def _one_or_many(cls, rules: Any) -> Any:
        return [rules] if isinstance(rules, str) else rules

    @field_validator("holdout")
    @classmethod
    def _share_or_date(cls, holdout: Any) -> float | str:
        if isinstance(holdout, str) and (share := re.fullmatch(r"(0?\.\d+|0)|(\d\d?) ?%", holdout)):
            return float(share[1] or int(share[2]) / 100)
        if isinstance(holdout, int | float) and 0 <= holdout < 1:
            return float(holdout)
        if isinstance(holdout, datetime.date):
            return holdout.isoformat()
        try:
            datetime.datetime.fromisoformat(holdout)
        except (TypeError, ValueError):
            raise ValueError(
                f"{holdout!r} is neither a share from 0 to below 1 nor a date like 2020-01-31"
            ) from None
        return str(holdout)


@dataclass(frozen=True)
class Study:
    settings: StudySettings
    tables: Mapping[str, Any]  # the other keys, for the venue to read
    folder: Path  # paths are relative to it

    @classmethod
    def of(cls, keys: Mapping[str, Any], folder: Path) -> "Study":
        shared = {key: value for key, value in keys.items() if key in StudySettings.model_fields}
        tables = {key: value for key, value in keys.items() if key not in shared}
        if misplaced := [key for key in tables if key in SearchSettings.model_fields]:
            raise InputError(f"{misplaced[0]!r} belongs in the [search] table")
        chains = options.get("chains") if isinstance(options := tables.get("options"), Mapping) else None
        if shared.get("data") is None and chains is not None and not isinstance(chains, Mapping):
            shared["data"] = chains  # quotes bring the underlying's prices with them
        if "strategy" not in shared:
            raise InputError(f"the study names no strategy; add one (it has: {', '.join(keys) or 'nothing'})")
        return cls(StudySettings.parse(shared), tables, folder.resolve())

    @property
    def objects(self) -> dict[tuple[str, ...], Any]:
        """What the study holds as code rather than as text, each under its key and its key in that table."""
        settings, sampler = self.settings, {"sampler": self.settings.search.sampler}
        choices = {name: getattr(spec, "choices", spec) for name, spec in settings.space.items()}
        space = {name: settings.space[name] for name, each in choices.items() if holds_code(each)}
        keys = {
            "strategy": settings.strategy,
            "objective": settings.objective,
            "venue": settings.venue,
            "search": sampler,
            "space": space,
        }
        found: dict[tuple[str, ...], Any] = {}
        for key, value in (keys | {key: each for key, each in self.tables.items() if key != "costs"}).items():
            if isinstance(value, Mapping):
                found |= {(key, inner): each for inner, each in value.items() if holds_code(each)}
            elif holds_code(value):
                found[key,] = value
        return found

    def refuse_keys_beyond(self, venue_keys: tuple[str, ...]) -> None:
        known = [*StudySettings.model_fields, *SearchSettings.model_fields, *venue_keys]
        if strange := [key for key in self.tables if key not in venue_keys]:
            raise InputError(unknown("setting", strange[0], known))


def holds_code(value: Any) -> bool:
    """Whether a record could only name `value`, or a part of it."""
    if isinstance(value, Mapping | list | tuple | set):
        return any(map(holds_code, value.values() if isinstance(value, Mapping) else value))
    return value is not None and not isinstance(value, _PLAIN_VALUES)


def gather_study(strategy: Any, data: Any, settings: Mapping[str, Any]) -> Study:
    """The study that a call in Python spells: a study file with changes, or a strategy with its settings."""
    stop_if_loading()
    given = dict(settings)
    folder = Path(given.pop("folder", ".")).expanduser()
    keys: dict[str, Any] = {"strategy": strategy}
    if isinstance(strategy, Path) or is_study_file(strategy):
        file = Path(strategy).expanduser()
        keys, folder = read_study_file(file), file.parent
        data = Path(data).expanduser().resolve() if isinstance(data, str | Path) else data
    bare = {key: given.pop(key) for key in SearchSettings.model_fields if key in given}
    for changes in (given, {"search": bare} if bare else {}, {} if data is None else {"data": data}):
        for key, value in changes.items():
            both_tables = key != "data" and isinstance(value, Mapping) and isinstance(keys.get(key), Mapping)
            keys[key] = {**keys[key], **value} if both_tables else value
    if isinstance(search := keys.get("search"), Mapping) and isinstance(search.get("guess"), str | Path):
        keys["search"] = {**search, "guess": _earlier_answer(folder / Path(search["guess"]).expanduser())}
    return Study.of(keys, folder)


def _earlier_answer(path: Path) -> dict[str, Any]:
    """From a run folder, or its `params.json`."""
    return read_json(
        path / "params.json" if path.is_dir() else path, "the parameter file that search.guess names"
    )


def is_study_file(source: object) -> bool:
    return isinstance(source, str | Path) and str(source).lower().endswith(".toml")


def read_study_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        beside = [each.name for each in path.parent.glob("*.toml")]
        raise InputError(f"in {path.parent}: {unknown('study file', path.name, beside)}")
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is over 1 MB, so it is not a study file")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        has_backslash = "escape" in str(error).lower() or "hex" in str(error)
        hint = "; write Windows paths with / or in 'single quotes'" if has_backslash else ""
        raise InputError(f"{path} is not valid TOML: {error}{hint}") from None
