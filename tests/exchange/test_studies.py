import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truetune as tt
from tests.exchange.gamblers import passes
from tests.exchange.making import BACK, LAY, Do, Story
from truetune.core.venue import StrategySpec
from truetune.examples.exchange.event_by_event import event_by_event
from truetune.examples.exchange.generate import streams
from truetune.runs.examples import copy_example
from truetune.venues.exchange.ledgers import batch_ledgers
from truetune.venues.exchange.null_model import chance_pnl
from truetune.venues.exchange.settling import PNL, TOTALS, TRADES
from truetune.venues.exchange.venue import ExchangeVenue


@pytest.mark.slow
def test_the_example_finds_its_planted_edge_and_shows_a_market(open_page):
    copy_example("exchange", Path("example"))
    assert tt.tune("example/study.toml", trials=60, audit=False, search_only=True).metrics["trades"] >= 200
    result = tt.tune("example/study.toml", out="run")
    assert result.verdict == "GO", result.reasons
    assert "generated" in result.notes[0]
    held_out = result.grades["holdout"]
    timer = held_out.twins["same bets on a timer"]
    assert timer.figures["worst_case"] < 0 < held_out.metrics["worst_case"]
    assert timer.figures["trades"] > 0.8 * held_out.metrics["trades"]
    assert (
        held_out.ledger.trades["entry_time"].min() > result.grades["search"].ledger.trades["exit_time"].max()
    )
    assert tt.reproduce("run").reproduced
    page = open_page("run/report.html")
    for words in ("prices and bets", "Signal: rsi", "Signal: activity", "P&L by result"):
        assert words in page.inner_text("body")
    assert not page.problems


@pytest.mark.slow
def test_event_by_event_each_search_starts_from_the_last_answer_and_draws_its_graphs(real_data):
    Path("races").write_bytes(streams(3, 1, 0.07))
    source = real_data / "exchange/PRO/2022/Mar/3" if real_data else "races"
    table = event_by_event(source, events=2, trials=120)
    assert len(table) == 2 and (table["tuned on it"] >= table["last answer, unseen"]).all()
    first, trials = (
        json.loads(Path("events/1/params.json").read_text()),
        pd.read_parquet("events/2/trials.parquet"),
    )
    assert trials.loc[0, list(first)].to_dict() == pytest.approx(first)
    if trials.loc[0, "trades"]:
        assert trials.loc[0, "score"] == pytest.approx(table["last answer, unseen"][1])
    for page in table["graphs"]:
        assert all(
            words in page.read_text() for words in ("prices and bets", "Signal: rsi", "Signal: activity")
        )


@pytest.mark.slow
def test_a_users_step_is_tuned_the_same_on_any_number_of_workers():
    copy_example("exchange", Path())
    Path("few").write_bytes(streams(24, 2, 0.08))
    study = {"trials": 40, "audit": False, "show_market": "1.900000003"}
    one, two = (tt.tune("strategy.py:fade_the_move", "few", workers=count, **study) for count in (1, 2))
    assert one.trials.equals(two.trials)
    assert one.score > 0
    chart, _, table, *_ = one.report_items
    assert "1.900000003" in chart.title
    [won] = [float(row[2]) for row in table.rows if row[1] == "won"]
    assert won - 0.05 * max(won, 0) == pytest.approx(one.grades["search"].ledger.pnl[3], abs=0.01)


def test_a_search_with_no_edge_prefers_not_to_bet():
    Path("fair").write_bytes(streams(40, 1, 0.0))
    busy = {"rsi_window": (1, 4), "rsi_num_windows": (2, 4), "rsi_smooth_period": 0, "activity_threshold": 0}
    busy |= {"rsi_overbought": 70, "rsi_oversold": 30, "stake_exp_pct": 20}
    study = {"space": busy, "limits": {"min_trades": 100}, "audit": {"evidence": False}}
    result = tt.tune("exchange_rsi", "fair", trials=40, **study)
    assert (result.objective.goal, result.verdict) == ("worst_case", "NO_GO")
    assert "prefers not to bet" in result.notes[0], (result.score, result.notes)


def test_an_unseeded_step_fails_the_leak_check():
    @tt.exchange_step()
    def on_a_whim(market, state):
        if random.random() < 0.1:
            market.back(market.runners[0], 1.01, 1)

    Path("fair").write_bytes(streams(8, 1, 0.0, updates=40))
    assert not tt.check_leaks(on_a_whim, "fair").clean
    assert tt.check_leaks("exchange_rsi", "fair").clean


def test_chance_redraws_results_at_the_odds_of_the_bets():
    story = Story(marketBaseRate=0).at(1, atl=[[20, 99]]).close(1)
    lays = [[story.play(Do(1, LAY, 0, 20, 1))]] * 30
    draws = np.concatenate([chance_pnl(lays, np.random.default_rng(seed)) for seed in range(10)])
    assert (draws > 30 - 1e-9).mean() == pytest.approx(0.95**30, abs=0.015)
    assert draws.mean() == pytest.approx(0, abs=0.01)


def test_chance_flips_the_sign_of_what_a_hedge_locked_in():
    story = Story(marketBaseRate=0).at(1, atb=[[5, 20]]).at(2, atb=[[5, 0]], atl=[[4, 25]]).close(1)
    draws = chance_pnl([[story.play(Do(1, BACK, 0, 5, 20), Do(2, LAY, 0, 4, 25))]], np.random.default_rng(0))
    assert set(draws.round(6)) == {-5, 5}


@pytest.mark.slow
def test_gamblers_rarely_pass():
    assert np.mean(list(passes(worlds=4, gamblers=6, races=30).values())) <= 0.05


def test_a_lost_bank_stays_lost():
    totals = np.zeros((1, 3, len(TOTALS)))
    totals[0, :, PNL], totals[0, :, TRADES] = [-60, -60, 500], 1
    ledgers = batch_ledgers(totals, 100.0)
    assert ledgers.equity.tolist() == [[100, 40, -20, -20]]
    assert (ledgers.figures["ruined"][0], ledgers.figures["trades"][0]) == (1, 2)


@tt.exchange_step(state={"sent": 0}, stake=[2, 6])
def back_at_a_level(market, state, stake=2):
    if not state.sent and market.runners[0].mid == 2.03:
        state.sent += market.back(market.runners[0], 2.02, stake)


def test_one_market_is_tuned_for_its_profit_and_gets_no_go():
    race = Story().at(1, atb=[[2.02, 50]], atl=[[2.04, 50]]).at(2, ltp=2.02)
    assert (2.02 + 2.04) / 2 != 2.03
    result = tt.tune(back_at_a_level, race.close(0).write(), holdout=0, workers=1, out="run", costs="free")
    assert (result.objective.goal, result.params, result.verdict) == ("total_pnl", {"stake": 6}, "NO_GO")
    assert result.score == pytest.approx(6 * 1.02)
    with pytest.raises(tt.InputError, match="set holdout = 0"):
        tt.backtest(back_at_a_level, "story")


def test_a_study_file_starts_from_an_earlier_runs_answer():
    Path("races").write_bytes(streams(2, 1, 0.07))
    study = 'strategy = "exchange_rsi"\ndata = "races"\nholdout = 0\n[filter]\nmarket_ids = "1.900000001"\n'
    Path("study.toml").write_text(f'{study}[search]\ntrials = 2\nguess = "last"')
    with pytest.raises(tt.InputError, match="last"):
        tt.tune("study.toml")
    Path("last").mkdir()
    Path("last/params.json").write_text('{"rsi_window": 3.5}')
    result = tt.tune("study.toml", audit=False, workers=1, out="run")
    assert (result.trials["rsi_window"][0], set(result.trades["market"])) == (3.5, {"1.900000001"})
    Path("later").write_bytes(streams(4, 1, 0.07))
    assert tt.record_trades("run", "later", max_age="none").recorded
    with pytest.raises(tt.InputError, match=r"filter\.market_ids: unknown market '1\.9'"):
        tt.tune("study.toml", filter={"market_ids": "1.9"})


def test_the_built_in_is_tuned_for_its_worst_case_only_where_it_runs_until_it_hedges():
    for stops, goal in ((None, "worst_case"), (0, "worst_case"), (60, "total_pnl")):
        venue = ExchangeVenue(
            {"filter": {"to_seconds": stops}}, None, StrategySpec(ExchangeVenue.builtins["exchange_rsi"])
        )
        assert venue.default_objective == goal


def test_the_report_shows_a_market_whose_bets_were_all_refunded():
    race = Story().at(1, atb=[[2.02, 50]], atl=[[2.04, 50]]).at(2, ltp=2.02).remove(3, 0, 40).close(1)
    result = tt.backtest(back_at_a_level, race.write(), holdout=0, out="run")
    assert result.trades["pnl"].tolist() == [0] and "prices and bets" in Path("run/report.html").read_text()
    assert result.metrics["trades"] == 0
