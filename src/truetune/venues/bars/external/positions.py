"""The positions behind a series of returns: those that a function offers, lined up, or else inferred."""

import numpy as np

from truetune.core.arrays import Floats
from truetune.venues.bars.external.outcome import BASES, Basis, Outcome, earlier, moves_of
from truetune.venues.bars.history import History

_TELLING = 0.2  # of a usual move; on a smaller one, costs would hide the position
_COSTS = 0.5  # of a usual return: what a bar may miss a neighbour's position by, and still hold it
_LARGEST, _STEPS = 5, 10  # a position is at most so many of the usual one, and is rounded to a part of it
_LAGS = (0, 1, 2)  # as held; as decided at the close; as decided, and held from open to open


def outcome_of_returns(history: History, returns: Floats, offered: Floats | None, warm_up: int) -> Outcome:
    marked = _from_prices(history, returns)
    basis = _basis_of(history, marked)
    moves = moves_of(history, basis)
    if offered is not None and (held := _lined_up(offered, marked, moves)) is not None:
        return Outcome.of_positions(returns, held, basis, warm_up)
    gaps = moves_of(history, "overnight") if basis == "close" else np.zeros(len(moves))
    return Outcome.of_positions(returns, _inferred(marked, moves, gaps), basis, warm_up, inferred=True)


def _from_prices(history: History, returns: Floats) -> Floats:
    """A return that comes again whatever the price does is a cost, or interest, on a bar with no position."""
    values, counts = np.unique(returns[returns != 0], return_counts=True)
    if counts.max(initial=0) < 3:
        return returns
    repeats = returns == values[counts.argmax()]
    is_idle = 2 * len(np.unique(np.abs(moves_of(history, "close")[repeats]))) > counts.max()
    return np.where(repeats & is_idle, 0.0, returns)


def likeness(returns: Floats, moves: Floats) -> float:
    """The correlation of their sizes, where there is a return. It is near 1 for a position marked to market."""
    active = returns != 0
    if np.count_nonzero(active) < 3:
        return 0.0
    own, market = (sizes - sizes.mean() for sizes in (np.abs(returns[active]), np.abs(moves[active])))
    return float(own @ market / max(np.sqrt((own @ own) * (market @ market)), 1e-300))


def _basis_of(history: History, returns: Floats) -> Basis:
    """From close to close, unless another move fits far better."""
    misfit = {basis: 1 - likeness(returns, moves_of(history, basis)) for basis in BASES}
    return min(BASES, key=lambda basis: misfit[basis] if basis == "close" else 2 * misfit[basis] + 0.01)


def _lined_up(offered: Floats, returns: Floats, moves: Floats) -> Floats | None:
    """People date a position at its signal, or at the bar that holds it. None if it is not what made the returns."""
    best, least = None, 0.5 * float(returns @ returns)
    for held in (earlier(offered, lag) for lag in _LAGS):
        gross = held * moves
        scale = float(gross @ returns) / max(float(gross @ gross), 1e-300)
        scale = 1.0 if 0.8 < scale < 1.2 or not gross.any() else scale  # else they are sides, lots or percent
        miss = float(np.sum((returns - scale * gross) ** 2))
        if miss < least or (best is None and miss == 0):
            best, least = scale * held, miss
    return best


def _carried(values: Floats) -> Floats:
    """For each bar, the last number before it."""
    known = np.append(0.0, values[:-1])
    carried: Floats = known[np.maximum.accumulate(np.arange(len(known)) * np.isfinite(known))]
    return carried


def _inferred(returns: Floats, moves: Floats, gaps: Floats) -> Floats:
    """A bar's return over the price's move is its position, but on the bars that pay costs or fill at the open.

    Those take a neighbour's position, if that accounts for the return.
    """
    sizes, active = np.abs(moves), returns != 0
    usual = float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0
    telling = sizes > _TELLING * usual
    if not (telling & active).any():
        return np.zeros(len(returns))
    own = np.divide(returns, moves, out=np.full(len(moves), np.nan), where=telling | (~active & (sizes > 0)))
    size = float(np.median(np.abs(own[telling & active])))
    before, after = _carried(own), _carried(own[::-1])[::-1]
    stayed = np.abs(returns - before * moves)
    changed = np.minimum(
        np.abs(returns - after * moves), np.abs(returns - after * moves + (after - before) * gaps)
    )
    held = np.where(stayed <= changed, before, after)
    is_unexplained = np.minimum(stayed, changed) > _COSTS * size * usual
    paid_no_costs = np.abs(after - before) < 1e-6 * size
    held = np.where(np.isfinite(own) & (is_unexplained | paid_no_costs | ~active), own, held)
    steps: Floats = np.round(np.clip(held / size, -_LARGEST, _LARGEST) * _STEPS)
    return steps * (size / _STEPS)
