"""Reading and writing a run's files. A file is replaced whole or not at all."""

import datetime
import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet

from truetune.core.errors import InputError
from truetune.io.files import replace_file


def plain_data(value: Any) -> Any:
    """`value` as JSON can hold it. A number that is not finite becomes null, and an object its name."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, datetime.date):
        return None if pd.isna(value) else value.isoformat()
    if is_dataclass(value) and not isinstance(value, type):
        return {each.name: plain_data(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(item) for item in value]
    return getattr(value, "__name__", None) or re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def is_plain(value: Any) -> bool:
    """Whether JSON gives `value` back, but for tuples turning into lists."""
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True


def plain_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = plain_data(table.to_dict("records"))
    return rows


def write_bytes(path: Path, *parts: bytes) -> None:
    def write(draft: Path) -> None:
        with draft.open("wb") as file:
            file.writelines(parts)

    replace_file(path, write)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(plain_data(value), indent=2).encode() + b"\n")


def read_json(path: Path, what: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {what} {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is not {what}: it should hold one JSON object")
    return content


def read_versioned(path: Path, what: str, newest: int, keys: Iterable[str]) -> dict[str, Any]:
    return checked(read_json(path, what), path, what, newest, keys)


def checked(
    content: dict[str, Any], path: Path, what: str, newest: int, keys: Iterable[str]
) -> dict[str, Any]:
    """`content`, if it has these keys and a format version that this release can open."""
    version = content.get("format_version")
    if isinstance(version, int) and version > newest:
        raise InputError(f"{path} was written by a newer truetune; upgrade to open it")
    if missing := [key for key in ("format_version", *keys) if key not in content]:
        raise InputError(f"{path} is not {what}: it has no {missing[0]!r}")
    return content


def utc_now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def _arrow(values: Any) -> pyarrow.Array:
    """A parameter's choices may be anything: those that Arrow cannot hold in one column become text."""
    if values.dtype == object and not {*map(type, values)} <= {str, type(None)}:
        kinds = {*map(type, values)} - {type(None)}
        if not (kinds <= {int, float} or kinds == {bool}):
            values = [str(plain_data(value)) for value in values]
    return pyarrow.array(values)


def write_parquet(path: Path, columns: Mapping[str, Any]) -> None:
    table = pyarrow.table({name: _arrow(values) for name, values in columns.items()})
    replace_file(path, lambda draft: pyarrow.parquet.write_table(table, draft, use_dictionary=False))


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    columns = {}
    for name, column in table.items():
        if column.dtype.kind == "M":
            times = column.to_numpy("M8[ms]")
            days = times.astype("M8[D]")
            columns[name] = pyarrow.array(times if (times > days).any() else days)
        elif column.dtype.kind in "biuf":
            columns[name] = pyarrow.array(column.to_numpy(), from_pandas=True)
        else:
            text = pyarrow.array(column.astype("str"))
            columns[name] = pyarrow.compute.replace_substring_regex(text, r"^([=+\-@\t\r])", r"'\1")
    replace_file(path, lambda draft: pyarrow.csv.write_csv(pyarrow.table(columns), draft))
