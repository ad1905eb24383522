"""The commands and their options."""

import os
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

import truetune
from truetune.cli import deploying
from truetune.cli.output import Answer, Json, respond

if TYPE_CHECKING:
    from truetune.runs.result import Result

app = typer.Typer(
    help="Tune a trading strategy for the policy you really trade, and learn whether the result is real.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
data_app = typer.Typer(help="Work with data files.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(data_app, name="data")
app.add_typer(deploying.app)

Study = Annotated[Path, typer.Argument(help="A study file (TOML).")]
Example = Annotated[str, typer.Argument(help="The example's name.")]
Out = Annotated[Path | None, typer.Option(help="The run folder. By default, one under runs/.")]
Workers = Annotated[int | None, typer.Option(help="Cores to use; all by default. It never changes results.")]
Cluster = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="A Dask scheduler to run on: tcp://HOST:PORT, or its scheduler file."
    ),
]
Audit = Annotated[bool, typer.Option(help="Test the winner, and give a verdict.")]
SearchOnly = Annotated[bool, typer.Option("--search-only", help="Leave the hold-out sealed.")]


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


def _told(result: "Result") -> Answer:
    from truetune.report.terminal import summary

    data = result.to_dict()
    return Answer(data, summary(result, data.get("report")))


def _tuned(study: Path, out: Path, **how: Any) -> Answer:
    return _told(truetune.tune(study, out=out, progress=True, **how))


@app.command()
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
    as_json: Json = False,
) -> None:
    """Search, audit, and write a run folder. The same command resumes it."""
    name = f"{study.stem}-from-{Path(old).name}" if old else study.stem
    folder = out or Path("runs", name)
    respond(
        as_json,
        lambda: _tuned(
            study,
            folder,
            workers=workers,
            cluster=cluster,
            audit=audit,
            from_run=old,
            search_only=search_only,
        ),
    )


@app.command()
def demo(
    name: Example = "bars",
    out: Out = None,
    workers: Workers = None,
    audit: Audit = True,
    as_json: Json = False,
) -> None:
    """Run a shipped example study."""

    def work() -> Answer:
        from truetune.runs.examples import STUDY_FILE, copy_example

        folder = out or Path("runs", f"demo-{name}")
        copy_example(name, folder / "example")
        with TemporaryDirectory() as home:  # a demo is no part of the user's research
            os.environ["TRUETUNE_HOME"] = home
            return _tuned(folder / "example" / STUDY_FILE, folder, workers=workers, audit=audit)

    respond(as_json, work)


@app.command()
def init(
    name: Example = "bars",
    out: Annotated[Path, typer.Option(help="Where to write the files.")] = Path(),
    as_json: Json = False,
) -> None:
    """Write an example's study, strategy and data, to be edited."""

    def work() -> Answer:
        from truetune.runs.examples import STUDY_FILE, copy_example

        files = [str(file) for file in copy_example(name, out)]
        return Answer({"files": files}, f"Wrote {', '.join(files)}.\nNext: truetune tune {out / STUDY_FILE}")

    respond(as_json, work, needs_library=False)


@app.command()
def backtest(
    study: Study,
    params: Annotated[
        Path | None, typer.Option(help="A params.json. By default, the untuned defaults.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for its trades, equity, record and report.")
    ] = None,
    search_only: SearchOnly = False,
    as_json: Json = False,
) -> None:
    """Backtest one set of parameters, with its trades."""

    def work() -> Answer:
        from truetune.io.documents import plain_rows

        result = truetune.backtest(study, params=params, out=out, search_only=search_only)
        answer = _told(result)
        return Answer(answer.data | {"trades": plain_rows(result.trades) if as_json else None}, answer.shown)

    respond(as_json, work)


@app.command()
def reproduce(
    record: Annotated[Path, typer.Argument(help="A record.json, or its run folder.")],
    search: Annotated[bool, typer.Option("--search", help="Repeat the search too.")] = False,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Run a record again and compare. Exits with 1 if it differs."""

    def work() -> Answer:
        outcome = truetune.reproduce(record, search=search, workers=workers, progress=True)
        return Answer({"reproduced": outcome.reproduced, **asdict(outcome)}, str(outcome), outcome.reproduced)

    respond(as_json, work)


@app.command()
def history(
    data: Annotated[str | None, typer.Argument(help="Data, or a study file. By default, all data.")] = None,
    as_json: Json = False,
) -> None:
    """List the searches and backtests that later verdicts pay for."""

    def work() -> Answer:
        found = truetune.history(data)
        return Answer(found.to_dict(), found.shown())

    respond(as_json, work)


@data_app.command()
def check(
    path: Annotated[str, typer.Argument(help="A file, a folder, a glob, or a study file.")],
    venue: Annotated[str | None, typer.Option(help="The kind of data, where it is not recognised.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(help="OURS=THEIRS, such as close=Last. Repeatable.")
    ] = None,
    date_format: Annotated[str | None, typer.Option(help="Such as %d/%m/%Y.")] = None,
    as_json: Json = False,
) -> None:
    """Say what was read from a data file, and what looks wrong."""

    def work() -> Answer:
        from truetune.report.terminal import data_summary

        options = {
            "columns": dict(pair.partition("=")[::2] for pair in column or ()),
            "date_format": date_format,
        }
        read = {key: value for key, value in options.items() if value}
        found = truetune.check_data(path, venue=venue, **({"read": read} if read else {}))
        return Answer(found, data_summary(found))

    respond(as_json, work)
