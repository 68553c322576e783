"""A request that is sent and encoded in part must reach the provider as if it were encoded whole."""

import random

import msgspec
import pytest
from msgspec.structs import replace

from hall.config.parsers.endpoints import resolve_endpoint
from hall.gateway.engines.streaming import DIALECTS
from hall.server import kept_requests
from hall.server.kept_requests import KeptRequests
from hall.server.worker import Worker
from raider_worker.protocol import messages as wire
from raider_worker.protocol.conversation import Assistant, Image, ToolCall, ToolResult, Usage, User
from raider_worker.protocol.envelope import Envelope, pack, unpack
from raider_worker.protocol.model import Cloud, Completion, ModelRequest, ToolSpec
from raider_worker.transport.link import Link

pytestmark = pytest.mark.anyio

READ, WRITE = (ToolSpec(name, "A tool.", {"type": "object"}) for name in ("read", "write"))
MODELS = [
    (resolve_endpoint(engine, {"api": api}, {}), model)
    for engine, api, model in [
        ("anthropic", "messages", "claude-opus-4-5"),
        ("anthropic", "messages", "kimi"),
        ("openai", "responses", "gpt-5"),
        ("openai", "chat", "claude-by-proxy"),
        ("mistral", "chat", "mistral-large"),
        ("deepseek", "chat", "deepseek-chat"),
        ("gemini", "chat", "gemini-3-pro"),
    ]
]
MODELS.append((replace(MODELS[0][0], cloud=Cloud()), "claude-opus-4-5"))  # its cache mark is on a message


class Hall:
    """One worker's channel, with real frames, up to the request that the gateway gets."""

    def __init__(self, kept=None):
        self.kept, self.worker = kept or KeptRequests(), Worker(None, None, None)
        self.link, self.frames = Link(self), []

    async def request(self, body, _):
        self.frames.append(pack(body))
        message = unpack(unpack(self.frames[-1], Envelope).body, wire.WorkerMessage)
        self.received = self.kept.whole_request(self.worker, message)
        return Completion(Assistant(""), Usage())

    async def send(self, request):
        self.frames = []
        await self.link.complete(request)
        return self.received


def encode(endpoint, model, request):
    call = DIALECTS[endpoint.api](endpoint, replace(request, model=model))
    return call, msgspec.json.encode(call.body())


def answer(call, rng):
    """With or without signed extras, which are sent back only after an unchanged conversation."""
    ids = [rng.choice(["a.b", "call_", "abcdef"]) + str(rng.randrange(999)) for _ in range(rng.randrange(3))]
    calls = [ToolCall(each, "read", rng.choice(['{"a": 1}', "{"])) for each in ids]
    text = rng.choice(["", " ", "Sø\n"])
    encoded = call.encode_plain(Assistant(text, tuple(calls)))
    if encoded and rng.random() < 0.6:
        encoded[0]["signature"] = "signed"
    return call.assistant(text, calls, encoded)


def content(rng):
    return rng.choice(["", '"ü"', str(rng.random())]), (Image("image/png", "AAAA"),) * (rng.random() < 0.2)


@pytest.mark.parametrize("own", range(len(MODELS)))
async def test_the_provider_gets_the_bytes_of_a_full_encoding(own):
    for seed in range(6):
        rng, hall = random.Random(own * 100 + seed), Hall()
        messages, system, tools = [User("task")], "Be brief.", [READ]
        for step in range(50):
            extra = []
            match rng.randrange(30):
                case 0:  # compaction
                    messages[:] = [messages[0], User("summary"), *messages[rng.randrange(len(messages)) :]]
                case 1 | 2:  # a plugin changes a message
                    at = rng.randrange(rng.choice([0, max(len(messages) - 4, 0)]), len(messages))
                    messages[at] = rng.choice([replace(messages[at], content=""), User("changed")])
                case 3 | 4:  # or adds one, for this request only
                    extra = [User("note")]
                case 5:
                    del messages[max(len(messages) - rng.randrange(5), 1) :]
                case 6:
                    system = rng.choice(["", f"Step {step}."])
                case 7:
                    tools = rng.choice([[], [READ], [READ, WRITE]])
                case 8:  # the worker starts again
                    hall.link = Link(hall)
                case 9:  # or has joined a Hall
                    hall.worker.forget_request()
                case 10:
                    await hall.send(ModelRequest(model="", system="", messages=[User("?")], purpose="hook"))
            whole = ModelRequest(model="", system=system, messages=messages + extra, tools=tools)
            received = await hall.send(whole)
            assert received == whole
            assert received.messages.size == len(msgspec.json.encode(whole.messages)) - 1
            retries = [rng.choice([MODELS[own], rng.choice(MODELS)]) for _ in range(rng.random() < 0.2)]
            for endpoint, model in [MODELS[own], *retries]:
                (call, sent), (full, expected) = (encode(endpoint, model, r) for r in (received, whole))
                assert (sent, call._prefix, call._used_ids) == (expected, full._prefix, full._used_ids), seed
            messages.append(message := answer(call, rng))
            for each in message.calls:
                text, images = content(rng)
                messages.append(ToolResult(each.id, text, rng.random() < 0.2, images))
            messages += [User(*content(rng)) for _ in range(rng.choice([0, 0, 1, 2]))]


def conversation(steps):
    pairs = (
        (Assistant("", (ToolCall(f"c{n}", "read", "{}"),)), ToolResult(f"c{n}", "x" * 1000))
        for n in range(steps)
    )
    messages = [User("task"), *(message for pair in pairs for message in pair)]
    return ModelRequest(model="", system="s" * 1000, messages=messages, tools=[READ])


@pytest.mark.parametrize(("endpoint", "model"), MODELS[0:4])
async def test_a_step_sends_and_encodes_only_what_is_new(endpoint, model, monkeypatch):
    hall, encoded, dialect = Hall(), [], DIALECTS[endpoint.api]
    encode(endpoint, model, await hall.send(conversation(20)))
    await hall.send(replace(conversation(1), purpose="compaction"))
    real = dialect.encode_assistant
    monkeypatch.setattr(dialect, "encode_assistant", lambda *both: encoded.append(both[1]) or real(*both))

    encode(endpoint, model, await hall.send(conversation(21)))

    assert [message.calls[0].id for message in encoded] == ["c19", "c20"]
    assert sum(map(len, hall.frames)) < 1500


async def test_the_hall_keeps_the_most_recent_requests_that_fit():
    kept = KeptRequests(limit=30_000)
    first, second, third = halls = [Hall(kept) for _ in range(3)]
    for hall in (first, second, first, third):
        await hall.send(conversation(10))
    for hall, frames in (first, 1), (second, 2):
        assert await hall.send(conversation(11)) == conversation(11)
        assert len(hall.frames) == frames
    assert 0 < kept.size <= 30_000
    for hall in halls:
        hall.worker.forget_request()
    assert kept.size == 0


async def test_a_request_that_outgrows_a_frame_is_sent_whole(monkeypatch):
    monkeypatch.setattr(kept_requests, "MAX_FRAME_BYTES", 5000)
    hall = Hall()
    await hall.send(conversation(2))
    await hall.send(conversation(5))
    assert len(hall.frames) == 2
