"""Results as a person reads them in a terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator

from ecp_tools.api.auditing import AuditResult
from ecp_tools.api.drifting import DriftResult
from ecp_tools.api.ranking import AgentsResult
from ecp_tools.api.summarizing import SummaryResult
from ecp_tools.api.validating import ValidationResult
from ecp_tools.findings import Finding
from ecp_tools.reports import prose
from ecp_tools.reports.terminal import Line, Styled, paragraph, table
from ecp_tools.rules import Rule, Severity
from ecp_tools.sessions.audit import AuditStatus
from ecp_tools.sessions.ledger import Conflict
from ecp_tools.text import counted
from ecp_tools.trends.verdicts import Verdict

_SPARKLINE_WIDTH = 15
_SEVERITY_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}
_VERDICT_STYLES = {
    Verdict.DEGRADING: "bold red",
    Verdict.WATCH: "yellow",
    Verdict.RECOVERED: "cyan",
    Verdict.IMPROVING: "green",
    Verdict.STABLE: "green",
    Verdict.INSUFFICIENT_DATA: "dim",
}


def findings(shown: Iterable[Finding], *, hints: bool = True) -> Iterator[Line]:
    """A line for each finding, and a hint after the first of each rule."""
    hinted = set()
    for finding in shown:
        label = Styled(f"{finding.severity}[{finding.rule}]", _SEVERITY_STYLES[finding.severity])
        yield [f"{finding.path}:{finding.line}: ", label, " ", prose.what_is_wrong(finding)]
        if finding.rule not in hinted and (hints or finding.severity is Severity.ERROR):
            hinted.add(finding.rule)
            yield from paragraph(f"hint: {finding.hint}", "dim", indent="  ")


def validation(result: ValidationResult) -> Iterator[Line]:
    """The findings, how many more there are, and the tally."""
    yield from findings(result.findings)
    unseen = Counter(result.rules)
    for finding in result.findings:
        unseen[finding.rule] -= finding.count
    for rule, number in (+unseen).items():
        yield [f"... and {number:,} more of {rule}; --max-findings 0 shows all"]
    yield _outcome(result.ok, prose.validation_tally(result))


def summaries(result: SummaryResult) -> Iterator[Line]:
    """A row for each session."""
    rows: Iterable[Line] = (
        [
            summary.agent or "-",
            prose.minute(summary.session_start),
            f"{summary.record_count:,}",
            f"{summary.delivery_score:.2f}",
            f"{summary.calibration_flag_rate:.2f}",
        ]
        for summary in result.summaries
    )
    figures = ("RECORDS", "DELIVERY", "HEDGED")
    yield from table(("AGENT", "START (UTC)", *figures), rows, right=figures)


def ledger_update(ledger: str, result: SummaryResult) -> Line:
    """What an update did."""
    rebuilt = f", {result.rebuilt:,} rebuilt" if result.rebuilt else ""
    added = counted(result.added, "session")
    return [
        f"{ledger}: {added} added, {result.extended:,} extended{rebuilt}, "
        f"{result.unchanged:,} left alone"
    ]


def conflicts(found: Iterable[Conflict], *, fatal: bool) -> Iterator[Line]:
    """The summaries that the records contradict, and what to do about each."""
    label = Styled("conflict", _SEVERITY_STYLES[Severity.ERROR if fatal else Severity.WARNING])
    for conflict in found:
        yield [label, f": session {conflict.id} of {conflict.agent}: {conflict.reason}"]
        hint = (
            "If the records are right, `ecp summarize --ledger FILE --rebuild` recomputes it."
            if conflict.can_rebuild
            else "Restore the session's own records to rebuild it, or remove the late ones."
        )
        yield from paragraph(f"hint: {hint}", "dim", indent="  ")


def drift(result: DriftResult) -> Iterator[Line]:
    """A row for each agent, with a sentence under those that are not fine."""
    rows: Iterable[Line] = (
        [
            agent.agent,
            f"{agent.window:,}",
            prose.sparkline(agent, _SPARKLINE_WIDTH),
            prose.number(agent.avg_delivery_score, ".2f"),
            prose.number(agent.slope, "+z.4f"),
            Styled(agent.verdict, _VERDICT_STYLES[agent.verdict]),
        ]
        for agent in result.agents
    )
    titles = ("AGENT", "SESSIONS", "DELIVERY", "MEAN", "SLOPE", "VERDICT")
    header, *lines = table(titles, rows, right=("SESSIONS", "MEAN", "SLOPE"))
    yield header
    for agent, line in zip(result.agents, lines, strict=True):
        yield line
        if sentences := prose.explanation(agent):
            yield from paragraph(sentences, "red" if agent.failed_gates else "dim", indent="  ")
    yield []
    yield from paragraph(prose.advice(result))
    yield [prose.drift_period(result)]
    yield _outcome(result.ok, prose.drift_tally(result))


def audit(result: AuditResult) -> Iterator[Line]:
    """Each session that fails or was only counted, and the tally."""
    failed = set(result.failed)
    for session in result.sessions:
        if session in failed or session.status is AuditStatus.COUNTS_ONLY:
            label = Styled(session.status, "bold red" if session in failed else "yellow")
            when = prose.minute(session.session_start)
            yield [label, f": session {session.id} of {session.agent}, started {when} UTC"]
            yield [f"  {session.reason}"]
    yield _outcome(result.ok, prose.audit_tally(result))


def agents(result: AgentsResult) -> Iterator[Line]:
    """A row for each agent."""
    rows: Iterable[Line] = (
        [
            agent.agent,
            f"{agent.sessions:,}",
            f"{agent.avg_delivery_score:.3f}",
            Styled(prose.number(agent.delivery_trend, "+z.4f"), "red" * agent.is_degrading),
            prose.minute(agent.last_seen)[:10],
            Styled("yes" if agent.reliable else "no", "green" if agent.reliable else "red"),
            Styled("degrading" * agent.is_degrading, "red"),
        ]
        for agent in result.agents
    )
    figures = ("SESSIONS", "DELIVERY", "TREND")
    yield from table(("AGENT", *figures, "LAST SEEN", "RELIABLE", ""), rows, right=figures)


def agent_names(result: AgentsResult) -> Iterator[Line]:
    """One name a line."""
    return ([agent.agent] for agent in result.agents)


def rule(described: Rule) -> Iterator[Line]:
    """A rule's cause and remedy."""
    yield [Styled(f"{described.severity}[{described.id}]", _SEVERITY_STYLES[described.severity])]
    for text in (described.cause, f"What to do: {described.remedy}"):
        yield []
        yield from paragraph(text)


def rule_list(catalogue: Iterable[Rule]) -> Iterator[Line]:
    """Every rule with its cause."""
    for each in catalogue:
        yield [Styled(f"{each.severity}[{each.id}]", _SEVERITY_STYLES[each.severity])]
        yield from paragraph(each.cause, indent="  ")


def _outcome(ok: bool, tally: str) -> Line:
    return [Styled("OK", "bold green") if ok else Styled("FAILED", "bold red"), f": {tally}"]
