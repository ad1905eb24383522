"""Back the top-rated runners at the starting price, wherever it is longer than their rated odds by a margin."""

from typing import Any

import truetune as tt


@tt.exchange_step(margin=(0.0, 0.6, 0.05), top=(1, 4))
def back_value_at_sp(market: tt.ExchangeMarket, state: Any, margin: float = 0.1, top: int = 2) -> None:
    if market.market_type != "WIN" or market.to_start > 60 or len(market.orders):
        return
    for runner in market.runners:
        if market.rank(runner, state.rated_odds) <= top:  # a column of the study's runner_table
            least = state.rated_odds[runner.index] * (1 + margin)
            market.back_at_sp(runner, 10, limit=market.tick(least, 1))
