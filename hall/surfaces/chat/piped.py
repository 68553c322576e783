"""A chat without a terminal: a turn for each line, answers on stdout, all else on stderr."""

import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup
from rich.console import RenderableType

from hall.client.client import Client
from hall.client.conversation import Conversation
from hall.client.run_request import MAX_TASK_BYTES, RunRequest
from hall.surfaces.chat.commands import Quit, handle_line
from hall.surfaces.chat.context import CommandContext
from hall.surfaces.chat.conversation_view import ConversationView, ended_abnormally
from hall.surfaces.chat.folds import Folds
from hall.surfaces.chat.rendering import LineRenderer
from hall.surfaces.chat.session_commands import restore_spend
from hall.surfaces.chat.shell import run_shell, shell_command
from hall.surfaces.terminal.base import Output, is_terminal, write_stderr
from hall.surfaces.terminal.output import Mode, open_output
from hall.views.text import printable
from raider_worker.protocol import stream
from raider_worker.protocol.errors import RaiderError, UsageError
from raider_worker.protocol.stream import JsonObject

_WIDTH = 200


class _AnswerOutput(Output):
    def __init__(self) -> None:
        super().__init__()
        self._cause = self._last = ""

    def event(self, data: JsonObject) -> None:
        event = stream.parse(data)
        if isinstance(event, stream.TurnStarted):
            self._cause = event.cause
        elif isinstance(event, stream.TurnFinished) and (answer := event.response):
            # A model with nothing to add after a notification repeats its last answer.
            is_new = self._cause == "mail" and answer != self._last
            if is_new or self._cause == "user":
                self.write(answer)
                self._last = answer

    def write(self, text: str) -> None:
        self._write_result((printable(text) if is_terminal(self._stdout) else text).removesuffix("\n") + "\n")


class PipedChat:
    def __init__(self, client: Client, tasks: TaskGroup, request: RunRequest, mode: Mode) -> None:
        self._renderer = LineRenderer(styled=False)
        self._view = ConversationView(
            lambda shown, _: write_stderr(self._text(shown)), Folds(lambda: _WIDTH), streams=False
        )
        self._output = _AnswerOutput() if mode == "human" else open_output(mode)
        self._is_human = mode == "human"
        self.conversation = Conversation(
            client, tasks, request, self._show, self._view.warn, attended=False, show_json=self._write
        )
        self._context = CommandContext(self.conversation, self._view, self._report)
        self._changed = anyio.Event()
        self._has_failed = False

    async def serve(self, first: str) -> int:
        restore_spend(self.conversation, self._view)
        with suppress(Quit):
            await self._handle_line(first)
            async for line in _lines():
                await self._handle_line(line)
            await self.conversation.finish()
        return int(self._has_failed)

    def handle_signal(self, number: signal.Signals) -> bool:
        return False

    def print_resume_hint(self) -> None:
        pass

    async def _handle_line(self, line: str) -> None:
        try:
            if (command := shell_command(line)) is not None:
                stdout = sys.stdout if self._is_human else sys.stderr
                root = self.conversation.setup.request.root
                if end := await run_shell(command, root, subprocess.DEVNULL, stdout):
                    self._view.note(end)
            elif line.strip():
                await handle_line(self._context, line)
        except RaiderError as error:
            self._fail(error)
        await self._wait_until_idle()

    async def _wait_until_idle(self) -> None:
        while self.conversation.is_busy:
            await self._changed.wait()
            self._changed = anyio.Event()
        if self._output.reader_gone:
            raise Quit

    def _show(self, event: stream.StreamEvent) -> None:
        if isinstance(event, stream.TurnFinished):
            self._has_failed |= event.status != "completed"
        elif isinstance(event, stream.RunFinished):
            self._has_failed |= ended_abnormally(event)
        self._changed.set()
        if self._is_human:
            self._view.event(event)
        else:
            self._view.tree_state.apply(event)  # for /cost and /agents

    def _write(self, data: JsonObject) -> None:
        try:
            self._output.event(data)
        except RaiderError as error:
            self._fail(error)

    def _fail(self, error: RaiderError) -> None:
        self._has_failed = True
        self._view.error(str(error))

    def _report(self, shown: RenderableType) -> None:
        (self._output.write if isinstance(self._output, _AnswerOutput) else write_stderr)(self._text(shown))

    def _text(self, shown: RenderableType) -> str:
        return "\n".join(self._renderer.lines(shown, _WIDTH))


async def _lines() -> AsyncIterator[str]:
    partial = bytearray()
    while block := await _read():
        *ends, rest = block.split(b"\n")
        for end in ends:
            yield (partial + end).decode("utf-8-sig", "replace").removesuffix("\r")
            partial.clear()
        partial += rest
        if len(partial) > MAX_TASK_BYTES:
            raise UsageError(f"a line of the input is over the limit of {MAX_TASK_BYTES >> 20} MiB")
    yield partial.decode("utf-8-sig", "replace")


async def _read() -> bytes:
    if sys.stdin is None:
        return b""
    try:
        with suppress(PermissionError):  # a file is always readable, and cannot be waited for
            await anyio.wait_readable(sys.stdin.fileno())
        return os.read(sys.stdin.fileno(), 1 << 16)
    except OSError as error:
        raise UsageError(f"cannot read standard input: {error.strerror}") from None
