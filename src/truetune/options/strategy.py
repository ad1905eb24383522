"""`enter` and `exit`, joined to a signal and to the desk."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from truetune.bars.giveaways import column_names, columns_read, giveaways_of
from truetune.bars.rules import USER_CODE, spec_of
from truetune.core.calling import Signature, explain
from truetune.core.clock import Window
from truetune.core.errors import InputError, StrategyError
from truetune.core.exhibits import Exhibit
from truetune.core.ledger import Decisions, Ledger, Ledgers
from truetune.core.paper import Paper, Recorded
from truetune.core.space import Params, Space
from truetune.core.waist import Giveaway, Pick, Strategy
from truetune.options import exhibits
from truetune.options.data import OptionData
from truetune.options.desk import Desk, Plan, Wishes
from truetune.options.exits import CompiledExit
from truetune.options.layout import EXITS
from truetune.options.ledgers import SOURCES, full_ledger
from truetune.options.orders import exit_of
from truetune.options.paper import paper_account
from truetune.options.settings import OptionSettings
from truetune.options.signals import Signal
from truetune.options.volatility import IV, QUOTED, RATE, SOURCE

ALWAYS = "Always"


class OptionStrategy(Strategy[OptionData]):
    """A model behind the signal is fitted once for all trials, so the search is repeated as for any rule."""

    def __init__(
        self,
        enter: Callable[..., Any],
        signal: Signal | None,
        overrides: Mapping[str, Any],
        constraints: Sequence[str],
        settings: OptionSettings,
    ) -> None:
        self.enter, self.exit, self.signal = enter, CompiledExit(exit_of(enter)), signal
        self.settings, self.desk = settings, Desk(settings)
        spec = spec_of(enter)
        specs = {**spec.space, **(signal.space if signal else {}), **overrides}
        reserved = {name: 0.0 for name in EXITS if name in specs} | (signal.defaults if signal else {})
        for name in specs.keys() & {"above", "below"} - reserved.keys():
            if name not in Signature.of(enter, 1, specs).names:
                raise InputError(
                    f"space.{name} is a threshold on a signal; set options.signal or options.model"
                )
        self.signature = Signature.of(enter, 1, specs.keys() - reserved.keys())
        taken = self.signature.joined(self.exit.signature)
        taken.check(specs, [*EXITS, *reserved])
        rules = [*spec.constraints, *constraints, *(signal.constraints if signal else ())]
        self.space = Space.parse(specs, reserved | dict(taken.defaults), rules)
        for params in self.space.corners():
            _exits(params)

    def first_period(self, data: OptionData) -> int:
        """The first on which an order can fill: there is a volatility, and any trial's signal has a value."""
        if self.settings.warmup is not None:
            return self.settings.warmup
        return data.cache.get((self, "first period"), self._first_period, data)

    def _first_period(self, data: OptionData) -> int:
        series = [np.concatenate([history.extras[IV] for history in data.histories])]
        series += [self.signal.values(data, params) for params in self.space.corners()] if self.signal else []
        periods = np.concatenate(data.periods)
        return max(int(periods[np.isfinite(each)].min(initial=len(data.times))) for each in series) + 1

    def batch_size(self, data: OptionData) -> int:
        return 8

    def plan(self, data: OptionData, params: Params, first: int = 0) -> Plan:
        """For trades from period `first` on. Where that lies past the search's start, a model is kept current."""
        own = params if self.signature.takes_any else {name: params[name] for name in self.signature.names}
        try:
            with USER_CODE, np.errstate(divide="ignore", invalid="ignore"):
                wishes = {
                    symbol: Wishes.of(self.signature.call(self.enter, own, bars), bars)
                    for symbol, bars in enumerate(data.views)
                    if len(bars)
                }
                exit = self.exit.ready(params)
            if self.signal:
                is_later = self.settings.options.model is not None and first > self.first_period(data)
                barred = ~self.signal.allows(data, params, int(data.times[first - 1]) if is_later else None)
                for symbol, each in wishes.items():
                    each.choice[barred[data.offsets[symbol] : data.offsets[symbol + 1]]] = -1
        except (Exception, SystemExit) as error:
            raise StrategyError(explain(error)) from error
        return Plan(wishes, _exits(params), exit)

    def run(self, data: OptionData, batch: Sequence[Params], window: Window) -> Ledgers:
        equity, errors = np.ones((len(batch), len(window) + 1)), {}
        figures = {name: np.zeros(len(batch)) for name in self.desk.figure_names}
        for trial, params in enumerate(batch):
            try:
                traded = self.desk.run(data, self.plan(data, params, window.start), window)
            except StrategyError as error:
                errors[trial] = str(error)
                continue
            equity[trial] = traded.equity
            for name, values in figures.items():
                values[trial] = traded.figures[name]
        return Ledgers(equity, figures, compounding=False, errors=errors)

    def _ledger(self, data: OptionData, plan: Plan, window: Window) -> Ledger:
        traded = self.desk.run(data, plan, window, detail=True)
        return full_ledger(data, plan, window, traded, self.settings.options.multiplier)

    def backtest(self, data: OptionData, pick: Pick, window: Window) -> Ledger:
        if len(pick) > 1:
            raise InputError("params: option trades cannot be blended; give one parameter set")
        return self._ledger(data, self.plan(data, pick[0], window.start), window)

    def decisions(self, data: OptionData, pick: Pick) -> Decisions:
        """For each symbol, the order wanted if flat (from 1; 0 for none), and all else that `enter` gave.

        An exit sees only these and its own trade, so it cannot look ahead if they do not.
        """
        series: dict[str, Any] = {}
        times = []
        for symbol, wishes in self.plan(data, pick[0]).wishes.items():
            name, legs = data.instruments[symbol], wishes.legs
            terms = legs["delta"] @ np.arange(1, len(legs) + 1) + wishes.orders[:, 2].sum()
            own = {name: wishes.choice + 1.0, f"{name}'s deltas and days": (wishes.choice >= 0) * terms}
            for number, (leave, watch) in enumerate(wishes.series, start=1):
                own |= {f"leaving {name}'s order {number}": leave, f"watching {name}'s order {number}": watch}
            series |= own
            times += [data.histories[symbol].time] * len(own)
        instrument = np.repeat(np.arange(len(times)), [len(each) for each in times])
        return Decisions(np.concatenate(times), instrument, np.concatenate([*series.values()]), tuple(series))

    def paper(self, data: OptionData, pick: Pick, recorded: Recorded) -> Paper:
        first = int(np.searchsorted(data.times, recorded.start))
        return paper_account(data, self.plan(data, pick[0], first), self._ledger, self.settings, recorded)

    def twins(self, data: OptionData, pick: Pick, window: Window) -> Mapping[str, Ledger]:
        plan = self.plan(data, pick[0], window.start)
        always = replace(plan, wishes={symbol: each.always() for symbol, each in plan.wishes.items()})
        return {ALWAYS: self._ledger(data, always, window)}

    def giveaways(self, data: OptionData, pick: Pick) -> list[Giveaway]:
        return giveaways_of(data, lambda each: self.decisions(each, pick))

    def supplied_columns(self, data: OptionData, pick: Pick) -> list[str]:
        names = [name for name in column_names(data) if name not in (IV, SOURCE, QUOTED, RATE)]
        return columns_read(data, lambda each: self.decisions(each, pick), names, exactly=True)

    def exhibits(self, data: OptionData, pick: Pick, windows: Mapping[str, Window]) -> list[Exhibit]:
        plans = {name: self.plan(data, pick[0], window.start) for name, window in windows.items()}

        def profits(name: str, dearer: float) -> dict[str, float]:
            traded = self.desk.run(data, plans[name], windows[name], detail=True, dearer=dearer)
            trades = np.concatenate([own for own, _ in traded.trades.values()])
            return dict(zip(SOURCES, np.bincount(trades["proxy"], trades["pnl"], 2).tolist(), strict=True))

        own = {name: self._ledger(data, plans[name], window).trades for name, window in windows.items()}
        beside = {
            name: {"Strategy": own[name], ALWAYS: self.twins(data, pick, window)[ALWAYS].trades}
            for name, window in windows.items()
        }
        return [exhibits.by_era(beside, self.settings.options.eras), exhibits.break_even(own, profits)]


def _exits(params: Params) -> list[float]:
    exits = [params.get(name) or 0 for name in EXITS]
    for name, value in zip(EXITS, exits, strict=True):
        if not (isinstance(value, int | float) and value >= 0):
            raise StrategyError(f"space.{name} must be a number from 0 up (0 turns it off), not {value!r}")
    return exits
