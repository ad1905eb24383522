"""Price moves that may be faults of the data or splits. Each is settled here, once, for all that reads bars."""

import re
from collections.abc import Mapping

import numpy as np

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.clock import DAY, format_time
from truetune.venues.bars.reading.adjusting import nearest_split, restate_earlier
from truetune.venues.bars.reading.cleaning import STRAY
from truetune.venues.bars.reading.evidence import Cause, cause_of
from truetune.venues.bars.reading.rows import Rows

Answers = str | Mapping[str, str | float]  # the option `jumps`

_SPIKE = np.log(3)
_UNIT_CHANGE = np.log(4.75)
_EXTREME = np.log(1.3)
_ODD_SPLIT = np.log(
    1.6
)  # from here on, evidence can show a split by an odd ratio, or one that the vendor missed
_WIDEST_SLACK = 0.12  # between a step and a ratio, for the day's own move
_LONG_HOLE = 40 * DAY
_FAR_OUTSIDE = 8  # times the usual move
_MEMORY = 40  # bars that set the usual move; only earlier ones, so that later data changes no verdict


def drop_spikes(rows: Rows) -> None:
    """Drops a bar whose close leaps and is back by the next open: 490, 49000, 492."""
    close = rows["close"]
    moves = _log_ratio(close, _previous(close))
    found = np.flatnonzero(np.abs(moves[:-1]) > _SPIKE)
    if not len(found):
        return
    next_open = np.where(rows["open"][found + 1] > 0, rows["open"][found + 1], close[found + 1])
    leap = np.abs(moves[found])
    is_back = np.abs(_log_ratio(next_open, close[found - 1])) < leap / 4
    # Some vendors copy each open from the last close, faults and all.
    is_back |= (np.abs(_log_ratio(close[found + 1], close[found - 1])) < leap / 4) & (leap > np.log(STRAY))
    spikes = np.zeros(len(rows), dtype=bool)
    spikes[found] = is_back & (leap > _FAR_OUTSIDE * _usual(moves, found))
    spikes[found] &= ~(
        rows.is_rush(found) & (leap < np.log(STRAY))
    )  # a pump or a flash crash that was traded
    # Between two spikes, the sound bar looks like one too.
    for row in np.flatnonzero(spikes):
        spikes[row] = not spikes[row - 1]
    rows.drop("spike", spikes, lambda row: f"{_times(moves[row])}: closes {_show(close[row - 1 : row + 2])}")


def settle_jumps(rows: Rows, bar_length: int, knows_splits: bool, answers: Answers) -> Bools:
    """Rescales the bars before each split, and returns the jumps that neither evidence nor `answers` settle."""
    open_, close = rows["open"], rows["close"]
    previous = _previous(close)
    steps, moves = _log_ratio(open_, previous), _log_ratio(close, previous)
    found = np.flatnonzero(np.maximum(np.abs(steps), np.abs(moves)) > _EXTREME)
    holes = rows.time[found] - rows.time[found - 1]  # over a long one, prices wander further
    usual = _usual(moves, found) * np.where(holes > _LONG_HOLE, np.sqrt(holes / bar_length), 1)
    is_extreme = np.maximum(np.abs(steps[found]), np.abs(moves[found])) > _FAR_OUTSIDE * usual
    settled: dict[int, tuple[Cause, str]] = {}
    ratios = np.ones(len(rows))
    for row, usual_move in zip(found.tolist(), usual.tolist(), strict=True):
        slack = np.clip(4 * usual_move, 0.07 if open_[row] == close[row] else 0.04, _WIDEST_SLACK)
        ratios[row], is_near = _nearest_ratio(steps[row], slack)
        is_unusual = abs(steps[row]) > _FAR_OUTSIDE * usual_move
        if _may_be_split(steps[row], ratios[row], is_near, is_unusual, knows_splits):
            settled[row] = _answer(rows, row, ratios[row], answers)
        elif (
            is_unusual
            and abs(steps[row]) > _ODD_SPLIT
            and (is_near or not knows_splits)
            and answers != "real"
        ):
            odd = cause_of(rows, row, ratios[row])
            if odd[0] == "split":
                settled[row] = odd
    for row, answer in _dated(rows, answers).items():
        if np.isfinite(steps[row]):
            ratios[row] = _nearest_ratio(steps[row], _WIDEST_SLACK)[0] if isinstance(answer, str) else answer
            settled[row] = ("real" if answer == "real" else "split"), "as set in jumps"

    def rows_with(*causes: Cause) -> Bools:
        return np.isin(np.arange(len(rows)), [row for row, (cause, _) in settled.items() if cause in causes])

    def step(row: int) -> str:
        return (
            f"{_times(steps[row])}: close {previous[row]:.6g}, then open {open_[row]:.6g}; {settled[row][1]}"
        )

    extreme = np.zeros(len(rows), bool)
    extreme[found[is_extreme]] = True
    extreme[list(settled)] = False
    rows.report("extreme", extreme, lambda row: f"closes {_show(close[row - 1 : row + 1])}")
    if not settled:
        return np.zeros(len(rows), bool)
    rescaled, suspect = rows_with("split", "unit"), rows_with("unknown") & _can_matter(rows)
    rows.report("suspect_jump", suspect, step)
    rows.report("rescaled_jump", rescaled, step)
    rows.report("real_jump", rows_with("real"), step)
    rows.questions += [_question(rows, row, step(row)) for row in np.flatnonzero(suspect).tolist()]
    if rescaled.any():
        restate_earlier(rows, np.where(rescaled, ratios, 1), np.where(rows_with("split"), ratios, 1))
    return suspect


def _nearest_ratio(step: float, slack: float) -> tuple[float, bool]:
    """The new shares for an old one, were `step` a split, and whether that is within `slack` of a usual ratio."""
    ratio = float(nearest_split(np.exp([-step]))[0])
    miss = abs(np.log(ratio) + step)
    return (ratio if miss < _WIDEST_SLACK else float(np.exp(-step))), bool(
        miss < min(slack, abs(np.log(ratio)) / 5)
    )


def _may_be_split(step: float, ratio: float, is_near: bool, is_unusual: bool, knows_splits: bool) -> bool:
    if abs(step) > _UNIT_CHANGE:
        # Shares do lose 80% overnight. Where splits are accounted for, a fall must be by a power of ten.
        is_crash = knows_splits and -np.log(50) < step < 0 and not (is_near and ratio == 10)
        return not is_crash
    is_usual_ratio = is_near and ratio not in (1 / 1.5, 1 / 2.5)  # such reverse splits hardly exist
    return is_usual_ratio and is_unusual and abs(step) > _EXTREME and not knows_splits


def _answer(rows: Rows, row: int, ratio: float, answers: Answers) -> tuple[Cause, str]:
    by_name = {} if isinstance(answers, str) else answers
    given = answers if isinstance(answers, str) else by_name.get(rows.symbol, "suspect")
    if given == "suspect":
        found = cause_of(rows, row, ratio)
        if found[0] != "unknown" or "rest" not in by_name:
            return found
        given = by_name["rest"]
    return ("real" if given == "real" else "split"), "as set in jumps"


def _dated(rows: Rows, answers: Answers) -> dict[int, str | float]:
    """The answers that name a date, by the row of that day with the largest step."""
    found = {}
    for key, answer in (
        () if isinstance(answers, str) else sorted(answers.items(), key=lambda item: len(item[0]))
    ):
        symbol, _, date = key.rpartition(" ")
        if symbol in ("", rows.symbol) and re.fullmatch(r"\d{4}-\d\d-\d\d", date):
            day = np.flatnonzero((rows.clock.view("M8[ns]").astype("M8[D]").astype(str) == date)[1:]) + 1
            if len(day):
                steps = np.abs(_log_ratio(rows["open"][day], rows["close"][day - 1]))
                found[int(day[np.nan_to_num(steps).argmax()])] = answer
    return found


def _can_matter(rows: Rows) -> Bools:
    """All rows but those after a symbol has left the universe for good."""
    members = np.flatnonzero(rows["member"] != 0)
    return np.arange(len(rows)) <= (members[-1] + 1 if len(members) else len(rows))


def _question(rows: Rows, row: int, detail: str) -> str:
    key = f"{rows.symbol} {format_time(rows.clock[row] - rows.clock[row] % DAY)}"
    return (
        f"{rows.place(row)}: the jump of {key} ({detail}) may be a split or a real move, and the result depends "
        f'on which. Say so under read, as in jumps = {{ "{key}" = "split" }} or "real"'
    )


def _previous(close: Floats) -> Floats:
    return np.concatenate(([np.nan], close[:-1]))


def _log_ratio(new: Floats, old: Floats) -> Floats:
    """NaN where there is no earlier price, and for a delisting, which is no fault."""
    return np.log(np.where(new > 0, new, np.nan) / old)


def _usual(moves: Floats, rows: Ints) -> Floats:
    """The median size of the moves before each row. Before the first bar they count as 1%."""
    if not len(rows):
        return np.empty(0)
    sizes = np.concatenate((np.full(_MEMORY, 0.01), np.nan_to_num(np.abs(moves), nan=0.01)))
    windows = np.lib.stride_tricks.sliding_window_view(sizes, _MEMORY)
    return np.concatenate(
        [np.median(windows[part], axis=1) for part in np.array_split(rows, len(rows) // 10_000 + 1)]
    )


def _times(move: float) -> str:
    return f"{np.exp(move):.3g}x" if move < np.log(999) else f"{np.exp(move):.0f}x"


def _show(prices: Floats) -> str:
    return ", ".join(f"{price:.6g}" for price in prices)
