"""Handles each request from a client."""

import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from anyio.abc import TaskGroup

from hall.core import events
from hall.core.flat_records import ServiceRecord, SlotRecord
from hall.mcp import Pool
from hall.protocol import requests
from hall.protocol.caller import Caller
from hall.server import agent_control
from hall.server.event_watchers import EventWatchers
from hall.server.lifetime import Lifetime
from hall.server.live_config import LastGoodConfig
from hall.server.router import Request
from hall.server.service_processes import ServiceProcesses
from hall.server.state_manager import StateManager
from hall.server.submissions import Submissions
from hall.store.pruning import open_pruner, store_size
from raider_worker import __version__
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.envelope import WireError
from raider_worker.protocol.errors import RaiderError

log = logging.getLogger(__name__)


@dataclass
class ClientRequests:
    manager: StateManager
    config: LastGoodConfig
    lifetime: Lifetime
    submissions: Submissions
    watchers: EventWatchers
    services: ServiceProcesses
    mcp_servers: Pool
    tasks: TaskGroup
    on_accepted: Callable[[str], object]
    launcher_problems: Callable[[], list[str]]
    started: float = field(default_factory=lambda: round(time.time(), 3))

    def handle(self, request: Request, message: requests.ClientMessage) -> None:
        manager = self.manager
        match message:
            case requests.WatchEvents():
                self.watchers.add(request, message)
            case requests.GetStatus():
                request.reply(self._status())
            case requests.GetRaiders():
                request.reply(self.config.reload().raiders)
            case requests.InspectMcpServers():
                self.tasks.start_soon(self._inspect_servers, request, message)
            case requests.StartTurn():
                request.reply(agent_control.start_turn(manager, message))
            case requests.CommandConversation():
                agent = manager.known_agent(message.agent)
                manager.apply(events.ConversationCommanded(agent, message.command))
                request.reply(None)
            case requests.AnswerRequest():
                agent = manager.known_agent(message.agent)
                manager.apply(events.UserAnswered(agent, message.request, message.reply))
                manager.flush()
                request.reply(None)
            case _:
                try:
                    self._handle_change(request, message)
                finally:
                    self.lifetime.on_served()

    def promote(self, caller: Caller) -> list[str]:
        if self.lifetime.is_daemon:
            raise RaiderError(f"a Hall is already running here, with pid {os.getpid()}")
        problems = self.submissions.resume_detached(caller)
        self.lifetime.is_daemon = True
        self.services.start(caller)
        for problem in problems:
            log.warning(problem)
        return problems

    def _handle_change(self, request: Request, message: requests.ClientMessage) -> None:
        if isinstance(message, requests.StopRun):
            agent = self.manager.known_agent(message.agent)
            self.manager.apply(events.StopRequested(agent, message.outcome))
            self.manager.flush_or_raise("it is being stopped, but a restart would not know: ", durable=True)
            self.watchers.add_end(request, agent.lead_id, agent.id)
            return
        if isinstance(message, requests.CancelRuns):
            for agent in map(self.manager.known_agent, message.agents):
                self.manager.apply(events.StopRequested(agent, requests.STOPPED_BY_USER))
            self.manager.flush_or_raise(
                "they are being stopped, but a restart would not know: ", durable=True
            )
            request.reply(None)
            return
        if isinstance(message, requests.StoreChange):
            request.reply(_change_store(self.manager, message))
            return
        if isinstance(message, requests.RemoveTrees):
            request.reply(_remove_trees(self.manager, message))
            return
        if self.lifetime.is_closing:
            raise WireError("the Hall is stopping", "retry")
        self.config.reload()
        match message:
            case requests.Submit():
                accepted = self.submissions.submit(request, message)
                request.reply(accepted)
                if message.attached:
                    self.watchers.expect(request.peer)
                self.on_accepted(accepted.agent)
            case requests.Resume():
                request.reply(self.submissions.resume(request, message))
            case requests.RequestMerge():
                request.reply(agent_control.request_merge(self.manager, message))
            case requests.RejectDelivery():
                lead, after = self.manager.known_agent(message.agent), self.manager.store.seq
                self.manager.apply(events.DeliveryRejected(lead, message.pull_request))
                self.manager.flush_or_raise(durable=True)
                request.reply(requests.Accepted(lead.id, after))
            case requests.MarkUndone():
                self.manager.apply(events.DeliveryUndone(self.manager.known_agent(message.agent)))
                self.manager.flush_or_raise(durable=True)
                request.reply(None)
            case requests.EndPullRequest():
                lead = self.manager.known_agent(message.agent)
                self.manager.apply(events.PullRequestEnded(lead, message.state, message.head))
                self.manager.flush_or_raise(durable=True)
                request.reply(None)
            case requests.PromoteToDaemon():
                request.reply(self.promote(message.caller))

    async def _inspect_servers(self, request: Request, message: requests.InspectMcpServers) -> None:
        with self.lifetime.held():
            request.reply(await self.mcp_servers.inspect(message.servers))

    def _status(self) -> requests.Status:
        self.config.reload()
        core = self.manager.core
        resource = "memory is" if core.lacks_memory else "file descriptors (ulimit -Hn) are"
        short = None if core.has_room else f"{resource} short, so new agents queue"
        problems = (self.manager.store.problem, *self.config.problems, short, *self.launcher_problems())
        return requests.Status(
            pid=os.getpid(),
            mode="daemon" if self.lifetime.is_daemon else "on-demand",
            started=self.started,
            raider_version=__version__,
            running=core.counts["running"],
            queued=core.counts["queued"],
            waiting=core.counts["waiting"],
            merging=len(core.merges),
            problems=[well_formed(problem) for problem in problems if problem] + self.services.problems,
            schedules=self.services.schedules,
        )


def _change_store(manager: StateManager, message: requests.StoreChange) -> str | None:
    """Returns the request's reply, once the change is committed."""
    store, previous = manager.store, None
    manager.flush_or_raise(durable=True)
    match message:
        case requests.ResetSlot():
            previous = store.session_of_slot(message.name)
            manager.apply(events.RecordChanged(SlotRecord(message.name, None)))
        case requests.ForgetSessions(sessions):
            store.require_unneeded(sessions)
            load = cache(lambda tree_id: manager.core.trees.get(tree_id) or store.tree(tree_id))
            agents = [load(agent.tree_id).agents[agent.id] for agent in store.agents_of_sessions(sessions)]
            manager.apply(events.SessionsRemoved(agents, store.slots_of_sessions(sessions)))
        case requests.KeepRecord(owner, id, data, is_new):
            manager.apply(events.RecordChanged(ServiceRecord(owner, id, data, is_new)))
    manager.flush_or_raise(durable=True)
    return previous


def _remove_trees(manager: StateManager, message: requests.RemoveTrees) -> requests.TreesRemoved:
    """Runs in one step of the event loop, so nothing can resume a tree between the check and its removal."""
    manager.flush_or_raise()
    root, problems = manager.session_store.root, []
    size = store_size(root)
    with open_pruner(root) as store:
        needed = {*store.trees_to_keep(message.before), *manager.core.trees}
        store.remove(trees := [tree for tree in message.trees if tree not in needed])
        try:
            store.shrink()
        except RaiderError as error:
            problems.append(f"{error}. The Hall will reuse the free space in it")
    return requests.TreesRemoved(trees, max(size - store_size(root), 0), problems)
