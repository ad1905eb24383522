from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.models import generated
from truetune.core.errors import InputError, StrategyError
from truetune.venues.bars.features.catalogue import FEATURES, SETS, named_features, usable
from truetune.venues.bars.features.feature import feature, feature_table, peeking_features
from truetune.venues.bars.features.flow import bucket_imbalance


def named(*given):
    return named_features(given, generated.files())


def values(entry, data):
    return named(entry)[0].values(data)


@pytest.fixture(scope="module")
def rich():
    """Three hourly symbols with every optional column; one lists late, and one misses bars."""
    tables = {}
    for seed, symbol in enumerate("ABC"):
        table = generated.bars(1500, seed, step="h")
        tables[symbol] = table.assign(
            bid=table.close * 0.999,
            ask=table.close * 1.001,
            bid_size=table.volume,
            ask_size=30_000.0,
            spot=table.open,
            funding_rate=(table.hint / 1e4).where(table.index.hour % 8 == 0),
            taker_buy_volume=table.volume * (0.5 + np.tanh(table.hint) / 2),
        )
    tables["B"], tables["C"] = tables["B"][100:], tables["C"].drop(tables["C"].index[[900, 1200]])
    return generated.load(tables), tables


def test_every_built_in_passes_the_leak_check_and_has_values(rich):
    data = rich[0]
    features = named(*SETS, {"use": "rsi", "bars": "4h"}, {"use": "ta", "function": "CCI"})
    assert {each.name for each in usable(features, data)} >= FEATURES.keys() - {"ta", "column"}
    assert not list(peeking_features(data, features))
    late = feature_table(data, features)[data.offsets[1] - 200 : data.offsets[1]]
    assert [each.name for each, column in zip(features, late.T, strict=True) if not np.ptp(column) > 0] == [
        "quoted_spread"
    ]


def test_real_five_minute_bars_give_over_twenty_honest_features_with_no_holes(shared_data):
    data = generated.load(
        shared_data / "bars" / "crypto_5m", read={"start": "2025-08-20", "end": "2025-09-05"}
    )
    features = usable(SETS["intraday"], data)
    assert len(features) >= 20
    assert not list(peeking_features(data, features))
    assert np.isfinite(feature_table(data, features)[600 : data.offsets[1]]).all()


def test_the_leak_check_names_features_that_look_ahead(rich):
    def tomorrow(bars):
        return np.roll(bars.close, -1)

    def whole_sample(bars):
        return bars.close / bars.close.mean()

    @feature(universe=True)
    def centred(universe):
        return universe.frame().rolling(5, center=True).mean()

    found = {
        each.column: each.evidence
        for each in peeking_features(rich[0], named(tomorrow, "rsi", whole_sample, centred))
    }
    assert list(found) == ["tomorrow", "whole_sample", "centred"]


def test_features_match_their_formulas_written_out(rich):
    data, tables = rich
    a, rows = tables["A"], slice(data.offsets[1])
    returns = pd.DataFrame({symbol: np.log(table.close).diff() for symbol, table in tables.items()})
    reach, body, rate = np.log(a.high / a.low), np.log(a.close / a.open), a.funding_rate.ffill()
    rank = pd.DataFrame({symbol: np.log(table.close).diff(12) for symbol, table in tables.items()}).rank(
        axis=1
    )
    expected = [
        ("parkinson", ((reach**2).rolling(20).mean() / (4 * np.log(2))) ** 0.5),
        ("garman_klass", (0.5 * reach**2 - 0.3862943611 * body**2).rolling(20).mean() ** 0.5),
        ("order_flow", np.tanh(a.hint)),
        ("funding_z", (rate - rate.rolling(720).mean()) / rate.rolling(720).std(ddof=0)),
        ("universe_rank", (rank.A - 0.5) / 3),
        (
            {"use": "beta", "benchmark": "B"},
            returns.A.rolling(60).cov(returns.B) / returns.B.rolling(60).var(),
        ),
        (
            "microprice",
            ((a.ask_size * a.bid + a.bid_size * a.ask) / (a.ask_size + a.bid_size) / a.close - 1) * 1e4,
        ),
    ]
    for entry, literal in expected:
        np.testing.assert_allclose(values(entry, data)[rows][-200:], literal[-200:], 1e-6, err_msg=str(entry))


def test_vpin_matches_the_worked_example_and_leaves_out_the_unfinished_bucket():
    moves = np.array([1, 0.5, -2, 0, -0.5, 1.5, 3])
    found = bucket_imbalance(moves, np.full(7, 50.0), np.full(7, 100.0), 3)
    np.testing.assert_allclose(found, [np.nan] * 5 + [0.417262] * 2, atol=1e-6)


def test_vpin_splits_a_bar_over_buckets():
    found = bucket_imbalance(np.array([9.0, -9, 0]), np.array([150, 50, 1e15]), np.full(3, 100.0), 2)
    np.testing.assert_allclose(found, [np.nan, 0.5, 0])


def test_a_flat_stretch_leaves_no_hole():
    table = generated.bars(900)
    table.iloc[500:620, :4], table.iloc[500:620, 4] = table.close.iloc[499], 0.0
    data = generated.load(table, read={"jumps": "real"})
    assert np.isfinite(feature_table(data, usable(named("intraday", "technical"), data))[450:]).all()


def test_a_set_leaves_out_what_the_data_lacks_but_a_named_feature_is_an_error():
    data = generated.load(generated.bars(300).drop(columns="volume"))
    assert not {"vpin", "beta", "funding_z"} & {each.name for each in usable(named("intraday"), data)}
    with pytest.raises(StrategyError, match=r"the feature 'funding_z' failed.*funding_rate"):
        feature_table(data, usable(named("intraday", "funding_z"), data))


def test_slower_bars_are_seen_once_they_have_ended():
    table = generated.bars(12, step="15min", start="2020-01-01 08:00")
    seen = values({"column": "close", "bars": "1h"}, generated.load(table))
    np.testing.assert_equal(seen[2:8], [np.nan, *[table.close.iloc[3]] * 4, table.close.iloc[7]])


def test_an_outside_series_joins_as_of_when_it_was_known():
    data = generated.load(generated.bars(8, step="12h", start="2020-01-13"))
    Path("vix.csv").write_text(
        "VIX, daily\n\nDate;VIX Close\n15/01/2020;3,5\n14/01/2020;2,5\n13/01/2020;1,5\n"
    )
    entry = {"file": "vix.csv", "column": "vix close"}
    np.testing.assert_equal(values(entry, data), [np.nan, 1.5, 1.5, 2.5, 2.5, 3.5, 3.5, 3.5])
    np.testing.assert_equal(values(entry | {"known_after": "3D"}, data)[4:], [np.nan, 1.5, 1.5, 2.5])
    series = pd.Series([1.5, 2.5, 3.5], pd.date_range("2020-01-13", periods=3))
    np.testing.assert_equal(values(series, data), values(entry, data))


@pytest.mark.parametrize(
    ("given", "told"),
    [
        (["vpn"], "did you mean 'vpin'"),
        ([{"use": "rsi", "perod": 3}], "did you mean 'period'"),
        (["rsi", "rsi"], "two are called 'rsi'"),
        ([{"use": "beta", "bars": "1h"}], "sees all symbols"),
        ([{"period": 3}], "needs `use`"),
        ([{"use": pd.Series([1, 2], pd.date_range("2020", periods=2)), "known_after": 3}], "a delay like"),
        ([], "at least one"),
    ],
)
def test_wrong_features_are_refused(given, told):
    with pytest.raises(InputError, match=told):
        named(*given)
