"""Starts, talks to and ends a child process of the Hall."""

import asyncio
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from signal import SIGKILL

import anyio

from hall.children.survivors import Supervisors
from raider_worker.system.processes import GRACE, Child
from raider_worker.system.processes.children import read_some

_STDERR = 2
_MAX_LINE = 2**26


class SupervisedChild:
    """Runs `python -m ARGUMENTS` with a socket for lines as its stdin. It must exit when that closes.

    Hold `supervisors.starting` while you create one. `stdout=None` sends its output to `process.output`.
    """

    def __init__(
        self,
        supervisors: Supervisors,
        *arguments: str,
        directory: Path | None = None,
        environment: Mapping[str, str] | None = None,
        stdout: int | None = _STDERR,
        stderr: int | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        self._supervisors = supervisors
        self._unsent, self._unread = bytearray(), bytearray()
        self._has_hung_up = False
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.process = Child(
                [sys.executable, "-P", "-m", *arguments],  # -P keeps the workspace off the import path
                directory,
                stdin=theirs.fileno(),
                stdout=stdout,
                stderr=stderr,
                environment=supervisors.environment if environment is None else environment,
                descriptors=descriptors,
            )
            self._socket = socket.socket(fileno=ours.detach())
        self._socket.setblocking(False)
        supervisors.pids.add(self.process.pid)

    def send(self, line: bytes) -> None:
        """Never blocks or fails: the reader notices a child that has died."""
        if not self._has_hung_up:
            self._unsent += line + b"\n"
            self._flush()

    def hang_up(self) -> None:
        """Asks the child to exit once it has read what was sent. Its lines can still be received."""
        self._has_hung_up = True
        self._flush()

    async def receive(self) -> list[bytearray]:
        """The next whole lines, or none once every process that holds the socket has closed it."""
        while chunk := await read_some(self._socket.fileno()):
            self._unread += chunk
            if b"\n" in chunk:
                *lines, self._unread = self._unread.split(b"\n")
                return lines
            if len(self._unread) > _MAX_LINE:
                self.process.kill()
                break
        return []

    async def receive_all(self, on_line: Callable[[bytearray], None]) -> None:
        while lines := await self.receive():
            for line in lines:
                on_line(line)

    async def serve(self, on_line: Callable[[bytearray], None]) -> None:
        """Receives until the child dies, then ends what it left and closes it."""
        with closing(self):
            await self.receive_all(on_line)
            await self.end(0)

    async def end(self, timeout: float | None) -> int:
        """Hangs up, and returns the child's exit status once it and its descendants are gone.

        Those left after `timeout` seconds get TERM, then KILL. A child that was among them counts as killed.
        """
        self.hang_up()
        status = -SIGKILL
        with anyio.move_on_after(timeout):
            status = await self.process.wait()
        if status:  # otherwise it has ended its own descendants
            await self.process.end_group(GRACE)
            await self._supervisors.end_orphans()
        return status

    def close(self) -> None:
        self._has_hung_up = True
        asyncio.get_running_loop().remove_writer(self._socket.fileno())
        self._socket.close()
        self.process.close()
        self._supervisors.pids.discard(self.process.pid)

    def _flush(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
            if self._has_hung_up:
                self._socket.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            loop.add_writer(self._socket.fileno(), self._flush)
            return
        except OSError:
            self._unsent.clear()
        loop.remove_writer(self._socket.fileno())
