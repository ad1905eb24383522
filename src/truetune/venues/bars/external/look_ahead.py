"""Look-ahead in a backtest that does its own fills, which cutting the data cannot show.

A bar's return is rightly made from that bar's prices, so a cut cannot tell whether its position was too.
"""

from contextlib import suppress

import numpy as np

from truetune.core.clock import format_time
from truetune.core.errors import StrategyError
from truetune.venues.bars.external.made_up import ending_with, random_walk
from truetune.venues.bars.external.outcome import Outcome, Run, has_moves, moves_of
from truetune.venues.bars.external.positions import likeness
from truetune.venues.bars.history import History

_PROBED_BARS = 6
_SWING = 0.1  # of the price: how far a probed close is moved each way
_NUDGE = 1e-4  # of the price: how much wider a probed bar is made
_FEWEST_WALKED, _MOST_WALKED, _MOST_WALKS = 3_000, 60_000, 60  # bars, bars and walks
_WORTH_MORE_WALKS, _SURE = 1.0, 4.5  # standard errors


def look_ahead(run: Run, history: History, real: Outcome, rate: float) -> list[str]:
    """The first leak that is found. `real` is the run on `history`, and `rate` what cash earns in a bar."""
    if not real.returns.any():
        return []
    if dated_early := _dated_early(history, real):
        return [dated_early]
    bars = _bars_to_probe(real)
    has_gaps = has_moves(history, "session") and has_moves(history, "overnight")
    probes = [
        (_sees_its_own_bar, bars),
        (_trades_inside_a_gap, [*bars[:2], *bars[-1:]] if has_gaps else []),
        # An engine that fills at the close does so on the bar before the position's first.
        (_fills_at_an_extreme, sorted({*bars, *(bar - 1 for bar in bars)})),
    ]
    for probe, probed in probes:
        for bar in probed:
            if told := probe(run, history, real, bar):
                return [told]
    return [told] if (told := _gains_on_random_walks(run, history, real, rate)) else []


def _dated_early(history: History, real: Outcome) -> str | None:
    own = likeness(real.returns, moves_of(history, real.basis))
    for basis in ("close", "open"):
        next_moves = np.append(moves_of(history, basis)[1:], 0.0)
        if np.count_nonzero(real.returns) > 20 and likeness(real.returns, next_moves) > max(own + 0.3, 0.7):
            return (
                "Each return is made from the next bar's price. If only its date is early, as after "
                "pct_change().shift(-1), date it at the bar that ends it: return returns.shift(1)."
            )
    return None


def _bars_to_probe(real: Outcome) -> list[int]:
    """A leak is in how the code is written, so the first trades show it, and they are the quickest to reach."""
    changes, active = real.changes, np.flatnonzero(real.returns)
    bars = [*changes[changes > 1][:_PROBED_BARS].tolist(), *active[active > 1][1:2].tolist()]
    return list(dict.fromkeys(bars))


def _positions_over(
    run: Run, history: History, real: Outcome, bar: int, in_one_jump: bool
) -> tuple[float, float] | None:
    """The position over a bar that is made to fall far, and to rise far, if those differ.

    A position is how the return moves with the close. The bar has the same high and low in each run, so that stops
    and limits fill alike; or else it is `in_one_jump`, and so gives them nowhere to fill but its open.
    """
    open_, last = history.open[bar], history.close[bar - 1]
    swing = min(_SWING, 0.3 / max(float(np.abs(real.held).max()), 1e-9))  # no account may be ruined
    extremes = {
        "high": max(history.high[bar], open_ * (1 + swing)),
        "low": min(history.low[bar], open_ * (1 - swing)),
    }

    def position(move: float, stale: bool) -> float:
        returns = []
        for close in (open_ * (1 + move), open_ * (1 + 0.7 * move)):
            prices = dict.fromkeys(("open", "high", "low"), close) if in_one_jump else extremes
            returns.append(run(ending_with(history, bar, stale, close=close, **prices)).returns[-1])
        return float((returns[0] - returns[1]) / (0.3 * move * open_ / last))

    with suppress(StrategyError):  # it may refuse such a bar, as it would a stop beyond the price
        # The run that turns the bar round also takes away what was new in its other columns.
        rose = history.close[bar] >= last
        low, high = position(-swing, stale=rose), position(swing, stale=not rose)
        if abs(high - low) > 0.5 * max(real.usual_size, abs(low), abs(high), 1e-6):
            return round(low, 2) + 0.0, round(high, 2) + 0.0
    return None


def _sees_its_own_bar(run: Run, history: History, real: Outcome, bar: int) -> str | None:
    if positions := _positions_over(run, history, real, bar, in_one_jump=not has_moves(history, "session")):
        return (
            f"It trades a bar on that bar's own data: its position over {format_time(history.time[bar])} is "
            f"{positions[0]:g} if that bar falls, and {positions[1]:g} if it rises. A signal is known only at its "
            "bar's close, so hold it from the next bar on, as with signal.shift(1)."
        )
    return None


def _trades_inside_a_gap(run: Run, history: History, real: Outcome, bar: int) -> str | None:
    """A limit that is filled at its own price beyond a gap is only cautious, and so is let pass."""
    positions = _positions_over(run, history, real, bar, in_one_jump=True)
    if positions and positions[1] > positions[0]:
        return (
            f"It trades at a price that could not be had: its position over the gap before "
            f"{format_time(history.time[bar])} is {positions[0]:g} if prices open far lower, and {positions[1]:g} if "
            "far higher. What a bar's open or range sets off, a stop too, can fill no sooner than that open."
        )
    return None


def _fills_at_an_extreme(run: Run, history: History, real: Outcome, bar: int) -> str | None:
    """A wider bar may set off an order, which is a step in the return. It cannot improve a fill bit by bit."""
    if history.high[bar] == history.low[bar]:
        return None

    def gain(nudge: float) -> float:
        wider = ending_with(
            history, bar, high=history.high[bar] * (1 + nudge), low=history.low[bar] * (1 - nudge)
        )
        return float((run(wider).returns[-1] - real.returns[bar]) / nudge / max(real.usual_size, 1e-6))

    with suppress(StrategyError):
        if (first := gain(_NUDGE)) > 0.25 and abs(gain(2 * _NUDGE) - first) < 0.2 * first:
            return (
                f"It fills at a price that could not be had: its return on {format_time(history.time[bar])} grows "
                "with that bar's range, as when buying at the low or selling at the high. Fill at the next open, or "
                "at a limit that was set beforehand."
            )
    return None


def _gains_on_random_walks(run: Run, history: History, real: Outcome, rate: float) -> str | None:
    """Whatever the slip, if it pays it does so on a random walk too, where an honest return sums to nothing."""
    bars = max(_MOST_WALKED // 4, 2 * int(np.flatnonzero(real.returns)[0]))
    history, real_returns = history.rows(slice(bars)), real.returns[:bars]
    total = squares = 0.0
    walks, failures = 0, []
    for number in range(_MOST_WALKS):
        try:
            returns = run(random_walk(history, number)).returns
        except StrategyError as error:
            failures.append(error)
            if len(failures) > 3 * (walks + 1):
                return f"It could not be checked for look-ahead, since it fails on made-up prices: {error}."
            continue
        if np.allclose(returns, real_returns, rtol=1e-9, atol=1e-15):
            return (
                "It gives the same returns whatever prices it is handed, so it can be neither cut nor copied. Compute "
                "them from its frame, or use `truetune verify` for a finished result."
            )
        walks += 1
        total += float(returns.sum()) - rate * len(returns)
        squares += float(returns @ returns)
        errors, walked = total / max(np.sqrt(squares), 1e-300), walks * len(returns)
        if errors > _SURE:
            return (
                f"It makes money on random walks, where nothing can: {total / walks:+.0%} on each of {walks}, which is "
                f"{errors:.1f} standard errors. It uses a price before it is known, fills at one that could not be "
                "had, or counts income that is not in its bars (for interest, set risk_free)."
            )
        if walked >= _MOST_WALKED or (walked >= _FEWEST_WALKED and errors < _WORTH_MORE_WALKS):
            break
    return None
