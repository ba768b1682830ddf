"""Renders results as GitHub Markdown, for a step summary or a pull request.

Users' text always goes in code spans: nothing else also stops mentions and automatic links.
"""

import re
from collections.abc import Iterable, Iterator

from ecp_tools.api.auditing import AuditResult
from ecp_tools.api.drifting import DriftResult
from ecp_tools.ledger.audit import AuditStatus
from ecp_tools.reports import phrases, prose
from ecp_tools.text import counted, printable

_SPARKLINE_WIDTH = 20
_MAX_ROWS = 200  # a comment holds 65,536 characters


def drift(result: DriftResult) -> Iterator[str]:
    """Yield what happened to each agent that is not fine, then a table of the fleet."""
    yield _heading("Agent drift", result.ok)
    yield f"{prose.drift_tally(result)}. {prose.drift_period(result)}.\n\n"
    agents = result.agents[:_MAX_ROWS]
    notes = [(agent, text) for agent in agents if (text := prose.explanation(agent, _code))]
    for agent, text in notes:
        yield f"- {_code(agent.agent)}: {text}\n"
    yield "\n" * bool(notes)
    yield _row(["Agent", "Sessions", "Delivery", "Mean", "Slope", "Verdict", "Failed gates"])
    yield _row(["---", "--:", "---", "--:", "--:", "---", "---"])
    for agent in agents:
        yield _row(
            [
                _code(agent.agent),
                f"{agent.window:,}",
                prose.sparkline(agent, _SPARKLINE_WIDTH),
                phrases.number(agent.avg_delivery_score, ".2f"),
                phrases.slope(agent.slope, agent.window),
                f"**{agent.verdict}**" if agent.failed_gates else agent.verdict,
                ", ".join(agent.failed_gates),
            ]
        )
    yield _left_out(len(result.agents), "agent")
    if advice := prose.advice(result):
        yield f"\n{advice}\n"


def audit(result: AuditResult) -> Iterator[str]:
    """Yield the tally, then each session that is not verified, failures first."""
    yield _heading("Audit", result.ok)
    yield f"{prose.audit_tally(result)}.\n"
    failed = set(result.failed)
    open_questions = [each for each in result.sessions if each.status is not AuditStatus.VERIFIED]
    if not open_questions:
        return
    yield "\n" + _row(["Session", "Agent", "Started (UTC)", "Status", "Reason"]) + _row(["---"] * 5)
    for session in sorted(open_questions, key=lambda each: each not in failed)[:_MAX_ROWS]:
        status = f"**{session.status}**" if session in failed else session.status
        started = phrases.minute(session.session_start)
        yield _row([_code(session.id), _code(session.agent), started, status, session.reason or ""])
    yield _left_out(len(open_questions), "session")


def _heading(title: str, ok: bool) -> str:
    return f"### {title}: {'passed' if ok else 'failed'}\n\n"


def _row(cells: Iterable[str]) -> str:
    # Parsers disagree on a backslash before an escaped pipe, so that one is spelt out.
    escaped = (cell.replace("\\|", "\\x5c|").replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(escaped)} |\n"


def _left_out(total: int, noun: str) -> str:
    more = total - _MAX_ROWS
    return f"\nNot listed: {counted(more, noun)}. `--format json` has all.\n" if more > 0 else ""


def _code(text: str) -> str:
    text = printable(text)
    if "`" not in text and text.strip() == text != "":
        return f"`{text}`"
    fence = "`" * (1 + max(map(len, re.findall("`*", text))))
    return f"{fence} {text} {fence}"
