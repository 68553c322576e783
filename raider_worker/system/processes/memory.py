"""Ends a command that uses too much memory, with all that it started and nothing else.

A command is ended when it exceeds its limit, or when memory is nearly gone and it has taken more since
memory became short than is left. The second rule needs no agreement between workers: the command that grows
fastest meets it first, and one that does not grow never does.

It measures and kills, because cgroups need delegation, and an rlimit counts the address space of one process.
"""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from signal import SIGKILL, SIGSTOP

import anyio

from raider_worker.system.free_memory import Memory, free_memory
from raider_worker.system.portability import PORTABLE
from raider_worker.system.processes.subreaper import adopts_orphans
from raider_worker.system.processes.table import Process, environment_of, look_up, snapshot, subtree
from raider_worker.system.processes.termination import has_descendants

COMMAND_VARIABLE = "RAIDER_COMMAND"  # identifies a command's processes after their parents have exited

_MB = 2**20
_SHORT, _NEARLY_GONE = 0.2, 0.05  # shares of the total that are still available
_LEAST_GROWTH = 16 * _MB
_FASTEST_GROWTH = 4000 * _MB  # a second; the less room there is, the sooner the next check
_MIN_PAUSE, _MAX_PAUSE = 0.05, 1.0  # seconds between looks at the free memory, which are cheap
_MAX_SCAN_PAUSE = 5.0  # between scans of the processes, which are not
_NOT_FILE_BACKED = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+)", re.MULTILINE)


@dataclass
class WatchedCommand:
    """Put `variables` into the command's environment, start it in a new session, and tell a `MemoryGuard`."""

    mark: str = field(default_factory=lambda: os.urandom(8).hex())
    verdict: str = ""  # once it is ended: why, to follow "it" or "the command"
    on_end: Callable[[], object] = lambda: None
    known: set[tuple[int, int]] = field(default_factory=set)
    size_at_shortage: int | None = None

    @property
    def variables(self) -> dict[str, str]:
        return {COMMAND_VARIABLE: self.mark}

    def find(self, table: list[Process]) -> list[Process]:
        """Its living processes."""
        entry, adopters = f"{COMMAND_VARIABLE}={self.mark}".encode(), (os.getpid(), 1)

        def is_marked_orphan(one: Process) -> bool:
            """Only orphans: a command that calls `hall` passes its environment to the Hall's children."""
            return one.parent in adopters and entry in environment_of(one.pid)

        roots = [one for one in table if one.identity in self.known or is_marked_orphan(one)]
        sessions = {one.session for one in roots}  # its own, and those that it made
        found = subtree(table, [one for one in table if one.session in sessions], sessions=True)
        self.known = {one.identity for one in found}
        return [one for one in found if not one.dead]

    def end(self, usage: str) -> None:
        """Gives no grace period, in which it would keep growing."""
        self.verdict = f"was killed for using too much memory: {usage}"
        killed: set[tuple[int, int]] = set()
        while targets := [one for one in self.find(snapshot()) if one.identity not in killed]:
            killed.update(one.identity for one in targets)
            for one in targets:
                one.send(SIGSTOP)  # or a script would go on to its next line when its child dies
            if not [one for one in targets if one.send(SIGKILL)]:
                break  # all are another user's, and may fork for ever
        self.on_end()


class MemoryGuard:
    """Watches commands until their last process is gone. `limit_mb` is as `max_command_memory_mb`."""

    def __init__(self, limit_mb: int | None) -> None:
        self.commands: list[WatchedCommand] = []
        self._limit_mb = limit_mb
        self._is_running = False
        self._next_check = self._scanned_at = self._scan_cost = 0.0
        self._largest = 0  # the size of a command at the last scan
        self._most_available = 0  # since the last scan

    def watch(self, command: WatchedCommand, pid: int) -> None:
        if self._limit_mb == 0:
            return
        if not self.commands:
            self._scanned_at = time.monotonic()
            self._next_check = self._scanned_at + 2 * _MIN_PAUSE
        if leader := look_up(pid):
            command.known.add(leader.identity)
        self.commands.append(command)

    async def run(self) -> None:
        """Checks until no command is left. Returns at once if another task is doing that."""
        if self._is_running:
            return
        self._is_running = True
        try:
            while self.commands:
                await anyio.sleep(max(self._next_check - time.monotonic(), 0))
                self.check()
        finally:
            self._is_running = False

    def check(self) -> None:
        """Costs nothing until a check is due, so call it as often as you like."""
        if not self.commands or time.monotonic() < self._next_check:
            return
        if adopts_orphans() and not has_descendants():  # as after most commands, and known without a scan
            self.commands, self._largest = [], 0
            return
        memory = free_memory()
        limit = self._limit_mb * _MB if self._limit_mb else memory.total // 2
        is_short = memory.available < memory.total * _SHORT
        self._most_available = max(self._most_available, memory.available)
        is_running_out = is_short and memory.available <= self._most_available * 0.9
        if is_running_out or self._time_to_scan(limit) <= 0:
            self._scan(limit, memory, is_short=is_short)
        spare = memory.available - memory.total * _NEARLY_GONE
        pause = min(spare / _FASTEST_GROWTH, self._time_to_scan(limit), _MAX_PAUSE)
        self._next_check = time.monotonic() + max(pause, _MIN_PAUSE)

    def _time_to_scan(self, limit: int) -> float:
        pause = max((limit - self._largest) / _FASTEST_GROWTH, 10 * self._scan_cost)
        return self._scanned_at + min(pause, _MAX_SCAN_PAUSE) - time.monotonic()

    def _scan(self, limit: int, memory: Memory, *, is_short: bool) -> None:
        available, is_nearly_gone = memory.available, memory.available < memory.total * _NEARLY_GONE
        began, table = time.thread_time(), snapshot()
        watched, self.commands, self._largest = self.commands, [], 0
        for command in watched:
            if not (processes := command.find(table)):
                continue
            size = sum(_size_of(one.pid) for one in processes)
            before = size if command.size_at_shortage is None else min(size, command.size_at_shortage)
            command.size_at_shortage = before if is_short else None
            if size > limit:
                command.end(f"{size // _MB:,} MB, over the limit of {limit // _MB:,} (max_command_memory_mb)")
            elif is_nearly_gone and size - before > max(available, _LEAST_GROWTH):
                command.end(
                    f"{size // _MB:,} MB and growing, with {available // _MB:,} MB left on the machine"
                )
            else:
                self.commands.append(command)
                self._largest = max(self._largest, size)
        self._scanned_at, self._scan_cost = time.monotonic(), time.thread_time() - began
        self._most_available = available


def _size_of(pid: int) -> int:
    """On Linux, pages that forks share count once, and mapped files, which need no swap, not at all."""
    if not PORTABLE:
        with suppress(OSError), open(f"/proc/{pid}/smaps_rollup", "rb") as file:
            if len(sizes := _NOT_FILE_BACKED.findall(file.read())) == 3:  # from Linux 5.3
                return sum(map(int, sizes)) * 1024
    import psutil

    with suppress(psutil.Error):
        return int(psutil.Process(pid).memory_info().rss)
    return 0
