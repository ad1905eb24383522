"""Strategies on bars: anything that gives target positions, joined to the simulator."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from truetune.bars import giveaways, layout, twins
from truetune.bars.account import Broker, Simulated, exit_rules
from truetune.bars.data import BarData
from truetune.bars.ledgers import full_ledger, place_of
from truetune.bars.paper import Orders, paper_account
from truetune.core.arrays import Floats
from truetune.core.calling import explain
from truetune.core.clock import Window
from truetune.core.errors import StrategyError
from truetune.core.jit import scratch
from truetune.core.ledger import Decisions, Ledger, Ledgers
from truetune.core.paper import Paper, Recorded
from truetune.core.space import Params
from truetune.core.waist import Giveaway, Pick, Strategy

_BATCH_ROWS = (
    320_000  # enough to hide Python's share of a call, and few enough to stay in the processor's cache
)


class BarStrategy(Strategy[BarData]):
    """A subclass says what position it wants at each close. The rest is the same for all."""

    broker: Broker
    can_blend = True

    @abstractmethod
    def write_targets(self, data: BarData, params: Params, out: Floats) -> None:
        """Fill `out` with the target at the close of each row of `data`."""

    def write_batch(self, data: BarData, batch: Sequence[Params], out: Floats) -> dict[int, str]:
        """Targets for each trial, and the errors of those that fail."""
        errors = {}
        for trial, params in enumerate(batch):
            try:
                self.write_targets(data, params, out[trial])
            except (Exception, SystemExit) as error:
                errors[trial], out[trial] = explain(error), 0.0
        return errors

    def batch_size(self, data: BarData) -> int:
        return min(_BATCH_ROWS // int(data.offsets[-1]) or 1, 256)

    def run(self, data: BarData, batch: Sequence[Params], window: Window) -> Ledgers:
        targets = scratch("targets", len(batch), data.offsets[-1])
        errors = self.write_batch(data, batch, targets)
        run = self.broker.run(data, window, targets, exit_rules(batch))
        for trial in np.flatnonzero(
            (run.accounts["trades"] == 0) | (run.accounts["infinite_row"] > 0)
        ).tolist():
            if fault := fault_of(data, targets[trial], run.accounts[trial]):
                errors[trial] = fault
        return Ledgers(run.equity, run.figures, errors=errors)

    def _targets(self, data: BarData, pick: Pick) -> Floats:
        """The pick's targets: a blend's are the mean of its members'."""
        total, own = np.zeros(data.offsets[-1]), np.empty((1, data.offsets[-1]))
        for params in pick:
            if errors := self.write_batch(data, [params], own):
                raise StrategyError(f"the strategy failed with {params}: {errors[0]}")
            if len(pick) == 1:
                return own
            total += np.where(np.isnan(own[0]), 0.0, own[0])
        return total[np.newaxis] / len(pick)

    def _simulate(self, data: BarData, pick: Pick, window: Window) -> tuple[Simulated, layout.Records]:
        targets, exits = self._targets(data, pick), _exits(pick)
        run = self.broker.run(data, window, targets, exits, detail=True)
        if fault := fault_of(data, targets[0], run.accounts[0]):
            raise StrategyError(fault)
        return run, exits

    def backtest(self, data: BarData, pick: Pick, window: Window) -> Ledger:
        return full_ledger(data, window, self._simulate(data, pick, window)[0])

    def decisions(self, data: BarData, pick: Pick) -> Decisions:
        targets = self._targets(data, pick)[0]
        return Decisions(
            np.concatenate([history.time for history in data.histories]),
            np.repeat(np.arange(len(data.histories)), np.diff(data.offsets)),
            np.where(np.isnan(targets), 0.0, targets),
            data.instruments,
        )

    def orders(self, data: BarData, pick: Pick, first: int) -> Orders:
        """What the pick sends to the simulator, for trades from period `first` on."""
        return Orders(self._targets(data, pick)[0], _exits(pick))

    def paper(self, data: BarData, pick: Pick, recorded: Recorded) -> Paper:
        first = int(np.searchsorted(data.times, recorded.start))
        return paper_account(self.broker, data, self.orders(data, pick, first), recorded)

    def twins(self, data: BarData, pick: Pick, window: Window) -> Mapping[str, Ledger]:
        return {
            "buy and hold": twins.buy_and_hold(self.broker, data, window),
            "same trades on a timer": twins.on_a_timer(
                self.broker, data, window, *self._simulate(data, pick, window)
            ),
        }

    def giveaways(self, data: BarData, pick: Pick) -> list[Giveaway]:
        return giveaways.giveaways_of(data, partial(self.decisions, pick=pick))

    def supplied_columns(self, data: BarData, pick: Pick) -> list[str]:
        decide, names = partial(self.decisions, pick=pick), giveaways.column_names(data)
        return giveaways.columns_read(data, decide, names, exactly=not self.fits_models)

    def foresight(self, data: BarData, pick: Pick) -> str | None:
        return (
            None
            if self.fits_models
            else giveaways.foresight_on_a_copy(data, partial(self.decisions, pick=pick))
        )


def _exits(pick: Pick) -> layout.Records:
    """A blend holds one position, so it has one set of exits: its members' middle ones."""
    members = exit_rules(pick)
    return np.array([tuple(np.sort(members[name])[len(pick) // 2] for name in layout.EXITS)], members.dtype)


def fault_of(data: BarData, targets: Floats, account: layout.Record) -> str | None:
    if account["infinite_row"]:
        return f"the strategy returned an infinite target for {place_of(data, account['infinite_row'] - 1)}"
    if account["trades"] == 0 and np.isnan(targets).all():
        return "the strategy returned NaN for every bar"
    return None
