import numpy as np
import pytest

from tests.models import generated
from truetune.core.clock import Window
from truetune.core.costs import CostModel
from truetune.venues.bars.broker import Broker, exit_rules
from truetune.venues.bars.labels import triple_barrier
from truetune.venues.bars.ledgers import full_ledger
from truetune.venues.bars.settings import Account


@pytest.mark.parametrize("symbols", ["A", "AB"])
@pytest.mark.parametrize("changes", [1, 40])
def test_a_barrier_trade_ends_where_its_label_does_whatever_later_signals_say(symbols, changes):
    data = generated.load({symbol: generated.bars(400, seed) for seed, symbol in enumerate(symbols)})
    random, rows, window = np.random.default_rng(1), data.offsets[-1], Window(1, 400)
    signals = np.repeat(random.choice([-0.2, 0, 0.3], rows // changes), changes)
    widths = random.uniform(0.01, 0.03, rows)
    broker = Broker(Account(), CostModel(), equal_slots=True)
    run = broker.run(data, window, signals[np.newaxis], exit_rules([{"max_bars": 4}]), True, widths)
    trades = full_ledger(data, window, run, broker).trades.query("instrument == 'A' and exit_reason != 'end'")

    labels, row, expected = triple_barrier(data.histories[0], 4, widths[:400]), 0, []
    while len(expected) < len(trades):
        if signals[row]:
            expected.append((row + 1, np.sign(signals[row]) * labels.value[row], labels.returns[row]))
        row = labels.end[row] if signals[row] else row + 1
    entries, outcomes, returns = np.array(expected).T
    assert len(trades) > 40
    assert np.searchsorted(data.times, trades.entry_time.astype("int64")).tolist() == entries.tolist()
    reasons = np.array(["stop_loss", "max_bars", "take_profit"])[outcomes.astype(int) + 1]
    both = (outcomes == 0) & (returns == 0)
    assert trades.exit_reason.tolist() == np.where(both, "stop_loss", reasons).tolist()
    np.testing.assert_allclose(
        (trades.exit_price / trades.entry_price - 1)[~both], returns[~both], atol=1e-12
    )
