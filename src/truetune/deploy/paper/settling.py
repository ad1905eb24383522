"""`settle`: book the journal's results, and judge them against the backtest, a twin and the real fills."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from truetune.audit.expected import Expected, drawdown_of, total_of
from truetune.core.clock import format_time
from truetune.core.errors import InputError
from truetune.core.ledger import growth_of
from truetune.core.report_items import Table
from truetune.deploy.paper.earning import ForwardTest, forward_test
from truetune.deploy.paper.orders import default_journal
from truetune.deploy.paper.real_fills import TrueCosts, true_costs
from truetune.deploy.paper.trader import open_trader
from truetune.deploy.registry.backtested import edge_over, judge
from truetune.deploy.registry.stored import StoredRun
from truetune.io.tables import Spelling
from truetune.runs.printed import Printed

_STANDINGS = {
    "below": "Below its backtest: the returns have fallen short by more than chance explains.",
    "within": "Within its backtest: chance can explain the difference so far.",
    "above": "Above its backtest, by more than chance explains.",
}
_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Settlement(Printed):
    """A paper account's results, beside what its backtest predicted.

    `standing` is "below", "within" or "above" the backtest, by a test that may be read every day; or None.
    """

    strategy: str
    as_of: str
    periods: int
    closed_trades: int
    newly_closed: int
    open_trades: int
    closed_pnl: float
    total_return: float  # open trades count at their last prices, where the venue has one
    max_drawdown: float
    expected: Expected | None
    standing: str | None
    forward: ForwardTest | None  # for a run that is not promoted
    true_costs: TrueCosts | None
    decisions: dict[str, int]  # how many in all, and with each flag
    journal: str
    notes: list[str]
    trades: pd.DataFrame
    fills: pd.DataFrame | None

    def parts(self) -> list[str | Table]:
        told = (
            f"{self.strategy}, {self.periods:,} period(s) to {self.as_of}: {self.closed_trades:,} closed trade(s), "
            f"{self.newly_closed:,} newly booked, made {self.closed_pnl:,.2f}; {self.open_trades:,} still open."
        )
        usual = self.expected
        rows = [
            (
                "Return",
                f"{self.total_return:+.2%}",
                f"{usual.low:+.2%} to {usual.high:+.2%}" if usual else "-",
            ),
            ("Drawdown", f"{self.max_drawdown:.2%}", f"under {usual.drawdown:.2%}" if usual else "-"),
        ]
        if self.true_costs:
            rows.append(("Return at true costs", f"{self.true_costs.total_return:+.2%}", "-"))
        parts: list[str | Table] = [told, Table("", ("", "Paper", "Usual for the backtest"), rows)]
        if self.standing:
            parts.append(_STANDINGS[self.standing])
        if self.forward:
            parts.append(f"On new data: {self.forward.verdict}. {self.forward.reason}")
        if self.true_costs and self.fills is not None:
            parts += [_dearest(self.fills), self.true_costs.reason]
        return [*parts, *self.notes]


def _dearest(fills: pd.DataFrame) -> Table:
    rows = [
        (fill["id"], f"{fill['paper_price']:.6g}", f"{fill['price']:.6g}", f"{fill['extra_cost']:+,.2f}")
        for fill in fills.dropna(subset="id").nlargest(_SHOWN, "extra_cost").to_dict("records")
    ]
    return Table("The dearest fills", ("Order", "Paper price", "Real price", "Extra cost"), rows)


def run_settle(run: StoredRun, data: Any, path: Path | None, fills: Any, spelling: Spelling) -> Settlement:
    """Decisions that no `record-trades` has got to are recorded first, so that the results are of all the data."""
    run.require_winner()
    if not (path or default_journal(run)).is_file():
        raise InputError(f"there is no journal at {path or default_journal(run)}; run record-trades first")
    with open_trader(run, data, path, None) as trader:
        journal, feed = trader.journal, trader.read()
        paper = trader.apply(feed, with_clock=True)
        trader.record(feed, paper)
        before = _closed(journal.trades())
        journal.book(paper)
        booked, returns, counts = journal.trades(), journal.returns(), journal.flag_counts()
        forward = None if run.promoted else forward_test(run, journal)
    closed, notes = _closed(booked), trader.notes(feed, paper)
    moved = sum(not math.isclose(before[key], closed.get(key, math.inf), abs_tol=0.005) for key in before)
    flagged = [
        (moved, "booked trade(s) came out differently on today's data, and were booked again."),
        (counts["late"], "decision(s) were recorded too late to act on; they count as if they had been."),
        (
            counts["overridden"],
            "decision(s) were made under an override, which the backtest knows nothing of.",
        ),
    ]
    notes += [f"{count:,} {what}" for count, what in flagged if count]
    if not run.had_holdout:
        notes.append("The run had no hold-out, so the search dates are the benchmark, and they flatter.")
    total, growth = total_of(returns, paper.compounding), growth_of(returns, paper.compounding)
    expected, standing = judge(run, returns, paper.capital, paper.compounding)
    if expected is None and len(returns):
        notes.append("The backtest has too few periods to compare with.")
    costs, beside = None, None
    if fills is not None:
        costs, beside = true_costs(fills, spelling, paper, total, edge_over(run, paper))
        if costs.unmatched:
            first = beside["place"][beside["id"].isna()].iloc[0]
            unmatched = f"{costs.unmatched:,} fill(s) match no paper order"
            notes.append(f"{unmatched}, and are left out; first {first}.")
    trades = pd.DataFrame(booked, columns=paper.trades.columns)
    for name in ("entry_time", "exit_time"):
        trades[name] = pd.to_datetime(trades[name], format="ISO8601").dt.as_unit("ns")
    done = trades["exit_time"].notna()
    return Settlement(
        strategy=repr(run),
        as_of=format_time(paper.as_of),
        periods=len(returns),
        closed_trades=int(done.sum()),
        newly_closed=len(closed.keys() - before.keys()),
        open_trades=int((~done).sum()),
        closed_pnl=float(sum(closed.values())),
        total_return=total,
        max_drawdown=float(drawdown_of(growth)),
        expected=expected,
        standing=standing,
        forward=forward,
        true_costs=costs,
        decisions=counts,
        journal=str(journal.path),
        notes=notes,
        trades=trades,
        fills=beside,
    )


def _closed(trades: list[Mapping[str, Any]]) -> dict[tuple[str, str, int], float]:
    """The P&L of each closed trade, under its instrument, its entry time, and its rank among those alike."""
    found: dict[tuple[str, str, int], float] = {}
    for trade in trades:
        key = trade["instrument"], trade["entry_time"], 0
        while key in found:
            key = *key[:2], key[2] + 1
        if trade["exit_time"]:
            found[key] = trade["pnl"]
    return found
