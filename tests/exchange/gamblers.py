"""Strategies that bet at random, put to the verdict on markets with no edge."""

import tempfile
from pathlib import Path

import numpy as np

import truetune as tt
from truetune.audit.case import Case
from truetune.audit.holdout import holdout_test
from truetune.audit.leaks import LeakCheck
from truetune.audit.verdict import decide
from truetune.core.clock import Window
from truetune.core.progress import Progress
from truetune.core.venue import StrategySpec
from truetune.examples.exchange.generate import streams
from truetune.venues.exchange.reading.reader import read_streams
from truetune.venues.exchange.venue import ExchangeVenue

STYLES = (
    "holds to the result",
    "lays outsiders",
    "hedges at random",
    "takes a quick profit",
    "waits in the queue",
)


def coin(market, luck, turn):
    return abs(np.sin((market.time % 1e6) * 12.9898 + luck * 78.233 + turn * 37.719) * 43758.5453) % 1


@tt.exchange_step()
def gambler(market, state, luck=0, style=0):
    if not 0 < market.to_start < 240:
        return
    runner = market.runners[int(coin(market, luck, 0) * len(market.runners))]
    swing, backing = runner.if_wins - runner.if_loses, coin(market, luck, 1) < 0.5
    if style == 2 and (market.to_start < 10 or coin(market, luck, 2) < 0.05):
        market.hedge_all()
    elif style == 3 and abs(swing) > 20:
        if runner.if_loses + swing / (runner.best_lay if swing > 0 else runner.best_back) > 0:
            market.hedge(runner)
    elif coin(market, luck, 3) < 0.03 and (style != 1 or runner.best_lay > 6):
        backing = backing and style != 1
        price = runner.best_back if backing != (style == 4) else runner.best_lay
        if backing:
            market.back(runner, price, 80 / price)
        else:
            market.lay(runner, price, 80 / price)


def verdict_on(strategy, data, pick, search, holdout, seed):
    """For a pick that was not searched for."""
    by_window = {window: strategy.backtest(data, pick, window) for window in {search, holdout}}
    test = holdout_test(strategy, data, pick, holdout, by_window[holdout], seed, False, Progress())
    both = {"search": by_window[search], "holdout": by_window[holdout]}
    return decide(Case(ledgers=both, leaks=LeakCheck(0, (), None, ()), charges={}, holdout=test))


def passes(worlds, gamblers, races, source=None):
    """The share of GO by style, with no commission to help the verdict. Each is graded on all the races."""
    venue = ExchangeVenue(
        {"costs": {"commission": 0}, "account": {"max_exposure": 1000}}, None, StrategySpec(gambler)
    )
    strategy, verdicts = venue.strategy(), {style: [] for style in STYLES}
    for world in range(worlds):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "races").write_bytes(b"" if source else streams(races, 1000 + world, 0.0))
            data = venue.tradable(read_streams(source or folder, cached=False))
        window = Window(0, len(data.times))
        for luck in range(world * gamblers, (world + 1) * gamblers):
            for style, name in enumerate(STYLES):
                pick = [{"luck": luck, "style": style}]
                verdicts[name].append(verdict_on(strategy, data, pick, window, window, luck).go)
    return {style: np.mean(go) for style, go in verdicts.items()}
