"""Starts and ends the outside program, and carries its messages.

The SDK's own transport reads a line of any length, answers noise, and leaves the program's children running.
"""

import asyncio
import json
import os
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress

import anyio
from acp.exceptions import RequestError

from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import RunError
from raider_worker.runners.acp import failures
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.environment import find_command, program_environment
from raider_worker.runners.acp.launch import Json, Launch
from raider_worker.runners.acp.silence import Silence
from raider_worker.system.concurrency import background, run_in_thread
from raider_worker.system.processes import OWNER_VARIABLE, Child, end_marked
from raider_worker.system.processes.children import read_some

MAX_MESSAGE = 64 * 2**20

_KEPT_OUTPUT = 16_384  # bytes of stderr, and of noise
_EXIT_SECONDS = 0.5  # for a program that exits when its input closes, or whose output has closed


class Program:
    """A transport of the ACP SDK."""

    def __init__(
        self, context: Context, child: Child, stdin: asyncio.WriteTransport, stderr: int, silence: Silence
    ) -> None:
        self.has_ended = False
        self.on_message: Callable[[Json], None] = lambda _: None
        self._context = context
        self._child = child
        self._stdin = stdin
        self._stderr = stderr
        self._silence = silence
        self._messages = asyncio.Queue[Json | None]()
        self._unread = bytearray()
        self._errors = self._noise = b""
        self._has_spoken = False
        self._cause: RunError | None = None  # for which we stopped listening

    async def send(self, message: Json) -> None:
        """Never waits, so a program that reads nothing cannot hold up a stop."""
        self._silence.sent(message)
        if not self._stdin.is_closing():  # its exit, or else its silence, ends the open requests
            self._stdin.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> Json | None:
        return await self._messages.get()

    async def close(self) -> None:
        self._stdin.close()

    async def explain(self, error: Exception) -> Exception:
        """Turns the failure of a request into the error that ends the run."""
        if isinstance(error, RequestError):
            if (cause := failures.refusal(self._context, error)).reason != "runner":
                return cause  # it is known, and the program's log would only bury it
        elif isinstance(error, ConnectionError) and self.has_ended:
            status = await self.wait(_EXIT_SECONDS)
            cause = self._cause or failures.ending(self._context, status, has_spoken=self._has_spoken)
        else:
            return error
        self._keep_errors(_read_now(self._stderr))
        text = str(cause)
        for stream, output in ("stderr", self._errors), ("stdout", b"" if self._has_spoken else self._noise):
            if tail := failures.quoted(self._context, output.decode(errors="replace"), tail=True):
                text = f"{text.removesuffix('.')}. Its {stream} ends: {tail}"
        return RunError(cause.reason, text)

    async def wait(self, seconds: float) -> int | None:
        """Its exit status, or None if it is still running after that time."""
        with anyio.move_on_after(seconds):
            return await self._child.wait()
        return None

    async def listen(self) -> None:
        """Until it exits, hangs or closes its output. That fails the open requests."""
        async with background() as tasks:

            async def watch_exit() -> None:  # one of its children may keep the output open
                await self._child.wait()
                tasks.cancel_scope.cancel()

            async def watch_silence() -> None:
                what = await self._silence.wait_for_hang()
                self._cause = failures.hang(self._context, what, has_spoken=self._has_spoken)
                tasks.cancel_scope.cancel()

            tasks.start_soon(watch_exit)
            tasks.start_soon(watch_silence)
            while not self._cause and (chunk := await read_some(self._child.output)):
                self._take(chunk)
        self._take(_read_now(self._child.output) + b"\n")
        self.has_ended = True
        self._messages.put_nowait(None)

    async def read_errors(self) -> None:
        while chunk := await read_some(self._stderr):
            self._keep_errors(chunk)

    def _keep_errors(self, chunk: bytes) -> None:
        self._errors = (self._errors + chunk)[-_KEPT_OUTPUT:]

    def _take(self, chunk: bytes) -> None:
        self._unread += chunk
        if len(self._unread) > MAX_MESSAGE:
            problem = f"wrote a line of more than {MAX_MESSAGE // 2**20} MiB to its stdout"
            self._cause = RunError("runner", f"{self._context.title} {problem}")
        elif b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in filter(bytearray.strip, lines):
                self._take_line(line)

    def _take_line(self, line: bytearray) -> None:
        if (message := _parse(line)) is not None:
            self._has_spoken = True
            self._silence.received(message)
            self.on_message(message)
            self._messages.put_nowait(message)
            return
        if not self._noise:
            first = failures.quoted(self._context, line[:_KEPT_OUTPUT].decode(errors="replace"))
            self._context.warn(
                f"{self._context.title} writes text that is not ACP, which is skipped: {first}"
            )
        self._noise = (self._noise + line + b"\n")[-_KEPT_OUTPUT:]


@asynccontextmanager
async def running(
    context: Context,
    launch: Launch,
    start: Callable[..., Child] = Child,
    idle_since: Callable[[], float] = lambda: 0,
) -> AsyncIterator[Program]:
    """At the end its input closes, and then it and all that it has started get TERM, and KILL."""
    command, environment = find_command(context, launch), program_environment(context, launch)
    # It extends the Hall's mark, so the Hall still finds these processes if this worker dies.
    mark = environment[OWNER_VARIABLE] = f"{os.environ.get(OWNER_VARIABLE, '')}/{secrets.token_hex(8)}"
    context.before_command()
    with ExitStack() as ours:
        with ExitStack() as theirs:
            (their_input, stdin), (stderr, their_errors) = os.pipe(), os.pipe()
            pipe = ours.enter_context(open(stdin, "wb", buffering=0))
            for stack, end in (theirs, their_input), (theirs, their_errors), (ours, stderr):
                stack.callback(os.close, end)
            os.set_blocking(stderr, False)
            writer, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, pipe)
            ours.callback(lambda: writer.abort() if writer.get_write_buffer_size() else writer.close())
            try:
                streams = {"stdin": their_input, "stderr": their_errors}
                child = start(command, launch.directory, environment=environment, **streams)
            except (OSError, ValueError) as error:
                raise RunError("runner", f"{context.title} cannot start: {error}") from None
        ours.callback(child.close)
        program = Program(context, child, writer, stderr, Silence(context.program.hang_seconds, idle_since))
        # Not in a task group: a run that is cancelled still waits for the end of the program's turn.
        readers = [asyncio.create_task(read()) for read in (program.listen, program.read_errors)]
        try:
            yield program
        finally:
            with anyio.CancelScope(shield=True):
                await program.close()
                await program.wait(min(_EXIT_SECONDS, context.job.grace))
                deadline = anyio.current_time() + context.job.grace
                await child.end_group(context.job.grace)
                await run_in_thread(end_marked, mark, max(deadline - anyio.current_time(), 0))
                for reader in readers:
                    reader.cancel()
                await asyncio.wait(readers)


def _read_now(descriptor: int) -> bytes:
    with suppress(BlockingIOError):
        return os.read(descriptor, 2**20)
    return b""


def _parse(line: bytearray) -> Json | None:
    """A message may follow noise that lacks a line break."""
    with suppress(ValueError, RecursionError):
        text = line[line.index(b"{") :].decode(errors="replace")
        message = json.loads(text, parse_constant=lambda _: None)
        if "\\ud" in text.lower():  # JavaScript cuts text in the middle of a character
            message = json.loads(well_formed(json.dumps(message, ensure_ascii=False)))
        if message.get("jsonrpc") == "2.0":
            if not isinstance(error := message.get("error", {}), dict):
                message["error"] = {"message": str(error)}
            return dict(message)
    return None
