"""The commands for past runs, the registry and paper trading."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import truetune
from truetune.cli.options import MODELS, Registry, pairs
from truetune.cli.output import Answer, command, told

if TYPE_CHECKING:
    from truetune.deploy.registry.stored import StoredRun

app = typer.Typer(rich_markup_mode=None)
models_app = typer.Typer(help="Work with promoted strategies.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(models_app, name="models")

Run = Annotated[str, typer.Argument(help="A promoted name, NAME@VERSION, or a run folder.")]
Data = Annotated[str | None, typer.Option(help="A file, a folder or a glob. By default, the study's.")]
Journal = Annotated[Path | None, typer.Option(help="The journal. By default, one under paper/.")]


def _in_production(model: "StoredRun") -> Answer:
    return Answer(
        {"folder": str(model.folder), "card": model.card}, f"In production: {model}, in {model.folder}"
    )


@command(app)
def runs(
    paths: Annotated[
        list[str] | None,
        typer.Argument(help="A folder of runs (runs/ by default), or several runs to compare."),
    ] = None,
    registry: Registry = MODELS,
) -> Answer:
    """List past runs, or compare some. Those graded on other dates are flagged."""
    given = paths or []
    return told(
        truetune.compare_runs(*given, registry=registry) if len(given) > 1 else truetune.list_runs(*given)
    )


@command(app)
def promote(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    name: Annotated[
        str | None, typer.Option(help="Its name in the registry. By default, the strategy's.")
    ] = None,
    data: Data = None,
    journal: Annotated[
        Path | None, typer.Option(help="Where it earned its GO, if not in its own journal.")
    ] = None,
    registry: Registry = MODELS,
) -> Answer:
    """Put a run's winner into production, refitted on all the data. Exits with 1 if the gate refuses."""
    return _in_production(truetune.promote(run, name=name, data=data, journal=journal, registry=registry))


@command(models_app, "list")
def list_models(
    name: Annotated[str | None, typer.Argument(help="Only this name's versions.")] = None,
    registry: Registry = MODELS,
) -> Answer:
    """List the promoted versions."""
    return told(truetune.list_models(name, registry=registry))


@command(models_app)
def compare(
    versions: Annotated[list[str], typer.Argument(help="Promoted names, NAME@VERSION, or run folders.")],
    registry: Registry = MODELS,
) -> Answer:
    """Set versions side by side, with the settings in which they differ."""
    return told(truetune.compare_runs(*versions, registry=registry))


@command(models_app)
def rollback(
    name: Annotated[str, typer.Argument(help="A promoted name.")],
    to: Annotated[str | None, typer.Option(help="A version or a run id. By default, the one before.")] = None,
    registry: Registry = MODELS,
) -> Answer:
    """Put an earlier version back into production."""
    return _in_production(truetune.rollback(name, to, registry=registry))


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


@command(app)
def record_trades(
    run: Run,
    data: Data = None,
    journal: Journal = None,
    since: Annotated[
        str | None,
        typer.Option(help="A new journal's first date. By default, the first after the tuned data."),
    ] = None,
    max_age: Annotated[
        str | None,
        typer.Option(help='Refuse older data: such as 2d, or "none". By default, from its spacing.'),
    ] = None,
    min_edge: Annotated[float | None, typer.Option(help="Short for --set min_edge=X.")] = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", help="NAME=VALUE in place of the tuned value. Repeatable.")
    ] = None,
    closed: Annotated[
        list[str] | None,
        typer.Option(
            help="A symbol not to wait for: it has a holiday, or is halted or delisted. Repeatable."
        ),
    ] = None,
    keep_last_bar: Annotated[
        bool, typer.Option("--keep-last-bar", help="The newest bar has ended, though its day in UTC has not.")
    ] = False,
    jump: Annotated[
        list[str] | None,
        typer.Option(help='"SYMBOL DATE=split" or "=real", for a new price jump. Repeatable.'),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep reading exchange streams as they grow.")
    ] = False,
    idle: Annotated[
        str | None, typer.Option(help="With --follow, stop after this long with no data.")
    ] = None,
    registry: Registry = MODELS,
) -> Answer:
    """Record what a strategy decides on new data. It places no order. Exits with 1 on stale or late data."""
    overrides = {name: _value(text) for name, text in pairs(changes).items()}
    overrides |= {} if min_edge is None else {"min_edge": min_edge}
    options: dict[str, Any] = {
        "journal": journal,
        "since": since,
        "max_age": max_age,
        "overrides": overrides,
        "closed": closed or (),
        "keep_last_bar": keep_last_bar,
        "jumps": {name: _value(text) for name, text in pairs(jump).items()},
        "registry": registry,
    }
    if not follow:
        return told(truetune.record_trades(run, data, **options))
    recorded, last, notes = 0, {}, list[str]()
    with suppress(KeyboardInterrupt):  # the usual way to stop, and every step is stored by then
        for step in truetune.follow_trades(run, data, idle=idle, **options):
            if step.recorded or step.notes[:1] != notes[:1]:
                print(step, file=sys.stderr, flush=True)
            recorded, last, notes = recorded + step.recorded, step.to_dict(), step.notes
    return Answer(last | {"recorded": recorded}, f"Recorded {recorded:,} new decision(s).")


@command(app)
def settle(
    run: Run,
    data: Data = None,
    journal: Journal = None,
    fills: Annotated[
        str | None, typer.Option(help="A table of real fills, to set beside the paper ones.")
    ] = None,
    read_fills: Annotated[
        list[str] | None,
        typer.Option(help="KEY=VALUE: the fills' timezone, date_format, decimal or encoding. Repeatable."),
    ] = None,
    registry: Registry = MODELS,
) -> Answer:
    """Book the journal's results, and test them against the backtest. It may be run every day."""
    options: dict[str, Any] = {"journal": journal, "fills": fills, "read_fills": pairs(read_fills)}
    return told(truetune.settle(run, data, registry=registry, **options))
