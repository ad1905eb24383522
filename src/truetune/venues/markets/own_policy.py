"""A user's function that turns one market's forecasts and prices into stakes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.calling import Signature, name_of
from truetune.core.clock import Window
from truetune.core.errors import StrategyError
from truetune.core.space import Params
from truetune.venues.markets.data import Panel
from truetune.venues.markets.view import Market, for_each_bin, listing_of


@dataclass(frozen=True, eq=False)
class OwnPolicy:
    function: Callable[..., Any]

    @property
    def signature(self) -> Signature:
        return Signature.of(self.function, 1, ())

    def stakes(self, panel: Panel, chance: Floats, params: Params, window: Window) -> Floats:
        """For each row, in units of `policy.stake`; below 0 for NO. It is asked wherever there is a forecast."""
        listing, name = listing_of(panel).adding({"chance": chance}), name_of(self.function)
        tops, bottoms = panel.snapshots[:-1], panel.snapshots[1:]
        asked = np.logical_or.reduceat(~np.isnan(chance), tops)
        asked &= (tops >= panel.periods[window.start]) & (tops < panel.periods[window.stop])
        listed, stakes = np.zeros((2, len(chance)))
        for top, bottom in zip(tops[asked].tolist(), bottoms[asked].tolist(), strict=True):
            market = Market(listing, top, bottom)
            listed[top:bottom] = for_each_bin(self.function(market, **params), market, 0.0, name)
        if np.isinf(listed).any():
            raise StrategyError(f"{name} gave an endless stake; check what it divides by")
        stakes[listing.rows] = np.nan_to_num(listed)
        return stakes
