"""The adapter for a freqtrade strategy: its indicators, signals, stops and ROI table, as a step on bars.

Its bot is not run, so truetune does the fills. freqtrade is copyleft, and nothing here imports it.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import MINUTE
from truetune.core.errors import InputError, NotSupported, unknown
from truetune.core.settings import Settings
from truetune.core.strategy import Strategy
from truetune.core.venue import Resolver, StrategySpec
from truetune.venues.bars import orders as bar_orders
from truetune.venues.bars.data import BarData
from truetune.venues.bars.external.definition import FREQTRADE, library_of, spec_of
from truetune.venues.bars.external.running import frame_of, quietly
from truetune.venues.bars.external.signal import ExternalSignal
from truetune.venues.bars.rules import step
from truetune.venues.bars.venue import BarVenue
from truetune.venues.bars.views import Bars

_SIGNALS = ("enter_long", "exit_long", "enter_short", "exit_short")
# These change what is traded, and only the bot can call them.
_CALLBACKS = (
    *("custom_exit", "custom_sell", "custom_entry_price", "custom_exit_price", "custom_stake_amount"),
    *("leverage", "confirm_trade_entry", "confirm_trade_exit", "bot_loop_start"),
)
_SWITCHES = (
    *("use_custom_stoploss", "use_custom_roi", "position_adjustment_enable", "protections"),
    *("exit_profit_only", "ignore_roi_if_entry_signal"),
)
_BREAK_EVEN = 1e-9  # a target of 0 would be off


class EngineSettings(Settings):
    signals_only: bool = False  # leave out what needs the bot


def _parameters(strategy: type) -> dict[str, Any]:
    members = inspect.getmembers(strategy)
    return {name: each for name, each in members if library_of(type(each)) and hasattr(each, "optimize")}


def _range_of(parameter: Any) -> Any:
    if hasattr(parameter, "opt_range"):
        return list(parameter.opt_range)
    if hasattr(parameter, "decimals"):
        return float(parameter.low), float(parameter.high), 1 / 10**parameter.decimals
    kind = int if type(parameter).__name__ == "IntParameter" else float
    return kind(parameter.low), kind(parameter.high)


def _defaults(strategy: type) -> dict[str, Any]:
    """Values that were pasted into `buy_params` and the like go before a parameter's own default."""
    tables = [each for name, each in inspect.getmembers(strategy) if name.endswith("_params")]
    pasted = {name: value for table in tables if isinstance(table, dict) for name, value in table.items()}
    return {
        name: pasted.get(name, each.value) if each.load else each.value
        for name, each in _parameters(strategy).items()
    }


@dataclass(frozen=True)
class _Signals:
    """A step's `inputs`: the strategy's three `populate` methods on one symbol."""

    strategy: Any

    def __call__(self, bars: Bars, **params: Any) -> dict[str, Floats]:
        own, metadata = self.strategy({}), {"pair": bars.symbol}
        own.dp = None
        for name, parameter in _parameters(self.strategy).items():
            setattr(own, name, copy(parameter))  # the class's own are shared by all trials
            getattr(own, name).value = params[name]
        frame = frame_of(bars.history)
        time = frame.index if bars.time.tz else bars.time.tz_localize("UTC")
        frame = frame.set_axis(time.rename("date")).reset_index()
        with quietly():
            frame = own.advise_exit(
                own.advise_entry(own.advise_indicators(frame, metadata), metadata), metadata
            )
        frame = frame.reindex(index=range(len(bars)), columns=list(_SIGNALS))
        enter, leave, enter_short, leave_short = (
            frame[name].eq(1).to_numpy(bool, na_value=False) for name in _SIGNALS
        )
        enter_short, may_leave = enter_short & own.can_short, getattr(own, "use_exit_signal", True)
        signals = {
            "enter": 1.0 * (enter & ~leave & ~enter_short) - (enter_short & ~leave_short & ~enter),
            "leave_long": leave & ~enter & may_leave,
            "leave_short": leave_short & ~enter_short & may_leave,
            "minutes": np.full(len(bars), bars.bar_length / MINUTE),
        }
        return {name: np.asarray(values, np.float64) for name, values in signals.items()}


def _step_of(strategy: Any) -> Callable[..., Any]:
    """Its state is the trade's `best` profit so far, and the profit at its trailing `stop`."""
    roi = (
        *sorted((float(age), float(profit)) for age, profit in strategy.minimal_roi.items()),
        (math.inf, 0.0),
    )
    loss = abs(float(strategy.stoploss)) if abs(strategy.stoploss) < 1 else math.nan
    trails, offset = bool(strategy.trailing_stop), float(strategy.trailing_stop_positive_offset or 0)
    first_trail = loss if trails and not strategy.trailing_only_offset_is_reached else math.nan
    later_trail = float(strategy.trailing_stop_positive or loss) if trails else math.nan

    def trade(bar: Any, state: Any) -> Any:
        side, goal = np.sign(bar.position), math.nan
        for minutes, profit in roi:
            if minutes <= bar.bars_held * bar.minutes * abs(side):
                goal = profit
        entry = bar.entry_price if side else bar.close
        reached = side * ((bar.high if side > 0 else bar.low) / entry - 1)
        state.best = max(state.best, reached) if side else 0.0
        trail = later_trail if state.best > offset else first_trail
        state.stop = np.fmax(state.stop, state.best - trail * (1 + side * state.best)) if side else math.nan
        is_past_goal = goal < 0 and side * (bar.close / entry - 1) > goal
        return bar_orders.orders(
            0.0 if side else bar.enter,
            side != 0 and (is_past_goal or (bar.leave_long if side > 0 else bar.leave_short) > 0),
            stop_loss=loss,
            take_profit=_BREAK_EVEN if goal <= 0 else goal,
            stop_price=entry * (1 + side * state.stop),
            amend=side != 0,
        )

    return trade


class FreqtradeVenue(BarVenue):
    builtins: ClassVar[Any] = {}
    keys: ClassVar = ("costs", "account", "read", "warmup", "engine")

    def __init__(self, tables: Mapping[str, Any], resolve: Resolver, spec: StrategySpec) -> None:
        self.engine, self.theirs = EngineSettings.parse(tables.get("engine", {}), "engine"), spec.definition
        own = {key: value for key, value in tables.items() if key != "engine"}
        if self.theirs is not None:
            own["warmup"] = own.get("warmup", self.theirs.startup_candle_count or None)
            spec = self._as_a_step(spec)
        super().__init__(own, resolve, spec)

    def _as_a_step(self, spec: StrategySpec) -> StrategySpec:
        theirs, pinned = self.theirs, spec_of(self.theirs)
        base = next(kind for kind in theirs.__mro__ if kind.__module__.startswith(FREQTRADE))
        needs_bot = [
            name for name in _CALLBACKS if getattr(theirs, name, None) is not getattr(base, name, None)
        ]
        needs_bot += [name for name in _SWITCHES if getattr(theirs, name, None)]
        if needs_bot and not self.engine.signals_only:
            mend = "set engine.signals_only = true for a verdict on its signals, stops and ROI table alone"
            raise NotSupported(", ".join(needs_bot), "a freqtrade strategy without its bot", mend)
        if not hasattr(theirs, "stoploss"):
            raise InputError(f"{theirs.__name__} has no stoploss, which freqtrade requires; -1 is none")
        defaults, given = _defaults(theirs), {**pinned.space, **spec.space}
        if strange := [name for name in given if name not in defaults]:
            raise InputError(f"space: {unknown('parameter', strange[0], defaults)}")
        ranges = {name: _range_of(each) for name, each in _parameters(theirs).items() if each.optimize}
        fixed = {name: {"choices": [value]} for name, value in defaults.items()}
        rule = step(
            state={"best": 0.0, "stop": math.nan}, inputs=_Signals(theirs), constraints=pinned.constraints
        )(_step_of(theirs))
        return replace(spec, definition=rule, space=fixed | ranges | given)

    def describe(self, data: BarData) -> dict[str, Any]:
        return super().describe(data) | {"engine": self.engine.model_dump()}

    def strategy(self) -> Strategy[Any, Any]:
        strategy = super().strategy()
        signal = strategy.signal
        signal.space = replace(signal.space, defaults=_defaults(self.theirs))
        signal.usual_trials = ExternalSignal.usual_trials
        return strategy
