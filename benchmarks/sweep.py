"""4,950 pairs of moving averages on 5,000 bars of SPY with a 10 bp fee, beside monte-neo, raptorbt and vectorbt.

Every engine gets all cores, computes its own indicators (each window once), fills at the next open, and
gives a Sharpe ratio and a total return for each pair; monte-neo gives the total return alone.
Each runs in its own process, once to warm up.
"""

import statistics
import tempfile
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks._tools import in_own_process, real_data, show

PAIRS = list(combinations(range(2, 102), 2))
FEE, STOP, CASH = 0.001, 0.05, 100_000.0


def prices():
    table = pd.read_csv(real_data("bars/daily/SPY.csv.gz"), index_col="Date", parse_dates=True)
    return table.drop(columns="Adj Close").tail(5000).astype(float)


def own_rule(bars, fast, slow):
    """As a user might write it: no decorator, and floats where booleans would be quicker."""
    return np.where(bars.sma(fast) > bars.sma(slow), 1.0, 0.0)


def with_truetune(table, stop, strategy="sma_cross"):
    import truetune

    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        result = truetune.tune(
            strategy,
            table,
            space={"fast": (2, 100), "slow": (3, 101), **({"stop_loss": stop} if stop else {})},
            constraints="fast < slow",
            costs={"fee_bps": FEE * 10_000, "slippage_bps": 0, "borrow_rate": 0},
            sampler="grid",
            holdout=0,
            warmup=0,
            audit=False,
            folder=folder,
            out=Path(folder, "run"),
        )
        whole = time.perf_counter() - began
    return whole, result.searched.seconds, result.trials["total_return"].to_numpy()


def with_own_rule(table, stop):
    return with_truetune(table, stop, own_rule)


def with_monte_neo(table, stop):
    from monte_neo.backtest.batch import run_bar_backtest_batch
    from monte_neo.backtest.model import ExecutionModel
    from monte_neo.backtest.signal_factory import build_sma_cross_grid

    began = time.perf_counter()
    columns = [table[name].to_numpy().copy() for name in ("Open", "High", "Low", "Close")]
    model = ExecutionModel(
        commission_bps=FEE * 10_000, slippage_bps=0, initial_cash=CASH, warmup_bars=0, sl_pct=100 * stop
    )
    result = run_bar_backtest_batch(*columns, build_sma_cross_grid(columns[3], PAIRS)["signals"], model)
    seconds = time.perf_counter() - began
    return seconds, seconds, result["total_returns"]


def crossings(means, pairs):
    above = np.array([means[fast] > means[slow] for fast, slow in pairs])
    entries = above.copy()
    entries[:, 1:] &= ~above[:, :-1]
    return entries, ~above


def with_raptorbt(table, stop):
    import raptorbt

    began = time.perf_counter()
    columns = [table[name].to_numpy().copy() for name in ("Open", "High", "Low", "Close", "Volume")]
    times = table.index.as_unit("ns").asi8.copy()
    config = raptorbt.BacktestConfig(
        initial_capital=CASH, fees=FEE, slippage=0.0, fill_timing="next_bar_open"
    )
    config = config.with_close_open_at_end()
    if stop:
        config.set_fixed_stop(stop)
    means = {window: np.asarray(raptorbt.sma(columns[3], window)) for window in range(2, 102)}
    results = []
    for start in range(0, len(PAIRS), 200):
        signals = zip(*crossings(means, PAIRS[start : start + 200]), strict=True)
        items = [raptorbt.BatchSingleItem(str(number), *pair) for number, pair in enumerate(signals)]
        metrics = [
            result.metrics for _, result in raptorbt.batch_single_backtest(times, *columns, items, config)
        ]
        results += [(each.sharpe_ratio, each.total_return_pct / 100) for each in metrics]
    seconds = time.perf_counter() - began
    return seconds, seconds, np.array([total for _, total in results])


def with_vectorbt(table, stop):
    import vectorbt

    began = time.perf_counter()
    windows = list(range(2, 102))
    means = dict(zip(windows, vectorbt.MA.run(table["Close"], windows).ma.to_numpy().T.copy(), strict=True))
    bars = {name.lower(): table[name] for name in ("Open", "High", "Low")} | {"sl_stop": stop} if stop else {}
    returns = []
    for start in range(0, len(PAIRS), 495):
        entries, exits = (np.roll(each, 1, axis=1) for each in crossings(means, PAIRS[start : start + 495]))
        entries[:, 0] = False
        portfolio = vectorbt.Portfolio.from_signals(
            table["Close"],
            entries.T,
            exits.T,
            price=table["Open"],
            fees=FEE,
            init_cash=CASH,
            freq="1D",
            **bars,
        )
        portfolio.sharpe_ratio()
        returns.append(portfolio.total_return().to_numpy())
    seconds = time.perf_counter() - began
    return seconds, seconds, np.concatenate(returns)


def timed(engine, stop, repeats):
    table = prices()
    runs = [engine(table, stop) for _ in range(repeats + 1)][1:]
    return statistics.median(run[0] for run in runs), statistics.median(run[1] for run in runs), runs[0][2]


def compare(slow_peers):
    engines = {"monte-neo": (with_monte_neo, 9)}
    engines |= {"raptorbt": (with_raptorbt, 3), "vectorbt": (with_vectorbt, 1)} if slow_peers else {}
    engines |= {
        "truetune, built-in rule": (with_truetune, 9),
        "truetune, a user's function": (with_own_rule, 9),
    }
    rows = []
    for stop in (0.0, STOP):
        measured = {
            name: in_own_process(timed, engine, stop, count) for name, (engine, count) in engines.items()
        }
        peer, _, peer_returns = measured["monte-neo"][0]
        for name, ((whole, search, returns), megabytes) in measured.items():
            rates = [f"{len(PAIRS) / seconds:,.0f} ({peer / seconds:.2f}x)" for seconds in (search, whole)]
            gap = f"{np.median(np.abs(returns - peer_returns)):.0e}"
            rows.append([name, f"{stop:.0%}" if stop else "none", *rates, f"{megabytes:,.0f}", gap])
    header = ["Engine", "Stop", "Trials a second, search", "Whole call", "Peak MB", "Median gap in return"]
    show(header, rows)


def main():
    compare(slow_peers=True)
