"""Writing a result into its run folder."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from truetune.io.documents import write_bytes, write_csv, write_json, write_parquet
from truetune.io.files import replace_file
from truetune.report.page import page
from truetune.runs import folder as names
from truetune.runs.record import add_tuning, make_record
from truetune.runs.replacing import begin_results, finish_results, results_in_progress
from truetune.runs.result import Result
from truetune.runs.setup import Setup

_AFTER_THE_AUDIT = (
    *("verdict", "finding", "next_step", "expected", "p_value", "reasons"),
    *("audit", "evidence", "walk_forward", "previous"),
)


def save_winner(result: Result, setup: Setup, folder: Path) -> dict[str, Any]:
    """All that is known before the audit, so that a long audit can be cut short at no loss.

    Where the folder has results already, they stand until `save_rest` has made these whole.
    """
    metrics = {name: grade.metrics for name, grade in result.grades.items()}
    record = make_record(setup, folder, result.pick, metrics or {"search": {"score": result.score}})
    setup.definitions.write_arrays(folder)
    folder = begin_results(folder, tuned=result.searched is not None)
    if record["study"].get("data") == "<table>":
        record["data"]["copy"] = _keep_table(setup.settings.data, folder)
    if result.searched:
        add_tuning(record, result.searched, result.best)
    record |= {"looks": result.looks, "spent": result.spent, "verdict": None, "notes": list(result.notes)}
    if result.params is not None:
        write_json(folder / names.PARAMS, result.params)
    if result.models:
        write_json(folder / names.MODELS, result.models)
    write_json(folder / names.RECORD, record)
    if result.searched:
        write_parquet(folder / names.TRIALS, result.trial_columns())
    if result.grades:
        write_csv(folder / names.TRADES, result.trades)
        write_csv(folder / names.EQUITY, result.equity)
    for file, table in ((names.FILLS, result.fills), (names.UNMATCHED, result.unmatched)):
        if len(table):
            write_csv(folder / file, table)
    if result.forecasts is not None:
        replace_file(folder / names.FORECASTS, partial(result.forecasts.to_parquet, index=False))
    return record


def save_rest(result: Result, record: dict[str, Any], folder: Path) -> None:
    told, draft = result.to_dict(), results_in_progress(folder)
    later = {key: told[key] for key in _AFTER_THE_AUDIT if told.get(key)}
    if later:
        write_json(draft / names.RECORD, record | later | {"notes": result.notes})
    if result.walk_forward:
        curve = {"time": result.walk_forward.times.view("M8[ns]"), "growth": result.walk_forward.growth[1:]}
        write_csv(draft / names.WALK_FORWARD, pd.DataFrame(curve))
    write_bytes(draft / names.REPORT, *page(result))
    finish_results(folder)


def _keep_table(source: Any, folder: Path) -> dict[str, str] | str:
    """Data that came as DataFrames has no file to point to, so the run keeps a copy."""
    tables: Mapping[Any, Any] = source if isinstance(source, Mapping) else {"": source}
    files = {str(key): names.DATA_COPY.format(number) for number, key in enumerate(tables, start=1)}
    for file, table in zip(files.values(), tables.values(), strict=True):
        frame = table.to_frame("close") if isinstance(table, pd.Series) else table
        replace_file(folder / file, partial(frame.to_parquet, use_dictionary=False))
    return files if isinstance(source, Mapping) else files[""]
