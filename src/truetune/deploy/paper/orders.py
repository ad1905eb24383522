"""The broker's file. What it holds can be acted on until the time that it gives."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from truetune.core.clock import SECOND, format_time, parse_time
from truetune.core.errors import InputError
from truetune.io.documents import read_json, write_json

FORMAT_VERSION = 2


def just_past() -> int:
    return time.time_ns() // SECOND * SECOND - SECOND


def write_orders(path: Path, content: Mapping[str, Any]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, **content})


def standing_orders(path: Path) -> dict[str, Any]:
    """Nothing if the file is missing or damaged: the next recording writes it afresh."""
    with suppress(InputError):
        return read_json(path, "a broker's file")
    return {}


def withdraw(path: Path, reason: str) -> None:
    """Make the file expire now, and say why."""
    orders, past = standing_orders(path), just_past()
    if not orders or (orders.get("valid_until") and parse_time(orders["valid_until"]) <= past):
        return
    ended = {"valid_until": format_time(past)}
    positions = orders.get("positions") and [each | ended for each in orders["positions"]]
    write_orders(path, {**orders, **ended, "decisions": [], "positions": positions, "withdrawn": reason})
