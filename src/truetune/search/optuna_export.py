"""Trials as an Optuna study, with the parameters' own values."""

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from truetune.core.dimensions import Choice, Dimension
from truetune.core.objective import Objective, State
from truetune.core.space import Space
from truetune.search.samplers.tpe import quiet_study
from truetune.search.trials import Trials

_STATES = {State.COMPLETE: TrialState.COMPLETE, State.FAILED: TrialState.FAIL}


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(dimension.choices)
    last = dimension.high if dimension.size is None else dimension.value(dimension.size - 1)
    if isinstance(last, int) and dimension.step is not None:
        return IntDistribution(
            int(dimension.low), last, dimension.log and dimension.step == 1, int(dimension.step)
        )
    return FloatDistribution(dimension.low, last, dimension.log)


def export_study(space: Space, trials: Trials, objective: Objective) -> optuna.Study:
    """A trial that broke a limit is marked as pruned; its `state` attribute says which."""
    distributions = {name: _distribution(dimension) for name, dimension in space.dimensions.items()}
    study = quiet_study(direction="minimize" if objective.minimise else "maximize")
    for params, score, code in zip(
        space.batch(trials.points), trials.scores, trials.columns["state"], strict=True
    ):
        state = State(int(code))
        study.add_trial(
            optuna.trial.create_trial(
                state=_STATES.get(state, TrialState.PRUNED),
                value=float(score) if state is State.COMPLETE else None,
                params={name: params[name] for name in distributions},
                distributions=distributions,
                user_attrs={"state": state.name.lower()},
            )
        )
    return study
