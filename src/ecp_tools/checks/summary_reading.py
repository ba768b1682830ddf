"""Checks one parsed summary, and turns it into a value if it can be used."""

from dataclasses import replace

from ecp_tools.checks import fields
from ecp_tools.checks.options import ScanOptions
from ecp_tools.checks.summaries import has_readable_rows, summary_problems, without_nulls
from ecp_tools.model import rules
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.findings import FindingLog, Place, Problem
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.protocol.summaries import SessionSummary
from ecp_tools.protocol.summary_json import has_own_format, read_overall, summary_from
from ecp_tools.protocol.variants import summary_schema
from ecp_tools.reading.parsing import Parsed


def read_checked_summary(
    parsed: Parsed, place: Place, options: ScanOptions, log: FindingLog
) -> SessionSummary | None:
    """Log a summary's problems, and return it unless they keep it from being used."""
    document, nulls = without_nulls(parsed.value)
    schema = summary_schema()
    problems = fields.schema_problems(document, schema, surrogates=parsed.surrogates)
    is_readable = not problems or all(each.rule is rules.TIMESTAMP_UNIT for each in problems)
    if is_readable:
        problems += fields.future_time(document, "session_end", options.latest_ts, problems)
        problems += summary_problems(document)
        is_readable = not problems or has_readable_rows(document)
    problems += nulls
    problems += fields.repeated_keys(parsed.repeated_keys)
    problems += fields.unknown_fields(document, schema)
    errors = [log.add(each, place) for each in _with_tolerated_scores(problems, document, options)]
    if not is_readable or (any(errors) and options.collect_actions):
        return None
    text = parsed.text.lstrip()
    if nulls or ord("\n") in text or ord("\r") in text:
        text = canonical_json(document, sort_keys=False)
    summary = summary_from(document, text)
    if options.tolerate_scores == "all" and any(map(_is_wrong_score, problems)):
        # A score that is only claimed must not hide the failures that are counted beside it.
        counted = read_overall(document).totals.delivery_score
        return replace(summary, delivery_score=min(summary.delivery_score, counted))
    return summary


def _with_tolerated_scores(
    problems: list[Problem], summary: JsonObject, options: ScanOptions
) -> list[Problem]:
    whose = options.tolerate_scores
    if not problems or whose == "none" or (whose == "external" and has_own_format(summary)):
        return problems
    return [each.as_warning() if each.rule is rules.SCORE_MISMATCH else each for each in problems]


def _is_wrong_score(problem: Problem) -> bool:
    return problem.rule is rules.SCORE_MISMATCH and problem.field == "delivery_score"
