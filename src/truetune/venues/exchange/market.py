"""What a step sees and can do. These classes describe compiled records: Python never makes one."""

from typing import Annotated

import numpy as np

from truetune.venues.exchange import betting, book, risk
from truetune.venues.exchange.betting import MOST_ORDERS, REFUSALS
from truetune.venues.exchange.ladder import moved
from truetune.venues.exchange.structs import Struct, linked
from truetune.venues.exchange.tape import BACK, FINEST, IN_PLAY, LAY, MOST_RUNNERS, OPEN

MOST_FILLS = 4 * MOST_ORDERS


class Level(Struct):
    price: float
    shown: float
    taken: float  # by the strategy; the recording never saw that, and goes on showing it


class Runner(Struct):
    """A price is NaN where there is none, so that every comparison with it is false."""

    index: int
    selection_id: int
    handicap: float
    active: bool
    volume: float  # traded so far, counting both sides
    if_wins: float  # P&L of the matched bets on this runner, before commission
    if_loses: float
    unmatched: float  # stakes on their way or waiting
    _last_price: float
    _blur: float  # the noise test multiplies signal prices by this
    _removed: bool
    _paid: float  # the share of a stake that wins
    _in_flight: int
    _wins: float
    _loses: float
    _swing: float
    _top: Annotated[list[int], 2]  # on each side, a spot at or above the best offer
    _book: Annotated[list[Level], 2 * book.SPOTS]

    @property
    def best_back(self) -> float:
        return book.level(self, BACK, book.best(self, BACK)).price

    @property
    def best_lay(self) -> float:
        return book.level(self, LAY, book.best(self, LAY)).price

    @property
    def mid(self) -> float:
        # Summed in hundredths, so that 2.02 and 2.04 give exactly the 2.03 that a step compares it with.
        return float(np.rint((self.best_back + self.best_lay) * 100)) / 200 * self._blur

    @property
    def last_price(self) -> float:
        return self._last_price * self._blur

    def back_offer(self, rank: int = 0) -> tuple[float, float]:
        """The price and the size that can be backed, `rank` places from the best."""
        offer = book.ranked(self, BACK, rank)
        return offer.price, offer.shown - offer.taken

    def lay_offer(self, rank: int = 0) -> tuple[float, float]:
        offer = book.ranked(self, LAY, rank)
        return offer.price, offer.shown - offer.taken


class ExchangeOrder(Struct):
    runner: int
    price: float
    stake: float
    matched: float
    remaining: float  # on its way or waiting; 0 once matched, cancelled or lapsed
    _asked: float  # the price as sent; a non-runner can reprice a kept lay
    _side: int
    _terms: int
    _sent: float
    _due: float
    _delayed: bool  # the bet delay is in `_due`
    _arrived: bool
    _cancel_at: float
    _cancelled: float  # when the step first asked for that
    _queue: float
    _payout: float  # matched stakes times their prices
    _pnl: float

    @property
    def is_back(self) -> bool:
        return self._side == BACK

    @property
    def sent(self) -> float:
        return self._sent / 1000


class Fill(Struct):
    order: int
    price: float
    stake: float
    in_play: bool


class Market(Struct):
    """Times are in seconds."""

    places: int  # the number of winners; 0 where it is not fixed
    bet_delay: float
    min_stake: float
    max_exposure: float
    _now: float  # private times are in milliseconds, as on the tape
    _start: float
    _since: float
    _stepped: float
    _latency: float
    _cancel_latency: float
    _flags: int
    _price_count: int
    _runner_count: int
    _order_count: int
    _live_count: int
    _fill_count: int
    _noise: int  # the state of the noise test's generator
    _refused: Annotated[list[int], len(REFUSALS)]
    _live: Annotated[list[int], MOST_ORDERS]  # the orders with something remaining, first in line first
    _orders: Annotated[list[ExchangeOrder], MOST_ORDERS]
    _fills: Annotated[list[Fill], MOST_FILLS]
    _runners: Annotated[list[Runner], MOST_RUNNERS]

    @property
    def time(self) -> float:
        """Since 1970."""
        return self._now / 1000

    @property
    def to_start(self) -> float:
        """Until the scheduled start; negative after it."""
        return (self._start - self._now) / 1000

    @property
    def watched(self) -> float:
        """Since the state was last fresh: the step's first call, or the end of a gap in the data."""
        return (self._now - self._since) / 1000

    @property
    def is_open(self) -> bool:
        return self._flags & OPEN != 0

    @property
    def in_play(self) -> bool:
        return self._flags & IN_PLAY != 0

    @property
    def runners(self) -> list[Runner]:
        return self._runners[: self._runner_count]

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
        return moved(float(price), int(ticks), self._flags & FINEST != 0)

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
        return send(self, runner, BACK, price, stake, betting.terms(keep, immediate, all_or_none))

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
        return send(self, runner, LAY, price, stake, betting.terms(keep, immediate, all_or_none))

    def cancel_order(self, order: ExchangeOrder) -> None:
        order._cancel_at = min(order._cancel_at, self._now + self._cancel_latency)
        if order.remaining > 0:
            order._cancelled = min(order._cancelled, self._now)

    def cancel(self, runner: Runner) -> None:
        """Cancel the runner's unmatched bets."""
        for place in range(self._live_count):
            if self._orders[self._live[place]].runner == runner.index:
                self.cancel_order(self._orders[self._live[place]])

    def hedge(self, runner: Runner) -> bool:
        """Take the offers that make the runner's bets pay the same whether it wins or loses."""
        return _hedge(self, runner, 0.0)

    def hedge_all(self) -> bool:
        """Take the offers that make every result pay the same, if that improves the worst case."""
        return _hedge_market(self)


send = linked(betting.send, bool, Market, Runner, int, float, float, int)
worst_case = linked(risk.worst_case, float, Market, int)
_hedge = linked(betting.hedge, bool, Market, Runner, float)
_hedge_market = linked(betting.hedge_market, bool, Market)
