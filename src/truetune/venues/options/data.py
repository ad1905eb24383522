"""Bars with what prices their options."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self
from weakref import WeakValueDictionary

import numpy as np

from truetune.core.clock import DAY
from truetune.core.report_items import PriceLine
from truetune.venues.bars.data import BarData
from truetune.venues.options.chains.chain import Chain
from truetune.venues.options.surface import Smile
from truetune.venues.options.volatility import bars_a_year

_EVERY_DAY = 300  # periods a year above which a market trades on weekends too


@dataclass(frozen=True, eq=False)
class OptionData(BarData):
    """Each history has the extra columns that `volatility` names. Each symbol has a smile, or each has a chain."""

    smiles: tuple[Smile, ...] = ()
    chains: tuple[Chain, ...] = ()
    original: "OptionData | None" = None  # of an edge-free copy

    def prices(self, instruments: Collection[str]) -> list[PriceLine]:
        return [replace(line, is_traded=False) for line in super().prices(instruments)]

    def week(self, symbol: int) -> int:
        """Its trading days a week."""
        return 7 if bars_a_year(self, symbol) > _EVERY_DAY else 5

    def before(self, time: int) -> Self:
        chains = tuple(chain.before(-(-time // DAY)) for chain in self.chains)
        return replace(super().before(time), chains=chains, original=None)

    @cached_property
    def _cuts(self) -> "WeakValueDictionary[int, Self]":
        return WeakValueDictionary()

    def up_to(self, period: int) -> Self:
        """A cut that is still in use is given again, with all that it has cached."""
        return self if period >= len(self.times) else self._cuts.setdefault(period, super().up_to(period))

    def fingerprint(self) -> dict[str, str]:
        quoted = zip(self.instruments, self.chains, strict=False)
        return super().fingerprint() | {
            f"the option quotes of {name}": chain.digest() for name, chain in quoted
        }

    @cached_property
    def first_quoted(self) -> int:
        """The first period with a chain; 0 where prices are modelled."""
        dates = [int(chain.listings["date"][0]) for chain in self.chains if len(chain.listings)]
        return int(np.searchsorted(self.times, min(dates) * DAY)) if dates else 0

    def holdout_start(self, share: float) -> int:
        """Bars from before the first quote only warm indicators up."""
        return len(self.times) - round((len(self.times) - self.first_quoted) * share)
