"""Bars with what prices their options."""

from dataclasses import dataclass

from truetune.venues.bars.data import BarData
from truetune.venues.options.surface import Smile


@dataclass(frozen=True, eq=False)
class OptionData(BarData):
    """Each history has the extra columns that `volatility` names."""

    smiles: tuple[Smile, ...] = ()
