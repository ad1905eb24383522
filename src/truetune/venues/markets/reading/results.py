"""What each contract paid, and how far a non-runner, whose stakes are refunded, reduces the others' odds."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats, Ints
from truetune.io.tables.numbers import BLANKS
from truetune.venues.markets.data import VOID, run_starts, run_sums
from truetune.venues.markets.reading.rows import QuoteRows, coded

_SPLIT, _UNKNOWN = 0.5, -2.0
_NO_WINNER = {
    **dict.fromkeys((*BLANKS, "open", "active", "pending", "unresolved", "tbd"), np.nan),
    **dict.fromkeys(
        ("void", "voided", "cancelled", "canceled", "refund", "refunded", "abandoned", "push"), VOID
    ),
    **dict.fromkeys(("50-50", "50/50", "50:50", "split"), _SPLIT),
}
_NON_RUNNERS = ("removed", "scratched", "scr", "withdrawn", "non-runner", "non runner", "nonrunner", "nr")
_HALF_RESULTS = {
    f"half{gap}{word}": payout
    for word, payout in {"won": 1.0, "win": 1.0, "lost": 0.0, "lose": 0.0, "loss": 0.0}.items()
    for gap in (" ", "-", "_", "")
}
_PAYOUTS = {
    **_HALF_RESULTS,
    **_NO_WINNER,
    **dict.fromkeys((*_NON_RUNNERS, "removed_vacant"), VOID),
    **dict.fromkeys(("yes", "y", "true", "t", "won", "win", "winner", "w", "placed"), 1.0),
    **dict.fromkeys(("no", "n", "false", "f", "lost", "lose", "loss", "loser", "l", "unplaced"), 0.0),
}
_USUAL_DEAD_HEATS = 0.25
_SHORT_OF_A_PLACE = (
    0.25  # prices may sum to this much under the number of places, and to the rest of one over it
)
_LEAST_FACTOR = 0.025  # Betfair ignores a smaller one in a win market


def identity(label: str) -> str:
    """'No' is 'NO', and '2.0' is '2'."""
    label = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", label)


def each_distinct(function: Callable[[str], Any], texts: NDArray[Any], kind: type = object) -> NDArray[Any]:
    codes, distinct = coded(texts)
    return np.array([function(text) for text in distinct], dtype=kind)[codes]


def _payout(word: str) -> float:
    with suppress(ValueError):
        # Some markets settle a hair from 0 or 1.
        if word not in _PAYOUTS and 0 <= (number := float(word.replace(",", "."))) <= 1:
            return round(number) if min(number, 1 - number) < 1e-4 else number
    return _PAYOUTS.get(word.rstrip("."), _UNKNOWN)


def _agreed(rows: QuoteRows, role: str, values: Floats, owner: Ints, problem: str) -> Floats:
    """The one value that each owner's rows give, blanks aside."""
    agreed = np.full(owner.max() + 1, np.nan)
    np.fmax.at(agreed, owner, values)
    rows.refuse(~np.isnan(values) & (values != agreed[owner]), role, problem)
    return agreed


def shares_at_stake(rows: QuoteRows) -> Floats:
    """For each contract. On a quarter line, half of the stake may be refunded."""
    shares = np.ones(rows["contract"].max() + 1)
    if "won" in rows:
        shares[
            rows["contract"][each_distinct(lambda word: identity(word) in _HALF_RESULTS, rows["won"], bool)]
        ] = 0.5
    return shares


def read_payouts(
    rows: QuoteRows, market: Ints, labels: NDArray[Any], several_win: bool
) -> tuple[Floats, list[str]]:
    """For each contract, given their markets and their labels' identities; and notes for the user."""
    words = {role: each_distinct(identity, rows[role]) for role in ("winner", "won") if role in rows}
    starts, payout = run_starts(market), np.full(len(market), np.nan)
    for role, said in words.items():
        names_winners = role == "winner" or _names_winners(rows, said, labels)
        own = (_by_name if names_winners else _by_bin)(rows, role, said, market, labels)
        payout = np.fmax(payout, np.where(own > 0, 1.0, own) if names_winners and several_win else own)
    if "status" in rows:
        payout[rows["contract"][_is_non_runner(rows)]] = VOID
    winners, bins = run_sums(payout == 1, starts), run_sums(np.ones(len(payout)), starts)
    tied, contested = (
        np.count_nonzero(each[starts[:-1]]) for each in (winners > 1, (winners > 0) & (bins > 1))
    )
    if not several_win and tied > max(2, _USUAL_DEAD_HEATS * contested):
        raise rows.fault(
            ((winners > 1) & (payout == 1))[rows["contract"]],
            next(iter(words)),
            f"is one of several winners, as in {tied:,} of {contested:,} markets: too many for dead heats. If a "
            'market pays several places, set read.market = "place". If its bins can win together in another way, '
            "map `market` to each bin's own id, and `group` to the event",
        )
    payout = np.where(winners > 0, np.where(np.isnan(payout), 0.0, payout), payout)
    if not several_win:
        payout = np.where(payout == 1, 1 / np.maximum(winners, 1), payout)
    shares = {
        "were won by a bin that the data does not quote": (run_sums(payout != 0, starts) == 0) & (bins > 1),
        "had a dead heat or a split result": (payout > 0) & (payout < 1),
        "are void, wholly or in part; those stakes are refunded": payout == VOID,
        "are unresolved; their bets stay open": np.isnan(payout),
    }
    counts = {what: len(np.unique(market[which])) for what, which in shares.items()}
    return payout, [f"{count:,} markets {what}." for what, count in counts.items() if count]


def _is_non_runner(rows: QuoteRows) -> Bools:
    """By a status beside the result, or by a column of flags such as `scratched`."""
    said = each_distinct(identity, rows["status"])
    if "status" in rows.names["status"].lower():
        return each_distinct(_NON_RUNNERS.__contains__, said, bool)
    return np.isin(each_distinct(_payout, said, float), (1.0, VOID))


def _names_winners(rows: QuoteRows, said: NDArray[Any], labels: NDArray[Any]) -> bool:
    """Whether a column such as "result" holds one bin's label throughout each market of several bins."""
    markets = rows["market_code"].max() + 1
    if len(labels) == markets or not (said == labels[rows["contract"]]).any():
        return False
    filled = said != ""
    return bool(len(np.unique(coded(said[filled])[0] * markets + rows["market_code"][filled])) <= markets)


def _by_bin(rows: QuoteRows, role: str, said: NDArray[Any], market: Ints, labels: NDArray[Any]) -> Floats:
    payouts = each_distinct(_payout, said, float)
    mend = "write 1, 0, a payout between them, void, or nothing; map a column of winners' names as `winner`"
    rows.refuse(payouts == _UNKNOWN, role, f"is not a result; {mend}")
    return _agreed(
        rows, role, payouts, rows["contract"], "contradicts this bin's result in another row; correct one"
    )


def _by_name(rows: QuoteRows, role: str, said: NDArray[Any], market: Ints, labels: NDArray[Any]) -> Floats:
    known = {*labels.tolist(), "yes", "no"}
    codes, names = coded(said)
    is_blank = np.array(
        [name == "" or (name not in known and np.isnan(_NO_WINNER.get(name, 0))) for name in names]
    )
    problem = (
        "contradicts this market's winner in another row; correct one, or map each bin's own result as `won`"
    )
    named = np.where(is_blank[codes], np.nan, codes)
    chosen = _agreed(rows, role, named, rows["market_code"], problem)[market]
    winner = np.append(names, "")[np.nan_to_num(chosen, nan=len(names)).astype(np.int64)]
    payout = np.where(winner == "", np.nan, winner == labels).astype(np.float64)
    bins = run_sums(np.ones(len(market)), run_starts(market))
    for code, name in enumerate(names):
        if name in known or is_blank[code]:
            continue
        mine, tied = chosen == code, {identity(part) for part in name.split("|")}
        if name in _NO_WINNER:
            payout[mine] = VOID if _NO_WINNER[name] == VOID else 1 / np.maximum(bins[mine], 2)
        elif tied <= known:
            payout[mine] = np.isin(labels[mine], list(tied)) / len(tied)
        elif "bin" not in rows and _payout(name) != _UNKNOWN:
            payout[mine] = _payout(name)
        else:
            mend = "write a bin's label, A|B for a dead heat, void, 50-50, or nothing while unresolved"
            if "bin" not in rows:
                mend = 'no column names the bins. Name it under [read.columns], as bin = "its name"'
            raise rows.fault(codes == code, role, f"is not a bin of any market; {mend}")
    # Where a market has no bin named yes or no, those words cannot say which of its bins won.
    stray = np.isin(winner, list({"yes", "no"} - set(labels.tolist())))
    stray &= run_sums(np.isin(labels, ["yes", "no"]), run_starts(market)) == 0
    rows.refuse(
        stray[rows["contract"]], role, "is not a bin of any market; map each bin's own result as `won`"
    )
    return payout


def with_places(rows: QuoteRows) -> QuoteRows:
    """For priced rows of place markets, in order of time and market. Too many winners are a dead heat.

    Where no column says how many places are paid, the prices do: the number of winners would give results away.
    """
    market, firsts = rows["market_code"], np.unique(rows["contract"], return_index=True)[1]
    snapshots, given = run_starts(rows["time"], market), rows.numbers("places")
    if "places" in rows:
        rows.refuse(
            (given < 1) | (given % 1 > 0), "places", "is not a number of places; correct or empty the cell"
        )
    sums = pd.Series(run_sums(np.nan_to_num(rows["price"]), snapshots))
    by_prices = np.maximum(np.floor(sums.groupby(market).transform("first") + _SHORT_OF_A_PLACE), 2)
    stated = pd.Series(given).groupby(market).transform("max")
    places = stated.fillna(by_prices).to_numpy()
    winners = np.bincount(market[firsts], rows["payout"][firsts] == 1)[market]
    unpriced = np.bincount(market, np.isnan(rows["price"]) & (rows["payout"] != VOID))[market]
    is_dead_heat = (winners > places) & (stated.notna().to_numpy() | (unpriced == 0)) & (rows["payout"] == 1)
    # Nothing says which of the placed runners tied, so all of them share the loss.
    payout = np.where(is_dead_heat, places / np.maximum(winners, 1), rows["payout"])
    return rows.adding(places=places, payout=payout)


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
        market, places, price = rows["market_code"], rows["places"], rows["price"]
        runs = rows["payout"] != VOID
        affected = runs & (self.non_runners[market] > 0)
        if not affected.any():
            return np.ones(len(rows))
        # Once the others' bids fill the book without it, a non-runner's price is only a leftover.
        others_bid = run_sums(np.where(runs, np.nan_to_num(rows["bid"]), 0.0), snapshots)
        still_in = np.flatnonzero(~runs & (others_bid <= places - price / 2))[::-1]
        leaves = np.zeros(len(rows), dtype=bool)
        leaves[still_in[np.unique(rows["contract"][still_in], return_index=True)[1]]] = True

        # A factor that is not given is the runner's last chance, which keeps a fair bet fair.
        factor = self.factor[rows["contract"]]
        # In a place market the factor cuts the winnings alone, so it takes a larger one to do as much.
        reach = np.where(
            places > 1, np.fmax(run_sums(runs * fair_price * (1 - fair_price), snapshots), 1), 1.0
        )
        by_chance = 1 - run_sums(np.where(leaves & np.isnan(factor), fair_price, 0.0), snapshots) / reach
        by_factor = np.where(leaves & (factor >= _LEAST_FACTOR * (places == 1)), 1 - factor, 1.0)
        tops = snapshots[:-1]
        steps = by_chance[tops] * np.multiply.reduceat(by_factor, tops)
        from_now_on = pd.Series(steps[::-1]).groupby(market[tops][::-1]).cumprod().to_numpy()[::-1]
        kept = np.repeat(from_now_on, np.diff(snapshots))

        # One with no price at all was still in wherever the whole field's offers sum to under 1.
        offers = run_sums(np.where(runs, np.fmax(rows["ask"], rows["price"]), 0.0), snapshots)
        is_whole = run_sums(runs, snapshots) == self.runners[market]
        by_offers = np.where(places > 1, 1 - (places - offers) / reach, offers)
        kept = np.where(is_whole & (self.unpriced_non_runners[market] > 0), np.minimum(kept, by_offers), kept)
        kept = np.where(places > 1, 1 - (1 - kept) * (1 - price), kept)
        return np.where(affected, np.maximum(kept, np.minimum(rows["price"], 1)), 1.0)
