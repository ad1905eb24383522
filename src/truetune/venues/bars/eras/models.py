"""The direction and size models of one set of samples, and their grades."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.core.cache import StageCache
from truetune.core.clock import Window
from truetune.core.space import Params
from truetune.learn.calls import Estimate
from truetune.venues.bars.data import BarData
from truetune.venues.bars.eras.lines import Line, Standardised
from truetune.venues.bars.eras.samples import SIZE, Samples, train_era

T = TypeVar("T")


@dataclass(frozen=True)
class Models:
    """Both are fitted on Train alone. `fits` is keyed by the rows' contents, so cuts of the data share it."""

    data: BarData
    samples: Samples
    params: Params
    fits: StageCache

    @property
    def train(self) -> Window:
        return train_era(self.data, self.samples.settings)

    @property
    def target(self) -> str:
        return self.samples.settings.target

    def _once(self, key: tuple[Any, ...], compute: Callable[[], T]) -> T:
        return self.data.cache.get((self.samples.token, *key), compute)

    def penalty(self, outcome: str) -> float:
        return float(self.params["size_penalty" if outcome == SIZE else "penalty"])

    def _training(self, outcome: str) -> Standardised:
        return self._once(
            ("rows", outcome), lambda: Standardised(self.samples.examples(self.data, self.train, outcome))
        )

    def fitted(self, outcome: str) -> Line:
        training, penalty = self._training(outcome), self.penalty(outcome)
        return self.fits.get((training.key, penalty), training.fit, penalty)

    def score(self, outcome: str) -> Floats:
        """For every sample: the log odds of a rise, or the expected size."""
        key = "score", outcome, self.penalty(outcome)
        return self._once(key, lambda: self.fitted(outcome).score(self.samples.features))

    def score_without(self, outcome: str, feature: int) -> Floats:
        """The score of the model fitted again without one feature."""
        line = self._training(outcome).fit(self.penalty(outcome), self.fitted(outcome), feature)
        return line.score(self.samples.features)

    def thresholds(self) -> tuple[float, float]:
        """The scores below and above which it calls: `coverage` of Train, half each way if `centre`."""
        seen, coverage = self.score(self.target)[self.samples.within(self.train)], self.params["coverage"]
        if self.params["centre"]:
            low, high = np.quantile(seen, (coverage / 2, 1 - coverage / 2)).tolist()
            return low, high
        least = float(np.quantile(np.abs(seen), 1 - coverage)) if coverage < 1 else 0.0
        return -least, least

    def sides(self) -> NDArray[np.int8]:
        """Each sample's call: 1, -1, or 0 for none."""

        def calls() -> NDArray[np.int8]:
            (low, high), score = self.thresholds(), self.score(self.target)
            return (score >= high).astype(np.int8) - (score < low).astype(np.int8)

        return self._once(
            ("sides", *(self.params[name] for name in ("penalty", "coverage", "centre"))), calls
        )

    def skill(self, era: Window, outcome: str, score: Any = None) -> Estimate:
        """The AUC for direction or the Spearman correlation for size: of the model, or of any `score`."""
        if score is None:
            key = "skill", era, outcome, self.penalty(outcome)
            return self._once(key, lambda: self.skill(era, outcome, self.score(outcome)))
        grader = self.samples.grader(self.data, era, outcome)
        return (grader.spearman if outcome == SIZE else grader.auc)(score[self.samples.within(era)])
