"""The option venue's part of a study."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import DAY
from truetune.core.errors import DataError, InputError, unknown
from truetune.core.strategy import Strategy
from truetune.core.venue import Resolver, StrategySpec
from truetune.venues.bars.data import BarData
from truetune.venues.bars.features.catalogue import named_features
from truetune.venues.bars.feed import VenueOnBars
from truetune.venues.bars.history import History
from truetune.venues.bars.reading import check_bars, read_bars
from truetune.venues.options import volatility
from truetune.venues.options.builtins import BUILTINS
from truetune.venues.options.data import OptionData
from truetune.venues.options.entry_filter import EntryFilter
from truetune.venues.options.null_model import FairOptions
from truetune.venues.options.settings import OptionSettings
from truetune.venues.options.signal import OptionSignal, OptionStrategy
from truetune.venues.options.simulator import OptionSimulator


class OptionVenue(VenueOnBars):
    builtins: ClassVar = BUILTINS
    keys: ClassVar = tuple(OptionSettings.model_fields)

    def __init__(self, tables: Mapping[str, Any], resolve: Resolver, spec: StrategySpec) -> None:
        super().__init__(tables, resolve, spec)
        settings = OptionSettings.parse(tables)
        settings.costs.refuse_beyond("options", "slippage_bps", "half_spread", "per_contract", "fee_bps")
        account, terms = settings.account.earning(spec.risk_free), settings.options
        if "rate" not in terms.model_fields_set:  # or calls would be cheap and puts dear beside the cash
            terms = terms.model_copy(update={"rate": spec.risk_free})
        self.settings = settings.model_copy(update={"account": account, "options": terms})

    def describe(self, data: OptionData) -> dict[str, Any]:
        unused = {"refit"} if self.settings.options.model is None else set()
        keys = self.settings.model_dump(
            mode="json", exclude={"options": {"signal", "model", "features", *unused}}
        )
        code = {name: getattr(self.settings.options, name) for name in ("signal", "model", "features")}
        return keys | {"options": keys["options"] | self.resolve.named(code)}

    def load(self, source: Any, until: int | None = None) -> OptionData:
        settings, terms, costs = self.settings, self.settings.options, self.settings.costs
        reading = read_bars(source, settings.read, until)
        reading.require_tradable()
        bars = BarData(reading.histories, reading.bar_length, reading.periods_per_year)
        self._check(bars)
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
        as_given = read_bars(
            source, settings.read.model_copy(update={"adjust": False, "jumps": "real"}), until
        )
        histories = []
        for history, raw, own, rate in zip(
            bars.histories, as_given.histories, columns, self._rates(bars), strict=True
        ):
            own |= {volatility.QUOTED: self._quoted(history, raw), volatility.RATE: rate}
            histories.append(replace(history, extras={**history.extras, **own}))
        shapes = "; ".join(
            f"skew {each.skew:g} and wings {each.wings:g}, at the money {each.at_the_money:.2f} of the index"
            for each in dict.fromkeys(smiles)
        )
        notes = [
            f"Costs ({costs.origin}): {costs.in_words()}, and {costs.half_spread or 0:g} a share.",
            f"Option prices are modelled as European, not quoted: {shapes}.",
            *notes,
            *reading.preface(),
        ]
        return OptionData(tuple(histories), DAY, reading.periods_per_year, tuple(notes), smiles=tuple(smiles))

    def _check(self, bars: BarData) -> None:
        terms, symbols = self.settings.options, [name.upper() for name in bars.instruments]
        if bars.bar_length != DAY:
            raise DataError("options are simulated on daily bars; resample these to one bar a day")
        if isinstance(terms.iv, str) and "." in terms.iv and len(symbols) > 1:
            raise InputError(
                f'options.iv: say whose index {terms.iv} is, as in iv = {{ {symbols[0]} = "{terms.iv}" }}'
            )
        for name in ("iv", "skew", "wings", "dividend", "strike_step"):
            for symbol in table if isinstance(table := getattr(terms, name), dict) else ():
                if symbol.upper() not in symbols:
                    raise InputError(f"options.{name}: {unknown('symbol', symbol, bars.instruments)}")

    def _quoted(self, history: History, raw: History) -> Floats:
        """Strikes are listed, and commissions charged, on the price of the day, not on an adjusted one."""
        quoted = history.close.copy()
        _, ours, theirs = np.intersect1d(history.time, raw.time, return_indices=True)
        quoted[ours] = raw.close[theirs]
        steps = np.abs(np.diff(np.log(quoted[quoted > 0] / history.close[quoted > 0])))
        if self.settings.options.of("dividend", history.symbol) and ((steps > 1e-3) & (steps < 0.1)).any():
            raise InputError(
                f"options.dividend: the adjusted prices of {history.symbol} hold its dividends already; leave "
                "it out, or set read.adjust = false"
            )
        return quoted

    def _rates(self, bars: BarData) -> list[Floats]:
        rate = self.settings.options.rate
        if isinstance(rate, dict):
            percent = named_features([rate], self.resolve, "options.rate")[0].values(bars)
            if np.isnan(percent).all():
                raise DataError("options.rate has no value on the dates of the bars")
            return np.split(np.nan_to_num(percent) / 100, bars.offsets[1:-1])
        return [np.full(len(history.time), rate) for history in bars.histories]

    def check(self, source: Any) -> dict[str, Any]:
        return check_bars(source, self.settings.read) | {"notes": list(self.load(source).notes)}

    def strategy(self) -> OptionStrategy:
        signal = OptionSignal(self.spec, EntryFilter.of(self.settings.options, self.resolve), self.settings)
        return Strategy(signal, OptionSimulator(self.settings), FairOptions())
