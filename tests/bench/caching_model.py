"""A Messages server that plays a script engine's rules, and keeps the rules of Anthropic's prompt cache."""

import asyncio
import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate, count
from types import SimpleNamespace
from typing import NamedTuple

from briefing import Briefing
from hall.gateway.engines.script import ScriptAdapter
from raider_worker.protocol.conversation import Assistant, ToolCall, User
from raider_worker.protocol.model import ModelRequest, ToolSpec

MAX_MARKS = 4
LOOK_BACK = 20  # positions, the mark's own included
LIFETIME = 300  # from the start of the last request that wrote or read the entry
MINIMUM_TOKENS = {r"haiku-4-5|opus-4-[567]": 4096, r"-5-5": 512, r"": 1024}
BYTES_PER_TOKEN = 4


class Bill(NamedTuple):
    agent: str
    read: int
    written: int
    plain: int


class PrefixCache:
    def __init__(self):
        self._used_at = {}

    def look_up(self, body):
        """The tokens that are read, written and neither, and what to call when the reply begins."""
        now, blocks = time.monotonic(), _blocks(body)
        marks = {at for at, (_, block) in enumerate(blocks) if "cache_control" in block}
        marks |= {len(blocks) - 1} if "cache_control" in body else set()
        assert len(marks) <= MAX_MARKS, f"{len(marks)} cache marks"
        texts = [json.dumps(_without_mark(block)).encode() for _, block in blocks]
        tokens = list(accumulate(len(text) // BYTES_PER_TOKEN for text in texts))
        prefix, keys = hashlib.sha256(body["model"].encode()), []
        for (place, _), text in zip(blocks, texts, strict=True):
            prefix.update(place.encode() + text)
            keys.append(prefix.digest())

        least = next(least for models, least in MINIMUM_TOKENS.items() if re.search(models, body["model"]))
        marks = [at for at in marks if tokens[at] >= least]
        seen = {at for mark in marks for at in range(max(mark - LOOK_BACK + 1, 0), mark + 1)}
        hits = [at for at in seen if now < self._used_at.get(keys[at], -LIFETIME) + LIFETIME]
        read = tokens[max(hits)] if hits else 0
        cached = tokens[max(marks)] if marks else 0

        def begin_reply():
            self._used_at |= {keys[at]: now for at in [*marks, *sorted(hits)[-1:]]}

        return read, cached - read, tokens[-1] - cached, begin_reply


def _blocks(body):
    """In the cache's order, each with what else must be equal there."""
    effort = json.dumps([body.get("output_config"), body.get("thinking"), body.get("tool_choice")])
    return [
        *(("tool", tool) for tool in body.get("tools", [])),
        *(("system", block) for block in body.get("system", [])),
        *((turn["role"] + effort, block) for turn in body["messages"] for block in turn["content"]),
    ]


def _without_mark(block):
    return {name: value for name, value in block.items() if name != "cache_control"}


class CachingModel(ThreadingHTTPServer):
    """`prompts` tells the agents apart: by name, a part of each one's system prompt.

    A reply begins once its rule's `delay` has passed.
    """

    def __init__(self, rules, prompts):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bills = []
        self._prompts, self._cache, self._numbers = prompts, PrefixCache(), count()
        self._script = ScriptAdapter(SimpleNamespace(options={"rules_file": rules}))
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def events(self, body):
        read, written, plain, begin_reply = self._cache.look_up(body)
        request = self._request(body)
        deaf = SimpleNamespace(on_text=len, on_usage=id)
        answer = asyncio.run(self._script.stream(request, deaf)).message
        begin_reply()
        self.bills.append(Bill(request.agent, read, written, plain))
        usage = {
            "input_tokens": plain,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
        }
        yield {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}}
        blocks = [{"type": "text", "text": answer.content}] if answer.content else []
        for call in answer.calls:
            named = {"type": "tool_use", "id": f"toolu_{next(self._numbers):024}", "name": call.name}
            blocks.append(named | {"input": json.loads(call.arguments)})
        for index, block in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": "tool_use" if answer.calls else "end_turn"}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 20}}
        yield {"type": "message_stop"}

    def _request(self, body):
        system, messages = "".join(block["text"] for block in body["system"]), []
        for turn in body["messages"]:
            if turn["role"] == "user":
                messages += [User(block.get("text") or block["content"]) for block in turn["content"]]
            else:
                uses = [block for block in turn["content"] if block["type"] == "tool_use"]
                messages.append(Assistant("", tuple(ToolCall(use["id"], use["name"], "{}") for use in uses)))
        if messages[1:] and messages[1].content.startswith(Briefing.task_heading):
            messages[:2] = [User(messages[0].content + messages[1].content)]
        tools = [ToolSpec(tool["name"], "", tool["input_schema"]) for tool in body["tools"]]
        agent = next(name for name, prompt in self._prompts.items() if prompt in system)
        return ModelRequest(model=body["model"], system=system, messages=messages, tools=tools, agent=agent)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        stream = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in self.server.events(body))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(stream.encode())

    def log_message(self, *_):
        pass
