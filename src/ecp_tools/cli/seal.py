"""Defines `ecp seal`."""

from typing import Any

import click

from ecp_tools.api import seal as api
from ecp_tools.cli import options
from ecp_tools.cli.console import Console
from ecp_tools.cli.examples import command
from ecp_tools.reports import seals


@command("ecp seal ledger.jsonl --signing-key key.pem -o ledger.seal")
@click.argument("ledger", type=options.FILE)
@click.option(
    "--signing-key",
    required=True,
    envvar="ECP_SIGNING_KEY",
    show_envvar=True,
    metavar="KEY.pem",
    help="An Ed25519 private key, as `openssl genpkey -algorithm ed25519` writes it. The variable "
    "may hold its text.",
)
@options.days
@options.settle("Leave out sessions that ended this recently, since late records may still come.")
@options.output
@options.common()
def seal(ledger: str, **rest: Any) -> int:
    """Sign a period of a ledger, so that any later change shows.

    Writes a signed copy of the period's summaries. `ecp audit --seal` compares the ledger with it.
    """
    console = Console.from_options(rest)
    with console.reading([ledger], rest, also=[rest["signing_key"]]):
        result = api.seal(ledger, **rest)
    console.remark_on_findings(result.findings)
    console.write(result.envelope)
    console.remark([[seals.what_was_sealed(result)]], always=result.unsettled > 0)
    return 0
