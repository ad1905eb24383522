"""Polymarket's events, by series or by tag."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from typing import Any, ClassVar

import orjson

from truetune.core.clock import DAY, SECOND
from truetune.io.downloads import Query
from truetune.venues.markets.sources.events import (
    Contract,
    ContractQuote,
    Event,
    EventSource,
    Span,
    seconds,
    windows,
)

_LONGEST_WINDOW = 15 * DAY // SECOND


def _listed(value: Any) -> list[Any]:
    """Gamma writes most lists as JSON inside a string."""
    return list((orjson.loads(value) if value and isinstance(value, str) else value) or ())


def _token(market: Any) -> str | None:
    """The id of the first outcome, if the market has two and has been put on the order book."""
    ids = _listed(market.get("positionIds" if market.get("version") == "v2" else "clobTokenIds"))
    return str(ids[0]) if len(ids) == 2 else None


def _payout(market: Any) -> float:
    """What the first outcome paid. Until a market is resolved, the same field holds its last price."""
    prices = [float(price) for price in _listed(market.get("outcomePrices"))]
    if not market.get("closed") or abs(sum(prices) - 1) > 1e-3:
        return math.nan
    status = market.get("resolutionStatus") or market.get("umaResolutionStatus")
    # The oldest markets have no status, and settled a hair from 0 or 1.
    is_resolved = status in ("resolved", "settled") if status else min(prices) < 1e-4
    return round(prices[0], 4) if is_resolved else math.nan


def _fee_rate(market: Any) -> float:
    if market.get("feesEnabled") is False:
        return 0.0
    if not (fees := market.get("feeSchedule")):
        return math.nan
    # A steeper curve is charged as the plain one that meets it at even odds, and is dearer elsewhere.
    return float(fees["rate"] * 0.25 ** (fees["exponent"] - 1))


class Polymarket(EventSource):
    name = "polymarket"
    intervals = ("3h", "1m", "5m", "30m", "12h")
    days_kept: ClassVar[dict[str, int]] = {"1m": 7, "5m": 60, "30m": 90}
    earliest = date(2022, 11, 1)

    def connect(self) -> None:
        self._gamma = self.service("https://gamma-api.polymarket.com", per_second=10)
        self._data = self.service("https://data-api.polymarket.com", per_second=10)

    @staticmethod
    def canonical(name: str) -> str:
        return name.lower()

    def events(self, name: str, start: int) -> Iterator[Event]:
        series = self._gamma.get("/series", {"slug": name, "exclude_events": "true"})
        query: dict[str, str | int] = {"series_id": series[0]["id"]} if series else {"tag_slug": name}
        query |= {"end_date_min": f"{datetime.fromtimestamp(start, UTC):%Y-%m-%dT%H:%M:%SZ}", "limit": 100}
        for closed in ("true", "false"):  # the open ones last, so that their books are fresh
            pages = self._gamma.pages(
                "/events/keyset", query | {"closed": closed}, "events", "next_cursor", "after_cursor"
            )
            for event in pages:
                markets, exclusive = filter(_token, event.get("markets") or ()), bool(event.get("negRisk"))
                yield Event(
                    event["slug"], exclusive, [self._contract(each, exclusive) for each in markets].copy
                )

    def _contract(self, market: Any, exclusive: bool) -> Contract:
        payout, backed = _payout(market), f"{market['question']} {_listed(market['outcomes'])[0]}"
        closed = seconds(market.get("closedTime") or market["updatedAt"]) if market.get("closed") else None
        is_open = market.get("active") and market.get("acceptingOrders") and not closed
        return Contract(
            id=market["conditionId"],
            label=(exclusive and market.get("groupItemTitle")) or backed,
            fee_rates=[(0, _fee_rate(market))],
            opened=seconds(market["createdAt"]) or 0,
            due=seconds(market.get("endDate")),
            closed=closed,
            settled=None if math.isnan(payout) else closed,
            payout=payout,
            book=(market.get("bestBid") or 0.0, market.get("bestAsk") or 1.0) if is_open else None,
            feed=str(_token(market)),
        )

    def history(self, spans: Sequence[Span]) -> Iterator[ContractQuote]:
        step = self.step
        for contract, since, until in spans:
            for start, stop in windows(since - since % step - step, until - until % step, _LONGEST_WINDOW):
                query: Query = {
                    "token_id": contract.feed,
                    "start": start,
                    "end": stop,
                    "bucket_seconds": step,
                }
                for point in self._data.pages(
                    "/v2/prices-history", query, "data", "pagination.next_cursor", "cursor"
                ):
                    # A bucket is stamped at its start but priced within it. A point of no width may be the payout.
                    if width := point["resolution_seconds"]:
                        known = point["timestamp"] + width
                        yield ContractQuote(contract.id, known, float(point["price"]), math.nan, math.nan)
