import numpy as np
import pandas as pd
import pytest

from tests.models import generated
from truetune.bars.labels import forward_direction, forward_return, triple_barrier, uniqueness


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
