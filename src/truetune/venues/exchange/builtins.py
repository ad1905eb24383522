"""The built-in strategy: an RSI of the odds, with an activity filter and a staking plan."""

import math
from typing import Any

from truetune.core.jit import inner, kernel
from truetune.venues.exchange.kernel import Batch
from truetune.venues.exchange.market import Market
from truetune.venues.exchange.steps import exchange_step, state_layout
from truetune.venues.exchange.structs import pointer_to

CLOSE_OUT = 10.0  # seconds before the scheduled start, from when it only hedges until the market is in play
MAX_SPREAD = 0.1  # of the back price; a wider book gives no price and takes no bet


@inner
def _kept(windows: float, period: float) -> float:
    """The weight left to an exponential mean's past after `windows`. A period of 0 keeps none."""
    return math.exp(-windows / period) if windows < 30 * period else 0.0


@inner
def _kept_over(windows: float, period: float, over_one: float) -> float:
    """Mostly one window has passed, which needs no exponential."""
    return over_one if windows == 1 else _kept(windows, period)


@exchange_step(
    state={"price_windows": 0, "volume_windows": 0, "hedged_at": -1}
    | dict.fromkeys(("_activity", "_moves", "_rsi"), 0),
    runner_state={"rsi": 50, "activity": 0, "_price": math.nan, "_up": 0, "_down": 0, "_volume": math.nan},
    rsi_overbought=(0, 100, 0.5),
    rsi_oversold=(0, 100, 0.5),
    rsi_window=(0.1, 90, 0.1),
    rsi_num_windows=(0.1, 100, 0.1),
    rsi_smooth_period=(0, 100, 0.25),
    volume_window=(0.1, 30, 0.1),
    activity_smooth_period=(0.1, 10, 0.1),
    activity_threshold=(0, 100, 0.025),
    activity_rank_threshold=(1, 20, 1),
    stake_exp_pct=(0, 66.6666, 0.3333),
    stake_variability=(0, 100, 0.1),
    constraints="rsi_oversold < rsi_overbought",
)
@inner
def exchange_rsi(
    market: Market,
    state: Any,
    rsi_overbought: float = 80.0,
    rsi_oversold: float = 20.0,
    rsi_window: float = 1.0,
    rsi_num_windows: float = 10.0,
    rsi_smooth_period: float = 2 / 3,
    volume_window: float = 1.0,
    activity_smooth_period: float = 10.0,
    activity_threshold: float = 0.025,
    activity_rank_threshold: int = 4,
    stake_exp_pct: float = 50.0,
    stake_variability: float = 2.0,
) -> None:
    """Back odds that have drifted and lay odds that have shortened; hedge when the RSI is back in the middle."""
    now, runners = market.watched, market.runners
    if now >= state.volume_windows * volume_window:
        if state.volume_windows == 0:
            state._activity = _kept(1.0, activity_smooth_period)
            state._moves, state._rsi = _kept(1.0, rsi_num_windows), _kept(1.0, rsi_smooth_period)
        windows = max(int(now / volume_window) + 1 - state.volume_windows, 1.0)
        state.volume_windows += windows
        kept = _kept_over(windows, activity_smooth_period, state._activity)
        for runner in runners:
            traded = runner.volume - state._volume[runner.index]
            rate = traded / (windows * volume_window) if traded > 0 else 0.0
            activity = kept * state.activity[runner.index] + (1 - kept) * rate
            state.activity[runner.index] = activity if activity > 1e-9 else 0.0
            state._volume[runner.index] = runner.volume

    closing = market.to_start <= CLOSE_OUT and not market.in_play
    if closing and market.is_open and now >= state.hedged_at + 1:
        state.hedged_at = now
        market.hedge_all()
    if now < state.price_windows * rsi_window:
        return
    windows = max(int(now / rsi_window) + 1 - state.price_windows, 1.0)
    state.price_windows += windows
    kept = _kept_over(windows, rsi_num_windows, state._moves)
    smooth = _kept_over(windows, rsi_smooth_period, state._rsi)
    warm = now >= rsi_window * max(rsi_num_windows, 1.0)
    for runner in runners:
        at, back, lay = runner.index, runner.best_back, runner.best_lay
        if not (runner.active and lay <= back * (1 + MAX_SPREAD)):
            continue
        mid = runner.mid
        move = 0.0 if math.isnan(state._price[at]) else mid - state._price[at]
        up, down = kept * state._up[at] + max(move, 0.0), kept * state._down[at] + max(-move, 0.0)
        if up + down < 1e-9:
            up = down = 0.0
        rsi = smooth * state.rsi[at] + (1 - smooth) * (100 * up / (up + down) if up + down else 50.0)
        state._price[at], state._up[at], state._down[at], state.rsi[at] = mid, up, down, rsi
        if closing or not (warm and market.is_open) or runner.unmatched:
            continue

        swing = runner.if_wins - runner.if_loses
        if abs(swing) > max(market.min_stake, 0.02) * lay / 2:  # enough to hedge
            if (rsi <= (rsi_overbought + rsi_oversold) / 2) == (swing > 0):
                market.hedge(runner)
            continue
        backing = rsi > rsi_overbought
        if backing == (rsi < rsi_oversold) or state.activity[at] < activity_threshold:
            continue
        depth = (rsi - rsi_overbought) / (100 - rsi_overbought) if backing else 1 - rsi / rsi_oversold
        risked = market.max_exposure * stake_exp_pct / 100 * (1 - stake_variability / 100 * (1 - depth))
        stake = risked if backing else risked / (lay - 1)
        if stake >= market.min_stake and market.rank(runner, state.activity, True) <= activity_rank_threshold:
            if backing:
                market.back(runner, back, stake, immediate=True)
            else:
                market.lay(runner, lay, stake, immediate=True)


_state_in = pointer_to(state_layout(vars(exchange_rsi)["truetune_step"]))


@kernel
def _in_each_lane(batch: Batch) -> None:
    """What is written and compiled afresh for a user's step. This one is kept on disk."""
    for lane in range(batch.lanes):
        market = batch.markets[lane]
        row, state = market._params, _state_in(market._state)
        of_rsi, of_activity = (row[0], row[1], row[2], row[3], row[4]), (row[5], row[6], row[7], int(row[8]))
        exchange_rsi(market, state, *of_rsi, *of_activity, row[9], row[10])


vars(exchange_rsi)["truetune_lanes"] = _in_each_lane
