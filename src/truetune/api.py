"""The public Python names."""

from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

from truetune.audit.leaks import LeakCheck
from truetune.audit.outlook import ExpectedSharpe
from truetune.core.costs import CostModel
from truetune.core.dimensions import Choice, Range
from truetune.core.errors import (
    DataError,
    DownloadError,
    InputError,
    NotSupported,
    Refused,
    RunError,
    StrategyError,
    TruetuneError,
)
from truetune.core.objective import Performance
from truetune.deploy.commands import (
    MODELS,
    compare_runs,
    follow_trades,
    list_models,
    list_runs,
    load_model,
    promote,
    record_trades,
    rollback,
    settle,
)
from truetune.deploy.registry.stored import StoredRun, find_run
from truetune.deploy.retuning import Retuning
from truetune.io.documents import read_json
from truetune.learn.forecaster import LGBMForecaster
from truetune.learn.forecasts import Forecast
from truetune.learn.splits import CombinatorialPurged, PurgedKFold, WalkForward
from truetune.report.bar import progress_display
from truetune.runs import tuning
from truetune.runs.checking import run_data_check, run_leak_check
from truetune.runs.definitions.working_state import watching
from truetune.runs.fetching import Download, run_fetch
from truetune.runs.forecasting.evaluation import TradePolicy, rolling_origin_eval
from truetune.runs.forecasting.records import BacktestConfig, capture_backtest, resolve_seeds, run_backtest
from truetune.runs.forecasting.tuner import TunedForecaster
from truetune.runs.history_listing import ResearchHistory, run_history
from truetune.runs.reproducing import Reproduction, run_reproduce
from truetune.runs.result import Result
from truetune.runs.study import gather_study
from truetune.search.samplers.base import Sampler
from truetune.venues.bars.features.feature import feature
from truetune.venues.bars.indicators import hold, lag
from truetune.venues.bars.rules import step, strategy
from truetune.venues.bars.views import Bars, Universe
from truetune.venues.exchange.market import Market as ExchangeMarket
from truetune.venues.exchange.steps import exchange_step
from truetune.venues.options.orders import Leg, OpenTrade, Order, option_strategy
from truetune.venues.options.pricing import black_scholes, implied_volatility

__all__ = [
    "BacktestConfig",
    "Bars",
    "Choice",
    "CombinatorialPurged",
    "CostModel",
    "DataError",
    "Download",
    "DownloadError",
    "ExchangeMarket",
    "ExpectedSharpe",
    "Forecast",
    "InputError",
    "LGBMForecaster",
    "LeakCheck",
    "Leg",
    "NotSupported",
    "OpenTrade",
    "Order",
    "Performance",
    "PurgedKFold",
    "Range",
    "Refused",
    "Reproduction",
    "ResearchHistory",
    "Result",
    "RunError",
    "Sampler",
    "StoredRun",
    "StrategyError",
    "TradePolicy",
    "TruetuneError",
    "TunedForecaster",
    "Universe",
    "WalkForward",
    "backtest",
    "black_scholes",
    "capture_backtest",
    "check_data",
    "check_leaks",
    "compare_runs",
    "exchange_step",
    "feature",
    "fetch_data",
    "follow_trades",
    "history",
    "hold",
    "implied_volatility",
    "lag",
    "list_models",
    "list_runs",
    "load_model",
    "option_strategy",
    "promote",
    "record_trades",
    "reproduce",
    "resolve_seeds",
    "rollback",
    "rolling_origin_eval",
    "run_backtest",
    "settle",
    "step",
    "strategy",
    "tune",
]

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
    **settings: Any,
) -> Result:
    """Search for the best parameters, grade them on the hold-out, and say whether the result is real.

    `strategy` is a function, a built-in's name, "file.py:function", or a study file. `data` is a path or a
    DataFrame; with none, the function is your own backtest, from parameters to one number. `settings` are
    the keys of a study file, and those of `[search]` may be given bare: `trials=500`.

    With `out` the run is kept in that folder, and the same call resumes it. `audit` is False for no
    verdict, or the `[audit]` table. A progress bar shows in a terminal or notebook unless `progress` says.
    `cluster` is a Dask scheduler's address or a Dask client, to be used in place of this machine's `workers`.
    `from_run` is an earlier run or a promoted name, whose winner is first graded on the new dates.
    `search_only` searches and runs the luck test, but leaves the hold-out sealed and so gives no GO.
    """
    study = gather_study(strategy, data, settings | ({"audit": audit} if isinstance(audit, Mapping) else {}))
    old = find_run(from_run, Path(MODELS), {}) if from_run else None
    retune = (lambda setup: Retuning(old, setup, _path(out)).judged) if old else None
    with progress_display(progress) as display:
        return tuning.run_tune(
            study, _path(out), workers, audit is not False, display, cluster, retune, search_only
        )


@watching()
def backtest(
    strategy: Any,
    data: Any = None,
    params: Params = None,
    *,
    out: str | Path | None = None,
    search_only: bool = False,
    **settings: Any,
) -> Result:
    """Backtest `params` (a mapping or a `params.json`; the defaults if none) on the dates `tune` would use.

    It enters the research history, and later verdicts pay for it. `search_only` leaves the hold-out unseen.
    """
    return tuning.run_backtest(
        gather_study(strategy, data, settings), _params(params), _path(out), search_only
    )


@watching()
def reproduce(
    record: str | Path,
    *,
    search: bool = False,
    workers: int | None = None,
    progress: bool | None = None,
    **given: Any,
) -> Reproduction:
    """Run a `record.json` or a run folder again, and compare. `search` repeats the search too.

    `given` supplies what the record could not store, such as `strategy=` for a function that `exec` made.
    """
    with progress_display(progress) as display:
        return run_reproduce(Path(record), given, search, workers, display)


def check_data(data: Any, *, venue: str | None = None, **tables: Any) -> dict[str, Any]:
    """What was read from a path or a DataFrame, and what looks wrong. `read={...}` gives reading options."""
    return run_data_check(data, venue, tables)


def history(data: Any = None, *, venue: str | None = None, **tables: Any) -> ResearchHistory:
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
        return run_fetch(source, names, _path(out), options, display)


@watching()
def check_leaks(strategy: Any, data: Any = None, params: Params = None, **settings: Any) -> LeakCheck:
    """Whether the strategy's decisions stay the same when later data is cut off."""
    return run_leak_check(gather_study(strategy, data, settings), _params(params))


def _path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def _params(params: Params) -> Mapping[str, Any]:
    return read_json(Path(params), "a parameter file") if isinstance(params, str | Path) else params or {}
