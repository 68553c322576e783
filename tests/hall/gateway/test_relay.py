"""An outside agent's model calls: from a real SDK through the worker's proxy, a real core and the gateway."""

import asyncio
import gzip
import json
import socket
import sys
import threading
import zlib
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from types import SimpleNamespace

import anyio
import httpx2
import pytest
from msgspec.json import encode
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from hall.config.credentials import Credentials
from hall.config.hall_file.reader import HallConfig
from hall.config.parsers.endpoints import resolve_endpoint
from hall.core import events
from hall.core.agent_states import Wait
from hall.gateway import health, retries, throttle
from hall.gateway.engines import prices, streaming
from hall.gateway.engines.sdk import load_sdk
from hall.gateway.gateway import Gateway
from hall.protocol.accounting import HallLimits
from hall.server import relayed_calls
from hall.server.worker import LocalReply, Worker
from raider_worker.protocol import messages as wire
from raider_worker.protocol import stream
from raider_worker.protocol.conversation import Usage
from raider_worker.protocol.envelope import unpack
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.mail import Mail
from raider_worker.protocol.model import EngineError
from raider_worker.protocol.relay import MAX_BODY_BYTES
from raider_worker.protocol.settings import Limits
from raider_worker.runners.acp.loopback import serve_loopback
from raider_worker.runners.acp.proxy import ModelProxy
from raider_worker.system.concurrency import background
from raider_worker.transport.link import Link
from tests.hall.core.driver import CoreDriver, submission
from tests.support.model import ModelServer, Reply

KEY = "sk-the-real-key"
SAID = [{"role": "user", "content": "go"}]
TOOLS = [{"name": "bash", "input_schema": {"type": "object"}}]
BODIES = {
    "/v1/messages": {"model": "claude-sonnet-5-6", "max_tokens": 1000, "messages": SAID, "tools": TOOLS},
    "/v1/responses": {"model": "gpt-6-luna", "input": SAID, "store": False},
    "/v1/chat/completions": {
        "model": "gpt-6-luna",
        "messages": SAID,
        "stream_options": {"include_usage": True},
    },
}
MESSAGES = "/v1/messages"
GEMINI = "/v1beta/models/gemini-3.5-flash-lite:"


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(throttle, "FIRST_BACKOFF", 0.002)
    monkeypatch.setattr(retries, "MAX_BACKOFF", 0.01)
    monkeypatch.setattr(health, "_WAKE_JITTER", 0.002)


class Harness:
    """Also the core's host, and the worker's channel to it."""

    store_problem = None

    def __init__(self, endpoint, key, limits, headers, attached):
        self.endpoint, self.driver, self.gateway = endpoint, CoreDriver(), Gateway()
        self.core, self.relays = self.driver.hall, relayed_calls.RelayedCalls(self.gateway)
        self.seen, self.failures, self.billed = [], [], []
        task, engine = submission("lead", limits=limits, attached=attached), endpoint.engine
        settings = replace(task.settings, engine=engine, endpoints={engine: endpoint})
        self.driver.apply(replace(task, settings=settings, role=replace(task.role, engine=engine)))
        self.agent = self.core.live["lead"]
        self.credentials = {"lead": Credentials({engine: key}, {}, [], 0, headers={engine: headers})}
        self.worker = Worker(self, self.agent, HallConfig())
        self.proxy = ModelProxy(Link(self), self.failures.append, lambda *call: self.billed.append(call))

    def apply(self, event):
        self.driver.apply(event)
        for effect in self.driver.effects:
            if isinstance(effect, events.PublishEvent):
                self.seen.append(stream.split(effect.event)[0])
            elif isinstance(effect, events.ReplyToWorker) and effect.key in self.worker.requests:
                self.worker.requests.pop(effect.key).reply(effect.body)

    def flush(self):
        pass

    def notify(self, body):
        self.relays.handle(self.worker, reply := LocalReply(), unpack(encode(body), wire.WorkerMessage))
        return reply

    async def request(self, body, kind):
        return unpack(encode(await self.notify(body)), kind)

    def post(self, path=MESSAGES, **fields):
        return self.http.post(path, json=streamed(path, **fields))

    def open(self, path=MESSAGES):
        return self.http.stream("POST", path, json=streamed(path))

    async def events(self, path):
        """As the vendor's SDK sends the request and reads the stream."""
        sdk = load_sdk("anthropic" if path == MESSAGES else "openai")
        new = sdk.AsyncAnthropic if path == MESSAGES else sdk.AsyncOpenAI
        client = new(api_key=self.loopback.token, base_url=self.loopback.url, http_client=self.plain)
        options = {"cast_to": object, "stream": True, "stream_cls": sdk.AsyncStream[object]}
        return [event async for event in await client.post(path, body=streamed(path), **options)]


def streamed(path, **fields):
    return BODIES.get(path, {}) | {"stream": True} | fields


@asynccontextmanager
async def relaying(engine, url, key=KEY, limits=None, headers=(), attached=True, **changes):
    base = {"anthropic": "", "openai": "/v1", "gemini": "/v1beta/openai"}[engine]
    endpoint = replace(resolve_endpoint(engine, {"url": url + base}, {}), **changes)
    harness = Harness(endpoint, key, limits, headers, attached)
    with anyio.fail_after(60):
        async with AsyncExitStack() as stack:
            stack.push_async_callback(harness.gateway.close_idle, 0)
            harness.worker.model_calls = await stack.enter_async_context(background())
            harness.loopback = loopback = await stack.enter_async_context(serve_loopback())
            loopback.mount_fallback(harness.proxy)
            options = {"verify": False, "trust_env": False, "timeout": None}
            harness.plain = await stack.enter_async_context(httpx2.AsyncClient(**options))
            options |= {"base_url": loopback.url, "headers": {"x-api-key": loopback.token}}
            harness.http = await stack.enter_async_context(httpx2.AsyncClient(**options))
            yield harness


@asynccontextmanager
async def with_model(*replies, path=MESSAGES, server_key=KEY, **options):
    queue = iter(replies)
    with ModelServer(lambda _: next(queue, "done"), key=server_key) as server:
        async with relaying("anthropic" if path == MESSAGES else "openai", server.url, **options) as harness:
            harness.server = server
            yield harness


@asynccontextmanager
async def with_provider(engine, response, **options):
    """For what the suite's model does not speak. Its key is its server's token."""
    got = []

    async def answer(scope, receive, send):
        request = Request(scope, receive)
        got.append(SimpleNamespace(url=request.url, headers=request.headers, body=await request.body()))
        await response(scope, receive, send)

    async with (
        serve_loopback() as provider,
        relaying(engine, provider.url, provider.token, **options) as harness,
    ):
        provider.mount_fallback(answer)
        harness.got, harness.key = got, provider.token
        yield harness


async def until(condition):
    while not condition():
        await anyio.sleep(0.002)


@pytest.mark.parametrize("path", BODIES)
async def test_an_sdk_gets_its_stream_and_the_call_is_charged_before_that_ends(path):
    usage = Usage(5000, 300, 4000)
    async with with_model(Reply(status=529), Reply("Hello", usage=usage), path=path) as harness:
        assert "llo" in json.dumps(await harness.events(path))
        cost = prices.cost(harness.endpoint, model := BODIES[path]["model"], usage)
        assert (harness.agent.spend.usage, harness.agent.tree.spend.dollars) == (usage, cost) and cost > 0
        await until(lambda: harness.billed)
    assert harness.billed == [(model, usage, cost)] and harness.server.rejected == []
    assert [request.body for request in harness.server.requests] == [streamed(path)] * 2
    assert "model.wait" in harness.seen and "text.delta" not in harness.seen


COUNTS = {
    "promptTokenCount": 50,
    "cachedContentTokenCount": 20,
    "candidatesTokenCount": 4,
    "thoughtsTokenCount": 3,
}
FIRST = {"candidates": [{"content": {"parts": [{"text": "Hi"}]}}], "usageMetadata": {"promptTokenCount": 50}}
LAST = {"candidates": [{"finishReason": "STOP"}], "usageMetadata": COUNTS}
RESPONSE = {"usage": {"input_tokens": 50, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 20}}}
CHAT = {"prompt_tokens": 50, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 20}}


@pytest.mark.parametrize(
    ("engine", "path", "reply"),
    [
        (
            "anthropic",
            MESSAGES,
            {"usage": {"input_tokens": 30, "cache_read_input_tokens": 20, "output_tokens": 7}},
        ),
        ("openai", "/v1/responses", RESPONSE | {"error": None}),
        ("openai", "/v1/responses/compact", RESPONSE),
        ("openai", "/v1/chat/completions", {"usage": CHAT}),
        ("gemini", f"{GEMINI}generateContent", LAST),
        ("gemini", f"{GEMINI}streamGenerateContent", [FIRST, LAST]),
        ("gemini", f"{GEMINI}streamGenerateContent?alt=sse", "data: {}\r\n\r\ndata: ?\r\n\r\ndata: {}"),
    ],
)
async def test_each_kind_of_reply_passes_unchanged_and_its_usage_is_read(engine, path, reply):
    response = JSONResponse(reply)
    if isinstance(reply, str):
        response = Response(reply.format(json.dumps(FIRST), json.dumps(LAST)), media_type="text/event-stream")
    async with with_provider(engine, response) as harness:
        sent = b'{"contents":  [],\n"model": "%s"}' % harness.endpoint.model.encode()
        assert (await harness.http.post(path, content=sent)).content == response.body
    (got,) = harness.got
    assert str(got.url).endswith(path) and got.body == sent
    assert harness.agent.spend.usage == Usage(50, 7, 20) and harness.agent.spend.cost_usd > 0


async def test_counting_tokens_is_free_even_when_the_budget_is_spent():
    response = JSONResponse({"input_tokens": 9})
    async with with_provider("anthropic", response, limits=Limits(budget_usd=0)) as harness:
        assert (await harness.post(f"{MESSAGES}/count_tokens", model="any")).json() == {"input_tokens": 9}
    assert harness.agent.spend.calls == 0 and harness.failures == []


async def test_only_listed_headers_and_parameters_pass_either_way():
    response = JSONResponse(
        {}, headers={"request-id": "r1", "set-cookie": "a=b", "anthropic-organization-id": "o"}
    )
    async with with_provider("anthropic", response, headers=(("anthropic-workspace-id", "ours"),)) as harness:
        token = harness.loopback.token
        sent = {
            "anthropic-beta": "a,b",
            "anthropic-workspace-id": "theirs",
            "cookie": "c",
            "authorization": token,
        }
        reply = await harness.http.post(
            f"{MESSAGES}?beta=true&key={token}", json=BODIES[MESSAGES], headers=sent
        )
    (got,) = harness.got
    assert (got.url.query, got.headers["anthropic-beta"]) == ("beta=true", "a,b")
    assert got.headers.getlist("anthropic-workspace-id") == ["ours"]
    assert "cookie" not in got.headers and token not in str(got.headers)
    assert reply.headers["request-id"] == "r1"
    assert not {"set-cookie", "anthropic-organization-id"} & {*reply.headers}


@pytest.mark.parametrize("engine", ["anthropic", "openai", "gemini"])
async def test_no_other_request_is_sent_with_the_key(engine):
    paths = ["/v1/files", "/v1/messages/batches", "/v1/organizations/api_keys", "/v1/responses/resp_1/cancel"]
    paths += [
        "/v1/messages/%2e%2e/files",
        "/v1/messages%0a",
        "/v1beta/cachedContents",
        f"{GEMINI}embedContent",
    ]
    paths += [
        "/v1beta/models/..%2ffiles:generateContent",
        "/v1/responses" if engine == "anthropic" else MESSAGES,
    ]
    async with with_provider(engine, JSONResponse({})) as harness:
        replies = [await harness.post(path, model="m") for path in paths]
        replies += [await harness.http.get(path) for path in [*BODIES, "/v1/models"]]
    assert {reply.status_code for reply in replies} == {404} and harness.got == harness.failures == []
    assert "POST /v1/files is not passed on" in replies[0].json()["error"]["message"]


async def test_a_request_whose_cost_cannot_be_known_or_whose_model_is_not_allowed_is_refused():
    causes = {
        b"": "cannot be read",
        b"[]": "cannot be read",
        b'{"model": 5}': "cannot be read",
        b'{"x":' + b"[" * 100_000: "cannot be read",
        b"{}": "names no model",
        b'{"model": "a\\u001b"}': "names no model",
        b'{"model": "gpt-6-luna", "background": true}': "background",
        b'{"model": "gpt-6.3-astra"}': "not among the allowed models (gpt-6-luna)",
    }
    async with with_provider("openai", JSONResponse({}), allowed_models=("gpt-6-luna",)) as harness:
        for body, cause in causes.items():
            reply = await harness.http.post("/v1/responses", content=body)
            assert reply.status_code == 400 and cause in reply.json()["error"]["message"]
    assert harness.got == []


async def test_a_compressed_body_is_unpacked_up_to_the_limit():
    zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    body = json.dumps(BODIES[MESSAGES]).encode()
    cases = [
        ("gzip", gzip.compress(body), 200),
        ("deflate", zlib.compress(body), 200),
        ("zstd", zstd.compress(body), 200),
        ("zstd", zstd.compress(b" " * MAX_BODY_BYTES + body), 413),
        ("gzip", body, 400),
        ("br", body, 415),
    ]
    async with with_provider("anthropic", JSONResponse({})) as harness:
        for encoding, content, status in cases:
            reply = await harness.http.post(MESSAGES, content=content, headers={"content-encoding": encoding})
            assert reply.status_code == status
    assert [(got.body, "content-encoding" in got.headers) for got in harness.got] == [(body, False)] * 3


@pytest.mark.parametrize(
    ("limits", "day_cap", "model", "calls", "cause"),
    [
        (Limits(budget_usd=0.0001), None, "claude-sonnet-5-6", 1, "budget_usd of $0.0001 is used up"),
        (Limits(budget_tokens=100), None, "test-model", 1, "budget_tokens of 100 is used up"),
        (Limits(), 0.0001, "claude-sonnet-5-6", 1, "usd_per_day of $0.0001 is used up"),
        (Limits(budget_usd=5), None, "test-model", 0, "the price of test-model is not known"),
    ],
)
async def test_a_cap_holds_for_calls_at_once_and_ends_the_agent(limits, day_cap, model, calls, cause):
    async with with_model(limits=limits) as harness:
        harness.core.limits = HallLimits(usd_per_day=day_cap)
        replies = await asyncio.gather(*(harness.post(model=model) for _ in range(3)))
    assert sorted(reply.status_code for reply in replies) == [200] * calls + [400] * (3 - calls)
    assert len(harness.server.requests) == calls and not harness.agent.reservations
    failure = harness.failures[0]
    assert isinstance(failure, RunError) and failure.reason == "budget" and cause in str(failure)


async def test_the_cost_of_an_unpriced_model_is_unknown():
    async with with_model() as harness:
        await harness.post(model="test-model")
    assert (harness.agent.spend.usage, harness.agent.spend.cost_usd) == (Usage(100, 20), None)


@pytest.mark.parametrize("path", BODIES)
async def test_a_stream_that_the_provider_cuts_is_cut_for_the_program_and_charged(path):
    async with with_model(Reply("x" * 4000, cut=True), path=path) as harness:
        with pytest.raises(httpx2.RemoteProtocolError):
            await harness.post(path)
        assert len(harness.server.requests) == 1 and harness.agent.spend.usage.output_tokens >= 500
        assert (await harness.post(path)).is_success and harness.failures == []


@pytest.mark.parametrize("cause", ["the program leaves", "the turn ends"])
async def test_a_stream_that_is_given_up_is_closed_and_charged(cause):
    async with with_model(Reply("x" * 4000, stall=True), limits=Limits(budget_usd=5)) as harness:
        async with harness.open() as reply:
            lines = reply.aiter_lines()
            while "xxx" not in await anext(lines):
                pass
            if cause == "the turn ends":
                harness.worker.end_turn()
                with pytest.raises(httpx2.RemoteProtocolError):
                    [line async for line in lines]
            await lines.aclose()
        await until(lambda: not (harness.server.connections or harness.relays._open))
    assert harness.agent.spend.usage.output_tokens >= 500 and not harness.agent.reservations


async def test_a_program_that_does_not_read_stops_the_provider_and_then_loses_its_call(monkeypatch):
    monkeypatch.setattr(relayed_calls, "READ_TIMEOUT", 0.2)
    sent = 0

    async def endless():
        nonlocal sent
        while sent < 4 * MAX_BODY_BYTES:
            sent += 2**16
            yield b":" * 2**16 + b"\n"
            await anyio.lowlevel.checkpoint()

    response = StreamingResponse(endless(), media_type="text/event-stream")
    async with with_provider("anthropic", response, limits=Limits(budget_usd=5)) as harness, harness.open():
        await until(lambda: not harness.agent.reservations)
    assert sent < 2 * MAX_BODY_BYTES  # the sockets' buffers


@pytest.mark.parametrize(
    "reply",
    [
        Reply(f"prompt is too long for {KEY}", status=400, headers={"request-id": KEY}),
        Reply(f"model: unknown to {KEY}", status=404),
    ],
)
async def test_an_error_that_the_program_can_handle_reaches_it_without_the_key(reply):
    async with with_model(reply) as harness:
        got = await harness.post()
        assert got.status_code == reply.status and "[API key withheld]" in got.text
        assert KEY not in got.text + str(got.headers)
        assert (await harness.post()).is_success
    assert len(harness.server.requests) == 2 and harness.failures == []


@pytest.mark.parametrize(
    ("replies", "options", "cause"),
    [
        ([], {"server_key": "another-key"}, "rejected the API key"),
        ([Reply("credit balance is too low", status=400)], {}, "has no credit or quota left"),
        ([Reply(KEY, status=500)] * 2, {"limits": Limits(max_retries=1)}, "tried 2 times"),
        ([Reply(status=307, headers={"location": "/v1/messages"})], {}, "does not serve this API"),
    ],
)
async def test_what_the_gateway_gives_up_on_ends_the_agent(replies, options, cause):
    async with with_model(*replies, **options) as harness:
        reply = await harness.post()
    (failure,) = harness.failures
    assert isinstance(failure, EngineError) and cause in str(failure) and cause in reply.text
    assert reply.status_code == 400 and KEY not in reply.text + str(failure)


@pytest.mark.parametrize(
    ("model", "cause"), [("claude-sonnet-5-6", "has no credit"), ("test-model", "price of test-model")]
)
async def test_a_side_call_that_fails_does_not_end_the_agent(model, cause):
    broke = Reply("credit balance is too low", status=400)
    async with with_model(broke, limits=Limits(budget_usd=5)) as harness:
        reply = await harness.post(model=model, tools=[])
        assert reply.status_code == 400 and cause in reply.text and harness.failures == []
        assert "agent.warning" in harness.seen
        await harness.post(model="test-model", tools=[], input=[{"type": "additional_tools"}])
    assert harness.failures[0].reason == "budget"


async def test_an_error_in_a_stream_that_has_begun_is_passed_on_and_slows_the_endpoint_down():
    has_begun = anyio.Event()

    async def failing():
        yield b'event: ping\ndata: {"type": "ping"}\n\n'
        yield b'data: {"error": {"type": "overloaded_error", "message": "'
        yield harness.key[:10]
        await has_begun.wait()
        yield harness.key[10:] + '"}}\n\n'

    response = StreamingResponse(failing(), media_type="text/event-stream")
    async with with_provider("anthropic", response) as harness:
        async with harness.open() as reply:
            has_begun.set()
            assert (await reply.aread()).endswith(b'"message": "[API key withheld]"}}\n\n')
        assert [state.throttle.limit for state in harness.gateway._states.values()] == [1]
    assert len(harness.got) == 1 and harness.failures == []


async def test_a_call_without_a_stream_that_is_given_up_is_charged_by_its_time(monkeypatch):
    monkeypatch.setattr(streaming, "TOKENS_PER_SECOND", 10**9)
    async with with_provider("anthropic", lambda *_: anyio.sleep_forever()) as harness:
        async with background(lambda: harness.post(stream=False)):
            await until(lambda: harness.got)
        await until(lambda: harness.agent.spend.calls)
    assert harness.agent.spend.usage.output_tokens == BODIES[MESSAGES]["max_tokens"]


async def test_a_provider_that_cannot_be_reached_ends_the_agent():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with relaying("anthropic", f"http://127.0.0.1:{closed.getsockname()[1]}") as harness:
            await harness.post()
    assert "cannot be reached" in str(harness.failures[0])


async def test_a_detached_agent_waits_for_an_outage_whatever_mail_comes():
    over = threading.Event()
    replies = Reply("credit balance is too low", status=400), Reply("back", until=over)
    limits = Limits(outage_probe_seconds=0.01)
    async with with_model(*replies, limits=limits, attached=False) as harness:
        call = asyncio.ensure_future(harness.post())
        await until(lambda: harness.agent.waits_for)
        assert harness.agent.waits_for.reason == "outage"
        harness.apply(events.MailPosted(harness.agent, Mail("m1", "notification", "news")))
        over.set()
        assert (await call).is_success
    assert harness.failures == [] and harness.agent.waits_for is None


async def test_an_agent_runs_again_once_its_program_gives_up_a_call_that_waits():
    async with with_model(Reply("credit balance is too low", status=400), attached=False) as harness:
        async with background(harness.post):
            await until(lambda: harness.agent.state == "waiting")
        await until(lambda: not harness.agent.waits_for)
        assert harness.agent.state == "running"


async def test_no_call_is_made_or_left_waiting_while_a_chat_is_idle():
    async with with_model(limits=Limits(budget_usd=5)) as harness:
        harness.agent.waits.add(Wait.TURN)
        assert "this chat is idle" in (await harness.post()).text
    assert harness.server.requests == harness.failures == []
