"""Streams that are read in batches, with their deltas taken out ahead of the SDK."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trustme

from hall.gateway.engines import pacing
from hall.gateway.engines.connect import connect
from hall.gateway.engines.deltas import DeltaFilter
from raider_worker.protocol.model import EngineError
from tests.hall.gateway.engines.calling import APIS, Caller, calling
from tests.support.proxy import Proxy

WORDS = [f"wörd{number} " for number in range(100)]
END = b'data: {"choices": [{"finish_reason": "stop"}]}\n\n', b"data: [DONE]\n\n"


def delta(text):
    return f"data: {json.dumps({'choices': [{'delta': {'content': text}}]}, ensure_ascii=False)}\n\n".encode()


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


@pytest.fixture
def pauses(monkeypatch):
    """Every read may pause, and the pause is over at once."""
    made = []
    monkeypatch.setattr(pacing, "TICK", 0)
    monkeypatch.setattr(pacing, "on_tick", lambda seconds: made.append(seconds) or 0)
    return made


@asynccontextmanager
async def streaming(events, tls=None, variables=None):
    """Once its first word is heard, the server sends each of `events` as an HTTP chunk and a TLS record."""
    heard, connections = asyncio.Event(), []

    async def serve(reader, writer):
        connections.append(writer)
        while head := await _head(reader):
            await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            heard.clear()
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n")
            writer.write(b"transfer-encoding: chunked\r\n\r\n" + chunk(delta("> ")))
            await heard.wait()
            for event in (*events, b""):
                writer.write(chunk(event))

    async with await asyncio.start_server(serve, "127.0.0.1", ssl=tls) as server:
        url = f"http{'s' * bool(tls)}://localhost:{server.sockets[0].getsockname()[1]}/v1"
        caller = Caller(SimpleNamespace(env={"OPENAI_BASE_URL": url}), "chat")
        await caller.adapter.aclose()
        caller.adapter, caller.connections = connect(caller.endpoint, "key", variables or {}), connections
        caller.on_text = lambda _: heard.set()
        try:
            yield caller
        finally:
            await caller.adapter.aclose()
            for writer in connections:
                writer.transport.abort()


async def _head(reader):
    try:
        return (await reader.readuntil(b"\r\n\r\n")).lower()
    except (asyncio.IncompleteReadError, OSError):
        return b""


@pytest.mark.parametrize("route", ["plain", "tls", "tls in tls"])
async def test_one_pause_covers_all_that_has_come(route, pauses, tmp_path):
    """With a pause for each token, a stream would fall ever further behind."""
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate = authority.issue_cert("localhost", "127.0.0.1")
    certificate.configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    with Proxy(certificate=certificate) as proxy:
        variables = {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}
        if route == "tls in tls":
            variables["HTTPS_PROXY"] = f"https://{proxy.address}"
        events = [*map(delta, WORDS), *END]
        async with streaming(events, None if route == "plain" else tls, variables) as caller:
            for _ in range(2):
                assert (await caller.ask()).message.content == "> " + "".join(WORDS)
            assert len(caller.connections) == 1
    assert len(pauses) in ([0] if proxy.asked else range(2, 20)) and not pacing.open_streams()
    assert bool(proxy.asked) == (route == "tls in tls")


async def test_a_followed_stream_is_read_at_once(pauses):
    async with streaming([delta("a"), *END]) as caller:
        caller.is_followed = lambda: True
        assert (await caller.ask()).message.content == "> a" and not pauses


@pytest.mark.parametrize(
    ("event", "problem"),
    [
        (b'data: {"error": {"type": "overloaded_error"}}\n\n', "is overloaded"),
        (b"data: {oops\n\n", "not JSON"),
        (b'data: {"choices": "\xff"}\n\n', "not JSON"),
    ],
)
async def test_a_fault_among_deltas_ends_the_stream_there(event, problem, pauses):
    async with streaming([delta("a"), event, delta("b" * 4000), *END]) as caller:
        with pytest.raises(EngineError, match=problem):
            await caller.ask()
    assert caller.usages[-1].output_tokens < 900 and not pacing.open_streams()


def test_joined_chunks_hold_the_same_bytes_wherever_a_read_ends():
    bodies = [b"a\n\n", b"3\r\nb\r\n", b"c" * 17]
    wire = b"".join(map(chunk, [*bodies, b""]))
    ends = [len(b"".join(map(chunk, bodies[:count]))) for count in range(4)]
    for cut in range(len(wire) + 1):
        whole = sum(end <= cut for end in ends) - 1
        joined = chunk(b"".join(bodies[:whole])) if whole else b""
        assert pacing.join_chunks(wire[:cut]) == joined + wire[ends[whole] : cut]


def test_an_event_goes_whole_to_the_sdk_or_to_the_dialect_wherever_a_read_ends():
    events = [delta("a"), b": ping\n\n", b"event: error\n" + delta("b"), delta("c"), b"data: {}\r\n\r\n"]
    wire = b"".join(events)
    for cut in range(len(wire)):
        seen = []
        deltas = DeltaFilter("chat", lambda event, seen=seen: seen.append(event))
        for part in (wire[:cut], wire[cut:]):
            seen.extend(deltas.feed(part))
        taken = [each["choices"][0]["delta"]["content"] for each in seen if isinstance(each, dict)]
        assert taken in (["a", "c"], ["a"], ["c"])
        again = (each if isinstance(each, bytes) else delta(taken.pop(0)) for each in seen)
        assert b"".join(again) == wire


@pytest.mark.parametrize("api", APIS)
async def test_each_sdk_reads_through_the_filter(api, monkeypatch):
    fed, feed = [], DeltaFilter.feed
    monkeypatch.setattr(DeltaFilter, "feed", lambda self, data: fed.append(data) or feed(self, data))
    async with calling(api) as caller:
        assert (await caller.ask()).message.content == "done" and fed
