from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from sklearn import ensemble as ensemble_models

from tests.models.generated import QUICK
from truetune.learn.catalogue import as_model
from truetune.learn.dataset import Dataset, Split
from truetune.learn.forecasts import Forecast, Forecaster
from truetune.learn.forest import ForestForecaster
from truetune.learn.scorecard import precisions
from truetune.learn.stack import Primary, Stack
from truetune.venues.bars.models.policies import POLICIES, ensemble, kelly_share

TRAIN, TEST = np.arange(1990), np.arange(2000, 3000)


def sample(edge=1.0, seed=0):
    """The first feature foretells the return, but only while the context is above 0."""
    random = np.random.default_rng(seed)
    features, context = random.normal(size=(3000, 3)), random.normal(size=(3000, 1))
    returns = edge * features[:, 0] * (context[:, 0] > 0) + random.normal(size=3000)
    target, days = np.digitize(returns, [-0.4, 0.4]).astype(float), np.arange(3000)
    return Dataset(
        features, ("a", "b", "c"), target, 3, starts=days, ends=days + 5, returns=returns, context=context
    )


def forecast(forecaster, rows, **changes):
    quick = QUICK["lightgbm"] if isinstance(forecaster, Primary) else {}
    return forecaster.forecast({**forecaster.defaults, **quick, **changes}, rows.split(TRAIN, TEST))


def by_sharpe():
    stack = Stack({"a": 1})
    stack.defaults = {**stack.defaults, "weigh_by_sharpe": True}
    return stack


@pytest.mark.parametrize(
    "make", [Primary, by_sharpe, ForestForecaster, lambda: Forecaster(as_model("linear"))]
)
def test_the_test_rows_change_nothing_that_is_fitted(make):
    """Half of them are left alone, and show the scaler, the stopping round, the meta-model and the weights."""
    rows, odd = sample(), np.arange(3000) >= 2500
    tested = np.arange(3000) >= 2000
    tampered = replace(
        rows,
        features=np.where(odd[:, np.newaxis], 1000, 1) * rows.features,
        target=np.where(tested, 2 - rows.target, rows.target),
        returns=np.where(tested, -rows.returns, rows.returns),
    )
    before, after = (np.array(forecast(make(), each)[:5]) for each in (rows, tampered))
    np.testing.assert_allclose(before[:, :500], after[:, :500], rtol=1e-12)
    assert not np.allclose(before[:, 500:], after[:, 500:])


def test_early_stopping_and_inner_splits_use_purged_training_rows():
    split = sample().split(TRAIN, TEST)
    fold = split.stopping
    assert (fold.train[-1], fold.valid[0], fold.valid[-1]) == (1586, 1592, 1989)
    assert np.concatenate([part.test for part in split.inner]).tolist() == TRAIN.tolist()
    assert all(np.abs(part.train[:, np.newaxis] - part.test).min() == 6 for part in split.inner)
    primary = Primary()
    fitted = primary.fitted({**primary.defaults, "learning_rate": 0.2}, fold)
    assert len(fitted.losses) == fitted.rounds() + 30 < 100
    assert fitted.booster.current_iteration() == fitted.rounds()


def test_the_meta_model_learns_when_the_primary_is_right():
    rows = sample()
    card = precisions(forecast(Stack(), rows), rows.returns[TEST], 0.0, veto=0.6)
    assert card["meta_precision"] > card["call_precision"] + 0.08
    assert 0.3 < card["share_vetoed"] < 0.8


def test_a_primary_that_memorises_noise_does_not_make_the_meta_model_confident():
    memorising = {"early_stopping_rounds": 0, "num_leaves": 63, "min_child_samples": 2}
    found = forecast(Stack(), sample(edge=0), **memorising)
    assert found.confidence.mean() > 0.65
    assert abs(found.meta.mean() - 0.5) < 0.04


def test_weights_from_sharpe_ratios_favour_the_model_that_earns_more():
    assert 0 < forecast(by_sharpe(), sample()).sharpe_weight[0] < 0.5


def test_a_monotone_feature_never_lowers_the_long_probability():
    rows = sample()
    features = rows.features.copy()
    target = np.where(features[:, 0] > 1.3, 1.0, rows.target)  # neutral takes over where `a` is high
    features[TEST] = np.repeat(features[:20], 50, axis=0)
    features[TEST, 0] = np.tile(np.linspace(-3, 3, 50), 20)
    rows = replace(rows, features=features, target=target)

    def steps(chances):
        return np.diff(chances[:, 2].reshape(20, 50))

    raw = lightgbm.LGBMClassifier(n_estimators=30, monotone_constraints=[1, 0, 0], n_jobs=1, verbose=-1)
    assert steps(raw.fit(features[TRAIN], target[TRAIN]).predict_proba(features[TEST])).min() < -0.01
    ours = Primary({"a": 1}).predict(QUICK["lightgbm"], rows.split(TRAIN, TEST))
    assert steps(ours).min() == 0 < steps(ours).max()
    np.testing.assert_allclose(ours.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("rule", "classes", "theirs"),
    [
        ("entropy", 3, ensemble_models.RandomForestClassifier(criterion="entropy")),
        ("random", 3, ensemble_models.ExtraTreesClassifier(bootstrap=True)),
        ("gini", 0, ensemble_models.RandomForestRegressor()),
    ],
)
def test_the_forest_is_scikit_learns_with_weights_and_blanks_too(rule, classes, theirs):
    rows, weights = sample(), np.linspace(0.1, 2, 3000)
    rows = replace(
        rows, features=np.where(rows.features > 2, np.nan, rows.features), classes=classes, weights=weights
    )
    shape = {"n_estimators": 5, "max_features": 2, "min_samples_leaf": 9, "max_depth": 6}
    ours = Forecaster(as_model("forest")).predict(shape | {"split_rule": rule}, Split(rows, TRAIN, TEST))
    theirs.set_params(**shape, max_samples=995, random_state=0).fit(
        rows.features[TRAIN], rows.target[TRAIN], weights[TRAIN]
    )
    np.testing.assert_allclose(
        ours, (theirs.predict_proba if classes else theirs.predict)(rows.features[TEST])
    )


def test_kelly_matches_the_known_values():
    assert kelly_share([0.6, 0.4], 1) == pytest.approx([0.2, 0])
    assert kelly_share(0.6, 0.55 / 0.45) == pytest.approx(0.272727, abs=1e-6)


def called(score, meta, volatility=0.5):
    meta = np.array(meta)
    return Forecast(*(np.full(len(meta), each) for each in (score, 0.7, 0, meta, 0.25, volatility)))


def test_sizing_vetoes_ramps_and_targets_volatility():
    metas = [0.54, 0.6, 0.65, 0.8]
    assert POLICIES["kelly"](None, called(0.3, metas)) == pytest.approx([0, 0.025, 0.075, 0.15])
    assert POLICIES["kelly"](None, called(0.3, metas, 0.25)) == pytest.approx([0, 0.05, 0.15, 0.3])
    assert POLICIES["kelly"](None, called(0.3, [0.8], 0.001)) == [1]


def test_a_confident_meta_model_strengthens_a_short():
    short = ensemble(None, called(-0.3, [0.5, 0.65, 0.95]))
    assert short == pytest.approx([0, -0.25 * (2 * 0.68 - 1), -0.25 * (2 * 0.8 - 1)])
    assert ensemble(None, called(0.3, [0.5, 0.65, 0.95])) == pytest.approx(-short)
    assert ensemble(None, called(-0.3, [0.9]), primary_weight="sharpe") == pytest.approx([-0.25 * 0.7])


def test_the_scorecard_counts_calls_vetoes_and_the_base_rate():
    found = called(np.array([0.3, -0.3, 0.3, 0.3, 0.01, 0.3]), [0.6, 0.6, 0.6, 0.5, 0.6, 0.6])
    card = precisions(found, np.array([1, -1, -1, -1, -1, np.nan]), 0.05, 0.55)
    assert card == pytest.approx(
        {"base_rate": 0.8, "call_precision": 0.5, "meta_precision": 2 / 3, "share_vetoed": 0.25}
    )
