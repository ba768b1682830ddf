"""Defines `ecp audit`."""

from typing import Any

import click
from click.core import ParameterSource

from ecp_tools.api import audit as api
from ecp_tools.cli import options
from ecp_tools.cli.console import FAILED, Console
from ecp_tools.cli.examples import command
from ecp_tools.reports import views
from ecp_tools.reports.text import audit as text


@command("ecp audit ledger.jsonl logs/")
@click.argument("ledger", type=options.FILE)
@options.optional_paths
@click.option(
    "--since",
    type=options.START,
    help="Audit sessions from this date or age on, and require their records.",
)
@click.option(
    "--seal",
    "seals",
    multiple=True,
    type=options.FILE,
    metavar="FILE",
    help="Require the ledger to be as this seal has it. Repeat it for more.",
)
@click.option(
    "--seal-key",
    "seal_keys",
    multiple=True,
    type=click.Path(readable=False),
    metavar="PUBLIC.pem",
    help="The public key that must have signed the seals. Repeat it for more.",
)
@options.skip_invalid
@options.formats(["text", "json", "markdown"])
@options.common(strict="Fail on warnings, and on any session that is not verified.")
def audit(ledger: str, paths: tuple[str, ...], format_name: str, **rest: Any) -> int:
    """Check a ledger against the logs, against seals, or both.

    The logs show a record that was edited or removed after it was summarized. A seal shows a
    change in the ledger itself. Exits 1 if a session is missing or differs, or if nothing could
    be checked.
    """
    console = Console.from_options(rest)
    source_of_keys = click.get_current_context().get_parameter_source("seal_keys")
    if not rest["seals"] and source_of_keys is ParameterSource.DEFAULT_MAP:
        rest["seal_keys"] = ()  # a key that the settings pin waits for a seal
    kept = [ledger, *rest["seals"], *rest["seal_keys"]]
    needs_input = not (rest["seals"] or rest["seal_keys"])
    with console.reading(paths, rest, also=kept, needs_input=needs_input) as inputs:
        result = api.audit(ledger, inputs, **rest)
    console.remark_on_input(result)
    if format_name == "text":
        console.show(text.audit(result))
    else:
        console.write(views.view("audit", format_name)(result))
    return 0 if result.ok else FAILED
