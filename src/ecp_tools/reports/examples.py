"""Words examples, and links them to their traces."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import quote

from ecp_tools.model.examples import Example
from ecp_tools.model.metrics import DOLLARS, MILLISECONDS, NUMBER, SIGNED
from ecp_tools.model.text import counted, printable
from ecp_tools.reports.report import TRACE_ID, Note, marked

_LONGEST_ID = 100


class _Wording(NamedTuple):
    heading: str
    """In it, {} is "runs" or "sessions"."""
    value: Callable[[float], str] | None = None


def _count_of(noun: str) -> Callable[[float], str]:
    return lambda value: counted(round(value), noun)


def _score(value: float) -> str:
    return f"score {value:z,.0f}" if value == round(value) else f"score {NUMBER.format(value)}"


_WORDINGS = {
    "latest": _Wording("Latest {}"),
    "failed_runs": _Wording("Failed {}"),
    "cancelled_runs": _Wording("Cancelled {}"),
    "failures": _Wording("Worst {}", _count_of("failed call")),
    "failed_calls": _Wording("Worst {}", _count_of("failed call")),
    "provider_errors": _Wording("Worst {}", _count_of("provider error")),
    "hedged": _Wording("Worst {}", _count_of("hedged record")),
    "overconfidence": _Wording("Most overconfident {}", SIGNED.format),
    "cost": _Wording("Dearest {}", DOLLARS.format),
    "tokens": _Wording("Largest {}", _count_of("token")),
    "latency": _Wording("The {} with the slowest calls", MILLISECONDS.format),
    "duration": _Wording("Slowest {}", MILLISECONDS.format),
    "steps": _Wording("Longest {}", _count_of("step")),
    "lowest": _Wording("Lowest-scored {}", _score),
    "highest": _Wording("Highest-scored {}", _score),
    "unused": _Wording("Latest {} without it"),
}


def note_with_examples(note: Note, examples: Sequence[Example], trace_url: str | None) -> Note:
    """End a note with a heading such as "Dearest runs:", and list the examples under it."""
    if not examples:
        return note
    lines = [_example_line(each, trace_url) for each in examples]
    return note._replace(text=f"{note.text} {heading_of(examples)}:", examples=lines)


def _example_line(example: Example, trace_url: str | None) -> str:
    """Describe an example, as in "r1 ($3.74, trace t1)"."""
    details = [value_of(example)]
    if trace_id := example.trace_id:
        details.append(f"trace {marked(shortened(trace_id), _link_to(trace_id, trace_url))}")
    listed = ", ".join(filter(None, details))
    return marked(ids_of(example)[0]) + (f" ({listed})" if listed else "")


def heading_of(examples: Sequence[Example]) -> str:
    """Say what some examples are, and by what they were chosen."""
    tasks = "runs" if all(each.run_id for each in examples) else "sessions"
    return _WORDINGS[examples[0].ranking.figure].heading.format(tasks)


def value_of(example: Example) -> str:
    """Give what makes it an example, if the heading does not say it all."""
    if value := _WORDINGS[example.ranking.figure].value:
        return value(example.value)
    return marked(example.reason) if example.reason else ""


def ids_of(example: Example) -> list[str]:
    """Return its own id, and then that of its session or of its line in the ledger."""
    return [
        shortened(each) for each in (example.run_id, example.session_id, example.summary_id) if each
    ]


def shortened(any_id: str) -> str:
    """Cut an id that is longer than any real one."""
    return any_id if len(any_id) <= _LONGEST_ID else any_id[:_LONGEST_ID] + "…"


def can_link(trace_id: str) -> bool:
    """Say whether an id is safe in an address. Dots alone would climb its path, even if encoded."""
    return printable(shortened(trace_id)) == trace_id and bool(trace_id.strip("."))


def _link_to(trace_id: str, trace_url: str | None) -> str:
    """Return the address of a trace, or "" if it has none."""
    if not (trace_url and can_link(trace_id)):
        return ""
    return trace_url.replace(TRACE_ID, quote(trace_id, safe=""))
