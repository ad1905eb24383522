"""The public functions for past runs, the registry and paper trading.

A `run` is a promoted name, "NAME@VERSION", a run folder, or what `promote` returned. `given` supplies what its
record cannot load, such as `strategy=` for a notebook's function.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from truetune.runs.paper.desk import Recording
from truetune.runs.paper.trading import Request, Settlement, run_follow, run_record, run_settle
from truetune.runs.registry.listing import Listing, listing, runs_below, versions_in
from truetune.runs.registry.promoting import run_promote, run_rollback
from truetune.runs.registry.stored import StoredRun, find_run

Run = str | Path | StoredRun
Place = str | Path
MODELS = "models"


def _path(place: Place) -> Path:
    return Path(place).expanduser()


def promote(
    run: Run, *, name: str | None = None, data: Any = None, registry: Place = MODELS, **given: Any
) -> StoredRun:
    """Put a run's winner into production, with its model refitted on all the data. The gate raises `Refused`."""
    found = find_run(Path(run) if isinstance(run, str) else run, _path(registry), given)
    return run_promote(found, name, _path(registry), data)


def load_model(run: Run, *, registry: Place = MODELS, **given: Any) -> StoredRun:
    """A promoted version, with its `card` and, for a model, `predict(data)`."""
    return find_run(run, _path(registry), given)


def rollback(name: str, to: int | str | None = None, *, registry: Place = MODELS) -> StoredRun:
    """Put a version back into production: by default, the one that the current one replaced."""
    return run_rollback(name, to, _path(registry))


def list_models(name: str | None = None, *, registry: Place = MODELS) -> Listing:
    return listing(versions_in(_path(registry), name))


def list_runs(folder: Place = "runs") -> Listing:
    return listing(runs_below(_path(folder)))


def compare_runs(*runs: Run, registry: Place = MODELS) -> Listing:
    return listing([find_run(run, _path(registry), {}) for run in runs], compare=True)


def _request(
    run: Run,
    data: Any,
    *,
    journal: Place | None = None,
    overrides: Mapping[str, Any] | None = None,
    since: Any = None,
    max_age: str | None = None,
    registry: Place = MODELS,
    **given: Any,
) -> Request:
    found, path = find_run(run, _path(registry), given), _path(journal) if journal else None
    return Request(found, data, path, overrides or {}, since and str(since), max_age)


def record_trades(run: Run, data: Any = None, **options: Any) -> Recording:
    """Record what the strategy decides on `data` that the journal does not have yet. Stale data raises `Refused`.

    `options` are `journal`, `overrides` (values by name), `since`, `max_age` and `registry`.
    """
    return run_record(_request(run, data, **options))


def follow_trades(
    run: Run, data: Any = None, *, idle: str | None = None, **options: Any
) -> Iterator[Recording]:
    """`record_trades` each time exchange stream files grow, until they have not for `idle`, such as "10min"."""
    return run_follow(_request(run, data, **options), idle)


def settle(
    run: Run, data: Any = None, *, journal: Place | None = None, registry: Place = MODELS, **given: Any
) -> Settlement:
    """Book the journal's results, and set them against the range that the backtest predicted."""
    return run_settle(find_run(run, _path(registry), given), data, _path(journal) if journal else None)
