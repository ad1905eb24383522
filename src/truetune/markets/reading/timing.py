"""When each market closes and settles, and which quotes stand at the times of decision."""

import numpy as np

from truetune.core.arrays import Times
from truetune.core.clock import parse_duration
from truetune.core.errors import DataError
from truetune.core.tables import MAX_ROWS, NO_TIME
from truetune.markets.panel import NEVER
from truetune.markets.reading.options import Moment, ReadSettings
from truetune.markets.reading.rows import Rows


def latest_by_market(rows: Rows, role: str) -> Times:
    """For each row, the latest such time in its market; NO_TIME where there is none."""
    latest = np.full(rows["market_code"].max() + 1, NO_TIME)
    if role in rows:
        np.maximum.at(latest, rows["market_code"], rows[role])
    by_row: Times = latest[rows["market_code"]]
    return by_row


def with_settlement(rows: Rows, settings: ReadSettings) -> tuple[Rows, list[str]]:
    """`rows` with their markets' `close` and `settled` times. NEVER stands for one that is not known."""
    close, given, resolved = (
        latest_by_market(rows, "close"),
        latest_by_market(rows, "settled"),
        ~np.isnan(rows["payout"]),
    )
    inferred = np.maximum(close, latest_by_market(rows, "time")) + parse_duration(settings.settle_after)
    settled = np.where(resolved, np.where(given == NO_TIME, inferred, given), NEVER)
    notes = []
    if guessed := len(np.unique(rows["market_code"][resolved & (given == NO_TIME)])):
        wait = f"{settings.settle_after} " if parse_duration(settings.settle_after) else ""
        notes.append(
            f"With no settlement time, {guessed:,} markets count as settled {wait}after their last quote"
            f"{' or their close, whichever is later' if 'close' in rows else ''}. If results came later, the model "
            "learns them too early: map a `settled` column, or set settle_after."
        )
    return rows.adding(close=np.where(close == NO_TIME, NEVER, close), settled=settled), notes


def at_decisions(rows: Rows, settings: ReadSettings) -> Rows:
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
