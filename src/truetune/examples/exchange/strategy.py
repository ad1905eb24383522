"""Your own step, to edit: bet against a sharp move, and hedge when the price is back at its mean."""

import math
from typing import Any

import truetune as tt


@tt.exchange_step(runner_state={"mean": math.nan}, jump=(0.02, 0.2, 0.01), speed=(0.02, 0.5, 0.02))
def fade_the_move(market: tt.ExchangeMarket, state: Any, jump: float = 0.05, speed: float = 0.1) -> None:
    if market.to_start < 10:
        market.hedge_all()
        return
    for runner in market.runners:
        price, mean = runner.mid, state.mean[runner.index]
        if math.isnan(price):
            continue
        state.mean[runner.index] = price if math.isnan(mean) else mean + speed * (price - mean)
        if runner.unmatched:
            continue
        swing = runner.if_wins - runner.if_loses
        if abs(swing) > price:
            if (price <= mean) == (swing > 0):
                market.hedge(runner)
        elif price > mean * (1 + jump):
            market.back(runner, runner.best_back, 100 / price, immediate=True)
        elif price < mean * (1 - jump):
            market.lay(runner, runner.best_lay, 100 / price, immediate=True)
