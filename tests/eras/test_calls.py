import numpy as np
import pytest
from scipy.stats import rankdata, spearmanr
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from truetune.learn.dataset import Dataset
from truetune.learn.forecasts import Forecaster
from truetune.learn.linear import penalised
from truetune.learn.lines import PlainLinear, without_each_feature
from truetune.learn.ranks import centred_ranks, near_ranks
from truetune.learn.scorecard import Grader


def test_the_scorecard_by_hand():
    outcome = np.array([1.0, 2, -1, 3, -2, 1, np.nan, -1, 2])
    card = Grader(outcome, np.arange(9), 1).calls(np.array([1, 1, 1, -1, -1, 1, 1, 0, -1]))
    expected = {"calls": 7, "coverage": 7 / 8, "hit": 4 / 7, "base_rate": 5 / 7, "lift": -1 / 7}
    expected |= {"balanced_hit": (3 / 4 + 1 / 3) / 2, "long_share": 4 / 7}
    assert {name: each.value for name, each in card.items()} == pytest.approx(expected)
    assert np.isnan(card["hit"].margin)
    assert np.isnan(Grader(np.full(3, np.nan), np.arange(3), 1).auc(np.arange(3)).value)


def test_auc_and_spearman_agree_with_the_libraries_under_ties():
    random = np.random.default_rng(0)
    score = random.normal(size=500).round(1)
    outcome = (score + random.normal(size=500)).round(1) + 0.05
    grader = Grader(outcome, np.arange(500), 2)
    assert grader.auc(score).value == pytest.approx(roc_auc_score(outcome > 0, score))
    assert grader.spearman(score).value == pytest.approx(spearmanr(score, outcome)[0])


def test_intervals_hold_when_labels_overlap_and_symbols_move_together():
    random, days, symbols, horizon, covered, naive = np.random.default_rng(0), 800, 6, 10, [], []
    for _ in range(300):
        paths = (
            random.normal(size=(2, days + horizon, 1)) + random.normal(0, 0.5, (2, days + horizon, symbols))
        ).cumsum(axis=1)
        score, outcome = (paths[:, horizon:] - paths[:, :-horizon]).reshape(2, -1)
        grader = Grader(outcome, np.repeat(np.arange(days), symbols), horizon)
        card = grader.calls(np.sign(score))
        nulls = {0.5: [grader.auc(score), card["hit"], card["balanced_hit"]], 0: [grader.spearman(score)]}
        covered.append([abs(each.value - null) <= each.margin for null, own in nulls.items() for each in own])
        naive.append(abs(card["hit"].value - 0.5) <= 1.96 * 0.5 / len(score) ** 0.5)
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.035)
    assert np.mean(naive) < 0.6


@pytest.mark.parametrize("count", [0, 1, 1000, 250_000])
def test_quick_ranks_are_scipys(count):
    random = np.random.default_rng(count)
    tails = random.standard_cauchy(count)
    for values in (
        tails,
        tails.round() * 0.5,
        1 + 1e-15 * random.integers(0, 50, count),
        -np.exp(tails.clip(-9, 9)),
    ):
        true = (rankdata(values) - 0.5) / max(count, 1) - 0.5
        np.testing.assert_allclose(centred_ranks(values), true, atol=1e-12)
        np.testing.assert_allclose(near_ranks(values), true, atol=2e-4)


@pytest.mark.parametrize(("classes", "strength"), [(0, 1.0), (2, 0.05), (2, 2.0)])
def test_lines_and_their_ablations_are_scikit_learns(classes, strength):
    random = np.random.default_rng(0)
    table = (random.normal(size=(5000, 3)) @ random.normal(size=(3, 3)) + [1e4, 0, 5]).astype(np.float32)
    target = strength * table[:, 1] + random.normal(size=5000)
    target, weights = (target > 0) * 1.0 if classes else target, np.tile([0.5, 1.5], 2500)
    rows = Dataset(
        table, tuple("abc"), target, classes, weights, starts=np.arange(5000), ends=np.arange(5000)
    )
    whole = Forecaster(PlainLinear()).fitted({"penalty": 7.0}, rows.split(np.arange(5000), np.arange(0)))
    scaled = StandardScaler().fit_transform(table.astype(float), sample_weight=weights)
    theirs = penalised(classes, 7.0).fit(scaled, target, weights)
    np.testing.assert_allclose(whole.coefficient, theirs.coef_.ravel(), rtol=1e-8)
    for left_out, ours in enumerate(without_each_feature(whole, rows, 7.0)):
        theirs = penalised(classes, 7.0).fit(np.delete(scaled, left_out, 1), target, weights)
        assert (
            np.corrcoef(ours.predict(table), np.delete(scaled, left_out, 1) @ theirs.coef_.ravel())[0, 1]
            > 0.9999
        )
