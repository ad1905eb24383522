"""Closing line value in the verdict, on hand-made ledgers."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp

from truetune.audit.closing import closing_test
from truetune.core.bet_tables import bet_tables
from truetune.core.closing import ClosingValue, unproven_lean


def bets(random, count, claimed, true, spread=0.08):
    """Bets at evens whose close claims one edge, while the results follow another."""
    expected = claimed + spread * random.normal(size=count)
    won = random.random(count) < (1 + expected - claimed + true) / 2
    return SimpleNamespace(closing=ClosingValue(np.arange(count), np.ones(count), 2.0 * won - 1, expected))


def test_the_close_finds_what_profit_cannot_and_claims_no_more_than_students_test():
    random = np.random.default_rng(0)
    early, late = bets(random, 600, 0.03, 0.03), bets(random, 200, 0.03, 0.03)
    test = closing_test(early, late)
    assert test.stands_in and test.with_profit(0.5) < 0.001
    assert 3.5 < test.t <= ttest_1samp(late.closing.expected, 0).statistic * 1.01
    assert test.with_profit(1e-12) == pytest.approx(1e-12 / 0.8)


def test_results_that_fall_short_discredit_the_close():
    random = np.random.default_rng(0)
    test = closing_test(bets(random, 6000, 0.05, 0), bets(random, 2000, 0.05, 0))
    assert test.falls_short and test.with_profit(0.4) == pytest.approx(0.5)


def test_lopsided_values_with_a_mean_of_nothing_pass_no_more_often_than_the_level():
    def p_value(seed):
        values = np.where(np.random.default_rng(seed).random(300) < 0.03, -0.97, 0.03)
        ledger = SimpleNamespace(closing=ClosingValue(np.arange(300), np.ones(300), values, values))
        return closing_test(ledger, ledger).p_value

    assert np.mean([p_value(seed) <= 0.01 for seed in range(1000)]) <= 0.012


def test_a_bet_with_no_close_counts_at_its_result():
    ledger = bets(np.random.default_rng(0), 100, 0.05, 0.05)
    ledger.closing.expected[:60] = np.nan
    test = closing_test(ledger, ledger)
    assert not test.stands_in
    assert test.value == pytest.approx(
        (ledger.closing.pnl[:60].sum() + np.nansum(ledger.closing.expected)) / 100
    )


@pytest.mark.parametrize(("true", "left"), [(0.0, 0.04), (0.04, 0.0)])
def test_a_lean_of_the_close_is_credited_only_where_results_bear_it_out(true, left):
    random = np.random.default_rng(0)
    price = random.uniform(0.3, 0.7, 20_000)
    won = (random.random(len(price)) < price + true) * 1.0
    backs, lays = unproven_lean(price + 0.04, price, won, np.arange(len(price)))
    assert (backs.mean(), lays.mean()) == pytest.approx((1.5 * left, 0.5 * left), abs=0.009)


def test_tables_split_the_bets_by_odds_league_and_side():
    made = {"odds": [1.4, 2.0, 2.5], "side": ["back", "lay", "back"], "league": [*"aab"]}
    made |= {"turnover": [10, 10, 20], "pnl": [4, -10, 30], "clv": [0.02, np.nan, -0.04]}
    tables = {table.title: table.rows for table in bet_tables({"search": pd.DataFrame(made)})}
    assert tables["Bets"] == [("Search", "3", "67%", "1.97", "40.00", "+24.00", "+60.0%", "-1.0%", "50%")]
    assert [(row[0], row[2], row[7]) for row in tables["Bets by odds band"]] == [
        ("under 1.5", "1", "+40.0%"),
        ("2 to 3", "2", "+66.7%"),
    ]
    assert [row[6] for row in tables["Bets by league"] + tables["Bets by side"]] == [
        *("-6.00", "+30.00", "+34.00", "-10.00")
    ]
