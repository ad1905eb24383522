"""What a market's bets made, and what the starting prices say that they were worth."""

import math

from truetune.core.arrays import Floats
from truetune.core.jit import inner
from truetune.venues.exchange.book import Book
from truetune.venues.exchange.feed import MarketFeed
from truetune.venues.exchange.market import Market, worst_case
from truetune.venues.exchange.orders import MOST_ORDERS, gains

TOTALS = ("pnl", "worst_case", "trades", "wins", "commission", "staked", "turnover", "clv", "clv_bets")
PNL, WORST_CASE, TRADES, WINS, COMMISSION, STAKED, TURNOVER, CLV, CLV_BETS = range(len(TOTALS))
_TOO_MANY = f"it sent {MOST_ORDERS:,} bets in one market, which is the limit"


@inner
def find_closing_chances(books: list[Book], feed: MarketFeed) -> None:
    """Where every runner has a starting price, the chances are scaled to add up to the places."""
    total = 0.0
    for number in range(feed.runner_count):
        total += 0.0 if books[number].removed else 1 / books[number].starting_price
    scale = feed.places / total if feed.places and total > 0 else 1.0
    for number in range(feed.runner_count):
        chance = scale / books[number].starting_price
        books[number].closing_chance = 1.0 if chance > 1 else chance


@inner
def settle(market: Market, totals: Floats) -> None:
    """Give each order its P&L before commission, and add the market to `totals`."""
    if market._order_count == market._most_orders:
        raise RuntimeError(_TOO_MANY)
    for number in range(market._fill_count):
        fill = market._fills[number]
        order = market._orders[fill.order]
        book = market._runners[order.runner]._book
        wins, loses = gains(order._side, fill.price, fill.stake)
        order._pnl += book.paid * wins + (1 - book.paid) * loses
        order._risked -= min(wins, loses)
        chance = math.nan if fill.in_play else book.closing_chance
        order._worth += chance * wins + (1 - chance) * loses
    gross = 0.0
    for number in range(market._order_count):
        order = market._orders[number]
        gross += order._pnl
        totals[TRADES] += order._risked > 0  # one that was refunded is no trade
        totals[WINS] += order._pnl > 0
        totals[STAKED] += order.matched
        totals[TURNOVER] += order._risked
        if order._risked > 0 and not math.isnan(order._worth):
            totals[CLV] += order._worth / order._risked
            totals[CLV_BETS] += 1
    worst, commission = min(worst_case(market, 0), gross), market._feed.job.commission
    totals[PNL] += gross - commission * max(gross, 0.0)
    totals[WORST_CASE] += worst - commission * max(worst, 0.0)
    totals[COMMISSION] += commission * max(gross, 0.0)
