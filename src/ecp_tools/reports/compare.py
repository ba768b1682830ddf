"""Builds the report of `ecp compare`."""

from collections.abc import Iterable, Iterator
from itertools import compress

from ecp_tools.analysis.compare import ComparedMetric, ComparisonVerdict, stating_metric
from ecp_tools.api.compare import ComparedArm, ComparisonResult
from ecp_tools.model.metrics import component_of, is_among, metric_of
from ecp_tools.model.text import counted
from ecp_tools.reports import phrases
from ecp_tools.reports.not_counted import describe_conflicts, describe_not_counted
from ecp_tools.reports.report import Cell, Note, Report, State, Table, marked

_TITLES = ("Metric", "Control", "Candidate", "Difference", "Interval", "Verdict")
_WIDEST_RISE, _WIDEST_FACTOR = 9.99, 999
_NOTABLE_CHANGE_OF_MIX = 0.1
_STATES = {
    ComparisonVerdict.WORSE: State.FAILED,
    ComparisonVerdict.UNDECIDED: State.WARNING,
    ComparisonVerdict.BETTER: State.PASSED,
    ComparisonVerdict.SAME: State.PASSED,
}
_CONCLUSIONS = {
    ComparisonVerdict.WORSE: "the candidate is worse in {}",
    ComparisonVerdict.BETTER: "the candidate is better in {}",
    ComparisonVerdict.SAME: "a loss that counts is ruled out in {}",
    ComparisonVerdict.UNDECIDED: "a loss in {} is neither shown nor ruled out",
}


def compare_report(result: ComparisonResult) -> Report:
    """Describe the arms, each metric, what weakens the comparison, and the verdict."""
    runs_first = sorted(result.metrics, key=lambda each: metric_of(each.metric).per != "run")
    return Report(
        command="compare",
        title="Comparison",
        result=result,
        preface=[f"Control:   {_arm(result.control)}", f"Candidate: {_arm(result.candidate)}"],
        table=Table(_TITLES, list(map(_row, runs_first)), numeric=_TITLES[1:-1]),
        details=[_method(result)],
        notes=[*describe_conflicts(result.conflicts), *map(Note, _notes(result))],
        not_counted=describe_not_counted(result),
        outcome=result.verdict,
        state=_STATES[result.verdict],
        summary=_conclusion(result),
    )


def _arm(described: ComparedArm) -> str:
    """Say what an arm is, and how much of it was compared."""
    work = phrases.runs_and_calls(described.runs, described.records)
    return (
        f"{described.key} {marked(described.value)}, {work} "
        f"in {counted(described.sessions, 'session')} on {counted(described.days, 'day')}"
    )


def _name(metric: str) -> str:
    """Mark the part of a metric's name that is users' text."""
    score = component_of(metric)
    return metric if score is None else metric.removesuffix(score) + marked(score)


def _names(metrics: Iterable[ComparedMetric], separator: str) -> str:
    return separator.join(_name(each.metric) for each in metrics)


def _row(compared: ComparedMetric) -> list[str | Cell]:
    ends = (_difference(compared, end) for end in compared.interval or ())
    return [
        _name(compared.metric),
        _level(compared, compared.control),
        _level(compared, compared.candidate),
        "-" if compared.difference is None else _difference(compared, compared.difference),
        " to ".join(ends) or "-",
        Cell(compared.verdict, _STATES[compared.verdict]),
    ]


def _method(result: ComparisonResult) -> str:
    """Say which days were compared, and which losses count."""
    days = f" {phrases.days(*result.period)}, UTC" if result.period else ""
    return (
        f"Compared {'within the same days' if result.side_by_side else 'across different days'}"
        f"{days}. A loss counts from {result.min_drop:g} in a rate, from "
        f"{100 * result.min_drop:g}% in other scores, and from {100 * result.min_rise:g}% in "
        "latency, tokens and cost. "
        f"Set to fail on: {', '.join(map(_name, result.fail_on))}. "
        f"{phrases.settings_origin(result.settings_file)}"
    )


def _conclusion(result: ComparisonResult) -> str:
    """Say why the whole has its verdict, and what lies outside it."""
    deciding = [each for each in result.metrics if is_among(each.metric, result.fail_on)]
    names = _names((each for each in deciding if each.verdict is result.verdict), " and ")
    parts = [_CONCLUSIONS[result.verdict].format(names)]
    others = (each for each in result.metrics if each not in deciding)
    if worse := [each for each in others if each.verdict is ComparisonVerdict.WORSE]:
        parts.append(f"worse in {_names(worse, ' and ')}, which --fail-on does not name")
    if not result.side_by_side:
        parts.append("a weaker comparison, not side by side")
    return "; ".join(parts)


def _notes(result: ComparisonResult) -> Iterator[str]:
    """Yield what weakens the comparison, and what it left out."""
    if result.period is None:
        yield "Nothing was compared, since the control or the candidate selects no record."
        return
    if not result.side_by_side:
        yield (
            "The two never ran side by side, or only briefly, so this comparison is weaker: "
            "whatever else changed between their days counts as a difference."
        )
    if not result.same_agents and result.control.key != "agent":
        yield "No agent ran both, so this comparison is weaker: their tasks may differ."
    yield from _lacks(result)
    for compared in result.metrics:
        yield from _metric_notes(compared)
    arms = result.control, result.candidate
    shares = [each.tool_calls / each.records for each in arms if each.records]
    if len(shares) == len(arms) and abs(shares[0] - shares[1]) > _NOTABLE_CHANGE_OF_MIX:
        yield (
            f"Tool calls are {shares[0]:.0%} of the control's records and {shares[1]:.0%} of the "
            "candidate's. That alone moves delivery and latency, which count every record."
        )
    for role, each in (("control", result.control), ("candidate", result.candidate)):
        yield from _arm_notes(role, each, result)
    if result.unknown_records:
        yield (
            f"Left out: {counted(result.unknown_records, 'record')} whose summaries do not tell "
            f"the {result.control.key}."
        )
    if result.outage_records:
        yield f"Left out: {counted(result.outage_records, 'record')} in declared outages."


def _lacks(result: ComparisonResult) -> Iterator[str]:
    unit = "sessions" if result.side_by_side else "days"
    reasons = {
        "values": "Not compared, since the input does not give it for both",
        "sessions": f"Too few {unit} to tell a difference from luck, until more days come",
    }
    for lack, reason in reasons.items():
        if metrics := [each for each in result.metrics if each.lacking == lack]:
            yield f"{reason}: {_names(metrics, ', ')}."


def _metric_notes(compared: ComparedMetric) -> Iterator[str]:
    name = _name(compared.metric)
    if any(compared.unstated_calls) and compared.lacking != "values":
        of_control, of_candidate = compared.unstated_calls
        effect = ", so a loss is not ruled out" if compared.lacking == "calls" else ""
        yield (
            f"{counted(of_control, stating_metric(metric_of(compared.metric)).per)} of the control "
            f"and {of_candidate:,} of the candidate state no {name}{effect}."
        )
    if compared.lacking == "overlap":
        yield (
            f"The candidate's records that were left out do worse, with {name} at "
            f"{_level(compared, compared.unmatched_level)}, so a loss is not ruled out."
        )
    if compared.verdict is ComparisonVerdict.WORSE and not compared.is_direction_known:
        line = phrases.direction_line(compared.metric, has_risen=(compared.difference or 0) > 0)
        yield (
            f"It is not known which way {name} is better, so any change is a loss. If this one is "
            f"for the better, add {marked(line)} under [tool.ecp-tools.scores] in the settings."
        )


def _arm_notes(role: str, described: ComparedArm, result: ComparisonResult) -> Iterator[str]:
    if described.unmatched_records:
        shared = compress(["time", "agent"], [result.side_by_side, result.same_agents])
        yield (
            f"Left out: {counted(described.unmatched_records, 'record')} of the {role}, with "
            f"nothing of the same {' and '.join(shared)} to compare them with."
        )
    if described.unserved_calls:
        yield (
            f"The delivery of the {role} counts {counted(described.unserved_calls, 'call')} that "
            "failed at the provider as failed, which a delivery score does not."
        )
    if described.unsplit_records and described.key == "model":
        yield (
            f"For {counted(described.unsplit_records, 'record')} of the {role}, summaries in "
            "format 1 tell only the failures, unless the session had nothing but this model."
        )


def _level(compared: ComparedMetric, value: float | None) -> str:
    if value is None:
        return "-"
    unit = metric_of(compared.metric).unit
    return f"{value:.3f}" if unit.is_score else unit.format(value)


def _difference(compared: ComparedMetric, value: float) -> str:
    """Give an amount's difference as a share of the control's level, if that is not 0."""
    metric = metric_of(compared.metric)
    if metric.unit.is_score:
        return f"{value:+z.3f}"
    if not (metric.scale.is_amount and compared.control):
        return ("-" if value < 0 else "+") + _level(compared, abs(value))
    share = max(-1, value / compared.control)
    if share <= _WIDEST_RISE:
        return f"{share:+z.0%}"
    return f"{1 + share:.3g}x" if 1 + share <= _WIDEST_FACTOR else f">{_WIDEST_FACTOR}x"
