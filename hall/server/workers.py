"""Launches, monitors and stops worker processes, and reports each exit exactly once."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from hall.core import events
from hall.core.records import Agent
from hall.launchers.base import Exit, Launcher
from hall.server.baselines import Baselines
from hall.server.live_config import LastGoodConfig
from hall.server.parking import ParkedWorker, only_waits
from hall.server.router import Router
from hall.server.state_manager import StateManager
from hall.server.worker import Worker
from hall.server.worktree_jobs import WorktreeJobs
from raider_worker.protocol.envelope import pack
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.messages import Park, Stop, Turn
from raider_worker.protocol.outcome import Outcome
from raider_worker.sessions.journal import lock, preserved, revoke_writer
from raider_worker.system.concurrency import run_in_thread
from raider_worker.system.processes import GRACE

_LAUNCHER_TIMEOUT = 30
_PLUGIN_TIMEOUT = 10
_WAKE_TIMEOUT = 15  # for a parked agent that is stopped to get a process, which records the end
_MEMORY_POLL = 1
_LEASE_MARGIN = 1  # for a worker to end its commands

SomeWorker = TypeVar("SomeWorker", bound=Worker)


@dataclass
class Workers:
    manager: StateManager
    config: LastGoodConfig
    router: Router
    launcher: Launcher
    worktree_jobs: WorktreeJobs
    baselines: Baselines
    tasks: TaskGroup

    def __post_init__(self) -> None:
        self._by_agent: dict[str, Worker] = {}
        self._by_token: dict[str, Worker] = {}
        self._starting = anyio.Semaphore(self.launcher.starts_at_once, fast_acquire=True)
        self._in_checkout: set[Worker] = set()  # those that `baselines` counts
        self._began = anyio.current_time()
        self._lease_ends: dict[str, float] = {}  # by agent: when its unreachable worker's lease ends

    def authenticate(self, token: str) -> Worker | None:
        if worker := self._by_token.get(token):
            worker.silent_ticks, worker.last_seen = 0, anyio.current_time()
        return worker

    def of(self, agent: Agent) -> Worker | None:
        return self._by_agent.get(agent.id)

    def on_hello(self, worker: Worker, peer: bytes) -> None:
        worker.peer = peer
        worker.connected.set()
        self.router.add_worker(peer)
        if isinstance(worker, ParkedWorker):
            worker.journal.close()
            if (ending := worker.agent.ending) and worker.agent.stopping:
                self.router.send(peer, pack(Stop(ending)))

    def park(self, worker: Worker, request: Park) -> bool:
        if not only_waits(worker, request.waits):
            return False
        parked = ParkedWorker.replacing(worker, request.state)
        if worker in self._in_checkout:
            self._in_checkout.remove(worker)
            self._in_checkout.add(parked)
        worker.stopping.set()
        self.tasks.start_soon(self._wake_when_needed, self._add(parked))
        return True

    def start(self, agent: Agent) -> None:
        self.tasks.start_soon(self._start, self.register(agent, joined=False))

    def deliver(self, action: events.StopWorker | events.ReplyToWorker) -> None:
        if (worker := self.of(action.agent)) is None:
            return
        if isinstance(action, events.StopWorker):
            if worker.peer is not None:
                self.router.send(worker.peer, pack(Stop(action.outcome, action.turn)))
            if action.turn is None:
                worker.stopping.set()
            self._wake(action.agent)
        elif request := worker.requests.pop(action.key, None):
            body = action.body
            if isinstance(body, Turn):  # the core knows no secrets, and they can change between turns
                body = replace(body, fingerprints=worker.credentials.fingerprints)
            request.reply(body)
            self._wake(action.agent)
            if body is None and action.agent.ending is not None:
                worker.stopping.set()
                if action.agent.parent:  # its process can start while this one exits
                    self._wake(action.agent.parent)

    def tick(self) -> None:
        for worker in self._by_agent.values():
            worker.silent_ticks += worker.is_launched
            limit = worker.config.heartbeat_timeout
            if worker.peer is None:  # its launcher may still be loading
                limit = max(limit, _LAUNCHER_TIMEOUT)
            if worker.silent_ticks > limit and not worker.stopping.is_set():
                worker.has_hung = True
                if worker.agent.node is None:  # on a cluster, the exit shows whether the node failed
                    self.manager.apply(events.StopRequested(worker.agent, _hang_outcome(worker)))
                self.launcher.kill(worker.token)
                worker.stopping.set()

    async def _start(self, worker: Worker) -> None:
        """Launches a few at a time, or the last workers of a large burst would look hung."""
        agent = worker.agent
        if agent.branch_owner or agent.node:
            await self._prepare(worker)
        if self.baselines.applies_to(agent):
            await self._take_baseline(worker)
        async with self._starting:
            if agent.ending is not None:
                worker.on_exit(Exit("it was never started"))
            else:
                await self._launch(worker)

    async def _launch(self, worker: Worker) -> None:
        worker.is_launched = True
        self.launcher.launch(worker.token, worker, worker.agent.role.resources)
        await worker.connected.wait()

    def _wake(self, agent: Agent) -> None:
        if isinstance(worker := self.of(agent), ParkedWorker):
            worker.is_needed.set()

    async def _wake_when_needed(self, worker: ParkedWorker) -> None:
        agent = worker.agent
        path = self.manager.session_store.path(agent.session or "")
        with worker.journal as held:
            held.enter_context(preserved(path))
            await worker.has_left.wait()
            with suppress(RaiderError, OSError):  # its next process reports it
                held.enter_context(lock(path))
            await worker.is_needed.wait()
            await self._wait_for_memory(worker)
            if agent.node:
                await self._prepare(worker)
            async with self._starting:
                if worker.connected.is_set():
                    worker.on_exit(Exit("it was not started again in time"))
                else:
                    await self._launch(worker)
                    if worker.stopping.is_set():  # so that stopping many needs only a few processes at once
                        await worker.exit

    async def _wait_for_memory(self, worker: ParkedWorker) -> None:
        """As for new agents, one always runs, or memory would never be freed."""
        while self.manager.core.memory_short and not worker.stopping.is_set():
            if not any(one.is_launched and one.agent.state == "running" for one in self._by_agent.values()):
                return
            worker.on_wait("the machine is short of memory")
            with anyio.move_on_after(_MEMORY_POLL):
                await worker.stopping.wait()

    async def _prepare(self, worker: Worker) -> None:
        agent, failure = worker.agent, None
        try:
            if agent.node:
                await self._wait_for_old_lease(worker)
            if agent.ending is None and worker.worktree is None:
                worker.worktree = await self.worktree_jobs.open(agent, abort=worker.stopping)
        except RaiderError as error:
            failure = Outcome("failed", "worktree", str(error))
        except OSError as error:
            why = f"cannot take its journal from a lost node: {error.strerror}"
            failure = Outcome("failed", "session", why)
        if failure and agent.ending is None:
            self.manager.apply(events.StopRequested(agent, failure))

    async def _take_baseline(self, worker: Worker) -> None:
        try:
            await self.baselines.begin(worker.agent.tree)
            self._in_checkout.add(worker)
        except RaiderError as error:
            self.manager.apply(events.StopRequested(worker.agent, Outcome("failed", "run_setup", str(error))))

    async def _wait_for_old_lease(self, worker: Worker) -> None:
        """An unreachable worker stops itself when its lease ends, but may keep its files open."""
        agent = worker.agent
        lease_end = self._lease_ends.get(agent.id, self._began + worker.config.heartbeat_timeout)
        worker.on_wait(f"its last worker may still be running on {agent.node}")
        with anyio.move_on_at(lease_end + _LEASE_MARGIN):
            await worker.stopping.wait()
            return
        if agent.session:
            await run_in_thread(revoke_writer, self.manager.session_store.path(agent.session))
        self._lease_ends.pop(agent.id, None)
        self.manager.apply(events.NodeAssigned(agent, None))

    def register(self, agent: Agent, *, joined: bool) -> Worker:
        return self._add(Worker(self.manager, agent, self.config.current, joined=joined))

    def _add(self, worker: SomeWorker) -> SomeWorker:
        self._by_agent[worker.agent.id] = self._by_token[worker.token] = worker
        self.tasks.start_soon(self._supervise, worker)
        return worker

    async def _supervise(self, worker: Worker) -> None:
        async with anyio.create_task_group() as calls:
            worker.model_calls = calls
            await worker.stopping.wait()
            worker.model_calls = None
            calls.cancel_scope.cancel()  # do not pay for answers that nobody will read
        exit = await self._wait_for_exit(worker)
        if worker in self._in_checkout:
            self._in_checkout.remove(worker)
            await self.baselines.end(worker.agent.tree)
        del self._by_token[worker.token]
        worker.forget_request()
        if worker.peer is not None:
            self.router.remove_worker(worker.peer)
        if names := worker.pending_plugins:
            error = f"plugin {' or '.join(names)} did not finish plugin_after_raid: {exit.cause}"
            self.manager.apply(events.OutcomeReported(worker.agent, Outcome("failed", "plugin_error", error)))
        if exit.unconfirmed:
            self._lease_ends[worker.agent.id] = worker.last_seen + worker.config.heartbeat_timeout
        elif worker.agent.node and worker.is_launched:
            self.manager.apply(events.NodeAssigned(worker.agent, None))
        if (successor := self.of(worker.agent)) is not worker and isinstance(successor, ParkedWorker):
            self.manager.apply(events.WorkerParked(worker.agent))
            successor.has_left.set()
            return
        del self._by_agent[worker.agent.id]
        outcome = _hang_outcome(worker) if worker.has_hung else Outcome("failed", exit.reason, exit.cause)
        self.manager.apply(events.WorkerExited(worker.agent, outcome, exit.blameless))

    async def _wait_for_exit(self, worker: Worker) -> Exit:
        if isinstance(worker, ParkedWorker):
            with anyio.move_on_after(_WAKE_TIMEOUT):
                await worker.connected.wait()
            worker.connected.set()
        # One grace period for its commands, one for what they left behind, and time to write its journal.
        timeout = 2 * worker.config.cancel_grace + GRACE
        if worker.is_launched and worker.peer is None:
            timeout = 0  # it has started nothing, and may be waiting for a node
        with anyio.move_on_after(timeout + (_PLUGIN_TIMEOUT if worker.pending_plugins else 0)):
            return await worker.exit
        if worker.joined:
            return Exit("its worker did not exit")
        if not worker.is_launched:
            return await worker.exit
        self.launcher.kill(worker.token)
        with anyio.move_on_after(_LAUNCHER_TIMEOUT):
            return await worker.exit
        self.launcher.replace()
        return await worker.exit


def _hang_outcome(worker: Worker) -> Outcome:
    timeout = worker.config.heartbeat_timeout
    return Outcome("failed", "hang", f"its worker hung: no heartbeat for {timeout:g} s")
