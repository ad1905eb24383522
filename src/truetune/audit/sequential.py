"""Tests that may be read after every period, and still raise a false alarm only once in twenty.

Each bets against its hypothesis, period by period. If the hypothesis holds, the bets are fair or worse, and by
Ville's inequality the chance that they ever multiply their capital by 20 is at most 1 in 20. The best size of bet
is not known, so the capital is shared among several.
"""

import numpy as np

from truetune.core.arrays import Floats

ALPHA = 0.05
FEWEST_PERIODS = 10  # of a backtest that later periods are compared with

_SHORTFALLS = 2.0 ** np.arange(1, 7)  # that are bet on, in standard errors of the backtest's mean
# When the change may begin, in lengths of the backtest, and the share of the capital that waits for it.
_ONSETS = {0.0: 0.6, 0.25: 0.1, 0.5: 0.1, 1.0: 0.1, 2.0: 0.05, 4.0: 0.05}
_MOST_AT_STAKE = 0.8  # of the capital, in one period
_STAKES = np.array([0.02, 0.05, 0.1, 0.2, 0.4, _MOST_AT_STAKE])


def dependence(values: Floats) -> float:
    """How many periods in a row tell as much as one independent period: at least 1.

    The autocorrelations are summed in pairs for as long as those stay positive and falling (Geyer's rule).
    """
    spectrum = np.abs(np.fft.rfft(values - values.mean(), 2 * len(values))) ** 2
    covariances = np.fft.irfft(spectrum)[: len(values) // 2 * 2]
    if not len(covariances) or covariances[0] <= 0:
        return 1.0
    pairs = np.minimum.accumulate(covariances.reshape(-1, 2).sum(axis=1) / covariances[0])
    return max(2 * float(pairs[pairs > 0].sum()) - 1, 1.0)


def evidence_of_shortfall(backtest: Floats, later: Floats) -> Floats:
    """After each `later` period, the logarithm of the evidence that the mean return has fallen.

    Each return is set against the mean of all before it, which pays for the error in the backtest's own mean.
    Returns are clipped alike in both, so one rare loss that the backtest happened to miss raises no alarm.
    """
    count, total = len(backtest), np.full(len(later), -np.inf)
    scale = float(backtest.std())
    if count < FEWEST_PERIODS or not scale > 0:
        return total
    scores = (np.concatenate([backtest, later]) - backtest.mean()) / scale
    inflation, before = dependence(backtest), count + np.arange(len(later))
    for size in np.minimum(_SHORTFALLS / np.sqrt(inflation * count), _MOST_AT_STAKE):
        clipped = np.clip(scores, -_MOST_AT_STAKE / size, _MOST_AT_STAKE / size)
        shortfall = np.cumsum(clipped)[count - 1 : -1] / before - clipped[count:]
        for onset, share in _ONSETS.items():
            # The running mean takes in the change, so what is left to bet on fades.
            begins = count * (1 + onset)
            stake = np.where(before >= begins, size * begins / (before + 1), 0.0)
            growth = np.log(np.maximum(1 + stake * shortfall, 1 - _MOST_AT_STAKE))
            growth -= (inflation - 1) * stake**2 * clipped[:count].var() / 2
            total = np.logaddexp(total, np.cumsum(growth) + np.log(share / len(_SHORTFALLS)))
    return total


def evidence_of_edge(leads: Floats, inflation: float = 1.0) -> Floats:
    """After each of `leads`, the logarithm of the evidence that their mean is above 0.

    A lead is a share of the most that could have been lost, so it is -1 at worst. That bound is what keeps a
    strategy that wins little and often, and has not yet met its rare loss, from passing. `inflation` is the
    `dependence` of the leads.
    """
    factors = 1 + _STAKES[:, np.newaxis] * leads
    with np.errstate(divide="ignore"):
        growth = np.cumsum(np.log(np.maximum(factors, 0)), axis=1) / inflation
    evidence: Floats = np.logaddexp.reduce(growth, axis=0) - np.log(len(_STAKES))
    return evidence


def p_value(evidence: Floats) -> float:
    """It never rises again, so it does not matter on which days it is read."""
    return float(np.exp(-evidence.max(initial=0.0)))


def standing(backtest: Floats, later: Floats) -> str | None:
    """Whether `later` has ever proved "below" or "above" the backtest, or is "within"; None with no test."""
    if len(backtest) < FEWEST_PERIODS or not len(later):
        return None
    if p_value(evidence_of_shortfall(backtest, later)) <= ALPHA:
        return "below"
    return "above" if p_value(evidence_of_shortfall(-backtest, -later)) <= ALPHA else "within"


def worst_case(backtest: Floats, later: Floats) -> Floats:
    """For each later period, the most that it is taken to be able to lose: the largest move before it.

    Gains count too, since a position that can gain so much could have faced the other way.
    """
    moves = np.abs(np.append(np.abs(backtest).max(initial=0.0), later[:-1]))
    return np.maximum(np.maximum.accumulate(moves)[: len(later)], 1e-12)
