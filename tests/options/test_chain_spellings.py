"""Chains as people paste and convert them."""

import pytest

import truetune as tt
from tests.options.test_chains import PUT, quotes, traded


@pytest.mark.parametrize(
    "pasted", ["SPX.", "^GSPC", "SPX Index", "\uff33\uff30\uff38", "O:SPXW180131P02700000", None]
)
def test_an_underlying_is_one_symbol_however_a_row_spells_it(pasted):
    rows = quotes().assign(symbol="SPX")
    rows.loc[0, "symbol"] = pasted
    assert tt.check_data(rows)["symbols"] == ["SPX"]


@pytest.mark.parametrize("scales", [{"strike": 1000}, {"bid": 100, "ask": 100}, {"spot": 0.1}])
def test_quotes_in_another_unit_than_their_underlying_are_refused(scales):
    rows = quotes()
    with pytest.raises(tt.DataError, match="do not fit its price"):
        traded(rows.assign(**{name: rows[name] * scale for name, scale in scales.items()}), PUT)
