"""The memory in which one thread replays a batch of trials, with the addresses that join its parts."""

import threading
from typing import Any

import numpy as np

from truetune.core.arrays import Floats
from truetune.venues.exchange.book import LANES, Book
from truetune.venues.exchange.kernel import Batch
from truetune.venues.exchange.orders import FILLS_AN_ORDER, MOST_ORDERS, ExchangeOrder, Fill
from truetune.venues.exchange.tape import MOST_RUNNERS

_own = threading.local()


def _addresses(array: Any) -> Any:
    """Of each row."""
    return array.ctypes.data + array.strides[0] * np.arange(len(array))


class Lanes:
    """It has room for the most that a market may need, but only the pages that are used take memory."""

    def __init__(self, runners: int, names: int) -> None:
        self.memory = np.zeros(Batch.dtype.itemsize, np.uint8)
        self.batch = self.memory.view(Batch.dtype)[0]
        self.markets = self.batch["markets"]
        self.books = np.zeros(runners, Book.dtype)
        self.state = np.zeros((LANES, names + 1, MOST_RUNNERS))
        self.orders = np.zeros(MOST_ORDERS, ExchangeOrder.dtype)
        self._live = np.zeros(MOST_ORDERS, np.int64)
        self._fills = np.zeros(MOST_ORDERS * FILLS_AN_ORDER, Fill.dtype)
        self._params = np.empty((0, 0))
        self.batch["books_address"] = self.books.ctypes.data
        self.markets["_feed_address"] = self.memory.ctypes.data + Batch.layout.offset("feed")
        self.markets["_state_address"] = _addresses(self.state)
        self.markets["_runners"]["_book_address"][:, :runners] = _addresses(self.books)

    @classmethod
    def of_this_thread(cls, runners: int, names: int) -> "Lanes":
        lanes: Lanes | None = getattr(_own, "lanes", None)
        if lanes is None or len(lanes.books) < runners or lanes.state.shape[1] <= names:
            lanes = _own.lanes = cls(max(runners, len(lanes.books) if lanes else 0), names)
        return lanes

    def seat(self, params: Floats) -> None:
        """A lane for each row. They share the room for orders, so a trial that outgrows its part must run alone."""
        markets, count = self.markets, len(params)
        if count != self.batch["lanes"]:
            self.batch["lanes"], markets["_most_orders"] = count, MOST_ORDERS // count
            firsts = np.arange(LANES) * (MOST_ORDERS // count)
            markets["_orders_address"] = self.orders.ctypes.data + firsts * self.orders.itemsize
            markets["_live_address"] = self._live.ctypes.data + firsts * self._live.itemsize
            markets["_fills_address"] = (
                self._fills.ctypes.data + firsts * FILLS_AN_ORDER * self._fills.itemsize
            )
        self._params = np.ascontiguousarray(params, np.float64)
        markets["_params_address"][:count] = _addresses(self._params)
        markets["_param_count"] = params.shape[1]
