"""Outside backtests with the slips that people make, and honest ones that look much like them."""

import inspect

import numpy as np

import truetune as tt
from benchmarks.calibration import bars as priced
from benchmarks.calibration import trending


def market(seed, bars=500, strength=0.005):
    """With trends that the honest versions can trade."""
    random = np.random.default_rng([seed, 19])
    data = priced(trending(random, bars, strength, 15), random)
    return data.assign(volume=random.lognormal(12, 0.4, bars).round())


def above(close, days=10):
    return (close > close.rolling(days).mean()).astype(float)


def earned(frame, held):
    return held * frame.close.pct_change() - 0.0005 * held.diff().abs()


def from_the_open(frame, held):
    gap, body = frame.open / frame.close.shift() - 1, frame.close / frame.open - 1
    return (1 + held.shift() * gap) * (1 + held * body) - 1 - 0.0005 * held.diff().abs()


def buying_at_the_low(frame):
    held = above(frame.close).shift()
    return earned(frame, held).where(held.diff() <= 0, frame.close / frame.low - 1)


def stop_inside_a_gap(frame):
    held = above(frame.close).shift()
    return earned(frame, held).mask((held > 0) & (frame.low < 0.98 * frame.close.shift()), -0.02)


def breakout_at_its_level(frame):
    level = frame.high.shift()
    return (frame.close / np.maximum(level, frame.open) - 1.001).where(frame.high >= level, 0.0)


def signal_from(data):
    signal = above(data.close)
    return lambda frame: earned(frame, signal.shift())


def returns_from(data):
    returns = earned(data, above(data.close).shift())
    return lambda frame: returns


def strategy_class(prepare, wanted, **order):
    """For backtesting.py. `order` gives each level of an entry as a multiple of the close."""
    from backtesting import Strategy

    class Rule(Strategy):
        def init(self):
            self.made = prepare(self)

        def next(self):
            if not wanted(self):
                self.position.close()
            elif not (self.position or self.orders):
                self.buy(**{name: share * self.data.Close[-1] for name, share in order.items()})

    return Rule


def indicator(shift, **order):
    return strategy_class(
        lambda own: own.I(lambda: above(own.data.Close.s).shift(shift)), lambda own: own.made[-1] > 0, **order
    )


def whole_series():
    def next_close_is_higher(own):
        return own.made[min(len(own.data), len(own.made) - 1)] > own.data.Close[-1]

    return strategy_class(lambda own: np.array(own.data.Close), next_close_is_higher)


def finalized(frame):
    from backtesting import Backtest

    return Backtest(
        frame.rename(columns=str.title), indicator(0), commission=0.001, finalize_trades=True
    ).run()


def portfolio(frame, lag=0, **options):
    import vectorbt as vbt

    held = above(frame.close).shift(lag) > 0
    return vbt.Portfolio.from_signals(frame.close, held, ~held, fees=0.0005, **options)


def crossing(close):
    return (close.rolling(15).mean() > close.rolling(40).mean()).astype(float)


SLIPS = {
    "no shift": lambda frame: earned(frame, above(frame.close)),
    "a slow crossing, not shifted": lambda frame: earned(frame, crossing(frame.close)),
    "shift(-1)": lambda frame: earned(frame, above(frame.close).shift(-1).shift()),
    "returns dated early": lambda frame: above(frame.close) * frame.close.pct_change().shift(-1),
    "the whole sample's mean": lambda frame: earned(
        frame, (frame.close < frame.close.mean()).astype(float).shift()
    ),
    "a centred window": lambda frame: earned(
        frame, (frame.close.rolling(5, center=True).mean().diff() > 0).astype(float).shift()
    ),
    "a week's last close, filled back": lambda frame: earned(
        frame, above(frame.close.resample("W").transform("last")).shift()
    ),
    "a stop by clipping the loss": lambda frame: earned(frame, above(frame.close).shift()).clip(lower=-0.02),
    "today's volume": lambda frame: earned(frame, above(frame.volume)),
    "today's high, from yesterday's close": lambda frame: earned(
        frame, (frame.high > frame.high.shift()).astype(float)
    ),
    "today's gap, from yesterday's close": lambda frame: earned(
        frame, (frame.open > frame.close.shift()).astype(float)
    ),
    "today's high, from today's open": lambda frame: (
        (frame.high > frame.high.shift()) * (frame.close / frame.open - 1)
    ),
    "a stop that fills inside a gap": stop_inside_a_gap,
    "buying at the low": buying_at_the_low,
    "a signal from a global": lambda data: signal_from(data),
    "returns from a global": lambda data: returns_from(data),
    "backtesting.py: a shifted indicator": lambda data: indicator(-1),
    "backtesting.py: the whole series in next": lambda data: whole_series(),
    "vectorbt: tomorrow's signal": lambda frame: portfolio(frame, -1),
    "vectorbt: the signal bar's open": lambda frame: portfolio(frame, price=frame.open),
    "vectorbt: lows and highs as prices": lambda frame: portfolio(
        frame, 1, price=frame.low.where(above(frame.close).shift() > 0, frame.high)
    ),
}
HONEST = {
    "shifted": lambda frame: earned(frame, above(frame.close).shift()),
    "against the trend, in logarithms": lambda frame: (
        (1 - 2 * above(frame.close, 60)).shift() * np.log(frame.close).diff()
    ),
    "from the next open": lambda frame: from_the_open(frame, above(frame.close).shift()),
    "from open to open": lambda frame: above(frame.close).shift(2) * frame.open.pct_change(),
    "sized by volatility, costs on the signal's bar": lambda frame: (
        (wanted := above(frame.close) * 0.01 / frame.close.pct_change().rolling(20).std()).shift()
        * frame.close.pct_change()
        - 0.001 * wanted.diff().abs()
    ),
    "a breakout at its own level": breakout_at_its_level,
    "backtesting.py: a limit, a stop and a target": lambda data: indicator(0, limit=0.998, sl=0.98, tp=1.02),
    "backtesting.py: finalize_trades": finalized,
    "vectorbt: the next open, with a stop": lambda frame: portfolio(
        frame, 1, price=frame.open, open=frame.open, high=frame.high, low=frame.low, sl_stop=0.02
    ),
}


def strategy_for(case, data):
    """A case is a function of the `frame`, or makes its strategy from the `data`."""
    return tt.external()(case(data) if "data" in inspect.signature(case).parameters else case)
