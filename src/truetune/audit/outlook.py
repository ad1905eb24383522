"""What a pick's results say about its future: where the profit came from, whether it lasts, what to expect."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from truetune.audit.chance import NORMAL, after_tries, upper_tail, z_score
from truetune.audit.sharpe import expected_maximum
from truetune.core.arrays import Floats
from truetune.core.clock import format_time
from truetune.core.ledger import Ledger
from truetune.core.metrics import excess_returns

Z_90 = NORMAL.inv_cdf(0.95)
_ERAS = 8
_CARRY_SHARE = 2 / 3
_CARRY_STRETCHES = 6  # few and long, since funding keeps its sign for months


@dataclass(frozen=True)
class ProfitSplit:
    """Parts of the total return, which they sum to."""

    exposure: float  # what a constant holding of the pick's average exposure made
    carry: float  # funding
    risk_control: float  # growth saved, or lost, by swinging less or more than that holding
    timing: float  # the rest, after costs

    @classmethod
    def of(cls, ledger: Ledger) -> "ProfitSplit":
        total, own, twin = ledger.equity[-1] / ledger.equity[0] - 1, ledger.returns, ledger.twin_returns
        timing = float(ledger.lead.sum()) - ledger.carry
        if not ledger.compounding or min(own.min(), twin.min()) <= -1:
            return cls(float(twin.sum()), ledger.carry, float(total - own.sum()), timing)
        # In logarithms the parts add up exactly; one factor then takes them back to the total return.
        own_growth, twin_growth = float(np.log1p(own).sum()), float(np.log1p(twin).sum())
        scale = float(total / own_growth) if abs(own_growth) > 1e-12 else 1.0
        steadiness = own_growth - twin_growth - float(ledger.lead.sum())
        return cls(twin_growth * scale, ledger.carry * scale, steadiness * scale, timing * scale)


def is_carry_trade(ledger: Ledger) -> bool:
    """Most of its profit is funding, which copies keep and so cannot test."""
    return ledger.carry >= _CARRY_SHARE * float(ledger.returns.sum()) > 0


def carry_p(ledger: Ledger, risk_free: float) -> float:
    """Student's test, on a few long stretches, that it makes more than cash."""
    from scipy.special import stdtr

    parts = np.array_split(excess_returns(ledger, risk_free), min(_CARRY_STRETCHES, len(ledger.times)))
    means = np.array([part.mean() for part in parts])
    error = max(float(means.std(ddof=1)), 1e-15) / math.sqrt(len(means))
    return float(stdtr(len(means) - 1, -means.mean() / error))


@dataclass(frozen=True)
class Era:
    first: str
    last: str
    window: str
    total_return: float  # summed, as is the lead
    lead: float
    standard_errors: float  # of the lead from 0


def eras(ledgers: dict[str, Ledger]) -> tuple[Era, ...]:
    """The pick's lead over its twin in stretches of about equal length, none across two windows."""
    periods, found = sum(len(ledger.times) for ledger in ledgers.values()), []
    for name, ledger in ledgers.items():
        count = min(max(round(_ERAS * len(ledger.times) / periods), 1), len(ledger.times))
        returns, lead = ledger.returns, ledger.lead
        for start, stop in pairwise(np.arange(count + 1) * len(lead) // count):
            own, dates = (
                lead[start:stop],
                (format_time(ledger.times[start]), format_time(ledger.times[stop - 1])),
            )
            size = float(np.linalg.norm(own - own.mean()))
            z = float(own.sum()) / size if size > 1e-12 else math.nan
            found.append(Era(*dates, name, float(returns[start:stop].sum()), float(own.sum()), z))
    return tuple(found)


@dataclass(frozen=True)
class Stretch:
    """Returns on some dates, with what choosing among many tries on those dates added to their mean."""

    excess: Floats
    lead: Floats
    excess_error: float  # standard errors of the means
    lead_error: float
    bias: float

    @classmethod
    def of(cls, ledger: Ledger, tries: float, risk_free: float, part: slice = slice(None)) -> "Stretch":
        """The bias is how far the lead falls when its p-value pays for the tries."""
        excess, lead = excess_returns(ledger, risk_free)[part], ledger.lead[part]
        error = error_of_mean(lead)
        z = float(lead.mean()) / error if error else 0.0
        paid = z_score(after_tries(upper_tail(z), tries)) if z < 8 else math.sqrt(z**2 - 2 * math.log(tries))
        bias = float(np.clip(z - paid, 0, expected_maximum(tries))) * error
        return cls(excess, lead, error_of_mean(excess), error, bias)

    def at_the_close(self, ledger: Ledger) -> "Stretch":
        """With the mean that closing prices imply. The errors stay those of the results, which alone can check it."""
        assert ledger.closing
        shift = float(np.sum(ledger.closing.value - ledger.closing.pnl)) / ledger.equity[0] / len(self.lead)
        # Of what choosing added, only the part that the close shares with the results is left.
        shared = min(float(ledger.closing.value.std()) / max(float(ledger.closing.pnl.std()), 1e-12), 1.0)
        return replace(self, excess=self.excess + shift, lead=self.lead + shift, bias=self.bias * shared)

    @property
    def corrected_lead(self) -> float:
        return float(self.lead.mean()) - self.bias


def error_of_mean(values: Floats) -> float:
    """From single periods, or from runs of them if that is larger, as it is where returns persist."""
    centred = values - values.mean()
    runs = np.add.reduceat(centred, np.arange(0, len(values), math.isqrt(len(values))))
    return max(float(np.linalg.norm(centred)), float(np.linalg.norm(runs))) / len(values)


def has_decayed(early: Stretch, late: Stretch) -> bool:
    """Whether the later lead falls short of the earlier one by more than chance and selection explain."""
    shortfall = early.corrected_lead - float(late.lead.mean())
    return early.corrected_lead > 0 and shortfall > Z_90 * math.hypot(early.lead_error, late.lead_error)


@dataclass(frozen=True)
class ExpectedSharpe:
    """The annual Sharpe ratio to expect from now on. The true one lies from `low` to `high` nine times in ten."""

    sharpe: float
    low: float
    high: float

    def __getitem__(self, name: str) -> float:
        return float(vars(self)[name])


def expected_sharpe(
    stretches: Sequence[Stretch], periods_per_year: float, of_lead: bool = False
) -> ExpectedSharpe | None:
    """Of the pick, or `of_lead` the part of it that its twin does not have. None if it never moved."""
    spread = float(np.concatenate([each.excess for each in stretches]).std())
    if spread < 1e-12:
        return None
    counts = np.array([len(each.excess) for each in stretches])
    means = [(each.lead if of_lead else each.excess).mean() - each.bias for each in stretches]
    # The bias is known only roughly: it is smaller where all the trials share an edge.
    errors = [
        math.hypot(each.lead_error if of_lead else each.excess_error, each.bias / 2) for each in stretches
    ]
    ratio, error = (
        counts @ means / counts.sum() / spread,
        np.linalg.norm(counts * errors) / counts.sum() / spread,
    )
    # The volatility is an estimate too.
    margin, year = Z_90 * math.sqrt(error**2 + ratio**2 / 2 / counts.sum()), math.sqrt(periods_per_year)
    return ExpectedSharpe(float(ratio * year), float((ratio - margin) * year), float((ratio + margin) * year))
