"""The run folder: who may use it, and whether a study may continue the run that it holds."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from truetune.core.errors import InputError, RunError
from truetune.io.documents import plain_data
from truetune.io.files import claimed
from truetune.runs.definitions.released import changed_since_release
from truetune.runs.record import READ_OTHERWISE, differences, implied_settings
from truetune.runs.setup import Setup
from truetune.search.plan import Plan
from truetune.search.store import Store
from truetune.search.trials import Task

STORE, RECORD, PARAMS, REPORT = "trials.sqlite", "record.json", "params.json", "report.html"
TRIALS, TRADES, EQUITY, WALK_FORWARD = "trials.parquet", "trades.csv", "equity.csv", "walk_forward.csv"
MODELS, FORECASTS, FILLS, UNMATCHED = "models.json", "forecasts.parquet", "fills.csv", "unmatched.csv"
DATA_COPY = "data-{}.parquet"  # of each DataFrame that a run was given
MEMBERS = "members"  # the copies that a mix keeps of its runs
_OF_SOME_VENUES = (MODELS, FORECASTS, FILLS, UNMATCHED)
RESULT_FILES = (RECORD, PARAMS, REPORT, TRIALS, TRADES, EQUITY, WALK_FORWARD, *_OF_SOME_VENUES)
# These change what is done with the trials, or how many there are, but not the trials themselves.
_MAY_CHANGE = {"search.trials", "search.seconds", "search.timeout", "audit", "walk_forward", "pick", "note"}
_MAY_CHANGE |= {"data", "strategy"}  # as named: their contents are compared by digest


@contextmanager
def open_run(folder: Path, setup: Setup) -> Iterator[Store]:
    """The folder's trial store, once it is sure that its trials belong to this study."""
    _refuse_others_files(folder, STORE, "a run of `tune`")
    with claimed(folder), Store(folder / STORE) as store:
        identity = {"settings": _settings(setup), "data": setup.data_fingerprint, "definitions": setup.code}
        stored = store.fact("identity")
        if stored is not None and (changes := _changes(stored, identity, setup)):
            trials = store.trials()
            if len(trials.errors) < len(trials):
                raise RunError(
                    f"{folder} holds {len(trials):,} trials of a different study. {' '.join(changes)} "
                    "Tune into a new folder, or undo the change."
                )
            store.clear()  # nothing in it ever ran: the user has just mended the cause
        elif stored is not None and "definitions" not in stored and not _scores_still_hold(store, setup):
            store.clear()  # the search is repeated, while the folder's results stand
        if stored != identity:
            store.remember("identity", identity)
        yield store


def require_room_for_backtest(folder: Path, is_mix: bool = False) -> None:
    if not is_mix and any(folder.glob(f"{MEMBERS}/*/{RECORD}")):
        raise RunError(f"{folder} holds a mix, whose results would be overwritten; use another folder")
    if (folder / STORE).exists():
        raise RunError(
            f"{folder} holds a run of `tune`, whose results would be overwritten; use another folder"
        )
    _refuse_others_files(folder, RECORD, "a backtest's folder")


def _refuse_others_files(folder: Path, mark: str, kind: str) -> None:
    """A folder that holds the file `mark` is of this kind, and so are the results in it."""
    taken = [name for name in (*RESULT_FILES, DATA_COPY.format(1)) if (folder / name).exists()]
    if taken and not (folder / mark).exists():
        raise RunError(f"{folder} is not {kind}, and its {taken[0]} would be overwritten; use another folder")


def _scores_still_hold(store: Store, setup: Setup) -> bool:
    """Trials from an earlier release must not be mixed with those of a calculation that has been corrected,
    nor with those of an edit that its digests cannot show."""
    trials = store.trials()
    if not (setup.data_fingerprint and len(trials)):
        return True
    if not len(scored := np.flatnonzero(np.isfinite(trials.scores))):
        return False
    best_first = scored[np.argsort(-trials.scores[scored] * setup.scorer.objective.sign)]
    rows = best_first[:: math.ceil(len(scored) / (2 if setup.costly else 32))]
    again = setup.scorer(Task(trials.points[rows])).scores
    return bool(np.allclose(again, trials.scores[rows], rtol=1e-9, atol=1e-12))


def _settings(setup: Setup) -> dict[str, Any]:
    space = setup.scorer.space
    flat = flattened(setup.with_defaults() | {"space": plain_data(space.describe())})
    flat |= {"the order of the space": list(space.dimensions)}
    return {
        key: value
        for key, value in flat.items()
        if key not in _MAY_CHANGE and key.partition(".")[0] not in _MAY_CHANGE
    }


def flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def _changes(stored: Mapping[str, Any], now: Mapping[str, Any], setup: Setup) -> list[str]:
    python = stored["settings"].pop("Python", "")  # only an earlier release's has it
    old, new = implied_settings(stored["settings"]) | stored["settings"], now["settings"]
    # A setting that a later release added is absent from the older run, and no change. An account spells
    # out its later settings only where they matter.
    keys = [key for key in differences(old, new) if key in old or key.startswith(("space.", "account."))]
    if "definitions" in stored:
        code = differences(stored["definitions"], now["definitions"])
    else:
        code = changed_since_release(stored["code"], setup.files.used, setup.definitions.scopes, python)
    changed = {
        "settings": [f"{key} ({old.get(key)} is now {new.get(key)})" for key in keys],
        "data": differences(stored["data"], now["data"]),
        "code": code,
    }
    told = [
        f"Changed {kind}: {', '.join(names[:8])}{', ...' if len(names) > 8 else ''}."
        for kind, names in changed.items()
        if names
    ]
    return [*told, READ_OTHERWISE] if changed["data"] and "definitions" not in stored else told


def continued_plan(store: Store, plan: Plan) -> Plan:
    """The study's plan, bound by what the folder's earlier sittings did."""
    earlier = store.fact("plan")
    if earlier is not None and (done := store.count):
        if plan.trials < done:
            raise InputError(
                f"this run already has {done:,} trials, and all must be counted; ask for at least as many"
            )
        plan = plan.after(earlier, done)
    store.remember("plan", plain_data(plan.choices()))
    return plan


def optional_path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path).expanduser()
