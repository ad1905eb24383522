"""Adjusting, and what becomes of rows that are wrong."""

import os

import numpy as np
import pandas as pd
import pytest

from truetune.core.errors import DataError
from truetune.venues.bars.reading import ReadOptions, check_bars, read_bars

PRICES = ["Open", "High", "Low", "Close"]


def bars(closes, **columns):
    """Bars that open at their close, with a range of 1% each way."""
    close = np.array(closes, dtype=float)
    prices = {"Open": close, "High": close * 1.01, "Low": close * 0.99, "Close": close, "Volume": 10.0}
    named = {name.replace("_", " "): values for name, values in columns.items()}
    return pd.DataFrame(prices | named, index=pd.bdate_range("2021-01-04", periods=len(close)))


def read(source, **options):
    """The one history, and the kinds of finding."""
    reading = read_bars(source, ReadOptions(**options))
    (history,) = reading.histories
    return history, {finding.kind for finding in reading.findings}


def bar(history, row):
    return [history.open[row], history.high[row], history.low[row], history.close[row]]


def test_the_adjusted_close_scales_all_four_prices_or_none():
    frame = bars([100], High=102, Low=99, Adj_Close=50)
    assert bar(read(frame)[0], 0) == [50, 51, 49.5, 50]
    assert bar(read(frame, adjust=False)[0], 0) == [100, 102, 99, 100]
    assert "Adj Close" in read_bars(frame).basis
    assert "no split or dividend data" in read_bars(bars([100])).basis
    assert check_bars(frame)["first_close"] == 100


def test_a_half_adjusted_bar_is_refused():
    with pytest.raises(DataError, match=r"row 1: open 100, high 102, low 99, close 50 .* Adj Close"):
        read(bars([50], Open=100, High=102, Low=99))
    slightly = bars([100] * 40).assign(Close=97.0)
    with pytest.raises(DataError, match="like 39 more rows"):
        read(slightly)


def test_volume_follows_splits_but_not_dividends():
    history, kinds = read(bars([100, 100, 50, 49], Adj_Close=[49, np.nan, 49, 49]))
    assert (history.close.tolist(), history.volume.tolist(), kinds) == ([49] * 4, [20, 20, 10, 10], set())


@pytest.mark.parametrize("closes", [[100, 100, 50, 50], [50, 50, 50, 50]], ids=["raw", "adjusted"])
def test_a_split_makes_no_profit_and_is_never_applied_twice(closes):
    for more in ({}, {"Adj_Close": 50}):
        history, kinds = read(bars(closes, Stock_Splits=[0, 0, 2, 0], **more))
        assert (history.close.tolist(), kinds) == ([50] * 4, set())


def test_dividends_are_added_only_to_prices_that_lack_them():
    closes, paid = [100, 100, 98], [0, 0, 2]
    assert read(bars(closes, divCash=paid, splitFactor=1))[0].close.tolist() == [98, 98, 98]
    from_yfinance = bars(closes, Dividends=paid, Stock_Splits=0)
    history, kinds = read(from_yfinance)
    assert (history.close.tolist(), kinds) == (closes, {"dividends"})
    assert read(from_yfinance, add_dividends=True)[0].close.tolist() == [98, 98, 98]
    shown_raw = bars([200, 100, 98], Dividends=paid, Stock_Splits=[0, 2, 0])
    assert read(shown_raw)[0].close.tolist() == [98, 98, 98]


def test_a_spike_is_dropped_and_reported():
    frame = bars([490, 49000, 492])
    copied_opens = bars([490, 49000, 492], Open=[490, 490, 49000], High=[490, 49000, 49000], Low=490)
    for source in (frame, frame.Close, copied_opens, frame.assign(Open=490, High=495, Low=485)):
        history, _ = read(source)
        assert (history.close.tolist(), history.high.max() < 500) == ([490, 492], True)
    assert read_bars({"X": frame}).notes() == [
        "1 suspect price spike that reverted at once "
        "(X 2021-01-05, 100x: closes 490, 49000, 492, the DataFrame of X row 2): dropped."
    ]


def test_the_bar_between_two_spikes_stays():
    assert read(bars([490, 49000, 492, 49200, 493]))[0].close.tolist() == [490, 492, 493]


@pytest.mark.parametrize("ratio", [2, 3, 1 / 10])
def test_a_lasting_jump_is_suspect_until_the_user_says_what_it_is(ratio):
    frame = bars([100, 101, 101.5 / ratio, 102 / ratio])
    history, kinds = read(frame)
    assert (history.suspect.tolist(), kinds) == ([False, False, True, False], {"suspect_jump"})
    history, kinds = read(frame, jumps="real")
    assert (history.suspect.any(), history.close[0], kinds) == (False, 100, {"real_jump"})
    history, kinds = read(frame, jumps="split")
    assert (history.suspect.any(), kinds) == (False, {"rescaled_jump"})
    np.testing.assert_allclose(history.close * ratio, [100, 101, 101.5, 102])
    np.testing.assert_allclose(history.volume, [10 * ratio, 10 * ratio, 10, 10])


def test_a_crash_is_kept_but_a_change_of_unit_is_rescaled():
    for closes, more in (([100, 58], {}), ([100, 50], {"Adj_Close": [100, 50]})):
        history, kinds = read(bars(closes, **more))
        assert (history.suspect.any(), kinds) == (False, {"extreme"})
    assert read(bars([100, 1], Adj_Close=[100, 1]))[0].close.tolist() == [1, 1]
    within_a_bar = bars([100, 10_000, 10_000], Open=[100, 100, 10_000], Low=[99, 99, 9900])
    history, _ = read(within_a_bar)
    assert history.open.tolist() == [10_000] * 3


@pytest.mark.parametrize(
    ("prices", "kind"),
    [
        ([0, 102, 99, 100], "no_open"),
        ([np.nan, 102, 99, 100], "no_open"),
        ([103, 102, 99, 100], "impossible"),
        ([100, 99, 101, 100], "impossible"),
        ([100, 1020, 99, 100], "impossible"),
        ([100, 102, 0.99, 100], "impossible"),
    ],
)
def test_a_faulty_bar_keeps_only_its_close(prices, kind):
    frame = bars([100] * 3)
    frame.iloc[1, :4] = prices
    history, kinds = read(frame)
    assert (bar(history, 1), bar(history, 2), kinds) == ([100] * 4, [100, 101, 99, 100], {kind})


def test_a_second_row_for_a_day_is_dropped_in_either_order():
    frame = bars([100, 101, 102, 103])
    frame.index = pd.to_datetime(
        ["2021-01-04", "2021-01-05", "2021-01-06", "2021-01-06 15:42"], format="ISO8601"
    )
    for source in (frame, frame[::-1], frame.set_axis(frame.index.normalize())[::-1]):
        history, kinds = read(source)
        assert (history.close.tolist(), kinds) == ([100, 101, 102], {"duplicate"})


def test_symbols_run_together_are_not_taken_for_duplicates():
    both = pd.concat([bars([100] * 9, Name="A"), bars([101] * 9, Name="B")])
    with pytest.raises(DataError, match=r"row 10 repeats the time of .* row 1 .* symbol ="):
        read(both)
    assert len(read_bars(both, ReadOptions(columns={"symbol": "Name"})).histories) == 2


def test_a_bar_that_had_not_ended_when_it_was_saved_is_dropped(tmp_path):
    path = tmp_path / "x.csv"
    bars([100, 101, 102]).to_csv(path)
    assert len(read(path)[0].time) == 3
    os.utime(path, (0, pd.Timestamp("2021-01-06 15:00").timestamp()))
    history, kinds = read(path)
    assert (history.close.tolist(), kinds) == ([100, 101], {"forming"})
    assert len(read(path, keep_last_bar=True)[0].time) == 3


def test_a_live_quote_after_the_last_bar_is_dropped():
    hours = pd.date_range("2021-01-04", periods=20, freq="h")
    history, kinds = read(bars([100] * 21).set_axis([*hours, hours[-1] + pd.Timedelta("17min")]))
    assert (len(history.time), kinds) == (20, {"forming"})


def test_a_padded_bar_did_not_trade():
    frame = bars([100, 100, 90], Volume=[10, 0, 10])
    frame.loc[frame.index[1], PRICES] = 100
    history, kinds = read(frame)
    assert (history.traded.tolist(), history.open[2], kinds) == ([True, False, True], 90, {"padded"})
    history, _ = read(frame.assign(Volume=0))
    assert history.traded.all()
    assert np.isnan(history.volume).all()


def test_a_final_zero_is_a_delisting_and_any_other_is_a_blank():
    history, kinds = read(bars([100, 0, np.nan, 90, 0, 0], Volume=[1, 0, 0, 1, 0, 0], in_universe=True))
    assert (history.close.tolist(), kinds) == ([100, 90, 0], {"no_price", "delisting"})
    assert (history.traded.all(), history.suspect.any()) == (True, False)


def test_returns_and_unnamed_columns_are_not_taken_for_prices():
    with pytest.raises(DataError, match="not returns"):
        read(bars([100, 99, 101, 100, 102]).Close.pct_change())
    with pytest.raises(DataError, match="no close column"):
        read(bars([100, 99]).set_axis(range(5), axis=1))


def test_a_member_column_sets_the_universe():
    history, _ = read(bars([100] * 3, Member=["yes", "no", "yes"]))
    assert (history.member.tolist(), dict(history.extras)) == ([True, False, True], {})


def test_a_row_with_prices_needs_a_date():
    frame = bars([100] * 3)
    with pytest.raises(DataError, match=r"row 2.*no date"):
        read(frame.set_axis(frame.index.where([True, False, True])))


@pytest.mark.filterwarnings("error")
def test_a_damaged_file_gives_sound_bars_or_a_data_error(tmp_path):
    random = np.random.default_rng(0)
    frame = bars(100 + np.arange(12), Adj_Close=50 + np.arange(12) / 2, Splits=0, Dividend=0).rename_axis(
        "Date"
    )
    junk = ["", "0", "-1", "1e5", "1e-5", "x", '"', "1,5", "nan", "2021-01-05", "\n", "1e999", "9" * 30, "\0"]
    sound = 0
    for turn in range(400):
        text = frame.drop(columns=["Adj Close"] * (turn % 2)).to_csv(lineterminator="\n")
        cells = np.array([line.split(",") for line in text.splitlines()], dtype=object)
        cells.flat[random.integers(cells.size, size=2)] = random.choice(junk, 2)
        (tmp_path / "x.csv").write_text("\n".join(",".join(row) for row in cells))
        try:
            h, _ = read(tmp_path / "x.csv")
        except DataError:
            continue
        sound += 1
        assert (np.diff(h.time) > 0).all()
        assert (h.low[:-1] > 0).all()
        assert ((h.low >= 0) & (h.low <= np.minimum(h.open, h.close))).all()
        assert (np.isfinite(h.high) & (h.high >= np.maximum(h.open, h.close))).all()
    assert sound > 50
