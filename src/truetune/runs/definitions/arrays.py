"""Arrays and tables that a strategy reads. Each is stored in a file named by its content."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.feather

from truetune.core.digest import digest
from truetune.core.errors import RunError
from truetune.io.files import replace_file, writing

ARRAYS = "definitions"
TABLES = (pd.DataFrame, pd.Series, pd.Index)


@dataclass(frozen=True)
class Snapshot:
    """An array or a table as it was at one moment. A table's labels are kept apart, as they may be anything."""

    file: str
    labels: tuple[Any, ...]
    content: Any = field(compare=False)

    @classmethod
    def of(cls, value: Any) -> "Snapshot":
        if isinstance(value, np.ndarray):
            return cls(f"{digest(value, value.shape, str(value.dtype))}.npy", (), value.copy())
        frame = pd.DataFrame(index=value) if isinstance(value, pd.Index) else pd.DataFrame(value)
        labels = (*frame.columns,) if isinstance(value, pd.DataFrame) else (value.name,)
        frame = frame.set_axis([f"column {at}" for at in range(frame.shape[1])], axis="columns")
        if object in (frame.index.dtype, *frame.dtypes):
            pyarrow.Table.from_pandas(frame)  # raises if Arrow cannot hold them
        hashes = pd.util.hash_pandas_object(frame if frame.shape[1] else frame.index).to_numpy()
        kinds = [getattr(each, "tz", None) or each.kind for each in (frame.index.dtype, *frame.dtypes)]
        return cls(f"{digest(hashes, [*map(str, kinds)], [*frame.index.names])}.arrow", labels, frame)

    def runs_out(self, tuned_until: int, now: int) -> bool:
        """Whether it is a dated table that was current at `tuned_until`, and whose next row is due by `now`."""
        dates = getattr(self.content, "index", None)
        if not isinstance(dates, pd.DatetimeIndex) or self.content.empty:
            return False
        times = np.unique(dates.dropna().as_unit("ns").to_numpy("M8[ns]").view(np.int64))
        steps = np.diff(times)
        if not len(steps) or times[-1] + steps.max() < tuned_until:
            return False
        return now > tuned_until and bool(now >= times[-1] + np.median(steps))

    def write(self, folder: Path) -> None:
        def write(draft: Path) -> None:
            with draft.open("wb") as file:
                if isinstance(self.content, np.ndarray):
                    np.save(file, self.content, allow_pickle=False)
                else:
                    pyarrow.feather.write_feather(self.content, file)

        with writing(folder / ARRAYS):
            (folder / ARRAYS).mkdir(exist_ok=True)
        replace_file(folder / ARRAYS / self.file, write)


def read_array(folder: Path, file: str, kind: str, labels: list[Any]) -> Any:
    path = folder / ARRAYS / file
    try:
        if kind == "ndarray":
            return np.load(path, allow_pickle=False)
        frame = pyarrow.feather.read_feather(path)
    except (OSError, ValueError, EOFError) as error:
        raise RunError(f"cannot read {path}, which the strategy needs: {error}") from None
    if kind == "DataFrame":
        return frame.set_axis(pd.Index(labels), axis="columns")
    return frame.iloc[:, 0].rename(labels[0]) if kind == "Series" else frame.index
