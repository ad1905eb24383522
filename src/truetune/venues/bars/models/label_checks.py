"""Checks that the user's label is known when they say it is, and is read no sooner."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from truetune.core.arrays import Bools, Floats
from truetune.core.errors import StrategyError
from truetune.core.protocols import LeakyFeature
from truetune.core.space import Params
from truetune.venues.bars.data import BarData
from truetune.venues.bars.features.feature import Feature, feature_table, same_values
from truetune.venues.bars.foresight import Foresight
from truetune.venues.bars.history import History
from truetune.venues.bars.ledgers import place_of
from truetune.venues.bars.models.own_label import OwnLabel
from truetune.venues.bars.models.trial import Trial
from truetune.venues.bars.rules import spec_of

_CUTS, _SYMBOLS, _ROWS = 16, 5, 20_000


def known_later(label: OwnLabel, data: BarData, params: Params) -> LeakyFeature | None:
    """A label that is known later than the study says slips through the purge."""
    found = _foresight if label.column else _changes
    key = "known later", repr(label), repr(params)
    evidence = data.cache.get(key, lambda: next(found(label, data, params), ""))
    return LeakyFeature(label.name, evidence, used=True) if evidence else None


def _longest(data: BarData) -> tuple[History, ...]:
    chosen = {each.symbol for each in sorted(data.histories, key=lambda each: -len(each.time))[:_SYMBOLS]}
    return tuple(each for each in data.histories if len(each.time) and each.symbol in chosen)


def _unknown_before(period: int, label: OwnLabel, data: BarData, params: Params) -> Bools:
    known, last = label.known_rows(data, params)
    return np.asarray((known > last) | (np.concatenate(data.periods)[np.minimum(known, last)] >= period))


def _changes(label: OwnLabel, data: BarData, params: Params) -> Iterator[str]:
    """A function's known values must stay the same when the data is cut."""
    if not spec_of(label.source.function).universe:
        data = replace(data, histories=_longest(data), noisy=None)
    values, periods = label.values(data, params), np.concatenate(data.periods)
    for cut in np.linspace(0.3 * len(data.times), len(data.times) - 1, _CUTS).astype(np.int64).tolist():
        rows = np.flatnonzero(periods < cut)
        try:
            same = same_values(label.values(data.up_to(cut), params), values[rows])
        except StrategyError:
            continue  # too few bars for it
        if not (same := same | _unknown_before(cut, label, data, params)[rows]).all():
            row = int(rows[np.argmin(same)])
            yield (
                f"its value for {place_of(data, row)} changes when the data stops {cut - periods[row] - 1:,} bars "
                f"later, though horizon says that it is known after {params['horizon']}; raise horizon to the "
                "furthest bar that it reads, and use no figure of the whole history"
            )


def _foresight(label: OwnLabel, data: BarData, params: Params) -> Iterator[str]:
    """A column cannot be cut. But from when it is known, it should say no more of prices than any other."""
    when = f"when {label.known} says" if label.known else f"{params['horizon']} bars later, as horizon says"
    for history in _longest(data):
        alone = replace(data, histories=(history,), noisy=None)
        (known, last), shown = label.known_rows(alone, params), np.full(len(history.time), np.nan)
        shown[known[known <= last]] = label.values(alone, params)[known <= last]
        if told := Foresight(history.symbol, history.close[-_ROWS:]).of(shown[-_ROWS:]):
            yield f"it is not known {when}: from then on, {told}; give the true wait"


def read_early(label: OwnLabel, trial: Trial, features: Sequence[Sequence[Feature]]) -> LeakyFeature | None:
    """A label's column is there to be learnt. No feature or policy may depend on a value before it is known."""
    if not label.column:
        return None
    data, forecast = trial.data, trial.forecast(trial.rows.past_only)

    def seen_in(own: BarData) -> Floats:
        targets = replace(trial, data=own).orders(forecast).targets
        return np.column_stack([*(feature_table(own, each) for each in features), targets])

    true, periods = seen_in(data), np.concatenate(data.periods)
    for cut in (fifths * len(data.times) // 5 for fifths in range(1, 5)):
        unknown = np.split(_unknown_before(cut, label, data, trial.params), data.offsets[1:-1])
        histories = [
            _changed(each, label.columns, rows) for each, rows in zip(data.histories, unknown, strict=True)
        ]
        if not same_values(true, seen_in(replace(data, histories=tuple(histories))))[periods < cut].all():
            return LeakyFeature(
                label.name, "it is the label, and a feature or the policy reads it", used=True
            )
    return None


def _changed(history: History, columns: Sequence[str], rows: Bools) -> History:
    extras = dict(history.extras)
    for name in columns:
        extras[name] = np.where(
            rows, 0.5 - extras[name] if extras[name].dtype == np.float64 else "", extras[name]
        )
    return replace(history, extras=extras)
