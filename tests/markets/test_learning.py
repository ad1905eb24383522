from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss
from sklearn.neighbors import KNeighborsClassifier

import truetune as tt
from benchmarks._panels import KINDS, NO_EDGE, even, fair_panel
from tests.markets.panels import FREE, Feature, betting, quick_tune, ready
from truetune.audit.leaks import leak_check
from truetune.core.clock import Window
from truetune.venues.markets.fair_draws import chance_timing
from truetune.venues.markets.null_model import RedrawnWinners
from truetune.venues.markets.odds import fit_correction


def panel_of(seed=0, markets=400, **how):
    random = np.random.default_rng(seed)
    return fair_panel(random, even(random, markets), **how)


def coin_flips():
    """Each is quoted on five days, and has a feature that tells it from the others."""
    random = np.random.default_rng(0)
    panel = fair_panel(random, np.full((400, 2), 0.5), quotes=5).assign(market_price=0.5)
    return panel.assign(
        feature_view=random.random(800)[panel["market_id"] * 2 + panel["outcome_label"]]
    ).drop(columns="feature_other")


def test_a_market_quoted_on_several_days_does_not_teach_its_own_result():
    result = tt.rolling_origin_eval(coin_flips(), KNeighborsClassifier(1), stride=1)
    assert result.metrics["trades"] > 350
    assert 0.42 < result.metrics["hit_rate"] < 0.58
    assert "count as settled after their last quote" in result.notes[-1]


def test_a_market_is_training_data_only_once_it_has_settled():
    panel = pd.DataFrame(
        {
            "market": ["won", "lost", "slow", "tenth", "twentieth", "after"],
            "date": ["2026-02-01"] * 2 + ["2026-03-01", "2026-03-10", "2026-03-20", "2026-03-21"],
            "settled": ["2026-02-02"] * 2 + ["2026-03-20"] + ["2026-04-01"] * 3,
            "won": [1, 0, 1, 0, 0, 0],
            "price": 0.5,
        }
    )
    strategy, data = ready(panel, "price_bias", min_train_rows=2, stride=1)
    trained = [
        sorted(data.contracts.market_name[data.quotes.contract[fold.train]])
        for fold in strategy.signal.walk(data).folds
    ]
    assert trained == [["lost", "won"], ["lost", "slow", "won"]]
    assert data.times[strategy.signal.walk(data).starts[1]] == pd.Timestamp("2026-03-21").value
    assert np.isnan(data.up_to(3).payout[2])


def test_stride_sets_the_refits_and_every_date_is_traded():
    fits = []

    class Counting(Feature):
        def fit(self, X, y):
            fits.append(len(X))

    trades = tt.rolling_origin_eval(panel_of(), Counting("feature_view"), min_train_rows=30, stride=25).trades
    assert fits == [30, 405, 780, 1155]
    assert trades["decision_date"].nunique() == 78


def test_too_few_rows_to_train_on_is_an_error():
    with pytest.raises(tt.InputError, match=r"only 45 rows have settled.*min_train_rows = 60"):
        tt.rolling_origin_eval(panel_of(markets=20), Feature("feature_view"), min_train_rows=60)


@pytest.mark.parametrize("calibration", ["sigmoid", "isotonic"])
def test_calibration_mends_overconfidence_from_training_rows_alone(calibration):
    panel = panel_of(markets=1500)
    panel["feature_view"] = 1 / (1 + (1 / panel["market_price"] - 1) ** 3)
    strategy, data = ready(panel, space={"calibration": ["none", calibration]})
    raw, mended = (betting(strategy, data, {"calibration": each}) for each in ("none", calibration))
    excess = [run.figures["brier"] - run.figures["market_brier"] for run in (raw, mended)]
    assert excess[1] < excess[0] / 4
    for fold in strategy.signal.walk(data).folds[::4]:
        assert not np.allclose(mended.chance[fold.test], raw.chance[fold.test])
        payout = data.contracts.payout.copy()
        later = data.quotes.contract[fold.test[0] :]
        payout[later] = 1 - payout[later]
        flipped = replace(data, contracts=replace(data.contracts, payout=payout))
        again = betting(strategy, flipped, {"calibration": calibration})
        np.testing.assert_array_equal(again.chance[fold.test], mended.chance[fold.test])


def test_scores_match_scikit_learns():
    panel = panel_of()
    strategy, data = ready(panel)
    run = betting(strategy, data, {})
    graded = panel[panel["decision_date"] >= pd.Timestamp(data.times[run.window.start])]
    won = graded["outcome_label"] == graded["winning_label"]
    for prefix, column in (("", "feature_view"), ("market_", "market_price")):
        assert run.figures[prefix + "brier"] == pytest.approx(brier_score_loss(won, graded[column]))
        assert run.figures[prefix + "log_loss"] == pytest.approx(log_loss(won, graded[column]))


def test_the_correction_is_a_logistic_regression():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(500, 3)) * [1, 5, 0.2]
    won = (inputs.sum(axis=1) + random.logistic(size=500) > 0) * 1.0
    peer = LogisticRegression(C=1 / 3, fit_intercept=False, tol=1e-10).fit(inputs, won)
    np.testing.assert_allclose(fit_correction(np.zeros(500), inputs, won, 3), peer.coef_[0], atol=1e-5)


def test_prices_alone_find_a_long_shot_bias():
    panel = panel_of(markets=3000, distort=lambda fair: fair**0.5 / (fair**0.5).sum(axis=-1, keepdims=True))
    result = quick_tune("price_bias", panel.drop(columns=["feature_view", "feature_other"]))
    assert result.verdict == "GO"
    assert result.holdout["brier"] < result.holdout["market_brier"]


def test_a_change_of_policy_costs_no_fit():
    fits = []

    class Counting(Feature):
        def fit(self, X, y):
            fits.append((self.name, len(X)))

    space = {"name": ["feature_view", "feature_other"], "min_edge": (0.0, 0.2, 0.02), "sides": ["both", "no"]}
    result = quick_tune(
        Counting, panel_of(), space=space | {"stake": [1, 2]}, stride=20, holdout=0, audit=False
    )
    assert len(result.trials) == 88 and result.trials["score"].nunique() > 60
    assert len(fits) == len(set(fits)) == 2 * 4


def test_poor_trials_are_pruned_after_the_early_folds():
    sizes = []

    class Leaning(Feature):
        def __init__(self, weight):
            self.weight = weight

        def fit(self, X, y):
            sizes.append(len(X))

        def predict_proba(self, X):
            return self.weight * X["feature_view"] + (1 - self.weight) * X["feature_other"]

    settings = {"space": {"weight": (0.0, 1.0)}, "policy": {"min_edge": 0.05}, "holdout": 0, "audit": False}
    result = quick_tune(Leaning, panel_of(markets=1000, planted=0.5), trials=28, stride=20, **settings)
    pruned = (result.trials["state"] == "pruned").sum()
    assert pruned >= 5 and sizes.count(max(sizes)) == 28 - pruned
    assert result.params["weight"] > 0.6


@pytest.mark.parametrize("model", ["price_bias", "linear", "lightgbm"])
def test_later_data_never_changes_an_earlier_decision(model):
    panel = panel_of(quotes=3, markets=250, planted=0.5)
    strategy, data = ready(panel, model, calibration="sigmoid", policy={"kelly": 0.1, "min_edge": 0.01})
    pick = [strategy.space.untuned]
    full = strategy.decisions(data, pick).frame()
    assert len(full) > 20 and leak_check(strategy, data, pick, strategy.signal.first_period(data)).clean
    # The file itself cut short, as it would have stood on that day.
    cut = pd.Timestamp("2024-02-05")
    ends = panel.groupby("market_id")["decision_date"].transform("max")
    early = panel.assign(winning_label=panel["winning_label"].where(ends < cut))[panel["decision_date"] < cut]
    strategy, data = ready(early, model, calibration="sigmoid", policy={"kelly": 0.1, "min_edge": 0.01})
    pd.testing.assert_frame_equal(strategy.decisions(data, pick).frame(), full[full["time"] < cut])


def test_the_leak_check_names_a_feature_that_gives_away_the_outcome():
    panel, random = panel_of(planted=0.8), np.random.default_rng(1)
    won = panel["outcome_label"] == panel["winning_label"]
    panel = panel.assign(
        feature_final=won + random.normal(0, 0.2, len(won)), feature_number=panel["winning_label"]
    )
    result = quick_tune("linear", panel, space={"penalty": 1.0}, features=["feature_view", "feature_final"])
    assert result.verdict == "NO_GO" and "'feature_final' gives away" in result.reasons[0]
    unused = tt.check_leaks("column", panel, {"column": "feature_view", "min_edge": 0.05})
    assert unused.clean and [each.column for each in unused.giveaways] == ["feature_final", "feature_number"]


def test_a_feature_that_tells_only_beside_another_is_named_too():
    panel = panel_of()
    shift = np.random.default_rng(1).uniform(0, 100, 400)[panel["market_id"]]
    panel = panel.assign(
        feature_strike=shift + panel["outcome_label"], feature_score=shift + panel["winning_label"]
    )

    class Comparing(Feature):
        def predict_proba(self, X):
            return (X["feature_strike"] - X["feature_score"]).abs() < 0.5

    assert "'feature_score' gives away" in " ".join(tt.check_leaks(Comparing(""), panel).problems)


@pytest.mark.parametrize(
    ("prices", "won", "possible"),
    [
        ([0.8, 0.5, 0.3], [1, 0, 0], {(0, 0, 0), (1, 0, 0), (1, 1, 0), (1, 1, 1)}),  # above 1, 2 and 3
        ([0.5, 0.3, 0.2], [0, 1, 0], {(1, 0, 0), (0, 1, 0), (0, 0, 1)}),  # rivals
    ],
)
def test_the_edge_free_copy_redraws_the_markets_of_a_group_together(prices, won, possible):
    strike, event = np.indices((3, 500)).reshape(2, -1)
    columns = {"market": strike * 1000 + event + 1000, "event": event, "time": "2026-01-01"}
    data = ready(pd.DataFrame(columns | {"price": np.take(prices, strike), "won": np.take(won, strike)}))[1]
    drawn = RedrawnWinners(None).copy(data, 0, 0, False).contracts.payout.reshape(3, -1)
    assert set(map(tuple, drawn.T)) == possible and drawn.mean(axis=1) == pytest.approx(prices, abs=0.06)


def test_the_edge_free_copy_redraws_winners_from_the_last_prices():
    panel = panel_of(markets=3000, quotes=2, planted=1.5, distort=lambda fair: fair * 0.9)
    data = ready(panel)[1]
    copy = RedrawnWinners(None).copy(data, 5, 100, False)
    paid, chance = copy.contracts.payout, data.latest(data.fair_price, len(data.times))
    assert (np.bincount(copy.contracts.market, paid) == 1).all()
    early = data.contracts.settled < data.times[100]
    assert (paid[early] == data.contracts.payout[early]).all()
    for low in (0.0, 0.2, 0.5):
        within = ~early & (chance >= low) & (chance < low * 2 + 0.2)
        assert paid[within].mean() == pytest.approx(chance[within].mean(), abs=0.03)
    lean = data.latest(data.quotes.features[:, 0] - data.fair_price, len(data.times))[~early]
    real, redrawn = (
        np.corrcoef(lean, (each - chance)[~early])[0, 1] for each in (data.contracts.payout, paid)
    )
    assert real > 0.3 and abs(redrawn) < 0.04


def test_thirty_lucky_favourites_are_not_significant():
    panel = pd.DataFrame({"market": range(32), "date": pd.date_range("2026-01-01", periods=32)})
    strategy, data = ready(
        panel.assign(won=[0] + [1] * 31, price=0.95, feature_p=0.99),
        min_train_rows=1,
        costs=FREE,
        policy={"min_edge": 0},
    )
    draws = np.array([*islice(strategy.redrawn_timing(data, [{}], Window(2, 32), 0), 3000)]) * 1000
    assert np.mean(draws > 30 * (1 / 0.95 - 1) - 1e-6) == pytest.approx(0.95**30, abs=0.025)


def test_markets_of_one_group_are_one_bet():
    panel = panel_of().assign(day=lambda rows: rows["decision_date"].astype(str))
    spreads = []
    for columns in ({}, {"group": "day"}):
        strategy, data = ready(panel, read={"columns": columns}, policy={"selection": "top_prob"})
        run = betting(strategy, data, {})
        spreads.append(np.std([*islice(chance_timing(run, 0), 300)]))
    assert len(run.ledger().bets) == len(run.window) and spreads[1] > 1.7 * spreads[0]


@pytest.mark.slow
def test_fair_panels_rarely_get_go_and_a_planted_edge_does():
    def go(kind, seed):
        space = {"column": ["feature_view", "feature_other"], "min_edge": (0.0, 0.1, 0.05)}
        return (
            quick_tune(
                "column", KINDS[kind](np.random.default_rng(seed)), space=space, folder=f"{kind}{seed}"
            ).verdict
            == "GO"
        )

    assert sum(go(kind, seed) for kind in NO_EDGE for seed in range(8)) <= 4
    assert sum(go("planted edge", seed) for seed in range(5)) >= 4


def test_the_luck_test_can_repeat_a_market_search():
    audit = {"repeats": 19, "evidence": False}
    result = quick_tune("column", panel_of(markets=800, planted=0.8), holdout=0, audit=audit)
    assert result.verdict == "GO" and (result.audit.luck.matched, len(result.audit.luck.copies)) == (0, 19)
