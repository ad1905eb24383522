"""Kalshi's events, by series."""

import math
from collections.abc import Iterator
from datetime import date
from functools import partial
from typing import Any
from urllib.parse import quote

from truetune.markets.fees import KALSHI_RATE
from truetune.markets.sources.events import Contract, Event, EventSource, Quote, seconds, windows

_CANDLES = 4800  # a request may span 5,000


class Kalshi(EventSource):
    name = "kalshi"
    intervals = ("1h", "1m", "1d")
    earliest = date(2021, 1, 1)

    def connect(self) -> None:
        self._api = self.service("https://api.elections.kalshi.com", per_second=10)

    def _list(self, path: str, rows: str, **query: str | int) -> Iterator[Any]:
        return self._api.pages(f"/trade-api/v2{path}", query, rows, "cursor", "cursor")

    def events(self, name: str, start: int) -> Iterator[Event]:
        rate = KALSHI_RATE * self._api.get(f"/trade-api/v2/series/{name}")["series"]["fee_multiplier"]

        def contracts(event: Any) -> list[Contract]:
            # Markets that settled months ago move to other endpoints, and an event can have some in each.
            old = self._list("/historical/markets", "markets", event_ticker=event["event_ticker"], limit=1000)
            tiers = ((old, "/historical"), (event.get("markets") or (), f"/series/{name}"))
            latest = {market["ticker"]: (market, tier) for markets, tier in tiers for market in markets}
            return [self._contract(market, tier, rate) for market, tier in latest.values()]

        query: dict[str, Any] = {"series_ticker": name, "min_close_ts": start, "with_nested_markets": "true"}
        for event in self._list("/events", "events", limit=200, **query):
            yield Event(event["event_ticker"], event["mutually_exclusive"], partial(contracts, event))

    def _contract(self, market: Any, tier: str, rate: float) -> Contract:
        close, is_open = seconds(market["close_time"]), market["status"] == "active"
        payout = market.get("settlement_value_dollars") or {"yes": 1, "no": 0}.get(market["result"])
        is_settled = market["status"] == "finalized" and payout is not None
        expiry = market.get("expected_expiration_time") or market["latest_expiration_time"]
        return Contract(
            id=market["ticker"],
            label=market["ticker"],
            fee_rate=rate,
            opened=seconds(market["open_time"]) or 0,
            due=seconds(expiry) if market["can_close_early"] else close,
            closed=close,
            settled=seconds(market.get("settlement_ts") or market["latest_expiration_time"])
            if is_settled
            else None,
            payout=float(payout) if is_settled and payout is not None else math.nan,
            book=(float(market["yes_bid_dollars"]), float(market["yes_ask_dollars"])) if is_open else None,
            history=partial(
                self._history, f"/trade-api/v2{tier}/markets/{quote(market['ticker'])}/candlesticks"
            ),
        )

    def _history(self, path: str, since: int, until: int) -> Iterator[Quote]:
        for start, stop in windows(since, until, _CANDLES * self.step):
            query = {"start_ts": start, "end_ts": stop, "period_interval": self.step // 60}
            for candle in self._api.get(path, query, "candlesticks")["candlesticks"] or ():
                yield candle["end_period_ts"], math.nan, _last(candle["yes_bid"]), _last(candle["yes_ask"])


def _last(side: Any) -> float:
    """A live candle's `close`, where it has one, is in cents. A historical candle's is in dollars."""
    return float(side["close_dollars" if "close_dollars" in side else "close"] or math.nan)
