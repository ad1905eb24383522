"""A non-runner's stakes are refunded, and the odds taken on the others before it left are reduced."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Ints
from truetune.venues.markets.data import VOID, run_sums
from truetune.venues.markets.reading.rows import QuoteRows

_LEAST_FACTOR = 0.025  # Betfair ignores a smaller one in a win market


@dataclass(frozen=True)
class Field:
    """Every bin that the table lists, with or without a price."""

    factor: Floats  # by contract: its reduction factor as a share, or NaN
    runners: Ints  # by market
    non_runners: Ints
    unpriced_non_runners: Ints

    @classmethod
    def of(cls, rows: QuoteRows) -> Self:
        given = rows.numbers("reduction")
        if "reduction" in rows:
            rows.refuse(
                (given < 0) | (given > 100), "reduction", "is not a percentage; correct or empty the cell"
            )
        firsts = np.unique(rows["contract"], return_index=True)[1]
        factor = np.full(len(firsts), np.nan)
        np.fmax.at(factor, rows["contract"], given / 100 if (given > 1).any() else given)
        market, void = rows["market_code"][firsts], rows["payout"][firsts] == VOID
        unpriced = np.bincount(rows["contract"], ~np.isnan(rows["price"])) == 0
        return cls(
            factor,
            *(np.bincount(market[each], minlength=market[-1] + 1) for each in (~void, void, void & unpriced)),
        )

    def odds_kept(self, rows: QuoteRows, snapshots: Ints, fair_price: Floats) -> Floats:
        """For each priced row, the share of its decimal odds that later non-runners leave."""
        market = rows["market_code"]
        runs = rows["payout"] != VOID
        affected = runs & (self.non_runners[market] > 0)
        if not affected.any():
            return np.ones(len(rows))
        # Once the others' bids fill the book without it, a non-runner's price is only a leftover.
        others_bid = run_sums(np.where(runs, np.nan_to_num(rows["bid"]), 0.0), snapshots)
        still_in = np.flatnonzero(~runs & (others_bid <= 1 - rows["price"] / 2))[::-1]
        leaves = np.zeros(len(rows), dtype=bool)
        leaves[still_in[np.unique(rows["contract"][still_in], return_index=True)[1]]] = True

        # A factor that is not given is the runner's last chance, which keeps a fair bet fair.
        factor = self.factor[rows["contract"]]
        by_chance = 1 - run_sums(np.where(leaves & np.isnan(factor), fair_price, 0.0), snapshots)
        by_factor = np.where(leaves & (factor >= _LEAST_FACTOR), 1 - factor, 1.0)
        tops = snapshots[:-1]
        steps = by_chance[tops] * np.multiply.reduceat(by_factor, tops)
        from_now_on = pd.Series(steps[::-1]).groupby(market[tops][::-1]).cumprod().to_numpy()[::-1]
        kept = np.repeat(from_now_on, np.diff(snapshots))

        # One with no price at all was still in wherever the whole field's offers sum to under 1.
        offers = run_sums(np.where(runs, np.fmax(rows["ask"], rows["price"]), 0.0), snapshots)
        is_whole = run_sums(runs, snapshots) == self.runners[market]
        kept = np.where(is_whole & (self.unpriced_non_runners[market] > 0), np.minimum(kept, offers), kept)
        return np.where(affected, np.maximum(kept, np.minimum(rows["price"], 1)), 1.0)
