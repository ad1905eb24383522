"""The job of docs/workflows.md that runs from an era study to options, on real data."""

import runpy
from pathlib import Path

import pytest

from tests.test_docs import ROOT, blocks


@pytest.mark.slow
def test_an_era_study_and_options_on_its_signal_have_every_table(shared_data):
    for name in ("daily", "vol_indices"):
        Path(name).symlink_to(shared_data / "bars" / name)
    [example] = [each for each in blocks(ROOT / "docs/workflows.md", "py") if "all_options" in each]
    Path("workflow.py").write_text(example)
    scope = runpy.run_path("workflow.py", run_name="__main__")
    study, traded = scope["study"], scope["traded"]

    assert scope["again"].reproduced
    assert study.holdout["size_spearman"] > 0.1  # volatility lasts
    tables = {each.title: each for each in study.report_items}
    assert {"Samples", "The same calls against each outcome", "Valid against noise"} <= tables.keys()
    assert any(title.startswith("Scorecard") and title.endswith("noise of 0.5") for title in tables)
    for title in ("Each feature alone", "What each feature adds to size Spearman"):
        assert "Test" in " ".join(tables[title].header)
        assert "volume_ratio" in [row[0] for row in tables[title].rows]

    tables = {each.title: each.rows for each in traded.report_items}
    assert len(tables["Strategies compared"]) == 14
    assert tables["Strategies compared"] != tables["Strategies compared, with noise of 0.5"]
    groups = {row[2:4] for row in tables["Strategies compared, by era and volatility source"]}
    assert groups >= {
        (years, source) for years in ("2013-2015", "2016-2018") for source in ("index", "proxy")
    }
    assert not any("2019" in years for years, _ in groups)
    assert any(
        row[0].startswith("Hold-out 2019")
        for row in tables["Return on capital at risk, by era and volatility source"]
    )
    assert (traded.verdict, traded.audit.leaks.clean) == ("NO_GO", True)
