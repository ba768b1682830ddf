"""Turns calls into records, and counts what the records cannot say."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from ecp_tools.importing.calls import Call, Lack
from ecp_tools.importing.prices import estimated_cost
from ecp_tools.importing.records import record_of
from ecp_tools.model.actions import JsonObject
from ecp_tools.protocol.actions import MODEL_CALL

_NO_MODEL = "(no model)"


@dataclass(slots=True)
class Recorder:
    """The options of one import, and the counts of the calls so far."""

    agent_name: str | None
    agent_from: str | None
    estimate_cost: bool
    actions: Counter[str] = field(default_factory=Counter)
    lacking: Counter[Lack] = field(default_factory=Counter)
    estimated: int = 0
    unpriced: Counter[str] = field(default_factory=Counter)

    def record(self, call: Call) -> JsonObject:
        """Count a call, and return its record."""
        self.actions[call.action] += 1
        for lack in self._lacks(call):
            self.lacking[lack] += 1
        return record_of(call, self.agent_name, self._estimate(call))

    def _lacks(self, call: Call) -> Iterator[Lack]:
        if self.agent_from and not call.caller.chosen_agent:
            yield Lack.AGENT_FROM
        if call.hides_failures:
            yield Lack.FAILURES
        if call.action == MODEL_CALL and not call.outcome.failed:
            if call.usage is None:
                yield Lack.TOKENS
            if not call.outcome.has_finish_reason:
                yield Lack.FINISH_REASON

    def _estimate(self, call: Call) -> float | None:
        if not self.estimate_cost or call.usage is None or call.cost_usd is not None:
            return None
        cost = estimated_cost(call, call.usage)
        if cost is None:
            self.unpriced[call.model or _NO_MODEL] += 1
        else:
            self.estimated += 1
        return cost
