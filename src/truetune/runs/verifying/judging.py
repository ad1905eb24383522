"""The verdict on finished results: the usual checks, less those that need the strategy itself."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from truetune.audit.case import SEARCH, Case, OtherTest
from truetune.audit.chance import after_tries
from truetune.audit.charges import Charge
from truetune.audit.finished import in_stretches, p_at_fair_odds, p_of_no_gain
from truetune.audit.leaks import LeakCheck
from truetune.audit.significance import ALPHA, Scales
from truetune.audit.verdict import Check, Verdict, decide
from truetune.core.clock import YEAR, format_time
from truetune.core.ledger import Ledger
from truetune.core.metrics import rate_per_period
from truetune.runs.verifying.account import Account
from truetune.runs.verifying.booking import events_of, usual_overlap
from truetune.runs.verifying.reading import Closed, Curves
from truetune.runs.verifying.trial_table import TrialTable

HOLDING_SHARPE = 1.0  # about the most that holding a broad market has given over a decade
_ONLY_HOLDS = 0.25  # of its swings that the twin lacks; dividends alone would then look like a sure gain
_FEWEST_DEPOSITS, _FEWEST_TO_FADE = 4, 32
_TRADED_OUT = 0.1  # of the events, with both a back and a lay
_UNBELIEVABLE_SHARPE, _UNBELIEVABLE_P = 6.0, 1e-4
_RERUN = "Give the strategy itself to `truetune tune`, with @tt.external if it runs elsewhere, or trade it unchanged."


class _RecordCase(Case):
    @property
    def latest_dates(self) -> str:
        return "over the record"

    @cached_property
    def scales(self) -> Scales:
        """A quarter of a short record cannot show that its edge has faded."""
        usual = super().scales
        return usual if len(self.latest.times) >= _FEWEST_TO_FADE else replace(usual, decayed=False)


@dataclass(frozen=True)
class Claim:
    """What is to be judged."""

    results: Curves | Closed
    account: Account
    table: TrialTable
    real: bool
    tried: int  # the trials that it was the best of
    risk_free: float

    @property
    def tries(self) -> float:
        """The independent ones among them."""
        return self.table.effective * self.tried / self.table.count

    @property
    def lacks_twin(self) -> bool:
        """Odds are fair with no skill, so bets need none."""
        return self.account.market is None and self.results.kind != "bets"


def judge(claim: Claim, charge: Charge, looks: int, further: list[Check]) -> Verdict:
    ledger, test = claim.account.ledger, _test(claim)
    if claim.tries > 1:
        told = f"{test.finding}, paying for {claim.tries:,.0f} independent tries"
        test = OtherTest(after_tries(test.p_value, claim.tries), told)
    case = _RecordCase(
        ledgers={SEARCH: replace(ledger, objections={**claim.results.objections, **_deposits(claim)})},
        leaks=LeakCheck(0, (), None, ()),
        charges={SEARCH: charge},
        tries=claim.tries,
        looks=looks,
        risk_free=claim.risk_free,
        other_test=test,
    )
    verdict = decide(case)
    unknowable = {"no leak", *(["timing pays"] if claim.account.market is None else [])}
    checks = [_is_real(claim), *(each for each in verdict.checks if each.name not in unknowable), *further]
    verdict = replace(verdict, checks=tuple(checks), leaks=None)
    if claim.lacks_twin:
        verdict = replace(verdict, profit_split={})
    return _advised(verdict, claim, case)


def _test(claim: Claim) -> OtherTest:
    ledger = claim.account.ledger
    if claim.results.kind == "bets":
        return _test_of_bets(ledger)
    if claim.lacks_twin:
        hurdle = HOLDING_SHARPE * _net_exposure(claim)
        excess = ledger.returns - rate_per_period(claim.risk_free, ledger.periods_per_year)
        # Returns that are smoothed swing more over a year than their periods show.
        stretches = in_stretches(excess, overlap := usual_overlap(ledger))
        spread = max(float(excess.std()), float(stretches.std()) * math.sqrt(len(stretches) / len(excess)))
        leads = in_stretches(excess - hurdle * spread / math.sqrt(ledger.periods_per_year), overlap)
        finding = (
            f"With no prices to make a twin from, it is tested against a Sharpe ratio of {hurdle:.2f}, which holding "
            "a rising market can give"
        )
    elif ledger.lead.std() < _ONLY_HOLDS * ledger.returns.std():
        return OtherTest(1.0, "It hardly differs from a constant holding of the market")
    else:
        leads = in_stretches(ledger.lead)
        finding = "Its lead over a constant holding of the market was resampled"
    # Doubling up after each loss makes smooth days out of wild trades.
    by_trade = p_of_no_gain(ledger.bets) if len(ledger.trades) else 0.0
    return OtherTest(max(p_of_no_gain(leads), by_trade), finding)


def _net_exposure(claim: Claim) -> float:
    """How much of a holder's Sharpe ratio these trades could have had from drift: all, unless they show less."""
    ledger, results = claim.account.ledger, claim.results
    trades, risk = ledger.trades, float(ledger.pnl.std()) * math.sqrt(ledger.periods_per_year)
    if not (isinstance(results, Closed) and results.has_entries and risk):
        return 1.0
    held = (trades["exit_time"] - trades["entry_time"]).to_numpy().view(np.int64)
    years = np.where(held > 0, held / YEAR, 1 / ledger.periods_per_year)
    signs = np.where(trades.get("side", "long") == "short", -1.0, 1.0)
    drifts = signs * years * np.sqrt((trades["pnl"] ** 2).sum() / years.sum())
    # Long one thing and short another does not cancel: each may have drifted its own way.
    drift = float(np.abs(np.bincount(trades["instrument"].factorize()[0], drifts)).sum())
    return min(drift / (risk * len(ledger.times) / ledger.periods_per_year), 1.0)


def _test_of_bets(ledger: Ledger) -> OtherTest:
    bets = ledger.trades[ledger.trades["pnl"] != 0]
    if bets.empty:
        return OtherTest(1.0, "Every bet was void")
    events, lays = events_of(bets), (bets["side"] == "lay").to_numpy()
    if np.mean((np.bincount(events, lays) > 0) & (np.bincount(events, ~lays) > 0)) > _TRADED_OUT:
        p_value = max(p_of_no_gain(ledger.bets), p_of_no_gain(in_stretches(ledger.returns)))
        return OtherTest(p_value, "It backs and lays within an event, so each event's P&L was resampled")
    stakes, pnl = bets["stake"].to_numpy(), bets["pnl"].to_numpy()
    liabilities = stakes * (bets["odds"].to_numpy() - 1)
    # An each-way bet or a boost can lose or win more than its stake and odds say.
    risks = np.maximum(np.where(lays, liabilities, stakes), -pnl)
    wins = np.maximum(np.where(lays, stakes, liabilities), pnl)
    finding = "Its results were redrawn as if the odds taken were fair, at its own stakes and at level ones"
    return OtherTest(p_at_fair_odds(pnl, risks, wins, events), finding)


def _deposits(claim: Claim) -> dict[str, str]:
    """Money that is paid in each month looks like the surest of edges."""
    ledger, results = claim.account.ledger, claim.results
    if not (claim.real and isinstance(results, Curves) and results.may_hide_deposits):
        return {}
    jumps = np.flatnonzero(ledger.returns > -1.5 * min(ledger.returns.min(), 0))
    sizes = ledger.pnl[jumps]
    alike = jumps[np.abs(sizes / np.median(sizes) - 1) < 0.35] if len(jumps) else jumps
    if not _FEWEST_DEPOSITS <= len(alike) < len(ledger.times) / 4 or len(alike) < len(jumps) / 2:
        return {}
    told = (
        f"{len(alike)} gains of about {np.median(sizes):,.0f}, from {format_time(ledger.times[alike[0]])} on, dwarf "
        "every loss, as deposits would. Add a column of `deposits`, with 0 where there were none."
    )
    return {"whole record": told}


def _is_real(claim: Claim) -> Check:
    if claim.results.kind == "trials":
        detail = "A table of trials is a backtest, and one that cannot be run again here."
        return Check("real trading", False, detail)
    if not claim.real:
        detail = "It is taken as a backtest. It cannot be run again here, so no look-ahead or unlisted try would show."
        remedy = "If these were real trades, say so with --real (real=True)."
        return Check("real trading", False, detail, remedy)
    deposits = ", with no deposit among its gains" if claim.results.kind == "equity" else ""
    detail = (
        f"Taken on trust: it is real trading, and the whole of it{deposits}. No account, loser or early month was "
        "left out."
    )
    return Check("real trading", True, detail)


def _advised(verdict: Verdict, claim: Claim, case: Case) -> Verdict:
    failed = {check.name for check in verdict.checks if not check.passed}
    is_backtest, beats_luck = "real trading" in failed, (verdict.p_value or 0) <= ALPHA
    sharpe = case.expected.sharpe if case.expected else 0.0
    if not failed:
        return replace(
            verdict, next_step="Carry on unchanged, and size it for the low end of what to expect."
        )
    if case.objections:
        return replace(verdict, next_step="Complete the record, and verify it again.")
    if is_backtest and sharpe > _UNBELIEVABLE_SHARPE and (verdict.p_value or 0) < _UNBELIEVABLE_P:
        detail = f"A backtest with a Sharpe ratio of {sharpe:.1f} has nearly always seen the future, or paid no costs."
        checks = (*verdict.checks, Check("believable", False, detail))
        return replace(verdict, checks=checks, finding="untrustworthy", expected=None, next_step=_RERUN)
    if "covers costs" in failed and "profit" not in failed:
        step = "Give your true `costs`, since usual ones take all its profit."
        return replace(verdict, finding="no edge", next_step=step)
    if verdict.finding == "no edge":
        return verdict
    if is_backtest:
        step = _RERUN
    elif claim.lacks_twin and not beats_luck and "profit" not in failed:
        step = "Give the `prices` of what it traded, so that skill can be told from a rising market."
    else:
        step = "Keep the stakes small, and verify it again once the record is much longer."
    return replace(verdict, finding="too little evidence", next_step=step)
