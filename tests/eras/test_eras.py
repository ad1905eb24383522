import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import truetune as tt
from tests.making import ready, walk
from tests.models.generated import bars, load
from truetune.core.clock import Window
from truetune.runs.examples import copy_example
from truetune.venues.bars.features import squeeze
from truetune.venues.bars.features.catalogue import SETS
from truetune.venues.bars.features.feature import feature_table, peeking_features
from truetune.venues.bars.labels import excess_returns, labels_of

ERAS = {"valid": "2012-01-01", "test": "2013-01-01", "horizon": 1, "horizons": [1, 10], "warmup": 30}
FEATURES = [{"column": "hint"}, "rsi", "volatility"]


def universe(edge=0.3):
    return {name: bars(1500, seed, edge).iloc[200 * seed :] for seed, name in enumerate("ABC")}


def study(data, space=None, **eras):
    setup = ready(
        "eras", data, holdout=None, warmup=None, eras=ERAS | {"features": FEATURES} | eras, space=space
    )
    return setup, setup.strategy.signal.models(setup.data, setup.strategy.space.untuned)


def test_squeeze_features_agree_with_a_literal_reading():
    table = walk(400, 3)
    view, close = load(table).views[0], table["close"]
    reach = (
        (np.maximum(table["high"], close.shift()) - np.minimum(table["low"], close.shift()))
        .rolling(20)
        .mean()
    )
    depth = (1 - 2 * close.rolling(20).std(ddof=0) / (1.5 * reach)).clip(lower=0)
    middle = (
        (table["high"].rolling(20).max() + table["low"].rolling(20).min()) / 2 + close.rolling(20).mean()
    ) / 2
    momentum = (close - middle).rolling(20).apply(
        lambda y: np.polyval(np.polyfit(range(20), y, 1), 19)
    ) / reach
    rows, clock, energy, decay, side = [], 0, 0.0, 0.0, 0.0
    for deep, gauge in zip(depth[20:], momentum[20:].fillna(0), strict=True):
        decay, side = (energy, np.sign(gauge)) if energy and not deep else (decay * 0.5**0.1, side)
        clock, energy = (clock + 1, energy + deep) if deep else (0, 0.0)
        rows.append((deep, clock, energy, decay, decay * side))
    names = ("depth", "clock", "energy", "decay", "release")
    ours = np.column_stack([getattr(squeeze, f"squeeze_{name}")(view) for name in names])
    assert ours[20:] == pytest.approx(np.array(rows), abs=1e-7)
    assert np.ptp(ours[20:], axis=0).min() > 0.1
    assert squeeze.squeeze_momentum(view) == pytest.approx(momentum.to_numpy(), nan_ok=True)


@pytest.mark.parametrize(
    ("switch", "changed"),
    [
        ({"compression": "history"}, {"depth", "clock", "energy", "decay", "release"}),
        ({"average": "exponential"}, {"depth", "clock", "energy", "decay", "release", "momentum"}),
        ({"flip": "awesome"}, {"release"}),
    ],
)
def test_each_switch_swaps_its_own_rule_and_stays_trailing(switch, changed):
    data = walk(1200, 3)
    setup, swapped = study(data, switch, features=["squeeze"], warmup=200)
    usual = feature_table(setup.data, SETS["squeeze"])[swapped.samples.rows]
    differs = (usual != swapped.samples.features).any(axis=0)
    assert {name.removeprefix("squeeze_") for name in np.array(swapped.samples.names)[differs]} == changed
    assert (
        setup.strategy.signal.leaky_features(setup.strategy, setup.data, [setup.strategy.space.untuned]) == []
    )
    assert not list(peeking_features(setup.data, SETS["squeeze"]))


def test_a_sample_whose_longest_label_crosses_an_edge_is_purged():
    setup, models = study(universe())
    dates = setup.data.times.view("M8[ns]").astype("M8[D]").astype(str)
    kept = [
        models.samples.starts[models.samples.within(era)] for era in (models.train, *setup.windows.values())
    ]
    assert [(dates[each[0]], dates[each[-1]]) for each in kept] == [
        ("2010-03-02", "2011-12-21"),
        ("2012-01-01", "2012-12-21"),
        ("2013-01-01", dates[-11]),
    ]


def test_nothing_after_train_reaches_the_models_and_nothing_in_test_the_search():
    def tuned(data):
        return tt.tune(
            "eras",
            data,
            eras=ERAS | {"features": FEATURES, "noise": []},
            audit=False,
            workers=1,
            space={"size_penalty": 1.0, "penalty": 1.0},
        )

    def changed_from(date):
        return {
            name: each.mask(pd.Series(each.index >= date, each.index), each * 1.2, axis=0)
            for name, each in universe().items()
        }

    same, later, sooner = (
        tuned(universe()),
        tuned(changed_from("2013-01-01")),
        tuned(changed_from("2012-01-01")),
    )
    assert later.trials.equals(same.trials)
    assert later.models == same.models
    assert sooner.models["direction"]["terms"] == same.models["direction"]["terms"]
    assert sooner.models["size"]["terms"] != same.models["size"]["terms"]


def test_noise_reaches_the_features_and_never_an_outcome():
    setup, clean = study(universe())
    noisy = setup.strategy.signal.models(setup.data.shaken(1.0, 0), clean.params)
    assert not np.allclose(noisy.samples.features, clean.samples.features)
    for name in ("return", "excess", "barrier", "size"):
        true, seen = (each.outcome(name, 10) for each in (clean, noisy))
        assert np.array_equal(true, seen, equal_nan=True)
        assert np.isfinite(true).mean() > 0.5


def test_outcomes_run_from_the_next_open_and_excess_is_over_the_benchmark():
    tables = {"A": walk(50, 1), "M": walk(50, 2)}
    data = load(tables)
    own, market = (each["close"].shift(-5) / each["open"].shift(-1) - 1 for each in tables.values())
    assert excess_returns(data, 5, "m") == pytest.approx([*(own - market), *(market * 0)], nan_ok=True)
    assert np.nanmax(np.abs(excess_returns(data, 5, None).reshape(2, -1).sum(axis=0))) < 1e-3
    tables["A"].iloc[-1, :4] = 0
    assert list(labels_of(load(tables), 5).returns[44:49]) == [-1] * 5


def test_dropped_rows_are_counted():
    data = universe()
    data["A"].iloc[300:307, -1] = [np.nan] * 7
    assert list(study(data, warmup=70)[1].samples.dropped.values()) == [210, 0, 7]


def test_the_exported_models_are_scikit_learns_with_each_symbol_weighing_the_same():
    setup, models = study(universe(), {"penalty": 50.0, "size_penalty": 500.0})
    exported, samples = (
        setup.strategy.signal.exports(setup.scorer.data, models.params, setup.scorer.window),
        models.samples,
    )
    later = models.outcome("return")
    for name, era, model, target in (
        (
            "direction",
            models.train,
            LogisticRegression(class_weight={0: 1 / 50, 1: 1 / 50}, tol=1e-9),
            later > 0,
        ),
        ("size", Window(0, setup.scorer.window.stop), Ridge(500), np.abs(later)),
    ):
        rows = samples.within(era)
        weights = len(rows) / 3 / pd.Series(rows).groupby(samples.symbols[rows]).transform("size").to_numpy()
        table = samples.features[rows].astype(float)
        scaler = StandardScaler().fit(table, sample_weight=weights)
        model.fit(scaler.transform(table), target[rows], weights)
        terms = pd.DataFrame(exported[name]["terms"]).loc[["mean", "scale", "coefficient"]].to_numpy()
        assert terms == pytest.approx(
            np.array([scaler.mean_, scaler.scale_, model.coef_.ravel()]), rel=0.01, abs=1e-6
        )


def test_an_ablation_is_the_study_without_that_feature():
    whole, fewer = (study(universe(), features=each, warmup=70)[1] for each in (FEATURES, FEATURES[1:]))
    for outcome in ("return", "size"):
        assert whole.ablated(outcome)[0].predict(whole.samples.features) == pytest.approx(
            fewer.score(outcome), abs=2e-3 if outcome == "return" else 1e-9
        )
    assert replace(whole, params=whole.params | {"coverage": 0.2}).sides()[
        whole.samples.within(whole.train)
    ].astype(bool).mean() == pytest.approx(0.2, abs=0.01)


def test_a_planted_feature_helps_in_both_eras_and_earns_go():
    settings = {"eras": ERAS | {"features": FEATURES}, "costs": "free", "workers": 1}
    result = tt.tune("eras", universe(), space={"penalty": 1.0, "size_penalty": 1.0}, **settings)
    tables = {each.title: each for each in result.report_items}
    helped = {row[0]: row[-1] for row in tables["What each feature adds to direction AUC"].rows}
    assert (result.verdict, helped.pop("hint")) == ("GO", "yes")
    assert "yes" not in helped.values()
    for table in tables.values():
        cells = [*table.header, *(cell for row in table.rows for cell in row)]
        assert ("Hit" in cells) == ("Base rate" in cells)
        assert any("Test" in cell for cell in cells) == (table.title != "Valid against noise")
    assert (
        tt.tune("eras", universe(0), space={"penalty": 1.0, "size_penalty": 1.0}, **settings).verdict
        == "NO_GO"
    )


def test_test_is_unseen_until_asked_for_and_each_look_is_counted():
    settings = {"eras": ERAS | {"features": FEATURES, "noise": []}}
    assert "Test" not in repr(tt.backtest("eras", universe(), search_only=True, **settings).report_items)
    looks = [
        tt.backtest("eras", universe(), {"coverage": each}, **settings).looks for each in (0.5, 0.5, 0.2)
    ]
    assert looks == [1, 1, 2]


def test_a_feature_that_peeks_is_named():
    def tomorrow(bars):
        return np.roll(bars.close, -1) / bars.close

    assert (
        "'tomorrow'" in tt.check_leaks("eras", universe(), eras=ERAS | {"features": [tomorrow]}).problems[-1]
    )


def test_bad_settings_name_their_cause():
    for message, settings in {
        "must come before": {"eras": ERAS | {"valid": "2013-06-01"}},
        "eras.test = 2019-01-01 leaves": {},
        "eras.valid = 2005-01-01 leaves": {"eras": ERAS | {"valid": "2005-01-01"}},
        "remove `holdout`": {"eras": ERAS, "holdout": 0.2},
        "Train has 0 samples": {"eras": ERAS | {"warmup": 800}},
        "unknown symbol 'SPY'": {"eras": ERAS | {"benchmark": "SPY"}},
        "did you mean 'penalty'": {"eras": ERAS, "space": {"penalti": 1}},
        "up to 1": {"eras": ERAS, "space": {"coverage": 10}},
    }.items():
        with pytest.raises(tt.InputError, match=message):
            tt.backtest("eras", universe(), **settings)


def test_the_example_runs_exports_its_models_and_reproduces():
    copy_example("eras", Path.cwd())
    result = tt.tune("study.toml", workers=1, out="run", space={"penalty": 1.0})
    models = json.loads(Path("run/models.json").read_text())
    assert models == result.models
    assert (models["direction"]["fitted_up_to"], models["size"]["fitted_up_to"]) == (
        "2006-12-29",
        "2009-12-31",
    )
    assert len(models["size"]["terms"]) == 15
    assert "volume_ratio" in Path("run/report.html").read_text()
    assert tt.reproduce("run").reproduced


def test_the_size_model_has_its_own_inputs():
    def pair(bars):
        return {"volume": np.log(bars.volume), "range": bars.high / bars.low}

    def graded(**eras):
        return tt.backtest("eras", universe(), eras=ERAS | {"noise": [], "warmup": 70} | eras)

    both, direction = (
        graded(features=FEATURES[:2], size_features=["volatility", pair]),
        graded(features=FEATURES[:2]),
    )
    assert both.models["direction"] == direction.models["direction"]
    assert both.models["size"] == graded(features=["volatility", pair]).models["size"]
    ablated = {
        each.title.split()[-1]: [row[0] for row in each.rows]
        for each in both.report_items
        if "adds" in each.title
    }
    assert ablated == {"AUC": ["hint", "rsi"], "Spearman": ["volatility", "pair_volume", "pair_range"]}
    held_out = both.forecasts.query("window == 'holdout'")
    assert tt.spearman(held_out["size"], held_out.move) == pytest.approx(both.holdout["size_spearman"])
    assert tt.scorecard(held_out.call, held_out.outcome)["lift"] == pytest.approx(both.holdout["lift"])
    predicted = both.model.predict(universe()).merge(
        held_out.astype({"instrument": object}), on=["time", "instrument"]
    )
    assert len(predicted) == len(held_out) and predicted.call_x.equals(predicted.call_y)


def test_a_column_that_tells_the_future_to_the_size_model_alone_is_a_leak():
    data = {name: each.assign(later=each.close.pct_change().shift(-1)) for name, each in universe().items()}
    eras = ERAS | {"features": FEATURES}
    assert tt.check_leaks("eras", data, eras=eras).clean
    assert (
        "'later'"
        in tt.check_leaks("eras", data, eras=eras | {"size_features": {"column": "later"}}).problems[0]
    )


def test_any_table_can_be_set_under_noise():
    def tables(noise):
        result = tt.backtest("eras", universe(), eras=ERAS | {"features": FEATURES, "noise": noise})
        return {each.title: {row[0]: row for row in each.rows} for each in result.report_items}

    some = tables({"features": [0.5, 2]})
    clean, noisy = some["Each feature alone"], some["Each feature alone, with noise of 2"]
    assert sum("with noise" in title for title in some) == 2
    assert noisy["hint"] == clean["hint"] and noisy["rsi"] != clean["rsi"]  # only prices are shaken
    assert sum("with noise of 1" in title for title in tables(1)) == 5
    with pytest.raises(tt.InputError, match="did you mean 'ablation'"):
        tables({"ablations": 1})


def test_the_audit_reuses_the_reports_noisy_copies_and_gets_what_it_would_have_computed():
    settings = {"space": {"penalty": 1.0, "size_penalty": 1.0, "coverage": 0.5}, "seed": 3, "workers": 1}
    shared, apart = (
        tt.tune(
            "eras", universe(), eras=ERAS | {"features": FEATURES, "noise": noise}, **settings
        ).evidence.noise
        for noise in ([0.25, 1], [])
    )
    assert shared == apart and shared[0].sharpe != shared[1].sharpe


def test_a_feature_that_peeks_on_one_symbol_of_many_is_named():
    def odd_one(view):
        return np.roll(view.close, -1 if view.symbol == "S12" else 0) / view.open

    data = {f"S{number:02d}": bars(1150 + number, number) for number in range(24)}
    assert "'odd_one'" in tt.check_leaks("eras", data, eras=ERAS | {"features": [odd_one]}).problems[-1]
