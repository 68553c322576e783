"""Ends process trees with TERM, a wait, then KILL. These calls block."""

import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from signal import SIGCONT, SIGKILL, SIGTERM

from raider_worker.system.portability import PORTABLE
from raider_worker.system.processes.lineage import OWNER_VARIABLE, Scan
from raider_worker.system.processes.table import Process, environment_of, peek_exit, snapshot, subtree

GRACE = 2.0
KILL_TIMEOUT = 5.0  # a process stuck in the kernel survives KILL, and must not hang us too


def end_descendants(grace: float = GRACE, spare: Collection[int] = ()) -> None:
    """Ends and reaps every descendant, except the pids in `spare` and their descendants."""
    me = os.getpid()
    known: set[tuple[int, int]] = set()  # unless we are a subreaper, they leave our tree as their parents die

    def find(killing: bool) -> list[Process]:
        table = snapshot()
        below = subtree(table, [p for p in table if p.parent == me or p.identity in known], spare)
        zombies = [process for process in below if process.dead and process.parent == me]
        if killing:
            # A process that forks and exits over and over outruns any scan, but not a signal to its group.
            # The zombies that it leaves us keep the group's number from being reused.
            shared = {process.group for process in set(table).difference(below)}
            for group in {zombie.group for zombie in zombies if zombie.group} - shared:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, SIGKILL)
        for zombie in zombies:
            with suppress(ChildProcessError):
                os.waitpid(zombie.pid, os.WNOHANG)
        # A zombie just reaped counts: it may have forked behind the scan.
        return [process for process in below if not process.dead or process.parent == me]

    if PORTABLE:
        _end(lambda _: Scan().descendants(known, spare), grace, known)
    elif _has_children():
        _end(find, grace, known)


def end_marked(prefix: str, grace: float = GRACE) -> None:
    """Ends this user's other processes whose RAIDER_OWNER starts with `prefix`."""
    if not prefix:
        raise ValueError("an empty prefix would match the processes of every owner")
    entry = os.fsencode(f"{OWNER_VARIABLE}={prefix}")
    known: set[tuple[int, int]] = set()  # a process shows no environment while it execs or exits

    def is_marked(process: Process) -> bool:
        return process.identity in known or any(e.startswith(entry) for e in environment_of(process.pid))

    def find(killing: bool) -> list[Process]:
        if PORTABLE:
            return Scan().owned(known, prefix)
        return [p for p in snapshot() if not p.dead and p.pid != os.getpid() and is_marked(p)]

    _end(find, grace, known)


def _end(find: Callable[[bool], list[Process]], grace: float, known: set[tuple[int, int]]) -> None:
    """Signals what `find` returns until it is empty, and adds it to `known`.

    `find` is passed whether the grace period is over.
    """
    deadline = time.monotonic() + grace
    asked: set[tuple[int, int]] = set()
    not_permitted: set[tuple[int, int]] = set()  # sudo and the like
    killing = False
    pause = 0.002
    while targets := [process for process in find(killing) if process.identity not in not_permitted]:
        known.update(process.identity for process in targets)
        living = {process.pid for process in targets if not process.dead}
        first = not asked
        for process in targets:
            if killing:
                signals = [SIGKILL]
            elif first or (process.identity not in asked and process.parent not in living):
                signals = [SIGTERM, SIGCONT]
                asked.add(process.identity)
            else:
                continue  # already signalled, or started by a TERM handler to clean up
            if not process.send(*signals):
                not_permitted.add(process.identity)
        if time.monotonic() >= deadline:
            if killing:
                return
            killing, deadline, pause = True, time.monotonic() + KILL_TIMEOUT, 0.002
        time.sleep(pause)
        pause = min(pause * 2, 0.05)


def has_descendants() -> bool:
    return any(not one.dead for one in Scan().descendants((), ())) if PORTABLE else _has_children()


def _has_children() -> bool:
    try:
        peek_exit()
    except ChildProcessError:
        return False
    return True
