"""The bar venue's part of a study."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field, field_validator

from truetune.core.arrays import Floats
from truetune.core.clock import DAY, format_time
from truetune.core.costs import CostModel
from truetune.core.errors import DataError, InputError, NotSupported, some_of, unknown
from truetune.core.settings import Settings
from truetune.core.strategy import Strategy
from truetune.core.venue import Resolver, StrategySpec
from truetune.io.tables import Spelling
from truetune.learn.model import Model
from truetune.venues.bars import builtins
from truetune.venues.bars.broker import Broker
from truetune.venues.bars.data import BarData
from truetune.venues.bars.feed import VenueOnBars
from truetune.venues.bars.history import FUNDING_COLUMN, History
from truetune.venues.bars.models.settings import MODEL_NAMES, RACE, LearnSettings
from truetune.venues.bars.null_model import MirroredBars
from truetune.venues.bars.rates import DatedRates
from truetune.venues.bars.reading import Reading, ReadOptions, check_bars, read_bars, read_funding
from truetune.venues.bars.rules import spec_of
from truetune.venues.bars.settings import Account, refuse_unknown_symbols
from truetune.venues.bars.signal import BarStrategy, RuleSignal
from truetune.venues.bars.simulator import BarSimulator

DEFAULT_COSTS = CostModel(fee_bps=5, slippage_bps=5, borrow_rate=0.02)
_FUNDING_NAMES = ("funding_rate", "fundingrate", "funding", FUNDING_COLUMN)


class BarSettings(Settings):
    costs: CostModel = Field(CostModel(), validate_default=True)
    account: Account = Account()
    read: ReadOptions = ReadOptions()
    warmup: int | None = Field(None, ge=0)  # bars that are not scored; by default, the longest look-back
    learn: LearnSettings | None = None

    @field_validator("costs")
    @classmethod
    def _completed(cls, costs: CostModel) -> CostModel:
        if costs.funding and costs.funding.lower() == "none":
            costs = costs.model_copy(update={"funding": None})
        return costs.over(DEFAULT_COSTS)


@dataclass(frozen=True)
class _ReadyModel:
    name: str
    truetune_venue: ClassVar[str] = "bars"


class BarVenue(VenueOnBars):
    builtins: ClassVar = {
        rule.__name__: rule
        for rule in (builtins.sma_cross, builtins.rsi_reversion, builtins.bollinger, builtins.breakout)
    } | {name: _ReadyModel(name) for name in (*MODEL_NAMES, RACE)}
    keys: ClassVar = tuple(BarSettings.model_fields)

    def __init__(self, tables: Mapping[str, Any], resolve: Resolver, spec: StrategySpec) -> None:
        super().__init__(tables, resolve, spec)
        settings, definition = BarSettings.parse(tables), spec.definition
        settings.costs.refuse_beyond(
            "bars", "fee_bps", "slippage_bps", "borrow_rate", "funding", "per_unit", "min_fee", "by_symbol"
        )
        is_model = isinstance(definition, _ReadyModel | Model) or hasattr(definition, "fit")
        learn = settings.learn or (LearnSettings() if is_model else None)
        account = settings.account.earning(spec.risk_free)
        self.settings = settings.model_copy(update={"learn": learn, "account": account})
        # A rule asks about an unsettled jump only if it matters; a model would learn from it in any case.
        self.asks_about_jumps = learn is not None or definition is None

    def describe(self, data: BarData) -> dict[str, Any]:
        keys = self.settings.model_dump(mode="json", exclude={"learn"})
        keys["costs"] |= {"funding": data.funding} if data.funding else {}
        if self.settings.learn is None:
            return keys
        return keys | {"learn": self.resolve.named(self.settings.learn.described())}

    def _is_future(self, symbol: str) -> bool:
        return self.settings.account.multiplier_of(symbol) is not None

    def load(self, source: Any, until: int | None = None) -> BarData:
        reading = read_bars(source, self.settings.read, until, self._is_future)
        symbols, costs = [history.symbol for history in reading.histories], self._costs_of(reading)
        refuse_unknown_symbols("account", self.settings.account.tables, symbols)
        refuse_unknown_symbols("costs", costs.by_symbol, symbols)
        reading.require_tradable(ask=self.asks_about_jumps)
        signed = [
            each.symbol for each in reading.histories if each.points is not None and each.low.min() <= 0
        ]
        if signed and self.asks_about_jumps and self.spec.definition is not None:
            mend = "its features and labels are ratios of prices, so give a series that is adjusted by ratio"
            raise NotSupported("a model", f"prices that fall to 0 or below ({some_of(signed)})", mend)
        histories = self._with_funding(reading, costs)
        notes = [f"Costs ({costs.origin}): {costs.in_words()}.", *reading.preface()]
        unfunded = [each.symbol for each in histories if FUNDING_COLUMN not in each.extras]
        if len(unfunded) < len(histories):
            notes += (
                [f"No funding was charged on {some_of(unfunded)}, for which none was given."]
                if unfunded
                else []
            )
        elif any("taker_buy" in name or "funding" in name for each in histories for name in each.extras):
            notes.append("No funding was charged. If these are perpetual futures, set costs.funding.")
        data = BarData(
            histories,
            reading.bar_length,
            reading.periods_per_year,
            question=reading.question,
            funding=costs.funding if "funding" not in costs.by_symbol else None,
            cash_rates=self._cash_rates(histories),
        )
        return replace(data, notes=(*notes, *([data.cash_rates.note(data.times)] if data.cash_rates else ())))

    def _cash_rates(self, histories: tuple[History, ...]) -> DatedRates | None:
        rate = self.settings.account.cash_rate
        if isinstance(rate, str) and (
            own := next((each for each in histories if rate.lower() in each.extras), None)
        ):
            return DatedRates.in_column(own.time, own.extras[rate.lower()], rate)
        if isinstance(rate, str):
            return DatedRates.read(self.resolve.path(rate), Spelling())
        return DatedRates.of(rate) if isinstance(rate, dict) else None

    def _costs_of(self, reading: Reading) -> CostModel:
        """Bars that carry funding payments pay them, unless the study says otherwise or pays nothing at all."""
        costs = self.settings.costs
        pays = costs.fee_bps or costs.slippage_bps or costs.borrow_rate or costs.per_unit or costs.by_symbol
        if "funding" in {*costs.model_fields_set, *costs.by_symbol} or not pays:
            return costs
        for history, name in product(reading.histories, _FUNDING_NAMES):
            if name not in history.extras or history.extras[name].dtype != np.float64:
                continue
            rates = np.nan_to_num(history.extras[name])
            if rates.any() and ((rates[1:] != 0) & (rates[:-1] != 0)).mean() > 0.5:
                raise DataError(
                    f"the bars have a {name} on every row, which may be a payment or the latest rate repeated. Set "
                    f'costs.funding = "{name}" if each is one payment, to a file of payments, or to "none" for '
                    "spot prices"
                )
            if rates.any():
                return costs.model_copy(update={"funding": name})
        return costs

    def _with_funding(self, reading: Reading, costs: CostModel) -> tuple[History, ...]:
        """Each source is read for the symbols that name it, and must have the payments of at least one."""
        by_source: dict[str, list[History]] = {}
        for history in reading.histories:
            if (source := costs.of(history.symbol).funding) and source.lower() != "none":
                by_source.setdefault(source, []).append(history)
        paid: dict[str, Floats] = {}
        for source, own in by_source.items():
            if "." in source or "/" in source:
                paid |= read_funding(
                    self.resolve.path(source), replace(reading, histories=tuple(own)), self.settings.read
                )
            else:
                funded = [
                    each for each in own if source in each.extras and pd.notna(each.extras[source]).any()
                ]
                paid |= {each.symbol: _funding_column(each, source) for each in funded or own}
        return tuple(
            replace(each, extras={**each.extras, FUNDING_COLUMN: paid[each.symbol]})
            if each.symbol in paid
            else each
            for each in reading.histories
        )

    def check(self, source: Any) -> dict[str, Any]:
        return check_bars(source, self.settings.read, self._is_future)

    def strategy(self) -> BarStrategy:
        settings, definition = self.settings, self.spec.definition
        broker = Broker(settings.account, settings.costs, equal_slots=not spec_of(definition).universe)
        null_model = MirroredBars(even_drift=settings.account.fill == "close")
        if settings.learn is None:
            simulator = BarSimulator(broker)
            return Strategy(RuleSignal(self.spec, settings.warmup, simulator), simulator, null_model)
        if hasattr(definition, "truetune_rule"):
            raise InputError(
                f"[learn] needs a model as the strategy, such as {', '.join(MODEL_NAMES)}; this is a rule"
            )
        from truetune.venues.bars.models.signal import BarModelSignal  # rule sweeps start sooner without it

        model = definition.name if isinstance(definition, _ReadyModel) else definition
        signal = BarModelSignal(model, settings.learn, self.spec, broker, settings.warmup, self.resolve)
        return Strategy(signal, BarSimulator(broker, largest_batch=1), null_model)


def _funding_column(history: History, name: str) -> np.ndarray:
    """A column in which each number is one payment, made at that bar's close. Blanks lie between payments."""
    rates = history.extras.get(name)
    if rates is None or rates.dtype != np.float64:
        raise DataError(f"costs.funding: {history.symbol} has an {unknown('column', name, history.extras)}")
    marks = np.concatenate([history.time[:1], history.time[np.isfinite(rates)], history.time[-1:]])
    silent = np.flatnonzero(np.diff(marks) > max(DAY, np.diff(history.time).max(initial=0)))
    if len(silent):
        raise DataError(
            f"costs.funding: {history.symbol} has no {name} from {format_time(marks[silent[0]])} to "
            f"{format_time(marks[silent[0] + 1])}; fill it in, keep to covered dates with read.start and read.end, "
            'or set costs.funding = "none"'
        )
    return np.where(np.isfinite(rates), rates, 0.0)
