"""Running a step over markets: many trials for their totals, or one for its bets."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints
from truetune.core.calling import explain
from truetune.core.clock import Window
from truetune.core.errors import StrategyError
from truetune.core.idle_threads import side_by_side
from truetune.core.seeds import derive
from truetune.venues.exchange.book import LANES
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.feed import Job
from truetune.venues.exchange.kernel import STEP, StepEntry, compiled_replay
from truetune.venues.exchange.lanes import Lanes
from truetune.venues.exchange.orders import ExchangeOrder
from truetune.venues.exchange.settings import ExchangeSettings
from truetune.venues.exchange.settling import TOTALS
from truetune.venues.exchange.structs import address_of, stored_text
from truetune.venues.exchange.tape import CLOSED, EVENT, Cells, Recording, Tape

Records = NDArray[Any]
_TAPES_A_CALL = 32  # each holds a file open
_FEWEST_A_CALL, _MOST_A_CALL = 40_000, 500_000  # changes on the tapes
_CALLS = 4  # between those limits, so that idle threads can share a batch
_FROM_BOOKS = {
    "paid": "paid",
    "last_prices": "last_price",
    "volumes": "volume",
    "volumes_at_sp": "volume_at_sp",
    "removed": "removed",
    "starting_prices": "starting_price",
    "closing_chances": "closing_chance",
}
_FROM_RUNNERS = {"if_wins": "if_wins", "if_loses": "if_loses", "first_chances": "_first_chance"}


class Jobs(NamedTuple):
    """The markets of one call of the kernel."""

    tapes: list[Tape]
    tape_of: Ints  # for each market
    table: Records  # with the addresses of its events counted from the start of its tape
    cells: Cells
    most_runners: int


@dataclass(frozen=True)
class Played:
    """One market after one replay."""

    market: Recording
    totals: Floats
    orders: Records
    refused: Ints  # a count for each reason
    places: int
    start: float  # scheduled, in milliseconds
    settled: bool
    if_wins: Floats  # by runner
    if_loses: Floats
    paid: Floats
    last_prices: Floats
    volumes: Floats
    volumes_at_sp: Floats
    removed: NDArray[np.bool_]
    starting_prices: Floats
    closing_chances: Floats
    first_chances: Floats  # by the prices when the first bet was sent
    state: Floats  # a row for each name, a column for each runner

    @property
    def instruments(self) -> list[str]:
        return [f"{self.market.listing.market_id}/{runner}" for runner in self.market.listing.runners]


def all_orders(markets: Sequence[Played]) -> Records:
    # NumPy joins plain bytes many times faster than records.
    return np.frombuffer(b"".join(market.orders.tobytes() for market in markets), ExchangeOrder.dtype)


def runners_of_orders(markets: Sequence[Played]) -> Ints:
    """For each of `all_orders`, its runner's place among those of all the markets."""
    firsts = np.cumsum([0, *(len(market.paid) for market in markets)])[:-1]
    places: Ints = all_orders(markets)["runner"] + np.repeat(firsts, [len(each.orders) for each in markets])
    return places


@dataclass(frozen=True)
class Replayer:
    """A step with the terms that it trades under."""

    step: StepEntry
    first_state: Floats
    settings: ExchangeSettings
    columns: int = 0  # the last rows of the state, which the user's table fills
    lanes: int = LANES

    def totals(self, data: StreamData, window: Window, params: Floats) -> Floats:
        """By trial, period and name in TOTALS."""
        totals = np.zeros((len(params), len(window), len(TOTALS)))
        key = window, self.settings.terms, len(self.first_state)
        size = math.ceil(len(params) / math.ceil(len(params) / self.lanes))  # passes of even size
        calls = data.cache.get(key, self._all_jobs, data, window)
        for first in range(0, len(params), size):
            rows = slice(first, first + size)
            side_by_side(partial(self._run, params=params[rows], totals=totals[rows]), calls)
        return totals

    def play(self, data: StreamData, markets: Sequence[Recording], params: Floats) -> list[Played]:
        """`params` is one row, for all the markets."""
        calls = (markets[first : first + _TAPES_A_CALL] for first in range(0, len(markets), _TAPES_A_CALL))
        return [played for call in calls for played in self._play(data, call, params)]

    def _play(self, data: StreamData, markets: Sequence[Recording], params: Floats) -> Iterator[Played]:
        jobs, totals = self._jobs(data, list(enumerate(markets))), np.zeros((1, len(markets), len(TOTALS)))
        with self._ready(jobs, params) as (replay, lanes, table):
            after, feed = lanes.markets[0], lanes.batch["feed"]
            by_runner = {name: lanes.books[field] for name, field in _FROM_BOOKS.items()}
            by_runner |= {name: after["_runners"][field] for name, field in _FROM_RUNNERS.items()}
            for row, market in enumerate(markets):
                replay(table[row : row + 1], totals)
                count, sent = len(market.listing.runners), lanes.orders[: after["_order_count"]]
                yield Played(
                    market=market,
                    totals=totals[0, row],
                    orders=np.frombuffer(sent.tobytes(), ExchangeOrder.dtype),
                    refused=after["_refused"].copy(),
                    places=int(feed["places"]),
                    start=float(feed["start"]),
                    settled=bool(feed["flags"] & CLOSED),
                    state=lanes.state[0, : len(self.first_state), :count].copy(),
                    **{name: values[:count].copy() for name, values in by_runner.items()},
                )

    def _run(self, jobs: Jobs, params: Floats, totals: Floats) -> None:
        with self._ready(jobs, params) as (replay, _, table):
            replay(table, totals)

    @contextmanager
    def _ready(self, jobs: Jobs, params: Floats) -> Iterator[tuple[Callable[..., None], Lanes, Records]]:
        """The kernel on this thread's lanes, and the jobs with the addresses that their tapes have until this ends."""
        lanes = Lanes.of_this_thread(jobs.most_runners, len(self.first_state))
        lanes.seat(params)
        table, events = jobs.table.copy(), [tape.events for tape in jobs.tapes]
        table["events_address"] += np.array([each.ctypes.data for each in events])[jobs.tape_of]
        replay = partial(
            compiled_replay(), address_of(self.step, STEP), jobs.cells, self.first_state, lanes.memory
        )
        try:
            yield replay, lanes, table
        except Exception as error:
            raise StrategyError(explain(error)) from None

    def _all_jobs(self, data: StreamData, window: Window) -> list[Jobs]:
        """An event's markets stay together, so that no two calls add to one row of the totals."""
        events = data.events[window.periods]
        whole = sum(market.listing.length for event in events for market in event)
        enough = min(max(whole / _CALLS, _FEWEST_A_CALL), _MOST_A_CALL)
        calls: list[list[tuple[int, Recording]]] = []
        length, tapes = math.inf, set[Tape]()
        for row, event in enumerate(events):
            if length >= enough or len(tapes) >= _TAPES_A_CALL:
                calls.append([])
                length, tapes = 0, set()
            calls[-1] += [(row, market) for market in event]
            length += sum(market.listing.length for market in event)
            tapes |= {market.tape for market in event}
        return [self._jobs(data, markets) for markets in calls]

    def _jobs(self, data: StreamData, markets: Sequence[tuple[int, Recording]]) -> Jobs:
        """Each market comes with its row of the totals."""
        cells = [market.cells for _, market in markets]
        firsts = accumulate(map(len, cells), initial=0)
        table = np.array(
            [self._job(data, *each, first) for each, first in zip(markets, firsts, strict=False)], Job.dtype
        )
        tapes = list(dict.fromkeys(market.tape for _, market in markets))
        tape_of = np.array([tapes.index(market.tape) for _, market in markets])
        return Jobs(tapes, tape_of, table, np.concatenate(cells), int(table["runners"].max()))

    def _job(self, data: StreamData, row: int, market: Recording, first_cell: int) -> tuple[Any, ...]:
        account, times, listing = self.settings.account, self.settings.filter, market.listing
        seconds = {
            "latency": account.latency,
            "cancel_latency": account.cancel_latency,
            "max_gap": account.max_gap,
            "earliest": math.inf if times.from_seconds is None else times.from_seconds,
            "latest": -math.inf if times.to_seconds is None else times.to_seconds,
        }
        job = {
            "events_address": market.start * EVENT.itemsize,
            "event_count": listing.length,
            "first_cell": first_cell,
            "last_cell": first_cell + len(market.cells),
            "first_column": len(self.first_state) - self.columns,
            "runners": len(listing.runners),
            "row": row,
            "seed": derive(data.noise_seed, listing.market_id) // 4 + 1 if data.noise else 1,
            "commission": self.settings.commission(listing),
            "min_stake": account.min_stake,
            "max_exposure": account.max_exposure,
            "in_play": times.in_play,
            "cut": data.cut,
            "noise": data.noise,
            "market_id": stored_text(listing.market_id),
            "market_type": stored_text(listing.market_type or ""),
            **{name: round(value * 1000, 3) for name, value in seconds.items()},
        }
        return tuple(job[name] for name in Job.dtype.names or ())
