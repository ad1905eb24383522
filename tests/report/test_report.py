"""What the report says, without a browser."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import truetune as tt
from tests.making import trade, walk
from truetune.audit.verdict import Check
from truetune.core.report_items import Chart, HeatMap, Series, Table
from truetune.report.briefing import Briefing
from truetune.report.periods import drawdowns, returns_by
from truetune.report.plots import plot
from truetune.report.prices import Marks
from truetune.report.sections import sections


def items(result, kind):
    return [item for section in sections(result).values() for item in section if isinstance(item, kind)]


def table(result, title):
    found = next(each for each in items(result, Table) if each.title.startswith(title))
    return [dict(zip(found.header, row, strict=True)) for row in found.rows]


def plain(text):
    return " ".join(text.split())


def test_users_text_stays_text_in_tables_and_the_terminal(run, hostile):
    assert set(pd.read_csv(run.folder / "trades.csv").instrument) == {"'=1+1", hostile}
    assert hostile in repr(run)
    assert "<img" not in run._repr_html_()


def test_the_summary_leads_with_the_verdict_and_ends_with_the_search_score(run, hostile):
    text = plain(repr(run))
    expected = f"Sharpe ratio of {run.expected.sharpe:.2f}"
    order = [f"Verdict: {run.verdict}", hostile, "What was found", expected, run.next_step, "p = "]
    order += ["Hold-out, ", f"{run.holdout['total_return']:+.1%} ", "Costs (", f"sharpe was {run.score:.4g}"]
    at = 0
    for words in order:
        at = text.index(words, at)
    assert "p = " not in text[: text.index(run.next_step)]


def test_a_failed_check_never_reads_as_a_pass(run):
    names = ["no leak", "not luck", "profit", "timing pays", "still there", "enough trades", "wind is known"]
    passed, failed = (
        [outcome for outcome, _ in Briefing.of(replace(run, audit=replace(run.audit, checks=checks))).checks]
        for checks in ([Check(name, passes, "") for name in names] for passes in (True, False))
    )
    assert not set(failed) & {*passed, *names}
    assert (failed[1], failed[-1]) == ("Could be luck", "Not met: wind is known")


@pytest.mark.parametrize(
    ("p_value", "words"), [(0.0501, "could be luck. .* 6%"), (0.05, "unlikely cause. .* about 5%")]
)
def test_a_narrow_miss_is_not_rounded_to_a_pass(run, p_value, words):
    assert re.search(words, plain(repr(replace(run, audit=replace(run.audit, p_value=p_value)))))


def test_a_leak_is_told_in_place_of_its_profit():
    result = tt.tune(
        lambda bars, n=1: np.roll(bars.close, -n) > bars.close,
        walk(),
        space={"n": [1, 2]},
        audit={"repeats": 0},
        workers=1,
    )
    found, expect, _ = Briefing.of(result).answers.values()
    assert " ".join(found) == " ".join(result.audit.leaks.problems) and "%" not in expect[0]


def test_the_twin_that_is_drawn_is_the_one_that_the_verdict_tests(run):
    chart = items(run, Chart)[0]
    own, twin = (np.append(1, 1 + np.asarray(each.y)) for each in chart.series[:2])
    assert chart.title == "Equity, hold-out" and chart.series[1].name.startswith("twin")
    assert np.sum(own[1:] / own[:-1] - twin[1:] / twin[:-1]) == pytest.approx(run.audit.holdout.timing)
    assert float(table(run, "Hold-out")[1]["Return"][:-1]) == pytest.approx(100 * (twin[-1] - 1), abs=0.05)


def test_capacity_is_told_roughly(run):
    graded = run.grades["holdout"]
    graded = replace(graded, metrics={**graded.metrics, "capacity": 1_234_567.0, "volume_share": 0.0004})
    result = replace(run, grades={**run.grades, "holdout": graded})
    for text in (plain(repr(result)), result.to_html()):
        assert "took 0.040% of a bar's volume" in text and "roughly 1,200,000." in text


def test_one_deflated_sharpe_ratio_is_shown_and_the_other_explained(run):
    evidence = replace(run.evidence, deflated_sharpe=0.0, deflated_by_luck=1.0)
    [row] = [row for row in table(replace(run, evidence=evidence), "Evidence") if "Deflated" in row[""]]
    assert row["Value"] == "1.00" and "gives 0.00. It is not used, because" in row["Meaning"]


def test_calendar_returns_and_drawdowns_agree_with_a_literal_count():
    ledger = trade(walk(700, 4), np.sin(np.arange(700) / 9))
    equity = pd.Series(ledger.equity[1:], ledger.times.view("M8[ns]"))
    for unit, rule in (("M", "ME"), ("Y", "YE")):
        ends = equity.resample(rule).last()
        assert returns_by(ledger, unit)[1] == pytest.approx(
            (ends / ends.shift(fill_value=ledger.equity[0]) - 1).tolist()
        )
    falls, peak = {}, equity.index[0]
    for time, value in equity.items():
        if peak in falls:
            falls[peak]["end"] = time
        if value >= equity[peak]:
            peak = time
        else:
            fall = falls.setdefault(peak, {"depth": 0, "end": time})
            fall["depth"] = max(fall["depth"], 1 - value / equity[peak])
    literal = sorted(
        ((each["depth"], (each["end"] - peak).value) for peak, each in falls.items()), reverse=True
    )
    found = drawdowns(ledger, 1000)
    assert len(found) > 3 and np.array([(each.depth, each.length) for each in found]) == pytest.approx(
        np.array(literal)
    )
    assert max(each.length for each in drawdowns(ledger, 1)) == max(length for _, length in literal)


def test_profit_by_symbol_and_side_adds_up(run):
    [by_symbol] = [
        each.frame for each in sections(run)["Trades"] if getattr(each, "title", "") == "Profit by symbol"
    ]
    held_out = run.trades.query("window == 'holdout'")
    sums = held_out.groupby("instrument")["pnl"].sum().to_dict()
    assert by_symbol.set_index("symbol")["P&L, hold-out"].to_dict() == pytest.approx(sums)
    assert by_symbol["Costs"].sum() == pytest.approx(run.trades["costs"].sum())
    assert table(run, "Profit by side")[0]["P&L"] == f"{held_out['pnl'].sum():+,.2f}"


def test_bets_show_their_stakes_and_fees_and_sit_on_their_own_bins_price():
    days = pd.date_range("2024-01-01", periods=30)
    rows = [
        (
            f"m{at}",
            day + pd.Timedelta(hours=hour),
            label,
            price + hour / 100,
            price + 0.3,
            (at % 3 > 0) == (label == "a"),
            day + pd.Timedelta(hours=9),
        )
        for at, day in enumerate(days)
        for hour in (1, 2)
        for label, price in (("a", 0.6), ("b", 0.35))
    ]
    panel = pd.DataFrame(rows, columns=["market", "time", "bin", "price", "feature_p", "outcome", "settled"])
    result = tt.backtest("column", panel, space={"column": "feature_p"})
    held_out = result.trades.query("window == 'holdout'")
    sums = {row[""]: row["Hold-out"] for row in table(result, "Trades in sum")}
    assert (sums["Staked"], sums["Commission, fees"]) == tuple(
        f"{held_out[name].sum():,.2f}" for name in ("stake", "fees")
    )
    [marks] = items(result, Marks)
    trades = result.trades.iloc[::-1].merge(
        panel, left_on=["instrument", "bin", "entry_time"], right_on=["market", "bin", "time"]
    )
    assert len(trades) > 20 and marks.heights[0] == pytest.approx(trades["price"].to_numpy())


def test_a_venues_trades_may_have_any_columns(run):
    def odd(trades):
        blank = pd.array([None] * len(trades), "Int64")
        needed = trades[["instrument", "entry_time", "exit_time", "pnl"]].astype({"instrument": "category"})
        return needed.assign(side=None, tags=[["a list"]] * len(trades), count=blank, exit_time=pd.NaT)

    grades = {
        name: replace(each, ledger=replace(each.ledger, trades=odd(each.ledger.trades)))
        for name, each in run.grades.items()
    }
    page = replace(run, grades=grades).to_html()
    assert f"All {len(run.trades)} trades" in page and "['a list']" in page


def test_a_sealed_hold_out_shows_no_price():
    prices = walk(600)
    result = tt.backtest("sma_cross", prices, {"fast": 5, "slow": 20}, search_only=True)
    [line] = result.prices
    assert line.times[-1] == result.grades["search"].ledger.times[-1] < prices.index[-100].value


def test_a_few_days_of_data_give_no_yearly_figure():
    settings = {"trials": 20, "audit": {"repeats": 0}, "workers": 1}
    result = tt.tune("rsi_reversion", walk(1200, 3, freq="5min"), **settings)
    shown = [each for section in sections(result).values() for each in section if isinstance(each, Table)]
    text = " ".join([*map(repr, shown), *map(repr, Briefing.of(result).answers.values())]).lower()
    assert "a day" in text and "daily returns" in text
    assert not re.search("a year|annual|yearly", text)


def test_a_race_shows_the_winners_parameters_alone():
    space = {"model": ["forest", "boost"]}
    for model in space["model"]:
        space |= {f"{model}_{name}": tt.Range(1, 4, when={"model": model}) for name in ("depth", "trees")}

    def score(model, forest_depth=1, forest_trees=1, boost_depth=1, boost_trees=1):
        return boost_depth * boost_trees + 1 if model == "boost" else forest_depth * forest_trees / 2

    result = tt.tune(score, space=space, sampler="grid", workers=1)
    [heat] = items(result, HeatMap)
    assert (heat.x_label, heat.y_label, heat.chosen) == ("boost_depth", "boost_trees", (4, 4))
    assert heat.values.tolist() == (np.outer(range(1, 5), range(1, 5)) + 1).tolist()
    assert "Parameters: model = boost, boost_depth = 4, boost_trees = 4\n" in repr(result)
    assert all(
        (row.get("forest_depth", "-") == "-") == (row["model"] == "boost")
        for row in table(result, "Best trials")
    )


def test_the_frontier_holds_the_trials_that_none_beats_on_both_counts(run):
    [chart] = [each for each in items(run, Chart) if each.title == "Return against drawdown"]
    trials = run.trials.query("state == 'complete'")
    pairs = set(zip(trials["max_drawdown"], trials["total_return"], strict=True))
    best = {own for own in pairs if not any(d <= own[0] and r >= own[1] for d, r in pairs - {own})}
    assert set(zip(chart.series[1].x, chart.series[1].y, strict=True)) == best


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
