"""What a table of all the trials shows about their search."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from truetune.audit.effective import effective_count
from truetune.audit.overfit import Overfit, overfit_probability
from truetune.core.arrays import Floats
from truetune.core.metrics import block_edges
from truetune.core.report_items import Chart, ReportItem, Series
from truetune.core.seeds import stream

_MOST_FOR_OVERFIT, _FEWEST_FOR_OVERFIT = 500, 32  # trials; periods


@dataclass(frozen=True)
class TrialTable:
    sharpes: Floats  # a period
    effective: float = 1.0
    overfit: Overfit | None = None

    @classmethod
    def of(cls, excess: Floats) -> "TrialTable":
        spreads = excess.std(axis=1, ddof=1)
        sharpes = np.divide(
            excess.mean(axis=1), spreads, out=np.full(len(excess), np.nan), where=spreads > 1e-15
        )
        if len(excess) == 1:
            return cls(sharpes)
        edges = block_edges(excess.shape[1])
        blocks = np.stack([np.add.reduceat(each, edges[:-1], axis=1) for each in (excess, excess**2)], axis=1)
        lengths, overfit = np.diff(edges).astype(np.float64), None
        if excess.shape[1] >= _FEWEST_FOR_OVERFIT:
            sample = stream(0, "overfit").permutation(len(blocks))[:_MOST_FOR_OVERFIT]
            overfit = overfit_probability(blocks[sample].astype(np.float32), lengths)
        return cls(sharpes, effective_count([blocks[:, 0]], lengths, 0), overfit)

    @property
    def best(self) -> int:
        return int(np.nan_to_num(self.sharpes, nan=-np.inf).argmax())

    @property
    def spread(self) -> float | None:
        known = self.sharpes[np.isfinite(self.sharpes)]
        return float(known.std(ddof=1)) if len(known) > 1 else None


def trial_charts(sharpes: Mapping[str, float]) -> list[ReportItem]:
    ranked = sorted((own, name) for name, own in sharpes.items() if math.isfinite(own))[::-1]
    if not ranked:
        return []
    values, names = zip(*ranked, strict=True)
    series = Series("trials", np.arange(1, len(values) + 1), np.array(values), "points", labels=names)
    caption = "Noise alone spreads trials out like this, so the best is always flattered."
    return [Chart("All the trials", caption, [series], "rank", "Sharpe ratio", wide=True)]
