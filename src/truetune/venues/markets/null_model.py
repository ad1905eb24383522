"""Markets whose results are drawn again from their own prices."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Ints
from truetune.core.clock import Window
from truetune.core.protocols import NullModel
from truetune.core.seeds import stream
from truetune.venues.markets.data import Contracts, Panel, run_starts, run_sums
from truetune.venues.markets.fair_draws import chance_timing
from truetune.venues.markets.forecasts import MarketOrders
from truetune.venues.markets.price_features import NEARLY_WHOLE
from truetune.venues.markets.simulator import MarketSimulator


class FairDraws(NullModel[Panel, MarketOrders]):
    """It has no copies: one with other winners keeps the real prices' moves, and so any edge in trading those."""

    def __init__(self, simulator: MarketSimulator) -> None:
        self.simulator = simulator

    def outcomes(
        self, data: Panel, orders: Callable[[], MarketOrders], window: Window, seed: int
    ) -> Iterator[float]:
        return chance_timing(self.simulator.betting(data, orders(), window), seed)


class RedrawnWinners(FairDraws):
    def copy(self, data: Panel, seed: int, start: int, fixed_decisions: bool) -> Panel:
        """Winners are redrawn from each market's last prices, which fair earlier prices foretell.

        A group's markets share a draw. Void bins stay void, and a market that no listed bin won stays so.
        """
        contracts, end = data.contracts, len(data.times)
        starts, live = run_starts(contracts.market), contracts.payout >= 0
        chance = data.latest(data.fair_price, end) * live
        total, alone = run_sums(chance, starts), run_sums(np.ones(len(live)), starts) == 1
        chance = np.where(alone, chance, np.minimum(chance * contracts.places / np.maximum(total, 1e-300), 1))
        group = np.repeat(contracts.group[starts[:-1]], np.diff(starts))
        top = pd.Series(chance).groupby(_rivals(contracts, group, chance)).cumsum().to_numpy()
        draw = stream(seed, "winners").random(group.max() + 1)[group]
        recent = run_sums(data.latest(data.quotes.time >= data.times[start], end), starts) > 0
        was_won = run_sums(np.where(live, contracts.payout, 0.0), starts) > 0
        # Marks that lie 1 apart give each bin its chance, and each market as many winners as it has places.
        wins = np.ceil(top - draw) > np.ceil(top - chance - draw)
        payout = np.where(live & recent & (alone | was_won), wins, contracts.payout)
        return replace(data, contracts=replace(contracts, payout=payout))


def _rivals(contracts: Contracts, group: Ints, chance: Floats) -> Ints:
    """A number for each set of rival bins: a market, or a group whose prices summed to its one winner."""
    total, winners = (np.bincount(group, each) for each in (chance, contracts.payout > 0))
    are_rivals = (np.abs(total - 1) <= 1 - NEARLY_WHOLE) & (winners == 1)
    return np.where(are_rivals[group], -1 - group, contracts.market)
