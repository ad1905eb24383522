"""Where bars come from, and how their columns and times are understood."""

import json
import re
import tomllib
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from truetune.core.errors import DataError, InputError
from truetune.venues.bars.reading import ReadOptions, check_bars, read_bars, read_funding
from truetune.venues.bars.reading.findings import KINDS


def bars(count=30, freq="B", start="2021-01-04", seed=0, index=None):
    index = pd.date_range(start, periods=count, freq=freq) if index is None else index
    noise = np.random.default_rng(seed).normal(0, 0.01, (2, len(index)))
    close = 100 * np.exp(noise[0].cumsum())
    open_ = close * np.exp(noise[1])
    high, low = np.maximum(open_, close) + 1, np.minimum(open_, close) - 1
    prices = {"Open": open_, "High": high, "Low": low, "Close": close, "Volume": 1000.0}
    return pd.DataFrame(prices, index=index.rename("Date"))


def closes(reading):
    return {history.symbol: history.close.tolist() for history in reading.histories}


def days(history):
    return [str(day) for day in history.time.view("M8[ns]").astype("M8[D]")]


def test_every_vendor_format_reads_as_expected(shared_data):
    folder = shared_data / "bars" / "formats"
    expected = json.loads((folder / "expected.json").read_text())
    keys = ("rows", "first_timestamp", "last_timestamp", "first_close", "last_close")
    assert len(expected) == 17
    for name, facts in expected.items():
        found = json.loads(json.dumps(check_bars(folder / name), allow_nan=False))
        assert {key: found[key] for key in keys} == {key: facts[key] for key in keys}, name
        assert found["bars"] == facts["rows"], name
        assert {"open", "high", "low"} <= found["columns"].keys(), name
        jumps = [finding["time"] for finding in found["findings"] if finding["kind"].endswith("jump")]
        assert jumps == (["2024-10-28"] if "RELIANCE" in name else []), name


@pytest.mark.parametrize(
    ("path", "symbols", "periods", "counts"),
    [
        ("daily", 91, 252, {"no_open": 40_373, "suspect_jump": 0, "rescaled_jump": 3, "spike": 0}),
        ("crypto_5m", 3, 105_120, {"padded": 15, "gap": 0, "suspect_jump": 0}),
        ("crypto_1m", 2, 525_600, {"padded": 79, "gap": 1}),
        ("vol_indices", 8, 252, {"impossible": 47}),
        ("public_domain", 5, 252, {"suspect_jump": 0, "extreme": 1}),
    ],
)
@pytest.mark.slow
def test_real_data_reads_into_sound_histories(shared_data, path, symbols, periods, counts):
    reading = read_bars(shared_data / "bars" / path)
    assert (len(reading.histories), reading.periods_per_year) == (symbols, periods)
    assert {kind: sum(f.count for f in reading.findings if f.kind == kind) for kind in counts} == counts
    assert len(reading.notes()) <= 9
    for h in reading.histories:
        assert (np.diff(h.time) > 0).all()
        assert ((h.low > 0) & (h.low <= np.minimum(h.open, h.close))).all()
        assert (np.isfinite(h.high) & (h.high >= np.maximum(h.open, h.close))).all()


def test_every_shape_of_two_symbols_reads_alike(tmp_path):
    frames = {"MSFT": bars(seed=1), "NA": bars(seed=2).iloc[5:]}
    long = pd.concat(frames, names=["Ticker"])
    stacked = pd.concat(frames, axis=1, names=["Ticker", "Price"], sort=True)
    long.sample(frac=1, random_state=0).to_csv(tmp_path / "long.csv")
    long.to_parquet(tmp_path / "long.parquet")
    stacked.to_csv(tmp_path / "by_ticker.csv")
    stacked.swaplevel(axis=1).to_csv(tmp_path / "by_price.csv")
    for symbol, frame in frames.items():
        months = {month: rows for month, rows in frame.groupby(frame.index.strftime("%Y-%m"))}  # noqa: C416
        named = {f"flat/{symbol}.csv.gz": frame[::-1], f"nested/{symbol}/daily.csv": frame}
        named |= {f"monthly/{symbol}-1d-{month}.csv": rows for month, rows in months.items()}
        named |= {f"dated/symbol={symbol}/{month}.csv": rows for month, rows in months.items()}
        named |= {f"periods/{month}/{symbol}.csv": rows for month, rows in months.items()}
        for name, rows in named.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            rows.to_csv(tmp_path / name)
    wide = stacked.xs("Close", axis=1, level="Price")
    in_memory = [frames, long, long.reset_index(), stacked, stacked.swaplevel(axis=1), wide]
    for source in [*in_memory, *tmp_path.iterdir(), str(tmp_path / "flat" / "*.gz")]:
        found = closes(read_bars(source))
        assert found == {symbol: frame.Close.tolist() for symbol, frame in frames.items()}, source


def test_tickers_that_look_like_column_names_stay_tickers():
    wide = pd.DataFrame(dict.fromkeys(["T", "C", "V", "LOW", "O", "KO", "PG", "GE"], bars().Close))
    assert list(closes(read_bars(wide.rename_axis(None)))) == sorted(wide.columns)


def test_a_symbol_in_another_case_is_the_same_symbol():
    frame = bars(4).assign(Symbol=["SPY", "spy", "SPY", "SPY"])
    assert closes(read_bars(frame)) == {"SPY": frame.Close.tolist()}


def test_an_unnamed_frame_is_named_for_its_first_rows():
    (name,) = closes(read_bars(bars()))
    assert re.fullmatch("series-[0-9a-f]{6}", name)
    assert list(closes(read_bars(bars().iloc[:10]))) == list(closes(read_bars(bars().Close))) == [name]
    assert list(closes(read_bars(bars(seed=1)))) != [name]
    assert list(closes(read_bars(bars().Close.rename("GLD")))) == ["GLD"]


def test_a_series_of_closes_fills_at_its_closes(tmp_path):
    bars().Close.rename(None).rename_axis(None).to_csv(tmp_path / "gold.csv")
    (history,) = read_bars(tmp_path / "gold.csv").histories
    assert history.open.tolist() == history.high.tolist() == history.low.tolist() == bars().Close.tolist()
    assert np.isnan(history.volume).all()


def test_columns_can_be_named_or_numbered(tmp_path):
    path = tmp_path / "x.csv"
    path.write_text("When,Fin,Beta\n01/02/2021,10.5,1\n02/02/2021,11,2\n")
    with pytest.raises(DataError, match=r"no close column among When, Fin, Beta.*columns = \{ close ="):
        read_bars(path)
    with pytest.raises(DataError, match="did you mean 'Fin'"):
        read_bars(path, ReadOptions(columns={"close": "Finn"}))
    (history,) = read_bars(path, ReadOptions(columns={"close": "fin"}, date_format="%d/%m/%Y")).histories
    assert (days(history), history.extras["beta"].tolist()) == (["2021-02-01", "2021-02-02"], [1, 2])
    path.write_text("7,2021-02-01,10.5\n8,2021-02-02,11\n")
    with pytest.raises(DataError, match="has no header"):
        read_bars(path)
    assert closes(read_bars(path, ReadOptions.parse({"columns": {"time": 2, "close": 3}}))) == {
        "x": [10.5, 11]
    }


def test_extras_reach_the_strategy_but_the_future_does_not():
    frame = bars(3)
    more = {"Adj Close": frame.Close / 2, "adjOpen": 1, "close_time": 1, "ignore": 0, "Seen": frame.index}
    frame = frame.assign(**more, **{"Put/Call Ratio": [1, 2, None], "Regime": "calm", "VWAP": frame.Close})
    (history,) = read_bars(frame).histories
    assert list(history.extras) == ["put_call_ratio", "regime", "vwap"]
    np.testing.assert_array_equal(history.extras["put_call_ratio"], [1, 2, np.nan])
    assert history.extras["regime"].tolist() == ["calm"] * 3
    assert history.extras["vwap"].tolist() == history.close.tolist()


def test_symbols_start_and_end_narrow_the_data():
    frames = {"A": bars(72, "h"), "BB": bars(72, "h")}
    options = ReadOptions.parse(tomllib.loads("symbols = ['bb']\nstart = 2021-01-05\nend = 2021-01-05"))
    assert closes(read_bars(frames, options)) == {"BB": frames["BB"].Close["2021-01-05"].tolist()}
    assert ReadOptions.parse(json.loads(options.model_dump_json())) == options
    with pytest.raises(DataError, match="did you mean 'BB'"):
        read_bars(frames, ReadOptions(symbols="BBB"))
    with pytest.raises(DataError, match="no bars lie between start and end"):
        read_bars(frames, ReadOptions(start="2022-01-01"))


@pytest.mark.parametrize("wrong", [{"columns": {"clsoe": "x"}}, {"start": "1/2/2021"}, {"jumps": "no"}])
def test_wrong_options_are_refused(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        ReadOptions.parse(wrong)


@pytest.mark.parametrize("freq", ["B", "h"])
def test_a_grown_table_reads_as_it_did(freq):
    frame = bars(80, freq).tz_localize("Asia/Tokyo").assign(Splits=0.0, Dividend=0.0)
    frame.iloc[20, :4] *= 100  # a spike only once the next bar shows it
    frame.iloc[40:, :4] /= 2
    frame.iloc[40, 5], frame.iloc[50, 6], frame.iloc[60, :4] = 2, 1, 0
    clock = frame.index.tz_localize(None) if freq == "B" else frame.index
    for count in (10, 21, 22, 41, 55, 61, 70):
        then, now = read_bars(frame.iloc[:count]), read_bars(frame, until=clock[count - 1].value)
        for field in fields(then):
            if field.name != "histories":
                assert getattr(then, field.name) == getattr(now, field.name)
        np.testing.assert_equal(asdict(then.histories[0]), asdict(now.histories[0]))


def test_a_daily_bar_keeps_its_local_date(tmp_path):
    path = tmp_path / "dax.csv"
    path.write_text("Date,Close\n2021-07-01 00:00:00+02:00,10\n2021-07-02 00:00:00+02:00,11\n")
    berlin = bars(2, start="2021-07-01").tz_localize("Europe/Berlin")
    in_utc = read_bars(berlin.tz_convert("UTC"), ReadOptions(timezone="Europe/Berlin"))
    for reading in (read_bars(path), read_bars(berlin), in_utc):
        assert days(reading.histories[0]) == ["2021-07-01", "2021-07-02"]


def test_sessions_that_open_the_evening_before_in_utc_keep_their_date():
    tokyo = read_bars(bars().tz_localize("Asia/Tokyo").tz_convert("UTC"))
    assert days(tokyo.histories[0]) == days(read_bars(bars()).histories[0])


def test_zoned_and_unzoned_times_do_not_mix():
    hours = bars(5, "h")
    frames = {"A": hours, "B": hours.tz_localize("America/New_York")}
    with pytest.raises(DataError, match="of B row 1 has a time zone and the DataFrame of A row 1 has none"):
        read_bars(frames)
    a, b = read_bars(frames, ReadOptions(timezone="America/New_York")).histories
    assert a.time[0] == b.time[0] == pd.Timestamp("2021-01-04 05:00").value
    with pytest.raises(DataError, match=r"row 2.*has a time zone"):
        read_bars(pd.DataFrame({"time": [hours.index[0], frames["B"].index[1]], "close": [1, 2]}))
    with pytest.raises(DataError, match=r"row 2.*twice or never"):
        read_bars(bars(5, "h", "2021-11-07"), ReadOptions(timezone="America/New_York"))


def test_bars_of_two_lengths_do_not_mix():
    with pytest.raises(DataError, match=r"bars of 1 hour, but .* bars of 1 day"):
        read_bars({"A": bars(), "B": bars(freq="h")})


def sessions(count):
    quarters = pd.timedelta_range("09:30:00", periods=26, freq="15min")
    return pd.DatetimeIndex(
        [day + q for day in pd.bdate_range("2021-01-04", periods=count) for q in quarters]
    )


@pytest.mark.parametrize(
    ("index", "periods"),
    [
        *((pd.date_range("2001-01-01", periods=n, freq="B"), 252) for n in (5, 20, 1000)),
        *((pd.date_range("2001-01-01", periods=n, freq="D"), 365) for n in (7, 1000)),
        *((pd.date_range("2001-01-01", periods=n, freq="ME"), 12) for n in (3, 100)),
        *((sessions(n), 6552) for n in (1, 3, 200)),
        (pd.date_range("2001-01-01", periods=100, freq="W"), 52),
        (pd.date_range("2001-01-01", periods=500, freq="h"), 8760),
        (pd.date_range("2001-01-01", periods=301, freq=pd.offsets.CDay(weekmask="Mon Tue Wed")), 157),
    ],
)
def test_periods_a_year(index, periods):
    reading = read_bars(pd.Series(100.0, index))
    assert reading.periods_per_year == periods
    assert "gap" not in {finding.kind for finding in reading.findings}
    assert read_bars(pd.Series(100.0, index), ReadOptions(periods_per_year=7)).periods_per_year == 7


def test_a_hole_in_a_session_is_a_gap():
    (gap,) = read_bars(bars(index=sessions(5).delete([30, 31]))).findings
    assert (gap.kind, gap.time, gap.detail) == (
        "gap",
        "2021-01-05T11:00:00",
        "45 minutes after the bar before",
    )


@pytest.fixture
def payments():
    times = pd.date_range("2021-01-04", periods=31, freq="8h")
    stamps = times.as_unit("ms").astype("int64") + 7
    return pd.DataFrame({"symbol": "BTC-USDT", "fundingTime": stamps, "fundingRate": np.arange(31) / 1e4})


def test_a_payment_belongs_to_the_bar_that_it_closes(tmp_path, payments):
    pd.concat([payments, payments[:3]]).to_csv(tmp_path / "f.csv", index=False)

    def charged(frame):
        return read_funding(tmp_path / "f.csv", read_bars({"BTCUSDT": frame}), ReadOptions())["BTCUSDT"] * 1e4

    np.testing.assert_allclose(charged(bars(4, "4h")), [0, 1, 0, 2])
    np.testing.assert_allclose(charged(bars(10, "D"))[[0, 1, 9]], [1 + 2 + 3, 4 + 5 + 6, 28 + 29 + 30])
    np.testing.assert_allclose(charged(bars(5, "D").drop("2021-01-05"))[0], sum(range(7)))


@pytest.mark.parametrize(
    ("missing", "dates"),
    [([0, 1], "2021-01-04 to 2021-01-04"), ([9, 10], "2021-01-06 to 2021-01-07"), ([30], "2021-01-13 to")],
)
def test_absent_funding_is_never_zero(tmp_path, payments, missing, dates):
    payments.drop(missing).to_csv(tmp_path / "f.csv", index=False)
    with pytest.raises(DataError, match=f"funding of BTCUSDT for the bars from {dates}"):
        read_funding(tmp_path / "f.csv", read_bars({"BTCUSDT": bars(10, "D")}), ReadOptions())
    with pytest.raises(DataError, match="no funding for ETHUSDT"):
        read_funding(tmp_path / "f.csv", read_bars({"ETHUSDT": bars(10, "D")}), ReadOptions())


def test_real_funding_is_charged_once(shared_data):
    folder = shared_data / "bars" / "crypto_funding"
    options = ReadOptions(start="2020-01-01", end="2023-12-30", funding_timezone="Etc/GMT-3")
    path = folder / "BTCUSDT_funding_2020_2023.csv"
    rates = read_funding(path, read_bars(folder / "BTCUSDT_spot_daily.csv", options), options)["BTCUSDT"]
    np.testing.assert_allclose(
        rates, pd.read_csv(path)["Funding Rate"][1:-2].to_numpy().reshape(-1, 3).sum(1)
    )
    minutes = read_bars(shared_data / "bars/crypto_1m/NEARUSDT/NEARUSDT-1m-2026-02.csv.gz")
    rates = read_funding(folder / "NEARUSDT_funding_2026q1.csv", minutes, ReadOptions())["NEARUSDT"]
    assert np.flatnonzero(rates).tolist() == list(range(479, 28 * 1440, 480))


def test_the_manual_names_every_option_and_finding():
    manual = (Path(__file__).parents[2] / "docs" / "bar-data.md").read_text()
    assert [name for name in (*ReadOptions.model_fields, *KINDS) if f"`{name}`" not in manual] == []
    ReadOptions.parse(tomllib.loads(re.search(r"```toml\n(.*?)```", manual, re.S)[1])["read"])


def test_files_of_other_symbols_are_not_read_unless_they_could_hold_a_wanted_one():
    Path("data").mkdir()
    Path("data/A.csv").write_text("date,close\n2020-01-02,1\n2020-01-03,1.1\n")
    Path("data/B.csv").write_text("date,close\n2020-01-02,1\nnot a date,2\n2020-01-06,1\n")
    Path("data/later.csv").write_text("date,symbol,close\n2020-01-06,A,1.2\n2020-01-06,C,7\n")
    (history,) = read_bars("data", ReadOptions(symbols=["a"])).histories
    assert history.close.tolist() == [1, 1.1, 1.2]
    with pytest.raises(DataError, match=r"B\.csv line 3"):
        read_bars("data", ReadOptions(symbols=["A", "C"]))
