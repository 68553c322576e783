"""The Hall's record of one worker process, and the callbacks for its launcher."""

import asyncio
import os
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import anyio
from anyio.abc import TaskGroup

from hall.config.credentials import Credentials
from hall.config.hall_file.reader import HallConfig
from hall.core import events
from hall.core.machine import HallCore
from hall.core.records import Agent
from hall.launchers.base import Exit
from raider_worker.protocol import stream
from raider_worker.protocol.approvals import Request
from raider_worker.protocol.envelope import WireError
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.messages import Assignment
from raider_worker.protocol.redaction import Environment
from raider_worker.protocol.worktree import Worktree


class CoreHost(Protocol):
    """What runs the core: the Hall's `StateManager`, or a standalone worker, which has no store."""

    core: HallCore
    credentials: dict[str, Credentials]  # by tree

    @property
    def store_problem(self) -> str | None: ...

    def apply(self, event: events.Event) -> None: ...

    def flush(self) -> None: ...


class PendingReply(Protocol):
    def reply(self, body: object) -> None: ...

    def fail(self, error: Exception, kind: str = ...) -> None: ...


class LocalReply(asyncio.Future[Any]):
    """For a request from this process."""

    def reply(self, body: object) -> None:
        if not self.done():
            self.set_result(body)

    def fail(self, error: Exception, kind: str = "refused") -> None:
        if not self.done():
            is_expected = isinstance(error, RaiderError)
            self.set_exception(WireError(str(error), kind) if is_expected else error)


@dataclass(eq=False)
class Worker:
    manager: CoreHost
    agent: Agent
    config: HallConfig  # fixed at launch, since the worker gets its timeouts only once
    token: str = field(default_factory=lambda: secrets.token_hex(16))
    peer: bytes | None = None
    joined: bool = False  # a standalone worker, which the Hall neither started nor may kill
    has_reported_outcome: bool = False
    is_launched: bool = False  # False while it waits for its worktree or in the launch queue
    worktree: Worktree | None = None
    assignment: Assignment | None = None  # once it has said hello
    variables: Environment = field(default_factory=list)  # added by its node
    forget_request: Callable[[], None] = lambda: None  # frees what is kept of its last model call
    wait_reason: str = ""
    has_hung: bool = False
    last_seen: float = 0
    silent_ticks: int = 0  # not seconds, so that a suspended machine does not look like a hang
    requests: dict[str, PendingReply] = field(default_factory=dict)  # waiting for the core's reply, by key
    asked: Request | None = None  # its last request to the user
    model_calls: TaskGroup | None = None
    open_calls: set[anyio.CancelScope] = field(default_factory=set)
    connected: anyio.Event = field(default_factory=anyio.Event)  # it has connected, or never will
    stopping: anyio.Event = field(default_factory=anyio.Event)
    exit: anyio.Future[Exit] = field(default_factory=anyio.Future)

    @property
    def credentials(self) -> Credentials:
        return self.manager.credentials[self.agent.tree_id]

    def call(self, work: Callable[..., Awaitable[None]], *arguments: object) -> None:
        """Runs `work` in a task that is cancelled when the run or the turn ends."""
        scope = anyio.CancelScope()

        async def run() -> None:
            with scope:
                await work(*arguments)
            self.open_calls.discard(scope)

        if self.model_calls is not None:
            self.open_calls.add(scope)
            self.model_calls.start_soon(run)

    def end_turn(self) -> None:
        self.requests.clear()
        for scope in self.open_calls:
            scope.cancel()

    def on_wait(self, reason: str) -> None:
        self.silent_ticks = 0
        if reason != self.wait_reason:
            self.wait_reason = reason
            self.manager.apply(events.EventReported(self.agent, stream.ModelWait(0, reason, attempt=1)))

    def on_warning(self, message: str) -> None:
        self.manager.apply(events.EventReported(self.agent, stream.AgentWarning(message)))

    def on_place(self, node: str, variables: Mapping[str, str]) -> None:
        self.silent_ticks = 0
        self.variables = [(os.fsencode(name), os.fsencode(value)) for name, value in variables.items()]
        self.manager.apply(events.NodeAssigned(self.agent, node))
        self.manager.flush()  # the next Hall must know that it may be running there

    def on_start(self, pid: int) -> None:
        self.silent_ticks = 0
        self.manager.apply(events.WorkerLaunched(self.agent, pid))

    def on_exit(self, exit: Exit) -> None:
        if self.exit.status is anyio.Future.Status.PENDING:
            self.exit.return_value = exit
        self.connected.set()
        self.stopping.set()

    @property
    def pending_plugins(self) -> list[str]:
        """The plugins that may still change or fail a run that the Hall considers complete."""
        ending = self.agent.ending
        is_due = ending is not None and ending.status == "completed" and not self.has_reported_outcome
        return [spec.name for spec in self.agent.tree.settings.plugins] if is_due else []
