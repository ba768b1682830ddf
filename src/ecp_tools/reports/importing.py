"""Words what an import counted, and what it left out."""

from collections.abc import Iterator

from ecp_tools.api.importing import ImportResult
from ecp_tools.importing.calls import Lack, Skipped, what_was_skipped
from ecp_tools.model.rules import Severity
from ecp_tools.model.text import counted, some_names
from ecp_tools.reports.text import Line, labelled

_MODELS_SHOWN = 20
_LACKS = {
    Lack.TOKENS: "no tokens are stated for {}",
    Lack.FINISH_REASON: "no finish reason is stated for {}, so a cut-off would not show",
    Lack.FAILURES: "the version of Codex that made {} logs no failed or cut-off ones",
}
_MAY_BE_CALLS = (
    Skipped.DAMAGED,
    Skipped.UNKNOWN_OPERATION,
    Skipped.LOST_ATTRIBUTES,
    Skipped.UNREAD_SCORE,
    Skipped.IN_FLIGHT,
)


def notes(result: ImportResult) -> Iterator[Line]:
    """Say what the sources could not tell, so that no one takes silence for success."""
    for lack, wording in _LACKS.items():
        if calls := result.lacking.get(lack):
            yield labelled(Severity.NOTE, wording.format(counted(calls, "model call")))


def closing_line(result: ImportResult) -> Line:
    """Account for all of the input."""
    models, tools = counted(result.llm_calls, "model call"), counted(result.tool_calls, "tool call")
    parts = [
        f"Imported {models} and {tools} from {counted(result.files, 'file')}",
        f"{counted(result.duplicates, 'duplicate')} merged",
    ]
    others = {"run": result.runs, "score": result.scores, "usage record": result.usages}
    if named := [counted(number, noun) for noun, number in others.items() if number]:
        parts[0] += f", with {', '.join(named)}"
    if result.estimated_costs:
        parts.append(f"{counted(result.estimated_costs, 'cost')} estimated")
    parts.append(f"skipped {what_was_skipped(result.skipped, result.skipped_paths) or 'nothing'}")
    return ["; ".join(parts)]


def may_lack_calls(result: ImportResult) -> bool:
    """Say whether what was skipped is worth a word even in a quiet run."""
    return any(reason in result.skipped for reason in _MAY_BE_CALLS)


def warnings(result: ImportResult, agent_from: str | None) -> Iterator[Line]:
    """Say where an option could not do what it was asked."""
    if calls := result.lacking.get(Lack.AGENT_FROM):
        missing = f"{agent_from!r} is missing for {counted(calls, 'call')}"
        yield labelled(Severity.WARNING, f"{missing}; the usual agent's name is used")
    if result.unpriced_models:
        models = [f"{model} ({counted(n, 'call')})" for model, n in result.unpriced_models.items()]
        named = some_names(models, most=_MODELS_SHOWN)
        yield labelled(Severity.WARNING, f"no price is known for {named}")
