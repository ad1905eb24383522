"""`truetune history`: the research that has been done, on all data or on some."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from truetune.core.clock import format_time
from truetune.core.protocols import Pick
from truetune.core.report_items import Table
from truetune.report.wording import value_text
from truetune.runs.checking import venue_for
from truetune.runs.printed import Printed
from truetune.runs.research import data_set, open_history

_SHOWN = 50
_COLUMNS = ["when", "data", "strategy", "params", "trials", "effective_trials", "first", "last", "holdout"]
_COLUMNS += ["verdict"]


@dataclass(frozen=True, repr=False)
class ResearchHistory(Printed):
    """`runs` has a row for each search or backtest, oldest first."""

    file: str
    runs: pd.DataFrame

    def parts(self) -> list[str | Table]:
        runs = self.runs
        if runs.empty:
            return [f"No research on this data is recorded in {self.file}."]
        rows = [
            (
                run["when"][:10],
                run["data"],
                run["strategy"],
                _pick_text(run["params"]),
                f"{run['trials']:,}",
                run["last"][:10],
                run["holdout"],
                run["verdict"],
            )
            for run in runs.tail(_SHOWN).to_dict("records")
        ]
        header = ("When", "Data", "Strategy", "Pick", "Trials", "Saw up to", "Hold-out", "Verdict")
        told = (
            f"{len(runs):,} run(s) with {runs['trials'].sum():,} trial(s); {(runs['holdout'] == 'opened').sum():,} "
            f"opened a hold-out. Kept in {self.file}."
        )
        return [Table(f"The last {_SHOWN}" if len(runs) > _SHOWN else "", header, rows), told]


def _pick_text(pick: Pick) -> str:
    return "blend" if len(pick) > 1 else ", ".join(value_text(own) for each in pick for own in each.values())


def run_history(source: Any, venue: Any, tables: Mapping[str, Any]) -> ResearchHistory:
    history, wanted = open_history(Path.cwd()), None
    if source is not None:
        reader, source = venue_for(source, venue, tables)
        data = reader.load(source)
        wanted = data_set(data, data.fingerprint())
    names = history.names()
    rows = [
        (
            entry.created,
            names[entry.data],
            entry.strategy,
            json.loads(entry.params or "[]"),
            entry.trials,
            entry.effective,
            format_time(entry.first),
            format_time(entry.last),
            "sealed" if entry.sealed else "opened" if entry.last > entry.searched_until else "none",
            entry.verdict or "",
        )
        for entry in history.on(history.overlapping(wanted) if wanted else None, with_leads=False)
    ]
    return ResearchHistory(str(history.path), pd.DataFrame(rows, columns=_COLUMNS))
