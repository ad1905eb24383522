"""A search over LightGBM and its policy under 15 combinatorial splits, beside a plain Optuna loop.

The loop fits `LGBMClassifier` on all 15 splits in every trial. It is handed our features, splits, weights and
simulator, so one evaluator scores both, and only the fitting and the search differ. Each side gets the whole
machine in turn; the loop fits on one thread or on all, whichever is faster. Each seed has its own generated bars,
with an edge, so that a better model scores better.
"""

import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import truetune
from benchmarks._tools import show, stored_by
from truetune.learn.stack import Primary
from truetune.runs.setup import prepare
from truetune.runs.study import Study

TRIALS, SEEDS, BARS = 200, (1, 2, 3, 4, 5), 3000


def bars(seed):
    random = np.random.default_rng(seed)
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


def study(seed):
    return {
        "strategy": "lightgbm",
        "data": bars(seed),
        "learn": {
            "features": ["technical", *({"column": name} for name in "abc")],
            "splits": "combinatorial",
        },
        "space": {"horizon": 2, "threshold": {"low": 0.0, "high": 0.3, "step": 0.01}},
        "costs": {"fee_bps": 2, "slippage_bps": 0, "borrow_rate": 0},
        "holdout": 0,
    }


class PlainFits(Primary):
    threads = 1

    def predict(self, params, split):
        import lightgbm

        fold, params = split.stopping, dict(params)
        train, valid = fold.dataset.take(fold.train), fold.dataset.take(fold.valid)
        stop = lightgbm.early_stopping(params.pop("early_stopping_rounds"), verbose=False)
        model = lightgbm.LGBMClassifier(
            **params, subsample_freq=1, random_state=0, n_jobs=self.threads, verbose=-1
        )
        model.fit(
            train.features,
            train.target,
            sample_weight=train.weights,
            eval_X=valid.features,
            eval_y=valid.target,
            eval_sample_weight=[valid.weights],
            callbacks=[stop],
        )
        return model.predict_proba(fold.dataset.features[fold.test])


def with_optuna(seed, trials=TRIALS):
    """The seconds and the best score after each trial."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    began, history = time.perf_counter(), []
    scorer = prepare(Study.of(study(seed), Path.cwd())).scorer
    strategy, space = scorer.strategy, scorer.space
    strategy.signal.candidates["lightgbm"] = replace(
        strategy.signal.candidates["lightgbm"], forecaster=PlainFits()
    )

    def objective(trial):
        params = dict(space.fixed)
        for name, each in space.dimensions.items():
            suggest = trial.suggest_int if isinstance(each.low, int) else trial.suggest_float
            params[name] = suggest(name, each.low, each.high, step=each.step, log=each.log)
        score = scorer.score_of(strategy.backtest(scorer.data, [params], scorer.window))[0]
        history.append((time.perf_counter() - began, score))
        return score

    optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed)).optimize(
        objective, trials
    )
    seconds, scores = np.array(history).T
    return seconds, np.maximum.accumulate(scores)


def with_truetune(seed, seconds):
    """The same, for each batch. It is given time and not a count, since most of its trials cost no fit."""
    with tempfile.TemporaryDirectory() as folder:
        result = truetune.tune(
            **study(seed), seed=seed, seconds=seconds, audit=False, folder=folder, out=f"{folder}/run"
        )
        done, clock = stored_by(f"{folder}/run")
    return clock, np.maximum.accumulate(result.trials["score"].to_numpy())[done.astype(int) - 1]


def _row(label, theirs, their_best, ours, our_best):
    matched = ours[our_best >= their_best].min(initial=np.inf)
    return (
        label,
        f"{their_best:.2f} in {theirs:.0f} s",
        *(f"{our_best[ours <= theirs * share].max():.2f}" for share in (1 / 5, 1 / 2)),
        f"{theirs / matched:.1f}x" if np.isfinite(matched) else "not within half",
    )


def rows():
    shares, runs = np.linspace(0.02, 0.5, 241), []
    for seed in SEEDS:
        seconds, best = with_optuna(seed)
        ours, our_best = with_truetune(seed, seconds[-1] / 2)
        runs.append(
            [seconds[-1], best[-1], *our_best[np.searchsorted(ours, shares * seconds[-1]).clip(1) - 1]]
        )
        yield _row(seed, seconds[-1], best[-1], ours, our_best)
    theirs, their_best, *our_best = np.mean(runs, axis=0)
    yield _row("mean", theirs, their_best, shares * theirs, np.array(our_best))


def main():
    with_truetune(0, 1)  # loads the libraries and the compiled simulator
    with_optuna(0, 1)
    pace = {}
    for PlainFits.threads in (1, os.cpu_count()):
        pace[PlainFits.threads] = with_optuna(0, 8)[0][-1]
    PlainFits.threads = min(pace, key=pace.get)
    print(
        "Seconds for 8 trials of the loop, by its threads:",
        {key: f"{each:.1f}" for key, each in pace.items()},
    )
    show(("Seed", "Optuna's best", "Ours in a fifth of that", "In half", "We match it sooner by"), rows())
