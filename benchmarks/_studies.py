"""Timing one study file, by the API and by the command."""

import time

import truetune
from benchmarks._tools import command, in_own_process


def _tuned(study, audit):
    tune, began = truetune.tune, time.perf_counter()
    result = tune(study, out=study.with_name("api"), audit=audit)
    return time.perf_counter() - began, result.searched.seconds, str(result), result.report_items


def timed(study, audit=True, **small):
    """The summary, the exhibits, and a table row. The API's time and memory are those of a new process."""
    truetune.backtest(study, search_only=True, **small)  # compiles
    (api, search, summary, report_items), megabytes = in_own_process(_tuned, study, audit)
    whole = command("tune", study, "--audit" if audit else "--no-audit", cwd=study.parent)[0]
    seconds = (f"{each:.1f} s" for each in (search, api, whole))
    return summary, report_items, [*seconds, f"{megabytes:,.0f} MB"]


HEADER = ["Search", "API", "Command", "Peak memory"]
