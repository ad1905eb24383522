"""What a window's bets were worth at the starting prices, for the verdict."""

from collections.abc import Sequence

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.closing import ClosingValue, unproven_lean
from truetune.venues.exchange.orders import AT_SP
from truetune.venues.exchange.replay import Played, all_orders
from truetune.venues.exchange.tape import BACK


def closing_value(events: Sequence[Sequence[Played]], pnl: Floats, rates: Floats) -> ClosingValue | None:
    """`pnl` is each order's after commission, and `rates` each market's commission.

    A bet at the starting price cannot beat it, and one in play comes after it. A market with either counts at its
    result, since its other bets may be one side of a hedge.
    """
    markets = [market for event in events for market in event]
    orders, counts = all_orders(markets), [len(market.orders) for market in markets]
    market_of, stands = np.repeat(np.arange(len(markets)), counts), orders["_risked"] > 0
    event_of = np.repeat(np.arange(len(events)), list(map(len, events)))
    worth = np.where(orders["_terms"] & AT_SP != 0, np.nan, orders["_worth"])
    worth[~stands] = 0.0
    has_close = stands & ~np.isnan(np.bincount(market_of, worth, len(markets)))[market_of]
    if not has_close.any():
        return None
    commissions = rates * np.array([_expected_winnings(market) for market in markets])
    shares = orders["_risked"] / np.maximum(np.bincount(market_of, orders["_risked"]), 1e-9)[market_of]
    expected = worth - _credited_by_lean(markets, event_of) - commissions[market_of] * shares
    expected = np.where(has_close, expected, np.nan)
    return ClosingValue(event_of[market_of][stands], orders["_risked"][stands], pnl[stands], expected[stands])


def _expected_winnings(market: Played) -> float:
    """The mean net win that commission is paid on. With several winners each runner pays alone, which is more."""
    chances = np.nan_to_num(market.closing_chances) * ~market.removed
    if market.places != 1:
        return float(chances @ market.if_wins.clip(0) + (1 - chances) @ market.if_loses.clip(0))
    others = market.if_loses.sum()
    by_winner = (others + market.if_wins - market.if_loses).clip(0)
    return float(chances @ by_winner + max(1 - chances.sum(), 0) * max(others, 0))


def _credited_by_lean(markets: Sequence[Played], event_of: Ints) -> Floats:
    """For each order, the worth that starting prices give any bet at such odds, with no results to bear it out."""
    orders = all_orders(markets)
    price = np.concatenate([_chances_at_first_bet(market) for market in markets])
    close, won = (
        np.concatenate([getattr(each, name) for each in markets]) for name in ("closing_chances", "paid")
    )
    event = np.repeat(event_of, [len(market.paid) for market in markets])
    # The bets follow as quotes with no close, so that they take the lean of their band and add nothing to it.
    with np.errstate(invalid="ignore", divide="ignore"):
        taken = np.where(orders["_payout"] > 0, orders["matched"] / orders["_payout"], 0.5)
    blank = np.full(len(orders), np.nan)
    quotes = np.append(close, blank), np.append(price, taken), np.append(won, blank)
    backs, lays = unproven_lean(*quotes, np.append(event, np.zeros(len(orders), np.int64)))
    against = np.where(orders["_side"] == BACK, backs[len(price) :], lays[len(price) :])
    credited: Floats = orders["_payout"] * against
    return credited


def _chances_at_first_bet(market: Played) -> Floats:
    chances = np.where(market.removed, np.nan, market.first_chances)
    total = chances[~market.removed].sum()
    return np.minimum(chances * market.places / total, 1.0) if market.places and total > 0 else chances
