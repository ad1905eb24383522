"""The gate, the model card, and putting a run into the registry in one step."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from truetune.audit.auditor import AuditSettings
from truetune.audit.case import HOLDOUT, SEARCH
from truetune.core.clock import format_time
from truetune.core.errors import InputError, Refused, RunError, some_of
from truetune.core.protocols import Data
from truetune.deploy.paper.earning import ForwardTest, forward_test
from truetune.deploy.paper.journal import open_journal
from truetune.deploy.paper.orders import default_journal, take_over
from truetune.deploy.registry.index import CARD, WEIGHTS, Index, folder_name
from truetune.deploy.registry.stored import CARD_VERSION, StoredRun
from truetune.io.documents import utc_now, write_bytes, write_json
from truetune.io.files import claimed
from truetune.learn import storing
from truetune.runs.finished import Loaded
from truetune.runs.folder import EQUITY, PARAMS, RECORD, REPORT
from truetune.runs.record import library_versions
from truetune.runs.recorded import copied_data


def deflation(record: Mapping[str, Any]) -> dict[str, Any]:
    """The deflated Sharpe ratio that the gate takes, how it was found, and the published form."""
    evidence, audit = record.get("evidence") or {}, AuditSettings.parse(record["study"].get("audit", {}))
    by_luck = evidence.get("deflated_by_luck")
    return {
        "deflated_sharpe": evidence.get("deflated_by_effective_trials") if by_luck is None else by_luck,
        "deflated_by": "effective trials" if by_luck is None else "luck test",
        "deflated_sharpe_threshold": audit.min_deflated_sharpe,
        "published_deflated_sharpe": evidence.get("deflated_sharpe"),
        "n_trials": record.get("tuning", {}).get("trials"),
        "effective_trials": evidence.get("effective_trials"),
    }


def objections(record: Mapping[str, Any]) -> list[str]:
    """Why the gate stays shut; nothing when it opens."""
    if not record.get("verdict"):
        return ["It has no verdict. Run `truetune tune` on its study with the audit on; the search is kept."]
    found = [] if record["verdict"] == "GO" else ["The verdict is NO_GO.", *record["reasons"]]
    scores = deflation(record)
    value, needed = scores["deflated_sharpe"], scores["deflated_sharpe_threshold"]
    if value is None:
        found += [] if found else ["It has no deflated Sharpe. Tune again with audit.evidence = true."]
    elif not value > needed:
        method = scores["deflated_by"]
        found.append(f"The deflated Sharpe (by the {method}) is {value:.3f}; it must exceed {needed:g}.")
    return found


def run_promote(run: StoredRun, name: str | None, registry: Path, data: Any, path: Path | None) -> StoredRun:
    """A run that the gate refuses may have earned its GO on paper. Its journal then carries on in production."""
    if path and not path.is_file():
        raise InputError(f"there is no journal at {path}")
    on_trial = objections(run.record) and "data" in run.record and run.record["pick"] and not run.promoted
    path = (path or default_journal(run)) if on_trial else None
    if not path or not path.is_file():
        return take_over(_store(run, name, registry, data, None))
    with open_journal(path, run.run_id) as journal:
        promoted = _store(run, name, registry, data, forward_test(run, journal))
        if not (carried_on := default_journal(promoted)).exists():
            journal.copy_to(carried_on)
    return take_over(promoted)


def _store(
    run: StoredRun, name: str | None, registry: Path, data: Any, earned: ForwardTest | None
) -> StoredRun:
    """The version is built in a hidden folder and renamed. It counts once the index, replaced last, names it."""
    if name is not None and name != folder_name(name):
        raise InputError(f"{name!r} cannot be a folder's name everywhere; try {folder_name(name)!r}")
    heading: dict[str, Any] = {}
    if _is_whole(run.folder) and run.card.get("earned"):
        heading = {key: run.card[key] for key in ("verdict", "p_value", "reasons", "earned")}
    elif reasons := objections(run.record):
        if not earned or earned.verdict != "GO":
            on_paper = [f"On paper: {earned.reason}"] if earned else []
            raise Refused(f"{run.folder} is not promoted.", [*reasons, *on_paper])
        heading = {"verdict": "GO", "p_value": earned.p_value, "reasons": [earned.reason], "earned": earned}
    home = registry / (name or (run.card["name"] if _is_whole(run.folder) else run.name))
    with claimed(home):
        index, final, draft = Index.read(home), home / run.run_id, home / ".draft"
        _take_in_unlisted(index)
        if not final.exists():
            version = [*index.versions, run.run_id].index(run.run_id) + 1
            shutil.rmtree(draft, ignore_errors=True)  # of a promotion that was cut short
            draft.mkdir()
            try:
                _fill(draft, run, data, {"name": home.name, "version": version, **heading})
                draft.rename(final)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        elif not _is_whole(final):
            raise RunError(f"{final} is in the way, and is no whole version; move it out of the registry")
        index.switch_to(run.run_id, "promote")
    return StoredRun(final, run.given)


def _is_whole(version: Path) -> bool:
    return not version.name.startswith(".") and all((version / file).is_file() for file in (CARD, RECORD))


def _take_in_unlisted(index: Index) -> None:
    """Whole versions that the index lacks, because it was lost or a promotion was killed at its last step."""
    whole = filter(_is_whole, index.folder.iterdir())
    unlisted = [StoredRun(folder) for folder in whole if folder.name not in index.versions]
    for run in sorted(unlisted, key=lambda run: (run.card["version"], run.card["training_date"])):
        if run.folder.name == run.run_id:  # not a copy that someone keeps there
            index.versions.append(run.run_id)
            if run.card["version"] != len(index.versions):
                write_json(run.folder / CARD, run.card | {"version": len(index.versions)})


def run_rollback(name: str, version: int | str | None, registry: Path) -> StoredRun:
    home = Index.named(name, registry).folder
    with claimed(home):
        index = Index.read(home)
        run_id = index.before_current() if version is None else index.find(version)
        if not _is_whole(home / run_id):
            raise RunError(f"{home / run_id} is missing or not whole; promote its run again")
        index.switch_to(run_id, "rollback")
    return take_over(StoredRun(home / index.current))


def _fill(draft: Path, run: StoredRun, data: Any, heading: dict[str, Any]) -> None:
    if data is None and "copy" in run.record["data"]:
        data = run.given["data"] if "data" in run.given else copied_data(run.record, run.folder)
    for file in (PARAMS, EQUITY, REPORT):
        if (run.folder / file).exists():
            shutil.copyfile(run.folder / file, draft / file)
    run.copy_record_to(draft)
    copy = StoredRun(draft, run.given)  # it must stand alone, so all the rest is made from it
    loaded = copy.load()
    history, strays = loaded.venue.load_tuned(run.source(data), run.tuned)
    if not len(history.times):
        raise InputError(f"the data holds nothing that {run.name} was tuned on, only {some_of(strays)}")
    card = {"format_version": CARD_VERSION, **heading, **_card(run, loaded, history)}
    write_json(draft / CARD, card | heading)  # an earned verdict goes before the run's
    model = loaded.strategy.model
    if model is None or (weights := model.fitted_state(history, loaded.pick[0])) is None:
        return
    write_bytes(draft / WEIGHTS, storing.to_bytes(weights))
    if not model.forecasts(history, loaded.pick[0], weights).equals(copy.forecasts(loaded, history)):
        raise RunError(
            "the model predicts differently once stored and loaded; check its __getstate__ and seeds"
        )


def _card(run: StoredRun, loaded: Loaded, history: Data) -> dict[str, Any]:
    record, study, model = run.record, run.record["study"], loaded.strategy.model
    searched, own = record["metrics"][SEARCH], loaded.venue.keys
    return {
        "run_id": run.run_id,
        "type": "model" if model else "rule",
        "venue": study["venue"],
        "strategy": study["strategy"],
        **_git(loaded.files.folder),
        "training_date": utc_now(),
        "seed": study["seed"],
        "data_version": f"{format_time(history.times[0])}:{format_time(history.times[-1])}",
        "data_fingerprint": history.fingerprint(),
        "windows": record["windows"],
        "cv_scores": {
            "objective": study["objective"],
            "score": searched["score"],
            "mean_sharpe": searched.get("cpcv_sharpe", searched.get("mean_sharpe", searched["sharpe"])),
            "std_sharpe": searched.get("cpcv_spread", searched.get("sharpe_spread")),
            "holdout_sharpe": record["metrics"].get(HOLDOUT, {}).get("sharpe"),
            **deflation(record),
        },
        "hyperparameters": record["pick"][0] if len(record["pick"]) == 1 else {"blend": record["pick"]},
        "feature_names": model.feature_names(history, loaded.pick[0]) if model else (),
        "policy": {key: study[key] for key in own if key in study and key not in ("costs", "read")},
        "costs": study.get("costs"),
        "verdict": record.get("verdict"),
        "p_value": record.get("p_value"),
        "reasons": record.get("reasons"),
        "libraries": library_versions(),
    }


def _git(folder: Path) -> dict[str, Any]:
    """The commit that the study's folder is at, and whether tracked files differ from it. Null outside git."""
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    told = ""
    if shutil.which("git"):
        told = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    commit, _, dirty = told.strip().partition("-")
    return {"git_commit": commit or None, "git_dirty": bool(dirty) if commit else None}
