"""Defines `ecp compare`."""

from dataclasses import replace
from typing import Any

import click

from ecp_tools.analysis.arms import Selector
from ecp_tools.api import compare as api
from ecp_tools.cli import options, settings
from ecp_tools.cli.console import FAILED, Console
from ecp_tools.cli.examples import command
from ecp_tools.model.metrics import COMPARE_FAILS_ON, COMPARED, parse_compared
from ecp_tools.reports import comparison, views
from ecp_tools.reports.text import compare as text
from ecp_tools.reports.text.sessions import records_beside_ledger

_SELECTOR = options.checked_by("KEY=VALUE", Selector.parse)


@command("ecp compare logs/ --control model=large --candidate model=small")
@options.paths
@click.option(
    "--control",
    required=True,
    type=_SELECTOR,
    help="What runs now: model=NAME, version=NAME or agent=NAME.",
)
@click.option("--candidate", required=True, type=_SELECTOR, help="What might replace it.")
@click.option(
    "--fail-on",
    multiple=True,
    type=options.checked_by("METRIC,...", lambda text: parse_compared([text])),
    default=COMPARE_FAILS_ON,
    help=f"The metrics that decide: any of {', '.join(COMPARED)}.  "
    f"[default: {', '.join(COMPARE_FAILS_ON)}]",
)
@options.min_drop
@click.option(
    "--min-rise",
    type=click.FloatRange(0),
    default=0.1,
    show_default=True,
    metavar="X",
    help="The smallest rise in latency, tokens or cost that counts; 0.1 is 10%.",
)
@options.days
@options.switch("exit-zero", "Exit 0 even if the candidate is worse.")
@options.sessions
@options.formats(["text", "json", "markdown"])
@options.common(strict="Refuse an input with warnings or conflicts.")
def compare(paths: tuple[str, ...], format_name: str, exit_zero: bool, **rest: Any) -> int:
    """Tell whether a new model, version or agent does worse.

    Reads ledgers, records or both, and may be run every night. Exits 1 if the candidate is worse,
    and 0 if it is better, the same, or still undecided.
    """
    console = Console.from_options(rest)
    with console.reading(paths, rest) as inputs:
        result = api.compare(inputs, events=settings.events(), **rest)
    result = replace(result, settings_file=settings.file_name())
    console.remark_on_input(result)
    console.remark(records_beside_ledger(result), always=True)
    if format_name == "text":
        console.show(text.compare(result))
    else:
        console.write(views.view("compare", format_name)(result))
    if format_name != "text" or console.writes_to_file:
        console.remark(([note] for note in comparison.notes(result)), always=True)
    return 0 if result.ok or exit_zero else FAILED
