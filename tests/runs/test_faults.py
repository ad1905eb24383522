"""A full disk, damage, a hang and garbled studies: nothing stored is lost, and the message names the cause."""

import random
import re
import resource
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

import truetune as tt
from tests.making import walk
from truetune.examples.exchange.generate import streams
from truetune.examples.markets.make_panel import make_panel
from truetune.runs.examples import copy_example
from truetune.runs.setup import prepare
from truetune.runs.study import gather_study
from truetune.search.store import Store

TUNE = [sys.executable, "-m", "truetune", "tune", "study.toml", "--out", "run", "--no-audit"]


def study(rule="sma_cross", trials=2000):
    walk(800).to_csv("prices.csv")
    Path("study.toml").write_text(f'strategy = "{rule}"\ndata = "prices.csv"\nsearch.trials = {trials}\n')
    return "study.toml"


@pytest.mark.parametrize(
    ("room", "trials", "file"), [(500_000, 2000, "trials.sqlite"), (4_000_000, 50, "report.html")]
)
@pytest.mark.slow
def test_a_file_that_cannot_grow_is_named_and_the_run_resumes(room, trials, file):
    unbroken = tt.tune(study(trials=trials), audit=False)
    stopped = subprocess.run(
        TUNE,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert stopped.returncode == 2, stopped.stderr
    assert file in stopped.stderr and "run the same command again" in stopped.stderr
    assert not list(Path("run").glob(".*.part"))
    with Store(Path("run/trials.sqlite")) as store:
        assert store.count > 0
    assert_frame_equal(tt.tune("study.toml", out="run", audit=False).trials, unbroken.trials)


def test_a_damaged_store_gives_the_same_trials_or_says_that_it_is_damaged():
    settings = {"out": "run", "audit": False, "pick": "blend", "workers": 1}
    whole, stored = tt.tune(study(trials=60), **settings), Path("run/trials.sqlite").read_bytes()
    chance, refused = random.Random(0), 0
    used = [at for at, byte in enumerate(stored) if byte]
    text = [at for at in used if stored[at : at + 8].isascii() and all(stored[at : at + 8])]
    for at in [*chance.sample(used, 20), *chance.sample(text, 40)]:
        cut = chance.random() < 0.2
        Path("run/trials.sqlite").write_bytes(stored[:at] + (b"" if cut else b"\xff7" + stored[at + 2 :]))
        try:
            again = tt.tune("study.toml", **settings)
        except tt.RunError as error:
            assert "trials.sqlite is damaged" in str(error)
            refused += 1
        else:
            assert_frame_equal(again.trials, whole.trials)
            assert again.params == whole.params
    assert refused > 30


HANGS = """
import os, signal, time
import truetune as tt
from truetune.search import loop

loop._STALLED = 0.1

@tt.strategy(period=(2, 40))
def rule(bars, period=2):
    if period == 7:
        time.sleep(1.5)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(600)
    return bars.returns(period) > 0
"""


@pytest.mark.parametrize("workers", ["1", "2"])
@pytest.mark.slow
def test_ctrl_c_names_where_a_strategy_hangs(workers):
    Path("rule.py").write_text(HANGS)
    study("rule.py:rule")
    stopped = subprocess.run(
        [*TUNE, "--workers", workers],
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert stopped.returncode == 130
    assert "rule.py, line 1" in stopped.stderr and "search.timeout" in stopped.stderr


def _tables(keys):
    yield keys
    for value in keys.values():
        if isinstance(value, dict):
            yield from _tables(value)


ODD = [
    -1,
    0,
    1,
    0.5,
    1e308,
    10**18,
    float("nan"),
    True,
    "",
    "a:b",
    "2001-02-30",
    "\0",
    [],
    [[]],
    [1, "a"],
    {},
]
ODD += [{"low": 3}, {"low": 2, "high": 1}, {"low": 0, "high": 1e300, "step": 1e-300}, [{"use": 1}]]


@pytest.mark.parametrize("example", ["bars", "markets", "forest", "meta", "eras", "options", "exchange"])
def test_a_study_with_any_odd_value_is_accepted_or_refused_in_words(example):
    copy_example(example, Path.cwd())
    chance, refused = random.Random(example), 0
    spelled = prepare(gather_study("study.toml", None, {})).with_defaults()
    for _ in range(60):
        keys = tomllib.loads(Path("study.toml").read_text())
        name, table = chance.choice([(name, each) for each in _tables(spelled) for name in each])
        place = next((key for key, each in spelled.items() if each is table), None)
        (keys.setdefault(place, {}) if place else keys)[name] = chance.choice(ODD)
        try:
            assert prepare(gather_study(keys.pop("strategy"), keys.pop("data"), keys)).plan.trials
        except tt.InputError:
            refused += 1
    assert refused > 25


@pytest.mark.parametrize("kind", ["panel.csv", "races.jsonl"])
def test_a_garbled_panel_or_stream_is_read_or_refused_in_words(kind):
    whole = (
        make_panel()[:36].to_csv(index=False).encode() if "csv" in kind else streams(2, 0, 0.05, updates=6)
    )
    words = [b"", b"null", b"-1", b"1e999", b"0", b'"', b"\n", b",", b"[]", b"{}", b'"x"', b"\xff", b"9" * 30]
    tokens, chance, read = list(re.finditer(rb"[\w.-]+|\W", whole)), random.Random(0), 0
    for token in chance.sample(tokens, 300):
        Path(kind).write_bytes(whole[: token.start()] + chance.choice(words) + whole[token.end() :])
        with suppress(tt.InputError):
            found = tt.check_data(kind, venue="markets" if "csv" in kind else "exchange")
            assert found["first_timestamp"] <= found["last_timestamp"]
            read += 1
    assert 10 < read < 290


def test_every_path_may_start_at_the_home_folder(monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(Path.cwd()))
    walk(200).to_csv("bars.csv")
    Path("study.toml").write_text('strategy = "sma_cross"\ndata = "bars.csv"')
    Path("params.json").write_text('{"fast": 5, "slow": 20}')
    assert len(tt.load_bars("~/study.toml")) == 200
    tt.backtest("~/study.toml", "~/bars.csv", "~/params.json", out="~/run")
    assert tt.reproduce("~/run").reproduced
