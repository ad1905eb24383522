"""Totals, handicaps, places, and other ways to write odds."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.markets.panels import ready
from truetune.examples.value_bets.make_matches import make_matches
from truetune.venues.markets.null_model import RedrawnWinners

EVERY_BET = {"selection": "all", "min_ev": -1, "sides": "back", "stake": 100, "bankroll": 1e6}


def profits(table, **settings):
    result = tt.backtest("column", table, policy=EVERY_BET, costs="free", holdout=0, **settings)
    return result.trades.set_index("bin")["pnl"].to_dict()


@pytest.mark.parametrize(
    ("odds", "read"),
    [
        (["+150", "-200", "EVEN"], {}),
        ([150, -200, 100], {}),
        (["150", "\u2212200", "100"], {"prices": "American"}),
        (["6/4", "1/2F", "Evs"], {}),
        (["3-2", "1 to 2", "1"], {"prices": "fractional"}),
    ],
)
def test_american_and_fractional_odds_are_read_as_decimal_ones(odds, read):
    table = pd.DataFrame({"market": [*"abc"], "time": "2026-06-01", "odds": odds, "closing": odds, "won": 1})
    data = ready(table, read=read)[1]
    assert 1 / data.quotes.ask == approx([2.5, 1.5, 2.0]) == 1 / data.contracts.closing[:, 0]


@pytest.mark.parametrize(
    ("odds", "told"),
    [
        (["5/2"] * 11 + ["05-Feb"], "row 12.* if a spreadsheet made a date of it"),
        ([-110] * 11 + [-50], "row 12.* is not American odds"),
        ([150] * 12, "could be American or decimal odds"),
    ],
)
def test_doubtful_odds_are_named(odds, told):
    with pytest.raises(tt.DataError, match=told):
        ready(pd.DataFrame({"market": range(12), "time": "2026-06-01", "odds": odds, "won": 1}))


def half_by_half(line, lead, odds):
    halves = (line - 0.25, line + 0.25) if line % 0.5 else (line, line)
    return sum(50 * (odds - 1) if lead + each > 0 else -50 if lead + each < 0 else 0 for each in halves)


def test_asian_handicaps_settle_as_two_bets_on_the_lines_either_side():
    lines, goals = (each.ravel() for each in np.meshgrid(np.arange(-1.75, 1.3, 0.25), [0, 1, 2, 3]))
    table = pd.DataFrame({"Date": "18/08/2018", "HomeTeam": [f"T{at:02}" for at in range(len(lines))]})
    table = table.assign(AwayTeam="Bury", FTHG=goals, FTAG=1, FTR="H", AHh=lines, B365AHH=1.9, B365AHA=2.05)
    table.to_csv("season.csv", index=False)
    result = tt.backtest(
        "column", "season.csv", policy=EVERY_BET, features="B365", read={"market": "handicap"}, holdout=0
    )
    for label, sign, odds in (("H", 1, 1.9), ("A", -1, 2.05)):
        literal = [
            half_by_half(sign * line, sign * (own - 1), odds) for line, own in zip(lines, goals, strict=True)
        ]
        assert result.trades["pnl"][result.trades["bin"] == label].tolist() == approx(literal)
    assert {*result.trades["outcome"]} == {"won", "half won", "void", "half lost", "lost"}


def test_football_totals_tell_over_from_under_and_a_moved_line_has_no_close():
    header = "Date,HomeTeam,AwayTeam,FTHG,FTAG,FTR,B365<2.5,B365>2.5,PC>2.5,PC<2.5,AHh,B365AHH,B365AHA,AHCh,PCAHH,PCAHA"
    Path("season.csv").write_text(f"{header}\n18/08/2018,Ayr,Bury,2,1,H,1.6,2.4,2,2,-0.5,1.9,1.9,-0.75,2,2\n")
    assert profits("season.csv", read={"market": "totals"}) == approx({"over": 140, "under": -100})
    assert ready("season.csv", read={"market": "totals"})[1].contracts.closing[:, 1] == approx([0.5, 0.5])
    assert ready("season.csv", read={"market": "handicap"})[1].contracts.closing is None


MATCH = {"market": "m", "time": "2026-06-01", "odds": 2.0, "feature_p": 0.5}
SCORE = MATCH | {"home": "Ayr", "away": "Bury", "home_score": 2, "away_score": 1}


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (SCORE | {"bin": ["Ayr", "Bury"], "line": [-0.75, 0.75]}, {"Ayr": 50, "Bury": -50}),
        (SCORE | {"bin": ["home", "away"], "line": ["-1/1.5", "-1.0, -1.5"]}, {"home": -50, "away": 50}),
        (SCORE | {"bin": ["Over", "Under 3"], "total": [2.75, 3]}, {"Over": 50, "Under 3": 0}),
        (MATCH | {"bin": ["a", "b"], "result": ["Half Won", "half-lost"]}, {"a": 50, "b": -50}),
    ],
)
def test_a_table_of_lines_is_settled_from_the_score_or_its_own_words(table, expected):
    assert profits(pd.DataFrame(table)) == approx(expected)


def places(*results, **columns):
    table = {"runner": [*"abcde"], "place_odds": [1.25, 2.0, 4.0, 4.0, 5.0], "place_result": results}
    return pd.DataFrame(table).assign(market="m", time="2026-06-01", feature_p=0.5, win_bsp=9.0, **columns)


def test_a_place_market_pays_each_placed_runner_and_reduces_only_the_winnings():
    read = {"market": "place"}
    assert profits(places(0, 1, 1, 0, 0), read=read) == approx(
        {"a": -100, "b": 100, "c": 300, "d": -100, "e": -100}
    )
    assert profits(places(1, 1, 1, 0, 0), read=read)["c"] == approx(400 * 2 / 3 - 100)
    assert profits(places(1, 1, 1, 0, 0, places=3), read=read)["c"] == approx(300)
    reduced = places("lose", "win", "win", "lose", "removed", reduction_factor=25)
    assert profits(reduced, read=read) == approx({"a": -100, "b": 75, "c": 225, "d": -100, "e": 0})
    data = ready(places(0, 1, 1, 0, 0), read=read)[1]
    assert data.fair_price.sum() == approx(2) and data.contracts.closing is None
    drawn = np.array([RedrawnWinners(None).copy(data, seed, 0, False).payout for seed in range(400)])
    assert (drawn.sum(axis=1) == 2).all() and drawn.mean(axis=0) == approx(data.fair_price, abs=0.07)


@pytest.mark.parametrize("lines", [["-1\u00bc", "+1\u00bc"], ["-1/1,5", "1,0/1,5"]])
def test_a_line_as_a_page_shows_it_and_a_pasted_name_is_the_same_match(lines):
    pasted = {"market": ["Ayr v Bury", "Ayr\u00a0v  bury"], "bin": ["Ayr", "Bury"], "line": lines}
    assert profits(pd.DataFrame(SCORE | pasted)) == approx({"Ayr": -50, "Bury": 50})
    assert tt.check_data(pd.DataFrame(SCORE | pasted))["markets"] == 1


@pytest.mark.parametrize(
    ("changed", "told"),
    [
        ({"line": ["1/2", "-1/2"]}, "row 1, column 'line'"),
        ({"line": [None, 0.5]}, "a blank is not allowed"),
        ({"home_score": -1}, "is no score"),
        ({"odds": [0.95, 0.9]}, "Hong Kong"),
        ({"market": None}, "no column says which market"),
    ],
)
def test_a_table_of_lines_that_would_be_misread_is_refused(changed, told):
    table = pd.DataFrame(SCORE | {"bin": ["Ayr", "Bury"], "line": [-0.5, 0.5]} | changed)
    with pytest.raises(tt.DataError, match=told):
        tt.check_data(table.dropna(axis="columns", how="all"))


@pytest.mark.parametrize("kind", ["win", "totals"])
def test_the_sites_fixtures_are_bet_on_and_then_settled_by_a_season_with_new_bookmakers(kind):
    matches, study = (
        make_matches().assign(Div="E0"),
        {"read": {"book": "Max", "market": kind}, "audit": False},
    )
    last = matches[matches.Date == matches.Date[100]]
    Path("seasons").mkdir()
    matches[: last.index[0]].to_csv("seasons/E0_1.csv", index=False)
    policy, space = {"selection": "top_prob"}, {"column": "PS"}
    tt.tune("column", "seasons", policy=policy, space=space, out="run", **study)

    last = last.join(last.filter(like="PS").rename(columns=lambda name: name.replace("PS", "NEW")))
    others = last.assign(Div="SP1", HomeTeam="Real " + last.HomeTeam)
    pd.concat([last, others]).drop(columns=["FTHG", "FTAG", "FTR"]).to_csv(
        "seasons/fixtures.csv", index=False
    )
    assert len(tt.record_trades("run", max_age="none").decisions) == len(last)
    assert tt.settle("run").open_trades == len(last)
    last.to_csv("seasons/E0_2.csv", index=False)
    assert tt.settle("run").closed_trades == len(last)
    assert tt.check_data("seasons", read=study["read"])["rows"] == last.index[-1] + 1
    assert tt.reproduce("run").reproduced
