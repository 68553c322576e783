"""Turns a worker's message into core events and a reply, for the Hall and a standalone worker alike.

The messages that only a Hall can serve are in worker_services.py.
"""

import os
from collections.abc import Callable

from hall.config.hall_file.reader import HallConfig
from hall.core import events, team_text
from hall.gateway.gateway import Gateway
from hall.server.kept_requests import KeptRequests
from hall.server.model_calls import call_model
from hall.server.worker import PendingReply, Worker
from raider_worker.protocol import messages as wire
from raider_worker.protocol import stream
from raider_worker.system.processes import OWNER_VARIABLE

_WORKER_EVENTS = frozenset(
    {"run.started", "run.state", "tool.call", "tool.result", "agent.warning", "history.compacted"}
    | {"hook.message", "hook.ran", "workflow.printed", "text.delta", "turn.context", "model.usage"}
)


class WorkerRequests:
    def __init__(self, gateway: Gateway, read_config: Callable[[], HallConfig], mark: str) -> None:
        self._gateway = gateway
        self._kept = KeptRequests()
        self._read_config = read_config
        self._mark = (os.fsencode(OWNER_VARIABLE), os.fsencode(mark))

    def handle(self, worker: Worker, request: PendingReply, message: wire.WorkerMessage) -> bool:
        """Returns False, having done nothing, for a message that needs a Hall."""
        agent, apply = worker.agent, worker.manager.apply
        match message:
            case wire.EmitEvent():
                if message.event in _WORKER_EVENTS:
                    apply(events.EventReported(agent, stream.join(message.event, message.fields)))
            case wire.FetchMail():
                worker.requests[events.INBOX] = request
                apply(events.MailRequested(agent, message.acknowledged, message.answer))
            case wire.PeekMail():
                worker.requests[events.PEEK] = request
                apply(events.MailPeeked(agent, message.acknowledged))
            case wire.ReportText():
                apply(events.TextReported(agent, message.text))
            case wire.CallModel() | wire.ContinueModelCall():
                whole = self._kept.whole_request(worker, message)
                worker.call(call_model, self._gateway, worker, request, whole)
            case wire.CallHallTool():
                worker.requests[message.key] = request
                apply(self._hall_tool_event(worker, message))
            case wire.AskUser():
                worker.requests[events.USER_REPLY], worker.asked = request, message.request
                apply(events.UserAsked(agent, message.request))
            case wire.ListClaimedTasks():
                claims = agent.tree.board.held_by(agent.id, "in_progress")
                request.reply([team_text.task_line(agent.tree, task) for task in claims])
            case wire.AwaitTurn():
                worker.end_turn()
                worker.requests[events.TURN] = request
                apply(events.TurnEnded(agent, message.outcome))
            case wire.PostMail():
                apply(events.MailPosted(agent, message.mail))
            case wire.ListRaiders():
                request.reply(self._read_config().raiders)
            case wire.ListChildren():
                request.reply([wire.Child(c.id, c.name, c.description) for c in agent.live_children.values()])
            case wire.ReportOutcome():
                worker.has_reported_outcome = True
                apply(events.OutcomeReported(agent, message.outcome))
                request.reply(None)
            case _:
                return False
        return True

    def assignment(self, worker: Worker) -> wire.Assignment:
        agent, config, credentials = worker.agent, worker.config, worker.credentials
        return wire.Assignment(
            agent_id=agent.id,
            name=agent.name,
            parent=agent.parent_id,
            depth=agent.depth,
            session=agent.session,
            role=agent.role,
            settings=agent.tree.settings,
            tree=agent.tree_id,
            parent_call=agent.call_key.partition(":")[0] or None,
            worktree=worker.worktree,
            environment=[*credentials.environment, *worker.variables, self._mark],
            runner_env=credentials.runner_env.get(agent.role.runner, {}),
            fingerprints=credentials.fingerprints,
            umask=credentials.umask,
            is_conversation=agent.conversation is not None,
            attended=agent.lead.attended,
            grants=tuple(agent.tree.grants),
            grace=config.cancel_grace,
            heartbeat=config.heartbeat_timeout / wire.BEATS_PER_TIMEOUT,
        )

    def _hall_tool_event(self, worker: Worker, call: wire.CallHallTool) -> events.HallToolCalled:
        return events.HallToolCalled(worker.agent, call, "", None)  # only a Hall starts agents
