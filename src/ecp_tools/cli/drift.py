"""Defines `ecp drift`."""

from dataclasses import replace
from typing import Any

import click

from ecp_tools.api import drift as api
from ecp_tools.cli import options, settings
from ecp_tools.cli.console import FAILED, Console
from ecp_tools.cli.examples import command
from ecp_tools.reports import views
from ecp_tools.reports.caveats import settings_remarks
from ecp_tools.reports.text import drift as text
from ecp_tools.reports.text.sessions import records_beside_ledger


@command("ecp drift ledger.jsonl --min-delivery 0.8")
@options.paths
@click.option(
    "--window",
    type=click.IntRange(2),
    metavar="N",
    help="Judge each agent's last N sessions. By default: 60, or two weeks if that is more; all "
    "with --since.",
)
@click.option("--since", type=options.START, help="The period's start: a date, or an age like 30d.")
@click.option("--until", type=options.END, help="The period's end; a date includes that whole day.")
@click.option(
    "--alpha",
    type=click.FloatRange(0, 0.5, min_open=True),
    default=0.01,
    show_default=True,
    metavar="P",
    help="The accepted chance of a false alarm.",
)
@options.min_drop
@click.option(
    "--fleet-correction/--no-fleet-correction",
    default=True,
    help="Apply --alpha to the whole run (the default), or to each agent.",
)
@click.option(
    "--max-decline",
    type=options.FRACTION,
    metavar="X",
    help="Use no statistical test, and fail an agent whose delivery falls by over X a session.",
)
@click.option(
    "--min-delivery",
    type=options.FRACTION,
    metavar="X",
    help="Fail an agent whose average delivery is under X.",
)
@click.option("--max-age", type=options.DURATION, help="Fail an agent not seen for this long.")
@options.switch("exit-zero", "Exit 0 even if an agent fails a gate.")
@options.sessions
@options.formats(["text", "json", "github", "junit", "markdown", "prometheus", "html"])
@options.common(strict="Fail on warnings, and on agents with too little data.")
def drift(paths: tuple[str, ...], format_name: str, exit_zero: bool, **rest: Any) -> int:
    """Take one look at whether delivery is falling, and why.

    Delivery is 1 minus an agent's failures per record. Reads ledgers, records or both. Exits 1 if
    an agent is degrading, or fails a limit that you set. Its false alarms add up when it runs
    every night, so use `ecp monitor` for that.
    """
    console = Console.from_options(rest)
    with console.reading(paths, rest) as inputs:
        result = api.drift(inputs, events=settings.events(), **rest)
    result = replace(result, settings_file=settings.file_name())
    console.remark_on_input(result)
    console.remark(records_beside_ledger(result), always=True)
    console.remark([remark] for remark in settings_remarks(result))
    if format_name == "text":
        console.show(text.drift(result))
    else:
        console.write(views.view("drift", format_name)(result))
    return 0 if result.ok or exit_zero else FAILED
