"""What a change of the version in production means for paper trading."""

from pathlib import Path
from typing import Any

from truetune.core.errors import InputError
from truetune.deploy.paper.earning import forward_test
from truetune.deploy.paper.journal import open_journal
from truetune.deploy.paper.orders import standing_orders, withdraw
from truetune.deploy.paper.places import default_journal, orders_file
from truetune.deploy.registry.promoting import objections, run_promote
from truetune.deploy.registry.stored import StoredRun


def promote_with_journal(
    run: StoredRun, name: str | None, registry: Path, data: Any, path: Path | None
) -> StoredRun:
    """A run that the gate refuses may have earned its GO on paper. Its journal then carries on in production."""
    if path and not path.is_file():
        raise InputError(f"there is no journal at {path}")
    on_trial = objections(run.record) and "data" in run.record and run.record["pick"] and not run.promoted
    path = (path or default_journal(run)) if on_trial else None
    if not path or not path.is_file():
        return take_over(run_promote(run, name, registry, data, None))
    with open_journal(path) as journal:
        journal.require_run(run.run_id, path)
        promoted = run_promote(run, name, registry, data, forward_test(run, journal))
        if not (carried_on := default_journal(promoted)).exists():
            journal.copy_to(carried_on)
    return take_over(promoted)


def take_over(run: StoredRun) -> StoredRun:
    """The orders of the version that `run` replaces in production no longer stand."""
    path = orders_file(run, None)
    if standing_orders(path).get("strategy") != repr(run):
        withdraw(path, f"{run} has gone into production.")
    return run
