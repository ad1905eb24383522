"""`truetune data fetch`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import truetune
from truetune.cli.output import Answer, Json, respond


def fetch(
    source: Annotated[str, typer.Argument(help="yahoo, binance, binance-futures, polymarket or kalshi.")],
    names: Annotated[list[str], typer.Argument(help="Symbols; Kalshi series; Polymarket series or tags.")],
    out: Annotated[Path | None, typer.Option(help="The folder. By default, one under data/.")] = None,
    start: Annotated[str | None, typer.Option(help="The first day, such as 2024-01-31.")] = None,
    end: Annotated[str | None, typer.Option(help="The last day. By default, up to now.")] = None,
    interval: Annotated[str | None, typer.Option(help="Such as 5m, 1h or 1d.")] = None,
    address: Annotated[str | None, typer.Option(help="A mirror to ask in place of the service.")] = None,
    as_json: Json = False,
) -> None:
    """Download bars or prediction markets. The same command fetches what is new."""

    def work() -> Answer:
        done = truetune.fetch_data(
            source, names, out=out, start=start, end=end, interval=interval, address=address, progress=True
        )
        return Answer(asdict(done), str(done))

    respond(as_json, work)
