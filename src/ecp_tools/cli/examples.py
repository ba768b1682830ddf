"""Gives each command an example, which its own help and the list of commands both show."""

from collections.abc import Callable
from typing import Any

import click


class CommandWithExample(click.Command):
    """A command whose help ends in a line that can be copied whole."""

    def __init__(self, *args: Any, example: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.example = example

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:  # noqa: ARG002
        formatter.write(f"\nExample: {self.example}\n")


def command(example: str, name: str | None = None) -> Callable[[Any], click.Command]:
    """Declare a command."""
    return click.command(name, CommandWithExample, example=example)
