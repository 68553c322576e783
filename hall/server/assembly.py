"""Builds the Hall server from its components and runs its main loop."""

import logging
import math
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path
from signal import Signals
from typing import Any

import anyio
from anyio.abc import TaskGroup

from hall.config.hall_file.cluster import ClusterConfig
from hall.config.hall_file.reader import FILE
from hall.core.events import Action, LaunchWorker, MemoryChanged, ReplyToWorker, StopWorker, TimerFired
from hall.gateway.gateway import Gateway
from hall.git.layout import scratch_folder
from hall.git.runner import GitJobRunner
from hall.git.spare import tidy
from hall.launchers.base import Launcher
from hall.launchers.fork import ForkLauncher
from hall.mcp import Pool
from hall.protocol.caller import Caller
from hall.protocol.requests import ClientMessage
from hall.server import capacity
from hall.server.baselines import Baselines
from hall.server.client_requests import ClientRequests
from hall.server.clients import Clients
from hall.server.event_watchers import EventWatchers
from hall.server.lifetime import Lifetime
from hall.server.live_config import LastGoodConfig
from hall.server.notifier import Notifier
from hall.server.overlap_watch import OverlapWatch
from hall.server.router import Request, Router, listen
from hall.server.service_processes import ServiceProcesses
from hall.server.state_manager import StateManager
from hall.server.submissions import Submissions
from hall.server.worker_services import WorkerServices
from hall.server.workers import Workers
from hall.server.worktree_jobs import WorktreeJobs
from hall.workspace.lock import HallInfo, has_files, remove_hall_info, write_hall_info
from hall.workspace.log import rotate
from hall.workspace.state_files import StateFiles, remove_dead_links
from raider_worker.protocol.envelope import Envelope, WireError, unpack
from raider_worker.protocol.messages import WorkerMessage
from raider_worker.system.concurrency import background, run_in_thread

log = logging.getLogger(__name__)

_WORKER_MESSAGE: Any = WorkerMessage
_CLIENT_MESSAGE: Any = ClientMessage
_FILES_REMOVED = "the Hall's files were removed, or its workspace was removed or moved"


class HallServer:
    def __init__(
        self,
        root: Path,
        info: HallInfo,
        manager: StateManager,
        router: Router,
        launcher: ForkLauncher,
        tasks: TaskGroup,
    ) -> None:
        self._root = root
        self._info = info
        self._manager = manager
        self._router = router
        self._tasks = tasks

        self._files = StateFiles(root)
        self._config = config = LastGoodConfig(root, manager.set_limits)
        self._cluster = self._wanted_cluster()
        self._launcher = self._choose_launcher(launcher)
        self._gateway = Gateway()
        self._servers = Pool(root, launcher.supervisors, tasks)
        self._lifetime = Lifetime(manager)
        self._watchers = EventWatchers(manager, router)
        self._runner = GitJobRunner(root, launcher.supervisors)
        baselines = Baselines(root)
        self._worktree_jobs = WorktreeJobs(manager, self._runner, baselines, tasks)
        self._workers = Workers(
            manager, config, router, self._launcher, self._worktree_jobs, baselines, tasks
        )
        self._clients = Clients(manager, self._workers, router)
        mark = launcher.supervisors.mark
        overlaps = OverlapWatch(root, manager, launcher.supervisors, tasks)
        self._worker_services = WorkerServices(
            manager, config, self._workers, self._gateway, mark, self._servers, self._worktree_jobs, overlaps
        )
        notifier = Notifier(root, manager, self._lifetime, launcher.supervisors, tasks)
        self._client_requests = ClientRequests(
            manager,
            config,
            self._lifetime,
            Submissions(manager, self._workers, self._clients),
            self._watchers,
            ServiceProcesses(root, config, launcher.supervisors, tasks, notifier, manager.store),
            self._servers,
            tasks,
            on_accepted=lambda lead: tasks.start_soon(self._worker_services.warm_up, lead),
            launcher_problems=self._launcher_problems,
        )
        manager.carry_out, manager.on_flush = self._carry_out, self._on_flush
        manager.records_for = notifier.records_for

    async def run(self, daemon: Caller | None, signals: AsyncIterator[Signals]) -> None:
        self._files.update()
        await self._runner.recover()
        self._manager.recover()
        for loop in (self._manager.keep_flushing, self._launcher.serve, self._router.drain, self._tick):
            self._tasks.start_soon(loop)
        self._tasks.start_soon(self._router.read, self._receive)
        self._tasks.start_soon(self._stop_on_signal, signals)
        self._tasks.start_soon(self._keep_tidy)
        self._tasks.start_soon(self._runner.keep_process_waiting)
        write_hall_info(self._root, self._info)
        self._files.update()
        log.info("Hall %s is listening in %s", self._info.pid, self._root)
        if daemon is not None:
            self._client_requests.promote(daemon)
        await self._lifetime.wait_until_done()
        self._manager.flush()
        if not has_files(self._root):  # then no store is left to tell a client how its run ended
            await self._watchers.wait_for_followers()
        if self._router.is_reachable():
            remove_hall_info(self._root)
        tidy(self._root)

    def _wanted_cluster(self) -> ClusterConfig | None:
        cluster = self._config.current.cluster
        return cluster if cluster and cluster.is_trusted(self._root / FILE) else None

    def _choose_launcher(self, local: ForkLauncher) -> Launcher:
        if not self._cluster:
            return local
        from hall.launchers.cluster.launcher import ClusterLauncher
        from hall.launchers.cluster.tcp_listener import TcpListener

        local.close()
        return ClusterLauncher(self._root, self._cluster, local.supervisors, TcpListener(self._router.socket))

    def _launcher_problems(self) -> list[str]:
        is_stale = self._wanted_cluster() != self._cluster
        stale = ["restart the Hall to apply the launcher's new settings"] if is_stale else []
        return [*stale, *self._launcher.problems]

    def _receive(self, request: Request, envelope: Envelope) -> None:
        if worker := self._workers.authenticate(envelope.token):
            self._worker_services.receive(worker, request, unpack(envelope.body, _WORKER_MESSAGE))
        elif envelope.token == self._info.token:
            self._client_requests.handle(request, unpack(envelope.body, _CLIENT_MESSAGE))
        else:
            raise WireError("unauthenticated: the token is not one of this Hall's", "retry")

    def _carry_out(self, action: Action) -> None:
        match action:
            case ReplyToWorker() | StopWorker():
                self._workers.deliver(action)
            case LaunchWorker():
                self._workers.start(action.agent)
                self._check_files()  # otherwise the worker would fail without naming the cause
            case _:
                self._worktree_jobs.carry_out(action)

    def _check_files(self) -> None:
        if not self._lifetime.is_closing and not (self._router.is_reachable() and has_files(self._root)):
            self._lifetime.close(_FILES_REMOVED)

    def _on_flush(self, leads: set[str]) -> None:
        self._watchers.on_events(leads)
        self._lifetime.on_flush()

    async def _stop_on_signal(self, signals: AsyncIterator[Signals]) -> None:
        async for number in signals:
            log.info("stopping on %s", number.name)
            self._lifetime.close("the Hall was stopped")

    def _measure_memory(self) -> None:
        core, spare = self._manager.core, capacity.spare_mb()
        for_programs = math.inf if self._cluster else spare
        has_moved = abs(for_programs - core.spare_mb) > capacity.STEP_MB
        if (spare < 0) != core.memory_short or has_moved or core.starting:
            self._manager.apply(MemoryChanged(spare < 0, for_programs))

    async def _keep_tidy(self) -> None:
        """Deletes what git jobs have left for later, also those of a Hall that died."""
        folder = scratch_folder(self._root)
        while True:
            await anyio.sleep(1)
            if any(folder.glob("*")):
                await run_in_thread(tidy, self._root, self._manager.core.is_busy)

    async def _tick(self) -> None:
        while True:
            rotate(self._root)
            self._measure_memory()
            await anyio.sleep(1)
            self._lifetime.tick()
            self._workers.tick()
            self._config.tick()
            if self._manager.core.needs_timer:
                self._manager.apply(TimerFired())
            self._clients.check()
            self._watchers.drop_disconnected()
            self._check_files()
            if not self._lifetime.is_closing:
                self._files.tick()
            self._manager.flush()
            self._manager.free_ended_trees()
            in_use = self._manager.credentials.values()
            self._servers.tick(server for credentials in in_use for server in credentials.servers.values())
            await self._gateway.close_idle()


async def run_server(
    root: Path, info: HallInfo, launcher: ForkLauncher, daemon: Caller | None, signals: AsyncIterator[Signals]
) -> None:
    manager = StateManager(root)
    manager.core.max_processes = capacity.max_workers()
    with closing(manager.store):
        async with listen(root) as router, background() as tasks:
            await HallServer(root, info, manager, router, launcher, tasks).run(daemon, signals)
    remove_dead_links(root)
