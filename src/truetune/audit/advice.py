"""What was found, and what to do next."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Literal

import numpy as np

from truetune.audit.case import FEWEST_BETS, Case
from truetune.audit.chance import z_score
from truetune.audit.significance import ALPHA

Finding = Literal["edge", "too little evidence", "no edge", "untrustworthy"]
PRICE_ERROR = "beats the price error"
_WORTHWHILE = 0.5  # an edge that adds less to the Sharpe ratio would take over ten years to show
_STEADIER = 0.95  # of the twin's volatility
WRONG_CLOSE = "survives a wrong close"
LONGEST_WAIT = 20  # years; nobody is told to wait for more data than that


def advise(case: Case, failed: Collection[str]) -> tuple[Finding, str]:
    """`failed` names the checks that did not pass."""
    if not failed:
        if case.carry_trade:
            return (
                "edge",
                "Paper trade it, and size it for what prices do not show: a venue or a hedge that fails.",
            )
        if case.judged_by_close:
            return (
                "edge",
                "Paper trade it, and check that you are given these odds and go on beating the close.",
            )
        return "edge", "Paper trade it before you stake money, expecting less than the search dates show."
    if not case.leaks.clean:
        return "untrustworthy", "Mend the leak that is named, and believe none of these figures until then."
    if case.objections:
        return "untrustworthy", f"Mend what the check {next(iter(case.objections))!r} names, and tune again."
    if WRONG_CLOSE in failed and "not luck" not in failed:
        return (
            "untrustworthy",
            'Tune it with account.fill = "open", since its edge needs a price that nobody knows in time.',
        )
    if case.ruined:
        return "no edge", "Do not trade it: it lost the whole account."
    if "still there" in failed:
        return "no edge", "Do not trade it: it had an edge once, and the recent dates no longer show it."
    if is_evidence_against(case):
        return "no edge", "Try another idea, since more data is unlikely to change this one's verdict."
    return "too little evidence", _for_more_evidence(case, failed)


def is_evidence_against(case: Case) -> bool:
    """Whether the results speak against any edge worth having."""
    edge, whole = case.expected_edge, case.expected
    if case.ruined or edge is None or whole is None:
        return case.ruined
    if case.closing and case.closing.is_against and case.recent_p > ALPHA:
        return True
    # A position that hardly changes has few bets, and yet nothing is left to learn about its timing.
    only_holds = case.latest.lead.std() < case.latest.returns.std() / 2
    return (len(case.bets) >= FEWEST_BETS or only_holds) and (edge.high < _WORTHWHILE or whole.high < 0)


def _for_more_evidence(case: Case, failed: Collection[str]) -> str:
    if case.sealed:
        if case.p_value is not None and case.p_value > 4 * ALPHA:
            return (
                "Keep the hold-out sealed and try another idea, since luck does as well on the search dates."
            )
        return "When you have settled on one pick, tune once without search_only to open the hold-out."
    if case.p_value is None:
        return "Hold some dates out, so that luck can be tested."
    if len(case.bets) < FEWEST_BETS:
        return f"Add dates or instruments, since {len(case.bets)} independent bet(s) can show nothing either way."
    if PRICE_ERROR in failed:
        return "Test it on real quotes, in options.chains, since its edge is within the error of modelled prices."
    if "profit" in failed:
        return "Lower its costs or try another idea, since as it stands it shows no profit to count on."
    if "not luck" not in failed:
        return "Paper trade it unchanged, since its result is beyond luck and yet fails another check."
    if (replace(case, charges={}).p_value or 1) <= ALPHA:
        return "Paper trade it unchanged, since earlier research has used up these dates and only new ones can tell."
    z = z_score(case.p_value)
    if z <= 0 or (more := (z_score(ALPHA) / z) ** 2 - 1) * case.years > LONGEST_WAIT:
        return (
            "Add instruments or try another idea, since this much data shows neither an edge nor its absence."
        )
    return (
        f"Add instruments or paper trade it unchanged: if the edge seen so far is real, about "
        f"{duration(more * case.years)} more data would settle it."
    )


def what_it_does_achieve(case: Case) -> str:
    """For a pick that is steadier than its twin, as one that targets volatility is."""
    own, twin = (
        np.concatenate([getattr(ledger, name) for ledger in case.ledgers.values()])
        for name in ("returns", "twin_returns")
    )
    if not 0 < own.std() < _STEADIER * twin.std():
        return ""
    year = math.sqrt(case.latest.periods_per_year)
    return (
        f"What it does achieve is risk control, which needs no foresight: its volatility is {own.std() * year:.1%} "
        f"a year, against {twin.std() * year:.1%} for a constant holding of the same average exposure."
    )


def duration(years: float) -> str:
    if years >= 2:
        return f"{years:,.0f} years"
    return f"{years * 12:.0f} months" if years >= 1 / 6 else f"{max(math.ceil(years * 365), 2)} days"
