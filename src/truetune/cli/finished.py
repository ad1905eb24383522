"""The commands for results that exist already."""

from pathlib import Path
from typing import Annotated, Any

import typer

import truetune
from truetune.cli.options import MODELS, Registry, SearchOnly, Workers, pairs
from truetune.cli.output import Answer, command, told

app = typer.Typer(rich_markup_mode=None)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, {})}


@command(app)
def verify(
    file: Annotated[
        Path, typer.Argument(help="Returns, equity, trades, fills, bets, or all trials' returns.")
    ],
    prices: Annotated[str | None, typer.Option(help="The bars of what was traded, for the twin.")] = None,
    real: Annotated[bool, typer.Option("--real", help="It is the whole record of real trading.")] = False,
    trials: Annotated[int, typer.Option(help="How many variants or accounts it was the best of.")] = 1,
    capital: Annotated[float | None, typer.Option(help="The account's opening value.")] = None,
    fee_bps: Annotated[
        float | None, typer.Option(help="A cost a side that is still to be taken off.")
    ] = None,
    commission: Annotated[
        float | None, typer.Option(help="The same for bets: 0.02 is 2% of winnings.")
    ] = None,
    risk_free: Annotated[float, typer.Option(help="The yearly rate on cash.")] = 0.0,
    column: Annotated[
        list[str] | None, typer.Option(help="OURS=THEIRS, such as pnl=Net. Repeatable.")
    ] = None,
    kind: Annotated[str | None, typer.Option(help="returns, equity or pnl, where no name tells.")] = None,
    unit: Annotated[str | None, typer.Option(help="fraction or percent, for returns.")] = None,
    date_format: Annotated[str | None, typer.Option(help="Such as %d/%m/%Y.")] = None,
    timezone: Annotated[str | None, typer.Option(help="Of times that name none.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark: . or ,")] = None,
    encoding: Annotated[str | None, typer.Option(help="Such as utf-16 or cp1252.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The report's folder. By default, one under runs/.")
    ] = None,
) -> Answer:
    """Judge results that were made elsewhere. Only real trading can get GO."""
    spelling = _given(date_format=date_format, timezone=timezone, decimal=decimal, encoding=encoding)
    verification = truetune.verify(
        file,
        prices,
        real=real,
        trials=trials,
        capital=capital,
        costs=_given(fee_bps=fee_bps, commission=commission) or None,
        risk_free=risk_free,
        read=_given(columns=pairs(column), kind=kind, unit=unit) | spelling,
        out=out or Path("runs", f"verify-{file.stem}"),
    )
    return told(verification)


@command(app)
def combine(
    runs: Annotated[list[str], typer.Argument(help="Two or more run folders or promoted names.")],
    out: Annotated[
        Path | None, typer.Option(help="The mix's run folder. By default, one under runs/.")
    ] = None,
    search_only: SearchOnly = False,
    registry: Registry = MODELS,
    workers: Workers = None,
) -> Answer:
    """Weigh several runs on their search dates, and grade the mix."""
    out = out or Path("runs", "-".join(["mix", *(Path(run).name for run in runs)])[:100])
    return told(
        truetune.combine(
            runs, out=out, search_only=search_only, registry=registry, workers=workers, progress=True
        )
    )
