import numpy as np
import pandas as pd
import pytest

from tests.making import table
from tests.models import generated
from truetune.venues.bars.labels import forward_return, triple_barrier, uniqueness


def forward_direction(bars, horizon):
    return forward_return(bars, horizon).directions()


def history(closes, **columns):
    opens = np.append(closes[0], closes[:-1])
    table = {
        "open": opens,
        "high": np.maximum(opens, closes),
        "low": np.minimum(opens, closes),
        "close": closes,
    }
    return generated.load(
        pd.DataFrame(table | columns, pd.date_range("2020", periods=len(closes)))
    ).histories[0]


def test_barrier_labels_match_the_worked_example():
    labels = triple_barrier(history([100, 101, 103, 102, 99.5, 100, 100.5, 101, 100]), 3, 0.02)
    np.testing.assert_equal(labels.value, [1, 0, -1, -1, 0, 0, np.nan, np.nan, np.nan])
    assert labels.end[:6].tolist() == [2, 4, 4, 4, 7, 8]
    assert labels.returns[:3] == pytest.approx([0.02, 99.5 / 101 - 1, -0.02])


def test_a_bar_that_reaches_both_barriers_proves_neither_side_right():
    labels = triple_barrier(history([100, 100, 101], high=[100, 103, 101], low=[100, 97, 100]), 2, 0.02)
    assert (labels.value[0], labels.returns[0], labels.end[0]) == (0, 0, 1)


def test_a_gap_through_a_barrier_ends_at_the_open():
    bars = history([100, 100, 103], open=[100, 100, 95], low=[99, 99, 95])
    labels = triple_barrier(bars, 2, 0.02)
    assert (labels.value[0], labels.returns[0]) == (-1, pytest.approx(-0.05))


def test_forward_labels_start_at_the_next_open():
    bars = history([100, 110, 104, 104], open=[100, 105, 110, 104])
    np.testing.assert_allclose(
        forward_return(bars, 2).returns, [104 / 105 - 1, 104 / 110 - 1, np.nan, np.nan]
    )
    np.testing.assert_equal(forward_direction(bars, 1).value, [1, -1, -1, np.nan])
    assert forward_return(bars, 2).end.tolist() == [2, 3, 3, 3]
    assert np.isnan(forward_return(bars, 9).value).all()


@pytest.mark.parametrize(
    "label", [forward_return, forward_direction, lambda *given: triple_barrier(*given, 0.015)]
)
def test_a_label_is_known_when_it_ends_and_no_sooner(label):
    bars = generated.load(generated.bars(200)).histories[0]
    whole = label(bars, 5)
    for cut in (50, 101, 150):
        expected = np.where(whole.end < cut, whole.value, np.nan)[:cut]
        np.testing.assert_equal(label(bars.rows(slice(cut)), 5).value, expected)


def test_uniqueness_matches_the_published_example():
    assert uniqueness(np.array([0, 2, 4]), np.array([2, 3, 5])) == pytest.approx([5 / 6, 3 / 4, 1])


def test_labels_on_closes_run_from_the_next_close():
    closes = np.array([100, 101, 103, 102, 105, 105.0])
    bars = history(closes, open=closes, high=closes, low=closes)
    labels = forward_return(bars, 1)
    np.testing.assert_allclose(labels.returns, [*(closes[2:] / closes[1:-1] - 1), np.nan, np.nan])
    assert labels.end[:4].tolist() == [2, 3, 4, 5]
    np.testing.assert_equal(triple_barrier(bars, 1, 0.015).value, [1, 0, 1, 0, np.nan, np.nan])


def test_a_barrier_is_reached_by_its_own_price():
    assert triple_barrier(history([100, 110, 109]), 2, 0.1).value[0] == 1


def test_no_label_starts_on_a_locked_bar():
    bars = generated.load(table([*[(100, 101, 99, 100)] * 8, 110, 121, (125, 126, 120, 122)])).histories[0]
    for labels in (forward_return(bars, 1), triple_barrier(bars, 1, 0.02)):
        assert np.flatnonzero(np.isnan(labels.value)).tolist() == [7, 8, 10]


def test_a_fall_to_nothing_is_in_every_label_that_it_cuts_short():
    assert forward_return(history([100, 101, 102, 99, 0]), 3).returns[1:4].tolist() == [-1, -1, -1]
