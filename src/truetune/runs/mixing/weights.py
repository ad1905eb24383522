"""How much of the account each member gets."""

from collections.abc import Sequence

import numpy as np

from truetune.audit.outlook import Stretch
from truetune.core.arrays import Floats

_SHARPE_SHRINKAGE = 0.5  # towards the members' mean
_CORRELATION_SHRINKAGE = 0.2  # towards none


def correlations(rows: Floats) -> Floats:
    """A row that never moves is unrelated to all the others."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    sizes = np.linalg.norm(centred, axis=1, keepdims=True)
    standard = np.divide(centred, sizes, out=np.zeros_like(centred), where=sizes > 1e-12)
    table: Floats = standard @ standard.T
    np.fill_diagonal(table, 1.0)
    return table


def weights_of(members: Sequence[Stretch]) -> Floats:
    """The weights, from 0 up and summing to 1, with the best Sharpe ratio on estimates that are doubted.

    Each Sharpe ratio loses what its search added to it, and is then drawn towards the others'. A member that lost
    money is worth holding only as a hedge. Where none has anything left, the steadiest mix is taken.
    """
    from scipy.optimize import nnls

    returns = np.array([each.excess for each in members])
    moves = (spreads := returns.std(axis=1)) > 1e-12
    if not moves.any():
        return np.full(len(members), 1 / len(members))
    returns, spreads = returns[moves], spreads[moves]
    means, biases = returns.mean(axis=1), np.array([each.bias for each in members])[moves]
    sharpes = np.maximum(means - biases, 0) / spreads
    if sharpes.any():
        sharpes += _SHARPE_SHRINKAGE * (sharpes.mean() - sharpes) * (means > 0)
    else:
        sharpes = np.ones(len(means))
    alike = (1 - _CORRELATION_SHRINKAGE) * correlations(returns) + _CORRELATION_SHRINKAGE * np.eye(len(means))
    root = np.linalg.cholesky(alike)
    weights = np.zeros(len(members))
    weights[moves] = nnls(root.T, np.linalg.solve(root, sharpes))[0] / spreads
    return weights / float(weights.sum())
