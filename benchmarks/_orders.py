"""A user's rule that sends orders, for `tenfold`."""

import truetune as tt


@tt.strategy(trend=(50, 250, 25), under=(0.0, 1.5, 0.25), risk=(1.0, 4.0, 0.5), patience=(5, 40, 5))
def buy_lower(bars, trend=100, under=0.5, risk=2.0, patience=20):
    reach = bars.atr(14)
    limit = bars.close - under * reach
    return tt.orders(
        (bars.close > bars.sma(trend)) & (bars.rsi(3) < 30),
        limit=limit,
        stop_price=limit - risk * reach,
        target_price=limit + risk * reach,
        max_bars=patience,
    )
