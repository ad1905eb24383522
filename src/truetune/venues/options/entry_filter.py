"""The signal that lets a strategy enter: a feature, or a model's forecast, between two thresholds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.errors import InputError
from truetune.core.space import Params
from truetune.core.venue import Resolver
from truetune.learn.catalogue import as_model
from truetune.learn.dataset import Dataset, Split
from truetune.learn.forecasts import Forecaster
from truetune.venues.bars.features.catalogue import named_features, usable
from truetune.venues.bars.features.feature import Feature, feature_names, feature_table
from truetune.venues.bars.features.prices import volatility
from truetune.venues.bars.labels import labels_of
from truetune.venues.bars.views import Bars
from truetune.venues.options.data import OptionData
from truetune.venues.options.era_signal import EraModel
from truetune.venues.options.settings import OptionTerms
from truetune.venues.options.volatility import IV

_TRAIN = 504  # periods before a model's first forecast


def iv(bars: Bars) -> Floats:
    """The index, or its proxy."""
    return np.asarray(bars[IV])


def iv_premium(bars: Bars, span: int = 21) -> Floats:
    """The index over the realised volatility, in a year of 252 bars."""
    return iv(bars) / (volatility(bars, span) * math.sqrt(252))


def features_of(given: list[Any], resolve: Resolver, place: str) -> tuple[Feature, ...]:
    own = {each.__name__: each for each in (iv, iv_premium)}
    return named_features(
        [own.get(each, each) if isinstance(each, str) else each for each in given], resolve, place
    )


@dataclass(frozen=True, eq=False)
class EntryModel:
    """Forecasts the coming move over the one that the index implies, or else the chance of a rise."""

    forecaster: Forecaster
    features: tuple[Feature, ...]
    terms: OptionTerms = field(repr=False)
    space: ClassVar[Params] = {}
    defaults: ClassVar[Params] = {}

    def tuned(self, params: Params) -> "EntryModel":
        """No trial changes the model, so that all share its fits."""
        return self

    def values(self, data: OptionData, since: int | None) -> Floats:
        """The model is kept current from the time `since` on.

        On a copy of those later dates, the real data's fits forecast from the copy's features. They know no more
        of its future than fits of its own would, and there are hundreds of such copies.
        """
        if since is None or data.original is None:
            return self._walked(data, since)
        real, table = data.original, feature_table(data, usable(self.features, data))
        out = real.cache.get((self, "walked", since), self._walked, real, since).copy()
        for rows, predict in real.cache.get((self, "later fits", since), self._later_fits, real, since):
            known = rows[np.isfinite(table[rows].sum(axis=1))]
            out[rows] = np.nan
            if len(known):
                out[known] = _one_number(predict(table[known]))
        return out

    def _walked(self, data: OptionData, since: int | None) -> Floats:
        rows, splits = self._splits(data, since)
        out = np.full(data.offsets[-1], np.nan)
        out[rows] = _one_number(self.forecaster.out_of_sample({}, splits, len(rows)))
        return out

    def _later_fits(self, data: OptionData, since: int) -> list[tuple[Ints, Callable[[Any], Floats]]]:
        """Each fit that forecasts after `since`, with its rows of the data."""
        rows, splits = self._splits(data, since)
        later = [each for each in splits if data.times[each.dataset.starts[each.test].max(initial=0)] > since]
        return [(rows[each.test], self.forecaster.predictor({}, each)) for each in later]

    def _splits(self, data: OptionData, since: int | None) -> tuple[Ints, list[Split]]:
        """The rows of the data that have every feature, and the walk forward through them."""
        features, horizon = usable(self.features, data), self.terms.horizon
        table, labels = feature_table(data, features), labels_of(data, horizon)
        index = np.concatenate([history.extras[IV] for history in data.histories])
        if self.terms.predicts == "size":
            target, classes = np.abs(labels.value) / (index * np.sqrt(horizon / data.periods_per_year)), 0
        else:
            target, classes = np.where(np.isnan(labels.value), np.nan, labels.value > 0), 2
        rows, periods = np.flatnonzero(np.isfinite(table.sum(axis=1) + index)), np.concatenate(data.periods)
        names, starts, ends = feature_names(data, features), periods[rows], periods[labels.end[rows]]
        dataset = Dataset(table[rows], names, target[rows], classes, starts=starts, ends=ends)
        return rows, dataset.walk_forward(data.times, _TRAIN, self.terms.refit, since)


def _one_number(predicted: Floats) -> Floats:
    return predicted if predicted.ndim == 1 else predicted[:, 1]


@dataclass(frozen=True, eq=False)
class EntryFilter:
    source: Feature | EntryModel | EraModel
    rank: int

    @classmethod
    def of(cls, terms: OptionTerms, resolve: Resolver) -> "EntryFilter | None":
        if terms.model is not None:
            named = isinstance(terms.model, str) and ":" not in terms.model
            forecaster = Forecaster(as_model(terms.model if named else resolve.code(terms.model)))
            features = features_of(terms.features or ["squeeze", "iv_premium"], resolve, "options.features")
            return cls(EntryModel(forecaster, features, terms), terms.rank)
        if terms.signal is None:
            return None
        if terms.has_era_signal:
            listed = features_of(terms.features, resolve, "options.features") if terms.features else ()
            return cls(EraModel.of(terms.signal, listed), terms.rank)
        found = features_of([terms.signal], resolve, "options.signal")
        if len(found) > 1:
            raise InputError(
                f"options.signal: {terms.signal!r} is a set; name one feature, or give a model the set"
            )
        return cls(found[0], terms.rank)

    @property
    def space(self) -> Params:
        """A raw signal has no scale to search by default."""
        return self.source.space | ({"above": (0.0, 0.8, 0.1), "below": (0.2, 1.0, 0.1)} if self.rank else {})

    @property
    def defaults(self) -> Params:
        above, below = (0.0, 1.0) if self.rank else (None, None)
        return self.source.defaults | {"above": above, "below": below}

    @property
    def constraints(self) -> tuple[str, ...]:
        return ("above < below",) if self.rank else ()

    def values(self, data: OptionData, params: Params, since: int | None = None) -> Floats:
        """A model is kept current from the time `since` on."""
        source = self.source.tuned(params)
        return data.cache.get((self, repr(source), since), self._ranked, data, source, since)

    def _ranked(self, data: OptionData, source: Feature | EntryModel | EraModel, since: int | None) -> Floats:
        values = source.values(data, since) if isinstance(source, EntryModel) else source.values(data)
        if self.rank:
            parts = np.split(values, data.offsets[1:-1])
            ranks = [pd.Series(each).rolling(self.rank, self.rank // 2 + 1).rank(pct=True) for each in parts]
            values = np.concatenate(ranks)
        if isinstance(source, EraModel):  # it has seen how the dates that it was fitted on turned out
            times = np.concatenate([history.time for history in data.histories])
            values = np.where(times >= source.seen_up_to, values, np.nan)
        return values

    def allows(self, data: OptionData, params: Params, since: int | None) -> Bools:
        values, above, below = self.values(data, params, since), params["above"], params["below"]
        return (values > (-np.inf if above is None else above)) & (
            values <= (np.inf if below is None else below)
        )
