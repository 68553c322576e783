"""What the gateway does so that the provider reads requests from its cache."""

import anyio
import pytest
from msgspec.structs import replace

from briefing import Briefing
from hall.gateway import first_writer
from hall.gateway.first_writer import FirstWriter
from raider_worker.protocol.conversation import Assistant, Usage, User
from raider_worker.protocol.model import Completion, EngineError, ModelRequest
from raider_worker.protocol.providers import PROVIDERS
from tests.bench.caching_model import PrefixCache
from tests.hall.gateway.engines.calling import TASK, calling, results
from tests.support.model import Reply
from tests.support.tools import until

SKILLS = Briefing.header + "A skill. " * 2000


def read_tokens(requests):
    cache, found = PrefixCache(), []
    for request in requests:
        read, written, _, begin_reply = cache.look_up(request.body)
        begin_reply()
        found.append((read, written))
    return found


async def test_siblings_share_the_skills_before_their_tasks():
    async with calling("messages") as model:
        for task in ("One", "Two"):
            await model.ask(User(SKILLS + Briefing.task_heading + task))
    assert "".join(model.last.user) == SKILLS + Briefing.task_heading + "Two"
    assert read_tokens(model.server.requests)[1][0] > len(SKILLS) // 4


async def test_a_step_of_many_blocks_still_reads_the_previous_request():
    task = User(f"{SKILLS}{Briefing.task_heading}Read")
    async with calling("messages", Reply(thinking="Hm", calls=[("read", {})] * 15)) as model:
        step = (await model.ask(task)).message
        await model.ask(task, step, *results(step))
    (_, written), (read, _) = read_tokens(model.server.requests)
    assert read == written > 0


class Held:
    """An adapter whose calls stay open until the test ends them."""

    def __init__(self):
        self.listeners, self.ends, self.usage = [], [], Usage(1, 1)

    async def stream(self, request, listener):
        self.listeners.append(listener)
        self.ends.append(anyio.Event())
        await self.ends[-1].wait()
        if self.usage is None:
            raise EngineError("refused")
        return Completion(Assistant("done"), self.usage)


@pytest.fixture
async def siblings():
    """Starts calls, and returns how many have reached the provider in all."""
    async with calling("messages") as model, anyio.create_task_group() as tasks:
        provider = Held()

        async def ask(system):
            try:
                await start.adapter.stream(ModelRequest(model="m", system=system, messages=[TASK]), model)
            except EngineError:
                return

        async def start(*systems):
            for system in systems:
                tasks.start_soon(ask, system)
            await anyio.wait_all_tasks_blocked()
            return len(provider.listeners)

        start.provider, start.endpoint = provider, model.endpoint
        start.adapter = FirstWriter(provider, replace(model.endpoint, url=PROVIDERS["anthropic"].url))
        yield start
        tasks.cancel_scope.cancel()


async def test_siblings_wait_until_the_first_reply_begins_and_later_ones_do_not(siblings):
    assert await siblings(*"aaab") == 2
    siblings.provider.listeners[0].on_usage(Usage(1))
    assert await siblings("a") == 5
    siblings.provider.ends[0].set()
    await siblings()
    assert await siblings(*"aa") == 7


async def test_the_next_goes_first_when_the_first_fails(siblings):
    assert await siblings(*"aaa") == 1
    siblings.provider.usage = None
    siblings.provider.ends[0].set()
    assert await siblings() == 2
    siblings.provider.listeners[1].on_usage(Usage(1))
    assert await siblings() == 3


async def test_nobody_waits_long_for_a_reply_that_does_not_begin(siblings, monkeypatch):
    monkeypatch.setattr(first_writer, "MAX_WAIT", 0.01)
    await siblings(*"aaa")
    await until(lambda: len(siblings.provider.listeners) == 3)


async def test_nobody_waits_for_another_server_until_it_has_shown_a_cache(siblings):
    siblings.adapter = FirstWriter(siblings.provider, siblings.endpoint)
    assert await siblings(*"aa") == 2
    siblings.provider.usage = Usage(10, 1, cache_write_tokens=9)
    siblings.provider.ends[0].set()
    await siblings()
    assert await siblings(*"bb") == 3
