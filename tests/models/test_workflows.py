"""The jobs of docs/workflows.md that tune a model, on real data."""

import tomllib
from pathlib import Path

import pytest

import truetune as tt
from tests.test_docs import ROOT, blocks
from truetune.runs.examples import copy_example

pytestmark = pytest.mark.slow


def example(language, holding):
    [block] = [each for each in blocks(ROOT / "docs/workflows.md", language) if holding in each]
    return block


def titles(result):
    return {each.title for each in result.report_items}


def test_a_forest_on_its_own_target_has_every_table_and_chart():
    copy_example("bars", Path.cwd())
    exec(example("python", "min_samples_split"), scope := {"__name__": "__main__"})
    forest = scope["forest"]
    assert len(forest.trials) == 12 and forest.score == forest.trials.cv_error.min()
    assert 0.4 < forest.holdout["cv_error"] < 0.6  # shuffled folds would promise far better
    assert forest.model.estimator.min_samples_split == forest.params["min_samples_split"]
    assert titles(forest) >= {
        *("Tuned against untuned", "Error against P&L", "Tuned strategy against the close"),
        *("Out-of-bag error against trees", "Feature importance"),
    }


def test_a_stack_on_five_minute_bars_has_every_table_and_chart(shared_data):
    keys = tomllib.loads(example("toml", "evaluation"))
    result = tt.tune(**keys | {"data": shared_data / "bars" / keys["data"]}, out="run", workers=1)
    assert titles(result) >= {
        *("Combinatorial evaluation", "Sharpe ratio by path"),
        *("The stack against its primary", "Meta precision by threshold"),
    }
    assert result.forecasts[["p_short", "p_neutral", "p_long", "meta"]].min().min() > 0
    assert result.metrics["cpcv_spread"] > 0 <= result.evidence.deflated_sharpe
    with pytest.raises(tt.Refused):
        tt.promote("run")


def test_the_policy_chooses_the_forecaster_and_the_record_reproduces(shared_data):
    Path("polymarket").symlink_to(shared_data / "markets/polymarket")
    exec(example("py", "TunedForecaster"), scope := {"__name__": "__main__"})
    traded = scope["profits"].astype(float).replace(0, -1e9)
    assert traded.idxmax(axis=1).to_dict() == scope["chosen"]
    assert scope["record"].seeds["optuna"] == 3
    assert tt.reproduce("metrics.json").reproduced
