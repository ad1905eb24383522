"""The exchange venue's part of a study."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from truetune.core.errors import DataError, InputError, unknown
from truetune.core.feed import Feed, FeedRequest
from truetune.core.strategy import Strategy
from truetune.core.venue import Resolver, StrategySpec, Venue
from truetune.venues.exchange.builtins import CLOSE_OUT, exchange_rsi
from truetune.venues.exchange.data import StreamData, kind_of
from truetune.venues.exchange.null_model import FairResults
from truetune.venues.exchange.reading.following import follow_streams
from truetune.venues.exchange.reading.reader import Streams, holds_streams, read_streams, some
from truetune.venues.exchange.reading.runner_table import RunnerTable, version_of
from truetune.venues.exchange.settings import ExchangeSettings
from truetune.venues.exchange.signal import StepOrders, StepSignal
from truetune.venues.exchange.simulator import ExchangeSimulator
from truetune.venues.exchange.steps import columns_named


class ExchangeVenue(Venue):
    builtins: ClassVar = {"exchange_rsi": exchange_rsi}
    keys: ClassVar = tuple(ExchangeSettings.model_fields)

    def __init__(self, tables: Mapping[str, Any], resolve: Resolver, spec: StrategySpec) -> None:
        super().__init__(tables, resolve, spec)
        self.settings = ExchangeSettings.parse(tables)
        self.settings.costs.refuse_beyond("exchange bets", "commission")
        # Unhedged, every bet lowers the worst case, and the setting that bets least would win.
        stops = self.settings.filter.to_seconds
        closes_out = spec.definition is exchange_rsi and (stops is None or stops < CLOSE_OUT)
        self.default_objective = "worst_case" if closes_out else "total_pnl"
        self._table: RunnerTable | None = None

    @classmethod
    def recognises(cls, source: Any) -> bool:
        return holds_streams(source)

    def describe(self, data: StreamData) -> dict[str, Any]:
        costs = {"commission": self.settings.costs.commission} if self.settings.sets_commission else {}
        # Later settings are spelt out only where they are used, so that an earlier run is still the same study.
        keys = self.settings.model_dump(mode="json", exclude={"runner_table"}) | {"costs": costs}
        if not self.settings.filter.market_ids:
            del keys["filter"]["market_ids"]
        table = self.settings.runner_table
        return keys | ({"runner_table": table.described()} if table else {})

    def runner_table(self) -> RunnerTable | None:
        """It is read again when its file changes, as it does while streams are followed."""
        if (given := self.settings.runner_table) is None:
            return None
        source = (
            self.resolve.path(str(given.data)) if isinstance(given.data, str | os.PathLike) else given.data
        )
        if self._table is None or self._table.version != version_of(source):
            self._table = RunnerTable(source, given)
        return self._table

    def _columns_read(self, table: RunnerTable) -> tuple[str, ...]:
        step = self.spec.definition
        return (
            columns_named(step, step.truetune_step, table.names)
            if hasattr(step, "truetune_step")
            else table.names
        )

    def tradable(self, streams: Streams) -> StreamData:
        """The markets that pass the filter and can be simulated, settled or not, with notes on the rest."""
        markets, remarks = [], defaultdict(list)
        for market in streams.markets:
            listing = market.listing
            if not self.settings.filter.keeps(listing):
                continue
            if listing.unusable:
                remarks[f"left out, because {listing.unusable}"].append(listing.market_id)
                continue
            markets.append(market)
            if listing.status != "CLOSED":
                remarks["not scored, because the recording ends before the result"].append(listing.market_id)
            if listing.doubt:
                remarks[f"with {listing.doubt}"].append(listing.market_id)
        notes = [f"{len(ids):,} market(s) {remark}: {some(ids)}." for remark, ids in remarks.items()]
        if rates := sorted({self.settings.commission(market.listing) * 100 for market in markets}):
            origin = (
                "as set" if self.settings.sets_commission else "each market's base rate; set costs.commission"
            )
            span = f"{rates[0]:g}% to {rates[-1]:g}%" if len(rates) > 1 else f"{rates[0]:g}%"
            notes.insert(0, f"Commission ({origin}): {span} of a market's net winnings.")
        if markets and (table := self.runner_table()):
            markets, on_the_table = table.joined(markets, self._columns_read(table))
            notes += on_the_table
        return StreamData.of(markets, [*notes, *streams.notes])

    def load(self, source: Any, until: int | None = None) -> StreamData:
        streams = read_streams(source)
        data = self.tradable(streams)
        ids = [market.listing.market_id for market in streams.markets]
        if missing := set(self.settings.filter.market_ids).difference(ids):
            raise InputError(f"filter.market_ids: {unknown('market', min(missing), ids)}")
        if not any(self.settings.filter.keeps(market.listing) for market in streams.markets):
            kinds = sorted(set(map(kind_of, streams.markets)))
            raise DataError(f"no market in {source} passes [filter]; it has {some(kinds)}")
        if not data.events:
            raise DataError(f"{source} has no settled market that can be traded. {' '.join(data.notes[:5])}")
        table = self.runner_table()
        if table and self._columns_read(table) and not any(len(market.cells) for market in data.markets):
            raise DataError(f"no row of runner_table can be used: {table.why_nothing_fits(data.markets)}")
        settled = [market.listing.market_id for event in data.events for market in event]
        if self.settings.show_market not in (None, *settled):
            raise InputError(f"show_market: {unknown('settled market', self.settings.show_market, settled)}")
        if until is None:
            return data
        then = data.before(until + 1)  # later events must not change how many make a year
        return replace(then, periods_per_year=StreamData.of(then.markets).periods_per_year)

    def feed(self, request: FeedRequest) -> Feed:
        if (feed := next(self.follow(request))) is None:
            raise InputError(f"{request.source} holds no market yet")
        return feed

    def follow(self, request: FeedRequest) -> Iterator[Feed | None]:
        # The markets that a study names are those to tune on. Later ones have other ids.
        later = type(self)(
            {**self.tables, "filter": self.settings.filter.model_copy(update={"market_ids": ()})},
            self.resolve,
            self.spec,
        )
        for streams in follow_streams(request.source):
            yield Feed(*request.tuned.without_strays(later.tradable(streams))) if streams else None

    def check(self, source: Any) -> dict[str, Any]:
        streams = read_streams(source)
        data = self.tradable(streams)
        return {**streams.summary(), "scored_markets": sum(map(len, data.events)), "notes": list(data.notes)}

    def strategy(self) -> Strategy[StreamData, StepOrders]:
        simulator = ExchangeSimulator(self.settings)
        table = self.runner_table()
        return Strategy(
            StepSignal(self.spec, table.names if table else ()), simulator, FairResults(simulator)
        )
