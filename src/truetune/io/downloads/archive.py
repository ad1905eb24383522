"""A downloaded table on disk. It carries where it came from, and is replaced whole or not at all."""

from pathlib import Path
from typing import Any

import orjson
import pandas as pd
import pyarrow
import pyarrow.parquet

from truetune.core.errors import DownloadError
from truetune.io.files import replace_file

FORMAT = 2  # 1 has no kinds of funding, and no dated fees
_KEY = b"truetune"


class Archive:
    """`origin` names the source and the interval; a file of any other origin is left alone."""

    def __init__(self, path: Path, origin: str) -> None:
        self.path, self.rows = path, pd.DataFrame()
        self.facts: dict[str, Any] = {"format": FORMAT, "origin": origin}  # with what an update needs to know
        if path.exists():
            try:
                table = pyarrow.parquet.read_table(path)
            except MemoryError:
                raise
            except (pyarrow.ArrowException, OSError) as error:
                raise DownloadError(
                    f"{path} cannot be read ({error}); move it away to start afresh"
                ) from None
            self.facts = orjson.loads((table.schema.metadata or {}).get(_KEY, b"{}"))
            if (found := self.facts.get("origin", "something else")) != origin:
                raise DownloadError(f"{path} holds {found}, not {origin}; use another folder")
            if self.facts["format"] > FORMAT:
                raise DownloadError(f"{path} was written by a newer truetune; upgrade to update it")
            self.rows = table.to_pandas()
        self._rows_before = len(self.rows)

    def save(self, rows: pd.DataFrame, **facts: Any) -> None:
        facts = self.facts | facts | {"format": FORMAT}
        table = pyarrow.Table.from_pandas(rows, preserve_index=False)
        table = table.replace_schema_metadata({_KEY: orjson.dumps(facts)})
        self.path.parent.mkdir(exist_ok=True)
        replace_file(self.path, lambda draft: pyarrow.parquet.write_table(table, draft, compression="zstd"))
        self.rows, self.facts = rows, facts

    @property
    def new_rows(self) -> int:
        return len(self.rows) - self._rows_before
