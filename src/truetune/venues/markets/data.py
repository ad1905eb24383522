"""Quotes on the bins of many markets, and how each market settled."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats, Ints, Times
from truetune.core.cache import StageCache
from truetune.core.clock import DAY, MINUTE
from truetune.core.costs import CostModel
from truetune.core.digest import digest
from truetune.core.protocols import Data
from truetune.core.report_items import PriceLine
from truetune.core.seeds import stream
from truetune.venues.markets.landmarks import landmarks

NEVER = np.iinfo(np.int64).max  # when an unresolved market settles
VOID = -1.0  # the payout of a contract whose stakes are refunded
ONE_SNAPSHOT = MINUTE  # quotes on a market's bins that span less than this were taken together
# The columns of `Contracts.closing`: the price as quoted, the fair chance, and that by Shin's method.
QUOTED, FAIR, SHIN = range(3)
_HARDLY_REDUCED = 0.975
_NEAR_THE_SHARE = 0.04


def run_starts(*keys: NDArray[Any]) -> Ints:
    """Where each run of equal keys starts, and then where the last one stops."""
    changes = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.flatnonzero(np.concatenate([[True], changes, [True]]))[: len(keys[0]) + 1]


def run_sums(values: Floats | Bools, starts: Ints) -> Floats:
    """For each row, the sum of its run."""
    return np.repeat(np.add.reduceat(values, starts[:-1], dtype=np.float64), np.diff(starts))


def sums_by(keys: Ints, values: Floats) -> Floats:
    """A sum for each key, from the lowest."""
    return np.bincount(np.unique(keys, return_inverse=True)[1], values).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Quotes:
    """A row for each bin and decision time, ordered by time, market and bin. All prices are of YES."""

    time: Times
    contract: Ints
    price: Floats
    ask: Floats  # 1 where nothing is offered; NaN where the data shows none
    bid: Floats  # 0 where nothing is bid; NaN where the data shows none
    ask_size: Floats  # contracts, or NaN
    bid_size: Floats
    fee_rate: Floats  # the market's own rate on the fee curve, or NaN
    features: Floats
    odds_kept: Floats  # the share of its decimal odds that later non-runners leave; known only at settlement

    def head(self, rows: int) -> Self:
        return type(self)(*(getattr(self, each.name)[:rows] for each in fields(self)))


@dataclass(frozen=True, eq=False)
class Contracts:
    """A row for each bin of each market, ordered by market."""

    market: Ints
    market_name: NDArray[np.object_]
    label: NDArray[np.object_]
    group: Ints  # markets that turn on one event share a number
    payout: Floats  # of a YES share: 0 to 1, VOID, or NaN while unresolved
    settled: Times
    id: NDArray[np.object_]  # the venue's own; blank where the table has none
    closes: Times  # from when no order can be given; NEVER where that is not known
    scheduled_close: Times  # the same, from the table's own `close` alone
    places: Floats  # how many of its market's bins win
    at_stake: Floats  # the share of a stake that the result decides: a quarter line may refund half
    listed_at: Ints  # rises with its first row in the table
    closing: Floats | None  # hidden, as the payout is, until it settles
    details: Mapping[str, NDArray[Any]]  # known beforehand, such as its league and the teams' names
    results: Mapping[str, Floats]  # known once it settles, such as the goals

    def known_by(self, time: int) -> Self:
        known: Bools = self.settled < time
        return replace(
            self,
            payout=np.where(known, self.payout, np.nan),
            settled=np.where(known, self.settled, NEVER),
            at_stake=np.where(known, self.at_stake, 1.0),
            closing=None if self.closing is None else np.where(known[:, np.newaxis], self.closing, np.nan),
            results={name: np.where(known, values, np.nan) for name, values in self.results.items()},
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        pairs = zip(self.market_name, self.label, strict=True)
        return tuple(f"{market}: {label}" for market, label in pairs)


@dataclass(frozen=True, eq=False)
class Panel(Data):
    """A period runs from one decision time to the next. The last one takes in every later settlement."""

    quotes: Quotes
    contracts: Contracts
    feature_names: tuple[str, ...]
    periods_per_year: float
    instruments: tuple[str, ...]
    notes: tuple[str, ...] = ()
    usual_fee: CostModel = field(default_factory=CostModel)  # unless the study names one
    in_odds: bool = False  # the table quotes odds, so to buy NO is to lay
    guessed_settlements: int = 0  # markets whose results may have come later than `settled` says
    objections: Mapping[str, str] = field(default_factory=dict)  # as in a Ledger
    times: Times = field(init=False)
    periods: Ints = field(init=False)  # the first row of each period, then the number of rows
    cache: StageCache = field(init=False, default_factory=StageCache)

    def __post_init__(self) -> None:
        object.__setattr__(self, "periods", run_starts(self.quotes.time))
        object.__setattr__(self, "times", self.quotes.time[self.periods[:-1]])

    @cached_property
    def market(self) -> Ints:
        return self.contracts.market[self.quotes.contract]

    @cached_property
    def payout(self) -> Floats:
        return self.contracts.payout[self.quotes.contract]

    @cached_property
    def period(self) -> Ints:
        return np.repeat(np.arange(len(self.times)), np.diff(self.periods))

    @cached_property
    def next_row(self) -> Ints:
        """Each row's bin at its next quote, or -1."""
        order, following = np.argsort(self.quotes.contract, kind="stable"), np.full(len(self.payout), -1)
        following[order[:-1]] = np.where(np.diff(self.quotes.contract[order]) == 0, order[1:], -1)
        return following

    @cached_property
    def has_histories(self) -> bool:
        return bool((self.next_row >= 0).any())

    @cached_property
    def settles_in(self) -> Ints:
        """The period in which each row's result becomes known: one past the last if it never does."""
        settled = self.contracts.settled[self.quotes.contract]
        return np.where(
            settled == NEVER, len(self.times), np.searchsorted(self.times, settled, side="right") - 1
        )

    @cached_property
    def snapshots(self) -> Ints:
        """The first row of each market at each time, then the number of rows."""
        return run_starts(self.quotes.time, self.market)

    @cached_property
    def is_scattered(self) -> bool:
        """Whether most snapshots lack half of their market's bins."""
        listed = np.bincount(self.contracts.market)[self.market[self.snapshots[:-1]]]
        return bool(np.mean(np.diff(self.snapshots) * 2 <= listed) > 0.5)

    @cached_property
    def is_reduced(self) -> Bools:
        """Rows whose price was the chance in a field that then lost a runner."""
        return self.quotes.odds_kept < _HARDLY_REDUCED

    @cached_property
    def counts_whole(self) -> Bools:
        """Where half of a stake was refunded, only every other market is marked, so that such results weigh half."""
        counts = self.contracts.at_stake == 1
        counts[~counts] = pd.util.hash_array(self.contracts.market_name[~counts]) % 2 == 0
        return counts[self.quotes.contract]  # type: ignore[no-any-return]

    @property
    def fair_price(self) -> Floats:
        return self.quotes.features[:, self.feature_names.index("fair_price")]

    def last_rows(self, stop: int) -> Ints:
        """For each contract, its last row before period `stop`, or -1."""
        last = np.full(len(self.contracts.market), -1)
        np.maximum.at(last, self.quotes.contract[: self.periods[stop]], np.arange(self.periods[stop]))
        return last

    def latest(self, values: Floats | Bools, stop: int) -> Floats:
        """For each contract, the last of its rows' `values` before period `stop`; 0 where it has none."""
        last = self.last_rows(stop)
        return np.where(last >= 0, values[last], 0.0)

    def holdout_start(self, share: float) -> int:
        """The last `share` of the times, unless those hold quite another share of the markets."""
        by_times, tops = super().holdout_start(share), self.snapshots[:-1]
        market = self.market[tops]
        weights = np.bincount(
            np.searchsorted(self.times, self.quotes.time[tops]), 1 / np.bincount(market)[market]
        )
        from_here_on = np.cumsum(weights[::-1])[::-1] / weights.sum()
        if not 0 < by_times < len(self.times) or abs(from_here_on[by_times] - share) < _NEAR_THE_SHARE:
            return by_times
        return int(np.clip(np.argmin(np.abs(from_here_on - share)), 2, len(self.times) - 2))

    def before(self, time: int) -> Self:
        quotes = self.quotes.head(int(np.searchsorted(self.quotes.time, time)))
        return replace(self, quotes=quotes, contracts=self.contracts.known_by(time))

    def fingerprint(self) -> dict[str, str]:
        quotes, contracts = self.quotes, self.contracts
        others = {f"column {name}": each for name, each in {**contracts.details, **contracts.results}.items()}
        others.pop("column league", None)  # it only sorts the results
        if contracts.closing is not None:
            others["closing prices"] = contracts.closing[:, QUOTED]
        if (contracts.at_stake < 1).any():
            others["half results"] = contracts.at_stake
        return {
            "markets and times": digest(
                "\n".join(contracts.names), contracts.group, quotes.contract, quotes.time
            ),
            "prices": digest(quotes.price, quotes.ask, quotes.bid),
            "sizes and fees": digest(quotes.ask_size, quotes.bid_size, quotes.fee_rate),
            "results": digest(contracts.payout, contracts.settled),
            **({"non-runners": digest(quotes.odds_kept)} if (quotes.odds_kept < 1).any() else {}),
            **{f"feature {name}": digest(quotes.features[:, i]) for i, name in enumerate(self.feature_names)},
            **{name: digest(values) for name, values in others.items()},
        }

    def beginnings(self) -> dict[str, int]:
        return {}  # its markets are new each day

    def prices(self, instruments: Collection[str]) -> list[PriceLine]:
        """The price of YES in each bin that was quoted more than once."""
        quotes, contracts = self.quotes, self.contracts
        wanted = pd.Index(contracts.market_name).isin(instruments)
        wanted &= np.bincount(quotes.contract, minlength=len(wanted)) > 1
        rows = np.flatnonzero(wanted[quotes.contract])
        rows = rows[np.argsort(quotes.contract[rows], kind="stable")]
        by_bin = np.split(rows, run_starts(quotes.contract[rows])[1:-1])
        return [
            PriceLine(market, quotes.time[own], quotes.price[own], {"bin": label}, is_traded=False)
            for market, label, own in zip(
                contracts.market_name[wanted], contracts.label[wanted], by_bin, strict=False
            )
        ]

    def faint_marks(self) -> Ints:
        """Each bin's last day and price, with its result: they outlast any choice of markets."""
        rows = np.unique(self.quotes.contract[::-1], return_index=True)[1]
        columns = [self.quotes.time // DAY, self.quotes.price.round(4), self.payout]
        table = pd.DataFrame({at: column[::-1][rows] for at, column in enumerate(columns)})
        return np.asarray(pd.util.hash_pandas_object(table, index=False)).view(np.int64)

    def landmarks(self) -> Ints:
        quotes = self.quotes
        columns = {"contract": quotes.contract, "time": quotes.time, "price": quotes.price}
        firsts = run_starts(self.contracts.market)[:-1]
        names = pd.Series(self.contracts.market_name[firsts], self.contracts.market[firsts], dtype=str)
        return landmarks(pd.DataFrame(columns | {"market": self.market, "payout": self.payout}), names)

    def with_features(self, features: Floats) -> Self:
        return replace(self, quotes=replace(self.quotes, features=features))

    def shaken(self, level: float, seed: int) -> Self:
        """A usual move of a feature is its standard deviation. Each stays within the range it had."""
        features = np.ma.masked_invalid(self.quotes.features)
        noise = stream(seed, "shake").normal(size=features.shape) * level * features.std(axis=0)
        noisy = np.ma.clip(features + noise, features.min(axis=0), features.max(axis=0))
        return self.with_features(noisy.filled(np.nan))
