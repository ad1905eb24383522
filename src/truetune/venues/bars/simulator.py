"""Targets and orders on bars, turned into ledgers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.ledger import Decisions, Ledger, Ledgers
from truetune.core.paper import Paper, Recorded
from truetune.core.protocols import Simulator
from truetune.venues.bars import layout
from truetune.venues.bars.broker import BarOrders, Broker
from truetune.venues.bars.capacity import capacity_figures
from truetune.venues.bars.data import BarData
from truetune.venues.bars.ledgers import drift_notes, full_ledger, volume_notes
from truetune.venues.bars.orders import OrderRows
from truetune.venues.bars.paper import paper_account
from truetune.venues.bars.sending import averaged, send, simulated
from truetune.venues.bars.twins import at_the_next_open, buy_and_hold, on_a_timer

_BATCH_ROWS = 640_000  # enough to hide Python's share of a call, and few enough for the processor's cache
_WORTH_COPYING = 2**19  # bytes of targets; larger ones are simulated where they lie, one by one
_MISJUDGED = 0.2  # of a bar's usual move: about what a share does in the last quarter of an hour


@dataclass(frozen=True)
class BarSimulator(Simulator[BarData, BarOrders]):
    broker: Broker
    largest_batch: int = 256  # 1 for a model, whose trials each have barriers and figures of their own
    lower_is_better: ClassVar = frozenset({"cv_error", "oob_error", "sharpe_spread"})

    def batch_size(self, data: BarData) -> int:
        few = 8 if data.offsets[-1] < 4 * _BATCH_ROWS else 1
        return min(max(_BATCH_ROWS // int(data.offsets[-1]), few), self.largest_batch)

    def run(self, data: BarData, batch: Sequence[BarOrders], window: Window) -> Ledgers:
        data.require_settled()  # a search would favour whichever trial gains from a wrong reading
        if (key := batch[0].key) is not None:
            ledgers = data.cache.get((key, window), self._kept, data, batch, window)
        elif len(batch) == 1 or all(0 < each.targets.nbytes < _WORTH_COPYING for each in batch):
            ledgers = simulated(self.broker, data, batch, window, detail=False).ledgers
        else:
            ledgers = Ledgers.joined({row: self._kept(data, [own], window) for row, own in enumerate(batch)})
        if not (own := batch[0].figures):
            return ledgers
        return replace(ledgers, figures={**ledgers.figures, **{name: np.array([own[name]]) for name in own}})

    def _kept(self, data: BarData, batch: Sequence[BarOrders], window: Window) -> Ledgers:
        run = simulated(self.broker, data, batch, window, detail=False)
        return replace(run.ledgers, equity=run.equity.copy())

    def ledger(self, data: BarData, orders: BarOrders, window: Window) -> Ledger:
        broker, data, orders = send(self.broker, data, orders, window)
        run = simulated(broker, data, [orders], window, detail=True)
        ledger = full_ledger(data, window, run, broker, as_weights=orders.rows is None)
        figures = {**ledger.figures, **capacity_figures(data, run.fills, ledger), **(orders.figures or {})}
        may_drift = orders.rows is None and orders.widths is None and not broker.account.rebalance
        drift = drift_notes(run, ledger.times, data.instruments) if may_drift else []
        return replace(ledger, figures=figures, notes=(*ledger.notes, *volume_notes(ledger), *drift))

    def decisions(self, data: BarData, orders: BarOrders) -> Decisions:
        # With no limits, so that what a step holds in one symbol does not hang on where a cut leaves another.
        free = self.broker.account.model_copy(update={"max_positions": None, "max_leverage": 1e6})
        _, data, orders = send(replace(self.broker, account=free), data, orders, Window(0, len(data.times)))
        parts = {"": orders.positions} if orders.rows is None else _in_parts(data, orders.rows)
        time = np.concatenate([history.time for history in data.histories] * len(parts))
        names = tuple(f"{name}{part}" for part in parts for name in data.instruments)
        instrument = np.repeat(np.arange(len(names)), np.tile(np.diff(data.offsets), len(parts)))
        return Decisions(time, instrument, np.concatenate([*parts.values()]), names)

    def blend(self, members: Iterable[BarOrders]) -> BarOrders:
        """Targets are averaged. Orders cannot be, so each member trades its own on an equal part of the account."""
        members = iter(members)
        first = next(members)
        if len(first.targets):
            return averaged(first, members)
        return BarOrders.without_targets({}, sleeves=(first, *members))

    def twins(self, data: BarData, orders: BarOrders, window: Window) -> Mapping[str, Ledger]:
        twins = {
            "buy and hold": buy_and_hold(self.broker, data, window),
            "same trades on a timer": on_a_timer(*send(self.broker, data, orders, window), window),
        }
        if self.broker.account.fill == "close":
            twins["filled at the next open"] = at_the_next_open(self.broker, data, orders, window)
        return twins

    def misjudged(self, data: BarData, seed: int) -> BarData | None:
        return data.with_misjudged_closes(_MISJUDGED, seed) if self.broker.account.fill == "close" else None

    def paper(self, data: BarData, orders_for: Callable[[Window], BarOrders], recorded: Recorded) -> Paper:
        data.require_settled()
        return paper_account(self.broker, data, orders_for(recorded.window(data.times)), recorded)


def _in_parts(data: BarData, rows: OrderRows) -> dict[str, Floats]:
    """All that orders say, by what to call it. Prices are taken against the close, so that no rescaling moves them."""
    terms = rows.terms()
    seen = data.noisy or data.histories
    close = np.concatenate([history.close for history in seen])
    value = np.concatenate([history.value_at(history.close) for history in seen])
    parts = {"": rows.sides * np.nan_to_num(terms.pop("size"))}
    parts[" (leave, add or amend)"] = (rows.flags & ~np.uint8(layout.LONG | layout.SHORT)).astype(np.float64)
    for name, values in terms.items():
        if not np.isnan(own := rows.numbers[layout.ORDER_TERMS.index(name)]).all() or len(own) > 1:
            if name in layout.ORDER_PRICES:
                with np.errstate(divide="ignore", invalid="ignore"):
                    parts[f" ({name}, as a share over the close)"] = np.nan_to_num((values - close) / value)
            else:
                parts[f" ({name})"] = np.nan_to_num(values)
    return parts
