"""Defines `ecp report`."""

from typing import Any

import click

from ecp_tools.analysis.totals import Key, parse_keys
from ecp_tools.api import report as api
from ecp_tools.cli import options, settings
from ecp_tools.cli.console import Console
from ecp_tools.cli.examples import command
from ecp_tools.reports import figures, views
from ecp_tools.reports.text import report as text
from ecp_tools.reports.text.sessions import records_beside_ledger


@command("ecp report ledger.jsonl --group-by month,agent --format csv")
@options.paths
@click.option(
    "--group-by",
    multiple=True,
    type=options.checked_by("KEY,...", lambda text: parse_keys([text])),
    default=["agent"],
    help=f"Any of {', '.join(Key)}, separated by commas.  [default: agent]",
)
@options.days
@options.sessions
@options.formats(["text", "csv", "json", "markdown"])
@options.common(strict="Refuse an input with warnings or conflicts.")
def report(paths: tuple[str, ...], format_name: str, **rest: Any) -> int:
    """Add up failures, tokens, cost and latency.

    Reads ledgers, records or both.
    """
    console = Console.from_options(rest)
    with console.reading(paths, rest) as inputs:
        result = api.report(inputs, events=settings.events(), **rest)
    console.remark_on_input(result)
    console.remark(records_beside_ledger(result), always=True)
    if format_name == "text":
        console.show(text.report(result))
    else:
        console.write(views.view("report", format_name)(result))
    if format_name != "text" or console.writes_to_file:
        console.remark(([note] for note in figures.notes(result)), always=True)
    return 0
