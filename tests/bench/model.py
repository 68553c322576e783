"""A model server that costs as little as it can, since it shares the cores with what is measured."""

import asyncio
import heapq
import itertools
import threading
import time
from dataclasses import dataclass, field

import msgspec

_tasks = set()  # the loop holds them only weakly
_STEP = b'{"role":"assistant"'  # it cannot be part of a JSON string


@dataclass
class Asked:
    task: str  # the first prompt
    steps: int  # the model's steps so far
    last: str  # what has come since the last of them
    size: int
    at: float
    has_tools: bool


@dataclass
class Answer:
    text: str = ""
    calls: list = field(default_factory=list)
    repeat: int = 1  # the text comes as often, with a pause before each
    pause: float = 0


class Model:
    """`script` is a coroutine function from Asked to Answer. It speaks Messages and Chat Completions."""

    def __init__(self):
        self.script = None
        self._numbers = itertools.count()
        self._loop = asyncio.new_event_loop()
        self._due = []  # a heap of the streams, by the time of their next piece
        self._ticker = None
        starting = self._loop.create_server(lambda: _Connection(self._answer), "127.0.0.1", backlog=4096)
        server = self._loop.run_until_complete(starting)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def release(self, gate):
        self._loop.call_soon_threadsafe(gate.set)

    async def _answer(self, path, data, body, writer):
        if not path.endswith((b"/messages", b"/completions")):
            writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
            return
        answer = await self.script(_read(data, body))
        calls = [(f"call_{next(self._numbers)}", name, _json(arguments)) for name, arguments in answer.calls]
        opening, piece, closing = (_messages if path.endswith(b"/messages") else _chat)(answer.text, calls)
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
        if not answer.pause:
            events = opening + piece * answer.repeat + closing
            writer.write(head + b"content-length: %d\r\n\r\n" % len(events) + events)
            return
        # As providers do it: each event is an HTTP chunk, and a write of its own.
        writer.write(head + b"transfer-encoding: chunked\r\n\r\n" + _chunk(opening))
        stream = _Stream(writer, _chunk(piece), answer.repeat, answer.pause, asyncio.Event())
        heapq.heappush(self._due, (time.monotonic(), next(self._numbers), stream))
        if self._ticker is None:
            self._send_due()
        await stream.ended.wait()
        writer.write(_chunk(closing) + _chunk(b""))

    def _send_due(self):
        """One timer serves all streams, since a timer for each token would cost more than sending it."""
        due, now = self._due, time.monotonic()
        while due and due[0][0] <= now:
            at, number, stream = due[0]
            if stream.left and not stream.transport.is_closing():
                stream.left -= 1
                stream.transport.write(stream.piece)
                heapq.heapreplace(due, (at + stream.pause, number, stream))
            else:
                heapq.heappop(due)
                stream.ended.set()
        self._ticker = self._loop.call_later(0.001, self._send_due) if due else None


class _Connection(asyncio.BufferedProtocol):
    """Reads each request into the same buffer, since copying a long one would cost more than a step."""

    def __init__(self, answer):
        self._answer, self._buffer, self._filled = answer, bytearray(2**16), 0

    def connection_made(self, transport):
        self._transport = transport

    def get_buffer(self, _):
        if self._filled == len(self._buffer):
            self._buffer = self._buffer * 2
        return memoryview(self._buffer)[self._filled :]

    def buffer_updated(self, count):
        self._filled += count
        if (start := self._buffer.find(b"\r\n\r\n", 0, self._filled) + 4) < 4:
            return
        head = self._buffer[:start].lower()
        end = start + int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0)
        if self._filled >= end:  # the client sends no more until it has the answer
            path, self._filled = head.split()[1].partition(b"?")[0], 0
            answer = self._answer(path, self._buffer, range(start, end), self._transport)
            _tasks.add(task := asyncio.create_task(answer))
            task.add_done_callback(_tasks.discard)


@dataclass(slots=True)
class _Stream:
    transport: asyncio.Transport
    piece: bytes
    left: int
    pause: float
    ended: asyncio.Event


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


class _Message(msgspec.Struct):
    role: str
    content: msgspec.Raw = msgspec.Raw()


class _Body(msgspec.Struct):
    messages: list[_Message]
    tools: list[msgspec.Raw] = []


def _read(data, span):
    """The steps before the last are counted and cut out, since parsing them would cost more than a step."""
    at = time.monotonic()
    start, end = (max(find(_STEP, span.start, span.stop), span.start) for find in (data.find, data.rfind))
    body = msgspec.json.decode(data[span.start : start] + data[end : span.stop], type=_Body)
    messages = [message for message in body.messages if message.role in ("user", "assistant", "tool")]
    turns = [place for place, message in enumerate(messages) if message.role == "assistant"]
    last = b"".join(bytes(message.content) for message in messages[turns[-1] + 1 if turns else 0 :])
    steps = data.count(_STEP, start, end) + len(turns)
    return Asked(bytes(messages[0].content).decode(), steps, last.decode(), len(span), at, bool(body.tools))


def _json(value):
    return msgspec.json.encode(value).decode()


def _messages(text, calls):
    def event(kind, **fields):
        return f"event: {kind}\ndata: {_json({'type': kind, **fields})}\n\n".encode()

    message = {"id": "msg", "type": "message", "role": "assistant", "model": "bench", "content": []}
    opening = event("message_start", message=message | {"usage": {"input_tokens": 100, "output_tokens": 1}})
    piece = closing = b""
    if text:
        opening += event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        piece = event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})
        closing = event("content_block_stop", index=0)
    for index, (call, name, arguments) in enumerate(calls, bool(text)):
        block = {"type": "tool_use", "id": call, "name": name, "input": {}}
        closing += event("content_block_start", index=index, content_block=block)
        closing += event(
            "content_block_delta", index=index, delta={"type": "input_json_delta", "partial_json": arguments}
        )
        closing += event("content_block_stop", index=index)
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    return (
        opening,
        piece,
        closing + event("message_delta", delta=stop, usage={"output_tokens": 20}) + event("message_stop"),
    )


def _chat(text, calls):
    def chunk(delta, finish=None, **fields):
        head = {"id": "chat", "object": "chat.completion.chunk", "created": 0, "model": "bench"}
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return f"data: {_json({**head, 'choices': choices, **fields})}\n\n".encode()

    closing = b""
    for index, (call, name, arguments) in enumerate(calls):
        start = {"index": index, "id": call, "type": "function", "function": {"name": name, "arguments": ""}}
        closing += chunk({"tool_calls": [start]})
        closing += chunk({"tool_calls": [{"index": index, "function": {"arguments": arguments}}]})
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    closing += chunk({}, "tool_calls" if calls else "stop", usage=usage) + b"data: [DONE]\n\n"
    return chunk({"role": "assistant"}), chunk({"content": text}) if text else b"", closing
