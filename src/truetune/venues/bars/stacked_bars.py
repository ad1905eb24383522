"""What a rule for one symbol is handed when it is called once for all of them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints
from truetune.core.cache import StageCache
from truetune.venues.bars import indicators
from truetune.venues.bars.stacked import NeedsOneSymbol, Stacked, values_of
from truetune.venues.bars.views import PRICES, Bars, Source, View, identity_of, trailing_column


class StackedBars(View):
    """All symbols end to end, for a rule that is written for one. Its series are `Stacked`."""

    def __init__(self, views: Sequence[Bars], offsets: Ints, cache: StageCache) -> None:
        self._views, self._offsets, self._cache, self._owner = views, offsets, cache, "stacked"
        self._asked_for: set[Hashable] = set()

    def worked_out(self, series: Any) -> NDArray[Any]:
        """Of what a rule returned."""
        if not isinstance(series, Stacked):
            raise NeedsOneSymbol
        found = values_of(series, self._cache, self._asked_for)
        if found.dtype.kind not in "biuf":
            raise NeedsOneSymbol
        return found

    def _compute(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        parts = [function(view, *arguments) for view in self._views]
        is_several = isinstance(parts[0], tuple)
        series = tuple(map(self._joined, zip(*parts, strict=True) if is_several else [parts]))
        return series if is_several else series[0]

    def _joined(self, parts: Sequence[Any]) -> NDArray[Any]:
        for part, view in zip(parts, self._views, strict=True):
            if not (type(part) is np.ndarray and part.shape == (len(view),) and part.dtype == parts[0].dtype):
                raise NeedsOneSymbol
        return np.concatenate(parts)

    def _get(self, key: tuple[Any, ...], function: Callable[..., Any], *arguments: Any) -> Any:
        values = super()._get(key, function, *arguments)
        if isinstance(values, tuple):
            return tuple(Stacked.known((key, at), each, self._offsets) for at, each in enumerate(values))
        return Stacked.known(key, values, self._offsets)

    def cached(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._get((identity_of(function), *arguments), function, *arguments)

    def _trailing(self, name: str, period: float, of: Source) -> Floats:
        if isinstance(of, str):
            return cast(Floats, self._get((name, period, of), trailing_column, name, period, of))
        return cast(Floats, Stacked.by_symbol(_trailing_each, of, name, period))

    def __getitem__(self, name: str) -> Any:
        return self._get(("column", name), Bars.__getitem__, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(Bars, name) or name in vars(self._views[0]).keys() - PRICES:
            raise NeedsOneSymbol
        return self[name]


def _trailing_each(values: Floats, name: str, period: float, offsets: Ints) -> Floats:
    parts = np.split(np.asarray(values, np.float64), offsets[1:-1])
    return np.concatenate([indicators.trailing(name, each, period) for each in parts if len(each)])
