from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truetune as tt
from tests.making import walk
from truetune.core.report_items import Chart, Series
from truetune.report.plots import plot

HOSTILE = '</script><img src=x onerror="window.ran=1"><b>[red]'


@tt.strategy(period=(2, 40), level=(20, 60), label=[HOSTILE, "plain"])
def dip(bars, period=14, level=30, label="plain"):
    return bars.rsi(period + len(label) % 2) < level


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    data = {HOSTILE: walk(900, 1), "=1+1": walk(900, 2)}
    settings = {"trials": 150, "audit": {"repeats": 19}, "walk_forward": {"windows": 3}, "note": HOSTILE}
    return tt.tune(dip, data, out=folder / "run", folder=folder, **settings)


@pytest.mark.parametrize("width", [1200, 380])
def test_the_page_draws_every_chart_offline_with_the_verdict_first(run, open_page, width):
    page = open_page(run.folder / "report.html", width)
    page.wait_for_function(
        "[...document.querySelectorAll('.plot')].every(plot => plot.querySelector('.main-svg'))"
    )
    assert page.locator("section").first.inner_text().startswith(run.verdict)
    charts = page.locator("figure:has(.plot)")
    titles = charts.locator("h3").all_inner_texts()
    assert titles[:3] == ["Equity", "Drawdown", "The real search against luck"]
    assert {"Search history", "Parameter drift", "Noise test", "Neighbouring parameters"} <= set(titles)
    assert page.locator(".hm image").count() == 3
    assert charts.locator(".caption").count() == len(titles)
    assert "hold-out" in charts.first.locator(".annotation-text").text_content()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.problems == []
    # Users' text stays text: in the notes, in the tables, and on the axes.
    assert page.evaluate("window.ran") is None
    assert page.locator("main img, main b").count() == 0
    assert HOSTILE in page.locator("li").all_inner_texts()
    assert HOSTILE in page.locator(".xtick text, .ytick text").all_text_contents()


def test_users_text_stays_text_in_tables_and_the_terminal(run):
    assert set(pd.read_csv(run.folder / "trades.csv").instrument) == {"'=1+1", HOSTILE}
    assert HOSTILE in repr(run)


def test_the_summary_gives_the_verdict_and_the_hold_out(run):
    assert f"Verdict: {run.verdict}" in repr(run)
    assert f"{run.holdout['total_return']:+.1%}" in repr(run)


def test_the_result_shows_itself_in_a_notebook(run, open_page):
    Path("notebook.html").write_text(f'<div class="plot"><p class="main-svg">.</p></div>{run._repr_html_()}')
    frame = open_page("notebook.html").frame_locator("iframe")
    assert run.verdict in frame.locator("#verdict").inner_text()


def test_trials_export_as_an_optuna_study(run):
    study = run.to_optuna()
    assert len(study.trials) == 150
    assert (study.best_params, study.best_value) == (run.params, run.score)


def test_a_chart_of_a_million_points_is_small_and_keeps_its_extremes():
    values = np.random.default_rng(0).normal(size=1_000_000)
    line, dots = plot(
        Chart("", "", [Series(kind, np.arange(len(values)), values, kind) for kind in ("line", "points")])
    )["data"]
    assert max(len(line["y"]), len(dots["y"])) < 1500
    assert (line["y"].min(), line["y"].max()) == pytest.approx((values.min(), values.max()))
