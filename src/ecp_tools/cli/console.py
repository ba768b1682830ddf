"""Decides where a command's input comes from, and sends its report and remarks."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import click

from ecp_tools.checks.fields import unknown_flags
from ecp_tools.checks.workers import available_cores
from ecp_tools.cli import settings
from ecp_tools.cli.verbose import start_logging
from ecp_tools.ledger.files import write_atomically
from ecp_tools.model.errors import EcpError, InvalidInputError, explaining_os_errors
from ecp_tools.model.findings import Finding
from ecp_tools.model.rules import UNKNOWN_FLAG, Severity
from ecp_tools.reading.discovery import Found, find_logs
from ecp_tools.reading.files import STDIN, identify_file
from ecp_tools.reports.omissions import Read, omission_sentences
from ecp_tools.reports.phrases import notable
from ecp_tools.reports.progress import ProgressBar
from ecp_tools.reports.terminal import Line, Styled, render
from ecp_tools.reports.text import findings as text

FAILED = 1
NOT_DONE = 2


class Console:
    """The streams of one command."""

    def __init__(self, color: str = "auto", output: str | None = None, quiet: bool = False) -> None:
        self._color, self._quiet = color, quiet
        self._output = None if output == "-" else output
        self.is_verbose = False
        self._further: list[Console] = []

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> "Console":
        """Take the options that concern display, and leave those for the command's function."""
        console = cls(options.pop("color"), options.pop("output"), options.pop("quiet"))
        context = click.get_current_context()
        context.ensure_object(dict)["console"] = console
        console.is_verbose = options.pop("verbose")
        if console.is_verbose:
            start_logging(context)
        for remark in settings.loaded().remarks:
            console.remark([[Styled("warning", "yellow"), f": {remark}"]], always=True)
        return console

    @property
    def writes_to_file(self) -> bool:
        """Say whether the report goes to a file, and not to standard output."""
        return self._output is not None

    def writing_to(self, output: str) -> "Console":
        """Return a console for one more report, whose file `reading` protects like the first."""
        further = Console(self._color, output, self._quiet)
        if further._destination in (each._destination for each in (self, *self._further)):
            raise click.UsageError(f"two reports would be written to {output}")
        self._further.append(further)
        return further

    @contextmanager
    def reading(
        self,
        paths: Sequence[str],
        options: dict[str, Any],
        also: Iterable[str | None] = (),
        *,
        needs_input: bool = True,
        find: Callable[[Sequence[str]], Found] = find_logs,
    ) -> Iterator[Sequence[str]]:
        """Yield the paths to read, under a progress bar. No path means standard input, if needed.

        Refuse an output file that is one of the inputs, or one of the files in `also`.
        """
        if needs_input and not paths:
            if sys.stdin is None or sys.stdin.isatty():
                raise click.UsageError("name a file or a directory, or pipe records in")
            paths = ["-"]
        kept = [path for path in (*also, settings.loaded().path) if path]
        for console in (self, *self._further):
            console._protect(partial(find, paths), kept)
        for problem in unknown_flags(options.get("exclude_flags", ()), "--exclude-flag"):
            if problem.rule is UNKNOWN_FLAG:
                self.remark(
                    [[Styled("warning", "yellow"), f": {problem.field}: {problem.message}"]]
                )
        options["jobs"] = options["jobs"] or available_cores()
        with ProgressBar(color=self._is_colored(sys.stderr)) as bar:
            if not (self._quiet or self.is_verbose) and is_terminal(sys.stderr):
                options["progress"] = bar.update
            yield paths

    def write(self, report: str | Iterable[str]) -> None:
        """Send a report to standard output or the output file, in UTF-8."""
        parts = [report] if isinstance(report, str) else report
        if self._output:
            write_atomically(self._output, (part.encode() for part in parts))
        else:
            _send(parts, sys.stdout, "standard output")

    def show(self, lines: Iterable[Line]) -> None:
        """Send a report of styled text to standard output or the output file."""
        self.write(render(lines, color=self._is_colored(None if self._output else sys.stdout)))

    def remark(self, lines: Iterable[Line], *, always: bool = False) -> None:
        """Say something on standard error, unless told to be quiet."""
        if always or not self._quiet:
            _send([render(lines, color=self._is_colored(sys.stderr))], sys.stderr, "standard error")

    def remark_on_findings(self, findings: Sequence[Finding]) -> None:
        """Mention what the checks found on the way."""
        is_strict = click.get_current_context().params["strict"]
        self.remark(text.findings(notable(findings, do_warnings_fail=is_strict), hints=False))

    def remark_on_input(self, result: Read) -> None:
        """Mention the findings, and even when quiet, what was left out."""
        self.remark_on_findings(result.findings)
        self.remark(([sentence] for sentence in omission_sentences(result)), always=True)

    def report_error(self, error: EcpError) -> None:
        """Say why the job could not be done."""
        if isinstance(error, InvalidInputError):
            errors = [finding for finding in error.findings if finding.severity is Severity.ERROR]
            self.remark(text.findings(errors or error.findings, hints=False), always=True)
        self.remark([[Styled("error", "bold red"), f": {error}"]], always=True)

    @property
    def _destination(self) -> str | None:
        return self._output and os.path.realpath(self._output)

    def _is_colored(self, stream: TextIO | None) -> bool:
        if self._color != "auto":
            return self._color == "always"
        is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        return is_terminal(stream) and not is_plain

    def _protect(self, inputs: Callable[[], Found], also: list[str]) -> None:
        if self._output is None:
            return
        output = Path(self._output)
        is_input = os.path.realpath(output) in map(os.path.realpath, also)
        with explaining_os_errors(f"write {output}"):
            if not output.parent.is_dir() or output.is_dir():
                raise EcpError(f"cannot write {output}: name a file in a folder that exists")
            if output.is_file():
                identities = [
                    identify_file("-", os.fstat(0)) if source == STDIN else source.identity
                    for source in inputs().sources
                ]
                is_input |= output.suffix == ".memory" or output.name == "pyproject.toml"
                is_input |= identify_file(output, output.stat()) in identities
        if is_input:
            raise EcpError(f"{output} is also an input, so it will not be overwritten")


def is_terminal(stream: TextIO | None) -> bool:
    """Say whether a person is reading a stream."""
    return stream is not None and stream.isatty()


def discard_further_output(stream: TextIO | None) -> None:
    """Keep the interpreter from trying a failed write again at exit, and complaining."""
    if stream is not None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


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
