"""A broker's fills set beside the paper ones, and what is left of the edge at those costs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.clock import DAY, SECOND
from truetune.core.errors import DataError, NotSupported
from truetune.core.paper import Paper, PaperFills
from truetune.io.tables import (
    NO_TIME,
    Column,
    Spelling,
    TextTable,
    holds_clocks,
    read_numbers,
    read_source,
    read_times,
)

# Name keys for each role, the likeliest first.
_ROLES = {
    role: keys.split()
    for role, keys in {
        "id": "decisionid clientorderid orderref customerorderref id orderid",
        "instrument": "contractid instrument symbol ticker marketticker contract pair market marketid",
        "selection": "selectionid bin outcomelabel selection",
        "time": "filltime filledat datetime timestamp tradedate matcheddate placeddate date time createdtime",
        "side": "side direction buysell bidtype action",
        "price": "fillprice filledprice avgprice averageprice avgfillprice tradeprice tprice pricematched "
        "matchedprice price odds",
        "quantity": "filledqty filledquantity quantity qty units shares contracts count size",
        "stake": "sizematched matched stake",
        "fee": "fee fees commission commissions commfee ibcommission costs",
    }.items()
}
_KNOWN = frozenset(key for keys in _ROLES.values() for key in keys)
_SIDES = dict.fromkeys(("buy", "b", "bot", "bought", "long", "cover", "back", "yes"), 1.0) | dict.fromkeys(
    ("sell", "s", "sld", "sold", "short", "lay", "l", "no"), -1.0
)
_FAR = 2.0  # a price this many times the paper one is in another unit


@dataclass(frozen=True)
class TrueCosts:
    """`extra_cost` is what the real fills cost beyond the paper ones, as a share of the value traded."""

    matched: int
    unmatched: int  # real fills with no paper one
    missed: int  # paper entries with no real fill, between the first and last that had one
    extra_cost: float
    break_even: float  # the extra cost that would leave no edge
    total_return: float  # the paper account's, at these costs and without the profit that was missed
    survives: bool
    reason: str


def _columns(table: TextTable) -> dict[str, Column]:
    roles = {role: found[0] for role, keys in _ROLES.items() if (found := table.find(keys))}
    if "price" not in roles or not ("id" in roles or {"time", "instrument"} <= roles.keys()):
        raise DataError(
            f"{table.source}: fills need a price, and either the order's id or a time and an instrument. Name the "
            f"columns so; they are: {', '.join(column.name for column in table.columns[:30])}"
        )
    return roles


def _rows(table: TextTable) -> pd.DataFrame:
    roles = _columns(table)
    rows = pd.DataFrame({"place": [table.place(row) for row in range(len(table))]})
    for role in ("id", "instrument", "selection", "side"):
        rows[role] = [text.casefold() for text in roles[role].text()] if role in roles else ""
    for role in ("price", "quantity", "stake", "fee"):
        rows[role] = read_numbers(table, roles[role]) if role in roles else np.nan
    rows["sign"] = rows["side"].str.split(r"[ _.]").str[0].map(_SIDES).astype(float)
    if "side" in roles:
        odd = (rows["sign"].isna() & (rows["side"] != "")).to_numpy()
        table.refuse(roles["side"], odd, "is no side; write buy, sell, back, lay, yes or no")
    elif (rows["quantity"] < 0).any():
        rows["sign"] = np.sign(rows["quantity"])
    if "fee" in roles:  # some brokers write what was paid as negative; otherwise that is a rebate
        rows["fee"] = rows["fee"].fillna(0) * (1 if (rows["fee"] > 0).any() else -1)
    rows["local"] = rows["utc"] = NO_TIME
    rows["has_clock"], rows["is_odds"] = True, roles["price"].key == "odds"
    if "time" in roles:
        clocks = [each for each in table.find(["time"]) if each is not roles["time"] and holds_clocks(each)]
        stamps = read_times(table, roles["time"], *clocks[:1])
        rows["local"], rows["utc"], rows["has_clock"] = stamps.local, stamps.utc, stamps.has_clock
    unfilled = (rows["quantity"] == 0) | (rows["stake"] == 0)
    if (blank := rows["price"].isna() & ~unfilled).any():
        raise table.fault(roles["price"], int(blank.argmax()), "is no price; fill it in or remove the row")
    return rows[~unfilled]


def read_fills(source: Any, spelling: Spelling) -> pd.DataFrame:
    tables = read_source(source, "the fills", spelling, _KNOWN)
    return pd.concat(map(_rows, tables), ignore_index=True)


def _matches(real: pd.DataFrame, paper: pd.DataFrame, patience: int) -> list[int]:
    """For each real fill, the row of the latest paper one of its order or instrument, and its side; or -1."""
    rows: dict[str, list[int]] = {}
    bins = paper["bin"].str.casefold() if "bin" in paper else pd.Series("", paper.index)
    for name in ("id", "instrument", "contract_id"):
        for row, key in enumerate(paper[name].str.casefold()):
            rows.setdefault(key, []).append(row)
            if name == "instrument" and "bin" in paper:
                rows.setdefault(f"{key}/{bins.iloc[row]}", []).append(row)
    times, found = paper["time"].to_numpy(), []
    signs = paper["side"].map(_SIDES).to_numpy() if "side" in paper else paper["sign"].to_numpy()
    markets = set(paper["instrument"][bins != "yes"].str.casefold()) if "bin" in paper else set()
    by_date = not (times % DAY).any()
    for fill in real.to_dict("records"):
        name = fill["instrument"]
        keys = [fill["id"], f"{name}/{fill['selection']}"]
        if not (fill["selection"] and name in markets):  # or it might pass for a bet on another bin
            keys += [name, name.replace(" ", "")]
        key = next((key for key in keys if key and key in rows), "")
        own = np.unique(np.array(rows.get(key, []), np.int64))
        if not (np.isnan(fill["sign"]) or ("side" in paper and fill["side"] == "buy")):  # NO is bought too
            own = own[signs[own] == fill["sign"]]
        if key != fill["id"]:
            moment = fill["local" if by_date else "utc"]
            until = moment + (SECOND if fill["has_clock"] else DAY - 1)
            own = own[(moment - patience <= times[own]) & (times[own] <= until)]
            if not fill["has_clock"] and len({*times[own][times[own] >= moment]}) > 1:
                raise DataError(
                    f"{fill['place']}: several orders were given that day; add the time or the id"
                )
            own = own[times[own] == times[own].max(initial=NO_TIME)]
        found.append(int(own[0]) if len(own) else -1)
    return found


def _in_paper_units(real: pd.DataFrame, paper: pd.DataFrame, quoted_in: str) -> tuple[Floats, Floats]:
    """Prices and quantities. A bet becomes shares that pay 1, whether it is in odds, cents or chances."""
    price, quantity, stake = (np.abs(real[name].to_numpy(float)) for name in ("price", "quantity", "stake"))
    if quoted_in == "money":
        return np.copysign(price, paper["price"].to_numpy()), quantity
    against = real["side"].isin(("lay", "l", "sell", "s")).to_numpy() & (quoted_in == "chance")
    if quoted_in == "odds" or real["is_odds"].all():
        readings, stake = [1 / price], np.where(np.isnan(stake), quantity, stake)
        quantity = quantity * np.nan
    else:
        readings = [1 / price, price / 100] if (price > 1).any() else [price]
    wanted = np.where(against, 1 - paper["price"], paper["price"])
    price = min(readings, key=lambda each: float(np.abs(each - wanted).sum()))
    return np.where(against, 1 - price, price), np.where(np.isnan(quantity), stake / price, quantity)


def set_beside(real: pd.DataFrame, fills: PaperFills, patience: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each real fill with its paper one, NaN where it has none; and the paper entries that were missed."""
    table = fills.table.reset_index(drop=True)
    rows = np.array(_matches(real, table, patience), np.int64)
    if not (rows >= 0).any():
        example = f", such as {table['id'].iloc[0]}" if len(table) else ""
        raise DataError(
            f"none of the {len(real):,} fills matches one of the journal's {len(table):,}{example}; check their "
            "instruments, sides and times"
        )
    ours, theirs = table.iloc[rows[rows >= 0]], real[rows >= 0]
    price, quantity = _in_paper_units(theirs, ours, fills.quoted_in)
    paper_price, sign = ours["price"].to_numpy(), ours["sign"].to_numpy()
    tolerance = _FAR**3 if fills.multiplier > 1 or fills.quoted_in != "money" else _FAR**0.9
    if (far := np.abs(np.log(price / paper_price)) > np.log(tolerance)).any():
        at = int(far.argmax())
        raise DataError(
            f"{theirs['place'].iloc[at]}: the price is {price[at]:g}, and on paper {paper_price[at]:g}; give it in "
            "the data's unit, and adjusted for any split since"
        )
    sized = ours["quantity"].fillna(table["quantity"].median()).to_numpy()
    units = np.where(np.isnan(quantity), sized, quantity) * np.asarray(
        ours.get("multiplier", fills.multiplier)
    )
    paper_fee = ours["fee"].to_numpy() * units
    fee = np.where(theirs["fee"].isna(), paper_fee, theirs["fee"])
    shown = np.reciprocal if fills.quoted_in == "odds" else np.asarray
    beside = {
        "id": ours["id"].to_numpy(),
        "instrument": ours["instrument"].to_numpy(),
        "time": ours["time"].to_numpy().view("M8[ns]"),
        "paper_price": shown(paper_price),
        "price": shown(price),
        "value": np.abs(paper_price) * units,
        "paper_fee": paper_fee,
        "fee": fee,
        "extra_cost": sign * (price - paper_price) * units + fee - paper_fee,
    }
    between = table["time"].between(ours["time"].min(), ours["time"].max())
    missed = table[between & (table["pnl"].fillna(0) != 0)].drop(ours.index, errors="ignore")
    return real[["place"]].join(pd.DataFrame(beside, theirs.index)), missed


def true_costs(
    source: Any, spelling: Spelling, paper: Paper, total_return: float, edge: float
) -> tuple[TrueCosts, pd.DataFrame]:
    """`edge` is the profit to expect of the paper account's periods, as a share of its opening capital."""
    if paper.fills is None:
        raise NotSupported("comparing real fills", "this venue")
    fills = paper.fills()
    table, missed = set_beside(read_fills(source, spelling), fills, paper.max_age)
    extra = float(table["extra_cost"].sum() / table["value"].sum())
    traded = fills.traded / paper.capital
    # Fills that are missed when the price runs away are a cost too. Missing losers is luck.
    forgone = max(float(missed["pnl"].sum()), 0.0) / paper.capital
    break_even = (edge - forgone) / traded
    matched, survives = int(table["id"].notna().sum()), bool(extra < break_even)
    reason = (
        f"{matched:,} real fill(s) cost {abs(extra) * 1e4:,.1f} bp {'less' if extra < 0 else 'more'} than on paper"
        + (f", and {len(missed):,} entries were missed. " if len(missed) else ". ")
        + (
            f"The edge {'survives' if survives else 'does not survive'} that: it breaks even at "
            f"{break_even * 1e4:,.1f} bp more."
            if edge > 0
            else "There is no edge to survive: the backtest and the paper account show none even on paper."
        )
    )
    costs = TrueCosts(
        matched=matched,
        unmatched=len(table) - matched,
        missed=len(missed),
        extra_cost=extra,
        break_even=break_even,
        total_return=total_return - extra * traded - forgone,
        survives=survives and edge > 0,
        reason=reason,
    )
    return costs, table
