"""The real Betfair files that the exchange benchmarks read."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks._tools import real_data


@contextmanager
def ten_races():
    """A folder with the first ten win markets of one greyhound meeting: 62,991 updates."""
    with tempfile.TemporaryDirectory() as folder:
        for number in range(195453609, 195453628, 2):
            shutil.copy(real_data(f"exchange/PRO/2022/Mar/2/31272494/1.{number}.bz2"), folder)
        yield Path(folder)
