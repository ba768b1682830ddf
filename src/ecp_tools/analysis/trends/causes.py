"""Finds the flags and models that changed along with delivery."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ecp_tools.analysis.trends.steps import step_p_value
from ecp_tools.analysis.trends.weighting import effective_sizes, overdispersion

# The chance of blaming anything when nothing changed, shared among the candidates.
_ALPHA = 0.005
# Large sessions make trifles significant.
_MIN_RISE = 0.01
_MIN_SESSIONS = 3
# Clearing a model takes less evidence than blaming it.
_REASONABLE_DOUBT = 0.05

_Counts = Sequence[tuple[int, int]]
"""For each session, a number of records and how many of those have some property."""


class SessionCounts(NamedTuple):
    """What one session's records consist of."""

    records: int
    flags: Mapping[str, int]
    models: Mapping[str, tuple[int, int]]
    """For each model, how many records it made and how many of those failed."""


@dataclass(frozen=True, slots=True)
class Cause:
    """A flag or a model that became more common when delivery fell.

    `before` and `after` are its share of the records on either side of the change. It is a lead
    to follow, not proof.
    """

    kind: Literal["flag", "model"]
    name: str
    before: float
    after: float


def find_causes(before: Sequence[SessionCounts], after: Sequence[SessionCounts]) -> list[Cause]:
    """Return the flags and models that rose well beyond noise, largest rise first."""
    flags = {name for session in after for name in session.flags}
    models = {name for session in after for name in session.models}
    level = _ALPHA / max(1, len(flags) + len(models))
    causes = [*_flag_causes(before, after, flags, level), *_model_causes(before, after, level)]
    return sorted(causes, key=lambda cause: (cause.before - cause.after, cause.kind, cause.name))


def _flag_causes(
    before: Sequence[SessionCounts], after: Sequence[SessionCounts], names: set[str], level: float
) -> Iterator[Cause]:
    for name in names:
        old, new = _flagged(before, name), _flagged(after, name)
        if _is_higher(new, old, level):
            yield Cause("flag", name, _rate(old), _rate(new))


def _model_causes(
    before: Sequence[SessionCounts], after: Sequence[SessionCounts], level: float
) -> Iterator[Cause]:
    # A session that names no models says nothing about their shares.
    before, after = (
        [session for session in before if session.models],
        [session for session in after if session.models],
    )
    for name in _common_models(after):
        old, new = _served(before, name), _served(after, name)
        if _is_higher(new, old, level) and _fails_more(name, before, after, level):
            yield Cause("model", name, _rate(old), _rate(new))


def _common_models(sessions: Sequence[SessionCounts]) -> list[str]:
    """Name the models with a share large enough to have risen, which bounds their number."""
    served: Counter[str] = Counter()
    for session in sessions:
        served.update({name: records for name, (records, _) in session.models.items()})
    least = _MIN_RISE * served.total()
    return [name for name, records in served.items() if records >= least]


def _fails_more(
    name: str, before: Sequence[SessionCounts], after: Sequence[SessionCounts], level: float
) -> bool:
    """Say whether a model's records since the change fail more often than other models' do."""
    others_before, others_after = _other_failures(before, name), _other_failures(after, name)
    # After a complete switch only the past is left to compare with. But if the other models got
    # worse too, their past would make this one look guilty.
    all_got_worse = _is_higher(others_after, others_before, _REASONABLE_DOUBT)
    others = others_after if all_got_worse else [*others_before, *others_after]
    return _is_higher(
        [session.models[name] for session in after if name in session.models], others, level
    )


def _flagged(sessions: Sequence[SessionCounts], name: str) -> _Counts:
    return [(session.records, session.flags.get(name, 0)) for session in sessions]


def _served(sessions: Sequence[SessionCounts], name: str) -> _Counts:
    return [(session.records, session.models.get(name, (0, 0))[0]) for session in sessions]


def _other_failures(sessions: Sequence[SessionCounts], name: str) -> _Counts:
    others = [
        [pair for model, pair in session.models.items() if model != name] for session in sessions
    ]
    return [
        (sum(records for records, _ in pairs), sum(failed for _, failed in pairs))
        for pairs in others
    ]


def _rate(counts: _Counts) -> float:
    hits = sum(min(hits, records) for records, hits in counts)
    return hits / sum(records for records, _ in counts)


def _is_higher(counts: _Counts, baseline: _Counts, level: float) -> bool:
    """Say whether a rate exceeds the baseline by more than the scatter of sessions explains."""
    (old_sizes, old_rates), (new_sizes, new_rates) = _columns(baseline), _columns(counts)
    sizes, rates = old_sizes + new_sizes, old_rates + new_rates
    if not old_sizes or not new_sizes or len(sizes) < _MIN_SESSIONS:
        return False
    if _rate(counts) - _rate(baseline) < _MIN_RISE:
        return False
    correlation = max(overdispersion(old_sizes, old_rates), overdispersion(new_sizes, new_rates))
    return step_p_value(effective_sizes(sizes, correlation), rates, at=len(old_sizes)) < level


def _columns(counts: _Counts) -> tuple[list[int], list[float]]:
    """Return the sizes and the rates of the sessions that have any records."""
    sizes = [records for records, _ in counts if records]
    return sizes, [min(1.0, hits / records) for records, hits in counts if records]
