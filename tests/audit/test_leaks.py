import numpy as np
import pytest
from pytest import approx

import truetune as tt
from tests.making import ready, walk
from truetune.audit.leaks import start_drift


def tomorrows_close(bars):
    return bars.df.close.shift(-1) > bars.df.close


def centred_window(bars):
    return bars.df.close.rolling(11, center=True, min_periods=1).mean() > bars.df.close


def whole_sample_z_score(bars):
    return (bars.close - bars.close.mean()) / bars.close.std() < -1


def rare_trough_finder(bars):
    return bars.df.close == bars.df.close.rolling(201, center=True).min()


def unseeded(bars):
    return np.random.default_rng().random(len(bars)) > 0.5


@pytest.mark.parametrize(
    "rule", [tomorrows_close, centred_window, whole_sample_z_score, rare_trough_finder, unseeded]
)
@pytest.mark.parametrize("seed", range(3))
def test_looking_ahead_is_caught(rule, seed):
    found = tt.check_leaks(rule, walk(2000, seed))
    assert not found.clean
    assert f"at {found.first_difference} is" in found.problems[0]


def test_the_first_bar_that_differs_is_named():
    data = walk(400)
    peeks_once = lambda bars: (bars.time == data.index[250]) & (len(bars) > 251)  # noqa: E731
    assert tt.check_leaks(peeks_once, data).first_difference == str(data.index[250].date())


@pytest.mark.parametrize("name", ["sma_cross", "rsi_reversion", "bollinger", "breakout"])
def test_every_built_in_rule_passes(name, real_data):
    data = str(real_data / "bars/daily/[G-I]*.csv.gz") if real_data else walk(1500)
    found = tt.check_leaks(name, data, {"stop_loss": 0.03}, space={"stop_loss": 0.03})
    assert (found.problems, found.cuts) == ((), 48)


def test_honest_pandas_slower_bars_and_ranks_pass():
    @tt.strategy(universe=True)
    def rotation(universe):
        trend = universe.frame(universe.slower("W", lambda weekly: weekly.returns(4)))
        calm = universe.frame().pct_change().ewm(span=30).std()
        return (trend / calm).rank(axis=1, ascending=False) == 1

    assert tt.check_leaks(
        rotation, {"A": walk(500, 1), "B": walk(500, 2).iloc[200:], "C": walk(400, 3)}
    ).clean


def test_a_rule_that_reads_past_its_bars_cannot_pass():
    outside = np.ones(300)
    assert "could not be checked" in tt.check_leaks(lambda bars: outside, walk(300)).problems[0]


@pytest.mark.parametrize(
    "column",
    [
        lambda close: close.shift(-1),
        lambda close: close.pct_change().shift(-1),
        lambda close: (close.shift(-5) > close).astype(int),
        lambda close: np.where(close.shift(-1) > close, "up", "down"),
    ],
)
def test_a_column_that_gives_away_later_returns_is_flagged(column):
    data = walk(1500)
    data["hint"] = column(data.close)
    used = tt.check_leaks(_uses, data)
    assert "'hint' gives away" in used.problems[0]
    unused = tt.check_leaks("sma_cross", data)
    assert unused.clean
    assert [each.column for each in unused.giveaways] == ["hint"]


def _uses(bars):
    return bars.hint == "up" if bars.hint.dtype == object else np.sin(bars.hint * 1000)


def test_honest_columns_are_not_flagged():
    data = walk(300)
    data = data.assign(
        mean=data.close.rolling(20).mean(), past=data.close.pct_change(), row=range(300), one=1
    )
    assert tt.check_leaks("sma_cross", data).giveaways == ()


def test_an_exchanges_own_columns_are_not_flagged(shared_data):
    assert tt.check_leaks("sma_cross", shared_data / "bars/crypto_5m/SOLUSDT").giveaways == ()


@pytest.mark.parametrize(
    ("rule", "drifts"),
    [
        (lambda bars: np.cumsum(bars.volume) / 1e7, True),
        (lambda bars: bars.ema(200) / 1000, True),
        (lambda bars: bars.sma(20) / 1000, False),
    ],
)
def test_dependence_on_where_the_data_starts_is_reported(rule, drifts):
    setup = ready(rule, walk(1000))
    drift = start_drift(setup.strategy, setup.data, [{}])
    assert drift.share_changed == approx(float(drifts), abs=0.01)
    notes = tt.tune(rule, walk(1000), audit={"repeats": 0}).notes
    assert any("starts later" in note for note in notes) == drifts
