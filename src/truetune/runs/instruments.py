"""What a run was tuned on, and so may trade: the symbols of bars, or the kinds of market on an exchange."""

from collections.abc import Collection

from truetune.core.protocols import Data
from truetune.venues.bars.data import BarData
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.tape import MILLISECOND, Recording


def _kind(market: Recording) -> str:
    return f"{market.listing.market_type} in sport {market.listing.sport}"


def beginnings(data: Data) -> dict[str, int]:
    """When each first appears. A panel has none, since its markets are new each day."""
    if isinstance(data, BarData):
        return {each.symbol: int(each.time[0]) for each in data.histories if len(each.time)}
    if isinstance(data, StreamData):
        newest_first = sorted(data.markets, key=lambda market: -market.listing.first_time)
        return {_kind(market): market.listing.first_time * MILLISECOND for market in newest_first}
    return {}


def without_kinds(data: Data, kinds: Collection[str]) -> StreamData:
    assert isinstance(data, StreamData)
    return StreamData.of([market for market in data.markets if _kind(market) not in kinds], data.notes)
