"""Tables and charts that set a search's trials side by side: a race of models, and error against profit."""

import math
from collections.abc import Iterator

import numpy as np

from truetune.audit.sharpe import TrackRecord
from truetune.core.errors import StrategyError
from truetune.core.metrics import measure, rate_per_period
from truetune.core.numerals import number
from truetune.core.report_items import Chart, ReportItem, Series, Table
from truetune.core.space import Params
from truetune.learn.scorecard import SCORECARD
from truetune.report.wording import ABSENT, length_text
from truetune.search.backtests import BacktestScorer
from truetune.search.pruning import rung_column
from truetune.search.trials import Trials

_HEADER = ("Model", "Trials", "Sharpe", "Deflated", "Trades", "Win rate", "Held", *SCORECARD.values())


def comparisons(scorer: BacktestScorer, trials: Trials) -> list[ReportItem]:
    model, errors = scorer.strategy.model, trials.columns.get("cv_error", np.empty(0))
    shown: list[ReportItem] = [_race(scorer, trials, model.rivals)] if model and model.rivals else []
    shown += scorer.strategy.signal.compared(
        scorer.strategy, scorer.data, scorer.window, _ranked(scorer, trials)
    )
    if (known := np.isfinite(errors)).sum() > 1:
        caption = "The most accurate model need not earn most: an error counts the same whatever the move it missed."
        points = [Series("trial", errors[known], trials.columns["total_pnl"][known], "points")]
        shown.append(Chart("Error against P&L", caption, points, "cross-validated error", "P&L after costs"))
    return shown


def _ranked(scorer: BacktestScorer, trials: Trials) -> Iterator[Params]:
    merits = scorer.objective.merits(trials.columns)[trials.complete]
    yield from scorer.space.batch(trials.points[trials.complete[np.argsort(-merits, kind="stable")]])


def _race(scorer: BacktestScorer, trials: Trials, parameter: str) -> Table:
    """Each rival's best trial. One whose trials were all pruned has the most promising run to the end."""
    early = np.nan_to_num(trials.columns.get(rung_column(0), np.zeros(len(trials))), nan=-np.inf)
    ranked = np.lexsort((-early, -scorer.objective.merits(trials.columns)))
    rivals, rows = scorer.space.columns(trials.points)[parameter], []
    for rival in scorer.space.dimensions[parameter].describe()["choices"]:
        own = ranked[rivals[ranked] == rival]
        cells = [str(rival), str(len(own)), *(_figures(scorer, trials, own[0]) if len(own) else [])]
        rows.append((*cells, *[ABSENT] * (len(_HEADER) - len(cells))))
    caption = (
        f"Each model's best trial on the search dates, on the same splits. The deflated Sharpe ratio is the chance "
        f"of a true one above the best of all {len(trials):,} trials without skill."
    )
    return Table("Models compared", _HEADER, rows, caption, headline=True)


def _figures(scorer: BacktestScorer, trials: Trials, trial: int) -> list[str]:
    if trial in trials.errors:  # it may have hung, and would again
        return ["failed"]
    try:
        ledger = scorer.strategy.backtest(
            scorer.data, scorer.space.batch(trials.points[[trial]]), scorer.window
        )
    except StrategyError:
        return ["failed"]
    year, risk_free, trades = scorer.data.periods_per_year, scorer.objective.risk_free, ledger.trades
    sharpes = trials.columns.get("sharpe", np.empty(0))
    sharpes = sharpes[np.isfinite(sharpes)] / math.sqrt(year)
    spread = float(sharpes.std(ddof=1)) if len(sharpes) > 1 else 0.0
    metrics, record = (
        measure(ledger, risk_free),
        TrackRecord.of(ledger.returns - rate_per_period(risk_free, year)),
    )
    return [
        number(metrics["sharpe"]),
        number(record.deflated(len(trials), spread)),
        f"{metrics['trades']:,.0f}",
        number(metrics["hit_rate"], "{:.1%}"),
        length_text((trades["exit_time"] - trades["entry_time"]).mean().value) if len(trades) else ABSENT,
        *(ABSENT if math.isnan(metrics[name]) else f"{metrics[name]:.1%}" for name in SCORECARD),
    ]
