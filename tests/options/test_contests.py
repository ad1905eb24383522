import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import truetune as tt
from benchmarks import fair_options
from tests.making import ready, walk
from truetune.core.clock import Window
from truetune.learn.linear import Linear
from truetune.venues.options.broker import OptionBroker

SMALL = {"days": 14, "take_profit": 0, "stop_loss": 0}


def market(days=600, markup=1.0):
    return fair_options.steady(np.random.default_rng(0), days, markup)


def soon(trade, patience=3):
    return trade.bars_held >= patience


@tt.option_strategy(exit=soon, delta=[0.2, 0.4], patience=[2, 4], constraints="patience > 10 * delta - 1")
def after_a_fall(bars, delta=0.2):
    return tt.Order([tt.Leg("call", delta)], 14, when=bars.returns(5) < 0)


def test_one_study_sets_every_strategy_beside_its_twin_and_trades_the_best():
    data, options = market(), {"signal": "rsi", "rank": 40}
    result = tt.tune(
        "all_options", data, options=options, trials=100, sampler="random", audit=False, out="run"
    )
    header, *rows = result.to_dict()["tables"]["Strategies compared"]
    assert len(rows) == 14
    assert sum(int(row[1]) for row in rows) == (result.trials.state == "complete").sum()
    assert all(int(row[2]) <= int(row[header.index("Always: trades")]) for row in rows)
    name, params = result.params["strategy"], result.params
    assert rows[0][0].startswith(name)
    takes = ready(name, data, options=options).strategy.space.untuned
    own = {key: params.get(f"{name}__{key}", params.get(key, usual)) for key, usual in takes.items()}
    assert tt.backtest(name, data, own, options=options).metrics["total_pnl"] == result.metrics["total_pnl"]
    assert tt.reproduce("run", search=True, workers=1).reproduced


def test_own_strategies_join_with_their_exits_and_constraints():
    options, space = (
        {"strategies": ["vertical", after_a_fall]},
        SMALL | {"side": "sell", "vertical__delta": [0.1, 0.3]},
    )
    result = tt.tune("all_options", market(), options=options, space=space, audit=False, workers=1, out="run")
    trials = result.trials
    own, spreads = trials[trials.strategy == "after_a_fall"], trials[trials.strategy == "vertical"]
    assert sorted(zip(own.after_a_fall__delta, own.patience, strict=True)) == [(0.2, 2), (0.2, 4), (0.4, 4)]
    assert len(spreads) == 1 + 4
    assert tt.reproduce("run", search=True, workers=1).reproduced
    for message, (strategy, keys) in {
        "unknown strategy 'putt'": ("all_options", {"options": {"strategies": ["putt"]}}),
        "unknown parameter 'dleta'": ("all_options", {"space": {"dleta": 0.3}}),
        'set strategy = "all_options"': ("put", {"options": options}),
    }.items():
        with pytest.raises(tt.InputError, match=message):
            ready(strategy, market(), **keys)


def test_the_luck_test_repeats_the_choice_among_strategies():
    keys = {
        "space": SMALL | {"delta": 0.3},
        "costs": "free",
        "audit": {"evidence": False},
        "workers": 1,
    }
    every, one = (
        tt.tune("all_options", market(), options={"strategies": names}, **keys).audit.luck.copies
        for names in (None, ["put"])
    )
    gains = np.subtract(every[:3], one[:3])
    assert gains.min() >= 0 < gains.max()


def test_a_fitted_era_model_is_a_signal_only_after_its_own_dates():
    def gap(bars, span=5):
        return bars.close / bars.sma(span) - 1

    bars, features = (
        walk(900).assign(iv=16.0),
        ["volatility", {"use": "rsi", "period": 7, "name": "rsi"}, gap],
    )
    eras = {
        "features": features,
        "valid": "2011-09-01",
        "test": "2012-06-01",
        "warmup": 70,
        "ablation": False,
    }
    study = tt.backtest("eras", bars, eras=eras, search_only=True, out="eras")
    for model, first in {"size": "2012-05-31", "direction": "2011-08-31"}.items():
        options = {"signal": {"era": study.models, "model": model}, "features": [gap], "rank": 0}
        setup = ready("straddle", bars, options=options, warmup=None)
        values = setup.strategy.signal.entry_filter.values(setup.data, {})
        assert str(bars.index[np.isfinite(values)][0].date()) == first
    fitting = ready("eras", bars, eras=eras, holdout=None, warmup=None)
    models = fitting.strategy.signal.models(fitting.data, study.params)
    assert values[-200:] == pytest.approx(models.score("return")[-200:], abs=1e-5)

    options = {"signal": {"era": "eras"}, "features": [gap]}
    result = tt.backtest("straddle", bars, {"above": 0.5}, options=options, out="run")
    assert result.trades.entry_time.min() >= np.datetime64("2012-06-01")
    Path("eras/models.json").write_text(json.dumps({}))
    assert tt.reproduce("run").reproduced
    with pytest.raises(tt.InputError, match="holds no size model"):
        ready("straddle", bars, options=options)
    with pytest.raises(tt.InputError, match=r"reads gap; list that in options\.features"):
        ready("straddle", bars, options={"signal": {"era": study.models}})


@pytest.mark.slow
def test_an_edge_within_the_error_of_modelled_prices_gets_no_go():
    """Far calls that last a week are where the model is worst."""

    def judged(delta):
        space = SMALL | {"side": "buy", "delta": delta, "days": 7}
        keys = {"options": {"skew": 0}, "costs": "free", "audit": {"evidence": False}, "workers": 1}
        return tt.tune("strangle", market(2500, markup=0.8), space=space, **keys)

    near, far = judged(0.4), judged(0.02)
    assert near.verdict == "GO"
    assert [check.name for check in far.audit.checks if not check.passed] == ["beats the price error"]
    assert (far.finding, "real quotes" in far.next_step) == ("too little evidence", True)


@pytest.mark.slow
def test_the_error_allowed_covers_what_the_model_misses_on_real_quotes(shared_data):
    from benchmarks import option_prices

    real = option_prices.ready("put", str(shared_data / "options/spx_optionsdx_*.csv.gz")).data
    model = option_prices.modelled(real, shared_data / "bars/vol_indices/VIX.csv")
    for row in option_prices.by_strategy(real, model):
        held, held_allowed, left, left_allowed = (float(row[at].strip("%")) for at in (3, 4, 7, 8))
        assert abs(held) <= held_allowed, row
        assert abs(left) <= left_allowed, row


def test_the_report_makes_no_backtest_again(monkeypatch):
    detailed, run = [], OptionBroker.run

    def counted(self, data, plan, window, detail=False, dearer=None):
        detailed.extend([(plan.key, window)] if detail and dearer is None else [])
        return run(self, data, plan, window, detail, dearer or 1.0)

    monkeypatch.setattr(OptionBroker, "run", counted)
    tt.backtest("put", market())
    assert len(detailed) == len(set(detailed)) == 4


def test_copies_of_the_holdout_cost_no_fit_and_get_forecasts_of_their_own(monkeypatch):
    setup = ready(
        "put", market(800), options={"model": "linear", "features": ["rsi"], "rank": 0}, warmup=None
    )
    entry, since = setup.strategy.signal.entry_filter, int(setup.data.times[699])
    real = entry.values(setup.data, {}, since)
    unchanged = replace(setup.data, original=setup.data)
    assert entry.values(unchanged, {}, since) == pytest.approx(real, nan_ok=True)

    monkeypatch.setattr(Linear, "fit", None)
    copy = setup.strategy.null_model.copy(setup.data, 0, 700, False)
    assert not setup.strategy.run(copy, [setup.strategy.space.untuned], Window(700, 800)).errors
    own = entry.values(copy, {}, since)
    assert own[:700] == pytest.approx(real[:700], nan_ok=True)
    assert (own[700:] != real[700:]).all()


def test_noise_changes_what_a_strategy_sees_and_not_what_its_twin_makes():
    result = tt.backtest("put", market(), {"above": 0.5}, options={"signal": "rsi", "rank": 40, "noise": 2})
    noisy, clean = (each.rows for each in result.report_items if "by era" in each.title)
    for who, is_same in {"Always": True, "Strategy": False}.items():
        assert ([row for row in noisy if who in row] == [row for row in clean if who in row]) == is_same
