"""Whether copies of the data are a fair test: only if the strategy behaves on them as on the real data."""

import math
from collections.abc import Sequence

from truetune.audit.effort import effort_for
from truetune.core.errors import StrategyError
from truetune.core.protocols import Pick
from truetune.core.seeds import derive
from truetune.search.backtests import BacktestScorer
from truetune.search.trials import Trials

_COPIES, _TRIALS = 4, 6
_UNLIKE = 3  # times as many trades, or as few


def why_copies_mislead(
    scorer: BacktestScorer, trials: Trials, pick: Pick, columns: Sequence[str], seed: int
) -> str | None:
    """`columns` are the supplied ones that the pick reads.

    A supplied column may follow the real prices, as a stored mean does, and then means something else on a
    copy. Nothing shows whether it does, so any trial that reads one is enough.
    """
    strategy, data, window = scorer.strategy, scorer.data, scorer.window
    if columns:
        return f"it reads {', '.join(map(repr, columns))}, which cannot follow a copy's prices"
    if not effort_for(strategy).reruns_pick:
        return None
    counted = trials.points[trials.complete]
    others = scorer.space.batch(counted[:: math.ceil(len(counted) / _TRIALS)])
    if any(strategy.signal.supplied_columns(strategy, data, [params]) for params in others):
        return "some trials read a supplied column, which cannot follow a copy's prices"
    copies = (scorer.edge_free(derive(seed, "luck", number)).data for number in range(_COPIES))
    try:
        real, *copied = (
            float(strategy.run_pick(each, pick, window).figures["trades"][0]) for each in (data, *copies)
        )
    except StrategyError:
        return "it fails on a copy's prices"
    if real + 2 > _UNLIKE * (max(copied) + 2) or _UNLIKE * (real + 2) < min(copied) + 2:
        return f"it makes {real:,.0f} trades on the real prices, and {min(copied):,.0f} to {max(copied):,.0f} on copies"
    return None
