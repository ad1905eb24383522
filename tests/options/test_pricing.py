import numpy as np
import pandas as pd
import pytest

import truetune as tt
from truetune.venues.options.surface import INDEX_SMILE, STOCK_SMILE, Smile, smile, wings_at

HULL = ("call", 49, 50, 0.3846, 0.2, 0.05)


@pytest.mark.parametrize(
    ("option", "figure", "published"),
    [
        (("put", 100, 95, 0.5, 0.2, 0.1, 0.05), "price", "2.4648"),
        (("put", 100, 95, 0.5, 0.2, 0.1, 0.05), "rho", "-14.441474"),
        (("call", 60, 65, 0.25, 0.3, 0.08), "price", "2.1334"),
        (("call", 105, 100, 0.5, 0.36, 0.1, 0.1), "delta", "0.5946"),
        (("put", 105, 100, 0.5, 0.36, 0.1, 0.1), "delta", "-0.3566"),
        (("call", 55, 60, 0.75, 0.3, 0.1), "gamma", "0.0278"),
        (("call", 55, 60, 0.75, 0.3, 0.1), "vega", "18.9358"),
        (("put", 430, 405, 1 / 12, 0.2, 0.07, 0.05), "theta", "-31.1924"),
        *(
            (HULL, *each)
            for each in {"delta": "0.522", "gamma": "0.066", "theta": "-4.31", "rho": "8.91"}.items()
        ),
        (("call", 100, 100, 0.25, 0.2), "theta", "-7.97"),
    ],
)
def test_values_from_haug_and_hull(option, figure, published):
    last_digit = 10.0 ** -len(published.split(".")[1])
    assert getattr(tt.black_scholes(*option), figure) == pytest.approx(float(published), abs=last_digit)


def test_implied_volatility_flags_an_impossible_row_and_goes_on():
    found = tt.implied_volatility(
        ["call", "Put", "call"], [41, 38, 101], [100, 60, 100], [60, 100, 60], 1, 0.05
    )
    assert np.isnan(found[[0, 2]]).all()
    assert tt.black_scholes("put", 60, 100, 1, found[1], 0.05).price == pytest.approx(38)
    assert tt.implied_volatility("call", 1.875, 21, 20, 0.25, 0.1) == pytest.approx(0.2345, abs=1e-4)


def test_prices_keep_parity_and_give_their_volatility_back():
    strike, years, volatility = np.random.default_rng(0).uniform((60, 0.01, 0.05), (160, 3, 2), (2000, 3)).T
    both = tt.black_scholes([["call"], ["put"]], 100, strike, years, volatility, 0.04, 0.02)
    assert both.price[0] - both.price[1] == pytest.approx(
        100 * np.exp(-0.02 * years) - strike * np.exp(-0.04 * years)
    )
    found = tt.implied_volatility([["call"], ["put"]], both.price, 100, strike, years, 0.04, 0.02)
    assert np.abs(found - volatility)[both.vega > 1e-3].max() < 1e-8


def test_edges_and_bad_arguments():
    assert tt.black_scholes("call", 105, 100, 0, 0.2)[:4] == (5, 1, 0, 0)
    assert np.isnan(tt.black_scholes("call", 105, 100, 1, np.nan)).all()
    for option, message in {
        ("cal", 1, 1, 1, 0.2): '"call" or "put"',
        ("put", 1, 1, -1, 0.2): "years cannot be below 0",
        ("put", 1, 1, 1, 0.2, 5): "write 0.05",
    }.items():
        with pytest.raises(tt.InputError, match=message):
            tt.black_scholes(*option)


@pytest.mark.parametrize("shape", [INDEX_SMILE, STOCK_SMILE, Smile(0.99, 1.4), Smile(-0.9, 1.4)])
def test_no_smile_gives_a_free_spread_or_butterfly(shape):
    strikes = np.linspace(0.3, 2.5, 400)
    for spread in (0.02, 0.1, 0.5):
        volatility = [spread * smile(np.log(each) / spread, *shape) for each in strikes]
        calls = tt.black_scholes("call", 1, strikes, 1, volatility).price
        assert np.diff(calls).max() < 1e-12
        assert np.diff(calls, 2).min() > -1e-12


@pytest.mark.parametrize(
    ("file", "spot", "dividend", "shape"),
    [("spx_2023-08-18.csv.gz", 4369.71, 0.015, INDEX_SMILE), ("amd_2023-08-18.csv", 105.45, 0, STOCK_SMILE)],
)
def test_default_smiles_follow_the_real_chains(shared_data, file, spot, dividend, shape):
    chain = pd.read_csv(shared_data / "bars/options" / file, skiprows=3)
    chain["days"] = (pd.to_datetime(chain["Expiration Date"]) - pd.Timestamp("2023-08-18")).dt.days
    errors, flat_errors, at_the_money = [], [], {}
    for days, rows in chain[chain["days"].between(7, 63)].groupby("days"):
        rows, years = rows.sort_values("Strike"), days / 365
        away = np.log(rows["Strike"].to_numpy() / spot) - (0.055 - dividend) * years
        quoted = np.where(away > 0, rows["IV"], rows["IV.1"])
        at_the_money[days] = middle = np.interp(0, away[quoted > 0], quoted[quoted > 0])
        distances = away / middle / years**0.5
        near = (quoted > 0) & (distances > -2.5) & (distances < 1.5)
        wings = wings_at(years, shape.wings)
        errors.extend([middle * smile(each, shape.skew, wings) for each in distances[near]] - quoted[near])
        flat_errors.extend(middle - quoted[near])
    assert np.abs(errors).mean() < min(0.01, np.abs(flat_errors).mean() / 3)
    if shape is INDEX_SMILE:  # VIX closed at 17.30
        month = np.interp(30, [28, 35], [at_the_money[28], at_the_money[35]])
        assert 0.173 * shape.at_the_money == pytest.approx(month, abs=0.002)
