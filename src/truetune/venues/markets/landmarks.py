"""Marks by which the same markets are known again: renamed, filtered, or with other prices or features."""

import numpy as np
import pandas as pd

from truetune.core.arrays import Ints
from truetune.core.clock import DAY

_TELLING_NAME = 10  # characters; a shorter one may be a row number
_TELLING_PRICES = 8  # different ones in a market
_RUN = 40  # markets in a row, whose results chance would not repeat


def landmarks(quotes: pd.DataFrame, names: "pd.Series[str]") -> Ints:
    """From a row a quote, with its `market` and `contract` numbers, `time`, `price` and `payout`."""

    def hashed(table: pd.DataFrame) -> pd.Series:
        return pd.util.hash_pandas_object(table, index=False)

    quotes = quotes.assign(day=quotes["time"] // DAY, price=quotes["price"].round(4))
    markets = (
        quotes.assign(path=hashed(quotes[["day", "price"]]))
        .groupby("market", sort=False)
        .agg(day=("day", "last"), path=("path", "sum"), prices=("price", "nunique"))
    )
    markets["name"] = names
    # Which bin won, by its place among the market's.
    winners = quotes.drop_duplicates("contract").assign(
        place=lambda bins: bins.groupby("market").cumcount() + 1
    )
    markets["result"] = (winners["place"] * (winners["payout"] == 1)).groupby(winners["market"]).sum()
    named = hashed(markets[["name", "day", "result"]])[markets["name"].str.len() >= _TELLING_NAME]
    marks = [named.to_numpy(), markets["path"][markets["prices"] >= _TELLING_PRICES].to_numpy(np.uint64)]
    if len(markets) >= _RUN:
        runs = np.lib.stride_tricks.sliding_window_view(hashed(markets[["day", "result"]]).to_numpy(), _RUN)
        changes = np.convolve(np.diff(markets["result"]) != 0, np.ones(_RUN - 1), "valid")
        weights = np.random.default_rng(0).integers(2**63, size=_RUN, dtype=np.uint64)
        marks.append((runs @ weights)[changes >= _RUN / 4])
    return np.concatenate(marks).view(np.int64)
