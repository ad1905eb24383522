"""The report's sections on luck and stress."""

from dataclasses import astuple

import numpy as np

from truetune.audit.auditor import Evidence
from truetune.audit.case import SEARCH
from truetune.core.report_items import Chart, ReportItem, Series, Table
from truetune.report.contents import Contents
from truetune.report.performance import histogram
from truetune.report.wording import WINDOW_NAMES, number, objective_name, value_text


def sources(contents: Contents) -> list[Table]:
    """Where the profit came from, and when."""
    if not (contents.audit and contents.audit.eras):
        return []
    split = [
        (WINDOW_NAMES[name], *(number(part, "{:+,.1%}") for part in (*astuple(own), sum(astuple(own)))))
        for name, own in contents.audit.profit_split.items()
    ]
    eras = [
        (
            f"{era.first[:16]} to {era.last[:16]}",
            WINDOW_NAMES[era.window].lower(),
            *(number(each, "{:+,.1%}") for each in (era.total_return, era.lead)),
            number(era.standard_errors, "{:+.1f}"),
        )
        for era in contents.audit.eras
    ]
    return [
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


def luck(contents: Contents) -> list[ReportItem]:
    report_items: list[ReportItem] = []
    test = contents.audit.luck if contents.audit else None
    if test and len(copies := np.array([copy for copy in test.copies if np.isfinite(copy)])):
        report_items.append(
            Chart(
                "The real search against luck",
                f"The bars are what the same search found on {len(test.copies)} copies of the data with no edge; "
                "a real edge lies to the right of nearly all of them.",
                [
                    histogram("edge-free copies", copies, 1),
                    Series("the real data", [test.timing], [0], "points", 0),
                ],
                "best summed returns, less the drift",
                "copies",
                marker=(test.timing, "real"),
                wide=True,
            )
        )
    return report_items + ([_statistics(contents.evidence)] if contents.evidence else [])


def _statistics(evidence: Evidence) -> Table:
    rows = []
    for window, chance in evidence.probabilistic_sharpe.items():
        where = WINDOW_NAMES[window].lower()
        flattering = " It ignores the search." if window == SEARCH else ""
        rows.append(
            (
                f"Probabilistic Sharpe, {where}",
                number(chance),
                f"The chance that the true Sharpe is above 0.{flattering}",
            )
        )
        if interval := evidence.intervals[window]:
            sharpe, annual = (
                "{:.2f} to {:.2f}".format(*interval.sharpe),
                "{:+.1%} to {:+.1%}".format(*interval.annual_return),
            )
            rows.append(
                (f"Sharpe, {where}", sharpe, f"90% bootstrap interval; for the mean annual return, {annual}.")
            )
        if (cost := evidence.break_even_bps[window]) is not None:
            rows.append(
                (
                    f"Break-even cost, {where}",
                    f"{cost:+,.1f} bp",
                    "The further cost a side that would wipe out the profit.",
                )
            )
    meaning = f"The chance that the true Sharpe beats the best of {evidence.trials:,} skill-free trials."
    rows.append(("Deflated Sharpe", number(evidence.deflated_sharpe), meaning))
    if evidence.deflated_by_luck is not None:
        meaning = "The same, against the mean best Sharpe on the edge-free copies."
        rows.append(("Deflated Sharpe, by the luck test", number(evidence.deflated_by_luck), meaning))
    if evidence.effective_trials is not None:
        meaning = (
            f"The same, against the {evidence.effective_trials:,.0f} independent trials that they are worth."
        )
        rows.append(
            ("Deflated Sharpe, by effective trials", number(evidence.deflated_by_effective_trials), meaning)
        )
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
    counted = [each for each in evidence.neighbours if np.isfinite(each.score)]
    if counted:
        labels = [f"{each.parameter} {value_text(each.value)}" for each in counted]
        best = contents.searched.trials.scores[contents.best_trial]
        bars = [
            Series("best trial", ["best"], [best], "bars"),
            Series("one parameter moved", labels, [each.score for each in counted], "bars"),
        ]
        broken = len(evidence.neighbours) - len(counted)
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
