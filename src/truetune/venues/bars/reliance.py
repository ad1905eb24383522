"""What users' code leans on that the data cannot bear, found by altering it and running the code again."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.errors import DataError
from truetune.core.protocols import LeakyFeature
from truetune.venues.bars.data import BarData
from truetune.venues.bars.history import History

Outputs = Callable[[BarData], Floats]

_TELLING_ADJUSTMENT = np.log(1.1)


def _depends(outputs: Outputs, data: BarData, altered: BarData) -> bool:
    def is_same(one: Floats, other: Floats) -> bool:
        return np.allclose(one, other, rtol=1e-6, equal_nan=True)

    plain = outputs(data)
    return not is_same(plain, outputs(altered)) and is_same(plain, outputs(data))  # it may be random itself


def refuse_missing_volume(data: BarData, outputs: Outputs, who: str, sees_all: bool) -> None:
    """A comparison with a missing volume is quietly false."""
    lacking = next((history for history in data.histories if history.lacks_volume), None)
    if lacking is None:
        return
    probe = data if sees_all else replace(data, histories=(lacking,), noisy=None)
    if _depends(outputs, probe, probe.with_made_up_volumes()):
        raise DataError(
            f"{who} reads the volume, and none was found for {lacking.symbol}; name its column under read, as "
            'in columns = { volume = "Traded" }, or leave that symbol out'
        )


def leaky_price_levels(data: BarData, outputs: Outputs) -> list[LeakyFeature]:
    """An adjusted price is low where splits and dividends are to come, and no cut of the data shows that."""
    if not any(map(_is_telling, data.histories)):
        return []
    restated = replace(data, histories=tuple(map(_towards_quoted, data.histories)))
    evidence = (
        "its level is adjusted for later splits and dividends, and the targets change with that level; use "
        "ratios of prices, not a price or a difference against a fixed number"
    )
    return [LeakyFeature("close", evidence, True)] if _depends(outputs, data, restated) else []


def _is_telling(history: History) -> bool:
    return bool(abs(np.log(history.adjusted_by)) > _TELLING_ADJUSTMENT)


def _towards_quoted(history: History) -> History:
    if not _is_telling(history):
        return history
    doublings = -np.log2(history.adjusted_by)
    factor = 2 ** (np.sign(doublings) * np.ceil(abs(doublings)))  # a power of two rounds nothing
    prices = {name: getattr(history, name) * factor for name in ("open", "high", "low", "close")}
    extras = {name: history.extras[name] * factor for name in history.price_extras}
    return replace(history, extras={**history.extras, **extras}, volume=history.volume / factor, **prices)
