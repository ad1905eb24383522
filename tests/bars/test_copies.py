from dataclasses import replace

import numpy as np
import pandas as pd
from pytest import approx

import truetune as tt
from tests.making import ready, walk
from truetune.venues.bars.null_model import MirroredBars


def returns(history):
    return pd.Series(np.diff(np.log(history.close)), history.time[1:])


def stormy_trio():
    """Three symbols that move together, through calm and wild months."""
    random = np.random.default_rng(0)
    size = np.repeat(random.choice([0.005, 0.02], 100), 30)
    common, days = random.normal(size=3000), pd.bdate_range("2010-01-04", periods=3000)
    closes = {name: 100 * np.exp(np.cumsum(size * (common + random.normal(size=3000)))) for name in "ABC"}
    return {name: pd.DataFrame({"close": close, "volume": 1000.0}, days) for name, close in closes.items()}


def test_an_edge_free_copy_keeps_all_but_the_direction(real_data):
    read = {"symbols": ["SPY", "QQQ", "TSLA"], "start": "2000-01-01"} if real_data else {}
    data = ready("sma_cross", real_data / "bars/daily" if real_data else stormy_trio(), read=read).data
    copy = MirroredBars().copy(data, 1, 0, False)
    for true, mirrored in zip(data.histories, copy.histories, strict=True):
        assert mirrored.close[-1] == approx(true.close[-1])
        assert (mirrored.low <= np.minimum(mirrored.open, mirrored.close)).all()
        assert (mirrored.high >= np.maximum(mirrored.open, mirrored.close)).all()
        assert mirrored.volume.tolist() == true.volume.tolist()
        assert returns(mirrored).abs().corr(returns(true).abs()) > 0.98
        assert returns(mirrored).abs().autocorr() == approx(returns(true).abs().autocorr(), abs=0.02)
        assert abs(returns(mirrored).corr(returns(true))) < 0.15
    together = [returns(each.histories[0]).corr(returns(each.histories[1])) for each in (data, copy)]
    assert together[1] == approx(together[0], abs=0.01)


def test_a_copy_has_lost_a_planted_edge_and_keeps_what_came_before():
    data = ready("sma_cross", walk(4000, memory=0.3).assign(note=np.arange(4000.0))).data
    copy = MirroredBars().copy(data, 0, 1000, False).histories[0]
    assert returns(data.histories[0]).autocorr() > 0.25
    assert abs(returns(copy)[1000:].autocorr()) < 0.06
    assert copy.close[:1000].tolist() == data.histories[0].close[:1000].tolist()
    assert copy.extras["note"].tolist() == list(range(4000))


def test_volatile_spells_pay_nothing_extra_on_a_copy():
    calm, wild = walk(400, 1, volatility=0.002), walk(400, 2, volatility=0.1, start="2011-07-18")
    wild.iloc[:, :4] *= calm.close.iloc[-1] / 100
    data = ready("sma_cross", pd.concat([calm, wild]), read={"jumps": "real"}).data
    gains = [
        np.expm1(returns(MirroredBars().copy(data, seed, 0, False).histories[0]).to_numpy())
        for seed in range(400)
    ]
    extra = np.mean([gain[400:].mean() - gain[:399].mean() for gain in gains])
    assert abs(extra) < 0.001  # even odds would give half the variance, 0.005


def test_noise_is_seen_but_never_traded_at():
    setup = ready("sma_cross", walk(800), space={"fast": 3, "slow": 10})
    true, noisy = (
        setup.strategy.backtest(each, [{"fast": 3, "slow": 10}], setup.scorer.window)
        for each in (setup.data, setup.data.shaken(1.0, 0))
    )
    assert len(noisy.trades) != len(true.trades)
    assert noisy.trades.entry_price.tolist() == walk(800).open[noisy.trades.entry_time].tolist()


def test_adding_a_symbol_does_not_change_anothers_noise():
    def seen(names):
        data = ready("sma_cross", {name: walk(100) for name in names}).data.shaken(0.5, seed=3)
        return {view.symbol: view.close.tolist() for view in data.views}

    assert seen("AM")["M"] == seen("MZ")["M"] != seen("MZ")["Z"]


def test_the_hold_out_is_cut_off_before_the_search_can_see_it():
    data, seen = walk(400), []

    def spy(bars, level):
        seen.append((bars.time[-1], level))
        return bars.rsi(5) < level

    winner = tt.tune(spy, data, space={"level": (20, 60)}, audit=False, holdout="2011-01-03").params["level"]
    last_searched = data.loc[:"2011-01-02"].index[-1]
    opened = seen.index((data.index[-1], winner))
    assert {level for last, level in seen[:opened] if last == last_searched} == set(range(20, 61))
    assert {level for last, level in seen if last > last_searched} == {winner}


def test_a_copy_is_each_bar_turned_around_the_drift_in_logarithms():
    table = walk(300, drift=0.001)
    table.iloc[150:153] = [*[table.close.iloc[149]] * 4, 0.0]  # padded
    data = ready("sma_cross", table).data
    true, (copy,) = data.histories[0], MirroredBars().copy(data, 3, 100, False).histories

    def parts(own):
        open_, high, low, close = np.log([own.open, own.high, own.low, own.close])[:, 99:]
        upper, lower = high - np.maximum(open_, close), np.minimum(open_, close) - low
        return open_[1:] - close[:-1], (close - open_)[1:], upper[1:], lower[1:]

    (gap, body, upper, lower), live = parts(true), true.traded[100:]
    growth, gap_drift = np.log(np.exp(gap + body)[live].mean()), gap[live].mean()
    turned = live & (np.random.default_rng(3).random(300)[100:] < 1 / (1 + np.exp(growth - gap - body)))
    new_gap = np.where(turned, 2 * gap_drift - gap, gap)
    new_body = np.where(turned, 2 * (growth - gap_drift) - body, body)
    new_body += live * (gap + body - new_gap - new_body).sum() / live.sum()
    expected = new_gap, new_body, np.where(turned, lower, upper), np.where(turned, upper, lower)
    assert not live.all() and copy.close[:100].tolist() == true.close[:100].tolist()
    assert np.array(parts(copy)) == approx(np.array(expected), abs=1e-12)


def test_cuts_and_copies_have_the_calendar_that_they_would_work_out_for_themselves():
    tables = {"A": walk(80), "B": walk(50, 1, start="2010-02-01", freq="D"), "C": walk(60, 2).iloc[::3]}
    data = ready("sma_cross", tables).data
    cuts = [data.before(int(time)) for time in (*data.times[1::7], data.times[40] + 1)]
    for made in (*cuts, data.shaken(1, 0), MirroredBars().copy(cuts[-1], 0, 5, False)):
        afresh = replace(made)
        assert (
            made.times.tolist() == afresh.times.tolist() and made.offsets.tolist() == afresh.offsets.tolist()
        )
        assert [own.tolist() for own in made.periods] == [own.tolist() for own in afresh.periods]
