"""Three agents join an OpenAgents network. All are healthy, and one is worth giving work to.

Run it with `python examples/openagents_routing.py`. It listens on loopback only.
"""

import asyncio
import socket
from tempfile import TemporaryDirectory

from openagents.core.connectors.http_connector import HTTPNetworkConnector
from openagents.core.network import AgentNetwork
from openagents.models.event import Event
from openagents.models.network_config import NetworkConfig

MOD = "ecp_tools.integrations.openagents"
TASKS_PER_SESSION = 5
COMPLETED_BY_SESSION = {"steady": [5, 4, 5, 5], "sliding": [5, 4, 3, 2], "poor": [2, 2, 2, 2]}


def configure(port):
    return NetworkConfig(
        name="routing",
        discovery_enabled=False,
        transports=[{"type": "http", "config": {"host": "127.0.0.1", "port": port}}],
        mods=[
            {"name": "openagents.mods.coordination.task_delegation"},
            {"name": MOD, "config": {"tasks_per_session": TASKS_PER_SESSION}},
        ],
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


async def send(agent, name, **payload):
    event = Event(event_name=name, source_id=agent.agent_id, payload=payload)
    return (await agent.send_event(event)).data


async def work(router, worker):
    for completed in COMPLETED_BY_SESSION[worker.agent_id]:
        for number in range(TASKS_PER_SESSION):
            task = await send(router, "task.delegate", assignee_id=worker.agent_id, description="x")
            verdict = "task.complete" if number < completed else "task.fail"
            await send(worker, verdict, task_id=task["task_id"])


async def main(workspace):
    port = free_port()
    network = AgentNetwork.create_from_config(configure(port), workspace_path=workspace)
    await network.initialize()
    router = HTTPNetworkConnector("127.0.0.1", port, "router")
    workers = [HTTPNetworkConnector("127.0.0.1", port, name) for name in COMPLETED_BY_SESSION]
    for agent in [router, *workers]:
        await agent.connect_to_server()
    for worker in workers:
        await work(router, worker)

    line = "{agent_id}: healthy={healthy} score={avg_delivery_score:.2f} degrading={is_degrading}"
    for figures in (await send(router, "ecp.agents.health"))["agents"]:
        if figures["sessions"]:
            print(line.format_map(figures))
    print("reliable:", [profile.agent_id for profile in network.mods[MOD].get_reliable_agents()])

    for agent in [router, *workers]:
        await agent.disconnect()
    await network.shutdown()
    await network.mods[MOD].flush()  # only because the workspace is about to be deleted


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(main(folder))
