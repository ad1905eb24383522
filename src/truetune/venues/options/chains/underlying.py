"""Chains joined to the bars of their underlying."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Ints
from truetune.core.clock import DAY, format_time
from truetune.core.errors import DataError, some_of
from truetune.venues.bars.history import History
from truetune.venues.options import volatility
from truetune.venues.options.chains.chain import Chain
from truetune.venues.options.chains.columns import standard_symbol
from truetune.venues.options.chains.reader import QuoteTables

_SPLIT = 0.15  # the least step between the bars and the chains' underlying, in logarithms, that is one
_FEWEST_MOVES = 20  # to tell whether they are the same thing
_MOST_ABSURD, _FARTHEST_STRIKES = 0.2, 5  # a share of the quotes; times the underlying, for half of them
_LONGEST_TAIL = 45  # days of bars after the last quote that are kept, for open trades to settle on


def bars_in(quotes: QuoteTables) -> dict[str, pd.DataFrame]:
    """The underlying's closes, for a study that has no bars of its own."""
    for symbol, closes in quotes.closes.items():
        if len(closes) < 2:
            lack = "are of one day only" if len(closes) else "do not give the underlying's price"
            raise DataError(
                f"the quotes of {symbol} {lack}; set `data` to its daily bars, and options.chains to these"
            )
    return {
        symbol: pd.DataFrame({"close": closes.to_numpy()}, pd.to_datetime(closes.index, unit="D"))
        for symbol, closes in quotes.closes.items()
    }


def underlyings(symbols: Sequence[str], quotes: QuoteTables) -> list[str]:
    """Whose quotes each symbol of the bars takes. One file of bars and one chain need not share a name."""
    if len(symbols) == len(quotes.rows) == 1:
        return list(quotes.rows)
    if lacking := [name for name in symbols if standard_symbol(name) not in quotes.rows]:
        raise DataError(
            f"options.chains has quotes of {some_of(quotes.rows)}, and none of {some_of(lacking)}. Keep to the "
            f'quoted symbols with read.symbols, or say whose they are, as in chains = {{ {lacking[0]} = "..." }}'
        )
    return [standard_symbol(name) for name in symbols]


def joined(
    history: History, as_given: Floats, index: Floats, quotes: QuoteTables, name: str
) -> tuple[History, Chain]:
    """The bars with the columns that the simulator needs, and the quotes of their dates.

    The chains' own reading of the underlying goes first. On days that they lack, it moves as the bars do.
    Strategies see the volatility `index`, and where that has no value, the one that the chains imply.
    """
    rows, dates = quotes.rows[name], history.time // DAY
    if not (on_a_bar := rows["date"].isin(dates)).any():
        raise DataError(
            f"options.chains has quotes of {name} from {_span(rows['date'].to_numpy())}, and the bars of "
            f"{history.symbol} run from {_span(dates)}; give both for the same dates"
        )
    rows = rows[on_a_bar]
    if dates[-1] - rows["date"].iloc[-1] > _LONGEST_TAIL:
        kept = slice(np.searchsorted(dates, rows["date"].iloc[-1], "right"))
        history, as_given, index, dates = history.rows(kept), as_given[kept], index[kept], dates[kept]
    readings = np.asarray(quotes.closes[name].reindex(dates), np.float64)
    readings = as_given if np.isnan(readings).all() else readings
    with np.errstate(divide="ignore", invalid="ignore"):
        known = pd.Series(readings / history.close).replace(np.inf, np.nan)
    ratio = np.asarray(known.ffill().bfill(), np.float64)
    quoted = np.where(np.isnan(readings), history.close * ratio, readings)
    _require_one_underlying(history, readings, name)
    spots = quoted[np.searchsorted(dates, rows["date"])]
    _require_one_unit(rows, spots, name)
    chain = Chain.of(rows, spots)
    iv = pd.Series(np.where(np.isnan(index), chain.index(dates).round(8), index)).ffill()
    columns = {
        volatility.IV: iv.to_numpy(),
        volatility.QUOTED: quoted,
        volatility.TRACKING: ratio * _splits(ratio),
        volatility.LISTED: np.where(np.isin(dates, chain.listings["date"]), dates, np.nan),
    }
    return replace(history, extras={**history.extras, **columns}), chain


def _span(dates: Ints) -> str:
    return f"{format_time(int(dates[0]) * DAY)} to {format_time(int(dates[-1]) * DAY)}"


def _splits(ratio: Floats) -> Floats:
    """How many shares one of the first day's has become. The bars are adjusted for splits, and chains are not."""
    steps = np.append(1.0, ratio[:-1] / ratio[1:])
    shares = np.ones(len(steps))
    for day in np.flatnonzero(np.abs(np.log(steps)) > _SPLIT):
        exact = float(Fraction(max(steps[day], 1 / steps[day])).limit_denominator(4))
        shares[day] = exact if steps[day] > 1 else 1 / exact
    return np.asarray(np.cumprod(shares), np.float64)


def _require_one_underlying(history: History, readings: Floats, name: str) -> None:
    both = (readings > 0) & (history.close > 0)
    theirs, ours = (np.diff(np.log(each[both])) for each in (readings, history.close))
    if len(ours) >= _FEWEST_MOVES and np.median(np.abs(ours - theirs)) > np.median(np.abs(theirs)) / 2 + 1e-9:
        raise DataError(
            f"the bars of {history.symbol} do not move as the underlying of the {name} quotes does. Give that "
            "underlying's bars, dated by their own day, or set `data` to the chains"
        )


def _require_one_unit(rows: pd.DataFrame, spots: Floats, name: str) -> None:
    """No option is offered far under what it would pay now, or bid over all that it could ever pay."""
    side, strike, bid, ask = (rows[each].to_numpy() for each in ("side", "strike", "bid", "ask"))
    is_absurd = (ask < side * (spots - strike) / 2 - spots / 20) | (bid > np.where(side > 0, spots, strike))
    if is_absurd.mean() > _MOST_ABSURD or np.median(np.abs(np.log(strike / spots))) > np.log(
        _FARTHEST_STRIKES
    ):
        raise DataError(
            f"the quotes of {name} do not fit its price: the middle strike is {np.median(strike):g} and the middle "
            f"ask {np.median(ask):g}, with the underlying at {np.median(spots):g}. Give all three for one share, and "
            "not in cents, thousandths or by the contract. Bars at another scale need the chains' underlying_price"
        )


def notes_on(histories: Sequence[History], chains: Sequence[Chain], quotes: QuoteTables) -> list[str]:
    """What was read, and what is missing from it."""
    count, missing = sum(len(chain.quotes) for chain in chains), 0
    no_bid = sum(int(np.count_nonzero(chain.quotes["mid"] <= chain.quotes["half"])) for chain in chains)
    for history in histories:
        days = np.flatnonzero(np.isfinite(history.extras[volatility.LISTED]))
        missing += len(history.time) - days[0] - len(days)
    dates = np.unique(np.concatenate([chain.listings["date"] for chain in chains]))
    notes = [f"Option quotes: {count:,} on {len(dates):,} days, from {_span(dates)}; {no_bid:,} have no bid."]
    if missing:
        notes.append(f"The chains lack {missing:,} day(s) that have bars. Nothing fills on those.")
    return [*notes, *quotes.notes]
