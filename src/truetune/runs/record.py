"""`record.json`: all that is needed to run a result again, and to tell what differs when it does not match."""

import os
import platform
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from truetune.core.digest import digest
from truetune.core.protocols import Pick
from truetune.core.seeds import derive
from truetune.io.documents import checked, plain_data, read_json, utc_now
from truetune.runs.setup import Setup
from truetune.search.loop import Searched

FORMAT_VERSION = 2
READ_OTHERWISE = (
    "An earlier truetune made this run. If your data is unchanged, the way that it is read or priced has been "
    "corrected since, as the changelog tells; tune again for today's figures and verdict."
)
# Those whose version can change a number.
_LIBRARIES = (
    *("truetune", "numpy", "numba", "pandas", "pyarrow", "scipy", "ta-lib", "optuna", "scikit-learn"),
    *("lightgbm", "torch", "chronos-forecasting", "backtesting", "vectorbt", "freqtrade"),
)


@cache
def library_versions() -> dict[str, str]:
    versions = {"python": ".".join(platform.python_version_tuple()[:2])}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The keys that were added, removed or changed."""
    return [key for key in {**old, **new} if old.get(key) != new.get(key)]


def make_record(setup: Setup, folder: Path, pick: Pick, metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The record of one backtest of `pick`, for a file that will lie in `folder`."""
    record = {
        "format_version": FORMAT_VERSION,
        "created": utc_now(),
        "study_folder": study_places(setup.study.folder, folder),
        "study": setup.with_defaults(),
        "pick": pick,
        "seeds": {"study": setup.settings.seed},
        "code": setup.code,
        "libraries": library_versions(),
        "metrics": metrics,
        **setup.described_data(),
    }
    plain: dict[str, Any] = plain_data(record)
    return plain | {"definitions": setup.definitions.content}


def add_tuning(record: dict[str, Any], searched: Searched, best: Mapping[str, Any]) -> None:
    """How the pick was chosen. The record of an untuned backtest has none of this."""
    plan, study = searched.plan, record["study"]
    record["seeds"] |= {
        "first_round": derive(plan.seed, "round", 0),
        "first_luck_copy": derive(plan.seed, "luck", 0),
    }
    record["tuning"] = plain_data(
        {
            "objective": study.get("objective", study["strategy"]),
            "direction": study["direction"],
            **plan.choices(),
            "trials": plan.trials,
            "seconds": searched.seconds,
            "fates": {state.name.lower(): count for state, count in searched.trials.fates().items()},
            "best": best,
        }
    )


def study_places(study: Path, start: Path) -> list[str]:
    """The second, from `start`, finds the study again after it has been moved together with its runs."""
    same_drive = study.drive == start.resolve().drive
    return [str(study), os.path.relpath(study, start.resolve()) if same_drive else str(study)]


def read_record(path: Path) -> dict[str, Any]:
    record = read_json(path, "a record")
    if isinstance(record.get("reproducibility"), dict):  # inside a user's own file of metrics
        record = record["reproducibility"]
    keys = ("study", "study_folder", "pick", "metrics", "code", "libraries")
    record = checked(record, path, "a truetune record", FORMAT_VERSION, keys)
    record.setdefault("run_id", _run_id(record))  # of the record as it was written
    for key, value in implied_settings(record["study"]).items():
        table, name = key.split(".")
        record["study"][table].setdefault(name, value)
    for metrics in record["metrics"].values():
        if metrics.get("withheld_gains") == 0:  # a figure of 0.1.0, which paid no gain over a doubtful jump
            del metrics["withheld_gains"]
    return record


def _run_id(record: Mapping[str, Any]) -> str:
    """The data's last date, and a digest of what was tuned and picked. Resuming a finished run keeps it."""
    data = record.get("data", {})
    code = {name: own for name, own in record["code"].items() if name not in record.get("working_state", ())}
    identity = digest(record["study"], record["pick"], code, data.get("fingerprint"))
    return f"{data.get('last', '')[:10].replace('-', '')}-{identity[:8]}".lstrip("-")


def implied_settings(study: Mapping[str, Any]) -> dict[str, Any]:
    """What a spelled-out study, nested or flat, meant by lacking settings that were added since."""
    earns = study.get("risk_free") and study.get("venue") in ("bars", "eras", "options")
    refits = study.get("options.model") or study.get("options", {}).get("model")
    implied = {
        "account.cash_rate": (0.0, earns),
        "options.refit": (0.25, refits),
        "read.closing": (False, study.get("venue") == "markets" and "margin" not in study),
    }
    return {key: value for key, (value, applies) in implied.items() if applies}
