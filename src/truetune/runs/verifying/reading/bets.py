"""A list of bets: a bookmaker's or an exchange's export, or a spreadsheet."""

import numpy as np
import pandas as pd
from scipy.special import pdtrc

from truetune.core.arrays import Bools, Floats
from truetune.core.errors import DataError
from truetune.io.tables import NO_TIME, Column, read_numbers
from truetune.runs.verifying.reading.losses import LOST
from truetune.runs.verifying.reading.options import Roles
from truetune.runs.verifying.reading.results import UNDATED, Closed
from truetune.runs.verifying.reading.trades import (
    entries_and_exits,
    fees_of,
    finished,
    names_of,
    numbers,
    opening_balance,
    words,
)
from truetune.venues.markets.reading.odds_formats import are_fractions, as_decimal_odds

# The share of a bet that each result wins; below 0, the share that it loses.
_RESULTS = {
    1.0: r"w|win|won|winner|y|yes|true|1|1\.0",
    -1.0: rf"{LOST}|n|no|false|0|0\.0|-1|-1\.0",
    0.5: r"hw|half[ -]?(?:win|won)",
    -0.5: r"hl|half[ -]?(?:lose|loss|lost)",
    0.0: r"v|void|voided|p|push|refund|refunded|cancell?ed|nr|non[ -]?runner",
}
_UNSETTLED = r"|pending|open|unsettled|tbd"
_FREAK = 1e-3  # the chance of so many wins


def read_bets(roles: Roles) -> Closed:
    of_odds = roles.get("odds") or roles.need("price", "the odds")
    odds, how = _decimal_odds(roles, of_odds)
    stake = roles.get("stake") or roles.get("size")
    stakes = np.ones(len(odds)) if stake is None else np.abs(numbers(roles, stake))
    liabilities = stakes * (odds - 1)
    lays, is_exchange = _lays(roles, liabilities)
    risks, wins = np.where(lays, liabilities, stakes), np.where(lays, stakes, liabilities)
    shares, strange = _shares_won(roles)
    pnl, fees = _results(roles, risks, wins, shares, strange), fees_of(roles)
    settled = ~np.isnan(pnl) | ~np.isnan(shares)
    if result := roles.get("result"):
        roles.table.refuse(
            result, strange & ~settled, "is no result; write won, lost or void, or give its P&L"
        )
    if stake is not None:
        roles.table.refuse(stake, settled & ~(stakes > 0) & (pnl != 0), "is no stake; fill it in")
    roles.table.refuse(of_odds, settled & (pnl != 0) & np.isnan(odds), "is no odds; fill it in")
    _require_believable(roles, (pnl > wins / 2)[settled], odds[settled], lays[settled], how)
    won = pnl > 0
    in_full = bool(won.any() and np.median(np.abs(pnl[won] / wins[won] - 1)) < 0.005)
    if in_full:  # so any fees have not been taken off yet
        pnl = pnl - fees
    if not settled.any():
        raise DataError(f"{roles.table.source} holds no settled bet")
    entries, exits, dated = entries_and_exits(roles.of_rows(np.flatnonzero(settled)))
    table = pd.DataFrame(
        {
            "instrument": names_of(roles, "event"),
            "selection": names_of(roles, "selection"),
            "side": np.where(lays, "lay", "back"),
            "odds": odds,
            "stake": stakes,
            "costs": fees,
            "pnl": pnl,
        }
    )[settled]
    exits = exits if entries is None else np.where(exits == NO_TIME, entries, exits)
    table.insert(3, "entry_time", exits if entries is None else entries)
    table.insert(4, "exit_time", exits)
    notes = [f"The odds were read as {how}.", *([] if dated else [UNDATED])]
    if stake is None:
        notes.append("It has no stakes, so each bet is taken to stake 1.")
    if not settled.all():
        notes.append(f"{np.count_nonzero(~settled):,} bet(s) are not settled, and were left out.")
    return Closed(
        kind="bets",
        dated=dated,
        capital=opening_balance(roles, table),
        notes=tuple(notes),
        objections=_forgotten(roles, settled),
        table=finished(table, roles.table.source),
        has_entries=entries is not None,
        is_gross=is_exchange and in_full and not fees.any(),
    )


def _require_believable(roles: Roles, won: Bools, odds: Floats, lays: Bools, how: str) -> None:
    expected = np.nansum(np.where(lays, 1 - 1 / odds, 1 / odds))
    # Whole numbers may be cents, or American odds with no sign, and then a few bets are enough to show it.
    is_doubtful = how == "decimal" and not (odds % 1 > 0).any() and pdtrc(won.sum() - 1, expected) < _FREAK
    if won.sum() > 3 * expected + (0 if is_doubtful else 10):
        raise DataError(
            f"{roles.table.source}: {won.sum():,} of its {len(won):,} bets won, where odds read as {how} expect "
            f"{expected:,.0f}. Add any losers that are missing; or write American odds with their sign (+150), and "
            "prices in cents as shares (0.45)"
        )


def _forgotten(roles: Roles, settled: Bools) -> dict[str, str]:
    """Bets that are truly open lie at one end of a list. Those in its middle may be losers that nobody filled in."""
    before = np.cumsum(settled)
    inside = ~settled & (np.minimum(before, before[-1] - before) > max(before[-1] / 10, 5))
    if inside.sum() <= len(settled) ** 0.5 / 4:
        return {}
    told = (
        f"{inside.sum():,} bet(s) among the settled ones have no result, first at "
        f"{roles.table.place(int(inside.argmax()))}. Fill each in, or remove those that are still open."
    )
    return {"whole record": told}


def _decimal_odds(roles: Roles, column: Column) -> tuple[Floats, str]:
    odds, how = as_decimal_odds(roles.table, column, "odds"), "decimal"
    if odds is not None:
        how = "fractional" if are_fractions(column) else "American"
    elif np.nanmax(odds := read_numbers(roles.table, column), initial=0) < 1:
        odds, how = 1 / np.where(odds > 0, odds, np.nan), "prices from 0 to 1"
    mend = "write them all as decimal (2.5), fractional (6/4) or American (+150)"
    roles.table.refuse(column, odds <= 1, f"is not odds; {mend}")
    return odds, how


def _lays(roles: Roles, liabilities: Floats) -> tuple[Bools, bool]:
    """Which bets are lays, and whether the list is an exchange's. `liabilities` are theirs if they all were."""
    for column in roles.all("side") or roles.named(["bet"]):
        if (said := words(column)).isin(["back", "lay", "b", "l"]).any():
            if (lays := said.isin(["lay", "l"]).to_numpy()).any():
                strange = ~lays & ~said.isin(["back", "b"]).to_numpy()
                roles.table.refuse(column, strange, "is neither back nor lay; correct it")
            return lays, True
    for column in roles.named(["liability"]):  # a layer's own sheet need not say so
        if (lays := np.isclose(np.abs(numbers(roles, column)), liabilities, rtol=0.01)).mean() > 0.5:
            return lays, True
    return np.zeros(len(roles.table), bool), False


def _results(roles: Roles, risks: Floats, wins: Floats, shares: Floats, strange: Bools) -> Floats:
    """Each bet's P&L, and NaN while it is not settled."""
    worked_out = np.where(shares > 0, wins * shares, np.where(shares < 0, risks * shares, shares))
    if (money := roles.get("pnl") or roles.get("payout")) is None:
        roles.need("result", "each bet's result or P&L")
        return worked_out
    given = numbers(roles, money)
    if not roles.has("pnl") and not (given < 0).any():
        if not roles.has("result") and np.isnan(given).any():
            raise roles.table.fault(
                money, int(np.isnan(given).argmax()), "may be a lost bet or an open one; write 0 if lost"
            )
        includes_stake = np.nanmedian(np.append((given - wins - risks / 2)[given > 0], 1)) > 0
        given = np.where(includes_stake | (given == 0), given - risks, given)
        given = np.where(shares == 0, 0.0, given)
    elif (shares < 0).any() and not (given < 0).any():
        raise DataError(
            f"{roles.table.source}, column {money.name!r} shows no loss for any lost bet; if it is what each bet "
            "paid back, name it with --column payout=NAME"
        )
    unsettled = np.isnan(shares) & ~strange & roles.has("result") & ((given == 0) | np.isclose(given, -risks))
    return np.where(unsettled & ~np.isnan(shares).all(), np.nan, np.where(np.isnan(given), worked_out, given))


def _shares_won(roles: Roles) -> tuple[Floats, Bools]:
    """What the column of results says, and the rows where it says something else, such as "cashed out"."""
    shares = np.full(len(roles.table), np.nan)
    if (column := roles.get("result")) is None:
        return shares, np.zeros(len(shares), bool)
    said = words(column)
    for share, pattern in _RESULTS.items():
        shares[said.str.fullmatch(pattern).to_numpy()] = share
    for side in roles.all("side") if said.isin(["yes", "no"]).any() else ():
        shares[(words(side) == "no").to_numpy()] *= -1  # yes and no are then the market's answer
    return shares, np.isnan(shares) & ~said.str.fullmatch(_UNSETTLED).to_numpy()
