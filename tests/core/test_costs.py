"""Which costs a study pays."""

import pytest

import truetune as tt
from tests.making import walk
from truetune.venues.bars.venue import BarSettings
from truetune.venues.options.settings import OptionSettings

VENUES = {
    BarSettings: {"fee_bps": 5, "slippage_bps": 5, "borrow_rate": 0.02},
    OptionSettings: {"slippage_bps": 200, "per_contract": 0.65, "half_spread": 0.01},
}


def charged(costs):
    return {name: value for name, value in costs if value}


@pytest.mark.parametrize("venue", VENUES)
@pytest.mark.parametrize("named", [{}, {"fee_bps": 9}, {"slippage_bps": 1}])
def test_a_cost_left_out_keeps_its_default(venue, named):
    for given in (named, tt.CostModel(**named)):
        assert charged(venue.parse({"costs": given}).costs) == VENUES[venue] | named


@pytest.mark.parametrize("venue", VENUES)
def test_free_is_none_and_stays_so_when_spelled_out(venue):
    costs = venue.parse({"costs": "Free"}).costs
    assert charged(costs) == charged(venue.parse({"costs": costs.model_dump()}).costs) == {}
    with pytest.raises(tt.InputError, match="or \"free\", not 'none'"):
        venue.parse({"costs": "none"})


@pytest.mark.parametrize("named", [{"commission": 0.05}, {"fee_curve": "kalshi"}, {"fee_rate": 0.02}])
def test_a_curve_or_commission_replaces_only_the_default_fee(named):
    usual = tt.CostModel(fee_bps=30, half_spread=0.01)
    assert charged(tt.CostModel(**named).over(usual)) == named | {"half_spread": 0.01}
    assert tt.CostModel(taker_bps=7, **named).over(usual).fee_bps == 7


def test_the_notes_name_the_defaults_that_were_kept():
    result = tt.backtest(lambda bars: 1, walk(50), costs={"fee_bps": 1}, holdout=0)
    assert "Costs (as set, with the default slippage_bps and borrow_rate): 1 bp fee" in " ".join(result.notes)
