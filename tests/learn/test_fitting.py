from copy import deepcopy
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_info, threadpool_limits

from truetune.core.errors import InputError, StrategyError
from truetune.core.space import Space
from truetune.learn import boosting
from truetune.learn.catalogue import as_model
from truetune.learn.dataset import Dataset, Split
from truetune.learn.forecasts import Forecaster
from truetune.learn.linear import penalised

TRAIN, VALID, TEST = np.arange(400), np.arange(400, 500), np.arange(500, 600)
TREES = {"n_estimators": 15, "num_leaves": 5, "min_child_samples": 8, "learning_rate": 0.3, "reg_lambda": 1.0}


def examples(classes=2):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(600, 3))
    signal = features[:, 0] + rng.normal(size=600)
    target = np.digitize(signal, [0] if classes == 2 else [-0.5, 0.5]) if classes else signal
    weights, days = rng.uniform(0.5, 2, 600), np.arange(600)
    return Dataset(features, ("a", "b", "c"), target.astype(float), classes, weights, starts=days, ends=days)


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(1) or original(*given))
    return calls


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_binned_boosting_predicts_as_lightgbms_own_estimator(classes):
    data = examples(classes)
    peer = (lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor)(**TREES, verbose=-1, n_jobs=1)
    ours = Forecaster(as_model("lightgbm")).predict(TREES, Split(data, TRAIN, TEST))
    rerouted = Forecaster(as_model(peer)).predict({}, Split(data, TRAIN, TEST))
    peer.fit(data.features[TRAIN], data.target[TRAIN], sample_weight=data.weights[TRAIN])
    expected = (peer.predict_proba if classes else peer.predict)(data.features[TEST])
    np.testing.assert_allclose(ours, expected, atol=1e-12)
    np.testing.assert_allclose(rerouted, expected, atol=1e-12)


@pytest.mark.parametrize("extra", [{"subsample": 0.6}, {"early_stopping_rounds": 3}])
def test_every_tree_count_comes_from_one_fit_and_one_binning(monkeypatch, extra):
    model, fold = as_model("lightgbm"), Split(examples(), TRAIN, TEST, VALID)
    alone = {
        size: Forecaster(model, stops_early=False).predict({**TREES, **extra, "n_estimators": size}, fold)
        for size in (2, 20, 40)
    }
    fits, binnings = counted(monkeypatch, boosting.LightGBM, "fit"), counted(monkeypatch, boosting, "_bin")
    space = Space.parse({"n_estimators": [2, 40, 20], "num_leaves": (4, 5)})
    forecaster = Forecaster(model, stops_early=False)
    forecaster.prepare(space)
    for size, expected in alone.items():
        np.testing.assert_array_equal(
            forecaster.predict({**TREES, **extra, "n_estimators": size}, fold), expected
        )
    assert len(fits) == 1
    assert not np.array_equal(forecaster.predict({**TREES, "n_estimators": 40}, fold), alone[40])
    assert (len(fits), len(binnings)) == (2, 1)


def test_a_copy_of_the_rows_reuses_the_fit_and_a_changed_label_does_not(monkeypatch):
    data, forecaster = examples(), Forecaster(as_model(LogisticRegression()))
    fits = counted(monkeypatch, type(forecaster.model), "fit")
    forecaster.predict({"tol": 1e-3}, Split(data, TRAIN, TEST))
    forecaster.predict({"tol": 1e-3}, Split(deepcopy(data), TRAIN, TEST))
    assert len(fits) == 1
    forecaster.predict(
        {"tol": 1e-3}, Split(replace(data, target=np.r_[1 - data.target[0], data.target[1:]]), TRAIN, TEST)
    )
    assert len(fits) == 2


@pytest.mark.parametrize(("name", "params"), [("linear", {}), ("lightgbm", {"early_stopping_rounds": 3})])
def test_the_scored_rows_never_reach_the_fit(name, params):
    data = examples()
    spoilt = deepcopy(data)
    spoilt.features[TEST] *= 1000
    spoilt.target[TEST] = 1 - spoilt.target[TEST]
    first, second = (
        Forecaster(as_model(name)).fitted(params, Split(each, TRAIN, TEST, VALID)) for each in (data, spoilt)
    )
    np.testing.assert_array_equal(first.predict(data.features), second.predict(data.features))


def test_weights_reach_the_steps_of_a_pipeline():
    data = examples(0)
    ours = Forecaster(as_model(lambda alpha: make_pipeline(StandardScaler(), Ridge(alpha))))
    x, weights = data.features[TRAIN], data.weights[TRAIN]
    scaler = StandardScaler().fit(x, sample_weight=weights)
    ridge = Ridge(50).fit(scaler.transform(x), data.target[TRAIN], weights)
    joined = ours.out_of_sample({"alpha": 50}, [Split(data, TRAIN, TEST)], 600)
    np.testing.assert_allclose(joined[TEST], ridge.predict(scaler.transform(data.features[TEST])))
    assert np.isnan(joined[:500]).all()


def test_a_class_missing_from_training_keeps_its_column():
    data, forecaster = examples(3), Forecaster(as_model(DecisionTreeClassifier))
    two = forecaster.predict({"max_depth": 2}, Split(data, np.flatnonzero(data.target[TRAIN] != 1), TEST))
    assert (two[:, 1] == 0).all() and two[:, 2].max() > 0.5
    one = forecaster.predict({"max_depth": 2}, Split(data, np.flatnonzero(data.target[TRAIN] == 1), TEST))
    assert (one == [0, 1, 0]).all()


def test_mistakes_are_named():
    with pytest.raises(InputError, match="did you mean 'lightgbm'"):
        as_model("lightgmb")
    with pytest.raises(InputError, match="did you mean 'num_leaves'"):
        as_model("lightgbm").check({"num_leavs": 3})
    with pytest.raises(InputError, match="did you mean 'max_depth'"):
        as_model(DecisionTreeClassifier()).check({"maxdepth": 3})
    with pytest.raises(StrategyError, match="no predict_proba"):
        Forecaster(as_model(Ridge())).predict({}, Split(examples(), TRAIN, TEST))
    with pytest.raises(InputError, match="no rows to train on"):
        Forecaster(as_model("linear")).predict({}, Split(examples(), TRAIN[:0], TEST))


def test_a_fit_runs_on_one_thread_and_gives_the_others_back():
    seen = []

    class Watching(LogisticRegression):
        def fit(self, X, y):
            seen.extend(library["num_threads"] for library in threadpool_info())
            return super().fit(X, y)

    with threadpool_limits(2):
        Forecaster(as_model(Watching())).predict({}, Split(examples(), TRAIN, TEST))
        assert set(seen) == {1}
        assert {library["num_threads"] for library in threadpool_info()} == {2}


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_linear_model_is_scikit_learns_pipeline_to_the_last_digit(classes, dtype, weighted):
    data = examples(classes)
    features = np.column_stack([data.features, np.where(data.features > 1, np.nan, data.features**2)])
    features[TRAIN, -1] = np.nan
    data = replace(
        data,
        features=features.astype(dtype),
        names=tuple("abcdef"),
        weights=data.weights if weighted else None,
    )
    steps = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), penalised(classes, 1.0))
    ours, theirs = (
        Forecaster(as_model(each)).predict({}, Split(data, TRAIN, TEST)) for each in ("linear", steps)
    )
    np.testing.assert_array_equal(ours, theirs)
