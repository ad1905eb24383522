"""GO or NO_GO: the rule, fixed before any data is seen, and its reasons in plain words."""

import math
from dataclasses import dataclass

import numpy as np

from truetune.audit.holdout import HoldoutTest
from truetune.audit.leaks import LeakCheck
from truetune.audit.luck import Luck
from truetune.audit.sharpe import NORMAL
from truetune.core.clock import years_spanned
from truetune.core.ledger import Ledger
from truetune.core.metrics import measure

ALPHA = 0.05
FEWEST_BETS = 20
FEWEST_LOSSES = 5  # for a lopsided payoff: one where under a quarter of the trades lose


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str
    remedy: str = ""  # when it failed: what would settle it


@dataclass(frozen=True)
class Verdict:
    checks: tuple[Check, ...]
    p_value: float | None = None  # after paying for every look
    looks: int = 1
    luck: Luck | None = None
    holdout: HoldoutTest | None = None
    leaks: LeakCheck | None = None

    @property
    def go(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def word(self) -> str:
        return "GO" if self.go else "NO_GO"

    @property
    def reasons(self) -> list[str]:
        """For GO, everything that passed; for NO_GO, what failed."""
        return [f"{check.detail} {check.remedy}".strip() for check in self.checks if check.passed == self.go]


def _z(p_value: float) -> float:
    return -NORMAL.inv_cdf(min(max(p_value, 1e-12), 0.999))


def combine(luck_p: float, holdout_p: float, holdout_share: float) -> float:
    """Stouffer's rule, each test weighted by the root of its share of the periods."""
    return NORMAL.cdf(-math.sqrt(1 - holdout_share) * _z(luck_p) - math.sqrt(holdout_share) * _z(holdout_p))


def luck_p_needed(holdout: HoldoutTest | None, holdout_share: float, looks: int) -> float:
    """The luck test's p-value at which the combined one just passes."""
    if holdout is None:
        return ALPHA / looks
    short = _z(ALPHA / looks) - math.sqrt(holdout_share) * _z(holdout.p_value)
    return NORMAL.cdf(-short / math.sqrt(1 - holdout_share))


def decide(
    searched: Ledger,
    held_out: Ledger | None,
    luck: Luck | None,
    holdout: HoldoutTest | None,
    leaks: LeakCheck,
    looks: int,
) -> Verdict:
    # Only dates on which chance was ruled out are evidence.
    tested = [ledger for ledger, test in ((searched, luck), (held_out, holdout)) if ledger and test] or [
        searched
    ]
    years = sum(years_spanned(ledger.times, ledger.periods_per_year) for ledger in tested)
    where = "on the hold-out" if tested[0] is held_out else "over all dates"
    share = len(held_out.times) / (len(held_out.times) + len(searched.times)) if held_out else 0.0
    significance, p_value = _significance(luck, holdout, share, looks, years)
    bets = np.concatenate([ledger.bets for ledger in tested])
    losses = int(np.count_nonzero(bets < 0))
    lead = sum(measure(ledger)["timing"] for ledger in tested)
    checks: tuple[Check, ...] = (
        Check(
            "no leak",
            leaks.clean,
            " ".join(leaks.problems) or f"Decisions stayed the same at {leaks.cuts} cuts of the data.",
        ),
        significance,
        _profit(held_out or searched, "on the hold-out" if held_out else "on the search dates"),
        Check(
            "beats its twin",
            lead > 0,
            f"Its returns {where} sum to {abs(lead):.1%} {'more' if lead > 0 else 'less'} than those of a twin "
            "that holds the same average exposure.",
        ),
        _enough("enough trades", len(bets), FEWEST_BETS, f"independent trades {where}", years),
        _losses(losses, len(bets), where, years),
    )
    objections = {**searched.objections, **(held_out.objections if held_out else {})}
    checks += tuple(Check(name, False, why) for name, why in objections.items())
    return Verdict(checks, p_value, looks, luck, holdout, leaks)


def _significance(
    luck: Luck | None, holdout: HoldoutTest | None, share: float, looks: int, years: float
) -> tuple[Check, float | None]:
    told = []
    if luck:
        told.append(
            f"The same search did as well on {luck.matched} of {len(luck.copies)} edge-free copies "
            f"(p = {luck.p_value:.3f})."
        )
    if holdout:
        told.append(
            f"On the hold-out, chance matches its result against its twin with p = {holdout.p_value:.3f}."
        )
    if luck and holdout:
        p_value = combine(luck.p_value, holdout.p_value, share)
        told.append(f"Together, p = {p_value:.3f}.")
    elif test := luck or holdout:
        p_value = test.p_value
        told.append(
            "There is no hold-out, so this decides alone."
            if luck
            else "The search was not repeated, so the hold-out decides alone."
        )
    else:
        detail = "There is no hold-out and the search was not repeated, so luck cannot be ruled out."
        return Check(
            "not luck", False, detail, "Set a holdout, or audit.repeats where the data can be copied."
        ), None
    paid = min(p_value * looks, 1.0)
    if looks > 1:
        told.append(f"{looks} different picks have been graded on these dates, which makes it {paid:.3f}.")
    told.append(f"GO needs {ALPHA} or less.")
    remedy = "" if paid <= ALPHA else _more_for_significance(p_value, looks, years)
    return Check("not luck", paid <= ALPHA, " ".join(told), remedy), paid


def _more_for_significance(p_value: float, looks: int, years: float) -> str:
    """The z-score of a steady edge grows with the root of time."""
    if _z(p_value) < 0.1:
        return "There is no sign of an edge, so more data like this would not settle it."
    more = years * ((_z(ALPHA / looks) / _z(p_value)) ** 2 - 1)
    if more > 20 * years:
        return (
            "The sign of an edge is so faint that over 20 times this much data would be needed to settle it."
        )
    return f"If the edge seen so far is real, about {duration(more)} more data would settle it."


def _profit(ledger: Ledger, where: str) -> Check:
    pnl = float(ledger.equity[-1] - ledger.equity[0])
    detail = f"It {'made' if pnl >= 0 else 'lost'} {abs(pnl):,.2f} ({pnl / ledger.equity[0]:+.1%}) after costs {where}."
    return Check("profit", pnl > 0, detail, "" if pnl > 0 else "GO needs a profit.")


def _losses(losses: int, bets: int, where: str, years: float) -> Check:
    if 4 * losses >= bets > 0:
        return Check(
            "enough losses",
            True,
            f"{losses:,} of {bets:,} trades lost, so its losses are not too rare to judge.",
        )
    return _enough("enough losses", losses, FEWEST_LOSSES, f"losses {where} to judge its payoff by", years)


def _enough(name: str, count: int, fewest: int, what: str, years: float) -> Check:
    detail = f"It has {count:,} {what}; GO needs {fewest}."
    if count >= fewest:
        return Check(name, True, detail)
    if count == 0:
        return Check(name, False, detail, f"Expect to need at least {duration(years * fewest)} more data.")
    return Check(
        name,
        False,
        detail,
        f"At this rate that takes about {duration(years * (fewest / count - 1))} more data.",
    )


def duration(years: float) -> str:
    if years >= 2:
        return f"{years:,.0f} years"
    return f"{years * 12:.0f} months" if years >= 1 / 6 else f"{max(math.ceil(years * 365), 2)} days"
