import math
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truetune as tt
from tests.exchange.making import EPOCH, Story, ready
from truetune.core.clock import Window
from truetune.core.venue import StrategySpec
from truetune.examples.exchange.generate import streams
from truetune.venues.exchange.builtins import exchange_rsi
from truetune.venues.exchange.ledgers import bet_table
from truetune.venues.exchange.reading.reader import read_streams
from truetune.venues.exchange.simulator import ExchangeSimulator
from truetune.venues.exchange.venue import ExchangeVenue

SEEN = ("calls", "watched", "to_start", "tick", "exposure", "worst", "waiting")
BY_RUNNER = ("back", "lay", "mid", "last", "volume", "second_price", "second_size", "lay_size", "id")


@tt.exchange_step(state=dict.fromkeys(SEEN, 0), runner_state=dict.fromkeys(BY_RUNNER, 0))
def watcher(market, state, stake=0.0, fail_at=-1, bets=1):
    state.calls += 1
    state.watched, state.to_start, state.tick = market.watched, market.to_start, market.tick(2.01, 1)
    for runner in market.runners:
        at = runner.index
        state.back[at], state.lay[at], state.mid[at] = runner.best_back, runner.best_lay, runner.mid
        state.last[at], state.volume[at], state.id[at] = runner.last_price, runner.volume, runner.selection_id
        state.second_price[at], state.second_size[at] = runner.back_offer(1)
        state.lay_size[at] = runner.lay_offer()[1]
        if stake and runner.best_back > 1 and not len(market.orders):
            for _ in range(bets):
                market.back(runner, runner.best_back, stake)
    state.exposure, state.worst, state.waiting = (
        market.exposure,
        market.worst_case,
        market.runners[0].unmatched,
    )
    if state.calls == fail_at:
        market.cancel(market.runners[7])


def bets_of(strategy, data, pick):
    """Every bet sent, in unsettled markets too."""
    return bet_table(strategy.simulator.play(data, strategy.orders(data, pick, None), data.markets))


@pytest.fixture(scope="module")
def watching():
    """One compilation serves every test: only the settings and the data change."""
    strategy = ExchangeVenue({}, None, StrategySpec(watcher)).strategy()

    def watch(story, params=(), **tables):
        venue = ExchangeVenue(tables, None, StrategySpec(exchange_rsi))
        data = venue.tradable(read_streams(story.write(), cached=False))
        orders = strategy.orders(data, [{**strategy.space.untuned, **dict(params)}], None)
        [played] = ExchangeSimulator(venue.settings).play(data, orders, data.markets)
        seen = dict(zip(SEEN, played.state[:, 0], strict=False))
        return seen | dict(zip(BY_RUNNER, played.state[len(SEEN) :].tolist(), strict=True))

    watch.strategy = strategy
    return watch


def test_a_step_sees_the_book_less_what_it_took(watching):
    story = (
        Story(2)
        .at(1, atb=[[3, 10], [2.9, 20], [2.5, 7]], atl=[[3.2, 5]], trd=[[3, 8], [3.1, 2]], ltp=3)
        .at(2)
    )
    seen = watching(story)
    first = [seen[name][0] for name in BY_RUNNER]
    assert first == pytest.approx([3, 3.2, 3.1, 3, 10, 2.9, 20, 5, 100])
    assert np.isnan([seen[name][1] for name in ("back", "lay", "mid", "last")]).all()
    assert [seen[name] for name in SEEN] == [3, 2, 3598, 2.02, 0, 0, 0]
    seen = watching(story, {"stake": 25})
    assert (seen["back"][0], seen["second_size"][0]) == (2.9, 7)
    assert (seen["exposure"], seen["worst"], seen["waiting"]) == (25, -10, 15)


def test_a_step_is_called_only_inside_the_filters_times(watching):
    story = Story().at(3000, atb=[[2, 1]]).at(3500).at(3590).define(3610, inPlay=True).at(3620).close(0)
    lasting = {"account": {"max_gap": 9999}}
    assert watching(story, **lasting)["calls"] == 6
    assert watching(story, filter={"from_seconds": 600, "to_seconds": 60}, **lasting)["calls"] == 2
    assert watching(story, filter={"in_play": False}, **lasting)["calls"] == 4


def test_a_gap_in_the_data_starts_the_state_afresh_but_keeps_the_bets(watching):
    seen = watching(Story().at(1, atb=[[2, 9]]).at(2).at(200).at(205), {"stake": 5})
    assert (seen["calls"], seen["watched"], seen["worst"]) == (2, 5, -5)


def test_a_failure_fails_only_its_own_trial(watching):
    watching(Story().at(1, atb=[[2, 9]]).close(0), account={"min_stake": 0, "max_exposure": 9999})
    strategy, data = watching.strategy, ready(exchange_rsi, "story")[1]
    batch = [{**strategy.space.untuned, "stake": 2, **odd} for odd in ({}, {"fail_at": 2}, {"bets": 1.5})]
    ledgers = strategy.run(data, batch, Window(0, 1))
    assert (ledgers.figures["trades"].tolist(), list(ledgers.errors)) == ([1, 0, 0], [1, 2])
    assert "IndexError" in ledgers.errors[1]
    assert "whole number" in ledgers.errors[2]
    with pytest.raises(tt.StrategyError, match="IndexError"):
        strategy.backtest(data, [batch[1]], Window(0, 1))


def test_a_call_that_does_not_compile_is_named_with_the_users_line():
    @tt.exchange_step()
    def no_stake(market, state):
        market.lay(market.runners[0], 2.5)

    Path("races").write_bytes(streams(1, 0, 0.0, updates=2))
    line = no_stake.__code__.co_firstlineno + 2
    with pytest.raises(tt.StrategyError, match=rf"lay\(\).*'stake'.*test_steps.py\", line {line}"):
        tt.backtest(no_stake, "races", holdout=0)


def test_a_step_that_does_not_compile_is_told_the_nearest_name():
    @tt.exchange_step()
    def misspelt(market, state):
        market.back(market.runners[0], market.runners[0].best_bak, 2)

    Path("races").write_bytes(streams(8, 0, 0.0, updates=2))
    with pytest.raises(tt.StrategyError, match=r"did you mean 'best_back'.*test_steps.py\", line"):
        tt.backtest(misspelt, "races")
    with pytest.raises(tt.InputError, match=r"mark <lambda> with @truetune\.exchange_step"):
        tt.backtest(lambda market, state: None, "races")
    with pytest.raises(tt.InputError, match="numbers or booleans"):
        tt.backtest("exchange_rsi", "races", space={"rsi_window": ["short", "long"]})
    with pytest.raises(tt.InputError, match="fee_bps does not apply"):
        tt.backtest("exchange_rsi", "races", costs={"fee_bps": 5})


@pytest.fixture(scope="module")
def rsi(tmp_path_factory):
    path = tmp_path_factory.mktemp("races") / "races"
    path.write_bytes(streams(12, 3, 0.08))
    venue = ExchangeVenue({}, None, StrategySpec(exchange_rsi))
    return venue.strategy(), venue.tradable(read_streams(path, cached=False)), path


def test_the_built_in_has_the_eleven_ranges():
    spec = exchange_rsi.truetune_step
    assert list(spec.space.values()) == [
        *((0, 100, 0.5), (0, 100, 0.5), (0.1, 90, 0.1), (0.1, 100, 0.1), (0, 100, 0.25), (0.1, 30, 0.1)),
        *((0.1, 10, 0.1), (0, 100, 0.025), (1, 20, 1), (0, 66.6666, 0.3333), (0, 100, 0.1)),
    ]


@pytest.mark.parametrize("name", exchange_rsi.truetune_step.space)
def test_each_parameter_changes_the_bets(rsi, name):
    strategy, data, _ = rsi
    base = {**strategy.space.untuned, "rsi_window": 4.0, "volume_window": 6.0, "activity_threshold": 30.0}
    base |= {"activity_rank_threshold": 2, "stake_exp_pct": 10.0}
    other = 1 if name == "activity_rank_threshold" else base[name] * 0.7
    staked = strategy.run(data, [base, {**base, name: other}], Window(0, 12)).figures["staked"]
    assert 0 < staked[0] != staked[1]


def test_every_corner_of_the_ranges_is_safe(rsi):
    strategy, data, _ = rsi
    corners = (np.arange(2**11)[:, np.newaxis] >> np.arange(11) & 1) * (1 - 1e-12)
    batch = strategy.space.batch(strategy.space.spread(corners))
    near = [{**params, "rsi_overbought": 50.5, "rsi_oversold": 49.5} for params in batch[::4]]
    ledgers = strategy.run(data, batch + near, Window(0, 2))
    assert not ledgers.errors
    assert np.isfinite(ledgers.equity).all()
    assert ledgers.figures["trades"].max() > 20
    assert ledgers.figures["worst_case"].min() >= -200


def test_the_rsi_and_the_activity_follow_their_definitions(rsi):
    strategy, random = rsi[0], np.random.default_rng(5)
    backs, traded = 3 + 0.05 * random.integers(0, 10, 40), random.integers(0, 50, 40)
    story, shown = Story(1), 3.9
    for second, back in enumerate(backs.round(2).tolist(), start=1):
        book = {
            "atb": [[shown, 0], [back, 9]],
            "atl": [[round(shown + 0.05, 2), 0], [round(back + 0.05, 2), 9]],
        }
        story.at(second, **book, trd=[[3, traded[:second].sum().item()]])
        shown = back
    params = {**strategy.space.untuned, "rsi_window": 2, "rsi_num_windows": 5, "rsi_smooth_period": 3}
    params |= {"volume_window": 4, "activity_smooth_period": 2, "stake_exp_pct": 0}
    data = ready(exchange_rsi, story.close(0).write())[1]
    state = strategy.simulator.play(data, strategy.orders(data, [params], None), data.markets)[0].state[
        6:8, 0
    ]

    def mean(values, period, first=0):
        return pd.Series([first, *values]).ewm(alpha=1 - math.exp(-1 / period), adjust=False).mean()

    moves = np.diff(backs[1::2])
    raw = (100 * mean(moves.clip(0), 5) / mean(abs(moves), 5)).fillna(50)
    rates = traded.reshape(-1, 4).sum(axis=1) / 4
    assert state == pytest.approx([mean(raw, 3, 50).iloc[-1], mean(rates, 2).iloc[-1]])


@pytest.mark.parametrize(("direction", "side", "stake"), [(1, "back", 50), (-1, "lay", 19.23)])
def test_it_bets_against_a_move_but_only_once_warmed_up_after_a_gap(rsi, direction, side, stake):
    story, strategy, shown = Story(1, complete=False), rsi[0], 3.0
    for turn, second in enumerate([*range(1, 4), *range(500, 508)]):
        back = round(3.5 + direction * 0.05 * (turn - 9), 2)
        book = {
            "atb": [[shown, 0], [back, 99]],
            "atl": [[round(shown + 0.05, 2), 0], [round(back + 0.05, 2), 99]],
        }
        story.at(second, **book, trd=[[3, 10 * turn]])
        shown = back
    data = ready(exchange_rsi, story.close(0).write())[1]
    bets = bets_of(strategy, data, [{**strategy.space.untuned, "rsi_num_windows": 5, "stake_variability": 0}])
    assert bets[["side", "stake"]].to_numpy().tolist() == [[side, stake]]
    assert bets["entry_time"][0].timestamp() == EPOCH + 505


def test_a_growing_file_gives_the_backtests_bets_so_far(rsi):
    strategy, data, path = rsi
    pick, content = [strategy.space.untuned], path.read_bytes()
    whole, sent = bets_of(strategy, data, pick), ["instrument", "side", "entry_time", "price", "stake"]
    for size in np.random.default_rng(0).integers(20_000, len(content), 6):
        Path("growing").write_bytes(content[:size])
        so_far = ExchangeVenue({}, None, StrategySpec(exchange_rsi)).tradable(
            read_streams("growing", cached=False)
        )
        bets = bets_of(strategy, so_far, pick)
        last = max(market.listing.last_time for market in so_far.markets)
        assert len(bets)
        assert bets[sent].equals(whole.loc[whole["entry_time"] <= np.datetime64(last, "ms"), sent])
        assert bets.equals(bets_of(strategy, replace(data, cut=last + 1), pick))


def test_a_trial_its_backtest_and_its_bets_agree_on_the_money(rsi):
    strategy, data = pickle.loads(pickle.dumps(rsi[:2]))
    pick, window = [strategy.space.untuned], Window(2, 11)
    ledger, trial = strategy.backtest(data, pick, window), strategy.run(data, pick, window)
    assert ledger.equity == pytest.approx(trial.equity[0])
    assert ledger.figures == pytest.approx(
        {name: values[0] for name, values in trial.figures.items()}, nan_ok=True
    )
    bets = ledger.trades
    assert (len(bets), (bets["pnl"] > 0).sum()) == (ledger.figures["trades"], ledger.figures["wins"])
    winners = {f"{each.listing.market_id}/{each.listing.winners[0]}" for each in data.markets}
    backed = np.where(bets["side"] == "back", 1, -1) * bets["matched"]
    gross = backed * (bets["matched_price"] * bets["instrument"].isin(winners) - 1)
    by_market = gross.groupby(bets["exit_time"]).sum().to_numpy()
    assert ledger.pnl == pytest.approx(by_market - 0.05 * by_market.clip(0))
    assert bets["pnl"].sum() == pytest.approx(ledger.pnl.sum())


def test_noise_moves_the_signals_but_not_the_prices(rsi):
    strategy, data, _ = rsi
    plain, noisy, again = (
        bets_of(strategy, each, [strategy.space.untuned])
        for each in (data, data.shaken(1, 1), data.shaken(1, 1))
    )
    assert noisy.equals(again)
    assert len(noisy) != len(plain)
    both = plain[~plain["hedge"]].merge(noisy[~noisy["hedge"]], on=["instrument", "entry_time", "side"])
    assert (both["price_x"] == both["price_y"]).mean() > 0.9
