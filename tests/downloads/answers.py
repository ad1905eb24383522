"""Made-up answers in the form of the saved ones, under the same names."""

import json

import pandas as pd


def _gamma_market(number, **fields):
    return {
        "conditionId": f"0x{number:04x}",
        "question": f"Will it be {number} degrees?",
        "groupItemTitle": f"{number} degrees",
        "outcomes": '["Yes", "No"]',
        "outcomePrices": '["0.3", "0.7"]',
        "clobTokenIds": json.dumps([f"1{number}", f"2{number}"]),
    } | fields


def gamma_events_temperature():
    """Three open events of eleven bins. The first bin of each has no bid."""
    terms = {"createdAt": "2026-06-16T04:00:00Z", "endDate": "2026-06-18T12:00:00Z", "closed": False}
    terms |= {"active": True, "acceptingOrders": True, "feeSchedule": {"rate": 0.05, "exponent": 1}}
    books = [{"bestAsk": 0.01}, *({"bestBid": n / 100, "bestAsk": (n + 2) / 100} for n in range(1, 11))]
    return [
        {
            "slug": f"heat-in-town-{town}",
            "endDate": terms["endDate"],
            "closed": False,
            "negRisk": True,
            "markets": [_gamma_market(11 * town + n, **terms, **book) for n, book in enumerate(books)],
        }
        for town in range(3)
    ]


def gamma_markets_closed():
    """A market a day. Some are only proposed, and some have no status and settled a hair from 0 and 1."""
    markets = []
    for number, day in enumerate(pd.date_range("2025-01-10", periods=125)):
        prices, status = ["0", "1"], "proposed" if number % 30 == 7 else "resolved"
        if number % 30 == 9:
            prices, status = ["0.00001", "0.99999"], None
        market = _gamma_market(
            number,
            createdAt=f"{day - pd.Timedelta(days=2):%Y-%m-%d}T00:00:00Z",
            endDate=f"{day:%Y-%m-%d}T00:00:00Z",
            closedTime=f"{day:%Y-%m-%d} 03:30:00+00",
            closed=True,
            feesEnabled=False,
            umaResolutionStatus=status,
            outcomePrices=json.dumps(prices if number % 4 else prices[::-1]),
            events=[{"slug": f"heat-on-day-{number}"}],
        )
        markets.append(market)
    return markets


def clob_prices_history_1d():
    first = int(pd.Timestamp("2026-02-06T01:00:07Z").timestamp())
    return {"history": [{"t": first + 60 * n, "p": 0.2 + n / 1000} for n in range(150) if n % 7]}


def kalshi_event():
    market = {
        "ticker": "KXELONMARS-99",
        "event_ticker": "KXELONMARS-99",
        "status": "active",
        "result": "",
        "can_close_early": True,
        "early_close_condition": "It closes once that happens.",
        "open_time": "2025-10-14T00:00:00Z",
        "close_time": "2090-01-01T05:00:00Z",
        "expected_expiration_time": "2090-01-01T15:00:00Z",
        "latest_expiration_time": "2090-01-08T15:00:00Z",
        "yes_bid_dollars": "0.0600",
        "yes_ask_dollars": "0.0700",
    }
    return {"event": {"event_ticker": market["ticker"], "mutually_exclusive": False}, "markets": [market]}


def kalshi_market_candlesticks():
    """Ninety days that end at midnight in New York."""

    def side(cents):
        return {"close": cents, "close_dollars": f"{cents / 100:.4f}"}

    days = pd.date_range(end="2026-01-12", periods=90, tz="America/New_York")
    return {
        "candlesticks": [
            {"end_period_ts": int(day.timestamp()), "yes_bid": side(5 + n % 4), "yes_ask": side(10 + n % 3)}
            for n, day in enumerate(days)
        ]
    }
