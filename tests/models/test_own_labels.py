from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import truetune as tt
from tests.making import ready
from tests.models import generated
from tests.models.generated import study


def ahead(bars, horizon):
    """The built-in labels' own move: from the next open to the close `horizon` bars on."""
    return bars.df.close.shift(-horizon) / bars.df.open.shift(-1) - 1


def rises(bars, horizon):
    return ahead(bars, horizon) > 0  # false, not NaN, where the data ends too soon


def labelled(count=900, horizon=3, **more):
    table = generated.bars(count, **more)
    move = table.close.shift(-horizon) / table.open.shift(-1) - 1
    return table.assign(Target=np.sign(move))


def settings(label, horizon=3, model="linear", **learn):
    return study(model, {"horizon": horizon}, audit=None, label=label, **learn)


@pytest.mark.parametrize("splits", ["walk_forward", "purged_kfold"])
def test_a_function_a_column_and_words_give_what_the_built_in_label_gives(splits):
    table = labelled(edge=0.3)
    table["word"] = table.Target.map({1: "Up", -1: "down"})
    table["wait"] = 3
    given = [rises, "target", {"column": "word"}, {"column": "Target", "known": "wait"}]
    built_in, *own = (
        tt.backtest("linear", table, **settings(each, splits=splits)) for each in ["direction", *given]
    )
    for each in own:
        pd.testing.assert_frame_equal(each.forecasts, built_in.forecasts)
        assert each.holdout == pytest.approx(built_in.holdout, nan_ok=True)


def test_no_fit_learns_a_label_that_is_known_only_later():
    table = labelled()
    table["wait"] = np.random.default_rng(0).integers(3, 40, len(table))
    setup = ready("linear", table, **settings({"column": "target", "known": "wait"}, refit=50))
    rows = setup.strategy.signal.trial(setup.data, setup.strategy.space.untuned).rows
    known = rows.dataset.starts + table["wait"].to_numpy()[rows.dataset.starts]
    assert len(rows.past_only) > 5
    for split, start, _ in rows.past_only:
        assert list(split.train) == list(np.flatnonzero(known < rows.dataset.starts[start]))


@pytest.mark.parametrize("label", [rises, "target"])
def test_an_honest_label_passes_the_leak_check_and_earns_go(label):
    result = tt.tune(
        "linear", labelled(1500, 1, edge=0.5), **settings(label, 1), audit={"evidence": False, "repeats": 0}
    )
    assert result.verdict == "GO", result.reasons
    assert not [
        note for note in result.notes if "leaks" in note or ("gives away" in note and label == "target")
    ]


@pytest.mark.parametrize(
    ("label", "told"),
    [
        (lambda bars: rises(bars, 4), "raise horizon"),
        (lambda bars: ahead(bars, 3) > ahead(bars, 3).median(), "whole history"),
        ("target", "not known 3 bars later"),
    ],
)
def test_a_label_that_is_known_later_than_the_study_says_is_named(label, told):
    table = labelled(1200, 20)
    assert told in " ".join(tt.check_leaks("linear", table, **settings(label)).problems)
    assert told in " ".join(tt.backtest("linear", table, **settings(label)).notes)


def test_a_label_column_may_be_read_only_once_it_is_known():
    def problems(**learn):
        return " ".join(tt.check_leaks("linear", labelled(), **settings("target", **learn)).problems)

    assert "it is the label" in problems(features=["rsi", {"column": "target"}])
    assert "it is the label" in problems(features=["rsi", lambda bars: tt.lag(bars.target, 2)])
    assert "it is the label" in problems(policy=lambda bars, forecast, threshold=0: bars.target)
    assert not problems(features=["rsi", lambda bars: tt.lag(bars.target, 3)])


def test_a_number_is_predicted_in_its_own_units_and_scored_in_standard_deviations():
    def in_points(bars, horizon, points=1):
        return ahead(bars, horizon) * points

    table = generated.bars(900, edge=0.5)
    small, large = (
        tt.backtest(Ridge(), table, **settings({"use": in_points, "points": each}, 1, None))
        for each in (1, 10_000)
    )
    np.testing.assert_allclose(large.forecasts.predicted, 10_000 * small.forecasts.predicted, atol=1e-2)
    for own in (lambda result: result.forecasts, lambda result: result.model.predict()):
        np.testing.assert_allclose(own(large).score, own(small).score, atol=1e-4)
        assert 0.3 < own(large).score.std() < 0.6


def test_a_rare_late_zero_adds_no_class_and_noise_never_reaches_the_label():
    table = labelled()
    table.iloc[800, -1] = 0
    assert tt.check_leaks("lightgbm", table, **settings("target", model="lightgbm")).clean
    setup = ready("linear", table, **settings(rises))
    params = setup.strategy.space.untuned
    clean, noisy = (
        setup.strategy.signal.trial(each, params).rows.dataset
        for each in (setup.data, setup.data.shaken(1, 0))
    )
    np.testing.assert_equal(clean.target, noisy.target)


@pytest.mark.parametrize("label", ['"mine.py:big_move"', '"target"'])
def test_a_study_file_tunes_reproduces_and_paper_trades_its_own_label(label):
    Path("mine.py").write_text(
        "import numpy as np, truetune as tt\n"
        "@tt.feature(least=[0.002, 0.01])\n"
        "def big_move(bars, horizon, least=0.01):\n"
        "    move = bars.df.close.pct_change(horizon).shift(-horizon)\n"
        "    return np.sign(move) * (move.abs() > least)\n"
    )
    labelled(900, 2, edge=0.5)[:880].assign(Target=lambda rows: rows.Target[:-2]).to_csv("prices.csv")
    Path("study.toml").write_text(
        'strategy = "linear"\ndata = "prices.csv"\nspace = { penalty = 1.0, threshold = 0.0 }\n'
        f'[learn]\nfeatures = [{{ column = "hint" }}]\nlabel = {label}\nhorizon = 2\n'
    )
    result = tt.tune("study.toml", out="run", audit=False, workers=1)
    assert (result.params["horizon"], result.trials.cv_error.nunique()) == (2, 2 if "py" in label else 1)
    assert tt.reproduce("run").reproduced
    assert len(result.model.predict(generated.bars(300))) == 240  # new data needs no label
    labelled(900, 2, edge=0.5).to_csv("prices.csv")
    assert len(tt.record_trades("run", max_age="10000D").positions) == 1


@pytest.mark.parametrize(
    ("label", "space", "told"),
    [
        ("directoin", {}, "did you mean 'direction'"),
        ("target", {"horizon": [1, 2]}, "give it one value"),
        ({"column": "target", "knwon": "t1"}, {}, "did you mean 'known'"),
        ({"column": "target", "known": "hint"}, {}, "known before its own bar"),
        (pd.Series([1.0]), {}, "add a series to the data"),
        (lambda bars: bars.close[5:], {}, "learn.label failed: it returned shape"),
    ],
)
def test_a_wrong_label_is_refused_with_the_mend(label, space, told):
    with pytest.raises(tt.InputError, match=told):
        tt.backtest("linear", labelled(), learn={"label": label}, space=space)
