"""Sets up the process, and gives every way of ending an exit code and a clear last word."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from ecp_tools.checks.workers import OBJECTS_BETWEEN_COLLECTIONS, STOP_SIGNALS
from ecp_tools.cli.console import NOT_DONE, Console, discard_further_output
from ecp_tools.cli.failures import describe_failure
from ecp_tools.model.errors import EcpError
from ecp_tools.reading.files import blocking

_KILLED_BY = 128  # plus the signal's number, as shells report it
_SECONDS_UNTIL_RETRY = 0.05


class _Stopped(SystemExit):
    """A signal asked the run to stop. Unwinding ends the workers, and removes temporary files."""

    def __init__(self, number: int) -> None:
        super().__init__(_KILLED_BY + number)
        self.number = number


def run_as_process(command_line: Callable[[], NoReturn]) -> NoReturn:
    """Run a command line that owns the process."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _stop)
    sys.unraisablehook = _stop_again
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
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
