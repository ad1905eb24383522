"""The signal that lets a strategy enter: a feature, or a model's forecast, between two thresholds."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from truetune.core.arrays import Bools, Floats
from truetune.core.errors import InputError
from truetune.core.space import Params
from truetune.core.venue import Resolver
from truetune.learn.catalogue import as_model
from truetune.learn.dataset import Dataset
from truetune.learn.forecasts import Forecaster
from truetune.venues.bars.data import BarData
from truetune.venues.bars.features.catalogue import named_features, usable
from truetune.venues.bars.features.feature import Feature, feature_table
from truetune.venues.bars.features.prices import volatility
from truetune.venues.bars.labels import labels_of
from truetune.venues.bars.views import Bars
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

    def values(self, data: BarData, since: int | None) -> Floats:
        """The model is kept current from the time `since` on."""
        features, horizon = usable(self.features, data), self.terms.horizon
        table, labels = feature_table(data, features), labels_of(data, horizon)
        index = np.concatenate([history.extras[IV] for history in data.histories])
        if self.terms.predicts == "size":
            target, classes = np.abs(labels.value) / (index * np.sqrt(horizon / data.periods_per_year)), 0
        else:
            target, classes = np.where(np.isnan(labels.value), np.nan, labels.value > 0), 2
        rows, periods = np.flatnonzero(np.isfinite(table.sum(axis=1) + index)), np.concatenate(data.periods)
        names, starts, ends = tuple(each.name for each in features), periods[rows], periods[labels.end[rows]]
        dataset = Dataset(table[rows], names, target[rows], classes, starts=starts, ends=ends)
        splits = dataset.walk_forward(data.times, _TRAIN, self.terms.refit, since)
        predicted, out = self.forecaster.out_of_sample({}, splits, len(rows)), np.full(len(table), np.nan)
        out[rows] = predicted if predicted.ndim == 1 else predicted[:, 1]
        return out


@dataclass(frozen=True, eq=False)
class EntryFilter:
    source: Feature | EntryModel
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

    def values(self, data: BarData, params: Params, since: int | None = None) -> Floats:
        """A model is kept current from the time `since` on."""
        source = self.source.tuned(params)
        return data.cache.get((self, repr(source), since), self._ranked, data, source, since)

    def _ranked(self, data: BarData, source: Feature | EntryModel, since: int | None) -> Floats:
        values = source.values(data, since) if isinstance(source, EntryModel) else source.values(data)
        if not self.rank:
            return values
        parts = np.split(values, data.offsets[1:-1])
        ranks = [pd.Series(each).rolling(self.rank, self.rank // 2 + 1).rank(pct=True) for each in parts]
        return np.concatenate(ranks)

    def allows(self, data: BarData, params: Params, since: int | None) -> Bools:
        values, above, below = self.values(data, params, since), params["above"], params["below"]
        return (values > (-np.inf if above is None else above)) & (
            values <= (np.inf if below is None else below)
        )
