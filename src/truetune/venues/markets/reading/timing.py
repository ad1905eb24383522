"""When each market closes and settles, and which quotes stand at the times of decision."""

import numpy as np

from truetune.core.arrays import Bools, Ints, Times
from truetune.core.clock import parse_duration
from truetune.core.errors import DataError
from truetune.core.jit import kernel
from truetune.io.tables import MAX_ROWS, NO_TIME
from truetune.venues.markets.data import NEVER, ONE_SNAPSHOT
from truetune.venues.markets.reading.options import Moment, ReadSettings
from truetune.venues.markets.reading.rows import QuoteRows


def latest_by_market(rows: QuoteRows, role: str) -> Times:
    """For each row, the latest such time in its market; NO_TIME where there is none."""
    latest = np.full(rows["market_code"].max() + 1, NO_TIME)
    if role in rows:
        np.maximum.at(latest, rows["market_code"], rows[role])
    by_row: Times = latest[rows["market_code"]]
    return by_row


def with_settlement(rows: QuoteRows, settings: ReadSettings) -> tuple[QuoteRows, list[str]]:
    """`rows` with their markets' `close` and `settled` times. NEVER stands for one that is not known.

    `guessed` marks the rows whose settlement neither the table nor the study gives. `closes` is when orders end.
    """
    close, given, resolved = (
        latest_by_market(rows, "close"),
        latest_by_market(rows, "settled"),
        ~np.isnan(rows["payout"]),
    )
    wait, untimed = parse_duration(settings.settle_after), resolved & (given == NO_TIME)
    inferred = np.maximum(close, latest_by_market(rows, "time")) + wait
    settled = np.where(resolved, np.where(given == NO_TIME, inferred, given), NEVER)
    notes = []
    if count := len(np.unique(rows["market_code"][untimed])):
        later = f"{settings.settle_after} " if wait else ""
        mend = (
            ""
            if wait
            else " A fitted model earns no GO until you map a `settled` column or set settle_after."
        )
        notes.append(
            f"With no settlement time, {count:,} markets count as settled {later}after their last quote"
            f"{' or their close, whichever is later' if 'close' in rows else ''}.{mend}"
        )
    guessed = untimed & (rows["payout"] >= 0) & (wait == 0)
    ends = np.array([close, given, latest_by_market(rows, "kick_off")])
    ends = np.where(ends == NO_TIME, NEVER, ends)
    return rows.adding(close=ends[0], closes=ends.min(axis=0), settled=settled, guessed=guessed), notes


def in_snapshots(rows: QuoteRows) -> QuoteRows:
    """Quotes on a market's bins that come seconds apart get the time of the last, when all of them were known."""
    order = np.argsort(rows["market_code"], kind="stable")
    market, time = rows["market_code"][order], rows["time"][order]
    gaps = np.diff(time)[np.diff(market) == 0]
    if "bin" not in rows or not ((gaps > 0) & (gaps < ONE_SNAPSHOT)).any():
        return rows
    is_first, last_seen = np.zeros(len(rows), dtype=bool), np.full(rows["contract"].max() + 1, -1)
    _mark_snapshots(market, time, rows["contract"][order], last_seen, is_first)
    starts = np.append(np.flatnonzero(is_first), len(rows))
    rows = rows.take(order).adding(time=np.repeat(time[starts[1:] - 1], np.diff(starts)))
    return rows.take(np.lexsort((rows["contract"], rows["time"])))


@kernel
def _mark_snapshots(market: Ints, time: Times, contract: Ints, last_seen: Ints, is_first: Bools) -> None:
    """A snapshot ends with its minute, or where a bin is quoted again. Quotes with one stamp stay together."""
    first = stamp = 0  # the first rows of this snapshot, and of this stamp
    for row in range(len(time)):
        is_new_market = market[row] != market[first]
        if is_new_market or time[row] != time[stamp]:
            stamp = row
        if is_new_market or time[row] - time[first] >= ONE_SNAPSHOT or last_seen[contract[row]] >= first:
            first = stamp
        is_first[first], last_seen[contract[row]] = True, row


def at_decisions(rows: QuoteRows, settings: ReadSettings) -> QuoteRows:
    """Each bin's latest quote at or before each time of decision, unless it is stale."""
    rows = rows.take(np.lexsort((rows["time"], rows["contract"])))
    time, close = rows["time"], rows["close"]
    replaced = np.where(np.diff(rows["contract"], append=-1) == 0, np.roll(time, -1) - 1, time.max())
    last = np.minimum.reduce([replaced, time + parse_duration(settings.max_age), close, rows["settled"]])
    picks, times = [], []
    for offset, step in map(Moment.parse, settings.decide_at):
        if step is None and (close == NEVER).all():
            raise DataError(
                'decide_at: no column gives the close. Name it under [read.columns], as close = "its name"'
            )
        first = close - offset if step is None else time + (offset - time) % step
        counts = ((time <= first) & (first <= last)) * (1 if step is None else (last - first) // step + 1)
        if counts.sum() > MAX_ROWS:
            raise DataError(
                f"decide_at would make over {MAX_ROWS:,} rows; decide less often, or lower max_age"
            )
        picks.append(np.repeat(np.arange(len(time)), counts))
        nth = np.arange(len(picks[-1])) - np.repeat(np.cumsum(counts) - counts, counts)
        times.append(first[picks[-1]] + nth * (step or 0))
    row, decided = np.concatenate(picks), np.concatenate(times)
    if not len(row):
        raise DataError(
            f"no bin has a quote from the {settings.max_age} before {' or '.join(settings.decide_at)}; "
            "change decide_at, or raise max_age"
        )
    order = np.lexsort((row, decided))
    row, decided = row[order], decided[order]
    distinct = (np.diff(row, prepend=-1) != 0) | (np.diff(decided, prepend=0) != 0)
    return rows.take(row[distinct]).adding(time=decided[distinct])
