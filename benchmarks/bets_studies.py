"""The shipped betting examples on real football odds and Polymarket prices, with each bet's money worked out again
from the files themselves."""

import csv
import gzip
import time
from bisect import bisect_right
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

import truetune
from benchmarks._tools import own_history, real_data, show

EXAMPLES = Path(truetune.__file__).parent / "examples"
HALF_SPREAD, FLOOR, WEATHER_RATE, FEES_BEGAN = 0.01, 0.02, 0.05, pd.Timestamp("2026-03-30")


def rows_of(files):
    for path in files:
        with gzip.open(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            yield from csv.DictReader(file)


def check_football(result):
    matches = {}
    for row in rows_of(real_data("markets/football").iterdir()):
        if row["Date"]:
            day, month, year = row["Date"].split("/")
            matches[f"20{year[-2:]}-{month}-{day} {row['HomeTeam']} v {row['AwayTeam']}"] = row
    for bet in result.trades.itertuples():
        match, ending = (
            matches[bet.instrument.removesuffix(" total 2.5")],
            {"over": ">2.5", "under": "<2.5"}.get(bet.bin, bet.bin),
        )
        odds = float(match.get(f"Max{ending}") or match[f"BbMx{ending}"])
        total = "over" if int(match["FTHG"]) + int(match["FTAG"]) > 2.5 else "under"
        assert np.isclose(bet.pnl, bet.stake * (odds - 1 if bet.bin in (match["FTR"], total) else -1)), bet


def check_polymarket(result):
    times, prices, won = defaultdict(list), defaultdict(list), {}
    for row in sorted(
        rows_of(real_data("markets/polymarket").glob("temperature_*")), key=lambda row: row["time"]
    ):
        times[key := (row["event"], row["bin"])].append(row["time"].removesuffix("Z"))
        prices[key].append(float(row["price"]))
        won[key] = float(row["won"])

    def price(bet, moment):
        of_yes = prices[bet.instrument, bet.bin][
            bisect_right(times[bet.instrument, bet.bin], moment.isoformat()) - 1
        ]
        return of_yes if bet.side == "yes" else 1 - of_yes

    def fee(at, moment):
        return WEATHER_RATE * at * (1 - at) * (moment >= FEES_BEGAN)

    for bet in result.trades.query("outcome != 'open'").itertuples():
        paid = float(won[bet.instrument, bet.bin] == (bet.side == "yes"))
        if "bid_below" in result.params:
            cost, fees = price(bet, bet.order_time) - result.params["bid_below"], 0
            assert price(bet, bet.entry_time) + HALF_SPREAD < cost or not paid, bet
        else:
            cost = max(price(bet, bet.entry_time) + HALF_SPREAD, FLOOR)
            fees = fee(cost, bet.entry_time)
        if bet.outcome == "sold":
            paid = min(price(bet, bet.exit_time) - HALF_SPREAD, 1 - FLOOR)
            fees += fee(paid, bet.exit_time)
        assert np.isclose(bet.pnl, bet.stake / cost * (paid - cost - fees)), bet


def main():
    football, polymarket = ("football", check_football), ("polymarket/temperature_*.csv.gz", check_polymarket)
    studies = dict.fromkeys(("value_bets", "elo", "totals"), football) | dict.fromkeys(
        ("early_exit", "resting_bid"), polymarket
    )
    rows = []
    for name, (data, check) in studies.items():
        began, audit = time.process_time(), {"repeats": 0, "evidence": False}
        with own_history():
            result = truetune.tune(
                EXAMPLES / name / "study.toml", real_data("markets") / data, audit=audit, workers=1
            )
        seconds, held_out = time.process_time() - began, result.holdout
        check(result)
        profits = [
            f"{each['profit_on_turnover']:+.1%} ({each['trades']:,.0f})"
            for each in (result.metrics, held_out)
        ]
        clv = f"{held_out['clv']:+.1%}" if "clv" in held_out else ""
        verdict = f"{result.verdict} ({result.finding}), p = {result.audit.p_value:.2g}"
        rows.append([f"`{name}`", *profits, clv, verdict, f"{seconds:.0f} s"])
        print(
            *rows[-1],
            result.params,
            f"{len(result.trades):,} bets agree with the files",
            sep="; ",
            flush=True,
        )
    show(["Example", "Search (bets)", "Hold-out", "Its CLV", "Verdict", "Processor time"], rows)
