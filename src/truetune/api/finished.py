"""The public functions for results that exist already: made elsewhere, or by several runs."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from truetune.core.costs import CostModel
from truetune.core.errors import InputError
from truetune.deploy.commands import MODELS
from truetune.deploy.registry.stored import StoredRun, find_run
from truetune.report.bar import progress_display
from truetune.runs.definitions.running import stop_if_loading
from truetune.runs.definitions.working_state import watching
from truetune.runs.folder import optional_path
from truetune.runs.mixing.combining import Mix, run_combine
from truetune.runs.result import Result
from truetune.runs.verifying.verifying import Verification, VerifySettings, run_verify

Run = str | Path | Result | StoredRun


def verify(
    results: Any,
    prices: Any = None,
    *,
    real: bool = False,
    trials: int = 1,
    capital: float | None = None,
    costs: Mapping[str, Any] | CostModel | Literal["free"] | None = None,
    risk_free: float = 0.0,
    read: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
) -> Verification:
    """Judge results that were made elsewhere. A backtest never gets GO this way; real trading can.

    Args:
        results: A file, Series, DataFrame or array of returns, an equity curve, trades, fills or bets; or a table
            with a column of returns for each trial. Also backtesting.py's statistics, or a vectorbt portfolio.
        prices: The bars of what was traded, to make the twin from.
        real: Your word that this is the whole record of real trading.
        trials: How many variants, or accounts, it was the best of.
        capital: The account's opening value, for results in money.
        costs: What is still to be taken off: `fee_bps` and `slippage_bps`, or on bets `commission`.
        risk_free: The yearly rate on cash.
        read: How to read it: `columns`, `kind`, `unit`, `date_format`, `timezone`, `decimal` and `encoding`.
        out: A folder for the report.

    Returns:
        The `verdict` with its `reasons`, the `metrics`, and the `evidence`.

    Example:
        >>> run = tt.backtest("sma_cross", "prices.csv.gz", search_only=True)
        >>> checked = tt.verify(run.trades, "prices.csv.gz")
        >>> checked.kind, checked.verdict
        ('trades', 'NO_GO')
    """
    stop_if_loading()
    given = {"real": real, "trials": trials, "capital": capital, "costs": costs, "risk_free": risk_free}
    settings = VerifySettings.parse(given | {"read": read or {}})
    return run_verify(results, prices, settings, optional_path(out))


@watching()
def combine(
    *runs: Run | Iterable[Run] | Mapping[str, Run],
    out: str | Path | None = None,
    search_only: bool = False,
    registry: str | Path = MODELS,
    workers: int | None = None,
    progress: bool | None = None,
) -> Mix:
    """Weigh several runs on their search dates, and grade the mix as one more pick.

    Args:
        runs: Run folders, results that have one, or promoted names; or a list of these, or a dict by name.
        out: A folder that keeps the mix, to reproduce, promote and paper trade.
        search_only: Leave the hold-out sealed, and so give no GO.
        registry: The registry's folder.
        workers: How many cores to use; all by default. It never changes the result.
        progress: Whether to show a bar. By default, in a terminal or a notebook.

    Returns:
        The `weights` and the `verdict` on them, with the runs' `correlation` and what each of the `members` adds.

    Example:
        >>> for name in ("sma_cross", "bollinger"):
        ...     _ = tt.backtest(name, "prices.csv.gz", search_only=True, out=name)
        >>> mix = tt.combine("sma_cross", "bollinger", search_only=True)
        >>> round(sum(mix.weights.values()), 9), mix.holdout
        (1.0, None)
    """
    named: list[tuple[str | None, Any]] = []
    for given in runs:
        if isinstance(given, Mapping):
            named += [(str(name), run) for name, run in given.items()]
        elif isinstance(given, Iterable) and not isinstance(given, str):
            named += [(None, run) for run in given]
        else:
            named.append((None, given))
    found = [(name, _stored(run, Path(registry).expanduser())) for name, run in named]
    members = [
        (name or (run.name if run.promoted else run.folder.resolve().name), run) for name, run in found
    ]
    with progress_display(progress) as display:
        return run_combine(members, optional_path(out), search_only, workers, display)


def _stored(run: object, registry: Path) -> StoredRun:
    if isinstance(run, Result):
        if run.folder is None:
            raise InputError(f"the run of {run.name} was not kept; give `out` a folder when you tune it")
        run = run.folder
    if not isinstance(run, str | Path | StoredRun):
        raise InputError(f"combine takes run folders or results, not {type(run).__name__}")
    return find_run(run, registry, {})
