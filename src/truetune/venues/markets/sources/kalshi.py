"""Kalshi's events, by series, with closes and fees as traders knew them: its answers show only today's."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from functools import partial
from operator import itemgetter
from time import time
from typing import Any
from urllib.parse import quote

import pandas as pd

from truetune.io.downloads import Query
from truetune.venues.markets.fees import KALSHI_RATE
from truetune.venues.markets.sources.events import (
    Contract,
    ContractQuote,
    Event,
    EventSource,
    FeeRates,
    Span,
    seconds,
    windows,
)

_API = "/trade-api/v2"
_LIVE, _ARCHIVED = "live", "archived"  # markets that settled months ago move to other endpoints
_PERIODS = 4800  # a request may span 5,000
_BATCH_MARKETS, _BATCH_CANDLES = 100, 10_000
_FIXED_CLOSE = re.compile(r"last trading time will be.*regardless of", re.IGNORECASE | re.DOTALL)
_NOT_YET_CLOSED = ("initialized", "active", "inactive")
_LEAST_EVENTS = 3  # that must share a lead before it counts as the series' own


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

    def history(self, spans: Sequence[Span]) -> Iterator[ContractQuote]:
        live = sorted((span for span in spans if span.contract.feed == _LIVE), key=lambda span: span.since)
        for first in range(0, len(live), _BATCH_MARKETS):
            yield from self._live_history(live[first : first + _BATCH_MARKETS])
        for span in spans:
            if span.contract.feed == _ARCHIVED:
                yield from self._archived_history(span)

    def _live_history(self, spans: Sequence[Span]) -> Iterator[ContractQuote]:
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

    def _archived_history(self, span: Span) -> Iterator[ContractQuote]:
        path = f"{_API}/historical/markets/{quote(span.contract.id)}/candlesticks"
        for start, stop in windows(span.since, span.until, _PERIODS * self.step):
            answer = self._api.get(path, self._window(start, stop), has_rows=itemgetter("candlesticks"))
            yield from _quotes(span.contract.id, answer["candlesticks"])

    def _window(self, start: int, stop: int) -> Query:
        return {"start_ts": start, "end_ts": stop, "period_interval": self.step // 60}


def _contract(market: Any, feed: str, rates: FeeRates, due: int | None, lead: int) -> Contract:
    payout = market.get("settlement_value_dollars") or {"yes": 1, "no": 0}.get(market["result"])
    is_open, is_settled = market["status"] == "active", market["status"] == "finalized" and payout is not None
    settled = seconds(market.get("settlement_ts") or market["latest_expiration_time"]) if is_settled else None
    return Contract(
        id=market["ticker"],
        label=market["ticker"],
        fee_rates=rates,
        opened=seconds(market["open_time"]) or 0,
        due=due,
        likely_due=_expiry(market) - lead,  # not from the true close, which tells of the result
        closed=seconds(market["close_time"]),
        settled=settled,
        payout=float(payout) if is_settled and payout is not None else math.nan,
        book=(float(market["yes_bid_dollars"]), float(market["yes_ask_dollars"])) if is_open else None,
        feed=feed,
    )


def _quotes(ticker: str, candles: Any) -> Iterator[ContractQuote]:
    for candle in candles or ():
        yield ContractQuote(
            ticker, candle["end_period_ts"], math.nan, _last(candle["yes_bid"]), _last(candle["yes_ask"])
        )


def _last(side: Any) -> float:
    """A live candle's `close`, where it has one, is in cents. A historical candle's is in dollars."""
    return float(side["close_dollars" if "close_dollars" in side else "close"] or math.nan)


def _time(text: str) -> int:
    return int(pd.Timestamp(text).timestamp())


def _expiry(market: Any) -> int:
    """When the result was expected. An early close leaves it as it was."""
    return _time(market.get("expected_expiration_time") or market["latest_expiration_time"])


def announced_closes(markets: Sequence[Any]) -> list[int | None]:
    """When each of an event's markets was due to close; None where an early close may have overwritten that."""
    latest: dict[int, int] = {}
    for market in markets:
        latest[_expiry(market)] = max(latest.get(_expiry(market), 0), _time(market["close_time"]))

    def announced(market: Any) -> int | None:
        condition, expiry = market.get("early_close_condition"), _expiry(market)
        if not market["can_close_early"] or _FIXED_CLOSE.search(condition or ""):
            return seconds(market["close_time"])
        # A game's close is set weeks ahead, in case it is put off.
        if market["status"] in _NOT_YET_CLOSED:
            return min(_time(market["close_time"]), expiry)
        # Nearly every market may close early, but this one names no cause. An early close falls on any second.
        if not condition and latest[expiry] % 60 == 0:
            return min(latest[expiry], expiry)
        return None

    return [announced(market) for market in markets]


def usual_lead(events: Iterable[Any]) -> int:
    """The seconds from close to expiry that most events of a series share; 0 where they share none."""
    leads = Counter(
        min(_expiry(market) - _time(market["close_time"]) for market in event["markets"])
        for event in events
        if event.get("markets")
    )
    lead, count = leads.most_common(1)[0] if leads else (0, 0)
    return max(lead, 0) if count >= _LEAST_EVENTS and count > leads.total() / 2 else 0


def fee_rates(
    series: Any, series_changes: Sequence[Any], event: Any, event_changes: Sequence[Any], now: float
) -> FeeRates:
    """An event's override goes before its series' multiplier.

    A change does not say what held before it: the general rate for a series, and no override for an event.
    """
    multipliers = _steps(series, series_changes, "fee_multiplier", 1, now)
    overrides = _steps(event, event_changes, "fee_multiplier_override", None, now)

    def rate_at(moment: int) -> float:
        multiplier, override = (
            steps[max(since for since in steps if since <= moment)] for steps in (multipliers, overrides)
        )
        return KALSHI_RATE * float(multiplier if override is None else override)

    return [(moment, rate_at(moment)) for moment in sorted(multipliers | overrides)]


def _steps(
    today: Any, changes: Sequence[Any], field: str, at_first: int | None, now: float
) -> dict[int, Any]:
    """The value of `field` by the time from which it held."""
    dated = {_time(change["scheduled_ts"]): change.get(field) for change in changes}
    has_changed = any(since <= now for since in dated)
    return {0: at_first if has_changed else today.get(field)} | dated
