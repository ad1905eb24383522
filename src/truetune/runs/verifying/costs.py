"""What finished results would have made under higher costs."""

from truetune.audit.verdict import Check
from truetune.core.costs import BASIS_POINT, CostModel
from truetune.core.report_items import ReportItem, Table
from truetune.runs.verifying.booking import commissions
from truetune.runs.verifying.judging import Claim
from truetune.runs.verifying.reading import Closed
from truetune.venues.bars.venue import DEFAULT_COSTS

_USUAL_COMMISSION = 0.05
_COMMISSIONS, _FURTHER_BPS = (0.02, _USUAL_COMMISSION), (2, 5, 10, 25)


def _profit_after(claim: Claim, cost: float) -> float:
    """After a further commission on bets, or else a further share of the value traded."""
    ledger = claim.account.ledger
    paid = commissions(ledger.trades, cost) if claim.results.kind == "bets" else cost * ledger.turnover
    return float(ledger.equity[-1] - ledger.equity[0] - paid.sum())


def covers_costs(claim: Claim, given: CostModel | None) -> list[Check]:
    """An exchange lists bets before its commission. A real broker's trades may truly be free."""
    results, is_bets = claim.results, claim.results.kind == "bets"
    if not (isinstance(results, Closed) and results.is_gross) or given or (claim.real and not is_bets):
        return []
    cost = _USUAL_COMMISSION if is_bets else DEFAULT_COSTS.fee + DEFAULT_COSTS.slippage
    usual = f"a commission of {cost:.0%}" if is_bets else f"{cost / BASIS_POINT:.0f} bp a side"
    profit = _profit_after(claim, cost)
    detail = f"Its figures are before costs. After {usual} it {'makes' if profit > 0 else 'loses'} {abs(profit):,.2f}."
    return [
        Check("covers costs", profit > 0, detail, "" if profit > 0 else "Give `costs` if yours are lower.")
    ]


def cost_tables(claim: Claim) -> list[ReportItem]:
    ledger = claim.account.ledger
    if not ledger.turnover.any():
        return []
    further = {f"{bps} bp a side more": bps * BASIS_POINT for bps in _FURTHER_BPS}
    if claim.results.kind == "bets":
        further = {f"{rate:.0%} commission more": rate for rate in _COMMISSIONS}
    paid = "as it stands" + (
        f", after {ledger.trades['costs'].sum():,.2f} listed" if len(ledger.trades) else ""
    )
    rows = [(name, f"{_profit_after(claim, cost):+,.2f}") for name, cost in {paid: 0.0, **further}.items()]
    caption = f"It traded {ledger.turnover.sum():,.0f} in all."
    return [Table("Profit under higher costs", ("Costs", "Profit"), rows, caption, headline=True)]
