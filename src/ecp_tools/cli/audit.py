"""Defines `ecp audit`."""

from typing import Any

import click

from ecp_tools.api import auditing as api
from ecp_tools.cli import options
from ecp_tools.cli.console import FAILED, Console
from ecp_tools.reports import views
from ecp_tools.reports.text import audit as text


@click.command(epilog="Example: ecp audit ledger.jsonl ~/.ecp --since 30d")
@click.argument("ledger", type=options.FILE)
@options.paths
@click.option(
    "--since",
    type=options.START,
    help="Audit sessions from this date or age on, and require their records.",
)
@options.skip_invalid
@options.formats(["text", "json", "markdown"])
@options.common(strict="Fail on warnings, and on any session that is not verified.")
def audit(ledger: str, paths: tuple[str, ...], format_name: str, **rest: Any) -> int:
    """Prove a ledger's summaries against the raw records.

    Shows records that were edited, removed or cut off after they were summarized. Exits 1 if a
    session is missing or differs, or if nothing could be proved.
    """
    console = Console.from_options(rest)
    with console.reading(paths, rest, also=[ledger]) as inputs:
        result = api.audit(ledger, inputs, **rest)
    console.remark_on_input(result.findings, result.skipped)
    if format_name == "text":
        console.show(text.audit(result))
    else:
        console.write(views.view("audit", format_name)(result))
    return 0 if result.ok else FAILED
