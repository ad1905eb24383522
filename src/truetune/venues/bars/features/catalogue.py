"""The built-in features and their sets, and how a study names features."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.calling import Signature, name_of
from truetune.core.errors import InputError, StrategyError, unknown
from truetune.core.venue import Resolver
from truetune.io.tables import Spelling, snake_case
from truetune.venues.bars.data import BarData
from truetune.venues.bars.features import cross_section, flow, prices, squeeze
from truetune.venues.bars.features.feature import Feature, feature_table
from truetune.venues.bars.features.outside import Outside
from truetune.venues.bars.history import FUNDING_COLUMN
from truetune.venues.bars.reliance import refuse_missing_volume
from truetune.venues.bars.rules import spec_of
from truetune.venues.bars.views import Bars


def column(bars: Bars, of: str) -> Floats:
    """A column of the data as it stands."""
    return np.asarray(bars[of], dtype=np.float64)


def _set(*members: Callable[..., Any] | tuple[Callable[..., Any], int]) -> tuple[Feature, ...]:
    """Features from functions, or from a function with its period."""
    return tuple(
        Feature(f"{each[0].__name__}_{each[1]}", each[0], (("period", each[1]),), optional=True)
        if isinstance(each, tuple)
        else Feature(each.__name__, each, optional=True)
        for each in members
    )


_VOLATILITY = _set(
    *(prices.volatility, prices.parkinson, prices.garman_klass, prices.rogers_satchell),
    *(prices.volatility_ratio, prices.volatility_of_volatility),
)
_VOLUME = _set(
    flow.order_flow, (flow.order_flow, 12), flow.vpin, flow.volume_z, flow.vwap_distance, flow.illiquidity
)
_MICROSTRUCTURE = _VOLUME + _set(flow.roll_spread, prices.close_location, flow.quoted_spread, flow.microprice)
_CROSS_SECTION = _set(cross_section.universe_rank, cross_section.beta, cross_section.residual_return)
_FUNDING = _set(flow.funding_rate, flow.funding_z)
_RETURNS = _set(prices.log_return, (prices.momentum, 3), prices.momentum, (prices.momentum, 48))
SETS: dict[str, tuple[Feature, ...]] = {
    "technical": _set(
        *(prices.channel, prices.crossover, prices.bollinger, prices.rsi),
        *(prices.macd, prices.atr, prices.adx, prices.momentum),
    ),
    "squeeze": _set(
        *(prices.volatility, squeeze.squeeze_depth, squeeze.squeeze_clock, squeeze.squeeze_energy),
        *(squeeze.squeeze_decay, squeeze.squeeze_release, squeeze.squeeze_momentum, squeeze.awesome),
        *(prices.macd, prices.rsi, prices.channel, prices.crossover),
        *((prices.momentum, 21), (prices.momentum, 126)),
    ),
    "microstructure": _MICROSTRUCTURE,
    "intraday": (
        *(_RETURNS + _VOLATILITY + _MICROSTRUCTURE + _CROSS_SECTION + _FUNDING),
        *_set(flow.basis, prices.time_of_day),
    ),
}
FEATURES = {each.name: each for members in (*SETS.values(), _set(prices.ta, column)) for each in members}


def _refuse_missing_volume(features: Sequence[Feature], data: BarData) -> bool:
    for each in features:
        if not each.optional:
            with suppress(StrategyError):  # it will fail again where that can be explained
                table: Callable[[BarData], Any] = partial(feature_table, features=[each])
                refuse_missing_volume(
                    data, table, f"the feature {each.name!r}", spec_of(each.function).universe
                )
    return True


def usable(features: Sequence[Feature], data: BarData) -> list[Feature]:
    """`features` without those that came with a set and need what `data` lacks."""
    data.cache.get(
        ("volume checked", *(each.name for each in features)), _refuse_missing_volume, features, data
    )
    left_out = data.cache.get("unsupported features", _unsupported, data)
    return [each for each in features if each not in left_out]


def _unsupported(data: BarData) -> set[Feature]:
    shared = set.intersection(*(set(history.extras) for history in data.histories))
    lacking = {
        _VOLUME: any(len(each.volume) and not (each.volume > 0).any() for each in data.histories),
        _CROSS_SECTION: len(data.histories) < 2,
        _FUNDING: not shared & {"funding_rate", FUNDING_COLUMN},
        _set(flow.quoted_spread): not shared >= {"bid", "ask"},
        _set(flow.microprice): not shared >= {"bid", "ask", "bid_size", "ask_size"},
        _set(flow.basis): "spot" not in shared,
    }
    return {each for members, lacks in lacking.items() if lacks for each in members}


def named_features(given: Sequence[Any], resolve: Resolver, place: str = "features") -> tuple[Feature, ...]:
    """The features that a study lists: sets, built-ins, "file.py:name", functions, series and tables."""
    found: dict[str, Feature] = {}
    for entry in given:
        is_set = isinstance(entry, str) and entry.lower() in SETS
        try:
            members = SETS[entry.lower()] if is_set else (_one(entry, resolve),)
        except InputError as error:
            raise type(error)(f"{place}: {error}") from None
        for each in members:
            # A feature named on its own takes the place of its namesake in a set.
            earlier = found.get(each.name)
            if earlier and not earlier.optional and not each.optional:
                raise InputError(
                    f'{place}: two are called {each.name!r}; write one as {{ use = ..., name = "other" }}'
                )
            if earlier is None or earlier.optional:
                found[each.name] = each
    if not found:
        raise InputError(f'{place}: name at least one, or a set such as "technical"')
    return tuple(found.values())


def _one(entry: Any, resolve: Resolver) -> Feature:
    keys = dict(entry) if isinstance(entry, Mapping) else {"use": entry}
    name, slower = keys.pop("name", None), keys.pop("bars", None)
    if "file" in keys or isinstance(keys.get("use"), pd.Series):
        found = _outside(keys, resolve)
    elif "use" in keys:
        found = _function(keys.pop("use"), resolve)
    elif "column" in keys:
        of = keys.pop("column")
        found = Feature(snake_case(str(of)), column, (("of", of),))
    else:
        raise InputError(f"{keys} needs `use`, `column` or `file`")
    settings = dict(found.settings) | keys
    try:
        Signature.of(found.function, 1, ()).check({**spec_of(found.function).space, **settings})
    except InputError as error:
        raise InputError(f"{found.name}: {str(error).removeprefix('space: ')}") from None
    if slower and spec_of(found.function).universe:
        raise InputError(f"{found.name} sees all symbols, so it cannot take longer `bars`; raise its period")
    name = name or "_".join(map(str, [found.name, *keys.values(), *filter(None, [slower])]))
    return replace(
        found, name=re.sub(r"\W+", "_", name), settings=tuple(settings.items()), slower=slower, optional=False
    )


def _function(use: Any, resolve: Resolver) -> Feature:
    if isinstance(use, str) and ":" not in use:
        if use.lower() not in FEATURES:
            hint = 'your own is named as "file.py:function", and a column as { column = "name" }'
            raise InputError(f"{unknown('feature', use, [*SETS, *FEATURES])} ({hint})")
        return FEATURES[use.lower()]
    function = resolve.code(use)
    if not callable(function):
        raise InputError(f"a feature is a name, a function, a dated Series or a table, not {use!r}")
    return Feature(name_of(function).strip("<>"), function)


def _outside(keys: dict[str, Any], resolve: Resolver) -> Feature:
    delay = keys.pop("known_after", None)
    if "file" not in keys:
        series = keys.pop("use")
        return Feature(str(series.name or "outside"), resolve.code(Outside.of(series, delay)))
    if "column" not in keys:
        raise InputError(f"say which `column` of {keys['file']} to use")
    spelling = Spelling.parse({key: keys.pop(key) for key in Spelling.model_fields if key in keys})
    of = str(keys.pop("column"))
    # Handed over as code, so that a change to the file shows in the run's fingerprint.
    return Feature(
        snake_case(of), resolve.code(Outside.read(resolve.path(keys.pop("file")), of, delay, spelling))
    )
