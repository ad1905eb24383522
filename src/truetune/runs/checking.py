"""Checks that need no search: of a data file, and of a strategy for leaks."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from truetune.audit.leaks import LeakCheck, leak_check
from truetune.core.errors import InputError
from truetune.core.venue import StrategySpec, Venue
from truetune.runs.code import StudyFiles
from truetune.runs.grading import imported
from truetune.runs.setup import MarketSetup, find_definition, prepare
from truetune.runs.study import Study, read_study_file
from truetune.runs.venues import VENUES, recognised_venue, venue_class


def run_data_check(source: Any, venue: str | None, tables: Mapping[str, Any]) -> dict[str, Any]:
    reader, source = venue_for(source, venue, tables)
    return reader.check(source)


def venue_for(source: Any, venue: str | None, tables: Mapping[str, Any]) -> tuple[Venue, Any]:
    """What reads a path or a table, and that source; given a study file, its data as the study reads it."""
    folder = Path.cwd()
    if isinstance(source, str | Path) and str(source).lower().endswith(".toml"):
        study = Study.of(read_study_file(Path(source)), Path(source).parent)
        if study.settings.data is None:
            raise InputError(f"{source} names no data")
        folder, venue, tables = study.folder, venue or study.settings.venue, {**study.tables, **tables}
        venue = venue or next((name for name in VENUES if name in tables), None)  # [options] or [eras]
        if venue is None:
            with suppress(InputError):  # a fault in the strategy is no reason to leave the data unread
                venue = find_definition(study, StudyFiles(folder))[1]
        source = StudyFiles(folder).path(study.settings.data)
    venue = venue or recognised_venue(source) or "bars"
    return venue_class(venue)(tables, StudyFiles(folder), StrategySpec()), source


def run_leak_check(study: Study, params: Mapping[str, Any]) -> LeakCheck:
    """It shows no results, so it is no look."""
    setup = prepare(study)
    if not isinstance(setup, MarketSetup):
        raise InputError("a leak check needs `data`")
    pick = imported(setup.strategy.space, params)[0]
    return leak_check(
        setup.strategy,
        setup.data,
        pick,
        setup.scorer.window.start,
        setup.settings.seed,
        code=setup.deciding_code,
    )
