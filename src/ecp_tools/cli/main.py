"""The `ecp` command: its subcommands, and how each way of ending becomes an exit code."""

import signal
import sys
from typing import Any, NoReturn

import click

from ecp_tools.cli import options
from ecp_tools.cli.agents import agents
from ecp_tools.cli.audit import audit
from ecp_tools.cli.console import NOT_DONE, Console
from ecp_tools.cli.drift import drift
from ecp_tools.cli.reference import completion, explain, schema
from ecp_tools.cli.summarize import summarize
from ecp_tools.cli.validate import validate
from ecp_tools.errors import EcpError

_KILLED_BY = 128  # plus the signal's number, as shells report it


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:  # noqa: ARG002
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        shared = ctx.ensure_object(dict)
        try:
            ctx.exit(super().invoke(ctx))
        except EcpError as error:
            shared.get("console", Console()).report_error(error)
            ctx.exit(NOT_DONE)


@click.group(
    cls=_Commands,
    commands=[validate, summarize, drift, audit, agents, explain, schema, completion],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Example: ecp validate logs/ && ecp drift logs/",
)
@options.version
def cli() -> None:
    """Validate, summarize and watch Evidence Chain Protocol (ECP) records of AI agents.

    Exit code 0 means that the check holds, 1 that it does not, and 2 that the job could not be
    done.
    """


def main() -> NoReturn:
    """Run the command line."""
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _stop)
    try:
        cli.main()
    except Exception as error:  # noqa: BLE001
        # Left alone, a bug would exit 1, which CI would read as a verdict.
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(NOT_DONE)


def _stop(number: int, _frame: object) -> NoReturn:
    """Unwind quietly, so that workers stop and temporary files go."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(_KILLED_BY + number)
