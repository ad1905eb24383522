"""One underlying's quotes, laid out for the simulator, with the volatilities that they imply."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Ints
from truetune.core.digest import digest
from truetune.core.jit import kernel
from truetune.venues.options import layout
from truetune.venues.options.layout import Records
from truetune.venues.options.pricing import black, implied_spread, normal_cdf

_INDEX_DAYS = 30
_FEWEST_DAYS = 5  # nearer to expiry, the tick is too large a part of each price to read a volatility from
_PAIRS = 5  # of a call and a put, nearest the money, whose prices give the forward
_FURTHEST_FORWARD = 0.25  # from the spot


@dataclass(frozen=True, eq=False)
class Chain:
    listings: Records  # by date, and then expiry
    quotes: Records
    roots: tuple[str, ...]
    # For each listing, to its expiry and NaN where unknown: as all strikes imply it, and at the money.
    variance: Floats
    variance_at_the_money: Floats

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, layout.LISTING), np.zeros(0, layout.QUOTE), (), np.zeros(0), np.zeros(0))

    @classmethod
    def of(cls, rows: pd.DataFrame, spot: Floats) -> Self:
        """`rows` are the reader's, and `spot` the underlying's price for each."""
        date, expiry, side, strike, bid, ask = (
            rows[name].to_numpy() for name in ("date", "expiry", "side", "strike", "bid", "ask")
        )
        is_first = (np.diff(date, prepend=-1) != 0) | (np.diff(expiry, prepend=-1) != 0)
        starts, listing = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        listings, quotes = np.zeros(len(starts), layout.LISTING), np.zeros(len(rows), layout.QUOTE)
        listings["date"], listings["expiry"], listings["first_put"] = date[starts], expiry[starts], starts
        listings["first_call"] = starts + np.bincount(listing, side < 0).astype(np.int64)
        listings["stop"] = np.append(starts[1:], len(rows))
        quotes["strike"], quotes["mid"], quotes["half"] = strike, (bid + ask) / 2, (ask - bid) / 2
        quotes["root"] = rows["root"].cat.codes

        by_strike = np.lexsort((side, strike, listing))
        listings["forward"] = _forwards(listing[by_strike], quotes[by_strike], spot[starts])
        forward = listings["forward"][listing]
        _imply(side.copy(), forward, quotes)
        is_sound = (bid > 0) & (side * (strike - forward) >= 0) & np.isfinite(quotes["spread"])
        # A price at its floor implies nothing, so it takes the volatility of the next strike.
        spreads = pd.Series(quotes["spread"][by_strike]).groupby(listing[by_strike])
        quotes["spread"][by_strike] = spreads.ffill().fillna(spreads.bfill()).fillna(0.0)
        chance_below = np.empty(len(rows))
        _slopes(side.copy(), forward, quotes, chance_below)
        quotes["delta"] = np.where(rows["delta"].isna(), np.abs(quotes["slope"]), rows["delta"])

        smile = by_strike[is_sound[by_strike]]
        own, variances = listing[smile], quotes["spread"][smile] ** 2
        return cls(
            listings,
            quotes,
            tuple(rows["root"].cat.categories),
            _mean_over_outcomes(own, chance_below[smile], variances, len(starts)),
            _interpolated(own, strike[smile], variances, np.arange(len(starts)), listings["forward"]),
        )

    def before(self, date: int) -> Self:
        kept = int(np.searchsorted(self.listings["date"], date))
        return replace(
            self,
            listings=self.listings[:kept],
            quotes=self.quotes[: self.listings["stop"][kept - 1] if kept else 0],
            variance=self.variance[:kept],
            variance_at_the_money=self.variance_at_the_money[:kept],
        )

    def digest(self) -> str:
        listed = (self.listings[name] for name in ("date", "expiry", "first_call", "stop"))
        # Our own deltas may differ in their last bits on another machine.
        deltas = self.quotes["delta"].round(3)
        return digest(*listed, *(self.quotes[name] for name in ("strike", "mid", "half")), deltas)

    def index(self, dates: Ints, at_the_money: bool = False) -> Floats:
        """The 30-day volatility on each date, as an index like VIX measures it; NaN where nothing is quoted."""
        usable = self._readable()
        quoted_on = self.listings["date"][usable]
        variance = self.variance_at_the_money if at_the_money else self.variance
        days = (self.listings["expiry"][usable] - quoted_on).astype(float)
        wanted = np.full(len(dates), float(_INDEX_DAYS))
        # Beyond the listed expiries both stop at the nearest, whose volatility is then taken as it is.
        total, length = (
            _interpolated(quoted_on, days, each, dates, wanted) for each in (variance[usable], days)
        )
        return np.asarray(np.sqrt(total / length * 365))

    def daily_volatility(self, dates: Ints, weekmask: str) -> Floats:
        """What the nearest expiry promises for each trading day that it has left."""
        usable = self._readable()
        quoted_on, expiry = (self.listings[name][usable] for name in ("date", "expiry"))
        left = np.maximum(np.busday_count(quoted_on.astype("M8[D]"), expiry.astype("M8[D]"), weekmask), 1)
        return np.asarray(
            np.sqrt(_interpolated(quoted_on, left, self.variance[usable] / left, dates, np.zeros(len(dates))))
        )

    def _readable(self) -> Ints:
        """The listings that show a volatility, without those about to expire where a day has others."""
        date, days = self.listings["date"], self.listings["expiry"] - self.listings["date"]
        shown = np.isfinite(self.variance) & (days > 0)
        lasting = shown & (days >= _FEWEST_DAYS)
        return np.flatnonzero(lasting | (shown & ~np.isin(date, date[lasting])))


def _forwards(listing: Ints, quotes: Records, spot: Floats) -> Floats:
    """By put-call parity, which holds the dividends and the rate. A put stands just before its call."""
    puts = np.flatnonzero((np.diff(listing) == 0) & (np.diff(quotes["strike"]) == 0))
    own, strike = listing[puts], quotes["strike"][puts]
    implied = pd.Series(strike + quotes["mid"][puts + 1] - quotes["mid"][puts])
    is_near = pd.Series(np.abs(strike - spot[own])).groupby(own).rank("first") <= _PAIRS
    forward = implied.where(is_near).groupby(own).median().reindex(range(len(spot))).to_numpy(float)
    return np.where(np.abs(forward / spot - 1) < _FURTHEST_FORWARD, forward, spot)


@kernel
def _imply(side: Floats, forward: Floats, quotes: Records) -> None:
    for at in range(len(quotes)):
        quote = quotes[at]
        quote.spread = implied_spread(side[at], forward[at], quote.strike, quote.mid)


@kernel
def _slopes(side: Floats, forward: Floats, quotes: Records, chance_below: Floats) -> None:
    for at in range(len(quotes)):
        quote = quotes[at]
        _, quote.slope, d1 = black(side[at], forward[at], quote.strike, quote.spread)
        chance_below[at] = normal_cdf(quote.spread - d1)


def _mean_over_outcomes(listing: Ints, chance_below: Floats, variances: Floats, count: int) -> Floats:
    """The fair price of variance is the smile's mean over N(-d2) (Fukasawa, 2012), which needs no far strikes."""
    is_first = np.diff(listing, prepend=-1) != 0
    is_last = np.roll(is_first, -1)
    low = np.where(is_first, 0.0, (chance_below + np.roll(chance_below, 1)) / 2)
    high = np.where(is_last, 1.0, (chance_below + np.roll(chance_below, -1)) / 2)
    means = np.bincount(listing, variances * (high - low), count)
    return np.where(means > 0, means, np.nan)


def _interpolated(group: Ints, x: Floats | Ints, y: Floats, wanted: Ints, at: Floats) -> Floats:
    """Within each `wanted` group, and flat beyond its ends; NaN if it has no points. Points rise by group and x."""
    first, stop = np.searchsorted(group, wanted), np.searchsorted(group, wanted, "right")
    found, out = stop > first, np.full(len(wanted), np.nan)
    if found.any():
        first, last = first[found], stop[found] - 1
        # Complex numbers sort by both parts.
        above = np.searchsorted(group + 1j * x, wanted[found] + 1j * at[found])
        low, high = np.clip(above - 1, first, last), np.clip(above, first, last)
        share = np.divide(
            at[found] - x[low], x[high] - x[low], out=np.zeros(len(low)), where=x[high] > x[low]
        )
        out[found] = y[low] + share * (y[high] - y[low])
    return out
