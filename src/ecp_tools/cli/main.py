"""Defines the `ecp` command, sets up its process, and gives every way of ending an exit code."""

import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import click

from ecp_tools.checks.workers import OBJECTS_BETWEEN_COLLECTIONS, STOP_SIGNALS
from ecp_tools.cli import options
from ecp_tools.cli.commands import BY_PURPOSE
from ecp_tools.cli.console import NOT_DONE, Console, describe_failure, discard_further_output
from ecp_tools.model.errors import EcpError
from ecp_tools.reading.files import blocking

_KILLED_BY = 128  # plus the signal's number, as shells report it
_SECONDS_UNTIL_RETRY = 0.05


class _Stopped(SystemExit):
    """A signal asked the run to stop. Unwinding ends the workers, and removes temporary files."""

    def __init__(self, number: int) -> None:
        super().__init__(_KILLED_BY + number)
        self.number = number


class _Commands(click.Group):
    """Lists the commands by their purpose, each with an example."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:  # noqa: ARG002
        width = max(map(len, self.commands))
        for purpose, commands in BY_PURPOSE.items():
            with formatter.section(purpose):
                for command in commands:
                    summary = command.get_short_help_str(100)
                    formatter.write(f"  {command.name:{width}}  {summary}\n")
                    formatter.write(f"  {'':{width}}  $ {command.example}\n")

    def invoke(self, ctx: click.Context) -> Any:
        ctx.exit(super().invoke(ctx))


@click.group(
    cls=_Commands,
    commands=[command for commands in BY_PURPOSE.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Each command lists its options. Example: ecp monitor --help",
)
@options.version
def cli() -> None:
    """Find out when one of your AI agents gets worse, from its traces or logs.

    A run is one task. Success is the share of runs that complete, and a score is what an
    evaluator or a person gave. A session is one conversation. Delivery is 1 minus the failures
    per call. Each is kept as a record of the Evidence Chain Protocol (ECP), without its content.
    A ledger is the file that keeps this history after the traces are gone.

    Exit code 0 means that the check passed, 1 that it failed, and 2 that it could not be done.
    """


def main() -> NoReturn:
    """Run the command line."""
    run_as_process(cli.main)


def run_as_process(command_line: Callable[[], NoReturn]) -> NoReturn:
    """Run a command line that owns the process."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _stop)
    sys.unraisablehook = _stop_again
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    atexit.register(gc.freeze)  # or a last collection takes a fifth of a short run's time
    with blocking(sys.stdout), blocking(sys.stderr):
        try:
            command_line()
        except (OSError, MemoryError, ImportError, EcpError) as error:
            discard_further_output(sys.stdout)
            with suppress(EcpError):  # standard error is what failed, so only the code can tell
                Console().report_error(EcpError(describe_failure(error)))
        except Exception as error:  # noqa: BLE001
            sys.excepthook(type(error), error, error.__traceback__)
    sys.exit(NOT_DONE)  # left alone, Python would exit 1, which CI would read as a verdict


def _stop(number: int, _frame: object) -> NoReturn:
    for each in STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    raise _Stopped(number)


def _stop_again(unraisable: "sys.UnraisableHookArgs") -> None:
    """Repeat a signal that came within a finalizer, where Python drops the exception."""
    if not isinstance(stop := unraisable.exc_value, _Stopped):
        sys.__unraisablehook__(unraisable)
        return
    signal.signal(stop.number, _stop)
    timer = threading.Timer(_SECONDS_UNTIL_RETRY, os.kill, (os.getpid(), stop.number))
    timer.daemon = True
    timer.start()
