"""The `truetune` command. Heavy imports wait until a command runs, so that --help is instant."""

from truetune.cli.commands import app, data_app
from truetune.cli.fetch import fetch

data_app.command()(fetch)


def main() -> None:
    app(prog_name="truetune")
