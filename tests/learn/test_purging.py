"""Every venue's past-only splits, caught on their way into the one forecaster."""

import numpy as np
import pytest

import truetune as tt
from benchmarks._panels import even, fair_panel
from tests.models.generated import bars, study
from truetune.learn.forecasts import Forecaster

RANDOM = np.random.default_rng(0)
ERAS = {"features": ["momentum", "rsi"], "valid": "2011-06-01", "test": "2012-01-01", "horizons": [5]}
STUDIES = {
    "bars": ("linear", bars(700), study("linear", {"horizon": 5}, audit=False)),
    "eras": ("eras", bars(900), {"eras": ERAS | {"horizon": 5, "noise": [], "ablation": False}}),
    "markets": ("price_bias", fair_panel(RANDOM, even(RANDOM, 200), quotes=3), {}),
    "options": (
        "straddle",
        bars(800).assign(iv=16.0),
        {"options": {"model": "linear", "features": ["rsi"], "rank": 0}},
    ),
}


@pytest.mark.parametrize("venue", STUDIES)
def test_no_model_learns_a_label_that_was_not_known_before_its_first_decision(venue, monkeypatch):
    strategy, data, settings = STUDIES[venue]
    splits, fitted = [], Forecaster.fitted
    monkeypatch.setattr(Forecaster, "fitted", lambda *given: splits.append(given[2]) or fitted(*given))
    tt.backtest(strategy, data, **settings)
    assert splits
    for split in splits:
        starts, ends = split.dataset.starts, split.dataset.ends
        assert (ends[split.train] > starts[split.train]).any()
        assert not np.isnan(split.dataset.target[split.train]).any()
        # An era's models are asked about every later sample, so they list none. The size model is also exported.
        first = starts[split.test].min() if len(split.test) else data.index.get_loc(ERAS["valid"])
        if len(split.test) or split.dataset.classes:
            assert ends[split.train].max() < first
