"""Defines `ecp monitor`."""

from dataclasses import replace
from typing import Any

import click

from ecp_tools.api import monitor as api
from ecp_tools.api.monitor_result import MonitorResult
from ecp_tools.cli import options, settings
from ecp_tools.cli.console import FAILED, Console
from ecp_tools.cli.examples import command
from ecp_tools.ledger.old_memory import memory_path
from ecp_tools.model.metrics import FAIL_ON_BY_DEFAULT, SHOWN_WITHOUT_FAILING
from ecp_tools.reading.discovery import find_logs_and_batches
from ecp_tools.reports import monitor_tally, views
from ecp_tools.reports.text import monitor as text
from ecp_tools.reports.text.findings import findings
from ecp_tools.reports.text.sessions import conflicts

_FORMATS = ("text", "json", "github", "junit", "markdown", "prometheus", "html")


@command("ecp monitor logs/ --ledger ledger.jsonl --init")
@options.optional_paths
@click.option(
    "--ledger",
    required=True,
    type=options.FILE,
    metavar="FILE",
    help="The file that keeps the history.",
)
@options.switch("init", "Start a new ledger. Use it on the first run only.")
@options.keys
@options.settle()
@click.option("--until", type=options.END, help="Judge as of the end of this day.")
@click.option(
    "--min-delivery",
    type=options.FRACTION,
    metavar="X",
    help="Fail an agent whose delivery on its latest days is under X.",
)
@click.option("--max-age", type=options.DURATION, help="Fail an agent not seen for this long.")
@click.option(
    "--fail-on",
    multiple=True,
    type=options.METRIC,
    default=FAIL_ON_BY_DEFAULT,
    help="Fail only on alarms of this metric, such as delivery, cost or model:NAME. Repeat it "
    f"for more.  [default: all but {', '.join(SHOWN_WITHOUT_FAILING)}]",
)
@options.switch("exit-zero", "Exit 0 even if the run fails.")
@options.grouping
@options.formats(_FORMATS)
@options.also(_FORMATS)
@options.common()
def monitor(
    paths: tuple[str, ...],
    format_name: str,
    also: tuple[tuple[str, str], ...],
    exit_zero: bool,
    **rest: Any,
) -> int:
    """Every night: check the logs, keep them, and raise alarms.

    Adds the logs' records to the ledger, and compares each agent with its own past. An alarm
    stays open until the agent recovers, or until you accept the change in the settings. With no
    PATH, it only judges the ledger. Exits 1 for an invalid record, a conflict or an open alarm.
    """
    console = Console.from_options(rest)
    reports = [(format_name, console), *((name, console.writing_to(file)) for name, file in also)]
    kept = [rest["ledger"], str(memory_path(rest["ledger"])), *options.key_files(rest["keys"])]
    with console.reading(
        paths, rest, also=kept, needs_input=False, find=find_logs_and_batches
    ) as inputs:
        result = api.monitor(inputs, events=settings.events(), **rest)
    result = replace(result, settings_file=settings.file_name())
    for name, destination in reports:
        if name == "text":
            destination.show(text.monitor(result))
        else:
            destination.write(views.view("monitor", name)(result))
    if format_name != "text" or console.writes_to_file:
        _remark_on_input(result, console)
    if result.update:
        console.remark(conflicts(result.update.conflicts, rest["ledger"], fatal=True))
    return 0 if result.ok or exit_zero else FAILED


def _remark_on_input(result: MonitorResult, console: Console) -> None:
    """Give a job's log what went wrong with the input, since it does not get the text report."""
    console.remark(findings(monitor_tally.notable_findings(result), hints=False))
    console.remark(([note.text] for note in monitor_tally.notes(result)), always=True)
