"""A worker process. It starts with a workspace and a token, and gets its assignment from the Hall."""

import asyncio
import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from raider_worker.protocol.envelope import RemoteHall, WireError
from raider_worker.protocol.messages import Assignment, Heartbeat, Hello, ReportOutcome, Stop
from raider_worker.protocol.outcome import interrupted_by
from raider_worker.runners import lease
from raider_worker.runners.raider.parking import ParkingRun, may_park
from raider_worker.runners.registry import Runner, create_runner
from raider_worker.system import processes
from raider_worker.system.concurrency import background
from raider_worker.transport.connection import Connection, connect
from raider_worker.transport.link import Link

_REPORT_TIMEOUT = 5


def run_worker(root: Path, token: str, launcher: int, route: RemoteHall | None = None) -> int:
    processes.adopt_orphans()
    processes.die_with_parent(signal.SIGTERM, launcher)
    worker = Worker(root, token, route)
    try:
        # The process ends with the run, so the set-up and clean-up of `anyio.run` would only cost memory.
        loop = asyncio.SelectorEventLoop()
        serving = loop.create_task(worker.serve())
        while not serving.done():
            with suppress(SystemExit):  # from a workflow's task; whoever awaits that task gets it too
                loop.run_until_complete(serving)
        serving.result()
    except WireError:
        return 1  # the Hall stopped this run before it began
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        processes.end_descendants(worker.grace)
    return 128 + signal.SIGTERM if worker.terminated else 0


class Worker:
    def __init__(self, root: Path, token: str, route: RemoteHall | None = None) -> None:
        self.grace = processes.GRACE
        self.terminated = False
        self._root = root
        self._token = token
        self._route = route

    async def serve(self) -> None:
        route, began = self._route, lease.now()
        async with connect(self._root, self._token, monitored=bool(route), route=route) as connection:
            connection.on_gone = lease.abort
            early: list[Stop] = []
            connection.on_stop = early.append
            assignment = await connection.request(Hello(), Assignment)
            self._apply_environment(assignment)
            async with background() as tasks:
                run: Runner
                if may_park(assignment):
                    run = ParkingRun(self._root, assignment, connection, self._reaper(tasks))
                else:
                    run = create_runner(self._root, assignment, Link(connection), self._reaper(tasks))
                connection.on_stop = run.handle_stop
                for stop in early:
                    run.handle_stop(stop)
                asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._on_term, run)
                if route:
                    tasks.start_soon(lease.Lease(connection, assignment.heartbeat, began).keep_renewing)
                else:
                    _schedule_heartbeat(connection, assignment.heartbeat)
                outcome = await run.execute()
                if (outcome.status != "completed" or assignment.settings.plugins) and not self.terminated:
                    # The reply confirms that all earlier messages have arrived.
                    with anyio.move_on_after(_REPORT_TIMEOUT):
                        await connection.request(ReportOutcome(outcome), type(None))

    def _apply_environment(self, assignment: Assignment) -> None:
        self.grace = assignment.grace
        processes.replace_environment(assignment.environment)
        time.tzset()
        if assignment.umask is not None:
            os.umask(assignment.umask)
        os.chdir(self._root)
        if worktree := assignment.worktree:
            variables = {**worktree.variables, "PWD": worktree.root}
            with suppress(OSError):
                tempfile.gettempdir()  # is cached: the worker's own files stay out of its commands' folder
            if not os.path.isdir(variables.get("TMPDIR") or ""):  # it is only on the Hall's machine
                variables.pop("TMPDIR", None)
            for variable, value in variables.items():
                if value is None:
                    os.environ.pop(variable, None)
                else:
                    os.environ[variable] = value
            with suppress(OSError):  # the run reports a missing worktree
                os.chdir(worktree.root)

    def _on_term(self, run: Runner) -> None:
        self.terminated, self.grace = True, min(self.grace, processes.GRACE)
        run.handle_stop(Stop(interrupted_by(signal.SIGTERM)))

    @staticmethod
    def _reaper(tasks: TaskGroup) -> Callable[[], None]:
        """Returns a callback that starts reaping. No orphan can exist before the first command."""
        started: list[object] = []

        def start() -> None:
            if not started:
                started.append(tasks.start_soon(processes.reap_orphans))

        return start


def _schedule_heartbeat(connection: Connection, seconds: float) -> None:
    """Sends from the event loop, so that heartbeats stop when the loop hangs."""

    def beat() -> None:
        connection.notify(Heartbeat())
        _schedule_heartbeat(connection, seconds)

    asyncio.get_running_loop().call_later(seconds, beat)
