"""Kalshi's closing times and fees as traders knew them, which its answers show only as they are today."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from truetune.venues.markets.fees import KALSHI_RATE
from truetune.venues.markets.sources.events import seconds
from truetune.venues.markets.sources.stored import FeeRates

_FIXED_CLOSE = re.compile(r"last trading time will be.*regardless of", re.IGNORECASE | re.DOTALL)
_NOT_YET_CLOSED = ("initialized", "active", "inactive")
_LEAST_EVENTS = 3  # that must share a lead before it counts as the series' own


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


def likely_close(market: Any, lead: int) -> int:
    """It does not depend on when the market really closed, and so tells nothing of the result."""
    return _expiry(market) - lead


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
