"""Warns of agents whose names a reader would take for one."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping

from ecp_tools.model import rules
from ecp_tools.model.findings import Place, Problem, quote

_MOST_SPELLINGS = 20  # compared with each new one, which keeps the time linear


class AgentNames:
    """The spellings that one run has met, in its logs and in its ledger."""

    def __init__(self) -> None:
        self._spellings: dict[str, list[str]] = {}

    def problems(
        self, first_places: Mapping[str, Place], present_name: Callable[[str], str]
    ) -> Iterator[tuple[Problem, Place]]:
        """Yield a warning for each new spelling of a known name, unless a rename joins the two."""
        for name, place in first_places.items():
            known = self._spellings.setdefault(_plain_form(name), [])
            if name in known[:_MOST_SPELLINGS]:
                continue
            if known and present_name(name) not in map(present_name, known[:_MOST_SPELLINGS]):
                yield Problem(rules.SIMILAR_AGENT, "agent", _contrast(name, known[0])), place
            known.append(name)


def _plain_form(name: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold()).strip()


def _contrast(name: str, other: str) -> str:
    if name.strip() == other.strip():
        difference = "outer spaces"
    elif name.strip().casefold() == other.strip().casefold():
        difference = "letter case"
    else:
        difference = "Unicode form"
    return f"{quote(name)} differs from {quote(other)} in {difference}, so they count as two agents"
