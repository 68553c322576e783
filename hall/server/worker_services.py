"""Handles the worker messages that need a Hall: for its socket, store, worktrees or MCP servers."""

from contextlib import suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from hall.config.trust_record import record_in_effect
from hall.core import events
from hall.gateway.gateway import Gateway
from hall.gateway.model_checks import require_price
from hall.launchers.base import Exit
from hall.mcp import Pool
from hall.server.live_config import LastGoodConfig
from hall.server.model_calls import model_call, require_key
from hall.server.overlap_watch import OverlapWatch
from hall.server.parking import ParkedWorker
from hall.server.relayed_calls import RelayedCalls
from hall.server.router import Request
from hall.server.state_manager import StateManager
from hall.server.worker import Worker
from hall.server.worker_requests import WorkerRequests
from hall.server.workers import Workers
from hall.server.worktree_jobs import WorktreeJobs
from raider_worker.protocol import messages as wire
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import ConfigError, RaiderError
from raider_worker.protocol.model import ModelRequest
from raider_worker.protocol.tool_calls import Result
from raider_worker.system.ids import new_id


class WorkerServices(WorkerRequests):
    def __init__(
        self,
        manager: StateManager,
        config: LastGoodConfig,
        workers: Workers,
        gateway: Gateway,
        mark: str,
        servers: Pool,
        worktree_jobs: WorktreeJobs,
        overlaps: OverlapWatch,
    ) -> None:
        super().__init__(gateway, config.reload, mark)
        self._manager = manager
        self._workers = workers
        self._servers = servers
        self._worktree_jobs = worktree_jobs
        self._overlaps = overlaps
        self._relayed_calls = RelayedCalls(gateway)

    def assignment(self, worker: Worker) -> wire.Assignment:
        """A workflow runs its file as it is now, so it gets the trust of now and not of its tree's start."""
        job = super().assignment(worker)
        if isinstance(worker, ParkedWorker) and (first := worker.assignment):  # the run goes on as it began
            environment = job.environment if worker.variables else first.environment
            return replace(first, environment=environment, parked_state=worker.state)
        if not job.role.workflow:
            return job if worker.joined else replace(job, park_after=worker.config.park_after)
        trusted: list[str] = []
        with suppress(ConfigError):  # `hall trust`, to which the refusal points, reports a damaged record
            trusted = record_in_effect(self._manager.session_store.root, Path.home()).trusted
        return replace(job, settings=replace(job.settings, trusted=frozenset(trusted)))

    def receive(self, worker: Worker, request: Request, message: wire.WorkerMessage) -> None:
        if isinstance(worker, ParkedWorker) and worker.rejoin(request, message):
            return
        if self._overlaps.defers(worker, message, lambda: self.handle(worker, request, message)):
            return
        match message:
            case wire.Hello():
                is_over = worker.agent.ending is not None and not isinstance(worker, ParkedWorker)
                if is_over or worker.peer is not None:
                    raise RaiderError("this run is over")
                self._workers.on_hello(worker, request.peer)
                worker.assignment = self.assignment(worker)
                request.reply(worker.assignment)
            case wire.Park():
                request.reply(self._workers.park(worker, message))
            case wire.Heartbeat() if request.id:
                request.reply(None)
            case wire.RelayRequest() | wire.ReadRelayed() | wire.DropRelayed():
                self._relayed_calls.handle(worker, request, message)
            case wire.ListMcpTools():
                worker.call(self._list_mcp_tools, worker, request)
            case wire.CallMcpServer():
                worker.call(self._call_mcp_server, worker, request, message)
            case wire.UpdateWorktree():
                worker.call(self._update_worktree, worker, request)
            case wire.ReportExit() if worker.joined:
                worker.on_exit(Exit("its worker left"))
                request.reply(None)
            case _:
                self.handle(worker, request, message)

    async def warm_up(self, lead_id: str) -> None:
        """Loads the SDK while a lead's worker starts."""
        if (lead := self._manager.core.live.get(lead_id)) and not lead.role.is_outside:  # it needs no SDK
            with suppress(Exception):  # its first call reports it
                request = ModelRequest(model=lead.model, system="", messages=[])
                call = model_call(lead, self._manager.credentials[lead.tree_id], request)
                await self._gateway.prepare(call)

    def _hall_tool_event(self, worker: Worker, call: wire.CallHallTool) -> events.HallToolCalled:
        """Adds what the core cannot know: new ids, and whether the model is usable."""
        tool, session = call.tool, None
        try:
            if isinstance(tool, wire.Spawn | wire.StartMission):
                for engine in tool.role.keyed_engines:
                    require_key(worker.credentials, engine)
                settings = worker.agent.tree.settings
                if not tool.role.is_outside:  # whose model is known only from its calls
                    require_price(settings.endpoints[tool.role.engine], tool.role.model, settings.limits)
                session = self._manager.session_store.new_id() if settings.journal else None
                if isinstance(tool, wire.StartMission) and tool.slot and session:
                    session = self._slot_session(tool.name, session)
        except RaiderError as error:
            call = wire.CallHallTool(call.key, call.call_id, wire.RefusedSpawn(well_formed(str(error))))
        return events.HallToolCalled(worker.agent, call, new_id(), session)

    def _slot_session(self, slot: str, fresh: str) -> str:
        """A worker may not resume another tree, so it cannot queue behind an interrupted one."""
        if lead := next(self._manager.backlog(slot), None):
            raise RaiderError(f"the slot {slot} is blocked until the user resumes or kills {lead.id}")
        return self._manager.slot_session(slot, fresh)

    async def _update_worktree(self, worker: Worker, request: Request) -> None:
        with anyio.CancelScope(shield=True):  # a cancelled merge would leave the worktree half updated
            request.reply(await self._worktree_jobs.update(worker.agent))

    async def _list_mcp_tools(self, worker: Worker, request: Request) -> None:
        servers = worker.credentials.servers
        listed = await self._servers.list_tools(servers)
        gone = [name for name in worker.agent.tree.settings.servers if name not in servers]
        why = "it is no longer configured or trusted"
        problems = [f"the MCP server {name} is left out: {why}" for name in gone]
        request.reply(replace(listed, problems=[*listed.problems, *problems]))

    async def _call_mcp_server(self, worker: Worker, request: Request, call: wire.CallMcpServer) -> None:
        if (server := worker.credentials.servers.get(call.server)) is None:
            request.reply(Result(f"This run has no MCP server {call.server}.", is_error=True))
        else:
            request.reply(
                await self._servers.call(call.server, server, call.target, call.arguments, call.method)
            )
