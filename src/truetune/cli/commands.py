"""The commands and their options."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

import truetune
from truetune.cli import deploying, finished
from truetune.cli.options import SearchOnly, Workers, pairs
from truetune.cli.output import BAD_INPUT, Answer, command, told
from truetune.core.errors import InputError, needs_extra

app = typer.Typer(
    help="Tune a trading strategy for the policy you really trade, and learn whether the result is real.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
data_app = typer.Typer(help="Work with data files.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(data_app, name="data")
app.add_typer(finished.app)
app.add_typer(deploying.app)

Study = Annotated[Path, typer.Argument(help="A study file (TOML).")]
Example = Annotated[str, typer.Argument(help="The example's name.")]
Out = Annotated[Path | None, typer.Option(help="The run folder. By default, one under runs/.")]
Cluster = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="A Dask scheduler to run on: tcp://HOST:PORT, or its scheduler file."
    ),
]
Audit = Annotated[bool, typer.Option(help="Test the winner, and give a verdict.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"truetune {version('truetune')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@command(app)
def tune(
    study: Study,
    out: Out = None,
    workers: Workers = None,
    cluster: Cluster = None,
    audit: Audit = True,
    old: Annotated[
        str | None,
        typer.Option("--from", help="An earlier run or a promoted name, to grade and maybe replace."),
    ] = None,
    search_only: SearchOnly = False,
) -> Answer:
    """Search, audit, and write a run folder. The same command resumes it."""
    name = f"{study.stem}-from-{Path(old).name}" if old else study.stem
    folder = out or Path("runs", name)
    how: dict[str, Any] = {"workers": workers, "cluster": cluster, "audit": audit, "search_only": search_only}
    return told(truetune.tune(study, out=folder, from_run=old, progress=True, **how))


@command(app)
def demo(name: Example = "bars", out: Out = None, workers: Workers = None, audit: Audit = True) -> Answer:
    """Run a shipped example study."""
    from truetune.runs.examples import STUDY_FILE, copy_example

    folder = out or Path("runs", f"demo-{name}")
    study = folder / "example" / STUDY_FILE
    copy_example(name, study.parent)
    with TemporaryDirectory() as home:  # a demo is no part of the user's research
        os.environ["TRUETUNE_HOME"] = home
        return told(truetune.tune(study, out=folder, workers=workers, audit=audit, progress=True))


@command(app, needs_library=False)
def init(
    name: Example = "bars", out: Annotated[Path, typer.Option(help="Where to write the files.")] = Path()
) -> Answer:
    """Write an example's study, strategy and data, to be edited."""
    from truetune.runs.examples import STUDY_FILE, copy_example

    files = [str(file) for file in copy_example(name, out)]
    return Answer({"files": files}, f"Wrote {', '.join(files)}.\nNext: truetune tune {out / STUDY_FILE}")


@command(app)
def backtest(
    study: Study,
    params: Annotated[
        Path | None, typer.Option(help="A params.json. By default, the untuned defaults.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for its trades, equity, record and report.")
    ] = None,
    search_only: SearchOnly = False,
) -> Answer:
    """Backtest one set of parameters, with its trades."""
    from truetune.io.documents import plain_rows

    result = truetune.backtest(study, params=params, out=out, search_only=search_only)
    return replace(told(result), costly_data=lambda: {"trades": plain_rows(result.trades)})


@command(app)
def reproduce(
    record: Annotated[Path, typer.Argument(help="A record.json, or its run folder.")],
    search: Annotated[bool, typer.Option("--search", help="Repeat the search too.")] = False,
    workers: Workers = None,
) -> Answer:
    """Run a record again and compare. Exits with 1 if it differs."""
    outcome = truetune.reproduce(record, search=search, workers=workers, progress=True)
    return Answer({"reproduced": outcome.reproduced, **asdict(outcome)}, str(outcome), outcome.reproduced)


@command(app)
def history(
    data: Annotated[str | None, typer.Argument(help="Data, or a study file. By default, all data.")] = None,
) -> Answer:
    """List the searches and backtests that later verdicts pay for."""
    return told(truetune.history(data))


@app.command()
def mcp() -> None:
    """Serve a coding agent over stdio, by the Model Context Protocol. It keeps to this folder."""
    try:
        with needs_extra("mcp", "the server for coding agents"):
            from truetune.cli.agents.server import serve
    except InputError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None
    serve(Path.cwd())


@command(data_app)
def check(
    path: Annotated[str, typer.Argument(help="A file, a folder, a glob, or a study file.")],
    venue: Annotated[str | None, typer.Option(help="The kind of data, where it is not recognised.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(help="OURS=THEIRS, such as close=Last. Repeatable.")
    ] = None,
    date_format: Annotated[str | None, typer.Option(help="Such as %d/%m/%Y.")] = None,
) -> Answer:
    """Say what was read from a data file, and what looks wrong."""
    from truetune.report.terminal import data_summary

    options = {
        "columns": pairs(column),
        "date_format": date_format,
    }
    read = {key: value for key, value in options.items() if value}
    found = truetune.check_data(path, venue=venue, **({"read": read} if read else {}))
    return Answer(found, data_summary(found))


@command(data_app)
def fetch(
    source: Annotated[str, typer.Argument(help="yahoo, binance, binance-futures, polymarket or kalshi.")],
    names: Annotated[list[str], typer.Argument(help="Symbols; Kalshi series; Polymarket series or tags.")],
    out: Annotated[Path | None, typer.Option(help="The folder. By default, one under data/.")] = None,
    start: Annotated[str | None, typer.Option(help="The first day, such as 2024-01-31.")] = None,
    end: Annotated[str | None, typer.Option(help="The last day. By default, up to now.")] = None,
    interval: Annotated[str | None, typer.Option(help="Such as 5m, 1h or 1d.")] = None,
    address: Annotated[str | None, typer.Option(help="A mirror to ask in place of the service.")] = None,
) -> Answer:
    """Download bars or prediction markets. The same command fetches what is new."""
    done = truetune.fetch_data(
        source, names, out=out, start=start, end=end, interval=interval, address=address, progress=True
    )
    return Answer(asdict(done), str(done))
