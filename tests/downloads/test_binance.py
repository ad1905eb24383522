import tomllib
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import truetune as tt
from tests.downloads.formats import write_format_1
from tests.making import walk
from truetune.io.files import claimed
from truetune.venues.bars.reading import ReadOptions, read_bars, read_funding
from truetune.venues.bars.sources import binance as source_module
from truetune.venues.bars.sources.binance import Binance

HOUR, FIRST = 3_600_000, 1_704_067_200_000  # 1 January 2024
BARS = walk(2600, start="2024-01-01", freq="h")
KLINES = [
    [FIRST + n * HOUR, *map(str, bar), FIRST + (n + 1) * HOUR - 1, "9.5", 7, "400.0", "4.5", "0"]
    for n, bar in enumerate(BARS.values.tolist())
]
FILE = Path("got/BTCUSDT.parquet")


@pytest.fixture
def binance(server):
    server.now, server.klines, server.dividends = FIRST + 2500 * HOUR + 60_000, KLINES, []

    def answer(path, query):
        if path.endswith("/time"):
            return {"serverTime": server.now}
        since, limit = int(query["startTime"]), int(query["limit"])
        assert limit <= 1000
        if path == "/fapi/v1/fundingRate":
            regular = [(time + 3, "0.0001", "Regular") for time in range(FIRST, server.now + 1, 8 * HOUR)]
            due = sorted(
                regular + [(time, "-0.15", "Special") for time in server.dividends], key=itemgetter(0)
            )
            names = ("fundingTime", "fundingRate", "rateType")
            return [dict(zip(names, each, strict=True)) for each in due if each[0] >= since][:limit]
        assert path in ("/api/v3/klines", "/fapi/v1/klines")
        return [row for row in server.klines if since <= row[0] <= server.now][:limit]

    server.answer = answer
    server.get = lambda names="BTCUSDT", **options: server.fetch(
        "binance", names, **{"interval": "1h"} | options
    )
    return server


def assert_holds(first, stop):
    stored = pd.read_parquet(FILE).set_index("time").tz_localize(None)
    assert list(stored.index) == list(BARS.index[first:stop])
    np.testing.assert_array_equal(stored[BARS.columns], BARS[first:stop])


def test_pages_join_up_without_the_forming_bar_and_an_update_asks_only_for_what_is_new(binance):
    assert binance.get("btc/usdt").files[0].rows == 2500
    assert_holds(0, 2500)
    binance.now += 10 * HOUR
    assert binance.get().files[0].new_rows == 10
    assert [query["startTime"] for _, query in binance.asked[1:]] == [str(FIRST + 2499 * HOUR + 1)]
    assert_holds(0, 2510)
    assert binance.get().files[0].new_rows == 0


def test_a_bar_that_closes_during_the_download_is_left_out(binance):
    answer = binance.answer

    def late(path, query):
        given = answer(path, query)
        binance.now += HOUR * path.endswith("klines")
        return given

    binance.answer = late
    binance.get(start="2024-04-01")
    assert_holds(91 * 24, 2500)


def test_rate_limits_empty_pages_and_cut_connections_change_nothing(binance, pauses):
    binance.retry_after = "20"
    binance.stumble(429, "cut", "hang up", 503, b"<html>", b"[]")
    binance.get()
    assert_holds(0, 2500)
    assert [pause for pause in pauses if pause >= 1][:5] == [20, 2, 4, 8, 16]


def test_requests_are_spaced(binance, pauses):
    binance.get()
    assert sum(pauses) == pytest.approx((len(binance.asked) - 1) / 5)


def test_a_broken_download_keeps_what_came_and_goes_on_from_there(binance):
    binance.fault = lambda path, query: "cut" if int(query.get("startTime", 0)) > FIRST else None
    with pytest.raises(tt.DownloadError, match=r"(?s)no whole answer.*7 times in a row.*0 of 2"):
        binance.get("BTCUSDT, ETHUSDT")
    assert_holds(0, 1000)
    assert not any(query.get("symbol") == "ETHUSDT" for _, query in binance.asked)
    binance.stumble()
    assert binance.get().files[0].new_rows == 1500
    assert_holds(0, 2500)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (500, "answered 500"),
        (451, "answered 451"),
        (429, "pause of 7,200 s"),
        (b'{"rows": 1}', "documented form"),
        (b'[[1, "1", "1", "1", "1", "1", 2, "1", 1, "1", "1", "0"]]', "out of order"),
        (b'[[1713100000000, "1", "1", "1", null, "1", 2, "1", 1, "1", "1", "0"]]', "blank"),
    ],
)
def test_a_bad_answer_never_touches_good_data(binance, fault, message):
    binance.get()
    before, binance.retry_after = FILE.read_bytes(), "7200"
    binance.fault = lambda path, query: fault if path.endswith("klines") else None
    with pytest.raises(tt.DownloadError, match=message):
        binance.get()
    assert FILE.read_bytes() == before


def test_an_earlier_start_extends_a_file_but_never_with_a_hole(binance):
    binance.get(start="2024-04-01", end="2024-04-02")
    assert_holds(91 * 24, 93 * 24)
    binance.fault = lambda path, query: 500 if int(query.get("startTime", 0)) > FIRST else None
    with pytest.raises(tt.DownloadError):
        binance.get(start="2024-01-01")
    binance.stumble()
    with pytest.raises(tt.DownloadError, match="would leave a hole"):
        binance.get(start="2024-01-01", end="2024-01-05")
    binance.get()
    assert_holds(91 * 24, 2500)
    binance.get(start="2024-02-01")
    binance.get(start="2024-03-01")
    assert_holds(31 * 24, 2500)


def test_an_unknown_symbol_is_named_and_the_others_are_fetched(binance):
    binance.fault = lambda path, query: 400 if query.get("symbol") == "NOPE" else None
    with pytest.raises(tt.DownloadError, match=r"(?s)NOPE: .* answered 400 .*refused.*1 of 2 are up to date"):
        binance.get(["nope", "BTCUSDT"])
    assert_holds(0, 2500)


def test_the_command_writes_futures_that_a_study_reads_with_their_funding(binance, command):
    binance.now = FIRST + 2496 * HOUR + 10  # the last bar ends with a payment
    told = command(
        "data",
        "fetch",
        "binance-futures",
        "BTCUSDT",
        "--interval",
        "1h",
        "--address",
        binance.address,
        "--json",
    ).json
    assert [file["rows"] for file in told["files"]] == [313, 2496]
    study = tomllib.loads(told["study"])
    assert study["data"] == "data/binance-futures-1h/bars"
    funded, free = (
        tt.backtest(lambda bars: bars.close > 0, study["data"], costs=costs, holdout=0, warmup=0).metrics[
            "total_return"
        ]
        for costs in (study["costs"], {"fee_bps": 5})
    )
    assert (1 + funded) / (1 + free) == pytest.approx(0.9999**312, rel=2e-3)


def fetch_dividends(binance):
    """The hours whose bars are charged a dividend, once two days are downloaded."""
    binance.now = FIRST + 48 * HOUR + 60_000
    binance.fetch("binance-futures", "MUUSDT", interval="1h")
    charged = read_funding("got/funding", read_bars("got/bars"), ReadOptions())["MUUSDT"]
    dividends = charged - np.tile([0] * 7 + [0.0001], 6)
    assert set(dividends.round(12)) <= {0, -0.15}
    return np.flatnonzero(dividends.round(12)).tolist()


@pytest.mark.parametrize(("later", "hour"), [(0, 15), (1, 15), (900, 15), (3 * HOUR + 60_000, 19)])
@pytest.mark.parametrize("page", [3, 1000])
def test_a_dividend_is_charged_once_wherever_a_page_ends(binance, monkeypatch, later, hour, page):
    monkeypatch.setattr(source_module, "_PAGE", page)
    binance.dividends = [FIRST + 16 * HOUR + 3 + later]
    assert fetch_dividends(binance) == fetch_dividends(binance) == [hour]


def test_an_update_finds_a_dividend_that_came_late_or_that_format_1_lacks(binance):
    assert fetch_dividends(binance) == []
    binance.dividends = [FIRST + 48 * HOUR + 3]
    assert fetch_dividends(binance) == [47]
    path = "got/funding/MUUSDT.parquet"
    old = pd.read_parquet(path)[["time", "funding_rate"]][:5]
    write_format_1(old, path, origin="binance-futures funding at 1h", start=1_483_228_800)
    binance.dividends.append(FIRST + 8 * HOUR + 3)
    assert fetch_dividends(binance) == [7, 47]


def test_funding_files_without_kinds_keep_dividends_and_drop_repeats(tmp_path):
    def charged(**files):
        for name, table in files.items():
            table.assign(symbol="MU").to_csv(tmp_path / f"{name}.csv", index=False)
        return read_funding(tmp_path, read_bars({"MU": BARS[:96]}), ReadOptions())["MU"].sum()

    regular = pd.DataFrame({"time": range(FIRST + 8 * HOUR, FIRST + 97 * HOUR, 8 * HOUR), "rate": 0.00012345})
    rounded, dividend = regular.round(6), regular[4:5].assign(rate=-0.005)
    assert charged(a=regular, b=pd.concat([regular, dividend, rounded, dividend])) == pytest.approx(
        12 * 0.00012345 - 0.005, abs=1e-6
    )
    with pytest.raises(tt.DataError, match=r"b\.csv line .* 12 second rates"):
        charged(b=pd.concat([regular, regular.assign(rate=0.0003)]))


def test_real_bars_come_back_as_the_reader_reads_their_files(binance, shared_data):
    source = sorted((shared_data / "bars/crypto_5m").glob("BTC*/*"))[0]
    table = pd.read_csv(source)
    binance.klines, binance.now = table.astype(object).values.tolist(), int(table.close_time.max()) + 1
    binance.get(interval="5m")
    keys = ("rows", "first_timestamp", "last_timestamp", "first_close", "last_close")
    got, given = tt.check_data("got"), tt.check_data(source)
    assert [got[key] for key in keys] == [given[key] for key in keys]
    assert_frame_equal(
        pd.read_parquet(FILE).iloc[:, 1:],
        table.drop(columns=["open_time", "close_time", "ignore"]).astype(float),
    )


def test_other_files_and_a_busy_folder_are_left_alone(binance):
    binance.get()
    with pytest.raises(tt.DownloadError, match="holds binance prices at 1h, not binance prices at 1d"):
        binance.get(interval="1d")
    with claimed(Path("got")), pytest.raises(tt.RunError, match="another truetune command"):
        binance.get()
    BARS.to_parquet(FILE)
    with pytest.raises(tt.DownloadError, match="holds something else"):
        binance.get()
    FILE.write_text("mine")
    with pytest.raises(tt.DownloadError, match="cannot be read"):
        binance.get()
    assert FILE.read_text() == "mine"


@pytest.mark.parametrize(
    ("source", "names", "options", "message"),
    [
        ("binanse", "BTCUSDT", {}, "did you mean 'binance'"),
        ("binance", " ", {}, "at least one"),
        ("kalshi", "../up", {}, "not a symbol"),
        ("binance", "BTCUSDT", {"interval": "7m"}, "choose from: 1d, 1m"),
        ("binance", "BTCUSDT", {"start": "01/02/2024"}, "start: .*date"),
        ("binance", "BTCUSDT", {"start": "2024-02-01", "end": "2024-01-01"}, "is after end"),
    ],
)
def test_wrong_input_is_refused_before_anything_is_asked_or_written(server, source, names, options, message):
    with pytest.raises(tt.InputError, match=message):
        server.fetch(source, names, **options)
    assert not server.asked and not Path("got").exists()


def test_offline_the_default_host_is_not_contacted(binance, monkeypatch):
    monkeypatch.setattr(Binance, "host", binance.address)
    with pytest.raises(tt.InputError, match="TRUETUNE_OFFLINE"):
        tt.fetch_data("binance", "BTCUSDT")
    assert not binance.asked
