"""Each side's goals are Poisson, at a rate set by its attack and the other's defence. Each score nudges both."""

import math
from typing import Any


class Goals:
    def __init__(self, step: float = 0.02) -> None:
        self.step, self.usual = step, [0.4, 0.15]  # logarithms of the home and the away side's goals
        self.attack: dict[str, float] = {}
        self.defence: dict[str, float] = {}

    def rate(self, side: int, team: str, other: str) -> float:
        return math.exp(self.usual[side] + self.attack.get(team, 0) - self.defence.get(other, 0))

    def predict(self, market: Any) -> dict[str, float]:
        rate = self.rate(0, market.home, market.away) + self.rate(1, market.away, market.home)
        scores = range(math.ceil(market.line[0]))
        under = sum(math.exp(-rate) * rate**goals / math.factorial(goals) for goals in scores)
        return {"over": 1 - under, "under": under}

    def update(self, market: Any) -> None:
        sides = [(market.home, market.away, market.home_goals), (market.away, market.home, market.away_goals)]
        for side, (team, other, goals) in enumerate(sides):
            nudge = self.step * (goals - self.rate(side, team, other))
            self.attack[team] = self.attack.get(team, 0) + nudge
            self.defence[other] = self.defence.get(other, 0) - nudge
            self.usual[side] += nudge / 20
