import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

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
