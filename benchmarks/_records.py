"""Made-up records of real trading. Each maker takes a generator and whether to plant an edge.

It gives the results and the prices. With no edge, the markets still rise, with a Sharpe ratio of about 0.7.
"""

import numpy as np
import pandas as pd

DAYS = 1000


def market(random, days=DAYS, drift=0.00045, memory=0.0):
    """Closes with storms and fat tails. `memory` carries part of each move into the next day."""
    storms = np.exp(pd.Series(random.normal(0, 3.2, days + 200)).ewm(alpha=0.03).mean().to_numpy()[200:])
    shocks = random.standard_t(5, days) * storms
    shocks *= 0.01 / shocks.std()
    moves = drift + shocks + memory * np.append(0, shocks[:-1])
    return pd.Series(100 * np.cumprod(1 + moves), pd.bdate_range("2016-01-04", periods=days), name="close")


def _with_alpha(returns, edge):
    """The planted edge adds 1.5 to the Sharpe ratio."""
    return (returns + edge * 1.5 * returns.std() / 252**0.5).rename("returns")


def _in_and_out(random, prices):
    held = np.cumsum(random.random(len(prices)) < 0.08) % 2
    return prices.pct_change().fillna(0) * held


def long_only(random, edge):
    prices = market(random)
    return _with_alpha(_in_and_out(random, prices), edge), prices


def long_only_without_prices(random, edge):
    return _with_alpha(market(random).pct_change().fillna(0), edge), None


def steady_volatility(random, edge):
    prices = market(random)
    moves = prices.pct_change().fillna(0)
    size = (0.01 / moves.rolling(20).std().shift()).clip(upper=3).fillna(1)
    return (1e4 * (1 + _with_alpha(moves * size, edge)).cumprod()).rename("equity"), prices


def smoothed_months(random, edge):
    months = pd.Series(random.normal(0, 0.03, 96), pd.date_range("2014-01-31", periods=96, freq="ME"))
    months += edge * 1.5 * 0.03 / 12**0.5
    index = 100 * (1 + pd.Series(random.normal(0.008, 0.04, 96), months.index)).cumprod()
    return (100 * months.ewm(alpha=0.5).mean()).rename("Return %"), index


def _trades(prices, first, last, **more):
    entry, exit_ = prices.to_numpy()[first], prices.to_numpy()[last]
    table = {
        "Entry time": prices.index[first],
        "Exit time": prices.index[last],
        "Side": "long",
        "Size": 1e4 / entry,
    }
    return pd.DataFrame(
        table | {"Entry price": entry, "Exit price": exit_, "PnL": 1e4 * (exit_ / entry - 1)} | more
    )


def long_trades(random, edge):
    """Bought after a rise, and held for a day to a week."""
    prices = market(random, memory=0.3 * edge)
    first = np.flatnonzero((prices.pct_change() > 0.004).to_numpy()[:-6])
    return _trades(prices, first, first + random.integers(1, 6, len(first))), prices


def long_trades_without_prices(random, edge):
    return long_trades(random, edge)[0], None


def _by_day(random, pnl):
    days = np.sort(random.choice(pd.bdate_range("2020-01-06", periods=500), len(pnl)))
    return days + np.arange(len(pnl)) * np.timedelta64(1, "m")


def _day_trades(random, pnl):
    entries = _by_day(random, pnl)
    sides = random.choice(["long", "short"], len(pnl))
    table = {"Entry time": entries, "Exit time": entries + np.timedelta64(30, "s"), "Side": sides, "PnL": pnl}
    return pd.DataFrame(table), None


def small_wins_rare_losses(random, edge):
    return _day_trades(random, np.where(random.random(400) < 0.04 * (1 - edge / 2), -24.0, 1.0))


def _doubled(won):
    stakes = np.ones(len(won))
    for at in range(1, len(won)):
        stakes[at] = 1 if won[at - 1] else 2 * stakes[at - 1]
    return stakes


def doubling_trades(random, edge):
    won = random.random(400) < 0.5 + 0.1 * edge
    return _day_trades(random, _doubled(won) * np.where(won, 1, -1))


def _bets(random, odds, won, stakes=10.0, **more):
    days = _by_day(random, odds).astype("M8[D]")
    return pd.DataFrame(
        {"Date": days, "Odds": odds, "Stake": stakes, "Result": np.where(won, "Won", "Lost")} | more
    ), None


def _priced(random, low, high, edge, count=1000):
    odds = random.uniform(low, high, count).round(2)
    return odds, random.random(count) < (1 + edge) / odds


def long_shots(random, edge):
    return _bets(random, *_priced(random, 10, 50, 0.4 * edge))


def short_favourites(random, edge):
    return _bets(random, *_priced(random, 1.04, 1.2, 0.03 * edge))


def doubling_bets(random, edge):
    odds, won = _priced(random, 2, 2, 0.1 * edge, 500)
    return _bets(random, odds, won, _doubled(won), Event=[f"match {at}" for at in range(len(odds))])


def several_bets_a_match(random, edge):
    """Three bets that mostly win or lose together."""
    odds = random.uniform(1.8, 3, (400, 3)).round(2)
    won = random.random((400, 1)) < (1 + 0.12 * edge) / odds
    bets, _ = _bets(
        random, odds.ravel(), won.ravel(), Event=np.repeat([f"match {at}" for at in range(400)], 3)
    )
    return bets.assign(Date=np.repeat(bets["Date"].to_numpy()[::3], 3)), None


RECORDS = {
    "Returns, long or flat, with prices": long_only,
    "Returns, always long, no prices": long_only_without_prices,
    "Equity at a steady volatility, with prices": steady_volatility,
    "Smoothed monthly returns, with prices": smoothed_months,
    "Overlapping long trades, with prices": long_trades,
    "Overlapping long trades, no prices": long_trades_without_prices,
    "Trades that win 1 or lose 24": small_wins_rare_losses,
    "Trades doubled after a loss": doubling_trades,
    "Bets at odds of 10 to 50": long_shots,
    "Bets at odds of 1.04 to 1.2": short_favourites,
    "Bets doubled after a loss": doubling_bets,
    "Three bets a match": several_bets_a_match,
}
