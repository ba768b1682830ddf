"""Defines the network mod. No other module knows OpenAgents' events and registry."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, get_args

from openagents.core.base_mod import BaseMod
from openagents.models.event import Event
from openagents.models.event_response import EventResponse

from ecp_tools.analysis.profiles import AgentBehavioralProfile, best_first, get_reliable_agents
from ecp_tools.integrations.openagents.sessions import (
    Assignments,
    EndedTask,
    ModSettings,
    TaskOutcome,
)
from ecp_tools.integrations.openagents.tracker import Tracker
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.errors import EcpError, InvalidValueError
from ecp_tools.model.times import to_milliseconds

__all__ = ["ReliabilityMod"]

_HEALTH_EVENT = "ecp.agents.health"
_ASSIGNED_EVENT = "task.notification.assigned"
_CANCELED_EVENT = "task.notification.canceled"
_OUTCOME_EVENTS: dict[str, TaskOutcome] = {
    f"task.notification.{o}": o for o in get_args(TaskOutcome)
}
_MIN_DELIVERY = 0.8

_logger = logging.getLogger(__name__)


class ReliabilityMod(BaseMod):  # type: ignore[misc]  # the host has no types
    """Keeps a behavioural profile for each agent, beside the host's registry and never in it."""

    def __init__(self, mod_name: str) -> None:
        super().__init__(mod_name)
        self._assignments = Assignments()
        self._tracker: Tracker | None = None

    def get_reliable_agents(
        self, min_delivery: float = _MIN_DELIVERY, max_age: timedelta | None = None
    ) -> list[AgentBehavioralProfile]:
        """Return the profiles of healthy agents whose delivery is high enough, best first."""
        healthy = [agent for agent, is_healthy in self._health().items() if is_healthy]
        return get_reliable_agents(self._profiles(healthy), min_delivery, max_age)

    def report_outcome(self, agent: str, outcome: TaskOutcome) -> None:
        """Count a task that the network cannot follow. `agent` is a registry id or a remote URL."""
        if outcome not in get_args(TaskOutcome):
            choices = ", ".join(get_args(TaskOutcome))
            raise InvalidValueError(f"outcome must be one of {choices}; got {outcome!r}")
        self._require_tracker().record(EndedTask(self._registry_id(agent), outcome, _now()))

    async def flush(self) -> None:
        """Wait until the history has been read and holds every outcome so far.

        Raises `EcpError` if the file cannot be used. The outcomes then stay in memory.
        """
        await asyncio.wrap_future(self._require_tracker().flush())

    def bind_network(self, network: Any) -> bool:
        """Start tracking, and say whether that worked.

        It never raises, because the host would then skip the mods after this one.
        """
        try:
            super().bind_network(network)
            workspace = Path(network.workspace_manager.workspace_path)
            self._tracker = Tracker(workspace, ModSettings.from_config(self.config))
        except Exception:
            _logger.exception("%s cannot start; the network runs without it", self.mod_name)
            return False
        return True

    async def process_event(self, event: Event) -> EventResponse | None:
        """Answer a request for health, or follow a task's progress.

        The host calls this for every event. Any answer but None stops the event's delivery.
        """
        try:
            if event.event_name == _HEALTH_EVENT:
                return self._answer_health(event.payload or {})
            if self._tracker is not None and self._is_from_host(event):
                self._follow_task(event)
        except Exception:
            _logger.exception("%s failed on the event %s", self.mod_name, event.event_name)
            if event.event_name == _HEALTH_EVENT:
                return EventResponse(success=False, message="failed; see the network's log")
        return None

    def _is_from_host(self, event: Event) -> bool:
        # An agent may register under the network's own id, but gets no event in without a secret.
        return event.source_id == self.network.network_id and not event.secret

    def _follow_task(self, event: Event) -> None:
        if event.event_name == _ASSIGNED_EVENT:
            # The host takes any name for an assignee, but only a local agent gets this event.
            connection = self.network.topology.get_agent_connection(event.destination_id)
            if connection and not connection.is_a2a():
                task_id, delegator = event.payload["task_id"], event.payload["delegator_id"]
                self._assignments.open(task_id, assignee=connection.agent_id, delegator=delegator)
        elif event.event_name == _CANCELED_EVENT:
            self._assignments.close(event.payload["task_id"])
        elif (outcome := _OUTCOME_EVENTS.get(event.event_name)) and (
            agent := self._assignments.close(event.payload["task_id"])
        ):
            self._require_tracker().record(EndedTask(agent, outcome, _now()))

    def _answer_health(self, request: JsonObject) -> EventResponse:
        try:
            reliable = self.get_reliable_agents(request.get("min_delivery", _MIN_DELIVERY))
        except EcpError as error:
            return EventResponse(success=False, message=str(error))
        health, reliable_ids = self._health(), {profile.agent_id for profile in reliable}
        agents = [
            {
                "agent_id": profile.agent_id,
                "healthy": health[profile.agent_id],
                "reliable": profile.agent_id in reliable_ids,
                "sessions": len(profile.snapshots),
                "avg_delivery_score": profile.avg_delivery_score,
                "delivery_trend": profile.delivery_trend,
                "is_degrading": profile.is_degrading,
            }
            for profile in best_first(self._profiles(list(health)))
        ]
        unsaved = self._require_tracker().unsaved_tasks
        return EventResponse(success=True, data={"agents": agents, "unsaved_tasks": unsaved})

    def _health(self) -> dict[str, bool]:
        # The A2A registry is a view of this table without local agents, and may be absent.
        connections = self.network.topology.get_agent_registry()
        return {agent: connection.is_healthy() for agent, connection in connections.items()}

    def _profiles(self, agents: list[str]) -> list[AgentBehavioralProfile]:
        tracker, now = self._require_tracker(), _now()
        return [tracker.profile(agent, now) for agent in agents]

    def _registry_id(self, agent: str) -> str:
        topology = self.network.topology
        # The host drops a remote agent that stays down, and its last failures still count.
        if topology.get_agent_connection(agent) or agent in self._require_tracker():
            return agent
        if topology.a2a_registry and (connection := topology.a2a_registry.get_agent_by_url(agent)):
            return str(connection.agent_id)
        # Two names can be rewritten to one id, so a guess could blame the wrong agent.
        raise InvalidValueError(
            f"no agent has the id or URL {agent!r}. The registry rewrites the ids of remote "
            "agents (did:ecp:a1b2 becomes did-ecp-a1b2); give that form, or the URL"
        )

    def _require_tracker(self) -> Tracker:
        if self._tracker is None:
            raise EcpError(f"{self.mod_name} did not start; see the network's log")
        return self._tracker


def _now() -> int:
    return to_milliseconds(datetime.now(UTC))
