import numpy as np
import pytest
from flumine.utils import PRICES_FLOAT

from tests.exchange.making import BACK, CANCEL, LAY, Do, Story, matched, total
from truetune.venues.exchange.ladder import CLASSIC, moved


def deep(runners=3, **definition):
    """Runner 0 can be backed at 6 and laid at 6.2."""
    return Story(runners, **definition).at(1, atb=[[6, 1000]], atl=[[6.2, 1000]])


@pytest.mark.parametrize("winner", [0, 1])
def test_a_hedged_bet_pays_commission_on_its_net_win_either_way(winner):
    story = Story().at(1, atb=[[5, 100]]).at(2, atb=[[5, 0]], atl=[[4, 100]]).close(winner)
    played = story.play(Do(1, BACK, 0, 5, 20), Do(2, LAY, 0, 4, 25))
    assert (total(played), total(played, "worst_case"), total(played, "commission")) == (4.75, 4.75, 0.25)


def test_a_losing_market_pays_no_commission_and_a_set_rate_replaces_the_base_rate():
    bet = Do(1, BACK, 0, 6, 10)
    assert total(deep().close(1).play(bet)) == -10
    assert total(deep(marketBaseRate=8).close(0).play(bet)) == 46
    assert total(deep(marketBaseRate=8).close(0).play(bet, costs={"commission": 0})) == 50


def test_unmatched_stakes_make_nothing():
    played = deep().close(0).play(Do(1, BACK, 0, 10, 50), Do(1, LAY, 0, 2, 50))
    assert (len(played.orders), total(played), total(played, "worst_case"), total(played, "trades")) == (
        2,
        0,
        0,
        0,
    )


@pytest.mark.parametrize(
    ("kind", "price", "factors", "paid_at"),
    [
        ("WIN", 6, [25], 4.5),
        ("WIN", 8.6, [16.2], 7.21),
        ("WIN", 1.2, [25], 1.01),
        ("WIN", 6, [2.4], 6),
        ("WIN", 8, [25, 10], 5.4),
        ("PLACE", 8, [25], 6.25),
        ("PLACE", 6, [2], 5.9),
    ],
)
def test_a_non_runner_reduces_matched_odds(kind, price, factors, paid_at):
    story = Story(5, marketType=kind, marketBaseRate=0).at(1, atb=[[price, 100]])
    for number, factor in enumerate(factors, start=1):
        story.remove(10 * number, number, factor)
    assert total(story.close(0).play(Do(1, BACK, 0, price, 10))) == pytest.approx(10 * (paid_at - 1))


def test_a_reduction_spares_later_and_in_play_bets_and_is_made_once():
    story = deep(marketBaseRate=0).remove(10, 1, 25).remove(20, 1, 26).close(0)
    assert total(story.play(Do(1, BACK, 0, 6, 10), Do(10, BACK, 0, 6, 10))) == 35 + 50
    story = deep(marketBaseRate=0).define(5, inPlay=True).remove(10, 1, 25).close(0)
    assert total(story.play(Do(1, BACK, 0, 6, 10), Do(5, BACK, 0, 6, 10))) == 35 + 50


def test_bets_on_a_non_runner_are_refunded_and_later_ones_refused():
    played = deep().remove(10, 0, 20).close(1).play(Do(1, LAY, 0, 6.2, 10), Do(10, LAY, 0, 6.2, 10))
    assert (matched(played), total(played), played.refused[0]) == ([10], 0, 1)


@pytest.mark.parametrize(("kind", "factor", "waiting"), [("WIN", 3, 0), ("PLACE", 3, 10), ("PLACE", 4, 0)])
def test_a_non_runner_cancels_unmatched_lays_but_not_backs(kind, factor, waiting):
    played = deep(marketType=kind).remove(10, 1, factor).play(Do(1, LAY, 0, 5, 10), Do(1, BACK, 0, 9, 10))
    assert played.orders["remaining"].tolist() == [waiting, 10]


def test_a_kept_lay_is_repriced_by_a_non_runner():
    story = deep().remove(10, 1, 25).at(11, trd=[[4, 100]]).at(12, trd=[[3.75, 8]])
    played = story.play(Do(1, LAY, 0, 5, 10, keep=True))
    assert (played.orders["price"][0], matched(played)) == (3.75, [4])


def test_a_greyhound_non_runner_voids_earlier_bets():
    story = deep(eventTypeId="4339", marketBaseRate=0).remove(10, 1).close(0)
    assert total(story.play(Do(1, BACK, 0, 6, 10), Do(10, BACK, 0, 6, 1))) == 5


@pytest.mark.parametrize(("winners", "pnl"), [((0, 1), 5 * 5 - 5), ((0, 1, 2), 10 / 3 * 5 - 20 / 3)])
def test_a_dead_heat_pays_a_share_of_the_stake_and_the_layer_its_mirror(winners, pnl):
    story = Story(4, marketBaseRate=0).at(1, atb=[[6, 99]]).at(2, atb=[[6, 0]], atl=[[6, 99]]).close(*winners)
    assert total(story.play(Do(1, BACK, 0, 6, 10))) == pytest.approx(pnl)
    assert total(story.play(Do(2, LAY, 0, 6, 10))) == pytest.approx(-pnl)


def test_a_void_market_returns_every_stake():
    story = deep()
    for runner in story.runners:
        runner["status"] = "REMOVED"
    played = story.close().play(Do(1, BACK, 0, 6, 10))
    assert (matched(played), total(played), total(played, "worst_case")) == ([10], 0, 0)


def test_what_is_on_offer_is_used_only_once():
    story = Story().at(1, atb=[[3, 40]]).at(2, 1, ltp=2).close(0)
    assert matched(story.play(Do(1, BACK, 0, 3, 30), Do(1, BACK, 0, 3, 30))) == [30, 10]
    assert matched(story.play(Do(1, BACK, 0, 3, 30), Do(2, BACK, 0, 3, 30))) == [30, 10]
    assert matched(story.play(Do(1, BACK, 0, 3, 100, all_or_none=True))) == [0]
    assert matched(story.play(Do(1, BACK, 0, 3, 40, all_or_none=True))) == [40]


def test_only_new_money_refills_a_price_even_across_an_image():
    story = Story().at(1, atb=[[3, 40]]).at(2, atb=[[3, 20]]).at(3, atb=[[3, 50]])
    story.tell(4, img=True, rc=[{"id": 100, "atb": [[3, 50]]}]).close(0)
    takes = [Do(second, BACK, 0, 3, 30, immediate=True) for second in (1, 2, 3, 4)]
    assert matched(story.play(*takes)) == [30, 0, 30, 0]


def test_an_offer_that_changes_rank_in_a_feed_of_best_prices_is_not_new_money():
    story = (
        Story()
        .at(1, batb=[[0, 3, 40]])
        .at(2, batb=[[0, 3.05, 5], [1, 3, 40]])
        .at(3, batb=[[0, 2.5, 9], [1, 0, 0]])
    )
    takes = [Do(second, BACK, 0, 2, 100, immediate=True) for second in (1, 2, 3)]
    assert matched(story.close(0).play(*takes)) == [40, 5, 9]


def test_a_bet_walks_the_ladder_down_to_its_limit():
    story = Story(marketBaseRate=0).at(1, atb=[[3, 10], [2.9, 10], [2.8, 10]]).close(0)
    played = story.play(Do(1, BACK, 0, 2.9, 30))
    assert (matched(played), total(played)) == ([20], 39)


def test_a_waiting_bet_fills_behind_its_queue_at_its_own_price():
    story = (
        Story(marketBaseRate=0).at(1, atl=[[3, 30]]).at(2, trd=[[2.9, 500]]).at(3, trd=[[3.5, 100]]).close(0)
    )
    played = story.play(Do(1, BACK, 0, 3, 40))
    assert (matched(played), total(played)) == ([20], 40)


def test_waiting_bets_share_a_trade_and_the_keener_price_comes_first():
    story = deep().at(2, trd=[[8, 30]]).close(0)
    assert matched(story.play(Do(1, BACK, 0, 8, 10), Do(1, BACK, 0, 7, 10))) == [5, 10]


def test_volume_that_is_restated_fills_nothing():
    story = deep().at(1, trd=[[5, 100]]).at(3, trd=[[5, 0], [9, 100]])
    story.tell(4, img=True, rc=[{"id": 100, "trd": [[9, 100]]}]).close(0)
    assert matched(story.play(Do(1, BACK, 0, 8, 10))) == [0]


def test_an_offer_that_moves_through_a_waiting_bet_matches_it_at_its_own_price():
    story = deep(marketBaseRate=0).at(5, atl=[[6.2, 0]], atb=[[9, 4]]).close(0)
    played = story.play(Do(1, BACK, 0, 7, 10))
    assert (matched(played), total(played)) == ([4], 24)


@pytest.mark.parametrize(("gone_at", "delay", "got"), [(1.1, 0, 0), (1.2, 0, 10), (6.1, 5, 0), (6.2, 5, 10)])
def test_a_bet_meets_the_book_after_the_latency_and_the_bet_delay(gone_at, delay, got):
    story = deep(betDelay=delay, inPlay=bool(delay)).at(gone_at, atb=[[6, 0]]).close(0)
    assert matched(story.play(Do(1, BACK, 0, 6, 10))) == [got]


@pytest.mark.parametrize(("models", "got"), [([], [0, 0]), (["PASSIVE"], [10, 0])])
def test_where_the_exchange_says_so_only_a_passive_bet_skips_the_delay(models, got):
    story = deep(betDelay=5, inPlay=True, betDelayModels=models).at(2, atb=[[6, 0]], trd=[[7, 20]]).close(0)
    assert matched(story.play(Do(1, BACK, 0, 7, 10), Do(1, BACK, 0, 6, 10))) == got


@pytest.mark.parametrize(("terms", "got"), [("keep", 0), ("immediate", 10), ("all_or_none", 10)])
def test_only_a_plain_bet_skips_the_delay(terms, got):
    story = deep(betDelay=5, inPlay=True, betDelayModels=["PASSIVE"]).at(2, trd=[[7, 20]])
    if terms != "keep":  # such a bet takes an offer that comes while it is held back
        story.at(3, atb=[[7, 50]])
    assert matched(story.close(0).play(Do(1, BACK, 0, 7, 10, **{terms: True}))) == [got]


@pytest.mark.parametrize(("traded_at", "got"), [(2.1, 10), (2.2, 0)])
def test_a_cancel_takes_time(traded_at, got):
    story = deep().at(2, ltp=6).at(traded_at, trd=[[7, 100]]).close(0)
    assert matched(story.play(Do(1, BACK, 0, 7, 10), Do(2, CANCEL))) == [got]


def test_the_classic_ladder():
    assert CLASSIC.tolist() == PRICES_FLOAT
    assert [moved.py_func(2.0, ticks, False) for ticks in (-1, 1, -500, 500)] == [1.99, 2.02, 1.01, 1000]


@pytest.mark.parametrize(("ladder", "sent"), [("CLASSIC", [2.02]), ("FINEST", [2.01, 2.02])])
def test_prices_off_the_markets_ladder_are_refused(ladder, sent):
    bets = [Do(1, LAY, 0, price, 5) for price in (2.01, 2.02, 2.005, 1.0, 1001, np.nan, np.inf)]
    played = deep(priceLadderDefinition={"type": ladder}).play(*bets)
    assert (played.orders["price"].tolist(), played.refused[1]) == (sent, 7 - len(sent))


def test_stakes_under_the_minimum_are_refused():
    played = deep().close(0).play(*(Do(1, BACK, 0, 6, stake) for stake in (0.99, 1, -5, np.nan, np.inf)))
    assert (matched(played), played.refused[2]) == ([1], 4)


@pytest.mark.parametrize(
    ("in_play", "got", "refused"), [(True, [0, 10, 0], 1), (False, [10, 10, 0], 2)], ids=["in play", "before"]
)
def test_a_suspension_refuses_new_bets_and_in_play_lapses_those_not_kept(in_play, got, refused):
    story = deep(inPlay=in_play).at(4.95, ltp=6).define(5, status="SUSPENDED").define(6, status="OPEN")
    story.at(7, trd=[[8, 900]])
    waiting = Do(1, BACK, 0, 7, 10)
    played = story.close(0).play(
        waiting, waiting._replace(keep=True), Do(4.95, BACK, 0, 6, 10), Do(5, BACK, 0, 6, 10)
    )
    assert (matched(played), played.refused[0]) == (got, refused)


@pytest.mark.parametrize(("allowed", "got"), [(True, [0, 10]), (False, [0, 0])])
def test_the_turn_in_play_lapses_bets_unless_they_may_be_kept(allowed, got):
    story = deep(persistenceEnabled=allowed).define(5, inPlay=True).at(7, trd=[[8, 900]]).close(0)
    assert matched(story.play(Do(1, BACK, 0, 7, 10), Do(1, BACK, 0, 7, 10, keep=True))) == got
