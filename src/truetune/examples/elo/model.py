"""A model with `predict` and `update` is told each result as it comes, and is never fitted again."""

from typing import Any


class Elo:
    def __init__(self, k: float = 20, home_edge: float = 60, draw_width: float = 100) -> None:
        self.k, self.home_edge, self.draw_width = k, home_edge, draw_width
        self.ratings: dict[str, float] = {}

    def lead(self, market: Any) -> float:
        return self.ratings.get(market.home, 1500) + self.home_edge - self.ratings.get(market.away, 1500)

    def predict(self, market: Any) -> dict[str, float]:
        lead = self.lead(market)
        home, away = expected(lead - self.draw_width), expected(-lead - self.draw_width)
        return {"H": home, "D": 1 - home - away, "A": away}

    def update(self, market: Any) -> None:
        home, away = market.home_goals, market.away_goals
        change = self.k * ((1 if home > away else 0.5 if home == away else 0) - expected(self.lead(market)))
        self.ratings[market.home] = self.ratings.get(market.home, 1500) + change
        self.ratings[market.away] = self.ratings.get(market.away, 1500) - change


def expected(lead: float) -> float:
    return 1 / (1 + 10 ** (-lead / 400))
