"""Writes a report of failure wherever a run that could not be done should have left a report.

Otherwise last night's report would stay there, and say that all is well.
"""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from ecp_tools.cli import options, settings
from ecp_tools.cli.console import Console
from ecp_tools.model.errors import EcpError, explaining_os_errors
from ecp_tools.reading.file_kinds import has_name_of_json_lines, holds_report, may_hold_data
from ecp_tools.reading.files import descriptor_named_by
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
    given = _whatever_parses(root, command, arguments)
    kept = {os.path.realpath(path) for path in _named_files(given)}
    reports = [(given["format_name"], given["output"]), *filter(None, given.get("also") or ())]
    is_usage_error = isinstance(error, click.UsageError)
    for format_name, path in reports:
        if not path or path == "-" or os.path.realpath(path) in kept:
            continue
        try:
            if _may_replace(path, given["paths"] or (), only_a_report=is_usage_error):
                _write(Console(output=path), format_name, command.name, describe_failure(error))
        except EcpError as second:
            stale = f": {path} may still hold an earlier report: {second}"
            Console().remark([[Styled("warning", "yellow"), stale]])


def _whatever_parses(
    root: click.Context, command: click.Command, arguments: list[str]
) -> dict[str, Any]:
    """Parse the command line again, and forgivingly, since its first parse may be what failed."""
    switches = [each for each in command.params if getattr(each, "is_flag", False)]
    with_value = tuple(
        f"{name}=" for each in switches for name in (*each.opts, *each.secondary_opts)
    )
    return command.make_context(
        command.name,
        [each for each in arguments if not each.startswith(with_value)],  # they end the parse
        root,
        resilient_parsing=True,
        ignore_unknown_options=True,
        allow_extra_args=True,
    ).params


def _named_files(given: dict[str, Any]) -> Iterator[str]:
    files = [given.get("ledger"), settings.loaded().path]
    files += [path for name in ("paths", "seals", "seal_keys") for path in given.get(name) or ()]
    yield from filter(None, files)
    yield from options.key_files(given.get("keys") or ())


def _may_replace(path: str, inputs: Iterable[str | None], *, only_a_report: bool) -> bool:
    """Spare streams, devices, inputs, and whatever a mistyped -o could destroy."""
    with explaining_os_errors(f"write {path}"):
        file = Path(path)
        if not os.path.lexists(file):
            return os.path.isdir(file.parent) and not has_name_of_json_lines(file)  # noqa: PTH112
        if not file.is_file() or descriptor_named_by(file) is not None:
            return False
        if holds_report(file):
            return True
        is_input = any(os.path.samefile(each, file) for each in _matches_of(inputs))  # noqa: PTH121
        return not (only_a_report or is_input or may_hold_data(file))


def _matches_of(paths: Iterable[str | None]) -> Iterator[str]:
    matches = (each for path in filter(None, paths) for each in glob.iglob(path, recursive=True))  # noqa: PTH207
    return filter(os.path.exists, matches)


def _write(console: Console, format_name: str | None, command: str, message: str) -> None:
    if format_name == "names":  # a script would take any line for an agent
        console.write("")
    elif format_name in (None, "text"):
        console.show([outcome("failed", f"ecp {command} could not be done: {message}")])
    else:
        console.write(views.view("failure", str(format_name))(command, message))
