"""What the page, the terminal and a notebook all say first: what was found, what to expect, and what to do."""

import math
import re
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from truetune.audit.case import HOLDOUT, SEARCH
from truetune.audit.outlook import ExpectedSharpe
from truetune.audit.significance import ALPHA
from truetune.audit.verdict import Check, Verdict
from truetune.core.calling import name_of
from truetune.core.clock import DAY, HOUR, YEAR
from truetune.core.numerals import counted, number, percent
from truetune.report.contents import Contents, Graded
from truetune.report.outcomes import causes_of_distrust, faults, outcome
from truetune.report.periods import drawdowns
from truetune.report.wording import MONTH, dates_text, length_text, objective_name, params_text

_HEADLINES = {
    "edge": "An edge that luck is unlikely to explain.",
    "too little evidence": "Too little evidence to stake money on.",
    "no edge": "No edge worth trading.",
    "untrustworthy": "Untrustworthy: believe none of the figures.",
}


@dataclass(frozen=True)
class Briefing:
    word: str
    headline: str
    answers: dict[str, list[str]]  # sentences, under the three headings
    checks: list[tuple[str, Check]]  # each with its outcome in words; those that failed come first

    @classmethod
    def of(cls, contents: Contents) -> "Briefing":
        verdict = contents.audit
        if verdict is None:
            return cls("No verdict", "Nothing has tested this result against luck.", _untested(contents), [])
        checks = [(outcome(each, verdict), each) for each in sorted(verdict.checks, key=attrgetter("passed"))]
        if verdict.finding == "untrustworthy" or not contents.grades:
            first, *rest = causes_of_distrust(verdict)
            found = [*re.split(r"(?<=\.) (?=[A-Z])", first, maxsplit=1), *rest]  # the first sentence leads
            expect = ["Nothing can be said until that is mended."]
        else:
            # The reason for the verdict leads: a profit in bold would be all that a hopeful reader saw.
            made, luck = _made(contents), [_against_luck(verdict)]
            beyond_luck = any(check.name == "not luck" and check.passed for check in verdict.checks)
            found = faults(verdict) + (made + luck if beyond_luck and not verdict.go else luck + made)
            found += [*_by_the_close(verdict), *_on_trust(verdict)]
            expect = _to_expect(contents, verdict.expected)
        return cls(
            verdict.word, _HEADLINES[verdict.finding], _answers(found, expect, verdict.next_step), checks
        )


def _answers(found: list[str], expect: list[str], next_step: str) -> dict[str, list[str]]:
    return {"What was found": found, "What to expect": expect, "What to do next": [next_step]}


def _untested(contents: Contents) -> dict[str, list[str]]:
    if not contents.pick:
        return _answers(["No trial qualified."], ["Nothing."], "Widen the space or ease the limits.")
    if not contents.grades:
        expect = "Worse than that on new data, since the best of many tries owes part of its score to luck."
        return _answers([search_line(contents)], [expect], "Write it as a strategy to have it audited.")
    expect = "That is unknown: a backtest can look good by luck, or by a leak from the future."
    return _answers(_made(contents), [expect], "Tune it with the audit on before you stake money.")


def _made(contents: Contents) -> list[str]:
    window, graded = contents.latest_first[0]
    ledger, own = graded.ledger, graded.metrics
    where = f"On the {contents.window_names[window].lower()} ({dates_text(*ledger.times[[0, -1]])})"
    if contents.is_chosen:
        where += ", which the search never saw," if window == HOLDOUT else ", which flatter it,"
    if not own["trades"] and not np.ptp(ledger.equity):
        return [f"{where} it made no trade."]
    trades = f", in {counted(own['trades'], 'trade')}" if own["trades"] else ""
    return [f"{where} it {_gain(own['total_return'])} after costs{trades}.", *_beside_others(graded)]


def _gain(share: float) -> str:
    return f"{'lost' if share < 0 else 'made'} {percent(abs(share), '')}"


def _beside_others(graded: Graded) -> list[str]:
    """The twin that the verdict tests it against, and any benchmark that made more."""
    told, own = [], graded.metrics
    if graded.twin_holds:
        twin = graded.twin.equity[-1] / graded.twin.equity[0] - 1
        told.append(f"Its twin, which holds the same average position throughout, {_gain(twin)}.")
        if (own["total_return"] > twin) != (graded.ledger.lead.sum() > 0):
            told.append("The verdict sums their returns without compounding, which ranks them the other way.")
    elif graded.ledger.lead.sum() <= 0:
        told.append("Its twin stays out.")
    name, best = max(graded.twin_metrics.items(), key=lambda each: each[1]["total_return"], default=("", own))
    if best["total_return"] > max(own["total_return"], 0):
        theirs, its = (percent(each["max_drawdown"], "") for each in (best, own))
        told.append(
            f"A benchmark, {name}, {_gain(best['total_return'])} with a drawdown of {theirs} against its {its}."
        )
    return told


def _against_luck(verdict: Verdict) -> str:
    if verdict.p_value is None:
        return "Luck has not been ruled out."
    chance = math.ceil(round(verdict.p_value * 100, 6))  # up, so that a narrow miss never reads as a pass
    often = "at most 1%" if chance <= 1 else "over 90%" if chance > 90 else f"about {chance}%"
    lead = "Luck is an unlikely cause" if verdict.p_value <= ALPHA else "It could be luck"
    earlier = any(charge.earlier for charge in verdict.charges.values())
    counting = ", counting your earlier work on these dates" if earlier else ""
    return f"{lead}. With no edge, a result this good comes {often} of the time{counting}; GO allows {ALPHA:.0%}."


def _by_the_close(verdict: Verdict) -> list[str]:
    if verdict.closing is None:
        return []
    told = (
        f"Read cautiously, closing prices put its bets at {percent(verdict.closing.value)} of their stakes."
    )
    stands_in = any(check.name == "beats the close" for check in verdict.checks)
    return [f"{told} The verdict rests on that, in place of profit." if stands_in else told]


def _on_trust(verdict: Verdict) -> list[str]:
    if not (verdict.leaks and verdict.leaks.on_trust):
        return []
    columns = verdict.leaks.on_trust
    more = f" and {len(columns) - 3} more" if len(columns) > 3 else ""
    return [
        f"This takes it on trust that {', '.join(map(repr, columns[:3]))}{more} held nothing from the future."
    ]


def _to_expect(contents: Contents, expected: ExpectedSharpe | None) -> list[str]:
    if expected is None:
        return ["Nothing can be said, since its equity never moved."]
    ledgers, span = [graded.ledger for graded in contents.grades.values()], contents.span
    volatility = np.concatenate([each.returns for each in ledgers]).std() * ledgers[0].periods_per_year ** 0.5
    # No figure is scaled to a stretch much longer than the data.
    units = ((YEAR, "a year"), (MONTH, "a month"), (DAY, "a day"), (HOUR, "an hour"))
    length, unit = next((each for each in units if span >= each[0]), units[-1])
    middle, low, high = (
        percent(sharpe * volatility * length / YEAR)
        for sharpe in (expected.sharpe, expected.low, expected.high)
    )
    unit += " beyond cash" if contents.objective.risk_free or ledgers[0].cash_rates is not None else ""
    lead = "A profit" if expected.low > 0 else "A loss" if expected.high < 0 else "It may gain or lose"
    told = [f"{lead}: its true average is likely {low} to {high} {unit} at this size (90% interval)."]
    if span < 2 * MONTH:
        told.append(f"The best guess is {middle}, from only {length_text(span)} of data.")
    else:
        told.append(f"The best guess is {middle}.")
        ratio = (
            f" That is a Sharpe ratio of {expected.sharpe:.2f} ({expected.low:.2f} to {expected.high:.2f})"
        )
        shown = contents.grades[SEARCH].metrics["sharpe"]
        flatters = contents.is_chosen and shown >= expected.sharpe + 0.01
        there = contents.window_names[SEARCH].lower()
        told[-1] += f"{ratio}, not the {shown:.2f} of the {there}." if flatters else f"{ratio}."
    own, twin = (sum(getattr(each, name).sum() for each in ledgers) for name in ("returns", "twin_returns"))
    if expected.sharpe > 0 and twin > own / 10 > 0:
        told.append(
            "Its twin earns some of that with no skill."
            if twin < own
            else "Its twin earned more, with no skill."
        )
    falls = [fall for ledger in ledgers for fall in drawdowns(ledger, 1)]
    if falls:
        depth = percent(max(each.depth for each in falls), "")
        longest = length_text(max(each.length for each in falls))
        told.append(f"Its deepest drawdown was {depth}, and its longest {longest}. Be ready for worse.")
    return told


def pick_line(contents: Contents) -> str:
    if contents.about:
        return " ".join(contents.about)
    label = f"Blend of {len(contents.pick)} bootstrap winners" if len(contents.pick) > 1 else "Parameters"
    return f"{label}: {params_text(contents)}" if any(contents.pick) else ""


def search_line(contents: Contents) -> str:
    """How the pick was found, and its score."""
    goal = objective_name(contents)
    if (searched := contents.searched) is None:
        return f"{goal} on the search dates: {contents.grades[SEARCH].metrics['score']!r}"
    sampler = searched.plan.sampler
    line = f"{counted(len(searched.trials), 'trial')} ({sampler if isinstance(sampler, str) else name_of(sampler)})"
    line += f" in {searched.seconds:.2f} s"
    if contents.best_trial is None:
        return f"{line}."
    return f"{line}; the best in-sample {goal} was {number(searched.trials.scores[contents.best_trial], '{:.4g}')}."


def research_lines(contents: Contents) -> list[str]:
    """What the run spent of its data, and what it was charged for earlier work."""
    if (spent := contents.spent) is None:
        return []
    trials = counted(spent.trials, "trial")
    if spent.trials > 1:
        trials += f", worth {counted(spent.effective_trials, 'independent one')},"
    look = f"look {spent.looks} at the hold-out" if spent.opened_holdout else "no look at a hold-out"
    lines = [f"Spent: {trials} on the {contents.window_names[SEARCH].lower()}, and {look}."]
    charges = contents.audit.charges if contents.audit else {}
    if any(charge.earlier for charge in charges.values()):
        times = ", ".join(
            f"{contents.window_names[name].lower()} {each.times:,.1f}x" for name, each in charges.items()
        )
        lines.append(f"Charged for {counted(spent.earlier_runs, 'earlier run')} on this data: {times}.")
    elif contents.audit:
        lines.append("Charged: nothing, since no other work has used these dates.")
    if contents.audit and spent.other_data_sets:
        lines.append(
            f"The same strategy was tried on {spent.other_data_sets:,} other data set(s). With no edge, up to "
            "1 in 20 of such tries gets GO; to judge the idea, tune it on all of them together."
        )
    return lines
