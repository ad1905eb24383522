"""How often bets at the starting price, and bets judged against it, get GO: on fair races and with an edge.

Each of 40 generated histories has 240 five-runner races, of which the last 160 are held out. There is no
commission to help the verdict. Then ratings from real form are bet at real starting prices.
"""

import json
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import truetune as tt
from benchmarks._tools import real_data, show
from tests.exchange.gamblers import coin, verdict_on
from truetune.core.clock import Window
from truetune.core.venue import StrategySpec
from truetune.examples.ratings.generate import races_and_ratings
from truetune.examples.ratings.strategy import back_value_at_sp
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.reading.reader import read_streams
from truetune.venues.exchange.tape import STARTING_PRICE, Tape
from truetune.venues.exchange.venue import ExchangeVenue

SEARCH, HOLDOUT, BETTORS, SKILL = Window(0, 80), Window(80, 240), 5, 0.5
STYLES = ("backs at SP", "backs at SP with a limit", "lays at SP with a limit", "lays outsiders at SP")
STYLES += ("backs value at the price", "backs outsiders at the price", "lays favourites at the price")


@tt.exchange_step(runner_state={"own": 0})
def bettor(market, state, style=0, luck=0):
    """With `luck`, it mixes noise of its own into the ratings, and passes over some races."""
    if len(market.orders) or not market.runners[0].mid > 0 or market.to_start < 3:
        return
    for runner in market.runners:
        noise = 1.2 * (coin(market, luck, runner.index) - 0.5) if luck else 0.0
        state.own[runner.index] = state.rated_odds[runner.index] * np.exp(noise)
    for runner in market.runners:
        own = state.own[runner.index]
        if style == 0 and own * 1.1 < runner.mid:
            market.back_at_sp(runner, 10)
        elif style == 1 and market.rank(runner, state.own) <= 3:
            market.back_at_sp(runner, 10, market.tick(own * 1.1))
        elif style == 2:
            market.lay_at_sp(runner, 30, market.tick(own / 1.1))
        elif style == 3 and runner.mid > 8 and own > runner.mid:
            market.lay_at_sp(runner, 30)
        elif (style == 4 and own * 1.1 < runner.best_back) or (
            style == 5 and 6 < own < 1.3 * runner.best_back
        ):
            market.back(runner, runner.best_back, 10, immediate=True)
        elif style == 6 and market.rank(runner) == 1 and own > 0.8 * runner.mid:
            market.lay(runner, runner.best_lay, 10, immediate=True)


def with_closes(data, change):
    """The same races, with `change(starting prices, rated odds)` as their starting prices."""
    markets = []
    for market in data.markets:
        events = market.events.copy()
        at = events["kind"] == STARTING_PRICE
        events["value"][at] = change(events["value"][at], market.cells["value"])
        markets.append(replace(market, tape=Tape(events), start=0))
    return StreamData.of(markets)


def history(world):
    """The same races with ratings of no skill and of some, and a venue for them."""
    found = []
    for skill in (0.0, SKILL):
        content, ratings = races_and_ratings(HOLDOUT.stop, 5000 + world, skill)
        if not found:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "races").write_bytes(content)
                streams = read_streams(folder, cached=False)
        tables = {"costs": "free", "account": {"max_exposure": 1000}, "runner_table": ratings}
        venue = ExchangeVenue(tables, None, StrategySpec(bettor))
        found.append(venue.tradable(streams))
    return venue, *found


def calibrate(worlds):
    rates, strategy = defaultdict(list), None
    for world in range(worlds):
        (venue, fair, skilled), random = history(world), np.random.default_rng(world)
        strategy = strategy or venue.strategy()
        noisy = with_closes(fair, lambda sp, _: 1 + (sp - 1) * random.lognormal(0, 0.25, len(sp)))  # noqa: B023
        biased = with_closes(fair, lambda sp, _: sp**0.8 * (sp**-0.8).sum())
        cases = [(style, "fair starting prices", fair) for style in range(4)]
        cases += [(4, "noisy starting prices", noisy)]
        cases += [(style, "starting prices that favour outsiders", biased) for style in (5, 6)]
        lucks = range(1 + world * BETTORS, 1 + (world + 1) * BETTORS)
        runs = [(*case, luck) for case in cases for luck in lucks]
        runs += [(style, "skilled ratings", skilled, 0) for style in range(5)]
        runs += [
            (
                4,
                "skilled ratings, which the close comes to share",
                with_closes(skilled, lambda _, rated: rated),
                0,
            )
        ]
        for style, name, data, luck in runs:
            verdict = verdict_on(
                strategy, data, [{"style": style, "luck": luck}], SEARCH, HOLDOUT, luck + world
            )
            rates[STYLES[style], name].append(verdict.go)
    show(
        ("A bettor who", "With", "GO", "Of"),
        [(*key, f"{np.mean(go):.1%}", len(go)) for key, go in rates.items()],
    )


def harness_races(folder):
    """Betfair's tables of results, as streams that hold only starting prices, and ratings from earlier form.

    The tables' local times are read as UTC, so an earlier race counts as known only from the next day.
    """
    files = sorted(real_data("markets/betfair_tables").glob("ANZ_Harness_*"))
    table = pd.concat(map(pd.read_csv, files)).drop_duplicates(["WIN_MARKET_ID", "SELECTION_ID"])
    table["day"] = pd.to_datetime(table["LOCAL_MEETING_DATE"], dayfirst=True)
    table["off"] = table["day"] + (
        pd.to_datetime(table["SCHEDULED_RACE_TIME"], format="%I:%M:%S %p") - pd.Timestamp("1900")
    )
    table = table.dropna(subset="WIN_BSP").sort_values("off", kind="stable")
    ran = -np.log(table["WIN_BSP"]) + (table["WIN_RESULT"] == "WINNER")
    earlier = ran.groupby([table["SELECTION_ID"], table["day"]]).mean().groupby(level=0).shift()
    strength = np.exp(earlier.reindex(pd.MultiIndex.from_frame(table[["SELECTION_ID", "day"]])).to_numpy())
    table["strength"] = np.nan_to_num(strength, nan=np.exp(-3))
    table["rated_odds"] = (table.groupby("WIN_MARKET_ID")["strength"].transform("sum") / strength).round(2)
    with Path(folder, "races").open("w") as out:
        for market, field in table.groupby("WIN_MARKET_ID"):
            off, rows = field["off"].iloc[0], list(field.itertuples())
            known = {"eventId": str(market), "eventTypeId": "7", "marketType": "WIN", "numberOfWinners": 1}
            known |= {"marketTime": f"{off.isoformat()}Z", "bspMarket": True, "venue": rows[0].TRACK}
            before = [{"id": row.SELECTION_ID, "status": "ACTIVE"} for row in rows]
            after = [{"id": row.SELECTION_ID, "status": row.WIN_RESULT, "bsp": row.WIN_BSP} for row in rows]
            offers = [{"id": rows[0].SELECTION_ID, "atb": [[1.01, 1]]}]  # a market with no ladder is left out
            for seconds, status, runners in ((-30, "OPEN", before), (600, "CLOSED", after)):
                change = {
                    "id": f"1.{market}",
                    "rc": offers,
                    "marketDefinition": known | {"status": status, "runners": runners},
                }
                print(json.dumps({"pt": off.value // 10**6 + seconds * 1000, "mc": [change]}), file=out)
    return table


def on_real_form():
    with tempfile.TemporaryDirectory() as folder:
        table = harness_races(folder)
        ratings = table[["WIN_MARKET_ID", "SELECTION_ID", "rated_odds"]].assign(
            known_at=table["day"] + pd.Timedelta("1h")
        )
        study = {
            "runner_table": ratings,
            "holdout": 0.4,
            "account": {"bank": 100_000},
            "limits": {"min_trades": 100},
        }
        result = tt.tune(
            back_value_at_sp, Path(folder, "races"), audit={"evidence": False}, progress=False, **study
        )
    bets = result.trades.assign(SELECTION_ID=lambda own: own["runner"].astype(int))
    bets = bets.assign(WIN_MARKET_ID=bets["market"].str[2:].astype(int)).merge(table)
    share = (bets["WIN_RESULT"] == "WINNER") / bets["WIN_MARKET_ID"].map(
        (table["WIN_RESULT"] == "WINNER").groupby(table["WIN_MARKET_ID"]).sum()
    )
    gross = (10 * (bets["WIN_BSP"] * share - 1)).groupby(bets["market"]).sum()
    print(
        f"{table['WIN_MARKET_ID'].nunique():,} harness races, {len(bets):,} bets: {result.verdict}, {result.finding}"
    )
    print(
        f"On turnover: search {result.metrics['profit_on_turnover']:+.1%}, "
        f"hold-out {result.holdout['profit_on_turnover']:+.1%}"
    )
    print(
        f"Profit {bets['pnl'].sum():,.2f}, and from the table by hand {(gross - 0.05 * gross.clip(0)).sum():,.2f}"
    )


def main():
    calibrate(worlds=40)
    on_real_form()
