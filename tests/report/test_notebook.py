import json
from pathlib import Path

import pandas as pd
import pytest

import truetune as tt
from truetune.runs.examples import copy_example

CELLS = [
    """
import truetune as tt

bars = tt.load_bars("prices.csv.gz", read={"symbols": ["IBM"]})


@tt.strategy(period=(2, 9))
def dip(bars, period=4):
    return bars.rsi(period) < 30


result = tt.tune(dip, bars, audit={"repeats": 0}, workers=1, out="run", progress=False)
""",
    "result",
    "result.plot()",
    "bars.head()",
]


def test_a_result_is_small_to_show_and_gives_its_charts(run, hostile):
    shown = run._repr_html_()
    assert len(shown) < 20_000 and "<script" not in shown
    assert run.verdict in shown and run.next_step in shown
    charts = run.plot()
    assert {"Equity, hold-out", "Drawdown", "Return against drawdown"} <= set(charts) and len(charts) > 10
    assert all(figure.data for figure in charts.values())
    assert run.plot("equity").data[0].y[-1] == pytest.approx(run.holdout["total_return"])
    entries = run.trades.query("instrument == '=1+1'")["entry_price"]
    assert sorted(run.plot("=1+1").data[1].y) == pytest.approx(sorted(entries))
    with pytest.raises(tt.InputError, match="'Drawdown'"):
        run.plot("drawdwon")


@pytest.mark.slow
def test_a_real_notebook_runs():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    copy_example("bars", Path.cwd())
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in CELLS])
    nbclient.NotebookClient(notebook, timeout=240).execute()
    _, result, charts, bars = (cell.outputs for cell in notebook.cells)
    assert len(json.dumps(result)) < 30_000 and "What to do next" in result[0].data["text/html"]
    drawn = [
        each.data["application/vnd.plotly.v1+json"]
        for each in charts
        if "application/vnd.plotly.v1+json" in each.get("data", {})
    ]
    assert {"Equity, hold-out", "Entries and exits, IBM"} <= {
        each["layout"]["title"]["text"] for each in drawn
    }
    assert "close" in bars[0].data["text/html"]
    assert tt.reproduce("run").reproduced


def test_loaded_bars_backtest_as_their_file_does():
    copy_example("bars", Path.cwd())
    bars = tt.load_bars("study.toml", read={"symbols": ["AAPL", "IBM"]})
    assert list(bars.columns) == ["symbol", "open", "high", "low", "close", "volume"]
    raw = pd.read_csv("prices.csv.gz").query("ticker == 'AAPL'")
    assert bars.query("symbol == 'AAPL'")["close"].to_numpy() == pytest.approx(raw["adj_close"].to_numpy())
    of_file = tt.backtest("sma_cross", "prices.csv.gz", read={"symbols": ["AAPL", "IBM"]})
    pd.testing.assert_frame_equal(tt.backtest("sma_cross", bars).trades, of_file.trades)


def test_only_bars_load_as_bars():
    copy_example("markets", Path.cwd())
    with pytest.raises(tt.InputError, match="another kind"):
        tt.load_bars("study.toml")
