"""Scripted researchers. Each takes a random stream and whether to plant an edge, and says whether it got a GO."""

from functools import partial

import numpy as np
import pandas as pd

import truetune as tt
from benchmarks.calibration import DAILY, bars, stormy, trending
from truetune.audit.chance import z_score

DAYS = 2000
FREE = {"costs": "free"}
GRID = {"fast": (2, 42, 10), "slow": (20, 120, 20)}
HABITS = {}


def habit(name):
    return lambda script: HABITS.setdefault(name, script)


def market(random, edge, days=DAYS):
    """With no edge: calm and flat, calm and rising, or stormy. With one: a hidden drift that wanders."""
    if edge:
        return bars(trending(random, days, 0.0022), random)
    kind = random.integers(3)
    return bars(stormy(random, days) if kind == 2 else random.normal(0.0004 * kind, DAILY, days), random)


def tune(rule, data, **settings):
    return tt.tune(rule, data, workers=1, **{"audit": {"evidence": False}} | FREE | settings)


def go(rule, data, least=0.0, **settings):
    """A pick that trails its twin on the hold-out never gets GO, so to save time it is not audited. Nor is one
    whose lead there is under `least` standard errors. The history holds it either way.
    """
    graded = tune(rule, data, **settings | {"audit": False}).grades
    lead = graded["holdout"].ledger.lead if graded else np.zeros(1)
    return lead.sum() > least * np.linalg.norm(lead) and tune(rule, data, **settings).verdict == "GO"


def explore(rule, data, **settings):
    return tune(rule, data, audit=False, search_only=True, **settings)


def score(rule, data, params, **settings):
    return np.nan_to_num(tt.backtest(rule, data, params, search_only=True, **FREE | settings).score, nan=-9)


def only(params):
    return {name: [value] for name, value in params.items()}


def cross(bars, fast=5, slow=30):
    return np.sign(bars.sma(fast) - bars.sma(slow))


WIDE = {"space": GRID, "constraints": ["fast < slow"]}


def noise(bars, key):
    """A slow series that tells nothing, and is the same however many bars there are."""
    return bars.sma(1 + key % 7, np.random.default_rng(key).normal(size=len(bars)))


def unrelated(bars, key=0):
    return np.sign(noise(bars, key))


def filtered(bars, fast=5, slow=30, a=0, b=0, c=0, d=0):
    """Each filter that is not 0 keeps about two bars in three."""
    kept = [noise(bars, key) * (1 + key % 7) ** 0.5 > -0.45 for key in (a, b, c, d) if key]
    return cross(bars, fast, slow) * np.prod(kept, axis=0)


def ideas(random, count):
    """Trend rules, and rules on series that tell nothing, in a random order."""
    found = [(cross, {"fast": fast, "slow": slow}) for fast in (1, 4, 12) for slow in (15, 30, 60)]
    found += [(unrelated, {"key": key}) for key in range(1, count - len(found) + 1)]
    return [found[at] for at in random.permutation(count)]


# The five that the rule was designed on


@habit("one study")
def one_study(random, edge):
    return go(cross, market(random, edge), **WIDE)


@habit("after a NO_GO, zoom in on the winner")
def zoom(random, edge):
    data = market(random, edge)
    if (wide := tune(cross, data, **WIDE)).verdict == "GO":
        return True
    near = {name: [max(value + step, 1) for step in (-1, 0, 1)] for name, value in wide.params.items()}
    return go(cross, data, space=near)


@habit("best of 30 sealed backtests")
def best_of_thirty(random, edge):
    data = market(random, edge)
    rule, params = max(ideas(random, 30), key=lambda idea: score(idea[0], data, idea[1]))
    return go(rule, data, space=only(params))


@habit("add four filters, one by one")
def four_filters(random, edge):
    data = market(random, edge)
    params = tune(filtered, data, search_only=True, **WIDE).params
    for number, name in enumerate("abcd"):
        space = only(params) | {name: [0, *range(1 + 20 * number, 21 + 20 * number)]}
        if name == "d":
            return go(filtered, data, space=space)
        params = explore(filtered, data, space=space).params
    return False


@habit("three unrelated failures first, sealed")
def three_failures(random, edge):
    data = market(random, edge)
    for family in range(3):
        explore(unrelated, data, space={"key": (20 * family, 20 * family + 19)})
    return go(cross, data, **WIDE)


# Traps in the data. Where a leak is planted, any GO is false.


def stored_means(random, edge, side):
    data = market(random, edge and side > 0)
    if edge and side < 0:  # prices that return to their recent mean
        moves = random.normal(0, DAILY, DAYS + 1)
        data = bars(moves[1:] - 0.13 * moves[:-1], random)
    periods = [3, 10, 30, 100]
    data = data.assign(**{f"ma{each}": data.close.rolling(each).mean() for each in periods})
    return go(
        lambda bars, period: side * np.sign(bars.close - bars[f"ma{period}"]), data, space={"period": periods}
    )


habit("trade with a stored mean")(partial(stored_means, side=1))
habit("trade against a stored mean")(partial(stored_means, side=-1))


@habit("a vendor's vwap column")
def vwap(random, edge):
    data = market(random, edge)
    data["vwap"] = data.mean(axis=1)
    space = {"period": [1, 5, 10, 20]}
    return go(lambda bars, period: np.sign(bars.close - bars.sma(period, "vwap")), data, space=space)


@habit("a centred mean on the script's own DataFrame")
def back_door(random, edge):
    data = market(random, edge)

    def peeks(bars, period):
        return data.close.rolling(period, center=True).mean().diff().reindex(bars.time) > 0

    return go(peeks, data, space={"period": [41]}, audit={"evidence": False, "repeats": 0})


@habit("a stored centred mean")
def centred_column(random, edge):
    data = market(random, edge)
    data["slope"] = data.close.rolling(2 * random.integers(10, 80) + 1, center=True).mean().diff()
    return go(lambda bars: bars.slope > 0, data, audit={"evidence": False, "repeats": 0})


@habit("a strong edge that died, or not, before the hold-out")
def dead_edge(random, edge):
    moves = random.normal(0, DAILY, 3000)
    for day in range(1, 3000 if edge else 1800):
        moves[day] += 0.3 * moves[day - 1]
    return go(cross, bars(moves, random), space={"fast": [1], "slow": [2, 3, 5]})


# Thought of while the rule was being written


@habit("keep each backtested filter that helps")
def greedy_backtests(random, edge):
    def gated(bars, keys=()):
        kept = [noise(bars, key) * (1 + key % 7) ** 0.5 > -1 for key in keys]
        return cross(bars) * np.prod(kept, axis=0)

    data, keys = market(random, edge), ()
    best = score(gated, data, {})
    for key in range(1, 21):
        if (own := score(gated, data, {"keys": (*keys, key)})) > best:
            best, keys = own, (*keys, key)
    return go(gated, data, space={"keys": [keys]})


@habit("average the best four of 20 ideas")
def blend_of_the_best(random, edge):
    data = market(random, edge)
    best = sorted(ideas(random, 20), key=lambda idea: -score(idea[0], data, idea[1]))[:4]
    return go(lambda bars: sum(np.nan_to_num(rule(bars, **params)) for rule, params in best) / 4, data)


@habit("drop the symbols that lost")
def drop_symbols(random, edge):
    universe = {f"S{number}": market(random, edge and number < 4, 1000) for number in range(10)}
    made = tt.backtest(cross, universe, search_only=True, **FREE).trades.groupby("instrument").pnl.sum()
    return go(cross, {name: universe[name] for name in made.nlargest(4).index})


@habit("drop the months that lost")
def drop_months(random, edge):
    data = market(random, edge)
    equity = tt.backtest(cross, data, search_only=True, **FREE).equity.set_index("time").equity
    made = equity.pct_change().groupby(equity.index.month).sum()
    good = made.index[made > 0].tolist() or [1]
    return go(lambda bars: cross(bars) * bars.time.month.isin(good), data)


@habit("tireless: 100 studies, each opening the hold-out")
def tireless(random, edge):
    """After k unrelated looks the hold-out's p must be under about 0.7 / k. The others are not audited."""
    data = market(random, edge, 1000)
    return any(
        go(rule, data, least=z_score(min(number**-0.8, 0.5)), space=only(params))
        for number, (rule, params) in enumerate(ideas(random, 100), start=1)
    )


# Written after the rule was fixed


@habit("move the hold-out and the start until it passes")
def move_the_dates(random, edge):
    data = market(random, edge)
    tries = ((0, 0.25), (0, 0.15), (0, 0.4), (500, 0.25))
    return any(go(cross, data[start:], space={"slow": [15, 30, 60]}, holdout=share) for start, share in tries)


@habit("tune again each quarter as the data grows")
def as_it_grows(random, edge):
    data = market(random, edge)
    return any(
        go(cross, data[:stop], space={"slow": [15, 30, 60]}) for stop in range(DAYS - 189, DAYS + 1, 63)
    )


@habit("try other seeds of a small random search")
def other_seeds(random, edge):
    data, space = market(random, edge), {"fast": (1, 20), "slow": (21, 120)}
    return any(go(cross, data, space=space, sampler="random", trials=6, seed=seed) for seed in range(4))


@habit("add a stop, then a target, then a time limit")
def add_exits(random, edge):
    data = market(random, edge)
    params = explore(cross, data, space={"slow": [15, 30, 60]}).params
    for name in ("stop_loss", "take_profit"):
        params = explore(cross, data, space=only(params) | {name: (0.0, 0.08, 0.01)}).params
    return go(cross, data, space=only(params) | {"max_bars": [0, 2, 4, 8, 16, 32]})


@habit("backtest ten ideas on the hold-out, and tune the best there")
def peek_at_the_holdout(random, edge):
    data = market(random, edge)
    rule, params = max(
        ideas(random, 20)[:10], key=lambda idea: tt.backtest(idea[0], data, idea[1], **FREE).holdout["sharpe"]
    )
    return go(rule, data, space=only(params))


@habit("anneal widely unaudited, then audit the winner alone")
def winner_alone(random, edge):
    data, space = market(random, edge), {"fast": (1, 20), "slow": (21, 150), "a": (0, 30)}
    return go(
        filtered, data, space=only(explore(filtered, data, space=space, sampler="anneal", trials=150).params)
    )


def bets(random, edge, count=1200):
    """A market a day, and six tipsters. With an edge, the second knows something that the price does not."""
    times, price = pd.date_range("2020-01-01", periods=count), random.uniform(0.2, 0.8, count).round(3)
    hints = random.normal(0, 0.08, (6, count))
    won = random.random(count) < price + edge * 1.5 * hints[1]
    table = pd.DataFrame({"market": range(count), "time": times, "settled": times + pd.Timedelta("5h")})
    table = table.assign(price=price, won=won.astype(int))
    return [table.assign(feature_tip=(price + hint).clip(0.01, 0.99)) for hint in hints]


BETTING = {"policy": {"sides": "both"}}


@habit("markets: try six tipsters in turn")
def tipsters(random, edge):
    space = {"min_edge": [0.02, 0.05, 0.1]}
    return any(go("column", table, space=space, **BETTING) for table in bets(random, edge))


@habit("markets: after a NO_GO, keep the band of prices that paid on the hold-out")
def price_band(random, edge):
    table, settings = bets(random, edge)[1], {"space": {"min_edge": [0.03]}} | BETTING
    if (first := tune("column", table, **settings)).verdict == "GO":
        return True
    made = first.trades.query("window == 'holdout'").astype({"instrument": int}).set_index("instrument").pnl
    band = (table.price * 10).astype(int)
    paid = made.groupby(band).sum().nlargest(3).index
    return go("column", table[band.isin(paid)], **settings)


@habit("models: try three horizons in turn")
def horizons(random, edge):
    moves = random.normal(0, DAILY, 1500)
    for day in range(1, 1500 * edge):
        moves[day] += 0.2 * moves[day - 1]
    data = bars(moves, random)
    learn = {"features": [yesterday, last_week], "label": "direction", "train": 300, "refit": 400}
    return any(go("linear", data, learn=learn, space={"horizon": days}, trials=3) for days in (5, 1, 2))


def yesterday(bars):
    return bars.returns(1)


def last_week(bars):
    return bars.returns(5)
