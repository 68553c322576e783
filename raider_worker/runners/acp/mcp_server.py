"""Serves an agent's tools to its outside program, as an MCP server on the worker's loopback server."""

import itertools
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.message import SessionMessage
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from raider_worker import __version__
from raider_worker.protocol.tool_calls import Result
from raider_worker.protocol.tool_names import MAX_NAME, portable_name
from raider_worker.runners.acp import stdio_bridge
from raider_worker.runners.acp.hall_calls import HallCalls
from raider_worker.runners.acp.launch import HALL_SERVER, Json
from raider_worker.runners.acp.loopback import Loopback
from raider_worker.system.concurrency import background
from raider_worker.tools.base import Tool

PROGRESS_INTERVAL = 10.0  # seconds; many clients restart a call's timeout at each report

_MAX_TOOL_NAME = MAX_NAME - len(f"mcp__{HALL_SERVER}__")  # programs put that in front
_MAX_MESSAGE = 32 * 2**20  # bytes
_CLIENT_LEFT = "hall.client_left"  # in a request's scope: an event


@dataclass(frozen=True)
class ToolServer:
    url: str
    token: str

    def entry(self, *, http: bool) -> Json:
        """The server as `session/new` names it, for a program that can or cannot use MCP over HTTP."""
        if http:
            header = {"name": "Authorization", "value": f"Bearer {self.token}"}
            return {"type": "http", "name": HALL_SERVER, "url": f"{self.url}/mcp", "headers": [header]}
        return {
            "name": HALL_SERVER,
            "command": sys.executable,
            "args": ["-I", "-S", stdio_bridge.__file__, f"{self.url}/lines"],
            "env": [{"name": stdio_bridge.TOKEN_VARIABLE, "value": self.token}],
        }


@asynccontextmanager
async def serve_tools(loopback: Loopback, current: Callable[[], HallCalls]) -> AsyncIterator[ToolServer]:
    """`current` gives the calls of the present run, since a conversation's program outlives each."""
    server = Server(
        HALL_SERVER,
        version=__version__,
        on_list_tools=partial(_list_tools, current),
        on_call_tool=partial(_call_tool, current),
    )
    sessions = StreamableHTTPSessionManager(
        server, session_idle_timeout=None, max_request_body_size=_MAX_MESSAGE
    )

    async def keep_sessions(*, task_status: anyio.abc.TaskStatus[None]) -> None:
        async with sessions.run():  # in a task, or its task group would wrap the errors of our caller
            task_status.started()
            try:
                await anyio.sleep_forever()
            finally:  # a program may still close its session as it exits
                loopback.mount(f"/{HALL_SERVER}", Response(status_code=503))

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].endswith("/lines"):
            await _serve_lines(server, Request(scope, receive), send)
            return
        scope[_CLIENT_LEFT] = left = anyio.Event()

        async def watched_receive() -> Message:
            if (message := await receive())["type"] == "http.disconnect":
                left.set()
            return message

        await sessions.handle_request(scope, watched_receive, send)

    async with background() as tasks:
        await tasks.start(keep_sessions)
        yield ToolServer(loopback.mount(f"/{HALL_SERVER}", app), loopback.token)


def _served_name(name: str) -> str:
    if len(name) <= _MAX_TOOL_NAME:
        return name
    digest = portable_name(name, taken=True).rpartition("_")[2]
    return f"{name[: _MAX_TOOL_NAME - len(digest) - 1]}_{digest}"


async def _list_tools(current: Callable[[], HallCalls], _: object, __: object) -> types.ListToolsResult:
    return types.ListToolsResult(tools=[_describe(one) for one in current().toolbox.tools if not one.denied])


def _describe(tool: Tool) -> types.Tool:
    """Programs run only read-only tools in parallel. The hint skips no check, since the gate is ours."""
    return types.Tool(
        name=_served_name(tool.name),
        description=tool.spec.description,
        input_schema=tool.spec.input_schema,
        annotations=types.ToolAnnotations(read_only_hint=True) if tool.concurrent else None,
    )


async def _call_tool(
    current: Callable[[], HallCalls], context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> types.CallToolResult:
    calls, result = current(), Result("The connection was closed.", is_error=True)
    names = {_served_name(spec.name): spec.name for spec in calls.toolbox.specs}
    left = context.request.scope[_CLIENT_LEFT] if context.request else anyio.Event()

    async def report_progress() -> None:
        for count in itertools.count(1):
            with anyio.move_on_after(PROGRESS_INTERVAL):
                await left.wait()
                tasks.cancel_scope.cancel()
            await context.session.report_progress(count, None, "running")

    async with background() as tasks:
        tasks.start_soon(report_progress)
        result = await calls.call(names.get(params.name, params.name), params.arguments or {})
    text = types.TextContent(text="\n\n".join([result.content, *result.messages]))
    images = [types.ImageContent(data=image.data, mime_type=image.media_type) for image in result.images]
    return types.CallToolResult(content=[text, *images], is_error=result.is_error)


async def _serve_lines(server: Server[Any], request: Request, send: Send) -> None:
    """The bridge's one request, whose body and reply are the two directions of MCP over stdio."""
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, replies = anyio.create_memory_object_stream[SessionMessage]()

    async def write() -> None:
        async for reply in replies:
            line = reply.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
            await send({"type": "http.response.body", "body": line.encode(), "more_body": True})

    await send({"type": "http.response.start", "status": 200})
    with deliver, incoming, outgoing, replies, suppress(ClientDisconnect):
        async with background(write) as tasks:
            tasks.start_soon(server.run, incoming, outgoing, server.create_initialization_options())
            unread = b""
            async for chunk in request.stream():
                *lines, unread = (unread + chunk).split(b"\n")
                if len(unread) > _MAX_MESSAGE:
                    break
                for line in filter(bytes.strip, lines):
                    await deliver.send(_parse(line))


def _parse(line: bytes) -> SessionMessage | Exception:
    try:
        return SessionMessage(types.jsonrpc_message_adapter.validate_json(line, by_name=False))
    except ValueError as error:
        return error
