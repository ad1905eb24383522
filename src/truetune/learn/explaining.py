"""How much of a feature is made of later prices."""

import numpy as np

from truetune.core.arrays import Floats


def added_by_later(table: Floats, known: int) -> float:
    """Of the variance that the known prices leave in a feature, the share that the later ones explain.

    `table` has the feature, then that many columns of known prices, then the later ones.
    """
    table = table - table.mean(axis=0)
    gram = table.T @ table

    def error(stop: int | None) -> float:
        inputs = slice(1, stop)
        return float(gram[0, 0] - gram[0, inputs] @ np.linalg.lstsq(gram[inputs, inputs], gram[inputs, 0])[0])

    before = error(1 + known)
    return 1 - error(None) / before if before > 1e-6 * gram[0, 0] else 0.0
