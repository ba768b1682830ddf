"""Renders results as GitHub Actions annotations."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ecp_tools.analysis.trends.verdicts import Verdict
from ecp_tools.api.drift import DriftResult
from ecp_tools.api.monitor_result import MonitorResult
from ecp_tools.api.validate import ValidationResult
from ecp_tools.model.findings import Finding
from ecp_tools.model.rules import SDK_DIALECT, Severity
from ecp_tools.model.text import counted, printable
from ecp_tools.reports import gates, monitor_tally, phrases, prose, stories
from ecp_tools.reports.coverage import not_checked
from ecp_tools.reports.event_settings import settings_lines
from ecp_tools.reports.names import relative_path

_SHOWN_OF_EACH_LEVEL = 10  # for one step
_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.NOTE: "notice"}
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


class _Annotation(NamedTuple):
    level: str
    message: str
    title: str
    place: tuple[tuple[str, str], ...] = ()


def validation(result: ValidationResult) -> Iterator[str]:
    """Yield an annotation for each finding, then the tally."""
    gaps = "\n".join(gap.sentence for gap in not_checked(result))
    notices = [_Annotation("notice", gaps, "ecp validate")] if gaps else []
    shown = list(result.findings)
    if differences := phrases.sdk_differences(result):
        notices.append(_Annotation("warning", differences, SDK_DIALECT.id))
        shown = [finding for finding in shown if finding.rule != SDK_DIALECT.id]
    yield from _commands([*notices, *map(_of_finding, shown)])
    yield f"{'OK' if result.ok else 'FAILED'}: {phrases.validation_tally(result)}\n"


def drift(result: DriftResult) -> Iterator[str]:
    """Yield an annotation for each agent that is not fine, then the tally."""
    yield from _commands(list(_of_drifting_agents(result)))
    yield f"{gates.of_drift(result)}\n"
    outcome = phrases.headline(prose.drift_outcome(result))
    yield f"{outcome}: {prose.drift_tally(result)}; {prose.drift_period(result)}\n"


def monitor(result: MonitorResult) -> Iterator[str]:
    """Yield annotations with the most important first, since GitHub shows only a few."""
    notes = [
        _Annotation("error" if note.fails else "warning", note.text, "ecp monitor")
        for note in monitor_tally.notes(result, str)
    ]
    coverage = _Annotation("notice", " ".join(monitor_tally.coverage(result, str)), "ecp monitor")
    findings = map(_of_finding, monitor_tally.notable_findings(result))
    # One note of each level says that something is wrong with the run; the stories come next.
    first_notes = list({note.level: note for note in reversed(notes)}.values())
    other_notes = [note for note in notes if note not in first_notes]
    yield from _commands(
        [
            *first_notes,
            coverage,
            *_of_stories(result),
            *_of_standings(result),
            *other_notes,
            *findings,
        ]
    )
    yield f"{phrases.headline(monitor_tally.outcome(result))}: {monitor_tally.tally(result)}\n"


def failure(command: str, message: str) -> str:
    """Render a run that could not be done."""
    return _command(_Annotation("error", message, f"ecp {command} could not be done"))


def _of_drifting_agents(result: DriftResult) -> Iterator[_Annotation]:
    for agent in result.agents:
        if message := prose.explanation(agent, result, str):
            is_watched = agent.verdict is Verdict.WATCH
            level = "error" if agent.failed_gates else "warning" if is_watched else "notice"
            # A job's log shows the message without its title.
            yield _Annotation(level, f"{agent.agent}: {message}", f"{agent.agent}: {agent.verdict}")


def _of_stories(result: MonitorResult) -> Iterator[_Annotation]:
    told = [(agent, story) for agent in result.agents for story in agent.stories]
    for agent, story in sorted(told, key=lambda pair: not pair[1].is_new):
        tellings = [telling.marked for telling in stories.tell(story, str)]
        lines = [*tellings, stories.invitation(story, result, str), *settings_lines(story.event)]
        metrics = ", ".join(alarm.metric for alarm in story.alarms)
        yield _Annotation(
            "error" if story.alarms[0].fails else "warning",
            f"{agent.agent}: " + "\n".join(lines),
            f"{'NEW: ' * story.is_new}{agent.agent}: {metrics}",
        )


def _of_standings(result: MonitorResult) -> Iterator[_Annotation]:
    for agent in result.agents:
        sentences = [*stories.standing(agent, result), *stories.recent_history(agent, result, str)]
        if sentences:
            level = "error" if agent.failed_gates else "notice"
            message = f"{agent.agent}: {' '.join(sentences)}"
            yield _Annotation(level, message, f"{agent.agent}: {agent.status}")


def _of_finding(finding: Finding) -> _Annotation:
    return _Annotation(
        _LEVELS[finding.severity],
        f"{phrases.what_is_wrong(finding)}\n{finding.hint}",
        finding.rule,
        (("file", relative_path(finding.path)), ("line", str(finding.line))),
    )


def _commands(annotations: Sequence[_Annotation]) -> Iterator[str]:
    """Yield every annotation. The last one of a level that GitHub shows counts the others."""
    totals, written = Counter(each.level for each in annotations), Counter[str]()
    for annotation in annotations:
        level = annotation.level
        written[level] += 1
        if written[level] == _SHOWN_OF_EACH_LEVEL and totals[level] > _SHOWN_OF_EACH_LEVEL:
            more = counted(totals[level] - written[level] + 1, f"more {level}")
            yield _command(_Annotation(level, f"The log of this step has {more}.", more))
        yield _command(annotation)


def _command(annotation: _Annotation) -> str:
    level, message, title, place = annotation
    pairs = (
        f"{key}={value.translate(_PROPERTY_ESCAPES)}" for key, value in (*place, ("title", title))
    )
    return printable(f"::{level} {','.join(pairs)}::{message.translate(_MESSAGE_ESCAPES)}") + "\n"
