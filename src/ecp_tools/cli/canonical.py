"""Defines `ecp canonical`."""

import sys

import click

from ecp_tools.api.canonical import canonical_records
from ecp_tools.cli import options
from ecp_tools.cli.console import Console, is_terminal
from ecp_tools.cli.examples import command
from ecp_tools.model.text import printable_json


@command("ecp canonical record.json | tr -d '\\n' | sha256sum")
@click.argument("paths", nargs=-1, required=True, type=options.FILE, metavar="PATH...")
def canonical(paths: tuple[str, ...]) -> int:
    """Print the bytes that a record's hash is made of.

    Prints a line for each record; the line break is not hashed. Compare it with what your SDK
    hashes. On a terminal, characters that could control it are shown as escapes.
    """
    lines = (text.decode() + "\n" for text in canonical_records(paths))
    Console().write(map(printable_json, lines) if is_terminal(sys.stdout) else lines)
    return 0
