"""The one typed result of `tune` and `backtest`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd
from rich.console import Group

from truetune.audit.case import HOLDOUT, SEARCH
from truetune.audit.outlook import ExpectedSharpe
from truetune.core.errors import InputError
from truetune.core.ledger import Ledger
from truetune.core.objective import State
from truetune.core.space import Params
from truetune.io.documents import plain_data
from truetune.report.contents import Contents
from truetune.report.notebook import Charts, display_html
from truetune.report.page import page
from truetune.report.terminal import as_text, summary
from truetune.runs import folder as names
from truetune.runs.fitted import FittedModel
from truetune.runs.picks import exported

if TYPE_CHECKING:
    import optuna
    from plotly.graph_objects import Figure


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(Contents):
    """What `tune` and `backtest` return. It prints as a summary, and shows one in a notebook; `plot()` has its charts.

    Trade `params` if `verdict` is "GO"; `reasons` and `next_step` say why or why not. `metrics` and `holdout`
    have the figures, and `trials`, `trades` and `equity` are DataFrames.
    """

    folder: Path | None = None
    models: Mapping[str, Any] = field(default_factory=dict)  # as in `models.json`, where a venue writes one
    forecasts: pd.DataFrame | None = None  # a model's, out of sample, beside what followed them
    model: FittedModel | None = None
    previous: Mapping[str, Any] | None = None  # with `tune --from`: the old winner's grade, and the decision

    @property
    def params(self) -> Params | None:
        """What to trade, as in `params.json`; None when no trial qualified."""
        return exported(self.pick) if self.pick else None

    @property
    def score(self) -> float | None:
        """The pick's score on the search dates. It was chosen there, so expect less of it elsewhere."""
        return self.grades[SEARCH].metrics["score"] if self.grades else self.best["score"]

    @property
    def best(self) -> dict[str, Any]:
        """The best single trial: its number, parameters and score."""
        if self.searched is None or self.best_trial is None:
            return {"trial": None, "params": None, "score": None}
        trials, number = self.searched.trials, self.best_trial
        params = self.space.batch(trials.points[number : number + 1])[0]
        return {"trial": number, "params": params, "score": float(trials.scores[number])}

    @property
    def metrics(self) -> Mapping[str, float]:
        """On the search dates."""
        return self.grades[SEARCH].metrics if self.grades else {}

    @property
    def holdout(self) -> Mapping[str, float] | None:
        """The metrics on the dates that the search never saw."""
        return self.grades[HOLDOUT].metrics if HOLDOUT in self.grades else None

    @property
    def verdict(self) -> str | None:
        """GO or NO_GO; None with no audit."""
        return self.audit.word if self.audit else None

    @property
    def reasons(self) -> list[str]:
        return self.audit.reasons if self.audit else []

    @property
    def finding(self) -> str | None:
        """One of "edge", "too little evidence", "no edge" or "untrustworthy"; None with no audit."""
        return self.audit.finding if self.audit else None

    @property
    def next_step(self) -> str | None:
        """What to do now, in one sentence; None with no audit."""
        return self.audit.next_step if self.audit else None

    @property
    def expected(self) -> ExpectedSharpe | None:
        """The Sharpe ratio to expect from now on, corrected for selection, with its 90% interval."""
        return self.audit.expected if self.audit else None

    def trial_columns(self) -> dict[str, Any]:
        if self.searched is None:
            return {"trial": []}
        trials = self.searched.trials
        errors = np.full(len(trials), None, dtype=object)
        errors[list(trials.errors)] = list(trials.errors.values())
        states = np.array([each.name.lower() for each in State], dtype=object)
        results = {**trials.columns, "state": states[trials.columns["state"].astype(int)], "error": errors}
        params = {
            f"param_{name}" if name in ("trial", *results) else name: values
            for name, values in self.space.columns(trials.points).items()
        }
        return {"trial": np.arange(len(trials)), **params, **results}

    @property
    def trials(self) -> pd.DataFrame:
        """A row a trial: its parameters, score, state, metrics and any error."""
        return pd.DataFrame(self.trial_columns()).set_index("trial")

    def _by_window(self, table_of: Callable[[Ledger], pd.DataFrame | None]) -> pd.DataFrame:
        lists = {name: table_of(grade.ledger) for name, grade in self.grades.items()}
        tables = [own.assign(window=name) for name, own in lists.items() if own is not None]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    @property
    def trades(self) -> pd.DataFrame:
        return self._by_window(lambda ledger: ledger.trades)

    @property
    def fills(self) -> pd.DataFrame:
        """On bars, each purchase and sale, with its reason and its share of the bar's volume."""
        return self._by_window(lambda ledger: ledger.fills)

    @property
    def positions(self) -> pd.DataFrame:
        """On bars, what was held after each close: its units, price and weight."""
        return self._by_window(lambda ledger: ledger.positions() if ledger.positions else None)

    @property
    def unmatched(self) -> pd.DataFrame:
        """The orders that never filled, on venues whose orders may wait."""
        return self._by_window(lambda ledger: ledger.unmatched)

    @property
    def equity(self) -> pd.DataFrame:
        """The pick's and its twins' equity at the end of each period. Each window starts afresh."""
        tables = []
        for name, grade in self.grades.items():
            curves = {"equity": grade.ledger, **grade.twins}
            columns = {label.replace(" ", "_"): ledger.equity[1:] for label, ledger in curves.items()}
            tables.append(
                pd.DataFrame({"time": grade.ledger.times.view("M8[ns]"), "window": name, **columns})
            )
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def to_optuna(self) -> "optuna.Study":
        """The trials as an Optuna study in memory, for its plots and dashboards."""
        from truetune.search.optuna_export import export_study

        if self.searched is None:
            raise InputError("a backtest has no trials to export")
        return export_study(self.space, self.searched.trials, self.objective)

    @overload
    def plot(self) -> Charts: ...

    @overload
    def plot(self, title: str) -> "Figure": ...

    def plot(self, title: str | None = None) -> "Charts | Figure":
        """The report's charts as Plotly figures; or one, by part of its title or by a traded instrument's name."""
        return Charts(self) if title is None else Charts(self).named(title)

    def to_html(self) -> str:
        return b"".join(page(self)).decode()

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with --json."""
        told: dict[str, Any] = {"strategy": self.name, "params": self.params, "score": self.score}
        if self.searched:
            told |= {
                "best": self.best,
                "trials": len(self.searched.trials),
                "sampler": self.searched.plan.sampler,
                "search_seconds": self.searched.seconds,
            }
        if self.searched or self.audit:
            told |= {
                "verdict": self.verdict,
                "finding": self.finding,
                "next_step": self.next_step,
                "expected": self.expected,
                "reasons": self.reasons,
                "p_value": self.audit and self.audit.p_value,
                "audit": self.audit,
                "evidence": self.evidence,
            }
        told |= {"looks": self.looks, "metrics": {name: grade.metrics for name, grade in self.grades.items()}}
        told["spent"] = self.spent
        told["twins"] = {name: grade.twin_metrics for name, grade in self.grades.items()}
        told["tables"] = {table.title: [table.header, *table.rows] for table in self.headline_tables}
        if self.walk_forward:
            told["walk_forward"] = {
                "metrics": self.walk_forward.metrics,
                "windows": self.walk_forward.stretches,
            }
        if self.previous:
            told["previous"] = self.previous
        if self.folder:
            told |= {"out": str(self.folder), "report": self._report}
        plain: dict[str, Any] = plain_data(told | {"notes": self.notes})
        return plain

    @property
    def _report(self) -> str | None:
        return str(self.folder / names.REPORT) if self.folder else None

    def shown(self) -> Group:
        """What the command prints."""
        return summary(self, self._report)

    def __repr__(self) -> str:
        return as_text(summary(self))

    def _repr_html_(self) -> str:
        return display_html(self, self._report)
