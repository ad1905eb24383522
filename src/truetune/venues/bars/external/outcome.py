"""What one run of an outside backtest on one symbol comes to, whichever engine made it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.venues.bars.history import History

# The move that a bar's return is earned on: from the last close, from the last open, or a part of the bar.
Basis = Literal["close", "open", "session", "overnight"]
BASES: tuple[Basis, ...] = ("close", "open", "session", "overnight")
WITHIN_A_BAR = ("session", "overnight")  # a position held so is opened and closed on every bar
SERIES = ("returns", "held", "targets", "traded")


def earlier(values: Floats, bars: int = 1, first: float = 0.0) -> Floats:
    return np.concatenate([np.full(bars, first), values])[: len(values)]


def moves_of(history: History, basis: Basis) -> Floats:
    end = history.open if basis in ("open", "overnight") else history.close
    if basis == "session":
        start = history.open
    else:
        start = earlier(history.open if basis == "open" else history.close, first=np.nan)
    moves: Floats = np.divide(end, start, out=np.ones(len(end)), where=start > 0) - 1
    return moves


def has_moves(history: History, basis: Basis) -> bool:
    """A file of closes has none in the session, and a market that never shuts has none overnight."""
    return bool(np.mean(np.abs(moves_of(history, basis)) > 1e-6) > 0.05)


class Fills(NamedTuple):
    """An engine's fills in the order they were made, with its own prices and money."""

    bar: Ints
    units: Floats  # below 0 for a sale
    price: Floats
    fee: Floats
    close: Floats  # by bar, as is the equity
    equity: Floats


@dataclass(frozen=True)
class Outcome:
    """The arrays have a number a bar. Positions are shares of equity, dated at the bar that they are held over."""

    returns: Floats
    held: Floats
    targets: Floats  # `held` as it was last set, without the drift of prices since
    traded: Floats  # the share of equity that changed hands
    basis: Basis = "close"
    warm_up: int = 0  # the first bars, for which it said that it had no result
    inferred: bool = False  # the positions were worked out from the returns
    fills: Fills | None = None
    cost: float | None = None  # what the engine was seen to charge, as a share of the value traded
    fills_at_the_close: bool = False
    fills_inside_bars: bool = False  # at stops or limits
    cancelled: int = 0  # orders that the engine's broker turned down

    @classmethod
    def of_positions(
        cls, returns: Floats, held: Floats, basis: Basis = "close", warm_up: int = 0, inferred: bool = False
    ) -> "Outcome":
        traded = 2 * np.abs(held) if basis in WITHIN_A_BAR else np.abs(held - earlier(held))
        return cls(returns, held, held, traded, basis, warm_up, inferred)

    @classmethod
    def mean_of(cls, members: Sequence["Outcome"]) -> "Outcome":
        series: dict[str, Any] = {
            name: np.mean([vars(each)[name] for each in members], axis=0) for name in SERIES
        }
        inferred = any(each.inferred for each in members)
        inside = any(each.fills_inside_bars for each in members)
        return replace(members[0], fills=None, inferred=inferred, fills_inside_bars=inside, **series)

    @property
    def changes(self) -> Ints:
        """The first bar of each new position."""
        return np.flatnonzero(self.targets != earlier(self.targets))

    @property
    def usual_size(self) -> float:
        sizes = np.abs(self.held[self.held != 0])
        return float(np.median(sizes)) if len(sizes) else 0.0


Run = Callable[[History], Outcome]  # a backtest with its parameters
