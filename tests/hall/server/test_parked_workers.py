"""Rules for parked agents in situations that a real run does not readily reach."""

from types import SimpleNamespace
from unittest.mock import Mock

import anyio
import pytest

from hall.config.hall_file.reader import HallConfig
from hall.core.events import USER_REPLY, ReplyToWorker, StopWorker
from hall.launchers.base import Exit
from hall.server import workers as module
from hall.server.parking import ParkedWorker
from hall.server.worker import LocalReply, Worker
from raider_worker.protocol.approvals import Reply, Request
from raider_worker.protocol.messages import AskUser, Park
from raider_worker.protocol.outcome import Outcome
from raider_worker.sessions.store import SessionStore

pytestmark = pytest.mark.anyio


def asking(call, identity):
    return Request(id=identity, call=call, tool="bash", subject="")


@pytest.mark.parametrize(
    ("call", "identity", "gets_it"), [("c1", "a", True), ("c2", "a", False), ("c1", "b", False)]
)
async def test_a_kept_approval_goes_only_to_the_call_that_asked(call, identity, gets_it):
    first = Worker(None, None, HallConfig(), requests={USER_REPLY: LocalReply()}, asked=asking("c1", "a"))
    parked, again = ParkedWorker.replacing(first, b""), LocalReply()
    parked.requests.pop(USER_REPLY).reply(Reply("once"))

    assert parked.rejoin(again, AskUser(asking(call, identity))) == again.done() == gets_it
    assert not parked.kept


@pytest.fixture
async def three(tmp_path, monkeypatch):
    """Three parked agents, and a launcher that starts one process at a time."""
    monkeypatch.setattr(module, "_MEMORY_POLL", 3600)
    core, launched = SimpleNamespace(memory_short=False), []
    manager = SimpleNamespace(core=core, apply=lambda _: None, session_store=SessionStore(tmp_path))

    def launch(token, worker, resources):
        launched.append(worker)
        worker.peer = token.encode()
        worker.connected.set()

    launcher, config = SimpleNamespace(starts_at_once=1, launch=launch), SimpleNamespace(current=HallConfig())
    common = {"state": "running", "ending": None, "node": None, "role": SimpleNamespace(resources={})}
    agents = [SimpleNamespace(id=name, session=name, **common) for name in "abc"]
    async with anyio.create_task_group() as tasks:
        workers = module.Workers(manager, config, Mock(), launcher, None, None, tasks)
        for agent in agents:
            first = workers.register(agent, joined=False)
            first.requests["key"] = LocalReply()
            assert workers.park(first, Park(1, b""))
            first.on_exit(Exit("parked"))
        await anyio.wait_all_tasks_blocked()
        yield workers, agents, launched
        tasks.cancel_scope.cancel()


async def test_without_memory_only_one_wakes_unless_it_is_stopped(three):
    workers, agents, launched = three
    workers.manager.core.memory_short = True
    for agent in agents:
        workers.deliver(ReplyToWorker(agent, "key", "reply"))
    await anyio.wait_all_tasks_blocked()
    assert [worker.agent.id for worker in launched] == ["a"]

    workers.deliver(StopWorker(agents[2], Outcome("cancelled")))
    await anyio.wait_all_tasks_blocked()
    assert [worker.agent.id for worker in launched] == ["a", "c"]


async def test_stopped_agents_take_turns_to_record_their_end(three):
    workers, agents, launched = three
    for agent in agents:
        workers.deliver(StopWorker(agent, Outcome("cancelled")))

    for count in (1, 2, 3):
        await anyio.wait_all_tasks_blocked()
        assert len(launched) == count
        launched[-1].on_exit(Exit("it ended"))
