"""Adds up a span of days, as a whole and by model, tool and version."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from ecp_tools.model.days import Component, Day
from ecp_tools.model.totals import Totals


class Span(NamedTuple):
    """The totals of some days."""

    totals: Totals
    components: Mapping[Component, Totals]
    wholes: Mapping[str, int]
    """For each kind of component, the number of records of which it has a share."""

    @classmethod
    def of(cls, days: Sequence[Day]) -> Self:
        """Add up days."""
        rows = defaultdict(list)
        for day in days:
            for component, totals in day.components.items():
                rows[component].append(totals)
        components = {component: Totals.sum(each) for component, each in rows.items()}
        totals = Totals.sum([day.totals for day in days])
        # Only the models' own records tell how many model calls an unsplit summary had.
        named = sum(_records_of(*each) for each in components.items() if each[0].kind == "model")
        with_tool = sum(each.records for (kind, _), each in components.items() if kind == "tool")
        wholes = {
            "model": max(named, totals.model_calls),
            "tool": max(with_tool, totals.tool_calls),
            "version": totals.records,
        }
        return cls(totals, components, wholes)

    def totals_of(self, component: Component) -> Totals:
        """Return the totals of a component, which may have no records here."""
        return self.components.get(component, Totals())

    def share_of(self, component: Component) -> float:
        """Return a model's share of model calls, a tool's of tool calls, or a version's of all."""
        records = _records_of(component, self.totals_of(component))
        return records / self.wholes[component.kind] if records else 0.0


def _records_of(component: Component, totals: Totals) -> int:
    if component.kind == "model":
        return totals.model_calls or totals.records - totals.tool_calls
    return totals.records
