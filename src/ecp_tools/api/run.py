"""Holds the options and the refusals that all commands share."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypedDict

from ecp_tools.api.reference import explain
from ecp_tools.checks.records import ScanOptions
from ecp_tools.checks.repeats import AgentNames
from ecp_tools.checks.scan import Scan, scanned
from ecp_tools.checks.workers import require_main_guard
from ecp_tools.model.actions import Cache
from ecp_tools.model.errors import InvalidInputError, require_count
from ecp_tools.model.findings import DEFAULT_MAX_FINDINGS, Finding, FindingLog, Place
from ecp_tools.model.not_counted import Conflict, MemoryState, NotCounted, Omissions, RecordTally
from ecp_tools.model.rules import Severity
from ecp_tools.model.text import counted, some_names
from ecp_tools.model.times import DAY_MS, to_milliseconds
from ecp_tools.reading.discovery import FoundFiles
from ecp_tools.reading.files import STDIN, Source

_logger = logging.getLogger(__name__)


class Options(TypedDict, total=False):
    """Keyword arguments that every command's function takes, named after the flags."""

    strict: bool
    ignore: Iterable[str]
    max_findings: int
    allow_empty: bool
    jobs: int
    """Worker processes for a large input. The default, 1, starts none."""
    progress: Callable[[int, int | None], None] | None
    """A callback for the bytes checked so far, and their total unless some come from a pipe."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """What the result of every command that reads records says of its input."""

    findings: tuple[Finding, ...]
    not_counted: NotCounted

    @property
    def skipped(self) -> int:
        """Return how many invalid records were left out."""
        return self.not_counted.skipped

    @property
    def omissions(self) -> Omissions:
        """Return what else the reading of the input left out."""
        return self.not_counted.omissions

    @property
    def conflicts(self) -> tuple[Conflict, ...]:
        """Return the summaries that the records contradict."""
        return self.not_counted.conflicts

    @property
    def tally(self) -> RecordTally:
        """Return the valid records that may not have been counted exactly once."""
        return self.not_counted.tally

    @property
    def memory(self) -> MemoryState | None:
        """Return how the ledger's memory was found."""
        return self.not_counted.memory


class CommandRun:
    """One call of a command's function: its options, checked, and its findings."""

    def __init__(self, options: Options, names: frozenset[str] = Options.__optional_keys__) -> None:
        if unknown := options.keys() - names:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        ignore = frozenset(explain(rule).id for rule in as_tuple(options.get("ignore", ())))
        require_count("max_findings", limit := options.get("max_findings", DEFAULT_MAX_FINDINGS))
        require_count("jobs", jobs := options.get("jobs", 1), 1)
        if jobs > 1:
            require_main_guard()
        self.ignored, self.log = tuple(sorted(ignore)), FindingLog(ignore, limit)
        self.strict = options.get("strict", False)
        self.now = to_milliseconds(datetime.now(UTC))
        self.latest_ts = self.now + DAY_MS
        """Any later time is in the future, whatever the writer's zone (ruling 20)."""
        self._allow_empty = options.get("allow_empty", False)
        self.jobs, self.progress = jobs, options.get("progress")
        self.other_files: tuple[str, ...] = ()
        """The files in the input's folders that are not read."""
        self.present_name: Callable[[str], str] = str
        """Follows the events that rename agents, in a command that has any."""
        self._agent_names = AgentNames()

    def take(self, found: FoundFiles) -> list[Source]:
        """Return the files to read, and remember the others for the report."""
        self.other_files += tuple(found.passed_over)
        for source in found.sources:
            _logger.info("found %s", source.name)
        for path in found.passed_over:
            _logger.info("passed over %s, which is not named like a log", path)
        return found.sources

    @contextmanager
    def scan(
        self,
        sources: list[Source],
        options: ScanOptions,
        log: FindingLog | None = None,
        *,
        cache: Cache | None = None,
    ) -> Iterator[Scan]:
        """Read and check the sources, into this run's log unless another is given."""
        options = options._replace(latest_ts=self.latest_ts)
        with scanned(sources, options, log or self.log, self.jobs, self.progress, cache) as scan:
            for problem, place in self._agent_names.problems(scan.agents, self.present_name):
                scan.log.add(problem, place)
            yield scan

    def note_agents(self, agents: Iterable[str]) -> None:
        """Take note of a ledger's agents, so that a new spelling of one earns a warning."""
        list(self._agent_names.problems(dict.fromkeys(agents, Place("", 0)), self.present_name))

    def not_counted(self, scan: Scan | None = None) -> NotCounted:
        """Return what the options, and a scan of the input, left out."""
        omissions = Omissions(
            skipped_failures=scan.left_out_failures if scan else 0,
            partly_counted=len(scan.partly_counted - scan.dropped) if scan else 0,
            other_files=self.other_files,
        )
        return NotCounted(
            skipped=scan.left_out if scan else 0,
            omissions=omissions,
            untied_scores=scan.untied_scores if scan else 0,
            ignored=self.ignored,
        )

    @property
    def errors(self) -> int:
        """Return how many errors have been found."""
        return self.log.by_severity[Severity.ERROR]

    @property
    def failing_warnings(self) -> int:
        """Return how many warnings fail the run. Only a strict run has any."""
        return self.log.by_severity[Severity.WARNING] if self.strict else 0

    def refusal(self, message: str) -> InvalidInputError:
        """Return an error that carries the findings so far."""
        return InvalidInputError(message, self.log.findings())

    def require_no_errors(self) -> None:
        """Refuse an input with errors."""
        if self.errors:
            broken = {each.rule for each in self.log.findings() if each.severity is Severity.ERROR}
            ignoring = " ".join(f"--ignore {rule}" for rule in sorted(broken))
            raise self.refusal(
                f"the input has {counted(self.errors, 'error')}. Fix them, leave those records "
                f"out with --skip-invalid, or accept such faults with {ignoring}"
            )

    def require_no_failing_warnings(self) -> None:
        """Refuse an input with warnings, if strict."""
        if self.failing_warnings:
            found = counted(self.failing_warnings, "warning")
            raise self.refusal(f"the input has {found}, and --strict was given")

    def require_clean_if_strict(self, not_counted: NotCounted) -> None:
        """Refuse an input with warnings or conflicts, if strict."""
        self.require_no_failing_warnings()
        if self.strict and not_counted.conflicts:
            contradicted = counted(len(not_counted.conflicts), "summary")
            raise self.refusal(f"the records contradict {contradicted}, and --strict was given")

    def require_some(
        self, found: object, lack: str, hint: str = "; --allow-empty accepts that"
    ) -> None:
        """Refuse an input that lacks what was sought, unless `allow_empty` is set."""
        if not found and not self._allow_empty:
            if self.other_files:
                lack += f" (not named like logs, so not read: {some_names(self.other_files)})"
            raise self.refusal(lack + hint)

    def require_agents(self, wanted: Iterable[str], found: Collection[str]) -> None:
        """Refuse a name that matches no agent, which is more likely a typo than good news."""
        for agent in wanted:
            self.require_some(agent in found, f"the input has nothing from agent {agent!r}")


def as_tuple(values: Iterable[str]) -> tuple[str, ...]:
    """Take a lone string for one value, rather than for its characters."""
    return (values,) if isinstance(values, str) else tuple(values)


def name_of_input(sources: list[Source]) -> str:
    """Name an input in a message."""
    if not sources:
        return "the input, which has no .jsonl, .ndjson or .json file"
    if sources == [STDIN]:
        return f"{STDIN.name} (did the command before it in the pipe fail?)"
    return sources[0].name if len(sources) == 1 else counted(len(sources), "file")
