"""The venues' saved answers are replayed, as are made ones; histories are made in their documented form."""

import gzip
import json
import tomllib

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import truetune as tt
from tests.downloads import answers
from tests.downloads.formats import write_format_1
from truetune.venues.markets.reading import ReadSettings, read_panel
from truetune.venues.markets.sources import events as events_module

HOUR = 3600
COLUMNS = {
    "contract_id",
    "time",
    "price",
    "bid",
    "ask",
    "market",
    "bin",
    "event",
    "fee_rate",
    "close_time",
    "settled_at",
    "won",
}


def at(text):
    return int(pd.Timestamp(text).timestamp())


def stored():
    return pd.read_parquet("got")


def page(items, cursor, size):
    """Every other page is empty, but still leads on."""
    number = int(cursor or 0)
    start = number // 2 * size
    return [] if number % 2 else items[start : start + size], str(number + 1) if start < len(items) else None


@pytest.fixture
def saved(real_data):
    def load(name):
        if not real_data:
            return getattr(answers, name)()
        (path,) = (real_data / "markets/raw_api").glob(f"{name}.json*")
        return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())

    return load


@pytest.fixture
def venue(server, monkeypatch):
    monkeypatch.setattr(events_module, "time", lambda: server.now)
    server.histories = lambda: [
        query for path, query in server.asked if path.endswith(("history", "candlesticks"))
    ]
    return server


@pytest.fixture
def polymarket(venue):
    """By default a bucket's price tells when it began, so that a quote dated too early shows."""
    venue.now, venue.price = at("2026-06-17T10:20Z"), lambda start: 0.05 + start // HOUR % 1000 / 20_000

    def answer(path, query):
        if path == "/series":
            return [{"id": "7", "slug": "weather"}] if query["slug"] == "weather" else []
        if path == "/events/keyset":
            known = query.get("series_id") == "7" or query.get("tag_slug") == "all"
            listed = [e for e in venue.events if known and e["closed"] == (query["closed"] == "true")]
            listed = [e for e in listed if at(e["endDate"]) >= at(query["end_date_min"])]
            events, cursor = page(listed, query.get("after_cursor"), 2)
            return {"events": events} | ({"next_cursor": cursor} if cursor else {})
        assert path == "/v2/prices-history"
        start, end, width = (int(query[key]) for key in ("start", "end", "bucket_seconds"))
        assert 0 < end - start <= 15 * 24 * HOUR and start % width == 0
        buckets = [(time, venue.price(time)) for time in range(start, min(end, venue.now), width)]
        points = [
            {"timestamp": t, "price": price, "resolution_seconds": width} for t, price in buckets if price
        ]
        points += [{"timestamp": end - 1, "price": 1, "resolution_seconds": 0}] if points else []
        following = "more" if len(points) > 100 and "cursor" not in query else None
        return {
            "data": points[100:] if "cursor" in query else points[:100],
            "pagination": {"next_cursor": following},
        }

    venue.answer = answer
    return venue


def settle(event, winner, when):
    event["closed"] = True
    for number, market in enumerate(event["markets"]):
        prices = '["1", "0"]' if number == winner else '["0", "1"]'
        market.update(closed=True, closedTime=when, umaResolutionStatus="resolved", outcomePrices=prices)


def test_open_events_get_quotes_and_later_their_results(polymarket, saved):
    polymarket.events = events = saved("gamma_events_temperature")
    polymarket.fetch("polymarket", "Weather")
    first = stored()
    assert set(first.columns) == COLUMNS
    assert first.won.isna().all() and first.settled_at.isna().all() and (first.fee_rate == 0.05).all()
    books = first[first.price.isna()].set_index("contract_id")
    assert len(books) == 33 and (books.time == pd.Timestamp("2026-06-17T10:20Z")).all()
    for market in events[0]["markets"]:
        book = books.loc[market["conditionId"]]
        assert (book.bid, book.ask, book.bin) == (
            market.get("bestBid", 0),
            market["bestAsk"],
            market["groupItemTitle"],
        )
    history = first.dropna(subset="price")
    assert history.price.tolist() == [polymarket.price(at(time) - 3 * HOUR) for time in history.time]
    assert history.time.max() == pd.Timestamp("2026-06-17T09:00Z")

    settle(events[0], 4, "2026-06-19 01:30:00+00")
    polymarket.now = at("2026-06-19T05:00Z")
    polymarket.fetch("polymarket", "weather")
    assert min(int(query["start"]) for query in polymarket.histories()) == at("2026-06-17T00:00Z")
    second = stored()
    assert_frame_equal(
        second[: len(first)].drop(columns=["won", "settled_at"]), first.drop(columns=["won", "settled_at"])
    )
    done = second[second.market == events[0]["slug"]]
    assert set(done.bin[done.won == 1]) == {events[0]["markets"][4]["groupItemTitle"]}
    assert done.time.max() == pd.Timestamp("2026-06-19T00:00Z")
    panel = read_panel("got", ReadSettings())
    assert set(panel.contracts.settled[panel.contracts.payout >= 0]) == {at("2026-06-19T01:30Z") * 10**9}
    found = tt.check_data("got")
    assert (found["markets"], found["bins"], found["winning_bins"], found["features"]) == (3, 33, 1, [])

    polymarket.now += 6 * HOUR
    polymarket.fetch("polymarket", "weather")
    assert len(polymarket.histories()) == 22  # the settled event is not asked for again


def closed_events(saved):
    events = {}
    for market in saved("gamma_markets_closed"):
        event = market["events"][0]
        events.setdefault(
            event["slug"], event | {"markets": [], "closed": True, "endDate": market["endDate"]}
        )["markets"].append(market)
    return list(events.values())


def test_saved_closed_markets_keep_their_results_and_show_no_final_price(polymarket, saved):
    polymarket.events = closed_events(saved)
    download = polymarket.fetch("polymarket", "all", interval="12h", start="2024-01-01")
    table = stored()
    assert table.price.max() <= 0.1 and (table.time < table.settled_at)[table.won.notna()].all()
    results = table.groupby("contract_id").first()
    assert len(results) > 120
    for market in saved("gamma_markets_closed"):
        if market["conditionId"] in results.index:
            row = results.loc[market["conditionId"]]
            if market.get("umaResolutionStatus") == "proposed":
                assert pd.isna(row.won) and pd.isna(row.settled_at)
            else:
                assert row.won == round(float(json.loads(market["outcomePrices"])[0]))
                assert row.settled_at == pd.Timestamp(market["closedTime"])
    result = tt.tune("price_bias", **tomllib.loads(download.study), trials=3, audit=False, workers=1)
    assert len(result.trials) == 3 and not any("no settlement time" in note for note in result.notes)


def test_faults_change_nothing_and_a_broken_download_goes_on_by_whole_events(polymarket, saved):
    polymarket.events = events = saved("gamma_events_temperature")
    for event in events:
        del event["markets"][3:]
        settle(event, 1, "2026-06-17 08:00:00+00")
    polymarket.fetch("polymarket", "weather", out="clean")

    last = json.loads(events[2]["markets"][1]["clobTokenIds"])[0]
    polymarket.fault = lambda path, query: "cut" if query.get("token_id") == last else None
    with pytest.raises(tt.DownloadError, match="no whole answer"):
        polymarket.fetch("polymarket", "weather")
    assert stored().groupby("market").bin.nunique().tolist() == [3, 3]

    empty = {"/series": b"[]", "/events/keyset": b'{"events": []}'}
    polymarket.stumble(429, "cut", lambda path: empty.get(path, b'{"data": null, "pagination": {}}'))
    polymarket.fetch("polymarket", "weather")
    assert len({query["token_id"] for query in polymarket.histories()}) == 3
    assert_frame_equal(stored(), pd.read_parquet("clean"))


def test_saved_minute_prices_are_dated_at_the_end_of_their_minute(polymarket, saved):
    prices = {
        point["t"] - point["t"] % 60: point["p"] for point in saved("clob_prices_history_1d")["history"]
    }
    event = saved("gamma_events_temperature")[0]
    market = event["markets"][0] | {"createdAt": "2026-02-06T00:00:00Z", "acceptingOrders": False}
    market |= {"version": "v2", "positionIds": ["11", "12"], "clobTokenIds": None}
    polymarket.events, polymarket.price = [event | {"markets": [market], "negRisk": False}], prices.get
    polymarket.now = max(prices) + 30
    polymarket.fetch("polymarket", "weather", interval="1m")
    table = stored()
    assert dict(zip(map(at, table.time), table.price, strict=True)) == {
        t + 60: p for t, p in prices.items() if t < max(prices)
    }
    assert {query["token_id"] for query in polymarket.histories()} == {"11"}
    assert set(table.bin) == {f"{market['question']} Yes"}


def test_nothing_to_fetch_is_said(polymarket, saved):
    polymarket.events, polymarket.price = closed_events(saved)[-2:], lambda start: None
    with pytest.raises(tt.DownloadError, match="lists no event"):
        polymarket.fetch("polymarket", "wether")
    with pytest.raises(tt.DownloadError, match="none of its 2 events has prices at 12h"):
        polymarket.fetch("polymarket", "weather", interval="12h")
    polymarket.fault = lambda path, query: b'{"events": [], "next_cursor": "1"}' if "events" in path else None
    with pytest.raises(tt.DownloadError, match="the same page again"):
        polymarket.fetch("polymarket", "weather")


@pytest.fixture
def kalshi(venue):
    """It keeps to the documented limits, and its filter by close sees no archived market."""
    venue.events, venue.archived, venue.series_changes, venue.event_changes = [], [], [], []
    venue.series, venue.cutoff = {"fee_type": "quadratic", "fee_multiplier": 0.5}, "2025-12-15T00:00:00Z"
    venue.now = at("2026-01-12T22:00Z")
    book = {"yes_bid": {"close_dollars": "0.4800"}, "yes_ask": {"close_dollars": "0.5000"}}
    venue.candles = [book | {"end_period_ts": time} for time in range(at("2025-12-01"), venue.now, HOUR)]

    def answer(path, query):
        path = path.removeprefix("/trade-api/v2")
        if path == "/events":
            assert query["with_nested_markets"] == "true" and int(query["limit"]) <= 200
            listed = venue.events
            if least := query.get("min_close_ts"):
                listed = [e for e in listed if any(at(m["close_time"]) > int(least) for m in e["markets"])]
            events, cursor = page(listed, query.get("cursor"), 2)
            return {"events": events, "cursor": cursor or ""}
        if not path.endswith("candlesticks"):
            old = [each for each in venue.archived if each["event_ticker"] == query.get("event_ticker")]
            past = venue.series_changes if query.get("show_historical") == "true" else []
            return {
                "/series/KXELONMARS": {"series": venue.series},
                "/series/fee_changes": {"series_fee_change_arr": past},
                "/events/fee_changes": {"event_fee_changes": venue.event_changes, "cursor": ""},
                "/historical/cutoff": {"market_settled_ts": venue.cutoff},
                "/historical/markets": {"markets": old, "cursor": ""},
            }[path]
        start, end = int(query["start_ts"]), int(query["end_ts"])
        periods = (end - start) / 60 / int(query["period_interval"]) + 1
        candles = [each for each in venue.candles if start <= each["end_period_ts"] <= end]
        archived = {market["ticker"] for market in venue.archived}
        if path == "/markets/candlesticks":
            tickers = query["market_tickers"].split(",")
            assert len(tickers) <= 100 and len(tickers) * periods <= 10_000 and archived.isdisjoint(tickers)
            return {"markets": [{"market_ticker": each, "candlesticks": candles} for each in tickers]}
        assert path.startswith("/historical/markets/") and path.split("/")[-2] in archived and periods <= 5000
        sides = ("yes_bid", "yes_ask")
        return {"candlesticks": [c | {s: {"close": c[s]["close_dollars"]} for s in sides} for c in candles]}

    venue.answer = answer
    venue.get = lambda **options: venue.fetch("kalshi", "KXELONMARS", **options)
    return venue


@pytest.fixture
def saved_kalshi(kalshi, saved):
    event = saved("kalshi_event")
    kalshi.candles = saved("kalshi_market_candlesticks")["candlesticks"]
    kalshi.events = [event["event"] | {"markets": event["markets"]}]


@pytest.mark.usefixtures("saved_kalshi")
@pytest.mark.parametrize("interval", ["1d", "1m"])
def test_saved_candles_and_the_open_book_become_quotes(kalshi, interval):
    kalshi.stumble(429, "hang up", lambda path: b'{"markets": []}' if "candle" in path else None)
    kalshi.fetch("kalshi", "kxelonmars", interval=interval)
    table = stored()
    candles = [
        (c["end_period_ts"], c["yes_bid"]["close"] / 100, c["yes_ask"]["close"] / 100) for c in kalshi.candles
    ]
    assert list(zip(map(at, table.time), table.bid, table.ask, strict=True)) == [
        *candles,
        (kalshi.now, 0.06, 0.07),
    ]
    assert set(table.columns) == COLUMNS and (table.fee_rate == 0.035).all() and table.won.isna().all()
    assert tt.check_data("got")["quotes"] == 91


@pytest.mark.usefixtures("saved_kalshi")
@pytest.mark.parametrize("exclusive", [True, False])
def test_settled_markets_of_both_tiers_keep_their_times_and_hide_an_early_close(kalshi, exclusive):
    (event,) = kalshi.events
    ended = {
        "status": "finalized",
        "close_time": "2025-12-01T05:00:00Z",
        "settlement_ts": "2025-12-02T09:00:00Z",
    }
    old, live, undecided = (
        event["markets"][0] | ended | {"ticker": f"KXELONMARS-99-{each}"} for each in "ABC"
    )
    kalshi.archived = [old | {"result": "yes"}]
    event["markets"] = [live | {"result": "no"}, undecided | {"result": "no", "status": "determined"}]
    event["mutually_exclusive"] = exclusive
    kalshi.fetch("kalshi", "KXELONMARS", interval="1d", start="2025-11-01")
    table = stored()
    assert table.groupby("bin").won.first().fillna(-1).tolist() == [1, 0, -1]
    assert table.groupby("bin").bid.apply(tuple).nunique() == 1
    assert (table.time.min(), table.time.max()) == tuple(
        map(pd.Timestamp, ("2025-11-01T04:00Z", "2025-11-30T05:00Z"))
    )
    assert set(table.close_time) == {pd.Timestamp(old["expected_expiration_time"])}
    contracts = read_panel("got", ReadSettings()).contracts
    assert (len(set(contracts.market)), len(set(contracts.group))) == (1 if exclusive else 3, 1)
    assert contracts.settled[0] == at("2025-12-02T09:00Z") * 10**9

    event["markets"][1] = undecided | {"result": "scalar", "settlement_value_dollars": "0.5000"}
    assert kalshi.fetch("kalshi", "KXELONMARS", interval="1d").files[0].new_rows == 0
    assert not kalshi.histories() and stored().groupby("bin").won.first().tolist() == [1, 0, 0.5]
    (extended,) = kalshi.fetch("kalshi", "KXELONMARS", interval="1d", start="2025-10-22").files
    assert extended.new_rows == 30
    kalshi.fetch("kalshi", "KXELONMARS", interval="1d")
    assert {path.rpartition("/")[2] for path, _ in kalshi.asked} == {
        "KXELONMARS",
        "fee_changes",
        "cutoff",
        "events",
    }


FIXED = "The Last Trading Time will be 11:59 PM local time on that day regardless of any data releases."
TOUCH = "This market will close and expire early if the event occurs."


def iso(seconds):
    return pd.Timestamp(seconds, unit="s", tz="UTC").isoformat()


def due(day):
    return at("2026-01-01T04:59Z") + day * 24 * HOUR


def daily_event(day, condition=None, early=(0, 0), **fields):
    """It opens 30 hours before it is due to close, and expires 10 hours after. Its markets close `early`."""
    markets = [
        {
            "ticker": f"DAY{day}-{number}",
            "event_ticker": f"DAY{day}",
            "status": "finalized",
            "result": "no" if number else "yes",
            "can_close_early": True,
            "early_close_condition": condition,
            "open_time": iso(due(day) - 30 * HOUR),
            "close_time": iso(due(day) - seconds),
            "expected_expiration_time": iso(due(day) + 10 * HOUR),
            "latest_expiration_time": iso(due(day + 7)),
            "settlement_ts": iso(due(day) + 11 * HOUR),
        }
        for number, seconds in enumerate(early)
    ]
    return {"event_ticker": f"DAY{day}", "mutually_exclusive": False, "markets": markets} | fields


def hours_late(day):
    """How far the stored closes of an event lie after the one that was announced."""
    return {(at(close) - due(day)) / HOUR for close in stored().query(f"event == 'DAY{day}'").close_time}


@pytest.mark.parametrize(
    ("condition", "early", "others", "late"),
    [
        (FIXED, (0, 0), 0, 0),
        (None, (0, 0), 0, 0),
        (None, (5 * HOUR, 0), 0, 0),
        (None, (4321, 4321), 0, 10),
        (TOUCH, (5 * HOUR, 0), 0, 10),
        (TOUCH, (5 * HOUR, 5 * HOUR), 2, 10),
        (TOUCH, (5 * HOUR, 0), 3, 0),
        (TOUCH, (5 * HOUR, 5 * HOUR), 3, 0),
    ],
)
def test_the_close_is_the_announced_one_and_never_tells_of_an_early_one(
    kalshi, condition, early, others, late
):
    kalshi.events = [
        daily_event(0, condition, early),
        *(daily_event(1 + n, condition) for n in range(others)),
    ]
    kalshi.get()
    assert {hours for day in range(others + 1) for hours in hours_late(day)} == {late}


def test_a_close_that_was_seen_while_the_market_was_open_is_kept(kalshi):
    kalshi.events, kalshi.now = [daily_event(0, TOUCH)], due(0) - 9 * HOUR
    for market in kalshi.events[0]["markets"]:
        market.update(status="active", result="", yes_bid_dollars="0.4", yes_ask_dollars="0.5")
    kalshi.get()
    kalshi.events, kalshi.now = [daily_event(0, TOUCH, (4321, 0))], due(1)
    kalshi.get()
    assert hours_late(0) == {0} and stored().won.notna().all()


def test_each_quote_has_the_fee_that_held_at_its_time(kalshi):
    def change(time, **fields):
        return {"scheduled_ts": iso(time), "event_ticker": "DAY4"} | fields

    kalshi.events = [
        daily_event(0),
        daily_event(2, fee_multiplier_override=0),
        daily_event(4),
        daily_event(6),
    ]
    kalshi.series_changes = [change(due(99), fee_multiplier=3), change(due(0) - HOUR, fee_multiplier=0.5)]
    kalshi.event_changes = [
        change(due(4) - 9 * HOUR, fee_multiplier_override=2),
        change(due(4) - 3 * HOUR, fee_multiplier_override=None),
    ]
    assert not kalshi.get().notes
    multipliers = (stored().query("won == 1").set_index("event").fee_rate / 0.07).round(9)
    assert multipliers.groupby("event").agg(list).to_dict() == {
        "DAY0": [1] * 29 + [0.5],
        "DAY2": [0] * 30,
        "DAY4": [0.5] * 21 + [2] * 6 + [0.5] * 3,
        "DAY6": [0.5] * 30,
    }
    kalshi.series["fee_type"] = "flat"
    assert "flat fee" in kalshi.get().notes[0]


def test_live_markets_are_asked_for_a_hundred_at_a_time(kalshi):
    kalshi.events = [daily_event(0, early=[0] * 188)]
    assert kalshi.get(start="2025-12-20").files[0].rows == 188 * 30
    assert len(kalshi.histories()) == 2 and not any("historical/markets" in path for path, _ in kalshi.asked)
    kalshi.get(interval="1m", out="minutes")
    assert_frame_equal(pd.read_parquet("minutes"), stored())


def test_archived_events_are_found_and_those_before_the_start_are_asked_for_once(kalshi):
    kalshi.events = [daily_event(-28), daily_event(-20), daily_event(0)]
    for event in kalshi.events[:2]:
        kalshi.archived += event["markets"]
        event["markets"] = []
    kalshi.get(start="2025-12-08")
    assert set(stored().event) == {"DAY-20", "DAY0"}
    kalshi.get()
    assert not any("markets" in path for path, _ in kalshi.asked)


def test_a_long_download_is_saved_as_it_goes(kalshi, monkeypatch):
    kalshi.events, seen = [daily_event(day) for day in range(3)], []
    monkeypatch.setattr(events_module, "monotonic", lambda: 100 * len(kalshi.asked))
    kalshi.fault = lambda path, query: seen.append(stored().event.nunique()) if "DAY2" in str(query) else None
    kalshi.get()
    assert seen[0] == 2


def test_an_update_mends_the_closes_and_fees_of_a_file_of_format_1(kalshi):
    kalshi.events = [daily_event(0, FIXED), daily_event(1, FIXED, fee_multiplier_override=1)]
    (file,) = kalshi.get().files
    right = stored()
    old = right.assign(fee_rate=0.035, close_time=right.close_time + pd.Timedelta(hours=10).as_unit("ms"))
    covered = {event: [at("2021-01-01"), 2**62] for event in ("DAY0", "DAY1")}
    write_format_1(old, file.path, origin="kalshi prices at 1h", start=at("2021-01-01"), covered=covered)
    kalshi.fault = lambda path, query: 500 if query.get("event_ticker") == "DAY1" else None
    with pytest.raises(tt.DownloadError):
        kalshi.get()
    assert (hours_late(0), hours_late(1)) == ({0}, {10})
    kalshi.stumble()
    kalshi.get()
    assert not kalshi.histories()
    assert_frame_equal(stored(), right)


def test_empty_events_are_not_asked_for_again_and_again(polymarket):
    def event(days_ago):
        end = polymarket.now - days_ago * 24 * HOUR
        market = {"conditionId": str(days_ago), "question": "Rain?", "outcomes": ["Yes", "No"]}
        market |= {"clobTokenIds": [str(days_ago), "no"], "createdAt": iso(end - HOUR), "endDate": iso(end)}
        made = {"slug": f"rain-{days_ago}", "endDate": iso(end), "markets": [market]}
        settle(made, 0, iso(end))
        return made

    def asked_for():
        notes = polymarket.fetch("polymarket", "weather", interval="1m").notes
        return {int(query["token_id"]) for query in polymarket.histories()}, notes

    polymarket.events = [event(days_ago) for days_ago in (1, 3, 9, 12, 40)]
    polymarket.price = lambda start: (polymarket.now - start) // (24 * HOUR) in (1, 9) and 0.5
    asked, (note,) = asked_for()
    assert asked == {1, 3, 9, 12} and set(stored().event) == {"rain-1", "rain-9"}
    assert note.startswith("3 events") and "keeps for 7 days" in note
    assert [asked_for(), asked_for()] == [({3}, ()), (set(), ())]
