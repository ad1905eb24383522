"""Finished results in the research history. To verify a growing record until it passes is to look many times."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import numpy as np

from truetune.audit.case import SEARCH
from truetune.audit.charges import Charge
from truetune.audit.effective import Worth
from truetune.core.arrays import Floats, Ints, Times
from truetune.core.digest import digest, hashed
from truetune.core.errors import NotSupported
from truetune.core.ledger import Ledger
from truetune.core.protocols import Data
from truetune.runs.research import Entered, Research
from truetune.runs.verifying.judging import Claim

_NAME = "finished results"
_RUN = 40  # changes of the result, that make one landmark
_WEIGHTS = np.random.default_rng(0).integers(2**63, size=_RUN, dtype=np.uint64) | np.uint64(1)
_TRIES_BEHIND_A_CUT = 100.0  # as for any edit that is made after seeing results


@dataclass(frozen=True, eq=False)
class _Outcomes(Data):
    """A record's own results, as the data that it has used up."""

    times: Times
    periods_per_year: float
    instruments: tuple[str, ...]
    gains: Floats

    def before(self, time: int) -> NoReturn:
        raise NotSupported("cutting", _NAME)

    def shaken(self, level: float, seed: int) -> NoReturn:
        raise NotSupported("the noise test", _NAME)

    def fingerprint(self) -> dict[str, str]:
        return {_NAME: digest(self.times, np.sign(self.gains), np.argsort(self.gains, kind="stable"))}

    def landmarks(self) -> Ints:
        """When the result rose or fell from one period to the next. Another unit or range of dates keeps that."""
        changes = np.round(np.diff(self.gains) / (np.abs(self.gains).max() or 1), 7)
        moves = (self.times[1:] // 10**9 * 2 + (changes > 0))[changes != 0].astype(np.uint64)
        if len(moves) < _RUN:
            return hashed(self.fingerprint().values())
        runs: Ints = (np.lib.stride_tricks.sliding_window_view(moves, _RUN) @ _WEIGHTS).view(np.int64)
        return runs


def _booked(ledger: Ledger) -> Floats:
    """The P&L by period of exit and before costs, which is the same with or without prices."""
    exits = np.searchsorted(ledger.times, ledger.trades["exit_time"].to_numpy().view(np.int64), side="right")
    return np.bincount(exits - 1, ledger.trades["pnl"] + ledger.trades["costs"], len(ledger.times)).astype(
        float
    )


def enter_results(name: str, claim: Claim, prices: Data | None) -> tuple[Entered, Charge]:
    """With `prices`, it is a backtest that has seen them, and later studies of them pay for it."""
    ledger, worth = claim.account.ledger, Worth(claim.tried, claim.tries, claim.tries)
    gains = _booked(ledger) if len(ledger.trades) else ledger.returns
    own = _Outcomes(ledger.times, ledger.periods_per_year, (name,), gains)
    data, dates = prices or own, (int(ledger.times[0]), int(ledger.times[-1]))
    code = [*own.fingerprint().values()] if prices else []
    research = Research(_NAME, data, data.fingerprint(), code, {}, Path.cwd())
    entered = research.enter([{}], {SEARCH: ledger}, {SEARCH: dates}, worth=worth)
    charge, slack = entered.charges()[SEARCH], (dates[1] - dates[0]) / 20
    is_cut = any(each.first < dates[0] - slack or each.last > dates[1] + slack for each in entered.earlier)
    if is_cut and not prices:
        charge = replace(charge, earlier=len(entered.earlier), forks=max(charge.forks, _TRIES_BEHIND_A_CUT))
    return entered, charge
