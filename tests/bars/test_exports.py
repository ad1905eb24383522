"""Vendors' files, with invented numbers, read with no options."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.making import ready, walk
from truetune.core.errors import DataError
from truetune.venues.bars.reading import ReadOptions, read_bars

OHLCV = ["open", "high", "low", "close", "volume"]
DAILY = walk(20).round(2).assign(volume=np.arange(1000, 1020))
FAST = DAILY.set_axis(pd.date_range("2024-03-15 14:00", periods=20, freq="5min"))


def assert_reads_as(source, expected, symbol=None):
    histories = {history.symbol: history for history in read_bars(source).histories}
    history = histories[symbol] if symbol else next(iter(histories.values()))
    assert history.time.tolist() == expected.index.as_unit("ns").asi8.tolist()
    assert np.column_stack([getattr(history, name) for name in OHLCV]) == approx(expected[OHLCV].to_numpy())


def write(header, line, bars, name="export.csv", mode="w"):
    with Path(name).open(mode, encoding="utf-8") as file:
        file.write(f"{header}\n" if header else "")
        for time, (o, h, low, c, v) in zip(bars.index, bars.itertuples(index=False), strict=True):
            times = {"t": time, "s": time.value // 10**9, "end": time + pd.Timedelta("5min")}
            times["ny"] = time.tz_localize("UTC").tz_convert("America/New_York")
            print(line.format(o=o, h=h, l=low, c=c, v=v, rest=v - 7, **times), file=file)
    return name


EXPORTS = {
    "Interactive Brokers": (
        "date,open,high,low,close,volume,average,barCount",
        "{ny:%Y%m%d  %H:%M:%S} US/Eastern,{o},{h},{l},{c},{v},{c},5",
        FAST,
    ),
    "Polygon": ("ticker,volume,open,close,high,low,window_start", "A,{v},{o},{c},{h},{l},{s}000000000", FAST),
    "Polygon's API": ("v,vw,o,c,h,l,t,n", "{v},{c},{o},{c},{h},{l},{s}000,3", FAST),
    "Databento": (
        "ts_event,rtype,instrument_id,open,high,low,close,volume",
        "{t:%FT%T}.000000000Z,33,7,{o},{h},{l},{c},{v}",
        FAST,
    ),
    "TradeStation": (
        "Date,Time,Open,High,Low,Close,Up,Down",
        "{end:%m/%d/%Y,%H:%M},{o},{h},{l},{c},7,{rest}",
        FAST,
    ),
    "TradeStation daily": (
        "Date,Time,Open,High,Low,Close,Vol,OI",
        "{t:%m/%d/%Y},16:00,{o},{h},{l},{c},{v},0",
        DAILY,
    ),
    "Kraken": ("", "{s},{o},{h},{l},{c},{v},4", FAST),
    "Kraken's API": ("", "{s},{o},{h},{l},{c},{c},{v},4", FAST),
    "NSE": (
        "SYMBOL,SERIES,OPEN,HIGH,LOW,CLOSE,LAST,TOTTRDQTY,TOTTRDVAL,TIMESTAMP,",
        "A,EQ,{o},{h},{l},{c},1,{v},5,{t:%d-%b-%Y},",
        DAILY,
    ),
    "NSE since 2024": (
        "TradDt,BizDt,TckrSymb,SctySrs,OpnPric,HghPric,LwPric,ClsPric,LastPric,TtlTradgVol",
        "{t:%F},{t:%F},A,EQ,{o},{h},{l},{c},1,{v}",
        DAILY,
    ),
    "Tushare": (
        ",ts_code,trade_date,open,high,low,close,vol",
        "0,000001.SZ,{t:%Y%m%d},{o},{h},{l},{c},{v}",
        DAILY,
    ),
    "Tushare minutes": (
        "ts_code,trade_time,open,close,high,low,vol",
        "000001.SZ,{end},{o},{c},{h},{l},{v}",
        FAST,
    ),
    "Stooq": ("Data,Otwarcie,Najwyzszy,Najnizszy,Zamkniecie,Wolumen", "{t:%F},{o},{h},{l},{c},{v}", DAILY),
    "Stooq minutes": (
        "Data,Czas,Otwarcie,Najwyższy,Najniższy,Zamknięcie,Wolumen",
        "{t:%F,%T},{o},{h},{l},{c},{v}",
        FAST,
    ),
    "CRSP": (
        "PERMNO,date,TICKER,BIDLO,ASKHI,PRC,VOL,OPENPRC",
        "10001,{t:%Y%m%d},,-{l},-{h},-{c},{v},{o}",
        DAILY,
    ),
    "no name for the time": ("Date,Open,High,Low,Close,Volume", "{t:%F,%T},{o},{h},{l},{c},{v}", FAST),
}


@pytest.mark.parametrize("vendor", EXPORTS)
def test_an_export_needs_no_options(vendor):
    assert_reads_as(write(*EXPORTS[vendor]), EXPORTS[vendor][2])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_workbook_is_read_below_its_title_and_beside_its_notes():
    with pd.ExcelWriter("ACME.xlsx") as book:
        pd.DataFrame({"Notes": ["Prices in euros"]}).to_excel(book, sheet_name="About")
        pd.DataFrame([["ACME history"]]).to_excel(book, sheet_name="Bars", index=False, header=False)
        DAILY.rename_axis("Date").to_excel(book, sheet_name="Bars", startrow=2, startcol=1)
    assert_reads_as("ACME.xlsx", DAILY, "ACME")
    with pd.ExcelWriter("two.xlsx") as book:
        for name in "AB":
            DAILY.to_excel(book, sheet_name=name)
    with pytest.raises(DataError, match="each of the sheets A, B"):
        read_bars("two.xlsx")


def test_feather_and_json_are_read_but_a_manifest_is_not():
    Path("all").mkdir()
    rows = [
        [time.value // 10**6, *bar] for time, bar in zip(FAST.index, FAST.to_numpy().tolist(), strict=True)
    ]
    Path("all/A_B-5m.json.gz").write_bytes(gzip.compress(json.dumps(rows).encode()))
    assert_reads_as("all", FAST, "A_B-5m")
    FAST.reset_index(names="date").to_json("all/objects.json", orient="records", date_format="iso")
    assert_reads_as("all/objects.json", FAST)
    FAST.tz_localize("UTC").reset_index(names="date").to_feather("all/C.feather")
    assert_reads_as("all", FAST, "C")
    assert tt.check_data("all")["symbols"] == ["C"]


def test_databento_has_billionths_spreads_and_rolls():
    header, whole = "ts_event,instrument_id,open,high,low,close,volume,symbol", FAST.copy()
    whole[OHLCV[:4]] = (FAST[OHLCV[:4]] * 1e9).round().astype(int)
    before = whole[:10].copy()
    before[OHLCV[:4]] = before[OHLCV[:4]] // 20 * 19
    write(header, "{s}000000000,1,{o},{h},{l},{c},{v},CLK4", whole)
    write("", "{s}000000000,2,5,5,5,5,{v},CLK4-CLM4", whole, mode="a")
    write("", "{s}000000000,3,{o},{h},{l},{c},{v},CL.c.0", before, mode="a")
    write("", "{s}000000000,4,{o},{h},{l},{c},{v},CL.c.0", whole[10:], mode="a")
    assert_reads_as("export.csv", FAST, "CLK4")
    rolled, _ = read_bars("export.csv").histories
    assert rolled.close == approx(FAST.close, rel=0.01) and rolled.close[9] == approx(rolled.open[10])


def test_crsp_returns_bring_in_splits_dividends_and_the_delisting():
    Path("crsp.csv").write_text(
        "permno,date,PRC,RET,DLRET\n1,20200131,40,C,\n1,20200228,-22,0.1,\n1,20200331,0,,\n"
        "1,20200430,21,0.0,\n1,20200529,,,-0.3\n"
    )
    assert read_bars("crsp.csv").histories[0].close == approx([21 / 1.1, 21, 21, 14.7])


def test_a_file_a_day_gives_each_security_its_own_bars():
    Path("days").mkdir()
    header = "SYMBOL,SERIES,DATE1,OPEN_PRICE,HIGH_PRICE,LOW_PRICE,CLOSE_PRICE,TTL_TRD_QNTY"
    for day in range(20):
        name, bar = f"days/bhav_{day}.csv", DAILY[day : day + 1]
        write(header, f"FIRM,{'EQ' if day < 15 else 'BE'}," + "{t:%d-%b-%Y},{o},{h},{l},{c},{v}", bar, name)
        for listing in ("FIRM,N2", "FIrM,EQ"):
            write("", listing + ",{t:%d-%b-%Y},9,9,9,9,1", bar, name, "a")
    assert_reads_as("days", DAILY, "FIRM")
    assert tt.check_data("days")["symbols"] == ["FIRM", "FIRM:N2", "FIrM"]
    assert [each.symbol for each in read_bars("days", ReadOptions(symbols="FIrM")).histories] == ["FIrM"]
    Path("days/bhav_7.csv").write_text(Path("days/bhav_7.csv").read_text().replace("9,9,1", "9,x,1"))
    with pytest.raises(DataError, match=r"bhav_7.csv line 3"):
        read_bars("days")


def test_symbols_in_two_cases_with_their_own_prices_are_two():
    assert tt.check_data({"TP": DAILY, "Tp": DAILY * 2})["symbols"] == ["TP", "Tp"]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        *(
            (labels, labels[0])
            for labels in (["5m"], ["1M", "3M"], ["10K"], ["000001"], ["12E345", "12E346"])
        ),
        (["1.5M", "2M"], 1.5e6),
        ([f"{count}K" for count in range(1, 21)], 1000),
        (["5%"], 0.05),
    ],
)
def test_labels_stay_text_and_amounts_become_numbers(cells, first):
    assert read_bars(DAILY.assign(extra=np.resize(cells, 20))).histories[0].extras["extra"][0] == first


@pytest.mark.parametrize(
    "rule",
    [
        lambda bars: bars.volume > bars.sma(5, "volume"),
        lambda bars: bars.df.volume.pct_change() > 0,
        lambda bars: bars.ta("OBV") > 0,
        tt.strategy(universe=True)(lambda universe: universe.volume > 1e6),
    ],
)
@pytest.mark.parametrize("volume", [{"traded": 5}, {"volume": -1}, {"volume": 0}])
def test_a_rule_that_reads_a_missing_volume_is_refused(rule, volume):
    data = {"A": DAILY, "B": DAILY.drop(columns="volume").assign(**volume)}
    with pytest.raises(DataError, match="reads the volume, and none was found for B"):
        ready(rule, data)
    ready(lambda bars: bars.df.close > 100, data)


def test_a_feature_that_reads_a_missing_volume_is_refused():
    def busy(bars):
        return bars.volume > 1e6

    with pytest.raises(DataError, match="the feature 'busy' reads the volume"):
        ready("linear", walk(600).drop(columns="volume"), learn={"features": [busy, "rsi"]}, warmup=None)


def test_a_total_below_a_column_of_symbols_is_no_symbol():
    write("ticker,date,close", "SUM,{t:%Y%m%d},{c}", DAILY)
    write("", "Total,{t:%Y%m%d},2000", DAILY[:1], mode="a")
    assert (tt.check_data("export.csv")["symbols"], tt.check_data("export.csv")["bars"]) == (["SUM"], 20)


def test_a_studys_data_is_checked_as_its_strategy_would_read_it():
    Path("odds.csv").write_text(
        "race,selection,off,sp,result\n"
        + "".join(f"{row // 2},H{row},2024-01-0{1 + row // 2},2,{row % 2}\n" for row in range(8))
    )
    columns = 'columns = { market = "race", time = "off", back = "sp", won = "result" }'
    Path("study.toml").write_text(f'strategy = "price_bias"\ndata = "odds.csv"\n[read]\n{columns}')
    assert tt.check_data("study.toml")["markets"] == 4
