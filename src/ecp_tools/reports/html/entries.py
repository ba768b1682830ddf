"""Defines what a page says of one agent, whichever command judged it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from ecp_tools.analysis.trends.causes import Cause
from ecp_tools.reports.html.evidence import Evidence

Tone: TypeAlias = Literal["bad", "caution", "calm", "good", "plain"]

_LOW_DELIVERY = 0.8
"""The level under which `ecp agents` calls an agent unreliable."""


class Badge(NamedTuple):
    """A standing as a sign and words, so that none relies on its colour."""

    sign: str
    words: str
    tone: Tone


class Sentence(NamedTuple):
    """Something that happened to an agent."""

    text: str
    is_new: bool = False


class Remedy(NamedTuple):
    """Lines to paste into the settings, and what they are for."""

    invitation: str
    lines: Sequence[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One agent's row in the list, and what opens under it."""

    name: str
    tone: Tone
    needs_attention: bool
    badges: Sequence[Badge]
    sentences: Sequence[Sentence]
    scores: Sequence[float]
    """Its recent delivery, oldest first."""
    before: float | None
    """Its delivery before a fall that lasts."""
    now: float | None
    last_seen: int
    facts: dict[str, str]
    evidence: Callable[[], Evidence] | None
    """It takes time and room, so it is made only for the agents that get it."""
    causes: Sequence[Cause] = ()
    remedies: Sequence[Remedy] = ()


def with_low_delivery_shown(entry: Entry, min_delivery: float | None) -> Entry:
    """Draw the eye to an agent that does badly without having fallen or failed a gate."""
    is_low = entry.now is not None and entry.now < (min_delivery or _LOW_DELIVERY)
    if not is_low or entry.before is not None or entry.tone == "bad":
        return entry
    advice = " That fails no gate; --min-delivery sets one." if min_delivery is None else ""
    remark = f"Delivery is only {entry.now:.2f}.{advice}"
    return replace(
        entry,
        tone="caution",
        needs_attention=True,
        badges=[*entry.badges, Badge("◆", "Low delivery", "caution")],
        sentences=[*entry.sentences, Sentence(remark)],
    )
