"""A list of trades, each with its result."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats, Times
from truetune.core.errors import DataError, some_of
from truetune.io.tables import NO_TIME, Column, read_numbers, read_percent, spelled_alike
from truetune.runs.verifying.reading.curves import running_total, wanders
from truetune.runs.verifying.reading.options import FEES, Roles, plain_name
from truetune.runs.verifying.reading.results import UNDATED, Closed, made_up_times

_TRANSFERS = r"balance|credit|deposit|withdraw|transfer|bonus"
_NEVER_FILLED = r"(?:buy|sell) (?:limit|stop)"
_NET = ("net", "profitabs", "pnlcomm", "pnlnet", "realizedpl", "fifopnl", "gainloss", "realizedgainloss")
_FIRST_SERIAL = 20_000  # 1954
_STAKE = 100.0  # in each trade, where only its return is given


def words(column: Column) -> "pd.Series[str]":
    return pd.Series(column.text(), dtype="str").str.normalize("NFKC").str.lower().str.strip(" .")


def numbers(roles: Roles, column: Column | None) -> Floats:
    """NaN throughout where there is no such column."""
    return np.full(len(roles.table), np.nan) if column is None else read_numbers(roles.table, column)


def fees_of(roles: Roles) -> Floats:
    """Exports write a fee with either sign. A swap may also be earned."""
    paid = []
    for column in roles.named(FEES):
        amounts, is_rate = read_percent(roles.table, column)
        mend = "write the fee in money, or remove the column and give --commission or --fee-bps"
        roles.table.refuse(column, is_rate & (np.abs(amounts) > 0), f"is a rate; {mend}")
        paid.append(np.abs(amounts))
    paid += [-numbers(roles, column) for column in roles.named(["swap", "swaps"])]
    fees: Floats = np.nansum([np.zeros(len(roles.table)), *paid], axis=0)
    return fees


def sides_of(roles: Roles) -> Floats:
    """1 for long or bought, -1 for short or sold, and NaN where it is not said."""
    for column in roles.all("side"):
        said = words(column).str.removesuffix(".0")
        if said.isin(["0", "1", "true", "false"]).all():
            signs = np.where(said.isin(["1", "true"]), 1.0, -1.0)
            if plain_name(column) == "isshort" or roles.named(["idx", "entryidx"]):  # freqtrade; vectorbt
                return -signs
            if not roles.has("pnl"):
                roles.table.refuse(column, signs < 0, "could be long or short; write that, or 1 and -1")
            return signs
        buys = said.str.contains(r"buy|bought|cover|^(?:b|l|bot|bto|btc|\+?1)$")
        buys |= said.str.contains(r"^(?!.*sell).*long")
        sells = said.str.contains(r"sell|sold|short|^(?:s|sld|sto|stc|-1)$")
        if (buys | sells).any():
            return np.select([buys.to_numpy(), sells.to_numpy()], [1.0, -1.0], np.nan)
    return np.full(len(roles.table), np.nan)


def names_of(roles: Roles, role: str = "instrument") -> NDArray[Any]:
    column = roles.get(role)
    return np.full(len(roles.table), "", dtype=object) if column is None else spelled_alike(column.text())


def require_one_currency(roles: Roles) -> None:
    if len(currencies := {*names_of(roles, "currency")} - {""}) > 1:
        raise DataError(
            f"{roles.table.source} has trades in {some_of(currencies)}, which cannot be added up; export one "
            "currency, or the account's value by day"
        )


def entries_and_exits(roles: Roles) -> tuple[Times | None, Times, bool]:
    """The entries' times if they are given, the exits', and whether these are real dates. An exit may be blank."""
    entry, exit_, plain = roles.get("entry_time"), roles.get("exit_time"), roles.stamps()
    if roles.has("exit_bar") and (exit_ is None or _counts_bars(exit_)):
        bars = [np.nan_to_num(numbers(roles, roles.get(role))) for role in ("entry_bar", "exit_bar")]
        return made_up_times(bars[0]) if roles.has("entry_bar") else None, made_up_times(bars[1]), False
    if entry is None and plain and (exit_ is not None or (len(plain) > 1 and plain[0].key == plain[1].key)):
        entry = plain.pop(0)  # MetaTrader names both of them Time
    if exit_ is None and not plain:
        entry, plain = None, [entry] if entry else []
    if (exit_ := exit_ or next(iter(plain), None)) is None:
        return None, made_up_times(np.arange(len(roles.table), dtype=float)), False
    entries, exits = roles.times(entry) if entry else None, roles.times(exit_)
    undated = (exits == NO_TIME) & (True if entries is None else entries == NO_TIME)
    roles.table.refuse(exit_, undated, "is no date; fill it in, or remove the row")
    if entries is not None:
        entries = np.where(entries == NO_TIME, exits, entries)
    return entries, exits, True


def _counts_bars(column: Column) -> bool:
    """As the times of a backtest on rows with no dates do. A spreadsheet's dates are larger."""
    return str(column.first()).isdecimal() and int(str(column.first())) < _FIRST_SERIAL


def read_trades(roles: Roles) -> Closed:
    roles, deposits = _without_transfers(roles)
    require_one_currency(roles)
    entries, exits, dated = entries_and_exits(roles)
    table, has_entries = _as_written(roles, exits if entries is None else entries, exits), entries is not None
    if (opens := _opening_rows(roles)) is not None:
        table, has_entries = _paired(table, names_of(roles, "trade"), opens), True
    notes = [] if dated else [UNDATED]
    if (is_open := table["exit_time"] == NO_TIME).any():
        notes.append(f"{is_open.sum():,} open trade(s) count at their last value.")
        table.loc[is_open, "exit_time"] = max(table["exit_time"].max(), table["entry_time"].max())
    if len(backwards := table.index[table["exit_time"] < table["entry_time"]]):
        place = roles.table.place(int(backwards[0]))
        raise DataError(f"{place}: the trade ends before it begins; check its dates, or set date_format")
    table, is_gross, how = _with_net_pnl(roles, table.assign(sign=_true_signs(table)))
    if wanders(table.sort_values("exit_time", kind="stable")["pnl"].to_numpy()[np.newaxis]):
        raise running_total(roles, roles.need("pnl", "each trade's P&L"))
    gap = _gap_in(table, has_entries, roles)
    if not has_entries and table["entry_price"].isna().all():  # a sale that closes a position is no short one
        table = table.assign(sign=np.nan)
    return Closed(
        kind="trades",
        dated=dated,
        capital=deposits or opening_balance(roles, table),
        notes=(how, *notes),
        objections={"whole record": gap} if gap else {},
        table=finished(table[table["pnl"].notna() & (has_entries | (table["pnl"] != 0))], roles.table.source),
        has_entries=has_entries,
        is_gross=is_gross,
    )


def _as_written(roles: Roles, entries: Times, exits: Times) -> pd.DataFrame:
    """A row for each of the export's, with NaN for what it lacks."""
    size, sides, prices = numbers(roles, roles.get("size")), sides_of(roles), roles.all("price")
    if np.isnan(sides).all() and (size < 0).any():
        sides = np.sign(size)
    if not np.isnan(sides).all() and not roles.has("pnl") and not roles.has("trade_return"):
        side = roles.get("side") or roles.need("size", "each trade's size")
        roles.table.refuse(side, np.isnan(sides), "is neither long nor short; correct it")
    first = roles.get("entry_price") or (prices[0] if len(prices) > 1 else None)
    last = roles.get("exit_price") or (prices[-1] if prices else None)
    paid = np.array([numbers(roles, first), numbers(roles, last)])
    if first and plain_name(first) == "buyprice":  # a short sells first
        paid = np.where(sides < 0, paid[::-1], paid)
    return pd.DataFrame(
        {
            "instrument": names_of(roles),
            "sign": sides,
            "entry_time": entries,
            "exit_time": exits,
            "units": np.abs(size),
            "entry_price": paid[0],
            "exit_price": paid[1],
            "costs": fees_of(roles),
            "pnl": numbers(roles, roles.get("pnl")),
            "return": numbers(roles, roles.get("trade_return")),
        }
    )


def _true_signs(table: pd.DataFrame) -> "pd.Series[float] | float":
    """By the prices and the results, where no side is given, or it is that of the closing order."""
    signs, move = table["sign"], table["exit_price"] - table["entry_price"]
    if signs.notna().any() or move.isna().all():
        # Costs can turn a gain into a loss, but never a loss into a gain.
        return -signs if np.sign(signs * move)[table["pnl"] > 0].mean() < -0.9 else signs
    agreement = np.sign(move * (table["pnl"] if table["pnl"].notna().any() else table["return"]))
    return -1.0 if agreement.mean() < -0.9 else agreement if agreement.mean() < 0.6 else 1.0


def _gap_in(table: pd.DataFrame, has_entries: bool, roles: Roles) -> str | None:
    """Why these results may leave out losses."""
    if has_entries or not (roles.has("size") or roles.has("side")):
        if not (unknown := table["pnl"].isna() & (has_entries | (table["instrument"] != ""))).any():
            return None
        first = roles.table.place(int(table.index[unknown][0]))
        return f"{unknown.sum():,} trade(s) have no result, first at {first}. Fill in what each is worth now."
    # In a list of fills with the P&L that each realised, those that realised none opened a position.
    opens = (table["pnl"].fillna(0) == 0) | np.isclose(table["pnl"], -table["costs"])
    held = (table["units"] * np.where(opens, 1, -1)).groupby(table["instrument"]).sum()
    net = (table["units"] * table["sign"]).groupby(table["instrument"]).sum()
    if opens.mean() < 0.2 or not len(unsold := held.index[(held > 1e-9) & (net.abs() > 1e-9)]):
        return None
    return (
        f"It still holds {some_of([*unsold]) or 'a position'}, and losers are often what is left unsold. Verify "
        "the account's value by day instead, or the fills alone with their prices."
    )


def _without_transfers(roles: Roles) -> tuple[Roles, float]:
    """The rows of trades, and all that was paid in."""
    moved, unfilled = np.zeros((2, len(roles.table)), bool)
    for column in roles.all("side"):
        moved |= words(column).str.contains(_TRANSFERS).to_numpy()
        unfilled |= words(column).str.fullmatch(_NEVER_FILLED).to_numpy() & roles.has("pnl")
    if not (moved | unfilled).any():
        return roles, 0.0
    if (moved | unfilled).all():
        raise DataError(f"{roles.table.source} holds no trades")
    transfers = roles.of_rows(np.flatnonzero(moved))
    amounts = numbers(transfers, transfers.get("pnl"))
    return roles.of_rows(np.flatnonzero(~moved & ~unfilled)), float(amounts[amounts > 0].sum())


def _opening_rows(roles: Roles) -> Bools | None:
    """TradingView gives each trade two rows under one number, and may repeat its result on both."""
    for column in roles.all("side") if roles.has("trade") else ():
        if (is_named := words(column).str.match("entry|exit").to_numpy()).any():
            roles.table.refuse(column, ~is_named, "is neither an entry nor an exit; correct it")
            return words(column).str.startswith("entry").to_numpy()
    return None


def _paired(rows: pd.DataFrame, trade: NDArray[Any], opens: Bools) -> pd.DataFrame:
    keys = pd.Series(trade, rows.index) + " " + rows["instrument"].astype(object)
    entries = rows[opens].groupby(keys[opens]).first().reindex(keys[~opens]).set_axis(rows.index[~opens])
    exits = rows[~opens]
    times = dict(zip(keys[opens], rows["exit_time"][opens], strict=True))
    entered = [times.get(key, time) for key, time in zip(keys[~opens], exits["exit_time"], strict=True)]
    return exits.assign(
        entry_time=entered, entry_price=entries["exit_price"], pnl=exits["pnl"].fillna(entries["pnl"])
    )


def _with_net_pnl(roles: Roles, table: pd.DataFrame) -> tuple[pd.DataFrame, bool, str]:
    """The table with `pnl` after costs and each trade's `value`; whether it shows no costs; and how it was read."""
    column, costs = roles.get("pnl"), table["costs"]
    move, pnl = table["exit_price"] - table["entry_price"], table["pnl"]
    size = table["units"] * np.nan_to_num(numbers(roles, roles.get("multiplier")), nan=1)[table.index]
    gross = table["sign"] * size * move
    if column is None and gross.notna().any():
        told = "Each trade's P&L was worked out from its prices and size, less any fees."
        return table.assign(pnl=gross - costs, value=size * table["entry_price"].abs()), not costs.any(), told
    if column is None:
        returns = table["return"] / (100 if _are_percent(roles, table["return"]) else 1)
        returns = returns.fillna(table["sign"] * move / table["entry_price"])
        told = f"Only each trade's return is known, so each is taken to stake {_STAKE:g}."
        return table.assign(pnl=_STAKE * returns, value=_STAKE), False, told
    # A point may be worth many units of money, as with lots and futures.
    per_point = (pnl / gross).where(gross.abs() > 0).groupby(table["instrument"]).transform("median")
    per_point = per_point.where((per_point > 2) | per_point.between(0, 0.5, "neither"), 1.0)
    table = table.assign(value=size * table["entry_price"].abs() * per_point)
    falls_short = (per_point == 1).all() and (gross - pnl).median() > costs.median() / 3 > 0
    is_net = plain_name(column).startswith(_NET) or (falls_short and not roles.named(["swap"]))
    if costs.any() and not is_net:
        told = f"The fees were taken off {column.name!r}, since nothing shows that it is after them."
        is_fills = table["entry_price"].isna().all()  # one that opens a position pays its fee too
        return table.assign(pnl=(pnl.fillna(0) if is_fills else pnl) - costs), False, told
    is_gross = not costs.any() and (pnl - gross).abs().median() <= 1e-5 * table["value"].median()
    return table, bool(is_gross), f"Each trade's result was read from {column.name!r}."


def _are_percent(roles: Roles, returns: "pd.Series[float]") -> bool:
    column = roles.get("trade_return")
    if column is None or read_percent(roles.table, column)[1]:
        return False
    if roles.options.unit:
        return roles.options.unit == "percent"
    return "%" in column.name or returns.min() < -1 or returns.abs().median() > 0.4


def opening_balance(roles: Roles, table: pd.DataFrame) -> float | None:
    """From a running balance beside the results. `table` has the rows' numbers as its index."""
    column = next((each for each in roles.all("equity") if plain_name(each) != "value"), None)
    if column is None or table.empty:
        return None
    newest_first = table["exit_time"].iloc[0] > table["exit_time"].iloc[-1]
    first = table.index[-1 if newest_first else 0]
    opening = float(numbers(roles, column)[first] - table["pnl"][first])
    return opening if opening > 0 else None


def finished(table: pd.DataFrame, source: str) -> pd.DataFrame:
    """As `Closed.table`: in order, with sides in words, and without the columns that are empty."""
    if table.empty:
        raise DataError(f"{source} holds no finished trade or bet")
    if table["exit_time"].iloc[0] > table["exit_time"].iloc[-1]:
        table = table[::-1]
    if "sign" in table:
        table = table.assign(sign=table["sign"].map({1.0: "long", -1.0: "short"})).rename(
            columns={"sign": "side"}
        )
    table = table.drop(columns="return", errors="ignore").dropna(axis="columns", how="all")
    table = table.astype({"entry_time": "M8[ns]", "exit_time": "M8[ns]"})
    return table.sort_values("exit_time", kind="stable", ignore_index=True)
