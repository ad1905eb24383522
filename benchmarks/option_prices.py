"""How far modelled prices miss the real profit of each built-in option strategy, on SPX's chains with VIX.

Each strategy is backtested twice on the very same contracts and days: at the real bid and ask, and at the
model's prices with its default costs. The first table, by leg, is the one in `options/price_error.py`.
"""

from dataclasses import replace
from inspect import signature
from itertools import product
from pathlib import Path

import numba
import numpy as np
import pandas as pd

from benchmarks._tools import real_data, show
from truetune.core.clock import Window
from truetune.runs.setup import prepare
from truetune.runs.study import Study
from truetune.venues.options import layout, price_error
from truetune.venues.options.builtins import BUILTINS
from truetune.venues.options.modelled import price_modelled


def ready(name, data, **keys):
    return prepare(Study.of({"strategy": name, "data": data, "holdout": 0, **keys}, Path.cwd()))


@numba.njit
def _price_all(days, terms, listings, quotes, trade, legs):
    for listing in listings:
        day = days[np.searchsorted(days["date"], listing.date)]
        trade[0].basis, trade[0].expiry = 1.0, listing.expiry
        for at in range(listing.first_put, listing.stop):
            legs[0].side, legs[0].strike = 1.0 if at >= listing.first_call else -1.0, quotes[at].strike
            price_modelled(day, terms[0], trade[0], legs)
            quotes[at].mid = legs[0].mid
            quotes[at].half = legs[0].mid * terms[0].slippage + terms[0].half_spread


def modelled(real, index):
    """The real data, with the model's bid and ask for each of its contracts."""
    history, (chain,) = real.histories[0], real.chains
    closes = pd.Series(history.close, history.time.view("M8[ns]"), name="close").to_frame()
    setup = ready("put", closes, options={"iv": str(index), "dividend": 0.02})
    tape = setup.strategy.simulator.broker.tape(setup.data, 0, Window(0, len(closes)))
    quotes = chain.quotes.copy()
    _price_all(
        tape.days, tape.terms, chain.listings, quotes, np.zeros(1, layout.TRADE), np.zeros(1, layout.LEG)
    )
    return replace(real, chains=(replace(chain, quotes=quotes),))


def by_leg(real, model):
    """The miss at the bid or the ask as a share of the model's mid: the root mean square of each half-year's."""
    (chain,), ours = real.chains, model.chains[0].quotes
    listing = np.repeat(chain.listings, chain.listings["stop"] - chain.listings["first_put"])
    is_call, left = np.arange(len(listing)) >= listing["first_call"], listing["expiry"] - listing["date"]
    period = (listing["date"] - listing["date"][0]) * 5 // (np.ptp(listing["date"]) + 1)
    mid, half = (chain.quotes[name] - ours[name] for name in ("mid", "half"))
    for kind, side, days in product(("put", "call"), ("sold", "bought"), price_error.DAYS):
        miss, cells = mid + half if side == "bought" else mid - half, []
        for delta in price_error.DELTAS:
            near = (is_call == (kind == "call")) & (np.abs(left / days - 1) < 0.3)
            near &= np.abs(np.abs(chain.quotes["slope"]) / delta - 1) < 0.2
            shares = np.bincount(period[near], miss[near]) / np.bincount(period[near], ours["mid"][near])
            cells.append(round(100 * np.sqrt(np.nanmean(shares**2))))
        yield f"{kind} {side}", days, *cells


def by_strategy(real, model):
    """At its defaults, as returns on the real capital at risk: held to expiry, and left after five bars."""
    small = pd.DataFrame({"close": real.histories[0].close, "iv": 20.0}, real.times.view("M8[ns]"))
    window = Window(1, len(real.times))
    for name, enter in BUILTINS.items():
        for side in ("sell", "buy") if "side" in signature(enter).parameters else [None]:
            cells = []
            for bars in (0, 5):
                strategy = ready(
                    name, small, space={"max_bars": bars} | ({"side": side} if side else {})
                ).strategy
                both = []
                for data in (real, model):
                    orders = strategy.orders(data, [strategy.space.untuned], window)
                    trades, legs = strategy.simulator.broker.run(data, orders, window, detail=True).trades[0]
                    error = price_error.of_trades(trades, legs, data.times)
                    shares = 100 * trades["contracts"]
                    table = {
                        "pnl": trades["pnl"] / shares,
                        "risk": trades["at_risk"] / shares,
                        "error": error,
                    }
                    both.append(pd.DataFrame(table, trades["entry"])[trades["reason"] != layout.END])
                same = both[0].join(both[1].add_suffix("_modelled"), how="inner")
                true, modelled, allowed = (
                    same[["pnl", "pnl_modelled", "error_modelled"]].sum() / same["risk"].sum()
                )
                cells += [len(same), f"{true:+.2%}", f"{modelled - true:+.2%}", f"{allowed:.2%}"]
            yield f"{name} {side or ''}".strip(), *cells


def main():
    folder = real_data("options")
    real = ready("put", str(folder / "spx_optionsdx_*.csv.gz")).data
    model = modelled(real, real_data("bars") / "vol_indices/VIX.csv")
    show(["Leg", "Days", *map(str, price_error.DELTAS)], by_leg(real, model))
    figures = ["Trades", "Real", "Model's miss", "Allowed"]
    show(["Strategy", *figures, *(f"5 bars: {each}" for each in figures)], by_strategy(real, model))
