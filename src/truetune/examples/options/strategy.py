"""Buy a straddle, and sell it once it has given back part of its best gain."""

import truetune as tt


def giving_back(trade: tt.OpenTrade, give_back: float = 0.3) -> bool:
    return trade.gain < trade.best_gain - give_back


@tt.option_strategy(exit=giving_back, days=(14, 63, 7), give_back=(0.1, 0.7, 0.1))
def straddle_in_a_squeeze(bars: tt.Bars, days: int = 28) -> tt.Order:
    return tt.Order([tt.Leg("call", 0.5), tt.Leg("put", 0.5)], days)
