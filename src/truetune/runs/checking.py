"""Checks that need no search: of a data file, and of a strategy for leaks."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from truetune.audit.leaks import LeakCheck, leak_check
from truetune.core.errors import InputError
from truetune.core.venue import StrategySpec, Venue
from truetune.runs.code import StudyFiles
from truetune.runs.picks import imported
from truetune.runs.setup import MarketSetup, find_definition, own_or_named
from truetune.runs.study import Study, is_study_file, read_study_file
from truetune.runs.venues import VENUES, GivenVenue, recognised_venue, venue_class


def venue_for(source: Any, venue: GivenVenue | None, tables: Mapping[str, Any]) -> tuple[Venue, Any]:
    """What reads a path or a table, and that source; given a study file, its data as the study reads it."""
    folder = Path.cwd()
    if is_study_file(source):
        file = Path(source).expanduser()
        study = Study.of(read_study_file(file), file.parent)
        if study.settings.data is None:
            raise InputError(f"{source} names no data")
        folder, venue, tables = study.folder, venue or study.settings.venue, {**study.tables, **tables}
        venue = venue or next((name for name in VENUES if name in tables), None)  # [options] or [eras]
        if venue is None:
            with suppress(InputError):  # a fault in the strategy is no reason to leave the data unread
                venue = find_definition(study, StudyFiles(folder))[1]
        source = StudyFiles(folder).path(study.settings.data)
    files = StudyFiles(folder)
    reader = venue_class(own_or_named(venue or recognised_venue(source) or "bars", files))
    return reader(tables, files, StrategySpec()), source


def leaks_of(setup: MarketSetup, params: Mapping[str, Any]) -> LeakCheck:
    """It shows no results, so it is no look."""
    pick, _ = imported(setup.strategy.space, params)
    first, seed = setup.scorer.window.start, setup.settings.seed
    return leak_check(setup.strategy, setup.data, pick, first, seed, code=setup.deciding_code)
