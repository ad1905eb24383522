"""A study made ready to run: its code loaded, its data read, its hold-out cut off."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from truetune.audit.auditor import HOLDOUT, SEARCH
from truetune.core.calling import Signature, name_of
from truetune.core.clock import Window, format_time
from truetune.core.errors import InputError
from truetune.core.objective import LOWER_IS_BETTER, Objective
from truetune.core.protocols import Data
from truetune.core.space import Space
from truetune.core.venue import StrategySpec, Venue
from truetune.io.documents import is_plain, plain_data
from truetune.runs.code import StudyFiles, reference_to
from truetune.runs.definitions.capturing import Definitions
from truetune.runs.study import Study
from truetune.runs.venues import find_builtin, venue_class, venue_of
from truetune.search.backtests import BacktestScorer
from truetune.search.plan import Plan
from truetune.search.processes import Lost
from truetune.search.samplers import make_plan
from truetune.search.scorer import FunctionScorer, Scorer
from truetune.search.workers import Workers

_FEWEST_PERIODS = 2  # in the search window, and in the hold-out
_PROBE_SECONDS = 10  # for compiling


class Setup:
    scorer: Scorer
    costly: bool
    definitions: Definitions  # of the user's code, taken before any of it runs
    data_fingerprint: dict[str, str]

    def __init__(self, study: Study, files: StudyFiles, definition: Any) -> None:
        self.study, self.settings, self.files = study, study.settings, files
        named = study.settings.strategy
        self.name = named.rpartition(":")[2] if isinstance(named, str) else name_of(definition)
        self._search = search = study.settings.search
        if not isinstance(search.sampler, str) or ":" in search.sampler:
            self._search = search.model_copy(update={"sampler": files.code(search.sampler)})

    @cached_property
    def plan(self) -> Plan:
        can_prune = isinstance(self.scorer, BacktestScorer)
        return make_plan(self.scorer.space, self._search, self.settings.seed, self.costly, can_prune)

    @property
    def code(self) -> dict[str, str]:
        """A digest for each of the user's definitions, and for each value that they read."""
        return self.definitions.digests

    def with_defaults(self) -> dict[str, Any]:
        """The study with every default filled in, as plain data that can be read as a study again."""
        settings, space = self.settings, self.scorer.space
        keys = settings.model_dump(exclude={"strategy", "data", "objective", "space"})
        keys["search"]["sampler"] = reference_to(settings.search.sampler)
        keys["direction"] = "minimise" if self.scorer.objective.minimise else "maximise"
        keys["constraints"] = space.constraints
        keys["space"] = {name: spec for name, spec in space.describe().items() if is_plain(spec)}
        spelled: dict[str, Any] = plain_data({"strategy": reference_to(settings.strategy), **keys})
        return spelled


class FunctionSetup(Setup):
    """A user's own backtest: any function from parameters to one number."""

    _MEANINGLESS = ("venue", "objective", "holdout", "risk_free", "pick", "limits", "audit", "walk_forward")
    costly = True

    def __init__(self, study: Study, files: StudyFiles, definition: Any) -> None:
        super().__init__(study, files, definition)
        settings = study.settings
        for key in (*study.tables, *(key for key in self._MEANINGLESS if key in settings.model_fields_set)):
            raise InputError(f"{key!r} needs `data`; with none, {self.name} is tuned as a plain function")
        if not settings.space:
            raise InputError(
                f"the study has no `data`; add it, or give {self.name} a space to tune it as a plain function"
            )
        signature = Signature.of(definition, 0, settings.space)
        # A guess may hold more than is searched; the rest are the function's fixed parameters.
        guess = settings.search.guess or {}
        signature.check({**guess, **settings.space})
        space = Space.parse(settings.space, {**signature.defaults, **guess}, settings.constraints)
        self.scorer = FunctionScorer(
            definition, signature, space, Objective("score", settings.direction == "minimise")
        )
        self.definitions, self.data_fingerprint = files.definitions(study.objects), {}

    def with_defaults(self) -> dict[str, Any]:
        return {key: value for key, value in super().with_defaults().items() if key not in self._MEANINGLESS}


class MarketSetup(Setup):
    """A strategy on a venue's data."""

    scorer: BacktestScorer

    def __init__(
        self, study: Study, files: StudyFiles, definition: Any, venue: str, until: int | None
    ) -> None:
        super().__init__(study, files, definition)
        settings = study.settings
        study.refuse_keys_beyond(venue_class(venue).keys)
        self.venue_name, self.venue = venue, make_venue(venue, study, files, definition)
        self.strategy = self.venue.strategy()
        self.costly = self.strategy.model is not None and self.strategy.model.costly_trials
        if settings.pick == "blend":
            self.strategy.require_blends()
        objective = self._objective()
        self.source = _source(study, files)
        self.data = self.venue.load(self.source, until)
        self.definitions, self.data_fingerprint = files.definitions(study.objects), self.data.fingerprint()
        self.repeats = settings.audit.repeats_for(self.strategy)
        split, end = self._first_held_out(), len(self.data.times)
        early = self.data.up_to(split)
        search = Window(self._first_scored(early), split)
        if len(search) < min(_FEWEST_PERIODS, end):  # one race or match is a whole period
            raise InputError(
                f"nothing is left to search on: of {end:,} periods, {search.start:,} go to warm-up or training and "
                f"{end - split:,} to the hold-out; add data or shorten one of them"
            )
        self.scorer = BacktestScorer(self.strategy, early, search, objective)
        self.windows = {SEARCH: search} | ({HOLDOUT: Window(split, end)} if split < end else {})

    def data_for(self, window: str) -> Data:
        """The search dates are backtested on data that ends with them."""
        return self.scorer.data if window == SEARCH else self.data

    @property
    def deciding_code(self) -> list[Any]:
        """The user's code that has a say in what is traded, as an objective or a sampler has not."""
        others = (self.scorer.objective.goal, self._search.sampler)
        return [code for code in self.files.used if all(code is not other for other in others)]

    def _objective(self) -> Objective:
        settings = self.settings
        goal = settings.objective or self.venue.default_objective
        goal = goal.lower() if isinstance(goal, str) and ":" not in goal else self.files.code(goal)
        if not (isinstance(goal, str) or callable(goal)):
            raise InputError(f"objective: {goal!r} is neither a metric's name nor a function")
        lower_is_better = (
            isinstance(goal, str) and goal in LOWER_IS_BETTER | self.strategy.simulator.lower_is_better
        )
        minimise = settings.direction == "minimise" if settings.direction else lower_is_better
        return Objective(goal, minimise, settings.limits, settings.risk_free)

    def _first_scored(self, early: Data) -> int:
        """Finding the warm-up runs a rule at the ends of its ranges, where one that needs a timeout may hang."""
        timeout = self.settings.search.timeout
        if timeout is None or self.strategy.model:
            return self.strategy.signal.first_period(early)
        with Workers(1) as worker:
            (first,) = worker.map(self.strategy.signal.first_period, [early], _PROBE_SECONDS + 4 * timeout)
        return 0 if isinstance(first, Lost) else first

    def _first_held_out(self) -> int:
        (holdout, key), times = self.venue.holdout or (self.settings.holdout, "holdout"), self.data.times
        if holdout != self.settings.holdout and "holdout" in self.settings.model_fields_set:
            raise InputError(f"{key} = {holdout} sets the hold-out of this study; remove `holdout`")
        if holdout == 0:
            return len(times)
        if isinstance(holdout, float):
            split = self.data.holdout_start(holdout)
        else:
            split = int(np.searchsorted(times, pd.Timestamp(holdout).as_unit("ns").value))
        if min(split, len(times) - split) < _FEWEST_PERIODS:
            raise InputError(
                f"{key} = {holdout} leaves under {_FEWEST_PERIODS} periods on one side: the data has "
                f"{len(times):,}, from {format_time(times[0])} to {format_time(times[-1])}; add data, or set "
                "holdout = 0"
            )
        return split

    def with_defaults(self) -> dict[str, Any]:
        settings, goal = self.settings, self.scorer.objective.goal
        keys = super().with_defaults()
        keys["audit"]["repeats"] = self.repeats
        keys["venue"] = self.venue_name
        keys["holdout"] = self.venue.holdout[0] if self.venue.holdout else keys["holdout"]
        keys["objective"] = goal if isinstance(goal, str) else reference_to(settings.objective)
        keys["data"] = str(settings.data) if isinstance(settings.data, str | Path) else "<table>"
        return {**keys, **plain_data(self.venue.describe(self.data))}


def make_venue(name: str, study: Study, files: StudyFiles, definition: Any) -> Venue:
    settings = study.settings
    spec = StrategySpec(definition, settings.space, settings.constraints, settings.risk_free)
    return venue_class(name)(study.tables, files, spec)


def _source(study: Study, files: StudyFiles) -> Any:
    data = study.settings.data
    return files.path(str(data)) if isinstance(data, str | Path) else data


def find_definition(study: Study, files: StudyFiles) -> tuple[Any, str]:
    """The built-in or the user's code that the study names, and its venue."""
    named, venue, source = study.settings.strategy, study.settings.venue, _source(study, files)
    if isinstance(named, str) and ":" not in named and not named.endswith(".py"):
        venue, named = find_builtin(named, venue, source)
        if source is None and not study.settings.venue:
            raise InputError('the study has no data; add a line such as data = "prices.csv"')
    definition = files.code(named)
    if not (callable(definition) or hasattr(definition, "truetune_venue") or hasattr(definition, "fit")):
        raise InputError(
            f'strategy must be a built-in name, "file.py:function", a function or a model, not {type(named).__name__}'
        )
    return definition, venue or ("" if source is None else venue_of(definition, source))


def prepare(study: Study, until: int | None = None, files: StudyFiles | None = None) -> Setup:
    """Load the study's code and data; with `until`, the data as it was when that was its last period."""
    files = files or StudyFiles(study.folder)
    definition, venue = find_definition(study, files)
    if study.settings.data is None:
        return FunctionSetup(study, files, definition)
    return MarketSetup(study, files, definition, venue, until)
