"""The bar venue's part of a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, field_validator

from truetune.bars import builtins
from truetune.bars.account import FUNDING_COLUMN, Account, Broker
from truetune.bars.data import BarData
from truetune.bars.history import History
from truetune.bars.models.settings import MODEL_NAMES, RACE, LearnSettings
from truetune.bars.reading import Reading, ReadOptions, check_bars, read_bars, read_funding
from truetune.bars.rule_strategy import RuleStrategy
from truetune.bars.strategy import BarStrategy
from truetune.core.clock import DAY, spell
from truetune.core.costs import CostModel
from truetune.core.errors import DataError, InputError, unknown
from truetune.core.settings import Settings
from truetune.core.waist import Resolver, Venue
from truetune.learn.model import Model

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


class BarVenue(Venue):
    builtins: ClassVar = {
        rule.__name__: rule
        for rule in (builtins.sma_cross, builtins.rsi_reversion, builtins.bollinger, builtins.breakout)
    } | {name: _ReadyModel(name) for name in (*MODEL_NAMES, RACE)}
    keys: ClassVar = tuple(BarSettings.model_fields)
    _is_rule = (
        False  # a rule asks about an unsettled jump if it matters; a model would learn from it in any case
    )

    def __init__(self, tables: Mapping[str, Any], resolve: Resolver) -> None:
        self.settings, self._resolve = BarSettings.parse(tables), resolve
        self.settings.costs.refuse_beyond("bars", "fee_bps", "slippage_bps", "borrow_rate", "funding")

    def pay_on_cash(self, risk_free: float) -> None:
        self.settings = self.settings.model_copy(update={"account": self.settings.account.earning(risk_free)})

    def describe(self) -> dict[str, Any]:
        keys = self.settings.model_dump(mode="json", exclude={"learn"})
        if self.settings.learn is None:
            return keys
        learn = dict(vars(self.settings.learn))
        if trained := learn.pop("checkpoint_date"):
            learn["checkpoint_date"] = str(trained)
        return keys | {"learn": self._resolve.named(learn)}

    def load(self, source: Any, until: int | None = None) -> BarData:
        reading = read_bars(source, self.settings.read, until)
        self._notice_funding(reading)
        costs, lot = self.settings.costs, self.settings.account.lot
        reading.require_tradable(ask=not self._is_rule)
        histories, symbols = reading.histories, [history.symbol for history in reading.histories]
        for symbol in lot.keys() - set(symbols) if isinstance(lot, dict) else ():
            raise InputError(f"account.lot: {unknown('symbol', symbol, symbols)}")
        notes = [f"Costs ({costs.origin}): {costs.in_words()}.", *reading.preface()]
        if costs.funding:
            histories = self._with_funding(reading, costs.funding)
        elif any("taker_buy" in name or "funding" in name for name in histories[0].extras):
            notes.append("No funding was charged. If these are perpetual futures, set costs.funding.")
        return BarData(
            histories, reading.bar_length, reading.periods_per_year, tuple(notes), question=reading.question
        )

    def _notice_funding(self, reading: Reading) -> None:
        """Bars that carry funding payments pay them, unless the study says otherwise or pays nothing at all."""
        costs, extras = self.settings.costs, reading.histories[0].extras
        name = next(
            (each for each in _FUNDING_NAMES if each in extras and extras[each].dtype == np.float64), None
        )
        pays = costs.fee_bps or costs.slippage_bps or costs.borrow_rate
        if name is None or "funding" in costs.model_fields_set or not pays:
            return
        rates = np.nan_to_num(extras[name])
        if not rates.any():
            return
        if ((rates[1:] != 0) & (rates[:-1] != 0)).mean() > 0.5:
            raise DataError(
                f"the bars have a {name} on every row, which may be a payment or the latest rate repeated. Set "
                f'costs.funding = "{name}" if each is one payment, to a file of payments, or to "none" for spot prices'
            )
        self.settings = self.settings.model_copy(update={"costs": costs.model_copy(update={"funding": name})})

    def _with_funding(self, reading: Reading, source: str) -> tuple[History, ...]:
        if "." in source or "/" in source:
            paid = read_funding(self._resolve.path(source), reading, self.settings.read)
        else:
            paid = {history.symbol: _funding_column(history, source) for history in reading.histories}
        return tuple(
            replace(each, extras={**each.extras, FUNDING_COLUMN: paid[each.symbol]})
            for each in reading.histories
        )

    def check(self, source: Any) -> dict[str, Any]:
        return check_bars(source, self.settings.read)

    def strategy(self, definition: Any, space: Mapping[str, Any], constraints: Sequence[str]) -> BarStrategy:
        settings = self.settings
        is_model = isinstance(definition, _ReadyModel | Model) or hasattr(definition, "fit")
        if not is_model and settings.learn is None:
            self._is_rule = True
            return RuleStrategy(
                definition, space, constraints, settings.account, settings.costs, settings.warmup
            )
        if hasattr(definition, "truetune_rule"):
            raise InputError(
                f"[learn] needs a model as the strategy, such as {', '.join(MODEL_NAMES)}; this is a rule"
            )
        from truetune.bars.models.strategy import ModelStrategy  # rule sweeps start sooner without it

        learn, broker = (
            settings.learn or LearnSettings(),
            Broker(settings.account, settings.costs, equal_slots=True),
        )
        self.settings = settings.model_copy(update={"learn": learn})
        model = definition.name if isinstance(definition, _ReadyModel) else definition
        return ModelStrategy(model, learn, space, constraints, broker, settings.warmup, self._resolve)


def _funding_column(history: History, name: str) -> np.ndarray:
    """A column in which each number is one payment, made at that bar's close. Blanks lie between payments."""
    rates = history.extras.get(name)
    if rates is None or rates.dtype != np.float64:
        raise DataError(f"costs.funding: {history.symbol} has an {unknown('column', name, history.extras)}")
    marks = np.concatenate([history.time[:1], history.time[np.isfinite(rates)], history.time[-1:]])
    silent = np.flatnonzero(np.diff(marks) > max(DAY, np.diff(history.time).max(initial=0)))
    if len(silent):
        raise DataError(
            f"costs.funding: {history.symbol} has no {name} from {spell(marks[silent[0]])} to "
            f"{spell(marks[silent[0] + 1])}; fill it in, keep to covered dates with read.start and read.end, "
            'or set costs.funding = "none"'
        )
    return np.where(np.isfinite(rates), rates, 0.0)
