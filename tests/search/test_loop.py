import functools
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import truetune as tt
from tests.making import ready, walk
from truetune.core.objective import State
from truetune.core.space import Space
from truetune.search import workers as worker_module
from truetune.search.loop import Search
from truetune.search.plan import Plan
from truetune.search.samplers.base import TrialHistory
from truetune.search.samplers.tpe import TPE
from truetune.search.store import Store
from truetune.search.trials import Task

SAMPLERS = ["grid", "random", "anneal", "tpe"]
BOWL = {"x": (-20, 20), "y": (-5, 5, 0.25)}
tune = functools.partial(tt.tune, workers=1, audit=False)


def bowl(x, y):
    return (x - 7) ** 2 + 10 * (y + 1.5) ** 2


@pytest.mark.parametrize("sampler", [*SAMPLERS, "auto"])
def test_no_point_is_run_twice_and_a_small_space_ends_early(sampler):
    calls = []

    def count(fast, slow):
        calls.append((fast, slow))
        return fast

    result = tune(
        count, space={"fast": (1, 4), "slow": (1, 4)}, constraints="fast < slow", sampler=sampler, trials=50
    )
    assert sorted(calls) == [(1, 2), (1, 3), (1, 4), (2, 3), (2, 4), (3, 4)]
    assert len(result.trials) == 6


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_sampler_keeps_to_every_kind_of_dimension(sampler):
    space = {
        "kind": ["a", "b", None],
        "depth": tt.Range(1, 64, log=True, when={"kind": ["a", "b"]}),
        "share": (0.1, 0.5, 0.1),
        "rate": 0.5 if sampler == "grid" else tt.Range(1e-4, 1.0, log=True),
    }
    tried = tune(lambda params: params["share"], space=space, sampler=sampler, trials=40).trials
    assert len(tried.drop_duplicates([name for name in space if name in tried])) == 40
    assert set(tried.share) <= {0.1, 0.2, 0.3, 0.4, 0.5}
    assert tried.depth.between(1, 64).all()
    assert set(tried.depth[tried.kind.isna()]) <= {1}
    assert sampler == "grid" or tried.rate.between(1e-4, 1).all()


@pytest.mark.parametrize("sampler", ["grid", "random", "anneal"])
@pytest.mark.parametrize("dimensions", [4, 12])
def test_a_huge_grid_is_sampled_all_over_without_being_built(sampler, dimensions):
    space = {f"p{at}": (1, 100) for at in range(dimensions)}
    tried = tune(lambda params: sum(params.values()), space=space, sampler=sampler, trials=100).trials[
        list(space)
    ]
    assert len(tried.drop_duplicates()) == 100
    assert (tried.max() - tried.min() > 30).all()


def test_a_whole_grid_past_the_limit_is_refused():
    with pytest.raises(tt.InputError, match="100,000,000 points"):
        tune(bowl, space={"x": (1, 10_000), "y": (1, 10_000)}, sampler="grid")


def test_adaptive_samplers_beat_random_ones():
    def valley(params):
        return sum((value - 10 * at) ** 2 for at, value in enumerate(params.values()))

    def best(sampler, trials, dimensions):
        space = {f"p{at}": (0, 100) for at in range(dimensions)}
        runs = [
            tune(valley, space=space, sampler=sampler, trials=trials, direction="minimize", seed=seed)
            for seed in range(3)
        ]
        return np.mean([run.score for run in runs])

    assert best("anneal", 1500, 8) < best("random", 1500, 8) / 20
    assert best("tpe", 80, 4) < best("random", 80, 4)


def test_annealing_ignores_the_units_of_the_score():
    runs = [
        tune(
            lambda x, y, scale=scale: bowl(x, y) * scale,
            space=BOWL,
            sampler="anneal",
            trials=200,
            direction="minimise",
        )
        for scale in (1, 2**20)
    ]
    assert_frame_equal(*(run.trials[["x", "y"]] for run in runs))
    assert runs[0].params["x"] == 7


def test_annealing_that_finds_nothing_goes_on_from_the_defaults():
    def needle(x=5000, y=0):
        return y if abs(x - 5000) < 3 else float("nan")

    assert tune(needle, space={"x": (0, 10**6), "y": (0, 100)}, sampler="anneal", trials=80).score > 0


def test_auto_chooses_by_the_space_and_the_cost():
    chosen = [
        tune("sma_cross", walk(), space={"fast": (2, 30), "slow": (10, 90)}).searched.plan.sampler,
        tune("sma_cross", walk(), trials=50).searched.plan.sampler,
        tune(bowl, space=BOWL, trials=5).searched.plan.sampler,
    ]
    assert chosen == ["anneal", "anneal", "tpe"]
    small = tune(
        "sma_cross", walk(), space={"fast": (2, 60), "slow": (10, 60)}
    )  # 3,009 points, 1,683 allowed
    assert (small.searched.plan.sampler, len(small.trials)) == ("grid", 1683)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_guess_is_the_first_trial(sampler):
    result = tune(
        bowl, space=BOWL, guess={"x": 7, "y": -1.5}, sampler=sampler, trials=12, direction="minimise"
    )
    assert result.best == {"trial": 0, "params": {"x": 7, "y": -1.5}, "score": 0}


def test_a_plain_function_gets_no_verdict_and_is_told_why():
    result = tt.tune(bowl, space=BOWL, trials=6, workers=1)
    assert result.verdict is None
    assert "no verdict" in result.notes[-1]
    assert result.score == result.trials.score.max()


def test_a_users_sampler_runs_in_the_same_loop():
    class Diagonal(tt.Sampler):
        def ask(self, seed):
            return [self.space.point({"x": len(self.history.merits), "y": 0})]

    assert tune(bowl, space=BOWL, sampler=Diagonal, trials=30).trials.x.tolist() == list(range(21))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_one_seed_gives_the_same_trials_on_any_number_of_workers(sampler):
    settings = {"sampler": sampler, "trials": 24 if sampler == "tpe" else 600, "objective": "hit_rate"}
    one, four, other = (
        tune("sma_cross", walk(1500), workers=workers, seed=seed, **settings)
        for workers, seed in ((1, 3), (4, 3), (4, 4))
    )
    assert_frame_equal(one.trials, four.trials)
    assert one.best == four.best
    assert one.trials.equals(other.trials) == (sampler == "grid")


@pytest.mark.slow
def test_a_function_that_holds_the_gil_moves_to_processes_with_the_same_trials(monkeypatch, tmp_path):
    def in_pandas(bars, window=5):
        (tmp_path / f"pid-{os.getpid()}").touch()
        close = bars.df.close
        return close > close.rolling(window).apply(np.median, raw=True)

    settings = {"space": {"window": (2, 60)}, "data": walk(500)}
    alone = tune(in_pandas, **settings)
    monkeypatch.setattr(worker_module, "_WORTH_SPAWNING", 0)
    monkeypatch.setattr(worker_module, "_WATCH_FOR", 0.01)
    monkeypatch.setattr(worker_module, "all_cores", lambda: 2)
    assert_frame_equal(tune(in_pandas, workers=2, **settings).trials, alone.trials)
    assert len(list(tmp_path.glob("pid-*"))) == 3


def test_a_worker_whose_memory_grows_keeps_its_job():
    def hoarding(x, hoard=[]):  # noqa: B006
        hoard.append(np.ones(50_000_000 * (x == 1)))
        time.sleep(0.5)
        return len(hoard)

    tried = tt.tune(hoarding, space={"x": (1, 4)}, workers=1, timeout=60).trials
    assert tried.score.tolist() == [1, 2, 3, 4]


def test_a_dead_worker_loses_no_trial_and_only_the_culprit_fails(tmp_path):
    def fragile(x):
        if x == 30 or (x == 20 and not (tmp_path / "died").exists()):
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    tried = tt.tune(fragile, space={"x": (1, 40)}, workers=2).trials
    assert tried.x.tolist() == list(range(1, 41))
    assert tried.x[tried.state == "failed"].tolist() == [30]
    assert "died twice" in tried.error.dropna().item()


def test_a_trial_past_its_timeout_fails_and_the_search_goes_on():
    tried = tune(lambda x: time.sleep(60 * (x == 2)) or x, space={"x": (1, 4)}, timeout=3).trials
    assert tried.state.tolist() == ["complete", "failed", "complete", "complete"]
    assert "timeout of 3 s" in tried.error[1]


def test_a_trial_that_raises_is_recorded_unless_all_do():
    result = tune(lambda x: 1 / x, space={"x": (-2, 2)})
    assert result.params == {"x": 1}
    assert "ZeroDivisionError" in result.trials.error[2]
    assert "1 of 5 trials failed" in result.notes[0]
    with pytest.raises(tt.StrategyError, match=r"all 5 trials failed.*one number, not NoneType"):
        tune(lambda x: None, space={"x": (-2, 2)})


def test_a_budget_that_runs_out_while_a_batch_is_stored_stays_spent(monkeypatch):
    append = Store.append
    monkeypatch.setattr(Store, "append", lambda *arguments: (append(*arguments), time.sleep(0.3)))
    counts = [len(tune(lambda x: x, space={"x": (1, 900)}, seconds=0.2, out="run").trials) for _ in range(2)]
    assert counts[0] == counts[1] < 900


def test_a_time_budget_stops_and_records_the_count_reached():
    result = tune("sma_cross", walk(), space={"fast": (2, 2000), "slow": (3, 9000)}, seconds=0.3, out="run")
    assert 0 < len(result.trials) < 1_000_000
    assert len(
        tune("sma_cross", walk(), space={"fast": (2, 2000), "slow": (3, 9000)}, seconds=0.3, out="run").trials
    ) == len(result.trials)
    assert tt.reproduce("run", search=True).reproduced


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_raising_trials_extends_a_run(sampler):
    first, raised = (
        tune(bowl, space=BOWL, sampler=sampler, trials=count, out="run").trials for count in (10, 22)
    )
    assert_frame_equal(raised[:10], first)
    assert len(raised.drop_duplicates(["x", "y"])) == 22
    if sampler != "anneal":  # it cools over the budget it was given
        assert_frame_equal(raised, tune(bowl, space=BOWL, sampler=sampler, trials=22).trials)
    assert tt.reproduce("run", search=True, workers=1).reproduced
    with pytest.raises(tt.InputError, match="already has 22 trials"):
        tune(bowl, space=BOWL, sampler=sampler, trials=15, out="run")


KILLED = """
import os, signal, time
def fitness(x, y):
    with open("calls.txt", "a") as calls:
        calls.write(".")
    if os.environ.get("STOP_WITH") and os.path.getsize("calls.txt") == 11:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
        os.kill(os.getpid(), int(os.environ["STOP_WITH"]))
    time.sleep(0.03)
    return (x - 7) ** 2 + y
"""


@pytest.mark.parametrize(
    ("sampler", "stop"), [*((each, signal.SIGKILL) for each in SAMPLERS), ("anneal", signal.SIGINT)]
)
@pytest.mark.slow
def test_a_killed_run_resumes_and_ends_as_an_unbroken_one(sampler, stop):
    Path("fitness.py").write_text(KILLED)
    Path("study.toml").write_text(
        f'strategy = "fitness.py:fitness"\n[space]\nx = {{low=0, high=99}}\ny = {{low=0, high=9}}\n'
        f'[search]\nsampler = "{sampler}"\ntrials = 20\n'
    )
    line = [sys.executable, "-m", "truetune", "tune", "study.toml", "--out", "run", "--workers", "1"]
    stopped = subprocess.run(
        line, env=os.environ | {"STOP_WITH": str(int(stop))}, capture_output=True, text=True
    )
    assert stopped.returncode == (130 if stop == signal.SIGINT else -9), stopped.stderr
    with Store(Path("run/trials.sqlite")) as store:
        assert len(store.trials()) == 10
    resumed = tune("study.toml", out="run")
    assert Path("calls.txt").stat().st_size == 21
    assert_frame_equal(resumed.trials, tune("study.toml").trials)
    assert_frame_equal(
        pd.read_parquet("run/trials.parquet")[["x", "y", "score"]],
        resumed.trials.reset_index()[["x", "y", "score"]],
    )


def test_a_damaged_store_is_named():
    tune(bowl, space=BOWL, sampler="grid", trials=30, out="run")
    with sqlite3.connect("run/trials.sqlite") as db:
        db.execute("UPDATE batches SET numbers = zeroblob(length(numbers)) WHERE first = 0")
    db.close()
    with pytest.raises(tt.RunError, match=r"trials\.sqlite is damaged"):
        tune(bowl, space=BOWL, sampler="grid", trials=30, out="run")


def test_limits_bind():
    data, space = walk(1500, 2, drift=0.0005), {"size": (0.02, 1, 0.02)}
    free = tune(lambda bars, size: size, data, space=space, objective="total_pnl")
    capped = tune(
        lambda bars, size: size, data, space=space, objective="total_pnl", limits={"max_drawdown": 0.05}
    )
    assert capped.score < free.score
    assert capped.metrics["max_drawdown"] <= 0.05 < free.metrics["max_drawdown"]
    busy = tune("sma_cross", data, trials=300, limits={"min_trades": 40})
    assert busy.metrics["trades"] >= 40 > tune("sma_cross", data, trials=300).metrics["trades"]


def test_when_nothing_qualifies_there_is_no_winner():
    result = tt.tune(
        lambda bars, size: size, walk(), space={"size": [0, 1]}, limits={"min_trades": 5}, out="run"
    )
    assert (result.params, result.score, result.verdict) == (None, None, "NO_GO")
    assert result.trials.score.tolist() == [-np.inf, -np.inf]
    assert "1 made no trade, 1 made fewer than limits.min_trades = 5" in result.notes[0]
    assert not Path("run/params.json").exists()


@pytest.mark.parametrize(
    "objective", ["sharpe", "sortino", "calmar", "total_pnl", "mean_pnl", "hit_rate", "worst_case"]
)
def test_the_winner_is_the_best_by_its_objective(objective):
    result = tune("sma_cross", walk(1500), objective=objective, sampler="random", trials=100)
    assert result.score == result.metrics[objective] == result.trials[objective].max()


def test_a_users_objective_sees_returns_metrics_and_trades():
    def own(result):
        assert result.trade_list.pnl.sum() == pytest.approx(result.pnl.sum())
        return result.returns.mean() - result.max_drawdown

    result = tune("sma_cross", walk(1500), objective=own, trials=20)
    assert (
        result.score
        == result.best["score"]
        == result.grades["search"].ledger.returns.mean() - result.metrics["max_drawdown"]
    )


@pytest.mark.parametrize("sampler", ["grid", "random"])
def test_a_parameter_that_changes_nothing_is_named(sampler):
    space = {"period": (5, 50), "level": (30, 70), "unused": (1, 1000)}
    result = tune(
        lambda bars, period, level, unused: bars.rsi(14) < level,
        walk(),
        space=space,
        sampler=sampler,
        trials=30,
    )
    assert [note.split()[2] for note in result.notes if "changes nothing" in note] == ["period", "unused"]


def test_pruning_stops_trials_that_trail_and_is_the_same_on_any_workers():
    scorer, plan = ready("sma_cross", walk(1500)).scorer, Plan("random", 0, 80, (80,), prune=True)
    pruned = Search(scorer, plan).run().trials
    stopped = pruned.columns["state"] == 2
    assert not stopped[:4].any()
    assert 20 < stopped.sum() < 70
    assert np.median(pruned.columns["merit_at_rung_1"][stopped]) < np.median(
        pruned.columns["merit_at_rung_1"][~stopped]
    )
    with worker_module.Workers(3) as three:
        assert Search(scorer, plan, three).run().trials.scores.tolist() == pruned.scores.tolist()


@pytest.mark.slow
def test_a_rule_that_hangs_at_the_end_of_its_range_is_timed_out(monkeypatch):
    def sleepy(bars, period):
        time.sleep(600 * (period == 4 and bars.close[-1] == last_searched))
        return bars.returns(period) > 0

    data = walk(400)
    last_searched = data.close.iloc[299]
    monkeypatch.setattr("truetune.runs.setup._PROBE_SECONDS", -20)
    result = tt.tune(
        sleepy, data, space={"period": (3, 4)}, timeout=6, workers=1, audit={"repeats": 0, "evidence": False}
    )
    assert result.trials.state.tolist() == ["complete", "failed"]
    assert result.verdict == "NO_GO"


def test_a_trial_that_has_not_traded_by_a_rung_is_pruned_only_if_the_hurdle_is_a_gain():
    def late(bars, wait=1000):
        return np.arange(len(bars)) > wait

    scorer = ready(late, walk(1500), space={"wait": [900, 1000]}, holdout=0).scorer
    states = [
        scorer(Task(np.zeros((1, 1)), np.array([[hurdle, np.nan]]))).columns["state"][0]
        for hurdle in (0.5, -0.5)
    ]
    assert states == [State.PRUNED, State.COMPLETE]


def test_under_a_time_budget_new_fits_start_with_the_leaders_policy():
    space = replace(Space.parse({"rate": (0.0, 1.0), "threshold": (0, 40)}), cheap=("threshold",))
    history = TrialHistory(stored=np.empty((0, 2)))
    history.merits.update({(rate / 20, float(rate * 2)): -abs(rate - 7.0) for rate in range(20)})
    fits = {rate for rate, _ in history.merits}

    def thresholds(timed):
        asked = TPE(space, Plan("tpe", 0, 99, (99,), timed=timed), history).ask(0)
        return [threshold for rate, threshold in asked if rate not in fits]

    assert thresholds(True) == [14.0] * 4
    assert len(set(thresholds(False))) > 1


@pytest.mark.parametrize(
    ("cores", "watched", "left", "moves"),
    [
        (1.0, 1.0, 60, True),
        (1.0, 0.4, 60, False),
        (1.35, 1.0, 5, False),
        (1.35, 1.0, 60, True),
        (1.8, 1.0, 600, False),
    ],
)
def test_a_job_moves_to_processes_only_when_that_would_save_time(monkeypatch, cores, watched, left, moves):
    clock = SimpleNamespace(now=0.0)
    fake = SimpleNamespace(perf_counter=lambda: clock.now, process_time=lambda: clock.now * cores)
    monkeypatch.setattr(worker_module, "time", fake)
    monkeypatch.setattr(worker_module, "all_cores", lambda: 2)
    with worker_module.Workers(2) as workers:
        for _ in workers.map(abs, [1]):
            clock.now += watched
        workers.expect(left)
        assert workers.in_processes == moves


def test_a_task_that_nobody_waits_for_ends():
    began, ended = threading.Event(), threading.Event()

    def job(endless):
        try:
            while endless:
                began.set()
                worker_module.stop_if_unwanted()
                time.sleep(0.001)
            return began.wait(30)
        finally:
            if endless:
                ended.set()

    with worker_module.Workers(2) as workers:
        results = workers.map(job, [False, True])
        assert next(results) and not ended.is_set()
        results.close()
        assert ended.wait(30)


@pytest.mark.slow
def test_the_audit_of_a_rule_that_holds_the_gil_runs_in_processes_too_and_is_the_same(tmp_path, monkeypatch):
    def in_pandas(bars, window):
        with (tmp_path / f"{os.getpid()}-{len(bars)}.log").open("a"):
            time.sleep(0.005)
        return bars.df.close > bars.df.close.rolling(window).mean()

    settings = {"space": {"window": (2, 20)}, "audit": {"evidence": False, "repeats": 19}}
    alone = tt.tune(in_pandas, walk(400), workers=1, **settings)
    for name in ("_WORTH_SPAWNING", "_WORTH_INSTALLING"):
        monkeypatch.setattr(worker_module, name, 0)
    monkeypatch.setattr(worker_module, "_WATCH_FOR", 0.01)
    monkeypatch.setattr(worker_module, "all_cores", lambda: 2)
    assert tt.tune(in_pandas, walk(400), workers=2, **settings).audit == alone.audit
    assert len(list(tmp_path.glob("*-400.log"))) >= 2  # copies of the hold-out


@pytest.mark.parametrize("seed", range(4))
def test_a_grid_in_matrices_gives_the_trials_that_asking_for_them_does(seed, monkeypatch):
    random = np.random.default_rng(seed)
    space = {"x": (1, int(random.integers(2, 200))), "y": (0.0, 30.0, 0.25), "z": ["a", "b"]}
    settings = {"space": space, "constraints": "x < y", "sampler": "grid", "workers": 1}
    settings |= {"trials": int(random.integers(1, 3000))}
    quick = tt.tune(lambda x, y, z: x - y, **settings).trials
    monkeypatch.setattr("truetune.search.samplers.sweeps.Grid.fixed_rounds", lambda self: None)
    assert_frame_equal(tt.tune(lambda x, y, z: x - y, **settings).trials, quick)
