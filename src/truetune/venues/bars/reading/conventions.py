"""Turns a vendor's way of writing prices and volumes into plain ones."""

import re

import numpy as np

from truetune.venues.bars.reading.rows import PRICES, Rows

_LEAST_FIXED_POINT = 1e6  # no price in plain units is this large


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
