"""A study made ready to run: its code loaded, its data read, its hold-out cut off."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from truetune.audit.case import HOLDOUT, SEARCH
from truetune.core.calling import Signature, name_of
from truetune.core.clock import Window, format_time
from truetune.core.errors import InputError
from truetune.core.metrics import Blocks
from truetune.core.objective import LOWER_IS_BETTER, Objective
from truetune.core.progress import Progress
from truetune.core.protocols import Data
from truetune.core.space import Params, Space
from truetune.core.strategy import Strategy
from truetune.core.venue import StrategySpec, Venue
from truetune.io.documents import is_plain, plain_data
from truetune.runs.code import StudyFiles, reference_to
from truetune.runs.definitions.capturing import Definitions
from truetune.runs.study import Study, StudySettings
from truetune.runs.venues import GivenVenue, find_builtin, venue_class, venue_of
from truetune.search.backtests import BacktestScorer
from truetune.search.loop import Search, Searched
from truetune.search.picking import choose
from truetune.search.plan import Plan
from truetune.search.processes import Lost
from truetune.search.samplers import make_plan
from truetune.search.scorer import FunctionScorer, Scorer
from truetune.search.store import Store
from truetune.search.workers import Workers

_FEWEST_PERIODS = 2  # in the search window, and in the hold-out
_PROBE_SECONDS = 10  # for compiling
_NEED_DATA = ("venue", "objective", "holdout", "risk_free", "pick", "limits", "audit", "walk_forward")


@dataclass(frozen=True, kw_only=True, eq=False)
class Setup:
    """All that a search needs. Alone, it is a user's own backtest: any function from parameters to one number."""

    study: Study
    files: StudyFiles
    name: str
    sampler: Any
    scorer: Scorer
    definitions: Definitions  # of the user's code, taken before any of it runs
    costly: bool = True
    usual_trials: int | None = None
    data_fingerprint: Mapping[str, str] = field(default_factory=dict)
    windows: Mapping[str, Window] = field(default_factory=dict)

    @property
    def settings(self) -> StudySettings:
        return self.study.settings

    @property
    def code(self) -> dict[str, str]:
        """A digest for each of the user's definitions, and for each value that they read."""
        return self.definitions.digests

    @cached_property
    def plan(self) -> Plan:
        search = self.settings.search.model_copy(update={"sampler": self.sampler})
        scorer, seed = self.scorer, self.settings.seed
        return make_plan(scorer.space, search, seed, self.costly, scorer.can_prune, self.usual_trials)

    def compile(self, progress: Progress) -> None:
        """Do now what would otherwise count against the search's clock."""

    def search(
        self, scorer: Scorer, plan: Plan, workers: Workers, store: Store | None = None, **watch: Any
    ) -> tuple[Searched, list[Params]]:
        """Run `plan`, and pick what to trade. `watch` may be the `progress` to report and the `seconds` allowed."""
        how, timeout = self.settings.pick, self.settings.search.timeout
        batches: list[tuple[int, Blocks]] = []
        keep = batches.append if how == "blend" and not store else None
        searched = Search(scorer, plan, workers, store, timeout=timeout, on_blocks=keep, **watch).run()
        if store:
            store.flush_soon()
        return searched, choose(how, scorer, searched.trials, store.blocks() if store else batches, plan.seed)

    def with_defaults(self) -> dict[str, Any]:
        """The study with every default filled in, as plain data that can be read as a study again."""
        return {key: value for key, value in self._shared_keys().items() if key not in _NEED_DATA}

    def described_data(self) -> dict[str, Any]:
        """What a record says of the data."""
        return {}

    def _shared_keys(self) -> dict[str, Any]:
        settings, space = self.settings, self.scorer.space
        keys = settings.model_dump(exclude={"strategy", "data", "objective", "space"})
        keys["venue"] = None  # in its place among the keys; a market names it
        keys["search"]["sampler"] = reference_to(settings.search.sampler)
        keys["direction"] = "minimise" if self.scorer.objective.minimise else "maximise"
        keys["constraints"] = space.constraints
        keys["space"] = {name: spec for name, spec in space.describe().items() if is_plain(spec)}
        plain: dict[str, Any] = plain_data({"strategy": reference_to(settings.strategy), **keys})
        return plain


@dataclass(frozen=True, kw_only=True, eq=False)
class MarketSetup(Setup):
    """A strategy on a venue's data."""

    scorer: BacktestScorer
    venue_name: str
    venue: Venue
    data: Data

    @property
    def strategy(self) -> Strategy[Any, Any]:
        return self.scorer.strategy

    @property
    def source(self) -> Any:
        return _source(self.study, self.files)

    @property
    def repeats(self) -> int | None:
        return self.settings.audit.repeats_for(self.strategy)

    def repeating(self, repeats: int) -> Self:
        """As if the study had set `audit.repeats`."""
        audit = self.settings.audit.model_copy(update={"repeats": repeats})
        settings = self.settings.model_copy(update={"audit": audit})
        return replace(self, study=replace(self.study, settings=settings))

    @property
    def deciding_code(self) -> list[Any]:
        """The user's code that has a say in what is traded, as an objective, a sampler or a venue has not."""
        others = (self.scorer.objective.goal, self.sampler, type(self.venue))
        return [code for code in self.files.used if all(code is not other for other in others)]

    def data_for(self, window: str) -> Data:
        """The search dates are backtested on data that ends with them."""
        return self.scorer.data if window == SEARCH else self.data

    def compile(self, progress: Progress) -> None:
        if not self.strategy.model and self.settings.search.timeout is None:
            progress.update("Compiling", 0, 1)
            self.scorer.compile()

    def with_defaults(self) -> dict[str, Any]:
        settings, goal, keys = self.settings, self.scorer.objective.goal, self._shared_keys()
        keys["audit"]["repeats"] = self.repeats or 0
        keys["venue"] = self.venue_name
        keys["holdout"] = self.venue.holdout[0] if self.venue.holdout else keys["holdout"]
        keys["objective"] = goal if isinstance(goal, str) else reference_to(settings.objective)
        keys["data"] = str(settings.data) if isinstance(settings.data, str | Path) else "<table>"
        return {**keys, **plain_data(self.venue.describe(self.data))}

    def described_data(self) -> dict[str, Any]:
        times = self.data.times
        data = {
            "first": format_time(times[0]),
            "last": format_time(times[-1]),
            "periods": len(times),
            "periods_per_year": self.data.periods_per_year,
            "instruments": {name: format_time(time) for name, time in self.data.beginnings().items()},
            "notes": self.data.notes,
            "fingerprint": self.data_fingerprint,
        }
        return {"windows": {name: window.dates(times) for name, window in self.windows.items()}, "data": data}


def prepare(study: Study, until: int | None = None, files: StudyFiles | None = None) -> Setup:
    """Load the study's code and data; with `until`, the data as it was when that was its last period."""
    if study.settings.data is not None:
        return prepare_market(study, until, files)
    files, settings = files or StudyFiles(study.folder), study.settings
    function = find_definition(study, files)[0]
    name, sampler = _name(settings, function), own_or_named(settings.search.sampler, files)
    if misplaced := [*study.tables, *(key for key in _NEED_DATA if key in settings.model_fields_set)]:
        raise InputError(f"{misplaced[0]!r} needs `data`; with none, {name} is tuned as a plain function")
    if not settings.space:
        raise InputError(
            f"the study has no `data`; add it, or give {name} a space to tune it as a plain function"
        )
    signature = Signature.of(function, 0, settings.space)
    # A guess may hold more than is searched; the rest are the function's fixed parameters.
    guess = settings.search.guess or {}
    signature.check({**guess, **settings.space})
    space = Space.parse(settings.space, {**signature.defaults, **guess}, settings.constraints)
    scorer = FunctionScorer(function, signature, space, Objective("score", settings.direction == "minimise"))
    definitions = files.definitions(study.objects)
    return Setup(study=study, files=files, name=name, sampler=sampler, scorer=scorer, definitions=definitions)


def prepare_market(study: Study, until: int | None = None, files: StudyFiles | None = None) -> MarketSetup:
    """`prepare`, for what only a strategy on data can do."""
    files, settings = files or StudyFiles(study.folder), study.settings
    definition, given_venue = find_definition(study, files)
    if settings.data is None:
        raise InputError("a backtest or a check needs `data`; a plain function is its own backtest")
    sampler = own_or_named(settings.search.sampler, files)
    study.refuse_keys_beyond(venue_class(given_venue).keys)
    venue = make_venue(given_venue, study, files, definition)
    strategy = venue.strategy()
    if settings.pick == "blend":
        strategy.require_blends()
    objective = _objective(settings, files, venue, strategy)
    data = venue.load(_source(study, files), until)
    definitions = files.definitions(study.objects)  # all the code is loaded by now, and none has run
    split, end = _first_held_out(settings, venue, data), len(data.times)
    early = data.up_to(split)
    search = Window(_first_scored(strategy, early, settings.search.timeout), split)
    if len(search) < min(_FEWEST_PERIODS, end):  # one race or match is a whole period
        raise InputError(
            f"nothing is left to search on: of {end:,} periods, {search.start:,} go to warm-up or training and "
            f"{end - split:,} to the hold-out; add data or shorten one of them"
        )
    return MarketSetup(
        study=study,
        files=files,
        name=_name(settings, definition),
        sampler=sampler,
        scorer=BacktestScorer(strategy, early, search, objective),
        definitions=definitions,
        costly=strategy.model is not None and strategy.model.costly_trials,
        usual_trials=strategy.signal.usual_trials,
        data_fingerprint=data.fingerprint(),
        windows={SEARCH: search} | ({HOLDOUT: Window(split, end)} if split < end else {}),
        venue_name=given_venue if isinstance(given_venue, str) else reference_to(settings.venue),
        venue=venue,
        data=data,
    )


def find_definition(study: Study, files: StudyFiles) -> tuple[Any, GivenVenue]:
    """The built-in or the user's code that the study names, and its venue."""
    named, source = study.settings.strategy, _source(study, files)
    venue = study.settings.venue and own_or_named(study.settings.venue, files)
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


def own_or_named(given: Any, files: StudyFiles) -> Any:
    """A built-in's name as it is, or else the user's code."""
    return given.lower() if isinstance(given, str) and ":" not in given else files.code(given)


def make_venue(venue: GivenVenue, study: Study, files: StudyFiles, definition: Any) -> Venue:
    settings = study.settings
    spec = StrategySpec(definition, settings.space, settings.constraints, settings.risk_free, settings.seed)
    return venue_class(venue)(study.tables, files, spec)


def _name(settings: StudySettings, definition: Any) -> str:
    named = settings.strategy
    return named.rpartition(":")[2] if isinstance(named, str) else name_of(definition)


def _source(study: Study, files: StudyFiles) -> Any:
    data = study.settings.data
    return files.path(str(data)) if isinstance(data, str | Path) else data


def _objective(
    settings: StudySettings, files: StudyFiles, venue: Venue, strategy: Strategy[Any, Any]
) -> Objective:
    goal = own_or_named(settings.objective or venue.default_objective, files)
    if not (isinstance(goal, str) or callable(goal)):
        raise InputError(f"objective: {goal!r} is neither a metric's name nor a function")
    lower_is_better = isinstance(goal, str) and goal in LOWER_IS_BETTER | strategy.simulator.lower_is_better
    minimise = settings.direction == "minimise" if settings.direction else lower_is_better
    return Objective(goal, minimise, settings.limits, settings.risk_free)


def _first_scored(strategy: Strategy[Any, Any], data: Data, timeout: float | None) -> int:
    """Finding the warm-up runs a rule at the ends of its ranges, where one that needs a timeout may hang."""
    if timeout is None or strategy.model:
        return strategy.signal.first_period(data)
    with Workers(1) as worker:
        (first,) = worker.map(strategy.signal.first_period, [data], _PROBE_SECONDS + 4 * timeout)
    return 0 if isinstance(first, Lost) else first


def _first_held_out(settings: StudySettings, venue: Venue, data: Data) -> int:
    (holdout, key), times = venue.holdout or (settings.holdout, "holdout"), data.times
    if holdout != settings.holdout and "holdout" in settings.model_fields_set:
        raise InputError(f"{key} = {holdout} sets the hold-out of this study; remove `holdout`")
    if holdout == 0:
        return len(times)
    if isinstance(holdout, float):
        split = data.holdout_start(holdout)
    else:
        split = int(np.searchsorted(times, pd.Timestamp(holdout).as_unit("ns").value))
    if min(split, len(times) - split) < _FEWEST_PERIODS:
        raise InputError(
            f"{key} = {holdout} leaves under {_FEWEST_PERIODS} periods on one side: the data has "
            f"{len(times):,}, from {format_time(times[0])} to {format_time(times[-1])}; add data, or set "
            "holdout = 0"
        )
    return split
