"""Simulated tables for each kind of bet. With an `edge` of 0, every price is fair."""

from itertools import permutations

import numpy as np
import pandas as pd
from scipy.stats import poisson, skellam

from benchmarks._panels import even, fair_panel, softmax


def mispriced(random, edge):
    """One quote a bin, which misses what the forecast knows."""
    return fair_panel(random, even(random, 600), planted=edge)


def histories(random, edge, markets=300, news=0.4):
    """Eight quotes a bin, which stray from the fair chances and come back. The forecast strays too, but less."""
    panel = fair_panel(random, even(random, markets), quotes=8, news=news)
    fair = np.log(panel["market_price"].to_numpy().reshape(-1, 3))
    price, view = (softmax(fair + random.normal(0, each, fair.shape)).ravel() for each in (edge / 2, 0.15))
    return panel.assign(market_price=price.clip(0.001, 0.999), feature_view=view)


def quiet_histories(random, edge):
    """A resting bid is filled by bad news as well as by a stray price, so it can gain only where news is slight.

    Without the close, each bid that is waiting at the last quote would count as filled if its side lost.
    """
    panel = histories(random, 2 * edge, markets=1500, news=0.03)
    last_quote = panel.groupby("market_id")["decision_date"].transform("max")
    return panel.assign(close_time=last_quote + pd.Timedelta("30min"))


def deadlines(random, edge, markets=600, days=8, hazard=0.02):
    """Will it happen by the last day? NO gains a little each day, or loses all, and then the quotes end."""
    happens = random.geometric(hazard * (1 - 1.5 * edge), markets)
    market, day = np.nonzero(np.arange(days) < happens[:, np.newaxis])
    price, opens = 1 - (1 - hazard) ** (days - day), np.datetime64("2024-01-01T00") + 24 * (market // 5)
    table = {
        "market": market,
        "time": opens + 24 * day,
        "settled": opens + 24 * np.minimum(happens, days)[market] - 1,
    }
    return pd.DataFrame(
        table | {"price": price, "won": 1 * (happens <= days)[market], "feature_view": price / 2}
    )


def places(random, edge, races=500, runners=8):
    """Three runners of each race are placed."""
    public, private = random.normal(0, 0.3, (races, runners)), random.normal(size=(races, runners))
    price, truth, view = (
        3 * softmax((public + each * private).clip(-0.6, 0.6)) for each in (0, edge / 2, 0.25)
    )
    placed = np.diff(np.floor(truth.cumsum(axis=1) + random.random((races, 1))), axis=1, prepend=0)
    race, runner = np.indices(price.shape).reshape(2, -1)
    table = {"market": race, "runner": runner, "time": np.datetime64("2024-01-01") + race // 5}
    return pd.DataFrame(
        table | {"odds": 1 / price.ravel(), "placed": placed.ravel(), "feature_view": view.ravel()}
    )


def matches(random, edge, teams=12, seasons=6):
    """In football-data.co.uk's layout. B365 misses part of the teams' strength, and PS strays at random."""
    home, away = np.concatenate(
        [random.permutation([*permutations(range(teams), 2)]) for _ in range(seasons)]
    ).T
    attack, defence = random.normal(0, 0.3, (2, teams))
    strength = np.array([attack[home] - defence[away], attack[away] - defence[home]])
    goals, week = random.poisson(np.exp(0.25 + strength)), np.arange(len(home)) // 6
    line = np.round(-4 * (strength[0] - strength[1])) / 4
    table = {
        "Date": (pd.Timestamp("2020-08-15") + pd.to_timedelta(7 * week, "D")).strftime("%d/%m/%Y"),
        "HomeTeam": [f"Town {number}" for number in home],
        "AwayTeam": [f"Town {number}" for number in away],
        "FTHG": goals[0],
        "FTAG": goals[1],
        "AHh": line,
        "FTR": np.array([*"ADH"])[np.sign(goals[0] - goals[1]) + 1],
    }
    for book, seen in {
        "B365": strength * (1 - 1.5 * edge),
        "PS": strength + random.normal(0, 0.1, strength.shape),
    }.items():
        rates, leads = np.exp(0.25 + seen), np.arange(-15, 16)[:, np.newaxis]
        by_lead, under = skellam.pmf(leads, *rates), poisson.cdf(2, rates.sum(axis=0))
        covered = np.clip(2 * (leads + line), -1, 1)  # the share of a stake that is won, or lost
        won, lost = ((by_lead * np.maximum(side * covered, 0)).sum(axis=0) for side in (1, -1))
        chances = {"H": by_lead[16:].sum(axis=0), "D": by_lead[15], "A": by_lead[:15].sum(axis=0)}
        chances |= {">2.5": 1 - under, "<2.5": under, "AHH": won / (won + lost), "AHA": lost / (won + lost)}
        table |= {book + ending: 1 / chance for ending, chance in chances.items()}
    return pd.DataFrame(table).drop_duplicates(["Date", "HomeTeam", "AwayTeam"])
