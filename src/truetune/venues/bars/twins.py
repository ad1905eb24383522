"""Backtests with the skill taken out."""

from dataclasses import replace

import numpy as np

from truetune.core.clock import Window
from truetune.core.ledger import Ledger
from truetune.venues.bars.account import Broker, Simulated, exit_rules
from truetune.venues.bars.data import BarData
from truetune.venues.bars.layout import Records
from truetune.venues.bars.ledgers import full_ledger


def buy_and_hold(broker: Broker, data: BarData, window: Window) -> Ledger:
    """Equal parts of every listed symbol, bought at the first open and evened out when the list changes."""
    holder = replace(
        broker, account=broker.account.model_copy(update={"max_positions": None}), equal_slots=True
    )
    targets = np.ones((1, data.offsets[-1]))
    return full_ledger(data, window, holder.run(data, window, targets, exit_rules([{}]), detail=True))


def on_a_timer(broker: Broker, data: BarData, window: Window, run: Simulated, exits: Records) -> Ledger:
    """Each symbol's trades again, with their sides, mean size, mean length and exits, at even intervals."""
    targets = np.zeros((1, data.offsets[-1]))
    trades = run.log.trades[: int(run.accounts["trades"][0])]
    for symbol, own in enumerate(data.periods):
        sides = np.sign(trades["units"][trades["symbol"] == symbol])
        first, stop = data.offsets[symbol] + np.searchsorted(own, (window.start, window.stop))
        sizes = np.abs(run.log.held[first:stop])
        if sizes.any():
            # A position held on a bar was decided on the bar before.
            deciding = targets[0, max(first - 1, data.offsets[symbol]) : stop - 1]
            turn, elapsed = np.divmod(np.arange(len(deciding)) * len(sides) / len(deciding), 1)
            inside = elapsed < np.count_nonzero(sizes) / len(sizes)
            deciding[:] = sides[turn.astype(np.int64)] * sizes[sizes > 0].mean() * inside
    return full_ledger(data, window, broker.run(data, window, targets, exits, detail=True))
