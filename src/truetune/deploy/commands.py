"""The public functions for past runs, the registry and paper trading.

A `run` is a promoted name, "NAME@VERSION", a run folder, or what `promote` returned. `given` supplies what its
record could not store, such as `strategy=` for a function that `exec` made.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Unpack

from truetune.deploy.paper.settling import Settlement, run_settle
from truetune.deploy.paper.trader import PaperTrader, RecordedTrades, TradeOptions, length_of, open_trader
from truetune.deploy.registry.listing import RunList, listing, runs_below, versions_in
from truetune.deploy.registry.promoting import run_promote, run_rollback
from truetune.deploy.registry.stored import StoredRun, find_run
from truetune.io.tables import Spelling

Run = str | Path | StoredRun
Place = str | Path
MODELS = "models"


def _path(place: Place) -> Path:
    return Path(place).expanduser()


def promote(
    run: Run,
    *,
    name: str | None = None,
    data: Any = None,
    journal: Place | None = None,
    registry: Place = MODELS,
    **given: Any,
) -> StoredRun:
    """Put a run's winner into production, with its model refitted on all the data. The gate raises `Refused`.

    A run with no GO passes if it has earned one on paper, in its own journal or in `journal`.

    Args:
        run: A run folder.
        name: Its name in the registry. By default, the strategy's.
        data: What to refit on. By default, the study's data as it is now.
        journal: Where it earned its GO, if not in its own journal.
        registry: The registry's folder.
        **given: What the record could not store, such as `strategy=`.

    Returns:
        The version that is now in production.

    Example:
        >>> run = tt.tune("sma_cross", "prices.csv.gz", trials=10, audit=False, out="run")
        >>> try:
        ...     print(tt.promote("run").card["version"])
        ... except tt.Refused as refusal:
        ...     print(len(refusal.reasons) > 0)  # it has no verdict
        True
    """
    found = find_run(Path(run) if isinstance(run, str) else run, _path(registry), given)
    return run_promote(found, name, _path(registry), data, _path(journal) if journal else None)


def load_model(run: Run, *, registry: Place = MODELS, **given: Any) -> StoredRun:
    """A promoted version, with its `card` and, for a model, `predict(data)`."""
    return find_run(run, _path(registry), given)


def rollback(name: str, to: int | str | None = None, *, registry: Place = MODELS) -> StoredRun:
    """Put a version back into production: by default, the one that the current one replaced."""
    return run_rollback(name, to, _path(registry))


def list_models(name: str | None = None, *, registry: Place = MODELS) -> RunList:
    """The promoted versions, of one name or of all."""
    return listing(versions_in(_path(registry), name))


def list_runs(folder: Place = "runs") -> RunList:
    """The finished runs in a folder, oldest first."""
    return listing(runs_below(_path(folder)))


def compare_runs(*runs: Run, registry: Place = MODELS) -> RunList:
    """Runs or versions side by side, with the settings and parameters in which they differ."""
    return listing([find_run(run, _path(registry), {}) for run in runs], compare=True)


def _trader(run: Run, data: Any, options: TradeOptions) -> AbstractContextManager[PaperTrader]:
    own = TradeOptions.__annotations__.keys() - {"strategy"}
    given = {key: value for key, value in options.items() if key not in own}
    found, journal = find_run(run, _path(options.get("registry", MODELS)), given), options.get("journal")
    return open_trader(found, data, _path(journal) if journal else None, options)


def record_trades(run: Run, data: Any = None, **options: Unpack[TradeOptions]) -> RecordedTrades:
    """Record what the strategy decides on `data` that the journal does not have yet. It places no order.

    Args:
        run: A promoted name, "NAME@VERSION" or a run folder.
        data: A path or a table, with all the history that the strategy needs. By default, the study's.
        **options: `journal`, `overrides` (values by name), `since`, `max_age` ("none" replays history) and
            `registry`. On bars also `closed` (symbols not to wait for), `keep_last_bar` and `jumps`.

    Returns:
        The decisions to act on now, as the broker's file has them. Stale data raises `Refused`.

    Example:
        >>> run = tt.backtest("sma_cross", "prices.csv.gz", out="run", read={"end": "2012-12-31"})
        >>> tt.record_trades("run", "prices.csv.gz", max_age="none").as_of
        '2013-03-01'
    """
    with _trader(run, data, options) as trader:
        return trader.trade(trader.read())


def follow_trades(
    run: Run, data: Any = None, *, idle: str | None = None, **options: Unpack[TradeOptions]
) -> Iterator[RecordedTrades]:
    """`record_trades` each time exchange stream files grow, until they have not for `idle`, such as "10min"."""
    patience = length_of(idle or "none", "idle") or 0
    with _trader(run, data, options) as trader:
        yield from trader.follow(patience)


def settle(
    run: Run,
    data: Any = None,
    *,
    journal: Place | None = None,
    fills: Any = None,
    read_fills: Mapping[str, str] | None = None,
    registry: Place = MODELS,
    **given: Any,
) -> Settlement:
    """Book the journal's results, and test them against the backtest. It may be called as often as you like.

    Args:
        run: A promoted name, "NAME@VERSION" or a run folder.
        data: A path or a table. By default, the study's.
        journal: A journal other than the run's own.
        fills: A file or a DataFrame of real fills, to set beside the paper ones.
        read_fills: Their `timezone`, `date_format`, `decimal` or `encoding`.
        registry: The registry's folder.
        **given: What the record could not store, such as `strategy=`.

    Returns:
        The trades, the return, and their `standing` against the backtest.

    Example:
        >>> run = tt.backtest("sma_cross", "prices.csv.gz", out="run", read={"end": "2012-12-31"})
        >>> recorded = tt.record_trades("run", max_age="none")
        >>> len(tt.settle("run").trades) > 0
        True
    """
    found, path = find_run(run, _path(registry), given), _path(journal) if journal else None
    return run_settle(found, data, path, fills, Spelling.parse(read_fills or {}, "read_fills"))
