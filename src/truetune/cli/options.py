"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Workers = Annotated[int | None, typer.Option(help="Cores to use; all by default. It never changes results.")]
SearchOnly = Annotated[bool, typer.Option("--search-only", help="Leave the hold-out sealed.")]
Registry = Annotated[Path, typer.Option(help="The registry's folder.")]
MODELS = Path("models")


def pairs(given: list[str] | None) -> dict[str, str]:
    return {name.strip(): text for name, _, text in (pair.partition("=") for pair in given or ())}
