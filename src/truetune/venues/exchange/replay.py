"""Running a step over markets: many trials for their totals, or one for its bets."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints
from truetune.core.calling import explain
from truetune.core.clock import Window
from truetune.core.errors import StrategyError
from truetune.core.jit import scratch
from truetune.core.seeds import derive
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.kernel import JOB, TOTALS, StepEntry, compiled_replay
from truetune.venues.exchange.market import ExchangeOrder, Market
from truetune.venues.exchange.settings import ExchangeSettings
from truetune.venues.exchange.tape import CLOSED, MOST_RUNNERS, Events, Recording, Tape

Records = NDArray[Any]
_BY_RUNNER = {
    "if_wins": "if_wins",
    "if_loses": "if_loses",
    "paid": "_paid",
    "last_prices": "_last_price",
    "volumes": "volume",
    "removed": "_removed",
}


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
    removed: NDArray[np.bool_]
    state: Floats  # a row for each name, a column for each runner


@dataclass(frozen=True)
class Replayer:
    """A step with the terms that it trades under."""

    step: StepEntry
    first_state: Floats
    settings: ExchangeSettings

    def totals(self, data: StreamData, window: Window, params: Floats) -> Floats:
        """By trial, period and name in TOTALS."""
        totals = np.zeros((len(params), len(window), len(TOTALS)))
        for tape, jobs in data.cache.get((window, self.settings.model_dump_json()), self._jobs, data, window):
            self._run(tape.events, jobs, params, totals)
        return totals

    def play(self, data: StreamData, market: Recording, params: Floats) -> Played:
        totals, count = np.zeros((1, 1, len(TOTALS))), len(market.listing.runners)
        state, memory = self._run(
            market.tape.events, np.array([self._job(data, market, 0)], JOB), params, totals
        )
        after = memory.view(Market.dtype)[0]
        runners = after["_runners"][:count]
        return Played(
            market=market,
            totals=totals[0, 0],
            orders=after["_orders"][: after["_order_count"]].astype(ExchangeOrder.dtype),
            refused=after["_refused"].copy(),
            places=int(after["places"]),
            start=float(after["_start"]),
            settled=bool(after["_flags"] & CLOSED),
            state=state.reshape(-1, MOST_RUNNERS)[: len(self.first_state), :count].copy(),
            **{name: runners[field].copy() for name, field in _BY_RUNNER.items()},
        )

    def _run(self, events: Events, jobs: Records, params: Floats, totals: Floats) -> tuple[Floats, Floats]:
        # The market has room for the largest, but only the pages that are used take memory.
        memory = scratch("market", 1, Market.dtype.itemsize // 8)[0]
        state = scratch("step state", 1, (len(self.first_state) + 1) * MOST_RUNNERS)[0]
        replay = compiled_replay()
        try:
            replay(
                self.step, events, jobs, np.ascontiguousarray(params), self.first_state, state, memory, totals
            )
        except Exception as error:
            raise StrategyError(explain(error)) from None
        return state, memory

    def _jobs(self, data: StreamData, window: Window) -> Sequence[tuple[Tape, Records]]:
        by_tape = defaultdict(list)
        for row, event in enumerate(data.events[window.periods]):
            for market in event:
                by_tape[market.tape].append(self._job(data, market, row))
        return [(tape, np.array(jobs, JOB)) for tape, jobs in by_tape.items()]

    def _job(self, data: StreamData, market: Recording, row: int) -> tuple[float, ...]:
        account, times, listing = self.settings.account, self.settings.filter, market.listing
        seconds = {
            "latency": account.latency,
            "cancel_latency": account.cancel_latency,
            "max_gap": account.max_gap,
            "earliest": math.inf if times.from_seconds is None else times.from_seconds,
            "latest": -math.inf if times.to_seconds is None else times.to_seconds,
        }
        job = {
            "start": market.start,
            "stop": market.start + listing.length,
            "runners": len(listing.runners),
            "row": row,
            "seed": derive(data.noise_seed, listing.market_id) // 4 + 1,
            "commission": self.settings.commission(listing),
            "min_stake": account.min_stake,
            "max_exposure": account.max_exposure,
            "in_play": times.in_play,
            "cut": data.cut,
            "noise": data.noise,
            **{name: round(value * 1000, 3) for name, value in seconds.items()},
        }
        return tuple(job[name] for name in JOB.names or ())
