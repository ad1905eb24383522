"""A backtest's orders as tables, and as a full ledger."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.clock import Window
from truetune.core.closing import ClosingValue
from truetune.core.ledger import Ledger
from truetune.venues.markets.book import NO, YES, Book
from truetune.venues.markets.closing_value import at_the_close, cautious_close, fair_close, leaning_gaps
from truetune.venues.markets.data import QUOTED, VOID, Panel, sums_by
from truetune.venues.markets.kernel import Bets
from truetune.venues.markets.policy import Policy
from truetune.venues.markets.trading import ENDINGS, OVERRUN

_NO_TIME = np.datetime64("NaT", "ns")


@dataclass(frozen=True)
class Betting:
    """One simulated window."""

    panel: Panel
    book: Book
    policy: Policy
    window: Window
    chance: Floats
    bets: Bets
    equity: Floats
    figures: Mapping[str, float]

    @property
    def contract(self) -> Ints:
        return self.panel.quotes.contract[self.bets.row]

    @property
    def group(self) -> Ints:
        return self.book.group[self.bets.row]

    @property
    def fill(self) -> Floats:
        return self.book.fill[self.bets.row, self.bets.side]

    @property
    def is_filled(self) -> Bools:
        return self.bets.filled_at >= 0

    @property
    def is_sold(self) -> Bools:
        return self.bets.sold_at >= 0

    @property
    def is_open(self) -> Bools:
        return self.is_filled & ~self.is_sold & (self.panel.settles_in[self.bets.row] >= self.window.stop)

    @property
    def decided(self) -> Bools:
        """Sold or settled within the window, and not refunded."""
        row = self.bets.row
        is_void = (self.panel.payout[row] == VOID) & (self.panel.settles_in[row] < self.window.stop)
        decided: Bools = self.is_filled & ~self.is_open & ~is_void
        return decided

    def of_side(self, of_yes: Floats) -> Floats:
        """A probability or payout for each row, as it stands for the side of each bet."""
        return np.where(self.bets.side == YES, of_yes[self.bets.row], 1 - of_yes[self.bets.row])

    @property
    def odds_kept(self) -> Floats:
        return self.book.odds_kept[self.bets.row, self.bets.side]

    @property
    def at_stake(self) -> Floats:
        return self.book.at_stake[self.contract]

    def paid(self, side_wins: Floats) -> Floats:
        """What a share of each bet pays. A reduction cuts both the backer's winnings and the layer's loss."""
        kept = self.odds_kept
        return kept * side_wins + np.where(self.bets.side == YES, 0.0, 1 - kept)

    def _times(self, rows: Ints) -> NDArray[np.datetime64]:
        return np.where(rows >= 0, self.panel.quotes.time[rows].view("M8[ns]"), _NO_TIME)

    def _odds(self, of_side: Floats) -> Floats:
        """From the price of each bet's side. A lay's are the odds laid."""
        with np.errstate(divide="ignore"):
            return 1 / np.where((self.bets.side == NO) & self.book.in_odds, 1 - of_side, of_side)

    def _outcomes(self, result: Floats) -> NDArray[np.str_]:
        kinds = {
            "unmatched": ~self.is_filled,
            "open": self.is_open,
            "void": ~self.decided,
            "sold": self.is_sold,
            "won": (result == 1) & (self.at_stake == 1),
            "lost": (result == 0) & (self.at_stake == 1),
            "half won": result == 1,
            "half lost": result == 0,
        }
        return np.select(list(kinds.values()), list(kinds), "split")

    @cached_property
    def orders(self) -> pd.DataFrame:
        """A row for each, filled or not, with the columns that this data and policy give a meaning."""
        contracts, bets, contract = self.panel.contracts, self.bets, self.contract
        result = np.where(self.decided, self.of_side(self.panel.payout), np.nan)
        settled = contracts.settled[contract].view("M8[ns]")
        settled = np.where(self.is_open | ~self.is_filled, _NO_TIME, settled)
        paid = self.at_stake * self.paid(result) + (1 - self.at_stake) * self.fill
        columns: dict[str, Any] = {
            "instrument": pd.array(contracts.market_name[contract], dtype="str"),
            "bin": pd.array(contracts.label[contract], dtype="str"),
            "side": np.where(bets.side == YES, "yes", "no"),
            "entry_time": self._times(bets.filled_at),
            "exit_time": np.where(self.is_sold, self._times(bets.sold_at), settled),
            "probability": self.of_side(self.chance),
            "fill": self.fill,
            "edge": bets.edge,
            "stake": bets.stake,
            "shares": bets.stake / self.fill,
            "fees": bets.fees,
            "payout": np.where(self.is_sold & self.decided, bets.sale, paid),
            "outcome": self._outcomes(result),
            "pnl": bets.pnl,
            "bet": np.where((bets.side == NO) & self.book.in_odds, "lay", "back"),
            "odds": self._odds(self.fill),
        }
        if "league" in contracts.details:
            columns["league"] = pd.array(contracts.details["league"][contract], dtype="str")
        if contracts.closing is not None:
            columns["clv"] = at_the_close(self.book, bets, fair_close(self.panel), self.window.stop)[0]
            quoted = self.of_side(contracts.closing[self.panel.quotes.contract, QUOTED])
            columns["closing_odds"] = np.where(np.isnan(columns["clv"]), np.nan, self._odds(quoted))
        if self.policy.rests:
            columns |= {"order_time": self._times(bets.row), "ordered": bets.ordered}
        if self.policy.exits:
            columns["exit_reason"] = np.where(self.is_open, "open", np.array(ENDINGS)[bets.ending])
        return pd.DataFrame(columns)

    def trades(self) -> pd.DataFrame:
        return self.orders[self.is_filled].reset_index(drop=True)

    def unmatched(self) -> pd.DataFrame:
        """The resting bids that filled in part, or not at all."""
        table = self.orders[["instrument", "bin", "side", "order_time"]].assign(
            price=self.fill,
            stake=self.bets.ordered,
            matched=self.bets.stake,
            status=np.where(self.is_filled, "part matched", np.array(ENDINGS)[self.bets.ending]),
        )
        return table[self.bets.stake < self.bets.ordered * (1 - 1e-9)].reset_index(drop=True)

    def _closing_value(self) -> ClosingValue | None:
        if self.panel.contracts.closing is None:
            return None
        stop, decided = self.window.stop, self.decided
        close = self.panel.cache.get(("cautious close", stop), cautious_close, self.panel, stop)
        expected = at_the_close(self.book, self.bets, close, stop)[1]
        gaps = leaning_gaps(self.panel, self.chance, close, self.window)
        return ClosingValue(
            self.group[decided], self.bets.stake[decided], self.bets.pnl[decided], expected[decided], gaps
        )

    def ledger(self) -> Ledger:
        panel, bets, decided, periods = self.panel, self.bets, self.decided, self.window.periods
        sales = np.nan_to_num(bets.sale) * bets.stake / self.fill
        traded_in = panel.period[np.append(bets.filled_at, bets.sold_at)]
        traded = np.bincount(traded_in, np.append(bets.stake, sales), len(panel.times))
        counts = {
            "bets were still open at the end, and are valued at their last prices.": self.is_open.sum(),
            "stakes were cut or skipped for lack of cash.": self.figures["cut_stakes"],
            "resting bids were never matched.": np.count_nonzero(~self.is_filled),
            "bids were waiting when their quotes ended, and count as filled since their side lost.": (
                np.count_nonzero(bets.ending == OVERRUN)
            ),
        }
        return Ledger(
            panel.times[periods],
            panel.periods_per_year,
            self.equity,
            self.figures,
            self.trades(),
            twin_returns=np.zeros(len(self.window)),
            turnover=traded[periods].astype(np.float64),
            bets=sums_by(self.group[decided], bets.pnl[decided]),
            compounding=False,
            notes=tuple(f"{count:,.0f} {what}" for what, count in counts.items() if count),
            objections=panel.objections,
            closing=self._closing_value(),
            unmatched=self.unmatched() if self.policy.rests else None,
        )
