"""An outside backtest's part of a study. Its data, and its copies with no edge, are those of any bars."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

from truetune.core.calling import Signature
from truetune.core.costs import CostModel
from truetune.core.errors import InputError, NotSupported, unknown
from truetune.core.space import Space
from truetune.core.strategy import Strategy
from truetune.core.venue import Resolver, StrategySpec
from truetune.venues.bars.data import BarData
from truetune.venues.bars.external.backtesting_py import ClassBacktest, defaults_of
from truetune.venues.bars.external.definition import BACKTESTING, library_of, spec_of
from truetune.venues.bars.external.running import FunctionBacktest, Runner
from truetune.venues.bars.external.signal import ExternalSignal
from truetune.venues.bars.external.simulator import ExternalSimulator, given_targets
from truetune.venues.bars.venue import DEFAULT_COSTS, BarVenue

_ACCOUNT_KEYS = ("cash", "max_leverage", "fill")
_OWN_COSTS = "Costs: the backtest's own."


@dataclass(frozen=True, eq=False)
class ExternalBars(BarData):
    def since(self, time: int) -> None:  # type: ignore[override]
        """An engine's account depends on where it starts, and paper trading is given the whole history anyway."""


class ExternalVenue(BarVenue):
    builtins: ClassVar[Any] = {}
    keys: ClassVar = ("costs", "account", "read", "warmup", "engine")

    def __init__(self, tables: Mapping[str, Any], resolve: Resolver, spec: StrategySpec) -> None:
        super().__init__({key: value for key, value in tables.items() if key != "engine"}, resolve, spec)
        self.asks_about_jumps = True
        self.library, self.engine = library_of(spec.definition), tables.get("engine", {})
        if not isinstance(self.engine, Mapping) or (self.engine and self.library != BACKTESTING):
            raise InputError("engine is a table of Backtest's arguments, for a backtesting.py Strategy class")
        if "costs" in tables and self.engine.keys() & {"commission", "spread"}:
            raise InputError("give costs, or the engine's own commission and spread, not both")
        # A function's returns are after costs, so it pays more only where the study says so.
        self.has_own_costs = "costs" not in tables and (
            self.library is None or bool(self.engine.keys() & {"commission", "spread"})
        )

    def describe(self, data: BarData) -> dict[str, Any]:
        keys = {key: value for key, value in super().describe(data).items() if key in self.keys}
        keys["account"] = {key: value for key, value in keys["account"].items() if key in _ACCOUNT_KEYS}
        if self.has_own_costs:
            del keys["costs"]
        return keys | ({"engine": self.resolve.named(self.engine)} if self.engine else {})

    def load(self, source: Any, until: int | None = None) -> BarData:
        data = super().load(source, until)
        costs, *others = data.notes
        if self.has_own_costs:
            costs = _OWN_COSTS
        elif self.library is None:
            costs += " They are charged on top of the backtest's own."
        parts = {each.name: getattr(data, each.name) for each in fields(data)}
        return replace(ExternalBars(**parts), notes=(costs, *others))

    def strategy(self) -> Strategy[Any, Any]:
        settings, definition, own = self.settings, self.spec.definition, spec_of(self.spec.definition)
        self._refuse_what_no_engine_is_told()
        specs = {**own.space, **self.spec.space}
        costs = None if self.has_own_costs else settings.costs
        if self.library == BACKTESTING:
            run, defaults = Runner(self._class_backtest()), defaults_of(definition)
            if strange := [name for name in specs if not hasattr(definition, name)]:
                raise InputError(f"space: {unknown('class variable', strange[0], defaults)}")
            costs = costs and _without_those_of_a_fill(costs)
        else:
            signature = Signature.of(definition, 1, specs)
            signature.check(specs)
            run, defaults = Runner(FunctionBacktest(definition, signature)), dict(signature.defaults)
        is_trusted = self.library is None and self.has_own_costs
        signal = ExternalSignal(
            run,
            Space.parse(specs, defaults, [*own.constraints, *self.spec.constraints]),
            settings.warmup,
            self.spec.risk_free,
            lacking_cost=DEFAULT_COSTS.fee + DEFAULT_COSTS.slippage if is_trusted else None,
            may_fill_at_the_close=settings.account.fill == "close",
        )
        as_a_rule = StrategySpec(given_targets, risk_free=self.spec.risk_free)
        follower = BarVenue(self.tables, self.resolve, as_a_rule).strategy()
        return Strategy(
            signal, ExternalSimulator(settings.account.cash, costs, follower), follower.null_model
        )

    def _refuse_what_no_engine_is_told(self) -> None:
        if strange := [key for key in self.tables.get("account", {}) if key not in _ACCOUNT_KEYS]:
            raise NotSupported(f"account.{strange[0]}", "an outside backtest", "set it in your own engine")
        if self.settings.costs.min_fee or "min_fee" in self.settings.costs.by_symbol:
            raise NotSupported("costs.min_fee", "an outside backtest", "charge it in your own engine")

    def _class_backtest(self) -> ClassBacktest:
        account = self.settings.account
        options: dict[str, Any] = {"trade_on_close": True} if account.fill == "close" else {}
        options |= {"margin": 1 / account.max_leverage} if account.max_leverage > 1 else {}
        costs = CostModel() if self.has_own_costs else self.settings.costs
        return ClassBacktest(self.spec.definition, options | dict(self.engine), account.cash, costs)


def _without_those_of_a_fill(costs: CostModel) -> CostModel:
    """backtesting.py is handed the fee and the slippage, and knows nothing of borrowing or funding."""
    handed = ("fee_bps", "slippage_bps")
    tables = {name: table for name, table in costs.by_symbol.items() if name not in handed}
    return costs.model_copy(update=dict.fromkeys(handed, 0.0) | {"by_symbol": tables})
