"""`verify`, from an export to its result."""

import math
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
from truetune.audit.effective import Worth, effective_count
from truetune.audit.expected import growth_of
from truetune.audit.finished import evidence_of
from truetune.audit.overfit import Overfit, overfit_probability
from truetune.audit.verdict import Check
from truetune.core.arrays import Floats
from truetune.core.costs import BASIS_POINT, AnnualRate, CostModel
from truetune.core.errors import InputError, NotSupported, RunError
from truetune.core.metrics import block_edges, measure, rate_per_period
from truetune.core.objective import Objective, State
from truetune.core.report_items import Chart, ReportItem, Series, Table
from truetune.core.seeds import stream
from truetune.core.settings import Settings
from truetune.core.space import Space
from truetune.core.venue import StrategySpec
from truetune.io.documents import write_bytes, write_csv, write_json
from truetune.io.files import claimed
from truetune.io.tables import file_stem
from truetune.report.contents import Graded
from truetune.report.page import page
from truetune.runs.code import StudyFiles
from truetune.runs.folder import EQUITY, REPORT, RESULT_FILES, TRADES
from truetune.runs.result import Result
from truetune.runs.verifying.account import (
    Account,
    Terms,
    account_of_curve,
    account_of_trades,
    commissions,
    completed,
    on_even_periods,
    periods_per_year,
)
from truetune.runs.verifying.identity import enter_results
from truetune.runs.verifying.judging import Claim, judge
from truetune.runs.verifying.market import Market
from truetune.runs.verifying.reading import Closed, Curves, ResultsOptions, read_results
from truetune.venues.bars.data import BarData
from truetune.venues.bars.venue import DEFAULT_COSTS, BarVenue

VERDICT, FORMAT_VERSION = "verdict.json", 1
_USUAL_COMMISSION = 0.05
_COMMISSIONS, _FURTHER_BPS = (0.02, _USUAL_COMMISSION), (2, 5, 10, 25)
_MOST_FOR_OVERFIT, _FEWEST_FOR_OVERFIT = 500, 32  # trials; periods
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

    def trial_columns(self) -> dict[str, Any]:
        return {"trial": [*self.trial_sharpes], "sharpe": [*self.trial_sharpes.values()]}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"kind": self.kind, "real": self.real}


@dataclass(frozen=True)
class _Trials:
    """What a table of trials shows about the search."""

    sharpes: Floats  # a period
    effective: float = 1.0
    overfit: Overfit | None = None

    @classmethod
    def of(cls, excess: Floats) -> "_Trials":
        spreads = excess.std(axis=1, ddof=1)
        sharpes = np.divide(
            excess.mean(axis=1), spreads, out=np.full(len(excess), np.nan), where=spreads > 1e-15
        )
        if len(excess) == 1:
            return cls(sharpes)
        edges = block_edges(excess.shape[1])
        blocks = np.stack([np.add.reduceat(each, edges[:-1], axis=1) for each in (excess, excess**2)], axis=1)
        lengths, overfit = np.diff(edges).astype(np.float64), None
        if excess.shape[1] >= _FEWEST_FOR_OVERFIT:
            sample = stream(0, "overfit").permutation(len(blocks))[:_MOST_FOR_OVERFIT]
            overfit = overfit_probability(blocks[sample].astype(np.float32), lengths)
        return cls(sharpes, effective_count([blocks[:, 0]], lengths, 0), overfit)

    @property
    def best(self) -> int:
        return int(np.nan_to_num(self.sharpes, nan=-np.inf).argmax())

    @property
    def spread(self) -> float | None:
        known = self.sharpes[np.isfinite(self.sharpes)]
        return float(known.std(ddof=1)) if len(known) > 1 else None


def run_verify(source: Any, prices: Any, settings: VerifySettings, out: Path | None) -> Verification:
    if out:
        _require_room(out)
    results, risk_free = read_results(source, settings.read), settings.risk_free
    terms = Terms(settings.capital, settings.costs or CostModel(), risk_free, _market(prices, results))
    trials, pick, sharpes = _Trials(np.zeros(1)), {}, {}
    if isinstance(results, Closed):
        results = completed(results, terms)
        account = account_of_trades(results, terms)
    else:
        results = on_even_periods(results, terms.market)
        if len(results.times) < 2:
            raise InputError("the results all lie in one period, which can show nothing")
        year = periods_per_year(results.times)
        trials = _Trials.of(results.returns - rate_per_period(risk_free, year))
        account = account_of_curve(results, trials.best, terms)
        if results.kind == "trials":
            pick = {"trial": results.names[trials.best]}
            sharpes = dict(zip(results.names, (trials.sharpes * math.sqrt(year)).tolist(), strict=True))
    ledger, tried = account.ledger, max(settings.trials, len(trials.sharpes))
    tries = trials.effective * tried / len(trials.sharpes)
    claim = Claim(results, account, settings.real and results.kind != "trials", tries, risk_free)
    name = file_stem(Path(source)) if isinstance(source, str | os.PathLike) else results.kind
    entered, charge = None, Charge()
    if results.dated:
        seen = terms.market.data if terms.market and not claim.real else None
        gains = ledger.returns if isinstance(results, Curves) else _booked(account)
        entered, charge = enter_results(name, ledger, gains, Worth(tried, tries, tries), seen)
    verdict = judge(claim, charge, entered.spent.looks if entered else 1, _covers_costs(claim, settings))
    if entered:
        entered.judge(verdict)
    verification = Verification(
        name=name,
        about=(_about(claim, pick),),
        window_names={SEARCH: "Record"},
        space=Space({}, pick),
        objective=Objective("sharpe", False),
        pick=[pick],
        grades={SEARCH: _graded(account, risk_free)},
        audit=verdict,
        evidence=evidence_of({SEARCH: ledger}, risk_free, tried, tries, trials.spread, trials.overfit),
        report_items=(*_cost_tables(claim), *_trial_charts(sharpes)),
        notes=(*results.notes, *ledger.notes, *_caveats(claim, tried)),
        folder=out,
        kind=results.kind,
        real=claim.real,
        trial_sharpes=sharpes,
    )
    if out:
        _save(verification, out)
    return verification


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


def _booked(account: Account) -> Floats:
    """The P&L by period of exit, which is the same with or without prices."""
    ledger = account.ledger
    exits = (
        np.searchsorted(ledger.times, ledger.trades["exit_time"].to_numpy().view(np.int64), side="right") - 1
    )
    return np.bincount(exits, ledger.trades["pnl"] + ledger.trades["costs"], len(ledger.times)).astype(
        np.float64
    )


def _graded(account: Account, risk_free: float) -> Graded:
    ledger, twins = account.ledger, {}
    if account.market is not None:
        figures = {
            "trades": 1.0,
            "wins": float(account.market.sum() > 0),
            "worst_case": np.nan,
            "twin_return": 0.0,
        }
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
        what += f"; the best of its {len(results.names):,} is {pick['trial']}"
    return f"{'Real trading' if claim.real else 'A backtest made elsewhere'}: {what}"


def _caveats(claim: Claim, tried: int) -> list[str]:
    notes, ledger = [], claim.account.ledger
    if tried == 1 and not claim.real:
        notes.append(
            "It is taken to be the only thing that was tried; give `trials` if it was the best of several."
        )
    if claim.account.market is not None and ledger.twin_returns.std() < 0.2 * ledger.returns.std():
        notes.append("Its returns hardly follow these prices. If it traded others, this twin proves nothing.")
    if isinstance(claim.results, Closed) and claim.lacks_twin and claim.results.has_entries:
        notes.append("Each trade counts when it closed, so the drawdown misses losses that were open.")
    return notes


def _profit_after(claim: Claim, cost: float) -> float:
    """After a further commission on bets, or else a further share of the value traded."""
    ledger = claim.account.ledger
    paid = (
        commissions(ledger.trades, cost).sum()
        if claim.results.kind == "bets"
        else cost * ledger.turnover.sum()
    )
    return float(ledger.equity[-1] - ledger.equity[0] - paid)


def _covers_costs(claim: Claim, settings: VerifySettings) -> list[Check]:
    """An exchange lists bets before its commission. A real broker's trades may truly be free."""
    results, is_bets = claim.results, claim.results.kind == "bets"
    if (
        not (isinstance(results, Closed) and results.is_gross)
        or settings.costs
        or (claim.real and not is_bets)
    ):
        return []
    cost = _USUAL_COMMISSION if is_bets else DEFAULT_COSTS.fee + DEFAULT_COSTS.slippage
    usual = f"a commission of {cost:.0%}" if is_bets else f"{cost / BASIS_POINT:.0f} bp a side"
    profit = _profit_after(claim, cost)
    detail = f"Its figures are before costs. After {usual} it {'makes' if profit > 0 else 'loses'} {abs(profit):,.2f}."
    return [
        Check("covers costs", profit > 0, detail, "" if profit > 0 else "Give `costs` if yours are lower.")
    ]


def _cost_tables(claim: Claim) -> list[ReportItem]:
    ledger = claim.account.ledger
    if not ledger.turnover.any():
        return []
    further = {f"{bps} bp a side more": bps * BASIS_POINT for bps in _FURTHER_BPS}
    if claim.results.kind == "bets":
        further = {f"{rate:.0%} commission more": rate for rate in _COMMISSIONS}
    paid = (
        f"as it stands, after {ledger.trades['costs'].sum():,.2f} listed"
        if len(ledger.trades)
        else "as it stands"
    )
    rows = [(name, f"{_profit_after(claim, cost):+,.2f}") for name, cost in {paid: 0.0, **further}.items()]
    caption = f"It traded {ledger.turnover.sum():,.0f} in all."
    return [Table("Profit under higher costs", ("Costs", "Profit"), rows, caption, headline=True)]


def _trial_charts(sharpes: Mapping[str, float]) -> list[ReportItem]:
    ranked = sorted((own, name) for name, own in sharpes.items() if math.isfinite(own))[::-1]
    if not ranked:
        return []
    values, names = zip(*ranked, strict=True)
    series = Series("trials", np.arange(1, len(values) + 1), np.array(values), "points", labels=names)
    caption = "Noise alone spreads trials out like this, so the best is always flattered."
    return [Chart("All the trials", caption, [series], "rank", "Sharpe ratio", wide=True)]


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
