from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import truetune as tt
from tests.making import ready
from tests.models import generated
from tests.models.generated import FEATURES, QUICK, study
from truetune.core.clock import Window
from truetune.learn.forest import Forest
from truetune.runs.examples import copy_example


def neighbours(count=40):
    return make_pipeline(StandardScaler(), KNeighborsClassifier(count))


@pytest.mark.parametrize(
    ("model", "label"),
    [
        ("forest", "direction"),
        ("forest", "return"),
        ("lightgbm", "barrier"),
        ("lightgbm", "return"),
        ("meta", "barrier"),
        ("linear", "barrier"),
        (Ridge(), None),
        (RidgeClassifier, None),
        (neighbours, None),
    ],
)
def test_each_model_finds_a_planted_signal(model, label):
    result = tt.tune(model, generated.bars(edge=0.5), **study(model, label=label))
    assert result.verdict == "GO", result.reasons
    assert result.holdout["call_precision"] > result.holdout["base_rate"] + 0.05


@pytest.mark.parametrize(("model", "splits"), [("forest", "purged_kfold"), ("meta", "combinatorial")])
def test_noise_shows_no_edge_even_with_overlapping_labels(model, splits):
    space = {"horizon": 8} | ({"veto": 0.0} if model == "meta" else {})
    learn = {"splits": splits, "folds": 3, "features": ["crossover", "volatility", "rsi"]}
    results = [
        tt.tune(model, generated.bars(1500, seed), **study(model, space, **learn)) for seed in range(8)
    ]
    assert [result.verdict for result in results].count("GO") <= 1  # an honest test passes one in twenty
    assert np.mean([result.metrics["call_precision"] for result in results]) < 0.54


@pytest.mark.parametrize("splits", ["walk_forward", "purged_kfold", "combinatorial"])
def test_later_bars_change_no_decision_and_no_earlier_part_of_the_holdout(splits):
    table, other = generated.bars(1500, edge=0.5), generated.bars(1500, seed=1)
    changed = table.copy()
    changed.iloc[1300:] = other.iloc[1300:] * [
        *[table.close.iloc[1299] / other.close.iloc[1299]] * 4,
        1,
        1000,
    ]
    seen = []
    for prices in (table, changed):
        setup = ready("meta", prices, holdout=0.25, warmup=None, **study("meta", splits=splits))
        pick = setup.strategy.space.corners()[:1]
        held_out = setup.strategy.backtest(setup.data, pick, setup.windows["holdout"])
        seen.append((setup.strategy.decisions(setup.data, pick).value, held_out.equity))
    assert np.count_nonzero(seen[0][0][:1300]) > 200
    assert np.array_equal(seen[0][0][:1300], seen[1][0][:1300])
    assert np.array_equal(seen[0][1][:176], seen[1][1][:176])
    assert seen[0][1][-1] != seen[1][1][-1]


def test_combinatorial_trials_score_the_median_of_five_paths():
    setup = ready("linear", generated.bars(edge=0.2), warmup=None, **study("linear", splits="combinatorial"))
    strategy, params = setup.strategy, setup.strategy.space.corners()[0]
    paths = strategy.signal.paths(strategy.signal.trial(setup.data, params), setup.scorer.window)
    assert (len(paths), len({leg.split for path in paths for leg in path})) == (5, 15)
    sharpes = strategy.signal._median_path(strategy.signal.trial(setup.data, params), setup.scorer.window)[1]
    result = tt.tune("linear", generated.bars(edge=0.2), holdout=0, **study("linear", splits="combinatorial"))
    assert len(set(sharpes)) == 5
    assert result.score == result.best["score"] == pytest.approx(np.median(sharpes))
    assert result.metrics["sharpe_spread"] == pytest.approx(sharpes.std(ddof=1))
    assert any("trained on later dates too" in note for note in result.notes)
    assert result.verdict == "NO_GO"  # cross-validation alone is no evidence
    early = Window(setup.scorer.window.start, 500)
    assert (
        len({leg.split for leg in strategy.signal.paths(strategy.signal.trial(setup.data, params), early)[0]})
        == 1
    )


def test_a_forest_grid_scores_as_grid_search_does_from_one_fit_for_all_tree_counts(monkeypatch):
    grid = {"n_estimators": [1, 4, 9], "max_features": [1, 2]}
    space = grid | {"min_samples_leaf": 5, "max_depth": 0, "max_samples": 1.0, "threshold": [0.0, 0.1]}
    settings = study("forest", space, splits="purged_kfold", folds=3) | {"objective": "cv_error"}
    setup = ready("forest", generated.bars(600, edge=0.5), warmup=None, **settings)
    grown, fit = [], Forest.fit
    monkeypatch.setattr(Forest, "fit", lambda *given: grown.append(given[1]["n_estimators"]) or fit(*given))
    result = tt.tune("forest", generated.bars(600, edge=0.5), holdout=0, **settings | {"audit": False})
    assert grown == [9] * 6 + [100] * 3  # then the untuned twin's

    rows = setup.strategy.signal.trial(setup.data, result.params).rows
    x, y = rows.dataset.features[:-1], rows.dataset.target[:-1]
    splits = [(leg.split.train, leg.split.test[leg.split.test < len(y)]) for leg in rows.searched[0]]
    forest = RandomForestClassifier(min_samples_leaf=5, random_state=0)
    theirs = GridSearchCV(forest, grid, cv=splits).fit(x, y).cv_results_
    ours = result.trials.query("threshold == 0").sort_values(["max_features", "n_estimators"])
    np.testing.assert_allclose(ours["cv_error"], 1 - theirs["mean_test_score"], atol=1e-12)
    assert result.score == ours["cv_error"].min()
    charts = {each.title: each for each in result.report_items}
    assert {"Error against P&L", "Tuned strategy against the close"} <= charts.keys()
    assert [len(line.y) for line in charts["Out-of-bag error against trees"].series] == [3, 3]
    assert "optimistic when labels overlap" in charts["Out-of-bag error against trees"].caption


def test_out_of_bag_error_is_scikit_learns_and_can_be_the_objective():
    space = {"n_estimators": [30, 40], "max_features": 2, "min_samples_leaf": 5, "max_samples": 1.0}
    settings = study("forest", space, refit=1000) | {"objective": "oob_error"}
    result = tt.tune("forest", generated.bars(700, edge=0.5), holdout=0, **settings | {"audit": False})
    setup = ready("forest", generated.bars(700, edge=0.5), **settings)
    [leg] = setup.strategy.signal.trial(setup.data, result.params).rows.past_only
    rows = leg.split.dataset.take(leg.split.train)
    shape = {"max_features": 2, "min_samples_leaf": 5, "max_depth": 8, "oob_score": True, "random_state": 0}
    theirs = [
        1 - RandomForestClassifier(n, **shape).fit(rows.features, rows.target).oob_score_ for n in (30, 40)
    ]
    assert result.trials["oob_error"].tolist() == pytest.approx(theirs)
    assert result.score == pytest.approx(min(theirs))


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        (
            "forest",
            {"max_features": 1, "min_samples_leaf": 5, "max_depth": 1, "max_samples": 0.9, "n_estimators": 3},
        ),
        (
            "forest",
            {"split_rule": "entropy", "horizon": 3, "rsi_period": 3, "long_only": True, "stop_loss": 0.002},
        ),
        ("forest", {"split_rule": "random", "threshold": 0.1}),
        ("lightgbm", {"subsample": 0.5, "early_stopping_rounds": 0, "barrier": 2.0}),
        ("meta", {"secondary_num_leaves": 2, "primary_weight": "sharpe", "veto": 0.58, "full_size": 0.8}),
        (
            "meta",
            {"kelly_fraction": 0.1, "volatility_target": 0.1, "win_loss_ratio": 2.0, "primary_weight": 0.1},
        ),
    ],
)
def test_every_parameter_bites(model, changes):
    table = generated.bars(1000, edge=0.25)

    def profit(space):
        space = ({"min_samples_leaf": 3} if model == "forest" else {}) | space
        return tt.backtest(model, table, search_only=True, **study(model, space, audit=None)).metrics[
            "total_pnl"
        ]

    usual = profit({})
    assert [name for name, value in changes.items() if profit({name: value}) == usual] == []


def test_a_race_compares_each_models_best_and_deflates_by_all_trials():
    space = {f"{model}_{name}": value for model in ("forest", "meta") for name, value in QUICK[model].items()}
    space |= {
        "horizon": 1,
        "threshold": [0.0, 0.1],
        "veto": [0.5, 0.55],
        "full_size": 0.65,
        "linear_penalty": 1.0,
    }
    learn = {"models": ["forest", "meta", "linear"], "features": FEATURES, "meta_features": "close_location"}
    result = tt.tune("race", generated.bars(edge=0.15), learn=learn, space=space, costs="free")
    header, *rows = result.to_dict()["tables"]["Models compared"]
    table = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    assert {model: row["Trials"] for model, row in table.items()} == {
        "forest": "2",
        "meta": "4",
        "linear": "2",
    }
    for model, best in result.trials.groupby("model")["sharpe"].max().items():
        assert table[model]["Sharpe"] == f"{best:.2f}"
    assert table[result.params["model"]]["Deflated"] == f"{result.evidence.deflated_sharpe:.2f}"
    assert [row["Vetoed"] == "-" for row in table.values()] == [True, False, True]
    assert len({row["Base rate"] for row in table.values()}) == 1


def test_own_features_models_and_policies_come_from_files_and_reproduce():
    Path("mine.py").write_text(
        "import numpy as np, truetune as tt\n"
        "from sklearn.linear_model import LogisticRegression\n"
        "@tt.feature(back=[0, 1])\n"
        "def hinted(bars, back=1):\n    return tt.lag(bars.hint, back)\n"
        "def model(strength=1.0):\n    return LogisticRegression(C=strength)\n"
        "@tt.strategy(boost=[1, 2])\n"
        "def lean(bars, forecast, boost=1):\n    return np.clip(boost * forecast.score, -1, 1)\n"
    )
    generated.bars(edge=0.5).to_csv("prices.csv")
    Path("extra.csv").write_text("date,level\n2009-01-01,1\n2009-01-02,2\n")
    Path("study.toml").write_text(
        'strategy = "mine.py:model"\ndata = "prices.csv"\n[space]\nstrength = [0.1, 1.0]\nhorizon = 1\n[learn]\n'
        'features = ["mine.py:hinted", { file = "extra.csv", column = "level" }]\npolicy = "mine.py:lean"\n'
    )
    result = tt.tune("study.toml", out="run", audit=False)
    assert (len(result.trials), result.params["hinted_back"]) == (8, 0)
    assert tt.reproduce("run").reproduced
    Path("extra.csv").write_text("date,level\n2009-01-01,1\n2009-01-02,3\n")
    assert not tt.reproduce("run").reproduced


def test_a_feature_that_looks_ahead_is_named_and_gets_no_go():
    def scaled(bars):
        return bars.hint / bars.hint.std()  # trees decide the same on it, so only its values show the leak

    result = tt.tune("forest", generated.bars(edge=0.5), **study("forest", features=[scaled]))
    assert result.verdict == "NO_GO"
    assert "'scaled' gives away" in result.reasons[0]


def test_bars_that_lack_a_feature_are_not_traded_and_the_result_says_so():
    table = generated.bars(1000)
    table.loc[table.index[900:950], "hint"] = np.nan
    result = tt.backtest("linear", table, **study("linear", audit=None))
    assert "Hold-out: 20% of the bars were not traded, since a feature had no value there." in result.notes
    assert result.equity.set_index("time")["equity"][table.index[902:950]].nunique() == 1


def test_a_model_strategy_gives_the_same_after_being_sent_to_a_worker():
    setup = ready("meta", generated.bars(700, edge=0.5), **study("meta", policy="kelly"))
    pick, sent = setup.strategy.space.corners()[:1], cloudpickle.loads(cloudpickle.dumps(setup.scorer))
    here = setup.strategy.decisions(setup.data, pick).value
    assert here.any()
    assert np.array_equal(here, sent.strategy.decisions(sent.data, pick).value)


@pytest.mark.parametrize(("name", "quicker"), [("forest", {}), ("meta", {"veto": 0.5})])
@pytest.mark.slow
def test_the_examples_run(name, quicker):
    assert "prices.csv.gz" in [file.name for file in copy_example(name, Path.cwd())]
    result = tt.tune("study.toml", trials=1, audit=False, space={"n_estimators": 5, **quicker})
    assert result.holdout["trades"] > 30
    assert "Forecasts" in result.to_html()


def test_a_policy_with_memory_trades_the_holdout_as_its_decisions_say():
    def faithful(bars, forecast, threshold=0.0):
        return np.full(len(bars), np.sign(np.argmax(np.isfinite(forecast.score)) - 600))

    setup = ready(
        "linear", generated.bars(1200), holdout=0.25, warmup=None, **study("linear", policy=faithful)
    )
    pick = setup.strategy.space.corners()[:1]
    assert setup.strategy.decisions(setup.data, pick).value[-1] == -1
    assert setup.strategy.backtest(setup.data, pick, setup.windows["holdout"]).trades["side"].tolist() == [
        "short"
    ]


def test_noise_reaches_the_features_but_never_the_labels():
    setup = ready("forest", generated.bars(700), **study("forest"))
    params = setup.strategy.space.corners()[0]
    clean, noisy = (
        setup.strategy.signal.trial(data, params).rows.dataset
        for data in (setup.data, setup.data.shaken(1, 0))
    )
    np.testing.assert_equal(clean.target, noisy.target)
    assert not np.array_equal(clean.features, noisy.features)


def test_between_decisions_a_position_is_kept_and_symbols_share_one_model():
    tables = {"A": generated.bars(900, edge=0.5), "B": generated.bars(900, 1, edge=0.5)[350:]}
    setup = ready("linear", tables, **study("linear", every=3, train=50))
    decided = setup.strategy.decisions(setup.data, setup.strategy.space.corners()[:1]).value
    assert np.ptp(decided[300:900].reshape(-1, 3), axis=1).max() == 0 < np.ptp(decided[300:900])
    assert np.flatnonzero(decided[900:])[0] == 61  # B trades as soon as its own features have warmed up
    assert tt.check_leaks("linear", tables, **study("linear", every=3, train=50, audit=None)).clean


def test_a_search_tries_more_policies_on_its_best_fits_whatever_the_workers_and_resumes():
    space = {"penalty": {"low": 0.1, "high": 1e4, "log": True}, "threshold": (0.0, 0.3, 0.01)}
    settings = study("linear", space, refit=1000) | {"audit": False, "data": generated.bars(1200, edge=0.3)}
    whole = tt.tune("linear", trials=34, workers=2, **settings).trials
    tt.tune("linear", trials=17, workers=1, out="run", **settings)
    resumed = tt.tune("linear", trials=34, workers=1, out="run", **settings).trials
    assert whole["penalty"].nunique() == 22  # four new fits a round, and three old ones after the first
    assert whole[["penalty", "threshold", "score"]].equals(resumed[["penalty", "threshold", "score"]])


def test_barrier_labels_are_weighted_by_uniqueness():
    setup = ready("lightgbm", generated.bars(400), **study("lightgbm", {"horizon": 5}))
    dataset = setup.strategy.signal.trial(setup.data, setup.strategy.space.corners()[0]).rows.dataset
    alive = [np.count_nonzero((dataset.starts <= bar) & (dataset.ends >= bar)) for bar in range(400)]
    literal = [
        np.mean(1 / np.array(alive[start : end + 1]))
        for start, end in zip(dataset.starts, dataset.ends, strict=True)
    ]
    np.testing.assert_allclose(dataset.weights, 6 * np.array(literal))


@pytest.mark.parametrize(
    ("model", "settings", "told"),
    [
        ("forest", {"space": {"max_dept": 3}}, "did you mean 'max_depth'"),
        ("forest", {"space": {"treshold": 0.1}}, "did you mean 'threshold'"),
        ("forest", {"space": {"horizon": 0}}, "whole bars from 1 up"),
        ("forest", {"space": {"split_rule": "ginni"}, "trials": 1}, "did you mean 'gini'"),
        ("forest", {"learn": {"splits": "shuffled"}}, "learn.splits"),
        ("forest", {"learn": {"policy": "kely"}}, "did you mean 'kelly'"),
        ("forest", {"learn": {"monotone": {"rsi": 1}}}, "applies only to"),
        ("forest", {"learn": {"features": "funding_z"}}, "funding_rate"),
        ("forest", {"learn": {"features": {"use": "rsi", "period": 900}}}, "'rsi_900' has no value"),
        ("forest", {"learn": {"train": 900}}, "nothing is left to search on"),
        ("forest", {"learn": {"models": ["linear", "meta"]}}, 'strategy = "race"'),
        ("meta", {"space": {"veto": 55}}, "a share from 0 to 1"),
        ("meta", {"space": {"stop_loss": 0.1}}, "end at their barriers"),
        (
            "meta",
            {"learn": {"monotone": {"rs": 1}, "features": "rsi", "train": 99}, "trials": 1},
            "mean 'rsi'",
        ),
        ("race", {}, "two models or more"),
        (
            "race",
            {"learn": {"models": ["forest", "linear"]}, "space": {"max_depth": 3}},
            "'forest_max_depth'",
        ),
        ("sma_cross", {"learn": {}}, "this is a rule"),
    ],
)
def test_wrong_settings_are_refused_with_the_mend(model, settings, told):
    with pytest.raises(tt.InputError, match=told):
        tt.tune(model, generated.bars(900), **settings)


def test_a_preview_covers_every_date_with_three_of_fifteen_fits():
    learn = {"features": [{"column": "hint"}], "splits": "combinatorial"}
    setup = ready("linear", generated.bars(900, edge=0.5), learn=learn, warmup=None)
    window, params = setup.scorer.window, setup.scorer.space.untuned
    for share, fits in ((0.25, 3), (0.5, 5)):
        preview, dates = setup.strategy.preview(window, share)
        paths = preview.signal.paths(preview.signal.trial(setup.data, params), dates)
        assert len({leg.split for path in paths for leg in path}) == fits
        whole = setup.strategy.signal.paths(setup.strategy.signal.trial(setup.data, params), window)[0]
        assert all([leg.start for leg in path] == [leg.start for leg in whole] for path in paths)


def test_a_time_budget_buys_many_policies_for_each_fit_and_replays():
    settings = {"learn": {"features": [{"column": "hint"}]}, "sampler": "tpe", "audit": False, "out": "run"}
    settings["space"] = {"penalty": tt.Range(0.1, 1e4, log=True), "threshold": (0, 0.3, 0.005)}
    data = generated.bars(900, edge=0.5)
    first = tt.tune("linear", data, seconds=0.01, **settings).trials
    later = tt.tune("linear", data, trials=len(first) + 150, **settings).trials
    assert later.penalty.nunique() < len(later) / 8
    assert tt.reproduce("run", search=True).reproduced


class Clock:
    """Is long while it is no older than 40 days, and short after."""

    def fit(self, features, labels, sample_weight=None):
        self.newest = features["counter"].max()
        return self

    def predict(self, features):
        return np.where(features["counter"] - self.newest <= 40, 1.0, -1.0)


@pytest.mark.parametrize(("refit", "sides"), [(None, {"long"}), (0.25, {"long", "short"})])
def test_the_hold_out_is_traded_by_current_models(refit, sides):
    bars = generated.bars(1200).assign(counter=np.arange(1200.0))
    learn = {"features": [{"column": "counter"}], "label": "return", "refit": refit}
    trades = tt.backtest(Clock, bars, learn=learn).trades
    assert set(trades.query("window == 'holdout'").side) == sides
