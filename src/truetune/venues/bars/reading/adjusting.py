"""Puts all of a symbol's prices on the basis of its last bar, where the table tells how."""

import re
from dataclasses import dataclass

import numpy as np

from truetune.core.arrays import Bools, Floats
from truetune.core.errors import DataError
from truetune.venues.bars.reading.options import ReadOptions
from truetune.venues.bars.reading.rows import PRICES, Rows
from truetune.venues.bars.reading.vendors import REFERENCE_CLOSES

# New shares for each old one in the usual splits and changes of unit.
SPLIT_RATIOS = np.array([1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100, 1000])
# yfinance writes these two columns, and no Adj Close, beside prices that it has adjusted for both.
_YFINANCE = {"dividend": "dividends", "split": "stocksplits"}
# Extra columns in the unit of the prices. Left unscaled, their ratio to the close would foretell each split.
_PRICE_EXTRAS = re.compile(
    r"vw(ap)?|ltp|last|bid|ask|mid|settle|(average|last)_price|52_?w_[hl]|average|wap|avg_price"
    r"|pre(v|vious)?_?close|前收盘价?"
)
_ROUNDING = 2e-4  # of a price or a return, as a share


@dataclass(frozen=True)
class Basis:
    words: str
    knows_splits: bool = False


def nearest_split(step: Floats) -> Floats:
    """For each ratio, the nearest of the split ratios and their inverses."""
    ratios = np.concatenate((SPLIT_RATIOS, 1 / SPLIT_RATIOS))
    return np.asarray(ratios[np.abs(np.log(step[:, None] / ratios)).argmin(axis=1)])


def adjust(rows: Rows, options: ReadOptions) -> Basis:
    """Scales the prices for splits and dividends, never twice, and says how."""
    if not options.adjust:
        return Basis("prices as given, with adjusting turned off")
    if "adj_close" in rows.values and not np.isnan(rows["adj_close"]).all():
        _by_adjusted_close(rows)
        return Basis("all four prices scaled by Adj Close / Close", knows_splits=True)
    if "split" in rows.values or "dividend" in rows.values:
        return _by_actions(rows, options.add_dividends)
    if (basis := _by_reference(rows)) is not None:
        return basis
    if "adj" in rows.pieces[0].layout.roles["close"].key:
        return Basis("the file's adjusted close", knows_splits=True)
    return Basis("prices as given, with no split or dividend data")


def _by_adjusted_close(rows: Rows) -> None:
    adjusted, close = rows["adj_close"], rows["close"]
    if (negative := adjusted < 0).any():
        place = rows.place(int(negative.argmax()))
        raise DataError(
            f"{place}: the adjusted close is below 0, so dividends were taken off by subtraction and its "
            "ratios are no returns; give one that is adjusted by ratio, or set adjust = false"
        )
    known = (adjusted > 0) & (close > 0)
    if not known.any():
        return
    latest_known = np.maximum.accumulate(np.where(known, np.arange(len(rows)), known.argmax()))
    _by_factor(rows, adjusted[latest_known] / close[latest_known])


def _by_reference(rows: Rows) -> Basis | None:
    """By the last close as the exchange restates it, which the holder's return implies too."""
    close, returns = rows["close"], rows.extras.keys() & rows.vendor.total_returns
    name = next(iter(returns or sorted(rows.extras.keys() & REFERENCE_CLOSES)), None)
    if name is None or len(rows) < 2:
        return None
    stated = rows.numbers(name)
    reference = close / np.where(stated > -1, 1 + stated, np.nan) if returns else stated
    known = np.flatnonzero((reference[1:] > 0) & (close[1:] > 0)) + 1
    steps = np.log(reference[known] / close[known - 1])
    is_restated = np.abs(steps) > _ROUNDING
    if not len(known) or (not returns and is_restated.mean() > 0.5):  # on another basis than the closes
        return None
    # Where rows may be missing, the reference may be the close of one of them.
    days = rows.clock.view("M8[ns]").astype("M8[D]")
    weekdays = np.busday_count(days[known - 1], days[known])
    periods = weekdays / max(np.median(weekdays), 1)
    usual = np.median(np.abs(np.log(close[known] / reference[known])))
    is_restated &= (periods < 1.5) | (np.abs(steps) > 5 * usual * np.sqrt(periods))
    kept = np.ones(len(rows))
    kept[known[is_restated]] = np.exp(steps[is_restated])
    rows.report("restated", kept != 1, lambda row: f"{name} puts the last close at {reference[row]:.6g}")
    if is_restated.any():
        _by_factor(rows, _later_product(kept))
    return Basis(f"prices adjusted by the file's {name} column", knows_splits=True)


def find_rolls(rows: Rows) -> Bools:
    """The first bar of each new contract in a continuous series."""
    if not (re.fullmatch(rows.vendor.continuous, rows.symbol) and "instrument_id" in rows.extras):
        return np.zeros(len(rows), bool)
    contract = rows.extras["instrument_id"]
    rolled: Bools = np.append(False, contract[1:] != contract[:-1]) & (rows["open"] > 0)
    rows.report("roll", rolled)
    return rolled


def close_rolls(rows: Rows) -> None:
    """Takes out the step from one contract to the next, which no holder earns."""
    if (rolled := find_rolls(rows)).any():
        restate_earlier(
            rows, np.where(rolled, np.roll(rows["close"], 1) / rows["open"], 1), np.ones(len(rows))
        )


def _by_factor(rows: Rows, factor: Floats) -> None:
    # A step in the factor by a split's ratio is a split, and changes the number of shares too.
    steps = np.concatenate(([1.0], factor[1:] / factor[:-1]))
    large = np.flatnonzero((steps > 1.4) | (steps < 1 / 1.4))
    ratios, splits = nearest_split(steps[large]), np.ones(len(rows))
    splits[large] = np.where(np.abs(steps[large] / ratios - 1) < 0.02, ratios, 1)
    _scale(rows, factor, _later_product(splits))


def _by_actions(rows: Rows, add_dividends: bool | None) -> Basis:
    close = rows["close"]
    previous = np.concatenate((close[:1], close[:-1]))
    ratios = np.where(rows["split"] > 0, rows["split"], 1.0)
    ratios[0] = 1
    # A split is still in the prices if they step by its ratio. Small ones go by the large ones.
    shows = np.abs(np.log(np.maximum(close, 1e-300) * ratios / previous)) < np.abs(np.log(ratios)) / 2
    telling = np.abs(np.log(ratios)) > np.log(1.2)
    roles = rows.pieces[0].layout.roles
    from_yfinance = all(roles[role].key == key for role, key in _YFINANCE.items() if role in roles)
    is_raw = bool(shows[telling].any()) if telling.any() else not from_yfinance
    splits = np.where(np.where(telling, shows, is_raw), ratios, 1.0)
    dividends = np.where(rows["dividend"] > 0, rows["dividend"], 0.0)
    dividends[0] = 0
    if not (is_raw if add_dividends is None else add_dividends):
        rows.report("dividends", (dividends > 0) & (add_dividends is None))
        dividends[:] = 0
    kept = 1 - dividends * splits / previous
    if (whole := kept <= 0).any():
        place = rows.place(int(whole.argmax()))
        raise DataError(
            f"{place}: the dividend is more than the price; give both in one unit, or set adjust = false"
        )
    _scale(rows, _later_product(kept / splits), _later_product(splits))
    used = [name for name, steps in (("split", splits), ("dividend", kept)) if (steps != 1).any()]
    words = f"prices adjusted by the file's {' and '.join(used)} column{'s' * (len(used) - 1)}"
    return Basis(
        words if used else "prices as given, taken as already adjusted", knows_splits="split" in roles
    )


def restate_earlier(rows: Rows, prices: Floats, shares: Floats) -> None:
    """Divides the prices before each bar by its `prices`, and multiplies the volumes by its `shares`."""
    _scale(rows, 1 / _later_product(prices), _later_product(shares))


def _later_product(steps: Floats) -> Floats:
    return np.append(np.cumprod(steps[:0:-1])[::-1], 1.0)


def price_extras(rows: Rows) -> frozenset[str]:
    numeric = {name: column for name, column in rows.extras.items() if column.dtype != object}
    return frozenset(
        name
        for name, column in numeric.items()
        if _PRICE_EXTRAS.fullmatch(name) or _is_near(column, rows["close"])
    )


def _is_near(column: Floats, close: Floats) -> bool:
    """Whether a column keeps close to the price, as a stored mean or a band does."""
    both = (column > 0) & (close > 0)
    if both.sum() < 20 or not np.ptp(column[both]) or not np.ptp(close[both]):
        return False
    level, price = np.log(column[both]), np.log(close[both])
    return bool(np.abs(level - price).mean() < 0.2 and np.corrcoef(level, price)[0, 1] > 0.8)


def _follows(column: Floats, close: Floats, factor: Floats) -> bool:
    """Whether a column is a price on the basis of `close`, rather than one that is adjusted already."""
    if not np.ptp(factor) or not _is_near(column, close):
        return False
    both = (column > 0) & (close > 0)
    distance = np.log(column[both] / close[both])
    return bool(np.std(distance) < np.std(distance - np.log(factor[both])))


def _scale(rows: Rows, prices: Floats, shares: Floats) -> None:
    for name, column in rows.extras.items():
        if column.dtype != object and (
            _PRICE_EXTRAS.fullmatch(name) or _follows(column, rows["close"], prices)
        ):
            rows.extras[name] = column * prices
    for name in rows.values.keys() & PRICES:
        rows.values[name] = rows.values[name] * prices
    rows.adjusted_by *= float(prices[0] / prices[-1])
    if "volume" in rows.values:
        rows.values["volume"] = rows.values["volume"] * shares
