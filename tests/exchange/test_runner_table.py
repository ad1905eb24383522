import bz2
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truetune as tt
from tests.exchange.making import EPOCH, START, Story
from truetune.core.venue import StrategySpec
from truetune.examples.ratings.generate import races_and_ratings
from truetune.runs.code import StudyFiles
from truetune.runs.examples import copy_example
from truetune.venues.exchange.ladder import CLASSIC
from truetune.venues.exchange.leaky_columns import giveaways
from truetune.venues.exchange.reading.reader import read_streams
from truetune.venues.exchange.venue import ExchangeVenue

NAN = np.nan
HEAD = "market_id,selection_id,known_at,rating\n"


@tt.exchange_step(state={"is_ours": 0}, runner_state={"by_price": 0, "by_rating": 0})
def watcher(market, state):
    state.is_ours = market.market_id == "1.195453610" and market.market_type == "WIN"
    for runner in market.runners:
        state.by_price[runner.index] = market.rank(runner)
        state.by_rating[runner.index] = market.rank(runner, state.rating, highest=True)


def at(second):
    return pd.Timestamp(EPOCH + second, unit="s").isoformat()


def story(market_id="1.195453610"):
    race = Story(3, market_id)
    for number, name in enumerate(("1. Red Rum", "2. L'Escargot", "3. Crisp")):
        race.runners[number]["name"] = name
    race.messages.clear()
    return race.define(0).at(10, 0, atb=[[4, 5]], atl=[[4.2, 5]]).at(20, 1, ltp=2).at(500).close(0)


def venue_with(table, step=watcher, **settings):
    if isinstance(table, str):
        Path("table.csv").write_text(table)
    given = {"data": "table.csv" if isinstance(table, str) else table, **settings}
    return ExchangeVenue({"runner_table": given}, StudyFiles(Path()), StrategySpec(step))


@pytest.fixture(scope="module")
def seen():
    """The state after a replay up to some second. One compilation serves every table."""
    first = pd.DataFrame({"market": [1.1], "known": [at(0)], "rating": [1.0]})
    strategy = venue_with(first).strategy()

    def replayed(table, second=9999, race=None, **settings):
        data = venue_with(table, **settings).load((race or story()).write())
        data = data.before((EPOCH + second) * 10**9)
        [played] = strategy.simulator.play(data, strategy.orders(data, [{}], None), data.markets)
        return dict(
            zip(("is_ours", "by_price", "by_rating", "rating"), played.state, strict=True)
        ), data.notes

    return replayed


def test_a_step_sees_the_market_its_ranks_and_each_value_only_once_it_is_known(seen):
    rows = [(100, -50, 7), (100, 15, 9), (101, 20, 9), (102, 20.001, 3), (7, 0, 1)]
    table = HEAD + "".join(f"1.195453610,{runner},{at(second)},{value}\n" for runner, second, value in rows)
    for second, ratings in (
        (19, [7, NAN, NAN]),
        (21, [9, 9, NAN]),
        (9999, [9, 9, 3]),
    ):  # the last is past a gap
        np.testing.assert_equal(seen(table, second)[0]["rating"], ratings)
    state, notes = seen(table, 21)
    np.testing.assert_equal([state["by_price"], state["by_rating"]], [[2, 1, NAN], [1, 1, NAN]])
    assert state["is_ours"][0] == 1
    assert "1 row(s) of runner_table name no runner of their market, first table.csv line 6." in notes
    assert seen(table.replace("610", "611"), race=story("1.195453611"))[0]["is_ours"][0] == 0


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (
            "Tips\n\nMarket ID;Runner Name;Published;RATING\n"
            "1,19545361;red rum;14/11/2023 22:00;7,5\n\n"
            "1,19545361;2. L\u2019Escargot;14/11/2023 22:00;2\n",
            {},
        ),
        (
            "WIN_MARKET_ID\tSELECTION_ID\tTrack\trating\n"
            "195453610\t100.0\tAintree\t7.5\n195453610\t101\tAintree\t2\n",
            {"known_before": "2h"},
        ),
        (
            "race,nag,out,rating\n1.195453610,100,2023-11-15 09:00,7.5\n"
            "1.195453610,101,2023-11-15 09:00,2\n1.195453610,102,2023-11-15 09:00,\n",
            {
                "columns": {"market": "race", "runner": "nag", "known_at": "out"},
                "timezone": "Australia/Sydney",
            },
        ),
        (
            pd.DataFrame(
                {
                    "market": 1.195453610,
                    "runner": [100, 101],
                    "known": pd.Timestamp(at(0), tz="UTC"),
                    "rating": [7.5, 2],
                }
            ),
            {},
        ),
    ],
)
def test_tables_as_people_save_them(seen, table, settings):
    np.testing.assert_equal(seen(table, **settings)[0]["rating"], [7.5, 2, NAN])


def test_a_frames_unnamed_index_is_no_column():
    table = pd.DataFrame({"market": 1.1, "known": at(0), "rating": [1, 2], "%": 5, "#": 6}, index=[7, 3])
    assert venue_with(table).runner_table().names == ("rating", "pct")


def test_a_row_with_no_runner_is_for_them_all(seen):
    assert seen(f"market,known,rating\n1.195453610,{at(0)},yes\n")[0]["rating"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("table", "told"),
    [
        (
            "market_id,selection_id,rating\n1.195453610,100,7\n",
            "does not say when its rows were known.*known_before",
        ),
        (f"{HEAD}1.195453610,100,{at(0)},7\n1.195453610,101,,7\n", "line 3.*does not say when"),
        (
            f"{HEAD}1.195453610,100,{at(0)},7\n1.195453610,100,{at(0)},8\n",
            "line 3 gives a runner a second 'rating'",
        ),
        (f"{HEAD}1.195453610,100,{at(0)},7\n1.195453610,101,{at(0)},scr\n", "line 3, column 'rating'"),
        (
            f"{HEAD}1.195453610,100,{at(0)},#REF!\n" + f"1.195453610,101,{at(0)},7\n" * 2,
            "line 2, column 'rating'",
        ),
        (
            f"market,Tip,known,rating\n1.195453610,Red Rum,{at(0)},7\n",
            'set runner_table.columns.runner = "Tip"',
        ),
        (f"{HEAD}1.195454,100,{at(0)},7\n", r"its markets \(1.195454\) are not"),
        (f"{HEAD}1.195453610,1,{at(0)},7\n", "neither the streams' selection ids"),
        (f"{HEAD}1.195453610,100,{START[:10]},7\n", "counts from the end of that day"),
    ],
)
def test_a_table_that_cannot_be_joined_says_why(seen, table, told):
    with pytest.raises(tt.DataError, match=told):
        seen(table)


def test_columns_that_hold_the_result_or_the_starting_price_are_found():
    content, table = races_and_ratings(60, 2, 0.7)
    Path("races").write_bytes(content)
    closings = [json.loads(line)["mc"][0].get("marketDefinition", {}) for line in content.splitlines()]
    ends = pd.DataFrame(
        runner for each in closings if each.get("status") == "CLOSED" for runner in each["runners"]
    )
    won, noise = ends["status"] == "WINNER", np.random.default_rng(0).random(len(ends))
    leaks = {
        "finish": np.where(won, 1, 2 + 4 * noise),
        "prize": np.where(won, 500, NAN),
        "sp_chance": 1 / ends["bsp"],
    }
    leaks["placed"] = won | (noise < 0.3)
    table = table.assign(**leaks, draw=noise, finish_later=leaks["finish"])
    late = table[["market_id", "selection_id", "finish_later"]].assign(
        known_at=table["known_at"] + pd.Timedelta("61.5min")
    )
    venue = venue_with(pd.concat([table.drop(columns="finish_later"), late]), step=None)
    found = dict(
        giveaways(venue.tradable(read_streams("races", cached=False)).markets, venue.runner_table().names)
    )
    assert found.keys() == leaks.keys()
    assert "starting price" in found["sp_chance"] and "0 won" in found["finish"]


@pytest.mark.slow
def test_the_example_from_the_verdict_to_the_brokers_file():
    copy_example("ratings", Path())
    table = pd.read_csv("ratings.csv", dtype={"market_id": str})
    result = tt.tune("study.toml", out="run", workers=1, audit={"evidence": False})
    assert result.verdict == "GO", result.reasons
    assert result.audit.leaks.on_trust == ("rated_odds",)
    assert {"Bets by odds band", "Unmatched orders"} <= {item.title for item in result.report_items}
    assert set(result.unmatched["reason"]) == {"no starting price within its limit"}

    content, later = races_and_ratings(502, 1, 0.7)
    Path("live").write_bytes(b"".join(content.splitlines(keepends=True)[:-2]))
    later.to_csv("ratings.csv", index=False)
    assert tt.reproduce("run").reproduced  # a table may grow
    orders = tt.record_trades("run", "live", max_age="none").decisions
    assert orders and all(each["order_type"] == "LIMIT_ON_CLOSE" for each in orders)
    assert (orders[0]["liability"], orders[0]["stake"]) == (10, None) and orders[0]["price"] > 1.01

    closings = [json.loads(line)["mc"][0] for line in content.splitlines() if b"CLOSED" in line]
    winners = {
        (each["id"], runner["id"])
        for each in closings
        for runner in each["marketDefinition"]["runners"]
        if runner["status"] == "WINNER"
    }
    table["rated_odds"] = [
        1.1 if key in winners else 50 for key in zip(table["market_id"], table["selection_id"], strict=True)
    ]
    assert "'rated_odds' gives away" in tt.check_leaks("study.toml", runner_table=table).problems[0]


@pytest.mark.slow
def test_the_example_on_real_races_with_the_money_by_hand(shared_data):
    """The ratings are each greyhound's last traded price five minutes before the off."""
    folder, rows, by_hand = shared_data / "exchange/PRO", [], {}
    for path in sorted(folder.rglob("*.bz2")):
        lines = bz2.decompress(path.read_bytes()).splitlines()
        end = json.loads(lines[-1])["mc"][0]
        if (closed := end["marketDefinition"])["marketType"] != "WIN":
            continue
        known, rated = pd.Timestamp(closed["marketTime"]) - pd.Timedelta("5min"), {}
        for message in (json.loads(line) for line in lines if b'"ltp"' in line):
            if message["pt"] <= known.timestamp() * 1000:
                rated |= {each["id"]: each["ltp"] for each in message["mc"][0]["rc"] if each.get("ltp")}
        rows += [(end["id"], runner, known, odds) for runner, odds in rated.items()]
        running = [each for each in closed["runners"] if each["status"] != "REMOVED" and each["id"] in rated]
        second = sorted(rated[each["id"]] for each in running)[:2]
        backed = [
            each for each in running if rated[each["id"]] <= second[-1] and each["bsp"] > rated[each["id"]]
        ]
        by_hand[end["id"]] = {each["id"]: (rated[each["id"]], each["bsp"], each["status"]) for each in backed}
    copy_example("ratings", Path())
    table = pd.DataFrame(rows, columns=["market_id", "selection_id", "known_at", "rated_odds"])
    study = {"runner_table": table, "filter": {"market_types": "WIN"}, "limits": {"min_trades": 5}}
    result = tt.tune("study.toml", folder, space={"margin": 0.0, "top": 2}, out="run", workers=1, **study)
    assert (result.verdict, result.audit.leaks.clean) == ("NO_GO", True)
    profits = {}
    for market, backed in by_hand.items():
        bets = [
            10 * (sp * (status == "WINNER") - 1)
            for odds, sp, status in backed.values()
            if sp >= CLASSIC[odds + 1e-9 < CLASSIC][0]
        ]
        profits |= {market: sum(bets) - 0.05 * max(sum(bets), 0)} if bets else {}
    assert len(profits) > 15
    assert result.trades.groupby("market")["pnl"].sum().to_dict() == pytest.approx(profits)
    assert tt.reproduce("run").reproduced
