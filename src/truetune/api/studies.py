"""The public functions for studies and their data."""

from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from truetune.audit.leaks import LeakCheck
from truetune.deploy.commands import load_model
from truetune.deploy.registry.stored import StoredRun
from truetune.deploy.retuning import Retuning
from truetune.io.documents import read_json
from truetune.report.bar import progress_display
from truetune.runs.checking import leaks_of, venue_for
from truetune.runs.definitions.working_state import watching
from truetune.runs.fetching import Download, run_fetch
from truetune.runs.folder import optional_path
from truetune.runs.history_listing import ResearchHistory, run_history
from truetune.runs.keywords import StudyKeys
from truetune.runs.loading_bars import bars_frame
from truetune.runs.reproducing import Reproduction, run_reproduce
from truetune.runs.result import Result
from truetune.runs.setup import prepare, prepare_market
from truetune.runs.study import gather_study
from truetune.runs.tuning import run_backtest, run_tune
from truetune.runs.venues import GivenVenue

Params = Mapping[str, Any] | str | Path | None


@watching()
def tune(
    strategy: Any,
    data: Any = None,
    *,
    out: str | Path | None = None,
    workers: int | None = None,
    cluster: Any = None,
    audit: bool | Mapping[str, Any] = True,
    progress: bool | None = None,
    from_run: str | Path | StoredRun | None = None,
    search_only: bool = False,
    **settings: Unpack[StudyKeys],
) -> Result:
    """Search for the best parameters, grade them on the hold-out, and say whether the result is real.

    Args:
        strategy: A function, a model, a built-in's name, "file.py:function", or a study file.
        data: A path or a DataFrame. With none, `strategy` is your own backtest, from parameters to one number.
        out: A folder that keeps the run. The same call resumes it.
        workers: How many cores to use; all by default. It never changes the result.
        cluster: A Dask scheduler's address or a Dask client, in place of this machine's `workers`.
        audit: False for no verdict, or the `[audit]` table.
        progress: Whether to show a bar. By default, in a terminal or a notebook.
        from_run: An earlier run or a promoted name, whose winner is first graded on the new dates.
        search_only: Search and run the luck test, but leave the hold-out sealed, and so give no GO.
        **settings: The keys of a study file. Those of `[search]` may be given bare: `trials=500`.

    Returns:
        The `params` to trade and the `verdict` on them, with the figures, trials and trades behind it.

    Example:
        >>> result = tt.tune("sma_cross", "prices.csv.gz", trials=40, audit=False)
        >>> sorted(result.params), len(result.trials)
        (['fast', 'slow'], 40)
    """
    audit_table = {"audit": audit} if isinstance(audit, Mapping) else {}
    study, folder = gather_study(strategy, data, {**settings, **audit_table}), optional_path(out)
    old, setup = load_model(from_run) if from_run else None, prepare(study)
    retune = (lambda: Retuning(old, setup, folder).judged) if old else None
    with progress_display(progress) as display:
        return run_tune(setup, folder, workers, audit is not False, display, cluster, retune, search_only)


@watching()
def backtest(
    strategy: Any,
    data: Any = None,
    params: Params = None,
    *,
    out: str | Path | None = None,
    search_only: bool = False,
    **settings: Unpack[StudyKeys],
) -> Result:
    """Backtest one set of parameters on the dates that `tune` would use. Later verdicts pay for the look.

    Args:
        strategy: As for `tune`.
        data: A path or a DataFrame.
        params: A mapping or a `params.json`. Those left out are at their defaults.
        out: A folder for the trades, equity, record and report. It can be paper traded.
        search_only: Leave the hold-out unseen.
        **settings: The keys of a study file.

    Returns:
        The `metrics`, `holdout`, `trades` and `equity`, with no verdict.

    Example:
        >>> result = tt.backtest("sma_cross", "prices.csv.gz", {"fast": 20, "slow": 100}, search_only=True)
        >>> len(result.trades) > 0, result.holdout
        (True, None)
    """
    study, given = gather_study(strategy, data, settings), _params(params)
    return run_backtest(prepare_market(study), given, optional_path(out), search_only)


@watching()
def reproduce(
    record: str | Path,
    *,
    search: bool = False,
    workers: int | None = None,
    progress: bool | None = None,
    **given: Any,
) -> Reproduction:
    """Run a record again, and compare.

    Args:
        record: A `record.json`, or its run folder.
        search: Repeat the search too, and require the same pick.
        workers: How many cores that search uses.
        progress: Whether to show a bar for it.
        **given: What the record could not store, such as `strategy=` for a function that `exec` made.

    Returns:
        Whether it `reproduced`, and what differs in the data, code, libraries and metrics.

    Example:
        >>> run = tt.backtest("sma_cross", "prices.csv.gz", out="kept")
        >>> tt.reproduce(run.folder).reproduced
        True
    """
    with progress_display(progress) as display:
        return run_reproduce(Path(record).expanduser(), given, search, workers, display)


def check_data(data: Any, *, venue: GivenVenue | None = None, **tables: Any) -> dict[str, Any]:
    """Say what is read from some data, and what looks wrong.

    Args:
        data: A path, a DataFrame or a study file.
        venue: The kind of data, where it is not recognised.
        **tables: The venue's keys of a study, such as `read={"date_format": "%d/%m/%Y"}`.

    Returns:
        What `truetune data check --json` prints.

    Example:
        >>> "notes" in tt.check_data("prices.csv.gz")
        True
    """
    reader, source = venue_for(data, venue, tables)
    return reader.check(source)


def load_bars(data: Any, *, read: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Price bars as a study reads them, cleaned and adjusted, in a DataFrame that `tune` takes back.

    Args:
        data: A path, a DataFrame or a study file.
        read: The `[read]` table, such as `{"symbols": ["IBM"], "end": "2009-12-31"}`.

    Returns:
        A row a bar, indexed by time: `symbol`, `open`, `high`, `low`, `close`, `volume` and your own columns.

    Example:
        >>> tt.load_bars("prices.csv.gz")["symbol"].unique().tolist()
        ['AAPL', 'IBM', 'MSFT']
    """
    return bars_frame(data, read)


@watching()
def check_leaks(
    strategy: Any, data: Any = None, params: Params = None, **settings: Unpack[StudyKeys]
) -> LeakCheck:
    """Whether the strategy's decisions stay the same when later data is cut off. It is no look at the results.

    Args:
        strategy: As for `tune`.
        data: A path or a DataFrame.
        params: As for `backtest`.
        **settings: The keys of a study file.

    Returns:
        Whether it is `clean`, and else its `problems`.

    Example:
        >>> def hindsight(bars):
        ...     return bars.close < bars.close[-1]
        >>> tt.check_leaks(hindsight, "prices.csv.gz").clean
        False
    """
    return leaks_of(prepare_market(gather_study(strategy, data, settings)), _params(params))


def history(data: Any = None, *, venue: GivenVenue | None = None, **tables: Any) -> ResearchHistory:
    """Your searches and backtests so far: on `data` (a path, a DataFrame or a study file), or on any."""
    return run_history(data, venue, tables)


def fetch_data(
    source: str,
    names: str | Iterable[str],
    *,
    out: str | Path | None = None,
    start: str | date | None = None,
    end: str | date | None = None,
    interval: str | None = None,
    address: str | None = None,
    progress: bool | None = None,
) -> Download:
    """Download symbols or series into the folder `out`, or fetch what is new since the last time.

    `source` is "yahoo", "binance", "binance-futures", "polymarket" or "kalshi". `end` is inclusive.
    `address` is a mirror to ask in place of the service's own hosts.
    """
    options = {"start": start, "end": end, "interval": interval, "address": address}
    with progress_display(progress) as display:
        return run_fetch(source, names, optional_path(out), options, display)


def _params(params: Params) -> Mapping[str, Any]:
    if isinstance(params, str | Path):
        return read_json(Path(params).expanduser(), "a parameter file")
    return params or {}
