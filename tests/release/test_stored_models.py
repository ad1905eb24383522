"""Models that release 0.1.0 stored name our classes by the modules of that day. make_models.py made them."""

import tarfile
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import truetune as tt


@pytest.fixture(autouse=True)
def _project(_in_a_fresh_folder):
    with tarfile.open(Path(__file__).with_name("0.1.0-models.tar.xz")) as archive:
        archive.extractall(filter="data")


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("price_bias", "truetune.markets.builtins"),
        ("column", "truetune.markets.builtins"),
        ("ensemble", "truetune.learn.boosting"),
        ("forest", "truetune.learn.forest"),
        ("linear", "truetune.learn.estimators"),
        ("votes", "truetune.bars.models.entrants"),
    ],
)
def test_it_loads_and_predicts_as_it_did(name, module):
    model = tt.load_model(name)
    assert f'"{module}"' in zipfile.Path(model.folder / "model.skops", "schema.json").read_text()
    then, now = pd.read_csv(f"{name}.csv"), model.predict().tail(100)
    for column in {"probability", "score", "meta"} & set(then):
        assert now[column].tolist() == pytest.approx(then[column].tolist())
    assert then.get("score", then.get("probability")).nunique() > 1


def test_a_column_that_was_stored_without_its_name_still_refuses_percentages():
    panel = pd.read_csv("panel.csv")
    with pytest.raises(tt.InputError, match="a probability outside 0 to 1"):
        tt.load_model("column").predict(panel.assign(feature_view=100 * panel.feature_view))
