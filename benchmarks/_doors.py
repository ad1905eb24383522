"""One strategy, written as each kind of user would: long while the close is above its mean, at 5 bp a side.

The pandas and vectorbt versions fill at the signal's close, as is usual there. The others fill at the next open.
"""

import truetune as tt

COST = 0.0005
SPACE = {"days": (5, 20, 5)}
OUR_COSTS = {"fee_bps": 5, "slippage_bps": 0}


def native(bars, days=10):
    return bars.close > bars.sma(days)


@tt.external()
def in_pandas(frame, days=10):
    held = (frame.close > frame.close.rolling(days).mean()).astype(float).shift(1)
    return held * frame.close.pct_change() - COST * held.diff().abs()


@tt.external()
def in_vectorbt(frame, days=10):
    import vectorbt as vbt

    above = frame.close > frame.close.rolling(days).mean()
    return vbt.Portfolio.from_signals(frame.close, above, ~above, fees=COST)


def backtesting_class():
    from backtesting import Strategy

    class AboveItsMean(Strategy):
        days = 10

        def init(self):
            self.mean = self.I(lambda: self.data.Close.s.rolling(self.days).mean())

        def next(self):
            if self.data.Close[-1] <= self.mean[-1]:
                self.position.close()
            elif not self.position:
                self.buy()

    return AboveItsMean


DOORS = {
    "native": lambda: (native, {"costs": OUR_COSTS}),
    "pandas": lambda: (in_pandas, {}),
    "backtesting.py": lambda: (backtesting_class(), {"costs": OUR_COSTS}),
    "vectorbt": lambda: (in_vectorbt, {}),
}


def tune_through(door, data, **settings):
    strategy, own = DOORS[door]()
    return tt.tune(strategy, data, space=SPACE, workers=1, **own | settings)
