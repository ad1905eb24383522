"""The report's sections on luck and stress."""

from dataclasses import astuple

import numpy as np

from truetune.audit.auditor import Evidence
from truetune.audit.case import SEARCH
from truetune.core.clock import parse_time
from truetune.core.numerals import counted, number, percent
from truetune.core.report_items import Chart, ReportItem, Series, Table
from truetune.report.contents import Contents
from truetune.report.performance import histogram, spans_a_year
from truetune.report.wording import dates_text, objective_name, value_text


def sources(contents: Contents) -> list[Table]:
    """Where the profit came from, and when."""
    if not (contents.audit and contents.audit.eras):
        return []
    split = [
        (contents.window_names[name], *(percent(part) for part in (*astuple(own), sum(astuple(own)))))
        for name, own in contents.audit.profit_split.items()
    ]
    eras = [
        (
            dates_text(parse_time(era.first), parse_time(era.last)),
            contents.window_names[era.window].lower(),
            *(percent(each) for each in (era.total_return, era.lead)),
            number(era.standard_errors, "{:+.1f}"),
        )
        for era in contents.audit.eras
    ]
    tables = [
        Table(
            "Where the return came from",
            ("", "Exposure", "Carry", "Risk control", "Timing", "Return"),
            split,
            "Exposure is what a constant holding of the same average position made. Risk control is the growth "
            "saved by swinging less than that holding. Timing is the rest, after costs.",
        ),
        Table(
            "Edge by era",
            ("", "Window", "Returns", "Less exposure", "Std errors"),
            eras,
            "Returns are summed. An edge that lasts shows in most eras, and in the last ones. "
            "Under 2 standard errors is within chance.",
        ),
    ]
    is_all_timing = not any(own.exposure or own.carry for own in contents.audit.profit_split.values())
    return tables[1:] if is_all_timing else tables


def luck(contents: Contents) -> list[ReportItem]:
    statistics: list[ReportItem] = [_statistics(contents, contents.evidence)] if contents.evidence else []
    test = contents.audit.luck if contents.audit else None
    if not test or not len(copies := np.array([copy for copy in test.copies if np.isfinite(copy)])):
        return statistics
    chart = Chart(
        "The real search against luck",
        f"The bars are what the same search found on {len(test.copies)} copies of the data with no edge; "
        "a real edge lies to the right of nearly all of them.",
        [histogram("edge-free copies", copies, 1), Series("the real data", [test.timing], [0], "points", 0)],
        "the best trial's lead over its twin",
        "copies",
        marker=(test.timing, "real"),
        wide=True,
        x_percent=True,
    )
    return [chart, *statistics]


def _deflated(evidence: Evidence) -> tuple[str, str, str]:
    """The one form that `promote` takes. The published one often lies at the other extreme, so it is explained."""
    if evidence.deflated_by_luck is not None:
        value, against = evidence.deflated_by_luck, "what the same search finds on edge-free copies"
    elif evidence.deflated_by_effective_trials is not None and evidence.effective_trials is not None:
        value = evidence.deflated_by_effective_trials
        against = f"the best of the {counted(evidence.effective_trials, 'independent trial')} that the search is worth"
    else:
        value = evidence.deflated_sharpe
        against = f"the best of {counted(evidence.trials, 'skill-free trial')}"
    meaning = f"The chance that the true in-sample Sharpe ratio beats {against}."
    if abs(value - evidence.deflated_sharpe) >= 0.05:
        meaning += (
            f" The textbook formula gives {number(evidence.deflated_sharpe)}. It is not used, because it takes all "
            f"{evidence.trials:,} trials as independent, and every difference between them as luck."
        )
    return "Deflated Sharpe", number(value), meaning


def _statistics(contents: Contents, evidence: Evidence) -> Table:
    rows = []
    for window, chance in reversed([*evidence.probabilistic_sharpe.items()]):
        where = contents.window_names[window].lower()
        flattering = (
            " It ignores the search, and so flatters." if window == SEARCH and evidence.trials > 1 else ""
        )
        meaning = f"The chance that the true Sharpe ratio is above 0.{flattering}"
        rows.append((f"Probabilistic Sharpe, {where}", number(chance), meaning))
        if interval := evidence.intervals[window]:
            meaning = "Its 90% bootstrap interval."
            if spans_a_year(contents.grades[window].ledger.times):
                meaning += " That of the mean annual return is {} to {}.".format(
                    *map(percent, interval.annual_return)
                )
            rows.append((f"Sharpe, {where}", "{:.2f} to {:.2f}".format(*interval.sharpe), meaning))
        if (cost := evidence.break_even_bps[window]) is not None:
            meaning = "The further cost a side that would wipe out the profit."
            rows.append((f"Break-even cost, {where}", f"{cost:+,.1f} bp", meaning))
    rows.append(_deflated(evidence))
    if overfit := evidence.overfit:
        meaning = "How often the winner on half the dates is in the worse half on the rest; noise gives 0.5."
        meaning += "" if overfit.reliable else f" Unreliable with only {overfit.trials} trials."
        rows.append(("Overfit probability", number(overfit.probability), meaning))
    return Table("Evidence", ("", "Value", "Meaning"), rows, "None of these changes the verdict.")


def stress(contents: Contents) -> list[ReportItem]:
    evidence = contents.evidence
    if evidence is None or contents.searched is None or contents.best_trial is None:
        return []
    report_items: list[ReportItem] = []
    scored = [each for each in evidence.neighbours if np.isfinite(each.score)]
    if scored:
        labels = [f"{each.parameter} {value_text(each.value)}" for each in scored]
        best = contents.searched.trials.scores[contents.best_trial]
        bars = [
            Series("best trial", ["best"], [best], "bars"),
            Series("one parameter moved", labels, [each.score for each in scored], "bars"),
        ]
        broken = len(evidence.neighbours) - len(scored)
        caption = "Small changes should cost little, since a result on a spike is luck"
        caption += f"; {broken} more made no trade or broke a limit." if broken else "."
        report_items.append(Chart("Neighbouring parameters", caption, bars, y_label=objective_name(contents)))
    levels = [0.0, *(each.level for each in evidence.noise)]
    sharpes = [contents.grades[SEARCH].metrics["sharpe"], *(each.sharpe for each in evidence.noise)]
    caption = "The strategy sees shaken data and is filled at true prices; a sturdy rule fades slowly."
    return [
        *report_items,
        Chart("Noise test", caption, [Series("Sharpe", levels, sharpes)], "noise, in usual moves", "Sharpe"),
    ]
