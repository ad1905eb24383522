"""Bars with what prices their options."""

from dataclasses import dataclass, replace
from typing import Self

from truetune.bars.data import BarData
from truetune.options.fair import fairly_priced
from truetune.options.surface import Smile
from truetune.options.volatility import IV


@dataclass(frozen=True, eq=False)
class OptionData(BarData):
    """Each history has the extra columns that `volatility` names."""

    smiles: tuple[Smile, ...] = ()

    def edge_free(self, seed: int, start: int = 0) -> Self:
        return replace(self, histories=fairly_priced(self, self.smiles, start, seed))

    def showing(self, real: Self) -> Self:
        """But for the index: what a rule gains by its returning to its mean, it must gain on a copy too."""
        pairs = zip(real.histories, self.histories, strict=True)
        shown = (replace(true, extras={**true.extras, IV: copy.extras[IV]}) for true, copy in pairs)
        return replace(self, noisy=tuple(shown))
