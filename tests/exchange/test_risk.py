from itertools import combinations

import numpy as np
import pytest

from tests.exchange.making import BACK, CANCEL, HEDGE, HEDGE_ALL, LAY, Do, Story, matched, total


def priced(prices, **definition):
    """Each runner can be backed and laid without limit at one price: no spread, for round numbers."""
    story = Story(len(prices), marketBaseRate=0, **definition)
    rc = [{"id": 100 + at, "atb": [[price, 1e6]], "atl": [[price, 1e6]]} for at, price in enumerate(prices)]
    return story.tell(1, rc=rc).at(2, ltp=2).at(3, ltp=2)


def by_winner(played):
    return (played.if_loses.sum() - played.if_loses + played.if_wins).round(2).tolist()


def test_the_limit_counts_unmatched_bets_until_they_are_cancelled():
    script = (
        Do(1, BACK, 0, 50, 80),
        Do(1, BACK, 0, 2, 30),
        Do(2, CANCEL),
        Do(2, BACK, 0, 2, 30),
        Do(3, BACK, 0, 2, 30),
    )
    played = priced([2, 4, 4]).close(1).play(*script, max_exposure=100)
    assert (matched(played), played.refused[3]) == ([0, 30], 2)


def test_profit_on_one_runner_funds_a_bet_on_another():
    story, second = priced([2, 4, 4]).close(2), Do(2, LAY, 1, 4, 60)
    assert matched(story.play(second, max_exposure=100)) == []
    assert matched(story.play(Do(1, LAY, 0, 2, 90), second, max_exposure=100)) == [90, 60]
    # An unmatched bet funds nothing: it may never be matched.
    assert matched(story.play(Do(1, LAY, 0, 1.5, 90), second, max_exposure=100)) == [0]


def test_a_bet_that_reduces_the_worst_case_passes_even_over_the_limit():
    # The non-runner cuts the winnings that funded the lay, which takes the market past its limit.
    story = priced([2, 4, 4, 10]).remove(10, 3).close(1)
    funded = Do(1, LAY, 3, 10, 10), Do(2, LAY, 1, 4, 36)
    played = story.play(*funded, Do(10, LAY, 1, 4, 1), Do(10, BACK, 1, 4, 2), max_exposure=100)
    assert (matched(played), total(played)) == ([10, 36, 2], -102)


@pytest.mark.parametrize(("places", "complete"), [(1, True), (2, True), (3, True), (2, False), (0, True)])
def test_the_worst_case_is_the_least_of_every_possible_result(places, complete):
    random, prices = np.random.default_rng(places), [1.5, 3, 4, 8, 20]
    for _ in range(10):
        bets = [
            (random.integers(2), at, prices[at], random.integers(1, 30)) for at in random.integers(5, size=6)
        ]
        story = priced(prices, numberOfWinners=places, complete=complete).close(*range(places))
        sizes = range(6) if not places else [places] if complete else range(places + 1)
        results = [
            sum((-1) ** side * stake * (price * (at in winners) - 1) for side, at, price, stake in bets)
            for size in sizes
            for winners in combinations(range(5), size)
        ]
        assert total(story.play(*(Do(1, *bet) for bet in bets)), "worst_case") == pytest.approx(min(results))


def test_random_betting_never_loses_more_than_the_limit():
    random, prices, worst = np.random.default_rng(1), [2, 4, 8, 8], []
    for _ in range(40):
        script = [
            Do(
                1 + turn // 10,
                random.integers(5),
                at,
                prices[at] + random.integers(2),
                random.integers(1, 60),
            )
            for turn, at in enumerate(random.integers(4, size=30))
        ]
        story = priced(prices).at(5, random.integers(4).item(), trd=[[9, 50]]).close(0)
        worst.append([total(story.play(*script, max_exposure=limit), "worst_case") for limit in (100, 1e6)])
    limited, free = np.min(worst, axis=0)
    assert free < -100 <= limited


def test_a_hedge_levels_a_runner_at_the_prices_really_on_offer():
    story = Story(marketBaseRate=0).at(1, atb=[[5, 20]]).at(2, atb=[[5, 0]], atl=[[4, 10], [5, 99]]).close(0)
    played = story.play(Do(1, BACK, 0, 5, 20), Do(2, HEDGE), Do(2, HEDGE))
    assert (matched(played), by_winner(played)) == ([20, 22], [2, 2, 2])


def test_a_hedge_takes_no_more_than_there_is():
    story = (
        Story(marketBaseRate=0).at(1, atb=[[5, 20]]).at(2, atb=[[5, 0]], atl=[[4, 10]]).at(3, ltp=4).close(1)
    )
    played = story.play(Do(1, BACK, 0, 5, 20), Do(2, HEDGE), Do(3, HEDGE), Do(3, HEDGE_ALL))
    assert (matched(played), total(played)) == ([20, 10], -10)


def test_hedging_the_market_makes_every_result_pay_the_same():
    story = priced([2, 4, 4]).at(4, atb=[[2, 0]], atl=[[1.6, 999]]).at(4, 2, atl=[[4, 0]]).at(5).close(2)
    played = story.play(Do(1, BACK, 0, 2, 40), Do(1, LAY, 1, 4, 10), Do(5, HEDGE_ALL))
    assert by_winner(played) == [10, 10, 10]


def test_hedging_the_market_takes_the_cheaper_side_and_leaves_a_level_book_alone():
    story = (
        Story(2, marketBaseRate=0).at(1, atb=[[2, 99]], atl=[[4, 99]]).at(2, 1, atb=[[2, 99]]).at(3, ltp=2)
    )
    played = story.close(0).play(Do(1, BACK, 0, 2, 40), Do(2, HEDGE_ALL), Do(3, HEDGE_ALL))
    assert (played.orders["runner"].tolist(), by_winner(played)) == ([0, 1], [0, 0])
