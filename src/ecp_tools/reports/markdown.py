"""Renders results as GitHub Markdown, for a step summary or a pull request.

Users' text always goes in code spans: nothing else also stops mentions and automatic links.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from typing import TypeVar

from ecp_tools.analysis.compare import ComparisonVerdict
from ecp_tools.analysis.monitoring.results import MonitoredAgent
from ecp_tools.analysis.trends.assessment import AgentDrift
from ecp_tools.api.audit import AuditResult
from ecp_tools.api.compare import ComparisonResult
from ecp_tools.api.drift import DriftResult
from ecp_tools.api.monitor_result import MonitorResult
from ecp_tools.api.report import ReportResult
from ecp_tools.ledger.audit import AuditedSession
from ecp_tools.ledger.seal_audit import SealChange
from ecp_tools.model.text import counted, printable
from ecp_tools.reports import (
    audit_tally,
    comparison,
    figures,
    gates,
    monitor_tally,
    phrases,
    prose,
    seals,
    stories,
)
from ecp_tools.reports.event_settings import settings_lines

_SPARKLINE_WIDTH = 20
_MAX_COMMENT_CHARACTERS = 65_536  # as many as GitHub takes
_MAX_STORY_CHARACTERS, _MAX_TABLE_CHARACTERS, _MAX_FINDINGS = 36_000, 20_000, 10
_CUT = "\n\nCut short, to fit into a comment. `--format json` has all.\n"

_Result = TypeVar("_Result")


def _within_a_comment(view: Callable[[_Result], Iterator[str]]) -> Callable[[_Result], str]:
    """Keep a report within the limit even where its names are very long."""

    @wraps(view)
    def shortened(result: _Result) -> str:
        parts = list(view(result))
        fitting = _as_many_as_fit(parts, _MAX_COMMENT_CHARACTERS - len(_CUT))
        return "".join(fitting) + _CUT * (len(fitting) < len(parts))

    return shortened


@_within_a_comment
def drift(result: DriftResult) -> Iterator[str]:
    """Yield what happened to each agent that is not fine, then a table of the fleet."""
    yield f"### Agent drift: {prose.drift_outcome(result)}\n\n"
    yield f"{prose.drift_tally(result)}. {prose.drift_period(result)}.\n\n"
    told = [(a, text) for a in result.agents if (text := prose.explanation(a, result, _code))]
    notes = _as_many_as_fit(
        (f"- {_code(a.agent)}: {text}\n" for a, text in told), _MAX_STORY_CHARACTERS
    )
    yield from notes
    if len(notes) < len(told):
        yield f"\nNot told: what happened to {counted(len(told) - len(notes), 'agent')}.\n"
    yield "\n" * bool(told)
    yield _row(["Agent", "Sessions", "Delivery", "Now", "Mean", "Slope", "Verdict", "Failed gates"])
    yield _row(["---", "--:", "---", "--:", "--:", "--:", "---", "---"])
    yield from _rows_that_fit(list(map(_drift_row, result.agents)), "agent")
    if advice := prose.advice(result):
        yield f"\n{advice}\n"
    yield f"\n{gates.of_drift(result, _code)}\n"


def _drift_row(agent: AgentDrift) -> str:
    return _row(
        [
            _code(agent.agent),
            f"{agent.window:,}",
            prose.sparkline(agent, _SPARKLINE_WIDTH),
            phrases.number(agent.delivery, ".2f"),
            phrases.number(agent.avg_delivery_score, ".2f"),
            phrases.slope(agent.slope, agent.window),
            f"**{agent.verdict}**" if agent.failed_gates else agent.verdict,
            ", ".join(agent.failed_gates),
        ]
    )


@_within_a_comment
def monitor(result: MonitorResult) -> Iterator[str]:
    """Yield the stories, new ones first if not all fit, then a table of the fleet."""
    yield f"### Agent monitor: {monitor_tally.outcome(result)}\n\n"
    yield f"{monitor_tally.tally(result)}.\n\n"
    for note in monitor_tally.notes(result, _code):
        yield f"> {note.text}\n\n"
    told = [(each, text) for each in result.agents if (text := "".join(_stories(each, result)))]
    if sum(len(text) for _, text in told) > _MAX_STORY_CHARACTERS:
        told.sort(key=lambda pair: not any(story.is_new for story in pair[0].stories))
    shown = _as_many_as_fit([text for _, text in told], _MAX_STORY_CHARACTERS)
    yield from shown
    if len(shown) < len(told):
        yield f"Not told: the stories of {counted(len(told) - len(shown), 'agent')}.\n\n"
    yield _row(["Agent", "Status", "Days", "Delivery now", "Last seen"])
    yield _row(["---", "---", "--:", "--:", "---"])
    yield from _rows_that_fit(list(map(_monitor_row, result.agents)), "agent")
    for finding in monitor_tally.notable_findings(result)[:_MAX_FINDINGS]:
        what = f"{finding.path}:{finding.line}: {finding.rule}: {phrases.what_is_wrong(finding)}"
        yield f"\n- {_code(what)}"
    yield f"\n\n{' '.join(monitor_tally.coverage(result, _code))}\n"


def _stories(agent: MonitoredAgent, result: MonitorResult) -> Iterator[str]:
    standing = stories.standing(agent, result) if agent.failed_gates else ()
    sentences = [*standing, *stories.recent_history(agent, result, _code)]
    if agent.stories or sentences:
        yield f"#### {_code(agent.agent)}\n\n"
    for story in agent.stories:
        for alarm, text in stories.tell(story, _code):
            yield f"- {'**NEW:** ' * alarm.is_new}{text}\n"
        # Every line starts with a key or a bracket, so no name can close the fence.
        settings = "\n".join(settings_lines(story.event))
        yield f"\n{stories.invitation(story, result, _code)}\n\n```toml\n{settings}\n```\n\n"
    yield from (f"{sentence}\n\n" for sentence in sentences)


def _monitor_row(agent: MonitoredAgent) -> str:
    status = f"**{agent.status}**" if agent.fails else agent.status
    delivery, seen = phrases.number(agent.delivery, ".2f"), phrases.minute(agent.last_seen)[:10]
    return _row([_code(agent.agent), status, f"{agent.days:,}", delivery, seen])


def _as_many_as_fit(texts: Iterable[str], characters: int) -> list[str]:
    fitting = []
    for text in texts:
        if (characters := characters - len(text)) < 0:
            break
        fitting.append(text)
    return fitting


@_within_a_comment
def audit(result: AuditResult) -> Iterator[str]:
    """Yield the tally and the seals, then each session that is not verified, failures first."""
    yield f"### Audit: {audit_tally.outcome(result)}\n\n"
    yield f"{audit_tally.tally(result)}.\n"
    for seal in result.seals:
        yield f"\nThe seal {_code(seal.path)} {seals.standing(seal)}\n"
    changes, failed = [each for seal in result.seals for each in seal.changes], set(result.failed)
    excused = [each for each in result.sessions if each.reason and each not in failed]
    rows = [
        *(_session_row(each, f"**{each.change}**") for each in changes),
        *(_session_row(each, f"**{each.status}**") for each in result.failed),
        *(_session_row(each, each.status) for each in excused),
    ]
    if rows:
        yield "\n" + _row(["Session", "Agent", "Started (UTC)", "Status", "Reason"])
        yield _row(["---"] * 5)
        yield from _rows_that_fit(rows, "session", _MAX_STORY_CHARACTERS)
    if changes:
        yield f"\n{seals.HINT}\n"


def _session_row(session: AuditedSession | SealChange, status: str) -> str:
    started = phrases.minute(session.session_start)
    return _row(
        [_code(session.id), _code(session.agent), started, status, _code(session.reason or "")]
    )


def report(result: ReportResult) -> Iterator[str]:
    """Yield the table with its total, then what it does not show."""
    keys = [key.capitalize() for key in result.group_by]
    yield _row([*keys, *figures.TITLES])
    yield _row(["---"] * len(keys) + ["--:"] * len(figures.TITLES))
    for row in result.rows:
        names = (figures.NO_NAME if name is None else _code(name) for name in row.group.values())
        yield _row([*names, *figures.cells(row, result)])
    total = ["Total", *[""] * (len(keys) - 1), *figures.cells(result.total, result)]
    yield _row(cell and f"**{cell}**" for cell in total)
    yield from (f"\n> {note}\n" for note in figures.notes(result, _code))
    yield f"\n{figures.period(result)}.\n"


@_within_a_comment
def compare(result: ComparisonResult) -> Iterator[str]:
    """Yield the verdict, the arms, a row for each metric, and the notes."""
    conclusion = comparison.conclusion(result)
    yield f"### Comparison: {result.verdict}\n\n{phrases.capitalized(conclusion)}.\n\n"
    yield f"- Control: {comparison.arm(result.control, _code)}\n"
    yield f"- Candidate: {comparison.arm(result.candidate, _code)}\n\n"
    yield _row(comparison.TITLES) + _row(["---", "--:", "--:", "--:", "--:", "---"])
    for each in result.metrics:
        is_worse = each.verdict is ComparisonVerdict.WORSE
        yield _row([*comparison.cells(each), f"**{each.verdict}**" if is_worse else each.verdict])
    yield from (f"\n> {note}\n" for note in comparison.notes(result, _code))
    yield f"\n{comparison.method(result, _code)}\n"


def failure(command: str, message: str) -> str:
    """Render a run that could not be done."""
    return f"### ecp {command}: failed\n\nThe run could not be done: {_code(message)}\n"


def _row(cells: Iterable[str]) -> str:
    # Parsers disagree on a backslash before an escaped pipe, so that one is spelt out.
    escaped = (cell.replace("\\|", "\\x5c|").replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(escaped)} |\n"


def _rows_that_fit(
    rows: Sequence[str], noun: str, characters: int = _MAX_TABLE_CHARACTERS
) -> Iterator[str]:
    yield from (listed := _as_many_as_fit(rows, characters))
    if more := len(rows) - len(listed):
        yield f"\nNot listed: {counted(more, noun)}. `--format json` has all.\n"


def _code(text: str) -> str:
    text = printable(text)
    if "`" not in text and text.strip() == text != "":
        return f"`{text}`"
    fence = "`" * (1 + max(map(len, re.findall("`*", text))))
    return f"{fence} {text} {fence}"
