"""What the worker does for each tool: one call of the library, and the gist of its result."""

import json
import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import truetune
from truetune.cli.agents.folder import require_inside
from truetune.cli.output import mendable
from truetune.core.errors import InputError, unknown

_METRICS = ("sharpe", "total_return", "max_drawdown", "trades")
_MOST_NOTES, _MOST_RUNS, _LONGEST_ERROR = 4, 8, 2000
_SHOWN_OF_A_RUN = ["data", "strategy", "params", "trials", "holdout", "verdict"]


def answer(root: Path, tool: str, *arguments: Any) -> tuple[bool, str]:
    """Whether it went well, and the reply or the error."""
    os.chdir(root)  # an earlier strategy may have moved
    try:
        with redirect_stdout(sys.stderr):
            reply = _TOOLS[tool](root, *arguments)
    except Exception as error:
        why = mendable(error) or f"{type(error).__name__}: {error}"
        return False, why.replace(f"{root}{os.sep}", "")[:_LONGEST_ERROR]
    return True, reply


def _keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A study's keys alone: the other arguments of `tune` could unseal the hold-out or reach other machines."""
    known = (truetune.StudyKeys.__optional_keys__ - {"folder"}) | {"audit"}
    if strange := settings.keys() - known:
        raise InputError(unknown("setting", min(strange), sorted(known)))
    if not isinstance(settings.get("audit", {}), Mapping):
        raise InputError("audit must be a table of its settings")
    return dict(settings)


def _check_data(root: Path, data: str, settings: Mapping[str, Any]) -> str:
    from truetune.report.terminal import data_summary

    require_inside(root, data, settings)
    return data_summary(truetune.check_data(data, **_keys(settings)))


def _tune(
    root: Path, strategy: str, data: str | None, settings: Mapping[str, Any], out: str | None, sealed: bool
) -> str:
    require_inside(root, strategy, settings, data, out)
    told = truetune.tune(
        strategy, data, out=out, search_only=sealed, progress=False, **_keys(settings)
    ).to_dict()
    gist = {
        key: told.get(key) for key in ("verdict", "finding", "next_step", "p_value", "expected", "reasons")
    }
    if sealed:
        gist |= {"verdict": None, "holdout": "sealed"}
    for window, metrics in told["metrics"].items():
        gist[window] = {name: metrics[name] for name in _METRICS}
    gist |= {key: told.get(key) for key in ("trials", "looks", "report")} | {
        "notes": told["notes"][:_MOST_NOTES]
    }
    return _as_text({"params": told["params"]} | _rounded(gist))


def _verdict(
    root: Path, strategy: str, data: str | None, settings: Mapping[str, Any], out: str | None
) -> str:
    name = re.sub(r"\W+", "_", Path(strategy.rpartition(":")[2]).stem)
    out = out or f"runs/{name}-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    return _tune(root, strategy, data, settings, out, sealed=False)


def _history(root: Path, data: str | None) -> str:
    from truetune.io.documents import plain_rows

    require_inside(root, data or "", {})
    runs = truetune.history(data).runs
    counts = {
        "runs": len(runs),
        "trials": int(runs["trials"].sum()),
        "looks": int((runs["holdout"] == "opened").sum()),
    }
    latest = [
        row | {"params": row["params"][:1]} for row in plain_rows(runs[_SHOWN_OF_A_RUN].tail(_MOST_RUNS))
    ]
    return _as_text(counts | {"latest": _rounded(latest)})


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(own) for key, own in value.items()}
    if isinstance(value, list):
        return [*map(_rounded, value)]
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(f"{value:.3g}")
    return value


def _as_text(reply: Mapping[str, Any]) -> str:
    return json.dumps({key: own for key, own in reply.items() if own is not None}, separators=(",", ":"))


_TOOLS: dict[str, Callable[..., str]] = {
    "check_data": _check_data,
    "explore": partial(_tune, sealed=True),
    "verdict": _verdict,
    "history": _history,
}
