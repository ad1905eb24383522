"""The research history: what it knows again, and what it charges."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.making import walk
from truetune.audit.charges import charge
from truetune.audit.history import Entry, Lead
from truetune.core.clock import DAY

QUICK = {"costs": "free", "audit": {"evidence": False, "repeats": 19}, "workers": 1}
PRICES = walk(900, 3)


@tt.strategy(period=(1, 12))
def momentum(bars, period=5):
    return bars.returns(period) > 0


def looks(data, period, **settings):
    return tt.backtest(momentum, data, {"period": period}, **settings).looks


def readjusted(prices):
    """As after a split and years of quarterly dividends, in cents."""
    factor = 0.5 * 0.99 ** (np.arange(len(prices))[::-1] // 63)
    return prices[["open", "high", "low", "close"]].mul(factor, axis=0).round(2)


@pytest.mark.parametrize(
    "same",
    [
        lambda prices: {"RENAMED": prices},
        lambda prices: prices.iloc[150:],
        lambda prices: prices.iloc[:-40],
        lambda prices: prices[["close"]].assign(mine=1.0),
        lambda prices: {"A": walk(900, 4), "B": prices},
        lambda prices: prices.resample("W-FRI").last(),
        readjusted,
    ],
)
def test_the_same_prices_are_known_again(same):
    assert looks(PRICES, 3) == 1
    assert looks(same(PRICES), 4) == 2


def test_other_prices_and_other_dates_are_not_charged():
    assert looks({"ACME": PRICES}, 3) == 1
    assert looks({"ACME": walk(900, 4)}, 4) == 1
    much_alike = PRICES[["close"]].mul(
        np.exp(np.random.default_rng(0).normal(0, 0.003, 900).cumsum()), axis=0
    )
    assert looks(much_alike, 5) == 1
    assert [looks(walk(900, 5).iloc[:600], 6), looks(walk(900, 5), 7)] == [1, 1]


def test_real_shares_are_told_apart_and_known_in_a_universe(shared_data):
    folder = shared_data / "bars/daily"
    assert [looks(folder / f"{name}.csv.gz", 2 + at) for at, name in enumerate(["ADI", "AMAT", "AMD"])] == [
        1
    ] * 3
    assert looks(folder / "AM*.csv.gz", 9) == 3


def panel(seed, name="Home side {0} v Away side {0}"):
    random, times = np.random.default_rng(seed), pd.date_range("2020-01-01", periods=300)
    rows = {
        "market": [name.format(number) for number in range(300)],
        "time": times,
        "settled": times + pd.Timedelta("3h"),
    }
    return pd.DataFrame(
        rows | {"price": random.uniform(0.3, 0.7, 300).round(2), "won": random.integers(2, size=300)}
    )


def test_the_same_markets_are_known_under_other_names_or_prices():
    def graded(data, edge):
        return tt.backtest("price_bias", data, {"min_edge": edge}, min_train_rows=30).looks

    assert graded(panel(0), 0.01) == 1
    assert graded(panel(0, "{0}"), 0.02) == 2
    assert graded(panel(0).iloc[::3].assign(price=0.5), 0.03) == 2
    assert graded(panel(1, "{0}"), 0.04) == 1
    assert graded(panel(1, "{0}").query("price < 0.45"), 0.05) == 2


def test_a_repeat_costs_nothing_whatever_came_between():
    first = tt.tune(momentum, PRICES, out="first", **QUICK)
    assert tt.backtest(momentum, PRICES, first.params, costs={"fee_bps": 9}).looks == 1
    assert looks(PRICES, 21) == 2
    again = tt.tune(momentum, PRICES, **QUICK)
    assert (again.audit.p_value, again.audit.charges, again.looks) == (
        first.audit.p_value,
        first.audit.charges,
        2,
    )
    assert json.loads(Path("first/record.json").read_text())["spent"]["looks"] == 1


@pytest.mark.parametrize("again", [{"RENAMED": PRICES}, PRICES.assign(unused=1.0), walk(905, 3)])
def test_the_same_search_on_the_same_or_a_longer_history_is_not_charged_for_itself(again):
    tt.tune(momentum, PRICES, **QUICK)
    charges = tt.tune(momentum, again, **QUICK).audit.charges
    assert charges["search"].times == 1
    assert charges["holdout"].times < 1.4


def test_search_only_leaves_the_holdout_sealed_and_costs_the_same_study_nothing(fresh_history):
    data = walk(1500, memory=0.3)
    direct = tt.tune(momentum, data, **QUICK)
    fresh_history()
    sealed = tt.tune(momentum, data, search_only=True, out="run", **QUICK)
    assert (sealed.verdict, sealed.holdout, sealed.audit.luck.matched) == ("NO_GO", None, 0)
    assert set(pd.read_csv("run/equity.csv").window) == {"search"}
    assert "open the hold-out" in sealed.next_step
    assert tt.reproduce("run").reproduced
    opened = tt.tune(momentum, data, out="run", **QUICK)
    assert (opened.verdict, opened.looks, opened.audit.p_value) == ("GO", 1, direct.audit.p_value)
    with pytest.raises(tt.InputError, match="has none"):
        tt.tune(momentum, data, search_only=True, holdout=0)


def test_zooming_in_pays_for_the_wide_search_even_if_it_was_not_audited():
    wide = tt.tune("sma_cross", PRICES, sampler="random", trials=200, audit=False, search_only=True)
    narrow = tt.tune(
        "sma_cross", PRICES, space={name: [value] for name, value in wide.params.items()}, **QUICK
    )
    assert 5 < wide.spent.effective_trials < 200
    assert narrow.audit.charges["search"].times == approx(wide.spent.effective_trials, rel=0.1)
    assert narrow.audit.charges["holdout"].times == 1
    assert "Charged for 1 earlier run" in repr(narrow)


def test_a_holdout_that_an_earlier_search_chose_by_is_charged_for_its_trials():
    wide = tt.tune(momentum, PRICES, holdout=0, audit=False)
    later = tt.tune(momentum, PRICES, space={"period": [wide.params["period"]]}, **QUICK)
    assert later.audit.charges["holdout"].times == approx(wide.spent.effective_trials, rel=0.1)


def test_coming_back_to_the_best_of_many_symbols_pays_for_the_others():
    for seed in range(6):
        tt.backtest(momentum, walk(900, seed), search_only=True)
    back, new = (tt.tune(momentum, walk(900, seed), space={"period": [5]}, **QUICK) for seed in (2, 9))
    assert (back.audit.charges["search"].times, new.audit.charges["search"].times) == (approx(6, rel=0.02), 1)
    assert "6 other data set(s)" in repr(new)


@pytest.mark.slow
def test_an_edit_made_after_seeing_results_pays_for_the_tries_behind_it():
    def charged_for(rule, data):
        return tt.tune(rule, data, space={"period": [5]}, **QUICK).audit.charges["search"].times

    universe = {f"S{seed}": walk(700, seed, memory=0.15) for seed in range(12)}
    tt.backtest(momentum, {name: each[:650] for name, each in universe.items()}, costs="free")
    assert charged_for(momentum, universe) < 2
    assert charged_for(momentum, dict([*universe.items()][:4])) == 495
    assert charged_for(lambda bars, period: momentum(bars) & (bars.time.month > 3), universe) == 100


TIMES = np.arange(1000) * DAY


def entry(lead, reach=1.0, search_p=None):
    names = dict.fromkeys(("data", "created", "strategy", "params", "idea", "pick"), "")
    dates = {"first": 0, "searched_until": int(TIMES[-1]), "last": int(TIMES[-1])}
    worth = {"trials": round(reach), "effective": reach, "reach": reach, "search_p": search_p}
    return Entry(**names, **dates, **worth, search=str(lead.sum()), lead=Lead.of(TIMES, lead))


def charged(entries):
    return charge(entries[-1], entries[:-1], 0, int(TIMES[-1]))


@pytest.mark.parametrize("correlation", [0, 0.7, 0.95])
def test_looks_count_for_at_least_what_a_simulation_says_they_are_worth(correlation):
    def correlated(draws):
        return correlation**0.5 * draws[:1] + (1 - correlation) ** 0.5 * draws[1:]

    random = np.random.default_rng(0)
    leads, results = correlated(random.normal(size=(9, 1000))), correlated(random.normal(size=(9, 400_000)))
    worth = np.mean(results.max(axis=0) > 2.75) / np.mean(results > 2.75)
    assert 0.95 * worth <= charged([entry(lead) for lead in leads]).effective_looks <= 1.5 * worth


def test_unrelated_searches_add_up_and_those_built_on_multiply():
    random = np.random.default_rng(1)
    base, *others = random.normal(0.1, 1, (4, 1000))
    assert charged([entry(lead, 10) for lead in (*others[:2], base)]).times == approx(3, rel=0.02)
    filtered = np.where((base < 0) & (random.random(1000) < 0.1), 0, base)
    again = np.where((base < 0) & (random.random(1000) < 0.1), 0, filtered)
    assert charged([entry(lead, 10) for lead in (base, filtered, again)]).times == approx(100, rel=0.1)


def test_mending_a_loser_is_building_on_it():
    loser = np.random.default_rng(4).normal(-0.1, 1, 1000)
    mended = replace(entry(np.where(loser < -1, 0, loser)), idea="edited")
    assert loser.sum() < 0
    assert charged([entry(loser), mended]).times == 100


def test_a_refinement_may_claim_the_evidence_of_what_it_refines_and_no_more():
    base = np.random.default_rng(2).normal(0.1, 1, 1000)
    line = [entry(base, 50, search_p=0.01), entry(base + 0.01, 20), entry(base + 0.02, 20)]
    assert 0.01 <= charged(line).paid(1e-4) < 0.02
    assert charged(line).paid(0.5) > 0.5


def test_a_blend_of_the_best_unrelated_ideas_pays_for_every_way_to_choose_them():
    ideas = np.random.default_rng(3).normal(size=(30, 1000))
    best = ideas[np.argsort(ideas.sum(axis=1))[-4:]]
    assert charged([*map(entry, ideas), entry(best.mean(axis=0))]).times >= 27_405  # 30 choose 4


def test_looks_that_the_first_release_counted_are_imported_once():
    folder = Path(".truetune/looks")
    folder.mkdir(parents=True)
    for number, name in enumerate(["ACME", "ACME", "OTHER"]):
        look = {"pick": f"old{number}", "first": "2012-09-03", "last": "2013-06-14", "instruments": [name]}
        (folder / f"{number}.json").write_text(json.dumps(look | {"format_version": 1}))
    assert [looks({"acme": PRICES}, 3), looks({"acme": PRICES}, 3)] == [3, 3]
    assert looks({"RENAMED": PRICES}, 4, folder="elsewhere") == 4


def test_processes_that_write_at_once_lose_nothing():
    program = (
        "import sys, numpy, pathlib; from truetune.audit.history import *\n"
        "history, data = HistoryFile(pathlib.Path('shared.sqlite')), DataSet('id', 'name', 0, 9, *numpy.ones((2, 3)))\n"
        "for n in range(15): history.add(data, [Entry(data='id', created='', strategy='', params='', idea='',"
        " search=sys.argv[1], pick=str(n), first=0, searched_until=5, last=9)])"
    )
    writers = [subprocess.Popen([sys.executable, "-c", program, name]) for name in "abcd"]
    assert [writer.wait() for writer in writers] == [0] * 4
    with closing(sqlite3.connect("shared.sqlite")) as stored:
        assert stored.execute("SELECT count(DISTINCT number) FROM entries").fetchone() == (60,)


def test_a_damaged_or_newer_history_is_named_and_left_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("TRUETUNE_HOME", str(tmp_path))
    file = tmp_path / "history.sqlite"
    with closing(sqlite3.connect(file)) as stored:
        stored.execute("PRAGMA user_version = 99")
    with pytest.raises(tt.RunError, match="newer truetune"):
        looks(PRICES, 3)
    file.write_text("not a database, and longer than its header would be" * 9)
    with pytest.raises(tt.RunError, match=r"history\.sqlite"):
        looks(PRICES, 3)
    assert file.read_text().startswith("not a database")


def test_with_no_writable_home_the_history_is_kept_by_the_study(monkeypatch):
    Path("a file").touch()
    monkeypatch.delenv("TRUETUNE_HOME")
    for name in ("HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(Path("a file/home").resolve()))
    assert [looks(PRICES, 3), looks(PRICES, 4)] == [1, 2]
    assert Path(".truetune/history.sqlite").exists()


@pytest.mark.slow
def test_the_command_lists_the_history_and_a_demo_stays_out_of_it(command):
    PRICES.to_csv("ACME.csv")
    tt.tune(momentum, "ACME.csv", **QUICK)
    tt.backtest(momentum, walk(900, 8), search_only=True)
    command("demo", "--no-audit")
    assert tt.history().runs[["trials", "holdout"]].to_numpy().tolist() == [[12, "opened"], [1, "sealed"]]
    (run,) = command("history", "ACME.csv", "--json").json["runs"]
    assert (run["strategy"], run["verdict"]) == ("momentum", "NO_GO")
    assert "momentum" in repr(tt.history(PRICES))
