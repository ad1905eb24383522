"""`verify`, from an export to its result."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from truetune.audit.case import SEARCH
from truetune.audit.charges import Charge
from truetune.audit.finished import evidence_of
from truetune.audit.verdict import Check, Verdict
from truetune.core.costs import AnnualRate, CostModel
from truetune.core.errors import InputError, NotSupported, RunError
from truetune.core.ledger import growth_of
from truetune.core.metrics import measure
from truetune.core.objective import Objective, State
from truetune.core.settings import Settings
from truetune.core.space import Space
from truetune.core.venue import StrategySpec
from truetune.io.documents import write_bytes, write_csv, write_json
from truetune.io.files import claimed
from truetune.io.tables import file_stem
from truetune.report.contents import Graded, traded_prices
from truetune.report.page import page
from truetune.runs.code import StudyFiles
from truetune.runs.folder import EQUITY, REPORT, RESULT_FILES, TRADES
from truetune.runs.result import Result
from truetune.runs.verifying.account import (
    Account,
    Terms,
    account_of_curve,
    on_even_periods,
)
from truetune.runs.verifying.booking import account_of_trades, completed
from truetune.runs.verifying.costs import cost_tables, covers_costs
from truetune.runs.verifying.identity import enter_results
from truetune.runs.verifying.judging import Claim, judge
from truetune.runs.verifying.market import Market
from truetune.runs.verifying.reading import Closed, Curves, ResultsOptions, read_results
from truetune.runs.verifying.trial_table import TrialTable, trial_charts
from truetune.venues.bars.data import BarData
from truetune.venues.bars.venue import BarVenue

VERDICT, FORMAT_VERSION = "verdict.json", 1
_KINDS = {"equity": "an equity curve", "pnl": "P&L by period", "trials": "a table of trials"}


class VerifySettings(Settings):
    real: bool = False
    trials: int = Field(1, ge=1)
    capital: float | None = Field(None, gt=0)
    costs: CostModel | None = None
    risk_free: AnnualRate = 0.0
    read: ResultsOptions = ResultsOptions()


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Verification(Result):
    """What `verify` returns. `metrics`, `equity` and `trades` are of the whole record, and `evidence` has the
    deflated Sharpe ratio, the overfit probability, the intervals and the break-even cost.

    `kind` is what the results were read as: "returns", "equity", "pnl", "trials", "trades", "fills" or "bets".
    """

    kind: str
    real: bool
    trial_sharpes: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_chosen(self) -> bool:
        return bool(self.evidence and self.evidence.trials > 1)

    def trial_columns(self) -> dict[str, Any]:
        return {"trial": [*self.trial_sharpes], "sharpe": [*self.trial_sharpes.values()]}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"kind": self.kind, "real": self.real}


def run_verify(source: Any, prices: Any, settings: VerifySettings, out: Path | None) -> Verification:
    if out:
        _require_room(out)
    results, risk_free = read_results(source, settings.read), settings.risk_free
    market = _market(prices, results)
    claim = _claim(
        results, Terms(settings.capital, settings.costs or CostModel(), risk_free, market), settings
    )
    name = file_stem(Path(source)) if isinstance(source, str | os.PathLike) else results.kind
    verdict = _judged(claim, name, market, covers_costs(claim, settings.costs))
    ledger, table = claim.account.ledger, claim.table
    pick = {"trial": results.names[table.best]} if isinstance(results, Curves) and table.count > 1 else {}
    grades = {SEARCH: _graded(claim.account, risk_free)}
    verification = Verification(
        name=name,
        about=(_about(claim, pick),),
        window_names={SEARCH: "Record"},
        space=Space({}, pick),
        objective=Objective("sharpe", False, risk_free=risk_free),
        pick=[pick],
        grades=grades,
        prices=traded_prices(market.data, grades) if market else (),
        audit=verdict,
        evidence=evidence_of(
            {SEARCH: ledger}, risk_free, claim.tried, claim.tries, table.spread, table.overfit
        ),
        report_items=(*cost_tables(claim), *trial_charts(table.sharpes)),
        notes=(*claim.results.notes, *ledger.notes, *_caveats(claim)),
        folder=out,
        kind=results.kind,
        real=claim.real,
        trial_sharpes=table.sharpes,
    )
    if out:
        _save(verification, out)
    return verification


def _claim(results: Curves | Closed, terms: Terms, settings: VerifySettings) -> Claim:
    if isinstance(results, Closed):
        results, table = completed(results, terms), TrialTable()
        account = account_of_trades(results, terms)
    else:
        results = on_even_periods(results, terms.market)
        if len(results.times) < 2:
            raise InputError("the results all lie in one period, which can show nothing")
        table = TrialTable.of(results, terms.risk_free)
        account = account_of_curve(results, table.best, terms)
    real = settings.real and results.kind != "trials"
    return Claim(results, account, table, real, max(settings.trials, table.count), terms.risk_free)


def _judged(claim: Claim, name: str, market: Market | None, further: list[Check]) -> Verdict:
    """Results with no dates cannot be known again, and so stay out of the history."""
    if not claim.results.dated:
        return judge(claim, Charge(), 1, further)
    entered, charge = enter_results(name, claim, market.data if market and not claim.real else None)
    entered.judge(verdict := judge(claim, charge, entered.spent.looks, further))
    return verdict


def _market(prices: Any, results: Curves | Closed) -> Market | None:
    if prices is None:
        return None
    if results.kind == "bets":
        raise NotSupported("prices", "bets", "they are tested against their own odds")
    if not results.dated:
        raise InputError("the results have no dates, so they cannot be set beside prices; add their dates")
    table = prices.to_frame("close") if isinstance(prices, pd.Series) else prices
    data = BarVenue({"costs": "free"}, StudyFiles(Path.cwd()), StrategySpec()).load(table)
    assert isinstance(data, BarData)
    return Market(data)


def _graded(account: Account, risk_free: float) -> Graded:
    ledger, twins = account.ledger, {}
    if account.market is not None:
        figures = {"trades": 1.0, "wins": float(account.market.sum() > 0), "twin_return": 0.0}
        figures["worst_case"] = np.nan
        equity = ledger.equity[0] * growth_of(account.market, compounding=True)
        twins["buy and hold"] = replace(
            ledger, equity=equity, figures=figures, compounding=True, trades=ledger.trades[:0]
        )
    metrics = measure(ledger, risk_free)
    of_twins = {name: measure(each, risk_free) for name, each in twins.items()}
    return Graded(ledger, {"score": metrics["sharpe"], **metrics}, State.COMPLETE, twins, of_twins)


def _about(claim: Claim, pick: Mapping[str, str]) -> str:
    results, ledger = claim.results, claim.account.ledger
    what = f"{_KINDS.get(results.kind, results.kind)}, {len(ledger.times):,} periods"
    if isinstance(results, Closed):
        what = f"{len(results.table):,} {'bets' if results.kind == 'bets' else 'trades'}"
    elif pick:
        what += f"; the best of its {claim.table.count:,} is {pick['trial']}"
    return f"{'Real trading' if claim.real else 'A backtest made elsewhere'}: {what}"


def _caveats(claim: Claim) -> list[str]:
    notes, ledger = [], claim.account.ledger
    if claim.tried == 1 and not claim.real:
        notes.append(
            "It is taken to be the only thing that was tried; give `trials` if it was the best of several."
        )
    if claim.account.market is not None and ledger.twin_returns.std() < 0.2 * ledger.returns.std():
        notes.append("Its returns hardly follow these prices. If it traded others, this twin proves nothing.")
    if isinstance(claim.results, Closed) and claim.lacks_twin and claim.results.has_entries:
        notes.append("Each trade counts when it closed, so the drawdown misses losses that were open.")
    return notes


def _require_room(out: Path) -> None:
    ours = (REPORT, TRADES, EQUITY) if (out / VERDICT).exists() else ()
    if taken := [name for name in RESULT_FILES if name not in ours and (out / name).exists()]:
        raise RunError(f"{out} holds a {taken[0]} that `verify` did not write; use another folder")


def _save(verification: Verification, out: Path) -> None:
    with claimed(out):
        write_json(out / VERDICT, {"format_version": FORMAT_VERSION, **verification.to_dict()})
        write_csv(out / TRADES, verification.trades.drop(columns="window"))
        write_csv(out / EQUITY, verification.equity.drop(columns="window"))
        write_bytes(out / REPORT, *page(verification))
