"""Small results that print as text and turn into JSON."""

from abc import ABC, abstractmethod
from typing import Any

import pandas as pd
from rich.console import Group

from truetune.core.report_items import Table
from truetune.io.documents import plain_data, plain_rows
from truetune.report.terminal import as_text, lines_and_tables


class Printed(ABC):
    @abstractmethod
    def parts(self) -> list[str | Table]: ...

    def shown(self) -> Group:
        return lines_and_tables(self.parts())

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with --json."""
        return {
            name: plain_rows(value) if isinstance(value, pd.DataFrame) else plain_data(value)
            for name, value in vars(self).items()
        }

    def __repr__(self) -> str:
        return as_text(self.shown())
