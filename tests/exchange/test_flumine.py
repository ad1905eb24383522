from pathlib import Path

import numpy as np
import pytest

import truetune as tt
from tests.exchange.peer import FILES, compare, simulate


@pytest.mark.parametrize("file", FILES.values(), ids=FILES)
@pytest.mark.slow
def test_scripted_bets_settle_as_in_flumine_but_for_the_listed_rules(shared_data, file):
    flumine, (with_its_rules, with_ours), ours = compare(shared_data / "exchange" / file)
    assert np.count_nonzero(ours) >= 15
    assert flumine == pytest.approx(with_its_rules, abs=1e-6)
    assert ours == pytest.approx(with_ours, abs=1e-6)


@pytest.mark.slow
def test_the_manuals_two_strategies_make_the_same_bet_at_the_starting_price(shared_data):
    page, scope = (Path(__file__).parents[2] / "docs/flumine.md").read_text(), {"__name__": "__main__"}
    ours, theirs = (page.split(f"```{language}\n")[1].split("```")[0] for language in ("python", "py"))
    exec(ours.split('Path("races')[0] + theirs, scope)
    path, limits = (
        shared_data / "exchange/ladders/1.197931750",
        {"max_order_exposure": 99, "context": {"longest": 9}},
    )
    orders = []

    class Watched(scope["ShortFavourite"]):
        def process_closed_market(self, market, book):
            orders[:] = market.blotter

    simulate([path], lambda streams: [Watched(streams=streams, **limits)])
    [order], [bet] = (
        orders,
        tt.backtest(
            scope["short_favourite"], path, {"longest": 9}, holdout=0, costs="free"
        ).trades.itertuples(),
    )
    assert bet.instrument.endswith(f"/{order.selection_id}")
    assert (bet.odds, bet.pnl) == pytest.approx(
        (order.average_price_matched, order.simulated.profit), abs=0.006
    )
