"""Starts child processes and reaps adopted ones, from the event loop."""

import asyncio
import os
import subprocess
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from signal import SIGCHLD, SIGCONT, SIGKILL, SIGTERM

import anyio

from raider_worker.system.portability import PORTABLE
from raider_worker.system.processes.lineage import OWNER_VARIABLE, record_leader, record_session, with_lineage
from raider_worker.system.processes.table import has_exited, look_up, open_pidfd, peek_exit, snapshot
from raider_worker.system.processes.termination import KILL_TIMEOUT

POLL = 0.02
UNKNOWN_STATUS = 255

_started: set[int] = set()  # the pids whose exit status belongs to a Child


class Child:
    """A process that leads a session and a group of its own. By default all its output goes to one pipe.

    It stays unreaped until `close`, which keeps its group's number from being reused and so safe to signal.
    asyncio's subprocesses reap at once, and cost a thread each. On the portable path only reaping tells the
    exit status, so from then on the group is signalled only while a known process keeps its number in use.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        directory: Path | None,
        *,
        stdin: int = subprocess.DEVNULL,
        stdout: int | None = None,
        stderr: int | None = None,
        environment: Mapping[str, str] | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        self.output, write_end = os.pipe()
        try:
            self._process = subprocess.Popen(
                arguments,
                stdin=stdin,
                stdout=write_end if stdout is None else stdout,
                stderr=subprocess.STDOUT if stderr is None else stderr,
                env=None if environment is None else with_lineage(environment),
                cwd=directory,
                pass_fds=descriptors,
                start_new_session=True,
            )
        except BaseException:
            os.close(self.output)
            raise
        finally:
            os.close(write_end)
        os.set_blocking(self.output, False)
        self.pid = self._process.pid
        _started.add(self.pid)
        self._owner = (os.environ if environment is None else environment).get(OWNER_VARIABLE)
        self._left: set[tuple[int, int]] = set()  # of its session, when the portable path reaped it
        record_leader(self.pid, self._owner)

    @property
    def has_ended(self) -> bool:
        return self._status() is not None

    async def wait(self) -> int:
        """Its exit code, or -N after signal N."""
        if self._status() is None and (handle := open_pidfd(self.pid)) is not None:
            try:
                await anyio.wait_readable(handle)
            finally:
                os.close(handle)
        while (status := self._status()) is None:
            await anyio.sleep(POLL)
        return status

    async def end_group(self, grace: float) -> None:
        """Sends TERM, waits up to `grace` seconds, then sends KILL, even if the caller is cancelled."""
        if self._status() is None:
            record_session(self.pid, self._owner)  # what has left the group is about to lose its parents
        for signals, timeout in ((SIGTERM, SIGCONT), grace), ((SIGKILL,), KILL_TIMEOUT):
            if not self._holds_group():
                return
            with suppress(ProcessLookupError, PermissionError):
                for number in signals:
                    os.killpg(self.pid, number)
            with anyio.move_on_after(timeout, shield=True):
                await self.wait()
                while any(process.group == self.pid and not process.dead for process in snapshot()):
                    await anyio.sleep(POLL)

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        os.close(self.output)
        self._process.poll()
        _started.discard(self.pid)

    def _holds_group(self) -> bool:
        """Whether its pid is certain not to have been given to another process."""
        self._status()
        if self._process.returncode is None:
            return True
        living = filter(None, (look_up(pid) for pid, _ in self._left))
        return any(one.identity in self._left and one.session == self.pid for one in living)

    def _status(self) -> int | None:
        if self._process.returncode is not None:
            return self._process.returncode
        if PORTABLE:
            if not has_exited(self.pid):
                return None
            self._left = {one.identity for one in record_session(self.pid, self._owner)}
            return self._process.poll()
        try:
            ended = peek_exit(self.pid)
        except ChildProcessError:  # end_descendants has reaped it, so the pid is no longer ours
            self._process.returncode = UNKNOWN_STATUS
            return UNKNOWN_STATUS
        return ended[1] if ended else None


async def read_some(descriptor: int) -> bytes:
    """The next bytes of a non-blocking pipe or socket, or none at its end."""
    with suppress(ConnectionError):
        while True:
            await anyio.wait_readable(descriptor)
            with suppress(BlockingIOError):
                return os.read(descriptor, 2**16)
    return b""


async def reap_orphans(spare: Callable[[], Collection[int]] = tuple) -> None:
    """Reaps adopted processes as they die, until cancelled. Takes SIGCHLD, so it needs the main thread.

    A `Child` is left alone. `spare` names any other children whose exit status somebody waits for.
    """
    if PORTABLE:  # nothing is adopted
        return
    loop = asyncio.get_running_loop()
    died = asyncio.Event()  # anyio would queue every signal of a burst
    loop.add_signal_handler(SIGCHLD, died.set)
    try:
        while True:
            await anyio.sleep(POLL)  # by now a Child has usually reaped its own, which saves a scan
            died.clear()
            if not _reap({*_started, *spare()}):
                await anyio.sleep(5 * POLL)  # on a busy machine, a Child is often about to reap it
                if not _reap(spared := {*_started, *spare()}):
                    _reap_by_scan(spared)
            await died.wait()
    finally:
        loop.remove_signal_handler(SIGCHLD)


def _reap(spare: set[int]) -> bool:
    """Returns False at a zombie in `spare`, which hides those behind it."""
    with suppress(ChildProcessError):
        while first := peek_exit():
            if first[0] in spare:
                return False
            os.waitpid(first[0], os.WNOHANG)
    return True


def _reap_by_scan(spare: set[int]) -> None:
    for process in snapshot():
        if process.dead and process.parent == os.getpid() and process.pid not in spare:
            with suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)
