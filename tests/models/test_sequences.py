import subprocess
import sys

import numpy as np
import pytest

import truetune as tt
from tests.making import ready
from tests.models import generated
from tests.models.generated import study
from truetune.learn.model import Fitted
from truetune.learn.patchtst import PatchTST, _layers
from truetune.learn.sequences import SequenceModel, Windows

TINY = "amazon/chronos-bolt-tiny"
SMALL = {"lookback": 6, "patch_len": 4, "d_model": 8, "n_heads": 2, "n_layers": 1, "ffn_dim": 16, "epochs": 6}
SMALL |= {"batch_size": 64, "learning_rate": 0.01, "dropout": 0.1}


@pytest.fixture
def torch():
    import torch

    torch.set_num_threads(1)  # the tests run side by side
    return torch


def test_the_public_names_load_no_model_library():
    code = "import sys, truetune.api; sys.exit(len({'sklearn', 'lightgbm', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_window_ends_at_its_row_and_stays_in_its_series():
    table = np.arange(6, dtype=np.float32)[:, np.newaxis]
    windows = Windows(table, np.array([0, 3]), np.array([2, 4]))
    np.testing.assert_equal(windows.array(3)[:, :, 0], [[0, 1, 2], [np.nan, 3, 4]])
    changed = [
        repr(Windows(np.where(table == row, 9, table), windows.firsts, windows.lasts)) for row in (1, 5)
    ]
    assert [each == repr(windows) for each in changed] == [False, True]


class LateHint(SequenceModel, Fitted):
    """Calls the way that the first feature pointed two rows ago, with no PyTorch."""

    needs = "numpy"

    def fit(self, params, training):
        assert len(training.rows.features.array(3)) == len(training.rows)
        return self

    def predict(self, features, size=None):
        long = features.array(3)[:, 0, 0] > 0
        return np.column_stack([~long, long]).astype(float)


def test_windows_reach_a_sequence_model_through_a_whole_study():
    table = generated.bars(edge=0.5)
    table["hint"] = np.roll(table["hint"], -2)
    settings = study(LateHint(), features=[lambda bars: bars.hint], label="direction")
    result = tt.tune(LateHint(), table, **settings)
    assert result.holdout["call_precision"] > 0.6


def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(PatchTST, "needs", "a_package_that_is_absent")
    with pytest.raises(tt.InputError, match="needs the deep extra"):
        tt.tune("patchtst", generated.bars(100))


@pytest.mark.deep
def test_patchtst_has_the_stated_sizes(torch):
    layers = _layers(dict(PatchTST.defaults), 20, 3)
    assert (layers["head"].in_features, layers["head"].out_features) == (128 * 8, 3)
    assert len(layers["encoder"].layers) == 3
    assert 390_000 < sum(each.numel() for each in layers.parameters()) < 5_000_000


@pytest.mark.deep
def test_patchtst_finds_a_signal_that_only_the_window_holds(torch):
    table = generated.bars(edge=0.5)
    table["hint"] = np.roll(table["hint"], -2)  # it now tells of the move three bars on
    features = [lambda bars: bars.hint, "log_return"]
    settings = study("patchtst", SMALL, features=features, train=900)
    result = tt.tune("patchtst", table, **settings)
    assert result.verdict == "GO", result.reasons
    assert result.holdout["call_precision"] > 0.6


def follow(bars, forecast, threshold=0.0):
    return forecast.score


@pytest.mark.deep
def test_patchtst_repeats_itself_and_its_tuned_parameters_bite(torch):
    def profit(**changes):
        settings = study("patchtst", SMALL | {"epochs": 1} | changes, audit=None, policy=follow)
        return tt.backtest("patchtst", generated.bars(700), holdout=0, **settings).metrics["total_pnl"]

    changes = [{}, {}, {"batch_size": 16}, {"learning_rate": 0.001}, {"dropout": 0.3}, {"patch_len": 2}]
    profits = [profit(**each) for each in changes]
    assert profits[0] == profits[1]
    assert len(set(profits)) == 5


def chronos(space=None, **learn):
    return study("chronos", {"context": 48} | (space or {}), **{"checkpoint": TINY} | learn)


@pytest.mark.deep
def test_chronos_gives_the_pipelines_median_and_trades_it_beyond_the_threshold(torch):
    from chronos import ChronosBoltPipeline

    table = generated.bars(250)
    setup = ready("chronos", table, **chronos({"threshold": 0.05}))
    decided = setup.strategy.decisions(setup.data, setup.strategy.space.corners()[:1]).value
    pipeline, returns = ChronosBoltPipeline.from_pretrained(TINY), np.log(table.close).diff().to_numpy()
    expected = []
    for row in range(70, 250, 9):
        context = returns[row - 47 : row + 1]
        median = pipeline.predict_quantiles(torch.tensor(context), 1, [0.5])[0].item() / context.std()
        expected.append(np.sign(median) * (abs(median) > 0.05))
    assert decided[70::9].tolist() == expected
    assert len(set(expected)) > 1


@pytest.mark.deep
def test_chronos_follows_a_cycle_without_a_leak_and_warns_of_dates_before_its_release(torch):
    table = generated.bars(600, start="2023-10-01")
    cycle = np.exp(0.015 * np.sin(np.arange(601) * np.pi / 4))
    table["open"], table["close"] = table["open"] * cycle[:-1], table["close"] * cycle[1:]
    result = tt.tune("chronos", table.drop(columns=["high", "low"]), **chronos({"threshold": [0.0, 0.1]}))
    assert result.verdict == "GO", result.reasons
    warned = [note for note in result.notes if "inside the training data" in note]
    assert [note.split(":")[0] for note in warned] == ["Search dates"]


@pytest.mark.deep
def test_chronos_loads_from_a_folder_and_refuses_one_that_holds_no_model(torch, tmp_path):
    from chronos import ChronosBoltPipeline

    ChronosBoltPipeline.from_pretrained(TINY).model.save_pretrained(tmp_path / "weights")
    table = generated.bars(150, start="2025-01-01")
    hub, folder = (
        tt.tune("chronos", table, **chronos(checkpoint=each) | {"audit": False}) for each in (TINY, "weights")
    )
    assert hub.score == folder.score
    assert any("what it was trained on is not known" in note for note in folder.notes)
    assert list(folder.grades["holdout"].ledger.objections) == ["unseen dates"]
    dated = tt.backtest("chronos", table, **chronos(checkpoint="weights", checkpoint_date="2025-01-31"))
    assert not dated.grades["holdout"].ledger.objections
    (tmp_path / "empty").mkdir()
    with pytest.raises(tt.InputError, match=r"learn\.checkpoint"):
        tt.tune("chronos", table, **chronos(checkpoint="empty"))
