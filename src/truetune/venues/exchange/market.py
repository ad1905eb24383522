"""What a step sees and can do. The class describes a compiled record: Python never makes one."""

import math
from typing import Annotated

from truetune.core.jit import inner
from truetune.venues.exchange import hedging, risk, sending
from truetune.venues.exchange.book import Runner
from truetune.venues.exchange.feed import MarketFeed
from truetune.venues.exchange.ladder import HIGHEST, LOWEST, moved
from truetune.venues.exchange.orders import (
    ALL_OR_NONE,
    AT_SP,
    FILLS_AN_ORDER,
    IMMEDIATE,
    KEEP,
    MOST_ORDERS,
    REFUSALS,
    ExchangeOrder,
    Fill,
)
from truetune.venues.exchange.structs import ELSEWHERE, Struct, as_str, linked
from truetune.venues.exchange.tape import BACK, FINEST, IN_PLAY, LAY, MOST_RUNNERS, OPEN

_ANY_NUMBER = 2**27


class Market(Struct):
    """Times are in seconds."""

    _feed: Annotated[MarketFeed, ELSEWHERE]
    _state: Annotated[list[float], _ANY_NUMBER, ELSEWHERE]  # a row of MOST_RUNNERS for each name
    _params: Annotated[list[float], _ANY_NUMBER, ELSEWHERE]
    _param_count: int
    min_stake: float
    max_exposure: float
    _live_count: int
    _next_due: float  # in milliseconds; none of its bets or cancels reaches the exchange before this
    _untidy: bool  # the live orders may be out of line, or finished
    _order_count: int
    _fill_count: int
    _most_orders: int
    _live: Annotated[list[int], MOST_ORDERS, ELSEWHERE]  # orders with something left, first in line first
    _orders: Annotated[list[ExchangeOrder], MOST_ORDERS, ELSEWHERE]
    _fills: Annotated[list[Fill], MOST_ORDERS * FILLS_AN_ORDER, ELSEWHERE]
    _refused: Annotated[list[int], len(REFUSALS)]
    _runners: Annotated[list[Runner], MOST_RUNNERS]

    @property
    def market_id(self) -> str:
        """Such as "1.195453609"."""
        return as_str(self._feed.job.market_id)

    @property
    def market_type(self) -> str:
        """Betfair's code, such as "WIN" or "MATCH_ODDS"."""
        return as_str(self._feed.job.market_type)

    @property
    def time(self) -> float:
        """Since 1970."""
        return self._feed.time

    @property
    def to_start(self) -> float:
        """Until the scheduled start; negative after it."""
        return self._feed.to_start

    @property
    def watched(self) -> float:
        """Since the state was last fresh: the step's first call, or the end of a gap in the data."""
        return self._feed.watched

    @property
    def is_open(self) -> bool:
        return self._feed.flags & OPEN != 0

    @property
    def in_play(self) -> bool:
        return self._feed.flags & IN_PLAY != 0

    @property
    def takes_sp(self) -> bool:
        """Whether bets at the starting price are still taken."""
        return self._feed.takes_sp

    @property
    def places(self) -> int:
        """The number of winners; 0 where it is not fixed."""
        return self._feed.places

    @property
    def bet_delay(self) -> float:
        return self._feed.bet_delay

    @property
    def runners(self) -> list[Runner]:
        return self._runners[: self._feed.runner_count]

    @property
    def orders(self) -> list[ExchangeOrder]:
        """Every bet sent in this market, oldest first."""
        return self._orders[: self._order_count]

    @property
    def worst_case(self) -> float:
        """The P&L of the matched bets under the worst result, before commission."""
        return worst_case(self, 0)

    @property
    def exposure(self) -> float:
        """The most that can be lost, counting unmatched bets."""
        return max(-worst_case(self, self._live_count), 0.0)

    def tick(self, price: float, ticks: int = 0) -> float:
        """The ladder price `ticks` above the one at or below `price`."""
        return moved(float(price), int(ticks), self._feed.flags & FINEST != 0)

    def rank(self, runner: Runner, values: list[float] | None = None, highest: bool = False) -> float:
        """1 for the active runner with the lowest of `values`, or the `highest`. By default, for the favourite.

        Ties share the better rank. A runner that is not active, or has no value, is ranked NaN.
        """
        own, rank = _ranked_by(runner, values), 1.0
        for number in range(self._feed.runner_count):
            value = _ranked_by(self._runners[number], values)
            rank += value > own if highest else value < own
        return math.nan if math.isnan(own) else rank

    def back(
        self,
        runner: Runner,
        price: float,
        stake: float,
        keep: bool = False,
        immediate: bool = False,
        all_or_none: bool = False,
    ) -> bool:
        """Back at `price` or better. False if the bet is refused."""
        return send(self, runner, BACK, price, stake, _terms(keep, immediate, all_or_none))

    def lay(
        self,
        runner: Runner,
        price: float,
        stake: float,
        keep: bool = False,
        immediate: bool = False,
        all_or_none: bool = False,
    ) -> bool:
        """Lay a backer's `stake` at `price` or lower."""
        return send(self, runner, LAY, price, stake, _terms(keep, immediate, all_or_none))

    def back_at_sp(self, runner: Runner, stake: float, limit: float = LOWEST) -> bool:
        """Back at the starting price, if that is `limit` or more. It cannot be cancelled."""
        return send(self, runner, BACK, limit, stake, AT_SP)

    def lay_at_sp(self, runner: Runner, liability: float, limit: float = HIGHEST) -> bool:
        """Lay to lose `liability` at the starting price, if that is `limit` or less."""
        return send(self, runner, LAY, limit, liability, AT_SP)

    def cancel_order(self, order: ExchangeOrder) -> None:
        if order.remaining > 0 and not order._terms & AT_SP:
            order._cancel_at = min(order._cancel_at, self._feed.now + self._feed.job.cancel_latency)
            order._cancelled = min(order._cancelled, self._feed.now)
            sending.expect_at(self, order._cancel_at)

    def cancel(self, runner: Runner) -> None:
        """Cancel the runner's unmatched bets."""
        for place in range(self._live_count):
            if self._orders[self._live[place]].runner == runner.index:
                self.cancel_order(self._orders[self._live[place]])

    def hedge(self, runner: Runner) -> bool:
        """Take the offers that make the runner's bets pay the same whether it wins or loses."""
        return hedge_runner(self, runner, 0.0)

    def hedge_all(self) -> bool:
        """Take the offers that make every result pay the same, if that improves the worst case."""
        return hedge_market(self)


@inner
def _ranked_by(runner: Runner, values: list[float] | None) -> float:
    if values is None:
        value = runner.mid if runner.mid > 0 else runner._book.last_price * runner._book.blur
    else:
        value = values[runner.index]
    return value if runner.active else math.nan


@inner
def _terms(keep: bool, immediate: bool, all_or_none: bool) -> int:
    return KEEP * keep + IMMEDIATE * immediate + ALL_OR_NONE * all_or_none


send = linked(sending.send, bool, Market, Runner, int, float, float, int)
worst_case = linked(risk.worst_case, float, Market, int)
hedge_runner = linked(hedging.hedge_runner, bool, Market, Runner, float)
hedge_market = linked(hedging.hedge_market, bool, Market)
