"""The studies of docs/markets.md, run on real Polymarket, Kalshi, football and Betfair tables."""

import re
import tempfile
import tomllib
from pathlib import Path

import truetune
from benchmarks._tools import real_data, show


def studies():
    page = (Path(__file__).parents[1] / "docs" / "markets.md").read_text()
    section = page.partition("## Studies on real markets")[2]
    return [
        tomllib.loads(block)
        for block in re.findall(r"^```toml\n(.*?)^```", section, re.DOTALL | re.MULTILINE)
    ]


def main():
    rows = []
    for study in studies():
        with tempfile.TemporaryDirectory() as folder:
            result = truetune.tune(
                **study | {"data": str(real_data("markets") / study["data"])},
                folder=folder,
                audit={"repeats": 0},
            )
        held_out = result.holdout
        profits = [
            f"{each['total_pnl']:+,.1f} ({each['trades']:,.0f})" for each in (result.metrics, held_out)
        ]
        scores = f"{held_out['brier']:.4f}, {held_out['market_brier']:.4f}"
        verdict = f"{result.verdict}, p = {result.audit.p_value:.2g}"
        rows.append([study["data"].split("/")[0], *profits, scores, verdict])
    show(["Data", "Search profit (bets)", "Hold-out", "Hold-out Brier: model, market", "Verdict"], rows)
