"""Whether an outside backtest's profit could have been had: after costs, and at the prices that it claims."""

from typing import NamedTuple

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.costs import BASIS_POINT
from truetune.core.ledger import Ledger
from truetune.venues.bars.external.outcome import Outcome, earlier, moves_of
from truetune.venues.bars.history import History

_PROMISING, _SYSTEMATIC = 1.2, 2.33  # standard errors


class Remark(NamedTuple):
    text: str
    check: str | None = None  # that it fails; with none, it is only a note


NOT_MARKED = Remark(
    "Its returns do not follow the prices bar by bar, so no twin can be made for it, and its risk is hidden. "
    "Return each bar's own gain or loss, not a running total or a trade's result at its exit.",
    "marked to market",
)


def on_lacking_costs(ledger: Ledger, so_far: Ledger, usual: float) -> Remark:
    """`usual` is the share a side that a rule on bars pays by default, and `so_far` includes the earlier dates.

    A result that is far from a GO even without costs is not made untrustworthy by their lack.
    """
    is_promising = any(each.lead.sum() > _PROMISING * np.linalg.norm(each.lead) for each in (ledger, so_far))
    lacking = usual * float(np.sum(ledger.turnover / np.maximum(ledger.capital, 1e-300)))
    told = f"No costs could be found in its returns. At {usual / BASIS_POINT:g} bp a side they would take {lacking:.1%}"
    mend = 'Charge them in the backtest, set [costs] to have them charged on top, or set costs = "free".'
    if (
        is_promising
        and 0 < (claimed := min(float(ledger.lead.sum()), float(ledger.returns.sum()))) <= lacking
    ):
        return Remark(f"{told}, more than the {claimed:.1%} that its timing makes. {mend}", "costs are paid")
    return Remark(f"{told} of the account. {mend}")


def gap_gains(history: History, outcome: Outcome) -> Floats:
    """What filling at each signal's close makes, beyond filling at the next open."""
    return (outcome.targets - earlier(outcome.targets)) * moves_of(history, "overnight")


def on_close_fills(ledger: Ledger, gains: Floats) -> Remark:
    total, lead = float(gains.sum()), float(ledger.lead.sum())
    told = (
        f"It fills at the very close that its signal is made from. At the next open its returns would sum to "
        f"{abs(total):.1%} {'less' if total > 0 else 'more'}"
    )
    if lead > 0 and total > max(lead / 2, _SYSTEMATIC * float(np.linalg.norm(gains))):
        mend = 'Fill at the next open; or, if you can really trade at that close, set account.fill = "close".'
        return Remark(f"{told}, of the {lead:.1%} that its timing makes. {mend}", "prices could be had")
    return Remark(f"{told}.")


def on_cancelled_orders(count: int) -> Remark:
    return Remark(
        f"backtesting.py cancelled {count:,} order(s) for lack of cash. If each order should close the last, set "
        'engine = {"exclusive_orders": True}; engine takes any argument of Backtest.'
    )
