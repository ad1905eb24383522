"""Tune on one event, start the next from that answer, and draw the graphs after each.

    python event_by_event.py [STREAMS] [EVENTS] [TRIALS]

What a search scores on its own event is hindsight. The column to read is the one before it: how the last answer did
on an event that it had not seen. For a verdict, tune on many events at once, as study.toml does.
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

import truetune as tt


def event_by_event(streams: str | Path, events: int = 5, trials: int = 1000) -> pd.DataFrame:
    markets = pd.DataFrame(tt.check_data(streams)["markets"]).query("status == 'CLOSED'")
    by_event = markets.sort_values("market_time").groupby("event", sort=False)["market_id"]
    answer, rows = None, []
    for number, (event, ids) in enumerate(list(by_event)[:events], start=1):
        folder = Path("events", str(number))  # the same call resumes it, so a crash loses nothing
        study: dict[str, Any] = {"filter": {"market_ids": list(ids)}, "holdout": 0, "objective": "worst_case"}
        before = tt.backtest("exchange_rsi", streams, answer, **study)
        tuned = tt.tune(
            "exchange_rsi",
            streams,
            sampler="anneal",
            trials=trials,
            guess=answer or {},
            audit=False,
            out=folder,
            **study,
        )
        answer = tuned.params or answer
        scores = before.metrics["worst_case"], tuned.metrics.get("worst_case")
        rows.append((event, *scores, tuned.metrics.get("trades", 0), folder / "report.html"))
    return pd.DataFrame(rows, columns=["event", "last answer, unseen", "tuned on it", "bets", "graphs"])


if __name__ == "__main__":
    source = sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("races.jsonl.bz2")
    print(event_by_event(source, *map(int, sys.argv[2:4])).round(2).to_string(index=False))
