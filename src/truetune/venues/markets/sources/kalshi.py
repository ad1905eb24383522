"""Kalshi's events, by series."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from functools import partial
from operator import itemgetter
from time import time
from typing import Any
from urllib.parse import quote

from truetune.io.downloads.service import Query
from truetune.venues.markets.sources.events import Contract, Event, EventSource, Span, seconds, windows
from truetune.venues.markets.sources.kalshi_terms import announced_closes, fee_rates, likely_close, usual_lead
from truetune.venues.markets.sources.stored import FeeRates, Quote

_API = "/trade-api/v2"
_LIVE, _ARCHIVED = "live", "archived"  # markets that settled months ago move to other endpoints
_PERIODS = 4800  # a request may span 5,000
_BATCH_MARKETS, _BATCH_CANDLES = 100, 10_000


class Kalshi(EventSource):
    name = "kalshi"
    intervals = ("1h", "1m", "1d")
    earliest = date(2021, 1, 1)

    def connect(self) -> None:
        self._api = self.service("https://external-api.kalshi.com", per_second=10)

    def _list(self, path: str, rows: str, query: Query) -> Iterator[Any]:
        return self._api.pages(_API + path, query, rows, "cursor", "cursor")

    def events(self, name: str, start: int) -> Iterator[Event]:
        series = self._api.get(f"{_API}/series/{name}")["series"]
        query: Query = {"series_ticker": name, "show_historical": "true"}
        series_changes = self._api.get(f"{_API}/series/fee_changes", query)["series_fee_change_arr"] or ()
        event_changes = defaultdict(list)
        for change in self._list("/events/fee_changes", "event_fee_changes", {}):
            event_changes[change["event_ticker"]].append(change)

        cutoff = seconds(self._api.get(f"{_API}/historical/cutoff")["market_settled_ts"])
        needs_archive = cutoff is None or start < cutoff
        query = {"series_ticker": name, "with_nested_markets": "true", "limit": 200}
        # Kalshi does not say whether this filter sees archived markets.
        events = list(
            self._list("/events", "events", {**query, "min_close_ts": None if needs_archive else start})
        )
        lead = usual_lead(events)
        if any((event.get("fee_type_override") or series.get("fee_type")) == "flat" for event in events):
            self.notes.append(
                f"{name} has a flat fee, whose size Kalshi's answers do not give. Its fee_rate is that of the "
                "usual curve; look the fee up, and set costs."
            )

        def contracts(event: Any) -> list[Contract]:
            ticker = event["event_ticker"]
            feeds = {market["ticker"]: (market, _LIVE) for market in event.get("markets") or ()}
            if needs_archive:  # an event can have markets of both kinds
                old = self._list("/historical/markets", "markets", {"event_ticker": ticker, "limit": 1000})
                feeds |= {market["ticker"]: (market, _ARCHIVED) for market in old}
            rates = fee_rates(series, series_changes, event, event_changes[ticker], time())
            closes = announced_closes([market for market, _ in feeds.values()])
            return [
                _contract(market, feed, rates, due, lead)
                for (market, feed), due in zip(feeds.values(), closes, strict=True)
            ]

        for event in events:
            yield Event(event["event_ticker"], event["mutually_exclusive"], partial(contracts, event))

    def history(self, spans: Sequence[Span]) -> Iterator[Quote]:
        live = sorted((span for span in spans if span.contract.feed == _LIVE), key=lambda span: span.since)
        for first in range(0, len(live), _BATCH_MARKETS):
            yield from self._live_history(live[first : first + _BATCH_MARKETS])
        for span in spans:
            if span.contract.feed == _ARCHIVED:
                yield from self._archived_history(span)

    def _live_history(self, spans: Sequence[Span]) -> Iterator[Quote]:
        # A window holds the candles at both of its ends, and may be given one from before its start.
        periods = min(_BATCH_CANDLES // len(spans) - 2, _PERIODS)
        since, until = min(span.since for span in spans), max(span.until for span in spans)
        for start, stop in windows(since, until, periods * self.step):
            if tickers := [span.contract.id for span in spans if span.since <= stop and start < span.until]:
                answer = self._api.get(
                    f"{_API}/markets/candlesticks",
                    {"market_tickers": ",".join(tickers), **self._window(start, stop)},
                    has_rows=lambda answer: any(each["candlesticks"] for each in answer["markets"] or ()),
                )
                for market in answer["markets"] or ():
                    yield from _quotes(market["market_ticker"], market["candlesticks"])

    def _archived_history(self, span: Span) -> Iterator[Quote]:
        path = f"{_API}/historical/markets/{quote(span.contract.id)}/candlesticks"
        for start, stop in windows(span.since, span.until, _PERIODS * self.step):
            answer = self._api.get(path, self._window(start, stop), has_rows=itemgetter("candlesticks"))
            yield from _quotes(span.contract.id, answer["candlesticks"])

    def _window(self, start: int, stop: int) -> Query:
        return {"start_ts": start, "end_ts": stop, "period_interval": self.step // 60}


def _contract(market: Any, feed: str, rates: FeeRates, due: int | None, lead: int) -> Contract:
    payout = market.get("settlement_value_dollars") or {"yes": 1, "no": 0}.get(market["result"])
    is_open, is_settled = market["status"] == "active", market["status"] == "finalized" and payout is not None
    return Contract(
        id=market["ticker"],
        label=market["ticker"],
        fee_rates=rates,
        opened=seconds(market["open_time"]) or 0,
        due=due,
        likely_due=likely_close(market, lead),
        closed=seconds(market["close_time"]),
        settled=seconds(market.get("settlement_ts") or market["latest_expiration_time"])
        if is_settled
        else None,
        payout=float(payout) if is_settled and payout is not None else math.nan,
        book=(float(market["yes_bid_dollars"]), float(market["yes_ask_dollars"])) if is_open else None,
        feed=feed,
    )


def _quotes(ticker: str, candles: Any) -> Iterator[Quote]:
    for candle in candles or ():
        yield Quote(
            ticker, candle["end_period_ts"], math.nan, _last(candle["yes_bid"]), _last(candle["yes_ask"])
        )


def _last(side: Any) -> float:
    """A live candle's `close`, where it has one, is in cents. A historical candle's is in dollars."""
    return float(side["close_dollars" if "close_dollars" in side else "close"] or math.nan)
