"""LightGBM and its policy: the hold-out Sharpe ratio of our pick beside a plain Optuna loop's, for the CPU time spent.

The loop fits `LGBMClassifier` on all five purged folds in each of its trials. It is handed our space, features, folds,
weights and simulator, so only the fitting and the search differ. We then get a fifth and a tenth of the time that it
took on that market. All run on one thread, and are timed from the data to the pick. Each pick is fitted once on the
search dates, and trades a hold-out that is long enough to tell picks apart. The loop's own best after a fifth of its
time is the control.
"""

import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks._tools import show
from truetune.learn.stack import Primary
from truetune.runs.setup import prepare
from truetune.runs.study import Study
from truetune.search.workers import Workers

TRIALS, MARKETS, SEARCHED, HELD_OUT = 60, range(1001, 1021), 2000, 8000
EDGES = (
    lambda a, b, c: 0.25 * np.tanh(a) + 0.2 * np.sign(b * c),
    lambda a, b, c: 0.15 * a - 0.1 * b,
    lambda a, b, c: 0.45 * np.sign(a) * (b > 0.5),
    lambda a, b, c: 0.25 * np.sin(2 * a) + 0.1 * np.sign(c),
)


def bars(seed):
    """A random walk whose next move leans on three columns, in one of four ways."""
    random, count = np.random.default_rng(seed), SEARCHED + HELD_OUT
    a, b, c = random.standard_normal((3, count))
    drift = EDGES[seed % len(EDGES)](a, b, c)
    close = 100 * np.exp(np.cumsum(0.01 * (random.standard_normal(count) + np.append(0, drift[:-1]))))
    open_ = np.append(100, close[:-1])
    prices = {
        "open": open_,
        "high": np.maximum(open_, close),
        "low": np.minimum(open_, close),
        "close": close,
    }
    return pd.DataFrame(prices | {"a": a, "b": b, "c": c}, index=pd.bdate_range("1985", periods=count))


def study(seed, **search):
    keys = {
        "strategy": "lightgbm",
        "data": bars(seed),
        "learn": {
            "features": ["technical", *({"column": name} for name in "abc")],
            "splits": "purged_kfold",
            "train": SEARCHED - 100,
            "refit": SEARCHED + HELD_OUT,
        },
        "space": {"horizon": 2, "threshold": {"low": 0.0, "high": 0.3, "step": 0.01}},
        "costs": {"fee_bps": 2, "slippage_bps": 0, "borrow_rate": 0},
        "holdout": HELD_OUT / (SEARCHED + HELD_OUT),
        "search": search,
        "seed": seed,
    }
    return prepare(Study.of(keys, Path.cwd()))


class PlainFits(Primary):
    def predict(self, params, split):
        import lightgbm

        fold, params = split.stopping, dict(params)
        train, valid = fold.dataset.take(fold.train), fold.dataset.take(fold.valid)
        stop = lightgbm.early_stopping(params.pop("early_stopping_rounds"), verbose=False)
        model = lightgbm.LGBMClassifier(
            **params, subsample_freq=1, random_state=0, n_jobs=1, force_col_wise=True, verbose=-1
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
    """The CPU seconds, the score and the parameters at the end of each trial."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    began, history = time.process_time(), []
    scorer = study(seed).scorer
    strategy, space = scorer.strategy, scorer.space
    candidates = strategy.signal.candidates
    candidates["lightgbm"] = replace(candidates["lightgbm"], forecaster=PlainFits())

    def objective(trial):
        params = dict(space.fixed)
        for name, each in space.dimensions.items():
            suggest = trial.suggest_int if isinstance(each.low, int) else trial.suggest_float
            params[name] = suggest(name, each.low, each.high, step=each.step, log=each.log)
        score = scorer.score_of(strategy.backtest(scorer.data, [params], scorer.window))[0]
        history.append((time.process_time() - began, score, params))
        return score

    sampler = optuna.samplers.TPESampler(seed=seed)
    optuna.create_study(direction="maximize", sampler=sampler).optimize(objective, trials)
    return history


def with_truetune(seed, seconds):
    """The CPU seconds used, and any pick. A search ends the trial in hand, so it is told a little less."""
    began = time.process_time()
    setup = study(seed, seconds=seconds)
    left = 0.88 * seconds - (time.process_time() - began)
    with (
        patch("time.perf_counter", time.process_time),
        Workers(1) as one,
    ):  # so that a busy machine costs nothing
        _, pick = setup.search(setup.scorer, setup.plan, one, seconds=max(left, 0.01))
    return time.process_time() - began, pick


def one_market(seed):
    """The seconds and the hold-out Sharpe ratio of the loop, its first fifth, our fifth and our tenth."""
    history = with_optuna(seed)
    whole = history[-1][0]
    early = [each for each in history if each[0] <= whole / 5] or history[:1]
    picks = [(each[-1][0], [max(each, key=lambda trial: trial[1])[2]]) for each in (history, early)]
    picks += [with_truetune(seed, whole / 5), with_truetune(seed, whole / 10)]
    judge = study(seed)
    return [seconds for seconds, _ in picks], [held_out_sharpe(judge, pick) for _, pick in picks]


def held_out_sharpe(judge, pick):
    """0 with no pick, or no trade."""
    if not pick:
        return 0.0
    sharpe = judge.scorer.score_of(judge.strategy.backtest(judge.data, pick, judge.windows["holdout"]))[0]
    return sharpe if np.isfinite(sharpe) else 0.0


def rows(markets):
    results = []
    for seed in markets:
        results.append(one_market(seed))
        yield (
            seed,
            *(f"{sharpe:.2f} in {seconds:.1f} s" for seconds, sharpe in zip(*results[-1], strict=True)),
        )
    seconds, sharpes = np.moveaxis(np.array(results), 1, 0)
    yield "mean", *(f"{a:.2f} in {b:.1f} s" for a, b in zip(sharpes.mean(0), seconds.mean(0), strict=True))
    leads = (sharpes - sharpes[:, :1]).T[1:]
    errors = leads.std(axis=1, ddof=1) / np.sqrt(len(results))
    yield (
        "lead ± standard error",
        "",
        *(f"{a:+.2f} ± {b:.2f}" for a, b in zip(leads.mean(1), errors, strict=True)),
    )


def main(markets=MARKETS):
    with_truetune(0, 0.5)  # loads the libraries and the compiled simulator
    with_optuna(0, 1)
    header = "Market", f"Optuna, {TRIALS} trials", "Optuna in a fifth", "Ours in a fifth", "Ours in a tenth"
    show(header, rows(markets))
