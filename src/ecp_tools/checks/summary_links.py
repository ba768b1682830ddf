"""Puts each agent's summaries in order, and checks their links (rulings 16 and 19)."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ecp_tools.checks.graph import find_roots
from ecp_tools.checks.repeats import repeat_problem
from ecp_tools.model import rules
from ecp_tools.model.findings import FindingLog, Place, Problem, quote
from ecp_tools.protocol.summaries import SessionSummary

_FIELD = "prev_session"
_START = Problem(rules.SESSION_START, _FIELD, "the agent's history begins before the input does")
_UNLINKED = Problem(rules.SESSION_UNLINKED, _FIELD, "is absent, so time gives the order")
_CYCLE = Problem(rules.SESSION_CYCLE, _FIELD, "leads back to this summary")


class Located(NamedTuple):
    """A summary and its place in the input."""

    summary: SessionSummary
    place: Place


def distinct(entries: Iterable[Located], log: FindingLog) -> tuple[list[Located], set[str]]:
    """Return the first summary with each id, and the ids whose conflict counts as an error."""
    firsts: dict[str, Located] = {}
    disputed = set()
    for entry in entries:
        if (first := firsts.setdefault(entry.summary.id, entry)) is not entry:
            same = first.summary.to_dict() == entry.summary.to_dict()
            if log.add(repeat_problem(first.place, same_content=same), entry.place):
                disputed.add(entry.summary.id)
    return list(firsts.values()), disputed


def histories(entries: list[Located], log: FindingLog) -> dict[str, list[SessionSummary]]:
    """Return each agent's summaries, oldest first, with agents in order of code point."""
    entries = sorted(entries, key=lambda entry: (entry.summary.session_start, entry.summary.id))
    ordered = {}
    for agent, members in sorted(_by_agent(entries).items()):
        in_order, problems = _follow_links(members)
        ordered[agent] = [entry.summary for entry in in_order]
        for problem, place in problems:
            log.add(problem, place)
    return ordered


def _parents(entries: list[Located]) -> list[int]:
    positions = {entry.summary.id: index for index, entry in enumerate(entries)}
    return [positions.get(entry.summary.prev_session or "", -1) for entry in entries]


def _by_agent(entries: list[Located]) -> dict[str, list[Located]]:
    """Group summaries by agent. One that names no agent takes the agent of its chain.

    Those with neither an agent nor any link make up one group.
    """
    roots: list[int] = []
    names: dict[int, str] = {}
    if not all(entry.summary.agent for entry in entries):
        roots = list(find_roots(_parents(entries))[0])
        for root, entry in zip(roots, entries, strict=True):
            if entry.summary.agent:
                names.setdefault(root, entry.summary.agent)
        sizes = Counter(roots)
        unnamed = [root for root in sizes if root not in names]
        lone = [r for r in unnamed if sizes[r] == 1 and not entries[r].summary.prev_session]
        names |= {root: entries[root].summary.id for root in unnamed}
        names |= dict.fromkeys(lone, entries[lone[0]].summary.id if lone else "")
    groups = defaultdict(list)
    for index, entry in enumerate(entries):
        groups[entry.summary.agent or names[roots[index]]].append(entry)
    return groups


def _follow_links(entries: list[Located]) -> tuple[list[Located], list[tuple[Problem, Place]]]:
    """Put one agent's summaries in the order of their links, and list the links' problems.

    They arrive in order of time, and keep that order unless the links make a single chain.
    """
    parents = _parents(entries)
    successors: dict[int, int] = {}
    problems = [(_CYCLE, entries[index].place) for index in find_roots(parents)[1]]
    for index, parent in enumerate(parents):
        if parent < 0:
            continue
        if (rival := successors.setdefault(parent, index)) != index:
            message = f"names the same summary as {entries[rival].place} does"
            problems.append((Problem(rules.SESSION_FORK, _FIELD, message), entries[index].place))
        # Overlap is no fault: sessions interleave, and a writer may link them as they close.
        elif entries[parent].summary.session_start > entries[index].summary.session_end:
            message = "names a session that starts after this one has ended"
            problem = Problem(rules.INCONSISTENT_SUMMARY, _FIELD, message)
            problems.append((problem, entries[index].place))
    heads = [index for index, parent in enumerate(parents) if parent < 0]
    problems += _head_problems([entries[index] for index in heads])
    order = list(_walk(heads[0], successors)) if len(heads) == 1 else []
    return ([entries[i] for i in order] if len(order) == len(entries) else entries), problems


def _head_problems(heads: list[Located]) -> Iterator[tuple[Problem, Place]]:
    if heads and heads[0].summary.prev_session:
        yield _START, heads[0].place
    for summary, place in heads[1:]:
        if summary.prev_session:
            message = f"{quote(summary.prev_session)} is not among this agent's summaries"
            yield Problem(rules.SESSION_GAP, _FIELD, message), place
        else:
            yield _UNLINKED, place


def _walk(index: int | None, successors: dict[int, int]) -> Iterator[int]:
    while index is not None:
        yield index
        index = successors.get(index)
