"""Words what an import has skipped."""

from collections.abc import Mapping, Sequence

from ecp_tools.importing.calls import Skipped
from ecp_tools.model.text import counted, some_names

_NOUNS = {
    Skipped.OTHER_SPAN: ("other span", ""),
    Skipped.EMBEDDING: ("embedding request", ""),
    Skipped.UNKNOWN_OPERATION: ("span", " of an unknown GenAI operation"),
    Skipped.FAILED_RUN: ("failed agent run", " in which no call failed"),
    Skipped.OTHER_LINE: ("line", " without a call"),
    Skipped.WARMUP: ("warm-up call", ""),
    Skipped.DECLINED_TOOL: ("tool call", " that a person declined"),
    Skipped.PAUSED_TOOL: ("pause", " of a tool for a person"),
    Skipped.UNFINISHED_CALL: ("call", " with no result yet"),
    Skipped.ANSWER_WITHOUT_USAGE: ("answer", " that Codex logged without usage"),
    Skipped.LOGS_OR_METRICS: ("export", " of logs or metrics"),
    Skipped.ECP_RECORD: ("ECP record", " (no import needed)"),
    Skipped.UNKNOWN_LINE: ("line", " of no known source"),
    Skipped.OTHER_FILE: ("file", " of no known source"),
    Skipped.UNOPENED: ("path", " left unopened"),
    Skipped.DAMAGED: ("damaged line", ""),
}


def what_was_skipped(skipped: Mapping[str, int], paths: Mapping[str, Sequence[str]]) -> str:
    """List each reason with its count, and name the first files."""
    parts = []
    for reason, (noun, rest) in _NOUNS.items():
        if number := skipped.get(reason):
            names = f" ({some_names(paths[reason])})" if reason in paths else ""
            parts.append(counted(number, noun) + rest + names)
    return ", ".join(parts)
