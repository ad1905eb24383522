"""Running the simulator on a strategy's orders, under one account and one cost model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.clock import DAY, Window
from truetune.core.errors import StrategyError
from truetune.core.metrics import rate_per_period
from truetune.venues.bars.flat_bars import limit_locks
from truetune.venues.bars.history import History, bar_returns
from truetune.venues.bars.rules import as_targets
from truetune.venues.bars.views import Bars
from truetune.venues.options import layout, volatility
from truetune.venues.options.chains.chain import Chain
from truetune.venues.options.data import OptionData
from truetune.venues.options.kernel import Exit, compiled_simulator
from truetune.venues.options.layout import Records
from truetune.venues.options.orders import MOST_LEGS, Leg, OpenTrade, Order
from truetune.venues.options.settings import OptionSettings
from truetune.venues.options.surface import INDEX_YEARS, Smile, carried

_FIGURES = ("trades", "wins", "worst_case", "twin_return", "costs", "mean_return", "proxy_trades", "ruined")
_NO_CHAIN = Chain.none()


@lru_cache(maxsize=4096)
def _laid_out(orders: tuple[tuple[tuple[Leg, ...], int], ...]) -> tuple[Ints, Records]:
    """Each order's first leg, its last and its days; and the legs. Trials and symbols share them."""
    asked = [leg for own, _ in orders for leg in own]
    legs = np.zeros(len(asked), layout.LEG)
    for name in ("side", "quantity", "is_stock"):
        legs[name] = [getattr(leg, name) for leg in asked]
    legs["delta"] = [1.0 if leg.is_stock else leg.delta for leg in asked]
    edges = np.cumsum([0, *(len(own) for own, _ in orders)])
    return np.column_stack([edges[:-1], edges[1:], [days for _, days in orders]]), legs


def _holds(condition: Any, bars: Bars) -> Bools | bool:
    """NaN does not."""
    if isinstance(condition, bool):
        return condition
    values = as_targets(condition, bars)
    return values if values.dtype == bool else np.abs(values) > 0


@dataclass(frozen=True)
class Wishes:
    """One symbol's orders, as the simulator takes them."""

    choice: Ints
    orders: Ints
    legs: Records
    series: Floats

    @classmethod
    def of(cls, given: Any, bars: Bars) -> Self:
        orders = given if isinstance(given, list | tuple) else [given]
        if not (orders and all(isinstance(order, Order) for order in orders)):
            raise StrategyError(f"enter must return an Order or a list of them, not {type(given).__name__}")
        choice, series = np.full(len(bars), -1), np.zeros((len(orders), 2, len(bars)))
        for number, order in reversed(list(enumerate(orders))):
            choice[_holds(order.when, bars)] = number
            if order.leave is not False:
                series[number, 0] = _holds(order.leave, bars)
            if not (isinstance(order.watch, float) and order.watch == 0):
                series[number, 1] = as_targets(order.watch, bars)
        return cls(
            choice, *_laid_out(tuple((tuple(order.legs), int(order.days)) for order in orders)), series
        )

    def always(self) -> Self:
        """The same orders whenever flat, taking turns, and never left on a signal."""
        series = self.series.copy()
        series[:, 0] = 0.0
        return replace(self, choice=np.arange(len(self.choice)) % len(self.orders), series=series)


@dataclass(frozen=True)
class OptionOrders:
    """All that one parameter set asks of the broker."""

    wishes: Mapping[int, Wishes]  # by symbol
    exits: Sequence[float]
    exit: tuple[Exit, Floats]
    key: str  # the same for the same parameters


@dataclass(frozen=True)
class OptionRun:
    equity: Floats
    tallies: Records  # for each symbol; `exposure` is its mean, as a share of the cash
    figures: dict[str, float]
    trades: Mapping[int, tuple[Records, Records]]  # by symbol, with their legs in and out; only in detail
    interest: Floats  # on idle cash, in each period


@dataclass(frozen=True)
class Tape:
    days: Records
    terms: Records
    summed_returns: float

    @property
    def nbytes(self) -> int:
        return self.days.nbytes


@dataclass(frozen=True, eq=False)
class OptionBroker:
    settings: OptionSettings

    @property
    def figure_names(self) -> tuple[str, ...]:
        return (*_FIGURES, "interest") if self.settings.account.cash_rate else _FIGURES

    def cash_rates(self, data: OptionData, window: Window) -> Floats | None:
        rate = self.settings.account.cash_rate
        return np.full(len(window), rate_per_period(rate, data.periods_per_year)) if rate else None

    def run(
        self, data: OptionData, plan: OptionOrders, window: Window, detail: bool = False, dearer: float = 1.0
    ) -> OptionRun:
        """`dearer` multiplies the volatility that options are priced at, and not the one strategies see."""
        traded = self._run(data, plan, window, detail, dearer)
        if traded.equity.min() > 0:
            return traded
        lasted = int(np.argmax(traded.equity <= 0))
        traded = self._run(data, plan, Window(window.start, window.start + lasted), detail, dearer)
        for trades, _ in traded.trades.values():
            trades["reason"][trades["reason"] == layout.END] = layout.RUIN
        equity = np.pad(traded.equity, (0, len(window) - lasted), mode="edge")
        interest = np.pad(traded.interest, (0, len(window) - lasted))
        return replace(traded, equity=equity, interest=interest, figures=traded.figures | {"ruined": 1.0})

    def _run(
        self, data: OptionData, plan: OptionOrders, window: Window, detail: bool, dearer: float
    ) -> OptionRun:
        cash, simulate = self.settings.account.cash, compiled_simulator()
        pnl, spent, seen = np.zeros(window.stop + 1), np.zeros(window.stop), np.empty(len(OpenTrade._fields))
        tallies, twin_return, kept = np.zeros(len(data.histories), layout.TALLY), 0.0, {}
        for symbol, wishes in plan.wishes.items():
            tape = data.cache.get((self, symbol, window), self.tape, data, symbol, window)
            days, terms, tally = tape.days, tape.terms.copy(), tallies[symbol : symbol + 1]
            terms.view(np.float64)[: len(layout.EXITS)] = plan.exits
            if dearer != 1:
                days = days.copy()
                days["level"] += np.log(dearer)
                days["usual"] += np.log(dearer)
            bars = int(terms["stop"][0] - terms["first"][0])
            trades = np.zeros(bars // 2 + 2 if detail else 1, layout.TRADE)
            filled = np.zeros((len(trades), 2, MOST_LEGS), layout.LEG)
            chain = data.chains[symbol] if data.chains else _NO_CHAIN
            market = days, chain.listings, chain.quotes, terms
            asked = wishes.choice, wishes.orders, wishes.legs.copy(), wishes.series
            simulate(*plan.exit, *market, *asked, seen, pnl[1:], spent, tally, trades, filled)
            tally["exposure"] /= cash * max(bars, 1)
            twin_return += float(tally["exposure"][0]) * tape.summed_returns
            if detail:
                made = slice(int(tally["trades"][0]))
                kept[symbol] = trades[made], filled[made]
        figures = _figures(tallies) | {"twin_return": twin_return}
        interest = np.zeros(len(window))
        if (rates := self.cash_rates(data, window)) is not None:  # on the opening cash, as nothing compounds
            interest = rates * np.maximum(cash - spent[window.periods], 0)
            pnl[window.start + 1 :] += interest
            figures |= {"interest": interest.sum(), "twin_return": twin_return + interest.sum() / cash}
        return OptionRun(cash + np.cumsum(pnl[window.start :]), tallies, figures, kept, interest)

    def tape(self, data: OptionData, symbol: int, window: Window) -> Tape:
        history, own = data.histories[symbol], data.periods[symbol]
        days = np.zeros(len(own), layout.DAY)
        columns = {
            "quoted": history.extras[volatility.QUOTED],
            "iv": history.extras[volatility.IV],
            "date": history.time // DAY,
            "period": own,
            "member": history.member,
        }
        if data.chains:
            columns |= _quoted_days(history, data.chains[symbol])
        else:
            columns |= _modelled_days(history, data.smiles[symbol])
        first, stop = np.searchsorted(own, (window.start, window.stop))
        for name, values in columns.items():
            days[name][first:stop] = values[first:stop]  # no others are read
        account, options = self.settings.account, self.settings.options
        costs, terms = self.settings.costs_with(bool(data.chains)), np.zeros(1, layout.TERMS)
        numbers = {
            "stake": account.cash * account.risk / len(data.histories),
            "lot": account.lot,
            "step": options.of("strike_step", history.symbol),
            "dividend": options.of("dividend", history.symbol),
            **{name: getattr(options, name) for name in ("multiplier", "reversion", "spread_paid")},
            **{name: getattr(costs, name) for name in ("fee", "slippage", "half_spread", "per_contract")},
            **({"has_chain": 1} if data.chains else data.smiles[symbol]._asdict()),
            "carried_by_the_index": carried(INDEX_YEARS, options.reversion),
            "week": data.week(symbol),
            "first": first,
            "stop": stop,
            "last_period": window.stop - 1,
        }
        for name, value in numbers.items():
            terms[name] = value or 0
        return Tape(days, terms, float(bar_returns(history)[first:stop].sum()))


def _figures(tallies: Records) -> dict[str, float]:
    table = tallies.view(np.float64).reshape(len(tallies), -1)
    totals = dict(zip(layout.TALLIED, table.sum(axis=0).tolist(), strict=True))
    count = totals["trades"]
    return {
        **{name: totals[name] for name in ("trades", "wins", "costs", "proxy_trades")},
        "worst_case": float(tallies["worst_case"][tallies["trades"] > 0].min()) if count else 0.0,
        "mean_return": totals["summed_returns"] / count if count else np.nan,
        "ruined": 0.0,
    }


def _modelled_days(history: History, smile: Smile) -> dict[str, Any]:
    iv, source = history.extras[volatility.IV], history.extras[volatility.SOURCE]
    level = np.log(iv * smile.at_the_money)
    trading = history.traded & (limit_locks(history) == 0) & (history.close > 0)
    return {
        "spot": history.close,
        "level": level,
        "usual": np.nancumsum(level) / np.maximum(np.cumsum(np.isfinite(level)), 1),
        "rate": history.extras[volatility.RATE],
        "tradable": trading & np.isfinite(iv) & (source != volatility.STALE),
        "proxy": source == volatility.PROXY,
    }


def _quoted_days(history: History, chain: Chain) -> dict[str, Any]:
    listed, dates = np.nan_to_num(history.extras[volatility.LISTED]).astype(np.int64), chain.listings["date"]
    first, stop = np.searchsorted(dates, listed), np.searchsorted(dates, listed, "right")
    return {
        "spot": history.close * history.extras[volatility.TRACKING],
        "first_listing": first,
        "stop_listing": stop,
        "tradable": (stop > first) & (history.close > 0),
    }
