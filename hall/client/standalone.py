"""The channel of a standalone `raider-worker`, which has its own in-memory core and gateway.

When it first needs another agent, the board, the user or an MCP server, it joins the workspace's Hall
as a lead, with its spending so far, and uses the Hall from then on.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import anyio
from anyio.abc import TaskGroup, TaskStatus
from msgspec.structs import replace

from hall.client.client import Client
from hall.client.handle import RunHandle
from hall.config.credentials import Credentials
from hall.config.errors import ConfigFileError
from hall.config.hall_file.reader import HallConfig, read_hall_config
from hall.core import events
from hall.core.agent_states import HALL_DIED
from hall.core.machine import HallCore
from hall.gateway.gateway import Gateway
from hall.protocol.accounting import Spend
from hall.protocol.requests import JoiningWorker, Submit
from hall.server.worker import LocalReply, Worker
from hall.server.worker_requests import WorkerRequests
from raider_worker.protocol import messages as wire
from raider_worker.protocol import stream
from raider_worker.protocol.envelope import Body, WireError
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.mail import Mail
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.stream import JsonObject
from raider_worker.protocol.tool_calls import McpToolList, ToolError
from raider_worker.sessions.store import SessionStore
from raider_worker.system.concurrency import background
from raider_worker.transport.connection import Connection, HallGoneError, connect

_TICK_SECONDS = 0.25


class StandaloneChannel:
    store_problem = None

    def __init__(
        self,
        submit: Submit,
        credentials: Credentials,
        mark: str,
        client: Client,
        tasks: TaskGroup,
        show: Callable[[JsonObject], None],
    ) -> None:
        self.on_stop: Callable[[wire.Stop], None] = lambda _: None
        self.credentials = {submit.id: credentials}
        self._submit = submit
        self._client = client
        self._tasks = tasks
        self._show = show
        self._gateway = Gateway()
        self.core = HallCore()
        self._requests = WorkerRequests(self._gateway, lambda: read_hall_config(client.root), mark)
        self._joining = anyio.Lock()
        self._connection: Connection | None = None
        self._followed = anyio.Event()
        self.apply(
            events.TaskSubmitted(
                agent=submit.id,
                name=submit.name,
                role=submit.role,
                settings=submit.settings,
                task=Mail(submit.id, "task", submit.task),
                description=submit.description,
                session=submit.session,
                attached=True,
                attended=submit.attended,
                joining=JoiningWorker(os.getpid(), time.time(), Spend()),
            )
        )
        config = HallConfig()
        try:  # only a Hall can keep the limits that all trees share
            config = read_hall_config(client.root)
            self.needs_hall = (config.limits.usd_per_day, config.limits.agents) != (None, None)
        except ConfigFileError:
            self.needs_hall = True  # the running Hall has the last good limits
        self._worker = Worker(self, self.core.live[submit.id], config, joined=True)
        self.assignment = self._requests.assignment(self._worker)  # the Hall's, once it has joined
        if submit.settings.limits.timeout is not None:
            tasks.start_soon(self._enforce_timeout)

    def notify(self, body: wire.WorkerMessage) -> None:
        if self._connection:
            self._connection.notify(body)
        else:
            self._requests.handle(self._worker, LocalReply(), body)

    async def request(self, body: wire.WorkerMessage, kind: type[Body]) -> Body:
        await anyio.lowlevel.checkpoint()
        if self._connection is None and self._involves_others(body):
            try:
                await self.join()
            except RaiderError as error:
                if isinstance(body, wire.ListMcpTools):
                    return cast(Body, McpToolList([], [f"the MCP servers are left out: {error}"]))
                if not isinstance(body, wire.AskUser):
                    raise ToolError(f"This needs a Hall: {error}") from None
                self.apply(events.TerminalClosed(self._worker.agent))  # so nobody can be asked
        if self._connection is None:
            # A cancelled request cancels its model call, and waits until the usage is recorded.
            async with background() as self._worker.model_calls:
                if self._requests.handle(self._worker, reply := LocalReply(), body):
                    return cast(Body, await reply)
            await self.join()
        return await self._ask_hall(body, kind)

    def apply(self, event: events.Event) -> None:
        now = time.time()
        for effect in self.core.handle(event, now):
            if isinstance(effect, events.ReplyToWorker):
                if request := self._worker.requests.pop(effect.key, None):
                    request.reply(effect.body)
            elif isinstance(effect, events.PublishEvent):
                if isinstance(effect.event, stream.RunFinished):
                    effect.event.session = SessionStore(self._client.root).describe(self._submit.session)
                self._show(stream.stamp(effect.event, effect.agent.id, now))

    def flush(self) -> None:
        """There is no store to commit."""

    async def join(self) -> None:
        async with self._joining:
            if self._connection is None:
                await self._tasks.start(self._stay_joined)

    async def halt(self, outcome: Outcome) -> None:
        self.on_stop(wire.Stop(outcome))
        if self._connection:
            await RunHandle(self._client, self.assignment.agent_id).stop_if_running(outcome)

    async def leave(self, outcome: Outcome) -> None:
        """Returns once the run's document has been shown."""
        if self._connection is None:
            self.notify(wire.ReportOutcome(outcome))
            self.apply(events.WorkerExited(self._worker.agent, outcome))
        else:
            with suppress(WireError):
                await self._connection.request(wire.ReportOutcome(outcome), type(None))
                await self._connection.request(wire.ReportExit(), type(None))
            await self._followed.wait()
        await self._gateway.close_idle(0)

    async def _enforce_timeout(self) -> None:
        agent = self._worker.agent
        while agent.live and agent.ending is None and self._connection is None:
            self.apply(events.TimerFired())
            if agent.ending:
                self.on_stop(wire.Stop(agent.ending))
            await anyio.sleep(_TICK_SECONDS)

    def _involves_others(self, body: wire.WorkerMessage) -> bool:
        """Whether other agents, the user or MCP servers take part, whom only a Hall can reach."""
        match body:
            case wire.CallHallTool():
                return isinstance(body.tool, wire.Spawn | wire.StartMission | wire.TeamTool)
            case wire.AskUser(request):
                return self._submit.attended and not (request.verdict and request.verdict.decision == "deny")
        return isinstance(body, wire.ListMcpTools)

    async def _stay_joined(self, *, task_status: TaskStatus[None]) -> None:
        agent = self._worker.agent
        joining = JoiningWorker(
            os.getpid(), agent.started, agent.spend, agent.last_text, agent.denied, agent.edited
        )
        run = await RunHandle.start(self._client, replace(self._submit, joining=joining))
        async with connect(self._client.root, run.token) as connection:
            connection.on_stop = lambda stop: self.on_stop(stop)
            self.assignment = await connection.request(wire.Hello(), wire.Assignment)
            self._connection = connection
            self._worker.forget_request()
            for record in agent.inbox.values():
                connection.notify(wire.PostMail(record.mail))
            task_status.started()
            async for event in run.events():
                self._show(event)
            self.on_stop(wire.Stop(HALL_DIED))  # only that ends a run before its worker exits
            self._followed.set()
            await anyio.sleep_forever()

    async def _ask_hall(self, body: wire.WorkerMessage, kind: type[Body]) -> Body:
        assert self._connection is not None
        try:
            return await self._connection.request(body, kind)
        except HallGoneError:  # the call must stay open, so that a resumed run can rejoin it
            self.on_stop(wire.Stop(HALL_DIED))
            await anyio.sleep_forever()
            raise
