"""Log-odds, a regression that corrects them, and scores for probabilities."""

import numpy as np

from truetune.core.arrays import Floats

_SURE = 1e-4  # nearer to 0 or 1 than this, log-odds and log loss stop growing


def log_odds(chance: Floats) -> Floats:
    chance = np.clip(chance, _SURE, 1 - _SURE)
    return np.log(chance / (1 - chance))


def corrected(base: Floats, inputs: Floats, weights: Floats) -> Floats:
    """The probabilities whose log-odds are `base` plus a weighted sum of `inputs`."""
    chance: Floats = 0.5 + 0.5 * np.tanh((base + np.einsum("ij,j->i", inputs, weights)) / 2)
    return chance


def fit_correction(base: Floats, inputs: Floats, won: Floats, penalty: float) -> Floats:
    """Logistic regression with an offset, by Newton's method. The penalty pulls it back towards `base`."""
    # With so few columns, sums are twice as fast when each column lies in one piece.
    base, inputs = np.ascontiguousarray(base), np.asfortranarray(inputs)
    weights = np.zeros(inputs.shape[1])
    for _ in range(100):
        chance = corrected(base, inputs, weights)
        slope = np.einsum("ij,i->j", inputs, won - chance) - penalty * weights
        curvature = np.einsum("ij,ik->jk", inputs * (chance * (1 - chance))[:, np.newaxis], inputs)
        step = np.linalg.solve(curvature + penalty * np.eye(len(weights)), slope)
        # From far off a whole step overshoots, so no row's log-odds moves by more than 2.
        reach = np.abs(np.einsum("ij,j->i", inputs, step)).max()
        weights += step / max(reach / 2, 1)
        if reach < 1e-5:
            break
    return weights


def brier(chance: Floats, payout: Floats) -> float:
    return float(np.mean((chance - payout) ** 2)) if len(chance) else np.nan


def log_loss(chance: Floats, payout: Floats) -> float:
    chance = np.clip(chance, _SURE, 1 - _SURE)
    losses = -(payout * np.log(chance) + (1 - payout) * np.log1p(-chance))
    return float(losses.mean()) if len(chance) else np.nan
