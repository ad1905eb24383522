"""P-values from draws of a statistic in a world with no edge, and what trying many times does to one."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

NORMAL = NormalDist()
_TIE = 1e-12
_TAIL_SHARE, _LONGEST_TAIL = 5, 50  # the top fifth of the draws, or the top fifty


def matches(real: float, draws: Sequence[float]) -> int:
    """Draws that did as well or better. A tie, to within rounding, counts."""
    return int(np.count_nonzero(np.asarray(draws) >= real - _TIE))


def p_value(real: float, draws: Sequence[float], stopped_on_matches: bool = False) -> float:
    """The chance of a draw as good as `real`.

    Where drawing stopped because enough had matched, their share is the p-value (Besag and Clifford, 1991).
    Beyond every draw, the best ones are extended by an exponential tail whose scale is taken as uncertain.
    That tail is heavier than a normal one, so it errs towards a larger p.
    """
    matched, count = matches(real, draws), len(draws)
    if matched:
        return matched / count if stopped_on_matches else (matched + 1) / (count + 1)
    top = np.sort(draws)[-min(count // _TAIL_SHARE, _LONGEST_TAIL) - 1 :]
    excess = float((top - top[0]).sum()) if len(top) > 1 and np.isfinite(top[0]) else 0.0
    if excess <= _TIE:
        return 1 / (count + 1)
    return min(len(top) * (1 + (real - float(top[0])) / excess) ** (1 - len(top)), 1) / (count + 1)


def after_tries(p: float, tries: float) -> float:
    """The chance that the best of this many independent tries has so small a p-value (Sidak's rule)."""
    return -math.expm1(tries * math.log1p(-p)) if p < 1 else 1.0


def z_score(p: float) -> float:
    return -NORMAL.inv_cdf(min(max(p, 1e-300), 0.999))


def upper_tail(z: float) -> float:
    return math.erfc(z / math.sqrt(2)) / 2
