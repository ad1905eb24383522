"""Backtesting a pick on the study's windows, beside its twins, and entering it in the history."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from truetune.audit.case import SEARCH
from truetune.audit.effective import Worth
from truetune.core.clock import Window
from truetune.core.errors import InputError, StrategyError, unknown
from truetune.core.ledger import Ledger
from truetune.core.metrics import measure
from truetune.core.protocols import Data, Pick
from truetune.core.space import Params, Space
from truetune.core.strategy import Strategy
from truetune.io.documents import plain_data
from truetune.report.contents import Graded
from truetune.runs.research import Entered, Research
from truetune.runs.setup import MarketSetup
from truetune.search.processes import Lost
from truetune.search.workers import Workers

UNTUNED = "untuned defaults"


def grade(
    setup: MarketSetup, pick: Pick, windows: Collection[str], with_twins: bool = True
) -> dict[str, Graded]:
    strategy, risk_free, grades = setup.strategy, setup.settings.risk_free, {}
    untuned = _untuned_twins(setup, pick, windows) if with_twins else {}
    for name in windows:
        window, data = setup.windows[name], setup.data_for(name)
        ledger, twins = strategy.backtest(data, pick, window), {}
        if with_twins:
            twins = dict(strategy.twins(data, pick, window))
            twins |= {UNTUNED: untuned[name]} if name in untuned else {}
        score, state = setup.scorer.score_of(ledger)
        metrics = {"score": score, **measure(ledger, risk_free)}
        metrics |= strategy.model.winner_figures(data, pick[0], window) if strategy.model else {}
        grades[name] = Graded(
            ledger, metrics, state, twins, {twin: measure(each, risk_free) for twin, each in twins.items()}
        )
    return grades


@dataclass(frozen=True)
class _Backtests:
    strategy: Strategy[Any, Any]
    windows: dict[str, tuple[Data, Window]]
    known_to_end: Pick

    def compile(self) -> None:
        """A worker calls this before it starts the clock."""
        self(self.known_to_end[:1])

    def __call__(self, pick: Pick) -> dict[str, Ledger]:
        ledgers = {}
        for name, (data, window) in self.windows.items():
            with suppress(StrategyError):
                ledgers[name] = self.strategy.backtest(data, pick, window)
        return ledgers


def _untuned_twins(setup: MarketSetup, pick: Pick, windows: Collection[str]) -> dict[str, Ledger]:
    """The defaults' backtests. No trial need have run them; if they fail or pass the timeout, they are no twin."""
    untuned, timeout = setup.strategy.space.untuned, setup.settings.search.timeout
    if untuned is None or [untuned] == list(pick):
        return {}
    wanted = {name: (setup.data_for(name), setup.windows[name]) for name in windows}
    job = _Backtests(setup.strategy, wanted, pick)
    if timeout is None:
        return job([untuned])
    # The timeout is for one trial on the search dates; each window gets it in proportion to its data.
    allowed = timeout * sum(len(data.times) for data, _ in wanted.values()) / len(setup.scorer.data.times)
    with Workers(1) as worker:
        (ledgers,) = worker.map(job, [[untuned]], allowed)
    return {} if isinstance(ledgers, Lost) else ledgers


def enter(
    setup: MarketSetup,
    pick: Pick,
    grades: Mapping[str, Graded],
    search: object = None,
    worth: Worth | None = None,
) -> Entered:
    """Put what was seen into the research history. The same pick under other costs is the same look."""
    policy = {
        key: value
        for key, value in setup.venue.describe(setup.data).items()
        if key not in ("costs", "read", "warmup")
    }
    research = Research(
        setup.name, setup.data, setup.data_fingerprint, [*setup.code.values()], policy, setup.study.folder
    )
    times = setup.data.times
    seen = {name: setup.windows[name] for name in grades or [SEARCH]}
    dates = {name: (int(times[each.start]), int(times[each.stop - 1])) for name, each in seen.items()}
    ledgers = {name: graded.ledger for name, graded in grades.items()}
    return research.enter(pick, ledgers, dates, [*setup.windows][-1] not in seen, search, worth)


def exported(pick: Pick) -> Params:
    """What `params.json` holds: the parameters themselves, or a blend's members under "blend"."""
    return dict(pick[0]) if len(pick) == 1 else {"blend": list(pick)}


def imported(space: Space, given: Mapping[str, Any]) -> tuple[list[Params], list[str]]:
    """The pick that a `params.json` spells, and a note for each value that is not the one expected."""
    members = given["blend"] if set(given) == {"blend"} and isinstance(given["blend"], list) else [given]
    if not members or not all(isinstance(member, Mapping) for member in members):
        raise InputError('params: "blend" must be a list of parameter sets')
    names, pick, notes = [*space.dimensions, *space.fixed], [], []
    for member in members:
        if strange := [name for name in member if name not in (*names, *space.optional)]:
            raise InputError(f"params: {unknown('parameter', strange[0], [*names, *space.optional])}")
        params = {name: value for name, value in member.items() if name not in names}
        for name in names:
            own: Sequence[Any] = (
                [space.fixed[name]] if name in space.fixed else getattr(space.dimensions[name], "choices", ())
            )
            if name in member:
                # JSON turns a tuple into a list and a function into its name: take the original back.
                params[name] = next((each for each in own if plain_data(each) == member[name]), member[name])
                if name in space.fixed and params[name] is not own[0]:
                    notes.append(
                        f"{name} = {member[name]!r} from the parameters replaces the study's {own[0]!r}."
                    )
            elif name in space.fixed:
                params[name] = space.fixed[name]
            elif name in space.defaults:
                params[name] = space.defaults[name]
                notes.append(f"{name} was not given, so it is at its default of {params[name]!r}.")
            else:
                raise InputError(f"params: {name!r} is missing and has no default; give it a value")
        pick.append(params)
    return pick, list(dict.fromkeys(notes))


def imported_pick(space: Space, members: Sequence[Mapping[str, Any]]) -> list[Params]:
    """A pick that was stored as JSON."""
    return [params for member in members for params in imported(space, member)[0]]
