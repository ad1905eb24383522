"""An era study's tables. Test is among the eras only once it has been opened."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from truetune.core.clock import Window
from truetune.core.report_items import Table
from truetune.learn.ranks import near_ranks
from truetune.learn.scorecard import Estimate
from truetune.venues.bars.eras.models import SIZE, EraModels
from truetune.venues.bars.features.feature import tables_by_symbol
from truetune.venues.bars.models.dataset import VOLATILITY

Eras = Mapping[str, Window]
_INTERVALS = "± gives a 95% interval that allows for overlapping labels and for symbols that move together."
_NOISE = (
    "Features see prices shaken by this many usual moves, and the models are refitted. Outcomes stay true."
)
_LEAST_HELP = 0.0005  # anything less rounds to nothing
_CARD = {
    "calls": ("Calls", "{:,.0f}"),
    "coverage": ("Coverage", "{:.1%}"),
    "hit": ("Hit", "{:.1%} ±{:.1%}"),
    "base_rate": ("Base rate", "{:.1%} ±{:.1%}"),
    "lift": ("Lift", "{:+.1%} ±{:.1%}"),
    "balanced_hit": ("Balanced hit", "{:.1%} ±{:.1%}"),
    "long_share": ("Long share", "{:.1%} ±{:.1%}"),
    "spearman": ("Spearman", "{:+.3f} ±{:.3f}"),
    "auc": ("AUC", "{:.3f} ±{:.3f}"),
}
_AUC, _RHO = _CARD["auc"][1], _CARD["spearman"][1]


def _cell(estimate: Estimate, form: str) -> str:
    if not math.isfinite(estimate.value):
        return "undefined"
    return (form if math.isfinite(estimate.margin) else form.split()[0]).format(
        estimate.value, estimate.margin
    )


def _card(models: EraModels, era: Window, outcome: str, horizon: int | None = None) -> list[str]:
    grader, score = models.grader(era, outcome, horizon), models.score(models.target, era)
    ranked = {"spearman": grader.spearman(score, near_ranks), "auc": grader.auc(score, near_ranks)}
    card = models.card(era, grader) | ranked
    return [_cell(card[name], form) for name, (_, form) in _CARD.items()]


def scorecards(models: EraModels, eras: Eras) -> list[Table]:
    settings, labels = models.settings, [label for label, _ in _CARD.values()]
    tables = [table for _, table, _ in tables_by_symbol(models.data, [VOLATILITY])]
    usual = np.concatenate(tables)[models.samples.rows, 0]
    columns = []
    for era in eras.values():
        model, alone = models.skill(era, SIZE), models.skill_of(usual[models.within(era)], era, SIZE)
        columns.append(
            [*_card(models, era, models.target), *(_cell(e, _RHO) for e in (model, alone, model - alone))]
        )
    sizes = ["Size: Spearman", "Size: volatility alone", "Size: gain"]
    others = [("return", each) for each in sorted({settings.horizon, *settings.horizons})]
    if len(models.data.histories) > 1:
        others.append(("excess", settings.horizon))
    others.append(("barrier", settings.horizon))
    return [
        Table(
            f"Scorecard: {models.target} over {settings.horizon} bars",
            ("", *eras),
            list(zip(labels + sizes, *columns, strict=True)),
            f"The base rate is the hit rate of always calling the commoner side, on the same rows. {_INTERVALS}",
            headline=True,
        ),
        Table(
            "The same calls against each outcome",
            ("Outcome", "Era", *labels),
            [
                (f"{outcome}, {horizon} bars", name, *_card(models, era, outcome, horizon))
                for outcome, horizon in others
                for name, era in [*eras.items()][1:]
            ],
            "Excess is the return less the market's. A barrier outcome is graded where a barrier was reached.",
        ),
    ]


def counts(models: EraModels, eras: Eras) -> Table:
    samples, rows = models.samples, []
    for name, era in eras.items():
        dated, kept = len(samples.dated(era)), len(models.within(era))
        graded = models.grader(era, models.target).count
        numbers = (f"{count:,}" for count in (graded, dated - kept, kept - graded))
        rows.append((name, " to ".join(era.dates(models.data.times)), *numbers))
    rows += [(f"Dropped {why}", "", f"{count:,}", "", "") for why, count in samples.dropped.items()]
    return Table(
        "Samples",
        ("", "Dates", "Samples", "Purged", "No direction"),
        rows,
        f"A sample is purged when its longest label, of {models.settings.longest} bars, ends after its era.",
        headline=True,
    )


def each_feature(models: EraModels, eras: Eras) -> list[Table]:
    samples, cells = models.samples, {}
    for era_name, era in eras.items():
        for name, column in zip(samples.names, samples.features.T, strict=True):
            values = column[models.within(era)]
            for outcome, form in ((models.target, _AUC), (SIZE, _RHO)):
                cells[name, outcome, era_name] = _cell(models.skill_of(values, era, outcome), form)
    graded = [(outcome, name) for outcome in (models.target, SIZE) for name in eras]
    table = Table(
        "Each feature alone",
        ("", *(f"{what}, {name}" for what in ("Direction AUC", "Size Spearman") for name in eras)),
        [(name, *(cells[name, *each] for each in graded)) for name in samples.names],
        f"An AUC of 0.5 and a Spearman of 0 tell nothing; below them the feature points the other way. {_INTERVALS}",
    )
    return [table]


def ablations(models: EraModels, eras: Eras) -> list[Table]:
    tables, verdict = [], "Helped in both" if len(eras) == 2 else "Helped in all"
    for outcome, title in ((models.target, "direction AUC"), (SIZE, "size Spearman")):
        if len(names := models.inputs(outcome).names) < 2:
            continue
        rows = []
        for name, without in zip(names, models.ablated(outcome), strict=True):
            gains = [
                models.skill(era, outcome)
                - models.skill_of(models.score(outcome, era, without), era, outcome)
                for era in eras.values()
            ]
            helped = "no"
            if all(gain.value >= _LEAST_HELP for gain in gains):
                helped = (
                    "yes" if all(gain.value > gain.margin for gain in gains[1:]) else "yes, but within chance"
                )
            rows.append((name, *(_cell(gain, "{:+.4f} ±{:.4f}") for gain in gains), helped))
        caption = (
            "The model with the feature less the model fitted without it. A feature may add nothing because "
            "another says the same. Train is in-sample."
        )
        tables.append(Table(f"What each feature adds to {title}", ("", *eras, verdict), rows, caption, True))
    return tables


TABLES = {"scorecard": scorecards, "features": each_feature, "ablation": ablations}


def with_noise(table: Table, level: float) -> Table:
    return replace(table, title=f"{table.title}, with noise of {level:g}", caption=_NOISE, headline=False)


def under_noise(at_level: Callable[[float], EraModels], levels: Sequence[float], era: Window) -> Table:
    def cells(models: EraModels) -> list[str]:  # each noisy copy is let go before the next is made
        return [*_card(models, era, models.target)[2:], _cell(models.skill(era, SIZE), _RHO)]

    rows = [(f"{level:g}", *cells(at_level(level))) for level in (0.0, *levels)]
    return Table(
        "Valid against noise",
        ("Noise", *[label for label, _ in _CARD.values()][2:], "Size Spearman"),
        rows,
        _NOISE,
    )
