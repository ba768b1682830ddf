"""Runs a command, and sends its reports, its remarks and its failure where they belong."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TextIO, TypeVar

import click
from click.core import ParameterSource

from ecp_tools.checks.fields import unknown_flags
from ecp_tools.checks.workers import available_cores
from ecp_tools.cli import outputs, settings
from ecp_tools.ledger.files import write_atomically
from ecp_tools.model.errors import EcpError, InvalidInputError, explaining_os_errors
from ecp_tools.model.findings import Finding
from ecp_tools.model.rules import UNKNOWN_FLAG, Severity
from ecp_tools.model.text import printable
from ecp_tools.reports.formats import FORMATS
from ecp_tools.reports.phrases import notable
from ecp_tools.reports.report import Report, State, failure_report
from ecp_tools.reports.text import Line, ProgressBar, finding_lines, labelled, render
from ecp_tools.version import __version__

PASSED, FAILED, NOT_DONE = 0, 1, 2
_OWN_OPTIONS = ("format_name", "output", "also", "exit_zero", "color", "quiet", "verbose")
"""The options that the console obeys. All others are arguments of the command's function."""

_logger = logging.getLogger(__name__)
_ORIGINS = {
    ParameterSource.COMMANDLINE: "the command line",
    ParameterSource.ENVIRONMENT: "the environment",
    ParameterSource.DEFAULT_MAP: "the settings",
}
_MAY_BE_SECRET = ("keys", "seal_keys", "signing_key")
_WAYS_TO_NAME_AGENTS = ("agent_name", "agent_from")

_Result = TypeVar("_Result")


class Console:
    """The streams and the output files of one command."""

    def __init__(self, command: str = "", params: outputs.Params | None = None) -> None:
        self._command, self._params = command, params or {}
        self.is_quiet: bool = self._params.get("quiet", False)
        self.is_verbose: bool = self._params.get("verbose", False)
        first = (self._params.get("format_name"), self._params.get("output"))
        asked = (first, *filter(None, self._params.get("also") or ()))
        self.destinations = [(name, None if path == "-" else path) for name, path in asked]
        """Each format, and the file for it or None for standard output."""

    def begin(self, context: click.Context) -> None:
        """Start the log, point out slips in the settings and options, and refuse a clash."""
        if self.is_verbose:
            _start_logging(context)
        self.remark((labelled(Severity.WARNING, e) for e in settings.loaded().remarks), always=True)
        for problem in unknown_flags(self._params.get("exclude_flags", ()), "--exclude-flag"):
            if problem.rule is UNKNOWN_FLAG:
                self.remark([labelled(Severity.WARNING, f"{problem.field}: {problem.message}")])
        places = [path and os.path.realpath(path) for _, path in self.destinations]
        for index, (_, path) in enumerate(self.destinations):
            if places[index] in places[:index]:
                raise click.UsageError(f"two reports would be written to {path or '-'}", context)

    def protect(self, paths: Sequence[str] = ()) -> None:
        """Refuse any output file that must not be replaced, and outdate any earlier message."""
        for _, output in self.destinations:
            if output:
                outputs.require_replaceable(output, self._command, paths, self._params)
        # A run that is killed must not leave last night's message to be sent again.
        unfinished = failure_report(self._command, "it was stopped before it had finished")
        for format_name, path in self.destinations:
            is_message = format_name and FORMATS[format_name].is_message
            if is_message and path and outputs.may_show_failure(path, self._params):
                self._write_report(unfinished, str(format_name), path)

    def run(self, function: Callable[..., _Result], paths: Any, **arguments: Any) -> _Result:
        """Call a command's function under a progress bar, if its output can be written."""
        self.protect(paths)
        arguments.setdefault("jobs", available_cores())
        with ProgressBar(color=self._is_colored(sys.stderr)) as bar:
            if not (self.is_quiet or self.is_verbose) and is_terminal(sys.stderr):
                arguments["progress"] = bar.update
            return function(paths, **arguments)

    def finish(self, report: Report) -> int:
        """Write a report, tell a job's log what it would not see there, and give the exit code."""
        is_on_screen = ("text", None) in self.destinations
        if report.result and not (is_on_screen and report.findings):
            self.remark_on_findings(report.result.findings)
        self.write_reports(report)
        if not is_on_screen:
            first, _ = self.destinations[0]
            is_only_data = first is not None and report.command in FORMATS[first].only_data
            self.remark_on_omissions(report, all_of_them=is_only_data)
        return self.exit_code(report)

    def exit_code(self, report: Report) -> int:
        """Return the exit code of a run that could be done."""
        has_failed = report.state is State.FAILED and not self._params.get("exit_zero")
        return FAILED if has_failed else PASSED

    def write_reports(self, report: Report) -> None:
        """Write a report in each format that was asked for."""
        for format_name, path in self.destinations:
            if format_name:
                self._write_report(report, format_name, path)

    def write(self, parts: Iterable[str]) -> None:
        """Send data to standard output or the output file, in UTF-8."""
        _, path = self.destinations[0]
        _write(parts, path)

    def show(self, lines: Iterable[Line]) -> None:
        """Send lines of text to standard output."""
        self.write([self._colored_for(sys.stdout, render(lines))])

    def remark(self, lines: Iterable[Line], *, always: bool = False) -> None:
        """Say something on standard error, unless told to be quiet."""
        if always or not self.is_quiet:
            _send([self._colored_for(sys.stderr, render(lines))], sys.stderr, "standard error")

    def remark_on_findings(self, findings: Sequence[Finding]) -> None:
        """Mention what the checks found on the way."""
        self.remark(finding_lines(notable(findings, do_warnings_fail=self._params["strict"])))

    def remark_on_omissions(self, report: Report, *, all_of_them: bool = False) -> None:
        """Say what was not counted, even when quiet. What users must expect needs `all_of_them`."""
        sentences = [note.text for note in report.warnings if note.state is not State.INFO]
        if all_of_them:
            sentences += (each.sentence for each in report.expected_omissions)
        self.remark(([sentence] for sentence in sentences), always=True)

    def report_error(self, error: EcpError) -> None:
        """Say why the job could not be done."""
        lines = [*finding_lines(_findings_of(error)), labelled(Severity.ERROR, str(error))]
        self.remark(lines, always=True)

    def replace_reports(self, error: Exception) -> None:
        """Show a failure in each report's file, where last night's would say that all is well."""
        if self._command == "summarize":  # its output is data, which stays as it was
            return
        report = failure_report(self._command, describe_failure(error), _findings_of(error))
        is_typo = isinstance(error, click.UsageError)
        for format_name, path in self.destinations if "format_name" in self._params else ():
            try:
                if path and outputs.may_show_failure(path, self._params, only_over_report=is_typo):
                    self._write_report(report, format_name or "text", path)
            except EcpError as second:
                stale = f"{path} may still hold an earlier report: {second}"
                self.remark([labelled(Severity.WARNING, stale)], always=True)

    def _write_report(self, report: Report, format_name: str, path: str | None) -> None:
        parts = FORMATS[format_name].write(report)
        if format_name == "text":
            parts = [self._colored_for(None if path else sys.stdout, part) for part in parts]
        _write(parts, path)
        if path and not parts:
            outputs.remove(path)

    def _colored_for(self, stream: TextIO | None, text: str) -> str:
        return text if self._is_colored(stream) else click.unstyle(text)

    def _is_colored(self, stream: TextIO | None) -> bool:
        if (color := self._params.get("color")) in ("always", "never"):
            return bool(color == "always")
        is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        return is_terminal(stream) and not is_plain


class Command(click.Command):
    """A command whose function takes a console and the options that are set, and returns a code."""

    def __init__(self, *args: Any, example: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.example = example

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:  # noqa: ARG002
        formatter.write(f"\nExample: {self.example}\n")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        with self._reporting_failure(ctx, lambda: self._whatever_parses(ctx, args)):
            return super().parse_args(ctx, list(args))

    def invoke(self, ctx: click.Context) -> Any:
        assert self.callback
        with self._reporting_failure(ctx, lambda: ctx.params):
            console = Console(str(self.name), ctx.params)
            console.begin(ctx)
            return ctx.invoke(self.callback, console, **_arguments(ctx))

    @contextmanager
    def _reporting_failure(
        self, ctx: click.Context, params: Callable[[], dict[str, Any]]
    ) -> Iterator[None]:
        try:
            yield
        except click.exceptions.Exit:  # --help or --version
            raise
        except Exception as error:
            console = Console(str(self.name), params())
            console.replace_reports(error)
            if not isinstance(error, EcpError):
                raise
            console.report_error(error)
            ctx.exit(NOT_DONE)

    def _whatever_parses(self, ctx: click.Context, args: list[str]) -> dict[str, Any]:
        """Read on past a fault, at which click stops, to learn where the reports should go."""
        switches = (each for each in self.params if getattr(each, "is_flag", False))
        with_value = tuple(f"{name}=" for s in switches for name in (*s.opts, *s.secondary_opts))
        readable = [each for each in args if not each.startswith(with_value)]
        return self.make_context(
            self.name, readable, ctx.parent, resilient_parsing=True, ignore_unknown_options=True
        ).params


def command(example: str, name: str | None = None) -> Callable[[Any], Command]:
    """Declare a command."""
    return click.command(name, Command, example=example)


def is_setting(name: str) -> bool:
    """Say whether an option of the running command has its value from the settings."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.DEFAULT_MAP


def is_terminal(stream: TextIO | None) -> bool:
    """Say whether a person is reading a stream."""
    return stream is not None and stream.isatty()


def discard_further_output(stream: TextIO | None) -> None:
    """Keep the interpreter from trying a failed write again at exit, and complaining."""
    if stream is not None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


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


def _arguments(ctx: click.Context) -> dict[str, Any]:
    """Return the keyword arguments for a command's function, which has the defaults."""
    given = {k: v for k, v in ctx.params.items() if v is not None and k not in _OWN_OPTIONS}
    ways = [name for name in _WAYS_TO_NAME_AGENTS if name in given]
    if not all(map(is_setting, ways)):  # a flag for one of them overrides a setting for the other
        for name in filter(is_setting, ways):
            del given[name]
    return given


def _findings_of(error: Exception) -> Sequence[Finding]:
    """Return the findings for which an input was refused."""
    findings = error.findings if isinstance(error, InvalidInputError) else ()
    return [each for each in findings if each.severity is Severity.ERROR] or findings


def _write(parts: Iterable[str], path: str | None) -> None:
    if path:
        write_atomically(path, (part.encode() for part in parts))
    else:
        _send(parts, sys.stdout, "standard output")


def _send(parts: Iterable[str], stream: TextIO | None, name: str) -> None:
    if stream is None:
        return
    with explaining_os_errors(f"write to {name}"):
        try:
            for part in parts:
                rest = memoryview(part.encode())
                while rest:  # an unbuffered stream may take only some
                    rest = rest[stream.buffer.write(rest) :]
            stream.buffer.flush()
        except OSError as error:
            discard_further_output(stream)
            if not isinstance(error, BrokenPipeError):  # a reader like `head` has had enough
                raise


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def _start_logging(context: click.Context) -> None:
    """Show the log until the command ends, beginning with the options and where each came from."""
    package, handler = logging.getLogger("ecp_tools"), logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter("%(name)s: %(message)s"))
    context.call_on_close(partial(package.setLevel, package.level))
    context.call_on_close(partial(package.removeHandler, handler))
    package.addHandler(handler)
    package.setLevel(logging.INFO)
    _logger.info("ecp-tools %s on Python %s", __version__, sys.version.split()[0])
    _logger.info("settings file: %s", settings.loaded().path or "none")
    for option in context.command.params:
        name = str(option.name)
        source = context.get_parameter_source(name)
        if isinstance(option, click.Option) and source in _ORIGINS and name in context.params:
            value = "(not shown)" if name in _MAY_BE_SECRET else context.params[name]
            _logger.info("%s is %s, from %s", option.opts[-1], value, _ORIGINS[source])
