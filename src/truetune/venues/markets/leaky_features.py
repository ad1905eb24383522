"""Finding features that tell how a market will settle, or what it will be quoted at later."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Ints
from truetune.core.clock import HOUR, SECOND
from truetune.core.protocols import LeakyFeature
from truetune.core.seeds import stream
from truetune.learn.explaining import added_by_later
from truetune.venues.markets.data import FAIR, QUOTED, Panel, run_starts
from truetune.venues.markets.forecasts import MarketOrders
from truetune.venues.markets.odds import brier, log_odds
from truetune.venues.markets.price_features import PRICE_FEATURES

# No honest forecast removes this share of a market's squared error. On coin flips it means 92% right.
_TOO_GOOD = 0.7
_FEWEST_MARKETS = 30
_BUCKETS = 16
_MOST_LABELS = 20
_A_LATER_QUOTE = 0.97  # a market that moves towards a good forecast comes nowhere near
_THE_CLOSE = 0.99
_ROWS, _STEPS = 20_000, 48
_REMOVES = "{} removes {:.0%} of the market's error, where the price left the result in doubt"


def leaky_features(
    panel: Panel, orders_on: Callable[[Panel], MarketOrders], details: Sequence[str]
) -> list[LeakyFeature]:
    """`details` are the columns of text that the model is shown."""
    features, orders = panel.feature_names[: -len(PRICE_FEATURES)], orders_on(panel)

    def is_used(name: str) -> bool:
        pairs = zip(orders_on(_scrambled(panel, name)).wishes, orders.wishes, strict=True)
        return not all(np.array_equal(*pair, equal_nan=True) for pair in pairs)

    def removed_by(made: MarketOrders) -> float:
        return _error_removed(panel, made.forecast.chance, _doubtful_rows(panel))

    evidence = _later_quotes(panel, features) | _closing_quotes(panel, features) | _telling(panel, features)
    found = [LeakyFeature(name, why, is_used(name)) for name, why in evidence.items()]
    if (removed := removed_by(orders)) >= _TOO_GOOD and not any(each.used for each in found):
        # No one feature tells alone, as with a final score beside each bin's limits.
        for name in (*features, *details):
            if removed_by(orders_on(_scrambled(panel, name))) < _TOO_GOOD:
                found.append(LeakyFeature(name, _REMOVES.format("with it the model", removed), True))
    return found


def is_in_order_of_results(panel: Panel) -> bool:
    """Whether a bin's place among its market's rows tells its result, as in a table in finishing order."""
    rows, contracts = _doubtful_rows(panel), panel.contracts

    def tells(by_contract: Ints) -> bool:
        cells = by_contract[panel.quotes.contract[rows]]
        return _error_removed(panel, _looked_up(panel, rows, cells), rows) >= _TOO_GOOD

    listed = pd.Series(contracts.listed_at).groupby(contracts.market)
    places = (listed.rank(ascending=from_the_top).to_numpy(np.int64) for from_the_top in (True, False))
    return len(rows) > 0 and any(map(tells, places)) and not tells(pd.factorize(contracts.label)[0])


def _doubtful_rows(panel: Panel) -> Ints:
    """Settled rows whose price left the result in doubt."""
    fair = panel.fair_price
    return np.flatnonzero((panel.payout >= 0) & (fair > 0.03) & (fair < 0.97))


def _error_removed(panel: Panel, chance: Floats, rows: Ints) -> float:
    """The share of the market's squared error that `chance` removes on `rows`; 0 with too few to tell."""
    rows = rows[~np.isnan(chance[rows])]
    if len(np.unique(panel.market[rows])) < _FEWEST_MARKETS:
        return 0.0
    payout = panel.payout[rows]
    # A base rate that the prices miss is a mispricing, and no feature's doing.
    usual = min(brier(panel.fair_price[rows], payout), float(payout.var()))
    return 1 - brier(chance[rows], payout) / usual if usual > 0 else 0.0


def _telling(panel: Panel, names: tuple[str, ...]) -> dict[str, str]:
    """Those that give the result away alone, or with the bin's label as a winner's number does."""
    rows, found = _doubtful_rows(panel), {}
    if not len(rows):
        return {}
    labels = np.unique(panel.contracts.label.astype(str), return_inverse=True)[1][panel.quotes.contract[rows]]
    for name in names:
        values = panel.quotes.features[rows, panel.feature_names.index(name)]
        edges = np.unique(np.quantile(np.nan_to_num(values), np.linspace(0, 1, _BUCKETS + 1)))
        # NaN sorts last.
        bucket = np.searchsorted(edges, values) + np.searchsorted(edges, values, side="right")
        tables = [bucket] if labels.max() >= _MOST_LABELS else [bucket, bucket * _MOST_LABELS + labels]
        removed = max(_error_removed(panel, _looked_up(panel, rows, cell), rows) for cell in tables)
        if removed >= _TOO_GOOD:
            found[name] = _REMOVES.format("it alone", removed)
    return found


def _looked_up(panel: Panel, rows: Ints, cell: Ints) -> Floats:
    """For each row, the mean payout of other markets' rows in its cell, drawn slightly towards its price."""
    own = np.unique(cell * (panel.market.max() + 1) + panel.market[rows], return_inverse=True)[1]
    payout, chance = panel.payout[rows], np.full(len(panel.payout), np.nan)
    paid = np.bincount(cell, payout)[cell] - np.bincount(own, payout)[own]
    count = np.bincount(cell)[cell] - np.bincount(own)[own]
    chance[rows] = (paid + panel.fair_price[rows]) / (count + 1)
    return chance


def _later_quotes(panel: Panel, names: tuple[str, ...]) -> dict[str, str]:
    """Features made of the same bin's later prices, as a wrong time zone or a centred mean makes them."""
    quotes = panel.quotes
    order = np.argsort(quotes.contract, kind="stable")
    contract, price = quotes.contract[order], quotes.price[order]
    starts = run_starts(contract)
    first, last = np.repeat(starts[:-1], np.diff(starts)), np.repeat(starts[1:] - 1, np.diff(starts))
    rows = np.flatnonzero(np.arange(len(order)) < last)
    rows = rows[:: len(rows) // _ROWS + 1]
    if not names or len(np.unique(panel.market[order[rows]])) < _FEWEST_MARKETS:
        return {}
    steps = np.arange(1, min(int(np.diff(starts).max()), _STEPS + 1))
    # Quotes at uneven times are looked up by the clock: each bin's seconds follow those of the bin before.
    seconds = (quotes.time[order] - quotes.time[0]) // SECOND
    clock = seconds + contract * (seconds.max() + 2 * _STEPS * HOUR // SECOND)
    next_hours = clock[rows, np.newaxis] + np.arange(1, 25) * (HOUR // SECOND)
    by_clock = np.searchsorted(clock, next_hours, side="right") - 1
    ahead = np.column_stack([rows[:, np.newaxis] + steps, by_clock, last[rows]])
    later = price[np.minimum(ahead, last[rows, np.newaxis])]
    known = price[np.maximum(rows[:, np.newaxis] - np.append(0, steps), first[rows, np.newaxis])]
    found = {}
    for name in names:
        feature = quotes.features[order[rows], panel.feature_names.index(name)]
        has = np.isfinite(feature + later.sum(axis=1) + known.sum(axis=1))
        if np.count_nonzero(has) > 4 * (later.shape[1] + known.shape[1]):
            table = np.column_stack([feature, known, later])[has]
            # Ranks see through odds, log odds and other scales.
            forms = (table, pd.DataFrame(table).rank().to_numpy())
            share = max(added_by_later(form, known.shape[1]) for form in forms)
            if share >= _A_LATER_QUOTE:
                found[name] = f"the same market's later prices explain {share:.0%} of it"
    return found


def _closing_quotes(panel: Panel, names: tuple[str, ...]) -> dict[str, str]:
    """Features made of the closing price."""
    if panel.contracts.closing is None:
        return {}
    close = panel.contracts.closing[panel.quotes.contract]
    chances = np.column_stack([panel.quotes.price, panel.fair_price, close[:, QUOTED], close[:, FAIR]])
    found = {}
    for name in names:
        feature = panel.quotes.features[:, panel.feature_names.index(name)]
        rows = np.flatnonzero(np.isfinite(feature) & (np.abs(chances - 0.5) < 0.5).all(axis=1))
        rows = rows[:: len(rows) // _ROWS + 1]
        if len(np.unique(panel.market[rows])) >= _FEWEST_MARKETS:
            forms = (chances[rows], 1 / chances[rows], log_odds(chances[rows]))
            share = max(added_by_later(np.column_stack([feature[rows], form]), 2) for form in forms)
            if share >= _THE_CLOSE:
                found[name] = f"the closing prices explain {share:.0%} of it"
    return found


def _scrambled(panel: Panel, name: str) -> Panel:
    if name not in panel.feature_names:
        details = dict(panel.contracts.details)
        details[name] = stream(0, "scramble").permutation(details[name])
        return replace(panel, contracts=replace(panel.contracts, details=details))
    features, column = panel.quotes.features.copy(), panel.feature_names.index(name)
    features[:, column] = stream(0, "scramble").permutation(features[:, column])
    return panel.with_features(features)
