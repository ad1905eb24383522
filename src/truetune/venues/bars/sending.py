"""Bringing any signal's orders to the simulator: targets, orders, a step that sees its position, or a blend."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats
from truetune.core.clock import Window
from truetune.core.errors import StrategyError
from truetune.venues.bars import layout
from truetune.venues.bars.broker import NONE_PINNED, BarOrders, Broker, Simulated, exit_rules
from truetune.venues.bars.data import BarData
from truetune.venues.bars.ledgers import place_of
from truetune.venues.bars.orders import OrderRows

SLEEVE_MARK = " / "  # between a symbol and the number of its sleeve, in a decision's instrument
_UNLIKE = "some members of the blend return targets and others orders; make the rule return one kind"


@dataclass(frozen=True, eq=False)
class SleeveData(BarData):
    """Every symbol once for each member of a blend."""

    @cached_property
    def instruments(self) -> tuple[str, ...]:  # type: ignore[override]
        count = len({history.symbol for history in self.histories})
        return tuple(f"{each.symbol}{SLEEVE_MARK}{at // count + 1}" for at, each in enumerate(self.histories))


class Sent(NamedTuple):
    """Plain targets or rows of orders, with what they are to be run on."""

    broker: Broker
    data: BarData
    orders: BarOrders


class Pinned(NamedTuple):
    """Decisions that stand, whatever a step would make of the same rows now."""

    orders: BarOrders
    rows: Bools

    def part(self, rows: slice) -> "Pinned":
        """Of one sleeve. Only orders are traded in sleeves."""
        sent = self.orders.rows
        assert sent is not None
        own = OrderRows(sent.flags[rows], tuple(each[rows] for each in sent.numbers))
        return Pinned(self.orders._replace(rows=own), self.rows[rows])


def send(
    broker: Broker, data: BarData, orders: BarOrders, window: Window, pinned: Pinned | None = None
) -> Sent:
    if orders.step:
        return Sent(broker, data, _run_step(broker, data, orders, window, pinned)[1])
    if not orders.sleeves:
        return Sent(broker, data, orders)
    count, members = int(data.offsets[-1]), []
    for at, member in enumerate(orders.sleeves):
        own = (
            pinned.part(slice(at * count, (at + 1) * count))
            if pinned and member.step and member.step.as_orders
            else None
        )
        members.append(send(broker, data, member, window, own).orders)
    if members[0].rows is None:
        return Sent(broker, data, averaged(members[0], members[1:]))
    copies = len(members)
    given: dict[str, Any] = {each.name: getattr(data, each.name) for each in fields(BarData) if each.init}
    given |= {"histories": data.histories * copies, "noisy": data.noisy and data.noisy * copies}
    wide = SleeveData(**given)
    rows = OrderRows.joined([_with_its_exits(member) for member in members])
    return Sent(replace(broker, sleeves=copies), wide, BarOrders.without_targets({}, rows=rows))


def _with_its_exits(orders: BarOrders) -> OrderRows:
    if orders.rows is None:
        raise StrategyError(_UNLIKE)
    numbers = dict(zip(layout.ORDER_TERMS, orders.rows.numbers, strict=True))
    # Only new trades: to an amendment or an addition, a blank means that the exit stays where it is.
    opens = (orders.rows.flags & (layout.LONG | layout.SHORT) > 0) & (orders.rows.flags & layout.AMEND == 0)
    for name in layout.EXITS:
        if orders.exits.get(name):
            numbers[name] = np.where(opens & np.isnan(numbers[name]), orders.exits[name], numbers[name])
    return OrderRows(orders.rows.flags, tuple(numbers.values()))


def averaged(first: BarOrders, others: Iterable[BarOrders]) -> BarOrders:
    """The mean target. It is one position, so it has one set of exits: the members' middle ones."""
    total, exits = first.positions, [first.exits]
    for orders in others:
        if not len(orders.targets):
            raise StrategyError(_UNLIKE)
        total += orders.positions
        exits.append(orders.exits)
    rules = exit_rules(exits)
    middle = {name: np.sort(rules[name])[len(exits) // 2] for name in layout.EXITS}
    return BarOrders(total / len(exits), middle)


def _run_step(
    broker: Broker, data: BarData, orders: BarOrders, window: Window, pinned: Pinned | None
) -> tuple[Simulated, BarOrders]:
    """The run, and all that the step sent in it."""
    assert orders.step
    count, exits = int(data.offsets[-1]), exit_rules([orders.exits])
    standing = NONE_PINNED if pinned is None else pinned.rows
    if not orders.step.as_orders:
        targets = np.zeros(count) if pinned is None else pinned.orders.positions
        run = broker.run(data, window, targets[np.newaxis], exits, step=orders.step, pinned=standing)
        return run, BarOrders(targets, orders.exits)
    rows = OrderRows(np.zeros(count, np.uint8), tuple(np.full((len(layout.ORDER_TERMS), count), np.nan)))
    if pinned and pinned.orders.rows:
        rows = OrderRows(pinned.orders.rows.flags.copy(), tuple(map(np.copy, pinned.orders.rows.numbers)))
    flags = rows.flags[np.newaxis]
    run = broker.run(data, window, flags, exits, numbers=rows.numbers, step=orders.step, pinned=standing)
    rows.check()
    return run, BarOrders.without_targets(orders.exits, rows=rows)


def simulated(
    broker: Broker, data: BarData, batch: Sequence[BarOrders], window: Window, detail: bool
) -> Simulated:
    """Of a batch of targets, or of any one trial's orders."""
    first = batch[0]
    if first.step and not detail:
        run, sent = _run_step(broker, data, first, window, None)
        if sent.rows is None:
            _refuse_faulty(data, sent.targets[np.newaxis], run.accounts)
        return run
    if first.step or first.sleeves:
        broker, data, sent = send(broker, data, first, window)
        return simulated(broker, data, [sent], window, detail)
    exits = exit_rules([orders.exits for orders in batch])
    if first.rows:
        return broker.run(
            data, window, first.rows.flags[np.newaxis], exits, detail, numbers=first.rows.numbers
        )
    given, count = [orders.targets for orders in batch], int(data.offsets[-1])
    table = _as_table(given, count)
    run = broker.run(data, window, table, exits, detail, first.widths)
    if table.dtype == np.float64:
        _refuse_faulty(data, table, run.accounts)
    return run


def _as_table(given: list[NDArray[Any]], count: int) -> NDArray[Any]:
    """A row a trial, of booleans or bytes if all are."""
    kind = np.result_type(*{each.dtype for each in given})
    kind = kind if kind in (bool, np.int8) else np.dtype(np.float64)
    if len(given) == 1:
        return np.require(given[0], kind, ["C", "W"])[np.newaxis]
    # NumPy would let go of the GIL for each row, and have to win it back from the thread that runs the rule.
    joined = bytearray().join([np.ascontiguousarray(each, kind).data for each in given])
    return np.frombuffer(joined, kind).reshape(len(given), count)


def _refuse_faulty(data: BarData, targets: Floats, accounts: layout.Records) -> None:
    for trial in np.flatnonzero((accounts["trades"] == 0) | (accounts["infinite_row"] > 0)).tolist():
        if row := accounts["infinite_row"][trial]:
            raise StrategyError(f"the strategy returned an infinite target for {place_of(data, row - 1)}")
        if np.isnan(targets[trial]).all():
            raise StrategyError("the strategy returned NaN for every bar")
