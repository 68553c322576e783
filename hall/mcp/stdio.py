"""The stdio transport for MCP servers.

The SDK's own transport leaves the children of a crashed server running, and reads a line of any length.
Here a supervisor process ends the server and all its descendants when either it or the Hall dies.
"""

import json
import math
import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from hall.children.supervised import SupervisedChild
from hall.children.survivors import Supervisors
from hall.mcp.transport import MAX_MESSAGE, TOO_LARGE, ServerTransport
from hall.protocol.caller import McpServer
from raider_worker.system.concurrency import background
from raider_worker.system.processes import GRACE, OWNER_VARIABLE
from raider_worker.system.processes.children import read_some

_KEPT_STDERR = 16_384
_SHOWN_STDERR = 600
_LAST_ANSWERS = 0.2  # seconds to read what a server wrote before it died
_SUPERVISOR_TIMEOUT = GRACE + 3


class StdioTransport(ServerTransport):
    def __init__(self, server: McpServer, root: Path, supervisors: Supervisors) -> None:
        super().__init__()
        self._server = server
        self._root = root
        self._supervisors = supervisors
        self._exit_cause = ""
        self._stderr = b""
        self._has_failed = False  # before it was asked to stop
        self._supervisor_scope = anyio.CancelScope(shield=True)

    def explain(self, cause: str) -> str:
        stderr = self._server.redact(self._stderr.decode(errors="replace"))
        stderr_tail = " ".join(stderr.split())[-_SHOWN_STDERR:]
        cause = (self._has_failed and self._exit_cause) or cause
        return f"{cause}; its stderr ends: {stderr_tail}" if stderr_tail else cause

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        # Unbounded, or a server that reads nothing would hold up the callers that are cancelled.
        outgoing, to_write = anyio.create_memory_object_stream[SessionMessage](math.inf)
        deliver, incoming = anyio.create_memory_object_stream[SessionMessage]()
        with outgoing, to_write, deliver, incoming, ExitStack() as ours:
            async with self._supervisors.starting:
                supervisor, stdin, stderr = self._start(ours)
            async with anyio.create_task_group() as supervising:
                supervising.start_soon(self._supervise, supervisor, stderr)
                try:
                    async with background() as tasks:
                        tasks.start_soon(self._write, stdin, to_write)
                        tasks.start_soon(self._read, supervisor.process.output, deliver)
                        tasks.start_soon(self._hang_up, deliver)
                        yield incoming, outgoing
                finally:
                    self._has_failed = self.is_failing
                    self._supervisor_scope.deadline = anyio.current_time() + _SUPERVISOR_TIMEOUT
                    stdin.close()
                    supervisor.hang_up()

    def _start(self, ours: ExitStack) -> tuple[SupervisedChild, FileIO, FileIO]:
        with ExitStack() as theirs:
            their_input, stdin = _pipe(theirs, ours)
            stderr, their_errors = _pipe(ours, theirs)
            supervisor = SupervisedChild(
                self._supervisors,
                "raider_worker.system.processes.supervisor",
                str(their_input.fileno()),
                directory=self._root,
                stdout=None,
                stderr=their_errors.fileno(),
                descriptors=[their_input.fileno()],
            )
        ours.callback(supervisor.close)
        for end in (stdin, stderr):
            os.set_blocking(end.fileno(), False)
        environment = {"CLAUDE_PROJECT_DIR": str(self._root), **dict(self._server.env)}
        environment[OWNER_VARIABLE] = self._supervisors.mark
        if data := environment.get("CLAUDE_PLUGIN_DATA"):
            with suppress(OSError, ValueError):  # the server reports it, if it needs the folder
                os.makedirs(data, 0o700, exist_ok=True)
        supervisor.send(json.dumps([[self._server.command, *self._server.args], environment]).encode())
        return supervisor, stdin, stderr

    async def _supervise(self, supervisor: SupervisedChild, stderr: FileIO) -> None:
        """Is shielded from cancellation, and returns once the server and its descendants are gone."""
        status = None
        with self._supervisor_scope:
            async with background() as tasks:
                tasks.start_soon(self._keep_stderr, stderr)
                report = b"\n".join(await supervisor.receive())
                self._fail(report.decode(errors="replace").strip())
                with anyio.move_on_after(_LAST_ANSWERS):
                    await self.broken.wait()
                self.broken.set()
                status = await supervisor.process.wait()
        self._stderr += stderr.read(_KEPT_STDERR) or b""
        if status != 0:
            self._fail("its supervisor process was killed")
        with anyio.CancelScope(shield=True):
            await supervisor.end(0)

    async def _keep_stderr(self, stderr: FileIO) -> None:
        while chunk := await read_some(stderr.fileno()):
            self._stderr = (self._stderr + chunk)[-_KEPT_STDERR:]

    async def _write(self, stdin: FileIO, messages: ObjectReceiveStream[SessionMessage]) -> None:
        try:
            async for each in messages:
                await _send(stdin.fileno(), each.message.model_dump_json(by_alias=True, exclude_unset=True))
        except OSError:
            self._fail()
            await anyio.sleep(_LAST_ANSWERS)
            self.broken.set()

    async def _read(self, stdout: int, deliver: ObjectSendStream[SessionMessage]) -> None:
        unread = bytearray()
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            while chunk := await read_some(stdout):
                unread += chunk
                if len(unread) > MAX_MESSAGE:
                    self._fail(TOO_LARGE)
                    break
                if b"\n" in chunk:
                    *lines, unread = unread.split(b"\n")
                    for line in lines:
                        if message := _parse(line):
                            await deliver.send(message)
            self._fail()
        self.broken.set()

    async def _hang_up(self, deliver: ObjectSendStream[SessionMessage]) -> None:
        await self.broken.wait()
        await deliver.aclose()  # which fails the requests that wait

    def _fail(self, cause: str = "") -> None:
        self.is_failing = True
        self._exit_cause = self._exit_cause or cause


def _parse(line: bytearray) -> SessionMessage | None:
    """Many servers print a banner or a log among their messages."""
    if line.lstrip().startswith(b"{"):
        with suppress(ValueError, RecursionError):
            fields = json.loads(line.decode(errors="replace"))
            return SessionMessage(jsonrpc_message_adapter.validate_python(fields, by_name=False))
    return None


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[FileIO, FileIO]:
    read_end, write_end = os.pipe()
    return reader.enter_context(FileIO(read_end)), writer.enter_context(FileIO(write_end, "w"))


async def _send(descriptor: int, line: str) -> None:
    rest = memoryview(f"{line}\n".encode())
    while rest:
        await anyio.wait_writable(descriptor)
        with suppress(BlockingIOError):
            rest = rest[os.write(descriptor, rest) :]
