"""A search over LightGBM and its policy under 15 combinatorial splits, beside a plain Optuna loop.

The loop fits `LGBMClassifier` on all 15 splits in every trial. It is handed our features, splits, weights and
simulator, so one evaluator scores both, and only the fitting and the search differ. Each side gets one core and
is timed in CPU seconds. The bars are generated, with an edge, so that a better model scores better.
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import truetune
from benchmarks._tools import show
from truetune.learn.stack import Primary
from truetune.runs.setup import prepare
from truetune.runs.study import Study

TRIALS, SEEDS, BARS = 200, (0, 1, 2), 3000


def bars():
    random = np.random.default_rng(0)
    a, b, c = random.standard_normal((3, BARS))
    drift = 0.25 * np.tanh(a) + 0.2 * np.sign(b * c)
    close = 100 * np.exp(np.cumsum(0.01 * (random.standard_normal(BARS) + np.append(0, drift[:-1]))))
    open_ = np.append(100, close[:-1])
    prices = {
        "open": open_,
        "high": np.maximum(open_, close),
        "low": np.minimum(open_, close),
        "close": close,
    }
    return pd.DataFrame(prices | {"a": a, "b": b, "c": c}, index=pd.bdate_range("2010", periods=BARS))


def study():
    return {
        "strategy": "lightgbm",
        "data": bars(),
        "learn": {
            "features": ["technical", *({"column": name} for name in "abc")],
            "splits": "combinatorial",
        },
        "space": {"horizon": 2, "threshold": {"low": 0.0, "high": 0.3, "step": 0.01}},
        "costs": {"fee_bps": 2},
        "holdout": 0,
    }


class PlainFits(Primary):
    def _predict(self, params, split):
        import lightgbm

        fold, params = split.stopping, dict(params)
        train, valid = fold.examples.take(fold.train), fold.examples.take(fold.valid)
        stop = lightgbm.early_stopping(params.pop("early_stopping_rounds"), verbose=False)
        model = lightgbm.LGBMClassifier(**params, subsample_freq=1, random_state=0, n_jobs=1, verbose=-1)
        model.fit(
            train.features,
            train.target,
            sample_weight=train.weights,
            eval_X=valid.features,
            eval_y=valid.target,
            eval_sample_weight=[valid.weights],
            callbacks=[stop],
        )
        return model.predict_proba(fold.examples.features[fold.test])


def with_optuna(seed):
    """The CPU seconds and the best score after each trial."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    began, history = time.process_time(), []
    scorer = prepare(Study.of(study(), Path.cwd())).scorer
    strategy, space = scorer.strategy, scorer.space
    strategy.entrants["lightgbm"] = replace(strategy.entrants["lightgbm"], forecaster=PlainFits())

    def objective(trial):
        params = dict(space.fixed)
        for name, each in space.dimensions.items():
            suggest = trial.suggest_int if isinstance(each.low, int) else trial.suggest_float
            params[name] = suggest(name, each.low, each.high, step=each.step, log=each.log)
        score = scorer.score_of(strategy.backtest(scorer.data, [params], scorer.window))[0]
        history.append((time.process_time() - began, score))
        return score

    optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed)).optimize(
        objective, TRIALS
    )
    seconds, scores = np.array(history).T
    return seconds, np.maximum.accumulate(scores)


def with_truetune(seed, trials=2 * TRIALS):
    """The same, for each trial that is not pruned. It gets more trials, since many of them cost no fit."""
    began, history = time.process_time(), []

    def sharpe(result):
        history.append((time.process_time() - began, result.sharpe, len(result.equity)))
        return result.sharpe

    with tempfile.TemporaryDirectory() as folder:
        truetune.tune(
            **study(), objective=sharpe, seed=seed, trials=trials, workers=1, audit=False, folder=folder
        )
    seconds, scores, periods = np.array(history).T
    whole = periods == periods.max()
    return seconds[whole], np.fmax.accumulate(scores[whole])


def compare(seed):
    with_truetune(seed, trials=1)  # loads the libraries and the compiled simulator
    (theirs, their_best), (ours, our_best) = with_optuna(seed), with_truetune(seed)
    matched = ours[our_best >= their_best[-1]].min(initial=np.inf)
    return (
        seed,
        f"{their_best[-1]:.3f} in {theirs[-1]:.0f} s (found at {theirs[np.argmax(their_best)]:.0f} s)",
        f"{our_best[-1]:.3f} in {ours[-1]:.0f} s",
        f"{our_best[ours <= theirs[-1] / 5].max():.3f}",
        *((f"{matched:.1f} s", f"{theirs[-1] / matched:.1f}") if np.isfinite(matched) else ("never", "-")),
    )


def main():
    header = (
        "Seed",
        "Optuna's best",
        "Our best",
        "Ours in a fifth of its time",
        "We match it at",
        "Times faster",
    )
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        show(header, pool.map(compare, SEEDS))
