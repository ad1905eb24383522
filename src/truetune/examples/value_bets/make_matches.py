"""Writes matches.csv.gz, made-up seasons in football-data.co.uk's layout:  python make_matches.py

The closing odds are fair but for their margin. The sharp book's early odds are nearly so, and the best odds of the
other books stray further, so an edge is planted in them.
"""

from itertools import permutations

import numpy as np
import pandas as pd
from scipy.stats import poisson, skellam

TEAMS, SEASONS, MATCHES_A_WEEK = 16, 7, 8
BOOKS = {"PS": (0.04, 0.025), "Max": (0.11, 0.01), "PSC": (0.0, 0.025)}  # how far each strays, and its margin


def make_matches(seed: int = 1) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    fixtures = np.array([*permutations(range(TEAMS), 2)])
    home, away = np.concatenate([random.permutation(fixtures) for _ in range(SEASONS)]).T
    attack, defence = random.normal(0, 0.22, (2, TEAMS))
    rates = np.exp([0.35 + attack[home] - defence[away], 0.1 + attack[away] - defence[home]])
    goals, week = random.poisson(rates), np.arange(len(home)) // MATCHES_A_WEEK
    table = {
        "Div": np.where(home % 2, "North", "South"),
        "Date": (pd.Timestamp("2016-08-13") + pd.to_timedelta(7 * week, "D")).strftime("%d/%m/%Y"),
        "HomeTeam": [f"Town {number}" for number in home],
        "AwayTeam": [f"Town {number}" for number in away],
        "FTHG": goals[0],
        "FTAG": goals[1],
        "FTR": np.array([*"ADH"])[np.sign(goals[0] - goals[1]) + 1],
    }
    for book, (stray, margin) in BOOKS.items():
        seen = rates * np.exp(random.normal(0, stray, rates.shape))
        under = poisson.cdf(2, seen.sum(axis=0))
        chances = {"H": skellam.sf(0, *seen), "D": skellam.pmf(0, *seen), "A": skellam.cdf(-1, *seen)}
        for ending, chance in (chances | {">2.5": 1 - under, "<2.5": under}).items():
            table[book + ending] = (1 / chance / (1 + margin)).round(2)
    return pd.DataFrame(table)


if __name__ == "__main__":
    make_matches().to_csv("matches.csv.gz", index=False, compression={"method": "gzip", "mtime": 0})
