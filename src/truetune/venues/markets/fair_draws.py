"""What chance alone would have made of a backtest's bets, had every price been fair."""

import math
from collections.abc import Iterator

import numpy as np

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.seeds import stream
from truetune.venues.markets.book import YES
from truetune.venues.markets.data import VOID, Panel, run_starts, run_sums, sums_by
from truetune.venues.markets.ledgers import Betting
from truetune.venues.markets.marking import Marks, swings_of


def chance_timing(run: Betting, seed: int) -> Iterator[float]:
    """Endless draws of the return on the same bets."""
    draws = _with_moves_redrawn if run.is_sold.any() else _with_results_redrawn
    return (pnl / float(run.equity[0]) for pnl in draws(run, stream(seed, "outcomes")))


def _with_results_redrawn(run: Betting, random: np.random.Generator) -> Iterator[float]:
    """Each bet wins with the chance that its price implies.

    Bets on one market or group share a draw, so they win and lose together as far as their odds allow.
    """
    decided, bets = run.decided, run.bets
    stake, fill, kept = (bets.stake * run.at_stake)[decided], run.fill[decided], run.odds_kept[decided]
    if_lost = run.paid(np.zeros(len(decided)))[decided]
    fair = np.maximum(_unskilled_chance(run.panel, bets.filled_at, bets.side), run.fill)
    odds = (fair[decided] - if_lost) / kept  # the chances among the runners that are left
    groups, group = np.unique(run.group[decided], return_inverse=True)
    market = np.unique(run.book.market[bets.row[decided]], return_inverse=True)[1]

    def winnings(wins: Floats | Bools) -> float:
        net = np.bincount(market, stake / fill * (kept * wins + if_lost) - stake)
        return float(net.sum() - run.book.commission * net[net > 0].sum())

    # Entry fees and open bets are the same in every draw.
    rest = run.equity[-1] - run.equity[0] - winnings(run.of_side(run.panel.payout)[decided])
    while True:
        yield float(rest + winnings(random.random(len(groups))[group] < odds))


def _with_moves_redrawn(run: Betting, random: np.random.Generator) -> Iterator[float]:
    """Fair prices are a martingale, so no rule for selling changes the mean of the moves that were held: it is 0.

    Their sum has the variance of those moves, one by one, which counts the dips that a winner sat through. Costs
    are left out, so a pick must beat them too.
    """
    panel, bets, marks = run.panel, run.bets, Marks.of(run.panel, run.window.stop)
    swings, shares = swings_of(panel, run.book, marks, bets, run.window), bets.stake / run.fill
    rows = np.flatnonzero(swings.by_row)
    last_moves = bets.pnl + bets.fees - swings.by_bet
    moves = np.append(swings.by_row[rows], last_moves)
    group, period = np.append(run.book.group[rows], run.group), np.append(panel.period[rows], bets.due)
    together = group * len(panel.times) + period
    # What settles may have been lucky so far, so its last move also counts at the size that its price implies.
    is_settled, last = run.decided & ~run.is_sold, panel.quotes.price[marks.last_row[run.contract]]
    doubts = sums_by(run.group, is_settled * shares * np.sqrt(last * (1 - last)))
    before_results = sums_by(together, np.append(swings.by_row[rows], ~is_settled * last_moves))
    steps, by_group, by_period = (sums_by(key, moves) for key in (together, group, period))
    variance = max(each @ each for each in (steps, by_group, by_period, np.append(before_results, doubts)))
    # Where the large moves are losses, a profit means that too few have come, and that their variance is too small.
    usual_loss = max(-float(np.sum(steps**3)) / max(float(steps @ steps), 1e-300), 0)
    spread = math.sqrt(variance + usual_loss * max(moves.sum(), 0))
    bought = _unskilled_chance(panel, bets.filled_at, bets.side) - run.fill
    sold = _unskilled_chance(panel, bets.sold_at, 1 - bets.side) - (1 - bets.sale)
    gifts = shares @ (np.fmax(bought, 0) + np.fmax(sold, 0))
    while True:
        yield float(gifts + spread * random.normal())


def _unskilled_chance(panel: Panel, row: Ints, side: Ints) -> Floats:
    """The chance of a side that is bought at a row with no skill.

    Buying NO from prices that sum to 1.1 pays with no skill at all. How the excess is spread over the bins
    is not known, so each bet gets the better of the two usual ways: in proportion, and evenly.
    """
    quotes, markets = panel.quotes, run_starts(panel.contracts.market)
    bins = run_sums(np.ones(len(quotes.time)), panel.snapshots)
    places = panel.contracts.places[quotes.contract]
    listed = np.repeat(np.diff(markets), np.diff(markets))[quotes.contract]
    was_won = run_sums(np.fmax(panel.contracts.payout, 0), markets)[quotes.contract] > places - 1
    ask, bid = (np.where(np.isnan(shown), quotes.price, shown) for shown in (quotes.ask, quotes.bid))
    left = (panel.payout != VOID) / quotes.odds_kept  # prices as they stand once the non-runners are out
    asked, bidden = (run_sums(each * left, panel.snapshots) / places for each in (ask, bid))
    # Asks that sum to less than 1 are a gift only when they cover every bin that can win.
    asks = np.where((bins == listed) & (bins > places) & was_won, asked, 1)
    is_yes = side == YES
    price = np.where(is_yes, ask[row], bid[row])
    total = np.where(is_yes, np.minimum(asks[row], 1), np.maximum(bidden[row], 1))
    ways = np.array([price / total, price - (total - 1) * places[row] / bins[row]])
    chance: Floats = np.where(is_yes, ways, 1 - ways).max(axis=0)
    return chance
