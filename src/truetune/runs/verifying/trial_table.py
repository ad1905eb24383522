"""What a table of all the trials shows about their search."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from truetune.audit.effective import effective_count
from truetune.audit.overfit import Overfit, overfit_probability
from truetune.core.metrics import block_edges, rate_per_period
from truetune.core.report_items import Chart, ReportItem, Series
from truetune.core.seeds import stream
from truetune.runs.verifying.account import periods_per_year
from truetune.runs.verifying.reading import Curves

_MOST_FOR_OVERFIT, _FEWEST_FOR_OVERFIT = 500, 32  # trials; periods


@dataclass(frozen=True)
class TrialTable:
    """By default, that of one strategy."""

    count: int = 1
    best: int = 0
    sharpes: Mapping[str, float] = field(default_factory=dict)  # yearly, by name
    spread: float | None = None  # of the Sharpe ratios of a period
    effective: float = 1.0
    overfit: Overfit | None = None

    @classmethod
    def of(cls, curves: Curves, risk_free: float) -> "TrialTable":
        if curves.kind != "trials":
            return cls()
        year = periods_per_year(curves.times)
        excess = curves.returns - rate_per_period(risk_free, year)
        spreads = excess.std(axis=1, ddof=1)
        sharpes = excess.mean(axis=1) / np.where(spreads > 1e-15, spreads, np.nan)
        edges = block_edges(excess.shape[1])
        blocks = np.stack([np.add.reduceat(each, edges[:-1], axis=1) for each in (excess, excess**2)], axis=1)
        lengths, known, overfit = np.diff(edges).astype(np.float64), sharpes[np.isfinite(sharpes)], None
        if excess.shape[1] >= _FEWEST_FOR_OVERFIT:
            sample = stream(0, "overfit").permutation(len(blocks))[:_MOST_FOR_OVERFIT]
            overfit = overfit_probability(blocks[sample].astype(np.float32), lengths)
        return cls(
            count=len(sharpes),
            best=int(np.nan_to_num(sharpes, nan=-np.inf).argmax()),
            sharpes=dict(zip(curves.names, (sharpes * math.sqrt(year)).tolist(), strict=True)),
            spread=float(known.std(ddof=1)) if len(known) > 1 else None,
            effective=effective_count([blocks[:, 0]], lengths, 0),
            overfit=overfit,
        )


def trial_charts(sharpes: Mapping[str, float]) -> list[ReportItem]:
    ranked = sorted((own, name) for name, own in sharpes.items() if math.isfinite(own))[::-1]
    if not ranked:
        return []
    values, names = zip(*ranked, strict=True)
    series = Series("trials", np.arange(1, len(values) + 1), np.array(values), "points", labels=names)
    caption = "Noise alone spreads trials out like this, so the best is always flattered."
    return [Chart("All the trials", caption, [series], "rank", "Sharpe ratio", wide=True)]
