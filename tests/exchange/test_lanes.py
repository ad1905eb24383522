"""Trials that share a pass over a recording, against the same trials alone and against the literal model."""

import json
from pathlib import Path

import numpy as np
import pytest

import truetune as tt
from tests.exchange.literal import RULES, Literal
from tests.exchange.making import BACK, CANCEL, EPOCH, Do, Story, ready, replayer
from truetune.core.clock import Window
from truetune.examples.exchange.generate import streams
from truetune.venues.exchange.book import LANES
from truetune.venues.exchange.builtins import exchange_rsi
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.reading.reader import read_streams
from truetune.venues.exchange.settling import PNL, STAKED


def thin_market(random, runners):
    """Offers so small, on so few prices, that bets keep emptying them and trials keep meeting at one."""
    story, traded = Story(runners, betDelay=0, inPlay=False, persistenceEnabled=True, marketBaseRate=0), {}
    for second in range(1, 200):
        runner, sizes = int(random.choice([0, runners - 1])), random.choice([0, 2, 5, 9], 2).tolist()
        back, lay, price = (
            round(1.5 + 0.01 * int(each), 2) for each in random.integers([0, 3, 0], [4, 7, 7])
        )
        traded[runner, price] = traded.get((runner, price), 0) + int(random.integers(0, 7))
        story.at(
            second,
            runner,
            atb=[[back, sizes[0]]],
            atl=[[lay, sizes[1]]],
            trd=[[price, traded[runner, price]]],
        )
    return story.close(0)


def script(random, runners):
    lines = []
    for second in np.sort(random.choice(np.arange(2, 198), 24, replace=False)).tolist():
        sent = sum(each.action != CANCEL for each in lines)
        if sent and random.random() < 0.4:
            lines.append(Do(EPOCH + second, CANCEL, int(random.integers(sent))))
        else:
            runner, price = (
                int(random.choice([0, runners - 1])),
                round(1.5 + 0.01 * int(random.integers(7)), 2),
            )
            lines.append(
                Do(EPOCH + second, int(random.integers(2)), runner, price, float(random.integers(1, 12)))
            )
    return lines


@pytest.mark.parametrize(("seed", "runners"), [(0, 2), (1, 2), (2, 65), (3, 70)])
def test_trials_side_by_side_equal_each_alone_and_the_literal_model(seed, runners):
    random = np.random.default_rng(seed)
    story, scripts = thin_market(random, runners), [script(random, runners) for _ in range(LANES + 3)]
    data, rows = StreamData.of(read_streams(story.write(), cached=False).markets), np.array(scripts, float)
    together = replayer().totals(data, Window(0, 1), rows.reshape(len(scripts), -1))[:, 0]
    alone = [replayer().play(data, data.markets, row.reshape(1, -1))[0].totals for row in rows]
    assert np.array_equal(together, alone)
    messages = list(map(json.loads, story.messages))
    literal = [Literal(messages, each, RULES) for each in scripts]
    assert together[:, PNL] == pytest.approx([sum(each.profits()) for each in literal])
    assert together[:, STAKED] == pytest.approx([sum(bet.matched for bet in each.bets) for each in literal])
    assert together[:, STAKED].min() > 10


def test_the_built_in_scores_the_same_in_any_company_with_noise_too():
    Path("races").write_bytes(streams(6, 4, 0.08))
    strategy, plain = ready(exchange_rsi, "races")
    batch = [{**strategy.space.untuned, "rsi_window": 1.0 + turn, "stake_exp_pct": 60.0} for turn in range(5)]
    for data in (plain, plain.shaken(1, 1)):
        together = strategy.run(data, batch, Window(0, 6))
        assert together.figures["trades"].min() > 0
        assert np.array_equal(
            together.equity, [strategy.run(data, [each], Window(0, 6)).equity[0] for each in batch]
        )


def test_a_trial_with_more_bets_than_its_share_of_the_room_runs_alone():
    data = StreamData.of(read_streams(Story().at(1, atb=[[2, 9]]).close(0).write(), cached=False).markets)
    many = np.tile(np.array(Do(EPOCH + 1, CANCEL, 10**6), float), (LANES, 6_300))
    many[0] = np.tile(Do(EPOCH + 1, BACK, 0, 3, 1, immediate=True), 6_300)
    with pytest.raises(tt.StrategyError, match="limit"):  # which `Strategy.run` answers by running each alone
        replayer().totals(data, Window(0, 1), many)
    assert len(replayer().play(data, data.markets, many[:1])[0].orders) == 6_300


def test_a_step_that_seeds_the_generator_does_not_share_it():
    @tt.exchange_step(state={"begun": 0}, luck=(1, 9))
    def seeded(market, state, luck=1):
        if not state.begun:
            state.begun = 1
            np.random.seed(luck)  # noqa: NPY002
        if np.random.random() < 0.2:  # noqa: NPY002
            market.back(market.runners[0], 1.01, 1)

    Path("races").write_bytes(streams(2, 4, 0.0))
    strategy, data = ready(seeded, "races")
    staked = strategy.run(data, [{"luck": 1}, {"luck": 2}, {"luck": 1}], Window(0, 2)).figures["staked"]
    assert staked[0] == staked[2] > 0
