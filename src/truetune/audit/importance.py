"""Which parameters the score depends on, by functional ANOVA (Hutter, Hoos and Leyton-Brown, 2014)."""

import warnings

import numpy as np

from truetune.core.seeds import derive, stream
from truetune.core.space import Space
from truetune.search.trials import Trials

# The cost grows with the square of the trials, and a few hundred already rank the parameters.
_MOST_TRIALS, _TREES, _FEWEST_TRIALS = 200, 16, 10


def importance(space: Space, trials: Trials, seed: int) -> dict[str, float]:
    """Each parameter's share of the variance that single parameters explain, largest first."""
    sample = stream(seed, "importance").permutation(trials.complete)[:_MOST_TRIALS]
    if len(space.dimensions) < 2 or len(sample) < _FEWEST_TRIALS or np.ptp(trials.scores[sample]) == 0:
        return {}
    import optuna

    from truetune.search.samplers.tpe import as_optuna_trial, quiet_study

    study = quiet_study(direction="maximize")
    points, scores = trials.points[sample].tolist(), trials.scores[sample].tolist()
    study.add_trials(
        [
            as_optuna_trial(space, point, score, whole=True)
            for point, score in zip(points, scores, strict=True)
        ]
    )
    evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=_TREES, seed=derive(seed, "importance"))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {name: float(share) for name, share in shares.items()}
