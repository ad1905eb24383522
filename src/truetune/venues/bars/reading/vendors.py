"""What vendors' exports mean but do not say. Names here are `name_key`s unless they have underscores."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from truetune.io.tables import TextTable


@dataclass(frozen=True)
class Vendor:
    name: str = ""
    marks: str = ""  # the columns that together tell its files
    columns: Mapping[str, str] = field(default_factory=dict)  # our name -> its names, the preferred first
    stamped_at_end: bool = False  # of bars faster than daily
    volume_parts: tuple[str, ...] = ()  # extra columns that sum to the volume
    fixed_point: float = 1.0  # what prices are multiplied by where they are written as whole numbers
    signed_midpoints: bool = False  # a minus marks a bid-ask midpoint, and 0 no price
    total_returns: tuple[str, ...] = ()  # extra columns with the holder's return since the last price
    delisting_return: str = ""  # an extra column with what a holder got after the last price
    exact_case: bool = False  # symbols that differ in case are never one
    spreads: str = ""  # a pattern for symbols that are the difference of two prices
    continuous: str = ""  # a pattern for symbols that roll, unadjusted, as `instrument_id` changes


_CRSP_COLUMNS = {
    "symbol": "permno",
    "time": "date dlycaldt mthcaldt caldt",
    "open": "openprc dlyopen",
    "high": "askhi dlyhigh",
    "low": "bidlo dlylow",
    "close": "prc dlyprc mthprc",
    "volume": "vol dlyvol mthvol",
}
_CRSP = Vendor(
    "CRSP",
    "permno",
    _CRSP_COLUMNS,
    signed_midpoints=True,
    total_returns=("ret", "dlyret", "dly_ret", "mthret", "mth_ret"),
    delisting_return="dlret",
)
_NSE_COLUMNS = {"time": "date1", "series": "series", "volume": "ttltrdqnty tottrdqty totaltradedquantity"}
VENDORS = (
    _CRSP,
    replace(_CRSP, marks="prc"),
    Vendor(
        "Databento",
        "tsevent open close",
        {"time": "tsevent", "symbol": "symbol instrumentid"},
        fixed_point=1e9,
        spreads=r"\w+[FGHJKMNQUVXZ]\d\d?-\w+|\w+:.+",
        continuous=r".+\.[cnv]\.\d+",
    ),
    Vendor("Polygon", "ticker windowstart", {"time": "windowstart"}, exact_case=True),
    Vendor("TradeStation", "date time close up down", stamped_at_end=True, volume_parts=("up", "down")),
    Vendor("TradeStation", "date time close vol oi", stamped_at_end=True),
    Vendor("NSE", "series symbol", _NSE_COLUMNS),
    Vendor("NSE", "series prevclose", _NSE_COLUMNS),
    Vendor(
        "NSE",
        "tckrsymb clspric",
        {"time": "traddt", "symbol": "tckrsymb", "series": "sctysrs", "volume": "ttltradgvol"}
        | {"open": "opnpric", "high": "hghpric", "low": "lwpric", "close": "clspric"},
    ),
    Vendor("Tushare", "tscode tradetime", {"time": "tradetime", "symbol": "tscode"}, stamped_at_end=True),
    Vendor("Tushare", "tscode", {"symbol": "tscode"}),
)
_ANY_OTHER = Vendor()

# The columns that follow the time in files with no header. Some are known only beside an epoch.
_BAR = "open high low close"
HEADERLESS = ("close", _BAR, f"{_BAR} volume")
HEADERLESS_AFTER_AN_EPOCH = (
    f"{_BAR} volume trades",  # Kraken's archive
    f"{_BAR} vwap volume count",  # Kraken's API
)
BINANCE = f"{_BAR} volume close_time quote_volume count taker_buy_volume taker_buy_quote_volume ignore"

# Extra columns with the last close as the exchange restates it for a split or a dividend.
REFERENCE_CLOSES = ("pre_close", "preclose", "前收盘", "前收盘价")
# NSE moves a share between these series, and lists its bonds and warrants under others.
SHARE_SERIES = ("EQ", "BE", "BZ", "SM", "ST")


def vendor_of(table: TextTable) -> Vendor:
    keys = {column.key for column in table.columns}
    return next((vendor for vendor in VENDORS if keys.issuperset(vendor.marks.split())), _ANY_OTHER)
