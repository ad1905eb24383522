"""GO or NO_GO: the rule, fixed before any data is seen, and its reasons in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from truetune.audit import advice
from truetune.audit.case import FEWEST_BETS, FEWEST_LOSSES, Case
from truetune.audit.charges import Charge
from truetune.audit.closing import ClosingTest
from truetune.audit.holdout import HoldoutTest
from truetune.audit.leaks import LeakCheck
from truetune.audit.luck import Luck
from truetune.audit.outlook import Era, ExpectedSharpe, ProfitSplit, eras
from truetune.audit.significance import ALPHA
from truetune.core.ledger import Ledger
from truetune.core.numerals import counted, percent


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str
    remedy: str = ""  # when it failed: what would settle it


@dataclass(frozen=True)
class Verdict:
    """A result's `audit`: the `checks` that decide GO or NO_GO, and the tests behind them."""

    checks: tuple[Check, ...]
    finding: advice.Finding
    next_step: str
    p_value: float | None = None  # after paying for all earlier work
    looks: int = 1
    luck: Luck | None = None
    holdout: HoldoutTest | None = None
    leaks: LeakCheck | None = None
    expected: ExpectedSharpe | None = None
    charges: Mapping[str, Charge] = field(default_factory=dict)  # by window, as is `profit_split`
    profit_split: Mapping[str, ProfitSplit] = field(default_factory=dict)
    eras: tuple[Era, ...] = ()
    closing: ClosingTest | None = None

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


def decide(case: Case) -> Verdict:
    checks = [_no_leak(case.leaks), _not_luck(case)]
    if case.judged_by_close:
        checks += [_beats_the_close(case), _enough_bets(case), _enough_losses(case)]
    elif case.carry_trade:
        checks.append(_profit(case))
    else:
        checks += [_profit(case), _beats_twin(case), _enough_bets(case), _enough_losses(case)]
    if case.latest.price_error and case.latest.lead.sum() > 0:
        checks.append(_beats_price_error(case))
    if case.misjudged_lead is not None:
        checks.append(_survives_a_wrong_close(case, case.misjudged_lead))
    if case.scales.decayed:
        checks.append(_still_there(case))
    if case.sealed:
        checks.append(Check("hold-out", False, "The hold-out stayed sealed, so there can be no GO yet."))
    checks += [Check(name, False, why) for name, why in case.objections.items()]
    finding, next_step = advice.advise(case, {check.name for check in checks if not check.passed})
    charges = zip(case.ledgers, (case.scales.search, case.scales.holdout), strict=False)
    return Verdict(
        tuple(checks),
        finding,
        next_step,
        case.p_value,
        case.looks,
        case.luck,
        case.holdout,
        case.leaks,
        case.expected if case.leaks.clean else None,
        {name: charge for name, charge in charges if charge},
        {name: ProfitSplit.of(ledger) for name, ledger in case.ledgers.items()},
        eras(dict(case.ledgers)),
        case.closing,
    )


def _no_leak(leaks: LeakCheck) -> Check:
    if not leaks.clean:
        return Check("no leak", False, " ".join(leaks.problems))
    detail = f"Decisions stayed the same at {leaks.cuts} cuts of the data."
    if leaks.on_trust:
        detail += (
            f" Taken on trust, since no cut can show when a supplied value was known: "
            f"{', '.join(map(repr, leaks.on_trust))}."
        )
    return Check("no leak", True, detail)


def _p(value: float) -> str:
    return f"{value:.3f}" if value >= 0.001 else f"{value:.1g}"


def _not_luck(case: Case) -> Check:
    if case.p_value is None:
        if case.sealed:
            return Check("not luck", False, "The search was not repeated, so luck cannot be ruled out.")
        detail = "There is no hold-out and the search was not repeated, so luck cannot be ruled out."
        return Check(
            "not luck", False, detail, "Set a holdout, or audit.repeats where the data can be copied."
        )
    scales, told = case.scales, [*_on_the_search_dates(case), *_on_the_holdout(case)]
    together = scales.before_looks(case.search_p, case.holdout_p)
    if case.search_p is None:
        told.append("The search was not repeated, so the hold-out decides alone.")
    elif case.holdout_p is not None:
        told.append(f"Together, p = {_p(together)}.")
    elif not case.sealed:
        told.append("There is no hold-out, so this decides alone.")
    if scales.repeat_factor >= 1.01 and not case.sealed:
        told.append(f"Each earlier look was one more chance of a GO, which makes it {_p(case.p_value)}.")
    passed = case.p_value <= ALPHA
    told.append(f"GO needs {ALPHA} or less.")
    return Check("not luck", passed, " ".join(told), "" if passed else advice.what_it_does_achieve(case))


def _on_the_search_dates(case: Case) -> list[str]:
    told, luck, charge = [], case.luck, case.scales.search
    if case.search_p is None:
        return []
    if case.other_test and not case.carry_trade:
        told.append(f"{case.other_test.finding} (p = {_p(case.search_p)}).")
    elif luck is None:
        told.append(
            "Its profit is funding, so it is judged as carry: against cash, and not by its timing. "
            f"Over long stretches of the search dates, chance would pay as steadily with p = {_p(case.search_p)}."
        )
    else:
        if case.unfair_copies:
            told.append(f"Each trial's real decisions were filled on the copies, since {case.unfair_copies}.")
        size = "at most" if luck.stopped_early and not luck.matched else "="
        how = ", by how far it is ahead of them" if luck.p_value < 1 / (len(luck.copies) + 1) else ""
        told.append(
            f"The same search did as well on {luck.matched} of {len(luck.copies)} edge-free copies "
            f"(p {size} {_p(luck.p_value)}{how})."
        )
    if (paid := charge.paid(case.search_p)) > 1.01 * case.search_p:
        built_on = ", on some of which it builds," if charge.forks > charge.pooled else ""
        told.append(
            f"Paying for {charge.earlier_trials:,} trial(s) in {charge.earlier:,} earlier run(s) on those "
            f"dates{built_on} makes that {_p(paid)}."
        )
    return told


def _on_the_holdout(case: Case) -> list[str]:
    if case.holdout_p is None or case.scales.holdout is None:
        return []
    own = case.holdout.p_value if case.holdout else case.holdout_p
    told = [f"On the hold-out, chance matches its result with p = {_p(own)}."]
    if case.closing:
        told += [_closing_line(case.closing), f"Paying for both tests makes that {_p(case.holdout_p)}."]
    if (times := case.scales.holdout.times) >= 1.01:
        told.append(
            f"With the work that has seen those dates before, it counts as {times:,.1f} independent looks, "
            f"which makes that {_p(case.scales.holdout_paid(case.holdout_p))}."
        )
    return told


def _closing_line(closing: ClosingTest) -> str:
    told = f"At closing prices its bets there were worth {closing.value:+.1%} of their stakes"
    if not closing.is_covered:
        return f"{told}, but too few of them have a close for that to stand in for profit."
    if closing.falls_short:
        return (
            f"{told}, but the results fall short of the close by more than chance explains "
            f"(p = {_p(closing.shortfall_p)}), so closing line value cannot stand in for profit."
        )
    return f"{told} (t = {closing.t:.1f}), which chance matches with p = {_p(closing.p_value)}."


def _beats_the_close(case: Case) -> Check:
    closing = case.closing
    assert closing
    detail = (
        f"Closing line value stands in for profit. After costs, and with the close read cautiously, its bets were "
        f"worth {closing.value:+.1%} of their stakes on the hold-out, and made {closing.result:+.1%}. Over all dates "
        f"they were worth {closing.whole_value:+.1%} and made {closing.whole_result:+.1%}, which is no significant "
        f"shortfall; one of under {closing.unseen_shortfall:.1%} would not show, so that much rests on the close."
    )
    if case.ruined:
        return Check("beats the close", False, f"{detail} The account was ruined.")
    passed = min(closing.value, closing.whole_value) > 0
    return Check(
        "beats the close", passed, detail, "" if passed else "GO needs both to be worth more than 0."
    )


def _profit(case: Case) -> Check:
    """Good timing can still lose money, by its costs or by being short in a market that rises."""
    ledger = case.latest
    pnl = float(ledger.equity[-1] - ledger.equity[0])
    detail = (
        f"It {'made' if pnl >= 0 else 'lost'} {abs(pnl):,.2f} ({percent(pnl / ledger.equity[0])}) after costs "
        f"{case.latest_dates}."
    )
    if case.ruined:
        return Check("profit", False, f"{detail} The account was ruined.")
    if case.expected is None:
        return Check("profit", False, detail, "GO needs a profit.")
    detail += f" Over all that was tested, and corrected for selection, its Sharpe ratio is {case.expected.sharpe:.2f}."
    if case.expected.sharpe <= 0:
        return Check("profit", False, detail, "GO needs that to be above 0.")
    traded = sum(float(np.sum(each.pnl - each.interest)) for each in case.ledgers.values())
    return Check("profit", traded > 0, detail, "" if traded > 0 else "Its trades lost money over all dates.")


def _beats_twin(case: Case) -> Check:
    lead = float(case.latest.lead.sum())
    other = "a constant holding of its average exposure" if _holds(case.latest) else "staying out"
    detail = (
        f"Its returns {case.latest_dates} sum to {percent(abs(lead), '')} {'more' if lead > 0 else 'less'} "
        f"than those of {other}."
    )
    return Check("timing pays", lead > 0, detail)


def _beats_price_error(case: Case) -> Check:
    lead, error = float(case.latest.lead.sum()), case.latest.price_error
    detail = (
        f"Its prices are modelled, and real quotes have differed by as much as would move its returns "
        f"{case.latest_dates} by {error:.2%}. Its lead there is {lead:.2%}."
    )
    return Check(
        advice.PRICE_ERROR, lead > error, detail, "" if lead > error else "GO needs a lead above that error."
    )


def _survives_a_wrong_close(case: Case, misjudged: float) -> Check:
    """An order for the close must be sent before that price is known."""
    exact = sum(float(ledger.lead.sum()) for ledger in case.ledgers.values())
    detail = (
        f"It trades at the close that it decides on, and leads its twin by {exact:.1%} over all dates. Shown each "
        f"close slightly wrong, as when the order must be sent, it leads by {misjudged:.1%}."
    )
    passed = misjudged > max(exact / 2, 0)
    return Check(advice.WRONG_CLOSE, passed, detail, "" if passed else "GO needs half of its lead to remain.")


def _holds(ledger: Ledger) -> bool:
    return bool(np.ptp(ledger.twin_returns) > 0)


def _still_there(case: Case) -> Check:
    passed = case.recent_p <= ALPHA
    when = "the hold-out" if case.holdout else "the last quarter of the dates"
    detail = (
        f"Its edge on {when} is far smaller than before, so the earlier dates do not speak for today. "
        f"Alone, {when} has p = {_p(case.recent_p)}."
    )
    return Check("still there", passed, detail)


def _enough_bets(case: Case) -> Check:
    """A few positions can be fitted by eye to a chart that the user has seen, which no copy undoes."""
    return _enough("enough trades", len(case.bets), FEWEST_BETS, "", case)


def _enough_losses(case: Case) -> Check:
    """Many small wins may be pay for a rare loss that the data has not shown yet."""
    losses, bets = int(np.count_nonzero(case.bets < 0)), len(case.bets)
    if 4 * losses >= bets > 0:
        detail = (
            f"{losses:,} of those {bets:,} independent bets lost, so its losses are not too rare to judge."
        )
        return Check("enough losses", True, detail)
    return _enough("enough losses", losses, FEWEST_LOSSES, " that lost", case)


def _enough(name: str, count: int, fewest: int, which: str, case: Case) -> Check:
    detail = f"It has {counted(count, 'independent bet')}{which} on the tested dates; GO needs {fewest}."
    more = case.years * (fewest / max(count, 0.5) - 1)
    if count >= fewest or advice.is_evidence_against(case):
        return Check(name, count >= fewest, detail)
    if more > advice.LONGEST_WAIT:
        return Check(name, False, detail, "At this rate only more instruments could supply them.")
    return Check(name, False, detail, f"At this rate that takes about {advice.duration(more)} more data.")
