"""Undoes vendors' conventions, drops the rows that are not bars, and mends or refuses impossible bars."""

import re

import numpy as np

from truetune.core.arrays import Bools, Floats
from truetune.core.clock import DAY, HOUR, format_time
from truetune.core.errors import DataError
from truetune.venues.bars.reading.rows import PRICES, Rows

_LEAST_FIXED_POINT = 1e6  # no price in plain units is this large
_GROSS = 1.4  # a close this many times outside its bar's range is no rounding or late print
_NO_PRICE = (-1, -9, -99, -99.99, -999, -999.99, -9999, -99999)  # as vendors mark a blank
_AS_A_FUTURE = "If it is a future, set account.multiplier, and it trades in points"
STRAY = 8.0  # a high or low this many times from its close is more likely a slip of the decimal mark


def undo_conventions(rows: Rows) -> None:
    vendor, values = rows.vendor, rows.values
    for name in values.keys() & PRICES:
        prices = values[name]
        if vendor.signed_midpoints:
            values[name] = np.where(prices == 0, np.nan, np.abs(prices))
        elif vendor.fixed_point != 1 and (np.abs(prices) >= _LEAST_FIXED_POINT).any():
            # The largest 64-bit integer stands for no price.
            values[name] = np.where(prices >= 2.0**63, np.nan, prices / vendor.fixed_point)
    if vendor.volume_parts and "volume" not in values:
        values["volume"] = np.sum([rows.numbers(name) for name in vendor.volume_parts], axis=0)
    if "volume" in values:  # Interactive Brokers and CRSP write a negative number for none
        values["volume"] = np.where(values["volume"] < 0, np.nan, values["volume"])
    if vendor.delisting_return in rows.extras:
        _book_delisting(rows)


def _book_delisting(rows: Rows) -> None:
    """Puts what the holder got into the last bar, and withholds the column, which is known only later."""
    vendor, close = rows.vendor, rows["close"]
    final = rows.numbers(vendor.delisting_return)[-1]
    del rows.extras[vendor.delisting_return]
    priced = np.flatnonzero(close > 0)
    if final >= -1 and final != 0 and len(priced):  # codes such as -66 stand for no value
        for name in rows.values.keys() & PRICES:
            rows.values[name][-1] = close[priced[-1]] * (1 + final) if name == "close" else np.nan
        for name in rows.extras.keys() & vendor.total_returns:
            rows.extras[name] = rows.numbers(name).copy()
            rows.extras[name][-1] = (1 + rows.extras[name][-1]) * (1 + final) - 1


def is_spread(rows: Rows) -> bool:
    """By its name, or by prices that are mostly below 0 and end there."""
    close = rows["close"][~np.isnan(rows["close"])]
    is_negative = 2 * np.count_nonzero(close < 0) > len(close) > 1 and close[-1] < 0
    return bool(is_negative or re.fullmatch(rows.vendor.spreads, rows.symbol))


def is_marker(rows: Rows, prices: Floats) -> Bools:
    """Where a negative number stands for a blank."""
    marks: Bools = np.isin(prices, _NO_PRICE) & ~(rows["high"] > rows["low"])
    return marks


def find_negative_prices(rows: Rows) -> str | None:
    """Why no study can be run on these rows, if a price in them is truly below 0."""
    close, low = rows["close"], rows["low"]
    negative = ((close < 0) & ~is_marker(rows, close)) | ((low < 0) & (close >= 0) & ~np.isin(low, _NO_PRICE))
    if not negative.any():
        return None
    first, last = np.flatnonzero(negative)[[0, -1]].tolist()
    price = close[first] if close[first] < 0 else low[first]
    fault = f"{rows.place(first)}: {rows.symbol} is at {price:g} on {rows.stamp(first)}"
    ratios = "A position is a share of equity, so it needs prices above 0"
    if not (close[:first] > 0).any() or negative.sum() > max(3, 0.1 * len(rows)):
        raise DataError(
            f"{fault}, and below 0 in {negative.sum():,} row(s) in all. {ratios}: give prices, not returns, and "
            "each leg of a spread as its own symbol. If they were back-adjusted by subtraction, even those "
            f"above 0 give wrong returns; give them unadjusted, or adjusted by ratio. {_AS_A_FUTURE}"
        )
    rows.report("negative", negative, lambda row: describe(rows, row))
    before, after = (
        format_time(time - time % DAY) for time in (rows.time[first] - DAY, rows.time[last] + DAY)
    )
    return (
        f"{fault}. {ratios}, and leaving the row out would hide what holders lost. Keep to one side of it, with "
        f"end = {before} or start = {after} under read; if the prices were back-adjusted by subtraction, give "
        f"them adjusted by ratio. {_AS_A_FUTURE}"
    )


def drop_unpriced(rows: Rows) -> None:
    """Drops the rows with no close above 0, but for a fall to 0 at the end, which is a delisting."""
    close = rows["close"]
    priced = close > 0
    if priced.any() and not priced[-1]:
        end = len(rows) - int(priced[::-1].argmax())
        if (zeros := close[end:] == 0).any():
            priced[end + int(zeros.argmax())] = True
    rows.drop("no_price", ~priced)


def drop_duplicates(rows: Rows) -> None:
    repeated = np.diff(rows.time, prepend=rows.time[0] - 1) == 0
    if not repeated.any():
        return
    close = rows["close"]
    differing = repeated & (close != np.roll(close, 1))
    if differing.sum() > max(3, 0.2 * len(rows)):
        row = int(differing.argmax())
        raise DataError(
            f"{rows.place(row)} repeats the time of {rows.place(row - 1)} with another price, as do "
            f"{differing.sum() - 1:,} more rows; if they are other symbols or other times of day, name that "
            'column, as in columns = { symbol = "Name" } or columns = { clock = "Hour" }'
        )
    rows.drop("duplicate", repeated, lambda row: f"close {close[row]:g} after {close[row - 1]:g}")


def drop_forming(rows: Rows, bar_length: int) -> None:
    """Drops a last bar that had not ended when its table was saved, or that is a quote between two bars."""
    if len(rows) < 2:
        return
    opened, saved = int(rows.time[-1]), rows.origin(-1)[0].saved
    earliest = opened - 14 * HOUR if bar_length >= DAY else opened  # a date begins first at UTC+14
    short = np.diff(rows.time) < 0.85 * bar_length
    if earliest <= saved < opened + bar_length or (len(rows) > 10 and short[-1] and not short[:-1].any()):
        rows.drop("forming", np.arange(len(rows)) == len(rows) - 1)


def mend_bars(rows: Rows) -> None:
    """Leaves every bar with low <= open, close <= high, falling back on the close alone."""
    open_, high, low, close = (rows[name] for name in PRICES)
    has_range = not (np.isnan(high).all() or np.isnan(low).all())
    top, bottom = np.maximum(open_, close), np.minimum(open_, close)
    if not has_range:
        high, low = top, bottom
        rows.report("no_range", open_ > 0)
    delisted = close == 0
    complete = (open_ > 0) & (high > 0) & ((low > 0) | (delisted & (low == 0)))
    slack = 1 + 1e-6  # vendors adjust in single precision
    outside = (top > high * slack) | (bottom * slack < low)
    if (outside := outside & complete).any() or not complete.all():
        _refuse_contradictions(rows, outside)
    stray = (high > STRAY * close) | (low * STRAY < close)
    stray[stray] = ~rows.is_rush(np.flatnonzero(stray))  # a flash crash that was traded
    impossible = outside | (stray & complete & ~delisted)
    rows.report("impossible", impossible, lambda row: describe(rows, row))
    rows.report("no_open", ~complete & ~delisted)
    rows.report("delisting", delisted)
    sound = complete & ~impossible
    for name, prices in (("open", open_), ("high", np.maximum(high, top)), ("low", np.minimum(low, bottom))):
        rows.values[name] = np.where(sound, prices, close)


def _refuse_contradictions(rows: Rows, outside: Bools) -> None:
    high, low, close = rows["high"], rows["low"], rows["close"]
    gross = (high > 0) & (low > 0) & ((close > high * _GROSS) | (close * _GROSS < low))
    is_habit = outside.sum() > max(10, 0.25 * len(rows))
    if gross.any() or is_habit:
        row = int((gross if gross.any() else outside).argmax())
        others = f", like {outside.sum() - 1:,} more rows" if is_habit else ""
        raise DataError(
            f"{rows.place(row)}: {describe(rows, row)} cannot be one bar{others}. Correct or remove it; "
            "if only the close is adjusted, give the raw one as Close and the adjusted one as Adj Close; "
            "if the columns are mixed up, name them with columns"
        )


def describe(rows: Rows, row: int) -> str:
    return ", ".join(f"{name} {rows.values[name][row]:.8g}" for name in PRICES if name in rows.values)


def find_padding(rows: Rows) -> Bools:
    """The flat bars with no volume. Call it before `mend_bars`, which flattens bars that did trade."""
    volume, close = rows["volume"], rows["close"]
    active = volume > 0
    if not active.any():
        rows.values.pop("volume", None)
        return active
    # Before the first volume, a moving price means that the vendor had no volumes yet.
    still = (close == np.roll(close, 1)) | (np.arange(len(rows)) >= active.argmax() - 1)
    padded: Bools = (volume == 0) & ~(rows["high"] > rows["low"]) & still & (close > 0)
    rows.report("padded", padded)
    return padded
