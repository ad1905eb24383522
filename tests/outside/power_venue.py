"""A venue from outside the package: a day-ahead power market.

Each day you see a wind forecast, and buy or sell tomorrow's power at the auction. Tomorrow you earn the `spread`
of the real-time price over the auction's, less a fee.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from truetune import venue

CAPITAL = 1000.0


@dataclass(frozen=True)
class PowerDays(venue.Data):
    times: np.ndarray  # nanoseconds
    wind: np.ndarray
    spread: np.ndarray
    periods_per_year = 365.0
    instruments = ("baseload",)

    def before(self, time):
        known = self.times < time
        return PowerDays(self.times[known], self.wind[known], self.spread[known])

    def fingerprint(self):
        return {"days": venue.digest(self.times, self.wind, self.spread)}

    def shaken(self, level, seed):
        noise = np.random.default_rng(seed).standard_normal(len(self.wind))
        return replace(self, wind=self.wind + level * noise)


class Rule(venue.Signal):
    """The user's function, from the wind to a position for each next day."""

    def __init__(self, spec):
        self.function = spec.definition
        self.space = venue.Space.parse(spec.space, constraints=spec.constraints)

    def orders(self, data, params, window):
        return np.asarray(self.function(data.wind, **params), dtype=float)


class Auction(venue.Simulator):
    def __init__(self, fee):
        self.fee = fee

    def decisions(self, data, orders):
        return venue.Decisions(data.times, np.zeros(len(orders), int), orders, data.instruments)

    def ledger(self, data, orders, window):
        times, held = data.times[window.periods], np.append(0, orders[:-1])[window.periods]
        pnl, traded = held * data.spread[window.periods] - self.fee * abs(held), held != 0
        days = times[traded].view("M8[ns]")
        trades = {"instrument": "baseload", "entry_time": days, "exit_time": days, "pnl": pnl[traded]}
        return venue.Ledger(
            times=times,
            periods_per_year=data.periods_per_year,
            equity=CAPITAL + np.append(0, pnl.cumsum()),
            figures={
                "trades": traded.sum(),
                "wins": (pnl > 0).sum(),
                "worst_case": pnl.sum(),
                "twin_return": 0,
            },
            trades=pd.DataFrame(trades),
            twin_returns=np.zeros(len(times)),  # spreads have no drift to earn
            turnover=abs(held),
            bets=pnl[traded],
            compounding=False,
        )


class FlippedSpreads(venue.NullModel):
    def copy(self, data, seed, start, fixed_decisions):
        signs = np.random.default_rng(seed).choice([-1.0, 1.0], len(data.times))
        signs[:start] = 1
        return replace(data, spread=data.spread * signs)


def sell_the_wind(wind, above):
    return -np.sign(wind) * (abs(wind) > above)


class PowerVenue(venue.Venue):
    keys = ("fee",)
    builtins: ClassVar = {"sell_the_wind": sell_the_wind}

    def load(self, source, until=None):
        table = source if isinstance(source, pd.DataFrame) else pd.read_csv(source)
        times = pd.to_datetime(table["day"]).to_numpy("M8[ns]").view(np.int64)
        days = PowerDays(times, table["wind"].to_numpy(), table["spread"].to_numpy())
        return days if until is None else days.before(until + 1)

    def strategy(self):
        return venue.Strategy(Rule(self.spec), Auction(self.tables.get("fee", 0.05)), FlippedSpreads())
