"""Features of volume, order flow, quotes and funding."""

import math

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.clock import DAY
from truetune.core.jit import kernel
from truetune.venues.bars.features.prices import log_return
from truetune.venues.bars.features.rolling import mean, over, spread, z_score
from truetune.venues.bars.history import FUNDING_COLUMN
from truetune.venues.bars.indicators import lag, whole_period
from truetune.venues.bars.views import Bars

_TAKER_COLUMNS = ("taker_buy_volume", "taker_buy_base_asset_volume", "taker_buy_base_volume")


def order_flow(bars: Bars, period: int = 1) -> Floats:
    """Buying less selling as a share of the volume: takers' where the file has it, else body over range."""
    taken = [bars[name] for name in _TAKER_COLUMNS if name in bars.columns]
    lean = over(bars.close - bars.open, bars.high - bars.low)
    net = 2 * taken[0] - bars.volume if taken else lean * bars.volume
    return over(mean(net, period), mean(bars.volume, period))


def vpin(bars: Bars, bucket_bars: float = 6, buckets: int = 50, period: int = 60) -> Floats:
    """The one-sidedness of the last full buckets of volume (Easley, Lopez de Prado and O'Hara, 2012).

    A bucket holds the volume of `bucket_bars` usual bars. The usual volume and price change are those of
    the last `period` bars.
    """
    change = bars.close - lag(bars.close)
    sizes = mean(bars.volume, period) * bucket_bars
    return bucket_imbalance(over(change, spread(change, period)), bars.volume, sizes, buckets)


def bucket_imbalance(moves: Floats, volume: Floats, sizes: Floats, buckets: int) -> Floats:
    """VPIN from price changes in standard deviations. A bucket takes the size of the bar that opens it."""
    out, ring = np.full(len(moves), np.nan), np.zeros((2, whole_period(buckets)))
    _fill_buckets(moves, np.array(volume), sizes, ring[0], ring[1], out)
    return out


@kernel
def _fill_buckets(
    moves: Floats, volume: Floats, sizes: Floats, imbalances: Floats, volumes: Floats, out: Floats
) -> None:
    count, done, size, room, net, latest = len(volumes), 0, 0.0, 0.0, 0.0, math.nan
    for bar in range(len(moves)):
        lean = math.erf(moves[bar] / math.sqrt(2))  # the share bought less the share sold
        left = volume[bar] if sizes[bar] > 0 and not math.isnan(lean) else 0.0
        while left > 0:
            if room == 0:
                size = room = sizes[bar]
                left = min(left, count * size + left % size)  # any more would only be overwritten
            poured = min(left, room)
            net, left, room = net + lean * poured, left - poured, room - poured
            if room == 0:
                imbalances[done % count], volumes[done % count] = abs(net), size
                done, net = done + 1, 0.0
                if done >= count:
                    latest = imbalances.sum() / volumes.sum()
        out[bar] = latest


def volume_z(bars: Bars, period: int = 60) -> Floats:
    """The volume in standard deviations from its mean."""
    return z_score(bars.volume, period)


def vwap_distance(bars: Bars, period: int = 48) -> Floats:
    """How far the close lies above the volume-weighted price, as a share of it."""
    typical = (bars.high + bars.low + bars.close) / 3
    traded = mean(bars.volume, period)
    return over(bars.close * traded - mean(typical * bars.volume, period), bars.close * traded)


def illiquidity(bars: Bars, period: int = 20) -> Floats:
    """The price move for each million traded (Amihud, 2002), as a logarithm."""
    impact = over(mean(np.abs(log_return(bars)), period), mean(bars.close * bars.volume, period))
    return np.log(impact * 1e6 + 1e-12)


def roll_spread(bars: Bars, period: int = 60) -> Floats:
    """The bid-ask spread that the bounce of the closes implies (Roll, 1984), as a share."""
    returns = log_return(bars)
    return 2 * np.sqrt(np.maximum(-mean(returns * lag(returns), period), 0))


def quoted_spread(bars: Bars) -> Floats:
    """From the columns `bid` and `ask`, in basis points."""
    return 2e4 * over(bars["ask"] - bars["bid"], bars["ask"] + bars["bid"])


def microprice(bars: Bars) -> Floats:
    """How far the size-weighted quote lies above the middle, in basis points; needs `bid_size` and `ask_size`."""
    imbalance = over(bars["bid_size"] - bars["ask_size"], bars["bid_size"] + bars["ask_size"])
    return quoted_spread(bars) / 2 * imbalance


def basis(bars: Bars) -> Floats:
    """The logarithm of the close over the column `spot`."""
    return np.asarray(np.log(bars.close / bars["spot"]))


def funding_rate(bars: Bars) -> Floats:
    """The latest rate, from the column `funding_rate` or else from the payments of `costs.funding`."""
    if "funding_rate" in bars.columns or FUNDING_COLUMN not in bars.columns:
        rates = bars["funding_rate"]
    else:
        # A bar is also charged what falls due in a hole after it, which its close could not know.
        rates = lag(np.where(bars[FUNDING_COLUMN] == 0, np.nan, bars[FUNDING_COLUMN]))
    return np.asarray(pd.Series(rates).ffill())


def funding_z(bars: Bars, days: float = 30) -> Floats:
    """`funding_rate` in standard deviations from its mean."""
    return z_score(funding_rate(bars), max(round(days * DAY / bars.bar_length), 2))
