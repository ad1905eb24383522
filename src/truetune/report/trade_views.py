"""The report's section on the trades, from the columns that a venue's ledger has."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.numerals import number, percent
from truetune.core.report_items import Chart, Table
from truetune.report.contents import Contents
from truetune.report.performance import histogram
from truetune.report.wording import ABSENT, length_text

MOST_ROWS = 100_000  # of a listing; the page's size must not grow without end
_FIRST_COLUMNS = ("instrument", "bin", "side", "pnl", "window", "entry_time", "exit_time")
_MONEY = "{:+,.2f}"


@dataclass(frozen=True)
class Listing:
    """A long table, which the reader can sort and filter."""

    title: str
    caption: str
    frame: pd.DataFrame


class Trades:
    """Those of every window as one table, the last window's last trade first."""

    def __init__(self, contents: Contents) -> None:
        tables = [graded.ledger.trades for graded in contents.grades.values()]
        self.frame = pd.concat(
            [table for table in tables if len(table)] or tables[:1], ignore_index=True
        ).iloc[::-1]
        self.windows = [contents.window_names[name] for name in reversed([*contents.grades])]
        self.window = np.repeat(np.arange(len(tables)), [len(table) for table in reversed(tables)])
        self.pnl = self.numbers("pnl")
        self.is_bets = "stake" in self.frame
        self._keys: dict[str, pd.Categorical] = {}

    def numbers(self, *names: str) -> Floats:
        """The first of these columns that there is; with none, NaN."""
        name = next((name for name in names if name in self.frame), None)
        return self.frame[name].to_numpy(np.float64) if name else np.full(len(self.frame), np.nan)

    def key(self, name: str) -> pd.Categorical:
        if name not in self._keys:
            codes, values = pd.factorize(self.frame[name].astype("str").fillna(""))
            self._keys[name] = pd.Categorical.from_codes(codes, values, validate=False)
        return self._keys[name]

    def sums(self, group: np.ndarray, count: int) -> dict[str, Floats]:
        """For each of `count` groups, under the headings of a table."""
        columns: dict[str, np.ndarray] = {
            "P&L": self.pnl,
            "Trades": np.ones(len(self.pnl)),
            "Won": self.pnl > 0,
        }
        if self.is_bets:
            columns["Staked"] = self.numbers("matched", "stake")
        if "costs" in self.frame or "fees" in self.frame:
            columns["Commission, fees" if self.is_bets else "Costs"] = self.numbers("costs", "fees")
        sums = {
            name: np.bincount(group, np.where(np.isnan(own), 0, own), count).astype(np.float64)
            for name, own in columns.items()
        }
        settled = np.bincount(group, ~np.isnan(self.pnl), count)
        sums["Won"] = np.divide(sums["Won"], settled, out=np.full(count, np.nan), where=settled > 0)
        return sums


def _cells(sums: dict[str, Floats], row: int) -> dict[str, str]:
    forms = {"P&L": _MONEY, "Trades": "{:,.0f}", "Won": "{:.0%}"}
    cells = {name: number(values[row], forms.get(name, "{:,.2f}")) for name, values in sums.items()}
    if "Staked" in sums:
        cells["On stakes"] = (
            percent(sums["P&L"][row] / sums["Staked"][row]) if sums["Staked"][row] else ABSENT
        )
    return cells


def _summary(trades: Trades) -> Table:
    sums, columns = trades.sums(trades.window, len(trades.windows)), []
    entered, left = (trades.frame[name].to_numpy("M8[ns]") for name in ("entry_time", "exit_time"))
    lengths = (left - entered) / np.timedelta64(1, "ns")
    for at in range(len(trades.windows)):
        pnl, held = trades.pnl[trades.window == at], lengths[(trades.window == at) & ~np.isnan(lengths)]
        wins, losses = pnl[pnl > 0], pnl[pnl < 0]
        columns.append(
            _cells(sums, at)
            | {
                "Average win": number(wins.mean(), _MONEY) if len(wins) else ABSENT,
                "Average loss": number(losses.mean(), _MONEY) if len(losses) else ABSENT,
                "Largest loss": number(losses.min(), _MONEY) if len(losses) else ABSENT,
                "Profit factor": number(wins.sum() / -losses.sum()) if len(losses) else ABSENT,
                "Average length": length_text(held.mean()) if len(held) else ABSENT,
            }
        )
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    return Table("Trades in sum", ("", *trades.windows), rows, "P&L is after costs.")


def _by_kind(trades: Trades, name: str) -> Table:
    key = trades.key(name)
    kinds = len(key.categories)
    sums = trades.sums(trades.window * kinds + key.codes, len(trades.windows) * kinds)
    cells = {row: _cells(sums, row) for row in np.flatnonzero(sums["Trades"]).tolist()}
    rows = [
        (str(key.categories[row % kinds]), trades.windows[row // kinds].lower(), *own.values())
        for row, own in cells.items()
    ]
    return Table(f"Profit by {name.replace('_', ' ')}", ("", "Window", *next(iter(cells.values()))), rows)


def _by_instrument(trades: Trades) -> Listing:
    key = trades.key("market" if "market" in trades.frame else "instrument")
    count, windows, what = len(key.categories), len(trades.windows), "market" if trades.is_bets else "symbol"
    sums, cell = trades.sums(key.codes, count), trades.window * count + key.codes
    pnl = np.bincount(cell, np.nan_to_num(trades.pnl), windows * count)
    pnl = np.where(np.bincount(cell, minlength=len(pnl)) > 0, pnl, np.nan).reshape(windows, count)
    order = np.lexsort((-sums.pop("P&L"), -pnl[0]))[:MOST_ROWS]
    columns = {f"P&L, {name.lower()}": own for name, own in zip(trades.windows, pnl, strict=True)} | sums
    frame = pd.DataFrame({what: key.categories[order]} | {name: own[order] for name, own in columns.items()})
    caption = f"Of {count:,} {what}s, {np.count_nonzero(np.nansum(pnl, axis=0) > 0):,} made a profit over all dates."
    return Listing(f"Profit by {what}", caption if count > 1 else "", frame)


def trade_listing(trades: Trades) -> Listing:
    frame, windows = trades.frame, [name.lower() for name in trades.windows]
    columns: dict[str, object] = {"window": pd.Categorical.from_codes(trades.window, pd.Index(windows))}
    for name, column in frame.items():
        columns[str(name)] = column.array if column.dtype.kind in "Mfiu" else trades.key(str(name))
    order = [*(name for name in _FIRST_COLUMNS if name in columns), *columns]
    named = {"P&L" if name == "pnl" else name.replace("_", " "): columns[name] for name in order}
    title = ("All" if len(frame) <= MOST_ROWS else f"The last {MOST_ROWS:,} of") + f" {len(frame):,} trades"
    caption = "Click a heading to sort. They are in trades.csv too."
    return Listing(title, caption, pd.DataFrame(named, copy=False).iloc[:MOST_ROWS])


def breakdowns(trades: Trades, has_sides: bool) -> list[Table | Chart | Listing]:
    """`has_sides` where the venue has a table by side of its own."""
    items: list[Table | Chart | Listing] = [_summary(trades)]
    known = np.isfinite(trades.pnl)
    if known.any():
        window = trades.window[known][0]
        title = f"Profit by trade, {trades.windows[window].lower()}"
        caption = "A profit that rests on the few trades at the far right is unlikely to come again."
        bars = [histogram("trades", trades.pnl[known & (trades.window == window)])]
        items.append(Chart(title, caption, bars, "P&L after costs", "trades"))
    if "side" in trades.frame and not has_sides:
        items.append(_by_kind(trades, "side"))
    if "exit_reason" in trades.frame and len(trades.key("exit_reason").categories) > 1:
        items.append(_by_kind(trades, "exit_reason"))
    return [*items, _by_instrument(trades)]
