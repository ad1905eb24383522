"""How an outside backtest trades, learnt by running it on prices that are changed too slightly to change a decision."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from truetune.core.costs import BASIS_POINT
from truetune.core.errors import StrategyError
from truetune.core.report_items import Table
from truetune.venues.bars.external.made_up import with_prices, with_smaller_moves
from truetune.venues.bars.external.outcome import Outcome, Run, earlier, has_moves, moves_of
from truetune.venues.bars.external.positions import likeness
from truetune.venues.bars.history import History

_SLIGHT = 1e-7
_LEAST_COST = 0.05 * BASIS_POINT
_FEWEST_RETURNS, _LEAST_LIKENESS = 30, 0.3
_FILLS = {
    "close": "at the next open",
    "open": "at the next open",
    "session": "in at each open, and out at its close",
    "overnight": "in at each close, and out at the next open",
}


@dataclass(frozen=True)
class Manner:
    outcome: Outcome
    cost: float  # a side, as a share of the value traded; 0 if none could be found
    fills_at_the_close: bool
    has_gaps: bool  # without them, the close and the next open are one price, or the open is not known
    is_marked_to_market: bool

    @classmethod
    def of(cls, run: Run, history: History, real: Outcome) -> "Manner":
        count = int(np.count_nonzero(real.returns))
        fit = likeness(real.returns, moves_of(history, real.basis))
        return cls(
            real,
            _cost(run, history, real),
            _fills_at_the_close(run, history, real),
            has_moves(history, "session") and has_moves(history, "overnight"),
            not real.inferred or count < _FEWEST_RETURNS or fit + 2 / count**0.5 >= _LEAST_LIKENESS,
        )

    def table(self) -> Table:
        real = self.outcome
        positions = "from the engine's fills" if real.fills else "as the function gives them"
        fills = "at the signal's own close" if self.fills_at_the_close else _FILLS[real.basis]
        rows = [
            ("Positions", "inferred from its returns" if real.inferred else positions),
            ("Fills", "at stops or limits, inside the bar" if real.fills_inside_bars else fills),
            (
                "Its own costs",
                f"about {self.cost / BASIS_POINT:.3g} bp a side" if self.cost else "none found",
            ),
        ]
        caption = (
            "To have the twin and the trades exact, and to paper trade, return a position beside the returns."
        )
        return Table(
            "How the backtest trades", ("", ""), rows, caption if real.inferred else "", headline=True
        )


def _cost(run: Run, history: History, real: Outcome) -> float:
    """When all moves shrink, so does all of a return but its costs. Those fall on a position's first bar or before."""
    cost, error = real.cost or 0.0, 0.0
    if real.cost is None and real.traded.any():
        with suppress(StrategyError):
            paid = (real.returns - run(with_smaller_moves(history, _SLIGHT)).returns) / _SLIGHT - real.returns
            kept = np.abs(paid) < 0.1  # but for a decision that stood on a knife's edge
            curvature = real.held * moves_of(history, real.basis) ** 2  # of returns in logarithms
            # The returns are a term for positions that are sized by the moves, and so shrink or grow with them.
            next_traded = np.append(real.traded[1:], 0.0)
            terms = np.column_stack([real.traded, next_traded, curvature, real.returns])[kept]
            weights = np.linalg.lstsq(terms, paid[kept])[0]
            cost = float(weights[:2].sum())
            error = float(np.std(paid[kept] - terms @ weights) / np.linalg.norm(real.traded))
    return cost if cost > max(_LEAST_COST, 3 * error) else 0.0


def _fills_at_the_close(run: Run, history: History, real: Outcome) -> bool:
    """Then the open plays no part in the return of a position's first bar."""
    if real.fills:
        return real.fills_at_the_close
    if real.basis == "close" and len(changes := real.changes):
        with suppress(StrategyError):
            moved = with_prices(
                history, history.open * (1 + _SLIGHT), history.high, history.low, history.close
            )
            effect = np.abs(run(moved).returns - real.returns)[changes]
            return bool(
                np.median(effect / np.abs(real.targets - earlier(real.targets))[changes]) < 0.1 * _SLIGHT
            )
    return False
