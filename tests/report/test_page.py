"""The page in Chromium, opened as a file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import truetune as tt
from tests.making import walk
from truetune.core.report_items import Table

ALL_DRAWN = "() => [...document.querySelectorAll('.plot')].every(plot => plot.querySelector('.main-svg'))"
NEXT_FRAME = "() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def figure(page, title):
    found = page.locator("figure", has=page.locator("h3", has_text=title)).first
    found.scroll_into_view_if_needed()
    found.locator(".main-svg, tbody").first.wait_for()
    return found


def column(listing, name):
    at = listing.locator("th").all_inner_texts().index(name)
    return listing.locator(f"td:nth-child({at + 1})").all_inner_texts()


def money(cells):
    return [float(cell.replace(",", "")) for cell in cells]


def opened(open_page, result, *size, **device):
    Path("report.html").write_text(result.to_html())
    return open_page("report.html", *size, **device)


def test_the_page_answers_first_and_draws_every_chart_offline(run, open_page, hostile):
    page = open_page(run.folder / "report.html", 1280, color_scheme="dark")
    page.wait_for_function(ALL_DRAWN)
    verdict = page.locator("section").first
    assert verdict.inner_text().startswith(run.verdict) and run.next_step in verdict.inner_text()
    assert page.locator(".plot").first.bounding_box()["y"] < 650
    charts = page.locator("figure:has(.plot)")
    titles = charts.locator("h3").all_inner_texts()
    assert {"Drawdown", "Entries and exits", "Search history", "Parameter drift", "Noise test"} <= set(titles)
    assert page.locator(".hm image").count() == 3
    assert charts.locator(".caption").count() == len(titles)
    for link in page.locator("nav a").all():
        assert page.locator(link.get_attribute("href")).count() == 1

    # Users' text stays text: beside the verdict, in the tables, and on the axes.
    assert page.evaluate("window.ran") is None
    assert page.locator("main img, main b").count() == 0
    assert page.locator(".note").inner_text() == hostile
    assert hostile in page.locator(".xtick text, .ytick text").all_text_contents()

    # Every trade is listed, sorts as a number, and can be found on its price.
    trades = figure(page, f"All {len(run.trades)} trades")
    for ascending in (False, True):
        trades.locator("th", has_text="P&L").click()
        wanted = run.trades["pnl"].sort_values(ascending=ascending).tolist()
        assert money(column(trades, "P&L")) == pytest.approx(wanted, abs=0.006)
    trades.locator("tbody tr").first.click()
    worst, prices = run.trades.loc[run.trades["pnl"].idxmin()], figure(page, "Entries and exits")
    assert prices.locator("option:checked").inner_text() == worst["instrument"]
    marks = prices.locator(".plot").evaluate("plot => plot.data.map(own => [own.name, own.x, own.y])")
    marks = {name: dict(zip(x, y, strict=True)) for name, x, y in marks}
    assert marks["entry"][worst["entry_time"].value // 10**6] == pytest.approx(worst["entry_price"])
    assert marks["exit, loss"][worst["exit_time"].value // 10**6] == pytest.approx(worst["exit_price"])

    def brightness():
        ink = page.locator(".xtick text").first.evaluate("text => getComputedStyle(text).fill")
        return int(ink[4:].split(",")[0])

    assert brightness() > 200
    page.click("#theme")
    assert brightness() < 60
    assert page.problems == []


@pytest.mark.slow
def test_a_heat_map_tells_each_cell_on_a_log_axis(open_page):
    space = {"rate": tt.Range(1e-4, 1.0, log=True), "depth": (1, 5)}
    result = tt.tune(
        lambda rate, depth: depth - np.log10(rate) ** 2, space=space, sampler="random", trials=400, workers=1
    )
    page = opened(open_page, result)
    plot = figure(page, "depth against rate").locator(".plot")
    assert plot.evaluate("plot => plot.layout.xaxis.type") == "log"
    star = plot.locator(".point").bounding_box()
    page.mouse.move(star["x"] + star["width"] / 2 - 2, star["y"] + star["height"] / 2)
    told = plot.locator(".hovertext").text_content()
    assert told == f"rate = {result.params['rate']:.6g}depth = 5score: {result.score:.4g}"


@pytest.mark.slow
def test_small_drawdowns_get_distinct_ticks_and_trades_show_with_none_on_the_hold_out(open_page):
    result = tt.backtest(
        lambda bars: 0.001 * (np.arange(len(bars.close)) % 9 < 4) * (np.arange(len(bars.close)) < 300), walk()
    )
    page = opened(open_page, result)
    ticks = figure(page, "Drawdown").locator(".ytick text").all_text_contents()
    assert len(set(ticks)) == len(ticks) > 2
    assert (
        result.holdout["trades"] == 0 < len(result.trades) == figure(page, "All ").locator("tbody tr").count()
    )


@pytest.mark.slow
def test_on_a_phone_a_swipe_on_a_chart_scrolls_the_page(run, open_page):
    page = open_page(run.folder / "report.html", 390, has_touch=True, is_mobile=True)
    page.wait_for_function(ALL_DRAWN)
    chart = figure(page, "Equity, hold-out")
    plot, session = chart.locator(".plot"), page.context.new_cdp_session(page)

    def swipe(lift):
        box = plot.locator(".nsewdrag").bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] - 10
        for step, kind in enumerate(["touchStart", *["touchMove"] * 6, lift]):
            points = [{"x": x + 6 * step, "y": y - 15 * step}] * (kind != lift)
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            page.evaluate(NEXT_FRAME)

    def dates():
        return plot.evaluate("plot => plot.layout.xaxis.range")

    whole, top = dates(), page.evaluate("scrollY")
    swipe("touchCancel")  # a lifted finger would leave the page gliding under the next one
    page.wait_for_function(f"() => scrollY > {top + 30}")
    assert dates() == whole and page.evaluate("document.documentElement.scrollWidth") <= 390
    chart.get_by_text("Zoom").click()
    chart.get_by_text("Reset zoom").wait_for()
    swipe("touchEnd")
    page.wait_for_function("plot => !plot.layout.xaxis.autorange", arg=plot.element_handle())
    chart.get_by_text("Reset zoom").click()
    assert dates() == whole and page.problems == []


@pytest.mark.slow
def test_paper_gets_every_row_and_column_and_a_screen_the_score_and_the_profit(run, open_page):
    """With more trades than are listed at once, and more columns than fit."""
    graded = run.grades["holdout"]
    trades = graded.ledger.trades.sample(1000, replace=True, random_state=0)
    trades = trades.assign(**{f"extra_{at}": 123456.78 for at in range(9)})
    grades = {**run.grades, "holdout": replace(graded, ledger=replace(graded.ledger, trades=trades))}
    wide = Table("Wide", ("heading",) * 30, [("1,234.56",) * 30])
    result = replace(run, grades=grades, report_items=(wide,), walk_forward=None, evidence=None)
    page = opened(open_page, result, 1280)
    for title, heading in (("Best trials", "sharpe"), ("All ", "P&L")):
        box = figure(page, title).locator("th", has_text=heading).bounding_box()
        assert box["x"] + box["width"] < 1280
    listed = figure(page, "All ").locator("tbody tr")
    assert listed.count() < len(result.trades)
    page.emulate_media(media="print")
    page.wait_for_function(
        f"() => document.querySelectorAll('.listing tbody tr').length >= {len(result.trades)}"
    )
    assert listed.count() == len(result.trades)
    edges = page.evaluate(
        "[...document.querySelectorAll('table, .main-svg')].map(each => each.getBoundingClientRect().right)"
    )
    assert max(edges) <= 703  # A4 less its margins
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every(box => box.scrollHeight <= box.clientHeight + 1)"
    )
    breaks = (
        "[...document.querySelectorAll('figure:has(.plot)')].map(each => getComputedStyle(each).breakInside)"
    )
    assert set(page.evaluate(breaks)) == {"avoid"} and page.problems == []


@pytest.mark.slow
def test_a_report_on_ninety_symbols_is_usable_within_three_seconds(open_page):
    """In the processor time of the page's thread, so that a busy machine does not fail it."""
    data = {f"S{at:02}": walk(4500, at) for at in range(90)}
    result = tt.backtest("rsi_reversion", data, {"period": 3})
    assert len(result.trades) > 20_000
    page = opened(open_page, result, 1280)
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    page.reload()
    prices = figure(page, "Entries and exits")
    prices.locator("select").select_option(label="S89")
    trades = figure(page, "All ")
    trades.locator("th", has_text="P&L").click()
    best = trades.locator("td.gain").first.inner_text()
    spent = {each["name"]: each["value"] for each in session.send("Performance.getMetrics")["metrics"]}
    assert money([best]) == pytest.approx([result.trades["pnl"].max()], abs=0.006)
    assert 0 < spent["TaskDuration"] < 3 and page.problems == []
