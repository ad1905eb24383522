"""The `truetune` command. Heavy imports wait until a command runs, so that --help is instant."""

from truetune.cli.commands import app


def main() -> None:
    app(prog_name="truetune")
