"""Defines the `ecp` command, and turns each way of ending into an exit code."""

from importlib import import_module
from typing import Any, NoReturn

import click

from ecp_tools.cli import options
from ecp_tools.cli.console import NOT_DONE, Console
from ecp_tools.cli.examples import CommandWithExample
from ecp_tools.cli.failures import report_failure
from ecp_tools.cli.process import run_as_process
from ecp_tools.model.errors import EcpError

_PURPOSES = {
    "Get records, check them and sum them up": ("import", "validate", "summarize"),
    "Find out whether an agent is getting worse": ("drift", "monitor", "compare"),
    "See totals and rankings": ("report", "agents"),
    "Show an auditor": ("seal", "audit"),
    "Look things up": ("explain", "schema", "canonical", "completion"),
}
_COMMANDS = {name: (name, name) for names in _PURPOSES.values() for name in names} | {
    "import": ("importing", "import_"),
    **{name: ("reference", name) for name in ("explain", "schema", "completion")},
}
"""The module and the function of each command."""


class _Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:  # noqa: ARG002
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:  # noqa: ARG002
        # A name that is unknown needs them all, for click to suggest the nearest.
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:
            module, function = _COMMANDS[name]
            self.add_command(getattr(import_module(f"ecp_tools.cli.{module}"), function))
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for purpose, names in _PURPOSES.items():
            with formatter.section(purpose):
                for name in names:
                    command = self.get_command(ctx, name)
                    assert isinstance(command, CommandWithExample)
                    formatter.write(f"  {name:{width}}  {command.get_short_help_str(100)}\n")
                    formatter.write(f"  {'':{width}}  $ {command.example}\n")

    def invoke(self, ctx: click.Context) -> Any:
        shared = ctx.ensure_object(dict)
        try:
            exit_code = super().invoke(ctx)
        except click.exceptions.Exit:  # --help or --version
            raise
        except Exception as error:
            console = shared.get("console", Console())
            if isinstance(error, EcpError):
                console.report_error(error)
            if "call" in shared:
                report_failure(error, ctx, *shared["call"])
            if not isinstance(error, EcpError):
                raise
            exit_code = NOT_DONE
        ctx.exit(exit_code)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        ctx.ensure_object(dict)["call"] = command, list(arguments)
        return name, command, arguments


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Each command lists its options. Example: ecp monitor --help",
)
@options.version
def cli() -> None:
    """Check the records of what your AI agents did, and find out when one gets worse.

    A record stands for one model call or tool run, in the Evidence Chain Protocol (ECP). A
    session is the records of one task. Its delivery is 1 minus its failures per record. A ledger
    is a file that keeps a summary of each session after the logs are gone.

    Exit code 0 means that the check passed, 1 that it failed, and 2 that it could not be done.
    """


def main() -> NoReturn:
    """Run the command line."""
    run_as_process(cli.main)
