import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truetune as tt
from tests.markets.panels import FREE, Feature, two_models
from truetune.examples.markets.make_panel import make_panel


def features(trial):
    return {"name": trial.suggest_categorical("name", ["feature_a", "feature_b"])}


def tuned(space=features, build=lambda params: Feature(**params), **how):
    return tt.TunedForecaster(build, space, **{"n_trials": 12, "stride": 1, **how}).tune(two_models())


@pytest.mark.parametrize(
    ("min_edge", "results", "winner"),
    [
        (None, [(32.643333, 230), (-64.023333, 230)], "feature_a"),
        (0.20, [(0, 0), (23.862, 46)], "feature_b"),
        (0.05, [(25.448, 184), (-12.690, 230)], "feature_a"),
    ],
)
def test_the_rule_decides_which_model_wins(min_edge, results, winner):
    policy = min_edge and tt.TradePolicy.live(min_edge=min_edge)
    for name, expected in zip(("feature_a", "feature_b"), results, strict=True):
        trades = tt.rolling_origin_eval(two_models(), Feature(name), stride=1, policy=policy).trades
        assert (trades["realized_pnl"].sum(), len(trades)) == pytest.approx(expected, abs=1e-6)
    tuner = tuned(policy=policy)
    assert (tuner.best_params_, tuner.best_score_) == ({"name": winner}, pytest.approx(max(results)[0]))
    rule = {"min_edge": min_edge} if min_edge else {"selection": "top_prob"}
    study = {
        "policy": rule,
        "costs": FREE | {"fee_bps": 30},
        "min_train_rows": 20,
        "holdout": 0,
        "audit": False,
    }
    result = tt.tune(Feature, two_models(), space={"name": ["feature_a", "feature_b"]}, **study)
    assert (result.params, result.score) == (tuner.best_params_, pytest.approx(tuner.best_score_))


def test_a_search_that_never_trades_warns():
    with pytest.warns(UserWarning, match="No trial made a trade.*Lower min_edge"):
        tuner = tuned(policy=tt.TradePolicy.live(min_edge=0.9))
    assert tuner.best_score_ == -np.inf and tuner.best_params_["name"].startswith("feature")


def test_other_metrics_and_the_fee_alone():
    live = tt.TradePolicy.live(0.05)
    assert tuned(policy=live, metric="hit_rate").best_score_ == pytest.approx(147 / 184)
    assert tuned(policy=live, metric="mean_pnl", taker_bps=0, flat_stake=2).best_score_ == pytest.approx(
        52 / 184
    )
    with pytest.raises(ValueError, match="not both"):
        tuned(taker_bps=10, costs=tt.CostModel())
    with pytest.raises(ValueError, match="did you mean 'total_pnl'"):
        tuned(metric="totalpnl")


def test_a_space_may_branch_and_hold_the_policy():
    built = []

    def space(trial):
        params = features(trial) | {"min_edge": trial.suggest_float("edge", 0.2, 0.4, step=0.2), "fixed": 1}
        if params["name"] == "feature_b":
            params["high"] = trial.suggest_int("high", trial.suggest_int("low", 1, 3), 3)
        return params

    tuner = tuned(
        space,
        lambda params: built.append(params) or Feature(params["name"]),
        policy=tt.TradePolicy.live(0),
        n_trials=40,
    )
    assert tuner.best_params_.keys() == {"name", "min_edge", "fixed", "high"}
    assert tuner.best_policy_ == tt.TradePolicy.live(0.2) and tuner.best_score_ == pytest.approx(23.862)
    assert {tuple(params) for params in built} == {("name", "fixed"), ("name", "fixed", "high")}
    assert tuner.predict_proba(two_models())[:, 1].tolist() == two_models()["feature_b"].tolist()
    assert len(tuner.study_.trials) == 36


@pytest.mark.slow
def test_a_tuned_backtest_reproduces_and_its_search_can_be_repeated(command, tmp_path):
    panel, policy, costs = (
        two_models(),
        tt.TradePolicy.live(0.05),
        tt.CostModel(taker_bps=30, slippage_bps=50),
    )
    panel.to_parquet("panel.parquet")

    def trees(trial):
        return {
            "n_estimators": trial.suggest_int("trees", 5, 40, step=5),
            "num_leaves": trial.suggest_int("leaves", 2, 9),
        }

    def build(params):
        return tt.LGBMForecaster(random_state=1, **params)

    terms = {"stride": 10, "min_train_rows": 60, "policy": policy, "costs": costs}
    tuner = tuned(trees, build, n_trials=4, random_state=3, **terms)
    config = tt.BacktestConfig.resolve("test", tuner.best_params_, tuning=tuner.tuning_config(), **terms)
    seeds = tt.resolve_seeds(11, optuna=tuner.random_state)
    outcome = tt.run_backtest(panel, config, seeds)
    assert outcome.metrics["total_pnl"] == pytest.approx(tuner.best_score_)
    record = tt.capture_backtest(panel, config, seeds, outcome.metrics, source="panel.parquet")
    Path("metrics.json").write_text(json.dumps({"reproducibility": record.to_dict()}))
    assert record.seeds == {"python_random": 11, "numpy": 11, "lightgbm": 11, "optuna": 3}
    shown = command("reproduce", tmp_path / "metrics.json", cwd=tmp_path.parent).stdout
    assert shown == "REPRODUCED: 5 metrics match (rtol=1e-09, atol=1e-12; counts exact).\n"

    block = record.config["tuning"]
    assert block["policy"] == {"selection": "best_edge", "directions": ["yes", "no"], "min_edge": 0.05}
    terms |= {"policy": tt.TradePolicy.from_dict(block["policy"]), "costs": tt.CostModel(**block["costs"])}
    assert (
        tuned(trees, build, n_trials=4, random_state=3, workers=1, **terms).best_params_ == tuner.best_params_
    )
    assert "tuning" not in tt.BacktestConfig.resolve("test").to_dict()

    panel.assign(price=panel["price"] + 0.01).to_parquet("panel.parquet")
    again = tt.reproduce("metrics.json")
    assert not again.reproduced and "prices" in again.data and again.metrics


def test_every_front_enters_the_research_history_and_a_later_verdict_knows():
    tuned()
    tt.rolling_origin_eval(two_models(), Feature("feature_b"))
    tt.run_backtest(two_models(), tt.BacktestConfig.resolve(model_params={"n_estimators": 3}))
    runs = tt.history(two_models()).runs
    assert runs[["strategy", "trials", "holdout"]].to_numpy().tolist() == [
        ["<lambda>", 2, "none"],
        ["Feature", 1, "none"],
        ["lightgbm", 1, "none"],
    ]
    later = tt.backtest(
        Feature, two_models(), {"name": "feature_a"}, space={"name": "feature_a"}, min_train_rows=20
    )
    assert (later.spent.earlier_runs, later.looks) == (3, 4)


@pytest.mark.parametrize("file", ["metrics.json", "record.json"])
def test_a_captured_backtest_is_paper_traded_as_it_would_have_gone_on(file):
    panel = make_panel().head(1200)
    early = panel[panel["decision_date"] < panel["decision_date"].iloc[900]]
    config = tt.BacktestConfig.resolve(
        model_params={"n_estimators": 5}, stride=20, policy=tt.TradePolicy.live(0.05)
    )
    seeds = tt.resolve_seeds()
    metrics = tt.run_backtest(early, config, seeds).metrics
    record = tt.capture_backtest(early, config, seeds, metrics, source="panel.parquet")
    Path(file).write_text(json.dumps({"reproducibility": record.to_dict()}))

    panel.to_parquet("panel.parquet")
    bets = tt.run_backtest(panel, config, seeds).trades
    later = bets[bets["decision_date"] > early["decision_date"].max()]
    assert tt.record_trades(file, max_age="none").recorded == len(later) > 0
    settled = tt.settle(file)
    assert settled.trades["pnl"].sum() == pytest.approx(later["realized_pnl"].sum())
    assert settled.expected is not None
    with pytest.raises(tt.Refused):
        tt.promote(file)


def test_the_forecaster_predicts_alike_in_and_out_of_a_search():
    panel = make_panel().head(1200)
    model, early = tt.LGBMForecaster(n_estimators=8, subsample=0.7, random_state=2, n_jobs=1), panel.head(480)
    columns = ["feature_poll", "feature_tip"]
    trades = tt.rolling_origin_eval(
        panel.drop(columns="settled"), model, min_train_rows=480, stride=100
    ).trades
    early = early.sort_values(
        ["decision_date", "market_id", "outcome_label"], key=lambda each: each.astype(str)
    )
    model.fit(early[columns], early["outcome_label"] == early["winning_label"])
    bought = trades.astype({"market_id": int}).merge(panel, on=["market_id", "outcome_label"])
    np.testing.assert_allclose(trades["probability"], model.predict_proba(bought[columns])[:, 1])


def test_the_public_names_load_no_learning_library():
    code = "import sys, truetune.api; print({'sklearn', 'lightgbm', 'optuna'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_a_model_that_fails_is_chosen_by_no_rule():
    space, costs = {"penalty": [-1.0, 10.0], "min_edge": 0.0}, {"fee_bps": 500}
    result = tt.tune("price_bias", make_panel(), space=space, costs=costs, compare_rules=True, audit=False)
    top_bin = result.report_items[0].rows[0]
    assert top_bin[1] == "penalty = 10.0" and top_bin[2].startswith("-")


@pytest.mark.slow
def test_the_demo_shows_the_two_rules_choosing_different_models(command, open_page):
    told = command("demo", "markets", "--out", "run", "--json").json
    _, top_bin, live = told["tables"]["The model that each rule chooses"]
    assert (top_bin[1], live[1]) == ("signal = feature_poll", "signal = feature_tip")
    assert (told["best"]["params"], told["verdict"]) == ({"signal": "feature_tip"}, "GO")
    assert "generated" in told["notes"][0] and tt.reproduce("run").reproduced
    pnl = pd.read_csv("run/trades.csv").query("window == 'holdout'")["pnl"]
    rows = {row[0]: row[2] for row in told["tables"]["Forecasts and profit"]}
    assert float(rows["Profit without the five best trades"]) == pytest.approx(
        pnl.sum() - pnl.nlargest(5).sum(), abs=0.01
    )
    shipped = pd.read_csv("run/example/panel.csv.gz")
    assert shipped.to_csv(index=False) == make_panel().to_csv(index=False)
    page = open_page("run/report.html")
    assert "Brier score of the market" in page.inner_text("body") and not page.problems


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"space": {"min_egde": [0.1, 0.2]}}, "did you mean 'min_edge'"),
        ({"space": {"min_edge": (5, 20)}}, "space.min_edge: .* less than 1"),
        ({"space": {"sides": ["both", "either"]}}, "space.sides"),
        ({"space": {"penalti": 3}}, "did you mean 'penalty'"),
        ({"space": {"bankroll": [5, 6]}}, r"set it in \[policy\]"),
        ({"policy": {"kelly": 25}}, "policy.kelly"),
        ({"costs": {"commission": 5}}, "write 0.05"),
        ({"costs": {"borrow_rate": 0.02}}, "does not apply to prediction markets"),
        ({"costs": {"fee_curve": "polymarket", "fee_category": "wether"}}, "did you mean 'weather'"),
        ({"decide_at": "soon"}, "2h before close"),
        ({"decide_at": "1h before close"}, "no column gives the close"),
        ({"strid": 3}, "did you mean 'stride'"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(tt.InputError, match=message):
        tt.tune("price_bias", two_models(), **settings)
