"""Models that update after each result."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.markets.panels import betting, ready
from truetune.examples.elo.model import Elo
from truetune.examples.value_bets.make_matches import make_matches

FOOTBALL = {"read": {"book": "Max"}, "min_train_rows": 24, "policy": {"min_ev": 0.05}}


def test_elo_agrees_with_a_literal_loop_over_the_weeks():
    matches, ratings, expected = make_matches()[:160], {}, {}
    for _, week in matches.groupby("Date", sort=False):
        for update in (False, True):
            for match in week.sort_values(["HomeTeam", "AwayTeam"]).itertuples():
                lead = ratings.get(match.HomeTeam, 0) + 60 - ratings.get(match.AwayTeam, 0)
                if update:
                    change = 20 * ({"H": 1, "D": 0.5, "A": 0}[match.FTR] - 1 / (1 + 10 ** (-lead / 400)))
                    for team, sign in ((match.HomeTeam, 1), (match.AwayTeam, -1)):
                        ratings[team] = ratings.get(team, 0) + sign * change
                else:
                    expected[f"{match.HomeTeam} v {match.AwayTeam}"] = 1 / (1 + 10 ** ((100 - lead) / 400))
    result = tt.backtest(Elo, matches, holdout=0, **FOOTBALL)
    homes = result.forecasts.query("bin == 'H'")
    assert len(homes) == 152
    assert homes["probability"].tolist() == approx([expected[name[11:]] for name in homes["instrument"]])
    assert result.model.estimator.ratings == approx({team: 1500 + own for team, own in ratings.items()})


def races(**columns):
    table = pd.DataFrame({"race": np.repeat([1, 2, 3, 4], 2), "runner": [*"ab"] * 4, "won": [1, 0] * 4})
    day = pd.Timestamp("2026-01-01") + pd.to_timedelta(table["race"], "D")
    late = pd.to_timedelta(np.where(table["race"] == 2, 36, 1), "h")
    return table.assign(market=table["race"], time=day, settled=day + late, price=0.5, **columns)


def test_names_come_before_a_race_and_results_only_once_it_has_settled():
    told = []

    class Listening:
        def predict(self, market):
            told.append((market.name, market.Jockey))
            return market.price

        def update(self, market):
            told.append((market.name, market.won.tolist(), market["Beaten by"].tolist()))

    table = races(Jockey=["Ann", "Bo"] * 4, **{"Beaten by": np.arange(8.0)})
    betting(*ready(table, Listening, names="Jockey", results="Beaten by", min_train_rows=0), {})
    jockeys = ["Ann", "Bo"]
    assert told[:6] == [
        ("1", jockeys),
        ("1", [1, 0], [0, 1]),
        ("2", jockeys),
        ("3", jockeys),
        ("3", [1, 0], [4, 5]),
        ("2", [1, 0], [2, 3]),
    ]


@pytest.mark.parametrize("winner_first", [True, False])
def test_a_table_in_finishing_order_does_not_show_that_order(winner_first):
    class HomeAdvantage:
        def predict(self, market):
            return [0.6, 0.4]

        def update(self, market):
            pass

    players = np.random.default_rng(0).permuted(np.tile([*"abcdefgh"], (100, 1)), axis=1)[:, :2]
    match = np.arange(200) // 2
    table = {"market": match, "time": np.datetime64("2026-01-01") + match, "runner": players.ravel()}
    table |= {"price": 0.5, "won": [winner_first, not winner_first] * 100}
    strategy, data = ready(pd.DataFrame(table), HomeAdvantage, min_train_rows=0, policy={"min_edge": 0.05})
    assert 35 < betting(strategy, data, {}).figures["wins"] < 65
    assert "order of their results" in " ".join(data.notes)


def test_a_result_cannot_be_read_early_or_by_a_model_that_is_fitted():
    class Peeking(Elo):
        def predict(self, market):
            return market.home_goals

    with pytest.raises(tt.StrategyError, match="home_goals is known only once the market settles"):
        tt.backtest(Peeking, make_matches()[:40], **FOOTBALL)
    with pytest.raises(tt.DataError, match="only Referee is known before the match"):
        ready(make_matches()[:40], Elo, names="FTR", **FOOTBALL)
    with pytest.raises(tt.NotSupported, match="results is not supported by a model that is fitted"):
        ready(races(lengths=1.0), "linear", results="lengths")


def test_an_updating_model_is_stored_and_paper_traded():
    matches = make_matches()
    matches[:200].to_csv("season.csv", index=False)
    Path("model.py").write_text(Path(tt.__file__).with_name("examples").joinpath("elo/model.py").read_text())
    tt.tune(
        "model.py:Elo", "season.csv", space={"k": [10, 30]}, audit=False, out="run", workers=1, **FOOTBALL
    )
    assert tt.reproduce("run").reproduced
    matches[:240].to_csv("season.csv", index=False)
    assert tt.record_trades("run", max_age="none").recorded > 10
