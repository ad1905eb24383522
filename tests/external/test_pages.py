"""The manual's examples that need an engine. They are fenced as `py`, which keeps them out of the quick tests."""

from functools import partial

import pytest

import truetune as tt
from tests.making import walk
from tests.test_docs import ROOT, blocks


@pytest.mark.slow
def test_the_examples_for_other_engines_run(monkeypatch):
    pytest.importorskip("backtesting"), pytest.importorskip("vectorbt")
    walk(200).to_csv("prices.csv.gz", index_label="date")
    monkeypatch.setattr(tt, "tune", partial(tt.tune, audit=False, trials=3, workers=1))
    scope = {"__name__": "__main__"}
    for page in ("docs/backtesting-py.md", "docs/vectorbt.md", "README.md"):
        [block] = blocks(ROOT / page, "py")
        exec(block, scope)
        assert scope.pop("result").metrics["trades"] > 0
