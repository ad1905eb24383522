"""What the sequence models share: windows of earlier rows, and PyTorch from the `deep` extra."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints
from truetune.core.digest import digest
from truetune.core.errors import InputError
from truetune.learn.model import Model

# PyTorch's random state is the whole process's, and one call already uses every core.
ONE_AT_A_TIME = threading.RLock()
_BATCH = 128


@dataclass(frozen=True, eq=False, repr=False)
class Windows:
    """Stands in for an array of features. Each of its rows is a row of `table` with those before it."""

    table: NDArray[np.float32]  # all series end to end
    firsts: Ints  # for each row, where its series starts
    lasts: Ints

    def __len__(self) -> int:
        return len(self.lasts)

    def __getitem__(self, rows: Ints | slice) -> "Windows":
        return replace(self, firsts=self.firsts[rows], lasts=self.lasts[rows])

    def take(self, rows: Ints, axis: Literal[0]) -> "Windows":
        return self[rows]

    def __repr__(self) -> str:
        """Tells apart any two that hold different values, since fits are cached by it."""
        starts, series = np.unique(self.firsts, return_inverse=True)
        seen = [self.table[start : self.lasts[self.firsts == start].max() + 1] for start in starts]
        return f"Windows({digest(series, self.lasts - self.firsts, *seen)})"

    def array(self, length: int) -> NDArray[np.float32]:
        """Shaped (rows, length, columns), oldest first; NaN before a series starts."""
        rows = self.lasts[:, np.newaxis] + np.arange(1 - length, 1)
        windows: NDArray[np.float32] = self.table[np.maximum(rows, 0)]
        windows[rows < self.firsts[:, np.newaxis]] = np.nan
        return windows

    def in_batches(self, predict: Callable[["Windows"], Floats]) -> Floats:
        """Every batch is filled to one size, since rounding differs by size and later rows must change nothing."""
        with ONE_AT_A_TIME:
            batches = [
                predict(self[np.minimum(np.arange(start, start + _BATCH), len(self) - 1)])
                for start in range(0, len(self), _BATCH)
            ]
        return np.concatenate(batches)[: len(self)].astype(np.float64)


class SequenceModel(Model):
    """A model whose features are `Windows`."""

    needs: str = "torch"

    def check(self, names: Mapping[str, Any]) -> None:
        if find_spec(self.needs) is None:
            raise InputError(
                f'{type(self).__name__} needs the deep extra; from the project, pip install ".[deep]"'
            )
        super().check(names)


def device_for(name: str) -> str:
    import torch

    return ("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name
