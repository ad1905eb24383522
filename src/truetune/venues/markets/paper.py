"""Paper trading on markets: recorded bets stand at their stakes and prices, and only new quotes get new ones."""

from typing import Any

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import Window, format_time
from truetune.core.errors import InputError
from truetune.core.paper import Paper, PaperFills, Recorded, decision_ids, period_returns, usual_age
from truetune.venues.markets.book import NO, YES, Book
from truetune.venues.markets.data import NEVER, ONE_SNAPSHOT, Panel, run_sums
from truetune.venues.markets.forecasts import MarketOrders
from truetune.venues.markets.kernel import FIGURES, Bets, simulate
from truetune.venues.markets.ledgers import Betting
from truetune.venues.markets.policy import Policy

_ORDER = ["bin", "side", "probability", "fill", "edge", "stake", "shares"]


def paper_account(panel: Panel, book: Book, orders: MarketOrders, fresh: Window, recorded: Recorded) -> Paper:
    """New bets are made only in the `fresh` periods."""
    end, policy = len(panel.times), orders.policy
    window = Window(max(int(np.searchsorted(panel.times, recorded.start)), orders.first_period), end)
    chance, row = np.full(len(panel.payout), np.nan), panel.periods[max(fresh.start, window.start)]
    chance[row:] = orders.forecast.chance[row:]

    rows, old = _recorded_bets(panel, recorded)
    sides, placed, fill = np.where(old["side"] == "yes", YES, NO), np.zeros_like(book.fill), book.fill.copy()
    placed[rows, sides], fill[rows, sides] = old["stake"], old["fill"]
    chance[run_sums(placed.sum(axis=1), panel.snapshots) > 0] = np.nan
    book = book._replace(placed=placed, fill=fill, curve_fee=np.nan_to_num(book.curve_fee))
    equity, figures = np.full(len(window) + 1, policy.bankroll), np.empty(len(FIGURES))
    marks = panel.marks(end)
    bets = simulate(book, chance, marks, policy.rule(), window, equity, figures)

    trades = Betting(panel, book, window, chance, bets, equity, {}).trades()
    stated = old[["probability", "edge"]].set_axis(rows).reindex(bets.row).reset_index(drop=True)
    trades = trades.fillna(stated.astype(float))
    decided = panel.quotes.time.copy()
    decided[rows] = old["time"]
    time, contract = decided[bets.row], panel.quotes.contract[bets.row]
    newest = panel.latest(np.arange(len(chance), dtype=np.float64), end)[contract]
    late = (bets.row < newest) | (panel.contracts.settled[contract] != NEVER)
    late |= time < panel.times[-1] - (max_age := usual_age(panel.times))
    ids, worst = panel.contracts.id[contract], _worst_prices(book, bets, trades, policy)
    decisions = trades[["instrument", *_ORDER]].assign(
        time=time,
        late=late,
        closes=panel.contracts.closes[contract],
        fresh_until=time + max_age,
        contract_id=np.where(ids == "", trades["instrument"] + ": " + trades["bin"], ids),
        price=trades["fill"],
        worst_price=worst,
        odds=1 / trades["fill"],
        worst_odds=1 / worst,
    )
    return Paper(
        as_of=int(panel.times[-1]),
        max_age=max_age,
        decisions=decisions,
        trades=trades.iloc[np.argsort(bets.row)],
        returns=period_returns(panel.times[window.periods], np.diff(equity) / policy.bankroll),
        capital=policy.bankroll,
        compounding=False,
        pinned=True,
        stakes_bound_loss=True,
        outcomes=lambda: _outcomes(panel, contract, trades.assign(time=time), recorded, policy.bankroll),
        fills=lambda: _fills(decisions, trades),
    )


def _worst_prices(book: Book, bets: Bets, trades: pd.DataFrame, policy: Policy) -> Floats:
    """Up to where the bet keeps the edge that the policy asks for, after fees."""
    fill, chance, edge = (trades[name].to_numpy() for name in ("fill", "probability", "edge"))
    excess = np.maximum(edge - (0 if policy.rule().top_bin else max(policy.min_edge, 0)), 0)
    rate = book.curve_fee[bets.row, bets.side] / (fill * (1 - fill))
    # The edge falls fastest at the fill, so this errs on the safe side.
    worst: Floats = fill + excess / (1 + rate * (1 - 2 * fill) - book.commission * chance)
    return worst


def _outcomes(
    panel: Panel, contract: Ints, bets: pd.DataFrame, recorded: Recorded, bank: float
) -> pd.DataFrame:
    """An event is judged by its first bets alone: whether more followed may depend on how those fared."""
    contracts = panel.contracts
    known: Times = np.minimum(contracts.closes, contracts.settled)[contract]
    bets = bets.assign(
        group=contracts.group[contract],
        in_time=recorded.recorded_at(bets["instrument"], bets["time"].tolist()) < known,
        is_open=bets["exit_time"].isna(),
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


def _fills(decisions: pd.DataFrame, trades: pd.DataFrame) -> PaperFills:
    table = decisions[["instrument", "contract_id", "bin", "side", "time", "price"]].assign(
        id=decision_ids(decisions["instrument"], decisions["time"]),
        sign=1.0,
        quantity=trades["shares"],
        fee=trades["fees"] / trades["shares"],
        pnl=trades["pnl"],
    )
    return PaperFills(table, float(trades["stake"].sum()), "chance")


def _recorded_bets(panel: Panel, recorded: Recorded) -> tuple[Ints, pd.DataFrame]:
    """The recorded bets, and the row of the quote that each one took."""
    bets: list[Any] = [{**bet, "market": name} for name, own in recorded.decisions.items() for bet in own]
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
