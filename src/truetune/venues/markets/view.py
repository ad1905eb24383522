"""One market at one time, as a user's policy or updating model is shown it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints
from truetune.core.errors import StrategyError, unknown
from truetune.venues.markets.data import Panel

_OF_THE_MARKET = frozenset({"name", "time", "league", "home", "away", "home_goals", "away_goals"})
_NUMBER = re.compile(r"(?:(?<![\w.°])-)?\d+(?:\.\d+)?")


@dataclass(frozen=True)
class Listing:
    """A panel's rows as columns, with each snapshot's bins in their natural order."""

    rows: Ints  # of the panel
    columns: Mapping[str, NDArray[Any]]
    hidden: frozenset[str] = frozenset()  # those that are known only later

    @classmethod
    def of(cls, panel: Panel) -> "Listing":
        quotes, contracts = panel.quotes, panel.contracts
        snapshot = np.repeat(np.arange(len(panel.snapshots) - 1), np.diff(panel.snapshots))
        rows = np.lexsort((contracts.listed_at[quotes.contract], _ranks(panel)[quotes.contract], snapshot))
        offer = np.where(np.isnan(quotes.ask), quotes.price, quotes.ask)
        by_row: dict[str, NDArray[Any]] = dict(zip(panel.feature_names, quotes.features.T, strict=True))
        by_row |= {name: values[quotes.contract] for name, values in contracts.details.items()}
        by_row |= {"name": contracts.market_name[quotes.contract], "time": quotes.time.view("M8[ns]")}
        by_row |= {"bins": contracts.label[quotes.contract], "ask": quotes.ask, "bid": quotes.bid}
        by_row["odds"] = np.divide(1, offer, out=np.full(len(offer), np.nan), where=(offer > 0) & (offer < 1))
        return cls(rows, {}, frozenset({"won", *contracts.results})).adding(by_row)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.columns.values())

    def adding(self, by_row: Mapping[str, NDArray[Any]]) -> "Listing":
        more = {name: values[self.rows] for name, values in by_row.items()}
        for values in more.values():
            values.flags.writeable = False
        return replace(self, columns={**self.columns, **more})


def listing_of(panel: Panel) -> Listing:
    return panel.cache.get("listing", Listing.of, panel)


def _ranks(panel: Panel) -> Ints:
    """By contract. A ladder's bins go by the numbers in their labels; other markets' are left as listed."""
    codes, labels = pd.factorize(panel.contracts.label)
    numbers = [tuple(map(float, _NUMBER.findall(label))) for label in labels]
    rank = {each: at for at, each in enumerate(sorted(set(numbers)))}
    has_none = np.array([not each for each in numbers])[codes]
    is_ladder = np.bincount(panel.contracts.market, has_none)[panel.contracts.market] == 0
    return np.where(is_ladder, np.array([rank[each] for each in numbers])[codes], 0)


class Market:
    """`name`, `time`, `league`, `home` and `away` are single values, and the rest have one for each bin.

    They are `bins`, `price`, `fair_price`, `ask`, `bid`, `odds`, `line`, the features, and the study's `names`. A
    policy also gets `chance`; `update` gets `won`, `home_goals`, `away_goals` and the study's `results`.
    `market["Best price"]` reads a column whose name is no identifier.
    """

    __slots__ = ("_bottom", "_listing", "_top")

    def __init__(self, listing: Listing, top: int, bottom: int) -> None:
        self._listing, self._top, self._bottom = listing, top, bottom

    def __len__(self) -> int:
        return self._bottom - self._top

    def __repr__(self) -> str:
        return f"Market({self['name']!r} at {self['time']}, bins {self['bins']})"

    def __getitem__(self, name: str) -> Any:
        values = self._listing.columns.get(name)
        if values is None:
            if name in self._listing.hidden:
                raise StrategyError(
                    f"market.{name} is known only once the market settles; read it in `update`"
                )
            raise StrategyError(f"the market has an {unknown('column', name, self._listing.columns)}")
        if name in _OF_THE_MARKET:
            return pd.Timestamp(values[self._top]) if name == "time" else values.item(self._top)
        own = values[self._top : self._bottom]
        return own.tolist() if values.dtype.kind == "O" else own

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


def for_each_bin(answer: Any, market: Market, absent: float, what: str) -> Floats | float:
    """A user's answer: a number for each bin, a mapping from some of their labels, or None."""
    if answer is None:
        return absent
    if isinstance(answer, dict):
        bins = market["bins"]
        if answer.keys().isdisjoint(bins) and answer:
            raise StrategyError(
                f"{what} names {[*answer][:5]}, but the bins of {market['name']!r} are {bins[:12]}"
            )
        answer = [answer.get(label, absent) for label in bins]
    values = np.asarray(answer, dtype=np.float64)
    if values.size != len(market):
        raise StrategyError(
            f"{what} gave {values.size} number(s) for the {len(market)} bin(s) of {market['name']!r}; return one "
            "for each of market.bins, a dict by label, or None"
        )
    return values.ravel()
