"""The mod in a real OpenAgents network, whose agents connect over HTTP on loopback."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from functools import wraps
from importlib.util import find_spec
from pathlib import Path

import pytest

import ecp_tools

if not find_spec("openagents") and os.environ.get("ECP_REQUIRE_OPENAGENTS") != "1":
    pytest.skip("openagents is not installed", allow_module_level=True)

from aiohttp import web
from openagents.core.connectors.http_connector import HTTPNetworkConnector
from openagents.core.network import AgentNetwork
from openagents.models.event import Event
from openagents.models.network_config import NetworkConfig

ROOT = Path(__file__).parents[2]
LOOPBACK = "127.0.0.1"
MOD = "ecp_tools.integrations.openagents"
DELEGATION = "openagents.mods.coordination.task_delegation"
NETWORK_ID = "the-network"
COMPLETED_OF_FIVE = {"steady": [5, 4, 5, 5], "sliding": [5, 4, 3, 2], "poor": [2, 2, 2, 2]}


class Scene:
    """A running network, and its agents' ends of their connections."""

    def __init__(self, network, agents):
        self.network, self.agents = network, agents

    @property
    def mod(self):
        return self.network.mods[MOD]

    async def send(self, sender, name, **payload):
        event = Event(event_name=name, source_id=sender, payload=payload)
        return await self.agents[sender].send_event(event)

    async def delegate(self, assignee, by="router", **options):
        sent = await self.send(
            by, "task.delegate", assignee_id=assignee, description="x", **options
        )
        return sent.data["task_id"]

    async def run_task(self, assignee, verdict, by="router"):
        task_id = await self.delegate(assignee, by)
        assert (await self.send(assignee, f"task.{verdict}", task_id=task_id)).success

    async def expire_tasks(self):
        # The host looks every ten seconds, whatever its configuration says.
        await self.network.mods[DELEGATION]._check_timeouts()

    async def health(self, **request):
        answer = await self.send("router", "ecp.agents.health", **request)
        return {figures.pop("agent_id"): figures for figures in answer.data["agents"]}

    def reliable(self, *minimum):
        return [profile.agent_id for profile in self.mod.get_reliable_agents(*minimum)]

    async def scores(self):
        """The average delivery of each agent that has any."""
        health = await self.health()
        return {agent: f["avg_delivery_score"] for agent, f in health.items() if f["sessions"]}


def free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


@asynccontextmanager
async def running(workspace, *names, with_a2a=False, **config):
    port = free_port()
    transports = [{"type": "http", "config": {"host": LOOPBACK, "port": port}}]
    if with_a2a:
        transports.append({"type": "a2a", "config": {"host": LOOPBACK, "port": 0}})
    network = AgentNetwork.create_from_config(
        NetworkConfig(
            name="test",
            node_id=NETWORK_ID,
            discovery_enabled=False,
            transports=transports,
            mods=[{"name": MOD, "config": {"tasks_per_session": 1} | config}, {"name": DELEGATION}],
        ),
        workspace_path=str(workspace),
    )
    agents = {name: HTTPNetworkConnector(LOOPBACK, port, name) for name in ["router", *names]}
    async with AsyncExitStack() as stack:
        assert await network.initialize()
        stack.push_async_callback(network.shutdown)
        for agent in agents.values():
            stack.push_async_callback(agent.disconnect)
            assert await agent.connect_to_server()
        yield Scene(network, agents)


@asynccontextmanager
async def remote_agent():
    """The URL of an A2A agent that serves its card and nothing else."""
    port = free_port()
    url = f"http://{LOOPBACK}:{port}"

    async def card(_request):
        return web.json_response({"name": "far", "description": "", "version": "1", "url": url})

    application = web.Application()
    application.router.add_get("/.well-known/agent.json", card)
    runner = web.AppRunner(application)
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, port).start()
    try:
        yield url
    finally:
        await runner.cleanup()


def in_event_loop(test):
    @wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@in_event_loop
async def test_all_are_healthy_one_is_reliable_and_that_survives_a_restart(tmp_path):
    async with running(tmp_path, *COMPLETED_OF_FIVE, tasks_per_session=5) as scene:
        for agent, sessions in COMPLETED_OF_FIVE.items():
            for completed in sessions:
                for verdict in ["complete"] * completed + ["fail"] * (5 - completed):
                    await scene.run_task(agent, verdict)
        before = await scene.health()
        assert scene.reliable() == ["steady"]

    assert list(before) == ["steady", "sliding", "poor", "router"]
    assert {field: [each[field] for each in before.values()] for field in before["poor"]} == {
        "healthy": [True, True, True, True],
        "reliable": [True, False, False, False],
        "sessions": [4, 4, 4, 0],
        "avg_delivery_score": pytest.approx([0.95, 0.7, 0.4, None]),
        "delivery_trend": pytest.approx([0.02, -0.2, 0, None]),
        "is_degrading": [False, True, False, False],
    }

    async with running(tmp_path, *COMPLETED_OF_FIVE, tasks_per_session=5) as scene:
        await scene.mod.flush()
        assert await scene.health() == before
        assert scene.reliable() == ["steady"]
        assert scene.reliable(0.7) == ["steady", "sliding"]

    history = tmp_path / "ecp-history.jsonl"
    assert ecp_tools.validate(history, strict=True).ok
    assert {each.agent for each in ecp_tools.drift(history).agents} == set(COMPLETED_OF_FIVE)
    assert [each.agent for each in ecp_tools.agents(history, reliable=True).agents] == ["steady"]


@in_event_loop
async def test_a_restart_in_place_continues_the_open_session(tmp_path):
    async with running(tmp_path, "worker", tasks_per_session=2) as scene:
        await scene.run_task("worker", "complete")
        for agent in scene.agents.values():
            await agent.disconnect()
        replaced = scene.mod
        assert await scene.network.restart(scene.network.config)
        assert scene.mod is not replaced
        for agent in scene.agents.values():
            assert await agent.connect_to_server()
        await scene.run_task("worker", "fail")
        await scene.mod.flush()
        assert await scene.scores() == {"worker": 0.5}


@in_event_loop
async def test_a_timeout_counts_once_even_across_a_restart(tmp_path):
    async with running(tmp_path, "worker") as scene:
        await scene.run_task("worker", "complete")
        await scene.delegate("worker", timeout_seconds=1e-6)
        await scene.expire_tasks()
        assert await scene.scores() == {"worker": 0.5}
    async with running(tmp_path, "worker") as scene:
        await scene.expire_tasks()
        await scene.mod.flush()
        assert await scene.scores() == {"worker": 0.5}


@in_event_loop
async def test_a_rejection_counts_and_a_cancellation_does_not(tmp_path):
    async with running(tmp_path, "worker") as scene:
        if not hasattr(scene.network.mods[DELEGATION], "_handle_task_reject"):
            pytest.skip("this release of openagents cannot reject or cancel a task")
        await scene.run_task("worker", "complete")
        await scene.run_task("worker", "reject")
        task_id = await scene.delegate("worker")
        assert (await scene.send("router", "task.cancel", task_id=task_id)).success
        assert await scene.scores() == {"worker": 0.5}


@in_event_loop
async def test_an_agent_that_leaves_answers_for_its_task_but_is_not_offered(tmp_path):
    async with running(tmp_path, "worker") as scene:
        await scene.delegate("worker", timeout_seconds=1e-6)
        await scene.agents["worker"].disconnect()
        await scene.delegate("nobody", timeout_seconds=1e-6)
        await scene.expire_tasks()
        await scene.mod.flush()
        assert scene.reliable(0) == []
    ranked = ecp_tools.agents(tmp_path / "ecp-history.jsonl").agents
    assert [(each.agent, each.avg_delivery_score) for each in ranked] == [("worker", 0)]


@in_event_loop
async def test_an_agent_cannot_vouch_for_itself(tmp_path):
    async with running(tmp_path, "worker", NETWORK_ID) as scene:
        await scene.run_task("worker", "complete", by="worker")
        task_id = await scene.delegate("worker")
        for sender in ["worker", NETWORK_ID]:
            claim = {"task_id": task_id, "assignee_id": "worker"}
            assert (await scene.send(sender, "task.notification.completed", **claim)).success
        assert await scene.scores() == {}
        await scene.send("worker", "task.fail", task_id=task_id)
        assert await scene.scores() == {"worker": 0}


@in_event_loop
async def test_a_remote_agent_is_reliable_by_report_and_only_while_healthy(tmp_path):
    async with running(tmp_path, with_a2a=True) as scene:
        registry = scene.network.topology.a2a_registry
        async with remote_agent() as url:
            await registry.announce_agent(url, preferred_id="did:ecp:a1b2")
            # The host cannot deliver this task, so its timeout says nothing about the agent.
            await scene.delegate("did-ecp-a1b2", timeout_seconds=1e-6)
            await scene.expire_tasks()
            scene.mod.report_outcome(url, "completed")
            scene.mod.report_outcome("did-ecp-a1b2", "completed")
            assert scene.reliable(1) == ["did-ecp-a1b2"]
            for _ in range(registry.max_failures_before_stale):
                assert not await registry.health_check_agent("did-ecp-a1b2")

        figures = (await scene.health())["did-ecp-a1b2"]
        assert (figures["healthy"], figures["reliable"], figures["sessions"]) == (False, False, 2)
        assert scene.reliable() == []
        with pytest.raises(ecp_tools.InvalidValueError, match="no agent has the id or URL"):
            scene.mod.report_outcome("did:ecp:a1b2", "completed")
        with pytest.raises(ecp_tools.InvalidValueError, match="outcome must be one of"):
            scene.mod.report_outcome(url, "done")


@in_event_loop
async def test_the_health_event_takes_a_minimum(tmp_path):
    async with running(tmp_path, "worker") as scene:
        await scene.run_task("worker", "complete")
        await scene.run_task("worker", "fail")
        assert (await scene.health(min_delivery=0.5))["worker"]["reliable"]
        refusal = await scene.send("router", "ecp.agents.health", min_delivery=80)
        assert not refusal.success
        assert refusal.message == "min_delivery must be a number from 0 to 1; got 80"


@in_event_loop
async def test_a_bad_setting_leaves_the_network_running(tmp_path, caplog):
    async with running(tmp_path, "worker", tasks_per_session=0) as scene:
        await scene.run_task("worker", "complete")
        assert "did not start" in (await scene.send("router", "ecp.agents.health")).message
    assert "InvalidValueError: tasks_per_session must be" in caplog.text


@in_event_loop
async def test_a_failure_in_the_mod_is_logged_and_the_event_delivered(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(f"{MOD}.tracker.Tracker.record", lambda *_: 1 / 0)
    async with running(tmp_path, "worker") as scene:
        await scene.run_task("worker", "complete")
        delivered = await scene.network.event_gateway.poll_events("router")
    assert [event.event_name for event in delivered] == ["task.notification.completed"]
    assert "Traceback" in caplog.text
    assert "ZeroDivisionError" in caplog.text


def test_the_example_prints_what_the_manual_shows():
    command = [sys.executable, ROOT / "examples" / "openagents_routing.py"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert printed.endswith("reliable: ['steady']\n")
    assert printed in (ROOT / "docs" / "reference" / "openagents.md").read_text(encoding="utf-8")
