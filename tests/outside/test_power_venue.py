import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truetune as tt
from tests.outside import power_venue
from truetune import testing

STUDY = {"space": {"above": (0.0, 1.0, 0.25)}, "fee": 0.1}
NAMED = "power_venue.py:PowerVenue"


def days(edge, count=700):
    wind, noise = np.random.default_rng(1).standard_normal((2, count))
    spread = 3 * noise - edge * np.append(0, wind[:-1])
    return pd.DataFrame({"day": pd.date_range("2021-01-01", periods=count), "wind": wind, "spread": spread})


@pytest.fixture(autouse=True)
def _beside_the_study(_in_a_fresh_folder):
    shutil.copy(power_venue.__file__, ".")


def test_it_is_short_and_uses_only_the_exported_names():
    lines = Path(power_venue.__file__).read_text().splitlines()
    assert len(lines) < 200
    assert [line for line in lines if "truetune" in line] == ["from truetune import venue"]


@pytest.mark.parametrize("venue", [power_venue.PowerVenue, NAMED], ids=["class", "named"])
def test_a_planted_edge_gets_a_go_a_report_and_paper_trades(venue):
    table = days(edge=1.5)
    table[:600].to_csv("days.csv", index=False)
    result = tt.tune("sell_the_wind", "days.csv", venue=venue, out="run", workers=1, **STUDY)
    assert (result.verdict, len(result.trials)) == ("GO", 5)
    assert "sell_the_wind" in Path("run/report.html").read_text()
    assert tt.history("days.csv", venue=venue).runs["verdict"].tolist() == ["GO"]

    table.to_csv("days.csv", index=False)
    assert tt.reproduce("run", search=True, workers=1).reproduced
    live = tt.promote("run")
    assert tt.record_trades(live, max_age="none").recorded > 0
    held = power_venue.sell_the_wind(table["wind"], **result.params).shift()[600:]
    earned = held * table["spread"][600:] - 0.1 * held.abs()
    assert tt.settle(live).total_return == pytest.approx(earned.sum() / power_venue.CAPITAL)


def test_no_edge_gets_no_go():
    result = tt.tune("sell_the_wind", days(edge=0), venue=NAMED, workers=1, **STUDY)
    assert result.verdict == "NO_GO" and result.audit.luck.p_value > 0.05


def test_it_keeps_the_contract_and_a_rule_that_peeks_is_caught():
    testing.check_strategy("sell_the_wind", days(1), venue=NAMED, **STUDY)
    leaks = tt.check_leaks(lambda wind: np.roll(wind, -1), days(1), venue=NAMED)
    assert "looks ahead" in leaks.problems[0]


def test_a_study_file_names_it_and_its_run_outlives_an_edit():
    days(1).to_csv("days.csv", index=False)
    keys = {"strategy": "sell_the_wind", "venue": NAMED, "data": "days.csv"}
    Path("study.toml").write_text("".join(f"{key} = {json.dumps(own)}\n" for key, own in keys.items()))
    assert tt.check_data("study.toml")["periods"] == 700
    tt.tune("study.toml", out="run", audit=False, workers=1, **STUDY)
    Path("power_venue.py").write_text(Path("power_venue.py").read_text().replace("1000.0", "500.0"))
    with pytest.raises(tt.RunError, match="CAPITAL"):
        tt.tune("study.toml", out="run", audit=False, workers=1, **STUDY)
    again = tt.reproduce("run")
    assert again.reproduced and "power_venue.py has been edited since" in again.notes[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"venue": "power_venue.py:Auction"}, "nor a subclass of truetune.venue.Venue"),
        ({"venue": "power"}, 'your own is named as "file.py:Class"'),
        ({"venue": NAMED, "fees": 1}, "did you mean 'fee'"),
    ],
)
def test_a_wrong_venue_or_key_is_named(settings, message):
    with pytest.raises(tt.InputError, match=message):
        tt.tune("sell_the_wind", days(0), **settings)
