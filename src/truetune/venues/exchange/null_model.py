"""What a pick's bets could have made by chance, had each been struck at fair odds.

A market's P&L is what its trading locked in, plus a gamble on the result. The first part gets a random sign,
and the result is drawn again. Signs alone would pass a strategy that lays outsiders and has rarely lost yet.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import count

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.protocols import NullModel
from truetune.core.seeds import stream
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.replay import Played
from truetune.venues.exchange.signal import StepOrders
from truetune.venues.exchange.simulator import ExchangeSimulator

DRAWS = 1000


class FairResults(NullModel[StreamData, StepOrders]):
    def __init__(self, simulator: ExchangeSimulator) -> None:
        self.simulator = simulator

    def outcomes(
        self, data: StreamData, orders: Callable[[], StepOrders], window: Window, seed: int
    ) -> Iterator[float]:
        events, bank = self.simulator.events(data, orders(), window), self.simulator.settings.account.bank
        return (draw / bank for turn in count() for draw in chance_pnl(events, stream(seed, turn)).tolist())


def chance_pnl(events: Sequence[Sequence[Played]], random: np.random.Generator) -> Floats:
    """DRAWS totals with a mean of 0: costs are left out, so a pick must beat them too."""
    totals = np.zeros(DRAWS)
    for event in events:
        locked, gambles = 0.0, np.zeros(DRAWS)
        for market in event:
            chances, swings = _chances(market), market.if_wins - market.if_loses
            locked += market.if_loses.sum() + chances @ swings
            # Sorted, an event's markets win and lose together: the most that they can depend on each other.
            for gamble in _gambles(chances, swings, market.places, random):
                gambles += np.sort(gamble)
        totals += locked * random.choice((-1.0, 1.0), DRAWS) + random.permutation(gambles)
    return totals


def _chances(market: Played) -> Floats:
    """Each runner's chance by the last bet matched on it; 0 for one with no bet."""
    bets, chances = market.orders[market.orders["_payout"] > 0], np.zeros(len(market.if_wins))
    chances[bets["runner"]] = bets["matched"] / bets["_payout"]  # of repeated positions, the last stays
    if market.places and chances.any():
        all_priced = (chances[~market.removed] > 0).all()
        if all_priced or chances.sum() > market.places:
            chances = np.minimum(chances * market.places / chances.sum(), 1.0)
    return chances


def _gambles(chances: Floats, swings: Floats, places: int, random: np.random.Generator) -> list[Floats]:
    """Draws of P&L less its mean: one set for the market, or one a runner if any number of them can win."""
    held = np.flatnonzero(chances)
    if not len(held):
        return []
    # Systematic sampling gives each runner exactly its chance, and never more winners than places.
    marks = (np.arange(DRAWS)[:, np.newaxis] + random.random()) / DRAWS
    wins = np.diff(np.floor(np.cumsum([0.0, *chances[held]]) + marks), axis=1)
    gambles = (wins - chances[held]) * swings[held]
    return [gambles.sum(axis=1)] if places else list(gambles.T)
