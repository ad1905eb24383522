"""Bars with what prices their options."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from truetune.core.report_items import PriceLine
from truetune.venues.bars.data import BarData
from truetune.venues.options.surface import Smile


@dataclass(frozen=True, eq=False)
class OptionData(BarData):
    """Each history has the extra columns that `volatility` names."""

    smiles: tuple[Smile, ...] = ()

    def prices(self, instruments: Collection[str]) -> list[PriceLine]:
        return [replace(line, is_traded=False) for line in super().prices(instruments)]
