"""What a model's study hands back: its forecasts, its fitted model and its own tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import truetune as tt
from tests.making import ready
from tests.models import generated
from tests.models.generated import study
from truetune.venues.bars.models.policies import weighted


def run(model, space=None, count=1000, **learn):
    return tt.backtest(model, generated.bars(count, edge=0.5), **study(model, space, audit=None, **learn))


def table_of(result, title):
    [table] = [each for each in result.report_items if each.title == title]
    return pd.DataFrame(table.rows, columns=table.header).set_index(table.header[0])


def test_the_forecasts_are_those_that_were_traded_and_the_model_needs_no_go():
    table = generated.bars(1000, edge=0.5)
    result = tt.tune("forest", table, out="run", workers=1, **study("forest", audit=None), audit=False)
    held_out = result.forecasts.query("window == 'holdout'").set_index("time")
    assert result.forecasts.time.is_unique
    assert (held_out.predicted != held_out.label).mean() == pytest.approx(
        result.holdout["cv_error"], abs=0.02
    )
    np.testing.assert_allclose(held_out["return"], (table.close / table.open - 1).shift(-1)[held_out.index])
    entries = result.trades.query("window == 'holdout'")
    signs = np.sign(held_out.score[entries.entry_time - pd.Timedelta("1D")])
    assert list(signs) == list(entries.side.map({"long": 1, "short": -1}))
    pd.testing.assert_frame_equal(
        pd.read_parquet("run/forecasts.parquet"), result.forecasts, check_dtype=False
    )

    model = pickle.loads(pickle.dumps(result)).model
    later = model.predict(generated.bars(1000, edge=0.5).shift(10, freq="D"))
    assert (~later.in_sample).sum() == 10
    setup = ready("forest", table, **study("forest"))
    rows = setup.strategy.signal.trial(setup.data, result.params).rows.dataset.features
    assert isinstance(model.estimator, RandomForestClassifier)
    np.testing.assert_allclose(model.estimator.predict_proba(rows)[:, 1], later.p_long)
    assert model.feature_names == ["hint", "rsi", "log_return"]
    assert tt.backtest("sma_cross", table).model is None


def test_a_sealed_hold_out_reaches_neither():
    result = tt.backtest("linear", generated.bars(1000), search_only=True, **study("linear", audit=None))
    assert result.forecasts.time.max() < result.model.predict().time.max() == result.equity.time.max()


def test_a_feature_may_give_several_columns():
    def bands(bars):
        return bars.ta("BBANDS")

    @tt.feature(universe=True)
    def across(universe):
        return {"move": universe.returns(1), "level": universe.frame().pct_change(2)}

    def both(bars):
        return pd.DataFrame({"hint": bars.df.hint, "next day": bars.df.close.shift(-1) / bars.df.close})

    apart = run("forest", features=[{"column": "hint"}, "rsi"])
    joined = run("forest", features=[lambda bars: {"hint": bars.hint, "rsi": bars.rsi()}])
    assert joined.forecasts.equals(apart.forecasts)
    names = run("linear", features=[{"use": bands, "bars": "W"}, across]).model.feature_names
    assert names == ["bands_W_0", "bands_W_1", "bands_W_2", "across_move", "across_level"]
    check = tt.check_leaks("linear", generated.bars(900), **study("linear", audit=None, features=[both]))
    assert [each.column for each in check.giveaways] == ["both_next_day"]


def test_the_report_has_the_untuned_error_the_signals_and_importance_from_held_out_rows():
    def noise(bars):  # a deep forest leans on it in training, to no avail
        return np.random.default_rng(1).random(len(bars))

    deep = {"min_samples_leaf": [1, 20], "max_depth": 0, "n_estimators": 20, "max_samples": 1.0}
    settings = study(
        "forest", deep, None, features=[noise, {"column": "hint"}], splits="purged_kfold", folds=3
    )
    result, untuned = (
        tt.backtest("forest", generated.bars(1200, edge=0.7), {"min_samples_leaf": each}, **settings)
        for each in (1, 20)
    )
    compared = table_of(result, "Tuned against untuned").loc["Out-of-sample error"]
    assert (
        compared["Hold-out, untuned"] == f"{untuned.holdout['cv_error']:.4f}" != compared["Hold-out, tuned"]
    )
    rises = table_of(result, "Feature importance")["Rise in error"].str.rstrip("%").astype(float)
    assert rises["hint"] > 30 > 8 > abs(rises["noise"])
    [chart] = [each for each in result.report_items if each.title == "Tuned strategy against the close"]
    [shorts] = [each.x for each in chart.series if each.name == "short signal"]
    entered = result.trades.query("window == 'holdout' and side == 'short'").entry_time - pd.Timedelta("1D")
    assert len(set(entered.to_numpy()) ^ set(shorts)) <= 2 < len(shorts)  # but for the window's two ends


@pytest.mark.parametrize(
    "own",
    [
        {"min_samples_split": 90, "criterion": "log_loss", "max_features": "sqrt", "random_state": 3},
        {"max_leaf_nodes": 5, "max_samples": 200, "class_weight": "balanced_subsample", "n_jobs": 2},
        {"bootstrap": False, "max_samples": None, "ccp_alpha": 0.002, "class_weight": "balanced"},
        {"min_impurity_decrease": 0.003, "min_weight_fraction_leaf": 0.1, "max_depth": None},
    ],
)
def test_the_forest_takes_scikit_learns_parameters(own):
    shape = {
        "n_estimators": 8,
        "max_features": 2,
        "min_samples_leaf": 20,
        "max_depth": 8,
        "max_samples": 1.0,
    } | own
    ours = run("forest", shape, 700).forecasts
    theirs = run(RandomForestClassifier(**shape), count=700).forecasts
    np.testing.assert_allclose(ours.p_long, theirs.p_long)


def test_a_stack_gives_three_chances_its_primary_alone_and_its_precision_at_any_threshold():
    stack, primary = run("meta", {"horizon": 2}), run("lightgbm", {"horizon": 2})
    forecasts = stack.forecasts.query("window == 'holdout'")
    np.testing.assert_allclose(forecasts[["p_short", "p_neutral", "p_long"]].sum(axis=1), 1)
    np.testing.assert_allclose(forecasts.p_long - forecasts.p_short, forecasts.score)
    assert forecasts.p_neutral.min() > 0
    assert stack.holdout["primary_sharpe"] == pytest.approx(primary.holdout["sharpe"])
    assert stack.holdout["meta_gain"] == pytest.approx(stack.holdout["sharpe"] - primary.holdout["sharpe"])
    alone = table_of(stack, "The stack against its primary")["Hold-out, primary alone"]
    assert alone["Trades"] == f"{primary.holdout['trades']:.0f}"
    assert alone["Bars held"] == f"{primary.trades.groupby('window').bars.mean()['holdout']:.1f}"
    sure = forecasts.query("meta >= 0.6").dropna(subset="return")
    right = (sure.score * sure["return"] > 0).mean()
    assert table_of(stack, "Meta precision by threshold").loc["0.6", "Hold-out, right"] == f"{right:.1%}"


def test_the_weighted_policy_adds_the_meta_chance_to_the_side():
    score, meta = np.array([0.3, -0.3, 0.01, 0.3]), np.array([0.7, 0.7, 0.9, 0.5])
    forecast = tt.Forecast(score, meta, score, meta, meta)
    assert weighted(None, forecast, threshold=0.1) == pytest.approx([0.88, -0.32, 0, 0])


def test_a_winner_of_purged_folds_is_evaluated_on_combinatorial_paths_and_its_card_says_so():
    table, space = generated.bars(1600, edge=0.4), {"threshold": [0.0, 0.1]}
    settings = study("linear", space, None, splits="purged_kfold", evaluation="combinatorial")
    result = tt.tune("linear", table, seed=42, out="run", workers=1, audit={"repeats": 0}, **settings)
    paths = tt.backtest(
        "linear", table, result.params, **study("linear", space, None, splits="combinatorial")
    ).metrics
    assert result.trials.sharpe_spread.isna().all()
    assert (result.metrics["cpcv_sharpe"], result.metrics["cpcv_spread"]) == (
        paths["mean_sharpe"],
        paths["sharpe_spread"],
    )
    assert (
        table_of(result, "Combinatorial evaluation").loc["Sharpe ratio", "Combinatorial"]
        == f"{paths['sharpe']:.2f}"
    )
    assert tt.reproduce("run").reproduced
    promoted = tt.promote("run")
    assert (promoted.card["seed"], promoted.card["cv_scores"]["std_sharpe"]) == (42, paths["sharpe_spread"])
    assert promoted.predict(table).equals(result.model.predict().drop(columns="in_sample"))


def test_the_public_scores_agree_with_their_peers_and_a_literal_count():
    random = np.random.default_rng(0)
    strength = random.normal(size=500).round(1)
    returns = 0.3 * strength + random.normal(0.2, size=500)
    assert tt.auc(strength, returns > 0) == pytest.approx(roc_auc_score(returns > 0, strength))
    assert tt.spearman([*strength, np.nan], [*returns, 1]) == pytest.approx(spearmanr(strength, returns)[0])
    called = np.abs(strength) >= 0.5
    long, up = strength[called] > 0, returns[called] > 0
    hit, base = np.mean(long == up), max(up.mean(), 1 - up.mean())
    literal = {
        "calls": called.sum(),
        "coverage": called.mean(),
        "hit": hit,
        "base_rate": base,
        "lift": hit - base,
    }
    literal |= {"balanced_hit": (up[long].mean() + 1 - up[~long].mean()) / 2, "long_share": long.mean()}
    literal |= {"spearman": spearmanr(strength, returns)[0], "auc": roc_auc_score(returns > 0, strength)}
    assert tt.scorecard(pd.Series(strength), returns, 0.5) == pytest.approx(literal)
    assert np.isnan([tt.auc([1, 2], [1, 1]), tt.spearman([], []), tt.scorecard([1], [1], 2)["hit"]]).all()
    with pytest.raises(tt.InputError, match="3 scores and 2 outcomes"):
        tt.auc([1, 2, 3], [1, 0])
