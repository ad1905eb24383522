"""How much work each part of the audit may do. Every cut or copy of the data costs a model new fits."""

from dataclasses import dataclass
from typing import Any

from truetune.core.protocols import Data
from truetune.core.strategy import Strategy


@dataclass(frozen=True)
class Effort:
    repeats: int  # of the search, unless the study says; a model gets them only if they fit a time budget
    leak_cuts: int
    reruns_pick: bool  # on copies of the hold-out, and on data that starts later
    neighbour_shares: tuple[float, ...]  # of a parameter's range
    noise_levels: tuple[float, ...]
    noise_draws: int


_LARGE, _HUGE = 100_000, 1_000_000  # bars
_FULL = Effort(99, 48, True, (-0.1, -0.03, 0.03, 0.1), (0.1, 0.25, 0.5, 1.0), 3)
_THRIFTY = Effort(39, 6, False, (-0.1, 0.1), (0.25, 1.0), 1)


def is_large(data: Data) -> bool:
    """Whether a copy of it is slow to make, and a backtest is mostly arithmetic that frees the GIL."""
    return len(data.times) * len(data.instruments) > _LARGE


def is_huge(data: Data) -> bool:
    """Whether a search's caches are so large that only one search's should be held at a time."""
    return len(data.times) * len(data.instruments) > _HUGE


def make_room(strategy: Strategy[Any, Any], *tables: Data) -> None:
    """Drop a rule's caches on huge data before another stage fills its own. A model's hold fits, which are dear."""
    if is_huge(tables[0]) and not strategy.model:
        for data in tables:
            data.free_memory()


def effort_for(strategy: Strategy[Any, Any]) -> Effort:
    return _THRIFTY if strategy.model else _FULL
