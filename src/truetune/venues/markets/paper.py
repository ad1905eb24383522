"""Paper trading on markets: recorded bets stand at their stakes and prices, and only new quotes get new ones."""

from typing import Any

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import format_time, parse_duration
from truetune.core.errors import InputError
from truetune.core.paper import Paper, PaperFills, Recorded, decision_ids, period_returns, usual_age
from truetune.venues.markets.book import NO, YES, Book
from truetune.venues.markets.data import NEVER, ONE_SNAPSHOT, Panel, run_sums
from truetune.venues.markets.ledgers import Betting
from truetune.venues.markets.policy import ALL, BEST_EDGE
from truetune.venues.markets.selection import Wishes
from truetune.venues.markets.trading import WAITING

_ORDER = ["bin", "side", "probability", "fill", "edge", "stake", "shares"]


def resumed(panel: Panel, book: Book, wishes: Wishes, fresh: int, recorded: Recorded) -> tuple[Book, Wishes]:
    """The book with the recorded bets placed, and wishes only for new snapshots from the period `fresh` on."""
    rows, old = _recorded_bets(panel, recorded)
    sides, placed, fill = np.where(old["side"] == "yes", YES, NO), np.zeros_like(book.fill), book.fill.copy()
    placed[rows, sides], fill[rows, sides] = old["stake"], old["fill"]
    is_new = (panel.period >= fresh) & (run_sums(placed.sum(axis=1), panel.snapshots) == 0)
    stakes = wishes.stakes * is_new[: len(wishes.stakes)]
    book = book._replace(placed=placed, fill=fill, curve_fee=np.nan_to_num(book.curve_fee))
    return book, Wishes(np.where(is_new, wishes.chance, np.nan), stakes)


def paper_account(run: Betting, recorded: Recorded) -> Paper:
    panel, bets, bankroll = run.panel, run.bets, run.policy.bankroll
    rows, old = _recorded_bets(panel, recorded)
    stated = old[["probability", "edge"]].set_axis(rows).reindex(bets.row).reset_index(drop=True)
    decided = panel.quotes.time.copy()
    decided[rows] = old["time"]
    orders = run.orders.fillna(stated.astype(float)).assign(time=decided[bets.row])
    decisions, max_age = _purchases(run, orders), usual_age(panel.times)
    if run.is_sold.any():
        decisions = pd.concat([_sales(run, orders), decisions], ignore_index=True)
    row, time = decisions.pop("row").to_numpy(), decisions["time"].to_numpy()
    contract = panel.quotes.contract[row]
    late = (panel.next_row[row] >= 0) | (panel.contracts.settled[contract] != NEVER)
    ids = panel.contracts.id[contract]
    decisions = decisions.assign(
        late=late | (time < panel.times[-1] - max_age),
        closes=panel.contracts.closes[contract],
        fresh_until=time + max_age,
        contract_id=np.where(ids == "", decisions["instrument"] + ": " + decisions["bin"], ids),
        price=decisions["fill"],
        odds=1 / decisions["fill"],
        worst_odds=1 / decisions["worst_price"],
    )
    in_order = np.argsort(bets.row)
    return Paper(
        as_of=int(panel.times[-1]),
        max_age=max_age,
        decisions=decisions,
        trades=orders.drop(columns="time").iloc[in_order[run.is_filled[in_order]]],
        returns=period_returns(panel.times[run.window.periods], np.diff(run.equity) / bankroll),
        capital=bankroll,
        compounding=False,
        pinned=True,
        stakes_bound_loss=True,
        outcomes=lambda: _outcomes(run, orders, recorded),
        fills=lambda: _fills(run, decisions),
    )


def _purchases(run: Betting, orders: pd.DataFrame) -> pd.DataFrame:
    """The columns that say how an order is given are left out where the policy only ever takes an offer."""
    table = orders[["instrument", *_ORDER, "time"]].assign(
        stake=run.bets.ordered,
        shares=run.bets.ordered / run.fill,
        worst_price=_worst_prices(run, orders),
        row=run.bets.row,
    )
    if run.policy.rests:
        until = (orders["time"] + parse_duration(run.policy.bid_for)).map(format_time)
        return table.assign(action="bid", cancel_at=until)
    return table.assign(action="buy") if run.policy.exits else table


def _sales(run: Betting, orders: pd.DataFrame) -> pd.DataFrame:
    bets = run.bets
    table = orders[["instrument", "bin", "side", "shares"]].assign(
        fill=bets.sale,
        worst_price=bets.sale,
        stake=orders["shares"] * bets.sale,
        action="sell",
        row=bets.sold_at,
    )
    return table.assign(time=run.panel.quotes.time[bets.sold_at], reason=orders["exit_reason"])[run.is_sold]


def _worst_prices(run: Betting, orders: pd.DataFrame) -> Floats:
    """Up to where the bet keeps the edge that the policy asks for, after fees, and stays within its odds."""
    book, bets, rule = run.book, run.bets, run.policy.rule()
    fill, chance, edge = (orders[name].to_numpy() for name in ("fill", "probability", "edge"))
    if run.policy.rests or rule.selection > ALL:
        return np.asarray(fill)
    least = max(rule.least, 0) if rule.selection in (BEST_EDGE, ALL) else 0
    rate = book.curve_fee[bets.row, bets.side] / (fill * (1 - fill))
    # The edge falls fastest at the fill, so this errs on the safe side.
    slope = 1 + rate * (1 - 2 * fill) - book.commission * chance
    worst = fill + (edge if rule.by_value else edge - least) / slope
    if rule.by_value:
        worst = np.minimum(worst, chance / (1 + least))
    in_range = np.where((bets.side == NO) & book.in_odds, 1 - 1 / rule.max_odds, 1 / max(rule.min_odds, 1))
    return np.asarray(np.maximum(np.minimum(worst, in_range), fill))


def _outcomes(run: Betting, orders: pd.DataFrame, recorded: Recorded) -> pd.DataFrame:
    """An event is judged by its first orders alone: whether more followed may depend on how those fared."""
    panel, bank = run.panel, run.policy.bankroll
    known: Times = np.minimum(panel.contracts.closes, panel.contracts.settled)[run.contract]
    if run.policy.rests or run.policy.exits:  # then the next quote may already be its result
        following = panel.next_row[run.bets.row]
        known = np.where(following >= 0, np.minimum(known, panel.quotes.time[following]), known)
    bets = orders.assign(
        group=run.group,
        in_time=recorded.recorded_at(orders["instrument"], orders["time"].tolist()) < known,
        is_open=run.is_open | (run.bets.ending == WAITING),
        stake=run.bets.ordered,
    )
    first = bets[bets["time"] == bets.groupby("group")["time"].transform("min")].groupby("group")
    lead = first["pnl"].sum().where(~first["is_open"].any()) / bank
    gain = bets["pnl"].where(~bets["is_open"]).groupby(bets["group"]).sum() / bank
    table = {
        "name": first["instrument"].min(),
        "time": first["time"].min(),
        "at_risk": first["stake"].sum() / bank,
    }
    return pd.DataFrame({**table, "gain": gain, "timing": gain, "lead": lead})[first["in_time"].all()]


def _fills(run: Betting, decisions: pd.DataFrame) -> PaperFills:
    """A sale is a purchase of the other side. The decisions have the sales first."""
    bets, sold = run.bets, np.count_nonzero(run.is_sold)
    own = np.append(np.flatnonzero(run.is_sold), np.arange(len(bets.row)))
    is_sale, shares = np.arange(len(own)) < sold, (bets.stake / run.fill)[own]
    table = decisions[["instrument", "contract_id", "bin", "time"]].assign(
        id=decision_ids(decisions["instrument"], decisions["time"]),
        side=np.where((bets.side[own] == YES) != is_sale, "yes", "no"),
        price=np.where(is_sale, 1 - decisions["price"], decisions["price"]),
        sign=1.0,
        quantity=shares,
        fee=bets.fees[own] / np.maximum(shares * (1 + run.is_sold[own]), 1e-300),
        pnl=np.where(is_sale, 0.0, bets.pnl[own]),
    )
    table = table[shares > 0]
    return PaperFills(table, float(table["price"] @ table["quantity"]), "chance")


def _recorded_bets(panel: Panel, recorded: Recorded) -> tuple[Ints, pd.DataFrame]:
    """The recorded bets, and the row of the quote that each one took."""
    bets: list[Any] = [{**bet, "market": name} for name, own in recorded.decisions.items() for bet in own]
    bets = [bet for bet in bets if bet.get("action") != "sell"]  # those follow from the quotes
    table = pd.DataFrame(bets, columns=["time", "market", *_ORDER])
    contracts, rows = panel.contracts, []
    for time, market, label in table[["time", "market", "bin"]].itertuples(index=False):
        # A snapshot that was bet on before all its bins had come now bears a later stamp.
        near = np.arange(*np.searchsorted(panel.quotes.time, [time, time + ONE_SNAPSHOT]))
        own = panel.quotes.contract[near]
        found = near[(contracts.market_name[own] == market) & (contracts.label[own] == label)]
        if not len(found):
            raise InputError(
                f"the journal bet on {market!r}, bin {label!r}, at {format_time(time)}, and the data no longer has "
                "that quote; keep old rows when adding new ones, or start another journal"
            )
        rows.append(found[0])
    return np.array(rows, np.int64), table
