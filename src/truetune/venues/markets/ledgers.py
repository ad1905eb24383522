"""A backtest's bets as a full ledger, and what chance alone would have made of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.clock import Window
from truetune.core.ledger import Ledger
from truetune.core.seeds import stream
from truetune.venues.markets.book import YES, Book
from truetune.venues.markets.data import VOID, Panel, run_starts, run_sums
from truetune.venues.markets.kernel import Bets


@dataclass(frozen=True)
class Betting:
    """One simulated window."""

    panel: Panel
    book: Book
    window: Window
    chance: Floats
    bets: Bets
    equity: Floats
    figures: Mapping[str, float]

    @property
    def contract(self) -> Ints:
        return self.panel.quotes.contract[self.bets.row]

    @property
    def fill(self) -> Floats:
        return self.book.fill[self.bets.row, self.bets.side]

    @property
    def is_open(self) -> Bools:
        return self.panel.settles_in[self.bets.row] >= self.window.stop

    @property
    def decided(self) -> Bools:
        """Settled within the window, and not refunded."""
        decided: Bools = ~self.is_open & (self.panel.payout[self.bets.row] != VOID)
        return decided

    def of_side(self, of_yes: Floats) -> Floats:
        """A probability or payout for each row, as it stands for the side of each bet."""
        return np.where(self.bets.side == YES, of_yes[self.bets.row], 1 - of_yes[self.bets.row])

    @property
    def odds_kept(self) -> Floats:
        return self.book.odds_kept[self.bets.row, self.bets.side]

    def paid(self, side_wins: Floats) -> Floats:
        """What a share of each bet pays. A reduction cuts both the backer's winnings and the layer's loss."""
        kept = self.odds_kept
        return kept * side_wins + np.where(self.bets.side == YES, 0.0, 1 - kept)

    def trades(self) -> pd.DataFrame:
        contracts, bets, contract = self.panel.contracts, self.bets, self.contract
        payout = np.where(self.decided, self.of_side(self.panel.payout), np.nan)
        kinds = {"open": self.is_open, "void": ~self.decided, "won": payout == 1, "lost": payout == 0}
        settled = contracts.settled[contract].view("M8[ns]")
        return pd.DataFrame(
            {
                "instrument": pd.array(contracts.market_name[contract], dtype="str"),
                "bin": pd.array(contracts.label[contract], dtype="str"),
                "side": np.where(bets.side == YES, "yes", "no"),
                "entry_time": self.panel.quotes.time[bets.row].view("M8[ns]"),
                "exit_time": np.where(self.is_open, np.datetime64("NaT", "ns"), settled),
                "probability": self.of_side(self.chance),
                "fill": self.fill,
                "edge": bets.edge,
                "stake": bets.stake,
                "shares": bets.stake / self.fill,
                "fees": bets.fees,
                "payout": self.paid(payout),
                "outcome": np.select(list(kinds.values()), list(kinds), "split"),
                "pnl": bets.pnl,
            }
        )

    def ledger(self) -> Ledger:
        times, decided = self.panel.times[self.window.periods], self.decided
        entered = np.searchsorted(times, self.panel.quotes.time[self.bets.row])
        groups = np.unique(self.panel.contracts.group[self.contract[decided]], return_inverse=True)[1]
        notes = {
            "open_trades": "{:,.0f} bets were still open at the end, and are valued at their last prices.",
            "cut_stakes": "{:,.0f} stakes were cut or skipped for lack of cash.",
        }
        return Ledger(
            times,
            self.panel.periods_per_year,
            self.equity,
            self.figures,
            self.trades(),
            twin_returns=np.zeros(len(times)),
            turnover=np.bincount(entered, self.bets.stake, len(times)).astype(np.float64),
            bets=np.bincount(groups, self.bets.pnl[decided]).astype(np.float64),
            compounding=False,
            notes=tuple(
                note.format(self.figures[name]) for name, note in notes.items() if self.figures[name]
            ),
            objections=self.panel.objections,
        )

    def chance_timing(self, seed: int) -> Iterator[float]:
        """The return on the same bets with their outcomes redrawn from the entry prices.

        Bets on one market or group share a draw, so they win and lose together as far as their odds allow.
        """
        decided, contracts, book = self.decided, self.panel.contracts, self.book
        stake, fill, kept = self.bets.stake[decided], self.fill[decided], self.odds_kept[decided]
        if_lost = self.paid(np.zeros(len(decided)))[decided]
        odds = (self._fair_odds()[decided] - if_lost) / kept  # the chances among the runners that are left
        groups, group = np.unique(contracts.group[self.contract[decided]], return_inverse=True)
        market = np.unique(contracts.market[self.contract[decided]], return_inverse=True)[1]

        def winnings(wins: Floats | Bools) -> float:
            net = np.bincount(market, stake / fill * (kept * wins + if_lost) - stake)
            return float(net.sum() - book.commission * net[net > 0].sum())

        # Entry fees and open bets are the same in every draw.
        rest = self.equity[-1] - self.equity[0] - winnings(self.of_side(self.panel.payout)[decided])
        random = stream(seed, "outcomes")
        while True:
            yield float((rest + winnings(random.random(len(groups))[group] < odds)) / self.equity[0])

    def _fair_odds(self) -> Floats:
        """Each bet's chance with no skill: its fill, or more where the market's prices do not sum to 1.

        Buying NO from prices that sum to 1.1 pays with no skill at all. How the excess is spread over the bins
        is not known, so each bet gets the better of the two usual ways: in proportion, and evenly.
        """
        panel, quotes, markets = self.panel, self.panel.quotes, run_starts(self.panel.contracts.market)
        bins = run_sums(np.ones(len(quotes.time)), panel.snapshots)
        listed = np.repeat(np.diff(markets), np.diff(markets))[quotes.contract]
        was_won = run_sums(np.fmax(panel.contracts.payout, 0), markets)[quotes.contract] > 0
        ask, bid = (np.where(np.isnan(shown), quotes.price, shown) for shown in (quotes.ask, quotes.bid))
        left = (panel.payout != VOID) / quotes.odds_kept  # prices as they stand once the non-runners are out
        asked, bidden = (run_sums(each * left, panel.snapshots) for each in (ask, bid))
        # Asks that sum to less than 1 are a gift only when they cover every bin that can win.
        asks = np.where((bins == listed) & (bins > 1) & was_won, asked, 1)
        is_yes, row = self.bets.side == YES, self.bets.row
        price = np.where(is_yes, ask[row], bid[row])
        total = np.where(is_yes, np.minimum(asks[row], 1), np.maximum(bidden[row], 1))
        ways = np.array([price / total, price - (total - 1) / bins[row]])
        odds: Floats = np.maximum(np.where(is_yes, ways, 1 - ways).max(axis=0), self.fill)
        return odds
