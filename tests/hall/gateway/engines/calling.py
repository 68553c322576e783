"""Calls a ModelServer through a real adapter."""

from contextlib import asynccontextmanager

from hall.config.parsers.endpoints import resolve_endpoint
from hall.gateway.engines.connect import connect
from raider_worker.protocol.conversation import ToolResult, User
from raider_worker.protocol.model import ModelRequest, ToolSpec
from tests.support.model import ModelServer

APIS = ["messages", "responses", "chat"]
TASK = User("Read a.txt")
READ = ToolSpec("read", "Reads a file.", {"type": "object", "properties": {"path": {"type": "string"}}})


class Caller:
    def __init__(self, server, api, key="test-key", engine=None, **options):
        engine = engine or ("anthropic" if api == "messages" else "openai")
        self.server = server
        self.endpoint = resolve_endpoint(engine, {"api": api, **options}, server.env)
        self.adapter = connect(self.endpoint, key)
        self.texts, self.usages = [], []

    def on_text(self, text):
        self.texts.append(text)

    def is_followed(self):
        return False

    def on_usage(self, usage):
        self.usages.append(usage)

    async def ask(self, *messages, model=None, system="Be brief.", tools=(READ,)):
        request = ModelRequest(
            model=model or self.endpoint.model, system=system, messages=[*messages] or [TASK], tools=[*tools]
        )
        return await self.adapter.stream(request, self)

    @property
    def last(self):
        return self.server.requests[-1]


@asynccontextmanager
async def calling(api, *replies, script=None, models=(), **settings):
    """A caller whose server gives `replies` in order, then "done". An `engine` is pointed at it by `url`."""
    queue = iter(replies)
    with ModelServer(script or (lambda _: next(queue, "done")), models=models) as server:
        if "engine" in settings:
            settings.setdefault("url", f"{server.url}/v1")
        caller = Caller(server, api, **settings)
        try:
            yield caller
        finally:
            await caller.adapter.aclose()


def results(message):
    return [ToolResult(call.id, f"result {n}") for n, call in enumerate(message.calls)]
