"""Writes a report of failure wherever a run that could not be done should have left a report.

Otherwise last night's report would stay there, and say that all is well.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ecp_tools.cli import options, settings
from ecp_tools.cli.console import Console
from ecp_tools.errors import EcpError, explaining_os_errors
from ecp_tools.reading.file_kinds import holds_data
from ecp_tools.reading.paths import descriptor_named_by
from ecp_tools.reports import views
from ecp_tools.reports.terminal import Styled
from ecp_tools.reports.text.findings import outcome

_COMMANDS_WITH_REPORTS = ("validate", "monitor", "drift", "report", "compare", "audit", "agents")


def describe_failure(error: Exception) -> str:
    """Say in a line why a run could not be done."""
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, MemoryError):
        return "out of memory. Give fewer logs at a time, or use fewer --jobs"
    if isinstance(error, ImportError):
        return f"cannot load a library, since memory ran out or the install is broken: {error}"
    if isinstance(error, OSError):
        return f"cannot use {error.filename or 'a standard stream'}: {error.strerror or error}"
    return str(error) if isinstance(error, EcpError) else f"a fault in ecp-tools: {error!r}"


def report_failure(
    error: Exception, root: click.Context, command: click.Command, arguments: list[str]
) -> None:
    """Replace each report that the command line or the settings ask for."""
    if command.name not in _COMMANDS_WITH_REPORTS:
        return
    # The first parse may be what failed, so this one takes whatever it can make out.
    given = command.make_context(
        command.name,
        arguments,
        root,
        resilient_parsing=True,
        ignore_unknown_options=True,
        allow_extra_args=True,
    ).params
    kept = set(map(os.path.realpath, _named_files(given)))
    for format_name, path in [(given["format_name"], given["output"]), *(given.get("also") or ())]:
        try:
            if path and path != "-" and os.path.realpath(path) not in kept and _may_replace(path):
                _write(Console(output=path), format_name, command.name, describe_failure(error))
        except EcpError as second:
            stale = f": {path} may still hold an earlier report: {second}"
            Console().remark([[Styled("warning", "yellow"), stale]])


def _named_files(given: dict[str, Any]) -> Iterator[str]:
    yield from filter(None, (given.get("ledger"), settings.loaded().path))
    for name in ("paths", "seals", "seal_keys"):
        yield from given.get(name) or ()
    yield from options.key_files(given.get("keys") or ())


def _may_replace(path: str) -> bool:
    """Spare streams, devices, and whatever a mistyped -o could destroy."""
    with explaining_os_errors(f"write {path}"):
        file = Path(path)
        is_file = file.is_file() if os.path.lexists(file) else os.path.isdir(file.parent)  # noqa: PTH112
        return is_file and descriptor_named_by(file) is None and not holds_data(file)


def _write(console: Console, format_name: str | None, command: str, message: str) -> None:
    if format_name == "names":  # a script would take any line for an agent
        console.write("")
    elif format_name in (None, "text"):
        console.show([outcome("failed", f"ecp {command} could not be done: {message}")])
    else:
        console.write(views.view("failure", str(format_name))(command, message))
