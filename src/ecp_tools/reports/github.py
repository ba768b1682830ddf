"""Renders results as GitHub Actions annotations."""

from collections.abc import Iterator

from ecp_tools.api.drifting import DriftResult
from ecp_tools.api.validating import ValidationResult
from ecp_tools.reports import phrases, prose
from ecp_tools.reports.names import relative_path
from ecp_tools.rules import Severity
from ecp_tools.text import printable
from ecp_tools.trends.verdicts import Verdict

_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.NOTE: "notice"}
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def validation(result: ValidationResult) -> Iterator[str]:
    """Yield an annotation for each finding, then the tally."""
    for finding in result.findings:
        yield _command(
            _LEVELS[finding.severity],
            f"{phrases.what_is_wrong(finding)}\n{finding.hint}",
            file=relative_path(finding.path),
            line=str(finding.line),
            title=finding.rule,
        )
    yield f"{'OK' if result.ok else 'FAILED'}: {phrases.validation_tally(result)}\n"


def drift(result: DriftResult) -> Iterator[str]:
    """Yield an annotation for each agent that is not fine, then the tally."""
    for agent in result.agents:
        if message := prose.explanation(agent, str):
            is_watched = agent.verdict is Verdict.WATCH
            level = "error" if agent.failed_gates else "warning" if is_watched else "notice"
            # A job's log shows the message without its title.
            yield _command(
                level, f"{agent.agent}: {message}", title=f"{agent.agent}: {agent.verdict}"
            )
    outcome = "OK" if result.ok else "FAILED"
    yield f"{outcome}: {prose.drift_tally(result)}; {prose.drift_period(result)}\n"


def _command(level: str, message: str, **properties: str) -> str:
    pairs = (f"{key}={value.translate(_PROPERTY_ESCAPES)}" for key, value in properties.items())
    return printable(f"::{level} {','.join(pairs)}::{message.translate(_MESSAGE_ESCAPES)}") + "\n"
