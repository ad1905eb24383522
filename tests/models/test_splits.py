import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score

from truetune.core.clock import DAY
from truetune.core.errors import InputError
from truetune.learn.dataset import Dataset
from truetune.learn.splits import CombinatorialPurged, PurgedKFold, WalkForward, purged


def test_purging_removes_labels_that_reach_into_the_test():
    days = np.arange(1, 11)
    train, test = list(PurgedKFold(2, starts=days, ends=days + 2).split())[1]
    assert days[test].tolist() == [6, 7, 8, 9, 10]
    assert days[train].tolist() == [1, 2, 3]


def test_the_embargo_begins_after_the_last_tested_label_ends():
    days = np.arange(1, 13)
    trained = [next(PurgedKFold(2, embargo, starts=days, ends=days + 2).split())[0] for embargo in (0, 2)]
    assert [days[rows].tolist() for rows in trained] == [[9, 10, 11, 12], [11, 12]]


def test_rows_between_test_blocks_stay():
    rows = np.arange(12)
    assert rows[purged(rows, rows + 1, np.isin(rows, [2, 9]))].tolist() == [0, 4, 5, 6, 7, 11]


def test_six_choose_two_gives_the_published_paths():
    splitter = CombinatorialPurged(6, 2)
    assert splitter.get_n_splits() == len(list(splitter.split(np.zeros(60)))) == 15
    assert (splitter.paths + 1).tolist() == [
        [1, 1, 2, 3, 4, 5],
        [2, 6, 6, 7, 8, 9],
        [3, 7, 10, 10, 11, 12],
        [4, 8, 11, 13, 13, 14],
        [5, 9, 12, 14, 15, 15],
    ]


@pytest.mark.parametrize("seed", range(5))
def test_purging_agrees_with_comparing_every_pair_of_labels(seed):
    random = np.random.default_rng(seed)
    starts = random.permutation(np.repeat(np.arange(90), 2))
    ends = starts + random.integers(0, 6, len(starts))
    for train, test in CombinatorialPurged(5, 2, embargo=seed, starts=starts, ends=ends).split():
        clear = [
            row
            for row in range(len(starts))
            if not any(starts[row] <= ends[other] + seed and ends[row] >= starts[other] for other in test)
        ]
        assert train.tolist() == clear


def test_a_gap_shortens_the_training_and_leaves_the_test_whole():
    days = pd.date_range("2023-01-01", "2023-02-28")
    [(train, test)] = WalkForward(31, 28, gap=1, starts=days).split()
    assert [str(day.date()) for day in (days[train[-1]], days[test[0]], days[test[-1]])] == [
        "2023-01-30",
        "2023-02-01",
        "2023-02-28",
    ]


def test_an_outcome_is_not_trained_on_until_it_is_known():
    starts = pd.to_datetime(["2023-02-01", "2023-03-01", "2023-03-10", "2023-03-25"])
    ends = pd.to_datetime(["2023-02-02", "2023-03-20", "2023-03-11", "2023-03-26"])
    splits = WalkForward(2, 1, starts=starts, ends=ends).split()
    assert [train.tolist() for train, _ in splits] == [[0], [0, 1, 2]]


def test_walk_forward_grows_or_rolls_and_later_rows_move_no_split():
    def edges(splitter, rows):
        return [(train[0], train[-1], test[0]) for train, test in splitter.split(np.zeros(rows))]

    assert edges(WalkForward(8, 0.5), 27) == [(0, 7, 8), (0, 11, 12), (0, 17, 18)]
    assert edges(WalkForward(8, 0.5), 90)[:3] == edges(WalkForward(8, 0.5), 27)
    assert edges(WalkForward(8, 5, rolling=True), 18) == [(0, 7, 8), (5, 12, 13)]


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda: WalkForward(60, 10), "none to test"),
        (lambda: PurgedKFold(2, ends=np.arange(50) + 40), "no rows to train on"),
        (lambda: WalkForward(10, 10, gap=20), "no rows to train on"),
        (lambda: PurgedKFold(60), "cannot be cut into 60"),
        (lambda: PurgedKFold(2, ends=np.arange(50) - 1), "ends before it starts"),
        (lambda: PurgedKFold(2, starts=np.arange(9)), "one value for each row"),
        (lambda: CombinatorialPurged(40, 20), "over 1,000 splits"),
        (lambda: WalkForward(1, 1, starts=np.arange(2000)), "over 1,000 splits"),
        (lambda: PurgedKFold(1), "more groups"),
    ],
)
def test_splits_that_cannot_be_made_are_refused(make, told):
    with pytest.raises(InputError, match=told):
        list(make().split(None if "over" in told else np.zeros(50)))


@pytest.mark.parametrize("splitter", [WalkForward(40, 20), PurgedKFold(3, 2), CombinatorialPurged(3, 2)])
def test_scikit_learn_takes_the_splitters(splitter):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)))
    scores = cross_val_score(Ridge(1e-6), x, x[0], cv=splitter)
    assert len(scores) == splitter.get_n_splits(x) == 3
    assert scores.min() > 0.99


def test_a_model_is_kept_current_on_the_same_dates_whenever_that_begins():
    times = np.arange(5000) * DAY

    def first_days(since, refit=None, count=5000):
        days = np.arange(count)
        dataset = Dataset(days, (), np.zeros(count), starts=days, ends=np.minimum(days + 2, count - 1))
        splits = [(each.train, each.test) for each in dataset.walk_forward(times, 500, refit, since)]
        assert all(train[-1] + 2 < test[0] for train, test in splits)
        assert np.concatenate([test for _, test in splits]).tolist() == list(range(500, count))
        return np.array([test[0] for _, test in splits])

    always, late = first_days(0), first_days(4000 * DAY)
    assert (np.diff(always) <= np.maximum(30, 0.02 * always[:-1]) + 1).all()
    assert late[late > 3920].tolist() == always[always > 3920].tolist()
    assert len(late) < len(always) / 3
    assert first_days(4000 * DAY, count=4500).tolist() == late[late < 4500].tolist()
    assert first_days(0, refit=0.25).tolist() == first_days(None).tolist()
