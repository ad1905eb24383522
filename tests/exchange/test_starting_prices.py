import math

import numpy as np
import pytest

from tests.exchange.making import BACK, BACK_SP, CANCEL, LAY, LAY_SP, Do, Story, matched, total
from truetune.core.clock import Window
from truetune.venues.exchange import ledgers
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.orders import NO_SP, TOO_RISKY, TOO_SMALL_FOR_SP
from truetune.venues.exchange.settings import ExchangeSettings


def race(**definition):
    return Story(bspMarket=True, **definition).at(1, atb=[[3, 50]], atl=[[3.1, 50]]).at(2)


def ledger_of(played):
    return ledgers.full_ledger(StreamData.of([played.market]), Window(0, 1), [[played]], ExchangeSettings())


def test_backs_and_lays_get_the_starting_price_and_wait_for_nothing_else():
    story = race().at(3, atb=[[900, 50]], trd=[[3, 500]]).off(2.5, 4, 7).close(0)
    played = story.play(Do(1, BACK_SP, 0, 0, 10), Do(1, LAY_SP, 2, 0, 20), Do(2, CANCEL, 0))
    assert matched(played) == [10, 3.33]  # 20 / (7 - 1), rounded down
    assert total(played) == pytest.approx((15 + 3.33) * 0.95)
    lost = race().off(2.5, 4, 7).close(2).play(Do(1, LAY_SP, 2, 0, 20))
    assert total(lost) == -19.98


def test_a_limit_that_the_price_misses_lapses_and_is_listed():
    bets = (
        Do(1, BACK_SP, 0, 2.52, 10),
        Do(1, BACK_SP, 0, 2.5, 10),
        Do(1, LAY_SP, 1, 3.95, 30),
        Do(1, LAY_SP, 1, 4, 30),
    )
    waiting = (
        Do(1, BACK, 0, 5, 7),
        Do(1, BACK, 0, 3, 60, immediate=True),
        Do(1, LAY, 0, 2, 4),
        Do(2, CANCEL, 6),
    )
    played = race().off(2.5, 4, 7).close(0).play(*bets, *waiting)
    assert matched(played) == [0, 10, 0, 10, 0, 50, 0]
    assert ledger_of(played).unmatched[["unmatched", "reason"]].to_numpy().tolist() == [
        [10, "no starting price within its limit"],
        [30, "no starting price within its limit"],
        [7, "lapsed"],
        [10, "too little on offer"],
        [4, "cancelled"],
    ]


def test_no_bet_gets_a_starting_price_that_is_out_or_never_comes():
    story = race().off(2.5, 4, "NaN").at(3700).close(0)
    played = story.play(Do(1, BACK_SP, 2, 0, 10), Do(3700, BACK_SP, 0, 0, 10))
    assert (matched(played), played.refused[NO_SP]) == ([0], 1)
    on_its_way = race().at(3599.95).off(2.5, 4, 7).close(0).play(Do(3599.95, BACK_SP, 0, 0, 10))
    assert matched(on_its_way) == [0]
    assert Story().at(1, atb=[[3, 5]]).close(0).play(Do(1, BACK_SP, 0, 0, 10)).refused[NO_SP] == 1


def test_a_liability_counts_against_the_exposure_and_has_its_own_minimum():
    bets = Do(1, LAY_SP, 0, 0, 9), Do(1, LAY_SP, 0, 0, 40), Do(1, BACK_SP, 1, 0, 11), Do(1, BACK_SP, 1, 0, 10)
    played = race().off(2.5, 4, 7).close(0).play(*bets, max_exposure=50)
    assert (played.refused[TOO_SMALL_FOR_SP], played.refused[TOO_RISKY]) == (1, 1)
    assert total(played) == pytest.approx(-49.99)


@pytest.mark.parametrize(("kind", "liability"), [("WIN", 200 * (1 - 50 / 80)), ("PLACE", 100)])
def test_a_non_runner_cuts_a_layers_liability_and_leaves_a_backers_stake(kind, liability):
    story = race(marketType=kind)
    story.runners[0]["adjustmentFactor"] = 20
    story.define(3).runners[0]["adjustmentFactor"] = 40
    played = (
        story.remove(4, 2, 50)
        .off(2, 2)
        .close(0)
        .play(*(Do(1, *each) for each in [(LAY_SP, 0, 0, 200), (BACK_SP, 1, 0, 10), (BACK_SP, 2, 0, 10)]))
    )
    assert played.orders["_pnl"].tolist() == pytest.approx([-liability, -10, 0])


def test_a_runner_withdrawn_after_the_off_reduces_the_starting_price():
    played = race().off(4, 4, 2).remove(3700, 2, 50).close(0).play(Do(1, BACK_SP, 0, 0, 10))
    assert played.orders["_pnl"].tolist() == [10]


def test_closing_line_value_is_against_the_starting_price_without_its_margin():
    played = race().off(2, 4, 2).close(1).play(Do(1, BACK, 0, 3, 10), Do(1, LAY, 0, 3.1, 4))
    chance, ledger = 0.5 / 1.25, ledger_of(played)
    by_hand = [chance * 3 - 1, (1 - chance) * 3.1 / 2.1 - 1]
    assert ledger.trades["clv"].tolist() == pytest.approx(by_hand)
    assert ledger.figures["clv"] == pytest.approx(np.mean(by_hand))
    assert ledger.trades["turnover"].tolist() == pytest.approx([10, 8.4])
    assert ledger.figures["profit_on_turnover"] == pytest.approx(-6 / 18.4)
    # No more is expected than the close implies after the commission on a win of 20 - 8.4.
    assert ledger.closing.expected.sum() <= chance * 11.6 * 0.95 - (1 - chance) * 6 + 1e-9


def test_starting_prices_that_lean_against_every_favourite_credit_no_lay_with_value():
    def laid(number, back):
        story = Story(2, f"1.{number}", bspMarket=True).at(1, 0, atb=[[back, 9]], atl=[[back + 0.01, 9]])
        story.at(
            1, 1, atb=[[round(back / (back - 1), 1), 9]], atl=[[round(back / (back - 1), 1) + 0.1, 9]]
        ).at(2)
        return [
            story.off(back + 0.2, (back + 0.2) / (back - 0.8))
            .close(number % 4 // 3)
            .play(Do(2, LAY, 0, back + 0.01, 5))
        ]

    events = [laid(number, 1.26 + 0.01 * number) for number in range(12)]
    data = StreamData.of([played.market for [played] in events])
    ledger = ledgers.full_ledger(data, Window(0, 12), events, ExchangeSettings.parse({"costs": "free"}))
    assert (ledger.trades["clv"] > 0.2).all() and (ledger.closing.expected < 0).all()


def test_bets_in_play_or_at_the_starting_price_have_no_close_for_the_verdict():
    story = race().off(2, 4, 4).at(3700).at(3701).close(0)
    in_play = ledger_of(story.play(Do(3700, BACK, 0, 3, 10)))
    assert in_play.closing is None and math.isnan(in_play.figures["clv"])
    assert ledger_of(story.play(Do(1, BACK, 0, 3, 10), Do(1, BACK_SP, 0, 0, 10))).closing is None
