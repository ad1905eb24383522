"""The option venue's part of a study."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import DAY, format_time
from truetune.core.errors import DataError, InputError, unknown
from truetune.core.feed import Feed, FeedRequest
from truetune.core.strategy import Strategy
from truetune.core.venue import Resolver, StrategySpec
from truetune.io.tables import Spelling
from truetune.venues.bars.data import BarData
from truetune.venues.bars.features.catalogue import named_features
from truetune.venues.bars.feed import VenueOnBars
from truetune.venues.bars.history import History
from truetune.venues.bars.reading import ReadOptions, check_bars, read_bars
from truetune.venues.options import volatility
from truetune.venues.options.builtins import BUILTINS
from truetune.venues.options.chains.columns import ChainSpelling, holds_chains, lists_options
from truetune.venues.options.chains.reader import QuoteTables, read_chains
from truetune.venues.options.chains.underlying import bars_in, joined, notes_on, underlyings
from truetune.venues.options.contest import AllOptions, Contest, strategies_named
from truetune.venues.options.data import OptionData
from truetune.venues.options.entry_filter import EntryFilter
from truetune.venues.options.era_signal import EraChoice
from truetune.venues.options.null_model import FairOptions
from truetune.venues.options.rules import Lineup, OneStrategy
from truetune.venues.options.settings import OptionSettings
from truetune.venues.options.signal import OptionSignal, OptionStrategy
from truetune.venues.options.simulator import OptionSimulator


class OptionVenue(VenueOnBars):
    builtins: ClassVar = BUILTINS | {"all_options": AllOptions()}
    keys: ClassVar = tuple(OptionSettings.model_fields)

    def __init__(self, tables: Mapping[str, Any], resolve: Resolver, spec: StrategySpec) -> None:
        super().__init__(tables, resolve, spec)
        settings = OptionSettings.parse(tables)
        settings.costs.refuse_beyond("options", "slippage_bps", "half_spread", "per_contract", "fee_bps")
        account, terms = settings.account.earning(spec.risk_free), settings.options
        if "rate" not in terms.model_fields_set:  # or calls would be cheap and puts dear beside the cash
            terms = terms.model_copy(update={"rate": spec.risk_free})
        if terms.has_era_signal:
            signal = EraChoice.parse(terms.signal, "options.signal").spelt_out(resolve)
            terms = terms.model_copy(update={"signal": signal})
        self.settings = settings.model_copy(update={"account": account, "options": terms})

    @classmethod
    def recognises(cls, source: Any) -> bool:
        return holds_chains(source)

    def describe(self, data: OptionData) -> dict[str, Any]:
        terms, costs = self.settings.options, self.settings.costs_with(bool(data.chains))
        unused = {"refit"} if terms.model is None else set()
        unused |= set() if terms.noise else {"noise"}
        unused |= set() if data.chains else {"read", "spread_paid"}
        named = {name: getattr(terms, name) for name in ("signal", "model", "features")}
        named |= {name: own for name in ("chains", "strategies") if (own := getattr(terms, name)) is not None}
        keys = self.settings.model_copy(update={"costs": costs}).model_dump(
            mode="json", exclude={"options": {"chains", "strategies", *named, *unused}}
        )
        return keys | {"options": keys["options"] | self.resolve.named(named)}

    def load(self, source: Any, until: int | None = None) -> OptionData:
        read, is_quotes = self.settings.read, lists_options(source, self.settings.options.read)
        quotes = self._quotes(source, is_quotes, until)
        if quotes and is_quotes:
            plain = {name: getattr(ReadOptions(), name) for name in ChainSpelling.model_fields}
            source, read = bars_in(quotes), read.model_copy(update=plain | {"keep_last_bar": True})
        reading = read_bars(source, read, until)
        reading.require_tradable()
        bars = BarData(reading.histories, reading.bar_length, reading.periods_per_year)
        self._check(bars)
        raw = read_bars(source, read.model_copy(update={"adjust": False, "jumps": "real"}), until)
        closes = list(map(_as_given, bars.histories, raw.histories))
        data = self._on_quotes(bars, closes, quotes) if quotes else self._modelled(bars, closes)
        if is_quotes:  # closes alone are all that there can be
            reading = replace(
                reading, findings=tuple(each for each in reading.findings if each.kind != "no_open")
            )
        return replace(data, notes=(*data.notes, *reading.preface()))

    def _quotes(self, source: Any, is_quotes: bool, until: int | None) -> QuoteTables | None:
        """Data that holds quotes stands for options.chains, as newer data for a stored run must."""
        terms, read = self.settings.options, self.settings.read
        given, spelling = source if is_quotes else terms.chains, terms.read or ChainSpelling()
        if given is None:
            if stray := terms.model_fields_set & {"spread_paid", "read"}:
                raise InputError(f"options.{min(stray)} is for real quotes; set options.chains, or remove it")
            return None
        if is_quotes and terms.read is None:
            spelling = ChainSpelling(**read.model_dump(include=set(Spelling.model_fields)))
        sources = {
            name: self.resolve.path(own) if isinstance(own, str) and not is_quotes else own
            for name, own in (given if isinstance(given, Mapping) else {"": given}).items()
        }
        return read_chains(sources, spelling, read.last_time(until))

    def _on_quotes(self, bars: BarData, closes: list[Floats], quotes: QuoteTables) -> OptionData:
        terms, costs, histories, chains = self.settings.options, self.settings.costs_with(True), [], []
        for history, close, name in zip(
            bars.histories, closes, underlyings(bars.instruments, quotes), strict=True
        ):
            index = volatility.read_index(history, terms.of("iv", history.symbol), self.resolve)
            history, chain = joined(history, close, index, quotes, name)
            histories.append(history)
            chains.append(chain)
        fills = "bought at the ask and sold at the bid"
        if terms.spread_paid < 1:
            fills = f"traded {terms.spread_paid:.0%} of the way from the mid to the bid or the ask"
        notes = (
            f"Costs ({costs.origin}): {costs.in_words()}. Options are {fills}, and settle as European ones at "
            "their last close.",
            *notes_on(histories, chains, quotes),
        )
        return OptionData(tuple(histories), DAY, bars.periods_per_year, notes, chains=tuple(chains))

    def _modelled(self, bars: BarData, closes: list[Floats]) -> OptionData:
        terms, costs = self.settings.options, self.settings.costs
        indices = [
            volatility.read_index(each, terms.of("iv", each.symbol), self.resolve) for each in bars.histories
        ]
        smiles = [
            terms.smile(symbol, bool(np.isfinite(index).any()))
            for symbol, index in zip(bars.instruments, indices, strict=True)
        ]
        if terms.iv_at_the_money:
            indices = [index / smile.at_the_money for index, smile in zip(indices, smiles, strict=True)]
        columns, notes = volatility.implied_columns(bars, indices, terms.proxy_train)
        histories = []
        for history, close, own, rate in zip(bars.histories, closes, columns, self._rates(bars), strict=True):
            self._refuse_dividends_twice(history, close)
            own |= {volatility.QUOTED: close, volatility.RATE: rate}
            histories.append(replace(history, extras={**history.extras, **own}))
        shapes = "; ".join(
            f"skew {each.skew:g} and wings {each.wings:g}, at the money {each.at_the_money:.2f} of the index"
            for each in dict.fromkeys(smiles)
        )
        notes = [
            f"Costs ({costs.origin}): {costs.in_words()}, and {costs.half_spread or 0:g} a share.",
            f"Option prices are modelled as European, not quoted: {shapes}.",
            *notes,
        ]
        return OptionData(tuple(histories), DAY, bars.periods_per_year, tuple(notes), smiles=tuple(smiles))

    def _check(self, bars: BarData) -> None:
        terms, symbols = self.settings.options, [name.upper() for name in bars.instruments]
        if bars.bar_length != DAY:
            raise DataError("options are simulated on daily bars; give one bar a day in `data`")
        if isinstance(terms.iv, str) and "." in terms.iv and len(symbols) > 1:
            raise InputError(
                f'options.iv: say whose index {terms.iv} is, as in iv = {{ {symbols[0]} = "{terms.iv}" }}'
            )
        for name in ("iv", "skew", "wings", "dividend", "strike_step"):
            for symbol in table if isinstance(table := getattr(terms, name), dict) else ():
                if symbol.upper() not in symbols:
                    raise InputError(f"options.{name}: {unknown('symbol', symbol, bars.instruments)}")

    def _refuse_dividends_twice(self, history: History, quoted: Floats) -> None:
        steps = np.abs(np.diff(np.log(quoted[quoted > 0] / history.close[quoted > 0])))
        if self.settings.options.of("dividend", history.symbol) and ((steps > 1e-3) & (steps < 0.1)).any():
            raise InputError(
                f"options.dividend: the adjusted prices of {history.symbol} hold its dividends already; leave "
                "it out, or set read.adjust = false"
            )

    def _rates(self, bars: BarData) -> list[Floats]:
        rate = self.settings.options.rate
        if isinstance(rate, dict):
            percent = named_features([rate], self.resolve, "options.rate")[0].values(bars)
            if np.isnan(percent).all():
                raise DataError("options.rate has no value on the dates of the bars")
            return np.split(np.nan_to_num(percent) / 100, bars.offsets[1:-1])
        return [np.full(len(history.time), rate) for history in bars.histories]

    def check(self, source: Any) -> dict[str, Any]:
        is_quotes = lists_options(source, self.settings.options.read)
        quotes = self._quotes(source, is_quotes, None)
        if quotes and is_quotes:  # one day's file can be described, though it makes no bars
            return quotes.described()
        found = check_bars(source, self.settings.read) | {"notes": list(self.load(source).notes)}
        return found | ({"chains": quotes.described()} if quotes else {})

    def feed(self, request: FeedRequest) -> Feed:
        """Days whose chains have not come yet are left for a later call, which will fill their orders."""
        feed = super().feed(request)
        data = cast(OptionData, feed.data)
        quoted = [int(chain.listings["date"][-1]) * DAY for chain in data.chains if len(chain.listings)]
        if not quoted or (last := max(*quoted, request.tuned.last)) >= data.times[-1]:
            return feed
        told = f"The chains end on {format_time(last)}, before the bars do. Add the later quotes to options.chains."
        return replace(feed, data=data.before(last + 1), waiting=[*feed.waiting, told])

    def strategy(self) -> OptionStrategy:
        terms = self.settings.options
        entry_filter = EntryFilter.of(terms, self.resolve)
        if isinstance(self.spec.definition, AllOptions):
            lineup: Lineup = Contest(
                strategies_named(terms.strategies, self.resolve), self.spec, entry_filter
            )
        elif terms.strategies is None:
            lineup = OneStrategy(self.spec, entry_filter)
        else:
            raise InputError('options.strategies lists those to choose among; set strategy = "all_options"')
        signal = OptionSignal(lineup, entry_filter, self.settings, self.spec.seed)
        return Strategy(signal, OptionSimulator(self.settings), FairOptions())


def _as_given(history: History, raw: History) -> Floats:
    """Strikes are listed, and commissions charged, on the price of the day, not on an adjusted one."""
    quoted = history.close.copy()
    _, ours, theirs = np.intersect1d(history.time, raw.time, return_indices=True)
    quoted[ours] = raw.close[theirs]
    return quoted
